"""GTrans (Jin et al., ICLR 2023): change the features and drop edges; the model stays as it is."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import Features, reordered
from fastgda.methods.base import Method, Outcome, Problem
from fastgda.methods.baselines.tuning import Steps
from fastgda.methods.variables import Variables
from fastgda.training.cost import Cost
from fastgda.training.loop import Run
from fastgda_kernels.dense import unit_rows


@dataclass(frozen=True)
class GTrans(Method):
    """A node's embedding should survive dropping edges, and differ when features are shuffled.

    The rates and the budget mean what they do in `GraphCTA`.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.GTrans(rounds=2))
    """

    name = "gtrans"
    cost = Cost(9, 90, 0)
    takes_shares = False

    rounds: int = 5
    feature_steps: int = 4
    edge_steps: int = 1
    feature_rate: float = 0.01
    edge_rate: float = 0.01
    budget: float = 0.1
    dropped: float = 0.5  # the share of edges that the augmented view lacks

    def adapt(self, problem: Problem, run: Run) -> Outcome:
        variables, network, graph = Variables(problem), problem.network, problem.graph
        variables.free_features()
        variables.free_edges(graph.edge_index.new_empty(graph.num_nodes, 0), self.budget)

        def loss(x: Features, edges: Adjacency) -> Tensor:
            fewer = edges
            if edges.mask is not None:
                fewer = edges.masked(edges.mask * (torch.rand_like(edges.mask) >= self.dropped))
            shuffled = reordered(x.whole, torch.randperm(graph.num_nodes, device=graph.device))
            views = (x, edges), (x, fewer), (shuffled, edges)
            z, positive, negative = (unit_rows(network.run(*view).embedding) for view in views)
            return (z * (negative - positive)).sum(1).mean()

        def take() -> None:
            variables.train_features(loss, self.feature_steps, self.feature_rate)
            variables.train_edges(loss, self.edge_steps, self.edge_rate)

        run.train(self.name, Steps(variables, take), self.rounds)
        return variables.outcome()
