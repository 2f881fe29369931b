from collections import Counter

import pytest
import torch

from fastgda.methods.perturbation import EdgeFlips
from tests.examples import as_graph, messy_graph


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("directed", [False, True])
def test_flips_keep_the_budget_the_loops_and_the_symmetry(seed, directed):
    torch.manual_seed(seed)
    graph = as_graph(messy_graph(40, directed=directed, weighted=True))
    flips = EdgeFlips(graph, torch.randint(40, (40, 3)), 0.1)
    for _ in range(3):
        flips.descend(torch.randn(len(flips.probabilities)), 0.5)
    edited = flips.sample().with_edges(graph)
    edge_index, weight = edited.edge_index, edited.edge_weight

    before, after = (Counter(map(tuple, e.T.tolist())) for e in (graph.edge_index, edge_index))
    pair = tuple if directed else frozenset
    flipped = {pair(edge) for edge in before.keys() ^ after.keys()}
    assert 0 < len(flipped) <= 0.1 * len({pair(edge) for edge in before if edge[0] != edge[1]})
    assert all(len(set(edge)) == 2 for edge in flipped)
    assert all(after[edge] == before[edge] for edge in before.keys() & after.keys())
    assert directed or all(after[u, v] == after[v, u] for u, v in list(after))
    assert len(weight) == edge_index.shape[1]
