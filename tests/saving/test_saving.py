import errno
import json
import os
import shutil

import pyarrow as pa
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch_geometric.data import Data

import fastgda
from fastgda.methods.registry import METHODS
from tests.examples import MODELS, WIDTH, call, messy_graph
from tests.jobs import (
    CLASSES,
    FEATURES,
    adapt_briefly,
    assert_same_result,
    assert_same_tensors,
    contents,
    files_limited_to,
    trained_job,
)

BOLD = fastgda.GraphCTA(rounds=2, edge_rate=0.3, feature_rate=0.1, negatives=16, guard=False)


@pytest.fixture(scope="module")
def job():
    return trained_job()


@pytest.fixture(scope="module")
def result(job):
    return adapt_briefly(*job, "graphcta")


@pytest.fixture
def run(result, tmp_path):
    result.save(tmp_path / "run")
    return tmp_path / "run"


def reloaded(result, path, model=None):
    result.save(path)
    random_state = torch.get_rng_state()
    loaded = fastgda.load(path, model)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_same_result(loaded, result)
    assert_same_tensors(*(call(each.model, each.graph.clone()) for each in (loaded, result)))
    assert loaded.report == result.report
    return loaded


@pytest.mark.parametrize("method", METHODS)
def test_every_method_comes_back_whole(job, method, tmp_path):
    loaded = reloaded(adapt_briefly(*job, method, seed=5), tmp_path / "run")
    assert loaded.node_ids == job[2].node_ids == loaded.graph.node_ids
    assert (loaded.model.feature_names, loaded.class_names) == (FEATURES, CLASSES)
    assert (loaded.report.seed, loaded.report.versions["torch"]) == (5, torch.__version__)


@pytest.mark.parametrize("backbone", ["gcn", "residual", "sage", "gat", "gin", "mlp"])
def test_a_pretrained_model(job, backbone, tmp_path):
    model = fastgda.pretrain(job[1], backbone, hidden=8, epochs=2)
    fastgda.save_model(model, tmp_path)
    loaded = fastgda.load_model(tmp_path)
    assert_same_tensors(call(loaded, job[2]), call(model, job[2]))
    assert (loaded.feature_names, loaded.class_names) == (FEATURES, CLASSES)
    assert loaded.profile == model.profile
    with pytest.raises(ValueError, match="load_model"):
        fastgda.load(tmp_path)


class Tied(nn.Sequential):
    def __init__(self):
        shared = nn.Linear(WIDTH, WIDTH)
        super().__init__(shared, nn.ReLU(), shared, nn.Linear(WIDTH, 3))


OWN = ["GraphSAGE", "hand-written", "one probability", "takes Data", "float64", "scripted"]


@pytest.mark.parametrize("make", [*map(MODELS.get, OWN), Tied], ids=[*OWN, "tied"])
def test_an_instance_of_the_users_class_is_filled(make, tmp_path):
    result = fastgda.adapt(make(), messy_graph(weighted=True), BOLD)
    instance = make().float()
    assert reloaded(result, tmp_path / "run", instance).model.model is instance
    with pytest.raises(ValueError, match="pass an instance as model="):
        fastgda.load(tmp_path / "run")


def test_a_loaded_model_keeps_no_edges(tmp_path):
    result = fastgda.adapt(MODELS["cached"](), messy_graph(), BOLD)
    loaded, other = reloaded(result, tmp_path / "run", MODELS["cached"]()), messy_graph()
    assert_same_tensors(call(loaded.model, other), call(result.model, other))


def test_a_wrong_instance_is_left_alone(run):
    model = MODELS["GCN"]()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    with pytest.raises(ValueError, match=r"does not fit the model: it lacks 'base\.model\.convs"):
        fastgda.load(run, model)
    assert_same_tensors(dict(model.state_dict()), before)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "", "=1+1", "<script>", "a\"b'\n", "\x00", "żółw 🐢"],
        pa.array(list("abcdefghi")).slice(2),
        pa.chunked_array([list("abc"), list("defg")]),
        [2**63 - 1, -1, 0, 1, 2, 3, 4],
        torch.arange(7, dtype=torch.int32),
    ],
)
@pytest.mark.parametrize("layout", ["dense", "mostly zeros", "sparse"])
def test_ids_and_features_of_every_kind(ids, layout, tmp_path):
    x = messy_graph(7, density=1 if layout == "dense" else 0.05).x
    graph = Data(x.to_sparse() if layout == "sparse" else x, node_ids=ids)
    loaded = reloaded(fastgda.adapt(MODELS["GCN"](), graph), tmp_path / "run", MODELS["GCN"]())
    assert loaded.node_ids.to_pylist() == [
        each if isinstance(each, str | int) else each.item() if torch.is_tensor(each) else str(each)
        for each in ids
    ]


