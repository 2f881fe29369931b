"""Users' graphs in, scores out. The command line calls these same functions.

They are imported on first use, as only the readers of graphs need PyG, which is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastgda.io.label_table import read_labels as read_labels
    from fastgda.io.label_table import read_scores as read_scores
    from fastgda.io.mapped import write_graph as write_graph
    from fastgda.io.read import read_graph as read_graph
    from fastgda.io.scores import write_scores as write_scores

_HOMES = {
    "read_graph": "read",
    "read_labels": "label_table",
    "read_scores": "label_table",
    "write_graph": "mapped",
    "write_scores": "scores",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastgda.io' has no attribute {name!r}")
    return getattr(import_module(f"fastgda.io.{_HOMES[name]}"), name)
