"""Ridge regression of the labels' residuals on the features of those nodes and their neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.fields import rows_of
from fastgda.models.informed import OWN_SHARE, Informed
from fastgda_kernels.dense import linear
from fastgda_kernels.neighbours import Lists

_PENALTY = 0.25
_MOST_ROWS = 2048  # where there are more features than that too; the other labels only check it
_MOST_NEIGHBOURS = 32  # evenly spaced, which stand for all of a labelled node's


def fit_residuals(
    model: Informed,
    x: Tensor,
    lists: Lists,
    rows: Tensor,
    extras: Tensor,
    residuals: Tensor,
    variance: float,
) -> Tensor:
    """Set the model's three ridge weights, and return each row's prediction without its label.

    The `residuals` are of probabilities with that mean `variance`, and predictions are of logits.
    """
    columns, blocks = _features(model, x, lists, rows)
    blocks.append(extras)
    # Each block has rows of one mean length, so one penalty suits all.
    scales = [(3**0.5 * each.square().sum(1).mean()).clamp(min=1e-6).rsqrt() for each in blocks]
    features = torch.cat([each * scale for each, scale in zip(blocks, scales, strict=True)], 1)
    weights, held_out = _ridge(features, residuals / variance, _PENALTY / variance)
    own, around, extra = weights.split([each.shape[1] for each in blocks])
    model.own[columns], model.around[columns] = own * scales[0], around * scales[1]
    model.extra.copy_(extra * scales[2])
    return held_out


def _features(
    model: Informed, x: Tensor, lists: Lists, rows: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The columns in use, and the rows' standardised values and the means around them."""
    first, degree = lists.pointer[rows].long(), lists.pointer.diff()[rows].long()
    counts = degree.clamp(max=_MOST_NEIGHBOURS)
    owner = torch.repeat_interleave(counts)
    place = torch.arange(len(owner), device=rows.device) - (counts.cumsum(0) - counts)[owner]
    near = lists.others[first[owner] + place * degree[owner] // counts[owner]].long()
    needed, places = torch.cat([rows, near]).unique(return_inverse=True)
    shares = (degree / (degree + 1) / counts.clamp(min=1))[owner].to(model.scale)
    size = len(rows), len(needed)
    means = torch.sparse_coo_tensor(
        torch.stack([owner, places[len(rows) :]]), shares, size, check_invariants=False
    )

    columns = torch.arange(len(model.scale), device=rows.device)
    if not len(columns):
        return columns, [shares.new_empty(len(rows), 0)] * 2
    found = rows_of(x, needed).to(model.scale.dtype)
    if model.config["is_dense"]:
        found = model.standardised(found.to_dense())
        own, around = found[places[: len(rows)]], means @ found
    else:
        if found.is_sparse:
            found = found.index_select(1, columns := found.indices()[1].unique())
        centre, scale = model.centre[columns], model.scale[columns]
        own = (rows_of(found, places[: len(rows)]).to_dense() - centre) * scale
        centres = (degree / (degree + 1))[:, None] * centre
        around = (torch.sparse.mm(means, found).to_dense() - centres) * scale
    return columns, [own, around + OWN_SHARE * own / (degree[:, None] + 1)]


def _ridge(features: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The weights, and leave-one-out predictions, from the smaller of the two Gram matrices."""
    if features.shape[1] <= min(len(features), _MOST_ROWS):
        inverse = _inverse(linear(features.T.contiguous(), features.T.contiguous()), penalty)
        weights = inverse @ (features.T @ targets)
        leverage = (linear(features, inverse) * features).sum(1, True).clamp(max=0.999)
        return weights, targets - (targets - features @ weights) / (1 - leverage)
    count = min(len(features), _MOST_ROWS)
    used = torch.arange(count) * len(features) // count
    own = features[used]
    inverse = _inverse(linear(own, own), penalty)
    duals = inverse @ targets[used]
    weights = own.T @ duals
    held_out = F.linear(features, weights.T)
    held_out[used] = targets[used] - duals / inverse.diagonal()[:, None]
    return weights, held_out


def _inverse(gram: Tensor, penalty: float) -> Tensor:
    wide = gram.cpu().double()
    wide.diagonal().add_(penalty + 1e-5 * wide.diagonal().max())
    return torch.cholesky_inverse(torch.linalg.cholesky(wide)).to(gram)
