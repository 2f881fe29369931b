"""The default method where no feature column can be hidden: the neighbours are the evidence.

If a node's scores and its neighbours' are independent given the class, then how well the
neighbours' predict the node's own shows how much they tell of its class.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.relations import Relations, path_name
from fastgda.methods.base import Outcome, Problem
from fastgda.methods.calibration import minimised
from fastgda.methods.decision import Decision
from fastgda.methods.judge import MOST_WEIGHT, TIED_WEIGHT
from fastgda.methods.shares import estimated_shares, sample_bias
from fastgda.methods.signals import sampled, std
from fastgda.models.adapted import Votes
from fastgda.models.logits import log_probabilities
from fastgda.models.predictor import Inputs
from fastgda.models.scorer import Output
from fastgda_kernels.dense import class_sums

NAME = "neighbours' votes"
_NOISE = 2.0  # the node's own scores are noisy labels, which flatten the slope about this much
_ALIKE = 0.7  # the correlation within classes at which neighbours only repeat a node's scores
_LEAST_NODES = 100  # for clusters to show the class shares


class Voting:
    """`weigh` fits the votes, and `propose` applies them."""

    def weigh(self, problem: Problem, own: Tensor) -> Decision:
        graph, p = problem.graph, own.softmax(1)
        relations = Relations(graph.edge_index, graph.edge_weight, graph.fields, len(own))
        paths, centre = relations.paths(), p.mean(0)
        slopes, redundancy = np.zeros(0), 0.0
        if paths:
            votes = [sampled(relations.mean_of_others(p - centre, path)) for path in paths]
            slopes = _slopes(torch.stack(votes), sampled(p))
        used = [(path, float(slope)) for path, slope in zip(paths, slopes, strict=True) if slope]
        if used:
            rest = _within_answers(log_probabilities(own))
            votes = [slope * relations.mean_of_others(rest, path) for path, slope in used]
            theirs = torch.stack(votes).sum(0)
            redundancy = max(0.0, float(F.cosine_similarity(rest.flatten(), theirs.flatten(), 0)))
        trust = _NOISE * max(0.0, 1 - redundancy / _ALIKE)
        used = [(path, slope * trust) for path, slope in used if trust]
        self.votes = Votes(own.shape[1], [p for p, _ in used], [s for _, s in used]).to(own)
        self.votes.centre.copy_(centre)

        if len(own) < _LEAST_NODES:
            weight, reason = 0.0, "There are too few scores to learn from."
        elif used:
            weight = MOST_WEIGHT
            reason = "The neighbours' scores predict a node's own, and add to them."
        else:
            cause = "only repeat a node's own" if redundancy else "tell nothing of a node's own"
            cause = f"The neighbours' scores {cause}" if paths else "There are no edges to follow"
            weight, reason = TIED_WEIGHT, f"{cause}, so only the class shares are corrected."
        said = f" It has {weight:.0%} of the weight, and the model the rest." if weight else ""
        return Decision(
            NAME, weight > 0, reason + said, {"weight": weight, "redundancy": redundancy}
        )

    def propose(self, problem: Problem, own: Tensor, _: object) -> Outcome:
        """The logits keep the deviation of the model's own, and get the estimated class shares."""
        graph, votes = problem.graph, self.votes
        logits = votes(own, Inputs(graph.x, graph.edge_index, graph.edge_weight, graph.fields))
        before, after = sampled(log_probabilities(own)), sampled(logits)
        shares = problem.class_shares
        shares = estimated_shares(before, after) if shares is None else shares
        votes.calibration.scale.copy_(scale := std(before) / std(after))
        votes.calibration.bias.copy_(sample_bias(scale * after, shares))
        pairs = zip(votes.config["paths"], votes.config["strengths"], strict=True)
        measures = {f"strength_of_{path_name(path)}": strength for path, strength in pairs}
        after_all = Output(problem.before.embedding, votes.calibration(logits))
        return Outcome(votes, after_all, measures=measures)


def _slopes(votes: Tensor, own: Tensor) -> np.ndarray:
    """Those, none negative, with which softmax(Σ slope · votes + bias) best predicts `own`."""
    votes, own, count = votes.cpu().double(), own.cpu().double(), len(votes)

    def loss(values: Tensor) -> Tensor:
        logits = torch.einsum("r,rnc->nc", values[:count], votes) + values[count:]
        return F.cross_entropy(logits, own) + values[:count].square().sum() / (2 * len(own))

    bounds = [(0, np.inf)] * count + [(-np.inf, np.inf)] * own.shape[1]
    return minimised(loss, bounds)[:count].round(3)


def _within_answers(logits: Tensor) -> Tensor:
    """Centred logits, less the mean of the nodes with the same answer."""
    logits, answers = logits - logits.mean(1, True), logits.argmax(1)
    sums = class_sums(logits, answers, logits.shape[1])
    return logits - (sums / answers.bincount(minlength=len(sums)).clamp(min=1)[:, None])[answers]
