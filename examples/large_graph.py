"""Adapt a graph that stays on disk, within a budget, in one process or in several.

python large_graph.py make 2000000
python large_graph.py adapt 1.5
torchrun --standalone --nproc-per-node 2 large_graph.py adapt 1.5
"""

import os
import sys

import fastgda
from fastgda.io import read_graph, write_graph

GENERATOR = {"num_features": 128, "degree": 10}


def make(nodes):
    source = fastgda.datasets.shifted_pair(min(nodes, 20_000), **GENERATOR)[0]
    fastgda.save_model(fastgda.pretrain(source), "large/model", overwrite=True)
    target = fastgda.datasets.shifted_pair(nodes, **GENERATOR)[1]
    write_graph("large/graph", target, overwrite=True)


def adapt(gibibytes):
    model, graph = fastgda.load_model("large/model"), read_graph("large/graph")  # memory-mapped
    result = fastgda.adapt(model, graph, memory_limit=gibibytes, checkpoint="large/checkpoint")
    if os.environ.get("RANK", "0") == "0":  # every rank has the whole result
        print(result)
        print(fastgda.evaluate(result, graph.y))
        result.write_scores("large/scores.parquet", overwrite=True)


if sys.argv[1] == "make":
    make(int(sys.argv[2]))
else:
    adapt(float(sys.argv[2]))
