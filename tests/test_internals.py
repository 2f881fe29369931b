"""What fastgda assumes of the private parts of torch and PyG. A failure names what has changed."""

import torch
from torch_geometric.nn import APPNP, GCNConv, SGConv

from fastgda import torch_internals
from fastgda.models.copying import forget_edges


def test_torch_counts_writes():
    x = torch.zeros(3)
    x[0].add_(1)
    assert torch_internals.writes_to(x) == 1


def test_torch_makes_a_tensor_without_memory():
    class Hollow(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    with torch_internals.plain_tensors():
        assert torch_internals.hollow(Hollow, torch.zeros(2, 3)).shape == (2, 3)


def test_torch_compile_keeps_the_module():
    model = torch.nn.Linear(1, 1)
    assert torch_internals.compiled_from(torch.compile(model)) is model


def test_torch_walks_nested_values():
    nested = torch_internals.tree_map_only(int, str, {"a": [1, None]})
    assert torch_internals.tree_leaves(nested) == ["1", None]


def test_pyg_names_its_caches_alike():
    x, ring, loops = torch.randn(4, 2), torch.tensor([[0, 1], [1, 2]]), torch.tensor([[3], [3]])
    for layer in GCNConv(2, 2, cached=True), SGConv(2, 2, cached=True), APPNP(1, 0.1, cached=True):
        first = layer(x, ring)
        forget_edges(layer)
        assert not torch.equal(layer(x, loops), first)
