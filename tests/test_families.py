"""Edge features and types, several kinds of node, whole graphs, several labels and bare scores."""

import copy

import pytest
import torch
from torch_geometric.data import HeteroData

import fastgda
from fastgda.methods.decision import Decision
from fastgda.methods.judge import Judge
from tests.examples import CLASSES
from tests.families import BY_NODE, FAMILIES, molecules, rich_graph
from tests.jobs import assert_same_tensors
from tests.oracles.compare import assert_near
from tests.test_adapt import BOLD


@pytest.fixture
def trusting(monkeypatch):
    """Every proposal gets half the weight, as these untrained models would earn none."""
    real = Judge._weigh

    def weigh(*arguments):
        real(*arguments)
        return Decision("proposal", True, "", {"weight": 0.5})

    monkeypatch.setattr(Judge, "_weigh", weigh)


def probabilities(logits, result):
    return logits.sigmoid() if result.report.is_multilabel else logits.softmax(1)


def assert_contracts(name, method, folder, **options):
    family = FAMILIES[name]
    model, graph = family.make().eval(), family.graph()
    weights, fields = copy.deepcopy(model.state_dict()), graph.clone().to_dict()
    state = torch.get_rng_state()
    result = fastgda.adapt(model, graph, method, **family.options, **options)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_tensors([dict(model.state_dict()), graph.to_dict()], [dict(weights), fields])
    assert_near(result.probabilities_before, family.own(model, graph))
    assert_near(fastgda.predict(model, graph, **family.options), family.own(model, graph))
    assert not torch.allclose(result.probabilities, result.probabilities_before)
    assert_near(probabilities(result.model(result.graph), result), result.probabilities, 2e-4)
    assert_near(fastgda.predict(result.model, result.graph), result.probabilities, 2e-4)
    assert len(fastgda.predict(result.model, family.graph(50))) == 50

    result.save(folder / "run", scores=folder / "scores.csv", report=folder / "report.html")
    loaded = fastgda.load(folder / "run", family.make())
    assert loaded.report == result.report and loaded.node_ids == result.node_ids
    assert_same_tensors(*(each.model(each.graph) for each in (loaded, result)))
    return result, graph


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_method(name, trusting, tmp_path):
    result, graph = assert_contracts(name, "auto", tmp_path)
    again = fastgda.adapt(result.model, graph)
    assert torch.equal(again.probabilities, result.probabilities)


@pytest.mark.parametrize("name", BY_NODE)
def test_graphcta(name, tmp_path):
    result, _ = assert_contracts(name, BOLD, tmp_path)
    flips = name in (
        "own fields",
        "category codes",
        "GINE",
        "GATv2",
        "TransformerConv",
        "RGCN",
        "Lightning",
    )
    assert (
        len(result.edits.removed) if flips else "Edges are not adapted" in result.report.notes[-1]
    )


@pytest.mark.parametrize("name", ["GINE", "RGCN", "to_hetero", "HGT"])
def test_gmmda(name, tmp_path):
    method = fastgda.GMMDA(rounds=1, steps=2)
    assert_contracts(name, method, tmp_path, source=FAMILIES[name].graph(90))


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("GINE", ["x", "edge_index", "edge_attr"]),
        ("RGCN", ["x", "edge_index", "edge_type"]),
        ("HGT", ["x_dict", "edge_index_dict"]),
        ("pooled GIN", ["x", "edge_index", "batch"]),
    ],
)
def test_the_result_takes_the_models_own_arguments(name, fields, trusting):
    graph = FAMILIES[name].graph()
    result = fastgda.adapt(FAMILIES[name].make(), graph)
    x, edge_index, *rest = (getattr(graph, each) for each in fields)
    assert_near(result.model(x, edge_index, *rest).softmax(1), result.probabilities)
    named = dict(zip(fields[2:], rest, strict=True))
    assert_near(result.model(x, edge_index, **named).softmax(1), result.probabilities)


@pytest.mark.parametrize("name", ["GINE", "own fields", "to_hetero"])
def test_an_outlier_is_left_out_with_its_fields(name, trusting):
    family = FAMILIES[name]
    model, graph = family.make().eval(), family.graph()
    (graph["account"] if isinstance(graph, HeteroData) else graph).x[3] *= 1e4
    result = fastgda.adapt(model, graph, **family.options)
    assert "1 dormant or outlying" in result.report.notes[-1]
    assert_near(result.probabilities_before, family.own(model, graph), 1e-3)


@pytest.mark.parametrize("name", ["GINE", "HGT", "pooled GIN"])
def test_a_profile(name):
    model, source = FAMILIES[name].make().eval(), FAMILIES[name].graph()
    own = FAMILIES[name].own(model, source).argmax(1)
    (source["account"] if isinstance(source, HeteroData) else source).y = own
    profile = fastgda.profile(model, source, mask=torch.arange(len(own)) % 2 == 0)
    assert profile.accuracy == 1 and profile.temperature < 1
    assert fastgda.adapt(model, source, profile=profile).report.decisions[-1].name == "calibration"


def test_a_list_of_graphs_is_a_batch():
    model, batch = FAMILIES["pooled GIN"].make(), molecules()
    result = fastgda.adapt(model, batch.to_data_list())
    assert torch.equal(result.probabilities, fastgda.adapt(model, batch).probabilities)
    assert result.probabilities.shape == (120, CLASSES) and "on 120 graphs" in str(result)
    assert result.hops is None


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("to_hetero", {}, "set node_type to the type that is scored: 'account', 'device'"),
        ("HGT", {"node_type": "user"}, "one of account, device"),
        ("GINE", {"batch_size": 10}, "reads edge_attr needs the whole graph"),
        ("pooled GIN", {"method": "graphcta"}, "classifies whole graphs"),
        ("multi-label", {"method": "graphcta"}, "independent labels"),
        ("GINE", {"output": "scores"}, "output must be one of"),
    ],
)
def test_what_cannot_apply_is_refused(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        fastgda.adapt(FAMILIES[name].make(), FAMILIES[name].graph(), **options)


def test_several_labels_are_scored_and_written_one_by_one(tmp_path):
    from sklearn.metrics import average_precision_score

    model, graph = FAMILIES["multi-label"].make(), rich_graph()
    result, labels = fastgda.adapt(model, graph), torch.randint(2, (120, CLASSES))
    expected = average_precision_score(labels, result.probabilities)
    assert fastgda.evaluate(result, labels).after.auprc == pytest.approx(expected)
    assert torch.equal(result.predictions, (result.probabilities > 0.5).long())
    scores = torch.tensor([[0.9, 0.1, 0.6], [0.1, 0.2, 0.3]])
    fastgda.io.write_scores(tmp_path / "s.csv", [1, 2], scores, "abc", multilabel=True)
    assert [line.split(",")[1] for line in (tmp_path / "s.csv").read_text().split()][1:] == [
        '"a|c"',
        '""',
    ]
