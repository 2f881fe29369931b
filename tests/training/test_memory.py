import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch_geometric.data import Data

import fastgda
from fastgda.methods.registry import METHODS
from fastgda.models.backbones import Backbone
from fastgda.models.network import Network
from fastgda.training import memory, plan
from fastgda_kernels.backends import force
from tests.examples import CLASSES, MODELS, WIDTH, as_graph

CPU = torch.device("cpu")


def peak_of_tensors(call):
    """By torch's own record of each allocation and release."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        call()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("kind", ["gcn", "mlp", "ResGatedGraphConv"])
def test_a_job_that_fits_runs_and_one_far_too_large_does_not(name, kind):
    source, target = fastgda.datasets.shifted_pair(3000, num_features=WIDTH, num_classes=CLASSES)
    model = MODELS[kind]() if kind in MODELS else Backbone(kind, WIDTH, CLASSES, 64, 1)
    method = METHODS[name](rounds=1)
    call = partial(
        fastgda.adapt, model, target, method, source=source if method.needs_source else None
    )
    peak = peak_of_tensors(call) / 2**30
    call(memory_limit=peak)
    with pytest.raises(MemoryError, match=r"at least \d+ MiB .* allowed; use more memory"):
        call(memory_limit=peak / 60, callback=pytest.fail)


@pytest.mark.parametrize("name", ["auto", "graphcta", "gmmda"])
def test_a_short_budget_chooses_batches_and_they_keep_within_it(name):
    source, target = fastgda.datasets.shifted_pair(40_000, num_features=WIDTH, num_classes=CLASSES)
    model, method = Backbone("gcn", WIDTH, CLASSES, 256), METHODS[name](rounds=1)
    method = replace(method, steps=1) if name == "gmmda" else method
    plans, given = [], {"source": source} if method.needs_source else {}

    def peak(limit):
        call = partial(fastgda.adapt, model, target, method, memory_limit=limit, **given)
        return peak_of_tensors(lambda: plans.append(call().report.plan)) / 2**30

    with force("plain"):  # whose allocations torch records, unlike the CPU kernels'
        limit = peak(math.inf) / 2
        assert peak(limit) < limit
    assert plans[0] == "whole-graph steps" and plans[1].startswith("mini-batches")


def test_the_memory_at_hand_decides_by_default(monkeypatch):
    monkeypatch.setattr(plan, "memory_at_hand", lambda device: 2**20)
    graph = Data(torch.randn(20_000, 4), y=torch.arange(20_000) % 2)
    with pytest.raises(MemoryError, match=r"20,000 nodes .* 1 MiB is free"):
        fastgda.pretrain(graph, callback=pytest.fail)
    model = fastgda.pretrain(graph, epochs=1, memory_limit=math.inf)
    with pytest.raises(MemoryError, match="1 MiB is free"):
        fastgda.adapt(model, graph, callback=pytest.fail)


def test_the_whole_elliptic_graph_is_admitted_in_3_gib():
    x = torch.ones(1, 165).expand(203_769, 165)
    graph = as_graph(Data(x, torch.randint(len(x), (2, 234_355))))
    network = Network(Backbone("gcn", 165, 2), graph)
    for name, method in METHODS.items():
        assert (
            plan.plan(plan.Job(name, True, False, method.cost), network, [graph], 2.0, None) is None
        )


@pytest.mark.parametrize(
    ("line", "mount", "files", "cache"),
    [
        ("0::/pod/job", "", ("memory.max", "memory.current"), "inactive_file"),
        (
            "4:memory:/pod/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_inactive_file",
        ),
    ],
)
def test_limits_of_control_groups_and_their_parents(tmp_path, line, mount, files, cache):
    (tmp_path / "cgroup").write_text(f"3:cpuset:/\n{line}\n")
    for group, values in {"": (5000, 900), "pod": (1000, 800), "pod/job": ("max", 700)}.items():
        (folder := tmp_path / mount / group).mkdir(exist_ok=True)
        (folder / "memory.stat").write_text(f"anon 500\n{cache} 100\n")
        for name, value in zip(files, values, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert list(memory._cgroup_rooms(tmp_path / "cgroup", tmp_path)) == [300, 4200]
    assert memory.memory_at_hand(CPU) > 0
