"""Training an image backbone end to end, on batches, under the same objective."""

from dataclasses import replace

import torch
from torch import Tensor

from fastgda.graph.edits import GraphEdits
from fastgda.methods.base import Outcome, Problem
from fastgda.methods.gmmda.trainer import Alignment, annealed
from fastgda.models.image import ImageBackbone, ImageClassifier
from fastgda.models.scorer import Output
from fastgda.training.adam import Adam
from fastgda.training.state import State, prefixed


def check_images(problem: Problem) -> None:
    assert problem.source is not None
    graphs = problem.source.graph, problem.graph
    if any(g.num_edges or not g.backbone or len(g.paths or ()) != g.num_nodes for g in graphs):
        raise ValueError("finetune_steps needs a source and a target from ImageBackbone.embed")
    if graphs[0].backbone != graphs[1].backbone:
        raise ValueError(
            f"the source comes from {graphs[0].backbone} and the target from {graphs[1].backbone}"
        )


class FineTuning:
    """A batch is the ends of sampled edges of the instance graph. The prior stays as it is.

    The backbone stays in evaluation mode, so that no image's features depend on its batch.
    """

    def __init__(self, alignment: Alignment) -> None:
        self.alignment, self.settings, self.graphs = alignment, alignment.settings, alignment.graphs
        self.backbone = ImageBackbone(str(self.graphs[1].backbone)).to(self.graphs[1].x.device)
        self.paths = [graph.paths or () for graph in self.graphs]
        parameters = [*self.backbone.parameters(), *alignment.optimiser.parameters]
        self.optimiser = Adam(parameters, self.settings.finetune_rate)

    def step(self, index: int) -> dict[str, Tensor]:
        alignment, progress = self.alignment, index / self.settings.finetune_steps
        ends = [domain.sample_edges(self.settings.batch_size // 2) for domain in alignment.domains]
        nodes, outputs = [pairs.flatten() for pairs in ends], []
        for paths, chosen in zip(self.paths, nodes, strict=True):
            pixels = self.backbone.pixels([paths[i] for i in chosen.tolist()])
            mirrored = torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5
            outputs.append(self._classify(self.backbone(pixels.flip(3).where(mirrored, pixels))))
        losses = alignment.class_losses([out.logits for out in outputs], nodes)
        losses |= alignment.edge_losses([o.embedding.unflatten(0, (2, -1)) for o in outputs], ends)
        self.optimiser.rate = annealed(self.settings.finetune_rate, progress)
        self.optimiser.minimise(alignment.total(losses, progress))
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> State:
        own = prefixed("backbone", self.backbone.state_dict()) | self.optimiser.state()
        return own | prefixed("alignment", self.alignment.state())

    @torch.no_grad()
    def outcome(self) -> Outcome:
        """The graph's features become those of the tuned backbone."""
        old = self.graphs[1].x
        features = [self.backbone.features(paths).to(old) for paths in self.paths]
        outcome = self.alignment.outcome([self._classify(x) for x in features])
        model = ImageClassifier(outcome.model, self.backbone)
        return replace(outcome, model=model, edits=GraphEdits(factor=features[1] - old))

    def _classify(self, features: Tensor) -> Output:
        graph = replace(self.graphs[1], x=features.to(self.graphs[1].x.dtype))
        return self.alignment.network.run(graph.x, graph.adjacency)
