"""Behavior specific to the JAX adapter: its settings, its compiled programs, and its devices."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from elmx.backends import fetch_rows, gather_rows
from tests.support.fused import force_sketch
from tests.support.reference import random_layer, simulate

jax = pytest.importorskip("jax")


def fit_model(X, Y, **parameters):
    return elmx.ELMRegressor(20, random_state=0, backend="jax", **{"alpha": 1e-3} | parameters).fit(X, Y)


@pytest.fixture
def list_compiled_programs(caplog):
    """The programs that a call compiles."""

    def list_programs(call):
        caplog.clear()
        with jax.log_compiles():
            call()
        return [message[:100] for message in caplog.messages if message.startswith("Compiling")]

    return list_programs


@pytest.fixture
def gpu_mode_backend(jax_backend, monkeypatch):
    """The adapter takes the paths that it takes for large arrays on a GPU."""
    monkeypatch.setattr(jax_backend, "on_gpu", True)
    monkeypatch.setattr("elmx.backends.jax.backend._MAX_HOST_ROUND_TRIP_BYTES", 0)
    return jax_backend


def test_global_jax_config_is_unchanged():
    X, Y = simulate(300)
    fit_model(X, Y).predict(X)
    assert jax.numpy.ones(1).dtype == np.float32
    assert jax.config.jax_default_matmul_precision is None
    assert jax.config.jax_default_device is None


def test_cached_rows_reuse_compiled_shapes(gpu_mode_backend, list_compiled_programs):
    def read_blocks(row_count):
        X, _ = simulate(row_count)
        with gpu_mode_backend.scope():
            cached = gpu_mode_backend.cache_on_device(X)
            assert cached is not X
            for start in (256, 0, 512):
                stop = min(start + 256, row_count)
                assert_array_equal(
                    np.asarray(fetch_rows(gpu_mode_backend, cached, start, stop, 256))[: stop - start],
                    X[start:stop],
                )

    read_blocks(700)
    assert list_compiled_programs(lambda: read_blocks(711)) == []


def test_large_gpu_arrays_are_sliced_and_concatenated_on_device(gpu_mode_backend):
    X, _ = simulate(300)
    with gpu_mode_backend.scope():
        table = gpu_mode_backend.asarray(X)
        blocks = [
            fetch_rows(gpu_mode_backend, table, 0, 256, 256),
            fetch_rows(gpu_mode_backend, table, 256, 300, 256),
        ]
        assert_array_equal(gpu_mode_backend.concatenate_blocks(blocks, [256, 44]), X)
    for indices in (np.array([299, 0, 5]), slice(1, None, 7), X[:, 0] > 0.5):
        assert_array_equal(gather_rows(table, indices), X[indices])


@pytest.mark.parametrize("convert", [np.asarray, jax.device_put], ids=["host", "device"])
def test_a_new_row_count_compiles_nothing(list_compiled_programs, convert):
    def prepare_fit(row_count):
        X, Y = map(convert, simulate(row_count))
        return lambda: fit_model(X, Y).predict(X)

    prepare_fit(700)()
    assert list_compiled_programs(prepare_fit(811)) == []


def test_large_gpu_arrays_recompile_only_slicing_and_concatenation(gpu_mode_backend, list_compiled_programs):
    def prepare_fit(row_count):
        X, Y = map(jax.device_put, simulate(row_count))
        return lambda: fit_model(X, Y).predict(X)

    prepare_fit(700)()
    names = {re.search(r"jit\((\w+)\)", message)[1] for message in list_compiled_programs(prepare_fit(811))}
    assert names <= {"_take_range", "_take_rows", "_concatenate_blocks", "_is_all_finite"}


def test_predictions_can_be_differentiated():
    X, Y = simulate(300)
    model, step = fit_model(X, Y), 1e-6 * np.eye(X.shape[1])[0]
    with jax.enable_x64(True):
        gradient = jax.grad(lambda X: model.predict(X).sum())(jax.numpy.asarray(X[:7]))
    slopes = (model.predict(X[:7] + step) - model.predict(X[:7] - step)).sum(axis=1) / 2e-6
    assert_allclose(np.asarray(gradient)[:, 0], slopes, rtol=1e-5)


@pytest.mark.slow
def test_every_compiled_step_lowers_for_cuda(gpu_mode_backend, monkeypatch):
    programs = {}

    def compile_and_lower(step):
        jitted = type(gpu_mode_backend).compile(gpu_mode_backend, step)

        def run(*arguments):
            text = jitted.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
            programs[text] = step.__name__
            return jitted(*arguments)

        return run

    monkeypatch.setattr(gpu_mode_backend, "compile", compile_and_lower)
    X, Y = simulate(32_768, inputs=8)
    assert fit_model(X, Y).precision_ == "float32"
    force_sketch(monkeypatch)
    large = elmx.ELMRegressor(init=random_layer(8, 512), alpha=1e-3, scaling=None, backend="jax").fit(X, Y)
    assert large.solver_ == "sketch-cg"
    fit_model(X[:500], Y[:500], alpha=0, solver="pinv").predict(X[:5])

    assert any("cusolver_geqrf" in text for text in programs)
    products = [line for text in programs for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)  # or a GPU would use TF32


@pytest.mark.slow
def test_fit_runs_on_the_device_of_its_input():
    script = """
import jax, numpy, elmx
X = numpy.random.default_rng(0).random((300, 3))
first, second = jax.devices()
model = elmx.ELMRegressor(5, alpha=1e-3).fit(jax.device_put(X, second), jax.device_put(X[:, 0], first))
assert model.predict(jax.device_put(X, second)).devices() == {second}
"""
    two_devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | two_devices, check=True)
