"""Draw a local layer whose cells are narrow along the features in which the residuals still vary.

A candidate is a log resolution for each feature. It stands for a grid of quantiles, made by halving the
feature of highest remaining resolution, again and again. Its score estimates a multiple of the sum of
squares that the means of the grid's cells would explain:

    Σ_cells A · B / (N + prior),

where A and B are the sums of the residuals over two halves of the rows, and N is the cell's weight. Noise in
one half is independent of the other, so it scores zero on average. So does an effect that only the rows of
one group share, since a group lies in one half.

A score costs two histograms, far less than a layer. The best candidates are kept and mutated for the next
layer. On a table of flight delays, five layers drawn so explain more than forty drawn by their own gains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, tree_to_backend
from elmx.core.local_fitting import LocalLayerSpec, LocalTargets

_RANK_BITS = 16


@dataclass(frozen=True)
class LocalLayerConfig:
    node_count: int = 24
    max_feature_count: int = 8
    """Of one layer."""

    # The search

    max_searched_rows: int = 2**16
    rows_per_grid_cell: float = 4
    prior_row_count: float = 4
    max_scored_targets: int = 3
    candidate_count: int = 16
    """In each round. 8 cost 0.01 of mean R²."""
    parent_count: int = 4
    extra_first_round_count: int = 2
    mutated_fraction: float = 0.5
    mutation_std: float = 2.0
    initial_std: float = 3.0
    axis_log_resolution: float = 6.0
    """Over the others, of the one feature in each of the first candidates."""

    # The layer

    obliqueness: float = 0.1
    """Of a split against its feature's axis, so that the borders of successive layers differ."""
    tie_breaker: float = 3e-4
    """The least tilt towards each other feature, which orders the rows that share a value."""
    log_weight_std: float = 3.0
    """So one or two features dominate each node."""
    resolution_exponent: float = 0.3
    max_log_steepness: float = 2.5
    max_offset: float = 1.5
    """Of a node from its cell's center, in standard deviations."""


CONFIG = LocalLayerConfig()


