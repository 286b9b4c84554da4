"""The distances from a few probe rows to their nearest neighbors, in one pass over any number of rows.

Row i belongs to bucket i mod 512, and each probe keeps its smallest squared distance to each bucket. That
needs no sort of the rows, and results merge by a minimum. Two neighbors may share a bucket, so the sorted
minima are a random subset of the nearest distances, with nearly all of the first hundred.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, to_host, tree_to_backend
from elmx.data.batch import Batch
from elmx.data.blocks import Block, reduce_blocks

BUCKET_COUNT = 512
MIN_SQUARED_DISTANCE = 1e-9
"""Below it, the expansion ‖a‖² − 2a·b + ‖b‖² is rounding."""


@dataclass(frozen=True)
class NeighborConfig:
    scaled_row_count: int = 512
    max_scaled_value: float = 100.0
    """An outlier is clipped, so that squares stay accurate."""


CONFIG = NeighborConfig()


class DistanceScaler(NamedTuple):
    """Gives each column about unit variance without its outliers. A missing value becomes the median."""

    medians: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> "DistanceScaler":
        X = take_evenly(X, CONFIG.scaled_row_count)
        ordered, counts = np.sort(X, axis=0), np.count_nonzero(~np.isnan(X), axis=0)  # NaN sorts last
        ranks = np.rint(np.outer([0, 0.05, 0.5, 0.95, 1], np.maximum(counts - 1, 0))).astype(int)
        minimum, low, median, high, maximum = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0))
        span = np.where(high > low, high - low, maximum - minimum)
        return cls(median, 3 / np.where(span > 0, span, 3))

    def transform(self, xp: Any, X: Array) -> Any:
        limit = CONFIG.max_scaled_value
        U = xp.clip((X - self.medians[None]) * self.scales[None], -limit, limit)
        return xp.where(xp.isnan(U), 0, U)


class NeighborSearch(NamedTuple):
    scaler: DistanceScaler
    probes: np.ndarray
    """k×p, scaled."""

    @classmethod
    def from_sample(cls, X: np.ndarray, probe_count: int) -> "NeighborSearch":
        scaler = DistanceScaler.fit(X)
        return cls(scaler, scaler.transform(np, take_evenly(X, probe_count)))

    def search_chunk(self, backend: Backend, batch: Batch) -> np.ndarray:
        """Return the least squared distance from each probe to each bucket, k×512, or ∞ for an empty one."""
        xp = backend.xp
        search_block = partial(backend.compile(_search_block), backend, None, tree_to_backend(self, backend))

        def accumulate(minima: Array | None, block: Block) -> Array:
            added = search_block(block.X, batch.start + block.start, block.row_count)
            return added if minima is None else xp.minimum(minima, added)

        block_size = backend.get_block_size(2 * sum(self.probes.shape), min_size=BUCKET_COUNT)
        minima = reduce_blocks(backend, Batch(batch.X), block_size, accumulate, xp.minimum)
        return np.asarray(to_host(minima).T + np.vecdot(self.probes, self.probes)[:, None])


def _search_block(
    backend: Backend, _: None, search: NeighborSearch, X: Array, start: Any, row_count: Any
) -> Array:
    """Return the minima of ‖u‖² − 2u·probe, 512×k. Rows past `row_count` are padding."""
    xp, U = backend.xp, search.scaler.transform(backend.xp, X)
    norms = xp.where(xp.arange(len(U)) < row_count, xp.einsum("mp,mp->m", U, U), np.inf)
    weights = xp.concatenate([-2 * search.probes.T, xp.ones((1, len(search.probes)))])
    squares = backend.matmul(xp.concatenate([U, norms[:, None]], axis=1), weights)
    if remainder := -len(U) % BUCKET_COUNT:
        squares = xp.concatenate([squares, xp.full((remainder, squares.shape[1]), np.inf)])
    minima = xp.min(squares.reshape(-1, BUCKET_COUNT, squares.shape[1]), axis=0)
    return xp.take(minima, (xp.arange(BUCKET_COUNT) - start) & (BUCKET_COUNT - 1), axis=0)


def compute_squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return those from each host row of A to each of B."""
    squares = A @ (-2 * B.T)
    squares += np.vecdot(B, B)
    squares += np.vecdot(A, A)[:, None]
    return squares


def take_evenly(X: np.ndarray, max_count: int) -> np.ndarray:
    return X[:: -(-len(X) // max_count)]
