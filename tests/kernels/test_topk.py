from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

from fastgda_kernels import topk as package
from fastgda_kernels.topk import cells, topk
from tests.oracles import kernels as oracle
from tests.oracles.compare import assert_near


def assert_exact(queries, bank, k, device="cpu", tolerance=1e-6, **options):
    scores, rows = topk(queries.to(device), bank.to(device), k, **options)
    products = queries.double() @ bank.double().T
    tolerance *= 4 if device == "cuda" else 1  # three TF32 products keep 22 of float32's 24 bits
    assert_near(scores, oracle.topk(queries.double(), bank.double(), k).values, tolerance)
    assert_near(scores, products.gather(1, rows.cpu()), tolerance)
    assert (rows.sort(1).values.diff(dim=1) > 0).all()


def clustered(n, h=16):
    return F.normalize(torch.randn(40, h)[torch.randint(40, (n,))] + 0.5 * torch.randn(n, h))


def recall_of(rows, queries, bank):
    true = topk(queries, bank, rows.shape[1])[1]
    return (rows[:, :, None] == true[:, None]).any(2).float().mean()


@pytest.mark.parametrize(
    ("n", "m", "h", "k"),
    [(1, 1, 1, 1), (5, 7, 3, 7), (65, 97, 33, 5), (130, 301, 128, 32), (70, 200, 301, 150)],
)
def test_awkward_shapes(device, n, m, h, k):
    assert_exact(torch.randn(n, h), torch.randn(m, h), k, device)


@pytest.mark.parametrize(
    "make",
    [
        lambda: 1 + 1e-4 * torch.randn(200, 24),
        lambda: torch.randn(200, 24) * torch.logspace(-6, 6, 200)[:, None],
        lambda: torch.randn(4, 24).repeat(50, 1),
        lambda: torch.randn(200, 24) * (torch.rand(200, 1) < 0.5),
        lambda: torch.eye(24).repeat(5, 1),
        lambda: torch.randn(24, 200).T,
    ],
    ids=["near ties", "any length", "repeats", "zero rows", "one-hot", "strided"],
)
def test_hard_values(device, make):
    x = make()
    assert_exact(x, x, 6, device)
    assert_exact(-x.abs(), x.abs(), 6, device)


def test_sixteen_bits(device):
    assert_exact(torch.randn(70, 40).half(), torch.randn(150, 40).half(), 4, device, 1e-5)


@pytest.mark.parametrize(("dtype", "h"), [(torch.float32, 8), (torch.float16, 130)])
def test_few_queries_in_a_rising_bank(device, dtype, h):
    """A GPU splits the bank among programs, and nearly every row displaces an earlier one."""
    bank = (1 + 0.01 * torch.rand(1100, h)) * torch.linspace(1, 2, 1100)[:, None]
    assert_exact(torch.rand(3, h).to(dtype), bank.to(dtype), 3, device, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_ties_go_to_the_lower_row_for_every_k(device, dtype):
    queries, bank = (torch.randint(3, (rows, 4)).to(device, dtype) for rows in (9, 1100))
    expected = (queries.double() @ bank.double().T).sort(descending=True, stable=True).indices
    for k in 1, 5, 20, 200:
        assert torch.equal(topk(queries, bank, k)[1], expected[:, :k])


def test_no_queries():
    assert [x.shape for x in topk(torch.ones(0, 3), torch.ones(4, 3), 2)] == [(0, 2), (0, 2)]


@pytest.mark.parametrize("backend", ["native", "faiss"])
@pytest.mark.parametrize("recall", [0.8, 0.97])
def test_approximate_search_meets_its_recall(backend, recall):
    if backend == "faiss":
        pytest.importorskip("faiss")
    x = clustered(30_000)
    scores, rows = topk(x, x, 5, exact=False, recall=recall, backend=backend)
    assert recall <= recall_of(rows, x, x) < 1
    assert_near(scores, (x[:, None] * x[rows]).sum(2))


def test_cells_on_each_back_end(device, monkeypatch):
    """The cells are so small that some queries find fewer than k rows in theirs."""
    monkeypatch.setattr(package, "LARGE_BANK", 0)
    for name, value in ("_CELL_ROWS", 16), ("_SAMPLED_QUERIES", 8), ("_LLOYD_STEPS", 1):
        monkeypatch.setattr(cells, name, value)
    x = clustered(200).to(device)
    scores, rows = topk(x, x, 12, exact=False, probes=2)
    assert 0.4 < recall_of(rows, x, x) < 1 and (rows.sort(1).values.diff(dim=1) > 0).all()
    assert_near(scores, (x[:, None] * x[rows]).sum(2))


def test_many_centres_get_their_own_index(monkeypatch):
    monkeypatch.setattr(cells, "_CELL_ROWS", 32)
    monkeypatch.setattr(cells, "_MANY_CELLS", 100)
    x = clustered(25_000, 8)
    assert recall_of(topk(x, x, 3, exact=False, probes=2)[1], x, x) > 0.7


def test_faiss_runs_with_the_banks_card_as_the_current_one(monkeypatch):
    bank, current = torch.randn(9, 3), []

    @contextmanager
    def device_of(tensor):
        current.append(tensor)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    monkeypatch.setattr(
        package.faiss_index, "search_all", lambda *_: (current[0] * 1, torch.zeros(1))
    )
    assert torch.equal(topk(bank[:2], bank, 1, backend="faiss")[0], bank)


def test_faiss_flat_search():
    pytest.importorskip("faiss")
    assert_exact(torch.randn(50, 9), torch.randn(300, 9), 4, backend="faiss")


@pytest.mark.parametrize(
    ("bank", "k", "cause"),
    [
        (torch.ones(3, 2), 4, "k must"),
        (torch.ones(3, 5), 1, "width"),
        (torch.full((3, 2), torch.nan), 1, "NaN"),
    ],
)
def test_bad_arguments(bank, k, cause):
    with pytest.raises(ValueError, match=cause):
        topk(torch.ones(2, 2), bank, k)
