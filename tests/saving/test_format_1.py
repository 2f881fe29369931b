"""Every release must open these folders, which fastgda 0.1.0 wrote. Never write them again.

They come from `shifted_pair(60, num_features=3, num_classes=2)`. The run is a pretrained GCN,
adapted by "auto" and then by GraphCTA, so it nests each kind of model and has each kind of edit.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fastgda
from fastgda.models.backbones import Backbone
from tests.examples import call

FOLDER = Path(__file__).with_name("format_1")


def test_the_run(tmp_path):
    result = fastgda.load(FOLDER / "run")
    assert result.node_ids[:3].to_pylist() == ["007", "=1+1", "żółw"]
    assert result.feature_names == result.model.feature_names == ["age", "balance", "refunds"]
    assert result.class_names == ["fraud", "ok"]
    assert result.probabilities[0, 0] == pytest.approx(0.843291, abs=1e-5)
    torch.testing.assert_close(call(result.model, result.graph).softmax(1), result.probabilities)

    report = result.report
    assert (report.method, report.seed, report.versions["fastgda"]) == ("graphcta", 7, "0.1.0")
    assert report.settings["rounds"] == report.history[-1].number == 2
    assert result.graph.num_edges == report.edges - report.edges_removed + report.edges_added
    result.write_report(tmp_path / "report.html")
    assert report.headline in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("backbone", "logit"), [("sage", 0.12034), ("gat", 0.48716), ("gin", 0.84655), ("mlp", 0.02154)]
)
def test_the_other_backbones(backbone, logit):
    graph = fastgda.load(FOLDER / "run").graph
    assert call(fastgda.load_model(FOLDER / backbone), graph)[0, 0].item() == pytest.approx(
        logit, abs=1e-4
    )


def test_its_model_is_adapted_afresh_and_saved_again(tmp_path):
    result = fastgda.load(FOLDER / "run")
    again = fastgda.adapt(result.model, result.graph)
    assert [type(part) for part in again.model.children()] == [Backbone]
    result.save(tmp_path / "run")
    saved = fastgda.load(tmp_path / "run")
    torch.testing.assert_close(call(saved.model, saved.graph).softmax(1), result.probabilities)


def set_sizes(description, **sizes):
    description["config"] |= {name: sizes[name] for name in sizes.keys() & description["config"]}
    for part in description["parts"]:
        set_sizes(part, **sizes)


ALTERATIONS = {
    "class_names": lambda manifest: manifest["class_names"].reverse(),
    "graph": lambda manifest: manifest["graph"].update(shape=[60, 10**12]),
    "hidden": lambda manifest: set_sizes(manifest["model"], hidden=10**6),
    "num_classes": lambda manifest: set_sizes(manifest["model"], num_classes=10**6),
    "num_features": lambda manifest: set_sizes(manifest["model"], num_features=10**12),
    "the model's size": lambda manifest: set_sizes(manifest["model"], layers=10**9),
}


@pytest.mark.parametrize("entry", ALTERATIONS)
def test_without_a_seal_an_alteration_is_refused_where_it_shows(entry, tmp_path):
    file = shutil.copytree(FOLDER / "run", tmp_path / "run") / "fastgda.json"
    ALTERATIONS[entry](manifest := json.loads(file.read_text()))
    file.write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=f"altered: {entry} does not fit"):
        fastgda.load(file.parent)
