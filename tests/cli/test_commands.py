import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score
from typer.testing import CliRunner

import fastgda
from fastgda.cli import app
from fastgda.io import read_graph
from fastgda.methods.registry import METHODS
from tests.jobs import CLASSES, FEATURES, assert_same_result, contents, files_limited_to

JUNE, TODAY = "june/nodes.csv june/edges.csv", "today/nodes.csv today/edges.csv"
ADAPT = f"adapt model {TODAY} --out run"
ROOT = Path(__file__).parents[2]


def read_scores(path):
    table = pd.read_csv(path, dtype={"id": str})
    return table, torch.tensor(table.filter(regex="^p_").to_numpy(np.float32))


def edit(path, change):
    Path(path).write_text(change(Path(path).read_text()))


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from fastgda.cli import app; app(['adapt', '--help'], standalone_mode=False);"
        "assert not {'torch', 'numpy', 'pyarrow'} & set(sys.modules)"
    )
    assert b"--out" in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)


def test_demo(cli):
    scores = cli("demo --nodes 1000 --json")
    assert scores["accuracy_after"] > scores["accuracy_before"] > 0.3


def test_the_commands_give_what_python_gives(cli):
    cli(f"pretrain {JUNE} --out trained --seed 2 --backbone sage --set epochs=20")
    summary = cli(f"adapt trained {TODAY} --out run --seed 3 --json")
    model = fastgda.pretrain(read_graph(*JUNE.split()), "sage", seed=2, epochs=20)
    expected = fastgda.adapt(model, target := read_graph(*TODAY.split()), seed=3)
    assert_same_result(fastgda.load("run"), expected)
    table, probabilities = read_scores(summary["scores"])
    assert table["id"].tolist() == target.node_ids.to_pylist()
    assert torch.equal(probabilities, expected.probabilities)
    assert {path.name for path in Path().iterdir()} == {"june", "today", "model", "trained", "run"}

    labels = pd.read_csv("today/nodes.csv", dtype=str)
    labels[["account_id", "label"]][100:][::-1].to_csv("labels.csv", index=False)
    scores = cli("evaluate run labels.csv --json")
    assert scores["labelled"] == 200
    assert scores["after"]["accuracy"] == accuracy_score(labels.label[100:], table.prediction[100:])

    cli(f"predict trained {TODAY} --out before.csv")
    torch.testing.assert_close(read_scores("before.csv")[1], expected.probabilities_before)
    cli(f"predict run {TODAY} --out after.csv")
    torch.testing.assert_close(read_scores("after.csv")[1], fastgda.predict(expected.model, target))

    assert expected.report.headline in cli("report run")
    cli("report run --out page.html")
    assert Path("page.html").read_text() == Path(summary["report"]).read_text()
    cli("report run --out page.html --labels labels.csv --overwrite")
    assert f"{scores['after']['auc']:.1%}" in Path("page.html").read_text()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_and_its_listed_settings(cli, name):
    listed = cli(f"methods {name}").partition("Defaults:")[2].split()
    assert name in cli("methods") and listed
    source = "--source-nodes june/nodes.csv --source-edges june/edges.csv"
    options = f"{' '.join(listed)} --set rounds=2 {source if METHODS[name].needs_source else ''}"
    summary = cli(f"{ADAPT} --method {name} {options} --json")
    assert summary["method"] == name
    assert summary["settings"] == cli("methods --json")[name] | {"rounds": 2}


def test_a_messy_export_gives_the_same_scores(cli):
    cli(ADAPT)
    nodes = pd.read_csv("today/nodes.csv", dtype={"account_id": str}).iloc[:, ::-1]
    nodes["label"] = "pending"
    text = nodes.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    Path("messy.csv").write_text(f"Export of today\n\n{text}\n", "utf-8-sig", newline="\r\n")
    cli("adapt model messy.csv today/edges.csv --out again")
    assert Path("again/scores.csv").read_text() == Path("run/scores.csv").read_text()


def test_arrays_and_plain_vectors(cli):
    graph = read_graph(*JUNE.split())
    np.savez("graph.npz", x=graph.x, edge_index=graph.edge_index, y=graph.y)
    for number, nodes in enumerate(["graph.npz", "june/nodes.csv"]):
        cli(f"pretrain {nodes} --out m{number} --set epochs=30")
        cli(f"adapt m{number} {nodes} --out r{number} --scores s{number}.parquet")
        assert cli(f"evaluate r{number} {nodes} --json")["after"]["accuracy"] > 0.6


