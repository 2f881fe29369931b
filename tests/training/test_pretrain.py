import pytest
import torch
from torch_geometric.data import Data

import fastgda
from fastgda.models.backbones import LAYERS


@pytest.fixture(scope="module")
def source():
    return fastgda.datasets.shifted_pair(600)[0]


def accuracy(model, graph, labels):
    return (model(graph.x, graph.edge_index).argmax(1) == labels).float().mean()


@pytest.mark.parametrize("backbone", LAYERS)
def test_each_backbone_learns_from_half_the_labels(source, backbone):
    hidden = Data(source.x, source.edge_index, y=source.y.where(torch.arange(600) % 2 == 0, -7))
    model = fastgda.pretrain(hidden, backbone, hidden=32, epochs=60)
    majority = source.y.bincount().max() / 600
    assert accuracy(model, source, source.y) > majority + 0.25 and not model.training


def test_the_features_units_do_not_matter(source):
    units = torch.logspace(-4, 4, source.num_features)
    rescaled = Data((source.x + 5) * units, source.edge_index, y=source.y)
    first, second = (fastgda.predict(fastgda.pretrain(g, epochs=10), g) for g in (source, rescaled))
    assert (first - second).abs().max() < 0.02


@pytest.mark.parametrize("unit", [10, 1e-3])
def test_dense_columns_beside_a_wide_one_hot_are_standardised(unit):
    y = torch.arange(400) % 2
    amounts = (4 * y[:, None] + torch.randn(400, 2) + 200) * unit
    graph = Data(torch.cat([torch.eye(60)[torch.randint(60, (400,))], amounts], 1), y=y)
    assert accuracy(fastgda.pretrain(graph, "mlp", epochs=30), graph, y) > 0.95


def test_it_stops_early_and_returns_the_best_epoch(source):
    noise, rounds = Data(source.x, y=torch.randint(3, (600,))), []
    model = fastgda.pretrain(noise, "mlp", patience=3, callback=rounds.append)
    best = min(rounds, key=lambda r: r.figures["held_out_loss"]).number
    assert len(rounds) == best + 3
    shorter = fastgda.pretrain(noise, "mlp", epochs=best)
    assert torch.equal(model(source.x), shorter(source.x, None))


def test_it_leaves_the_random_state_alone(source):
    state = torch.get_rng_state()
    fastgda.pretrain(source, epochs=1)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "no labels"),
        (torch.full((5,), -1), "no labelled node"),
        (torch.zeros(4), "one class for each"),
        (torch.full((5,), 0.5), "whole"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises(ValueError, match=cause):
        fastgda.pretrain(Data(torch.ones(5, 2), y=y))


@pytest.mark.parametrize("kind", ["gcn", "residual"])
def test_mini_batches_train_the_same_model(kind):
    source = fastgda.datasets.shifted_pair(400)[0]
    whole, batched, dropped = (
        fastgda.pretrain(source, kind, hidden=16, epochs=12, learning_rate=0.02, **options)
        for options in ({"dropout": 0}, {"dropout": 0, "batch_size": 150}, {"batch_size": 150})
    )
    torch.testing.assert_close(batched.state_dict(), whole.state_dict(), atol=1e-3, rtol=0)
    assert dropped.profile.accuracy > 0.7
