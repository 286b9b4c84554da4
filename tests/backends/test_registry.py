import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import elmx
from elmx.backends import get_array_backend, registry
from tests.support.reference import assert_agrees, simulate

X, Y = simulate(300)


def fit_model(X=X, Y=Y, **parameters):
    return elmx.ELMRegressor(20, alpha=1e-3, random_state=0, **parameters).fit(X, Y)


def test_backend_precedence(monkeypatch):
    on_device = elmx.get_backend("stand-in").asarray(X)
    assert fit_model().backend_ == "numpy"
    assert fit_model(on_device).backend_ == "stand-in"
    monkeypatch.setenv("ELMX_BACKEND", "numpy")
    assert fit_model(on_device).backend_ == "numpy"
    with elmx.use_backend("stand-in"):
        assert fit_model().backend_ == "stand-in"
        assert fit_model(backend="numpy").backend_ == "numpy"
        assert ThreadPoolExecutor().submit(fit_model).result().backend_ == "numpy"
    assert elmx.get_backend().name == "numpy"


def test_unknown_backend_error_lists_valid_names(monkeypatch):
    monkeypatch.setenv("ELMX_BACKEND", "cuppy")
    with pytest.raises(ValueError, match=r"cuppy.*numpy, cupy, jax"):
        fit_model()


def test_unavailable_backend_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "elmx.backends.cupy.backend", None)
    monkeypatch.delitem(registry._instances, "cupy", raising=False)
    with pytest.raises(elmx.BackendUnavailableError, match=r"pip install .cupy-cuda12x\[ctk\]"):
        fit_model(backend="cupy")


def test_device_input_gives_device_output(device):
    model = fit_model(device.asarray(X), device.asarray(Y))
    assert model.backend_ == device.name
    assert get_array_backend(model.predict(device.asarray(X))) is device
    assert type(model.set_params(backend=device.name).predict(X)) is np.ndarray
    assert get_array_backend(model.set_params(backend="numpy").predict(device.asarray(X))) is device
    assert_agrees(pickle.loads(pickle.dumps(model)).predict(X), fit_model().predict(X))


@pytest.mark.parametrize("estimator_type", [elmx.ELMRegressor, elmx.FWKELMRegressor])
def test_device_data_is_not_copied_to_the_host(estimator_type):
    device = elmx.get_backend("stand-in")
    X, Y = map(device.asarray, simulate(100_000))
    device.traffic.clear()
    estimator_type(20, alpha=1e-3).fit(X, Y).predict(X)
    assert device.traffic["to_host"] < X.nbytes / 10
