"""The options of `read_graph` that a model, or its source graph, remembers."""

from dataclasses import replace
from typing import Any

from torch import nn
from torch_geometric.data import Data, HeteroData

from fastgda.io.names import Names, listed
from fastgda.io.options import CARRIED_OVER, Options
from fastgda.io.reading import Reading
from fastgda.io.schema import Schema


def completed(options: Options, like: Any) -> Options:
    """With the defaults of a model, or of its source graph."""
    told = ("directed", "weight_column", "edge_types")
    stated = tuple(name for name in told if getattr(options, name) is not None)
    if like is None:
        return replace(options, stated=stated)
    if isinstance(like, HeteroData):
        like = next((store for store in like.node_stores if "reading" in store), like)
    elif not isinstance(like, nn.Module | Data):
        raise TypeError(f"like must be a model or a graph, not a {type(like).__name__}")
    schema = Schema.of(like)
    before = schema.reading or Reading()
    names = {name: getattr(schema, name) for name in ("feature_names", "class_names")}
    columns = [column.name for column in before.columns]
    for name, own in names.items():
        if own and getattr(options, name) and list(getattr(options, name)) not in (own, columns):
            raise ValueError(f"the model has its own {name}, {listed(own)}; give no others")
    categories = Names([c.name for c in before.all_columns() if c.kind == "category"])
    if others := [name for name in options.category_columns if not categories.find(name)]:
        raise ValueError(f"the model does not take {listed(others)} as categories")
    earlier = {name: getattr(before, name) for name in CARRIED_OVER} | names
    defaults = {name: value for name, value in earlier.items() if getattr(options, name) is None}
    return replace(options, before=before, has_like=True, stated=stated, **defaults)
