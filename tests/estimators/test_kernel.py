import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_ridge import KernelRidge

from elmx import KernelELMClassifier, KernelELMRegressor
from elmx.backends import get_host_backend
from elmx.core.network import compute_outputs
from tests.support.reference import assert_agrees, simulate

X, Y = simulate(120)
UNSEEN, ACTUAL = simulate(200, seed=1)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 120)


@pytest.mark.parametrize(
    ("kernel", "oracle"),
    [("rbf", RBF(0.5**0.5)), ("laplace", Matern(1, nu=0.5)), ("matern", Matern(3**0.5, nu=1.5))],
)
def test_rbf_kernels_match_kernel_ridge(backend, kernel, oracle):
    factors = np.array([1, 2, 0, 0.5, 1])
    model = KernelELMRegressor(
        kernel, gamma=1, alpha=0.01, weighting=factors, scaling=None, fit_intercept=False
    )
    expected = KernelRidge(alpha=0.01, kernel="precomputed").fit(oracle(X * factors), Y, WEIGHTS)
    assert_agrees(
        model.fit(X, Y, WEIGHTS).predict(UNSEEN), expected.predict(oracle(UNSEEN * factors, X * factors))
    )


@pytest.mark.parametrize("alpha", [0.01, "auto"])
def test_intercept_is_not_penalized(backend, alpha):
    model = KernelELMRegressor(gamma=2, alpha=alpha, scaling=None).fit(X, Y[:, 0] + 1000, WEIGHTS)
    system = np.ones((121, 121))
    system[:120, :120], system[120, 120] = np.exp(-2 * cdist(X, X) ** 2) + np.diag(model.alpha_ / WEIGHTS), 0
    *dual, intercept = np.linalg.solve(system, np.r_[Y[:, 0] + 1000, 0])
    unguarded = compute_outputs(get_host_backend(), model.networks_, UNSEEN)
    assert_agrees(unguarded, np.exp(-2 * cdist(UNSEEN, X) ** 2) @ dual + intercept)


@pytest.mark.parametrize("weighting", [None, "learned", "fitted"])
def test_the_defaults_fit_well(weighting):
    assert KernelELMRegressor(weighting=weighting).fit(X, Y).score(UNSEEN, ACTUAL) > 0.85


def test_too_little_memory_error_suggests_fwkelm(monkeypatch):
    monkeypatch.setattr("elmx.backends.base.Backend.get_free_memory", lambda _: 2**28)
    with pytest.raises(MemoryError, match=r"bytes.*FWKELM"):
        KernelELMRegressor().fit(*simulate(5000))


@pytest.mark.parametrize(("kernel", "degree"), [("linear", 3), ("poly", 1), ("poly", 2), ("poly", 5)])
def test_dot_product_kernels_match_kernel_ridge(backend, kernel, degree):
    model = KernelELMRegressor(kernel, degree=degree, gamma=1, alpha=0.01, scaling=None, fit_intercept=False)
    expected = KernelRidge(alpha=0.01, kernel=kernel, degree=degree, gamma=1).fit(X, Y, WEIGHTS)
    assert_agrees(model.fit(X, Y, WEIGHTS).predict(UNSEEN), expected.predict(UNSEEN))


def test_the_classifier_is_kernel_ridge_on_one_target_for_each_class():
    labels, settings = np.digitize(Y[:, 0], np.quantile(Y[:, 0], [0.3, 0.7])), {"gamma": 1, "alpha": 0.1}
    model = KernelELMClassifier(scaling=None, fit_intercept=False, **settings).fit(X, labels)
    expected = KernelRidge(kernel="rbf", **settings).fit(X, np.eye(3)[labels])
    assert_agrees(model.decision_function(UNSEEN), expected.predict(UNSEEN))


def test_a_quadratic_kernel_separates_a_ring():
    points = np.random.default_rng(0).uniform(-1.5, 1.5, (500, 2))
    inside = np.hypot(*points.T) < 1.2
    scores = [
        KernelELMClassifier(kernel, degree=2, alpha=0.1)
        .fit(points[:200], inside[:200])
        .score(points[200:], inside[200:])
        for kernel in ("linear", "poly")
    ]
    assert scores[0] < 0.7 < 0.85 < scores[1]


def compute_smooth_target(runs):
    """Return a target that varies fast in feature 0, slowly in feature 1, and not in feature 2."""
    return np.sin(6 * runs[:, 0]) * np.exp(runs[:, 1] / 2)


RUNS, NEW_RUNS = np.split(np.random.default_rng(0).random((560, 3)), [60])


def test_length_scales_fit_a_noise_free_function(backend):
    model = KernelELMRegressor(weighting="fitted", random_state=0).fit(RUNS, compute_smooth_target(RUNS))
    assert (model.predict(NEW_RUNS) - compute_smooth_target(NEW_RUNS)).std() < 1e-3
    assert model.feature_weights_[0] > 5 * model.feature_weights_[1] > 50 * model.feature_weights_[2]
    assert model.alpha_[0] < 1e-9


@pytest.mark.parametrize("kernel", ["rbf", "matern", "laplace"])
def test_length_scales_do_not_overfit_noise(kernel):
    rng = np.random.default_rng(1)
    noisy = compute_smooth_target(NEW_RUNS) + 0.3 * rng.normal(size=500)
    model = KernelELMRegressor(kernel, weighting="fitted", random_state=0).fit(NEW_RUNS[:200], noisy[:200])
    assert (model.predict(RUNS) - compute_smooth_target(RUNS)).std() < 0.15
    lower, upper = model.predict_interval(NEW_RUNS[200:], 0.9)
    assert 0.83 < ((lower <= noisy[200:]) & (noisy[200:] <= upper)).mean() < 0.97


def test_length_scales_are_invariant_to_units():
    units, model = np.array([1e-6, 1, 1e7]), KernelELMRegressor(weighting="fitted", random_state=0)
    predictions = model.fit(RUNS * units + 1e3 * units, 1e5 * compute_smooth_target(RUNS)).predict(
        NEW_RUNS * units + 1e3 * units
    )
    assert_allclose(predictions / 1e5, compute_smooth_target(NEW_RUNS), atol=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weighting": "fitted", "gamma": 2}, "got gamma=2"),
        ({"weighting": "fitted", "kernel": "poly"}, "kernel='poly'"),
        ({"kernel": "poly", "degree": 6}, "degree .* at most 5"),
        ({"kernel": "poly", "degree": 2.5}, "degree must be a positive integer"),
    ],
)
def test_conflicting_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        KernelELMRegressor(**settings).fit(X, Y)
