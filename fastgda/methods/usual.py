"""A method works on the usual nodes alone. This takes a job down to them, and its result back."""

from torch import Tensor

from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.graph.odd_nodes import usual_nodes
from fastgda.methods.base import Outcome, Source, logits_after
from fastgda.methods.shares import EXACT_PASSES, share_bias
from fastgda.models.logits import log_probabilities
from fastgda.scale import nodes, ranks
from fastgda_kernels.dense import softmax


def without_odd_nodes(
    whole: Graph, own: Graph, labels: Tensor | None = None
) -> tuple[Graph, Tensor | None]:
    """This rank's shard of the subgraph to fit on, and its nodes' mask if any are left out."""
    kept = usual_nodes(whole, own, labels)
    return own if kept is None else whole.shard(kept).to(own.device, own.x.dtype), kept


def usual_source(whole: Source, own: Source) -> Source:
    graph, kept = without_odd_nodes(whole.graph, own.graph, whole.labels)
    if kept is None or (labels := whole.labels[kept.to(whole.labels.device)]).max() < 0:
        return own
    return Source(graph, labels[ranks.shard(len(labels))].to(graph.device))


def shares_of_usual(shares: Tensor, logits: Tensor, active: Tensor, kept: Tensor) -> Tensor:
    """What outliers leave of the `shares` of the active nodes. They may be most of a rare class."""
    logits = nodes.mapped(log_probabilities, logits)
    active, kept = (mask[ranks.shard(len(mask))].to(logits.device) for mask in (active, kept))
    bias = share_bias(logits[active], shares, EXACT_PASSES)
    return nodes.mean(logits[kept], lambda rows: softmax(rows + bias))


def logits_of_all(outcome: Outcome, whole: Graph, own: Graph, edits: GraphEdits) -> Tensor:
    """The adapted model's on this rank's shard, under `edits` of the whole graph."""
    if edits.changes_edges:
        edited = edits.to(whole.device).with_edges(whole)
        own = edited.shard().to(own.device, own.x.dtype)
    factor = None if edits.factor is None else edits.factor[ranks.shard(whole.num_nodes)]
    return logits_after(outcome.model, own, GraphEdits(factor, edits.basis))