def test_a_toml_file_gives_options_and_flags_win(cli):
    for folder in "june", "today":
        edit(f"{folder}/nodes.csv", lambda text: text.replace(",label", ",verdict"))
    Path("job.toml").write_text("""
        label-column = "verdict"
        ignore_columns = ["Logins per day"]
        seed = 4
        directed = true
        [pretrain]
        out = "trained"
        set = { epochs = 3, hidden = 8 }
        [adapt]
        method = "graphcta"
        report = "page.html"
        [adapt.set]
        rounds = 2
        negatives = "none"
        exact_search = true
    """)
    assert cli(f"pretrain {JUNE} --config job.toml --json")["config"]["num_features"] == 23
    run = cli(f"adapt trained {TODAY} --config job.toml --out run --seed 9 --set rounds=1 --json")
    assert (run["method"], run["seed"], run["report"]) == ("graphcta", 9, "page.html")
    assert [run["settings"][key] for key in ("rounds", "negatives", "exact_search")] == [
        1,
        None,
        True,
    ]
    assert cli("evaluate run today/nodes.csv --config job.toml --json")["labelled"] == 300


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sead = 1", "'sead' is not an option"),
        ("[adapt]\nbackbone = 1", "of adapt"),
        ("=", "line 1"),
    ],
)
def test_a_bad_toml_file(cli, text, cause):
    Path("job.toml").write_text(text)
    assert cause in (message := cli(f"{ADAPT} --config job.toml", 2)) and "job.toml" in message


@pytest.mark.parametrize("name", ["code/own_net.py:Net", "torch_geometric.nn.GraphSAGE"])
def test_a_users_own_model(cli, name):
    from torch_geometric.nn import GraphSAGE

    Path("code").mkdir()
    Path("code/own_net.py").write_text("from torch_geometric.nn import GraphSAGE as Net")
    sizes = {"in_channels": 24, "hidden_channels": 8, "num_layers": 2, "out_channels": 3}
    torch.save((model := GraphSAGE(**sizes)).state_dict(), "weights.pt")
    own = f"--model-class {name} " + " ".join(f"--model-arg {k}={v}" for k, v in sizes.items())
    cli(f"adapt weights.pt {TODAY} --out run {own} --class-names {','.join(CLASSES)}")
    expected = fastgda.adapt(model, read_graph(*TODAY.split()))
    assert torch.equal(read_scores("run/scores.csv")[1], expected.probabilities)
    assert fastgda.load("run", model).feature_names == FEATURES
    assert cli("evaluate run today/nodes.csv --json")["labelled"] == 300
    cli(f"predict run {TODAY} --out scores.csv {own}")
    assert "--model-class" in cli(f"predict run {TODAY} --out other.csv", 2)


def test_a_table_of_scores_in_place_of_a_model(cli):
    graph = read_graph(*TODAY.split())
    scores = (torch.randn(300, 3) + torch.eye(3)[graph.y]).softmax(1)
    fastgda.io.write_scores("trees.csv", graph.node_ids[::-1], scores.flip(0), CLASSES)
    cli(f"adapt trees.csv {TODAY} --out run")
    expected = fastgda.adapt(scores, graph).probabilities
    torch.testing.assert_close(read_scores("run/scores.csv")[1], expected)
    figures = cli("evaluate run today/nodes.csv --json")
    assert figures["after"]["accuracy"] > figures["before"]["accuracy"] + 0.05
    cli(f"predict run {TODAY} --base-scores trees.csv --out again.csv")
    torch.testing.assert_close(read_scores("again.csv")[1], expected)
    assert "set --base-scores" in cli(f"predict run {TODAY} --out other.csv", 2)
    assert cli("export run --out run.pt2 --json")["inputs"] == ["x", "edge_index"]


