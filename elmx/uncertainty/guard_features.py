"""Find the features that do not matter, so that their extreme values change no prediction.

The guard's own layer leaves them out, since they would raise a row's leverage. A model whose nodes measure
distance in every feature is least accurate at the edge of one, so past its range they return to the median.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.linalg import divide_or_zero
from elmx.data.profile import DataProfile
from elmx.data.weighted_statistics import standardize
from elmx.uncertainty.extrapolation import MedianReversion
from elmx.uncertainty.fallback_layer import FittedFallbackLayer, fit_fallback_layer
from elmx.uncertainty.sensitivity import FeatureSensitivity


@dataclass(frozen=True)
class RelevanceConfig:
    relative_effect_range: tuple[float, float] = (0.005, 0.05)
    """Of the largest effect. Below it an effect never counts, and above it always. 0.2 costs 0.002 of R²."""
    min_squared_t: float = 5.0
    """Of a correlation with a target."""
    reversion_distance: float = 0.02
    """The fraction of its range past which an irrelevant feature is at its median."""


CONFIG = RelevanceConfig()


class GuardFeatures(NamedTuple):
    fitted_layer: FittedFallbackLayer
    """On the relevant features."""
    reversion: MedianReversion | None
    """Of the others, if there are any."""


def select_guard_features(
    full_layer: FittedFallbackLayer,
    profile: DataProfile,
    sensitivity: FeatureSensitivity,
    exact_slopes: np.ndarray,
    error_variance: np.ndarray,
    seed: int,
) -> GuardFeatures:
    """Keep the features that have an effect on the model, correlate with a target, or have an exact slope.

    An effect is a squared difference of two predictions, so up to twice the model's held-out
    `error_variance` (q values) it may be nothing but error. A feature with at most two values has no
    extremes, and is kept.
    """
    sample, feature_map, effects = profile.sample, full_layer.layer.feature_map, sensitivity.effects
    fractions = sample.normalize_weights()
    U, Y = standardize(feature_map.scale_host_rows(sample.X), fractions), standardize(sample.Y, fractions)
    has_effect = effects > np.clip(
        2 * error_variance, *np.outer(CONFIG.relative_effect_range, effects.max(axis=0))
    )
    correlates = sample.row_count * (U.T @ (fractions[:, None] * Y)) ** 2 > CONFIG.min_squared_t
    is_binary = ((U == U.min(axis=0)) | (U == U.max(axis=0))).all(axis=0)
    if (is_relevant := (has_effect | correlates | (exact_slopes != 0)).any(axis=1) | is_binary).all():
        return GuardFeatures(full_layer, None)

    distances = CONFIG.reversion_distance * np.ptp(profile.features.bounds, axis=0)
    return GuardFeatures(
        fit_fallback_layer(feature_map._replace(factors=feature_map.factors * is_relevant), profile, seed),
        MedianReversion(sensitivity.medians, divide_or_zero(1.0 - is_relevant, distances)),
    )
