"""Users' graphs in, scores out. The command line calls these same functions."""

from fastgda.io.label_table import read_labels, read_scores
from fastgda.io.mapped import write_graph
from fastgda.io.read import read_graph
from fastgda.io.scores import write_scores

__all__ = ["read_graph", "read_labels", "read_scores", "write_graph", "write_scores"]
