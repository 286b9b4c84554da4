"""The emulation is no more lenient than CuPy.

ELMX_CUPY_WHEEL names a directory into which a real CuPy wheel was installed. It imports with no GPU.
"""

import ast
import inspect
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from packaging.version import Version

from tests.support.emulated_cupy import MODULES, arrays, machine, modules
from tests.support.emulated_cupy.machine import Event, RaceError

cupy = MODULES["cupy"]

# These two load cuBLAS when imported, so they are read instead.
SOURCES = {"cupy.cublas": "cupy/cublas.py", "cupyx.scipy.linalg": "cupyx/scipy/linalg/_solve_triangular.py"}
DESCRIBE = """
import inspect, json, pkgutil, sys
def parameters(name):
    try:
        found = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return "missing"
    try:
        return list(inspect.signature(found).parameters)
    except (TypeError, ValueError):
        return None
print(json.dumps({name: parameters(name) for name in json.load(sys.stdin)}))
"""


@pytest.fixture(scope="module")
def wheel(missing):
    if "ELMX_CUPY_WHEEL" not in os.environ:
        missing("emulation", "ELMX_CUPY_WHEEL is not set.")
    return Path(os.environ["ELMX_CUPY_WHEEL"])


def collect_public_members():
    """Everything public in the emulation, by its name in CuPy."""
    members = {
        f"{path}:{name}": value
        for path, module in MODULES.items()
        for name, value in vars(module).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }
    classes = {name: value for name, value in members.items() if inspect.isclass(value)}
    for path, member_type in (classes | {"cupy.cuda:Event": Event}).items():
        if member_type.__module__ != "numpy":
            public = (name for name in vars(member_type) if not name.startswith("_") or name.endswith("__"))
            members |= {
                f"{path}.{name}": getattr(member_type, name)
                for name in public
                if name not in vars(EmptyClass)
            }
    return members


class EmptyClass:
    """Has the attributes that Python gives every class."""


@pytest.fixture(scope="module")
def real_parameters(wheel):
    names = [name for name in collect_public_members() if name.partition(":")[0] not in SOURCES]
    process = subprocess.run(
        [sys.executable, "-c", DESCRIBE],
        input=json.dumps(names),
        env=os.environ | {"PYTHONPATH": str(wheel)},
        stdout=subprocess.PIPE,
        check=True,
        text=True,
    )
    return json.loads(process.stdout) | {
        f"{module}:{node.name}": [argument.arg for argument in node.args.args]
        for module, file in SOURCES.items()
        for node in ast.parse((wheel / file).read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef)
    }


def test_ci_checks_the_oldest_release_that_elmx_declares():
    root = Path(__file__).parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    [requirement] = project["project"]["optional-dependencies"]["cupy-cuda12"]
    [pinned] = re.findall(r"cupy-cuda12x==(\S+)", (root / ".ci" / "run").read_text(encoding="utf-8"))
    assert Version(pinned) == Version(requirement.partition(">=")[2])


def test_every_name_is_in_the_wheel(real_parameters):
    assert [
        name for name in collect_public_members() if real_parameters.get(name, "missing") == "missing"
    ] == []


def test_every_keyword_is_in_the_wheel(real_parameters):
    extra = {}
    for name, function in collect_public_members().items():
        real = real_parameters[name]
        if real and "kwargs" not in real and inspect.isfunction(function) and "__" not in name:
            parameters = inspect.signature(function).parameters.values()
            keywords = {
                parameter.name for parameter in parameters if parameter.default is not parameter.empty
            }
            if (
                unknown := keywords
                - set(real)
                - arrays.get_unsupported_keywords(name.split(":")[1].split(".")[-1])
            ):
                extra[name] = unknown
    assert extra == {}


