"""Tables that say something of each node by its id: labels, or a model's scores."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from fastgda.io import features, node_table
from fastgda.io.cells import Cells
from fastgda.io.formats import is_bundle
from fastgda.io.ids import first_respelt, positions
from fastgda.io.labels import encode_labels
from fastgda.io.names import listed
from fastgda.io.options import Options
from fastgda.io.reading import Reading
from fastgda.io.table import Table

_log = logging.getLogger("fastgda")


def read_labels(
    labels: Any,
    node_ids: Any,
    class_names: Sequence[str],
    *,
    like: Any = None,
    id_column: str | bool | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    listed_class: str | None = None,
    unlisted_class: str | None = None,
) -> Tensor:
    """The class number of each of `node_ids`, or -1 where `labels` has none for it.

    `labels` is a table of ids and labels in any order, or a file that holds a whole graph. Other
    columns, and rows of other ids, are ignored. `like` gives the default names of the two columns.
    With `listed_class` the table needs only ids, which all have that class. With `unlisted_class`,
    so have all nodes that it does not name.

    Examples:
        >>> table = pd.DataFrame({"id": ["b"], "label": ["fraud"]})
        >>> fastgda.io.read_labels(table, ["a", "b"], ["ok", "fraud"])
        tensor([-1,  1])
    """
    every, other = (_number(each, class_names) for each in (listed_class, unlisted_class))
    before = Reading.of(like) or Reading()
    options = Options(
        id_column, label_column, labelled=True, class_names=class_names, before=before
    )
    if isinstance(labels, str | os.PathLike) and is_bundle(Path(labels).expanduser()):
        from fastgda.io.read import read_graph  # which imports PyG

        column = label_column or before.label_column
        graph = read_graph(labels, label_column=column, labelled=True, class_names=class_names)
        name, known, y = str(labels), graph.node_ids, graph.y
    else:
        with Table(labels, "label" if every is None else "list", encoding) as table:
            name, (known, y) = table.name, _read_label_table(table, options, every)
    ids = node_ids if isinstance(node_ids, pa.ChunkedArray) else pa.chunked_array([node_ids])
    rows = torch.from_numpy(positions(known, ids)[0])
    unused = known.filter(pa.array(np.bincount(rows + 1, minlength=len(known) + 1)[1:] == 0))
    if respelt := first_respelt(unused, ids):
        raise ValueError(f"{name}: {respelt[1]}")
    if (y < 0).all():
        raise ValueError(f"{name}: there are no labels")
    y = torch.where(rows < 0, -1, y[rows])
    if (y < 0).all():
        raise ValueError(
            f"{name}: no node has a label; its ids look like {known[0].as_py()!r} "
            f"and the graph's like {ids[0].as_py()!r}"
        )
    if len(unused):
        strangers = f"{len(unused):,} of its {len(known):,} ids are not in the graph"
        _log.warning(f"{name}: {strangers}, such as {unused[0].as_py()!r}.")
    return y if other is None else y.masked_fill(rows < 0, other)


def read_scores(
    scores: Any,
    node_ids: Any,
    *,
    like: Any = None,
    id_column: str | bool | None = None,
    encoding: str | None = None,
) -> Any:
    """A data frame of a model's scores, in the order of `node_ids`, for `adapt`.

    The table has ids, and a column `p_CLASS` for each class as `write_scores` writes them. Without
    such names, all its other columns are the scores. One alone is the second class's.

    Examples:
        >>> table = pd.DataFrame({"id": ["b", "a"], "risk": [0.75, 0.25]})
        >>> fastgda.io.read_scores(table, ["a", "b"]).risk.tolist()
        [0.25, 0.75]
    """
    import pandas as pd

    options = Options(id_column, before=Reading.of(like) or Reading())
    with Table(scores, "score", encoding) as table:
        named = [place for place, name in enumerate(table.columns) if name.startswith("p_")]
        key = node_table.id_column(table, options, named)
        chosen = named or [at for at, name in enumerate(table.columns) if name and at != key]
        arrays = table.read([] if key is None else [key], chosen)
        known = node_table.node_ids(table, key, arrays[0], options)
        node_table.refuse_repeats(table, key, known)
        places = [partial(table.place, column=column) for column in chosen]
        cells = [*map(Cells, arrays[key is not None :], places)]
        decimal = features.mark_of(cells, table.separator, options)
        columns = {table.columns[c]: v.numbers(decimal) for c, v in zip(chosen, cells, strict=True)}
    ids = node_ids if isinstance(node_ids, pa.ChunkedArray) else pa.chunked_array([node_ids])
    if (rows := positions(known, ids)[0]).min() < 0:
        raise ValueError(
            f"{table.name}: the node {ids[int(rows.argmin())].as_py()!r} has no scores"
        )
    return pd.DataFrame({name: values[rows] for name, values in columns.items()})


def _number(name: str | None, class_names: Sequence[str]) -> int | None:
    names = [*map(str, class_names)]
    if name is not None and str(name) not in names:
        raise ValueError(f"the class {name!r} is not one of {listed(names)}")
    return None if name is None else names.index(str(name))


def _read_label_table(table: Table, options: Options, every: int | None) -> tuple[pa.Array, Tensor]:
    named = options.id_column, options.label_column
    table.expect([name for name in named if isinstance(name, str)])
    if every is not None:
        if (key := node_table.id_column(table, options)) is None:
            raise ValueError(f"{table.name}: set id_column to the column that lists the nodes")
        ids = node_table.node_ids(table, key, table.read([key])[0], options).unique()
        return ids, torch.full([len(ids)], every)
    try:
        label = node_table.label_column(table, options)
    except ValueError as error:
        raise ValueError(f"{error}; if all its rows have one class, set listed_class") from None
    key = node_table.id_column(table, options, [label])
    cells = table.read([label] if key is None else [key, label])
    ids = node_table.node_ids(table, key, cells[0], options)
    place = partial(table.place, column=label)
    y, _ = encode_labels(cells[-1].combine_chunks(), options.class_names, place)
    rows = node_table.refuse_repeats(table, key, ids, y.numpy())
    return ids.take(rows), y[rows]
