"""`read_graph` against DuckDB's own read and id join, at 1,000,000 nodes and 10,000,000 edges.

The nodes have 16 columns of numbers and, if raw, also 5 of categories and 2 of dates. DuckDB then
finds the categories and medians, and gives the same features as columns. It returns the edges as
listed, like `directed=True`. The default also adds each edge's reverse, sorts, and drops repeats.
"""

import duckdb
import numpy as np
import pytest
import torch

from fastgda.io import read_graph, write_scores

NODES, EDGES, FEATURES = 1_000_000, 10_000_000, 16
CATEGORIES = [3, 5, 10, 20, 50]  # how many values each has


def account(number):
    return f"printf('acct%07d', ({number}) * 7919 % {NODES})"


@pytest.fixture(scope="module", params=["numbers.csv", "numbers.parquet", "raw.csv", "raw.parquet"])
def tables(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    nodes, edges = (str(folder / f"{name} {request.param}") for name in ("nodes", "edges"))
    features = ", ".join(f"(hash(i, {j}) % 100000 / 1000)::FLOAT f{j}" for j in range(FEATURES))
    if "raw" in request.param:
        features += "".join(f", 'kind ' || hash(i, {k}, 0) % {k} AS c{k}" for k in CATEGORIES)
        features += "".join(
            f", DATE '2020-01-01' + (hash(i, {j}, 1) % 2000)::INT AS d{j}" for j in range(2)
        )
    source, target = (account(f"hash(i, {end}) % {NODES}") for end in range(2))
    for query, path in [
        (f"SELECT {account('i')} id, {features} FROM range({NODES}) t(i)", nodes),
        (f"SELECT {source} AS source, {target} AS target FROM range({EDGES}) t(i)", edges),
    ]:
        duckdb.execute(f"COPY ({query}) TO ?", [path])
    return nodes, edges


def read_with_duckdb(nodes, edges):
    with duckdb.connect(config={"threads": torch.get_num_threads()}) as database:
        database.execute(f"CREATE TABLE nodes AS FROM '{nodes}'")
        cells = ["id", *(f"f{j}" for j in range(FEATURES))]
        if " raw." in nodes:
            for k in CATEGORIES:
                values = database.sql(f"SELECT DISTINCT c{k} FROM nodes ORDER BY 1").fetchall()
                cells += [f"(c{k} = '{value}')::FLOAT AS \"c{k}={value}\"" for (value,) in values]
            for j in range(2):
                middle = f"(SELECT quantile_disc(d{j}, 0.5) FROM nodes)"
                cells.append(f"(d{j} - {middle})::FLOAT AS d{j}")
        columns = database.sql(f"SELECT {', '.join(cells)} FROM nodes").to_arrow_table()
        pairs = database.sql(
            f"SELECT a.rowid AS source, b.rowid AS target FROM '{edges}' e"
            " JOIN nodes a ON e.source = a.id JOIN nodes b ON e.target = b.id"
        ).to_arrow_table()
    return columns, pairs


@pytest.fixture(scope="module")
def answer(tables):
    columns, pairs = read_with_duckdb(*tables)
    return columns, np.sort(pairs["source"].to_numpy() * NODES + pairs["target"].to_numpy())


def test_duckdb(benchmark, tables, answer):
    benchmark.group = tables[0].rpartition(" ")[2]
    assert len(answer[1]) == EDGES
    benchmark.pedantic(read_with_duckdb, tables, rounds=3)


@pytest.mark.parametrize("directed", [True, False], ids=["directed", "undirected"])
def test_read_graph(benchmark, tables, answer, directed):
    benchmark.group = tables[0].rpartition(" ")[2]
    columns, keys = answer
    graph = read_graph(*tables, directed=directed)
    if not directed:
        keys = np.sort(np.append(keys, keys % NODES * NODES + keys // NODES))
        keys = keys[np.diff(keys, prepend=-1) > 0]
    source, target = graph.edge_index.numpy()
    assert np.array_equal(np.sort(source * NODES + target), keys)
    assert graph.feature_names == columns.column_names[1:]
    for place in range(0, len(graph.feature_names), 3):
        assert np.allclose(graph.x[:, place], columns[place + 1].to_numpy())
    benchmark.pedantic(read_graph, tables, {"directed": directed}, rounds=3)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("rows", [NODES // 10, NODES])
def test_write_scores(benchmark, tmp_path, rows, suffix):
    benchmark.group = "write_scores"
    ids = duckdb.sql(f"SELECT {account('i')} FROM range({rows}) t(i)").to_arrow_table()[0]
    scores = torch.rand(rows, 2, generator=torch.Generator().manual_seed(0)).softmax(1)
    arguments = (tmp_path / f"scores.{suffix}", ids, scores, ["fraud", "ok"])
    write_scores(*arguments)
    assert duckdb.sql(f"SELECT count(*) FROM '{arguments[0]}'").fetchall() == [(rows,)]
    benchmark.pedantic(write_scores, arguments, {"overwrite": True}, rounds=3)
