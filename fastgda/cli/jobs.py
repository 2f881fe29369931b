"""The commands that train: `pretrain` and `adapt`."""

import os
import signal
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, echo

import fastgda
from fastgda.cli.command import Answer
from fastgda.cli.inputs import (
    Edges,
    Model,
    Nodes,
    OwnModel,
    ReadingOptions,
    Types,
    load_inputs,
)
from fastgda.cli.labels import Evidence, Limits, Listing
from fastgda.cli.outputs import Given, check_apart
from fastgda.cli.runs import Overwrite, run_text, run_values
from fastgda.cli.settings import checked_settings, make_method, split

Device = Annotated[str | None, Option(help="Such as cpu or cuda. By default, the CPU.")]
BatchSize = Annotated[
    int | None, Option(min=1, help="Nodes in a mini-batch. By default, only if memory is short.")
]
MemoryLimit = Annotated[
    float | None, Option(help="GiB beyond the inputs. By default, what is free.")
]

_PRETRAIN = ("hidden", "layers", "dropout", "epochs", "patience", "learning_rate", "weight_decay")


@dataclass
class Job:
    seed: int = 0
    device: Device = None
    checkpoint: Annotated[
        Path | None, Option(help="The folder for progress. By default OUT.checkpoint.")
    ] = None
    checkpoint_every: Annotated[float, Option(min=0, help="Seconds between saves.")] = 60.0
    memory_limit: MemoryLimit = None
    overwrite: Overwrite = False

    @contextmanager
    def running(
        self, given: Given, outputs: list[Path], check: Callable[[bool], None]
    ) -> Iterator[dict[str, Any]]:
        """Yields options for `adapt` or `pretrain`. The checkpoint lasts until the block ends.

        `check(overwrite)` refuses outputs that cannot be written. The first is the folder.
        """
        places = [path.expanduser().resolve() for path in outputs]
        folder = (self.checkpoint or Path(f"{places[0]}.checkpoint")).expanduser()
        if any(map(folder.resolve().is_relative_to, places)):
            raise ValueError("each output needs its own path, and --checkpoint one outside --out")
        check_apart(outputs, given)
        self._checkpoint = fastgda.Checkpoint(folder, self.checkpoint_every, keep=True)
        # A job may be killed just after it has written. This last stage says that it was this one.
        self._writing = f"writing-{zlib.crc32(repr([*map(os.path.abspath, outputs)]).encode()):08x}"
        self._check = check
        check(self.overwrite or self._checkpoint.has(self._writing))
        handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        try:
            options = {"seed": self.seed, "device": self.device, "memory_limit": self.memory_limit}
            yield options | {"checkpoint": self._checkpoint}
        except (KeyboardInterrupt, SystemExit):
            if folder.exists():
                echo(f"Progress is in {folder}. Run the same command to resume.", err=True)
            raise
        finally:
            signal.signal(signal.SIGTERM, handler)
        self._checkpoint.remove()

    def start_writing(self) -> None:
        self.overwrite |= self._checkpoint.has(self._writing)
        self._check(self.overwrite)
        self._checkpoint.save(self._writing, {}, [])


def pretrain(
    nodes: Nodes,
    edges: Edges = None,
    *,
    out: Annotated[Path, Option(help="The folder for the model.")],
    backbone: Annotated[
        str, Option(help="gcn, residual, sage, gat, gin or mlp; auto picks one of the first two.")
    ] = "auto",
    set: Annotated[
        list[str] | None, Option(help=f"NAME=VALUE, for {', '.join(_PRETRAIN)}. Repeatable.")
    ] = None,
    batch_size: BatchSize = None,
    reading: ReadingOptions,
    given: Given,
    job: Job,
) -> Answer:
    """Train a model on a labelled graph, and save it."""
    from fastgda.io.reading import Reading, Tally
    from fastgda.saving.folder import check_destination

    settings = checked_settings(set or [], fastgda.pretrain, _PRETRAIN)
    if not is_writer(out):
        raise Exit
    with job.running(given, [out], partial(check_destination, out, "model")) as options:
        source = reading.read(nodes, edges, None, labelled=True)
        model = fastgda.pretrain(source, backbone, batch_size=batch_size, **settings, **options)
        job.start_writing()
        fastgda.save_model(model, out, overwrite=job.overwrite)
    labelled, how, tally = int((source.y >= 0).sum()), Reading.of(model), Tally.of(source)
    details = [*str(how or "").splitlines(), *(f"note: {note}" for note in tally.notes)]
    title = (
        f"Trained a {model.config['kind']} model on {len(source.x):,} nodes, {labelled:,} of them "
        f"labelled, with {source.x.shape[1]:,} features and {len(source.class_names)} classes."
    )
    values = {"model": out, "nodes": len(source.x), "class_names": source.class_names}
    values |= {"config": model.config, "reading": how and asdict(how), "tally": asdict(tally)}
    return Answer("\n  ".join([title, *details]) + f"\nmodel: {out}", values)


