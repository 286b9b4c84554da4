"""`HiddenProducts` by the CUDA kernels in `fused.cu`: the padding of their arguments, and their grids."""

from functools import cache
from typing import Any

import cupy
import numpy as np

from elmx.backends.base import HiddenProducts
from elmx.backends.cupy.cuda_source import MAX_VECTOR_TILE, write_fused_source
from elmx.backends.formulas import Formula

_QUAD_BYTES = 16  # the kernels load this much at once, and a thread's tile is one load by two
_PITCH_MULTIPLE = 8  # the widest tile
_BLOCK_THREADS = 128
_DEVICE_THREADS = 2**19  # sums are split until there are this many threads, which fill a large GPU twice
_MIN_SPLIT_LENGTH, _MAX_SPLIT_LENGTH = 128, 2048  # the maximum bounds the rounding of a float32 sum
_RESIDUAL_LANES = 2**14


class CudaProducts(HiddenProducts):
    def get_block_size(self, node_count: int, values_per_row: int) -> int:
        split_count = -(-node_count // _MAX_SPLIT_LENGTH)
        return self.backend.get_block_size(2 * split_count * values_per_row)

    def multiply(
        self, node_weights: cupy.ndarray, features: cupy.ndarray, vectors: cupy.ndarray
    ) -> cupy.ndarray:
        partials = self._multiply(_pad(features), _pad_nodes(node_weights), _pad(vectors))
        return _sum_splits(partials)[:, : features.shape[1]].astype(features.dtype, copy=False)

    def compute_gradient(
        self,
        node_weights: cupy.ndarray,
        features: cupy.ndarray,
        vectors: cupy.ndarray,
        intercept: cupy.ndarray,
        targets: cupy.ndarray | None,
        row_scales: cupy.ndarray,
    ) -> cupy.ndarray:
        (vector_count, node_count), row_count = vectors.shape, features.shape[1]
        features, weights = _pad(features), _pad_nodes(node_weights)
        partials = self._multiply(features, weights, _pad(vectors))
        lane_count = min(_RESIDUAL_LANES, row_count)
        weighted = cupy.empty(partials.shape[1:], features.dtype)
        sums = cupy.empty((vector_count, 2, lane_count))
        # Without targets, the kernel ignores that pointer.
        inputs = (partials, intercept, intercept if targets is None else targets, row_scales)
        _launch(
            self._get_kernel("elmx_weight_residuals", features.dtype, vector_count),
            vector_count * lane_count,
            (*map(cupy.ascontiguousarray, inputs), weighted, sums),
            (targets is not None, row_count, features.shape[1], vector_count, len(partials), lane_count),
        )
        gradient = _sum_splits(self._multiply(weights, features, weighted))
        return cupy.concatenate([gradient[:, :node_count], sums.sum(axis=2)], axis=1)

    def add_sketch(
        self,
        total: cupy.ndarray | None,
        node_weights: cupy.ndarray,
        features: cupy.ndarray,
        row_scales: cupy.ndarray,
        bucket_count: int,
    ) -> cupy.ndarray:
        weights, quad = _pad_nodes(node_weights), _QUAD_BYTES // features.itemsize
        buckets = cupy.empty((weights.shape[1], bucket_count), features.dtype)
        _launch(
            self._get_kernel("elmx_sketch", features.dtype, 1),
            buckets.size // (2 * quad * quad),
            (_pad(features), weights, _pad(row_scales), buckets),
            (*features.shape, *buckets.shape),
        )
        return buckets[: len(node_weights)] if total is None else total + buckets[: len(node_weights)]

    def _multiply(self, left: cupy.ndarray, right: cupy.ndarray, vectors: cupy.ndarray) -> cupy.ndarray:
        """Return float64 partial sums of `vectors @ formula(right.T @ left)`: splits × q × left's columns."""
        (feature_count, left_count), (vector_count, right_count) = left.shape, vectors.shape
        threads_per_split = left_count * left.itemsize // _QUAD_BYTES * -(-vector_count // MAX_VECTOR_TILE)
        split_length = right_count * threads_per_split // _DEVICE_THREADS
        split_length = min(max(split_length, _MIN_SPLIT_LENGTH), _MAX_SPLIT_LENGTH)
        split_count = -(-right_count // split_length)
        split_length = _PITCH_MULTIPLE * -(-right_count // (split_count * _PITCH_MULTIPLE))
        partials = cupy.empty((split_count, vector_count, left_count))
        _launch(
            self._get_kernel("elmx_multiply", left.dtype, vector_count),
            split_count * threads_per_split,
            (left, right, vectors, partials),
            (feature_count, left_count, right_count, vector_count, split_count, split_length),
        )
        return partials

    def _get_kernel(self, name: str, dtype: np.dtype, vector_count: int) -> Any:
        return _compile_kernel(name, self.formula, dtype, get_vector_tile(vector_count))


def get_vector_tile(vector_count: int) -> int:
    """Return the group size for an even split of the vectors into groups of at most `MAX_VECTOR_TILE`."""
    return -(-vector_count // -(-vector_count // MAX_VECTOR_TILE))


@cache
def _compile_kernel(name: str, formula: Formula, dtype: np.dtype, vector_tile: int) -> Any:
    return cupy.RawKernel(write_fused_source(formula, dtype, vector_tile), name)


def _launch(kernel: Any, thread_count: int, arrays: tuple[cupy.ndarray, ...], sizes: tuple[int, ...]) -> None:
    kernel((-(-thread_count // _BLOCK_THREADS),), (_BLOCK_THREADS,), (*arrays, *map(np.int64, sizes)))


def _pad(array: cupy.ndarray, padding: cupy.ndarray | float = 0.0) -> cupy.ndarray:
    """Return the array with contiguous, aligned rows of whole tiles. `padding` is a number or a column."""
    length = array.shape[-1]
    if length % _PITCH_MULTIPLE == 0:
        return array if array.flags.c_contiguous and array.flags.owndata else array.copy()
    padded = cupy.empty((*array.shape[:-1], length + -length % _PITCH_MULTIPLE), array.dtype)
    padded[..., :length], padded[..., length:] = array, padding
    return padded


def _pad_nodes(node_weights: cupy.ndarray) -> cupy.ndarray:
    """Padding repeats a node, since a weight of zero would turn an infinite feature into NaN."""
    return _pad(node_weights.T, node_weights[-1:].T)


def _sum_splits(partials: cupy.ndarray) -> cupy.ndarray:
    """Sum over the first axis. cuBLAS does this several times faster than CuPy's reduction."""
    if len(partials) == 1:
        return partials[0]
    return (cupy.ones((1, len(partials))) @ partials.reshape(len(partials), -1)).reshape(partials.shape[1:])
