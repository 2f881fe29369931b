"""A method from outside the package, under the judge, beside the default."""

from dataclasses import dataclass

import torch
from torch_geometric.utils import scatter

import fastgda


class AddNeighbours(torch.nn.Module):
    hops = 1

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def forward(self, logits, graph):
        source, target = graph.edge_index
        around = scatter(logits[source], target, dim_size=len(logits), reduce="mean")
        return logits + self.strength * (around - logits.mean(0))


@dataclass(frozen=True)
class Neighbours(fastgda.Method):
    name, trains_model, is_judged = "neighbours", False, True

    strength: float = 2.0

    def adapt(self, problem: fastgda.Problem, run: fastgda.Run) -> fastgda.Outcome:
        def propose(problem, logits, evidence):
            return fastgda.Outcome.proposing(AddNeighbours(self.strength), problem, logits)

        return fastgda.Judge(self.name).decide(problem, run, propose)


if __name__ == "__main__":
    source, target = fastgda.datasets.shifted_pair(2000)
    model = fastgda.pretrain(source, "mlp")
    print(fastgda.compare(model, target, target.y, [Neighbours(), "auto"], seeds=2).T)
