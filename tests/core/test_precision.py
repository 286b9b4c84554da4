"""The precision contract, on every path and on the cases that break fast paths."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import elmx
from elmx.core import ridge
from elmx.core.hidden_layer import create_dense_layer
from elmx.core.normal_equations import Precision
from elmx.core.precision import SolverFailure
from elmx.core.ridge_problem import RidgeProblem, TrainingRows
from elmx.core.scaler import Scaler
from elmx.core.sketch_cg import solve_by_sketch_cg
from elmx.data.batch import Batch
from elmx.data.dataset import ArrayDataset
from tests.support.fused import compile_kernels, create_sketch_plan, force_sketch
from tests.support.reference import (
    ACTIVATIONS,
    TOLERANCE,
    assert_keeps_contract,
    difference,
    random_layer,
    simulate,
)

ROW_COUNT, NODE_COUNT = 12_000, 120


def solve_by_method(method, backend, problem, alpha):
    if method == "qr":
        solver = ridge.create_eigen_solver(backend, problem, Precision.DOUBLE, as_qr_factor=True)
        return solver.solve(np.full(solver.decomposition.cross_product.shape[1], alpha))
    if method in ("float32", "float64"):
        precision = Precision.MIXED if method == "float32" else Precision.DOUBLE
        return ridge.solve_by_cholesky(backend, problem, alpha, precision)
    plan = create_sketch_plan(backend, problem.layer.activation, 2000, is_fused=method == "sketch")
    return solve_by_sketch_cg(backend, problem, plan, alpha)


def force_solver(monkeypatch, method):
    """Try `method` first, regardless of the cost model, and then the float64 solvers."""

    def iterate_attempts(backend, problem, alpha):
        for each in (method, "float64", "qr"):
            yield solve_by_method(each, backend, problem, alpha)

    monkeypatch.setattr(ridge, "_iterate_attempts", iterate_attempts)


def fit_and_assert_contract(
    row_count=ROW_COUNT,
    node_count=NODE_COUNT,
    feature_count=8,
    noise=0.05,
    transform_data=None,
    weights=None,
    **settings,
):
    X, Y = simulate(row_count + 1000, feature_count, noise=noise)
    X, Y = transform_data(X, Y) if transform_data else (X, Y)
    is_test = np.arange(len(X)) % (len(X) // 1000) == 0
    weights = None if weights is None else weights(np.random.default_rng(0), (~is_test).sum())
    settings = {"alpha": 1e-3, "init": random_layer(feature_count, node_count), "scaling": None} | settings
    model = elmx.ELMRegressor(**settings).fit(X[~is_test], Y[~is_test], weights)
    assert_keeps_contract(model, X[~is_test], Y[~is_test], X[is_test], Y[is_test], weights)
    return model


def add_outliers(X, Y):
    X[1::997] *= 300
    Y[1::1013] += 50
    return X, Y


HARD_CASES = {
    "noise-free": {"noise": 0, "feature_count": 2, "alpha": 1e-6},
    "noise-free linear": {"transform_data": lambda X, Y: (X, X[:, :2] * 3 - 1)},
    "pure noise": {"noise": 30},
    "two inputs": {"feature_count": 2, "node_count": 300},
    "tiny alpha": {"alpha": 1e-8},
    "relu": {"activation": "relu", "alpha": 1e-5},
    "outliers": {"transform_data": add_outliers},
    "relu and outliers": {"activation": "relu", "transform_data": add_outliers},
    "sorted rows": {"transform_data": lambda X, Y: (X[X[:, 0].argsort()], Y[X[:, 0].argsort()])},
    "repeated rows": {"transform_data": lambda X, Y: (X.round(), Y), "alpha": 1e-5},
    "offset targets": {"transform_data": lambda X, Y: (X, Y + 1e6)},
    "offset targets, no intercept": {"transform_data": lambda X, Y: (X, Y + 1000), "fit_intercept": False},
    "offset inputs": {"transform_data": lambda X, Y: (X + 1000, Y), "activation": "sine"},
    "extreme weights": {"weights": lambda rng, n: 10 ** rng.uniform(-8, 8, n)},
    "mostly zero weights": {"weights": lambda rng, n: 1.0 * (rng.random(n) < 0.02)},
}


FLOAT64_FALLBACK_CASES = {"offset inputs", "extreme weights", "mostly zero weights"}


@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.parametrize("method", ["sketch", "float32"])
def test_fast_paths_keep_the_contract_or_fall_back_to_float64(method, case, monkeypatch):
    force_solver(monkeypatch, method)
    assert fit_and_assert_contract(**HARD_CASES[case]).precision_ == (
        "float64" if case in FLOAT64_FALLBACK_CASES else "float32"
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "weights", [None, lambda rng, n: rng.uniform(0.5, 2, n)], ids=["unweighted", "weighted"]
)
@pytest.mark.parametrize(
    ("method", "solver", "precision"),
    [
        ("sketch", "sketch-cg", "float32"),
        ("blocked sketch", "sketch-cg", "float32"),
        ("float32", "cholesky", "float32"),
        ("float64", "cholesky", "float64"),
        ("qr", "pinv", "float64"),
    ],
)
def test_every_path_runs_on_every_backend(
    backend, method, solver, precision, weights, intercept, monkeypatch
):
    force_solver(monkeypatch, method)
    model = fit_and_assert_contract(
        row_count=9001, node_count=50, alpha=0.1, weights=weights, fit_intercept=intercept
    )
    assert (model.solver_, model.precision_) == (solver, precision)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_float64_meets_its_tolerance(backend, activation):
    assert (
        fit_and_assert_contract(row_count=3000, activation=activation, precision="float64").precision_
        == "float64"
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("row_count", "node_count", "feature_count"), [(6000, 60, 8), (3000, 200, 4), (1000, 1200, 12)]
)
@pytest.mark.slow
def test_pinv_matches_the_svd(row_count, node_count, feature_count, intercept):
    fit_and_assert_contract(
        row_count,
        node_count,
        feature_count,
        solver="pinv",
        alpha=0,
        fit_intercept=intercept,
        precision="float64",
    )


@pytest.mark.parametrize(
    ("backend_name", "row_count", "node_count", "expected"),
    [
        ("numpy", 1000, 60, ("cholesky", "float64")),
        ("numpy", 20_000, 60, ("cholesky", "float32")),
        ("numpy", 60_000, 600, ("sketch-cg", "float32")),
        ("stand-in", 20_000, 300, ("cholesky", "float32")),
    ],
)
@pytest.mark.slow
def test_cost_model_selects_the_fastest_solver(backend_name, row_count, node_count, expected):
    compile_kernels("tanh")
    model = fit_and_assert_contract(row_count, node_count, feature_count=20, backend=backend_name, alpha=0.01)
    assert (model.solver_, model.precision_) == expected


@pytest.mark.parametrize("method", ["sketch", "float32"])
def test_constant_targets_do_not_force_float64(method, monkeypatch):
    force_solver(monkeypatch, method)
    X, Y = simulate(ROW_COUNT)
    model = elmx.ELMRegressor(40, alpha=1.0, random_state=0).fit(
        X, np.c_[Y, np.zeros(ROW_COUNT), np.full(ROW_COUNT, 7.5)]
    )
    assert model.precision_ != "float64"
    assert (model.predict(X)[:, 2:] == [0, 7.5]).all()


@given(
    node_count=st.integers(1, 150),
    feature_count=st.integers(1, 20),
    exponent=st.integers(-7, 2),
    noise=st.sampled_from([0, 1e-3, 0.1]),
    activation=st.sampled_from(sorted(ACTIVATIONS)),
    intercept=st.booleans(),
    precision=st.sampled_from(["auto", "float64"]),
)
def test_the_contract_holds_for_any_settings(
    node_count, feature_count, exponent, noise, activation, intercept, precision
):
    settings = {"activation": activation, "fit_intercept": intercept, "precision": precision}
    fit_and_assert_contract(6000, node_count + 3, feature_count, noise, alpha=10.0**exponent, **settings)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("level_count", "activation"), [(3, "sine"), (3, "tanh"), (30, "relu")])
def test_the_contract_holds_between_the_levels_of_one_repeated_input(
    level_count, activation, is_sorted, monkeypatch
):
    force_sketch(monkeypatch)
    (X, Y), (unseen, actual), (W, b) = (
        simulate(30_000, 1, noise=0),
        simulate(500, 1, seed=1),
        random_layer(1, 60),
    )
    order = X[:, 0].argsort() if is_sorted else slice(None)
    X, Y = np.round(X[order] * level_count) / level_count, Y[order]
    model = elmx.ELMRegressor(init=(5 * W, b), alpha=1e-6, scaling=None, activation=activation).fit(X, Y)
    assert_keeps_contract(model, X, Y, unseen, actual)


@pytest.mark.parametrize("precision", ["auto", "float64"])
@pytest.mark.parametrize("outlier_scale", [1, 1e4, 1e8])
def test_selected_alpha_keeps_the_contract_against_an_svd(outlier_scale, precision):
    """One outlier row dominates the largest eigenvalue, and therefore the error of `eigh`."""
    (X, Y), (unseen, _), layer = simulate(3000, noise=1e-3), simulate(500, seed=1), random_layer(5, 60)
    X[0] *= outlier_scale
    model = elmx.ELMRegressor(init=layer, activation="relu", scaling=None, precision=precision).fit(X, Y)
    H, H_test = model.hidden_activations(X), model.hidden_activations(unseen)

    def predict_by_svd(H, Y):
        U, s, Vt = np.linalg.svd(H - H.mean(axis=0), full_matrices=False)
        beta = Vt.T @ (U.T @ (Y - Y.mean(axis=0)) * s[:, None] / (s[:, None] ** 2 + model.alpha_))
        return (H_test - H.mean(axis=0)) @ beta + Y.mean(axis=0)

    expected = predict_by_svd(H, Y)
    tolerance = max(TOLERANCE[precision], 10 * difference(predict_by_svd(H[::-1], Y[::-1]), expected))
    assert difference(H_test @ model.output_weights_ + model.intercept_, expected) <= tolerance


def test_solvers_return_the_failure_reason():
    (X, Y), host = simulate(ROW_COUNT, inputs=2, noise=0), elmx.get_backend("numpy")
    batch, layer = (
        Batch(X, Y),
        create_dense_layer(Scaler.create_identity(2), *random_layer(2, NODE_COUNT), "tanh"),
    )
    problem = RidgeProblem(layer, TrainingRows(ArrayDataset(batch), batch.take_spaced_rows()))
    assert ridge.solve_by_cholesky(host, problem, 1e-13, Precision.DOUBLE) is SolverFailure.ILL_CONDITIONED
    eigen_solver = ridge.create_eigen_solver(host, problem, Precision.DOUBLE)
    assert eigen_solver.solve(np.full(Y.shape[1], 1e-13)) is SolverFailure.ILL_CONDITIONED
    offset = problem._replace(
        layer=layer._replace(scaler=Scaler(np.full(2, 1e4), np.ones(2)), activation="sine")
    )
    assert ridge.solve_by_cholesky(host, offset, 1e-3, Precision.MIXED) is SolverFailure.ROUNDING
    assert ridge.solve_ridge(host, problem, 1e-13).solver == "pinv"


def test_float64_requires_a_better_conditioned_cholesky_factor():
    X, Y = simulate(2000, inputs=1)
    settings = {"n_hidden": 100, "alpha": 1e-7, "random_state": 0}
    solvers = [
        elmx.FWKELMRegressor(**settings, precision=each).fit(X, Y).solver_ for each in ("auto", "float64")
    ]
    assert solvers == ["cholesky", "pinv"]
