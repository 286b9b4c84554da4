"""Huber's loss, by repeated least squares on targets that are clipped about the last round's predictions.

With the residual r, the threshold δ and a weight w for the row, a round fits the target

    prediction + clip(r, ±δ / w).

With w = 1 this is Huber's own method, which hides outliers from the layer and from α, but moves a prediction
by at most δ. With w = δ / |r| it is reweighted least squares, which finds effects of any size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from elmx.backends import Backend, get_array_backend, transfer_array
from elmx.core.network import Network, compute_outputs, subtract_outputs
from elmx.data.batch import Batch
from elmx.data.dataset import BatchTransform
from elmx.data.weighted_statistics import compute_median, compute_robust_mean


@dataclass(frozen=True)
class HuberConfig:
    reweighted_rounds: tuple[bool, ...] = (True, True, True, False, False)
    """Whether each round after the first uses weights."""
    threshold: float = 1.345 / 0.6745
    """In median absolute residuals. It is 95 % as efficient as least squares on normal noise."""
    first_threshold: float = 5.0
    """The same about the targets' median, where the residuals still contain the signal."""


CONFIG = HuberConfig()


def create_first_round(sample: Batch) -> BatchTransform:
    """Return a transform that clips each target about its median."""
    weights = sample.normalize_weights()
    median = compute_median(sample.Y, weights)
    threshold = CONFIG.first_threshold * _estimate_scale(np.abs(sample.Y - median), weights)
    return partial(_clip_targets, median - threshold, median + threshold)


def create_next_round(
    backend: Backend, sample: Batch, networks: Sequence[Network], is_reweighted: bool
) -> BatchTransform:
    """Return a transform that clips each target about the networks' prediction."""
    errors = np.abs(subtract_outputs(networks, backend, sample).Y)
    weights = sample.normalize_weights()
    threshold = CONFIG.threshold * _estimate_scale(errors, weights) + 1e-150
    # Among many targets most rows have an outlier, so only rows that are worse than the median lose weight.
    median_excess = max(float(compute_median((errors / threshold).max(axis=1, keepdims=True), weights)[0]), 1)
    return partial(_clip_residuals, networks, threshold, median_excess if is_reweighted else None)


def _estimate_scale(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    median = compute_median(errors, weights)
    return np.where(median > 0, median, compute_robust_mean(errors, weights))  # most rows may share one value


def _clip_targets(lower: np.ndarray, upper: np.ndarray, _: Backend, batch: Batch) -> Batch:
    backend = get_array_backend(batch.Y)
    Y = backend.asarray(batch.Y, np.float64)
    return batch._replace(Y=backend.xp.clip(Y, backend.asarray(lower), backend.asarray(upper)))


def _clip_residuals(
    networks: Sequence[Network],
    threshold: np.ndarray,
    median_excess: float | None,
    backend: Backend,
    batch: Batch,
) -> Batch:
    predictions = compute_outputs(backend, networks, batch.X)
    owner = get_array_backend(predictions)
    xp, bound = owner.xp, owner.asarray(threshold)
    residuals = owner.asarray(transfer_array(batch.Y, owner), np.float64) - predictions
    if median_excess is not None:
        divisors = xp.maximum(xp.max(xp.abs(residuals) / bound, axis=1) / median_excess, 1)
        weights = 1.0 if batch.weights is None else owner.asarray(transfer_array(batch.weights, owner))
        batch, bound = batch._replace(weights=weights / divisors), bound * divisors[:, None]
    return batch._replace(Y=predictions + xp.clip(residuals, -bound, bound))