def test_only_a_saved_run_is_replaced_and_only_when_asked(job, run, tmp_path):
    other = adapt_briefly(*job, "auto")
    (run / "notes.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    fastgda.save_model(job[0], tmp_path / "model")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="already exists"):
        other.save(run)
    for path in tmp_path, tmp_path / "file", tmp_path / "model":
        with pytest.raises(FileExistsError, match="is not a saved run"):
            other.save(path, overwrite=True)
    assert contents(tmp_path) == before

    other.save(run, overwrite=True)
    assert_same_result(fastgda.load(run), other)
    assert (run / "notes.txt").read_text() == "mine" and len(list(run.iterdir())) == 3
    assert len({path.stat().st_mode for path in run.iterdir()}) == 1


@pytest.mark.parametrize("name", ["run", "new"])
def test_a_full_disk_loses_nothing(result, run, name):
    before = contents(run.parent)
    with pytest.raises(OSError, match="was not written") as caught, files_limited_to(5000):
        result.save(run.parent / name, overwrite=True)
    assert caught.value.errno == errno.EFBIG and contents(run.parent) == before


def test_the_old_or_the_new_run_is_there_at_every_step(job, result, run, tmp_path, monkeypatch):
    other, copies = adapt_briefly(*job, "auto"), []

    def copy_as_if_killed(_):
        copies.append(shutil.copytree(run, tmp_path / f"killed{len(copies)}"))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_as_if_killed)
        other.save(run, overwrite=True)
    methods = [fastgda.load(copy).report.method for copy in copies]
    assert methods == sorted(methods, reverse=True) and len({*methods}) == 2
    for copy in copies:
        result.save(copy, overwrite=True)
        assert len(list(copy.iterdir())) == 2


def edit_manifest(run, change):
    manifest = json.loads((run / "fastgda.json").read_text())
    change(manifest)
    (run / "fastgda.json").write_text(json.dumps(manifest))


def edit_file(run, pattern, change):
    (file,) = run.glob(pattern)
    file.write_bytes(change(file.read_bytes()))


FAULTS = {
    r"safetensors is truncated": lambda run: edit_file(run, "*.safetensors", lambda b: b[:-9]),
    r"safetensors is damaged": lambda run: edit_file(run, "*.safetensors", lambda b: b[::-1]),
    r"safetensors is missing": lambda run: next(run.glob("*.safetensors")).unlink(),
    r"json is truncated": lambda run: edit_file(run, "*.json", lambda b: b[:200]),
    r"json is damaged.*report": lambda run: edit_manifest(run, lambda m: m.pop("report")),
    r"has no fastgda\.json": lambda run: (run / "fastgda.json").unlink(),
    r"version 4.*upgrade": lambda run: edit_manifest(run, lambda m: m.update(format_version=4)),
    r"altered: format_version": lambda run: edit_manifest(
        run, lambda m: m.update(format_version=1)
    ),
    r"altered: class_names": lambda run: edit_manifest(run, lambda m: m["class_names"].reverse()),
    r"altered: graph\.shape": lambda run: edit_manifest(
        run, lambda m: m["graph"].update(shape=[300, 10**12])
    ),
    r"altered: model\.kind": lambda run: edit_manifest(
        run, lambda m: m["model"].update(kind="os.system")
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_damaged_or_newer_run_is_refused(run, cause):
    FAULTS[cause](run)
    with pytest.raises(ValueError, match=cause) as caught:
        fastgda.load(run)
    assert str(run) in str(caught.value) and "\n" not in str(caught.value)


def test_entries_from_a_later_release_are_passed_over(job, tmp_path):
    def add_entries(manifest):
        report = manifest["report"]
        for entry in manifest, report, *report["decisions"], *report["history"]:
            entry["later"] = [1]

    (result := adapt_briefly(*job, "auto")).save(tmp_path)
    edit_manifest(tmp_path, add_entries)
    assert_same_result(fastgda.load(tmp_path), result)


def test_weights_are_read_without_unpickling_objects(tmp_path):
    model, graph = MODELS["GCN"]().eval(), messy_graph()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    for file in tmp_path.iterdir():
        loaded = fastgda.load_model(file, MODELS["GCN"]())
        assert_same_tensors(call(loaded, graph), call(model, graph))
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(ValueError, match=r"whole\.pt .* pickled code"):
        fastgda.load_model(tmp_path / "whole.pt", nn.Linear(2, 2))
