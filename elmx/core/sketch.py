"""Training rows prepared for the fused products: their sketch, and passes that multiply by H and Hᵀ.

Only the features and targets are stored, densely and in float32, and nothing n×L. The sketch adds row i, with
a random sign, to bucket i mod m. For a layer with d degrees of freedom, the buckets' Gram matrix is within a
factor (1 ± √(d / m))² of HᵀH in every direction. It is the same on every backend and for any thread count.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import (
    Array,
    Backend,
    HiddenProducts,
    fetch_rows,
    gather_rows,
    select_solver_backend,
    sum_buckets,
    to_host,
    transfer_array,
    tree_to_backend,
    tree_to_host,
)
from elmx.core.hidden_layer import HiddenLayer, LayerConstants, compute_features
from elmx.core.normal_equations import accumulate_batch, estimate_target_offset
from elmx.core.residual_sums import apply_gain_to_sums
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch, concatenate_batches

_BUCKET_MULTIPLE = 64  # whole tiles for every kernel
_CPU_GROUP_BUCKETS = 4096  # enough to amortize the L×L sum that follows each group's Gram product


class Float32Block(NamedTuple):
    """s rows in float32, on the backend."""

    features: Array
    """k×s."""
    targets: Array | None
    """q×s, normalized. None stands for zeros."""
    row_scales: Array
    """The square root of each row's normalized weight, with a random sign. Zero for excluded rows."""


class Normalization(NamedTuple):
    """Blocks hold (Y − target_offset) / target_scale and weights / mean_weight, in float32's range."""

    target_offset: np.ndarray
    target_scale: np.ndarray
    mean_weight: float