class LocalLayerSampler:
    """Samples layers for shuffled rows U (n×r) on the backend.

    Parameters
    ----------
    backend : Backend
    U : array of shape (n, r)
    halves : ndarray of shape (n,)
        0 or 1, and the same within a group.
    feature_weights : ndarray of shape (r,)
        Positive: the first guess at each feature's resolution.
    rng : Generator
    """

    def __init__(
        self,
        backend: Backend,
        U: Array,
        halves: np.ndarray,
        feature_weights: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._backend, self._rng = backend, rng
        # Rounded, so that rounding errors in the global model move no split.
        self._log_prior = np.log(feature_weights).round(1)
        self._row_count = min(len(U), CONFIG.max_searched_rows)
        self._grid_depth = round(np.log2(self._row_count / CONFIG.rows_per_grid_cell))
        self._halves = backend.asarray(halves[: self._row_count], np.int32)
        compute_ranks, columns = (
            partial(backend.compile(_compute_ranks), backend, None),
            U[: self._row_count].T,
        )
        ranks = backend.map(compute_ranks, [columns[index] for index in range(len(feature_weights))])
        self._ranks = backend.xp.stack(ranks)
        self._parents: list[np.ndarray] = []

    def sample_layer(self, targets: LocalTargets, depth: int, rounds_per_feature: float) -> LocalLayerSpec:
        backend, first_rows = self._backend, slice(self._row_count)
        # The score of a random signed sum of targets has the sum of their scores as its mean.
        target_count = targets.weighted_targets.shape[1]
        mixing = (
            np.eye(target_count)
            if target_count <= CONFIG.max_scored_targets
            else self._rng.choice([-1.0, 1.0], (CONFIG.max_scored_targets, target_count))
        )
        residuals = backend.matmul(
            backend.asarray(mixing), targets.weighted_targets[first_rows].T.astype(np.float64)
        )
        weights = None if targets.weights is None else targets.weights[first_rows].astype(np.float64)
        round_count = math.ceil(rounds_per_feature * len(self._log_prior))
        if not self._parents:  # the global model cannot see a fine pattern, so every feature is tried
            self._parents = list(CONFIG.axis_log_resolution * np.eye(len(self._log_prior)))
            round_count += CONFIG.extra_first_round_count
        for _ in range(round_count):
            self._run_round(residuals, weights)
        return _draw_layer(self._parents[0], depth, self._rng)

    def _run_round(self, residuals: Array, weights: Array | None) -> None:
        backend, rng = self._backend, self._rng
        candidates = list(self._parents)
        added_count = CONFIG.candidate_count - CONFIG.parent_count
        for noise in rng.standard_normal((added_count, len(self._log_prior))):
            if rng.random() < CONFIG.mutated_fraction:
                candidates.append(
                    self._parents[rng.integers(len(self._parents))] + CONFIG.mutation_std * noise
                )
            else:  # the prior comes from the global model, which may have missed a feature
                candidates.append(rng.random() * self._log_prior + CONFIG.initial_std * noise)

        grids = [(_list_splits(candidate, self._grid_depth), rng.random()) for candidate in candidates]
        # A GPU pays for each launch, and a CPU for leaving its cache.
        batch_size = len(grids) if backend.on_gpu else CONFIG.max_searched_rows // self._row_count
        score = partial(
            backend.compile(_score_grids), backend, 2**self._grid_depth, self._ranks, self._halves
        )
        batches = [tree_to_backend(_describe_grids(batch), backend) for batch in batched(grids, batch_size)]
        scores = backend.map(lambda batch: score(batch, residuals, weights), batches)
        order = np.argsort(-backend.to_numpy(backend.xp.concatenate(scores)), kind="stable")
        self._parents = [candidates[index] for index in order[: CONFIG.parent_count]]


class _Grids(NamedTuple):
    """Each is k×g, for g grids of at most k features. A grid with fewer has bit counts of zero."""

    features: Array
    bit_counts: Array
    offsets: Array
    """They are added to the ranks."""


def _describe_grids(grids: Sequence[tuple[np.ndarray, float]]) -> _Grids:
    """Each grid is the feature of each split, and the fraction of half a cell by which it is moved."""
    counted = [np.unique_counts(splits) for splits, _ in grids]
    features, bit_counts = np.zeros((2, max(len(each.values) for each in counted), len(grids)), np.int32)
    for index, (values, counts) in enumerate(counted):
        features[: len(values), index], bit_counts[: len(values), index] = values, counts
    offsets = np.array([phase for _, phase in grids]) * 2.0 ** (_RANK_BITS - bit_counts - 1)
    return _Grids(features, bit_counts, offsets.astype(np.int32))


def _compute_ranks(backend: Backend, _: None, column: Array) -> Array:
    """Return each value's quantile, as an integer of `_RANK_BITS` bits. A histogram is faster than a sort."""
    xp, bin_count = backend.xp, 2**_RANK_BITS
    shifted = column.astype(np.float64) - xp.min(column)
    bins = xp.rint(shifted / (xp.max(shifted) + 1e-30) * (bin_count - 1)).astype(np.int64)
    counts = backend.sum_by_index(bins, None, bin_count)
    return xp.take((xp.cumsum(counts) - counts / 2) * (bin_count / len(column)), bins).astype(np.int32)


def _score_grids(
    backend: Backend,
    cell_count: int,
    ranks: Array,
    halves: Array,
    grids: _Grids,
    residuals: Array,
    weights: Array | None,
) -> Array:
    """Return g scores. `ranks` is r×m, and `residuals` has a row of m for each scored target."""
    xp, (slot_count, grid_count) = backend.xp, grids.features.shape
    cells = 2 * xp.arange(grid_count, dtype=np.int32)[:, None] + halves  # the highest bits of a cell's index
    for slot in range(slot_count):
        bit_counts, values = grids.bit_counts[slot, :, None], xp.take(ranks, grids.features[slot], axis=0)
        values += grids.offsets[slot, :, None]
        values &= 2**_RANK_BITS - 1
        values >>= _RANK_BITS - bit_counts
        cells <<= bit_counts
        cells += values
    indices = cells.astype(np.int64).reshape(-1)

    def sum_halves(values: Array | None) -> Array:
        values = None if values is None else xp.broadcast_to(values, cells.shape).reshape(-1)
        return backend.sum_by_index(indices, values, 2 * grid_count * cell_count).reshape(grid_count, 2, -1)

    sums = [sum_halves(residuals[index]) for index in range(len(residuals))]
    products = sum(each[:, 0] * each[:, 1] for each in sums)
    return xp.sum(products / (xp.sum(sum_halves(weights), axis=1) + CONFIG.prior_row_count), axis=1)


def _select_features(log_resolutions: np.ndarray) -> np.ndarray:
    return np.argsort(-log_resolutions, kind="stable")[: CONFIG.max_feature_count]


def _list_splits(log_resolutions: np.ndarray, depth: int) -> np.ndarray:
    """Return the feature of each of `depth` splits. Each halves its feature's remaining resolution."""
    features = _select_features(log_resolutions)
    remaining = log_resolutions[features, None] - np.log(2) * np.arange(depth)
    return features[np.argsort(-remaining, axis=None, kind="stable")[:depth] // depth]


def _draw_layer(log_resolutions: np.ndarray, depth: int, rng: np.random.Generator) -> LocalLayerSpec:
    features = _select_features(log_resolutions)
    log_resolutions = log_resolutions[features] - log_resolutions.max()
    resolutions, shape = np.exp(log_resolutions), (len(features), CONFIG.node_count)

    jitter = np.log(2) * rng.uniform(-1, 1, len(features))
    splits = rng.permutation(_list_splits(log_resolutions + jitter, depth))
    tilts = CONFIG.obliqueness * np.exp(np.minimum(log_resolutions - log_resolutions[splits, None], 0))
    tilts += CONFIG.tie_breaker * np.sqrt(resolutions)
    directions = np.eye(len(features))[splits] + tilts * rng.standard_normal(tilts.shape)

    weights = rng.standard_normal(shape) * rng.lognormal(0, CONFIG.log_weight_std, shape)
    weights *= resolutions[:, None] ** CONFIG.resolution_exponent
    steepness = np.exp(rng.uniform(0, CONFIG.max_log_steepness, CONFIG.node_count))
    weights *= steepness / np.linalg.norm(weights, axis=0)
    biases = steepness * rng.uniform(-CONFIG.max_offset, CONFIG.max_offset, CONFIG.node_count)
    weights[:, 0], biases[0] = 0, 1  # the cell's intercept
    return LocalLayerSpec(features, directions, weights.astype(np.float32), biases.astype(np.float32))
