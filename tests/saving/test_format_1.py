"""Every release must open these folders, which fastgda 0.1.0 wrote. Never write them again.

They come from `shifted_pair(60, num_features=3, num_classes=2)`. The run is a pretrained GCN,
adapted by "auto" and then by GraphCTA, so it nests each kind of model and has each kind of edit.
"""

import pickle
from pathlib import Path

import pytest
import torch

import fastgda
from fastgda.models.backbones import Backbone
from fastgda.models.corrected import Corrected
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


def test_an_adapted_model_that_was_pickled_without_its_smoothing_layer():
    result = fastgda.load(FOLDER / "run")
    (corrected,) = (part for part in result.model.modules() if isinstance(part, Corrected))
    assert corrected.restart < 1
    del corrected.smoothing
    model = pickle.loads(pickle.dumps(result.model))
    torch.testing.assert_close(call(model, result.graph).softmax(1), result.probabilities)
