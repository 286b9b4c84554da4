"""The JAX backend: one compiled program for each step, on blocks padded to a few recurring shapes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from elmx.backends.array import Array
from elmx.backends.base import Backend
from elmx.backends.device_cache import DeviceCachedArray, can_cache_on_device
from elmx.backends.jax.tracing import trace_rows
from elmx.backends.registry import get_host_backend

_UPLOAD_CHUNK_COUNT = 16  # only the first chunk of an upload does not overlap with computation

_SMALL_PADDED_SIZES = (1, 16, 256)
_MIN_PADDING_STEP = 2048  # computing fewer rows than this costs less than compiling for another size
_TRACED_BLOCK_SIZES = (1024, 16_384)  # on a CPU and on a GPU
_ROWS_PER_BAND = 128
_MAX_BAND_COUNT = 8  # eight do 56 % of a full product's work, and each one lengthens the compilation
_MAX_HOST_ROUND_TRIP_BYTES = 2**22  # about a millisecond on the bus, where a compilation takes tens
_BAND_ALIGNMENT = 16  # vector and tensor units are fastest on multiples of this


def _is_concrete(array: Any) -> bool:
    """Return whether `array` is a JAX array with values, and not a tracer of `jit` or `grad`."""
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)


def _round_up_to_power_of_two(count: int) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def _gather(array: Any, indices: Array) -> Array:
    """Return rows, replicated if the array is sharded over an explicit mesh, where JAX asks how."""
    mesh = jax.typeof(array).sharding.mesh
    return (
        array[indices] if mesh.empty else array.at[indices].get(out_sharding=jax.NamedSharding(mesh, jax.P()))
    )


@partial(jax.jit, static_argnums=3)
def _take_range(array: Array, start: int, stop: int, padded_size: int) -> Array:
    """Return rows `start` to `stop`, with the last repeated up to `padded_size`."""
    # dynamic_slice would shift a block that runs past the end, and so count rows twice.
    return _gather(array, jnp.minimum(start + jnp.arange(padded_size), stop - 1))


@jax.jit
def _is_all_finite(array: jax.Array) -> jax.Array:
    return jnp.isfinite(array).all()


@jax.jit
def _take_rows(array: Array, indices: Array) -> Array:
    return _gather(array, indices)


def _download_rows(array: Array, indices: np.ndarray | slice) -> np.ndarray:
    if isinstance(indices, slice):
        indices = np.arange(*indices.indices(len(array)))
    elif indices.dtype == bool:
        indices = np.flatnonzero(indices)
    padded = np.resize(indices, _round_up_to_power_of_two(len(indices)))
    return np.array(_take_rows(array, padded))[: len(indices)]


@partial(jax.jit, static_argnums=1)
def _concatenate_blocks(blocks: Sequence[Array], row_counts: tuple[int, ...]) -> Array:
    return jnp.concatenate([block[:row_count] for block, row_count in zip(blocks, row_counts, strict=True)])


@partial(jax.jit, donate_argnums=0)
def _write_chunk(destination: jax.Array, chunk: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(destination, chunk, start, axis=0)


class JaxCachedArray(DeviceCachedArray):
    """A host array with a device buffer whose row count is a power of two, so that its shape recurs."""

    def __init__(self, host_array: np.ndarray) -> None:
        super().__init__(host_array)
        capacity = _round_up_to_power_of_two(len(host_array))
        self._device_array = jnp.zeros((capacity, *host_array.shape[1:]), host_array.dtype.name)
        self._chunk_size, self._uploaded_row_count = max(1, capacity // _UPLOAD_CHUNK_COUNT), 0

    def upload_until(self, stop: int) -> Array:
        for start in range(self._uploaded_row_count, stop, self._chunk_size):
            chunk = get_host_backend().slice_block(
                self.host_array, start, min(start + self._chunk_size, len(self)), self._chunk_size
            )
            self._device_array = _write_chunk(
                self._device_array, np.asarray(chunk, self._device_array.dtype), start
            )
            self._uploaded_row_count = start + self._chunk_size
        return self._device_array


@cache
def _compile_step[Result](step: Callable[..., Result]) -> Callable[..., Result]:
    return jax.jit(step, static_argnums=(0, 1))


def _get_current_device() -> Any:
    default = jax.default_device.value  # a device, a platform's name or None
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def _leave_mesh() -> AbstractContextManager[Any]:
    """A call runs on one device, unless it is part of the caller's own program."""
    is_eager_on_mesh = not jax.sharding.get_abstract_mesh().empty and not isinstance(
        jnp.zeros(()), jax.core.Tracer
    )
    return jax.set_mesh(None) if is_eager_on_mesh else nullcontext()


