"""A graph's features and fields as JSON and tensors, and back."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from fastgda.graph.fields import Entry, Fields
from fastgda.graph.typed import TypedFields
from fastgda.saving.folder import Saved
from fastgda.training.state import State, prefixed


def encode_matrix(x: Tensor) -> State:
    """A non-zero costs 20 bytes against 4 for a dense cell, so mostly zeros are stored sparse."""
    if x.layout == torch.strided and (x.dim() != 2 or x.count_nonzero() >= x.numel() // 10):
        return {"dense": x}
    entries = x.to_sparse_coo().coalesce()
    return {"indices": entries.indices(), "values": entries.values()}


def decode_matrix(parts: State, shape: list[int], sparse: bool) -> Tensor:
    if "dense" in parts:
        return parts["dense"]
    x = torch.sparse_coo_tensor(
        parts["indices"], parts["values"], shape, check_invariants=True, is_coalesced=True
    )
    return x if sparse else x.to_dense()


def encode_fields(fields: Fields) -> tuple[dict[str, Any], State]:
    """Of those that are no tensors, numbers and words are kept."""
    entries, tensors = [], State()
    for number, (place, name, value) in enumerate(fields.entries()):
        entry = {"place": place, "name": name, "number": number}
        if isinstance(value, Tensor):
            entries.append(entry | {"shape": value.shape, "sparse": value.layout != torch.strided})
            tensors |= prefixed(str(number), encode_matrix(value))
        elif isinstance(value, int | float | str):
            entries.append(entry | {"value": value})
    about = {"entries": entries, "is_batch": isinstance(fields.blank, Batch)}
    if isinstance(fields, TypedFields):
        about |= {"scored": fields.scored, "sizes": fields.sizes, "stores": [*fields.stores]}
    return about, tensors


def decode_fields(saved: Saved) -> Fields:
    if (about := saved.manifest.get("fields")) is None:
        return Fields()
    fields = Fields(blank=Batch() if about["is_batch"] else Data())
    if "scored" in about:
        stores: dict[Any, Any] = {_key(place): {} for place in about["stores"]}
        fields = TypedFields(scored=about["scored"], stores=stores, sizes=about["sizes"])
    tensors = saved._replace(tensors=saved.group("fields"))

    def value(entry: dict[str, Any]) -> Any:
        if "value" in entry:
            return entry["value"]
        return decode_matrix(tensors.group(str(entry["number"])), entry["shape"], entry["sparse"])

    return fields.holding(Entry(_key(e["place"]), e["name"], value(e)) for e in about["entries"])


def _key(place: Any) -> Any:
    return tuple(place) if isinstance(place, list) else place
