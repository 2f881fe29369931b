"""Learned changes to a graph: ΔX on its features, and ΔA on its edges within a budget."""

import torch
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.edits import GraphEdits
from fastgda.graph.features import Features
from fastgda.graph.graph import Graph
from fastgda.scale import batches, nodes, ranks
from fastgda.scale.halo import Halo
from fastgda.scale.routing import routed
from fastgda_kernels.edges import Groups, perturb, project_budget, project_part
from fastgda_kernels.infonce import invert

_MEDIAN_OF = 1 << 22  # weights, at most


class FeatureShift:
    """ΔX = factor @ basis.

    Where the model reads X only through linear maps, every gradient of ΔX lies in their row space.
    The basis spans it, so the factor is as wide as the first layer and X can stay sparse.
    """

    def __init__(self, graph: Graph, input_weights: list[Tensor] | None, full: bool) -> None:
        self.matrix, width = graph.matrix, graph.x.shape[1]
        self.basis: Tensor | None = None
        if input_weights is None:
            visible = batches.by_rows(graph.features.dense, self.matrix.dense_part, numbered=True)
        else:
            span = torch.linalg.qr(torch.cat(input_weights).detach().T).Q.contiguous().T
            visible = self.matrix.project(span, narrow=False)
            if not full and len(span) < (width / 2 if self.matrix.pattern is None else width):
                self.basis = span
        # Steps are measured against the spread of what the model can see of X.
        mean = nodes.mean(visible)
        self.size = nodes.summed(lambda rows: (rows - mean).square_().sum(), visible).sqrt()
        columns = width if self.basis is None else len(self.basis)
        self.factor = batches.stored_zeros((graph.num_nodes, columns), mean)

    def features(self, factor: Tensor | None = None) -> Features:
        return Features(self.matrix, self.factor if factor is None else factor, self.basis)

    def descend(self, gradient: Tensor, rate: float) -> None:
        """A step of `rate` times the features' size, or one that lowers the loss by `rate`.

        Whichever is shorter: the second holds where columns have very different units.
        """
        slope = _length(gradient)
        step = (-rate * torch.minimum(self.size, 1 / slope) / slope).to(self.factor.device)
        for factor, part in batches.views(self.factor, gradient):
            factor.addcmul_(part, step)


