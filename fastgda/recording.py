"""The `Report` of a run that has just ended."""

import platform
import time
from dataclasses import asdict
from datetime import UTC, datetime

import torch
import torch_geometric
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.io.plain import plain
from fastgda.io.reading import Tally
from fastgda.io.schema import Schema
from fastgda.methods.base import Method, Outcome
from fastgda.models.profile import Profile
from fastgda.models.scorer import Noting
from fastgda.record.report import LARGE_FACTOR, NOTABLE_NODES, Report
from fastgda.scale import batches, ranks
from fastgda.training.loop import Run
from fastgda.training.memory import peak_memory
from fastgda.version import VERSION


def record(
    method: Method,
    graph: Graph,
    before: Tensor,
    after: Tensor,
    outcome: Outcome,
    scorer: Noting,
    run: Run,
    schema: Schema,
    tally: Tally,
    started: float,
) -> Report:
    edits, classes, batching = outcome.edits, before.shape[1], batches.current()
    largest_move = float((after - before).abs_().max())
    is_multilabel = scorer.convention.is_multilabel
    if is_multilabel:
        before, after = before > 0.5, after > 0.5
        counts, changed = [p.sum(0) for p in (before, after)], (before != after).any(1)
    else:
        before, after = before.argmax(1), after.argmax(1)
        counts, changed = [p.bincount(minlength=classes) for p in (before, after)], before != after
    shares = [each.cpu().double() / len(after) for each in counts]
    return Report(
        method=method.name,
        settings=plain(asdict(method)),
        seed=run.seed,
        device=str(run.device),
        versions={
            "fastgda": VERSION,
            "torch": str(torch.__version__),
            "torch_geometric": torch_geometric.__version__,
            "python": platform.python_version(),
        },
        nodes=len(after),
        edges=graph.given_edges,
        decisions=outcome.decisions,
        notes=(*tally.notes, *scorer.notes),
        class_names=tuple(schema.class_names or map(str, range(classes))),
        shares_before=tuple(shares[0].tolist()),
        shares_after=tuple(shares[1].tolist()),
        predictions_changed=int(changed.sum()),
        edges_removed=0 if edits.removed is None else len(edits.removed),
        edges_added=0 if edits.added is None else edits.added.shape[1],
        measures=outcome.measures,
        history=tuple(run.history),
        seconds=time.perf_counter() - started,
        peak_memory=peak_memory(run.device),
        batch_size=batching.rows if batching else None,
        ranks=ranks.world_size(),
        edges_dropped=tally.edges_dropped,
        nodes_added=tally.nodes_added,
        input_cautions=tuple(tally.cautions),
        layers=dict(scorer.layers),
        is_multilabel=is_multilabel,
        largest_move=largest_move,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=tally.files,
        unit="nodes" if len(after) == graph.num_nodes else "graphs",
    )


def vanished_classes(scores: Tensor, profile: Profile | None, names: list[str]) -> list[str]:
    """A shift can hide a class from the model, and without labels that looks like its absence."""
    if profile is None:
        return []
    expected = zip(names, scores.mean(0).tolist(), profile.class_shares, strict=True)
    return [
        f"The model finds {now:.1%} of the nodes to be {name!r}, against {before:.1%} in training. "
        "If it has not become so rare, give some labels or the class shares."
        for name, now, before in expected
        if before > LARGE_FACTOR * now and before * len(scores) >= NOTABLE_NODES
    ]
