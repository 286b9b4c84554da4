import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import elmx
from elmx import ELMRegressor, FWKELMRegressor
from tests.support.reference import assert_agrees, random_layer, reference_predictions, simulate

X, Y = simulate(400)
UNSEEN, ACTUAL = simulate(300, seed=1)
parametrize_estimator_class = pytest.mark.parametrize("estimator_class", [ELMRegressor, FWKELMRegressor])


@pytest.mark.parametrize(
    ("scaling", "compute_offset", "compute_scale"),
    [("minmax", np.min, np.ptp), ("standard", np.mean, np.std)],
)
@pytest.mark.parametrize(("solver", "alpha"), [("cholesky", 1e-3), ("pinv", 0)])
def test_classic_elm_matches_the_reference(backend, scaling, compute_offset, compute_scale, solver, alpha):
    raw_X, raw_Y, layer = 50 * X + 7, 20 * Y + 300, random_layer(5, 30)
    (x0, dx), (y0, dy) = (
        (compute_offset(table, axis=0), compute_scale(table, axis=0)) for table in (raw_X, raw_Y)
    )
    scaled = (raw_X - x0) / dx, (raw_Y - y0) / dy, (50 * UNSEEN + 7 - x0) / dx
    expected = y0 + dy * reference_predictions(*scaled, layer, alpha=alpha, intercept=False)
    model = ELMRegressor(init=layer, scaling=scaling, solver=solver, alpha=alpha, fit_intercept=False)
    assert_agrees(model.fit(raw_X, raw_Y).predict(50 * UNSEEN + 7), expected)


@parametrize_estimator_class
@pytest.mark.parametrize("row_count", [400, 5000])
def test_seeded_model_agrees_on_every_backend(backend, estimator_class, row_count):
    model = estimator_class(40, precision="float64", random_state=3)
    X, Y = simulate(row_count)
    on_backend = model.fit(backend.asarray(X), backend.asarray(Y)).predict(UNSEEN)
    assert_agrees(on_backend, model.set_params(backend="numpy").fit(X, Y).predict(UNSEEN))


@parametrize_estimator_class
def test_the_fitted_weights_reproduce_the_predictions(backend, estimator_class):
    model = estimator_class(30, alpha=1e-3).fit(X, Y)
    assert_agrees(model.hidden_activations(X) @ model.output_weights_ + model.intercept_, model.predict(X))


def test_uniform_weights_lie_in_the_range():
    model = ELMRegressor(200, weight_range=(0, 0.5), scaling=None).fit(X, Y)
    drawn = np.vstack([model.input_weights_, model.biases_])
    assert drawn.shape == (6, 200)
    assert_allclose([drawn.min(), drawn.mean(), drawn.max()], [0, 0.25, 0.5], atol=0.02)
    assert_allclose(model.hidden_activations(X), 1 / (1 + np.exp(-X @ model.input_weights_ - model.biases_)))


def test_outputs_equal_separate_fits_on_the_same_layer(backend):
    small_X, y = X[:3], Y[:3, :1]
    targets = np.c_[y, -y, Y[:3], y * 1e6]
    model = ELMRegressor(10, alpha=1e-3, random_state=0)
    separate = np.column_stack([model.fit(small_X, column).predict(UNSEEN) for column in targets.T])
    assert_agrees(model.fit(small_X, targets).predict(UNSEEN), separate)


@parametrize_estimator_class
@pytest.mark.parametrize("row_count", [400, 4000])
def test_predictions_are_invariant_to_units(estimator_class, row_count):
    X, Y = simulate(row_count)
    model = estimator_class(100, random_state=0)
    expected = model.fit(X, Y).predict(UNSEEN)
    assert_agrees(model.fit(X * 100 + 1000, Y + 1000).predict(UNSEEN * 100 + 1000) - 1000, expected, "auto")


@pytest.mark.parametrize("init", ["auto", "uniform"])
def test_an_odd_activation_fits_an_even_function(init):
    x = np.linspace(-1, 1, 200)[:, None]
    assert ELMRegressor(30, activation="tanh", init=init, scaling=None).fit(x, x**2).score(x, x**2) > 0.9999


@pytest.mark.parametrize("solver", ["auto", "cholesky", "pinv"])
def test_a_singular_problem_gets_the_least_norm_solution(backend, solver):
    x, y, layer = np.array([[0.0], [0], [1]]), np.array([[1.0], [2], [5]]), random_layer(1, 10)
    model = ELMRegressor(init=layer, alpha=0, solver=solver, scaling=None, fit_intercept=False).fit(x, y)
    assert_allclose(model.output_weights_, np.linalg.pinv(model.hidden_activations(x), rtol=1e-12) @ y)


