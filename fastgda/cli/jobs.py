"""The commands that run a model: `pretrain`, `adapt` and `predict`."""

import signal
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, echo

import fastgda
from fastgda.cli.command import Answer
from fastgda.cli.inputs import Edges, Model, Nodes, OwnModel, Reading
from fastgda.cli.runs import Overwrite, run_values
from fastgda.cli.settings import checked_settings, make_method, split

if TYPE_CHECKING:
    from fastgda.saving.folder import Kind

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
    def running(self, kind: "Kind", out: Path, *files: Path) -> Iterator[dict[str, Any]]:
        """Yields options for `adapt` or `pretrain`. The checkpoint lasts until the block ends."""
        self._kind, self._outputs = kind, [out, *files]
        places = [path.expanduser().resolve() for path in self._outputs]
        folder = (self.checkpoint or Path(f"{places[0]}.checkpoint")).expanduser()
        if len({*places}) < len(places) or folder.resolve().is_relative_to(places[0]):
            raise ValueError("each output needs its own path, and --checkpoint one outside --out")
        self._checkpoint = fastgda.Checkpoint(folder, self.checkpoint_every, keep=True)
        # A job may be killed between two outputs. This last stage says that they are its own.
        self._writing = f"writing-{zlib.crc32(repr(places).encode()):08x}"
        self.overwrite |= self._checkpoint.has(self._writing)
        self._check_outputs()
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
        self._check_outputs()
        self._checkpoint.save(self._writing, {}, [])

    def _check_outputs(self) -> None:
        from fastgda.io.atomic import check_writable
        from fastgda.saving.folder import check_destination

        check_destination(self._outputs[0], self._kind, self.overwrite)
        for file in self._outputs[1:]:
            if file.is_dir():
                raise FileExistsError(f"{file} is a folder; name a file")
            check_writable(file, overwrite=self.overwrite)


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
    reading: Reading,
    job: Job,
) -> Answer:
    """Train a model on a labelled graph, and save it."""
    settings = checked_settings(set or [], fastgda.pretrain, _PRETRAIN)
    if not _is_writer(out):
        raise Exit
    with job.running("model", out) as options:
        source = reading.read(nodes, edges, None, labelled=True)
        model = fastgda.pretrain(source, backbone, **settings, **options)
        job.start_writing()
        fastgda.save_model(model, out, overwrite=job.overwrite)
    values = {"model": out, "nodes": len(source.x), "class_names": source.class_names}
    return Answer(
        f"Trained a {model.config['kind']} model on {len(source.x):,} nodes, with "
        f"{source.x.shape[1]:,} features and {len(source.class_names)} classes.\nmodel: {out}",
        values | {"config": model.config},
    )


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
    own: OwnModel,
    reading: Reading,
    job: Job,
) -> Answer:
    """Adapt a model to a graph; save the run, its scores and a report."""
    from fastgda.io.scores import scores_format

    files = {"scores": scores or out / "scores.csv", "report": report or out / "report.html"}
    scores_format(files["scores"])
    settings = make_method(method, set or [])
    if settings.needs_source != (source_nodes is not None) or (source_edges and not source_nodes):
        raise ValueError(
            f"{method} {'needs' if settings.needs_source else 'takes no'} --source-nodes"
        )
    shares = [float(share) for share in split(class_shares) or []] or None

    with job.running("run", out, *files.values()) as options:
        writes = _is_writer(out)
        reading.name(module := own.load(model))
        if source_nodes is not None:
            options["source"] = reading.read(source_nodes, source_edges, module, labelled=True)
        target = reading.read(nodes, edges, module, labelled=False)
        result = fastgda.adapt(
            module,
            target,
            settings,
            embedding=embedding,
            class_shares=shares,
            batch_size=batch_size,
            **options,
        )
        if not writes:
            raise Exit
        job.start_writing()
        result.save(out, overwrite=job.overwrite)
        result.write_scores(files["scores"], overwrite=job.overwrite)
        result.write_report(files["report"], overwrite=job.overwrite)
    files = {"run": out} | files
    lines = (f"{name}: {path}" for name, path in files.items())
    return Answer("\n".join([str(result), *lines]), files | run_values(result))


def predict(
    model: Model,
    nodes: Nodes,
    edges: Edges = None,
    *,
    out: Annotated[Path, Option(help="The scores: .parquet, .csv or .tsv.")],
    device: Device = None,
    memory_limit: MemoryLimit = None,
    batch_size: BatchSize = None,
    overwrite: Overwrite = False,
    own: OwnModel,
    reading: Reading,
) -> Answer:
    """Score a graph with a model as it is."""
    from fastgda.io.atomic import check_writable
    from fastgda.io.schema import Schema, node_ids_of
    from fastgda.io.scores import scores_format

    scores_format(out)
    if not _is_writer(out):
        raise Exit
    check_writable(out, overwrite=overwrite)
    reading.name(module := own.load(model))
    graph = reading.read(nodes, edges, module, labelled=False)
    probabilities = fastgda.predict(
        module, graph, device=device, memory_limit=memory_limit, batch_size=batch_size
    )
    count, classes = probabilities.shape
    names = Schema.of(module).class_names or list(map(str, range(classes)))
    fastgda.io.write_scores(
        out, node_ids_of(graph, count), probabilities, names, overwrite=overwrite
    )
    return Answer(f"Scored {count:,} nodes.\nscores: {out}", {"scores": out, "nodes": count})


def _is_writer(out: Path) -> bool:
    """Under torchrun, the first of the ranks that name an output writes it."""
    from fastgda.scale import ranks

    with ranks.joined(ranks.launched_group()):
        return ranks.is_first_with(out.expanduser().resolve())
