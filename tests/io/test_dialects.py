"""Tables as other programs write them: the same graph, or a refusal that names the cause."""

import csv
import gzip
import io
import random

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastgda.io import read_graph, read_labels

NODES = "id,f\n" + "".join(f"{i},{i}\n" for i in range(6))
PATH = [[1, 2, 3], [2, 3, 4]]


@pytest.fixture
def edges(save):
    def read(text, **options):
        options = {"directed": True} | options
        return read_graph(save(NODES), save(text, "edges.txt"), **options).edge_index.tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1 2 \n2 3 \n3 4 \n",
        "1,2,\n2,3,\n3,4,\n",
        "# A directed graph, by us\n# Nodes: 4 Edges: 3\n# From To\n1 2\n2 3\n3 4\n",
        "# Nodes: 4\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n3\t4\n",
        "% sym unweighted\n1 2\n2 3\n3 4\n",
        ":END_ID(Account),:TYPE,:START_ID(Account)\n2,PAID,1\n3,PAID,2\n4,PAID,3\n",
        "_end,_start,_type\n2,1,PAID\n3,2,PAID\n4,3,PAID\n",
    ],
)
def test_edge_lists(edges, text):
    assert edges(text) == PATH


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("8,9\n2,3\n", "row 1, column 'column0': no node has the id '8'; set unknown_nodes"),
        ("0,1\n2,3\n3,4\n", "0 and 1, is ambiguous"),
        ("source,target\n1.0,2.0\n", r"no node has the id '1\.0', but one has '1'"),
        ("1,2,9\n2,3,9\n", "no header, and more than two columns"),
        ("1\n2,3\n3,4\n", "the first row has other cells"),
    ],
)
def test_ambiguous_edge_lists(edges, text, cause):
    with pytest.raises(ValueError, match=cause):
        edges(text)


def test_naming_the_columns_says_whether_there_is_a_header(edges, save):
    assert edges("0,1\n2,3\n", edge_columns=["0", "1"]) == [[2], [3]]
    assert edges("0,1\n2,3\n", edge_columns=["column0", "column1"]) == [[0, 2], [1, 3]]
    for text in "0.5,2\n4.5,5\n7,8\n", "red,big\nblue,big\nred,small\n":
        with pytest.raises(ValueError, match="there may be no header"):
            read_graph(save(text), id_column=False)
    graph = read_graph(save("a,2\nb,5\n"), id_column="column0")
    assert graph.x.tolist() == read_graph(save("c,2\nd,5\n"), like=graph).x.tolist() == [[2], [5]]


def test_a_first_edge_between_unknown_text_ids_is_no_header(save):
    nodes, edges = save("id,f\nacct1,0\nacct2,0\n"), save("acct8,acct9\nacct1,acct2\n", "e.csv")
    assert read_graph(nodes, edges, unknown_nodes="drop").tally.edges_dropped == 1


def test_gephi(edges, save):
    text = "Source,Target,Type,Id,Label\n1,2,{},0,\n2,3,{},1,\n"
    assert edges(text.format("Directed", "Directed"), directed=None) == [[1, 2], [2, 3]]
    assert len(edges(text.format("Undirected", "Undirected"), directed=None)[0]) == 4
    with pytest.raises(ValueError, match="Undirected in others"):
        edges(text.format("Directed", "Undirected"), directed=None)
    rows = "".join(f"{i},Name {i},,{i},{i % 2}\n" for i in range(30))
    nodes = save("Id,Label,timeset,degree,side\n" + rows)
    with pytest.raises(ValueError, match="names and not classes"):
        read_graph(nodes)
    graph = read_graph(nodes, label_column="side")
    assert graph.feature_names == ["degree"] and [*graph.reading.left_out] == ["Label", "timeset"]


def test_neo4j_nodes(save):
    graph = read_graph(
        save("age:int,key:ID(Account),x:IGNORE,:LABEL\n3,a,1,Person\n4,b,1,Person\n")
    )
    assert graph.node_ids.to_pylist() == ["a", "b"] and graph.y is None
    assert graph.feature_names == ["age"] and graph.x.tolist() == [[3], [4]]


