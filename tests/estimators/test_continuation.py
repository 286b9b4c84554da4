"""Past the training range, lines stay lines and everything else levels off. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import elmx

REGRESSORS = [
    elmx.ELMRegressor(),
    elmx.FWKELMRegressor(),
    elmx.KernelELMRegressor(),
    elmx.ELMRegressorCV((40, 160)),
    elmx.ELMEnsembleRegressor(n_members=2),
    elmx.AutoELMRegressor(0.2),
]
CLASSIFIERS = [
    elmx.ELMClassifier(),
    elmx.FWKELMClassifier(),
    elmx.KernelELMClassifier(),
    elmx.AutoELMClassifier(0.2),
]


@pytest.fixture(params=REGRESSORS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param).set_params(random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_effect_on_each_target_continues_by_its_own_shape(model, rng):
    X = rng.uniform(0, 10, (300, 2))
    Y = np.column_stack([3 * X[:, 0] + 4 * np.sin(X[:, 1]), 10 * np.tanh(X[:, 0] - 5)])
    model.fit(X, Y + rng.normal(0, 0.2, Y.shape))
    predictions = model.predict([[20, np.pi / 2], [-10, np.pi / 2], [100, np.pi / 2]])
    assert_allclose(predictions[:, 0], [64, -26, 304], rtol=0.06)
    assert_allclose(predictions[:, 1], [10, -10, 10], rtol=0.2)


def test_a_noisy_line_keeps_rising_inside_a_widening_interval(rng):
    X, X_test = rng.uniform(0, 10, (200, 1)), np.array([[10.0], [11], [15], [19]])
    model = elmx.ELMRegressor(random_state=0).fit(X, 3 * X[:, 0] + rng.normal(0, 10, 200))
    lower, upper = model.predict_interval(X_test)
    assert (np.diff(model.predict(X_test)) > 0).all()
    assert (np.diff(upper - lower) > 0).all()


def simulate_seasonal_trend(rng):
    table = pd.DataFrame({"date": pd.date_range("2020", periods=550, freq="2D")})
    return table, 0.2 * np.arange(550) + 5 * np.sin(np.arange(550) / 29.07) + rng.normal(size=550)


def test_a_trend_in_dates_continues(model, rng):
    table, y = simulate_seasonal_trend(rng)
    later = table[365:] + pd.Timedelta(days=364)  # the same weekdays, and nearly the same seasons
    rise = model.fit(table[:365], y[:365]).predict(later) - model.predict(table[365:])
    assert rise.mean() == pytest.approx(0.1 * 364, rel=0.02)


def test_the_default_model_forecasts_a_seasonal_trend(rng):
    table, y = simulate_seasonal_trend(rng)
    assert elmx.ELMRegressor(random_state=0).fit(table[:365], y[:365]).score(table[365:], y[365:]) > 0.85


@pytest.mark.parametrize("estimator", [elmx.ELMRegressor(), elmx.AutoELMRegressor(0.2)], ids=repr)
def test_an_irrelevant_feature_changes_nothing_wherever_it_lies(estimator, rng):
    X = rng.normal(size=(900, 3))
    y = 5 * np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 900)
    estimator.set_params(random_state=0).fit(X[:600], y[:600])
    expected = estimator.score(X[600:], y[600:])
    for shift in (-1e6, 5):
        assert estimator.score(X[600:] + np.array([0, 0, shift]), y[600:]) > expected - 0.015


def test_an_irrelevant_feature_past_its_range_costs_no_accuracy(model, rng):
    X = rng.normal(size=(900, 3))
    y = 5 * np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 900)
    expected = model.fit(X[:600], y[:600]).score(X[600:], y[600:])
    for shift in (-1e6, 8):
        assert model.score(X[600:] + np.array([0, 0, shift]), y[600:]) > expected - 0.015


def test_a_target_that_was_only_positive_by_chance_can_be_negative(model, rng):
    X = rng.uniform(0, 8, (200, 1))
    model.fit(X, 10 - X[:, 0] + rng.normal(0, 0.1, 200))
    (lower,), (upper,) = model.predict_interval([[12.0]])
    assert model.predict([[12.0]])[0] == pytest.approx(-2, abs=0.4)
    assert lower < -2 < upper


def test_a_concentration_is_never_negative(model, rng):
    X, X_test = rng.uniform(0, 5, (200, 2)), rng.uniform(-5, 12, (500, 2))
    model.fit(X, np.exp(-X[:, 0]) * (1 + X[:, 1]) * rng.lognormal(0, 0.1, 200))
    assert model.predict_interval(X_test)[0].min() >= 0


@pytest.mark.parametrize("thresholds", [[0], [-0.7, 0.7]], ids=str)
@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_a_linear_boundary_holds_under_a_shift_along_it(classifier, thresholds, rng):
    X = rng.normal(size=(1200, 3))
    X[600:, :2] += 5
    y = np.digitize(X[:, 0] - X[:, 1] + rng.normal(0, 0.1, 1200), thresholds)
    assert clone(classifier).set_params(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.88


ONLINE_MODELS = [
    elmx.ELMRegressor(),
    elmx.FWKELMRegressor(),
    elmx.ELMRegressor(60, init="uniform", alpha=1e-4),
    elmx.ELMRegressor(60, init="sparse", scaling=None),
    elmx.ELMRegressor(40, init="uniform", solver="pinv"),
]


@pytest.mark.parametrize("estimator", ONLINE_MODELS, ids=repr)
def test_partial_fit_learns_a_feature_that_was_constant(estimator, rng):
    X = rng.normal(size=(3000, 3))
    X[:, 2] = 7 + (np.arange(3000) >= 1500) * (np.arange(3000) % 30 == 0)
    y = X[:, 1] - 12 * (X[:, 2] - 7) + rng.normal(0, 0.1, 3000)
    model = (
        clone(estimator).set_params(random_state=0).fit(X[:1500], y[:1500]).partial_fit(X[1500:], y[1500:])
    )
    assert_allclose(model.predict([[0, 0, 7], [0, 0, 8]]), [0, -12], atol=0.6)


def test_added_nodes_have_the_exact_statistics_of_the_earlier_rows(rng):
    X = np.column_stack([rng.normal(size=400), np.r_[np.zeros(200), rng.normal(size=200)]])
    y = np.sin(X[:, 0]) * (1 + X[:, 1])
    for model in (elmx.ELMRegressor(20, alpha=0.1), elmx.FWKELMRegressor(20, alpha=0.1)):
        H = model.fit(X[:200], y[:200]).partial_fit(X[200:], y[200:]).hidden_activations(X)
        H -= H.mean(axis=0)
        expected = np.linalg.solve(H.T @ H + 0.1 * np.eye(H.shape[1]), H.T @ y)
        assert_allclose(model.output_weights_[:, 0], expected, atol=1e-7)


def test_partial_fit_updates_the_slopes(rng):
    X = np.r_[rng.random(300), 2 * rng.random(600)][:, None]
    y = 10 * np.minimum(X[:, 0], 1) + rng.normal(0, 0.1, 900)
    model = elmx.ELMRegressor(random_state=0).fit(X[:300], y[:300])
    with pytest.warns(UserWarning, match="far outside"):
        assert model.partial_fit(X[300:], y[300:]).predict([[4.0]])[0] == pytest.approx(10, abs=2)


def test_a_feature_that_was_constant_gets_a_slope_and_an_imputed_variance(rng):
    X = np.column_stack([rng.normal(size=900), np.r_[np.ones(300), rng.uniform(0, 4, 600)]])
    y = X[:, 0] + 2 * X[:, 1] + rng.normal(0, 0.1, 900)
    model = elmx.ELMRegressor(random_state=0).fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    (lower,), (upper,) = model.predict_interval([[0, np.nan]])
    assert model.predict([[0, 8.0]])[0] == pytest.approx(16, abs=1)
    assert upper - lower > 6


def test_a_line_in_the_logarithm_stays_finite(rng):
    X = rng.uniform(0, 10, (200, 1))
    model = elmx.ELMRegressor(target_transform="log", random_state=0).fit(X, 1e3 * np.exp(X[:, 0]))
    assert np.isfinite([model.predict([[9999.0]]), *model.predict_interval([[9999.0]])]).all()
