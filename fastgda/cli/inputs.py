"""The options that name a graph and a model, and reading them."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import fastgda
from fastgda.cli.settings import imported, named_paths, parse_pairs, split

if TYPE_CHECKING:
    from torch import nn

    from fastgda.models.image import ImageBackbone

Nodes = Annotated[
    Path,
    Argument(help="A table (CSV, TSV, Parquet or a folder), a .npy matrix, a graph or images."),
]
Edges = Annotated[Path | None, Argument(help="A table or .npy file of edges.")]
Model = Annotated[
    Path, Argument(help="A saved model or run, weights for --model-class, or a table of scores.")
]
IdColumn = Annotated[str | None, Option(help="By default like `id`. False numbers the rows.")]
LabelColumn = Annotated[str | None, Option(help="By default `label`, `class`, `y` or `target`.")]
Encoding = Annotated[
    str | None, Option(help="Of text files, such as cp1252 or utf-16. By default UTF-8.")
]

_LISTS = ["feature_names", "ignore_columns", "category_columns", "class_names"]
_LISTS += ["edge_columns", "edge_feature_columns", "edge_types"]


@dataclass
class ReadingOptions:
    """Those of `read_graph`. A model from `pretrain` remembers them."""

    id_column: IdColumn = None
    label_column: LabelColumn = None
    feature_names: Annotated[
        str | None, Option(help="A,B,... By default the model's, or else all other columns.")
    ] = None
    ignore_columns: Annotated[str | None, Option(help="A,B,... to leave out of those.")] = None
    category_columns: Annotated[str | None, Option(help="A,B,... whose numbers are codes.")] = None
    class_names: Annotated[str | None, Option(help="A,B,... in the model's order.")] = None
    edge_columns: Annotated[str | None, Option(help="SOURCE,TARGET")] = None
    weight_column: Annotated[
        str | None, Option(help="By default `weight`, if there. False reads no weights.")
    ] = None
    edge_feature_columns: Annotated[str | None, Option(help="A,B,... that give edge_attr.")] = None
    edge_type_column: Annotated[str | None, Option(help="The column that gives edge_type.")] = None
    edge_types: Annotated[str | None, Option(help="A,B,... in the model's order.")] = None
    directed: Annotated[
        bool | None, Option("--directed/--undirected", help="By default a table is undirected.")
    ] = None
    unknown_nodes: Annotated[
        str | None,
        Option(help="For edges to ids that are not in NODES: refuse (the default), drop or add."),
    ] = None
    decimal: Annotated[str | None, Option(help="'.' or ',', if the numbers do not show it.")] = None
    date_format: Annotated[
        str | None, Option(help="Such as %d/%m/%Y, if the dates do not show it.")
    ] = None
    encoding: Encoding = None
    image_backbone: Annotated[
        str | None, Option(help="Read NODES as images, through this Hugging Face model.")
    ] = None

    def name(self, model: "nn.Module") -> None:
        """Give `model` the names that it lacks, and refuse any that contradict its own."""
        from fastgda.io.schema import Schema

        own = Schema.of(model)
        given = Schema(split(self.feature_names), split(self.class_names), self.image_backbone)
        columns = [column.name for column in own.reading.columns] if own.reading else None
        for option, known, new in zip(Schema._fields, own, given, strict=True):
            if known and new and new not in (known, columns):
                raise ValueError(
                    f"the model has its own {option}; drop --{option.replace('_', '-')}"
                )
        own.completed_by(given).attach(model)

    def read(
        self, nodes: Any, edges: Any, model: "nn.Module | None", *, labelled: bool, **fixed: Any
    ) -> Any:
        from fastgda.io.schema import Schema

        options: dict[str, Any] = asdict(self)
        options |= {name: split(options[name]) for name in _LISTS if options[name] is not None}
        options |= {name: or_false(options[name]) for name in ("id_column", "weight_column")}
        schema = Schema.of(model)
        if backbone := options.pop("image_backbone") or schema.image_backbone:
            if edges is not None:
                raise ValueError(f"{nodes} is read as images, which take no table of edges")
            classes = (schema.class_names or options["class_names"]) if labelled else None
            return _embedder(model, backbone).embed(nodes, classes=classes)
        if isinstance(nodes, Path) and is_image_folder(nodes):
            raise ValueError(
                f"{nodes} holds images; set image_backbone to the model that turns them into "
                "features, such as microsoft/resnet-50, which is downloaded if it is not at hand"
            )
        given = {name: value for name, value in options.items() if value is not None}
        return fastgda.io.read_graph(nodes, edges, like=model, labelled=labelled, **given | fixed)


@dataclass
class Types:
    """Further tables, for a graph with several types of node."""

    node_type: Annotated[str | None, Option(help="That of NODES, among several types.")] = None
    node_table: Annotated[
        list[str] | None, Option(help="TYPE=FILE, for another type. Repeatable.")
    ] = None
    edge_table: Annotated[
        list[str] | None, Option(help="SOURCE,RELATION,TARGET=FILE, in place of EDGES. Repeatable.")
    ] = None

    def tables(self, nodes: Path, edges: Path | None, node_type: str | None) -> tuple[Any, Any]:
        """The arguments of `read_graph`."""
        if not self.node_table and not self.edge_table and node_type is None:
            return nodes, edges
        if node_type is None or edges is not None:
            raise ValueError("several types need --node-type, and --edge-table in place of EDGES")
        relations = {tuple(split(key) or ()): path for key, path in named_paths(self.edge_table)}
        return {node_type: nodes} | dict(named_paths(self.node_table)), relations


@dataclass
class OwnModel:
    model_class: Annotated[
        str | None, Option(help="Your own model's class or factory: module:Name or file.py:Name.")
    ] = None
    model_arg: Annotated[
        list[str] | None, Option(help="NAME=VALUE for its constructor. Repeatable.")
    ] = None

    output: Annotated[
        str | None,
        Option(help="logits, probabilities or multilabel, if the scores do not show it."),
    ] = None
    fast: Annotated[bool, Option(help="Whether standard layers run on the fast kernels.")] = True

    def load(self, path: Path) -> "nn.Module":
        return fastgda.load_model(path, self.instance())

    def instance(self) -> "nn.Module | None":
        if (name := self.model_class) is None:
            return None
        from torch import nn

        arguments = parse_pairs(self.model_arg or [])
        try:
            model = imported(name)(**arguments)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"--model-class {name}: {error}") from None
        if not isinstance(model, nn.Module):
            raise ValueError(f"--model-class {name} gives {type(model).__name__}, not a module")
        return model


class Loaded(NamedTuple):
    """A model, or scores in its place, and the graph for it."""

    model: Any
    graph: Any
    options: dict[str, Any]  # for `adapt` and `predict`


def load_inputs(
    model: Path,
    nodes: Path,
    edges: Path | None,
    own: OwnModel,
    reading: ReadingOptions,
    types: Types,
) -> Loaded:
    from fastgda.graph.checks import scored_store
    from fastgda.io.formats import is_table_name
    from fastgda.models.convention import Stated

    module = None if is_table_name(model) and not own.model_class else own.load(model)
    kind = Stated(node_type=types.node_type).completed_by(module).node_type
    tables = types.tables(nodes, edges, kind)
    options = {"output": own.output, "node_type": kind, "fast": own.fast}
    if module is not None:
        reading.name(module)
        return Loaded(module, reading.read(*tables, module, labelled=False), options)
    graph = reading.read(*tables, None, labelled=False, feature_names=[])
    return Loaded(read_scores(model, scored_store(graph, kind), reading), graph, options)


def read_scores(path: Path, nodes: Any, reading: ReadingOptions) -> Any:
    """Its ids are called `id`, or as those of the nodes are."""
    scores = fastgda.io.read_scores(path, nodes.node_ids, like=nodes, encoding=reading.encoding)
    nodes.class_names = split(reading.class_names)
    return scores


def _embedder(model: "nn.Module | None", name: str) -> "ImageBackbone":
    """A fine-tuned model has its own."""
    from fastgda.models.image import ImageBackbone

    for part in () if model is None else model.modules():
        if isinstance(part, ImageBackbone):
            return part
    return ImageBackbone(name)


def or_false(text: str | None) -> str | bool | None:
    return False if text in ("False", "false") else text


def is_image_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    from fastgda.datasets.images import images_in
    from fastgda.io.formats import is_bundle

    return not is_bundle(path) and any(images_in(path))
