"""The names that travel with graphs and models, so that rows and columns keep their meaning."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda.graph.checks import scored_store
from fastgda.io.names import Names, listed
from fastgda.io.reading import READ_ALIKE, Reading, check_alike


class Schema(NamedTuple):
    """A model keeps each of these as an attribute. None means unknown."""

    feature_names: list[str] | None = None
    class_names: list[str] | None = None
    image_backbone: str | None = None  # the model that turned images into the features
    reading: Reading | None = None  # how tables became them

    @classmethod
    def of(cls, holder: object) -> "Schema":
        names = (getattr(holder, name, None) for name in ("feature_names", "class_names"))
        features, classes = (None if each is None else list(map(str, each)) for each in names)
        attribute = "backbone" if isinstance(holder, Data) else "image_backbone"
        backbone = getattr(holder, attribute, None)
        backbone = backbone if isinstance(backbone, str) else None
        return cls(features, classes, backbone, Reading.of(holder))._consistent()

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Schema":
        features, classes, backbone, reading = map(values.get, cls._fields)
        return cls(features, classes, backbone, reading and Reading.from_dict(reading))

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"reading": self.reading and asdict(self.reading)}

    def completed_by(self, other: "Schema") -> "Schema":
        parts: list[Any] = [own or others for own, others in zip(self, other, strict=True)]
        return Schema(*parts)._consistent()

    def _consistent(self) -> "Schema":
        """An encoding of other features than these, as after a change by hand, does not apply."""
        reading = self.reading
        if reading and reading.columns and reading.feature_names != self.feature_names:
            return self._replace(reading=replace(reading, columns=(), marks_added=False))
        return self

    def attach(self, model: nn.Module) -> None:
        vars(model).update(self._asdict())

    def checked_source(self, source: Any, node_type: str | None = None) -> Any:
        """`matched`, for a graph whose labels must mean what the model's classes do."""
        classes = Schema.of(scored_store(source, node_type)).class_names
        if classes and self.class_names and classes != self.class_names:
            raise ValueError(
                f"the source has the classes {listed(classes)}, which are not the model's; "
                "read it with class_names=model.class_names"
            )
        if self.reading and self.reading.all_columns():
            return self.matched(source, node_type)
        return self._with_own_columns(source, node_type)  # the source is what sets the encoding

    def matched(self, graph: Any, node_type: str | None = None) -> Any:
        """`graph` with its named columns in this schema's order, and without any others."""
        check_alike(self.reading, scored_store(graph, node_type), self.feature_names)
        return self._with_own_columns(graph, node_type)

    def _with_own_columns(self, whole: Any, node_type: str | None) -> Any:
        graph = scored_store(whole := copy.copy(whole), node_type)
        own, wanted = Schema.of(graph), self.feature_names
        if self.image_backbone and own.image_backbone not in (None, self.image_backbone):
            raise ValueError(
                f"the model was trained on features of {self.image_backbone}, "
                f"but these come from {own.image_backbone}"
            )
        is_matrix = isinstance(getattr(graph, "x", None), Tensor) and graph.x.dim() == 2
        if not own.feature_names or not is_matrix:
            return whole
        if len(own.feature_names) != graph.x.shape[1]:
            raise ValueError(
                f"the graph has {len(own.feature_names)} feature_names "
                f"for {graph.x.shape[1]} columns of x"
            )
        if not wanted or own.feature_names == wanted:
            return whole
        if (columns := _columns(own.feature_names, wanted)) is not None:
            x = graph.x if graph.x.layout == torch.strided else graph.x.to_sparse_coo()
            graph.x = x.index_select(1, torch.tensor(columns, device=x.device))
        graph.feature_names = wanted
        return whole


def node_ids_of(graph: object, num_nodes: int) -> pa.Array:
    """Integers or strings: the graph's `node_ids`, else its images' paths, else row numbers."""
    ids: Any = getattr(graph, "node_ids", getattr(graph, "paths", None))
    ids = np.arange(num_nodes) if ids is None else ids
    try:
        ids = pa.array(ids.cpu().numpy() if isinstance(ids, Tensor) else ids)
        ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
        ids = ids if pa.types.is_integer(ids.type) else ids.cast(pa.string())
    except pa.ArrowException as error:
        raise ValueError(f"node_ids must be all integers or all strings ({error})") from None
    if len(ids) != num_nodes or ids.null_count:
        raise ValueError(
            f"the graph has {len(ids) - ids.null_count} node_ids for {num_nodes} nodes"
        )
    return ids


def _columns(given: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted column is, or None where they can only match by position."""
    names = Names(given)
    found = [names.find(name) for name in wanted]
    from_arrays = [list(each) == [f"x{i}" for i in range(len(each))] for each in (given, wanted)]
    if all(from_arrays) or (any(from_arrays) and not any(found)):
        return None
    if lacking := [name for name, places in zip(wanted, found, strict=True) if len(places) != 1]:
        raise ValueError(
            f"the model needs exactly one feature for each of {listed(lacking)}, "
            f"but the graph has {listed(given)}; if it is from tables, {READ_ALIKE}"
        )
    return [places[0] for places in found]
