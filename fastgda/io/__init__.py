"""Users' graphs in, scores out. The command line calls these same functions."""

from fastgda.io.mapped import write_graph
from fastgda.io.read import read_graph, read_labels
from fastgda.io.scores import write_scores

__all__ = ["read_graph", "read_labels", "write_graph", "write_scores"]