@jax.jit
def _copy_to_device(block: np.ndarray) -> Any:
    """For a small block of a recurring shape, this dispatches several times sooner than `device_put`."""
    return block


@jax.jit
def _symmetrize(lower: jax.Array) -> jax.Array:
    return jnp.where(jnp.tri(len(lower), dtype=bool), lower, lower.T)


def _compute_lower_gram(block: Array) -> Array:
    """Return the lower triangle of `block @ block.T`, band by band: XLA has no symmetric product."""
    node_count = len(block)
    band_count = min(_MAX_BAND_COUNT, max(1, node_count // _ROWS_PER_BAND))
    band_size = _BAND_ALIGNMENT * -(-node_count // (band_count * _BAND_ALIGNMENT))
    bands = [
        block[start : start + band_size] @ block[: start + band_size].T
        for start in range(0, node_count, band_size)
    ]
    return jnp.concatenate([jnp.pad(band, ((0, 0), (0, node_count - band.shape[1]))) for band in bands])


class JaxBackend(Backend):
    name = "jax"
    xp = jnp

    def __init__(self) -> None:
        self._platform = jax.default_backend()
        self.on_gpu = self._platform == "gpu"
        self.block_elements = 2**27 if self.on_gpu else 2**20
        self.max_host_solve_nodes = 256 if self.on_gpu else 512

    @contextmanager
    def scope(self, *arrays: Any) -> Iterator[None]:
        devices = (min(a.devices(), key=lambda device: device.id) for a in arrays if _is_concrete(a))
        device = next((device for device in devices if device.platform == self._platform), None)
        with (
            get_host_backend().scope(*arrays),
            _leave_mesh(),
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_device(device or _get_current_device()),
        ):
            yield

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        with jax.enable_x64(True):
            if not isinstance(array, jax.Array):
                return jax.device_put(np.asarray(array, dtype))
            if dtype is None or array.dtype == dtype:
                return array
            if self._reads_on_host(array):
                return jax.device_put(np.asarray(array, dtype), array.sharding if array.committed else None)
            return array.astype(dtype)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.array(array)

    # These are also called outside any scope, where JAX would round float64 to float32.

    def matmul(self, a: Array, b: Array) -> Array:
        with self.scope():
            return super().matmul(a, b)

    def exp(self, array: Array) -> Array:
        with self.scope():
            return super().exp(array)

    def solve(self, matrix: Array, right_hand_side: Array) -> Array:
        with self.scope():
            return super().solve(matrix, right_hand_side)

    def pinv(self, matrix: Array, tolerance: float | None = None, row_count: float | None = None) -> Array:
        with self.scope():
            return super().pinv(matrix, tolerance, row_count)

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def is_finite(self, array: Array) -> bool:
        if self.is_traced(array):  # nothing can be checked, and NaN propagates instead
            return True
        if self._reads_on_host(array):
            return get_host_backend().is_finite(np.asarray(array))
        with self.scope(array):
            return bool(_is_all_finite(array))

    def solve_triangular(self, lower: Array, right_hand_side: Array, transposed: bool = False) -> Array:
        return solve_triangular(
            jnp.asarray(lower), jnp.asarray(right_hand_side), lower=True, trans=int(transposed)
        )

    def reduce_columns(self, reduction: Callable[..., Array], table: Array) -> Array:
        # Some versions of XLA skip NaN in a long minimum or maximum.
        has_nan = jnp.isnan(jnp.asarray(table)).any(axis=0)
        return jnp.where(has_nan, jnp.nan, jnp.asarray(super().reduce_columns(reduction, table)))

    def compute_gram(self, block: Array) -> Array:
        return self.symmetrize_gram(_compute_lower_gram(block))

    def add_gram(self, total: Array | None, block: Array) -> Array:
        product = _compute_lower_gram(block).astype(np.float64)
        return product if total is None else total + product

    def symmetrize_gram(self, total: Array) -> Array:
        return _symmetrize(total)

    def find_row_maxima(self, table: Array) -> Array:
        # A caller's `jit` cannot lower the 64-bit indices that the scope would select.
        return jax.lax.argmax(jnp.asarray(table), 1, np.int32)

    def scatter_rows(self, rows: Array, indices: Array) -> Array:
        return jnp.empty_like(jnp.asarray(rows)).at[indices].set(jnp.asarray(rows), unique_indices=True)

    def sum_by_index(self, indices: Array, values: Any, length: int) -> Array:
        return jnp.bincount(jnp.asarray(indices), values, length=length)

    def compile[Result](self, step: Callable[..., Result]) -> Callable[..., Result]:
        return _compile_step(step)

    def apply_to_rows(self, function: Callable[[Any], Array], X: Any) -> Array:
        if self.is_traced(X):
            return trace_rows(function, X, self.scope, _TRACED_BLOCK_SIZES[self.on_gpu])
        if self.on_gpu or not self._reads_on_host(X):
            return function(X)
        # On a CPU this view is free, and saves a dispatch for each check and slice around the compiled step.
        with jax.default_device(min(X.devices(), key=lambda device: device.id)):
            result = function(np.asarray(X))
            return self.asarray(result) if result.dtype.kind in "fiub" else result

    def run_eagerly[Result](self, function: Callable[[], Result]) -> Result:
        with jax.core.eval_context():
            return function()

    # Any operation on an array of a new length compiles a program, even a slice. NumPy's do not.

    def _reads_on_host(self, array: Array) -> bool:
        return _is_concrete(array) and (not self.on_gpu or array.nbytes <= _MAX_HOST_ROUND_TRIP_BYTES)

    def get_padded_size(self, block_size: int) -> int:
        size = _round_up_to_power_of_two(
            next((size for size in _SMALL_PADDED_SIZES if block_size <= size), block_size)
        )
        step = max(size // 8, min(size, _MIN_PADDING_STEP))
        return step * -(-block_size // step)

    def cache_on_device(self, array: Any) -> Any:
        # Padding can double the copy.
        if (
            self.on_gpu
            and can_cache_on_device(array, self.get_memory_budget() // 2)
            and array.nbytes > _MAX_HOST_ROUND_TRIP_BYTES
        ):
            return JaxCachedArray(array)
        return array

    def get_cached_rows(self, array: Any, stop: int) -> Any:
        return array.upload_until(stop) if isinstance(array, JaxCachedArray) else array

    def upload(self, block: np.ndarray) -> Array:
        if len(block) > _SMALL_PADDED_SIZES[-1] or not block.dtype.isnative:
            return super().upload(block)
        with jax.enable_x64(True):
            return _copy_to_device(block)

    def slice_block(self, array: Array, start: int, stop: int, padded_size: int | None) -> Array:
        if self._reads_on_host(array):
            return self.asarray(get_host_backend().slice_block(np.asarray(array), start, stop, padded_size))
        block = _take_range(array, start, stop, padded_size or stop - start)
        if not _is_concrete(block) or block.devices() == {_get_current_device()}:
            return block
        # A replica has no mesh in its type, unlike a copy of the whole.
        return jax.device_put(
            block.addressable_data(0) if block.is_fully_replicated else block, _get_current_device()
        )

    def download_rows(self, array: Array, indices: np.ndarray | slice) -> np.ndarray:
        if self._reads_on_host(array):
            return np.array(np.asarray(array)[indices])
        with self.scope(array):
            return _download_rows(array, indices)

    def concatenate_blocks(self, blocks: Sequence[Array], row_counts: Sequence[int]) -> Array:
        if len(blocks) == 1 and len(blocks[0]) == row_counts[0]:
            return blocks[0]
        with self.scope(*blocks):
            if all(map(self._reads_on_host, blocks)) and (not self.on_gpu or len(blocks) == 1):
                return self.asarray(
                    get_host_backend().concatenate_blocks([np.asarray(block) for block in blocks], row_counts)
                )
            return _concatenate_blocks(blocks, tuple(row_counts))

    # The machine

    def get_free_memory(self) -> int:
        statistics = _get_current_device().memory_stats() if self.on_gpu else None
        if not statistics:
            return super().get_free_memory()
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])

    def get_device_id(self) -> Any:
        return _get_current_device()

    def get_device_name(self) -> str:
        return str(_get_current_device().device_kind) if self.on_gpu else super().get_device_name()

    def get_version(self) -> str:
        return jax.__version__
