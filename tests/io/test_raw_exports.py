"""Categories, dates, gaps and unknown nodes, and the model's memory of how they were read."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch_geometric.nn import GCN

import fastgda
from fastgda.io import read_graph

JUNE = """id,land,opened,amount,vip,vector,name,label
a,DE,2026-01-01,10,true,"[1, 2]",Ada,ok
b,DE,2026-01-03,,false,"[3, 4]",Bob,fraud
c,NA,2026-01-11,30,true,"[5, 6]",Cy,ok
d,,2026-01-04,20,,"[7, 8]",Di,fraud
"""
FEATURES = ["land=DE", "land=NA", "land is empty", "opened", "amount", "amount is empty"]
FEATURES += ["vip", "vip is empty", "vector[0]", "vector[1]"]
X = [
    [1, 0, 0, -2, 10, 0, 1, 0, 1, 2],
    [1, 0, 0, 0, 20, 1, 0, 0, 3, 4],
    [0, 1, 0, 8, 30, 0, 1, 0, 5, 6],
    [0, 0, 1, 1, 20, 0, 1, 1, 7, 8],
]
TONIGHT = "id,land,opened,amount,vip,vector\n"
EDGES = "payer,payee,sum\na,b,5\nb,zed,1\nc,,2\nzed,yo,3\nd,a,\n"


@pytest.fixture
def june(save):
    return read_graph(save(JUNE, "june.csv"))


def test_each_kind_of_column(june):
    assert june.feature_names == FEATURES and june.x.tolist() == X
    assert "'name': left out, as its 4 values seldom repeat" in str(june.reading)


@pytest.mark.parametrize("as_file", [False, True])
def test_typed_columns_give_what_text_gives(june, tmp_path, as_file):
    table = pd.DataFrame(
        {
            "id": list("abcd"),
            "land": pd.Categorical(["DE", "DE", "NA", None]),
            "opened": [dt.date(2026, 1, day) for day in (1, 3, 11, 4)],
            "amount": [Decimal("10.00"), None, Decimal(30), Decimal(20)],
            "vip": pd.array([True, False, True, None]),
            "vector": list(np.arange(1.0, 9).reshape(4, 2)),
            "address": [{"city": "Ulm"}] * 4,
        }
    )
    if as_file:
        table.to_parquet(table := tmp_path / "june.parquet")
    assert read_graph(table).x.tolist() == read_graph(table, like=june).x.tolist() == X
    assert [*read_graph(table).reading.left_out] == ["address"]


def test_tonights_rows_get_the_sources_encoding(june, save):
    rows = "e,FR,2027-05-01,NA,Yes,[0 1]\nf, de ,,7,0,\ng,NA,2026-01-02T12:00:00Z,1e3,N,[2 2]\n"
    graph = read_graph(save(TONIGHT + rows), like=june)
    assert graph.x.tolist() == [
        [0, 0, 0, 8, 20, 1, 1, 0, 0, 1],
        [1, 0, 0, 0, 7, 0, 0, 0, 0, 0],
        [0, 1, 0, -0.5, 1000, 0, 0, 0, 2, 2],
    ]
    tally = graph.tally
    assert (tally.new_values, tally.out_of_range) == ({"land": 1}, {"opened": 1})
    assert tally.gaps == {"opened": 1, "amount": 1, "vector": 1}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("e,,2026-01-02,1,true,[1 2]", "'land' is wholly empty"),
        ("e,DE,2026-01-02,N/A,true,[1 2]", "'amount' is wholly empty"),
        ("e,49,2026-01-02,1,true,[1 2]", "'land' has changed type"),
        ("e,DE,46024,1,true,[1 2]", "'opened' has changed type"),
        ("e,DE,2026-01-02,high,true,[1 2]", "'amount' has changed type"),
        ("e,DE,2026-01-02,true,true,[1 2]", "'amount' has changed type"),
        ("e,DE,2026-01-02,1,7,[1 2]", "'7' is not true or false"),
        ("e,DE,2026-02-31,1,true,[1 2]", "'2026-02-31' is not a date"),
        ("e,DE,2026-01-02,1,true,[1 2 3]", "lists of 2 numbers"),
    ],
)
def test_a_column_that_has_changed_is_an_error(june, save, row, cause):
    with pytest.raises(ValueError, match=cause):
        read_graph(save(TONIGHT + row), like=june)


@pytest.mark.parametrize(
    "days",
    [
        "13/01/2026|02/02/2026",
        "1/13/2026|2/2/2026 12:00 AM",
        "13.01.2026|02.02.2026 00:00",
        "13 Jan 2026|2 Feb 2026",
        "2026-01-12 16:00:00.000 -0800|2026-02-02T01:00:00+01:00[Europe/Paris]",
        "2026/01/13|2026-02-02 01:00:00+01:00",
    ],
)
def test_dates_as_people_write_them(save, days):
    graph = read_graph(save("id,day\na,{}\nb,{}\n".format(*days.split("|"))))
    assert graph.x.tolist() == [[0], [20]]


def test_an_ambiguous_date_needs_its_format_once(save):
    path = save("id,day\na,01/02/2026\nb,01/03/2026\n")
    with pytest.raises(ValueError, match="'01/02/2026' is ambiguous; set date_format"):
        read_graph(path)
    assert read_graph(path, date_format="%m/%d/%Y").x.tolist() == [[0], [1]]
    graph = read_graph(path, date_format="%d/%m/%Y")
    assert graph.x.tolist() == read_graph(path, like=graph).x.tolist() == [[0], [28]]
    with pytest.raises(ValueError, match="set date_format"):
        read_graph(save("id,day\na,01/02/26\nb,13/03/26\n"))


def test_the_time_of_day():
    times = pd.to_datetime(["2026-01-01 00:00", "2026-01-01 06:00", "2026-01-02 12:00"])
    x = read_graph(pd.DataFrame({"id": [1, 2, 3], "seen": times})).x
    torch.testing.assert_close(x, torch.tensor([[-0.25, 0, 1], [0, 1, 0], [1.25, 0, -1]]))


def test_numbers_that_are_codes(save):
    source = read_graph(save("id,zip\na,10115\nb,01067\n"), category_columns=["zip"])
    assert source.feature_names == ["zip=01067", "zip=10115"]
    graph = read_graph(pd.DataFrame({"id": [1, 2], "zip": [10115.0, 5]}), like=source)
    assert graph.x.tolist() == [[0, 1], [0, 0]]


def test_a_category_with_very_many_values_stays_small():
    codes = np.where(np.arange(200_000) % 2, np.arange(200_000), np.arange(200_000) % 20)
    table = pa.table({"id": np.arange(len(codes)), "shop": np.char.add("s", codes.astype(str))})
    tracemalloc.start()
    graph = read_graph(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert graph.x.shape[1] == 10 and graph.x.sum() == 100_000 and peak < 50e6


@pytest.fixture
def tables(save):
    return save(JUNE), save(EDGES, "edges.csv")


ENDS = {"edge_columns": ["payer", "payee"], "weight_column": "sum", "directed": True}


def test_edges_to_unknown_nodes_are_dropped_or_their_nodes_added(tables, save):
    with pytest.raises(ValueError, match=r"row 2, column 'payee'.*'zed'; set unknown_nodes"):
        read_graph(*tables, **ENDS)
    graph = read_graph(*tables, **ENDS, unknown_nodes="drop")
    assert graph.edge_index.tolist() == [[0, 3], [1, 0]] and graph.edge_weight.tolist() == [5, 2]
    assert (graph.tally.edges_dropped, graph.tally.weight_gaps, graph.x.tolist()) == (3, 1, X)
    with pytest.raises(ValueError, match="no edge joins nodes"):
        read_graph(tables[0], save("payer,payee,sum\nx,y,1\n", "other.csv"), like=graph)

    graph = read_graph(*tables, **ENDS, unknown_nodes="add")
    assert graph.node_ids.to_pylist() == [*"abcd", "zed", "yo"] and graph.y[4:].tolist() == [-1, -1]
    assert graph.edge_index.tolist() == [[0, 1, 4, 3], [1, 4, 5, 0]]
    assert graph.x.tolist() == [[*row, 0] for row in X] + [[0, 0, 1, 0, 20, 1, 1, 1, 0, 0, 1]] * 2
    assert (graph.tally.edges_dropped, graph.tally.nodes_added) == (1, 2)


@pytest.mark.parametrize(
    ("ids", "ends", "cause"),
    [
        (["A1", "A2"], ["A1", "a2"], "'a2', but one has 'A2'"),
        (["100000", "7"], ["7", "1e+05"], "saved as a number"),
        ([2**53 + 1, 2**53 + 2], [2.0**53 + 2, None], "ids and labels are text or integers"),
    ],
)
def test_respelt_ids_are_never_dropped_or_added(ids, ends, cause):
    nodes, edges = pa.table({"id": ids, "f": [1, 2]}), pa.table({"src": ends, "dst": ends[::-1]})
    for unknown_nodes in "drop", "add":
        with pytest.raises(ValueError, match=cause):
            read_graph(nodes, edges, unknown_nodes=unknown_nodes)


def test_missing_and_float_ends_make_no_nodes(save):
    nodes = save("id,f\n100000000001,1\n100000000002,2\n")
    frame = pd.DataFrame({"src": [10**11 + 1] * 2, "dst": [10**11 + 2, None]})
    for edges in frame, save(frame.astype("Int64").to_csv(index=False, na_rep="NA"), "e.csv"):
        graph = read_graph(nodes, edges, unknown_nodes="add", directed=True)
        assert graph.num_nodes == 2 and graph.edge_index.tolist() == [[0], [1]]


def test_a_duration_is_in_seconds_whatever_its_unit(tmp_path):
    for unit in "ns", "us":
        spans = pa.array([dt.timedelta(minutes=2)], pa.duration(unit))
        parquet.write_table(pa.table({"id": [1], "wait": spans}), tmp_path / "t.parquet")
        assert read_graph(tmp_path / "t.parquet").x.item() == 120


def test_what_the_source_settled_holds_tonight(save):
    edges = save("payer,payee\na,b\n", "edges.csv")
    source = read_graph(save("id\tf\tvip\na\t1,5\tt\nb\t2\tf\n"), edges)
    tonight = "id\tf\tvip\na\t{}\ttrue\nb\t900\tfalse\n"
    assert read_graph(save(tonight.format("1,250")), edges, like=source).x[0].tolist() == [1.25, 1]
    with pytest.raises(ValueError, match="ambiguous"):
        read_graph(save(tonight.format("1.250")), edges, like=source)
    with pytest.raises(ValueError, match="no column is called 'payee'"):
        read_graph(
            nodes := save(tonight.format(800)), save("payer,sum\na,3\n", "e.csv"), like=source
        )
    cautions = read_graph(nodes, save("payer,payee\n", "e.csv"), like=source).tally.cautions
    assert "has no rows" in cautions[0] and "Most values of 'f'" in cautions[1]


def test_a_saved_model_remembers_how_its_tables_were_read(tables, tmp_path):
    source = read_graph(*tables, **ENDS, unknown_nodes="add")
    fastgda.save_model(fastgda.pretrain(source, "gcn", epochs=2), tmp_path / "model")
    model = fastgda.load_model(tmp_path / "model")
    graph = read_graph(*tables, like=model)
    assert model.reading == source.reading and graph.y is None
    for name in "x", "edge_index", "edge_weight":
        assert torch.equal(graph[name], source[name])
    result = fastgda.adapt(model, graph)
    assert (result.report.edges_dropped, result.report.nodes_added) == (1, 2)
    assert "1 of 5 edges were dropped" in str(result) and result.model.reading == model.reading
    with pytest.raises(ValueError, match="trained with edges"):
        read_graph(tables[0], like=model)


PAYMENTS = (
    "src,dst,sum,way,kind\na,b,5,card,pays\nb,zed,1,card,pays\nc,c,,wire,refunds\na,b,9,wire,pays\n"
)
DESCRIBED = {"edge_feature_columns": ["sum", "way"], "edge_type_column": "kind"}


def test_edge_features_and_types(save):
    nodes, edges = save(JUNE), save(PAYMENTS, "edges.csv")
    source = read_graph(nodes, edges, **DESCRIBED, unknown_nodes="drop")
    assert source.edge_index.tolist() == [[0, 2, 0, 1, 1], [1, 2, 1, 0, 0]]
    rows = [[5, 0, 1, 0], [5, 1, 0, 1], [9, 0, 0, 1]]
    assert source.edge_attr.tolist() == [*rows, rows[0], rows[2]]
    assert source.edge_type.tolist() == [0, 1, 0, 0, 0]
    tonight = "src,dst,sum,way,kind\nd,d,2,wire,{}\n"
    graph = read_graph(nodes, save(tonight.format("refunds"), "e.csv"), like=source)
    assert graph.edge_attr.tolist() == [[2, 0, 0, 1]] and graph.edge_type.tolist() == [1]
    with pytest.raises(ValueError, match="'owes' is not an edge type of 'pays', 'refunds'"):
        read_graph(nodes, save(tonight.format("owes"), "e.csv"), like=source)
    with pytest.raises(ValueError, match="'sum', 'way', 'kind' were encoded from this table"):
        fastgda.adapt(
            GCN(1, 2, 2),
            read_graph(nodes, edges, feature_names=["vector"], **DESCRIBED, unknown_nodes="drop"),
        )


def test_tables_of_several_types(save):
    nodes = {"account": save(JUNE), "shop": save("shop_id,size\ns1,3\ns2,4\n", "shops.csv")}
    edges = {
        ("account", "pays", "shop"): save("shop_id,account_id,sum\ns2,a,7\ns9,b,8\n", "pays.csv"),
        ("account", "uses", "device"): save("source,target\nb,x\nc,y\nd,x\n", "uses.csv"),
        ("account", "knows", "account"): pd.DataFrame({"src": ["a"], "dst": ["d"]}),
    }
    source = read_graph(nodes, edges, edge_feature_columns=["sum"], unknown_nodes="drop")
    for graph in source, read_graph(nodes, edges, like=source):
        assert graph["account"].x.tolist() == X and graph["shop"].x.tolist() == [[3], [4]]
        assert graph["device"].node_ids.to_pylist() == ["x", "y"] and graph["device"].num_nodes == 2
        assert {key[1]: each.tolist() for key, each in graph.edge_index_dict.items()} == {
            "pays": [[0], [1]],
            "rev_pays": [[1], [0]],
            "uses": [[1, 2, 3], [0, 1, 0]],
            "rev_uses": [[0, 1, 0], [1, 2, 3]],
            "knows": [[0, 3], [3, 0]],
        }
        assert graph["rev_pays"].edge_attr.tolist() == [[7]]
        assert graph["account"].tally.edges_dropped == 1
    with pytest.raises(ValueError, match="trained with tables for 'shop'"):
        read_graph({"account": nodes["account"]}, edges, like=source)
    with pytest.raises(ValueError, match="no table has a column called 'amount'"):
        read_graph(nodes, edges, edge_feature_columns=["amount"], unknown_nodes="drop")


def test_a_graph_that_was_read_otherwise_is_refused(june, save):
    nodes = save("id,f,label\na,1,x\nb,2,y\nc,3,x\n")
    edges = save("src,dst,sum\na,b,1\n", "edges.csv")
    options = {"directed": True, "weight_column": "sum"}
    model = fastgda.pretrain(read_graph(nodes, edges, **options), "gcn", epochs=1)
    for forgotten in options:
        graph = read_graph(nodes, edges, **{k: v for k, v in options.items() if k != forgotten})
        with pytest.raises(ValueError, match=f"read with {forgotten}=.*like=model"):
            fastgda.adapt(model, graph)
    fastgda.adapt(model, read_graph(nodes, edges, feature_names=model.feature_names, **options))
    with pytest.raises(ValueError, match="'f' is not encoded as the model's"):
        fastgda.predict(model, read_graph(save("id,f\na,\nb,9\n"), edges, **options))

    own, other = GCN(len(FEATURES), 4, 2, 2), save(JUNE.replace("DE", "UK"), "other.csv")
    with pytest.raises(ValueError, match="like=source"):
        fastgda.adapt(own, read_graph(other))
    assert fastgda.adapt(own, read_graph(other, like=june)).feature_names == FEATURES


def test_heavy_tailed_amounts_are_learnt_and_stay_raw_in_x():
    def table(seed):
        random = np.random.default_rng(seed)
        amount, age = random.lognormal(3, 3, 2000).astype(np.float32), random.normal(40, 9, 2000)
        return pd.DataFrame({"id": range(2000), "sum": amount, "age": age, "y": amount > 20})

    source = read_graph(table(0))
    assert np.array_equal(source.x[:, 0], table(0)["sum"])
    model = fastgda.pretrain(source, "mlp", hidden=16, epochs=60, learning_rate=0.03)
    assert [column.is_heavy_tailed for column in model.reading.columns] == [True, False]
    target = read_graph(table(1), like=model, labelled=True)
    assert (model(target.x).argmax(1) == target.y).float().mean() > 0.95
    for method in "auto", fastgda.GraphCTA(rounds=2, guard=False):
        result = fastgda.adapt(model, target, method, batch_size=500)
        torch.testing.assert_close(result.probabilities_before, model(target.x).softmax(1))
