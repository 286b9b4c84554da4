"""Measure how much a model depends on each feature.

For each target of the model f, feature j has the effect

    Σ (f(x) − f(x with the median at j))² / Σ zⱼ²,

where z is the deviation from the median over its root mean square. So it is the mean squared change in f.
It includes interactions, and is near zero for a feature that does not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.linalg import divide_or_zero
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_median


@dataclass(frozen=True)
class SensitivityConfig:
    max_rows_per_feature: int = 48
    max_probe_count: int = 2048
    """Of rows times features, so that wide tables get fewer rows for each."""
    max_probed_feature_count: int = 256
    """The others, which correlate least with the targets, get the effect of a line."""


CONFIG = SensitivityConfig()


class FeatureSensitivity(NamedTuple):
    medians: np.ndarray
    scales: np.ndarray
    """From deviations to z. Zero for a constant feature."""
    effects: np.ndarray
    """p×q."""


def measure_sensitivity(sample: Batch, predict: Callable[[np.ndarray], np.ndarray]) -> FeatureSensitivity:
    """Call `predict` once, on the first of the shuffled host rows in which each feature is off its median."""
    fractions = sample.normalize_weights()
    medians = compute_median(sample.X, fractions)
    X, deviations, centered = sample.X, sample.X - medians, sample.Y - sample.Y.mean(axis=0)
    scales = divide_or_zero(np.ones(len(medians)), np.sqrt(fractions @ deviations**2))
    Z = deviations * scales
    effects = (Z.T @ (fractions[:, None] * centered)) ** 2
    strength = divide_or_zero(effects, fractions @ centered**2).max(axis=1)
    probed = np.argsort(-strength, kind="stable")[: CONFIG.max_probed_feature_count]

    count = min(CONFIG.max_rows_per_feature, CONFIG.max_probe_count // len(probed), len(X))
    indices = np.argsort(Z.T[probed] == 0, axis=1, kind="stable")[:, :count]  # features×count
    distinct, positions = np.unique(indices, return_inverse=True)
    replaced = X[indices]
    replaced[np.arange(len(probed)), :, probed] = medians[probed, None]
    outputs = predict(np.vstack([X[distinct], *replaced]))
    changes = outputs[positions] - outputs[len(distinct) :].reshape(*indices.shape, -1)
    steps = Z[indices, probed[:, None]]
    effects[probed] = divide_or_zero((changes**2).sum(axis=1), (steps**2).sum(axis=1)[:, None])
    return FeatureSensitivity(medians, scales, effects)
