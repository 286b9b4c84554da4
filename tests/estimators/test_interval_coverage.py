"""90 % intervals hold 90 %: on few rows, with weights, and with imputed inputs. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import elmx

REGRESSORS = [
    elmx.ELMRegressor(),
    elmx.FWKELMRegressor(100),
    elmx.KernelELMRegressor(),
    elmx.ELMRegressorCV((20, 60)),
    elmx.ELMEnsembleRegressor(elmx.ELMRegressor(40), n_members=2),
    elmx.AutoELMRegressor(0.4),
]


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", REGRESSORS, ids=lambda model: type(model).__name__)
def test_mean_coverage_over_sizes_weights_and_seeds(estimator):
    coverages = []
    for seed in range(160):  # the mean then has a standard error of 0.003
        rng, count = np.random.default_rng(seed), (50, 120)[seed % 2]
        X = rng.normal(size=(count + 500, 2))
        y = (seed % 8 >= 2) * X[:, 0] + rng.normal(size=len(X))  # a quarter are pure noise
        weights = rng.exponential(size=count) if seed % 4 == 3 else None
        model = clone(estimator).set_params(random_state=seed).fit(X[:count], y[:count], weights)
        coverages.append(compute_coverage(model, X[count:], y[count:]))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.02)


def test_width_follows_a_feature_that_changes_only_the_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 2))
    model = elmx.ELMRegressor(random_state=0).fit(X, 9 * X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=1500))
    lower, upper = model.predict_interval([[0, -0.8], [0, 0.8]])
    assert (upper - lower)[1] > 3 * (upper - lower)[0]


@pytest.mark.parametrize("missing_count", [0, 150])
def test_a_missing_input_adds_the_variance_that_it_explains(missing_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (1200, 3))
    y = 5 * X[:, 0] * X[:, 1] + rng.normal(0, 0.5, 1200)
    X[:missing_count, 0] = np.nan
    model = elmx.ELMRegressor(random_state=0).fit(X[:600], y[:600])

    def measure(missing_column):
        X_test = np.where(np.arange(3) == missing_column, np.nan, X[600:])
        return compute_coverage(model, X_test, y[600:]), np.median(
            np.subtract(*model.predict_interval(X_test))
        )

    assert 0.82 < measure(0)[0] < 0.97
    assert measure(2)[1] / measure(None)[1] < 1.5


@pytest.mark.parametrize("category_count", [12, 150])
def test_an_unseen_category_is_novel_and_covered(category_count):
    rng = np.random.default_rng(0)
    shops = np.r_[rng.integers(category_count, size=1500), 200:600]
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": rng.normal(size=1900)})
    y = rng.normal(0, 10, 600)[shops] + table["x"].to_numpy() + rng.normal(0, 0.3, 1900)
    model = elmx.ELMRegressor(random_state=0).fit(table[:1500], y[:1500])
    assert compute_coverage(model, table[1500:], y[1500:]) > 0.82
    assert model.novelty(table[1500:]).min() > 1


def test_the_upper_bound_of_a_logarithm_grows_linearly_with_distance():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (300, 1))
    y = np.exp(2 * np.sin(X[:, 0]) + rng.normal(0, 0.3, 300))
    _, upper = (
        elmx.ELMRegressor(target_transform="log", random_state=0).fit(X, y).predict_interval([[16], [26]])
    )
    assert upper[0] < upper[1] < 2.1 * upper[0] < 20 * y.max()


def test_calibration_does_not_count_imputed_variance_twice():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (2400, 2))
    y = 5 * X[:, 0] + rng.normal(0, 0.1, 2400)
    X[400:1400:3, 0] = np.nan
    model = elmx.ELMRegressor(random_state=0).fit(X[:400], y[:400]).calibrate(X[400:1400], y[400:1400])
    assert np.median(np.subtract(*model.predict_interval(X[1400:])[::-1])) < 0.5


def test_extreme_units_give_the_same_intervals():
    X = np.random.default_rng(0).random((100, 2))
    y, X_test = np.sin(3 * X[:, 0]) + X[:, 1] ** 9, np.array([[2, 0.5], [np.nan, 0.5]])
    expected, actual = (
        np.divide(
            elmx.ELMRegressor(random_state=0).fit(X / unit, y * unit).predict_interval(X_test / unit), unit
        )
        for unit in (1, 1e100)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.05)
