"""Find rows whose inputs are equal or nearly so, and must be held out together.

A held-out row that has a replicate among the training rows says nothing about the error on new rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import gather_rows, get_host_backend
from elmx.data.batch import Batch
from elmx.data.folds import FOLD_COUNT, rank_values
from elmx.data.neighbors import (
    MIN_SQUARED_DISTANCE,
    DistanceScaler,
    NeighborSearch,
    compute_squared_distances,
    take_evenly,
)

type RunSearch = Callable[[NeighborSearch], np.ndarray]
"""Returns `search_chunk`, merged over all the rows of a dataset."""

_MAX_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class ReplicateConfig:
    min_replicated_fraction: float = 0.1
    """Of the distinct rows. Fewer replicates barely move a held-out error."""
    min_distinct_rows: int = 12
    """Fewer distinct rows are the settings of an experiment, which new rows will repeat."""
    max_levels: int = 12
    """A column with more values is a measurement, unless they lie on a coarse grid."""
    min_grid_sparsity: float = 4
    """New rows seldom repeat old ones if the inputs allow this many combinations for each distinct row."""

    # Near replicates. Distances are in standard deviations.

    max_distance: float = 0.4
    min_group_count: int = 24
    max_group_size: int = 12
    min_groups_per_member: float = 10
    """A larger group must be outnumbered by the groups this many times. Few large clusters are regions, such
    as sites or classes, that new rows will fall in too."""
    min_gap_fractions: tuple[tuple[float, float], ...] = ((2.05, 0.5), (20, 0.15))
    """A ratio c, and the fraction of rows that must have a neighbor within one distance r, and none from r to
    c · r. Independent rows reach 24 % and 2 %, and a lattice has gaps of up to 2."""
    probe_counts: tuple[int, int] = (128, 48)
    """For a whole table, and for a pass over a large one, whose probes are costly and seldom neighbors."""
    max_anchor_count: int = 4096
    max_anchored_rows: int = 2**15
    """Finding each row's nearest anchor is slow, so a larger table is divided by a grid instead."""
    spacings_per_cell: float = 3.0
    max_cell_width: float = 0.75
    """Wider cells split fewer groups, but leave wider gaps among the training rows."""


REPLICATE_CONFIG = ReplicateConfig()


