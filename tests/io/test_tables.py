import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from fastgda.io import read_graph, read_labels

NODES = "account_id,amount,age days,label\n007,1250.5,12,ok\n7,-3.25,1400,fraud\n#Zoë,0.125,7,\n"
EDGES = "source,target\n007,7\n#Zoë,007\n"
FEATURES = ["amount", "age days"]
X = [[1250.5, 12], [-3.25, 1400], [0.125, 7]]


def assert_clean(graph):
    assert graph.node_ids.to_pylist() == ["007", "7", "#Zoë"]
    assert graph.x.dtype == torch.float32 and graph.x.tolist() == X
    assert graph.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert graph.y.tolist() == [1, 0, -1] and graph.class_names == ["fraud", "ok"]


def by_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def on_header(change):
    return lambda text: change(text[: text.index("\n")]) + text[text.index("\n") :]


HABITS = {
    "clean": str,
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n", 2),
    "rows of separators": lambda text: text + "," * text.split("\n")[0].count(",") + "\n",
    "title": lambda text: "Nightly export\n\n" + text,
    "padded title": lambda text: "Export" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "capitals": on_header(lambda header: header.upper().replace("_", " ")),
    "spaces": lambda text: text.replace(",", " , "),
    "reordered": by_line(lambda line: ",".join(reversed(line.split(",")))),
    "quoted": by_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "trailing separator": by_line(lambda line: line + ","),
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_tables_as_people_save_them(save, habit):
    nodes, edges = save(habit(NODES)), save(habit(EDGES), "edges.csv")
    assert_clean(read_graph(nodes, edges, feature_names=FEATURES, label_column="label"))


@pytest.mark.parametrize(
    "edges", ["007,7\n#Zoë,007\n", "007 7\n#Zoë 007\n", "a,b\n7,007\n007,#Zoë"]
)
def test_edges_without_the_usual_header(save, edges):
    assert_clean(read_graph(save(NODES), save(edges, "edges.txt")))


def test_compressed_files(save):
    nodes = save(gzip.compress(NODES.encode()), "nodes.CSV.GZ")
    edges = save(pa.compress(EDGES.encode(), "zstd", asbytes=True), "edges.csv.zst")
    assert_clean(read_graph(nodes, edges))
    with pytest.raises(ValueError, match=r"cut\.csv\.gz"):
        read_graph(save(nodes.read_bytes()[:-12], "cut.csv.gz"))


def test_frames_and_parquet(save, tmp_path):
    nodes, edges = pd.read_csv(save(NODES)), pd.read_csv(save(EDGES, "e.csv"), dtype=str)
    assert_clean(read_graph(nodes, edges))
    assert_clean(read_graph(nodes.set_index("account_id"), pa.table(edges)))
    assert_clean(read_graph(nodes.set_index("account_id").rename_axis(None), edges))
    assert_clean(read_graph(save(nodes.to_csv()), edges))  # the index is no feature
    nodes.astype({"label": "category"}).to_parquet(tmp_path / "nodes.parquet")
    assert_clean(read_graph(tmp_path / "nodes.parquet", tmp_path / "e.csv"))


def test_integer_ids_stay_integers_and_match_text(save):
    nodes = pd.DataFrame({"f": [True, False]}, pd.RangeIndex(5, 7, name="id"))
    graph = read_graph(nodes, save("from,to\n6,5\n"), directed=True)
    assert graph.node_ids.to_pylist() == [5, 6] and graph.x.tolist() == [[1], [0]]
    assert graph.edge_index.tolist() == [[1], [0]]


def test_awkward_text_stays_text(save, tmp_path):
    ids = ["<script>", "=1+1", 'a"b', "'); DROP TABLE nodes; --", "x,y", "line\nbreak", "NULL"]
    nodes = pd.DataFrame({"id": ids, 'f"); --': range(7), "label": ids[:-1] + ids[:1]})
    edges = pd.DataFrame({"src": ids[:-1], "dst": ids[1:]})
    save("id,other\n1,2\n", "it's a.csv")  # what the next name would match as a pattern
    parquet.write_table(pa.table(nodes), tmp_path / "it's.parquet")
    for source in (save(nodes.to_csv(index=False), "it's [a].csv"), tmp_path / "it's.parquet"):
        graph = read_graph(source, save(edges.to_csv(index=False), "e.csv"), directed=True)
        assert graph.node_ids.to_pylist() == ids and graph.feature_names == ['f"); --']
        assert graph.class_names == sorted(ids[:-1])
        assert graph.edge_index.tolist() == [list(range(6)), list(range(1, 7))]


def test_rows_keep_their_order_in_a_large_table(save):
    random = np.random.default_rng(0)
    ids, ends = random.permutation(80_000), random.integers(80_000, size=(2, 200_000))
    nodes = save(pd.DataFrame({"id": ids, "f": range(len(ids))}).to_csv(index=False))
    edges = pd.DataFrame({"src": ids[ends[0]], "dst": ids[ends[1]], "weight": range(200_000)})
    graph = read_graph(nodes, save(edges.to_csv(index=False), "e.csv"), directed=True)
    assert np.array_equal(graph.edge_index, ends)
    assert torch.equal(graph.x[:, 0], torch.arange(80_000.0))
    assert torch.equal(graph.edge_weight, torch.arange(200_000.0))


def test_undirected_weights_are_the_larger_direction():
    random = np.random.default_rng(0)
    (source, target), weight = random.integers(9, size=(2, 60)), random.random(60) + 0.1
    dense = np.zeros((9, 9))
    np.add.at(dense, (source, target), weight)
    dense = np.maximum(dense, dense.T)
    edges = pa.table({"payer": source, "payee": target, "sum": weight, "day": source})
    graph = read_graph(np.eye(9), edges, edge_columns=["payer", "payee"], weight_column="sum")
    assert np.array_equal(graph.edge_index, dense.nonzero())
    assert np.allclose(graph.edge_weight, dense[dense > 0])


def test_ignored_columns(save):
    graph = read_graph(save("id,Full name,f\n1,Ada,2\n"), ignore_columns=["full_name"])
    assert graph.feature_names == ["f"] and graph.x.tolist() == [[2]]


def test_a_label_never_becomes_a_feature(save):
    source = read_graph(save("id,a,b,fraud\n1,2,3,0\n4,5,6,1\n"), label_column="fraud")
    target = save("FRAUD,B,id,label,a\n1,7,9,new,8\n")
    graph = read_graph(target, feature_names=source.feature_names, class_names=source.class_names)
    assert graph.x.tolist() == [[8, 7]] and graph.y is None and graph.edge_index is None
    with pytest.raises(ValueError, match="cannot be a feature"):
        read_graph(target, feature_names=["a", "fraud"], label_column="fraud")


@pytest.mark.parametrize(
    ("labels", "given", "y", "names"),
    [
        ("10 2 -1 2.0", None, [1, 0, -1, 0], ["2", "10"]),
        ("1 2 unknown", None, [0, 1, -1], ["1", "2"]),
        ("1 -1", ["-1", "1"], [1, 0], ["-1", "1"]),
        ("True FALSE", ["true", "false"], [0, 1], ["true", "false"]),
    ],
)
def test_classes(save, labels, given, y, names):
    rows = "".join(f"{i},0,{label}\n" for i, label in enumerate(labels.split()))
    graph = read_graph(save("id,f,class\n" + rows), class_names=given)
    assert graph.y.tolist() == y and graph.class_names == names


@pytest.mark.parametrize("decimal", ",.")
def test_decimal_settles_an_ambiguous_number(save, decimal):
    assert read_graph(save(f"id;f\na;1{decimal}250\n"), decimal=decimal).x.item() == 1.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            NODES + "7,1,2,ok\n",
            "data row 4, column 'account_id': the id '7' is already in data row 2",
        ),
        (NODES + " ,1,2,ok\n", "data row 4, column 'account_id': the id is empty"),
        (NODES + "a,1,old,ok\n", "data row 4, column 'age days': 'old' is not a number"),
        (NODES + "a,inf,2,ok\n", "data row 4, column 'amount': 'inf' is not a finite number"),
        (NODES + "a,$5,2,ok\n", "'$5' is not a plain number"),
        (NODES + "a,1,2,OK\n", "data row 4, column 'label': 'OK' looks like 'ok'"),
        (NODES + '"a \\"b\\" c",1,2,ok\n', "line 5 has a stray or unclosed quote"),
        (NODES + NODES[: NODES.index("\n")], "the header comes again"),
        (NODES + "a,1,2\n", "line 5 has fewer cells"),
        (NODES + "a,1,5,2,ok\n", "line 5 has more cells"),
        (NODES + '"a,1,2,ok\nb,1,2,ok\n', "quote"),
        (
            NODES + 'a,"1,5",2,ok\n',
            "'1,5' is no number here, as the table's decimal mark is not ','",
        ),
        (NODES + "Total,1247.375,1419,\n", "data row 4: remove this row of totals"),
        (NODES.encode("latin-1"), "not UTF-8"),
        (NODES.replace("\n", "\r\n", 2), "line end"),
        (NODES.replace("age days", "amount"), "more than one column is called 'amount'"),
        (NODES.replace("account_id", "account"), "set id_column"),
        ('id,f\na,"1,250"\n', "'1,250' is ambiguous"),
        ("id;f\na;1.250\n", "'1.250' is ambiguous"),
        ("id;f\na;1.250,5\n", "remove thousands separators"),
        ("id,f,y\na,1,1\nb,1,-1\n", "-1 means no label"),
        ("id,f\n", "no rows"),
        ("id,label\na,b\n", "no feature columns"),
        ("", "no table"),
    ],
)
def test_a_bad_node_table_gives_one_line_with_the_place(save, text, message):
    with pytest.raises(ValueError) as caught:
        read_graph(path := save(text))
    line = str(caught.value)
    assert line.startswith(str(path)) and message in line and "\n" not in line


