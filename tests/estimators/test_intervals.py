import numpy as np
import pytest

import elmx
from tests.support.reference import simulate


def simulate_heavy_tailed(row_count, seed):
    X, Y = simulate(row_count, noise=0, seed=seed)
    return X, Y + [0.05, 0.5] * np.random.default_rng([seed, 1]).standard_t(3, Y.shape)


UNSEEN, ACTUAL = simulate_heavy_tailed(5000, seed=1)


def assert_covers(model, coverage=0.9):
    lower, upper = model.predict_interval(UNSEEN, coverage)
    assert (abs(((lower <= ACTUAL) & (upper >= ACTUAL)).mean(axis=0) - coverage) < 0.03).all()


@pytest.mark.parametrize(
    ("model", "row_count"),
    [
        (elmx.ELMRegressor(), 1500),
        (elmx.ELMRegressor(200), 6000),
        (elmx.FWKELMRegressor(200), 1500),
        (elmx.KernelELMRegressor(), 1500),
        (elmx.ELMRegressorCV(), 1500),
        (elmx.AutoELMRegressor(effort=0.5), 3000),
    ],
    ids=str,
)
@pytest.mark.slow
def test_intervals_reach_nominal_coverage(model, row_count):
    assert_covers(model.set_params(random_state=0).fit(*simulate_heavy_tailed(row_count, seed=0)))


def test_any_model_can_be_calibrated(backend):
    model = elmx.ELMRegressor(40, alpha=1e-3, random_state=0).fit(*simulate_heavy_tailed(500, seed=0))
    with pytest.raises(ValueError, match="calibrate"):
        model.predict_interval(UNSEEN)
    assert_covers(model.calibrate(*simulate_heavy_tailed(3000, seed=2)), 0.8)


def test_coverage_too_high_for_the_row_count_is_refused():
    with pytest.raises(ValueError, match=r"coverage must be at most 0\.95.* held-out errors"):
        elmx.ELMRegressor().fit(*simulate_heavy_tailed(19, seed=0)).predict_interval(UNSEEN, 0.99)


def simulate_skewed(row_count, seed):
    """Return features and a target with multiplicative, right-skewed noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    return X, np.exp(3 * X[:, 0] + np.sin(5 * X[:, 1])) * rng.lognormal(0, 0.4, row_count)


@pytest.mark.parametrize("transform", [None, "log", 0.5])
def test_asymmetric_intervals_cover_each_prediction_quintile(transform):
    X, y = simulate_skewed(5000, 1)
    model = elmx.ELMRegressor(target_transform=transform, random_state=0).fit(*simulate_skewed(3000, 0))
    predictions, (lower, upper) = model.predict(X), model.predict_interval(X)
    for quintile in np.array_split(predictions.argsort(), 5):
        assert 0.84 < np.mean((lower <= y)[quintile] & (y <= upper)[quintile]) < 0.96
    assert lower.min() >= 0
    assert np.mean(upper - predictions > 1.2 * (predictions - lower)) > 0.5
    assert predictions.mean() == pytest.approx(y.mean(), rel=0.04)


def test_intervals_widen_to_match_a_pruned_model():
    model = elmx.FWKELMRegressor(200, random_state=0).fit(*simulate(2000)).prune(6)
    X, Y = simulate(3000, seed=1)
    lower, upper = model.predict_interval(X)
    assert (abs(((lower <= Y) & (Y <= upper)).mean(axis=0) - 0.9) < 0.04).all()


@pytest.mark.parametrize("method", ["average", "boost"])
def test_ensembles_have_intervals(method):
    assert_covers(
        elmx.ELMEnsembleRegressor(n_members=3, method=method, random_state=0).fit(
            *simulate_heavy_tailed(3000, 0)
        )
    )


def test_a_guarded_model_can_be_calibrated_on_noisier_rows():
    model = elmx.ELMRegressor(random_state=0).fit(*simulate(1000, noise=0.01))
    assert_covers(model.calibrate(*simulate_heavy_tailed(3000, seed=2)))
