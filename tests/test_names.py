"""Ids, feature names and class names, from the graph through `pretrain` and `adapt`."""

import pytest
import torch
from torch_geometric.data import Data

import fastgda
from fastgda.io import read_graph
from tests.examples import MODELS, messy_graph
from tests.jobs import CLASSES, FEATURES, adapt_briefly, assert_same_result, tables, trained_job


@pytest.fixture(scope="module")
def job():
    return trained_job()


def changed(graph, **changes):
    return Data(**graph.to_dict() | changes)


def reversed_columns(graph):
    names = [name.upper() for name in ["extra", *reversed(FEATURES)]]
    return changed(graph, x=torch.cat([graph.x, graph.x[:, :1]], 1).flip(1), feature_names=names)


@pytest.mark.parametrize("method", ["auto", "gmmda"])
def test_columns_are_matched_by_name(job, method):
    model, *graphs = job
    shuffled = list(map(reversed_columns, graphs))
    result = adapt_briefly(model, *shuffled, method)
    assert_same_result(result, adapt_briefly(*job, method))
    assert (result.feature_names, result.class_names) == (FEATURES, CLASSES)
    assert shuffled[1].feature_names[0] == "EXTRA" and shuffled[1].x.shape[1] == len(FEATURES) + 1


def test_predict_matches_columns_for_an_adapted_model_too(job):
    model, target = adapt_briefly(*job, "auto").model, job[2]
    shuffled = reversed_columns(target)
    for graph in shuffled, changed(shuffled, x=shuffled.x.to_sparse_csr()):
        torch.testing.assert_close(fastgda.predict(model, graph), fastgda.predict(model, target))


def test_columns_without_names_match_by_position(job):
    model, _, target = job
    expected = fastgda.predict(model, target)
    for graph in Data(target.x, target.edge_index), read_graph(target.x, target.edge_index):
        assert torch.equal(fastgda.predict(model, graph), expected)
    numbered = fastgda.pretrain(changed(read_graph(target.x[:, :5]), y=target.y), epochs=1)
    with pytest.raises(ValueError, match="width"):
        fastgda.predict(numbered, read_graph(target.x))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"feature_names": ["years", *FEATURES[1:]]}, "one feature for each of 'age'"),
        ({"feature_names": FEATURES[1:]}, "23 feature_names for 24 columns"),
        ({"node_ids": ["a"]}, "1 node_ids for 300 nodes"),
        ({"node_ids": ["a", 1] * 150}, "all integers or all strings"),
    ],
)
def test_names_that_do_not_fit_are_refused(job, changes, cause):
    with pytest.raises(ValueError, match=cause):
        fastgda.adapt(job[0], changed(job[2], **changes), callback=pytest.fail)


def test_a_source_with_other_classes_is_refused(job):
    model, source, target = job
    with pytest.raises(ValueError, match="not the model's"):
        adapt_briefly(model, changed(source, class_names=CLASSES[::-1]), target, "gmmda")


def test_a_users_model_may_be_given_names():
    model = MODELS["GCN"]()
    result = fastgda.adapt(model, messy_graph())
    assert result.class_names == ["0", "1", "2"] and result.node_ids.to_pylist() == list(range(90))
    assert not hasattr(model, "class_names")
    model.class_names = CLASSES
    assert fastgda.adapt(model, messy_graph()).class_names == CLASSES
    model.class_names = CLASSES[1:]
    with pytest.raises(ValueError, match="2 class names"):
        fastgda.adapt(model, messy_graph())


def test_labels_can_be_required_or_passed_over(job):
    nodes, _ = tables(job[2])
    assert read_graph(nodes, feature_names=FEATURES, labelled=True).class_names == CLASSES
    with pytest.raises(ValueError, match="set label_column"):
        read_graph(nodes.drop(columns="label"), labelled=True)
    for table in nodes.rename(columns={"label": "verdict"}), nodes.drop(columns="label"):
        graph = read_graph(table, label_column="verdict", class_names=["a"], labelled=False)
        assert graph.y is None and graph.feature_names == FEATURES
