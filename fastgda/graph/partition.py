"""An order of the nodes in which few edges join different ranks' shares."""

import torch
from torch import Tensor

from fastgda_kernels.neighbours import Lists


def partition_order(edge_index: Tensor, num_nodes: int, parts: int) -> Tensor | None:
    """The nodes of each of METIS's parts in turn, or None if their order does not matter."""
    if not isinstance(parts, int) or not 1 <= parts <= num_nodes:
        raise ValueError(f"parts must be from 1 to the {num_nodes} nodes, not {parts!r}")
    if parts == 1 or not edge_index.numel():
        return None
    try:
        import pymetis
    except ImportError:
        raise ImportError("parts needs METIS: pip install 'fastgda[partition]'") from None
    lists = Lists.of(edge_index[0], edge_index[1], num_nodes, num_nodes)
    adjacency = pymetis.CSRAdjacency(lists.pointer.numpy(), lists.others.long().numpy())
    # Shares are equal ranges, so the parts must be nearly equal too: ufactor is in thousandths.
    found = pymetis.part_graph(parts, adjacency, options=pymetis.Options(seed=0, ufactor=1))
    return torch.tensor(found.vertex_part).argsort(stable=True)
