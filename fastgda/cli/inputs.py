"""The options that name a graph and a model, and reading them."""

import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fastgda
from fastgda.cli.settings import parse_pairs, split

if TYPE_CHECKING:
    from torch import nn
    from torch_geometric.data import Data

    from fastgda.io.schema import Schema
    from fastgda.models.image import ImageBackbone

Nodes = Annotated[
    Path,
    Argument(help="A table (CSV, TSV, Parquet), a matrix (.npy), a whole graph or images."),
]
Edges = Annotated[Path | None, Argument(help="A table or .npy file of edges.")]
Model = Annotated[Path, Argument(help="A saved model or run, or weights for --model-class.")]
IdColumn = Annotated[str | None, Option(help="By default like `id`. False numbers the rows.")]
LabelColumn = Annotated[str | None, Option(help="By default `label`, `class`, `y` or `target`.")]


@dataclass
class Reading:
    id_column: IdColumn = None
    label_column: LabelColumn = None
    feature_names: Annotated[
        str | None, Option(help="A,B,... By default the model's, or else all other columns.")
    ] = None
    ignore_columns: Annotated[str | None, Option(help="A,B,... to leave out of those.")] = None
    class_names: Annotated[str | None, Option(help="A,B,... in the model's order.")] = None
    edge_columns: Annotated[str | None, Option(help="SOURCE,TARGET")] = None
    weight_column: Annotated[str | None, Option(help="By default `weight`, if there.")] = None
    directed: Annotated[
        bool | None, Option("--directed/--undirected", help="By default a table is undirected.")
    ] = None
    decimal: Annotated[str | None, Option(help="'.' or ',', where the numbers do not show it.")] = (
        None
    )
    image_backbone: Annotated[
        str | None, Option(help="Read NODES as images, through this Hugging Face model.")
    ] = None

    def name(self, model: "nn.Module") -> None:
        """Give `model` the names that it lacks, and refuse any that contradict its own."""
        from fastgda.io.schema import Schema

        own = Schema.of(model)
        for option, known, given in zip(Schema._fields, own, self._schema(), strict=True):
            if known and given and known != given:
                raise ValueError(
                    f"the model has its own {option}; drop --{option.replace('_', '-')}"
                )
        own.completed_by(self._schema()).attach(model)

    def read(
        self, nodes: Path, edges: Path | None, model: "nn.Module | None", *, labelled: bool
    ) -> "Data":
        from fastgda.io.schema import Schema

        features, classes, backbone = Schema.of(model).completed_by(self._schema())
        if backbone is not None or is_image_folder(nodes):
            if edges is not None:
                raise ValueError(f"{nodes} is read as images, which take no table of edges")
            return _embedder(model, backbone).embed(nodes, classes=classes if labelled else None)
        return fastgda.io.read_graph(
            nodes,
            edges,
            id_column=id_option(self.id_column),
            label_column=self.label_column,
            labelled=labelled,
            feature_names=features,
            ignore_columns=split(self.ignore_columns) or (),
            class_names=classes,
            edge_columns=split(self.edge_columns),
            weight_column=self.weight_column,
            directed=self.directed,
            decimal=self.decimal,
        )

    def _schema(self) -> "Schema":
        from fastgda.io.schema import Schema

        return Schema(split(self.feature_names), split(self.class_names), self.image_backbone)


@dataclass
class OwnModel:
    model_class: Annotated[
        str | None, Option(help="Your own model's class or factory: module:Name or file.py:Name.")
    ] = None
    model_arg: Annotated[
        list[str] | None, Option(help="NAME=VALUE for its constructor. Repeatable.")
    ] = None

    def load(self, path: Path) -> "nn.Module":
        return fastgda.load_model(
            path, self._instance(self.model_class) if self.model_class else None
        )

    def _instance(self, name: str) -> "nn.Module":
        from torch import nn

        module, _, attribute = name.rpartition(":")
        is_file = module.endswith(".py")
        sys.path.insert(0, str(Path(module).parent.absolute() if is_file else Path.cwd()))
        arguments = parse_pairs(self.model_arg or [])
        try:
            make = pkgutil.resolve_name(f"{Path(module).stem}:{attribute}" if is_file else name)
            model = make(**arguments)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"--model-class {name}: {error}") from None
        if not isinstance(model, nn.Module):
            raise ValueError(f"--model-class {name} gives {type(model).__name__}, not a module")
        return model


def _embedder(model: "nn.Module | None", name: str | None) -> "ImageBackbone":
    """A fine-tuned model has its own."""
    from fastgda.models.image import ImageBackbone

    for part in () if model is None else model.modules():
        if isinstance(part, ImageBackbone):
            return part
    return ImageBackbone() if name is None else ImageBackbone(name)


def id_option(text: str | None) -> str | bool | None:
    return False if text in ("False", "false") else text


def is_image_folder(path: Path) -> bool:
    from fastgda.io.mapped import is_graph_folder

    return path.is_dir() and not is_graph_folder(path) and not any(path.glob("**/*_docs.txt"))
