"""The model's own answer on the user's own graph, or a refusal with the remedy."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Batch, Data

import fastgda
from tests.examples import CLASSES, MODELS, WIDTH, messy_graph
from tests.families import FAMILIES, rich_graph
from tests.oracles.compare import assert_near
from tests.test_adapt import BOLD


def module(forward, **layers):
    """A model with this `forward`, and by default a weighted convolution and a head."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    layers = layers or {"conv": pyg.GCNConv(WIDTH, 8), "head": nn.Linear(8, CLASSES)}
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def assert_own(model, graph, logits, **options):
    result = fastgda.adapt(model, graph, **options)
    assert_near(result.probabilities_before, logits.softmax(1))
    return result


def test_annotations_for_type_checkers_are_left_unread():
    def forward(self, x: Features, edge_index: Edges):  # noqa: F821
        return self.head(self.conv(x, edge_index))

    model, graph = module(forward), messy_graph()
    assert_own(model, graph, model(graph.x, graph.edge_index))


WRAPPERS = {
    "args": lambda net: module(lambda self, *args: self.net(*args), net=net),
    "both": lambda net: module(lambda self, *a, **k: self.net(*a, **k), net=net),
    "keywords": lambda net: module(lambda self, x, edges, **k: self.net(x, edges, **k), net=net),
    "DataParallel": nn.DataParallel,
    "Sequential": lambda net: pyg.Sequential("x, ei, w", [(net, "x, ei, w -> x")]),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_passes_the_weights_on(name):
    net, graph = MODELS["GCN"]().eval(), messy_graph(weighted=True)
    graph.train_mask = torch.ones(90, dtype=torch.bool)
    assert_own(WRAPPERS[name](net), graph, net(graph.x, graph.edge_index, graph.edge_weight))


def test_the_batch_vector_reaches_the_model():
    def forward(self, data):
        return self.head(self.norm(self.conv(data.x, data.edge_index), data.batch))

    model = module(forward, conv=pyg.GCNConv(WIDTH, 8), norm=pyg.GraphNorm(8), head=nn.Linear(8, 3))
    graph = Batch.from_data_list(
        [Data(messy_graph().x + i, messy_graph().edge_index) for i in range(3)]
    )
    assert assert_own(model, graph, model(graph)).hops is None


def test_a_field_that_is_seldom_set_is_not_dropped():
    def forward(self, data):
        return self.head(self.conv(data.x, data.edge_index)) * (1 + 9 * getattr(data, "flag", 0))

    model, graph = module(forward), messy_graph(2000)
    graph.flag = torch.zeros(2000, 1).index_fill(0, torch.tensor(7), 1)
    assert_own(model, graph, model(graph))


def test_labels_never_reach_the_model():
    model = module(
        lambda self, data: self.head(self.conv(data.x, data.edge_index)) + data.y[:, None]
    )
    with pytest.raises(ValueError, match=r"model\(graph\) failed"):
        fastgda.adapt(model, rich_graph())


def test_an_argument_in_doubt_is_refused_until_the_call_is_stated(tmp_path):
    def make():
        return module(
            lambda self, x, edge_index, extra=None: self.conv(x, edge_index, extra),
            conv=pyg.GATv2Conv(WIDTH, 3, edge_dim=4),
        )

    def call(model, graph):
        return model(graph.x, graph.edge_index, graph.edge_attr)

    model, graph = make(), rich_graph()
    with pytest.raises(
        ValueError, match=r"argument extra may be meant for the graph's edge_attr.*call="
    ):
        fastgda.adapt(model, graph)
    result = assert_own(model, graph, call(model, graph), call=call, method=BOLD)
    result.save(tmp_path / "run")
    loaded = fastgda.load(tmp_path / "run", make(), call=call)
    assert_near(fastgda.predict(loaded.model, loaded.graph), result.probabilities)
    with pytest.raises(ValueError, match="adapted with call="):
        fastgda.predict(fastgda.load_model(tmp_path / "run", make()), graph)


@pytest.mark.parametrize("field", ["amount", "edge_attr"])
def test_weights_under_another_name_are_not_passed_over(field):
    needy = module(lambda self, x, edge_index, w: self.head(self.conv(x, edge_index, w)))
    graph = messy_graph(weighted=True)
    graph[field] = graph.pop("edge_weight")
    for model in [MODELS["GCN"](), needy][: 2 if field == "amount" else 1]:
        with pytest.raises(ValueError, match=f"may be meant for the graph's {field}"):
            fastgda.predict(model, graph)


def test_fields_that_cannot_be_meant_do_not_stop_a_job():
    model, graph = MODELS["GCN"]().eval(), rich_graph()
    graph.edge_time = torch.rand(graph.num_edges)
    assert_own(model, graph, model(graph.x, graph.edge_index))


def test_a_graph_gets_no_field_that_it_lacked():
    model = module(lambda self, g: self.head(self.conv(g.x, g.edge_index, g.edge_attr)))
    assert_own(model, graph := messy_graph(weighted=True), model(graph))


def test_doubles_that_the_model_narrows_itself():
    model = module(lambda self, x, ei: self.head(self.conv((x - 1.7e9).float(), ei)))
    graph = messy_graph()
    graph.x = graph.x.double() + 1.7e9
    result = assert_own(model, graph, model(graph.x, graph.edge_index))
    assert_near(fastgda.predict(result.model, graph), result.probabilities)


def test_a_missing_field_is_named():
    with pytest.raises(ValueError, match="no field called 'edge_type'"):
        fastgda.adapt(FAMILIES["RGCN"].make(), messy_graph())


@pytest.mark.parametrize(
    "pack",
    [
        lambda z, h: (z, h),
        lambda z, h: [h, z, z.argmax(1), z.sum()],
        lambda z, h: (z, z.softmax(1)),
        lambda z, h: {"other": z.flip(1), "logits": z},
    ],
)
def test_the_scores_are_found_in_tuples_and_dictionaries(pack):
    model = module(lambda self, x, ei: pack(self.head(h := self.conv(x, ei).relu()), h))
    graph = messy_graph()
    assert_own(model, graph, model.head(model.conv(graph.x, graph.edge_index).relu()))


@pytest.mark.parametrize(
    "forward", [lambda self, x: (self.a(x), self.b(x)), lambda self, x: (z := self.a(x), self.c(z))]
)
def test_two_heads_are_refused(forward):
    model = module(forward, a=nn.Linear(WIDTH, 3), b=nn.Linear(WIDTH, 5), c=nn.Linear(3, 1))
    with pytest.raises(ValueError, match=r"several tensors.*\[0\], \[1\].*call="):
        fastgda.adapt(model, messy_graph())


def test_output_states_what_the_scores_are():
    linear, graph = nn.Linear(WIDTH, 4), messy_graph()
    logits = linear(graph.x)
    assert_near(fastgda.predict(linear, graph, output="multilabel"), logits.sigmoid())
    squashed = nn.Sequential(linear, nn.Sigmoid())
    assert_near(fastgda.predict(squashed, graph, output="logits"), logits.sigmoid().softmax(1))
    with pytest.raises(ValueError, match="sum to 1"):
        fastgda.predict(squashed, graph, output="probabilities")
    detached = module(lambda self, x: self.net(x).detach(), net=squashed)
    with pytest.raises(ValueError, match="set output to multilabel"):
        fastgda.predict(detached, graph)


def test_one_class_does_not_become_two():
    graph = messy_graph()
    for last in nn.Softmax(1), nn.LogSoftmax(1):
        with pytest.raises(ValueError, match="one class"):
            fastgda.adapt(nn.Sequential(nn.Linear(WIDTH, 1), last), graph)
    assert fastgda.predict(nn.Linear(WIDTH, 1), graph, output="multilabel").shape == (90, 1)
    with pytest.raises(ValueError, match="one class"):
        fastgda.pretrain(Data(graph.x, y=torch.zeros(90, dtype=torch.long)))


def test_a_model_with_a_row_for_each_node_is_run_whole():
    layers = {"rows": nn.Embedding(200, 8), "conv": pyg.GCNConv(8, CLASSES)}
    model = module(lambda self, data: self.conv(self.rows.weight, data.edge_index), **layers)
    for graph in messy_graph(200), Data(edge_index=messy_graph(200).edge_index, num_nodes=200):
        assert assert_own(model, graph, model(graph)).hops is None
        with pytest.raises(ValueError, match="graphcta cannot apply"):
            fastgda.adapt(model, graph, "graphcta")


def test_codes_too_large_for_real_numbers():
    model = module(lambda self, x: self.codes(x % 7), codes=nn.EmbeddingBag(7, CLASSES))
    graph = Data(torch.randint(2**40, (90, 2)))
    result = assert_own(model, graph, model(graph.x))
    assert_near(fastgda.predict(result.model, graph), result.probabilities)


def test_graphcta_removes_edges_with_their_features_and_adds_none():
    def forward(self, x, edge_index, edge_attr, edge_weight):
        return self.head(self.conv(x, edge_index, edge_weight * edge_attr[:, 0].exp()))

    graph = rich_graph()
    graph.edge_attr[graph.edge_index[0] == graph.edge_index[1]] = 0
    result = fastgda.adapt(
        module(forward), graph.update({"edge_weight": torch.ones(graph.num_edges)}), BOLD
    )
    assert result.report.edges_removed and not result.report.edges_added
    assert "No edge is added" in result.report.notes[0]
    assert_near(result.model(result.graph).softmax(1), result.probabilities)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_weights_of_a_wrapped_model(prefix, tmp_path):
    weights = MODELS["GCN"]().state_dict()
    torch.save({prefix + name: each for name, each in weights.items()}, tmp_path / "w.pt")
    loaded = fastgda.load_model(tmp_path / "w.pt", MODELS["GCN"]())
    torch.testing.assert_close(loaded.state_dict(), weights)


def test_the_report_says_how_each_layer_ran():
    layers = {"a": pyg.GCNConv(WIDTH, 8), "b": pyg.GCNConv(8, 8), "c": pyg.TAGConv(8, CLASSES)}
    model = module(lambda self, x, ei: self.c(self.b(self.a(x, ei), ei.flip(0)), ei), **layers)
    fast, slow = (fastgda.adapt(model, graph := messy_graph(), fast=each) for each in (True, False))
    assert fast.report.layers == {
        "a (GCNConv)": "fast",
        "b (GCNConv)": "it is given one relation's edges, or edges that the model made",
        "c (TAGConv)": "there is no fast form of its class",
    }
    assert "'a (GCNConv)', 'b (GCNConv)' ran as written: it is turned off" in str(slow)
    assert_near(slow.probabilities_before, model(graph.x, graph.edge_index).softmax(1))
