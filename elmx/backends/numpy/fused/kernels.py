"""The Numba kernels of the fused products; `backends/hidden_products.py` defines what they compute.

Vectors run along the nodes, and a *panel* is one vector's worth of nodes. A kernel takes a *tile* of rows at
a time, and evaluates each panel on two rows at once, so that the accumulators fill the registers and each
load of weights serves twice. Its activations are consumed at once, or kept until the end of the tile.

Arguments are raw pointers, so that the machine code needs nothing from Numba's runtime:

    weights    panels × k × lanes     node weights, with the biases last
    vectors    panels × q × lanes
    features   k × m
    packed     k × TILE_ROWS          scratch: the features of one tile
    partials   q × TILE_ROWS × register lanes   scratch: the outputs of one tile, before the sum over lanes
"""

import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import register_jitable

from elmx.backends.numpy.fused.layout import TILE_ROWS, KernelSpec
from elmx.backends.numpy.fused.simd import Simd

type Pointer = Any
type Float64Pointer = Any


def compile_kernel(spec: KernelSpec) -> tuple[str, str]:
    """Return the kernel's optimized LLVM module, and the name of its C function."""
    dtype = numba.from_dtype(spec.dtype)
    kernel = _define_kernels(spec, dtype)[spec.name]
    numba_types = {
        int: types.int64,
        Pointer: types.CPointer(dtype),
        Float64Pointer: types.CPointer(types.float64),
    }
    parameters = inspect.signature(kernel).parameters.values()
    signature = types.void(*(numba_types[parameter.annotation] for parameter in parameters))
    compiled = numba.cfunc(signature, error_model="numpy")(kernel)
    return compiled.inspect_llvm(), compiled.native_name


