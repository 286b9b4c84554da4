"""The CuPy backend: selects the device, and the optimized primitive for each call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from elmx.backends.array import Array
from elmx.backends.base import Backend, HiddenProducts
from elmx.backends.costs import GENERIC_GPU_COSTS, BackendCosts, ProductCosts
from elmx.backends.cupy import primitives
from elmx.backends.cupy.cuda_source import MAX_VECTOR_TILE
from elmx.backends.cupy.fused import CudaProducts
from elmx.backends.cupy.uploads import CuPyCachedArray, open_upload_queue, upload_blocking, upload_overlapped
from elmx.backends.device_cache import can_cache_on_device
from elmx.backends.formulas import Formula
from elmx.backends.registry import get_host_backend
from elmx.backends.self_test import KernelSelfTest, create_example_arguments, create_example_matrix

# These three are estimates for a data-center GPU. The costs of the kernels are measured on an H100.
_MIN_SYRK_SIZE = 512  # a smaller triangle has too few tiles to fill the device
_MAX_HOST_COPY_BYTES = 2**22  # copying this much on the host costs less than waiting for the device
_MIN_SAVED_SECONDS = 1e-4  # a smaller saving does not cover the kernels' extra launches

_COSTS = {
    np.float32: GENERIC_GPU_COSTS._replace(fused=ProductCosts(0.25e-12, 0.09e-12, MAX_VECTOR_TILE, 2, 1e-3)),
    np.float64: BackendCosts(
        GENERIC_GPU_COSTS.gram_per_node,
        ProductCosts(12e-12, 0.04e-12),
        ProductCosts(3e-12, 0.15e-12, MAX_VECTOR_TILE),
    ),
}


def _create_device_example(row_count: int, column_count: int, dtype: Any = np.float64) -> Array:
    return cupy.asarray(create_example_matrix(row_count, column_count), dtype)


class CuPyBackend(Backend):
    name = "cupy"
    xp = cupy
    on_gpu = True
    block_elements = 2**27
    max_host_solve_nodes = 256

    def __init__(self) -> None:
        cupy.cuda.runtime.getDeviceProperties(0)  # importing CuPy succeeds even with no driver
        self._self_test = KernelSelfTest(self)

    @contextmanager
    def scope(self, *arrays: Any) -> Iterator[None]:
        # Kernels run on the current device, not on that of their arguments.
        device_ids = (
            array.device.id for array in arrays if isinstance(array, cupy.ndarray | CuPyCachedArray)
        )
        with (
            cupy.cuda.Device(next(device_ids, None)),
            get_host_backend().scope(),
            cupyx.errstate(linalg="raise"),
            open_upload_queue(),
        ):
            yield

    # Arrays and rows

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        if isinstance(array, np.ndarray) and array.nbytes <= _MAX_HOST_COPY_BYTES:
            return cupy.asarray(np.array(array, dtype))
        # CuPy reads pinned memory in the background, and the caller may reuse it as soon as this returns.
        return cupy.asarray(array, dtype, blocking=True)

    def to_numpy(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def is_finite(self, array: Array) -> bool:
        with self.scope(array):
            return super().is_finite(array)

    def cache_on_device(self, array: Any) -> Any:
        return (
            CuPyCachedArray(array, self._write)
            if can_cache_on_device(array, self.get_memory_budget())
            else array
        )

    def get_cached_rows(self, array: Any, stop: int) -> Any:
        is_on_current_device = isinstance(array, CuPyCachedArray) and array.device.id == cupy.cuda.Device().id
        return array.upload_until(stop) if is_on_current_device else array

    def slice_block(self, array: Array, start: int, stop: int, padded_size: int | None) -> Array:
        block = cupy.asarray(array[start:stop])  # a copy only if the rows are on another GPU
        return super().slice_block(block, 0, stop - start, padded_size)

    def upload(self, block: np.ndarray) -> Array:
        return self._write(block, cupy.empty(block.shape, block.dtype.name))

    def _write(self, rows: np.ndarray, out: Array) -> Array:
        write = self._self_test.select_primitive(
            "overlapped upload",
            np.float64,
            upload_overlapped,
            upload_blocking,
            lambda: (create_example_matrix(40, 3), cupy.empty((40, 3))),
        )
        return write(rows, out)

    # Primitives

    def matmul(self, a: Array, b: Array) -> Array:
        if np.result_type(a.dtype, b.dtype) != np.float32:
            return a @ b
        if (a.ndim, b.ndim) != (2, 2) or a.dtype != b.dtype or 0 in a.shape + b.shape:
            return primitives.multiply_via_float64(a, b)
        multiply = self._self_test.select_primitive(
            "float32 product",
            np.float32,
            primitives.multiply_float32,
            primitives.multiply_via_float64,
            lambda: (
                _create_device_example(24, 40, np.float32),
                _create_device_example(32, 40, np.float32).T,
            ),
        )
        return multiply(a, b)

    def solve_triangular(self, lower: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        # cuBLAS is column-major, so the transpose of a row-major factor needs no copy.
        return solve_triangular(lower.T, right_hand_side, lower=False, trans=int(not transposed))

    def center_and_transpose(self, table: Array, center: Array, dtype: Any) -> Array:
        return cupy.subtract(table.T, center[:, None], out=cupy.empty(table.shape[::-1], dtype))

    def activate(self, formula: Formula, z: Array) -> Array:
        activate = self._self_test.select_primitive(
            "activation kernel",
            z.dtype,
            partial(primitives.activate, formula),
            partial(super().activate, formula),
            lambda: (cupy.asarray(np.append(np.linspace(-4, 4, 65), np.nan).astype(z.dtype)),),
            variant=formula,
        )
        return activate(z)

    def build_design_block(
        self, formula: Formula, z: Array, center: Array | None, tail: Array, factors: Array | None
    ) -> Array:
        build_block = self._self_test.select_primitive(
            "design kernel",
            np.float32 if np.float32 in (z.dtype, tail.dtype) else np.float64,
            partial(primitives.build_design_block, formula),
            partial(super().build_design_block, formula),
            lambda: (
                _create_device_example(5, 16, z.dtype),
                None if center is None else _create_device_example(5, 1, z.dtype),
                _create_device_example(2, 16, tail.dtype),
                None if factors is None else _create_device_example(1, 16, tail.dtype)[0],
            ),
            variant=(formula, z.dtype, tail.dtype, center is None, factors is None),
        )
        return build_block(z, center, tail, factors)

    def compute_gram(self, block: Array) -> Array:
        node_count, row_count = block.shape
        if node_count >= _MIN_SYRK_SIZE and row_count:
            return self.symmetrize_gram(self.add_gram(None, block)).astype(block.dtype, copy=False)
        if (
            block.dtype != np.float64
            or row_count % primitives.GRAM_SPLIT_COUNT
            or row_count < primitives.GRAM_SPLIT_COUNT * node_count
        ):
            return super().compute_gram(block)
        compute_gram = self._self_test.select_primitive(
            "batched Gram matrix",
            np.float64,
            primitives.compute_batched_gram,
            super().compute_gram,
            lambda: (_create_device_example(3, 4 * primitives.GRAM_SPLIT_COUNT),),
        )
        return compute_gram(block)

    def add_gram(self, total: Array | None, block: Array) -> Array:
        if len(block) < _MIN_SYRK_SIZE or not block.size:
            return super().add_gram(total, block)
        add_gram = self._self_test.select_primitive(
            "symmetric product",
            block.dtype,
            primitives.add_lower_gram,
            lambda total, block: total + self.matmul(block, block.T),
            lambda: (_create_device_example(24, 24), _create_device_example(24, 40, block.dtype)),
            extract_compared=np.tril,
        )
        return add_gram(cupy.zeros((len(block), len(block))) if total is None else total, block)

    def symmetrize_gram(self, total: Array) -> Array:
        return cupy.where(cupy.tri(len(total), dtype=bool), total, total.T)

    def scatter_rows(self, rows: Array, indices: Array) -> Array:
        result = cupy.empty_like(rows)
        result[indices] = rows
        return result

    # Products with H

    def get_costs(self, dtype: Any) -> BackendCosts:
        return _COSTS[np.dtype(dtype).type]

    def load_fused_products(
        self, formula: Formula, dtype: Any, methods: Sequence[str], saved_seconds: float
    ) -> HiddenProducts | None:
        if saved_seconds < _MIN_SAVED_SECONDS:
            return None
        fused, generic = CudaProducts(self, formula), HiddenProducts(self, formula)
        for method in methods:
            optimized = getattr(fused, method)
            arguments = partial(create_example_arguments, self, method, dtype)
            selected = self._self_test.select_primitive(
                f"fused {method} kernel",
                dtype,
                optimized,
                getattr(generic, method),
                arguments,
                variant=formula,
            )
            if selected is not optimized:
                return None
        return fused

    # The machine

    def get_free_memory(self) -> int:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def get_device_id(self) -> int:
        return int(cupy.cuda.Device().id)

    def get_device_name(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
