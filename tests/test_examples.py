"""The files of examples/, as they are, and the commands on images."""

import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import fastgda
from fastgda.cli import app

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def command(line):
    outcome = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def test_nightly_job(example):
    example("sample_tables.py")
    lines = (EXAMPLES / "nightly_job.sh").read_text().splitlines()
    printed = [command(line) for line in lines if line.startswith("fastgda ")]
    assert "200 of 3,000 nodes have a label. The positive class is 'fraud'" in printed[2]
    scores = pd.read_csv("tonight/scores.csv").merge(
        pd.read_csv("reviews.csv"), left_on="id", right_on="account_id"
    )
    assert (scores.prediction == scores.verdict).mean() > 0.9
    assert "fraud" in Path("tonight/report.html").read_text(encoding="utf-8")


def test_own_model(example):
    names = example("own_model.py")
    result, target = names["result"], names["target"]
    before, after = fastgda.evaluate(result, target.y)
    assert after.accuracy > before.accuracy
    logits = names["adapted"](target.x, target.edge_index)
    torch.testing.assert_close(logits.softmax(1), result.probabilities, atol=1e-4, rtol=0)


def test_large_graph(example, capsys):
    example("large_graph.py", "make", "3000")
    example("large_graph.py", "adapt", "0.004")
    assert "mini-batches" in capsys.readouterr().out
    right = pd.read_parquet("large/scores.parquet").prediction.astype(int)
    assert (right == np.load("large/graph/y.npy")).mean() > 0.9


def test_elliptic(example):
    """On generated files with the layout of the real ones."""
    draws, count = np.random.default_rng(0), 49 * 20
    ids, steps = draws.permutation(count) + 230_425_980, np.arange(count) // 20 + 1
    illicit = draws.random(count) < 0.3
    features = draws.normal(illicit[:, None] / 2, size=(count, 165)).round(3)
    table = pd.DataFrame(features, pd.MultiIndex.from_arrays([ids, steps]))
    table.to_csv("elliptic_txs_features.csv", header=False)
    edges = pd.DataFrame({"txId1": ids[::2], "txId2": ids[1::2]})
    edges.to_csv("elliptic_txs_edgelist.csv", index=False)
    classes = np.where(draws.random(count) < 0.3, "unknown", np.where(illicit, "1", "2"))
    pd.DataFrame({"txId": ids, "class": classes}).to_csv("elliptic_txs_classes.csv", index=False)

    assert example("elliptic.py", ".")["target"].x.shape == (300, 165)
    scores = pd.read_parquet("elliptic-scores.parquet")
    assert scores.id.tolist() == ids[steps > 34].tolist()
    assert np.corrcoef(scores.p_illicit, illicit[steps > 34])[0, 1] > 0.4


def assert_labelled_by_folder(path):
    scores = pd.read_csv(path)
    assert scores.prediction.tolist() == [Path(file).parent.name for file in scores.id]
    return scores.filter(regex="^p_").to_numpy()


def test_images(example, images):
    example("images.py", "source", "target", "net")
    assert len(assert_labelled_by_folder("image-scores.csv")) == 24


def test_commands_fine_tune_on_images_and_keep_the_backbone(images):
    command("fastgda pretrain source --image-backbone net --backbone mlp --out model")
    tuning = "--set finetune_steps=2 --set finetune_rate=1e-3 --set batch_size=4"
    command(f"fastgda adapt model target --method gmmda --source-nodes source {tuning} --out run")
    command("fastgda predict run target --out again.csv")
    scores = map(assert_labelled_by_folder, ["run/scores.csv", "again.csv"])
    np.testing.assert_allclose(*map(np.log, scores), rtol=1e-2, atol=1e-4)
    assert "24 of 24 nodes" in command("fastgda evaluate run target")
