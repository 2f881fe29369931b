"""Several node and edge tables as a `HeteroData`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from torch_geometric.data import HeteroData

from fastgda.io.assembly import fill_edges, fill_nodes, reading_of, tally_of
from fastgda.io.edge_table import read_edges
from fastgda.io.names import listed
from fastgda.io.node_table import Nodes, read_nodes
from fastgda.io.options import Options
from fastgda.io.reading import Reading
from fastgda.io.table import Table

Relation = tuple[str, str, str]


def read_typed(
    nodes: Mapping[str, Any], edges: Mapping[Relation, Any], options: Options
) -> HeteroData:
    """The first node table is of the scored type. A type without a table has no features."""
    if not nodes or not all(isinstance(key, tuple) and len(key) == 3 for key in edges):
        raise ValueError(
            "give tables by type, as in {'user': ...} and {('user', 'pays', 'shop'): ...}"
        )
    if lacking := options.before.tables.keys() - {*nodes, *map(",".join, edges)}:
        raise ValueError(f"the model was trained with tables for {listed(sorted(lacking))} too")
    scored, graph, found = next(iter(nodes)), HeteroData(), set[str]()
    rows: dict[str, Nodes] = {}
    applied: dict[str, Options] = {}
    nodes = {kind: table for kind, table in nodes.items() if table is not None or kind == scored}
    for kind, source in nodes.items():
        with Table(source, kind, options.encoding) as table:
            applied[kind] = _for_table(options, table, kind, kind == scored, found)
            only_ids = len([*filter(None, table.columns)]) == 1
            own = replace(applied[kind], feature_names=[]) if only_ids else applied[kind]
            rows[kind] = read_nodes(table, own)
    ids = {kind: each.ids for kind, each in rows.items()}

    links, readings = [], {}
    for (source, relation, target), given in edges.items():
        name, kinds = ",".join((source, relation, target)), tuple(dict.fromkeys((source, target)))
        with Table(given, "edge", options.encoding) as table:
            own = _for_table(options, table, name, False, found)
            known = {kind: ids.get(kind, pa.array([], pa.string())) for kind in kinds}
            links.append(read := read_edges(table, known, own, open_kinds={*kinds} - {*nodes}))
        ids |= read.node_ids
        is_mirrored, store = not read.how["directed"], graph[source, relation, target]
        readings[name] = fill_edges(
            store, read, reading_of(own), mirrored=is_mirrored and source == target
        )
        if is_mirrored and source != target:  # as PyG's ToUndirected names it
            reverse = store.to_dict() | {"edge_index": store.edge_index.flip(0)}
            graph[target, f"rev_{relation}", source].update(reverse)
    asked: list[Any] = [*options.ignore_columns, *options.category_columns, options.weight_column]
    asked += [*(options.edge_columns or ()), *(options.edge_feature_columns or ())]
    asked.append(options.edge_type_column)
    if absent := [name for name in asked if isinstance(name, str) and name not in found]:
        raise ValueError(f"no table has a column called {listed(absent)}")

    for kind, node_ids in ids.items():
        if kind in rows:
            readings[kind] = fill_nodes(graph[kind], rows[kind], node_ids, applied[kind])
        else:
            graph[kind].update({"node_ids": node_ids, "num_nodes": len(node_ids)})
    added = sum(len(ids[kind]) - len(each.ids) for kind, each in rows.items())
    others = [part for kind in rows if kind != scored for part in rows[kind].features]
    graph[scored].reading = replace(readings.pop(scored), tables=readings)
    graph[scored].tally = tally_of(options, rows[scored], links, added, others)
    return graph


def _for_table(
    options: Options, table: Table, name: str, is_scored: bool, found: set[str]
) -> Options:
    """Options that name columns apply to the tables that have them, which `found` collects."""

    def present(names: Sequence[Any] | None) -> list[str]:
        own = [each for each in names or () if isinstance(each, str) and table.has(each)]
        found.update(own)
        return own

    own = replace(
        options,
        ignore_columns=present(options.ignore_columns),
        category_columns=present(options.category_columns),
    )
    if "," in name:  # a relation
        ends, weight = present(options.edge_columns), present([options.weight_column])
        unnamed = False if options.weight_column is False else None
        own = replace(
            own,
            edge_columns=ends if len(ends) == 2 else None,
            edge_feature_columns=present(options.edge_feature_columns),
            edge_type_column=next(iter(present([options.edge_type_column])), None),
            weight_column=weight[0] if weight else unnamed,
        )
    if is_scored:
        return own
    before = options.before.tables.get(name, Reading())
    apart: Any = dict.fromkeys(("id_column", "label_column", "feature_names", "class_names"))
    return replace(own, before=before, labelled=False, **apart)
