import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from torch_geometric.data import Data

import fastgda
from fastgda.methods.baselines.shot import clustered_labels
from fastgda.methods.baselines.soga import role_pairs
from fastgda.methods.signals import mutual_information
from fastgda.models.scorer import Output
from tests.examples import as_graph


@pytest.fixture(scope="module")
def task():
    source, target = fastgda.datasets.shifted_pair(1000)
    return fastgda.pretrain(source, "gcn", hidden=32, epochs=60), target


@pytest.mark.parametrize("method", ["shot", "bnm", "soga", "gtrans"])
def test_each_lowers_its_loss_and_repairs_some_of_a_shift(task, method):
    model, target = task
    result = fastgda.adapt(model, target, method)
    (first,), *_, (last,) = (r.figures.values() for r in result.report.history)
    before, after = fastgda.evaluate(result, target.y)
    assert last < first and after.accuracy > before.accuracy
    adapted = result.model.model
    assert torch.equal(adapted.head.weight, model.head.weight) == (method in ("shot", "gtrans"))
    assert torch.equal(adapted.layers[0].bias, model.layers[0].bias) == (method == "gtrans")


def test_information_and_clustered_labels_match_scipy():
    z, logits = torch.randn(60, 5).double(), torch.randn(60, 3).double()
    p = logits.softmax(1).numpy()
    assert mutual_information(logits) == pytest.approx(entropy(p.mean(0)) - entropy(p.T).mean())
    labels = cdist(z, p.T @ z.numpy(), "cosine").argmin(1)
    labels = cdist(z, [z[labels == c].mean(0).numpy() for c in range(3)], "cosine").argmin(1)
    assert clustered_labels(Output(z, logits)).tolist() == labels.tolist()


def test_role_pairs_join_the_hubs_of_two_stars():
    spokes = torch.tensor([[0] * 4 + [5] * 4, [1, 2, 3, 4, 6, 7, 8, 9]])
    pairs = role_pairs(as_graph(Data(torch.ones(10, 1), torch.cat([spokes, spokes.flip(0)], 1))))
    assert [0, 5] in pairs.T.tolist() and (pairs[1, pairs[0] % 5 > 0] % 5 > 0).all()
