"""The NumPy backend: blocks that fit in cache, in-place functions, and a thread per range of rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from elmx.backends.array import Array
from elmx.backends.base import Backend, HiddenProducts, to_dense
from elmx.backends.costs import BackendCosts, ProductCosts
from elmx.backends.formulas import Formula
from elmx.backends.numpy.fused.policy import KernelPolicy
from elmx.backends.numpy.threads import BlasAwareThreadPool
from elmx.backends.reproducibility import is_repeatable_rounding_required

# Idle BLAS threads spin for a while and slow the next pass over the rows, so only large operations use them.
_MIN_BLAS_THREADING_OPERATIONS = 4e8
_MIN_PARALLEL_OPERATIONS = 8e6  # about 0.2 ms, which covers the cost of dispatching to another thread
_MAX_UNMANAGED_ROWS = 8  # predicting this many rows is faster than querying and limiting BLAS threads
_MIN_LOGARITHM_SIZE = 4096  # a smaller job saves under 0.1 ms, and may be ill-conditioned: keep every digit
_MAX_SQUARED_VALUE = 1e19  # the square of a larger value overflows in float32

# Fitted to timings on one core of an EPYC with AVX2.
_GRAM_SECONDS = 0.024e-9
_FUSED_FLOAT32, _FUSED_FLOAT64 = ProductCosts(0.3e-9, 0.028e-9), ProductCosts(1.6e-9, 0.06e-9)
_COSTS = {
    np.float32: BackendCosts(_GRAM_SECONDS, ProductCosts(3.3e-9, 0.03e-9), _FUSED_FLOAT32, _FUSED_FLOAT32),
    np.float64: BackendCosts(_GRAM_SECONDS, ProductCosts(13e-9, 0.06e-9), _FUSED_FLOAT64, _FUSED_FLOAT64),
}


class _InPlaceOperations:
    """Elementwise operations that overwrite their first argument."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        ufunc = getattr(np, name)
        return lambda z, *others: ufunc(z, *others, out=z)


class NumPyBackend(Backend):
    name = "numpy"
    xp = np
    block_elements = 2**20

    def __init__(self) -> None:
        self._thread_pool, self._kernel_policy = BlasAwareThreadPool(), KernelPolicy()

    def _select_blas_threads(self, operation_count: float) -> AbstractContextManager[None]:
        return (
            self._thread_pool.restore_blas_threads()
            if operation_count > _MIN_BLAS_THREADING_OPERATIONS
            else nullcontext()
        )

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return np.asarray(array, dtype)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def download_rows(self, array: Array, indices: np.ndarray | slice) -> np.ndarray:
        return np.asarray(to_dense(array[indices]))

    def arcsinh(self, array: Array) -> Array:
        """NumPy vectorizes asinh only for AVX-512. With AVX2, log(|x| + √(x² + 1)) is three times as fast."""
        if array.size < _MIN_LOGARITHM_SIZE or not (magnitudes := np.abs(array)).max() < _MAX_SQUARED_VALUE:
            return np.arcsinh(array)
        result = magnitudes * magnitudes
        result += 1
        np.sqrt(result, out=result)
        result += magnitudes
        return np.copysign(np.log(result, out=result), array, out=result)

    def matmul(self, a: Array, b: Array) -> Array:
        operation_count = a.size * b.shape[-1]
        if (
            operation_count < _MIN_PARALLEL_OPERATIONS
            or a.ndim != 2
            or b.ndim != 2
            or (worker_count := self.get_worker_count()) == 1
        ):
            return a @ b
        product = np.empty((len(a), b.shape[1]), np.result_type(a, b))
        if b.shape[1] > len(a) or np.may_share_memory(a, b):  # BLAS halves the cost of a @ a.T
            with self._select_blas_threads(operation_count):
                return np.matmul(a, b, out=product)
        parts = list(zip(np.array_split(a, worker_count), np.array_split(product, worker_count), strict=True))
        self.map(lambda part: np.matmul(part[0], b, out=part[1]), parts)
        return product

    def cholesky(self, matrix: Array) -> Array | None:
        with self._select_blas_threads(len(matrix) ** 3 / 6):
            lower, status = lapack.get_lapack_funcs("potrf", dtype=matrix.dtype)(matrix.T, lower=True)
        return lower if status == 0 and self.is_finite(lower.diagonal()) else None

    def solve_triangular(self, lower: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        return blas.get_blas_funcs("trsm", dtype=lower.dtype)(
            1.0, lower, right_hand_side, lower=True, trans_a=transposed
        )

    def add_diagonal(self, matrix: Array, diagonal: Array | float) -> Array:
        result = np.array(matrix, order="C")
        result.flat[:: len(matrix) + 1] += diagonal
        return result

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        with self._select_blas_threads(len(matrix) ** 3):
            return np.linalg.eigh(matrix)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        with self._select_blas_threads(matrix.size * min(matrix.shape)):
            return super().svd(matrix)

    def reduce_columns(self, reduction: Callable[..., Array], table: Array) -> Array:
        row_stride, column_stride = np.asarray(table).strides
        if row_stride < column_stride:  # column-major, as from pandas and Parquet
            return reduction(table, axis=0)
        return super().reduce_columns(reduction, table)

    def center_and_transpose(self, table: Array, center: Array, dtype: Any) -> Array:
        return np.subtract(table.T, center[:, None], order="C").astype(dtype, copy=False)

    def activate(self, formula: Formula, z: Array) -> Array:
        return formula(_InPlaceOperations(), z)

    def partition(self, array: Array, index: int) -> Array:
        return np.partition(array, index)

    def scatter_rows(self, rows: Array, indices: Array) -> Array:
        result = np.empty_like(rows)
        result[indices] = rows
        return result

    def load_fused_products(
        self, formula: Formula, dtype: Any, methods: Sequence[str], saved_seconds: float
    ) -> HiddenProducts | None:
        if not is_repeatable_rounding_required():  # where the thread count must not select the products
            saved_seconds /= self.get_worker_count()
        return self._kernel_policy.load_products(self, formula, np.dtype(dtype), methods, saved_seconds)

    def get_costs(self, dtype: Any) -> BackendCosts:
        return _COSTS[np.dtype(dtype).type]

    @contextmanager
    def scope(self, *arrays: Any) -> Iterator[None]:
        is_small = arrays and all(
            isinstance(a, np.ndarray) and a.ndim and len(a) <= _MAX_UNMANAGED_ROWS for a in arrays
        )
        with nullcontext() if is_small else self._thread_pool.limit_blas_threads(), super().scope():
            np.setbufsize(1024)  # or NumPy copies each row of a block to broadcast; reset on exit
            yield

    def get_worker_count(self) -> int:
        return self._thread_pool.get_thread_count()

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self._thread_pool.map(function, items)
