"""FWKELM's feature weights: each feature's fraction of the total spread, over bootstrap replicates.

Each of B replicates draws n rows with replacement. If the min-max scaled feature k has the standard deviation
s and the mean μ in a replicate, its weight there is

    v_k / Σ v,   with v = s (statistic="std") or v = s / μ (statistic="cv").

The model's weight w is the mean over the replicates, and its nodes are exp(−‖(x − c) · w‖² / 2σ²).

No resampled table is built. A replicate is a row of draw counts, so a B×m block of counts times [1, u, u²]
gives the moments of all B replicates in one product. A table larger than the profile's sample uses
independent Poisson(1) counts.
"""

import math
import operator
from functools import lru_cache, partial

import numpy as np

from elmx.backends import Array, Backend
from elmx.core.scaler import Scaler, fit_scaler
from elmx.data.batch import SPACED_ROW_COUNT, Batch
from elmx.data.blocks import Block, reduce_blocks
from elmx.data.dataset import Dataset
from elmx.data.profile import DataProfile
from elmx.data.seeding import RandomStream, create_rng

STATISTICS = ("std", "cv")

_RUN_LENGTH, _RUN_COUNT = 128, 2048  # 2 MB of counts, which stay in cache


def compute_bootstrap_weights(
    backend: Backend, dataset: Dataset, profile: DataProfile, replicate_count: int, statistic: str, seed: int
) -> np.ndarray:
    """Return the weights in each replicate, B×p. Each row sums to one."""
    minmax = fit_scaler("minmax", profile)
    scaler = minmax.center_on(profile.sample.X[:SPACED_ROW_COUNT])  # or the variance would cancel
    if profile.is_complete:
        moments = _resample_exactly(backend, scaler, profile.sample, replicate_count, seed)
    else:
        moments = dataset.reduce(
            backend, partial(_resample_chunk, scaler, replicate_count, seed), operator.add
        )
    counts, sums, squares = np.split(backend.to_numpy(moments), [1, 1 + profile.feature_count], axis=1)

    mean, mean_square = sums / counts, squares / counts
    variance = mean_square - mean**2
    spread = np.sqrt(np.where(variance > 1e-13 * mean_square, variance, 0))  # less is rounding
    if statistic == "cv":
        mean = mean + minmax.transform(scaler.offset[None])
        spread = np.divide(spread, mean, out=np.zeros_like(spread), where=(spread > 0) & (mean > 0))
    spread[spread.sum(axis=1) == 0] = 1  # if every feature is constant, they weigh the same
    return spread / spread.sum(axis=1, keepdims=True)


def _resample_exactly(
    backend: Backend, scaler: Scaler, sample: Batch, replicate_count: int, seed: int
) -> Array:
    """Return the moments of a small table, with multinomial counts."""
    weights = sample.fill_weights().weights
    draw_count = max(sample.row_count, round(min(weights.sum(), 1e15)))
    rng = create_rng(seed, RandomStream.BOOTSTRAP)
    counts = rng.multinomial(draw_count, weights / weights.sum(), replicate_count).astype(float)
    return _compute_moments(backend, *map(backend.asarray, (counts, scaler.offset, scaler.scale, sample.X)))


def _resample_chunk(scaler: Scaler, replicate_count: int, seed: int, backend: Backend, batch: Batch) -> Array:
    """Return the moments of one chunk of a large table, in which each count is an independent Poisson(1).

    For each run of rows, a replicate takes a random run of precomputed counts, which is far cheaper than
    drawing every count. The choice depends on the row index alone, so not on the backend or the chunks.
    """
    runs, offset, scale = map(backend.asarray, (_create_poisson_runs(), scaler.offset, scaler.scale))
    step = backend.compile(_compute_run_moments)

    def accumulate(total: Array | None, block: Block) -> Array:
        first_run, skipped_rows = divmod(block.start, _RUN_LENGTH)
        run_count = -(-(skipped_rows + block.X.shape[0]) // _RUN_LENGTH)
        generator = np.random.PCG64([seed, RandomStream.STREAMED_BOOTSTRAP]).advance(
            first_run * replicate_count
        )
        run_indices = backend.asarray(
            generator.random_raw((run_count, replicate_count)).T % _RUN_COUNT, np.int64
        )
        moments = step(backend, skipped_rows, runs, run_indices, offset, scale, block.X, block.weights)
        return moments if total is None else total + moments

    block_size = backend.get_block_size(max(replicate_count // 2, 2 * batch.X.shape[1]))
    return reduce_blocks(backend, batch, block_size, accumulate, operator.add)


@lru_cache(maxsize=1)
def _create_poisson_runs() -> np.ndarray:
    size = _RUN_COUNT * _RUN_LENGTH
    quantiles = (np.random.default_rng(0).permutation(size) + 0.5) / size
    cdf = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(16)])
    return np.searchsorted(cdf, quantiles).reshape(_RUN_COUNT, _RUN_LENGTH).astype(float)


def _compute_run_moments(
    backend: Backend,
    skipped_rows: int,
    runs: Array,
    run_indices: Array,
    offset: Array,
    scale: Array,
    X: Array,
    weights: Array | None,
) -> Array:
    counts = backend.xp.take(runs, run_indices, axis=0).reshape(run_indices.shape[0], -1)
    return _compute_moments(
        backend, counts[:, skipped_rows : skipped_rows + X.shape[0]], offset, scale, X, weights
    )


def _compute_moments(
    backend: Backend, counts: Array, offset: Array, scale: Array, X: Array, weights: Array | None = None
) -> Array:
    """Return [Σ 1, Σ u, Σ u²] of each replicate, B×(1 + 2p), from B×m `counts`."""
    U = backend.center_and_transpose(X, offset, np.float64) * scale[:, None]
    powers = backend.xp.concatenate([backend.xp.ones((1, U.shape[1])), U, U * U])
    return backend.matmul(counts, (powers if weights is None else powers * weights).T)