@pytest.mark.parametrize("fault", ["a,b,c", "a", '"a,1', '"a \\"b\\"",1', "\udce9,1"])
def test_a_bad_line_far_down_is_never_skipped(save, fault):
    rows = "".join(f"{i},1\n" for i in range(30_000))
    with pytest.raises(ValueError, match="line 30002 "):
        read_graph(save(f"id,f\n{rows}{fault}\nz,1\n".encode(errors="surrogateescape")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EDGES + "7,07\n", "edges.csv, data row 3, column 'target': no node has the id '07'"),
        (EDGES + ",7\n", "edges.csv, data row 3, column 'source': the cell is empty"),
        ("payee,payer\n7,007\n", "edges.csv: cannot tell .* set edge_columns"),
    ],
)
def test_a_bad_edge_table(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_graph(save(NODES), save(text, "edges.csv"), directed=True)


def test_missing_things(save, tmp_path):
    with pytest.raises(ValueError, match=r"nodes\.csv: no column is called 'rate' among"):
        read_graph(save(NODES), feature_names=["amount", "rate"])
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_graph(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match=r"cut\.parquet"):
        read_graph(save("PAR1 and no more", "cut.parquet"))


def test_read_labels_by_id(save):
    path = save("note,label,id\nx,ok,c\ny,fraud,a\nz,ok,other\n")
    assert read_labels(path, pa.array(["a", "b", "c"]), ["ok", "fraud"]).tolist() == [1, -1, 0]
    with pytest.raises(ValueError, match="data row 2, column 'label': 'fraud' is not one of 'ok'"):
        read_labels(path, ["a"], ["ok"])
    with pytest.raises(ValueError, match="no node has a label"):
        read_labels(path, [1, 2], ["ok", "fraud"])


@pytest.mark.parametrize("text", ["id\nb c\n\nb c\n", "id;amount\r\nb c;1,5\r\n"])
def test_a_list_of_ids_has_the_class_that_is_named(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text, newline="")
    given = path, ["a", "b c"], ["ok", "fraud"]
    assert read_labels(*given, listed_class="fraud").tolist() == [-1, 1]
    assert read_labels(*given, listed_class="fraud", unlisted_class="ok").tolist() == [0, 1]
    path.write_text("a\nb c\n")
    with pytest.raises(ValueError, match="id_column"):
        read_labels(*given, listed_class="fraud")
