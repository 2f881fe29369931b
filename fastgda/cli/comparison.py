"""`fastgda compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fastgda
from fastgda.cli.command import Answer
from fastgda.cli.inputs import Edges, Model, Nodes, OwnModel, ReadingOptions, Types, load_inputs
from fastgda.cli.jobs import Device
from fastgda.cli.labels import LABELS, Evidence, Listing
from fastgda.cli.settings import make_method, split


def compare(
    model: Model,
    nodes: Nodes,
    edges: Edges = None,
    *,
    labels: Annotated[Path, Option(help=f"To score with. {LABELS}")],
    methods: Annotated[str, Option(help="A,B,... each a name or file.py:Class.")] = "auto,graphcta",
    seeds: Annotated[int, Option(min=1, help="How many.")] = 3,
    source_nodes: Annotated[Path | None, Option(help="For a method that needs them.")] = None,
    source_edges: Path | None = None,
    device: Device = None,
    listing: Listing,
    own: OwnModel,
    types: Types,
    reading: ReadingOptions,
) -> Answer:
    """Print each method's scores, as their mean and deviation over seeds."""
    chosen = [make_method(name, []) for name in split(methods) or ()]
    module, graph, options = loaded = load_inputs(model, nodes, edges, own, reading, types)
    source = source_nodes and reading.read(source_nodes, source_edges, module, labelled=True)
    y = Evidence(labels).options(loaded, listing, reading)["labels"]
    table = fastgda.compare(
        module, graph, y, chosen, seeds=seeds, source=source, device=device, **options
    )
    shown = table.iloc[:, ::2].map("{:.4f}".format)
    if seeds > 1:
        shown += table.iloc[:, 1::2].map(" ± {:.4f}".format).to_numpy()
    return Answer(
        f"{table.attrs['basis']}\n{shown.rename_axis(None).to_string()}", table.to_dict("index")
    )