def test_an_unnamed_index_of_numbers_is_not_taken_for_the_ids(save):
    frame = pd.DataFrame({"account": [1, 2, 0], "f": [10, 20, 0]})
    for nodes in save(frame.to_csv()), frame.iloc[[2, 0, 1]]:
        with pytest.raises(ValueError, match="set id_column"):
            read_graph(nodes)
    nodes = save(frame.to_csv())
    assert read_graph(nodes, id_column="account").node_ids.to_pylist() == ["1", "2", "0"]
    assert read_graph(nodes, id_column="").node_ids.to_pylist() == ["0", "1", "2"]


@pytest.mark.parametrize("row", [0, 150, 70_000])
def test_a_number_means_the_same_in_any_row(save, row):
    def read(cell, **options):
        rows = [f"{i};{cell if i == row else i}\n" for i in range(row + 9)]
        return read_graph(save("id;f\n" + "".join(rows)), **options).x[row, 0]

    with pytest.raises(ValueError, match=rf"row {row + 1}, column 'f': '1\.250' is ambiguous"):
        read("1.250")
    assert read("1.250", decimal=".") == read("1,25") == 1.25


def test_missing_labels_are_no_classes(save):
    labels = ["None", "ok", "fraud", "#N/A", "\\N", "<NA>", "#REF!"]
    path = save("id,f,label\n" + "".join(f"{i},0,{each}\n" for i, each in enumerate(labels)))
    graph = read_graph(path)
    assert graph.class_names == ["fraud", "ok"] and graph.y.tolist() == [-1, 1, 0, -1, -1, -1, -1]
    assert read_graph(path, class_names=["None", "ok", "fraud"]).y[0] == 0


def test_a_label_may_come_twice_if_it_is_the_same(save):
    assert read_labels(save("id,label\n1,b\n1,b\n2,a\n"), [2, 1], ["a", "b"]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="already in data row 1, with another label"):
        read_labels(save("id,label\n1,b\n1,a\n"), [1], ["a", "b"])
    with pytest.raises(ValueError, match="no node has the id '7', but one has '007'"):
        read_labels(save("id,label\n7,b\n100,a\n"), ["007", "100"], ["a", "b"])


@pytest.mark.parametrize(("encoding", "separator"), [("utf-16", "\t"), ("cp1252", ";")])
def test_excel_needs_its_encoding_named(save, encoding, separator):
    path = save("id,f\r\nRenée €,1\r\nJoão,2\r\n".replace(",", separator).encode(encoding))
    with pytest.raises(ValueError, match=f"not UTF-8; set encoding .*{encoding}"):
        read_graph(path)
    graph = read_graph(path, encoding=encoding)
    assert graph.node_ids.to_pylist() == ["Renée €", "João"]
    assert read_graph(path, like=graph).node_ids == graph.node_ids


