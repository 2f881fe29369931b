"""Choosing between whole-graph steps and mini-batches, and refusing a job that fits in neither."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

import torch

from fastgda.graph.graph import Graph
from fastgda.graph.matrix import is_mostly_zeros
from fastgda.models.scorer import Scorer
from fastgda.scale import batches, ranks
from fastgda.scale.batches import Batching
from fastgda.training.cost import FORWARD, Cost
from fastgda.training.memory import in_units, memory_at_hand

_SMALL_NODES, _SMALL_EDGES = 20_000, 500_000  # below these, planning is a large part of the job
_PROBE = 32  # nodes and edges of the graph on which autograd is watched
_MARGIN, _HEADROOM = 0.9, 2.5  # on an estimate: for the least that a job takes, and for the most
_ROWS, _LEAST_ROWS = 1 << 15, 1 << 8
_COLUMNS, _LEAST_COLUMNS = 32, 4
_HOST = torch.device("cpu")


class Job(NamedTuple):
    name: str
    has_defaults: bool  # otherwise, only a forward pass is sure to be needed
    is_divisible: bool
    cost: Cost = FORWARD


class Needs(NamedTuple):
    """Bytes on one rank, beyond the inputs."""

    whole: float
    narrow: float  # what stays on the device even in batches: edges and scores
    row: float  # for each node of a batch
    column: float  # for each column of a wide matrix in a sparse product


def plan(
    job: Job, scorer: Scorer, graphs: Sequence[Graph], limit: float | None, rows: int | None
) -> Batching | None:
    """None for whole-graph steps. Every rank comes to the same plan.

    `graphs` are whole, `limit` is in GiB, and `rows` asks for batches of that size.
    """
    nodes, edges = sum(g.num_nodes for g in graphs), sum(g.num_edges for g in graphs)
    _check_options(limit, rows)
    rows = min((int(each) for each in ranks.all_gather_objects(rows) if each), default=None)
    is_small = nodes < _SMALL_NODES and edges < _SMALL_EDGES
    if is_small and rows is None and ranks.all_true(limit is None):
        return None
    device = scorer.tiny.device
    room = min(ranks.all_gather_objects(memory_at_hand(device) if limit is None else limit * 2**30))
    likely = needs(job.cost, scorer, graphs)
    sure = likely if job.has_defaults else needs(FORWARD, scorer, graphs)
    if rows is None and _HEADROOM * likely.whole <= room:
        return None
    obstacle = obstacle_to_dividing(job, scorer)
    if obstacle and rows is not None:
        raise ValueError(f"batch_size cannot be used: {obstacle}")
    floor = sure.narrow + min(rows or _LEAST_ROWS, nodes) * sure.row + _LEAST_COLUMNS * sure.column
    if (least := _MARGIN * (sure.whole if obstacle else floor)) > room:
        remedy = f" ({obstacle})" if obstacle else " or more machines"
        remedy += ", lower batch_size" if rows else ""
        raise MemoryError(
            f"this job on {nodes:,} nodes and {edges:,} edges needs at least {in_units(least)} "
            f"more memory on {device}{'' if obstacle else ', even in mini-batches'}, and "
            f"{in_units(room)} is {'free' if limit is None else 'allowed'}; use more memory"
            f"{remedy}, or set memory_limit to inf to try anyway"
        )
    if obstacle:
        return None
    spare = (room - likely.narrow) / _HEADROOM
    rows = rows or _power_of_two(spare / 2 / likely.row, _LEAST_ROWS, _ROWS)
    columns = _power_of_two(spare / likely.column, _LEAST_COLUMNS, _COLUMNS)
    on_host = device.type != "cpu" and _HEADROOM * likely.whole <= memory_at_hand(_HOST)
    return Batching(rows, columns, device, on_disk=not on_host)


def obstacle_to_dividing(job: Job, scorer: Scorer) -> str | None:
    if not job.is_divisible:
        return f"{job.name} needs the whole graph at once{'' if job.has_defaults else ' here'}"
    if fields := scorer.tiny.fields:
        read = "several types of node" if fields.node_type else fields.tensor_names()[0]
        return f"a model that reads {read} needs the whole graph at once"
    if not scorer.is_divisible:
        return "the model reads other nodes in a way that needs the whole graph at once"
    return None


def needs(cost: Cost, scorer: Scorer, graphs: Sequence[Graph]) -> Needs:
    kept, embedding, logits = _probe(scorer, _PROBE, _PROBE)
    per_node, per_edge = cost.matrices * embedding, 0.0
    if cost.backward:
        per_node += (_probe(scorer, 2 * _PROBE, _PROBE)[0] - kept) / _PROBE
    if cost.backward or not scorer.is_all_standard:
        per_edge = (_probe(scorer, _PROBE, 2 * _PROBE)[0] - kept) / _PROBE
    nodes = sum(graph.num_nodes for graph in graphs) / ranks.world_size()
    edges = sum(graph.given_edges for graph in graphs) / ranks.world_size()
    narrow = cost.per_edge * scorer.uses_edges * edges + cost.scores * logits * nodes
    narrow += cost.sorting * edges * (not scorer.tiny.x.is_cpu)
    features = scorer.tiny.x[0].nbytes * (not is_mostly_zeros(graphs[0].x))
    copied = features * (cost.features + (scorer.tiny.device != graphs[0].x.device))
    longest = max(graph.num_nodes for graph in graphs) / ranks.world_size()
    return Needs(
        whole=narrow + (per_node + copied) * nodes + per_edge * edges,
        narrow=narrow,
        row=per_node + features,
        column=(1 + cost.backward) * longest * scorer.tiny.x.itemsize,
    )


def _check_options(limit: object, rows: object) -> None:
    if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
        raise ValueError(f"memory_limit must be a number of GiB, or None, not {limit!r}")
    if rows is not None and not (isinstance(rows, Integral) and int(rows) >= 1):
        raise ValueError(f"batch_size must be a whole number from 1, or None, not {rows!r}")


@batches.undivided()
def _probe(scorer: Scorer, nodes: int, edges: int) -> tuple[int, int, int]:
    """The bytes that autograd keeps on a graph of this size, and those of one node's outputs."""
    x = scorer.tiny.x.new_zeros(nodes, scorer.tiny.x.shape[1])
    number = torch.arange(edges, device=x.device)
    edge_index = torch.stack([number, number + 1 + number // _PROBE]) % _PROBE
    fields, sizes = scorer.tiny.fields.made_up(torch.arange(nodes) % _PROBE, edge_index), {}

    def measure(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout == torch.strided and tensor.is_floating_point():
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
        embedding, logits = scorer(Graph(x, edge_index, fields=fields))
    sizes.pop(x.data_ptr(), None)
    return sum(sizes.values()), embedding[0].nbytes, logits[0].nbytes


def _power_of_two(most: float, low: int, high: int) -> int:
    """Few sizes are ever chosen, so that free memory seldom changes a result's last digits."""
    return 1 << int(min(max(most, low), high)).bit_length() - 1
