"""Emulate the NVIDIA libraries behind CuPy: BLAS, solvers and a kernel compiler."""

import ctypes
import hashlib
import itertools
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path

import numpy as np
import scipy.linalg

from tests.support.emulated_cupy.arrays import require_current_device, wrap_as_kernel
from tests.support.emulated_cupy.machine import machine

COMPILER = shutil.which("c++")
_KERNEL_CACHE = Path(__file__).parent / "__pycache__"
_C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}


# cuBLAS sees a pointer, a leading dimension and one element type, and nothing else of an array.


def _validate_operand(matrix, transposed, dtype):
    if matrix.ndim != 2 or not matrix.flags.forc or matrix.dtype != dtype or dtype not in _C_TYPES:
        raise ValueError(f"cuBLAS needs contiguous {dtype} matrices; got {matrix.dtype}, {matrix.shape}.")
    if not matrix.size:
        raise ValueError("CUBLAS_STATUS_INVALID_VALUE: a leading dimension is zero.")
    return {"N": matrix, "T": matrix.T}[transposed]


def _update_output(out, product, alpha, beta, part=True):
    """With beta zero, `out` is not read."""
    if _validate_operand(out, "N", product.dtype).shape != product.shape:
        raise ValueError(f"out has shape {out.shape}, and the product {product.shape}.")
    np.copyto(out, alpha * product + (beta * out if beta else 0), where=part)
    return out


@wrap_as_kernel
def gemm(transa, transb, a, b, out, alpha=1.0, beta=0.0):
    return _update_output(
        out, _validate_operand(a, transa, a.dtype) @ _validate_operand(b, transb, a.dtype), alpha, beta
    )


@wrap_as_kernel
def syrk(trans, a, out, alpha=1.0, beta=0.0, lower=False):
    if not (a.flags.c_contiguous if out.flags.c_contiguous else a.flags.f_contiguous):
        raise ValueError("syrk needs its input and its output in the same order.")
    rows, triangle = _validate_operand(a, trans, a.dtype), np.tri(len(out), dtype=bool)
    return _update_output(out, rows @ rows.T, alpha, beta, triangle if lower else triangle.T)


# The solvers report a failure only if asked to, which makes the host wait.


@contextmanager
def errstate(*, linalg):
    previous, machine.current.raises_linalg = machine.current.raises_linalg, linalg == "raise"
    try:
        yield
    finally:
        machine.current.raises_linalg = previous


def wrap_solver(function):
    def solve(matrix, *others, **keywords):
        try:
            return function(matrix, *others, **keywords)
        except np.linalg.LinAlgError:
            if machine.current.raises_linalg:
                raise
            return function(
                np.eye(*matrix.shape, dtype=matrix.dtype), *others, **keywords
            )  # finite, and wrong

    @wraps(function)
    def call(*arguments, **keywords):
        result = wrap_as_kernel(solve, function.__name__)(*arguments, **keywords)
        if machine.current.raises_linalg:
            machine.get_current_stream().synchronize()
        return result

    return call


@wrap_as_kernel
def solve_triangular(a, b, trans=0, lower=False):
    """cuBLAS takes the precision from `a`, and divides by a zero on its diagonal."""
    trsm = scipy.linalg.get_blas_funcs("trsm", (a,))
    return trsm(1.0, a, b.reshape(len(b), -1), lower=lower, trans_a=trans).reshape(b.shape)


