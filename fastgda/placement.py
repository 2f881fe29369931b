"""Where a job runs: on which ranks, and whether on the whole graph or in mini-batches."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist

from fastgda.graph.graph import Graph
from fastgda.models.network import Network
from fastgda.report.summary import describe_plan
from fastgda.scale import batches, ranks
from fastgda.training.checkpoint import digest
from fastgda.training.plan import Job, obstacle_to_dividing, plan

_log = logging.getLogger("fastgda")
_COMPARED = 256  # nodes and edges of each graph, between ranks


@contextmanager
def among_ranks(
    distributed: "bool | dist.ProcessGroup", graphs: Sequence[Graph], *job: object
) -> Iterator[str | None]:
    """Join the other ranks if all have the same job.

    Yields the reason for working alone, where there are other ranks.
    """
    group = ranks.launched_group() if distributed is True else distributed or None
    with ranks.joined(group):
        reason = None
        if ranks.count() > 1 and len({*ranks.values(digest([*job, *map(_glimpse, graphs)]))}) > 1:
            reason = "the ranks were given different models, graphs or settings"
        elif min(graph.num_nodes for graph in graphs) < ranks.count():
            reason = "there are more ranks than nodes"
    with ranks.joined(None if reason else group):
        yield reason


@contextmanager
def divided(
    job: Job, network: Network, graphs: Sequence[Graph], limit: float | None, rows: int | None
) -> Iterator[None]:
    """Within this, the job is divided among the ranks if it can be, and into batches if it must."""
    if rows is not None and (not isinstance(rows, int) or rows < 1):
        raise ValueError(f"batch_size must be a whole number from 1, or None, not {rows!r}")
    obstacle = obstacle_to_dividing(job, network) if ranks.count() > 1 else None
    if obstacle:
        note_alone(network, obstacle)
    with (
        ranks.joined(None if obstacle else ranks.group()),
        batches.batched(batching := plan(job, network, graphs, limit, rows)),
    ):
        _log.info("Plan: %s", describe_plan(batching.rows if batching else None, ranks.count()))
        yield


def note_alone(network: Network, reason: str) -> None:
    network.note(f"Each rank did a whole job of its own, because {reason}.")


def _glimpse(graph: Graph) -> str:
    """A digest of the sizes, and of some evenly spread nodes and edges."""
    rows, edges = (
        torch.arange(0, size, 1 + size // _COMPARED) for size in (graph.num_nodes, graph.num_edges)
    )
    x = graph.x.index_select(0, rows.to(graph.x.device))
    weight = None if graph.edge_weight is None else graph.edge_weight[edges]
    return digest([graph.x.shape, graph.num_edges, x, graph.edge_index[:, edges], weight])
