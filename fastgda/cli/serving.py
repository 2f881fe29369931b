"""The commands that use a model as it is: `predict`, `assess` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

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
    read_scores,
)
from fastgda.cli.jobs import BatchSize, Device, MemoryLimit, is_writer
from fastgda.cli.labels import Evidence, Limits, Listing
from fastgda.cli.outputs import Given, check_apart
from fastgda.cli.runs import Overwrite, Run


def predict(
    model: Model,
    nodes: Nodes,
    edges: Edges = None,
    *,
    out: Annotated[Path, Option(help="The scores: .parquet, .csv or .tsv.")],
    base_scores: Annotated[
        Path | None,
        Option(help="A table of scores to correct, for a run that adapted such a table."),
    ] = None,
    device: Device = None,
    memory_limit: MemoryLimit = None,
    batch_size: BatchSize = None,
    overwrite: Overwrite = False,
    own: OwnModel,
    types: Types,
    reading: ReadingOptions,
    given: Given,
) -> Answer:
    """Score a graph with a model as it is."""
    from torch import nn

    from fastgda.graph.checks import scored_store
    from fastgda.io.atomic import check_output_file
    from fastgda.io.reading import Tally
    from fastgda.io.schema import Schema, node_ids_of
    from fastgda.io.scores import scores_format
    from fastgda.models.adapted import base_of
    from fastgda.models.convention import Stated
    from fastgda.models.foreign import Estimator, Scores
    from fastgda.models.predictor import Wrapper
    from fastgda.opening import opened
    from fastgda.prediction import corrected, predict_logits, probabilities_of

    scores_format(out)
    if not is_writer(out):
        raise Exit
    check_apart([out], given)
    check_output_file(out, overwrite=overwrite)
    if base_scores is None:
        module, graph, stated = load_inputs(model, nodes, edges, own, reading, types)
        if not isinstance(module, nn.Module) or isinstance(base_of(module), Scores | Estimator):
            raise ValueError(
                f"{model} holds no model that scores nodes; set base_scores to tonight's"
            )
        job = opened(module, graph, Stated(None, stated["output"], stated["node_type"]))
        logits, scorer, _ = predict_logits(job, device, memory_limit, batch_size, own.fast)
        store, convention = job.store, scorer.convention
    else:
        if not isinstance(module := own.load(model), Wrapper):
            raise ValueError(f"{model} is no adapted run, so it holds no correction")
        convention = module.predictor.convention
        tables = types.tables(nodes, edges, convention.node_type)
        fixed: dict[str, Any] = {} if Schema.of(module).feature_names else {"feature_names": []}
        graph = reading.read(*tables, module, labelled=False, **fixed)
        store = scored_store(graph, convention.node_type)
        logits = corrected(module, read_scores(base_scores, store, reading), graph)
    count, classes = logits.shape
    fastgda.io.write_scores(
        out,
        node_ids_of(store, count),
        probabilities_of(logits, convention.is_multilabel),
        Schema.of(module).class_names or list(map(str, range(classes))),
        multilabel=convention.is_multilabel,
        overwrite=overwrite,
    )
    tally = Tally.of(store)
    notes = (f"  note: {note}" for note in tally.notes + tally.cautions)
    lines = [f"Scored {count:,} nodes.", *notes, f"scores: {out}"]
    return Answer("\n".join(lines), {"scores": out, "nodes": count, "tally": asdict(tally)})


def assess(
    model: Model,
    nodes: Nodes,
    edges: Edges = None,
    *,
    device: Device = None,
    memory_limit: MemoryLimit = None,
    batch_size: BatchSize = None,
    evidence: Evidence,
    listing: Listing,
    limits: Limits,
    own: OwnModel,
    types: Types,
    reading: ReadingOptions,
) -> Answer:
    """Estimate how good a model's scores are on a graph, and rank what has drifted."""
    loaded = load_inputs(model, nodes, edges, own, reading, types)
    options = loaded.options | evidence.options(loaded, listing, reading)
    options |= {"device": device, "memory_limit": memory_limit, "batch_size": batch_size}
    assessment = fastgda.assess(loaded.model, loaded.graph, **options)
    breaches = limits.breaches(assessment)
    return Answer(str(assessment), assessment.to_dict() | {"breaches": breaches}, breaches)


def export(
    run: Run,
    *,
    out: Annotated[Path, Option(help="The program: .pt2 for torch.export, or .onnx.")],
    overwrite: Overwrite = False,
    own: OwnModel,
    given: Given,
) -> Answer:
    """Write a run's adapted model as a program that runs without fastgda."""
    check_apart([out], given)
    result = fastgda.load(run, own.instance())
    inputs, hops = result.export(out, overwrite=overwrite), result.hops
    reach = "the whole graph" if hops is None else f"the nodes within {hops} hops"
    return Answer(
        f"It takes {', '.join(inputs)}, and gives logits. A node's depend on {reach}.\n"
        f"program: {out}",
        {"program": out, "inputs": inputs, "hops": hops},
    )
