"""`HiddenProducts` by the Numba kernels: this module packs their arguments and allocates their scratch."""

import ctypes
import math

import numpy as np

from elmx.backends.array import Array
from elmx.backends.base import HiddenProducts
from elmx.backends.numpy.fused.layout import TILE_ROWS, KernelSpec
from elmx.backends.numpy.fused.loader import load_kernel

_CACHE_LINE_BYTES = 64


class NumbaProducts(HiddenProducts):
    def get_block_size(self, node_count: int, values_per_row: int) -> int:
        return self.backend.get_block_size(values_per_row)

    def multiply(self, node_weights: Array, features: Array, vectors: Array) -> Array:
        spec = KernelSpec("multiply", self.formula, features.dtype)
        outputs = np.empty((len(vectors), features.shape[1]), spec.dtype)
        _run_kernel(spec, node_weights, features, *_pack_vectors(spec, vectors), outputs)
        return outputs

    def compute_gradient(
        self,
        node_weights: Array,
        features: Array,
        vectors: Array,
        intercept: Array,
        targets: Array | None,
        row_scales: Array,
    ) -> Array:
        spec = KernelSpec("compute_gradient", self.formula, features.dtype)
        vector_count, node_count = vectors.shape
        panel_count = -(-node_count // spec.lane_count)
        gradient = _allocate_aligned((panel_count, vector_count, spec.lane_count), np.float64)
        sums = np.zeros((vector_count, 2))
        _run_kernel(
            spec,
            node_weights,
            features,
            *_pack_vectors(spec, vectors),
            np.ascontiguousarray(intercept, spec.dtype),
            0 if targets is None else np.ascontiguousarray(targets, spec.dtype),
            int(targets is not None),
            np.ascontiguousarray(row_scales, spec.dtype),
            _allocate_aligned((panel_count, TILE_ROWS, spec.lane_count), spec.dtype),
            _allocate_aligned((vector_count, TILE_ROWS), spec.dtype),
            gradient,
            sums,
        )
        return np.hstack([gradient.swapaxes(0, 1).reshape(vector_count, -1)[:, :node_count], sums])

    def add_sketch(
        self, total: Array | None, node_weights: Array, features: Array, row_scales: Array, bucket_count: int
    ) -> Array:
        spec, node_count = KernelSpec("add_sketch", self.formula, features.dtype), len(node_weights)
        if total is None:  # a view of the padded, transposed array that the kernel adds to
            shape = bucket_count, node_count + -node_count % spec.lane_count
            total = _allocate_aligned(shape, spec.dtype)[:, :node_count].T
        _run_kernel(
            spec, node_weights, features, np.ascontiguousarray(row_scales, spec.dtype), bucket_count, total
        )
        return total

    def evaluate(
        self,
        node_weights: Array,
        features: Array,
        center: Array | None = None,
        tail: Array | None = None,
        factors: Array | None = None,
    ) -> Array:
        spec = KernelSpec("evaluate", self.formula, features.dtype)
        node_count, row_count = len(node_weights), features.shape[1]
        tail = np.empty((0, row_count)) if tail is None else tail
        height = node_count + len(tail)
        pitch = max(node_count + -node_count % spec.lane_count, height + -height % 8)
        block, factors = np.empty((row_count, pitch)), np.ones(row_count) if factors is None else factors
        negated_center = _pack_panels(spec, np.zeros((1, node_count)) if center is None else -center.T)
        _run_kernel(
            spec,
            node_weights,
            features,
            negated_center,
            np.ascontiguousarray(factors, np.float64),
            block,
            pitch,
        )
        block[:, node_count:height] = (tail * factors).T
        return block[:, :height].T


def _run_kernel(
    spec: KernelSpec, node_weights: Array, features: Array, *extra_arguments: Array | int
) -> None:
    # Padding repeats a node, since a weight of zero would turn an infinite feature into NaN.
    weights = _pack_panels(spec, node_weights.T, padding=node_weights[-1:].T)
    packed = _allocate_aligned((len(features), TILE_ROWS), spec.dtype)
    arguments = (
        weights,
        np.ascontiguousarray(features),
        packed,
        len(weights),
        *features.shape,
        *extra_arguments,
    )
    # Addresses and integers are passed alike, and ctypes releases the GIL.
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(load_kernel(spec))
    kernel(*(value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments))


def _pack_vectors(spec: KernelSpec, vectors: Array) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the arguments `vectors`, `vector_count` and `partials`."""
    partials = _allocate_aligned((len(vectors), TILE_ROWS, spec.register_lanes), spec.dtype)
    return _pack_panels(spec, vectors), len(vectors), partials


def _pack_panels(spec: KernelSpec, matrix: Array, padding: Array | float = 0.0) -> np.ndarray:
    """Return a c×L matrix as panels × c × lanes. `padding`, a number or a column, fills the last panel."""
    (count, node_count), lanes = matrix.shape, spec.lane_count
    padded = np.empty((count, node_count + -node_count % lanes), spec.dtype)
    padded[:, :node_count], padded[:, node_count:] = matrix, padding
    panels = _allocate_aligned((padded.shape[1] // lanes, count, lanes), spec.dtype)
    panels[...] = padded.reshape(count, -1, lanes).swapaxes(0, 1)
    return panels


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """Return zeros that start on a cache line. A vector load that straddles two lines costs double."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % _CACHE_LINE_BYTES)
