"""Every estimator through the CuPy adapter, with rows on the host or on any device. Rows are simulated."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

import elmx
from elmx.backends import get_array_backend, to_host
from elmx.cli import main
from tests.support.emulated_cupy import machine
from tests.support.reference import assert_agrees, simulate

pytestmark = pytest.mark.slow

X, Y = simulate(400)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))
ESTIMATORS = [name for name in elmx.__all__ if name.endswith(("Regressor", "Classifier", "CV"))]


def predict_outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def fit_estimator(name, convert=np.asarray, **parameters):
    model = getattr(elmx, name)(random_state=0, **parameters)
    y = (Y[:, 0] > np.median(Y[:, 0])).astype(int) if is_classifier(model) else Y
    return model.fit(convert(X), convert(y), sample_weight=convert(WEIGHTS))


@cache
def predict_on_numpy(name):
    return predict_outputs(fit_estimator(name, backend="numpy"), X)


def assert_matches_numpy(name, predictions):
    expected = predict_on_numpy(name)
    if name.startswith("Auto"):  # rounding affects its model selection
        assert np.corrcoef(predictions[:, 0], expected[:, 0])[0, 1] > 0.98
    else:
        assert_agrees(predictions, expected, "auto")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_host_input_matches_numpy(cupy_backend, monkeypatch, name):
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.setattr(cupy_backend, "max_host_solve_nodes", 0)
    model = fit_estimator(name, backend="cupy")
    assert model.backend_ == "cupy"
    assert_matches_numpy(name, predict_outputs(model, X))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fit_runs_on_the_device_of_its_input(emulation, name):
    def to_second_device(array):
        with emulation.xp.cuda.Device(1):
            return emulation.asarray(array)

    emulation.xp.get_default_memory_pool().set_limit(size=1)  # nothing fits on the first
    model = fit_estimator(name, to_second_device)
    predictions = predict_outputs(model, to_second_device(X))
    assert predictions.device.id == 1
    assert get_array_backend(model.predict(to_second_device(X))) is emulation
    assert_matches_numpy(name, to_host(predictions))


@pytest.mark.parametrize("is_backend_explicit", [False, True])
@pytest.mark.parametrize("device_argument", ["X", "y"])
def test_boosted_ensemble_accepts_x_and_y_on_different_backends(device, device_argument, is_backend_explicit):
    def fit_and_predict(backend, **tables):
        model = elmx.ELMEnsembleRegressor(n_members=3, method="boost", random_state=0, backend=backend)
        return model.fit(**{"X": X, "y": Y} | tables).predict(X)

    mixed = fit_and_predict(
        device.name if is_backend_explicit else None,
        **{device_argument: device.asarray({"X": X, "y": Y}[device_argument])},
    )
    assert_agrees(mixed, fit_and_predict("numpy"), "auto")


def test_cli_fit_uses_the_fused_kernel(emulation, monkeypatch, tmp_path):
    X, y = simulate(45_730, inputs=9, outputs=1, noise=0.5)  # the shape of UCI's protein table
    table = pd.DataFrame(np.exp(3 * X)).add_prefix("x").assign(y=y)
    table.to_csv(tmp_path / "table.csv", index=False)

    def train_model(backend):
        monkeypatch.setenv("ELMX_BACKEND", backend)
        arguments = [
            "--model",
            "elm",
            "--target",
            "y",
            "--test-size",
            "0",
            "--out",
            str(tmp_path / f"{backend}.elmx"),
        ]
        with pytest.raises(SystemExit, match="0"):
            main(["fit", str(tmp_path / "table.csv"), *arguments])
        return elmx.load(tmp_path / f"{backend}.elmx")

    with machine.count_operations() as counts:
        on_gpu = train_model("cupy")
    summed_row_count = sum(
        shape[1] for name, shape in counts.launches if name == "elmx_activate_design_block"
    )
    assert len(table) <= summed_row_count < 1.5 * len(table)  # one pass, by the fused kernel
    assert (on_gpu.estimator_.backend_, on_gpu.estimator_.precision_) == ("cupy", "float32")
    on_cpu = train_model("numpy")
    assert_agrees(*(model.predict(table[:2000]) for model in (on_gpu, on_cpu)), "auto")


METHOD_CALLS = {
    "score": lambda model, X, y: model.score(X, y),
    "hidden_activations": lambda model, X, y: model.hidden_activations(X),
    "predict_interval": lambda model, X, y: model.predict_interval(X)[1],
    "calibrate": lambda model, X, y: model.calibrate(X, y).predict_interval(X)[0],
    "partial_fit": lambda model, X, y: model.partial_fit(X, y).predict(X),
    "robust fit": lambda model, X, y: model.set_params(loss="huber").fit(X, y).predict(X),
    "weights": lambda model, X, y: model.fit(to_host(X), to_host(y), sample_weight=X[:, 0]).predict(X),
}


@pytest.mark.parametrize("method", METHOD_CALLS)
def test_methods_run_on_the_device_of_their_input(emulation, method):
    with emulation.xp.cuda.Device(1):
        tables = emulation.asarray(X), emulation.asarray(Y)
    actual = METHOD_CALLS[method](fit_estimator("ELMRegressor", n_hidden=20), *tables)
    assert_allclose(
        to_host(actual), METHOD_CALLS[method](fit_estimator("ELMRegressor", n_hidden=20), X, Y), atol=1e-6
    )
