import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture as Reference

from fastgda.mixture import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_kind = pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
PARAMETERS = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


def blobs(n=600, d=5, k=3, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    mixing = np.eye(d) + 0.5 * rng.normal(size=(k, d, d)) / d**0.5
    noise = np.einsum("ni,nij->nj", rng.normal(size=(n, d)), mixing[y])
    return gap * rng.normal(size=(k, d))[y] + noise, y


def equal_start(means, kind, **settings):
    k, d = means.shape
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    start = {"weights_init": np.full(k, 1 / k), "precisions_init": precisions[kind]}
    defaults = {"covariance_type": kind, "max_iter": 8, "tol": 0}
    return {"n_components": k, "means_init": means} | start | defaults | settings


def assert_same_fit(ours, theirs, tolerance, names=(*PARAMETERS, "lower_bound_")):
    for name in names:
        actual, expected = (np.asarray(getattr(model, name)) for model in (ours, theirs))
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)


def assert_never_falls(model, tolerance=1e-4):
    assert model.lower_bounds_.isfinite().all()
    assert model.lower_bounds_.diff().min() > -tolerance


@every_kind
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_matches_scikit_learn_from_an_equal_start(kind, dtype, tolerance):
    x = blobs()[0].astype(dtype)
    wide = x.astype(np.float64)
    settings = equal_start(wide[:3], kind, max_iter=100, tol=1e-3)
    ours, theirs = GaussianMixture(**settings).fit(x), Reference(**settings).fit(wide)
    assert_same_fit(ours, theirs, tolerance, (*PARAMETERS, "lower_bounds_"))
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    assert ours.means_.numpy().dtype == dtype
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        actual, expected = getattr(ours, method)(x), getattr(theirs, method)(wide)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=method)


HARD = {
    "mean of 10,000": lambda x: x + 10_000,
    "clusters 10,000 apart": lambda x: x + 10_000 * (np.arange(len(x)) % 3)[:, None],
    "constant columns": lambda x: np.c_[x, np.full(len(x), 10_000.1), np.zeros(len(x))],
    "repeated column": lambda x: np.c_[x, x[:, 0]] * 100,
    "duplicate rows": lambda x: np.tile(x[:4], (50, 1)),
    "fewer samples than features": lambda x: x.reshape(30, 100) + 10_000,
}


@every_kind
@pytest.mark.parametrize("case", HARD)
def test_float32_is_right_on_hard_data(kind, case):
    x = HARD[case](blobs()[0]).astype(np.float32)
    # The reference gets every help: float64, and data around the origin.
    origin = x[0].astype(np.float64)
    theirs = Reference(**equal_start(x[:3] - origin, kind)).fit(x - origin)
    ours = GaussianMixture(**equal_start(x[:3], kind)).fit(x)
    scale = np.abs(theirs.covariances_).max()
    np.testing.assert_allclose(ours.covariances_, theirs.covariances_, atol=2e-3 * scale)
    np.testing.assert_allclose(ours.means_, theirs.means_ + origin, atol=5e-3)
    np.testing.assert_allclose(ours.score(x), theirs.score(x - origin), rtol=1e-3)

    own_start = GaussianMixture(6, covariance_type=kind, max_iter=15, tol=0, random_state=0)
    assert_never_falls(own_start.fit(x))


