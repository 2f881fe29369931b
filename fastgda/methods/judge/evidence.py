"""Hidden columns: noisy labels that no proposal has seen."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.matrix import FeatureMatrix
from fastgda.methods.base import Problem, Source, scored
from fastgda.methods.signals import centred, directions, sampled
from fastgda.scale import batches, nodes
from fastgda_kernels.dense import inner

_HIDDEN = 4  # one column in this many
_COMPARED_ROWS = 256
_READ_ROWS = 4096  # at a time


class Estimate(NamedTuple):
    value: float
    error: float  # its standard error


class HiddenColumns:
    """The model reads a quarter of the feature columns alone, and a proposal gets only the rest.

    If columns are independent given the class, the reading is the true class plus noise that the
    proposal knows nothing of. Answers then agree with it the more, the more of them are right.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._x = problem, sampled(problem.graph.x)
        with batches.undivided():
            self._matrix = FeatureMatrix(self._x, problem.graph.is_thin)
            self._moments = self._matrix.moments()
        # A hidden column is set to its usual value: 0 if it is mostly 0, and otherwise its mean.
        self._usual = self._moments.mean * (self._moments.used > len(self._x) / 2)
        # Every fourth in the order of use, so that the few commonest words are shared out fairly.
        shuffled = torch.randperm(len(self._usual)).to(self._usual.device)
        by_use = shuffled[self._moments.used[shuffled].argsort(descending=True, stable=True)]
        self._is_hidden = by_use.argsort() % _HIDDEN == 1

    def independent_columns(self) -> float:
        """How many independent columns would leave the nodes of a class as unlike as they are.

        Random rows with d such columns have a mean square cosine of 1 / d.
        """
        x, _ = self._within_classes
        squares = (x @ x.T).square_().fill_diagonal_(0)
        return float(len(x) * (len(x) - 1) / squares.sum()) if squares.any() else 0.0

    def redundancy(self) -> float:
        """The share of the hidden columns' variance within classes that the others predict.

        It is the leave-one-out R² of a ridge regression: near 0 for words, and high for embeddings.
        """
        x, is_hidden = self._within_classes
        shown, hidden = x[:, ~is_hidden], x[:, is_hidden]
        inverse = (shown @ shown.T + torch.eye(len(x)).to(x)).inverse()
        errors = inverse @ hidden / inverse.diagonal()[:, None]
        return max(0.0, 1 - float(errors.square().sum() / hidden.square().sum().clamp(min=1e-12)))

    @cached_property
    def _within_classes(self) -> tuple[Tensor, Tensor]:
        """Some unit rows, less the mean of their predicted class, and which columns are hidden."""
        own = sampled(self._problem.before.logits)
        with batches.undivided():
            x, own = (nodes.sample(each, _COMPARED_ROWS) for each in (self._x, own))
        # Without the columns that are 0 throughout, so that wide sparse rows fit as dense ones.
        columns = (x.indices()[1] if x.is_sparse else x.any(0).nonzero()).unique()
        x = x.index_select(1, columns).to_dense() - self._usual[columns]
        x = F.normalize(x * self._moments.scale(len(self._x))[columns])
        x -= x.mean(0)
        members = F.one_hot(own.argmax(1).unique(return_inverse=True)[1]).to(x)
        x -= members @ (members.T @ x / (1 + members.sum(0)[:, None]))
        return F.normalize(x), self._is_hidden[columns]

    @cached_property
    def reading(self) -> Tensor | None:
        """Standardised scores of the sampled nodes, or None if the model cannot give them."""
        graph, parts = self._problem.graph, []
        for rows in batches.slices(len(self._x), _READ_ROWS):
            with batches.undivided():
                part = self._matrix.batch(rows, self._matrix.dense_part[rows])
                x = part.overwritten(~self._is_hidden, self._usual)
            logits = self._problem.prober.logits_alone(x, graph.edge_weight is not None)
            if logits is None:
                return None
            parts.append(logits)
        return directions(centred(torch.cat(parts)))

    def rehearsal(self) -> Problem:
        """The problem without the hidden columns."""
        problem, source = self._problem, self._problem.source
        graph = self._without_hidden(problem.graph)
        before = scored(problem.prober, graph, problem.before.embedding.shape[1] > 0)
        source = source and Source(self._without_hidden(source.graph), source.labels)
        return replace(problem, graph=graph, before=before, source=source)

    def weigh(self, opinions: list[Tensor]) -> Tensor:
        """The weights, none negative, with which standardised scores best predict the reading."""
        assert self.reading is not None
        flat = [each.flatten() for each in (*opinions, self.reading)]
        products = torch.stack([inner(a, b) for a in flat[:-1] for b in flat]).cpu().double()
        moments = products.view(len(opinions), -1) / len(flat[0])
        # Least squares with the Gram matrix L·Lᵀ is least squares on Lᵀ.
        root = torch.linalg.cholesky(moments[:, :-1] + 1e-3 * torch.eye(len(opinions)))
        goal = torch.linalg.solve(root, moments[:, -1])
        return torch.tensor(nnls(root.T.numpy(), goal.numpy())[0]).to(self.reading)

    def reliability(self, own: Tensor, proposed: Tensor) -> Estimate:
        """The slope k in reading = k·(true class − shares) + noise, where two answers agree."""
        assert self.reading is not None
        agreed = own == proposed
        answers, reading = own[agreed], self.reading[agreed]
        shares = answers.bincount(minlength=reading.shape[1]).to(reading) / max(1, len(answers))
        squares = max(len(answers) * float(1 - shares.square().sum()), 1)
        product = reading.gather(1, answers[:, None]).sum() - reading.sum(0) @ shares
        return Estimate(float(product) / squares, squares**-0.5)

    def advantage(self, own: Tensor, proposed: Tensor, slope: float, shares: Tensor) -> Estimate:
        """Where answers differ: the share in which `proposed` is right, less that for `own`."""
        assert self.reading is not None
        differ = own != proposed
        truth = self.reading[differ] / slope + shares  # its expectation is the true class, one-hot
        gains = (truth.gather(1, proposed[differ, None]) - truth.gather(1, own[differ, None]))[:, 0]
        count = max(1, len(gains))
        return Estimate(min(max(float(gains.sum()) / count, -1), 1), float(gains.norm()) / count)

    def _without_hidden(self, graph: Graph) -> Graph:
        return graph.with_features(graph.matrix.overwritten(self._is_hidden, self._usual))
