from pathlib import Path

import pandas as pd
import pytest
import torch

import fastgda
from fastgda.io import read_graph, read_labels
from tests.jobs import CLASSES

TODAY = "today/nodes.csv today/edges.csv"


@pytest.fixture
def truth(cli):
    return pd.read_csv("today/nodes.csv", dtype=str).set_index("account_id").label


def test_ask_for_labels_and_use_them(cli, truth):
    cli(f"adapt model {TODAY} --out run")
    cli("to-label run 60 --out asked.csv")
    asked = pd.read_csv("asked.csv", dtype=str)
    asked.assign(label=truth[asked.id].values).to_csv("asked.csv", index=False)
    found = cli(
        f"adapt model {TODAY} --out run --overwrite --labels asked.csv --threshold 0.8 --json"
    )
    assert "60 labels that were drawn by to_label" in found["assessment"]["basis"]
    assert found["inputs"] == ["model", *TODAY.split(), "asked.csv"]

    graph = read_graph(*TODAY.split(), like=(model := fastgda.load_model("model")))
    labels = read_labels("asked.csv", graph.node_ids, CLASSES)
    expected = fastgda.adapt(model, graph, labels=labels, threshold=0.8)
    assert torch.equal(fastgda.load("run").probabilities, expected.probabilities)
    assert found["crossings"]["after"] == expected.crossings().after
    assessed = cli(f"assess model {TODAY} --labels asked.csv --json")
    assert assessed["accuracy"] == fastgda.assess(model, graph, labels=labels).accuracy._asdict()


def test_a_file_of_chargebacks(cli, truth):
    truth[truth == "fraud"].reset_index()[["account_id"]].assign(amount=5).to_csv(
        "back.csv", index=False
    )
    assert "set --listed-class" in cli(f"adapt model {TODAY} --out run --labels back.csv", 2)
    cli(f"adapt model {TODAY} --out run --positive-class fraud")
    only = cli("evaluate run back.csv --listed-class fraud --json")
    assert only["positive_class"] == "fraud" and only["after"]["accuracy"] is None
    whole = cli("evaluate run back.csv --listed-class fraud --unlisted-class ok --json")
    recalls = [each["by_class"]["fraud"]["after"]["recall"] for each in (only, whole)]
    assert whole["labelled"] == 300 and recalls[0] == recalls[1] > 0.5
    text = cli(f"adapt model {TODAY} --out again --labels back.csv --listed-class fraud")
    assert "not drawn at random" in text


def test_a_limit_fails_the_job_and_the_report_says_why(cli):
    cli(f"adapt model {TODAY} --out run --max-drift 50 --min-accuracy 0.1")
    message = cli(f"adapt model {TODAY} --out run --overwrite --max-drift 0.01", 5)
    assert "above the limit of 0.01" in message
    assert "above the limit of 0.01" in Path("run/report.html").read_text(encoding="utf-8")
    assert "below the limit" in cli(f"assess model {TODAY} --min-recall 1", 5)


def test_compare_takes_a_method_from_a_file(cli):
    own = Path(__file__).parents[2] / "examples/own_method.py:Neighbours"
    line = f"compare model {TODAY} --labels today/nodes.csv --methods auto,{own} --seeds 2"
    assert [*cli(f"{line} --json")] == ["unadapted", "auto", "neighbours"]
    assert cli(line).count("±") == 18
