"""Intervals and α as a model is continued, calibrated and stored. All data is simulated."""

import pickle

import numpy as np
import pytest

import elmx
from tests.support.reference import simulate

X, Y = simulate(14_000, inputs=3, outputs=1)
y, NOISE = Y[:, 0], np.random.default_rng(1).normal(size=len(X))


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_intervals_adapt_to_increased_noise(is_reloaded, tmp_path):
    model = elmx.ELMRegressor(60, random_state=0).fit(X[:1000], y[:1000])
    for indices in np.split(np.arange(1000, 4000), 6):
        model.partial_fit(X[indices], (y + NOISE)[indices]).save(tmp_path / "model.elmx")
        model = elmx.load(tmp_path / "model.elmx") if is_reloaded else model
    mixed = y + NOISE * (np.arange(len(y)) % 4 > 0)
    assert 0.87 < compute_coverage(model, X[4000:], mixed[4000:]) < 0.94


def test_alpha_can_become_automatic():
    model = elmx.ELMRegressor(50, alpha=1e3, random_state=0).fit(X[:1000], y[:1000])
    assert model.set_params(alpha="auto").partial_fit(X[1000:1100], y[1000:1100]).alpha_ < 1


def test_duplicated_row_counts_as_one_calibration_error():
    inputs, targets = X[:1000].copy(), (y + 0.1 * NOISE)[:1000]
    inputs[:400], targets[:400] = 0, 0
    model = elmx.ELMRegressor(random_state=0).fit(inputs, targets)
    assert 0.85 < compute_coverage(model, X[1000:], (y + 0.1 * NOISE)[1000:]) < 0.96


def test_calibrating_on_negative_targets_removes_the_target_floor():
    model = elmx.ELMRegressor(random_state=0).fit(X[:300], abs(y[:300]))
    assert compute_coverage(model.calibrate(X[300:900], -abs(y[300:900])), X[900:], -abs(y[900:])) > 0.85


def test_overflowing_batch_is_refused_immediately():
    model = elmx.ELMRegressor(random_state=0).partial_fit(X[:100], y[:100])
    with pytest.raises(ValueError, match="X must stay within ±1e150"):
        model.partial_fit(X[:3] * 1e200, y[:3])
    assert np.isfinite(model.predict(X[:3])).all()


def test_pickle_holds_no_rows_after_warm_up():
    pickled = pickle.dumps(elmx.ELMRegressor(60, random_state=0).partial_fit(X, y))
    assert not any(row.tobytes() in pickled for row in X[:100])
    assert pickle.loads(pickled).score(X, y) > 0.9