class ReplicateLabeler(NamedTuple):
    """Labels a row by its inputs alone, so replicates agree in any chunk."""

    assign_labels: Callable[[np.ndarray], np.ndarray]
    """From host rows to unsigned integers."""

    @property
    def is_exact(self) -> bool:
        """Whether only equal rows share a label."""
        return self.assign_labels is hash_rows

    def assign_folds(self, batch: Batch, indices: np.ndarray) -> np.ndarray:
        """This is a `FoldAssigner`."""
        index_chunks = np.array_split(indices, 1 + len(indices) * batch.X.shape[1] // _MAX_CHUNK_VALUES)
        labels = np.concatenate([self.assign_labels(gather_rows(batch.X, chunk)) for chunk in index_chunks])
        return (labels % np.uint64(FOLD_COUNT)).astype(np.int8)

    def assign_ordinal_labels(self, X: np.ndarray) -> np.ndarray:
        """Return labels that count up in order of appearance, whatever the units."""
        _, first_indices, labels = np.unique(self.assign_labels(X), return_index=True, return_inverse=True)
        return rank_values(first_indices)[labels]


def hash_rows(X: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each host row."""
    bits = (np.asarray(X, np.float64) + 0.0).view(np.uint64)  # adding zero turns −0 into 0
    odd_multipliers = np.random.PCG64(0).random_raw(X.shape[1]) | np.uint64(1)
    total = (bits ^ (bits >> np.uint64(31))) @ odd_multipliers  # whole numbers have only high bits set
    return total ^ (total >> np.uint64(29))


def estimate_distinct_count(X: np.ndarray) -> float:
    """Return Chao's estimate of a dataset's distinct rows from a random sample, or ∞ with no repeat."""
    counts = np.unique_counts(hash_rows(X)).counts
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return math.inf if once == len(X) else len(counts) + once * (once - 1) / (2 * (twice + 1))


def find_replicate_groups(X: Any) -> np.ndarray | None:
    """Return a label for each row that its replicates share, or None if rows may be separated."""
    X = np.asarray(gather_rows(X), np.float64)
    labeler = find_replicates(X, len(X))
    return None if labeler is None else labeler.assign_ordinal_labels(X)


def find_replicates(
    X: np.ndarray, total_row_count: int, run_search: RunSearch | None = None
) -> ReplicateLabeler | None:
    """Return how to label replicates, or None if rows may be separated.

    Parameters
    ----------
    X : ndarray of shape (m, p)
        Numbers. NaN equals NaN.
    total_row_count : int
        The size of the dataset, of which X may be a random sample.
    run_search : callable, optional
        Needed for a sample, which holds few of its rows' near replicates.
    """
    X, config = np.asarray(X, np.float64), REPLICATE_CONFIG
    _, first_indices, sizes = np.unique(hash_rows(X), return_index=True, return_counts=True)
    if len(sizes) < config.min_distinct_rows:
        return None
    distinct = X[np.sort(first_indices)]
    if len(X) == total_row_count:
        labeler = _find_near_replicates(distinct, len(distinct), None)
    else:
        labeler = _find_near_replicates(distinct, total_row_count, run_search)
    if labeler is not None:
        return labeler
    # In a sample of m rows, a row's replicate is there too with probability m / n.
    if np.count_nonzero(sizes > 1) * total_row_count / len(X) < config.min_replicated_fraction * len(sizes):
        return None
    # If the inputs take few values, new rows will repeat them too.
    log_combinations = sum(math.log(_estimate_value_count(column)) for column in distinct.T)
    is_sparse = log_combinations >= math.log(config.min_grid_sparsity * len(sizes))
    return ReplicateLabeler(hash_rows) if is_sparse else None


def _find_near_replicates(
    X: np.ndarray, row_count: int, run_search: RunSearch | None
) -> ReplicateLabeler | None:
    """Look for a gap in the sorted distances from a row to the others: its replicates come before it.

    The rows of X are distinct.
    """
    config = REPLICATE_CONFIG
    search = NeighborSearch.from_sample(X, config.probe_counts[run_search is not None])
    if run_search is None:
        squares = np.sort(search.search_chunk(get_host_backend(), Batch(X)))[:, 1:]  # the first is the probe
    else:  # any row may equal the probe
        squares = np.sort(np.where((squares := run_search(search)) > MIN_SQUARED_DISTANCE, squares, np.inf))
    max_size = max(config.max_group_size, math.sqrt(row_count / config.min_groups_per_member))
    distances = np.sqrt(np.maximum(squares[:, : int(2 * max_size)], MIN_SQUARED_DISTANCE))
    gaps = (_find_common_gap(distances, *each) for each in config.min_gap_fractions)
    if (gap := next(filter(None, gaps), None)) is None:
        return None
    radius, spacing = gap
    if 1 + np.mean(np.sum(distances < radius, axis=1)) > max_size:
        return None
    U = search.scaler.transform(np, take_evenly(X, config.max_anchor_count))
    if row_count > config.max_anchored_rows:
        directions = np.random.default_rng(0).standard_normal((X.shape[1], 2))
        width = min(config.spacings_per_cell * spacing, config.max_cell_width)
        directions /= width * (U @ directions).std(axis=0)
        return ReplicateLabeler(partial(_find_grid_cells, search.scaler, directions))
    anchors = U[~np.tril(compute_squared_distances(U, U) < radius**2, -1).any(axis=1)]
    if len(anchors) < config.min_group_count:
        return None
    return ReplicateLabeler(partial(_find_nearest_anchors, search.scaler, anchors))


def _find_common_gap(distances: np.ndarray, ratio: float, min_fraction: float) -> tuple[float, float] | None:
    """Return the middle and the end of a gap that enough rows of sorted `distances` share, or None."""
    starts, ends = distances[:, :-1], distances[:, 1:]
    is_gap = (starts < REPLICATE_CONFIG.max_distance) & (ends > ratio * starts) & np.isfinite(ends)
    starts, ends = starts[is_gap], ends[is_gap]
    overlaps = (starts <= starts[:, None]) & (ends > ratio * starts[:, None])  # at most one gap of each row
    if (counts := overlaps.sum(axis=1)).max(initial=0) <= min_fraction * len(distances):
        return None
    is_common = overlaps[counts.argmax()]
    return float(np.median(np.sqrt(starts * ends)[is_common])), float(np.median(ends[is_common]))


def _find_nearest_anchors(scaler: DistanceScaler, anchors: np.ndarray, X: np.ndarray) -> np.ndarray:
    """`anchors` has one scaled row of each group."""
    chunks = np.array_split(scaler.transform(np, X), 1 + len(X) * len(anchors) // _MAX_CHUNK_VALUES)
    nearest = [compute_squared_distances(chunk, anchors).argmin(axis=1) for chunk in chunks]
    return np.concatenate(nearest).astype(np.uint64)


def _find_grid_cells(scaler: DistanceScaler, directions: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Number the cells of a grid along two directions, so that a cell's neighbors are in the other folds."""
    cells = np.rint(scaler.transform(np, X) @ directions).astype(np.int64) + 2**28
    return (cells @ [1, FOLD_COUNT * 2**28 + 2]).astype(np.uint64)


def _estimate_value_count(column: np.ndarray) -> float:
    """Return how many values an input can take: its effective number of levels, or the steps of its grid."""
    values, counts = np.unique(column, return_counts=True)
    values = values[np.isfinite(values)]
    if len(values) <= REPLICATE_CONFIG.max_levels:
        return float(counts.sum() ** 2 / (counts**2).sum())
    return float(np.ptp(values) / np.diff(values).min())
