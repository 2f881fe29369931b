"""What is remembered of a model's training graph. `fastgda.profile` makes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from fastgda.io.plain import known_fields


@dataclass(frozen=True)
class Profile:
    """Plain numbers that sum up many nodes. No node's own data is among them.

    Attributes:
        nodes: In the training graph, less any dormant or outlying ones.
        held_out: The labelled nodes that the model was not trained on; 0 if none were named.
        accuracy: Of the model on those nodes, or None without them.
        class_shares: Among all labelled nodes.
        temperature: With `bias`, the calibration: logits / temperature + bias.
        rehearsal_gain: The accuracy that the default method added on the held-out nodes, or None.
        rehearsal_limit: The most weight that the rehearsal allows the default's proposal.
        confidence: The mean calibrated probability of the model's answers on the held-out nodes.
        homophily: The share of the edges that join nodes with the same answer.
        log_degree: The mean and the deviation of log(1 + degree).
        feature_log_mean: Of log|x| over each column's non-zeros, as is `feature_log_std`. They are
            0 for a column with fewer than five.
        mean_degree: Edges into a node, as are the nine `degree_deciles`.
        feature_mean: Of each column, as are `feature_std` and the share of `feature_nonzeros`.

    Examples:
        >>> len(model.profile.class_shares), model.profile.nodes
        (3, 600)
    """

    nodes: int
    held_out: int
    accuracy: float | None
    class_shares: tuple[float, ...]
    temperature: float
    bias: tuple[float, ...]
    mean_degree: float
    degree_deciles: tuple[float, ...]
    feature_mean: tuple[float, ...] = field(repr=False)
    feature_std: tuple[float, ...] = field(repr=False)
    feature_nonzeros: tuple[float, ...] = field(repr=False)
    rehearsal_gain: float | None = None
    rehearsal_limit: float = 1.0
    confidence: float | None = None
    homophily: float | None = None
    log_degree: tuple[float, ...] = ()
    feature_log_mean: tuple[float, ...] = field(default=(), repr=False)
    feature_log_std: tuple[float, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, model: object) -> "Profile | None":
        """The one that a model carries as its `profile`."""
        found = getattr(model, "profile", None)
        return found if isinstance(found, cls) else None

    def attach(self, model: nn.Module) -> None:
        vars(model)["profile"] = self

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Profile":
        return cls(**known_fields(cls, values))
