"""Top-k search by inner product. On a CPU, exact search has at most 10,000 queries."""

import pytest
import torch

from benchmarks.inputs import embeddings
from fastgda import ops
from tests.oracles import kernels as oracle
from tests.oracles.compare import assert_near


def chunked(queries, bank, k):
    rows = max(64, (1 << (28 if bank.is_cuda else 22)) // len(bank))
    found = [oracle.topk(part, bank, k) for part in queries.split(rows)]
    return [torch.cat(column) for column in zip(*found, strict=True)]


def require_faiss(device):
    if not hasattr(pytest.importorskip("faiss"), "StandardGpuResources") and device.type == "cuda":
        pytest.skip("this FAISS has no GPU support")


CONTENDERS = {
    "fastgda": lambda *inputs: ops.topk(*inputs, backend="native"),
    "chunked torch": chunked,
    "FAISS": lambda *inputs: ops.topk(*inputs, backend="faiss"),
}


@pytest.mark.parametrize("who", CONTENDERS)
@pytest.mark.cases(
    tiny=[("random", 70, 16, 3, "float32")],
    quick=[
        ("gnn", 1_000, 128, 5, "float32"),
        ("gnn", 10_000, 128, 5, "float32"),
        ("gnn", 10_000, 128, 32, "float32"),
    ],
    gpu=[("random", 58_097, 128, 5, "bfloat16")],
    full=[
        ("random", 10_000, 32, 1, "float32"),
        ("random", 10_000, 32, 32, "float32"),
        ("random", 10_000, 128, 32, "float32"),
        ("random", 10_000, 512, 5, "float32"),
        ("random", 10_000, 512, 32, "float32"),
        ("random", 20_011, 101, 10, "float32"),
        ("gnn", 200_000, 128, 5, "float32"),
    ],
)
def test_topk(race, case, who, device):
    if who == "FAISS":
        require_faiss(device)
    *shape, k, precision = case
    bank = embeddings(*shape).to(device, getattr(torch, precision))
    queries = bank if bank.is_cuda else bank[:10_000]
    expected = oracle.topk(queries[:50].double(), bank.double(), k).values
    race(
        lambda: CONTENDERS[who](queries, bank, k),
        lambda found: assert_near(
            found[0][:50], expected, 1e-5 if precision == "float32" else 0.01
        ),
        flops=2 * len(queries) * bank.numel(),
        dtype=torch.bfloat16 if bank.is_cpu else bank.dtype,  # a CPU screens in 16 bits
    )


@pytest.mark.parametrize("who", ["fastgda", "FAISS", "exact, scaled from a sample"])
@pytest.mark.cases(
    tiny=[("random", 70, 16)], quick=[("gnn", 100_000, 128)], full=[("gnn", 1_000_000, 128)]
)
def test_approximate_topk(race, benchmark, case, who, device):
    if who == "FAISS":
        require_faiss(device)
        if case[1] > 100_000 and device.type == "cpu":
            pytest.skip("takes minutes")
    bank = embeddings(*case).to(device)
    sample = torch.randperm(len(bank), generator=torch.Generator().manual_seed(1))[:4096]
    expected = ops.topk(bank[sample], bank, 5, backend="native")[1]

    def check(rows):
        recall = (rows[:, :, None] == expected[:, None]).any(2).float().mean().item()
        benchmark.extra_info["recall"] = recall
        assert recall >= 0.95

    if who.startswith("exact"):
        benchmark.extra_info["scale"] = len(bank) / len(sample)
        race(lambda: ops.topk(bank[sample], bank, 5, backend="native")[1], check)
    else:
        backend = "faiss" if who == "FAISS" else "native"
        race(lambda: ops.topk(bank, bank, 5, exact=False, backend=backend)[1][sample], check)
