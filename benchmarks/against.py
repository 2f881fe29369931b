"""Whole calls beside another checkout's: python -m benchmarks.against FOLDER [CASE ...].

Both adapt the same PyG model, after a small call that warms them up.
"""

import argparse
import os
import subprocess
import sys

from benchmarks.markdown import header, line

JOB = """
import json, os, sys, time, torch, fastgda
from torch_geometric.nn import GCN

size, kind, settings = sys.argv[1], getattr(fastgda, sys.argv[2]), json.loads(sys.argv[3])
method = kind(**{name: value for name, value in settings.items() if hasattr(kind, name)})
if size == "Elliptic":
    root = os.environ.get("FASTGDA_DATA", "data")
    source = target = fastgda.datasets.elliptic("whole", root, generated_features=True)
else:
    source, target = fastgda.datasets.shifted_pair(int(size), num_features=165, degree=10)
small = fastgda.datasets.shifted_pair(4000, num_features=165, degree=10)
torch.manual_seed(0)
model = GCN(165, 128, 2, 5, jk="last")
adam = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
for _ in range(30):
    adam.zero_grad()
    torch.nn.functional.cross_entropy(model(small[0].x, small[0].edge_index), small[0].y).backward()
    adam.step()
for source, target in small, (source, target):
    started = time.perf_counter()
    result = fastgda.adapt(model, target, method, source=source if method.needs_source else None)
print(time.perf_counter() - started, (result.predictions == target.y).float().mean().item())
"""
CASES = {
    "graphcta": ("20000", "GraphCTA", "{}"),
    "elliptic": ("Elliptic", "GraphCTA", "{}"),
    "gmmda": ("20000", "GMMDA", "{}"),
    "round": ("500000", "GMMDA", '{"rounds": 1, "guard": false}'),
}


def measured(folder, *case):
    """Seconds and accuracy."""
    path = {"PYTHONPATH": os.pathsep.join([folder, f"{folder}/kernels"])}
    command = [sys.executable, "-P", "-c", JOB, *case]
    return [*map(float, subprocess.check_output(command, env=os.environ | path).split())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    arguments = parser.parse_args()
    header("Call", "This checkout", "The other", "Ratio", "Accuracy, this and the other")
    for case in map(CASES.get, arguments.cases or CASES):
        ours, theirs = (measured(folder, *case) for folder in (".", arguments.folder))
        times = f"{ours[0]:.1f} s", f"{theirs[0]:.1f} s", f"{theirs[0] / ours[0]:.1f}x"
        # Elliptic's generated features say nothing of its labels.
        accuracy = "" if "Elliptic" in case else f"{ours[1]:.1%}, {theirs[1]:.1%}"
        line(" ".join(case).removesuffix(" {}"), *times, accuracy)
