"""The backend interface: an array library, and the device that it computes on.

The core spells ordinary array code through `backend.xp`, and calls a method only where libraries differ.
Every method has a generic version, so `name`, `xp`, `asarray` and `to_numpy` make a whole backend. An adapter
overrides a method to make it faster, never to change what it computes.

Blocks are node-major: for L nodes and m rows of data a block is L×m, and its Gram matrix is L×L.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmx.backends.array import Array
from elmx.backends.costs import GENERIC_CPU_COSTS, GENERIC_GPU_COSTS, BackendCosts
from elmx.backends.formulas import Formula
from elmx.backends.memory import get_free_host_memory

_MIN_BLOCK_SIZE = 16
_BYTES_PER_BLOCK_VALUE = 32  # about four float64 temporaries are alive at once
_HOST_BLOCK_BYTES = 2**29  # only very wide layers reach it, so the system is not queried at every call


class FallbackWarning(RuntimeWarning):
    """An adapter's primitive failed its self-test, so the slower generic version runs instead."""


class Backend(ABC):
    """An array library and the device that it computes on.

    Attributes
    ----------
    name : str
        The name under which the backend is registered.
    xp : module
        The library's namespace, with NumPy's spelling.

    Examples
    --------
    >>> import elmx
    >>> backend = elmx.get_backend("numpy")
    >>> matrix = backend.asarray([[2.0, 0.0], [0.0, 4.0]])
    >>> backend.to_numpy(backend.solve(matrix, backend.asarray([2.0, 2.0])))
    array([1. , 0.5])
    """

    name: str
    xp: Any
    on_gpu = False
    block_elements = 2**21
    max_host_solve_nodes = 0
    """Up to this many nodes, launching the solve's small operations costs more than running them in NumPy."""

    def __repr__(self) -> str:
        return f"<elmx backend {self.name!r} on {self.get_device_name()}>"

    # Arrays

    @abstractmethod
    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """Return the array on this backend, without a copy if it is there already."""

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray:
        """Return the array on the host."""

    def is_finite(self, array: Array) -> bool:
        """Return whether every element is finite."""
        return bool(self.xp.isfinite(array).all())

    def is_traced(self, array: Any) -> bool:
        """Return whether `array` stands for unknown values, while a caller's program is being transformed."""
        return False

    def exp(self, array: Array) -> Array:
        """Return the elementwise exponential."""
        return self.xp.exp(array)

    def arcsinh(self, array: Array) -> Array:
        """Return the elementwise asinh. Its error may be that of rounding a value near one."""
        return self.xp.arcsinh(array)

    @property
    def operations(self) -> Any:
        """The namespace for formulas: `xp`, with this backend's own elementwise functions."""
        return _GenericOperations(self)

    # Linear algebra

    def matmul(self, a: Array, b: Array) -> Array:
        """Return the matrix product."""
        return a @ b

    def solve(self, matrix: Array, right_hand_side: Array) -> Array:
        """Solve `matrix @ x = right_hand_side`. Raise `numpy.linalg.LinAlgError` if there is no solution."""
        solution = self.xp.linalg.solve(matrix, right_hand_side)
        if not self.is_finite(solution):
            raise np.linalg.LinAlgError(f"matrix of shape {matrix.shape} is singular or not finite.")
        return solution

    def solve_batch(self, matrices: Array, right_hand_sides: Array) -> Array:
        """Solve k systems, k×L×L with k×L×q. A singular one gets a solution that is not finite."""
        try:
            return self.xp.linalg.solve(matrices, right_hand_sides)
        except np.linalg.LinAlgError:  # it does not say which matrix is singular
            if len(matrices) == 1:
                return right_hand_sides * np.nan
        halves = slice(len(matrices) // 2), slice(len(matrices) // 2, None)
        return self.xp.concatenate(
            [self.solve_batch(matrices[half], right_hand_sides[half]) for half in halves]
        )

    def pinv(self, matrix: Array, tolerance: float | None = None, row_count: float | None = None) -> Array:
        """Return the pseudo-inverse, without the singular values up to `tolerance`.

        Each array library has its own default cutoff; this one is MATLAB's. If `matrix` is a triangular
        factor, `row_count` is the height of the matrix that was factorized.
        """
        left, singular_values, right = self.svd(matrix)
        if tolerance is None:
            size = max(row_count or matrix.shape[0], matrix.shape[1])
            tolerance = size * np.spacing(self.to_numpy(singular_values)[0])
        divisors = self.xp.where(singular_values > tolerance, singular_values, self.xp.inf)
        return self.matmul(right.T / divisors, left.T)

    def cholesky(self, matrix: Array) -> Array | None:
        """Return the lower Cholesky factor, or None if the matrix is not positive definite."""
        try:
            lower = self.xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return lower if self.is_finite(lower) else None

    def solve_triangular(self, lower: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        return self.solve(lower.T if transposed else lower, right_hand_side)

    def add_diagonal(self, matrix: Array, diagonal: Array | float) -> Array:
        return matrix + self.xp.eye(matrix.shape[0], dtype=matrix.dtype) * diagonal

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(matrix)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        return self.xp.linalg.svd(matrix, full_matrices=False)

    def compute_qr_factor(self, matrix: Array) -> Array:
        """Return R of the QR factorization."""
        return self.xp.linalg.qr(matrix, mode="r")

    # Primitives on one block, where a fit spends its time

    def reduce_columns(self, reduction: Callable[..., Array], table: Array) -> Array:
        """Return `reduction(table, axis=0)`. A narrow table is reshaped into long rows, which is faster."""
        row_count, column_count = table.shape
        group_size = math.isqrt(row_count)
        if group_size < 16 or column_count > 256:
            return reduction(table, axis=0)
        stop = row_count - row_count % group_size
        partial = reduction(table[:stop].reshape(-1, group_size * column_count), axis=0)
        return reduction(self.xp.concatenate([partial.reshape(group_size, -1), table[stop:]]), axis=0)

    def center_and_transpose(self, table: Array, center: Array, dtype: Any) -> Array:
        """Return `(table - center).T` as a new array, rounded to `dtype` only after the subtraction."""
        return (table - center).T.astype(dtype)

    def activate(self, formula: Formula, z: Array) -> Array:
        """Apply `formula` to each element. May overwrite `z`."""
        return formula(self.operations, z)

    def build_design_block(
        self, formula: Formula, z: Array, center: Array | None, tail: Array, factors: Array | None
    ) -> Array:
        """Return `[formula(z) - center; tail] * factors`, (L + t)×m. May overwrite `z`.

        `center` is L×1 and has the precision of `z`. `factors` has m values; they and the result have the
        precision of `tail`, which is t×m. None omits a step.
        """
        values = self.activate(formula, z)
        if center is not None:
            values -= center
        block = self.xp.concatenate([values, tail], dtype=tail.dtype)
        if factors is not None:
            block *= factors
        return block

    def compute_gram(self, block: Array) -> Array:
        """Return `block @ block.T`, with both triangles filled."""
        return self.matmul(block, block.T)

    def add_gram(self, total: Array | None, block: Array) -> Array:
        """Return `total + block @ block.T`: the product in the precision of `block`, and the sum in float64.

        `total` is None at first, and may be overwritten. Totals can be added to each other, but may hold
        only one triangle: read them through `symmetrize_gram`.
        """
        product = self.compute_gram(block)
        if total is None:
            return product if product.dtype == np.float64 else product.astype(np.float64)
        total += product
        return total

    def symmetrize_gram(self, total: Array) -> Array:
        """Return a total from `add_gram` with both triangles filled."""
        return total

    def find_row_maxima(self, table: Array) -> Array:
        """Return the column index of the largest value in each row."""
        return table.argmax(axis=1)

    # Primitives of local layers

    def partition(self, array: Array, index: int) -> Array:
        """Partition each row about its element at `index` in sorted order, as `numpy.partition` does."""
        return self.xp.sort(array, axis=-1)

    def scatter_rows(self, rows: Array, indices: Array) -> Array:
        """Return the array that has `rows[i]` at `indices[i]`. The indices are a permutation."""
        return self.xp.take(rows, self.xp.argsort(indices), axis=0)

    def sum_by_index(self, indices: Array, values: Array | None, length: int) -> Array:
        """Return the sum of the values at each index below `length`. None stands for ones."""
        return self.xp.bincount(indices, values, minlength=length)

    # Products with H

    def get_costs(self, dtype: Any) -> BackendCosts:
        """Return the costs of products with activations of this type."""
        return GENERIC_GPU_COSTS if self.on_gpu else GENERIC_CPU_COSTS

    def load_fused_products(
        self, formula: Formula, dtype: Any, methods: Sequence[str], saved_seconds: float
    ) -> "HiddenProducts | None":
        """Return the adapter's own products, or None if it has none that repay their start-up.

        Parameters
        ----------
        formula : callable
            The formula of a continuous activation.
        dtype : dtype
            The type of the activations.
        methods : sequence of str
            The methods of `HiddenProducts` that will be called.
        saved_seconds : float
            What the job would gain from them, according to `get_costs`.
        """
        return None

    # Moving rows; `transfer.py` combines these steps

    def cache_on_device(self, array: Any) -> Any:
        """Prepare an array that several passes will read. Host rows that fit on a GPU are uploaded once."""
        return array

    def get_cached_rows(self, array: Any, stop: int) -> Any:
        """Return the device copy behind a result of `cache_on_device`, valid up to row `stop`."""
        return array

    def upload(self, block: np.ndarray) -> Array:
        """Copy a block of host rows to the device."""
        return self.asarray(block, block.dtype.name)  # the name omits a file's byte order

    def download_rows(self, array: Array, indices: np.ndarray | slice) -> np.ndarray:
        """Return rows of one of this backend's arrays, dense and on the host."""
        with self.scope(array):
            return self.to_numpy(array[indices if isinstance(indices, slice) else self.asarray(indices)])

    def slice_block(self, array: Array, start: int, stop: int, padded_size: int | None) -> Array:
        """Return dense rows of one of this backend's arrays, with the last repeated up to `padded_size`."""
        block = to_dense(array[start:stop])
        if padded_size is None or padded_size == stop - start:
            return block
        return self.xp.take(block, self.xp.minimum(self.xp.arange(padded_size), stop - start - 1), axis=0)

    def concatenate_blocks(self, blocks: Sequence[Array], row_counts: Sequence[int]) -> Array:
        """Join this backend's blocks, each without the padding past its row count."""
        parts = [block[:row_count] for block, row_count in zip(blocks, row_counts, strict=True)]
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts)

    # Running blocks

    def scope(self, *arrays: Any) -> AbstractContextManager[Any]:
        """Return the settings that hold during one call into the core, and are undone after it.

        If one of `arrays` is on a device of this backend, the work runs on the first such device. The core
        runs its small steps in NumPy on every backend, so adapters include the host's scope.
        """
        return np.errstate(all="ignore")  # the core checks its results instead

    def compile[Result](self, step: Callable[..., Result]) -> Callable[..., Result]:
        """Prepare for many calls a pure function of this backend, one hashable constant, and arrays."""
        return step

    def apply_to_rows(self, function: Callable[[Any], Array], X: Any) -> Array:
        """Return `function(X)` for a caller's array of this backend. Rows must be independent."""
        return function(X)

    def run_eagerly[Result](self, function: Callable[[], Result]) -> Result:
        """Call a function of constants, so that its arrays outlive any program that is being traced."""
        return function()

    def get_worker_count(self) -> int:
        """Return how many items `map` can process at once."""
        return 1

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def get_block_size(self, values_per_row: int, min_size: int = 256) -> int:
        """Return the number of rows in a block. It is a power of two, so that shapes recur."""
        preferred = max(self.block_elements // values_per_row, min_size)
        affordable = self.get_block_memory() // (_BYTES_PER_BLOCK_VALUE * values_per_row)
        return 1 << (max(min(preferred, affordable), _MIN_BLOCK_SIZE).bit_length() - 1)

    def get_padded_size(self, block_size: int) -> int | None:
        """Return the row count to pad blocks of at most `block_size` rows to, or None for no padding."""
        return None

    # The machine

    def get_free_memory(self) -> int:
        """Return the bytes that can still be allocated on the device."""
        return get_free_host_memory()

    def get_memory_budget(self) -> int:
        """Return the bytes that one job may keep. The other half is for temporaries and other programs."""
        return self.get_free_memory() // 2

    def get_block_memory(self) -> int:
        """Return the maximum bytes for the work on one block."""
        return self.get_memory_budget() if self.on_gpu else _HOST_BLOCK_BYTES

    def get_device_id(self) -> Hashable:
        """Return a key for the device that holds new arrays."""
        return None

    def get_device_name(self) -> str:
        return "CPU"

    def get_version(self) -> str:
        return str(self.xp.__version__)


@dataclass(frozen=True)
class HiddenProducts:
    """Products with the hidden matrix H, which is never stored whole.

    For a block of m rows with k features each, and a layer of L nodes,

        H = formula(node_weights @ features)ᵀ,   m×L,

    where `node_weights` is L×k and `features` is k×m. The last feature is the constant 1, so the last column
    of `node_weights` holds the biases. All arrays of one call have the same floating-point type.

    This generic version materializes H for one block. An adapter's subclass computes the same results in
    registers. Instances are stateless and hashable, so that they can be the constant of a compiled step.
    """

    backend: Backend
    formula: Formula

    def get_block_size(self, node_count: int, values_per_row: int) -> int:
        """Return the rows of one block, if the caller holds `values_per_row` values for each besides H."""
        return self.backend.get_block_size(node_count + values_per_row)

    def multiply(self, node_weights: Array, features: Array, vectors: Array) -> Array:
        """Return (HVᵀ)ᵀ, q×m, for `vectors` V of shape q×L."""
        return self.backend.matmul(vectors, self._compute_hidden(node_weights, features))

    def compute_gradient(
        self,
        node_weights: Array,
        features: Array,
        vectors: Array,
        intercept: Array,
        targets: Array | None,
        row_scales: Array,
    ) -> Array:
        """Return the product of Hᵀ with the weighted residuals, and the residuals' own sums.

        `vectors` is V (q×L), `intercept` has q values, `targets` is q×m or None for zeros, and `row_scales`
        has m values. With the residuals R = HVᵀ + intercept − targetsᵀ (m×q) and the row weights
        w = row_scales², the result is [(wR)ᵀH, Σ wR, Σ wR²], of shape q×(L + 2) and type float64.
        """
        hidden, matmul = self._compute_hidden(node_weights, features), self.backend.matmul
        weighted, sums = self._weight_residuals(matmul(vectors, hidden), intercept, targets, row_scales)
        return self.backend.xp.concatenate([matmul(weighted, hidden.T), sums], axis=1, dtype=np.float64)

    def add_sketch(
        self, total: Array | None, node_weights: Array, features: Array, row_scales: Array, bucket_count: int
    ) -> Array:
        """Add row i of H, times `row_scales[i]`, to column i mod b of `total`, L×b, and return that.

        b = `bucket_count` is a multiple of 8, and m is a multiple of b. `total` is None at first, and
        afterwards the result of the last call, which may be overwritten.
        """
        hidden = self._compute_hidden(node_weights, features)
        hidden *= row_scales
        buckets = sum_buckets(hidden, bucket_count)
        if total is not None:
            buckets += total
        return buckets

    def evaluate(
        self,
        node_weights: Array,
        features: Array,
        center: Array | None = None,
        tail: Array | None = None,
        factors: Array | None = None,
    ) -> Array:
        """Return one block of Hᵀ, L×m, for the uses that need it whole.

        With a `tail`, return `[Hᵀ - center; tail] * factors` as `Backend.build_design_block` does. An
        adapter's version may assume that the result is float64.
        """
        if tail is None:
            return self._compute_hidden(node_weights, features)
        z = self.backend.matmul(node_weights, features)
        return self.backend.build_design_block(self.formula, z, center, tail, factors)

    def _compute_hidden(self, node_weights: Array, features: Array) -> Array:
        return self.backend.activate(self.formula, self.backend.matmul(node_weights, features))

    def _weight_residuals(
        self, outputs: Array, intercept: Array, targets: Array | None, row_scales: Array
    ) -> tuple[Array, Array]:
        """Return (wR)ᵀ, q×m, and [Σ wR, Σ wR²], q×2."""
        xp = self.backend.xp
        residuals = outputs + intercept[:, None]
        if targets is not None:
            residuals -= targets
        weighted = residuals * (row_scales * row_scales)
        sums = [xp.sum(terms, axis=1, dtype=np.float64) for terms in (weighted, weighted * residuals)]
        return weighted, xp.stack(sums, axis=1)


class _GenericOperations:
    def __init__(self, backend: Backend) -> None:
        self.exp, self.arcsinh, self._xp = backend.exp, backend.arcsinh, backend.xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)


def sum_buckets(columns: Array, bucket_count: int) -> Array:
    """Add column i to column i mod `bucket_count`."""
    if columns.shape[1] == bucket_count:
        return columns
    return columns.reshape(len(columns), -1, bucket_count).sum(axis=1)


def to_dense(array: Any) -> Array:
    """Return a sparse matrix as an ordinary array, and any other array unchanged."""
    return array.toarray() if hasattr(array, "toarray") else array
