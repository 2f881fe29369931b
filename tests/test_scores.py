"""No model at all: probabilities, or an estimator."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from torch_geometric.data import Data, HeteroData

import fastgda
from fastgda.graph.checks import unread_graph
from fastgda.graph.relations import Relations
from tests.families import typed_graph
from tests.jobs import gain
from tests.oracles.compare import assert_near


def noisy_scores(y, classes=3):
    return (torch.randn(len(y), classes) + torch.nn.functional.one_hot(y, classes)).softmax(1)


def pair(homophily=0.9, nodes=1500):
    return fastgda.datasets.shifted_pair(
        nodes, num_features=6, num_classes=3, homophily=(homophily, homophily)
    )


def test_edges_count_as_far_as_they_carry_the_class():
    carried, random = pair()[1], pair(1 / 3)[1]
    assert gain(fastgda.adapt(noisy_scores(carried.y), carried), carried) > 0.1
    assert gain(fastgda.adapt(noisy_scores(random.y), random), random) > -0.01


def test_the_correction_applies_to_tomorrows_scores(tmp_path):
    today, tomorrow = pair()[1], pair(nodes=900)[1]
    scores = noisy_scores(today.y)
    frame = pd.DataFrame(scores.numpy(), columns=["p_a", "p_b", "p_c"])
    result = fastgda.adapt(frame, Data(edge_index=today.edge_index))
    assert result.class_names == ["a", "b", "c"] and result.hops == 2
    assert_near(result.probabilities_before, scores)
    result.save(tmp_path / "run")
    result = fastgda.load(tmp_path / "run")
    assert_near(result.correct(scores, today), result.probabilities)
    scores = noisy_scores(tomorrow.y)
    before, after = (
        (p.argmax(1) == tomorrow.y).float().mean()
        for p in (scores, result.correct(scores, tomorrow))
    )
    assert after > before + 0.1
    with pytest.raises(ValueError, match="2 classes, and the model 3"):
        result.correct(scores[:, 0], tomorrow)


def test_a_frame_is_matched_by_its_names(tmp_path):
    graph = pair()[1]
    graph.node_ids = [f"n{i}" for i in range(1500)]
    frame = pd.DataFrame(noisy_scores(graph.y).numpy(), graph.node_ids, list("abc"))
    result = fastgda.adapt(frame[::-1], graph)
    assert_near(result.probabilities_before, torch.tensor(frame.to_numpy()))
    assert_near(result.correct(frame[list("cab")], graph), result.probabilities)
    with pytest.raises(ValueError, match="index of the scores"):
        fastgda.adapt(frame.rename(index=str.upper), graph)
    fastgda.adapt(frame, graph, output="multilabel").save(tmp_path)
    assert fastgda.load(tmp_path).class_names == list("abc")


def test_trees_get_sparse_features_as_they_are():
    xgboost, graph = pytest.importorskip("xgboost"), pair()[1]
    x = sparse.csr_matrix(graph.x.relu().numpy())
    model = xgboost.XGBClassifier(n_estimators=5).fit(x, graph.y.numpy())
    graph.x = graph.x.relu().to_sparse_csr()
    result = fastgda.adapt(model, graph)
    assert_near(result.probabilities_before, torch.tensor(model.predict_proba(x)))
    assert_near(fastgda.predict(result.model, graph), result.probabilities)


def test_one_probability_for_each_node():
    graph = pair()[1]
    scores = noisy_scores(graph.y)[:, 0].double().numpy()
    assert_near(fastgda.adapt(scores, graph).probabilities_before[:, 1], torch.tensor(scores))


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (np.full((1500, 3), 0.1), "set output to multilabel"),
        (np.full((1500, 3), 2.0), "set output to logits"),
        (np.full(1500, np.nan), "node 0 are not finite"),
        (np.full(7, 0.5), "7 rows of scores for 1,500 nodes"),
    ],
)
def test_bad_scores(scores, cause):
    with pytest.raises(ValueError, match=cause):
        fastgda.adapt(scores, pair()[1])


def trees(library):
    if library == "sklearn":
        return HistGradientBoostingClassifier(max_iter=5)
    module = pytest.importorskip(library)
    return (
        module.XGBClassifier(n_estimators=5)
        if library == "xgboost"
        else module.LGBMClassifier(n_estimators=5, verbose=-1)
    )


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_an_estimator(library, tmp_path):
    (source, target), names = pair(), list("abcdef")
    target.x[::9, 0] = torch.nan  # trees take gaps as they are
    model = trees(library).fit(pd.DataFrame(source.x.numpy(), columns=names), source.y.numpy())
    own = torch.tensor(model.predict_proba(pd.DataFrame(target.x.numpy(), columns=names)))
    graph = Data(target.x.flip(1), target.edge_index, feature_names=names[::-1])
    result = fastgda.adapt(model, graph)
    assert_near(result.probabilities_before, own)
    assert gain(result, target) > 0.02
    result.save(tmp_path / "run")
    assert_near(
        fastgda.predict(fastgda.load_model(tmp_path / "run", model), graph), result.probabilities
    )
    assert_near(fastgda.load(tmp_path / "run").correct(own, graph), result.probabilities)


def test_evidence_travels_through_other_types_by_what_each_tells():
    y, graph = torch.arange(1500) % 3, HeteroData()
    for kind, ends in {
        "device": torch.arange(1500) % 150,
        "shop": torch.randint(150, (1500,)),
    }.items():
        graph["account", "uses", kind].edge_index = torch.stack([torch.arange(1500), ends])
        graph[kind].num_nodes = 150
    graph["account"].num_nodes = 1500
    result = fastgda.adapt(noisy_scores(y), graph)
    strengths = result.report.measures
    assert gain(result, Data(y=y)) > 0.1
    through_shops = strengths.get("strength_of_account uses shop and back", 0)
    assert strengths["strength_of_account uses device and back"] > 5 * through_shops


def test_a_paths_means_are_those_of_its_dense_matrix():
    graph = unread_graph(data := typed_graph(), "account")
    relations, scores = Relations(graph.edge_index, None, graph.fields, 120), torch.randn(120, 2)
    uses = torch.zeros(120, 40).index_put_(
        (*data["account", "device"].edge_index,), torch.tensor(1.0)
    )
    degree = uses.sum(1, True)
    walk = uses / degree.clamp(min=1) @ (uses / uses.sum(0).clamp(min=1)).T + (
        degree == 0
    ) * torch.eye(120)
    (path,) = (each for each in relations.paths() if each[1])
    assert_near(relations.mean(scores, path), walk @ scores)
    others = (walk - walk.diagonal().diag()) @ scores * degree / (degree + 1)
    assert_near(relations.mean_of_others(scores, path), others)


def test_scores_need_no_encoding_of_the_tables_features():
    table = pd.DataFrame({"id": range(40), "country": ["DE", "FR"] * 20})
    assert len(fastgda.adapt(torch.rand(40), fastgda.io.read_graph(table)).probabilities) == 40