def _define_kernels(spec: KernelSpec, dtype: types.Float) -> dict[str, Callable[..., None]]:
    lanes, register_lanes = spec.lane_count, spec.register_lanes
    simd = Simd(spec.formula, dtype, lanes, register_lanes)
    load, store, broadcast, activate = simd.load, simd.store, simd.broadcast, simd.activate
    multiply_add, accumulate_dot, sum_register = simd.multiply_add, simd.accumulate_dot, simd.sum_register
    add, accumulate_float64, store_float64 = simd.add, simd.accumulate_float64, simd.store_float64
    inline = register_jitable(forceinline=True, error_model="numpy")

    @inline
    def pack_tile(
        packed: Pointer, features: Pointer, feature_count: int, row_count: int, start: int, stop: int
    ) -> None:
        """Copy rows `start` to `stop` into contiguous memory. Later slots keep finite, unused values."""
        for feature in range(feature_count - 1):
            for row in range(stop - start):
                packed[feature * TILE_ROWS + row] = features[feature * row_count + start + row]

    @inline
    def activate_pair(
        weights: Pointer, packed: Pointer, feature_count: int, panel: int, row: int
    ) -> tuple[Any, Any]:
        """Return one panel's activations for `row` of the tile, and for the next row."""
        first = second = load(weights, ((panel + 1) * feature_count - 1) * lanes)
        for feature in range(feature_count - 1):
            weight = load(weights, (panel * feature_count + feature) * lanes)
            first = multiply_add(weight, broadcast(packed[feature * TILE_ROWS + row]), first)
            second = multiply_add(weight, broadcast(packed[feature * TILE_ROWS + row + 1]), second)
        return activate(first), activate(second)

    @inline
    def accumulate_outputs(
        partials: Pointer, vectors: Pointer, vector_count: int, panel: int, row: int, first: Any, second: Any
    ) -> None:
        for index in range(vector_count):
            vector = load(vectors, (panel * vector_count + index) * lanes)
            slot = (index * TILE_ROWS + row) * register_lanes
            accumulate_dot(partials, slot, first, vector)
            accumulate_dot(partials, slot + register_lanes, second, vector)

    @inline
    def clear_partials(partials: Pointer, vector_count: int) -> None:
        for slot in range(0, vector_count * TILE_ROWS * register_lanes, lanes):
            store(partials, slot, broadcast(0))

    @inline
    def add_scaled(pointer: Pointer, offset: int, vector: Any, scale: float) -> None:
        store(pointer, offset, multiply_add(vector, broadcast(scale), load(pointer, offset)))

    def multiply(
        weights: Pointer,
        features: Pointer,
        packed: Pointer,
        panel_count: int,
        feature_count: int,
        row_count: int,
        vectors: Pointer,
        vector_count: int,
        partials: Pointer,
        outputs: Pointer,
    ) -> None:
        """Fill `outputs`, q×m."""
        for start in range(0, row_count, TILE_ROWS):
            stop = min(start + TILE_ROWS, row_count)
            pack_tile(packed, features, feature_count, row_count, start, stop)
            clear_partials(partials, vector_count)
            for panel in range(panel_count):
                for row in range(0, stop - start, 2):
                    first, second = activate_pair(weights, packed, feature_count, panel, row)
                    accumulate_outputs(partials, vectors, vector_count, panel, row, first, second)
            for index in range(vector_count):
                for row in range(stop - start):
                    slot = (index * TILE_ROWS + row) * register_lanes
                    outputs[index * row_count + start + row] = sum_register(partials, slot)

    def compute_gradient(
        weights: Pointer,
        features: Pointer,
        packed: Pointer,
        panel_count: int,
        feature_count: int,
        row_count: int,
        vectors: Pointer,
        vector_count: int,
        partials: Pointer,
        intercept: Pointer,
        targets: Pointer,
        has_targets: int,
        row_scales: Pointer,
        hidden: Pointer,
        weighted: Pointer,
        gradient: Float64Pointer,
        sums: Float64Pointer,
    ) -> None:
        """Add to `gradient`, panels × q × lanes, and to `sums`, q×2.

        `hidden` (panels × TILE_ROWS × lanes) and `weighted` (q × TILE_ROWS) are scratch.
        """
        for start in range(0, row_count, TILE_ROWS):
            stop = min(start + TILE_ROWS, row_count)
            pack_tile(packed, features, feature_count, row_count, start, stop)
            clear_partials(partials, vector_count)
            for panel in range(panel_count):
                for row in range(0, stop - start, 2):
                    first, second = activate_pair(weights, packed, feature_count, panel, row)
                    store(hidden, (panel * TILE_ROWS + row) * lanes, first)
                    store(hidden, (panel * TILE_ROWS + row + 1) * lanes, second)
                    accumulate_outputs(partials, vectors, vector_count, panel, row, first, second)

            for index in range(vector_count):
                residual_sum = square_sum = 0.0
                for row in range(stop - start):
                    slot, scale = index * TILE_ROWS + row, row_scales[start + row]
                    residual = sum_register(partials, slot * register_lanes) + intercept[index]
                    if has_targets:
                        residual -= targets[index * row_count + start + row]
                    weighted[slot] = weighted_residual = scale * scale * residual
                    residual_sum += weighted_residual
                    square_sum += weighted_residual * residual
                sums[2 * index] += residual_sum
                sums[2 * index + 1] += square_sum

            for panel in range(panel_count):
                for index in range(vector_count):
                    total = broadcast(0)
                    for row in range(stop - start):
                        activations = load(hidden, (panel * TILE_ROWS + row) * lanes)
                        total = multiply_add(activations, broadcast(weighted[index * TILE_ROWS + row]), total)
                    accumulate_float64(gradient, (panel * vector_count + index) * lanes, total)

    def add_sketch(
        weights: Pointer,
        features: Pointer,
        packed: Pointer,
        panel_count: int,
        feature_count: int,
        row_count: int,
        row_scales: Pointer,
        bucket_count: int,
        buckets: Pointer,
    ) -> None:
        """Add to `buckets`, `bucket_count` × panels × lanes."""
        for bucket in range(0, bucket_count, TILE_ROWS):
            length = min(TILE_ROWS, bucket_count - bucket)
            for start in range(bucket, row_count, bucket_count):
                pack_tile(packed, features, feature_count, row_count, start, start + length)
                for panel in range(panel_count):
                    for row in range(0, length, 2):
                        first, second = activate_pair(weights, packed, feature_count, panel, row)
                        slot = ((bucket + row) * panel_count + panel) * lanes
                        add_scaled(buckets, slot, first, row_scales[start + row])
                        add_scaled(buckets, slot + panel_count * lanes, second, row_scales[start + row + 1])

    def evaluate(
        weights: Pointer,
        features: Pointer,
        packed: Pointer,
        panel_count: int,
        feature_count: int,
        row_count: int,
        negated_center: Pointer,
        factors: Float64Pointer,
        block: Float64Pointer,
        pitch: int,
    ) -> None:
        """Fill the first panels × lanes columns of `block`, m × pitch."""
        for start in range(0, row_count, TILE_ROWS):
            stop = min(start + TILE_ROWS, row_count)
            pack_tile(packed, features, feature_count, row_count, start, stop)
            for panel in range(panel_count):
                shift = load(negated_center, panel * lanes)
                for row in range(start, stop, 2):
                    first, second = activate_pair(weights, packed, feature_count, panel, row - start)
                    store_float64(block, row * pitch + panel * lanes, add(first, shift), factors[row])
                    if row + 1 < stop:
                        store_float64(
                            block, (row + 1) * pitch + panel * lanes, add(second, shift), factors[row + 1]
                        )

    return {kernel.__name__: kernel for kernel in (multiply, compute_gradient, add_sketch, evaluate)}