def test_spark_and_hive_folders(save, tmp_path):
    root = tmp_path / "f=9"  # a folder above the table is no partition of it
    for name, ids in {"land=DE/000000_0": [1, 2], "land=a%2Fb/p.snappy.parquet": [3, 4]}.items():
        save("", f"f=9/hive/{name}")
        parquet.write_table(pa.table({"id": ids, "f": ids}), root / "hive" / name)
    for name in "hive/_SUCCESS", "hive/._SUCCESS.crc", "spark/part-2.csv":
        save("", f"f=9/{name}")
    save("src,dst\n1,2\n", "f=9/spark/part-0.csv")
    save(gzip.compress(b"dst,src\n4,3\n"), "f=9/spark/part-1.csv.gz")
    graph = read_graph(root / "hive", root / "spark", directed=True)
    assert graph.feature_names == ["f", "land=DE", "land=a/b"]
    assert graph.x.tolist() == [[1, 1, 0], [2, 1, 0], [3, 0, 1], [4, 0, 1]]
    assert graph.edge_index.tolist() == [[0, 2], [1, 3]]

    save("1,2\n", "bare/part-0.csv"), save("3,4\n", "bare/part-1.csv")
    assert read_graph(root / "hive", tmp_path / "bare").num_edges == 4
    for name, cause in {"part-3.csv": "not parts of one table", "_temporary/0": "finished"}.items():
        save("a,b\n1,2\n", f"f=9/spark/{name}")
        with pytest.raises(ValueError, match=cause):
            read_graph(root / "hive", root / "spark")


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_every_truncation_of_a_compressed_file_is_refused(save, suffix):
    def packed(rows):
        text = "id,f\n" + "".join(f"{i},{i * i % 977}\n" for i in range(rows))
        return pa.compress(text.encode(), {"gz": "gzip", "zst": "zstd"}[suffix], asbytes=True)

    small, large = packed(20), packed(200_000)
    assert read_graph(save(large, f"t.csv.{suffix}")).num_nodes == 200_000
    cuts = [small[:size] for size in range(len(small))]
    for cut in cuts + [large[: len(large) * part // 20] for part in range(1, 20)]:
        with pytest.raises(ValueError, match=r"cut short|no table"):
            read_graph(save(cut, f"t.csv.{suffix}"))


def random_text(draw, rows, dialect):
    separator, decimal, line_end, quoting, _, _ = dialect
    order = draw.sample(range(len(rows[0])), len(rows[0]))
    lines = io.StringIO(newline="")
    lines.write(draw.choice(["", "", "Export" + line_end, "Our accounts, June" + line_end * 2]))
    writer = csv.writer(lines, delimiter=separator, lineterminator=line_end, quoting=quoting)
    for row in rows:
        cells = [str(c).replace(".", decimal) if isinstance(c, float) else c for c in row]
        writer.writerow([cells[i] for i in order])
        lines.write(line_end * (draw.random() < 0.05))
    return lines.getvalue()


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_in_random_dialects(save, seed):
    draw, refused = random.Random(seed), 0
    spellings = ["{}", "0{}", "acct-{}", "Zoë {}", "#{}", "a,{};b", "o'{}", 'q"{}', "{}|\t{{"]
    for _ in range(25):
        spelling, count = draw.choice(spellings), draw.randint(8, 40)
        ids = [spelling.format(i) for i in draw.sample(range(1000), count)]
        amounts = [draw.randint(-8000, 8000) / draw.choice([1, 8]) for _ in ids]
        colours = [("red", "green, dark", "blue")[i % 3] for i in range(count)]
        labels = [draw.choice(["ok", "fraud", ""]) for _ in ids]
        pairs = [[draw.randrange(count) for _ in range(20)] for _ in range(2)]
        dialect = (
            draw.choice(",;\t|"),
            draw.choice(".,"),
            draw.choice(["\n", "\r\n"]),
            draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            encoding := draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
            suffix := draw.choice(["csv", "txt", "csv.gz"]),
        )
        tables = {
            "nodes": [
                ("id", "sum", "hue", "label"),
                *zip(ids, amounts, colours, labels, strict=True),
            ],
            "edges": [("src", "dst"), *((ids[a], ids[b]) for a, b in zip(*pairs, strict=True))],
        }
        files = []
        for name, rows in tables.items():
            data = random_text(draw, rows, dialect).encode(encoding)
            files.append(save(gzip.compress(data) if "gz" in suffix else data, f"{name}.{suffix}"))
        try:
            graph = read_graph(
                *files, directed=True, encoding=encoding, class_names=["ok", "fraud"]
            )
        except ValueError:
            refused += 1
            continue
        columns = dict(zip(graph.feature_names, graph.x.T.tolist(), strict=True))
        hues = {f"hue={hue}": [float(each == hue) for each in colours] for hue in colours}
        assert columns == {"sum": amounts} | hues and graph.node_ids.to_pylist() == ids
        assert graph.y.tolist() == [["", "ok", "fraud"].index(each) - 1 for each in labels]
        assert graph.edge_index.tolist() == pairs
    assert refused <= 5
