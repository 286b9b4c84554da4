"""When the CPU kernels are compiled, and how they are cached."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import elmx
from elmx.backends import FallbackWarning, get_host_backend, require_repeatable_rounding
from elmx.backends.numpy.fused import loader
from elmx.backends.numpy.fused.layout import KernelSpec
from elmx.backends.numpy.fused.policy import KernelPolicy
from elmx.backends.reproducibility import is_repeatable_rounding_required
from elmx.core.activations import ACTIVATIONS
from tests.support.fused import compile_kernels
from tests.support.reference import simulate

TANH = ACTIVATIONS["tanh"].formula
SPEC = KernelSpec("multiply", TANH, np.dtype(np.float64))
PREDICT = """
import sys, numpy as np, elmx
X = np.random.default_rng(0).random(({row_count}, 4))
model = elmx.ELMRegressor(400, alpha=1.0).fit(X[:500], X[:500, 0])
assert abs(model.predict(X) - X[:, 0]).mean() < 0.05
print(*sorted({{"llvmlite", "numba"}} & set(sys.modules)))
"""


def list_imported_compilers(row_count, cache_directory):
    """Return those that a new process imports to predict this many rows on one thread."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", PREDICT.format(row_count=row_count)]
    return subprocess.check_output(command, env=environment, text=True, cwd=Path(__file__).parents[2]).split()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Return the path of the cache file of `SPEC`, which a fast stand-in for the compiler will write."""
    object_code, compilations = loader._get_object_code(SPEC), []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(loader, "_compile_object_code", lambda spec: compilations.append(spec) or object_code)
    monkeypatch.setattr(loader, "_libraries", {})
    return loader.get_cache_path(SPEC), compilations


def test_a_small_job_imports_no_compiler(tmp_path):
    assert list_imported_compilers(1000, tmp_path) == []


def test_a_cached_kernel_runs_without_numba(empty_cache):
    path, _ = empty_cache
    loader.load_kernel(SPEC)
    assert list_imported_compilers(20_000, path.parents[1]) == ["llvmlite"]


def is_fused(policy, saved_seconds):
    return policy.load_products(get_host_backend(), TANH, SPEC.dtype, ["multiply"], saved_seconds) is not None


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize(
    ("saved_seconds", "expected"), [(10, [True] * 3), (0.2, [False, False, True]), (0.01, [False] * 3)]
)
def test_kernel_is_compiled_once_its_cost_is_amortized(saved_seconds, expected):
    policy = KernelPolicy()
    assert [is_fused(policy, saved_seconds) for _ in range(3)] == expected


def test_cached_kernel_is_used_by_the_first_job(empty_cache):
    _, compilations = empty_cache
    compile_kernels("tanh", np.float64, ["multiply"])
    loader._libraries.clear()
    assert is_fused(KernelPolicy(), 0.1)
    assert compilations == [SPEC]


@pytest.mark.usefixtures("empty_cache")
def test_repeatable_rounding_ignores_the_cache_and_earlier_jobs():
    policy = KernelPolicy()
    with require_repeatable_rounding():
        assert [is_fused(policy, seconds) for seconds in (0.2, 0.2, 0.2, 0.4, 0.2)] == [
            False,
            False,
            False,
            True,
            False,
        ]


@pytest.mark.parametrize("thread_count", [1, 16])
def test_repeatable_rounding_ignores_the_thread_count(thread_count, monkeypatch):
    host = get_host_backend()
    monkeypatch.setattr(host._thread_pool, "get_thread_count", lambda: thread_count)
    with require_repeatable_rounding():
        assert host.load_fused_products(TANH, SPEC.dtype, ["multiply"], 0.2) is None
        assert host.load_fused_products(TANH, SPEC.dtype, ["multiply"], 0.4) is not None


@pytest.mark.parametrize(
    "model",
    [elmx.ELMRegressor(10, loss="huber"), elmx.ELMEnsembleRegressor(method="boost"), elmx.AutoELMRegressor()],
    ids=["huber", "boost", "auto"],
)
def test_searches_require_repeatable_rounding(model, monkeypatch):
    def record_request(*arguments):
        requests.append(is_repeatable_rounding_required())

    requests = []
    monkeypatch.setattr(KernelPolicy, "load_products", record_request)
    model.fit(*simulate(60))
    assert set(requests) == {True}


@pytest.mark.usefixtures("empty_cache")
def test_compiler_failure_warns_once_and_falls_back(monkeypatch):
    monkeypatch.setattr(loader, "_compile_object_code", lambda spec: b"not an object file")
    policy = KernelPolicy()
    with pytest.warns(FallbackWarning, match="CPU kernels raised") as caught:
        assert [is_fused(policy, 10), is_fused(policy, 10)] == [False, False]
    assert len(caught) == 1


def test_unwritable_cache_is_ignored(empty_cache):
    path, _ = empty_cache
    path.parents[1].write_text("a file, under which not even root can create a directory")
    assert loader.load_kernel(SPEC) != 0
    assert loader.is_compiled(SPEC)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[100:]]
)
def test_a_damaged_cache_file_is_replaced(empty_cache, damage):
    path, compilations = empty_cache
    object_code = loader._get_object_code(SPEC)
    path.write_bytes(damage(path.read_bytes()))
    assert loader._get_object_code(SPEC) == loader._get_object_code(SPEC) == object_code
    assert len(compilations) == 2


def test_each_formula_and_type_has_its_own_cache_file():
    formulas = {activation.formula for activation in ACTIVATIONS.values()}
    specs = [KernelSpec("multiply", formula, np.dtype(dtype)) for formula in formulas for dtype in "fd"]
    assert len(set(map(loader.get_cache_path, specs))) == len(specs)