def test_a_pinv_tolerance_drops_singular_values():
    model = ELMRegressor(
        40, init="uniform", scaling=None, solver="pinv", pinv_tolerance=0.1, fit_intercept=False
    )
    H = model.fit(X, Y).hidden_activations(X)
    assert_allclose(model.output_weights_, np.linalg.pinv(H, rtol=0.1 / np.linalg.norm(H, 2)) @ Y, atol=1e-9)


def test_float32_data_gives_the_float64_model(backend):
    x, layer = np.linspace(0, 1, 200, dtype="f4")[:, None], random_layer(1, 50)
    y = np.sin(6 * x)
    expected = reference_predictions(x.astype(float), y.astype(float), x.astype(float), layer, alpha=1e-6)
    assert_agrees(ELMRegressor(init=layer, scaling=None, alpha=1e-6).fit(x, y).predict(x), expected)


@parametrize_estimator_class
def test_constant_target_is_exact_and_does_not_affect_other_targets(backend, estimator_class):
    model = estimator_class(30, random_state=0)
    predictions = model.fit(X, np.c_[Y, np.zeros(400), np.full(400, 0.1)]).predict(UNSEEN)
    assert_array_equal(predictions[:, 2:], np.tile([0, 0.1], (300, 1)))
    assert_agrees(predictions[:, :2], model.fit(X, Y).predict(UNSEEN))


@parametrize_estimator_class
@pytest.mark.parametrize("scaling", ["auto", "minmax", "standard", "robust", None])
def test_constant_and_duplicated_columns_keep_the_accuracy(estimator_class, scaling):
    def add_redundant_columns(table):
        return np.c_[table, np.full(len(table), 0.1), table[:, 0]]

    assert (
        estimator_class(100, scaling=scaling, random_state=0)
        .fit(add_redundant_columns(X), Y)
        .score(add_redundant_columns(UNSEEN), ACTUAL)
        > 0.9
    )


@parametrize_estimator_class
def test_read_only_inputs_are_not_modified(backend, estimator_class):
    arrays = [array.copy() for array in (X, Y, np.arange(400.0))]
    for array in arrays:
        array.flags.writeable = False
    estimator_class(20).fit(*arrays).predict(arrays[0])
    assert_array_equal(arrays[0], X)


@parametrize_estimator_class
def test_zero_weight_rows_are_ignored(backend, estimator_class):
    model = estimator_class(30, random_state=0)
    expected = model.fit(X, Y).predict(UNSEEN)
    model.fit(np.r_[X, X[:9] * 1e3], np.r_[Y, Y[:9] + 99], np.r_[np.ones(400), np.zeros(9)])
    assert_agrees(model.predict(UNSEEN), expected)


def test_refit_discards_the_previous_state():
    model = (
        ELMRegressor(20, random_state=0).fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), Y[:, 0]).fit(X, Y)
    )
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict(X), ELMRegressor(20, random_state=0).fit(X, Y).predict(X))


def test_several_outputs_work_in_pipelines_and_searches():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), ELMRegressor()), {"elmregressor__n_hidden": [2, 60]}
    )
    assert search.fit(X, Y).best_params_ == {"elmregressor__n_hidden": 60}


def test_the_score_table_has_a_row_per_named_output():
    model = ELMRegressor(50).fit(X, pd.DataFrame(Y, columns=["heat", "cool"]))
    table = model.evaluate(UNSEEN, pd.DataFrame(ACTUAL, columns=["heat", "cool"])[["cool", "heat"]])
    errors = model.predict(UNSEEN) - ACTUAL
    assert list(table.index) == ["heat", "cool"]
    assert_allclose(table["r2"], r2_score(ACTUAL, ACTUAL + errors, multioutput="raw_values"))
    assert_allclose(table[["rmse", "mae"]].T, [np.sqrt((errors**2).mean(axis=0)), abs(errors).mean(axis=0)])


def test_repeated_runs_report_mean_and_deviation():
    table = elmx.repeated_scores(ELMRegressor(50), X, Y, runs=4)
    assert (table["r2", "mean"] > 0.9).all()
    assert table["r2", "std"].between(1e-6, 0.05).all()
