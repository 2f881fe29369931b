"""Where a job runs: on which ranks, and whether on the whole graph or in mini-batches."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch.distributed as dist
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.io.mapped import is_as_mapped
from fastgda.models.scorer import Noting, Scorer
from fastgda.record.report import describe_plan
from fastgda.scale import batches, ranks
from fastgda.training.checkpoint import digest
from fastgda.training.plan import Job, obstacle_to_dividing, plan

_log = logging.getLogger("fastgda")
_STRETCHES, _COMPARED = 16, 256  # of a mapped file, and the rows of each that ranks compare


@contextmanager
def among_ranks(
    distributed: "bool | dist.ProcessGroup", graphs: Sequence[Graph], *job: object
) -> Iterator[str | None]:
    """Join the other ranks if all have the same job.

    Yields the reason for working alone, where there are other ranks.
    """
    group = ranks.launched_group() if distributed is True else distributed or None
    group = None if group is None else ranks.with_host(group)
    with ranks.joined(group):
        reason = None
        if (
            ranks.world_size() > 1
            and len({*ranks.all_gather_objects(digest([*job, *map(_fingerprint, graphs)]))}) > 1
        ):
            reason = "the ranks were given different models, graphs or settings"
        elif min(graph.num_nodes for graph in graphs) < ranks.world_size():
            reason = "there are more ranks than nodes"
    with ranks.joined(None if reason else group):
        yield reason


@contextmanager
def divided(
    job: Job, scorer: Scorer, graphs: Sequence[Graph], limit: float | None, rows: int | None
) -> Iterator[None]:
    """Within this, the job is divided among the ranks if it can be, and into batches if it must."""
    obstacle = obstacle_to_dividing(job, scorer) if ranks.world_size() > 1 else None
    if obstacle:
        note_alone(scorer, obstacle)
    else:
        ranks.require_own_card(scorer.tiny.device)
    with (
        ranks.joined(None if obstacle else ranks.group()),
        batches.batched(batching := plan(job, scorer, graphs, limit, rows)),
        ranks.leaving(),
    ):
        _log.info(
            "Plan: %s", describe_plan(batching.rows if batching else None, ranks.world_size())
        )
        yield


def note_alone(scorer: Noting, reason: str) -> None:
    scorer.note(f"Each rank did a whole job of its own, because {reason}.")


def _fingerprint(graph: Graph) -> str:
    """Of all that is in memory. Of a file, which no rank should read whole, only some is taken."""
    parts = [graph.x, *graph.edge_index, graph.edge_weight]
    parts = [_stretches(x) if x is not None and is_as_mapped(x) else x for x in parts]
    return digest([*parts, graph.fields])


def _stretches(x: Tensor) -> str:
    """Scattered rows would each bring up to 2 MiB of the file into this process."""
    parts = [part[:_COMPARED] for part in x.tensor_split(_STRETCHES)]
    return digest([x.shape, *parts])