class SketchedDesign:
    """Rows in memory, with one hidden layer. Creating it takes one pass over the rows.

    Parameters
    ----------
    products : HiddenProducts
        Those of the layer's activation.
    layer : HiddenLayer
    batch : Batch
        On any backend.
    spaced_rows : Batch
        A few host rows, which set the targets' normalization.
    bucket_count : int
        m, which is rounded up. With a bucket for each row, the sketch is exact.
    excluded : ndarray, optional
        The indices of rows to leave out.

    Attributes
    ----------
    sketch : SufficientStatistics
        Of the buckets, on the solver backend. Its weights are exact, its other moments are estimates, and
        its `target_sum_of_squares` is zero.
    """

    def __init__(
        self,
        products: HiddenProducts,
        layer: HiddenLayer,
        batch: Batch,
        spaced_rows: Batch,
        bucket_count: int,
        excluded: np.ndarray | None = None,
    ) -> None:
        self._products, self._backend = products, products.backend
        self._constants, self._layer_arrays = layer.to_backend(self._backend, np.float32)
        signs = _draw_signs(batch.row_count)
        if excluded is not None:
            signs[excluded] = 0
        weight, squared_weight = _sum_weights(batch, signs)
        target_offset = estimate_target_offset(spaced_rows)
        target_range = np.ptp(spaced_rows.Y, axis=0)
        mean_weight = 1.0 if batch.weights is None else weight / batch.row_count or 1.0
        self._normalization = Normalization(
            target_offset, np.where(target_range > 0, target_range, 1), mean_weight
        )
        bucket_count = min(bucket_count, batch.row_count)
        bucket_count += -bucket_count % _BUCKET_MULTIPLE
        self._blocks_by_worker, gram, cross = self._sketch_rows(batch, signs, bucket_count)
        self.sketch = self._center_sketch(gram, cross, weight, squared_weight)

    def get_blocks(self) -> list[tuple[Float32Block, Normalization]]:
        """Return the stored rows, each block with the units that it is in."""
        return [(block, self._normalization) for blocks in self._blocks_by_worker for block in blocks]

    def compute_residual_sums(self, coefficients: np.ndarray, subtract_targets: bool) -> np.ndarray:
        """Return [HᵀWr; Σ Wr; Σ Wr²], (L + 2)×q, by one pass. W holds the rows' weights.

        `coefficients` is [β; intercept], (L + 1)×q, and r = Hβ + intercept, less Y if `subtract_targets`.
        """
        backend, activation = self._backend, self._constants.activation
        target_offset, target_scale, mean_weight = self._normalization
        weights, intercept = activation.absorb_gain(coefficients[:-1], coefficients[-1])
        vectors, offsets = (
            backend.asarray(np.ascontiguousarray((values / target_scale).T), np.float32)
            for values in (weights, intercept - target_offset * subtract_targets)
        )
        step, node_weights = backend.compile(_compute_gradient), self._layer_arrays.weights

        def sum_blocks(blocks: list[Float32Block]) -> Array:
            blocks = blocks if subtract_targets else [block._replace(targets=None) for block in blocks]
            terms = (step(backend, self._products, node_weights, vectors, offsets, each) for each in blocks)
            return reduce(backend.xp.add, terms)

        sums = backend.to_numpy(reduce(backend.xp.add, backend.map(sum_blocks, self._blocks_by_worker))).T
        sums = sums * (mean_weight * target_scale)
        sums[-1] *= target_scale
        return apply_gain_to_sums(activation, sums)

    def _sketch_rows(
        self, batch: Batch, signs: np.ndarray, bucket_count: int
    ) -> tuple[list[list[Float32Block]], Array, Array]:
        """Return each worker's blocks, and the sketch's products TᵀT (L×L) and [T 1]ᵀ[1 Y] ((L + 1)×(1 + q)).

        T are the activations before their gain and offset. Each worker fills a group of buckets at a time.
        """
        backend, (scaler, node_weights) = self._backend, self._layer_arrays
        node_count, feature_count = node_weights.shape
        normalization = tree_to_backend(self._normalization, backend)
        prepare = backend.compile(_prepare_block)
        add_block, add_group = backend.compile(_add_block), backend.compile(_add_group)
        max_block_size = self._products.get_block_size(
            node_count, batch.X.shape[1] + feature_count + batch.Y.shape[1]
        )
        groups = _split_buckets(backend, bucket_count, node_count)

        def sketch_groups(worker_groups: list[range]) -> tuple[list[Float32Block], Array, Array]:
            blocks: list[Float32Block] = []
            gram: Any = None
            cross: Any = 0
            for group in worker_groups:
                node_buckets: Any = None
                target_buckets: Any = 0
                for arrays in _fetch_group(backend, batch, signs, group, bucket_count, max_block_size):
                    blocks.append(prepare(backend, self._constants, scaler, normalization, *arrays))
                    node_buckets, target_buckets = add_block(
                        backend,
                        (self._products, len(group)),
                        node_weights,
                        blocks[-1],
                        node_buckets,
                        target_buckets,
                    )
                gram, cross = add_group(backend, None, node_buckets, target_buckets, gram, cross)
            return blocks, gram, cross

        worker_count = min(backend.get_worker_count(), len(groups))
        groups_by_worker = [groups[worker::worker_count] for worker in range(worker_count)]
        blocks, grams, crosses = zip(*backend.map(sketch_groups, groups_by_worker), strict=True)
        gram, cross = (reduce(backend.xp.add, terms) for terms in (grams, crosses))
        return list(blocks), backend.symmetrize_gram(gram), cross

    def _center_sketch(
        self, gram: Array, cross: Array, weight: float, squared_weight: float
    ) -> SufficientStatistics:
        """Center the sketch's products, and restore the units of H, Y and the weights."""
        node_count, activation = len(gram), self._constants.activation
        solver = select_solver_backend(self._backend, node_count)
        target_offset, target_scale, mean_weight = self._normalization
        cross = self._backend.to_numpy(cross)
        node_sums, sketched_weight = cross[:node_count, 0], cross[node_count, 0] or 1.0
        target_mean = cross[node_count, 1:] / sketched_weight
        centered_cross = cross[:node_count, 1:] - np.outer(node_sums, target_mean)
        scaled_sums = solver.asarray(node_sums / sketched_weight**0.5)
        centered_gram = transfer_array(gram, solver) - scaled_sums[:, None] * scaled_sums
        centered_gram *= activation.gain**2 * mean_weight
        return SufficientStatistics(
            weight,
            squared_weight,
            solver.asarray(activation.apply_gain(node_sums / sketched_weight)),
            solver.asarray(target_offset + target_scale * target_mean),
            centered_gram,
            solver.asarray(activation.gain * mean_weight * target_scale * centered_cross),
            solver.asarray(np.zeros(len(target_mean))),
        )


class RetainedRows(NamedTuple):
    """The float32 blocks of a fit by conjugate gradients, from which HᵀH is formed only when it is needed.

    `partial_fit` and `prune` need HᵀH, which costs n·L². Rounding the features perturbs each row, and not
    each activation, so an ill-conditioned H does not amplify it.
    """

    layer: HiddenLayer
    blocks: Sequence[tuple[Float32Block, Normalization]]

    def compute(self, backend: Backend) -> SufficientStatistics:
        """Return the statistics in float64, on the host."""
        scaled_count = self.layer.scaler.transform(self.layer.scaler.offset[None]).shape[1]
        batch = concatenate_batches([_restore_batch(*each, scaled_count) for each in self.blocks])
        layer = self.layer._replace(scaler=Scaler.create_identity(scaled_count))
        return tree_to_host(accumulate_batch(backend, batch.take(np.flatnonzero(batch.weights)), layer))


def _restore_batch(block: Float32Block, normalization: Normalization, scaled_count: int) -> Batch:
    """Return the scaled features, and the targets and weights in their own units. Padding has weight zero."""
    features, targets, row_scales = map(to_host, block)
    target_offset, target_scale, mean_weight = normalization
    weights = mean_weight * row_scales.astype(np.float64) ** 2
    return Batch(features[:scaled_count].T, target_offset + target_scale * targets.T, weights)