def test_tables_of_several_types(cli):
    from tests.families import to_hetero

    pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20))).add_prefix("f").rename_axis(
        "id"
    ).to_csv("accounts.csv")
    pd.DataFrame(np.eye(5)).add_prefix("f").rename_axis("id").to_csv("devices.csv")
    pd.DataFrame({"src": range(299), "dst": range(1, 300)}).to_csv("pays.csv", index=False)
    pd.DataFrame({"account": range(300), "device": np.arange(300) % 5}).to_csv(
        "uses.csv", index=False
    )
    torch.save((model := to_hetero()).state_dict(), "weights.pt")
    Path("job.toml").write_text("""
        model_class = "tests.families:to_hetero"
        node_table = { device = "devices.csv" }
        edge_table = { "account,pays,account" = "pays.csv", "account,uses,device" = "uses.csv" }
    """)
    cli("adapt weights.pt accounts.csv --node-type account --config job.toml --out run")
    run = fastgda.load("run", to_hetero())
    own = model(run.graph.x_dict, run.graph.edge_index_dict)["account"].softmax(1)
    assert run.report.edges == 2 * 299 + 2 * 300
    torch.testing.assert_close(run.probabilities_before, own)
    cli("predict run accounts.csv --config job.toml --out again.csv")
    torch.testing.assert_close(read_scores("again.csv")[1], run.probabilities)
    assert "is an input" in cli("predict run accounts.csv --config job.toml --out uses.csv", 2)


def last_row(text):
    return text.splitlines()[-1] + "\n"


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("today/edges.csv", lambda t: t + "00001,1\n", "column 'target': no node has the id '1'"),
        ("today/nodes.csv", lambda t: t + last_row(t), "data row 301, column 'account_id'"),
        ("today/nodes.csv", lambda t: t + f"a,1,{',3' * 22},ok\n", "row 301, column 'balance'"),
        ("model/fastgda.json", lambda t: t.replace('"mule"', '"Mule"'), "altered: class_names"),
        ("today/nodes.csv", lambda t: t + f"a,old{',2' * 23},ok\n", "row 301, column 'age': 'old'"),
        ("today/nodes.csv", lambda t: t.replace("refunds", "x"), "no column is called 'refunds'"),
        ("today/nodes.csv", lambda t: t.replace("account_id", "x"), "set --id-column"),
        ("model/fastgda.json", lambda t: t[:50], "truncated"),
        ("model/fastgda.json", lambda t: t.replace('version": 3', 'version": 4'), "upgrade"),
    ],
)
def test_a_bad_file_gives_one_line_and_loses_nothing(cli, file, change, cause):
    cli(ADAPT)
    edit(file, change)
    before = contents(Path())
    assert cause in (message := cli(f"{ADAPT} --overwrite", 2)) and file in message
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        (f"{ADAPT} --method magic", 2, "one of auto"),
        (f"{ADAPT} --method gmmda", 2, "needs --source-nodes"),
        (f"{ADAPT} --set speed=3", 2, "no setting 'speed'"),
        (f"{ADAPT} --set rounds=many", 2, "rounds must be int"),
        (f"{ADAPT} --class-shares half", 2, "half"),
        (f"{ADAPT} --class-names a,b,c", 2, "its own class_names"),
        (f"{ADAPT} --scores scores.xlsx", 2, "written as .parquet"),
        (f"{ADAPT} --scores june/nodes.csv", 2, "already exists"),
        (f"{ADAPT} --scores june/../today/nodes.csv --overwrite", 2, "is an input"),
        (f"{ADAPT} --report today/edges.csv --overwrite", 2, "is an input"),
        (f"{ADAPT} --report run/fastgda.json --overwrite", 2, "saved model's own file"),
        (f"{ADAPT} --report model/fastgda.json --overwrite", 2, "saved model's own file"),
        (f"{ADAPT} --report june/nodes.csv --overwrite", 2, "not an HTML page"),
        (f"{ADAPT} --report run/scores.csv", 2, "its own path"),
        (f"{ADAPT} --scores june/nodes.csv/s.csv", 2, "nodes.csv is a file"),
        (f"adapt model {TODAY} --out june/nodes.csv/run", 2, "nodes.csv is a file"),
        ("adapt model today --out run --scores today/s.csv", 2, "in the input today"),
        (f"predict model {TODAY} --out today/edges.csv --overwrite", 2, "is an input"),
        ("report run --labels june/nodes.csv --out june/nodes.csv --overwrite", 2, "is an input"),
        (f"{ADAPT} --report today --overwrite", 2, "today is a folder"),
        (f"{ADAPT} --checkpoint run/progress", 2, "outside --out"),
        (f"{ADAPT} --device gpu", 2, "'gpu'"),
        (f"{ADAPT} --model-class nowhere:Net", 2, "nowhere"),
        (f"{ADAPT} --memory-limit 1e-6", 3, "needs at least"),
        (f"adapt model {TODAY} --out today --overwrite", 2, "not a saved run"),
        ("adapt model tomorrow.csv --out run", 2, "tomorrow.csv: no such file"),
        (f"pretrain {JUNE} --out model", 2, "set --overwrite"),
        (f"pretrain {JUNE} --out new --set epochs=1.5", 2, "epochs must be int"),
        ("evaluate model today/nodes.csv", 2, "not a run"),
    ],
)
def test_bad_options(cli, line, code, cause):
    before = contents(Path())
    assert cause in cli(line, code) and contents(Path()) == before