def adapt(
    model: Model,
    nodes: Nodes,
    edges: Edges = None,
    *,
    out: Annotated[Path, Option(help="The folder for the run.")],
    scores: Annotated[Path | None, Option(help="By default OUT/scores.csv.")] = None,
    report: Annotated[Path | None, Option(help="By default OUT/report.html.")] = None,
    method: Annotated[str, Option(help="`fastgda methods` lists them.")] = "auto",
    set: Annotated[
        list[str] | None, Option(help="NAME=VALUE, a setting of the method. Repeatable.")
    ] = None,
    source_nodes: Annotated[
        Path | None, Option(help="The labelled source, for a method that needs it.")
    ] = None,
    source_edges: Path | None = None,
    class_shares: Annotated[
        str | None, Option(help="P,Q,... the share that you expect of each class.")
    ] = None,
    embedding: Annotated[str | None, Option(help="The layer that gives the embedding.")] = None,
    batch_size: BatchSize = None,
    evidence: Evidence,
    listing: Listing,
    limits: Limits,
    own: OwnModel,
    types: Types,
    reading: ReadingOptions,
    given: Given,
    job: Job,
) -> Answer:
    """Adapt a model to a graph; save the run, its scores and a report."""
    from fastgda.saving.runs import check_run_destination

    files = {"scores": scores or out / "scores.csv", "report": report or out / "report.html"}
    settings = make_method(method, set or [])
    if settings.needs_source != (source_nodes is not None) or (source_edges and not source_nodes):
        raise ValueError(
            f"{method} {'needs' if settings.needs_source else 'takes no'} --source-nodes"
        )
    if listing.unlisted_class is not None:
        raise ValueError("--unlisted-class would label every node, and leave none to be scored")
    shares = [float(share) for share in split(class_shares) or []] or None

    check = partial(check_run_destination, out, files["scores"], files["report"])
    with job.running(given, [out, *files.values()], check) as options:
        writes = is_writer(out)
        module, target, stated = loaded = load_inputs(model, nodes, edges, own, reading, types)
        options |= evidence.options(loaded, listing, reading)
        if source_nodes is not None:
            if stated["node_type"] is not None:
                raise ValueError("a source with several types is given in Python, as source=")
            options["source"] = reading.read(source_nodes, source_edges, module, labelled=True)
        options |= {"embedding": embedding, "class_shares": shares, "batch_size": batch_size}
        result = fastgda.adapt(module, target, settings, **stated, **options)
        if not writes:
            raise Exit
        breaches = limits.breaches(result.assessment) if limits else []
        others = map(
            str, filter(None, [evidence.labels, evidence.picked, source_nodes, source_edges])
        )
        record = replace(
            result.report,
            inputs=(str(model), *(result.report.inputs or [str(nodes)]), *others),
            input_cautions=(*breaches, *result.report.input_cautions),
        )
        result = replace(result, report=record)
        job.start_writing()
        result.save(out, **files, overwrite=job.overwrite)
    files = {"run": out} | files
    lines = (f"{name}: {path}" for name, path in files.items())
    values = files | run_values(result) | {"breaches": breaches}
    return Answer("\n".join([run_text(result), *lines]), values, breaches)


def is_writer(out: Path) -> bool:
    """Under torchrun, the first of the ranks that name an output writes it."""
    from fastgda.scale import ranks

    with ranks.joined(ranks.launched_group()):
        return ranks.is_first_with(out.expanduser().resolve())