class ElementwiseKernel:
    """A kernel with one output and placeholders for all its types, compiled from its real source."""

    def __init__(self, in_params, out_params, operation, name="kernel", preamble=""):
        self._parameters = [part.split() for part in f"{in_params},{out_params}".split(",")]
        self._placeholders = sorted({kind for kind, _ in self._parameters})
        choices = itertools.product(_C_TYPES.values(), repeat=len(self._placeholders))
        loops = "\n".join(self._generate_loop(c_types, operation) for c_types in choices)
        self._source = f"#include <math.h>\n#define __device__ static inline\n{preamble}\n{loops}\n"
        self._launch = wrap_as_kernel(self._run, name, output_index=-1)

    def _generate_loop(self, c_types, operation):
        """A C function that runs the operation along one row of each argument."""
        types = (f"typedef {c} {kind};" for kind, c in zip(self._placeholders, c_types, strict=True))
        values = [
            f"{kind} &{name} = (({kind} *)rows[{index}])[i * steps[{index}]];"
            for index, (kind, name) in enumerate(self._parameters)
        ]
        return f"""extern "C" void on_{"_".join(c_types)}(void **rows, const long *steps, long size) {{
            {" ".join(types)}
            for (long i = 0; i < size; i++) {{ const {" const ".join(values[:-1])} {values[-1]} {operation} }}
        }}"""

    def _run(self, *arguments):
        out, dtypes = arguments[-1], {}
        for (kind, name), argument in zip(self._parameters, arguments, strict=True):
            if dtypes.setdefault(kind, argument.dtype) != argument.dtype:
                raise TypeError(f"Type is mismatched. {name} {argument.dtype} {dtypes[kind]} {kind}")
        c_types = "_".join(_C_TYPES[dtypes[kind]] for kind in self._placeholders)
        loop = getattr(_compile_library(self._source), f"on_{c_types}")

        tables = [np.atleast_2d(np.broadcast_to(argument, out.shape)) for argument in arguments]
        steps = np.array([table.strides[-1] // table.itemsize for table in tables], ctypes.c_long)
        row_indices = np.indices(tables[0].shape[:-1]).reshape(tables[0].ndim - 1, -1).T
        starts = np.array([table.ctypes.data + row_indices @ table.strides[:-1] for table in tables], np.intp)
        for rows in starts.T.copy():
            loop(rows.ctypes, steps.ctypes, ctypes.c_long(tables[0].shape[-1]))
        return out

    def __call__(self, *arguments):
        return self._launch(*arguments)


_CUDA_SHIM = """
#include <math.h>
#include <utility>
#define __device__
#define __global__
static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;

template <typename... Parameters, std::size_t... Indices>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Indices...>) {
    kernel(*static_cast<Parameters*>(arguments[Indices])...);
}
"""
_LAUNCHER = """
extern "C" void launch_{name}(unsigned block_count, unsigned thread_count, void** arguments) {{
    blockDim.x = thread_count;
    for (blockIdx.x = 0; blockIdx.x < block_count; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < thread_count; ++threadIdx.x)
            call({name}, arguments, std::make_index_sequence<{parameter_count}>());
}}
"""


class RawKernel:
    """A kernel on a one-dimensional grid, compiled from its real source and run thread by thread.

    Its parameters must be pointers to `T` or `double`, and 64-bit integers. A GPU would silently reinterpret
    an argument of another type; this refuses it.
    """

    def __init__(self, code, name):
        signatures = {
            kernel_name: text.split(",")
            for kernel_name, text in re.findall(r"__global__ void (\w+)\((.*?)\)", code, re.DOTALL)
        }
        launchers = (
            _LAUNCHER.format(name=kernel_name, parameter_count=len(parameters))
            for kernel_name, parameters in signatures.items()
        )
        self._source, self._name, self._parameters = (
            _CUDA_SHIM + code + "".join(launchers),
            name,
            signatures[name],
        )
        self._element_type = re.search(r"typedef (\w+) T;", code)[1]

    def __call__(self, grid, block, args):
        (block_count,), (thread_count,) = grid, block
        if not (0 < block_count < 2**31 and 0 < thread_count <= 1024):
            raise ValueError(f"CUDA_ERROR_INVALID_VALUE: grid {grid}, block {block}.")
        values, reads, writes = [], [], []
        for parameter, argument in zip(self._parameters, args, strict=True):
            if "*" not in parameter:
                if type(argument) is not np.int64:
                    raise TypeError(f"{parameter.strip()} got {argument!r}.")
                values.append(argument)
                continue
            expected = "double" if "double*" in parameter else self._element_type
            if _C_TYPES.get(argument.dtype) != expected or not argument.flags.c_contiguous:
                raise TypeError(f"{parameter.strip()} needs a contiguous array of {expected}.")
            values.append(argument._values.ctypes.data)
            (reads if "const" in parameter else writes).append(argument)
        require_current_device(reads + writes)
        values = np.array(values, np.int64)
        addresses = values.ctypes.data + values.itemsize * np.arange(len(values))
        getattr(_compile_library(self._source), f"launch_{self._name}")(
            block_count, thread_count, addresses.ctypes
        )
        machine.launch(self._name, writes[0].shape, *([a._memory for a in part] for part in (reads, writes)))


@cache
def _compile_library(source):
    library = _KERNEL_CACHE / f"kernel-{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        _KERNEL_CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=_KERNEL_CACHE
        ) as directory:  # other test processes share the cache
            temporary_path = Path(directory) / library.name
            # A silent promotion to double would be right, but 64 times slower on most GPUs.
            flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-Werror=double-promotion"]
            command = [COMPILER, *flags, "-o", temporary_path, "-x", "c++", "-"]
            compiler = subprocess.run(command, input=source, text=True, capture_output=True)
            if compiler.returncode:
                raise RuntimeError(f"The kernel did not compile:\n{compiler.stderr}")
            temporary_path.replace(library)
    return ctypes.CDLL(str(library))