class ColumnMajorBlas:
    """cuBLAS's own routines, as NVIDIA documents them: they see only pointers and leading dimensions."""

    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C = range(3)
    CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER = range(2)
    CUBLAS_POINTER_MODE_HOST = 0

    def __init__(self, dtype):
        self._type = np.ctypeslib.as_ctypes_type(dtype)
        self.sgemm = self.dgemm = self._gemm
        self.ssyrk = self.dsyrk = self._syrk
        self.getPointerMode = self.setPointerMode = lambda *_: None

    def _view_matrix(self, pointer, leading_dimension, row_count, column_count, transposed=False):
        row_count, column_count = (column_count, row_count) if transposed else (row_count, column_count)
        assert leading_dimension >= row_count
        stored = np.ctypeslib.as_array(
            (self._type * (leading_dimension * column_count)).from_address(pointer)
        )
        matrix = stored.reshape(column_count, leading_dimension).T[:row_count]
        return matrix.T if transposed else matrix

    def _update(self, c, alpha, product, beta, part=True):
        alpha, beta = (self._type.from_address(pointer).value for pointer in (alpha, beta))
        np.copyto(c, alpha * product + (beta * c if beta else 0), where=part)

    def _gemm(self, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        product = self._view_matrix(a, lda, m, k, transa) @ self._view_matrix(b, ldb, k, n, transb)
        self._update(self._view_matrix(c, ldc, m, n), alpha, product, beta)

    def _syrk(self, handle, upper, trans, n, k, alpha, a, lda, beta, c, ldc):
        rows, lower = self._view_matrix(a, lda, n, k, trans), np.tri(n, dtype=bool)
        self._update(self._view_matrix(c, ldc, n, n), alpha, rows @ rows.T, beta, lower.T if upper else lower)


def load_real_wrapper(wheel, name, dtype):
    """A function of the wheel's `cupy.cublas`, running on emulated arrays and column-major routines."""
    tree = ast.parse((wheel / SOURCES["cupy.cublas"]).read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    device = SimpleNamespace(get_cublas_handle=lambda: 0)
    names = {"numpy": np, "cupy": cupy, "cublas": ColumnMajorBlas(dtype), "device": device}
    exec(compile(tree, SOURCES["cupy.cublas"], "exec"), names)
    return names[name]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 9), (1, 9), (5, 1)])
def test_primitives_work_through_the_real_cublas_wrappers(wheel, emulation, monkeypatch, shape, order):
    from elmx.backends.cupy import primitives

    for name, read in {
        "data": lambda array: SimpleNamespace(ptr=array._values.ctypes.data),
        "_c_contiguous": lambda array: array.flags.c_contiguous,
        "_f_contiguous": lambda array: array.flags.f_contiguous,
    }.items():
        monkeypatch.setattr(cupy.ndarray, name, property(read), raising=False)
    monkeypatch.setattr(cupy.cublas, "gemm", load_real_wrapper(wheel, "gemm", np.float32))
    monkeypatch.setattr(cupy.cublas, "syrk", load_real_wrapper(wheel, "syrk", np.float64))

    rows = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    total = primitives.add_lower_gram(cupy.ones((len(rows), len(rows))), cupy.asarray(rows))
    assert_allclose(total.get(), 1 + np.tril(rows @ rows.T))
    as_float32, strided = cupy.asarray(rows, np.float32), cupy.asarray(np.repeat(rows, 2, axis=1), np.float32)
    for a, b in [(as_float32, as_float32.T), (as_float32.T, as_float32), (strided[:, ::2], as_float32.T)]:
        assert_allclose(primitives.multiply_float32(a, b).get(), a.get() @ b.get(), atol=1e-5)


def test_host_and_device_arrays_do_not_mix(emulation):
    ones = cupy.ones(3)
    for mix in (lambda: ones + np.ones(3), lambda: np.ones(3) * ones, lambda: np.asarray(ones)):
        with pytest.raises(TypeError):
            mix()


def test_reading_a_scalar_array_synchronizes(emulation):
    with machine.count_operations() as counts:
        values = [cupy.ones(3).sum(), cupy.ones(3)[0], cupy.ones(3) @ cupy.ones(3)]
        assert [(type(value), value.shape) for value in values] == [(cupy.ndarray, ())] * 3
        assert counts.synchronizations == 0
        assert [float(value) for value in values] == [3, 1, 3]
    assert counts.synchronizations == 3


def test_kernels_run_on_the_current_device_only(emulation):
    with cupy.cuda.Device(modules.DEVICE_COUNT - 1):
        on_other_device = cupy.ones(3)
    with pytest.raises(ValueError, match="current device"):
        on_other_device + 1


def test_tf32_rounds_only_cupys_own_products(emulation, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    third, one = cupy.full((1, 1), 1 / 3, np.float32), cupy.ones((1, 1), np.float32)
    assert 1e-5 < abs((third @ one).item() - 1 / 3) < 1e-3
    assert cupy.cublas.gemm("N", "N", third, one, out=one.copy()).item() == np.float32(1 / 3)


def test_reading_before_another_stream_has_written_is_a_race(emulation):
    with cupy.cuda.Stream(non_blocking=True):
        uploaded = cupy.asarray(np.ones(3))
    with pytest.raises(RaceError, match="without waiting"):
        uploaded + 1


def test_freeing_what_another_stream_reads_is_a_race(emulation):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        uploaded = cupy.asarray(np.ones(3))
    cupy.cuda.get_current_stream().wait_event(stream.record())
    uploaded + 1
    del uploaded
    with pytest.raises(RaceError, match="back to the pool"):
        cupy.ones(3)


def test_reusing_a_pinned_buffer_too_soon_is_a_race(emulation):
    pinned = MODULES["cupyx"].empty_pinned(3)
    uploaded = cupy.asarray(pinned)
    pinned += 1
    with pytest.raises(RaceError, match="Pinned"):
        uploaded.get()


def test_emulation_is_uninstalled_after_its_tests():
    assert sys.modules.get("cupy") is not cupy
