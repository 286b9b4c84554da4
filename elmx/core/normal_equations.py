"""Accumulate HᵀH and HᵀY by one pass over the rows, in blocks, so that H is never whole.

Each block of m rows becomes the design block [T; 1; Yᵀ], of shape (L + 1 + q)×m. T are the activations before
their gain and offset, and each column is multiplied by the square root of its row's weight. The Gram matrix
of that block holds every sum that training needs. Medians are subtracted from T and Y first, so that large
means do not cancel in the sums.
"""

from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import (
    Array,
    Backend,
    HiddenProducts,
    get_array_backend,
    select_solver_backend,
    to_host,
    tree_to_backend,
)
from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import (
    HiddenLayer,
    LayerArrays,
    LayerConstants,
    compute_features,
    compute_hidden_block,
    select_products,
)
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics, reduce_by_qr
from elmx.data.batch import Batch
from elmx.data.blocks import Block, reduce_blocks
from elmx.data.dataset import Dataset
from elmx.data.duplicates import merge_duplicate_rows

_MAX_TARGETS_IN_GRAM = 32  # up to here, their own q×q product costs less than a second call
_MIN_NODES_TO_MERGE_ROWS = 150  # in a narrower layer on a CPU, a row costs little more than its hash


class Precision(Enum):
    """The types in which activations are computed, and in which they are multiplied."""

    DOUBLE = np.float64, np.float64
    MIXED = np.float32, np.float64
    SINGLE = np.float32, np.float32
    """Valid only where the penalty is far above the rounding of HᵀH."""

    def __init__(self, activation_dtype: Any, product_dtype: Any) -> None:
        self.activation_dtype, self.product_dtype = activation_dtype, product_dtype


class BlockOffsets(NamedTuple):
    """What is subtracted from the design block: q values from Y and, unless None, L×1 values from T."""

    targets: np.ndarray
    nodes: np.ndarray | None = None


