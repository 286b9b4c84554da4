"""The default models on public data: on a GPU, on the CPU beside it, and against xRFM on that GPU."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import elmx
from benchmarks.real_tables import split_images, split_large_table

pytestmark = pytest.mark.on("numpy", "gpu")

split_flights = partial(split_large_table, "flights_2001")


def split_fewer_flights():
    X, X_test, y, y_test = split_flights()
    return X[:55_000], X_test, y[:55_000], y_test


JOBS = {
    "`ELMRegressor()`, flights": (elmx.ELMRegressor(), split_flights),
    "`FWKELMRegressor()`, flights": (elmx.FWKELMRegressor(), split_flights),
    "`AutoELMRegressor()`, flights": (elmx.AutoELMRegressor(), split_flights),
    "`AutoELMRegressor(effort=4)`, flights": (elmx.AutoELMRegressor(4), split_flights),
    "`AutoELMRegressor()`, a tenth of the flights": (elmx.AutoELMRegressor(), split_fewer_flights),
    "`KernelELMClassifier()`, Fashion-MNIST": (elmx.KernelELMClassifier(), split_images),
}
XRFM_JOBS = list(JOBS)[-2:]


def format_score(model, y_test, predictions):
    if is_classifier(model):
        return f"accuracy {accuracy_score(y_test, predictions):.3f}"
    return f"R² {r2_score(y_test, predictions):.3f}"


@pytest.mark.parametrize("job", JOBS)
def test_elmx(timer, backend, limit_row_count, job):
    model, split_data = JOBS[job]
    X, X_test, y, y_test = split_data()
    row_count = limit_row_count(len(X))
    fit = partial(model.set_params(random_state=0).fit, X[:row_count], y[:row_count])
    timer(fit, "gpu-models", job, backend.name)
    timer.metrics["score"] = format_score(model, y_test, model.predict(X_test))


def fit_xrfm(X, y, is_regression):
    """It takes standardized numbers, and tunes itself on validation rows."""
    from xrfm import xRFM

    scaler = StandardScaler().fit(X)
    offset, scale = (y.mean(), y.std()) if is_regression else (0, 1)
    targets = ((y - offset) / scale).astype(np.float32) if is_regression else y.astype(np.int64)
    U, U_validation, targets, validation_targets = train_test_split(
        scaler.transform(X), targets, test_size=0.1, random_state=0
    )
    model = xRFM(random_state=0, verbose=False).fit(U, targets, U_validation, validation_targets)
    return lambda X_test: offset + scale * model.predict(scaler.transform(X_test))


@pytest.mark.parametrize("job", XRFM_JOBS)
def test_xrfm(timer, backend, limit_row_count, job):
    pytest.importorskip("xrfm")
    if backend.name != "cupy":
        pytest.skip("runs once, beside CuPy")
    backend.xp.get_default_memory_pool().free_all_blocks()
    model, split_data = JOBS[job]
    X, X_test, y, y_test = map(np.asarray, split_data())
    row_count = limit_row_count(len(X))
    fit = partial(fit_xrfm, X[:row_count], y[:row_count], not is_classifier(model))
    predict = timer(fit, "gpu-models", job, "xRFM", once=True)
    timer.metrics["score"] = format_score(model, y_test, predict(X_test))
