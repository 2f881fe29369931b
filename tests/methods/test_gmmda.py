import copy

import pytest
import torch
from sklearn.datasets import make_circles
from torch.distributions import MultivariateNormal, kl_divergence
from torch_geometric.data import Data

import fastgda
from fastgda import GMMDA
from fastgda.methods.gmmda.adversary import proxy_a_distance
from fastgda.methods.gmmda.autoencoder import Autoencoder
from fastgda.methods.gmmda.domains import feature_shift, instance_graph
from fastgda.methods.gmmda.prior import Prior
from tests.jobs import weight_of

QUICK = {"rounds": 2, "steps": 2}


def accuracy(probabilities, data):
    return (probabilities.argmax(1) == data.y).float().mean().item()


def make(edges, **settings):
    shape = {"num_features": 24, "num_classes": 3, "separation": 3, "seed": 3}
    pair = fastgda.datasets.shifted_pair(300, **shape | settings)
    source, target = pair if edges else (Data(x=data.x, y=data.y) for data in pair)
    return fastgda.pretrain(source, "gcn" if edges else "mlp", hidden=16), source, target


@pytest.fixture(scope="module", params=[True, False], ids=["graph", "vectors"])
def task(request):
    return make(request.param, feature_shift=0.8)


def test_it_gains_and_keeps_the_contracts(task):
    model, source, target = task
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    result = fastgda.adapt(model, target, GMMDA(guard=False), source=source)
    assert (
        accuracy(result.probabilities, target)
        > accuracy(result.probabilities_before, target) + 0.03
    )
    logits = result.model(result.graph.x, result.graph.edge_index)
    torch.testing.assert_close(logits.softmax(1), result.probabilities, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert 0 < result.report.measures["proxy_a_distance_after"] <= 2

    unlabelled = Data(x=target.x, edge_index=target.edge_index)
    again = fastgda.adapt(model, unlabelled, GMMDA(guard=False), source=source)
    assert torch.equal(again.probabilities, result.probabilities)


def test_a_prediction_does_not_depend_on_the_batch():
    model, source, target = make(False)
    result = fastgda.adapt(model, target, GMMDA(**QUICK), source=source)
    alone = result.model(target.x[7:8]).softmax(1)
    torch.testing.assert_close(alone, result.probabilities[7:8], atol=1e-5, rtol=0)


def test_every_switch_changes_the_result(task):
    model, source, target = task
    structure = {"hops": 0} if target.num_edges else {"neighbours": 0}
    off = [{name: 0} for name in ("source_weight", "domain_weight", "graph_weight", "label_weight")]
    off += [{"prior": "gaussian"}, {"analyser": False}, structure, {"spread": 0}, {"anchor": 0}]
    results = [
        fastgda.adapt(
            model, target, GMMDA(**QUICK | change, guard=False), source=source
        ).probabilities
        for change in [{}, {"balance": 0}, *off]
    ]
    assert all(p.isfinite().all() and not torch.equal(p, results[0]) for p in results[1:])


def test_an_interrupted_run_resumes_exactly(task, tmp_path):
    model, source, target = task
    method = GMMDA(rounds=3, steps=2)

    def interrupt(round):
        if round.number == 2:
            raise InterruptedError

    checkpoint = fastgda.Checkpoint(tmp_path / "run", every=0)
    with pytest.raises(InterruptedError):
        fastgda.adapt(
            model, target, method, source=source, checkpoint=checkpoint, callback=interrupt
        )
    resumed = fastgda.adapt(model, target, method, source=source, checkpoint=checkpoint)
    whole = fastgda.adapt(model, target, method, source=source)
    assert torch.equal(resumed.probabilities, whole.probabilities)


def test_other_class_shares_do_no_harm_and_can_be_given():
    model, source, target = make(
        False, feature_shift=0, separation=2, class_shares=(None, [8, 1, 1])
    )
    plain = fastgda.adapt(model, target, "gmmda", source=source)
    told = fastgda.adapt(model, target, "gmmda", source=source, class_shares=[0.8, 0.1, 0.1])
    assert (
        accuracy(plain.probabilities, target) > accuracy(plain.probabilities_before, target) - 0.01
    )
    assert accuracy(told.probabilities, target) > accuracy(plain.probabilities, target)


def test_rings_with_one_mean_are_taught_by_their_edges():
    source, target = (
        Data(x=torch.tensor(x).float(), y=torch.tensor(y))
        for x, y in (make_circles(400, noise=0.08, factor=0.5, random_state=i) for i in (0, 1))
    )
    target.x *= 1.25
    result = fastgda.adapt(fastgda.pretrain(source, "mlp"), target, "gmmda", source=source)
    assert "could not be checked" in str(result) and weight_of(result) == 0.4
    assert accuracy(result.probabilities, target) > accuracy(result.probabilities_before, target)


AWKWARD = {
    "few source labels": lambda s, t: (s.update({"y": s.y.where(torch.arange(300) < 9, -1)}), t),
    "a class that the source lacks": lambda s, t: (s.update({"y": s.y.clamp(max=1)}), t),
    "one target sample": lambda s, t: (s, Data(x=t.x[:1])),
    "constant features": lambda s, t: (s, t.update({"x": torch.ones_like(t.x)})),
    "edges in the source alone": lambda s, t: (s, Data(x=t.x)),
    "weighted edges": lambda s, t: (s, t.update({"edge_weight": torch.rand(t.num_edges).round()})),
    "sparse and dense": lambda s, t: (s.update({"x": s.x.to_sparse()}), t),
}


@pytest.fixture(scope="module")
def graph_task():
    return make(True)


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_input(graph_task, case):
    model, source, target = copy.deepcopy(graph_task)
    source, target = AWKWARD[case](source, target)
    result = fastgda.adapt(model, target, GMMDA(**QUICK, latent=8), source=source)
    assert result.probabilities.isfinite().all() and len(result.predictions) == target.num_nodes


def test_a_float64_linear_model(graph_task):
    _, source, target = graph_task
    result = fastgda.adapt(torch.nn.Linear(24, 3).double(), target, "gmmda", source=source)
    assert result.probabilities.dtype == torch.float64
    assert accuracy(result.probabilities, target) > 0.7


def test_bad_input_is_named(graph_task):
    model, source, target = graph_task
    with pytest.raises(ValueError, match="label 7"):
        fastgda.adapt(model, target, "gmmda", source=Data(x=source.x, y=source.y + 5))
    with pytest.raises(ValueError, match=r"ImageBackbone\.embed"):
        fastgda.adapt(model, target, GMMDA(finetune_steps=1), source=source)
    with pytest.raises(ValueError, match="prior"):
        GMMDA(prior="uniform")


def test_the_prior_fits_both_domains_and_the_kl_is_torchs():
    source, target = torch.randn(60, 4).double(), torch.randn(20, 4).double() + 1
    labels, guessed = torch.arange(60) % 2, (torch.arange(20) < 5).long()
    r, prior = torch.eye(2).double()[guessed], Prior(2, source, 1.0)
    prior.refit(source, labels, target, r, noise=0.1)
    assert prior.weights.flatten().tolist() == pytest.approx([0.5, 0.5, 0.75, 0.25])
    mean = (0.5 * source[1::2].mean(0) + 0.25 * target[:5].mean(0)) / 0.75
    torch.testing.assert_close(prior.means[1], mean)

    autoencoder = Autoencoder(target, r, embedding=3)
    posterior = MultivariateNormal(target, autoencoder.variance() * torch.eye(4).double())
    precision = prior.whitener @ prior.whitener.T
    expected = kl_divergence(posterior, MultivariateNormal(prior.means[guessed], None, precision))
    kl = autoencoder(target, torch.randn(20, 3).double(), r, prior)[1]
    torch.testing.assert_close(kl, expected.mean() / 4)


def test_the_instance_graph_joins_nearest_neighbours():
    x = torch.tensor([[0.0], [1], [10], [12], [15]])
    pairs = instance_graph(x, 1).edge_index.sort(0).values.unique(dim=1)
    assert pairs.T.tolist() == [[0, 1], [2, 3], [3, 4]]


def test_a_change_of_shares_is_no_feature_shift():
    labels, means = torch.arange(900) % 3, 4 * torch.eye(3, 10)
    source, target = means[labels] + torch.randn(900, 10), means[labels // 2] + torch.randn(900, 10)
    assert feature_shift(source, labels, target) < 0.05
    assert feature_shift(source, labels, target + 1) > 0.8


def test_the_proxy_a_distance_is_that_of_the_best_classifier():
    source, target = torch.randn(2, 2000, 5)
    assert proxy_a_distance(source, target) < 0.15
    # Unit Gaussians 2 apart have the error Φ(−1) = 0.159.
    assert proxy_a_distance(source, target + 2 / 5**0.5) == pytest.approx(1.365, abs=0.1)