class EdgeFlips:
    """ΔA over the graph's own edges and some candidates, as the probability of each flip.

    Repeats of an edge flip together, and so do both directions in an undirected graph: such a set
    is a pair. Loops never flip. `near` has, for each node, the nodes that it might be joined to.

    An undirected pair across two shards belongs to the rank of its lower node.
    """

    def __init__(self, graph: Graph, near: Tensor, budget: float) -> None:
        self.graph, n = graph, graph.total_nodes
        (source, target), own = graph.edge_index.long(), ranks.shard(n)
        outgoing = _sent_to(n, source, source * n + target)
        is_mirrored = torch.equal(outgoing.unique(), (target * n + source).unique())
        self.undirected = ranks.all_true(is_mirrored)
        del outgoing
        # All loops share the key −1, so they form pair 0. One is added, in case there is none.
        keys = torch.cat([self._keys(source, target), source.new_full((1,), -1)])
        keys, pair = keys.unique(return_inverse=True)
        fresh = torch.arange(own.start, own.stop, device=near.device)
        fresh = self._keys(near.flatten(), fresh.repeat_interleave(near.shape[1]))
        if self.undirected and ranks.world_size() > 1:  # both ends need to know of a candidate
            fresh = torch.cat([fresh, _sent_to(n, near.flatten(), fresh)])
        fresh = fresh.unique()
        fresh = fresh[keys[torch.searchsorted(keys, fresh).clamp(max=len(keys) - 1)] != fresh]

        new = torch.stack([fresh % n, fresh // n])
        new_pair = len(keys) + torch.arange(len(fresh), device=near.device)
        if self.undirected:
            new, new_pair = torch.cat([new, new.flip(0)], 1), new_pair.repeat(2)
            inward = (new[1] >= own.start) & (new[1] < own.stop)
            new, new_pair = new[:, inward], new_pair[inward]
        if (weight := graph.edge_weight) is not None:
            usual = ranks.all_gather(weight[:: 1 + graph.total_edges // _MEDIAN_OF]).median()
            weight = torch.cat([weight, usual.expand(len(new_pair))])
        edge_index = torch.cat([graph.edge_index, new], 1)
        self.all_edges = Adjacency(
            edge_index, weight, graph.num_nodes, graph.x.dtype, graph.fields
        ).indexed()

        self.existing = len(keys)
        pair, keys = torch.cat([pair[:-1], new_pair]), torch.cat([keys, fresh])
        self.halo: Halo | None = None
        if self.undirected and ranks.world_size() > 1:
            pair = self._share_pairs(keys, pair)
        self.pairs = Groups.of(pair, len(keys))
        self.budget = int(budget * ranks.all_starts(self.existing - 1)[-1])
        count = self.halo.rows if self.halo else len(keys)
        self.probabilities = near.new_zeros(count, dtype=graph.x.dtype)

    def adjacency(self, probabilities: Tensor | None = None) -> Adjacency:
        """A ⊕ ΔA."""
        flips = self.probabilities if probabilities is None else probabilities
        if self.halo is None:
            return self.all_edges.masked(perturb(flips, self.pairs, self.existing))
        present = torch.cat([1 - flips[: self.existing], flips[self.existing :]])
        return self.all_edges.masked(self.pairs.broadcast(self.halo.extend(present[:, None]))[:, 0])

    def descend(self, gradient: Tensor, rate: float) -> None:
        """Eq. 16, with η such that the step's root mean square is `rate`."""
        # A user's own normalisation may have no gradient at a node whose weights are all 0.
        gradient = gradient.nan_to_num(0, 0, 0)
        gradient[:1].zero_()
        scale = -rate * ranks.all_count(gradient[1:]) ** 0.5 / _length(gradient)
        moved = self.probabilities.addcmul(gradient, scale)
        if ranks.world_size() == 1:
            self.probabilities.copy_(project_budget(moved, self.budget))
        else:
            self.probabilities.copy_(project_part(moved, self.budget, ranks.all_sum))

    def sample(self) -> GraphEdits:
        """Draw each flip. If more than the budget come up, the likeliest of them stand."""
        flips = self.probabilities
        kinds = flips[:1], flips[1 : self.existing], flips[self.existing :]
        draws = [torch.rand_like(kinds[0]), *(nodes.uniform(len(kind), kind) for kind in kinds[1:])]
        drawn = (torch.cat(draws) < flips).nonzero()[:, 0]
        order = ranks.all_gather(flips[drawn]).argsort(descending=True, stable=True)
        stands = torch.zeros_like(order, dtype=torch.bool)
        stands[order[: self.budget]] = True
        stands = stands.narrow(0, ranks.all_starts(len(drawn))[ranks.rank()], len(drawn))
        chosen = torch.zeros_like(flips).index_fill_(0, drawn[stands], 1)
        chosen = self.halo.extend(chosen) if self.halo else chosen
        flipped = (chosen > 0)[self.pairs.owner].nonzero()[:, 0]
        removed = flipped[flipped < self.graph.num_edges]
        added = flipped[flipped >= self.graph.num_edges]
        weight = self.all_edges.edge_weight
        return GraphEdits(
            removed=removed,
            added=self.all_edges.edge_index[:, added],
            added_weight=None if weight is None else weight[added],
        )

    def _share_pairs(self, keys: Tensor, pair: Tensor) -> Tensor:
        """Put the pairs of other ranks last, as a halo, and return each edge's new pair."""
        n = self.graph.total_nodes
        is_theirs = (keys >= 0) & (keys < ranks.shard(n).start * n)
        mine, theirs = (~is_theirs).nonzero()[:, 0], is_theirs.nonzero()[:, 0]
        wanted, order = keys[theirs].sort()
        held, rows = keys[mine].sort()
        bounds = [start * n for start in ranks.bounds(n)]
        self.halo = Halo(
            len(mine), wanted, bounds, lambda asked: rows[torch.searchsorted(held, asked)]
        )
        self.existing = int((mine < self.existing).sum())
        return invert(torch.cat([mine, theirs[order]]), len(keys))[pair]

    def _keys(self, source: Tensor, target: Tensor) -> Tensor:
        """In the order of the ranks that own the pairs."""
        if self.undirected:
            source, target = torch.maximum(source, target), torch.minimum(source, target)
        return torch.where(source == target, -1, target * self.graph.total_nodes + source)


def _sent_to(num_nodes: int, owners: Tensor, keys: Tensor) -> Tensor:
    """The keys, from all ranks, whose owners are nodes of this rank."""
    return keys if ranks.world_size() == 1 else routed(num_nodes, owners, keys)[0]


def _length(gradient: Tensor) -> Tensor:
    return nodes.squares(gradient).sqrt().clamp(min=1e-18)
