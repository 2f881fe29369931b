"""How many hops away a change can move a node's scores, measured on made-up paths."""

from bisect import bisect_left
from dataclasses import replace

import torch

from fastgda.graph.fields import rows_of
from fastgda.graph.graph import Graph
from fastgda.models.convention import answers
from fastgda.models.copying import copied
from fastgda.models.foreign import Estimator, Scores
from fastgda.models.predictor import Predictor

_PATHS, _LENGTH = 8, 34
_FAR_SCALE = 9  # so that a maximum over all nodes shows


@torch.no_grad()
def hops_of_model(predictor: Predictor, graph: Graph) -> int | None:
    """The least k at which nothing outside the first k hops of a path moves its first node.

    None if the scores depend on the whole graph, or the model runs on no other.
    """
    if isinstance(predictor.model, Scores | Estimator):
        return 0
    # Doubles show the faintest influence, but a model may make tensors of its own type.
    for dtype in torch.float64, torch.float32:
        if (hops := _measured(copied(predictor).to("cpu", dtype), graph, dtype)) is not None:
            return hops if hops < _LENGTH - 4 else None
    return None


def _measured(predictor: Predictor, graph: Graph, dtype: torch.dtype) -> int | None:
    count = _PATHS * _LENGTH
    draws = torch.Generator().manual_seed(0)
    rows, others = torch.randint(graph.num_nodes, (2, count), generator=draws)
    depth, starts = torch.arange(count) // _PATHS, torch.arange(count - _PATHS)
    edges = torch.stack([starts, starts + _PATHS])
    edges = torch.stack([edges, edges.flip(0)], 2).flatten(1)  # the nearest first

    def first_nodes(hops: int) -> torch.Tensor | None:
        """Further nodes have other, larger features, and edges that lead to one far node."""
        chosen = rows.where(depth <= hops, others)
        links = edges.where((depth[edges] <= hops).all(0), count - 1)
        fields = graph.fields.made_up(chosen, links)
        if "batch" in fields.of_nodes:
            fields = replace(fields, of_nodes={**fields.of_nodes, "batch": depth * 0})
        fields = fields.mapped(lambda t: t.to("cpu", dtype) if t.is_floating_point() else t.cpu())
        weight = None if graph.edge_weight is None else torch.ones(links.shape[1], dtype=dtype)
        x = rows_of(graph.x, chosen).cpu().to_dense()
        x = x if predictor.convention.codes else x * (1 + _FAR_SCALE * (depth > hops))[:, None]
        scores = answers(predictor, Graph(x, links, weight, fields=fields))
        return None if scores is None or len(scores) != count else scores[:_PATHS]

    if (whole := first_nodes(_LENGTH)) is None:
        return None

    def is_enough(hops: int) -> bool:
        found = first_nodes(hops)
        return found is not None and torch.allclose(found, whole, 1e-12, 1e-13)

    return bisect_left(range(_LENGTH - 2), True, key=is_enough)