def _draw_signs(row_count: int) -> np.ndarray:
    random_bytes = np.frombuffer(np.random.default_rng(0).bytes(row_count // 8 + 1), np.uint8)
    return 2 * np.unpackbits(random_bytes, count=row_count).view(np.int8) - 1


def _sum_weights(batch: Batch, signs: np.ndarray) -> tuple[float, float]:
    """Return Σ w and Σ w² over the rows whose sign is not zero."""
    if batch.weights is None:
        row_count = float(np.count_nonzero(signs))
        return row_count, row_count
    weights = gather_rows(batch.weights) * signs
    return float(weights @ signs), float(weights @ weights)


def _split_buckets(backend: Backend, bucket_count: int, node_count: int) -> list[range]:
    """Return groups of consecutive buckets that fit in memory, equally many for each worker."""
    max_length = backend.get_block_size(node_count) if backend.on_gpu else _CPU_GROUP_BUCKETS
    tile_count, worker_count = bucket_count // _BUCKET_MULTIPLE, backend.get_worker_count()
    group_count = min(tile_count, worker_count * -(-bucket_count // (max_length * worker_count)))
    bounds = [_BUCKET_MULTIPLE * (tile_count * group // group_count) for group in range(group_count + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _fetch_group(
    backend: Backend, batch: Batch, signs: np.ndarray, group: range, bucket_count: int, max_block_size: int
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield X, Y, the weights and the signs of the rows that belong to a group of buckets, in blocks.

    The rows form rounds of `bucket_count`, and a block has the group's slice of several rounds. The last
    block is padded with rows whose sign is zero.
    """
    round_count = -(-(batch.row_count - group.start) // bucket_count)
    block_count = -(-round_count // max(1, max_block_size // len(group)))
    block_rounds = -(-round_count // block_count)
    has_fixed_shapes = backend.get_padded_size(1) is not None
    if has_fixed_shapes:
        block_rounds = 1 << (block_rounds.bit_length() - 1)

    for first_round in range(0, round_count, block_rounds):
        rounds = block_rounds if has_fixed_shapes else min(block_rounds, round_count - first_round)
        start, length = first_round * bucket_count, rounds * len(group)
        if len(group) == bucket_count:  # the rows are consecutive
            stop = min(start + length, batch.row_count)
            block = batch.map(partial(fetch_rows, backend, start=start, stop=stop, padded_size=length))
            block_signs = np.pad(signs[start:stop], (0, start + length - stop))
        else:
            indices = (
                start + bucket_count * np.arange(rounds)[:, None] + np.arange(group.start, group.stop)
            ).ravel()
            clipped = np.minimum(indices, batch.row_count - 1)
            block = batch.take(clipped).map(partial(fetch_rows, backend, start=0, stop=length))
            block_signs = signs[clipped] * (indices < batch.row_count)
        yield block.X, block.Y, block.weights, backend.asarray(block_signs)


def _prepare_block(
    backend: Backend,
    constants: LayerConstants,
    scaler: Scaler,
    normalization: Normalization,
    X: Array,
    Y: Array,
    weights: Array | None,
    signs: Array,
) -> Float32Block:
    targets = backend.center_and_transpose(Y, normalization.target_offset, np.float64)
    targets /= normalization.target_scale[:, None]
    row_scales = signs.astype(np.float32)
    if weights is not None:
        row_scales *= backend.xp.sqrt(weights / normalization.mean_weight).astype(np.float32)
    return Float32Block(
        compute_features(backend, constants, scaler, X), targets.astype(np.float32), row_scales
    )


def _add_block(
    backend: Backend,
    constants: tuple[HiddenProducts, int],
    node_weights: Array,
    block: Float32Block,
    node_buckets: Array | None,
    target_buckets: Array,
) -> tuple[Array, Array]:
    """Add a block to one group's buckets of T (L×b) and of [1 Y] ((1 + q)×b)."""
    products, bucket_count = constants
    assert block.targets is not None
    columns = backend.xp.concatenate([block.row_scales[None], block.targets * block.row_scales])
    return (
        products.add_sketch(node_buckets, node_weights, block.features, block.row_scales, bucket_count),
        target_buckets + sum_buckets(columns, bucket_count),
    )


def _add_group(
    backend: Backend, _: None, node_buckets: Array, target_buckets: Array, gram: Array | None, cross: Array
) -> tuple[Array, Array]:
    """Add the products of one group's buckets, in float64: in float32 they would lose the weak directions."""
    nodes, targets = node_buckets.astype(np.float64), target_buckets.astype(np.float64)
    terms = [backend.matmul(targets, left.T).T for left in (nodes, targets[:1])]
    return backend.add_gram(gram, nodes), cross + backend.xp.concatenate(terms)


def _compute_gradient(
    _: Backend,
    products: HiddenProducts,
    node_weights: Array,
    vectors: Array,
    intercept: Array,
    block: Float32Block,
) -> Array:
    features, targets, row_scales = block
    return products.compute_gradient(node_weights, features, vectors, intercept, targets, row_scales)
