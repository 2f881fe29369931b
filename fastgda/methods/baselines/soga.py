"""SOGA (Mao et al., WSDM 2024): information maximisation and structure consistency."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.nearest import nearest_pairs
from fastgda.methods.base import Problem
from fastgda.methods.baselines.tuning import Tuning
from fastgda.methods.signals import mutual_information
from fastgda.models.scorer import Output
from fastgda.training.cost import Cost
from fastgda_kernels.spmm import aggregate


@dataclass(frozen=True)
class SOGA(Tuning):
    """Neighbours (λ₁), and nodes with the same structural role (λ₂), should predict alike.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.SOGA(rounds=2))
    """

    name = "soga"
    cost = Cost(2.5, 70, 0)

    neighbour_weight: float = 1.0
    role_weight: float = 1.0
    negatives: int = 5  # random nodes for each pair

    def objective(self, problem: Problem) -> Callable[[Output], Tensor]:
        edges, roles = problem.graph.edge_index, role_pairs(problem.graph)

        def loss(output: Output) -> Tensor:
            p = output.logits.softmax(1)
            others = torch.randint(len(p), (self.negatives, len(p)), device=p.device)
            apart = F.softplus((p * F.embedding(others, p)).sum(2)).sum(0)  # −Σ log σ(−pᵢ·pₖ)
            return (
                self.neighbour_weight * _consistency(p, edges, apart)
                + self.role_weight * _consistency(p, roles, apart)
                - mutual_information(output.logits)
            )

        return loss


def _consistency(p: Tensor, pairs: Tensor, apart: Tensor) -> Tensor:
    """The mean over pairs (i, j) of −log σ(pᵢ·pⱼ), plus node i's term for its negatives."""
    first, second = F.embedding(pairs, p)
    terms = F.softplus(-(first * second).sum(1)) + F.embedding(pairs[0], apart[:, None])[:, 0]
    return terms.sum() / max(1, len(terms))


def role_pairs(graph: Graph) -> Tensor:
    """About as many pairs as edges, of nodes whose surroundings have the most alike degrees.

    The paper ranks all n² pairs by struc2vec's distance between sorted degree sequences. Here a
    node's log-degree and its means at one and two hops stand for those, and a search pairs them.
    """
    edges, n = graph.adjacency, graph.num_nodes
    profile = [edges.pattern.rows.sum(edges.summing()[:, None]).log1p()]
    for _ in range(2):
        profile.append(aggregate(edges.pattern, edges.averaging(), profile[-1]))
    return nearest_pairs(torch.cat(profile, 1), min(32, graph.num_edges // n + 2), exact=True)
