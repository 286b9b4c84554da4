"""The sample that a supervised layer is fitted to, in the form that all of its stages use."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.linalg import compute_principal_components, to_float32


@dataclass(frozen=True)
class StandardizationConfig:
    quantization_steps: float = 2.0**12
    """Per standard deviation. The last digits differ between units and backends, and must change nothing."""
    max_target_count: int = 32
    """More are replaced by their principal components."""
    outlier_threshold: float = 3.5
    """In standard deviations. Beyond it, a target counts by its logarithm."""
    outlier_round_count: int = 3
    """Outliers inflate the standard deviation, so they can remain outliers after one round."""


CONFIG = StandardizationConfig()


class StandardizedSample(NamedTuple):
    """Float32 arrays with one column per row. The first `training_count` train, and the rest validate."""

    features: np.ndarray
    """Z, (p + 1)×n: the standardized features, and then ones."""
    targets: np.ndarray
    """q×n, multiplied by `sqrt_weights`. Their mean square is one."""
    sqrt_weights: np.ndarray
    """Their mean square is one."""
    training_count: int

    @property
    def row_count(self) -> int:
        return len(self.sqrt_weights)

    def split(self) -> tuple["StandardizedSample", "StandardizedSample"]:
        """Return the training rows and the validation rows."""
        features, targets, sqrt_weights, count = self
        return (
            StandardizedSample(
                to_float32(features[:, :count]), to_float32(targets[:, :count]), sqrt_weights[:count], count
            ),
            StandardizedSample(
                to_float32(features[:, count:]), to_float32(targets[:, count:]), sqrt_weights[count:], 0
            ),
        )


class Moments(NamedTuple):
    """Of each column. The standard deviation of a constant one is exactly zero."""

    mean: np.ndarray
    std: np.ndarray


def standardize_sample(
    U: np.ndarray, Y: np.ndarray, weights: np.ndarray, validation_mask: np.ndarray, rng: np.random.Generator
) -> tuple[StandardizedSample, Moments]:
    """Return the sample of the features that vary, and the moments of all the features."""
    order = np.argsort(validation_mask, kind="stable")
    training_count = int(np.count_nonzero(~validation_mask))
    weights = weights[order] / weights.sum()
    sqrt_weights = _quantize(np.sqrt(weights * len(weights)))
    features, moments = _standardize_rows(U[order].T, weights)
    features = np.vstack([_quantize(features[moments.std > 0]), np.ones_like(sqrt_weights)])
    targets = _quantize(_equalize_targets(Y[order], weights)) * sqrt_weights
    directions, variances = compute_principal_components(
        targets[:, : max(training_count, 1)], CONFIG.max_target_count, rng
    )
    if len(variances):
        directions /= np.sqrt(variances.mean())
    return StandardizedSample(
        features, to_float32(directions) @ targets, sqrt_weights, training_count
    ), moments


def is_binary(Y: np.ndarray) -> bool:
    """Return whether no target takes more than two values."""
    return bool(((Y == Y.min(axis=0)) | (Y == Y.max(axis=0))).all())


def _quantize(values: np.ndarray) -> np.ndarray:
    return to_float32(np.rint(values * CONFIG.quantization_steps)) / np.float32(CONFIG.quantization_steps)


def _standardize_rows(table: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Moments]:
    centered = np.subtract(table, table[:, :1], order="C", dtype=float)  # makes a constant exactly zero
    shift = centered @ weights
    centered -= shift[:, None]
    std = np.sqrt(centered**2 @ weights)
    centered /= np.where(std > 0, std, 1)[:, None]
    return centered, Moments(table[:, 0] + shift, std)


def _equalize_targets(Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the targets, q×n, on a scale where neither a rare class nor an outlier attracts every node."""
    targets, _ = _standardize_rows(Y.T, weights)
    if is_binary(Y):
        span = np.ptp(targets, axis=1, keepdims=True)
        return targets / np.where(span > 0, span, 1)
    for _ in range(CONFIG.outlier_round_count):
        outliers = np.nonzero(np.abs(targets) > CONFIG.outlier_threshold)
        if not len(outliers[0]):
            break
        threshold = np.copysign(CONFIG.outlier_threshold, targets[outliers])
        targets[outliers] = threshold + np.arcsinh(targets[outliers] - threshold)
        targets, _ = _standardize_rows(targets, weights)
    return targets
