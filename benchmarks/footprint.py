"""Time and peak memory of whole processes: python -m benchmarks.footprint [start] [elliptic]."""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks.markdown import header, line

PREAMBLE = """
import os, sys, time, torch, fastgda
root = os.environ.get("FASTGDA_DATA", "data")
"""
ELLIPTIC = """
graph = fastgda.datasets.elliptic(sys.argv[1], root, generated_features=True)
model = fastgda.pretrain(graph.subgraph(torch.arange(20_000)), "gcn", epochs=20)
method = fastgda.GraphCTA(guard=False) if sys.argv[2] == "graphcta" else sys.argv[2]
result = fastgda.adapt(model, graph, method)
peak = result.report.peak_memory / 2**30
print(f"{graph.num_nodes:,} | {result.report.seconds:.1f} s | {peak:.2f} GiB")
"""
SAVE = """
from torch_geometric.nn import GCN
source, target = (fastgda.datasets.citation(name, root) for name in ("Citationv1", "DBLPv7"))
model = GCN(source.num_features, 128, 2, 5)
optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
for _ in range(20):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(source.x, source.edge_index), source.y).backward()
    optimiser.step()
torch.save((model, target), sys.argv[1])
"""
START = """
import torch_geometric
model, graph = torch.load(sys.argv[1], weights_only=False)
for _ in range(2):  # the first includes importing fastgda's modules
    started = time.perf_counter()
    fastgda.adapt(model, graph, sys.argv[2])
    print(time.perf_counter() - started)
"""


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", PREAMBLE + code, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def elliptic():
    header("Elliptic", "Nodes", "`adapt`", "Peak of the process")
    for part in "S", "whole":
        for method in "auto", "graphcta":
            line(f"{part}, {method}", python(ELLIPTIC, part, method))


def start():
    """What a new process pays beyond importing PyG, reading its inputs and a warm call."""
    header("Method", "Warm call", "A new process adds", "The first run ever adds")
    with tempfile.TemporaryDirectory() as folder:
        python(SAVE, f"{folder}/inputs")
        for method in "auto", "graphcta":
            cache = {"NUMBA_CACHE_DIR": f"{folder}/{method}"}
            (ever, _), (first, warm) = (
                map(float, python(START, f"{folder}/inputs", method, **cache).split())
                for _ in range(2)
            )
            line(method, f"{warm:.2f} s", f"{first - warm:.1f} s", f"{ever - first:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["start", "elliptic"])
    for name in parser.parse_args().tables:
        {"start": start, "elliptic": elliptic}[name]()
