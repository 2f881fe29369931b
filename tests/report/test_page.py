import math
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import torch
from sklearn.calibration import calibration_curve
from torch_geometric.data import Data

import fastgda
from fastgda.methods.decision import Decision
from fastgda.record import Sample
from fastgda.report import changes, charts
from fastgda.training.round import Round
from tests.examples import MODELS, WIDTH, messy_graph
from tests.jobs import pretrained, trained_job

BOLD = fastgda.GraphCTA(rounds=3, edge_rate=0.3, guard=False)
NAMES = ["<script>document.title='ran'</script>", "=1+1", "\"'><img src=x>{{ 7 * 7 }}\x1b[2J"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def result():
    """With markup in every text that a user can supply."""
    torch.manual_seed(0)
    graph, model = messy_graph(), MODELS["GCN"]()
    graph.node_ids, model.class_names = [f"{NAMES[i % 3]} {i}" for i in range(90)], NAMES
    result = fastgda.adapt(model, graph, BOLD)
    decision = Decision(NAMES[0], True, NAMES[2], {NAMES[0]: 1.0})
    report = replace(result.report, decisions=(decision,), notes=NAMES, settings={"a": NAMES[0]})
    return replace(result, report=report)


def page(result, folder, labels=None):
    result.write_report(folder / "report.html", labels)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_users_text_stays_text_and_nothing_is_fetched(result, tmp_path):
    for html in result._repr_html_(), page(result, tmp_path):
        parsed = Parsed(html)
        assert set(NAMES) <= set(parsed.texts)
        assert not {"script", "img", "link", "iframe"} & set(parsed.tags)
        assert not {"src", "href"} & parsed.attributes and not re.search(r"url\(|@import", html)
    assert changes.changed_nodes(result)[0].id in parsed.texts
    assert "\x1b" not in str(replace(result.report, decisions=(), notes=()))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page_and_runs_nothing(result, tmp_path):
    page(result, tmp_path)
    url = (tmp_path / "report.html").as_uri()
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path / 'profile'}", url]
    parsed = Parsed(subprocess.check_output(command, text=True, timeout=60))
    assert f"{result.report.headline}." in parsed.texts and NAMES[0] in parsed.texts
    assert parsed.tags.count("svg") == 4 and "script" not in parsed.tags


def test_the_most_changed_nodes_and_edges(result):
    ids = result.node_ids.to_pylist()
    rows = zip(ids, result.probabilities, result.probabilities_before, strict=True)
    moved = {name: float(torch.dist(after, before, 1)) for name, after, before in rows}
    nodes = changes.changed_nodes(result)
    assert [node.id for node in nodes] == sorted(ids, key=moved.get, reverse=True)[:12]
    assert nodes[0].after.label == result.predictions[ids.index(nodes[0].id)]

    old, new = (
        {frozenset((ids[i], ids[j])) for i, j in graph.edge_index.T.tolist()}
        for graph in (result.original, result.graph)
    )
    listed = {
        frozenset((e.source.id, e.target.id)): e.change for e in changes.changed_edges(result)
    }
    largest = sorted(old ^ new, key=lambda pair: -sum(map(moved.get, pair)))[:12]
    assert largest and listed == {pair: "added" if pair in new else "removed" for pair in largest}


def test_the_map_has_a_fixed_size_and_ignores_a_rotation():
    z = torch.randn(4000, 8) * torch.tensor([5, 3, 1, 1, 1, 1, 1, 1])
    nodes = Sample.choose(len(z))
    sample = Sample.of(nodes, z[nodes], z[nodes] @ torch.linalg.qr(torch.randn(8, 8)).Q)
    before, after = sample.maps()
    assert before.shape == (1500, 2) and torch.equal(sample.before, z[sample.nodes])
    torch.testing.assert_close(before, after, atol=1e-4, rtol=0)
    assert torch.corrcoef(torch.stack([before[:, 0], sample.before[:, 0]]))[0, 1].abs() > 0.85


