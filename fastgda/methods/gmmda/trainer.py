"""GMM-DA's rounds: refit the prior by EM, then take gradient steps on the whole objective."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.methods.base import Outcome, Problem
from fastgda.methods.decision import Decision
from fastgda.methods.gmmda.adversary import Adversary, proxy_a_distance
from fastgda.methods.gmmda.analyser import structure_scores
from fastgda.methods.gmmda.autoencoder import Autoencoder
from fastgda.methods.gmmda.domains import prepare
from fastgda.methods.gmmda.prior import Prior, balanced
from fastgda.methods.gmmda.samples import sample_of
from fastgda.methods.gmmda.settings import Settings
from fastgda.models.scorer import Output
from fastgda.scale import batches, nodes, ranks
from fastgda.training.adam import Adam
from fastgda.training.state import State, prefixed
from fastgda_kernels.dense import cross_entropy

_SAMPLED_EDGES = 128  # of each domain in each step, whatever the size of the graph
_FIRST_REFITS = 5  # so that the first gradient steps already have good responsibilities
_NEW_SHARE = 0.7  # of each refit in the responsibilities, which averages out the draws
_GIVEN_SHARES_PULL = 10.0
_SOURCE_EVERY = 5  # steps: its loss only anchors the model, and a pass costs what the target's does
_SUREST = 8.0  # nats
_CATCH_UP, _TOLERATED_REGRET = 4, 0.02  # a model that lags gets up to four times the steps


class Alignment:
    """Lists of two hold the source's value and then the target's."""

    def __init__(self, settings: Settings, problem: Problem, catches_up: bool = True) -> None:
        assert problem.source is not None
        self.settings, self.network, self.catches_up = settings, problem.network, catches_up
        self.graphs = [problem.source.graph, problem.graph]
        self.labels, classes = problem.source.labels.clamp(min=-1), problem.before.logits.shape[1]
        with torch.no_grad():
            before = [self.network(self.graphs[0]), problem.before]
        self.distance_before = proxy_a_distance(*(output.embedding for output in before))

        self.known, like = self.labels >= 0, problem.before.logits
        guessed = self.labels.where(self.known, before[0].logits.argmax(1))
        scores = [output.embedding for output in before]
        if settings.analyser:
            scores = structure_scores(self.graphs, settings.latent)
        self.domains, self.shift = prepare(self.graphs, scores, guessed, settings)
        self.mixing = self.domains[0].mixing(guessed)

        counts = ranks.all_sum(self.labels[self.known].bincount(minlength=classes))
        size_ratio, counts = problem.graph.total_nodes / int(counts.sum()), counts.to(like) + 0.01
        self.source_shares = self.shares = counts / counts.sum()
        self.pull = settings.balance * self.shift
        if problem.class_shares is not None:
            self.shares, self.pull = problem.class_shares, _GIVEN_SHARES_PULL
        self.anchor = _opinion(like)
        self.responsibilities = [F.one_hot(guessed, classes).to(like), self._settle(self.anchor)]

        sampled, width = sample_of(self.domains[0].scores), problem.before.embedding.shape[1]
        self.autoencoder = Autoencoder(sampled, sample_of(self.responsibilities[0]), width)
        self.prior = Prior(classes, sampled, size_ratio)
        self.adversary = Adversary(width, like)
        parameters = [*self.network.parameters(), *self.autoencoder.parameters()]
        self.optimiser = Adam(parameters, settings.learning_rate, settings.weight_decay)

    def step(self, index: int) -> dict[str, Tensor]:
        settings, figures = self.settings, dict[str, Tensor]()
        outputs = [self.network(graph) for graph in self.graphs]
        self._refit(outputs, _FIRST_REFITS if index == 0 else 1)
        for step in range(settings.steps * (_CATCH_UP if self.catches_up else 1)):
            progress = (index + min(1, step / settings.steps)) / settings.rounds
            if step:
                source = Output(*map(Tensor.detach, outputs[0]))
                if step % _SOURCE_EVERY == 0:
                    source = self.network(self.graphs[0])
                outputs = [source, self.network(self.graphs[1])]
            ends = [domain.sample_edges(_SAMPLED_EDGES) for domain in self.domains]
            embeddings = [nodes.take(outputs[i].embedding, ends[i]) for i in (0, 1)]
            figures = self.class_losses([out.logits for out in outputs], [slice(None)] * 2)
            figures |= self.edge_losses(embeddings, ends)
            self.optimiser.rate = annealed(settings.learning_rate, progress)
            self.optimiser.minimise(self.total(figures, progress))
            if step + 1 >= settings.steps and not self._lags(outputs[1].logits):
                break
        return {name: ranks.all_sum(loss.detach()) for name, loss in figures.items()}

    def class_losses(self, logits: list[Tensor], rows: list[Tensor] | list[slice]) -> State:
        """Like all losses here, this rank's part of them."""
        labels, r = self.labels[rows[0]], self.responsibilities[1][rows[1]]
        source = cross_entropy(logits[0], labels).sum()
        return {
            "source_loss": source / ranks.all_sum((labels >= 0).sum()).clamp(min=1),
            "label_loss": cross_entropy(logits[1], r).sum() / ranks.all_count(r),
        }

    def edge_losses(self, embeddings: list[Tensor], ends: list[Tensor]) -> State:
        """`ends` are (2, m) sampled edges, and `embeddings` the model's at them, (2, m, h)."""
        losses = {}
        if self.settings.domain_weight:
            losses["domain_loss"] = self.adversary.loss(*(e.flatten(0, 1) for e in embeddings))
        if self.settings.graph_weight:
            scores = torch.cat([nodes.take(self.domains[i].scores, ends[i]) for i in (0, 1)], 1)
            r = torch.cat([nodes.take(self.responsibilities[i], ends[i]) for i in (0, 1)], 1)
            rows = (tensor.flatten(0, 1) for tensor in (scores, torch.cat(embeddings, 1), r))
            losses["reconstruction"], losses["kl"] = self.autoencoder(*rows, self.prior)
        # Every rank has them.
        return {name: loss / ranks.world_size() for name, loss in losses.items()}

    def total(self, losses: State, progress: float) -> Tensor:
        settings = self.settings
        weights = {
            "source_loss": settings.source_weight,
            "label_loss": settings.label_weight,
            "domain_loss": settings.domain_weight * math.tanh(5 * progress),  # Ganin's ramp
            "reconstruction": settings.graph_weight,
            "kl": settings.graph_weight,
        }
        return torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()

    def state(self) -> State:
        parts = {
            "prior": self.prior.state(),
            "adversary": self.adversary.state(),
            "autoencoder": self.autoencoder.state_dict(),
        }
        state = {"responsibilities": self.responsibilities[1]} | self.network.state()
        for name, part in parts.items():
            state |= prefixed(name, part)
        return state | self.optimiser.state()

    @torch.no_grad()
    def outcome(self, after: list[Output] | None = None) -> Outcome:
        after = after or [self.network(graph) for graph in self.graphs]
        trust = self.domains[1].trust
        reason = "Its strength follows how often the source's edges join samples of one class."
        smoothing = Decision("smoothing along edges", trust > 0.05, reason, {"trust": trust})
        measures = {
            "proxy_a_distance_before": self.distance_before,
            "proxy_a_distance_after": proxy_a_distance(*(out.embedding for out in after)),
            "feature_shift": self.shift,
        }
        return Outcome(self.network.export(), after[1], decisions=(smoothing,), measures=measures)

    @torch.no_grad()
    def _refit(self, outputs: list[Output], times: int) -> None:
        r = self.responsibilities[1]
        # Half the unadapted model, so that the model cannot simply confirm itself.
        opinion = self.anchor.lerp(_opinion(outputs[1].logits), 0.5)
        if self.settings.prior == "gaussian":
            r.lerp_(self._settle(opinion), _NEW_SHARE)
            return
        signal = self.domains[1].scores, outputs[1].embedding
        target = batches.by_rows(self.autoencoder.mean, *signal)
        parts = self.domains[0].scores, outputs[0].embedding, self.labels
        scores, embedding, labels = (sample_of(each, self.known) for each in parts)
        source, latents = self.autoencoder.mean(scores, embedding), sample_of(target)
        for _ in range(times):
            self.prior.refit(source, labels, latents, sample_of(r), self.autoencoder.variance())
            # Where one neighbour tells a source class better than the mixture does, the classes
            # are not Gaussian, and the model's opinion takes the mixture's place.
            fit = min(1.0, (self.mixing + 0.01) / (self.prior.error(source, labels) + 0.01))
            belief = self.source_shares.log().lerp(opinion, self.settings.anchor)
            logits = opinion.lerp(self.prior.evidence(target, r) + belief, fit)
            r.lerp_(self._settle(logits), _NEW_SHARE)

    def _lags(self, logits: Tensor) -> bool:
        """Whether the model's answers are still clearly worse than the responsibilities' own."""
        r = self.responsibilities[1]
        regret = nodes.mean(r.amax(1) - r.gather(1, logits.argmax(1, True))[:, 0])
        return bool(self.settings.label_weight and regret > _TOLERATED_REGRET)

    def _settle(self, logits: Tensor) -> Tensor:
        """The target's responsibilities, from logits that assume the source's class shares."""
        logits = self.domains[1].diffuse(logits, self.settings.spread)
        return balanced(logits + (self.shares / self.source_shares).log(), self.shares, self.pull)


def _opinion(logits: Tensor) -> Tensor:
    """Log-probabilities with a floor: under a shift, a model can be very sure and wrong."""
    return logits.log_softmax(1).clamp(min=-_SUREST)


def annealed(rate: float, progress: float) -> float:
    return rate / (1 + 10 * progress) ** 0.75
