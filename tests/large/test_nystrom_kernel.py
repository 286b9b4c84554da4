"""The kernel models past the exact limit, which is lowered here. Rows are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import elmx
from elmx.core.hidden_layer import create_rbf_layer
from elmx.core.network import compute_outputs
from elmx.core.nystrom_cg import NystromSolver
from elmx.core.scaler import Scaler
from elmx.training import nystrom_kernel
from tests.support.reference import assert_agrees, simulate

pytestmark = pytest.mark.slow

X, Y = simulate(4000)
X_TEST, Y_TEST = simulate(2000, seed=1)


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    monkeypatch.setattr("elmx.training.kernel.MAX_EXACT_ROW_COUNT", 1000)
    monkeypatch.setattr("elmx.training.kernel.MAX_DECOMPOSED_ROW_COUNT", 1000)
    config = nystrom_kernel.NystromConfig(
        max_center_count=300, max_float64_center_count=100, pilot_row_count=300
    )
    monkeypatch.setattr(nystrom_kernel, "CONFIG", config)


def fit_regressor(*rows, groups=None, **parameters):
    return elmx.KernelELMRegressor(random_state=0, **parameters).fit(*rows or (X, Y), groups=groups)


@pytest.mark.parametrize("shift_factor", [1, 3])
def test_solver_converges_to_kernel_ridge_on_the_centers(backend, shift_factor):
    centers, alpha = X[:100], 0.5
    H, K = (np.exp(-cdist(rows, centers)) for rows in (X, centers))
    expected = np.linalg.solve(H.T @ H + alpha * K, H.T @ Y)
    layer = create_rbf_layer(Scaler.create_identity(5), centers, 1.0, "laplace")

    def run_pass(weights, subtracts_targets):
        residuals = H @ weights - subtracts_targets * Y
        return np.vstack([H.T @ residuals, (residuals**2).sum(axis=0)])

    with backend.scope():
        solver = NystromSolver(backend, layer, centers, alpha, len(X), np.float32, shift_factor)
        iterates = solver.iterate(run_pass, 0 * expected)
        weights = [next(iterates) for _ in range(30)][-1]
    assert_agrees(H @ weights, H @ expected, "auto")


def test_a_selected_alpha_stops_before_the_held_out_error_rises(monkeypatch):
    config = nystrom_kernel.NystromConfig(pilot_row_count=300, alpha_factor=0.003)  # too small a penalty
    monkeypatch.setattr(nystrom_kernel, "CONFIG", config)
    rows = X[:2000], Y[:2000, 0] + np.random.default_rng(0).normal(0, Y[:, 0].std(), 2000)
    stopped = fit_regressor(*rows, kernel="laplace")
    converged = fit_regressor(*rows, kernel="laplace", alpha=float(stopped.alpha_[0]))
    stopped_error, converged_error = (
        np.mean((compute_outputs(elmx.get_backend(), model.networks_, X_TEST) - Y_TEST[:, :1]) ** 2)
        for model in (stopped, converged)
    )  # of the networks alone, since only one model has a guard
    assert stopped_error < 0.8 * converged_error


@pytest.mark.parametrize("kernel", ["rbf", "laplace", "matern", "poly", "linear"])
def test_every_kernel_is_about_as_accurate_as_the_exact_model_of_fewer_rows(kernel):
    model, exact = fit_regressor(kernel=kernel), fit_regressor(X[:600], Y[:600], kernel=kernel)
    assert model.n_hidden_ <= 300
    assert model.score(X_TEST, Y_TEST) > exact.score(X_TEST, Y_TEST) - 0.005


@pytest.mark.parametrize("groups", [None, "time"])
def test_intervals_cover(groups):
    lower, upper = fit_regressor(groups=groups).predict_interval(X_TEST, 0.9)
    assert ((lower <= Y_TEST) & (Y_TEST <= upper)).mean() == pytest.approx(0.9, abs=0.04)


def test_every_backend_is_as_accurate(device):
    model = elmx.KernelELMRegressor(random_state=0, backend=device.name).fit(
        device.asarray(X), device.asarray(Y)
    )
    assert model.score(X_TEST, Y_TEST) == pytest.approx(fit_regressor().score(X_TEST, Y_TEST), abs=0.001)


def test_default_weights_are_learned():
    weights = fit_regressor(X, np.sin(6 * X[:, 0])).feature_weights_
    assert weights[0] > 0.9


def test_weights_and_targets_of_any_scale():
    is_junk = np.arange(len(X)) % 5 == 0
    targets = 1e60 * np.where(is_junk[:, None], 50, Y)
    model = fit_regressor(X, targets, 1e-9 * ~is_junk)
    assert model.score(X_TEST, 1e60 * Y_TEST) > 0.95


def test_the_saved_model_holds_no_training_row(tmp_path):
    model = fit_regressor()
    model.save(tmp_path / "model.elmx")
    loaded = elmx.load(tmp_path / "model.elmx")
    assert cdist(loaded.centres_, X).min() > 1e-3
    assert_agrees(loaded.predict(X_TEST), model.predict(X_TEST))


def test_a_file_is_read_in_passes(tmp_path):
    table = pd.DataFrame(np.hstack([X, Y]), columns=list("abcdeyz"))
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=1500)
    model = elmx.KernelELMRegressor(random_state=0).fit(
        tmp_path / "rows.parquet", ["y", "z"], checkpoint=tmp_path / "state"
    )
    assert model.score(X_TEST, Y_TEST) == pytest.approx(fit_regressor().score(X_TEST, Y_TEST), abs=0.001)


def test_classifier_reduces_many_features_to_principal_components():
    mixing = np.random.default_rng(0).standard_normal((5, 200))
    labels, test_labels = (
        np.digitize(table[:, 0], np.quantile(Y[:, 0], [0.3, 0.7])) for table in (Y, Y_TEST)
    )
    model = elmx.KernelELMClassifier(random_state=0).fit(X @ mixing, labels)
    assert model.networks_[0].layer.weights.shape[1] < 200 == len(model.feature_weights_)
    assert model.score(X_TEST @ mixing, test_labels) > 0.85


@pytest.mark.parametrize(("alpha", "is_exact"), [("auto", False), (0.1, True)])
def test_exact_limit_is_lower_where_alpha_is_selected(monkeypatch, alpha, is_exact):
    monkeypatch.setattr("elmx.training.kernel.MAX_DECOMPOSED_ROW_COUNT", 500)
    assert (fit_regressor(X[:800], Y[:800], alpha=alpha).n_hidden_ == 800) == is_exact


def test_given_gamma_applies_to_unweighted_features():
    assert np.ptp(fit_regressor(gamma=0.1).feature_weights_) == 0


@pytest.mark.parametrize("noise", [0, 0.02])
def test_kernel_of_low_rank_converges(noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (4000, 1))
    model = fit_regressor(x[:3000], np.sin(x[:3000, 0]) + rng.normal(0, noise, 3000))
    assert np.std(model.predict(x[3000:]) - np.sin(x[3000:, 0])) < 0.005


def test_a_noisy_target_does_not_blur_an_exact_one():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    Y = np.c_[np.sin(5 * X[:, 0]), X[:, 1] + rng.normal(size=4000)]
    model = fit_regressor(X[:3000], Y[:3000])
    assert np.std(model.predict(X[3000:])[:, 0] - Y[3000:, 0]) < 0.005
    assert model.alpha_[1] > 1000 * model.alpha_[0]


def test_independent_features_that_all_matter_are_not_reduced():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 180))
    y = X @ rng.normal(size=180)
    assert fit_regressor(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.85
