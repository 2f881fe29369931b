"""Saving, loading and reporting a run, at two sizes to show that they grow linearly.

The larger has 1,000,000 nodes with string ids and 16 features, and 10,000,000 columns of edges.
"""

from dataclasses import replace

import pyarrow as pa
import pytest
import torch

import fastgda
from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph


@pytest.fixture(scope="module", params=[100_000, 1_000_000])
def result(request):
    """A small GraphCTA run, blown up: ΔX in full, and 5% of the edges removed and 1% added."""
    source, target = fastgda.datasets.shifted_pair(2000, num_features=16, num_classes=2)
    small = fastgda.adapt(
        fastgda.pretrain(source, "gcn", epochs=20), target, fastgda.GraphCTA(guard=False)
    )
    n, draws = request.param, torch.Generator().manual_seed(0)
    x, factor = torch.randn(2, n, 16, generator=draws)
    before, after = (torch.randn(n, 2, generator=draws).softmax(1) for _ in range(2))
    edges, added = (torch.randint(n, (2, m), generator=draws) for m in (10 * n, n // 10))
    return replace(
        small,
        probabilities=after,
        probabilities_before=before,
        node_ids=pa.array([f"acct{i:07d}" for i in range(n)]),
        original=Graph(x.clone(), edges),
        edits=GraphEdits(factor.clone(), removed=torch.arange(0, 10 * n, 20), added=added),
        report=replace(small.report, nodes=n, edges=10 * n),
    )


def test_save(benchmark, result, tmp_path):
    benchmark.group = "save"
    result.save(tmp_path)
    assert torch.equal(fastgda.load(tmp_path).graph.edge_index, result.graph.edge_index)
    benchmark.pedantic(result.save, [tmp_path], {"overwrite": True}, rounds=3)


def test_load(benchmark, result, tmp_path):
    benchmark.group = "load"
    result.save(tmp_path)
    loaded = fastgda.load(tmp_path)
    assert loaded.node_ids == result.node_ids and torch.equal(loaded.graph.x, result.graph.x)
    benchmark.pedantic(fastgda.load, [tmp_path], rounds=3)


def test_report(benchmark, result, tmp_path):
    benchmark.group = "report"
    result.write_report(page := tmp_path / "report.html")
    most = (result.probabilities - result.probabilities_before)[:, 0].abs().argmax()
    assert f"acct{most:07d}" in page.read_text(encoding="utf-8") and page.stat().st_size < 100_000
    benchmark.pedantic(result.write_report, [page], {"overwrite": True}, rounds=3)
