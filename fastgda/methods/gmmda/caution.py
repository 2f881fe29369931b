"""How much of GMM-DA's change to keep, judged before training and without the target's labels."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from fastgda.methods.base import Decision
from fastgda.methods.gmmda.domains import Domain, gaussian_classes

_OVERLAP = 0.5  # a separation s tells about ½ log(1 + s) nats of the class, here 0.2
_TEACHING_TRUST = 0.25  # from here on the edges teach, whatever the shape of the classes


def judge(source: Tensor, labels: Tensor, target: Domain) -> tuple[float, Decision]:
    """The share to keep: how well the source's classes could be found in a target of this size.

    The separation is the mean squared Mahalanobis distance of the class means from their centre,
    and the noise is the separation that a random split of the target would show.
    """
    means, precision, dimensions = gaussian_classes(source, labels)
    offsets = means - means.mean(0)
    separation = float((offsets @ precision * offsets).sum(1).mean())
    noise = dimensions * (len(means) - 1) / target.graph.total_nodes
    if target.trust >= _TEACHING_TRUST:
        kept, reason = 1.0, "The edges mostly join samples of one class, so they can teach."
    elif separation >= _OVERLAP + noise:
        kept, reason = 1.0, "The source's classes are far enough apart to be found in the target."
    elif separation > _OVERLAP:
        kept = (separation - _OVERLAP) / noise
        reason = (
            "The target has too few samples to locate classes this close together, "
            f"so only {kept:.0%} of the change in the weights was kept."
        )
    else:
        kept = 0.0
        reason = (
            "The source's classes overlap and its edges say little of them, so the model is "
            "unchanged. If you know the target's class shares, give them."
        )
    scores = {"separation": separation, "noise": noise, "trust": target.trust, "kept": kept}
    return kept, Decision("learning from the mixture", kept > 0, reason, scores)


@contextmanager
def keeping(share: float, parameters: list[nn.Parameter]) -> Iterator[None]:
    """At the end, the parameters keep only this share of their change."""
    starts = [(p, p.detach().clone()) for p in parameters if share < 1]
    yield
    for parameter, start in starts:
        parameter.detach().lerp_(start, 1 - share)
