"""Merge host rows with equal inputs, which have equal activations, into one weighted row each.

For a group with weights w, total weight W and weighted mean target ȳ, and for any prediction f,

    Σ w · (y − f)² = W · (ȳ − f)² + Σ w · (y − ȳ)².

So the merged rows have the same least-squares solution. Discrete inputs, as in a survey or a designed
experiment, often leave a small fraction of the rows.
"""

import operator
from typing import NamedTuple

import numpy as np

from elmx.backends import gather_rows, get_host_backend
from elmx.data.batch import Batch
from elmx.data.blocks import Block, map_blocks, reduce_blocks
from elmx.data.replicates import estimate_distinct_count, hash_rows

_SAMPLE_SIZE = 2000  # it holds about 20 equal pairs if there are 100,000 distinct rows
_MIN_ROWS_PER_GROUP = 3


class MergedRows(NamedTuple):
    batch: Batch
    within_sum_of_squares: np.ndarray
    """Σ w · (y − ȳ)² over all the groups, for each target."""
    total_squared_weight: float
    """Of the original rows."""


def merge_duplicate_rows(batch: Batch, target_offset: np.ndarray) -> MergedRows | None:
    """Return one row for each distinct input, or None if X is not a NumPy array with many duplicates.

    `target_offset` is a typical row of Y, which is subtracted so that large means do not cancel.
    """
    if not isinstance(batch.X, np.ndarray) or (labels := _label_duplicates(batch.X)) is None:
        return None
    row_labels, representatives = labels
    weights = np.ones(batch.row_count) if batch.weights is None else gather_rows(batch.weights)
    group_weights = np.bincount(row_labels, weights)
    divisors = np.where(group_weights > 0, group_weights, 1)
    means, sums_of_squares = [], []
    for column, offset in zip(gather_rows(batch.Y).T, target_offset, strict=True):
        centered = np.subtract(column, offset, dtype=np.float64)
        mean = np.bincount(row_labels, weights * centered) / divisors
        means.append(offset + mean)
        sums_of_squares.append(weights @ (centered - mean[row_labels]) ** 2)
    merged = Batch(batch.X[representatives], np.column_stack(means), group_weights)
    return MergedRows(merged, np.array(sums_of_squares), float(weights @ weights))


def _label_duplicates(X: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each row's group and the index of one row of each group, or None if few rows repeat."""
    row_count, host = len(X), get_host_backend()
    if row_count < _MIN_ROWS_PER_GROUP * _SAMPLE_SIZE:
        return None
    sample = X[np.random.default_rng(0).choice(row_count, _SAMPLE_SIZE, replace=False)]
    if _MIN_ROWS_PER_GROUP * estimate_distinct_count(sample) > row_count:
        return None

    block_size = host.get_block_size(4 * X.shape[1])
    hashes = np.asarray(map_blocks(host, X, block_size, lambda block: hash_rows(np.asarray(block)), host))
    distinct_hashes = np.unique(hashes)
    if _MIN_ROWS_PER_GROUP * len(distinct_hashes) > row_count:
        return None
    labels = np.searchsorted(distinct_hashes, hashes)
    representatives = np.empty(len(distinct_hashes), np.intp)
    representatives[labels] = np.arange(row_count)

    def count_collisions(total: int | None, block: Block) -> int:
        expected = X[representatives[labels[block.start : block.start + block.row_count]]]
        return (total or 0) + int(np.count_nonzero(expected != block.X))

    has_collision = reduce_blocks(host, Batch(X), block_size, count_collisions, operator.add) > 0
    return None if has_collision else (labels, representatives)
