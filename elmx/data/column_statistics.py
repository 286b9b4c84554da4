"""The range, mean and variance of each column of [X Y], and the rows at each extreme, by passes in blocks.

Both are computed on the device that holds X, since they cost less than moving it.
"""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, get_array_backend, to_host, tree_to_host
from elmx.data.batch import Batch
from elmx.data.blocks import Block, reduce_blocks


class ColumnStatistics(NamedTuple):
    """One value per column. The last three are None unless moments were requested."""

    minimum: np.ndarray
    maximum: np.ndarray
    total_weight: Any = None
    """An array of one value."""
    mean: Any = None
    sum_of_squares: Any = None
    """About the mean."""

    @property
    def variance(self) -> np.ndarray:
        return self.sum_of_squares / self.total_weight

    @property
    def bounds(self) -> np.ndarray:
        """The minima above the maxima."""
        return np.array([self.minimum, self.maximum])

    def select_columns(self, columns: slice) -> "ColumnStatistics":
        bounds = ColumnStatistics(self.minimum[columns], self.maximum[columns])
        if self.mean is None:
            return bounds
        return ColumnStatistics(
            *bounds[:2], self.total_weight, self.mean[columns], self.sum_of_squares[columns]
        )

    def extend_range(self, other: "ColumnStatistics | None") -> "ColumnStatistics":
        """Return these statistics with a range that also covers `other`."""
        if other is None:
            return self
        return self._replace(
            minimum=np.minimum(self.minimum, other.minimum), maximum=np.maximum(self.maximum, other.maximum)
        )


def compute_column_statistics(batch: Batch, with_moments: bool) -> ColumnStatistics:
    """Return the statistics on the host. NaN in a column propagates to its minimum and maximum."""
    backend = get_array_backend(batch.X)
    step = backend.compile(_add_block)

    def accumulate(total: ColumnStatistics | None, block: Block) -> ColumnStatistics:
        return step(backend, with_moments, total, block.X, block.Y, block.weights)

    block_size = 2 * backend.get_block_size(batch.X.shape[1] + batch.Y.shape[1], min_size=16)
    merge = partial(merge_column_statistics, backend.xp)
    return tree_to_host(reduce_blocks(backend, batch, block_size, accumulate, merge))


def merge_column_statistics(xp: Any, a: ColumnStatistics, b: ColumnStatistics) -> ColumnStatistics:
    minimum, maximum = xp.minimum(a.minimum, b.minimum), xp.maximum(a.maximum, b.maximum)
    if a.mean is None:
        return ColumnStatistics(minimum, maximum)
    total_weight, mean_difference = a.total_weight + b.total_weight, b.mean - a.mean
    fraction = b.total_weight / xp.maximum(total_weight, 1e-300)
    sum_of_squares = a.sum_of_squares + b.sum_of_squares + a.total_weight * fraction * mean_difference**2
    return ColumnStatistics(
        minimum, maximum, total_weight, a.mean + fraction * mean_difference, sum_of_squares
    )


def _add_block(
    backend: Backend,
    with_moments: bool,
    total: ColumnStatistics | None,
    X: Array,
    Y: Array,
    weights: Array | None,
) -> ColumnStatistics:
    xp = backend.xp

    def reduce_tables(reduction: Any, identity: float) -> np.ndarray:
        tables = [X, Y]
        if weights is not None:  # rows of weight zero are ignored, but `0 * table` keeps their NaN
            tables = [xp.where(weights[:, None] > 0, table, 0 * table + identity) for table in tables]
        return xp.concatenate([backend.reduce_columns(reduction, table) for table in tables]).astype(float)

    statistics = ColumnStatistics(reduce_tables(xp.min, xp.inf), reduce_tables(xp.max, -xp.inf))
    if with_moments:
        row_weights = xp.ones(X.shape[0]) if weights is None else weights
        total_weight = xp.sum(row_weights, keepdims=True)
        fractions = row_weights / xp.maximum(total_weight, 1e-300)
        means = [backend.matmul(fractions, table) for table in (X, Y)]
        centered = xp.concatenate(
            [
                backend.center_and_transpose(table, mean, float)
                for table, mean in zip((X, Y), means, strict=True)
            ]
        )
        statistics = statistics._replace(
            total_weight=total_weight,
            mean=xp.concatenate(means),
            sum_of_squares=backend.matmul(centered * centered, row_weights),
        )
    return statistics if total is None else merge_column_statistics(xp, total, statistics)


def find_extreme_indices(batch: Batch, bounds: np.ndarray) -> np.ndarray:
    """Return the first row with weight at each of the 2×p `bounds` of X, sorted and without repeats."""
    backend = get_array_backend(batch.X)
    step, device_bounds = backend.compile(_find_first_matches), backend.asarray(bounds)

    def append_matches(matches: list[Array] | None, block: Block) -> list[Array]:
        indices = block.start - batch.start + step(backend, None, device_bounds, block.X, block.weights)
        return [*(matches or []), indices]

    block_size = backend.get_block_size(bounds.size, min_size=16)
    matches = reduce_blocks(backend, batch, block_size, append_matches, operator.iadd)
    first_indices = to_host(backend.xp.min(backend.xp.concatenate(matches), axis=0))
    return np.unique(first_indices[np.isfinite(first_indices)]).astype(int)


def _find_first_matches(backend: Backend, _: None, bounds: Array, X: Array, weights: Array | None) -> Array:
    """Return 1×2p indices into the block, which are infinite where there is no match."""
    xp = backend.xp
    matches = xp.concatenate([X.T == bounds[0][:, None], X.T == bounds[1][:, None]])
    if weights is not None:
        matches = matches & (weights > 0)
    return xp.where(xp.any(matches, axis=1), xp.argmax(matches, axis=1), xp.inf)[None]
