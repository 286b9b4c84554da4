"""Fits and predictions in unusual states of a process. Each script runs in its own."""

import os
import subprocess
import sys

import pytest

PREFIX = """
import sys, numpy as np, elmx
X = np.random.default_rng(0).normal(size=(20_000, 4))
y = X.sum(axis=1)
model = elmx.ELMRegressor(100, alpha=1e-3, random_state=0)
"""
SHARDED_ROWS = """
import jax
from elmx.backends.jax.backend import JaxBackend
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
JaxBackend._reads_on_host = lambda *_: False  # as for a large array on a GPU
rows = jax.device_put(X.astype("float32"), jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows")))
predictions = np.asarray(model.fit(rows, y).predict(rows))
print(np.allclose(jax.jit(model.predict)(rows), predictions, atol=1e-5) and np.std(predictions - y) < 0.1)
"""
FORKED_CHILD = """
import os, signal
expected = model.set_params(backend="jax").fit(X, y).predict(X)
if os.fork() == 0:
    signal.alarm(30)
    try:
        model.predict(X)
    except elmx.BackendUnavailableError as error:
        print("spawn" in str(error) and np.allclose(model.set_params(backend="numpy").predict(X), expected))
        sys.stdout.flush()
    os._exit(0)
os.wait()
"""
AFTER_MAIN_THREAD = """
import threading
np.savetxt("table.csv", np.c_[X, y], delimiter=",", header="a,b,c,d,y", comments="")
np.save("X.npy", X)
def fit_all():
    return min(model.fit(*data).score(X, y) for data in [("table.csv", "y"), (np.load("X.npy", "r"), y)])
fit_all()
threading.Thread(target=lambda: threading.main_thread().join() or print(fit_all() > 0.99)).start()
"""
WITHOUT_STDERR = """
from elmx.io import progress
progress._DISPLAY_DELAY_SECONDS, sys.stderr = -1, None
np.save("X.npy", X)
print(model.fit(np.load("X.npy", "r"), y).score(X, y) > 0.99)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(SHARDED_ROWS, id="sharded rows"),
        pytest.param(
            FORKED_CHILD,
            id="forked child",
            marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
        ),
        pytest.param(AFTER_MAIN_THREAD, id="after the main thread"),
        pytest.param(WITHOUT_STDERR, id="without stderr"),
    ],
)
def test_script_succeeds(script, tmp_path):
    if "jax" in script:
        pytest.importorskip("jax")
    result = subprocess.run(
        [sys.executable, "-c", PREFIX + script], capture_output=True, text=True, cwd=tmp_path
    )
    assert result.stdout.strip() == "True", result.stderr


@pytest.mark.parametrize(("value", "expected"), [("1", 1), ("1,4", 1), ("", os.cpu_count())])
def test_omp_num_threads_holds_without_a_blas_controller(monkeypatch, value, expected):
    from threadpoolctl import ThreadpoolController

    from elmx.backends.numpy.threads import BlasAwareThreadPool

    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert BlasAwareThreadPool(ThreadpoolController().select(user_api=[])).get_thread_count() == expected
