"""Whether a run can be trusted, and why, in words for someone who does not know the method."""

from typing import Literal, NamedTuple

from fastgda.assessment import Assessment, Estimate
from fastgda.assessment.thresholds import Crossings
from fastgda.evaluation import Evaluation
from fastgda.io.names import listed
from fastgda.labels.given import FEWEST_LABELS
from fastgda.record.report import Report

_RARE = 0.25  # of the nodes, below which accuracy says little and average precision leads


class Lead(NamedTuple):
    """A score by which a run is judged."""

    name: str
    meaning: str
    before: float
    after: float
    gain: Estimate


class Conclusion(NamedTuple):
    tone: Literal["good", "bad", "warn", "plain"]
    title: str
    evidence: list[str]


def leads_of(evaluation: Evaluation | None) -> list[Lead]:
    """Accuracy, and before it average precision if the positive class is rare."""
    if evaluation is None or evaluation.gain is None:
        return []
    counts = {name: pair.after.labelled for name, pair in evaluation.by_class.items()}
    (before, after), name = evaluation, evaluation.positive_class
    if sum(counts.values()) < FEWEST_LABELS:
        return []
    meaning = "the share of right answers"
    leads = [Lead("Accuracy", meaning, before.accuracy, after.accuracy, evaluation.gain)]
    if (gain := evaluation.auprc_gain) and name and counts[name] < _RARE * sum(counts.values()):
        meaning = f"how well {name!r} is ranked first"
        leads.insert(0, Lead("Average precision", meaning, before.auprc, after.auprc, gain))
    return leads


def conclusion_of(
    report: Report,
    evaluation: Evaluation | None,
    assessment: Assessment | None,
    crossings: Crossings | None,
) -> Conclusion:
    leads = leads_of(evaluation)
    labelled = _of_labels(report, evaluation, leads)
    evidence = [*dict.fromkeys([*report.input_cautions, *labelled, *report.cautions])]
    evidence.append(f"{report.headline}.")
    if crossings is not None and assessment is not None:
        evidence.append(f"For {assessment.positive_class!r}, {crossings}.")
    if assessment is not None:
        evidence += _of_estimates(assessment, has_labels=bool(leads))

    gains = [lead.gain for lead in leads]
    if gains and gains[0].high < 0:
        return Conclusion("bad", "Adaptation made the scores worse", evidence)
    is_better, is_worse = any(gain.low > 0 for gain in gains), any(gain.high < 0 for gain in gains)
    if report.input_cautions or (report.cautions and not is_better):
        return Conclusion("warn", "Check these scores before you use them", evidence)
    if report.is_unchanged:
        return Conclusion("plain", "The scores were left as they were", evidence)
    if not gains:
        doubt = "" if evaluation and report.is_multilabel else ", and no labels confirm it"
        return Conclusion("plain", f"The scores were adjusted{doubt}", evidence)
    if is_better and is_worse:
        return Conclusion("warn", "The ranking improved, but more answers are wrong", evidence)
    if is_better:
        return Conclusion("good", "Adaptation improved the scores", evidence)
    if is_worse or all(gain.value < 0 for gain in gains):
        return Conclusion("warn", "Adaptation may have made the scores worse", evidence)
    return Conclusion("plain", "The labels show no clear gain or loss", evidence)


def _of_labels(report: Report, evaluation: Evaluation | None, leads: list[Lead]) -> list[str]:
    if evaluation is None:
        return []
    if report.is_multilabel:
        was, now = (f"{scores.auprc:.1%}" for scores in evaluation)
        return [f"Average precision went from {was} to {now}.", evaluation.basis]
    if not leads:
        return [evaluation.basis] + [
            f"Of the known {name!r}, {before.recall:.1%} were found before and "
            f"{after.recall:.1%} are now."
            for name, (before, after) in evaluation.by_class.items()
            if name == evaluation.positive_class and after.labelled
        ]
    found = []
    for lead in leads:
        change = f"went from {lead.before:.1%} to {lead.after:.1%}: {lead.gain.in_points()}"
        change = f"is {lead.after:.1%}" if report.is_unchanged else change
        found.append(f"{lead.name}, {lead.meaning}, {change}.")
    return [*found, evaluation.basis]


def _of_estimates(assessment: Assessment, has_labels: bool) -> list[str]:
    found = []
    if not has_labels:
        accuracy = assessment.accuracy
        found.append(f"Accuracy is estimated at {accuracy}." if accuracy else assessment.basis)
    if names := [each.feature for each in assessment.alarms]:
        found.append(f"These have drifted since training, the most first: {listed(names, 3)}.")
    elif assessment.moved:
        found.append("No feature has drifted since training.")
    return found
