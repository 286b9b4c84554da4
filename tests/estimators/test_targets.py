"""Skewed targets, target outliers and large target counts. All data is simulated."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

import elmx
from tests.support.reference import assert_agrees, simulate

X, Y = simulate(1000, inputs=3)
UNSEEN, ACTUAL = simulate(1000, inputs=3, seed=1)
MODELS = [
    elmx.ELMRegressor(60),
    elmx.FWKELMRegressor(60, alpha=1e-3),
    elmx.KernelELMRegressor(),
    elmx.ELMRegressorCV((30, 60)),
    elmx.ELMEnsembleRegressor(elmx.ELMRegressor(40), n_members=2),
]
parametrize_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@parametrize_model
def test_log_transform_fits_targets_spanning_orders_of_magnitude(model):
    model = clone(model).set_params(target_transform="log", random_state=0).fit(X[:400], np.exp(5 * Y[:400]))
    assert np.median(np.abs(np.log(model.predict(UNSEEN)) - 5 * ACTUAL)) < 0.25


@parametrize_model
def test_huber_loss_ignores_target_outliers(model):
    contaminated = Y[:400] + 1000 * (np.random.default_rng(0).random((400, 2)) < 0.1)
    assert (
        clone(model).set_params(loss="huber", random_state=0).fit(X[:400], contaminated).score(UNSEEN, ACTUAL)
        > 0.93
    )


def test_transform_and_huber_loss_round_trip_on_every_backend(backend, tmp_path):
    model = elmx.ELMRegressor(30, alpha=0.01, target_transform=0.5, loss="huber", random_state=0)
    expected = clone(model).set_params(backend="numpy").fit(X, Y**2).predict(UNSEEN)
    model.fit(backend.asarray(X), backend.asarray(Y**2)).save(tmp_path / "model.elmx")
    assert_agrees(elmx.load(tmp_path / "model.elmx").predict(UNSEEN), expected)


def test_partial_fit_supports_log_transform_with_zeros():
    inputs, targets = simulate(15_000, inputs=3)
    model, counts = elmx.ELMRegressor(target_transform="log", random_state=0), np.floor(np.exp(2 * targets))
    for indices in np.array_split(np.arange(len(inputs)), 5):
        model.partial_fit(inputs[indices], counts[indices])
    assert model.score(UNSEEN, np.floor(np.exp(2 * ACTUAL))) > 0.85


@pytest.mark.parametrize(
    ("settings", "method", "message"),
    [
        ({"target_transform": "log"}, "fit", "at least 0, but column 0"),
        ({"target_transform": "log"}, "partial_fit", "at least 0, but column 0"),
        ({"target_transform": "sqrt"}, "fit", '"log" or None'),
        ({"loss": "huber"}, "partial_fit", "needs fit"),
    ],
)
def test_invalid_target_options_are_refused(settings, method, message):
    with pytest.raises(ValueError, match=message):
        getattr(elmx.ELMRegressor(**settings), method)(X, Y - 10)


@pytest.mark.parametrize(
    "model",
    [*MODELS, elmx.ELMRegressor(30, solver="pinv"), elmx.AutoELMRegressor(0.2)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.slow
def test_memory_and_file_size_are_linear_in_target_count(model, tmp_path):
    def measure_bytes(target_count):
        inputs, targets = simulate(40, outputs=target_count)
        tracemalloc.start()
        clone(model).set_params(random_state=0).fit(inputs, targets).save(tmp_path / "model.elmx")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([peak_bytes, (tmp_path / "model.elmx").stat().st_size])

    assert (measure_bytes(2000) < 11 * measure_bytes(200)).all()


@pytest.mark.parametrize("target_count", [1, 3])
def test_huber_loss_keeps_a_large_true_effect(target_count):
    rng = np.random.default_rng(0)
    inputs = np.c_[rng.normal(size=(800, 2)), rng.random(800) < 0.1]
    targets = inputs[:, :1] + 0.1 * rng.normal(size=(800, target_count))
    targets[:, 0] += 50 * inputs[:, 2]
    model = elmx.ELMRegressor(loss="huber", random_state=0).fit(inputs, targets)
    assert model.predict([[0, 0, 1]])[0, 0] == pytest.approx(50, abs=0.5)


def test_huber_loss_handles_an_outlier_in_every_row():
    contaminated = np.tile(Y[:400], 20) + 1000 * (np.random.default_rng(0).random((400, 40)) < 0.1)
    model = elmx.ELMRegressor(loss="huber", random_state=0).fit(X[:400], contaminated)
    assert model.score(UNSEEN, np.tile(ACTUAL, 20)) > 0.93


def test_one_tiny_target_does_not_distort_the_log_transform():
    counts = np.maximum(Y[:400, 0], 0)
    model = elmx.ELMRegressor(target_transform="log", random_state=0).fit(X[:400], np.r_[1e-9, counts[1:]])
    assert model.score(UNSEEN, np.maximum(ACTUAL[:, 0], 0)) > 0.85
