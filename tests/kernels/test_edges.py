import pytest
import torch
import torch.nn.functional as F
from torch_geometric.utils import softmax

from fastgda_kernels.edges import Groups, perturb, project_budget
from tests.oracles import kernels as oracle
from tests.oracles.compare import assert_near, assert_same_function


@pytest.mark.parametrize("size", [1, 7, 20_001])
@pytest.mark.parametrize("share", [0, 0.003, 0.2, 0.99, 2])
@pytest.mark.parametrize("spread", [0.01, 1, 30])
def test_projection(device, size, share, spread):
    x, budget = (torch.randn(size) + 0.3) * spread, share * size
    projected = project_budget(x.to(device), budget).cpu().double()
    assert (projected - oracle.project_budget(x.double(), budget)).abs().max() < 1e-6 * (1 + spread)
    assert projected.sum() <= budget * (1 + 1e-6)


@pytest.mark.parametrize(
    "x", [torch.full((100,), 5.0), torch.tensor([9.0, 9, -3, 0, 0]), torch.arange(50.0).view(5, 10)]
)
def test_projection_with_ties_and_flat_stretches(device, x):
    assert_near(project_budget(x.to(device), 2), oracle.project_budget(x.double(), 2))


def test_projection_refuses_bad_arguments():
    assert project_budget(torch.ones(0), 1).shape == (0,)
    with pytest.raises(ValueError, match="budget"):
        project_budget(torch.ones(3), -1)
    with pytest.raises(ValueError, match="NaN"):
        project_budget(torch.tensor([1, torch.nan]), 1)


@pytest.mark.parametrize(("edges", "groups", "heads"), [(0, 3, 1), (5, 9, 1), (700, 4, 3)])
def test_group_sum_and_broadcast(device, edges, groups, heads):
    owner = torch.randint(groups, (edges,))
    ours, incidence = Groups.of(owner.to(device), groups), F.one_hot(owner, groups).double()
    assert_same_function(ours.sum, lambda x: incidence.T @ x, [torch.randn(edges, heads)], device)
    assert_same_function(
        ours.broadcast, lambda x: incidence @ x, [torch.randn(groups, heads)], device
    )


@pytest.mark.parametrize("hub", [0, 300])
def test_an_edge_of_weight_zero_is_absent_from_the_softmax(device, hub):
    owner, scores = F.pad(torch.randint(30, (90,)), (0, hub)), 50 * torch.randn(90 + hub, 2)
    kept = torch.rand(90 + hub) < 0.6
    groups = Groups.of(owner.to(device), 30)
    shares = groups.softmax(scores.to(device), kept[:, None].float().to(device)).cpu()
    assert_near(shares[kept], softmax(scores[kept].double(), owner[kept]))
    assert not shares[~kept].any()


def test_perturbation_is_xor(device):
    pair = torch.randint(40, (101,))
    pairs = Groups.of(pair.to(device), 40)
    assert_same_function(
        lambda flips: perturb(flips, pairs, 25),
        lambda flips: oracle.xor((pair < 25).double(), flips[pair]),
        [torch.rand(40)],
        device,
    )
