import copy
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import fastgda
from fastgda.methods.calibration import fit_calibration
from fastgda.profiling import _rehearsed
from tests.jobs import assert_same_result, fitted, pretrained, weight_of


def focal(logits, y, weight):
    log_p = logits.log_softmax(1).gather(1, y[:, None])[:, 0]
    return -(weight[y] * (1 - log_p.exp()) ** 2 * log_p).sum() / weight[y].sum()


@pytest.fixture(scope="module", params=[F.cross_entropy, focal], ids=["weighted", "focal"])
def fraud(request):
    """A weak model whose loss weighed 5% of fraud like all the rest."""
    shares = (95, 5), (95, 5)
    source, target = fastgda.datasets.shifted_pair(
        6000,
        num_features=32,
        num_classes=2,
        class_shares=shares,
        separation=0.7,
        homophily=(0.93, 0.93),
        feature_shift=0.1,
    )
    held_out, loss = (
        torch.arange(6000) % 3 == 0,
        partial(request.param, weight=1 / source.y.bincount()),
    )
    torch.manual_seed(0)
    return fitted(GCN(32, 16, 2, 2), source, loss, ~held_out), source, target, held_out


@pytest.mark.parametrize("method", ["auto", "graphcta"])
def test_without_a_profile_a_class_weighted_model_flags_no_more_than_it_did(fraud, method):
    model, _, target, _ = fraud
    report = (result := fastgda.adapt(model, target, method)).report
    before, after = fastgda.evaluate(result, target.y)
    assert report.shares_after[1] < report.shares_before[1] + 0.02
    assert after.auprc > before.auprc - 0.01


@pytest.mark.parametrize("masked", [True, False])
def test_a_profile_undoes_class_weights(fraud, masked):
    model, source, target, held_out = fraud
    profile = fastgda.profile(model, source, mask=held_out if masked else None)
    result = fastgda.adapt(model, target, profile=profile)
    before, after = fastgda.evaluate(result, target.y)
    assert result.probabilities_before[:, 1].mean() > 0.15
    assert result.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.03)
    assert after.accuracy > 0.93 > before.accuracy and after.auprc > before.auprc - 0.01
    assert masked or (profile.temperature >= 1 and profile.accuracy is None)


def test_its_figures_are_those_of_the_source(fraud):
    model, source, _, held_out = fraud
    profile, x = fastgda.profile(model, source, mask=held_out), source.x.double().numpy()
    right = model(source.x, source.edge_index).argmax(1) == source.y
    degrees = source.edge_index[1].bincount(minlength=6000).numpy()
    assert (profile.nodes, profile.held_out) == (6000, 2000)
    assert profile.accuracy == pytest.approx(float(right[held_out].double().mean()), abs=1e-3)
    assert profile.class_shares == pytest.approx([0.95, 0.05], abs=1e-3)
    assert profile.feature_mean == pytest.approx(x.mean(0), abs=1e-5)
    assert profile.feature_std == pytest.approx(x.std(0), abs=1e-5)
    assert profile.mean_degree == pytest.approx(degrees.mean())
    assert profile.degree_deciles == pytest.approx(
        np.quantile(degrees, np.arange(1, 10) / 10), abs=1
    )
    assert all(np.size(value) <= 32 for value in asdict(profile).values())  # nothing per node


def test_calibration_finds_a_known_temperature_and_bias():
    true, bias = 2 * torch.randn(60_000, 3), torch.tensor([1, -0.25, -0.75])
    labels = torch.multinomial(true.softmax(1), 1)[:, 0]
    found = fit_calibration(2.5 * (true - bias), labels, held_out=True)
    assert found.temperature == pytest.approx(2.5, rel=0.03)
    assert found.bias == pytest.approx(bias.tolist(), abs=0.04)
    assert fit_calibration(true / 2, labels, held_out=False).temperature == 1
    few = fit_calibration(true[:3], torch.zeros(3).long(), held_out=True)
    assert max(map(abs, few.bias)) < 0.1


def test_a_rehearsal_that_loses_limits_the_weight():
    model, _, target = pretrained()
    rehearsed = pretrained("mlp")[0].profile  # which the edges improve without any shift
    assert rehearsed.rehearsal_gain > 0.02 and rehearsed.rehearsal_limit == 1
    own, labels = torch.tensor([0.7, 0.3]).repeat(100, 1), torch.zeros(100).long()
    mixed = torch.cat(
        [own[:80], torch.tensor([0.4, 0.6]).repeat(20, 1)]
    )  # wrong from 2/3 of the way
    warned = _rehearsed(model.profile, 0.6, own, mixed, labels)
    assert (warned.rehearsal_gain, warned.rehearsal_limit) == pytest.approx((-0.2, 0.3))
    assert weight_of(fastgda.adapt(model, target, profile=warned)) == 0.3
    assert weight_of(fastgda.adapt(model, target)) > 0.3


def test_it_travels_with_models_and_runs(fraud, tmp_path):
    model, source, target, held_out = fraud
    profile, model = fastgda.profile(model, source, mask=held_out), copy.deepcopy(model)
    result = fastgda.adapt(model, target, profile=profile)
    assert not hasattr(model, "profile")
    model.profile = profile
    fastgda.save_model(model, tmp_path / "model")
    result.save(tmp_path / "run")
    for name in "model", "run":
        loaded = fastgda.load_model(tmp_path / name, GCN(32, 16, 2, 2))
        assert loaded.profile == profile
        assert_same_result(fastgda.adapt(loaded, target), result)


@pytest.mark.parametrize(
    ("changes", "mask", "cause"),
    [
        ({"y": None}, None, "no labels"),
        ({"y": torch.full((2000,), 5)}, None, "the label 5, but the model 5 classes"),
        ({}, torch.arange(10), "one boolean for each of 2000"),
        ({}, torch.zeros(2000, dtype=torch.bool), "no labelled node"),
    ],
)
def test_a_bad_source_is_refused(changes, mask, cause):
    model, source, _ = pretrained()
    with pytest.raises(ValueError, match=cause):
        fastgda.profile(model, Data(**source.to_dict() | changes), mask=mask)


def test_a_profile_that_cannot_apply_is_refused():
    model, _, target = pretrained()
    with pytest.raises(ValueError, match="of another model: it has 64 features and 2 classes"):
        fastgda.adapt(model, target, profile=replace(model.profile, bias=(0, 0)))
    with pytest.raises(ValueError, match="cannot use a profile"):
        fastgda.adapt(model, target, "shot", profile=model.profile)
    with pytest.raises(TypeError, match=r"fastgda\.profile"):
        fastgda.adapt(model, target, profile={})
