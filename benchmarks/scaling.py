"""The tables of docs/scaling.md: python -m benchmarks.scaling TABLE...

Each figure comes from a new process that maps a generated graph. Labels only score the run.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import torch
from torch_geometric.data import Data

import fastgda
from benchmarks import runs
from benchmarks.large_graphs import GENERATOR, GRAPHS, doubled_path, graph_path, model_path
from benchmarks.markdown import header, line

SIZES = 50_000, 200_000, 500_000, 1_000_000, 2_000_000, 5_000_000, 10_000_000
METHODS = {
    "auto": fastgda.Auto(),
    "graphcta": fastgda.GraphCTA(rounds=4, guard=False),
    "gmmda": fastgda.GMMDA(rounds=1, guard=False),
}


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
    graph = (
        doubled_path(nodes // 2, degree) if edges == "doubled" else graph_path(nodes, degree, edges)
    )
    paths = {"model": str(model_path()), "graph": str(graph)}
    os.sync()  # or a new graph would still be on its way to the disk
    found = launch(paths | {"source": source, "method": method, "options": options}, ranks, threads)
    return found[0] | {name: max(each[name] for each in found) for name in ("seconds", "peak")}


def timed_job(model, graph, source, method, options):
    """A small job first loads the kernels. A quick job is the median of five."""
    model, graph = fastgda.load_model(model), fastgda.io.read_graph(graph, labelled=False)
    method = METHODS[method]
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
    if "doubled" in task["graph"]:  # an index that overflowed would set the copies apart
        torch.testing.assert_close(*result.probabilities.chunk(2), atol=1e-5, rtol=0)
    scores = fastgda.evaluate(result, fastgda.io.read_graph(task["graph"]).y)
    return {
        "edges": result.report.edges,
        "plan": result.report.plan,
        "seconds": seconds,
        "peak": result.report.peak_memory / 2**30,
        "accuracy": [100 * each.accuracy for each in scores],
    }


def cells(found):
    plan = "whole" if found["plan"].startswith("whole") else "batches"
    accuracy = " → ".join(f"{each:.1f}" for each in found["accuracy"])
    return plan, f"{found['seconds']:.3g} s", f"{found['peak']:.2f} GiB", accuracy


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
    jobs += [("auto", nodes, 5, None) for nodes in (10_000_000, 20_000_000)]
    jobs += [(name, 500_000, 10, limit) for name in ("graphcta", "gmmda") for limit in (None, 1.5)]
    for method, nodes, degree, limit in jobs:
        edges = "doubled" if nodes > SIZES[-1] else "random"
        found = measure(nodes, degree, edges, method, memory_limit=limit)
        line(method, f"{nodes:,}", f"{found['edges']:,}", str(limit or ""), *cells(found))


def ranks():
    header("Method", "Nodes", "Edges", "One process", "Each of two ranks", "Speed-up", "Memory")
    jobs = [("auto", nodes, "regions") for nodes in (5_000_000, 10_000_000)]
    jobs += [("auto", 10_000_000, "random")]
    jobs += [(name, 500_000, "regions") for name in ("graphcta", "gmmda")]
    for method, nodes, edges in jobs:
        one, two = (measure(nodes, 10, edges, method, count, threads=1) for count in (1, 2))
        assert two["plan"] == f"{one['plan']} on 2 ranks"
        assert abs(one["accuracy"][1] - two["accuracy"][1]) < 0.5
        ratios = f"{one['seconds'] / two['seconds']:.2f}x", f"{two['peak'] / one['peak']:.0%}"
        line(method, f"{nodes:,}", edges, *(", ".join(cells(x)[1:3]) for x in (one, two)), *ratios)


def partition(nodes=1_000_000):
    header("Nodes", "`parts`", "`write_graph`", "Edges between two ranks")
    graph, order = fastgda.io.read_graph(graph_path(nodes, edges="regions")), torch.randperm(nodes)
    shuffled = Data(graph.x[order], order.argsort()[graph.edge_index])
    for parts in 1, 2:
        started = time.perf_counter()
        fastgda.io.write_graph(GRAPHS / "parts", shuffled, parts=parts, overwrite=True)
        seconds = time.perf_counter() - started
        near, far = fastgda.io.read_graph(GRAPHS / "parts").edge_index < nodes // 2
        line(f"{nodes:,}", str(parts), f"{seconds:.3g} s", f"{(near != far).float().mean():.1%}")


def citation(seeds=2):
    header("Method", "Whole graph", "Mini-batches of 2,048", "Two ranks")
    for method in "auto", "graphcta", "gmmda":
        task = {"method": method, "seeds": seeds}
        ways = ({}, 1), ({"batch_size": 2048}, 1), ({}, 2)
        found = [launch(task | {"options": options}, count)[0] for options, count in ways]
        assert len({each["plan"] for each in found}) == 3
        line(method, *(f"{each['accuracy']:.2f}" for each in found))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (sizes, budgets, ranks, partition, citation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}")
    parser.add_argument("--task", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        os.write(1, f"{json.dumps(work(arguments.task))}\n".encode())  # whole, among ranks
    for name in arguments.tables:
        tables[name]()
