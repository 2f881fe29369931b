from .label_table import read_labels as read_labels
from .label_table import read_scores as read_scores
from .mapped import write_graph as write_graph
from .read import read_graph as read_graph
from .scores import write_scores as write_scores
