"""From a rehearsal on hidden columns to a weight, and from that to the adapted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.graph.edits import GraphEdits
from fastgda.methods.base import Outcome, Problem, logits_after
from fastgda.methods.calibration import Calibration
from fastgda.methods.decision import Decision
from fastgda.methods.judge.evidence import HiddenColumns
from fastgda.methods.shares import EXACT_PASSES, estimated_shares, share_bias
from fastgda.methods.signals import are_finite, sampled
from fastgda.models.adapted import Adapted
from fastgda.models.logits import mixture
from fastgda.models.network import Network
from fastgda.models.scorer import Output
from fastgda.scale import nodes, ranks
from fastgda.training.loop import Run
from fastgda.training.state import copy_into, snapshot

# A method's proposal for a problem, given the model's calibrated logits on it. In the rehearsal it
# also gets the evidence. The outcome's model is a proposal for `Adapted`.
Propose = Callable[[Problem, Tensor, HiddenColumns | None], Outcome]

MOST_WEIGHT = 0.7  # so no class falls below 0.3 of the model's own probability
TIED_WEIGHT = 0.4  # for a proposal that is as often right as the model: a mixture beats either
_PER_SIGNAL = 2.5  # the most weight, for each unit of the reading's signal-to-noise ratio
_ERRORS = 2.5  # standard errors by which evidence is discounted
_FEW_COLUMNS = 8  # independent ones: the evidence counts from this many, and fully from twice
_NOT_FINITE = "Its scores were not finite."


class Finding(NamedTuple):
    weight: float
    reason: str
    scores: dict[str, float]


@dataclass(frozen=True)
class Judge:
    """Runs a method twice: without some columns to see what it is worth, and then in earnest.

    Attributes:
        name: What the report calls the proposal.
        limit: The most weight that it may get, if that is less than usual.
        unchecked: Its weight where hidden columns cannot check it, or take no side.
        calibration: Of the model's logits; by default the profile's, if there is one.

    Examples:
        >>> class Same(fastgda.Method):
        ...     name, is_judged = "same", True
        ...     def adapt(self, problem, run):
        ...         propose = lambda problem, *_: fastgda.Outcome.retrained(problem)
        ...         return fastgda.Judge(self.name, limit=0.2).decide(problem, run, propose)
        >>> fastgda.adapt(model, target, Same()).report.decisions[0].scores["weight"] <= 0.2
        True
    """

    name: str
    limit: float = 1.0
    unchecked: float = 0.0
    calibration: Calibration | None = None

    def decide(
        self,
        problem: Problem,
        run: Run,
        propose: Propose,
        weigh: Callable[[Problem, Tensor], Decision] | None = None,
    ) -> Outcome:
        """The model, with as much of the proposal as the evidence supports.

        Args:
            propose: `propose(problem, logits, evidence)` gives an `Outcome`, from the model's
                calibrated (n, C) logits. `evidence` is None except in the rehearsal.
            weigh: `weigh(problem, logits)` gives a `Decision` with a "weight" among its scores,
                in place of the hidden columns.
        """
        model, decisions = self._calibrated(problem)
        run.reseed("hidden columns")
        own = model.calibration(problem.before.logits)
        decision = weigh(problem, own) if weigh else self._weigh(problem, run, propose, model)
        weight = decision.scores["weight"]
        outcome = Outcome(model, Output(problem.before.embedding, own))
        if weight:
            proposal = propose(problem, own, None)
            if are_finite(proposal.after.logits):
                outcome = _mixed(problem, own, model, proposal, weight)
            else:
                decision = Decision(self.name, False, _NOT_FINITE, {"weight": 0.0})
        elif not decisions:
            outcome = Outcome(model.base, problem.before)
        if problem.class_shares is not None:
            embedding, logits = outcome.after
            model.offset.copy_(share_bias(logits, problem.class_shares, EXACT_PASSES))
            outcome = replace(outcome, after=Output(embedding, logits + model.offset))
        if problem.profile is not None:
            problem.profile.attach(outcome.model)
        return replace(outcome, decisions=(decision, *outcome.decisions, *decisions))

    def _calibrated(self, problem: Problem) -> tuple[Adapted, list[Decision]]:
        """The model without a proposal, and what was done to its logits."""
        logits, profile, decisions = problem.before.logits, problem.profile, []
        model = Adapted(problem.scorer.export(), num_classes=logits.shape[1], weight=0.0)
        affine = model.to(logits).eval().calibration
        if found := self.calibration or (profile and (profile.temperature, profile.bias)):
            temperature, bias = found
            affine.scale.fill_(1 / temperature)
            affine.bias.copy_(logits.new_tensor(bias))
            reason = "The model's confidence and class bias were fitted to the source's labels."
            scores = {"temperature": temperature, "largest_bias": max(map(abs, bias))}
            decisions.append(Decision("calibration", True, reason, scores))
        if problem.class_shares is not None:
            affine.bias.add_(share_bias(affine(logits), problem.class_shares, EXACT_PASSES))
            reason = "The mean probabilities were set to the shares given."
            decisions.append(Decision("class shares", True, reason))
        return model, decisions

    def _weigh(self, problem: Problem, run: Run, propose: Propose, model: Adapted) -> Decision:
        _ = problem.prober  # refuses a model that cannot be run again
        evidence = HiddenColumns(problem)
        columns = _agreed(evidence.independent_columns())
        trust = min(columns / _FEW_COLUMNS - 1, 1)
        if trust <= 0:
            found = self._unchecked("The features have too few independent columns")
        elif evidence.reading is None:
            found = self._unchecked("The model cannot score a node alone")
        else:
            found = self._rehearse(evidence, run, propose, model)
        weight = self.unchecked + max(trust, 0) * (found.weight - self.unchecked)
        weight = _agreed(round(min(weight, self.limit), 1))
        said = f" It has {weight:.0%} of the weight, and the model the rest." if weight else ""
        scores = {"weight": weight, "independent_columns": columns} | found.scores
        return Decision(self.name, weight > 0, found.reason + said, scores)

    def _rehearse(
        self, evidence: HiddenColumns, run: Run, propose: Propose, model: Adapted
    ) -> Finding:
        problem = evidence.rehearsal()
        own = model.calibration(problem.before.logits)
        if not are_finite(own):
            return self._unchecked("The model cannot do without some columns")
        state = problem.scorer.state if isinstance(problem.scorer, Network) else dict
        start = snapshot(state())
        with run.rehearsing():
            proposed = propose(problem, own, evidence).after.logits
        copy_into(state(), start)
        if not are_finite(proposed):
            return Finding(0.0, _NOT_FINITE, {})
        return self._compare(evidence, sampled(own), sampled(proposed), problem.class_shares)

    def _compare(
        self, evidence: HiddenColumns, own: Tensor, proposed: Tensor, shares: Tensor | None
    ) -> Finding:
        answers = own.argmax(1), proposed.argmax(1)
        slope = evidence.reliability(*answers)
        if slope.value <= _ERRORS * slope.error:
            cause = "Hidden feature columns say too little of the class"
            return self._unchecked(cause, reliability=slope.value)
        shares = estimated_shares(own, proposed) if shares is None else shares
        lead, error = evidence.advantage(*answers, slope.value, shares)
        redundancy, is_clear = evidence.redundancy(), abs(lead) > _ERRORS * error
        weight = min(
            TIED_WEIGHT + lead - _ERRORS * error,
            # The fainter the class is in the reading, the more other likenesses distort it.
            _PER_SIGNAL * slope.value**2,
            # The more the hidden columns repeat the others, the less they are a second opinion.
            (1 - redundancy) * MOST_WEIGHT + redundancy * self.unchecked,
        )
        side = f"side with {'it' if lead > 0 else 'the model'}" if is_clear else "take no side"
        weight = max(weight, 0 if is_clear and lead < 0 else self.unchecked)
        where = "Where it and the model disagree, feature columns that were hidden from both"
        scores = {"reliability": slope.value, "advantage": lead, "error": error}
        return Finding(weight, f"{where} {side}.", scores | {"redundancy": redundancy})

    def _unchecked(self, cause: str, **scores: float) -> Finding:
        return Finding(self.unchecked, f"{cause}, so it could not be checked.", scores)


@torch.no_grad()
def _mixed(
    problem: Problem, own: Tensor, model: Adapted, proposal: Outcome, weight: float
) -> Outcome:
    """Edits to the graph cannot be taken in part, so they stay if the proposal has the majority."""
    model.proposal, model.weight = proposal.model.eval(), weight
    edits = proposal.edits if weight >= 0.5 else GraphEdits()
    if proposal.edits.factor is None and not proposal.edits.changes_edges:
        pair = own, proposal.after.logits
        logits = nodes.mapped(lambda first, second: mixture(first, second, weight), *pair)
    else:
        logits = logits_after(model, problem.graph, edits)
    after = Output(proposal.after.embedding, logits)
    return replace(proposal, model=model, after=after, edits=edits, is_proposal=False)


def _agreed(value: float) -> float:
    """The first rank's, since a branch depends on it and processors round differently."""
    return float(ranks.all_gather_objects(value)[0])