@every_kind
def test_identical_samples(kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(torch.full((9, 2), 7.0))
    assert model.means_.eq(7).all()
    assert model.lower_bound_ == pytest.approx(-np.log(2 * np.pi * 1e-6))


@every_kind
def test_an_empty_component_is_revived(kind):
    x, y = blobs(gap=10)
    means = np.stack([x[y == 0].mean(0), x[y == 1].mean(0), np.full(5, 1e4)])
    model = GaussianMixture(**equal_start(means, kind, max_iter=60)).fit(x.astype(np.float32))
    assert_never_falls(model)
    assert model.weights_.min() > 1e-3 and model.means_.abs().max() < 100


@every_kind
def test_a_start_far_from_the_data(kind):
    x = (blobs(k=1)[0] + 10_000).astype(np.float32)
    settings = equal_start(np.zeros((1, 5)), kind, max_iter=1)
    theirs = Reference(**settings).fit(x.astype(np.float64))
    assert_same_fit(GaussianMixture(**settings).fit(x), theirs, 1e-4, ["covariances_"])


@every_kind
def test_weights_count_as_repeats(kind):
    x, _ = blobs()
    repeats, settings = np.arange(len(x)) % 3, equal_start(x[:3], kind)
    weighted = GaussianMixture(**settings).fit(x, sample_weight=repeats)
    assert_same_fit(weighted, Reference(**settings).fit(x.repeat(repeats, 0)), 1e-9)


@every_kind
def test_a_memory_mapped_file_in_chunks(kind, tmp_path):
    x, y = blobs()
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    extras = {"labels": np.where(x[:, 0] > 2, y, -1), "domains": y % 2, "sample_weight": y + 1}
    whole, chunked = (
        GaussianMixture(3, covariance_type=kind, random_state=0, chunk_size=size).fit(
            data, **extras
        )
        for data, size in ((x, None), (mapped, 97))
    )
    assert_same_fit(chunked, whole, 1e-9)
    torch.testing.assert_close(chunked.predict_proba(mapped), whole.predict_proba(x))


@every_kind
def test_a_batch_equals_its_problems_alone(kind):
    x = np.stack([blobs(seed=seed)[0] for seed in range(4)])
    settings = equal_start(x[0, :3], kind, max_iter=100, tol=1e-3)
    batch = GaussianMixture(**settings | {"means_init": x[:, :3]}).fit(x)
    assert len(batch.n_iter_.unique()) > 1
    for b, problem in enumerate(x):
        alone = Reference(**settings | {"means_init": problem[:3]}).fit(problem)
        assert batch.n_iter_[b] == alone.n_iter_
        np.testing.assert_allclose(batch.covariances_[b], alone.covariances_, atol=1e-9)
        np.testing.assert_allclose(batch.bic(x)[b], alone.bic(problem))
        np.testing.assert_allclose(batch.score(x[0])[b], alone.score(x[0]))


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++"])
def test_restarts_find_every_cluster_of_every_problem(init_params):
    problems = [blobs(9000, 4, 10, gap=8, seed=seed) for seed in range(2)]
    x = torch.tensor(np.stack([x for x, _ in problems]), dtype=torch.float32)
    model = GaussianMixture(10, n_init=6, init_params=init_params, random_state=0)
    for found, (_, y) in zip(model.fit_predict(x), problems, strict=True):
        assert (
            np.bincount(10 * y + found.numpy(), minlength=100).reshape(10, 10).max(0).sum() > 8900
        )


def test_warm_starts_continue():
    x, _ = blobs()
    model = GaussianMixture(**equal_start(x[:3], "full", max_iter=4, warm_start=True))
    assert_same_fit(model.fit(x).fit(x), Reference(**equal_start(x[:3], "full")).fit(x), 1e-9)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(x[:, :2])


def test_labels_clamp_samples_and_name_components():
    x, y = blobs()
    model = GaussianMixture(3, reg_covar=0, random_state=0).fit(x, labels=y)
    for k in range(3):
        np.testing.assert_allclose(model.means_[k], x[y == k].mean(0))
        np.testing.assert_allclose(model.covariances_[k], np.cov(x[y == k].T, bias=True))
    x, y = blobs(gap=6)
    few = np.where((np.arange(len(y)) < 20) & (y != 1), y, -1)
    assert (model.fit(x, labels=few).predict(x).numpy() == y).mean() > 0.99


def test_domains_have_their_own_weights():
    x, y = blobs(3000, gap=6)
    domains = ((y == 0) & (np.arange(len(y)) % 4 > 0) | (np.arange(len(y)) % 10 == 0)).astype(int)
    model = GaussianMixture(3, random_state=0).fit(
        x, labels=np.where(domains, -1, y), domains=domains
    )
    for domain in (0, 1):
        shares = np.bincount(y[domains == domain]) / (domains == domain).sum()
        np.testing.assert_allclose(model.domain_weights_[domain], shares, atol=2e-3)
    np.testing.assert_allclose(model.weights_, np.bincount(y) / len(y), atol=2e-3)
    assert model.score(x, domains=domains) > model.score(x) + 0.1


@every_kind
def test_samples_follow_the_mixture(kind):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(blobs()[0])
    x, labels = model.sample(60_000)
    again = GaussianMixture(3, covariance_type=kind).fit(x, labels=labels)
    assert_same_fit(again, model, 0.06, ["weights_", "means_", "covariances_"])


def test_seeds_repeat_and_leave_the_global_state_alone():
    x, state = torch.tensor(blobs(gap=0)[0]), torch.get_rng_state()
    first, again, other, _ = (GaussianMixture(5, random_state=s).fit(x) for s in (1, 1, 2, None))
    assert torch.equal(first.means_, again.means_) and not torch.equal(first.means_, other.means_)
    assert torch.equal(torch.get_rng_state(), state)


def test_running_out_of_steps_warns():
    with pytest.warns(RuntimeWarning, match="did not converge"):
        model = GaussianMixture(3, max_iter=1, random_state=0).fit(blobs()[0])
    assert not model.converged_


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"covariance_type": "diagonal"}, {}, "covariance_type"),
        ({"n_components": 0}, {}, "at least 1"),
        ({"n_components": 5}, {}, "only 4 samples"),
        ({"reg_covar": 0}, {"x": torch.ones(4, 2)}, "raise reg_covar"),
        ({"means_init": [[0.0]]}, {}, "means_init"),
        ({"weights_init": [0.5]}, {}, "sum to 1"),
        ({"precisions_init": -np.eye(2)[None]}, {}, "positive definite"),
        ({}, {"x": torch.ones(4)}, "shape"),
        ({}, {"x": torch.full((4, 2), torch.nan)}, "NaN"),
        ({}, {"sample_weight": [1, 1, 1, -1]}, "negative"),
        ({}, {"labels": [0, 0, 0, 1]}, "below n_components"),
        ({}, {"labels": [0, 0]}, "each of the 4"),
        ({}, {"domains": [0.5] * 4}, "integers"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**settings).fit(**{"x": torch.arange(8.0).view(4, 2)} | arguments)


def test_scoring_checks_its_input():
    x, model = blobs()[0], GaussianMixture()
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(x)
    with pytest.raises(ValueError, match="features"):
        model.fit(x).predict(x[:, :2])
    with pytest.raises(ValueError, match="domains"):
        model.predict(x, domains=1)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_fits_own_precisions_start_another_with_fewer_samples_than_features(kind, dtype):
    x = 30 * torch.randn(12, 40, dtype=dtype)
    first = GaussianMixture(2, covariance_type=kind, random_state=0).fit(x)
    start = {
        f"{name}_init": getattr(first, f"{name}_") for name in ("weights", "means", "precisions")
    }
    again = GaussianMixture(2, covariance_type=kind, **start).fit(x)
    assert torch.equal(again.predict(x), first.predict(x))