def estimate_target_offset(spaced_rows: Batch) -> np.ndarray:
    return np.sort(spaced_rows.Y, axis=0)[spaced_rows.row_count // 2]


def estimate_offsets(layer: HiddenLayer, spaced_rows: Batch, precision: Precision) -> BlockOffsets:
    """Return the medians of a few host rows. Those of T are rounded, so that float32 subtracts the same."""
    if precision is Precision.MIXED:  # the product is exact, so centering T would only round it again
        return BlockOffsets(estimate_target_offset(spaced_rows))
    values = compute_hidden_block(layer, spaced_rows.X[::4]).astype(np.float32)
    medians = np.sort(values)[:, values.shape[1] // 2, None]
    return BlockOffsets(estimate_target_offset(spaced_rows), medians.astype(float))


def accumulate_dataset(
    backend: Backend,
    dataset: Dataset,
    layer: HiddenLayer,
    spaced_rows: Batch,
    precision: Precision,
    as_qr_factor: bool = False,
) -> SufficientStatistics:
    """Return the statistics of a dataset, of which `spaced_rows` are a few on the host."""
    accumulate = partial(
        accumulate_batch,
        layer=layer,
        precision=precision,
        as_qr_factor=as_qr_factor,
        offsets=estimate_offsets(layer, spaced_rows, precision),
    )
    return dataset.reduce(backend, accumulate, merge_statistics)


def accumulate_batch(
    backend: Backend,
    batch: Batch,
    layer: HiddenLayer,
    precision: Precision = Precision.DOUBLE,
    as_qr_factor: bool = False,
    offsets: BlockOffsets | None = None,
) -> SufficientStatistics:
    """Return the statistics of rows in memory, on the backend that will solve from them."""
    offsets = offsets or estimate_offsets(layer, batch.take_spaced_rows(), precision)
    may_merge = layer.node_count >= _MIN_NODES_TO_MERGE_ROWS and not backend.on_gpu
    if not may_merge or (merged := merge_duplicate_rows(batch, offsets.targets)) is None:
        return _accumulate_blocks(backend, batch, layer, precision, as_qr_factor, offsets)
    statistics = _accumulate_blocks(backend, merged.batch, layer, precision, as_qr_factor, offsets)
    within_squares = get_array_backend(statistics.gram_matrix).asarray(merged.within_sum_of_squares)
    return statistics._replace(
        total_squared_weight=merged.total_squared_weight,
        target_sum_of_squares=statistics.target_sum_of_squares + within_squares,
    )


def _accumulate_blocks(
    backend: Backend,
    batch: Batch,
    layer: HiddenLayer,
    precision: Precision,
    as_qr_factor: bool,
    offsets: BlockOffsets,
) -> SufficientStatistics:
    constants, arrays = layer.to_backend(backend, precision.activation_dtype)
    if precision is Precision.SINGLE:  # the fused `evaluate` writes float64
        products = HiddenProducts(backend, constants.activation.formula)
    else:
        products = select_products(backend, layer, batch.row_count, precision.activation_dtype, "evaluate")
    static = _StepConstants(constants, products, precision.product_dtype, as_qr_factor)
    step, device_offsets = backend.compile(_add_block), tree_to_backend(offsets, backend)

    def accumulate(sums: _RunningSums | None, block: Block) -> _RunningSums:
        return step(backend, static, arrays, device_offsets, sums, block.X, block.Y, block.weights)

    # Each block also costs a pass over an L×L matrix, so a wide layer needs long blocks.
    values_per_row = layer.values_per_row + batch.Y.shape[1]
    if as_qr_factor:  # QR works on copies of the block
        block_size = backend.get_block_size(4 * values_per_row, min_size=16 * layer.node_count)
    else:
        block_size = backend.get_block_size(values_per_row, min_size=min(5 * layer.node_count, 4096))
    sums = reduce_blocks(backend, batch, block_size, accumulate, partial(_merge_sums, backend, as_qr_factor))

    if not as_qr_factor:
        sums = sums._replace(gram=backend.symmetrize_gram(sums.gram))
    if (solver := select_solver_backend(backend, layer.node_count)) is not backend:  # so it is the host
        sums = _RunningSums(*(None if each is None else to_host(each) for each in sums))
        device_offsets = offsets
    statistics = _center_qr_factor(solver, sums) if as_qr_factor else _center_products(sums, layer.node_count)
    squared_weight = batch.row_count if sums.squared_weight is None else float(sums.squared_weight)
    return _restore_units(statistics._replace(total_squared_weight=squared_weight), layer, device_offsets)


class _StepConstants(NamedTuple):
    layer: LayerConstants
    products: HiddenProducts
    product_dtype: Any
    as_qr_factor: bool


class _RunningSums(NamedTuple):
    """Sums over blocks, where D = [T; 1]. Each is an array, or None if the job does not need it."""

    gram: Any = None
    """DDᵀ; or the Gram matrix of the whole design block, if `cross` is None; or the QR factor of [1; T]ᵀ."""
    cross: Any = None
    """DY, or QᵀY."""
    target_squares: Any = None
    squared_weight: Any = None


def _add_block(
    backend: Backend,
    static: _StepConstants,
    arrays: LayerArrays,
    offsets: BlockOffsets,
    sums: _RunningSums | None,
    X: Array,
    Y: Array,
    weights: Array | None,
) -> _RunningSums:
    xp, node_count = backend.xp, arrays.weights.shape[0]
    block = _build_design_block(backend, static, arrays, offsets, X, Y, weights)
    design, targets = block[: node_count + 1], block[node_count + 1 :]
    added = _RunningSums(squared_weight=None if weights is None else xp.sum(weights * weights))
    previous_gram = None if sums is None else sums.gram

    if not static.as_qr_factor and Y.shape[1] <= _MAX_TARGETS_IN_GRAM:
        return _add_totals(added._replace(gram=backend.add_gram(previous_gram, block)), sums)
    added = added._replace(target_squares=xp.sum(targets * targets, axis=1, dtype=np.float64))
    if static.as_qr_factor:
        ones_first = xp.concatenate([design[node_count:], design[:node_count]])
        factor, cross = reduce_by_qr(backend, ones_first.T, targets.T)
        added = added._replace(gram=factor, cross=cross)
        return added if sums is None else _merge_sums(backend, True, sums, added)
    cross = backend.matmul(design, targets.T).astype(np.float64)
    cross = cross if sums is None else cross + sums.cross
    return _add_totals(added._replace(gram=backend.add_gram(previous_gram, design), cross=cross), sums)


def _build_design_block(
    backend: Backend,
    static: _StepConstants,
    arrays: LayerArrays,
    offsets: BlockOffsets,
    X: Array,
    Y: Array,
    weights: Array | None,
) -> Array:
    xp, dtype = backend.xp, static.product_dtype
    features = compute_features(backend, static.layer, arrays.scaler, X)
    targets = backend.center_and_transpose(Y, offsets.targets, np.float64)
    tail = xp.concatenate([xp.ones((1, Y.shape[0])), targets], dtype=dtype)
    center = None if offsets.nodes is None else offsets.nodes.astype(static.layer.dtype)
    sqrt_weights = None if weights is None else xp.sqrt(weights).astype(dtype)
    return static.products.evaluate(arrays.weights, features, center, tail, sqrt_weights)


def _add_optional(a: Any, b: Any) -> Any:
    return None if a is None else a + b


def _add_totals(sums: _RunningSums, other: _RunningSums | None) -> _RunningSums:
    if other is None:
        return sums
    return sums._replace(
        target_squares=_add_optional(sums.target_squares, other.target_squares),
        squared_weight=_add_optional(sums.squared_weight, other.squared_weight),
    )


def _merge_sums(backend: Backend, as_qr_factor: bool, a: _RunningSums, b: _RunningSums) -> _RunningSums:
    if as_qr_factor:
        concatenate = backend.xp.concatenate
        gram, cross = reduce_by_qr(backend, concatenate([a.gram, b.gram]), concatenate([a.cross, b.cross]))
    else:
        gram, cross = a.gram + b.gram, _add_optional(a.cross, b.cross)
    return _add_totals(a._replace(gram=gram, cross=cross), b)


def _center_products(sums: _RunningSums, node_count: int) -> SufficientStatistics:
    """Apply Σ(a − ā)(b − b̄) = Σab − Σa · b̄, where the row of ones has given each Σa."""
    gram, cross, target_squares, _ = sums
    if cross is None:
        cross = gram[: node_count + 1, node_count + 1 :]
        target_squares = gram.diagonal()[node_count + 1 :]
    total_weight = float(gram[node_count, node_count])
    node_sums = gram[:node_count, node_count, None]
    node_mean = node_sums[:, 0] / (total_weight or 1.0)
    target_mean = cross[node_count] / (total_weight or 1.0)
    return SufficientStatistics(
        total_weight,
        0.0,
        node_mean,
        target_mean,
        gram[:node_count, :node_count] - node_sums * node_mean,
        cross[:node_count] - node_sums * target_mean,
        target_squares - cross[node_count] * target_mean,
    )


def _center_qr_factor(backend: Backend, sums: _RunningSums) -> SufficientStatistics:
    """With the ones first, the factor's top row holds the means, and the rest is the centered factor."""
    factor, cross, sqrt_weight = sums.gram, sums.cross, float(sums.gram[0, 0])
    concatenate = backend.xp.concatenate
    return SufficientStatistics(
        sqrt_weight**2,
        0.0,
        factor[0, 1:] / (sqrt_weight or 1.0),
        cross[0] / (sqrt_weight or 1.0),
        concatenate([factor[1:, 1:], 0 * factor[:1, 1:]]),  # without the zeros, one row would leave none
        concatenate([cross[1:], 0 * cross[:1]]),
        sums.target_squares - cross[0] ** 2,
        is_qr_factor=True,
    )


def _restore_units(
    statistics: SufficientStatistics, layer: HiddenLayer, offsets: BlockOffsets
) -> SufficientStatistics:
    """Convert the moments of the design block to those of H and Y."""
    activation = ACTIVATIONS[layer.activation]
    node_mean = statistics.node_mean if offsets.nodes is None else statistics.node_mean + offsets.nodes[:, 0]
    statistics = statistics._replace(
        node_mean=activation.apply_gain(node_mean), target_mean=statistics.target_mean + offsets.targets
    )
    if activation.gain == 1:
        return statistics
    if statistics.is_qr_factor:
        return statistics._replace(gram_matrix=statistics.gram_matrix * activation.gain)
    return statistics._replace(
        gram_matrix=statistics.gram_matrix * activation.gain**2,
        cross_product=statistics.cross_product * activation.gain,
    )