def test_curves_are_split_by_stage_and_skip_what_is_not_finite():
    values = {1: 3.0, 2: math.nan, 3: 1.0}
    history = [Round("fit", n, 9, {"loss": v}) for n, v in values.items()]
    first, second = charts.curves([*history, Round("fit", 1, 9, {"loss": 2.0, "gap": math.inf})])
    assert (first.points, first.low, first.high) == ("0.0,0.0 100.0,100.0 100.0,100.0", 1, 3)
    assert (second.last, second.rounds) == (2, 1)


def title(result, folder, labels=None):
    result.write_report(folder / "report.html", labels, overwrite=True)
    return re.search("<h1>(.*)</h1>", (folder / "report.html").read_text(encoding="utf-8"))[1]


def test_the_page_opens_with_what_the_labels_show(tmp_path):
    model, _, target = pretrained(num_nodes=2000)
    result = fastgda.adapt(model, target)
    assert title(result, tmp_path) == "The scores were adjusted, and no labels confirm it"
    assert title(result, tmp_path, target.y) == "Adaptation improved the scores"
    old = result.probabilities_before.argmax(1)
    assert title(result, tmp_path, old) == "Adaptation made the scores worse"
    few = torch.where(torch.arange(2000) < 5, target.y, -1)
    assert "no labels confirm" in title(result, tmp_path, few)


def test_an_unchanged_run_shows_no_empty_panels(tmp_path):
    result = fastgda.adapt(torch.rand(50, 2).softmax(1), Data(num_nodes=50))
    html = page(result, tmp_path)
    assert "<h1>The scores were left as they were" in html and "cannot be estimated" in html
    assert re.findall("<h2>(.*)</h2>", html) == [
        "Predicted classes",
        "What was decided",
        "How it ran",
    ]


def test_a_rare_class_leads_with_average_precision(tmp_path):
    shares = [0.9, 0.1]
    model, _, target = pretrained(num_nodes=2000, num_classes=2, class_shares=(tuple(shares),) * 2)
    result = fastgda.adapt(model, target, threshold=0.7)
    html = page(result, tmp_path, target.y)
    assert "<li>Average precision" in html and str(result.crossings()) in html


def test_reliability_matches_scikit_learn():
    claimed = torch.rand(3000)
    happened = torch.rand(3000) < claimed**2
    bins = charts.reliability(claimed, happened, torch.ones(3000).double())
    found, mean = calibration_curve(happened, claimed, n_bins=10)
    assert [*zip(*bins, strict=True)] == [pytest.approx(mean), pytest.approx(found)]


def test_cautions():
    model, _, target = trained_job()
    report = fastgda.adapt(model, target).report
    calm = replace(report, predictions_changed=0, shares_after=report.shares_before)
    assert not calm.cautions and "keep their class, but probabilities moved" in str(calm)
    assert "All 300 predictions stay" in str(replace(calm, largest_move=0))

    collapsed = replace(calm, predictions_changed=200, shares_after=(0.0, 0.0, 1.0))
    for words in "More than a third", "Every node is predicted as 'ok'", "'fraud' went from":
        assert words in str(collapsed)


@pytest.mark.parametrize("method", ["auto", BOLD], ids=["auto", "graphcta"])
@pytest.mark.parametrize(
    "graph", [lambda: messy_graph(1), lambda: Data(torch.zeros(50, WIDTH)), messy_graph]
)
@pytest.mark.parametrize("classes", [1, 60])
def test_awkward_runs_have_a_page(graph, classes, method, tmp_path):
    result = fastgda.adapt(torch.nn.Linear(WIDTH, classes), graph(), method)
    assert not re.search(r"\b(nan|inf)\b", page(result, tmp_path))
    assert len(str(result).splitlines()) < 30
    with pytest.raises(FileExistsError):
        result.write_report(tmp_path / "report.html")
