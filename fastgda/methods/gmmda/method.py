"""GMM-DA under the judge."""

from dataclasses import dataclass, replace

from torch import Tensor

from fastgda.methods.base import Outcome, Problem, scored
from fastgda.methods.calibration import Calibration, fit_calibration
from fastgda.methods.gmmda.finetuning import FineTuning, check_images
from fastgda.methods.gmmda.settings import Settings
from fastgda.methods.gmmda.trainer import Alignment
from fastgda.methods.judge import TIED_WEIGHT, Judge
from fastgda.methods.signals import sampled
from fastgda.models.adapted import Retrained
from fastgda.training.cost import Cost
from fastgda.training.loop import Run


@dataclass(frozen=True)
class GMMDA(Settings):
    """The paper's symbols are in brackets, and a star marks what it does not have.

    Attributes:
        rounds: Each refits the prior and then takes `steps` gradient steps, or more if it must.
        learning_rate: Adam's rate at the start; at progress p it is divided by (1 + 10p)^0.75.
        source_weight: Of the source's cross-entropy.
        domain_weight: Of the adversarial loss (λ).
        graph_weight: Of reconstruction plus KL (γ).
        label_weight: * Of the target's cross-entropy against its responsibilities.
        prior: "mixture", or "gaussian" to keep one standard Gaussian.
        analyser: Whether structure scores come from the features, or are the model's embedding.
        latent: The most dimensions that scores and latents have.
        neighbours: The most per sample in the instance graph; 0 builds none.
        hops: Graph convolutions over real edges. An instance graph gets at most one.
        spread: * How far responsibilities diffuse along edges: 1 − PageRank's restart.
        anchor: * The weight of the model's own log-probabilities in the responsibilities.
        balance: * How strongly a shift of the features draws class shares to the source's.
        finetune_steps: For images: steps that then train the backbone too.
        finetune_rate: Adam's rate in those steps.
        batch_size: Images of each domain in one of those steps.
        guard: * Whether the judge decides how much of the result to take. Fine-tuning reads
            pixels, of which no column can be hidden, so it is always taken whole.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.GMMDA(rounds=1), source=source)
    """

    name = "gmmda"
    cost = Cost(2.5, 32, 10, features=1)
    needs_source = True

    @property
    def is_judged(self) -> bool:
        return self.guard and not self.finetune_steps

    @property
    def is_divisible(self) -> bool:
        return not self.finetune_steps

    def adapt(self, problem: Problem, run: Run) -> Outcome:
        if not problem.network.parameters():
            raise ValueError("gmmda trains the model, and this one has no parameters")
        if not self.is_judged:
            return self._train(problem, run)

        rehearsed = replace(self, rounds=(self.rounds + 1) // 2)

        def propose(problem: Problem, logits: Tensor, evidence: object) -> Outcome:
            outcome = (rehearsed if evidence else self)._train(problem, run, not evidence)
            return replace(outcome, model=Retrained(outcome.model, logits.shape[1]).to(logits))

        # The source's labels keep it near the model, so even unchecked it is a fair second opinion.
        calibration = None if problem.profile else _source_calibration(problem)
        judge = Judge("GMM-DA", unchecked=TIED_WEIGHT, calibration=calibration)
        return judge.decide(problem, run, propose)

    def _train(self, problem: Problem, run: Run, catches_up: bool = True) -> Outcome:
        if self.finetune_steps:
            check_images(problem)
        trainer = Alignment(self, problem, catches_up)
        run.train(self.name, trainer, self.rounds)
        if not self.finetune_steps:
            return trainer.outcome()
        tuning = FineTuning(trainer)
        run.train("finetune", tuning, self.finetune_steps)
        return tuning.outcome()


def _source_calibration(problem: Problem) -> Calibration:
    assert problem.source is not None
    graph, labels = problem.source
    logits, known = scored(problem.network, graph, False).logits, labels >= 0
    return fit_calibration(sampled(logits, known), sampled(labels, known), held_out=False)
