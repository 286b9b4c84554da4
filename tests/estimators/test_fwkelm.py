import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmx import FWKELMRegressor
from tests.support.reference import assert_agrees, ridge, simulate


def scale_minmax(X):
    return (X - X.min(axis=0)) / np.ptp(X, axis=0)


@pytest.mark.parametrize("statistic", ["std", "cv"])
@pytest.mark.parametrize("row_count", [300, 7001])
def test_bootstrap_weights_match_a_loop_over_replicates(backend, statistic, row_count):
    X, Y = simulate(row_count)
    X = np.sort(X ** [1, 2, 4, 8, 0.3], axis=0)
    model = FWKELMRegressor(5, statistic=statistic, n_bootstrap=400, random_state=0).fit(X, Y)

    rng, scaled = np.random.default_rng(1), scale_minmax(X)
    samples = (scaled[rng.integers(row_count, size=row_count)] for _ in range(400))
    dispersions = np.array([s.std(axis=0) / (s.mean(axis=0) if statistic == "cv" else 1) for s in samples])
    weights = dispersions / dispersions.sum(axis=1, keepdims=True)
    assert (
        abs(model.feature_weights_ - weights.mean(axis=0)) < 4 * weights.std(axis=0) * np.sqrt(2 / 400)
    ).all()
    assert_allclose(model.feature_weights_std_, weights.std(axis=0), rtol=0.2)


@pytest.mark.parametrize("statistic", ["std", "cv"])
def test_constant_feature_has_zero_weight(statistic):
    X, Y = simulate(50)
    X[:, 1], X[:, 2] = 3.3, np.arange(50) == 0  # the indicator is constant in a third of the replicates
    weights = FWKELMRegressor(5, statistic=statistic).fit(X, Y).feature_weights_
    assert weights[1] == 0
    assert_allclose(weights.sum(), 1)


def test_the_nodes_follow_the_published_formula(backend):
    X, Y = simulate(200)
    model = FWKELMRegressor(25, weighting=[1, 2, 3, 4, 0], alpha=1e-3).fit(X * 9 + 4, Y)
    centers = ((model.centres_ - 4) / 9 - X.min(axis=0)) / np.ptp(X, axis=0)
    distances = (((scale_minmax(X)[:, None] - centers) * [0.1, 0.2, 0.3, 0.4, 0]) ** 2).sum(axis=2)
    H = np.exp(-distances / (2 * model.widths_**2))
    assert_allclose(model.hidden_activations(X * 9 + 4), H, atol=1e-12)
    assert_agrees(model.predict(X * 9 + 4), ridge(H, Y, 1e-3)(H))


def test_offset_float32_points_match_centered_ones(backend):
    x = np.linspace(500, 501, 20, dtype="f4")[:, None]
    model, y = FWKELMRegressor(10, scaling=None, alpha=1e-6, random_state=0), np.sin(5 * (x - 500))
    assert_agrees(model.fit(x, y).predict(x), model.fit(x - 500, y).predict(x - 500))


@pytest.mark.slow
def test_learned_weights_find_the_informative_features(backend):
    (X, Y), (unseen, actual) = simulate(1000, inputs=3), simulate(1000, inputs=3, seed=1)
    noise = np.random.default_rng(5).random((2, 1000, 20))
    model = FWKELMRegressor(200, weighting="learned", random_state=0)
    baseline_score = model.fit(X, Y).score(unseen, actual)
    assert model.fit(np.c_[X, noise[0]], Y).score(np.c_[unseen, noise[1]], actual) > baseline_score - 0.02
    assert set(np.argsort(model.feature_weights_)[-3:]) == {0, 1, 2}


def test_learned_weights_find_features_that_act_only_in_a_product():
    X = np.random.default_rng(0).normal(size=(2000, 30))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = FWKELMRegressor(200, weighting="learned", random_state=0).fit(X[:1000], y[:1000])
    assert set(np.argsort(model.feature_weights_)[-3:]) == {0, 1, 2}
    assert model.score(X[1000:], y[1000:]) > 0.95
