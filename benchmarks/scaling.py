"""The tables of docs/scaling.md: python -m benchmarks.scaling [sizes] [budgets] [ranks] [citation].

Each figure comes from a new process that maps a generated graph from build/graphs. Labels only
score the finished run.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

import fastgda
from benchmarks import runs
from benchmarks.markdown import header, line

GRAPHS = Path("build/graphs")
GENERATOR = {"num_features": 128}
SIZES = 50_000, 200_000, 500_000, 2_000_000, 5_000_000


def model_path():
    if not (path := GRAPHS / "model").exists():
        source = fastgda.datasets.shifted_pair(50_000, degree=10, **GENERATOR)[0]
        fastgda.save_model(fastgda.pretrain(source), path)
    return path


def with_hub(graph):
    """Node 0 is also joined to every tenth node."""
    spokes = torch.arange(1, graph.num_nodes, 10)
    edges = torch.stack([spokes, torch.zeros_like(spokes)])
    return torch.cat([graph.edge_index, edges, edges.flip(0)], 1)


def in_regions(graph):
    """Nodes are in 16 regions by number. 99% of the edges move one end to a node of the same class
    in the other end's region, so that degrees and homophily stay about the same."""
    generator, classes = torch.Generator().manual_seed(0), int(graph.y.max()) + 1
    one_way, back = graph.edge_index.chunk(2, 1)
    near, far = torch.cat([one_way[:, ::2], back[:, 1::2]], 1)
    region = torch.arange(graph.num_nodes) * 16 // graph.num_nodes
    groups, members = (region * classes + graph.y).sort()
    sizes, wanted = groups.bincount(), region[near] * classes + graph.y[far]
    draws = torch.randint(1 << 40, near.shape, generator=generator)
    moved = members[(sizes.cumsum(0) - sizes)[wanted] + draws // 100 % sizes[wanted]]
    edges = torch.stack([near, far.where(draws % 100 == 0, moved)])
    return torch.cat([edges, edges.flip(0)], 1)


EDGES = {"random": lambda graph: graph.edge_index, "hub": with_hub, "regions": in_regions}


def graph_path(nodes, degree=10, edges="random", side="target"):
    if not (path := GRAPHS / f"{side} {nodes} {degree} {edges}").exists():
        graph = fastgda.datasets.shifted_pair(nodes, degree=degree, **GENERATOR)[side == "target"]
        graph.edge_index = EDGES[edges](graph)
        fastgda.io.write_graph(path, graph)
    return path


def launch(task, ranks=1, threads=None):
    """What each rank of a new job reports."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*launcher, f"--nproc-per-node={ranks}"] if ranks > 1 else []
    command = [sys.executable, *launcher, "-m", "benchmarks.scaling", "--task", json.dumps(task)]
    limits = {} if threads is None else {"OMP_NUM_THREADS": str(threads)}
    output = subprocess.check_output(command, env=os.environ | limits, text=True)
    return [json.loads(each) for each in output.splitlines()]


def measure(nodes, degree=10, edges="random", method="auto", ranks=1, threads=None, **options):
    """The slowest rank's time and the largest rank's peak."""
    source = str(graph_path(nodes, degree, edges, "source")) if method == "gmmda" else None
    paths = {"model": str(model_path()), "graph": str(graph_path(nodes, degree, edges))}
    found = launch(paths | {"source": source, "method": method, "options": options}, ranks, threads)
    return found[0] | {name: max(each[name] for each in found) for name in ("seconds", "peak")}


def timed_job(model, graph, source, method, options):
    """A small job first loads the kernels. A quick job is the median of five."""
    model, graph = fastgda.load_model(model), fastgda.io.read_graph(graph, labelled=False)
    method = fastgda.GraphCTA(guard=False) if method == "graphcta" else method
    small_source, small = fastgda.datasets.shifted_pair(30_000, degree=10, **GENERATOR)
    fastgda.adapt(model, small, method, source=source and small_source)
    source, times = source and fastgda.io.read_graph(source), []
    while len(times) < (5 if times and times[0] < 5 else 1):
        started = time.perf_counter()
        result = fastgda.adapt(model, graph, method, source=source, **options)
        times.append(time.perf_counter() - started)
    return result, sorted(times)[len(times) // 2]


def citation_means(method, seeds, options):
    scores = []
    for task in runs.CITATION:
        source, target = runs.graphs(task)
        given = options | ({"source": source} if method == "gmmda" else {})
        for seed in range(seeds):
            model = runs.source_model(task, "gcn", seed)
            result = fastgda.adapt(model, target, method, seed=seed, progress=False, **given)
            scores.append(fastgda.evaluate(result, target.y).after.accuracy)
    return {"accuracy": 100 * sum(scores) / len(scores), "plan": result.report.plan}


def work(task):
    if "seeds" in task:
        return citation_means(**task)
    result, seconds = timed_job(**task)
    scores = fastgda.evaluate(result, fastgda.io.read_graph(task["graph"]).y)
    before, after = (f"{100 * each.accuracy:.1f}" for each in scores)
    return {
        "edges": result.report.edges,
        "plan": result.report.plan,
        "seconds": seconds,
        "peak": result.report.peak_memory / 2**30,
        "accuracy": f"{before} → {after}",
    }


def cells(found):
    return found["plan"], f"{found['seconds']:.3g} s", f"{found['peak']:.2f} GiB", found["accuracy"]


def sizes():
    header("Nodes", "Edges", "Plan", "Time", "Peak", "Accuracy", "Against a tenth", "With a hub")
    times = {}
    for nodes in SIZES:
        found = times[nodes] = [measure(nodes, edges=edges) for edges in ("random", "hub")]
        tenth = times.get(nodes // 10)
        ratios = [
            f"{now['seconds'] / tenth[i]['seconds']:.1f}x" if tenth else ""
            for i, now in enumerate(found)
        ]
        hub = ", ".join(filter(None, [f"{found[1]['seconds']:.3g} s", ratios[1]]))
        line(f"{nodes:,}", f"{found[0]['edges']:,}", *cells(found[0]), ratios[0], hub)


def budgets():
    header("Method", "Nodes", "Edges", "`memory_limit`", "Plan", "Time", "Peak", "Accuracy")
    jobs = [("auto", 2_000_000, 20, None), ("auto", 2_000_000, 10, 1.5)]
    jobs += [("auto", 10_000_000, degree, None) for degree in (5, 10)]
    jobs += [(name, 500_000, 10, limit) for name in ("graphcta", "gmmda") for limit in (None, 1.5)]
    for method, nodes, degree, limit in jobs:
        found = measure(nodes, degree, method=method, memory_limit=limit)
        line(method, f"{nodes:,}", f"{found['edges']:,}", limit or "", *cells(found))


def ranks():
    header("Method", "Nodes", "Plan", "Time", "Peak of a rank", "Accuracy", "Speed-up", "Memory")
    for method, nodes in ("auto", 10_000_000), ("graphcta", 500_000), ("gmmda", 500_000):
        one, two = (measure(nodes, method=method, ranks=count, threads=1) for count in (1, 2))
        line(method, f"{nodes:,}", *cells(one), "", "")
        ratios = f"{one['seconds'] / two['seconds']:.2f}x", f"{two['peak'] / one['peak']:.0%}"
        line(method, f"{nodes:,}", *cells(two), *ratios)


def citation(seeds=3):
    header("Method", "Whole graph", "Mini-batches of 2,048", "Two ranks")
    for method in "auto", "graphcta", "gmmda":
        task = {"method": method, "seeds": seeds}
        ways = ({}, 1), ({"batch_size": 2048}, 1), ({}, 2)
        found = [launch(task | {"options": options}, count)[0] for options, count in ways]
        assert len({each["plan"] for each in found}) == 3
        line(method, *(f"{each['accuracy']:.2f}" for each in found))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (sizes, budgets, ranks, citation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}")
    parser.add_argument("--task", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        os.write(1, f"{json.dumps(work(arguments.task))}\n".encode())  # whole, among ranks
    for name in arguments.tables:
        tables[name]()
