"""The emulation under CuPy's names. To use another of its functions in elmx, add the name here."""

from types import ModuleType

import numpy as np

from tests.support.emulated_cupy import arrays, libraries
from tests.support.emulated_cupy.arrays import wrap_as_kernel
from tests.support.emulated_cupy.machine import (
    DEVICE_COUNT,
    Device,
    MemoryPool,
    OutOfMemoryError,
    Stream,
    machine,
)

FUNCTIONS = """
    abs add all any arange arcsinh argmax argmin argsort ascontiguousarray bincount broadcast_to ceil clip
    column_stack concatenate cos count_nonzero cumsum diag diagonal divide empty_like exp expm1 eye
    flatnonzero floor full full_like greater heaviside hstack isfinite isinf isnan log log1p logaddexp max
    maximum mean min minimum moveaxis multiply ndim negative nonzero ones ones_like outer pad ptp reciprocal
    repeat reshape rint searchsorted shape sign sin sinh sort sqrt square stack std subtract sum swapaxes
    take take_along_axis tanh tile trace transpose tri tril triu unique var vstack where zeros zeros_like
""".split()  # noqa: SIM905
PRODUCTS = ["dot", "einsum", "matmul", "tensordot"]
SOLVERS = ["cholesky", "eigh", "qr", "solve", "svd"]
CONSTANTS = ["bool_", "float32", "float64", "inf", "int32", "int64", "nan", "newaxis", "pi"]


def _get_device_properties(device):
    return {"name": b"emulation on the CPU"}


_CONTENTS = {
    "cupy": {
        **{name: wrap_as_kernel(getattr(np, name), name) for name in FUNCTIONS},
        **{name: arrays.wrap_with_tf32(getattr(np, name)) for name in PRODUCTS},
        **{name: getattr(np, name) for name in CONSTANTS},
        **{name: getattr(arrays, name) for name in ["asarray", "asnumpy", "empty", "ndarray"]},
        "__version__": "emulated",
        "ElementwiseKernel": libraries.ElementwiseKernel,
        "RawKernel": libraries.RawKernel,
        "get_default_memory_pool": lambda: MemoryPool(),
    },
    "cupy.linalg": {name: libraries.wrap_solver(getattr(np.linalg, name)) for name in SOLVERS}
    | {"norm": wrap_as_kernel(np.linalg.norm)},
    "cupy.cublas": {"gemm": libraries.gemm, "syrk": libraries.syrk},
    "cupy.cuda": {
        "Device": Device,
        "MemoryPool": MemoryPool,
        "Stream": Stream,
        "get_current_stream": machine.get_current_stream,
    },
    "cupy.cuda.memory": {"OutOfMemoryError": OutOfMemoryError},
    "cupy.cuda.runtime": {
        "getDeviceCount": lambda: DEVICE_COUNT,
        "getDeviceProperties": _get_device_properties,
    },
    "cupyx": {"empty_pinned": arrays.empty_pinned, "errstate": libraries.errstate},
    "cupyx.scipy": {},
    "cupyx.scipy.linalg": {"solve_triangular": libraries.solve_triangular},
}


def _create_modules():
    modules = {}
    for name, contents in _CONTENTS.items():
        modules[name] = ModuleType(name)
        vars(modules[name]).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


MODULES = _create_modules()