def test_outputs_elsewhere_are_matched_to_their_run(cli):
    cli(f"{ADAPT} --scores out/scores.parquet")
    assert [*cli("report run --json")["outputs"].values()] == [True, True]
    cli(f"adapt model {JUNE} --out other --scores out/scores.parquet --overwrite")
    assert "scores.parquet has been replaced" in cli("report run")
    assert "scores.parquet is this run's" in cli("report other")


def test_a_folder_of_parts_is_a_table_and_images_need_a_backbone(cli):
    nodes = pd.read_csv("today/nodes.csv", dtype={"account_id": str})
    nodes.assign(part=np.arange(300) // 100).to_parquet("parts", partition_cols=["part"])
    for name, table in {"a": "parts", "b": "today/nodes.csv"}.items():
        cli(f"predict model {table} today/edges.csv --out {name}.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/1.png").touch()
    assert "set --image-backbone" in cli("pretrain photos --out new", 2)


def test_errors_come_as_json_too(cli):
    outcome = CliRunner().invoke(app, ["report", "nothing", "--json"])
    assert json.loads(outcome.stdout) == {"error": "nothing: no such folder", "exit_code": 2}


def test_a_full_disk_keeps_yesterdays_run(cli):
    cli(ADAPT)
    before = contents(Path("run"))
    with files_limited_to(40_000):
        assert "was not written" in cli(f"{ADAPT} --overwrite --seed 1", 4)
    assert contents(Path("run")) == before
    assert cli(f"{ADAPT} --overwrite --seed 1 --json")["seed"] == 1


def test_sigterm_saves_and_the_same_command_resumes(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "fastgda.training.progress._text", lambda _: os.kill(os.getpid(), signal.SIGTERM)
        )
        outcome = CliRunner().invoke(app, ADAPT.split())
    assert outcome.exit_code == 143 and "same command to resume" in outcome.stderr
    shutil.copytree("run.checkpoint", "tomorrow.checkpoint")
    cli(f"adapt model {JUNE} --out tomorrow")  # a failed job does not block the next
    assert not Path("tomorrow.checkpoint").exists()
    cli(ADAPT)
    cli(f"adapt model {TODAY} --out unbroken")
    assert_same_result(fastgda.load("run"), fastgda.load("unbroken"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has used torch")
def test_jobs_killed_at_random_moments_resume_bit_for_bit(cli):
    commands = [f"adapt model {TODAY}", f"adapt model {TODAY} --method graphcta --set rounds=5"]
    outcome = subprocess.run(
        [sys.executable, Path(__file__).with_name("kill_and_resume.py"), *commands],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert outcome.stderr.count("resumed after 20 random kills") == 2, outcome.stderr


def test_a_full_gpu_is_too_little_memory(cli, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("fastgda.adaptation.fit_nodes", full)
    assert "CUDA out of memory" in cli(ADAPT, 3)


def test_a_run_is_evaluated_and_reported_without_importing_pyg(cli):
    cli(ADAPT)
    code = (
        "import sys; from fastgda.cli import app\n"
        "for line in 'evaluate run today/nodes.csv', 'report run --out a.html':\n"
        "    assert not app(line.split(), standalone_mode=False)\n"
        "assert not {'torch_geometric', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
