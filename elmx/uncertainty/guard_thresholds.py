"""Set where a guard begins to lower the model's weight: as early as held-out rows allow at almost no cost."""

from dataclasses import dataclass

import numpy as np

from elmx.uncertainty.extrapolation import GuardThresholds


@dataclass(frozen=True)
class ThresholdConfig:
    """Each threshold lies between a quantile and the sample's maximum.

    Fixed quantiles would multiply the error of a noise-free fit by up to 55.
    """

    leverage_quantile: float = 0.9
    disagreement_quantile: float = 0.95
    candidate_count: int = 8
    max_error_increase: float = 0.003
    """Of the squared error. Within it, mean R² on random splits does not fall."""
    disagreement_headroom: float = 1.5
    """Real peaks exceed the sample's. 1 costs 0.004 of R², and 2 costs 0.015 of skill."""
    slack_scale: float = 30.0
    """Without slack, the error of noise-free fits is up to 22 times greater."""


CONFIG = ThresholdConfig()


def fit_thresholds(
    fallback_leverage: np.ndarray,
    model_leverage: np.ndarray,
    disagreement: np.ndarray,
    errors: np.ndarray,
    sqrt_weights: np.ndarray,
) -> tuple[GuardThresholds, np.ndarray]:
    """Return the thresholds, and the slack of each target: a factor of at least 1 that widens them.

    One new row in m exceeds the sample's maximum, and reducing its weight is costly for a nearly exact model.
    The leverages and `sqrt_weights` are m×1, and the others m×q.
    """
    weighted = sqrt_weights * disagreement, sqrt_weights * errors
    disagreement_squares, error_squares = ((each**2).sum(axis=0) for each in weighted)
    disagreement_to_error_ratio = disagreement_squares / np.maximum(
        error_squares, 1e-12 * disagreement_squares + 1e-300
    )
    slack = np.maximum(1, CONFIG.slack_scale * disagreement_to_error_ratio / len(errors))
    thresholds = GuardThresholds(
        slack * _fit_threshold(fallback_leverage, CONFIG.leverage_quantile, 1, 1.0, *weighted),
        slack * _fit_threshold(model_leverage, CONFIG.leverage_quantile, 1, 1.0, *weighted),
        slack**0.5
        * _fit_threshold(
            np.abs(disagreement), CONFIG.disagreement_quantile, 2, CONFIG.disagreement_headroom, *weighted
        ),
    )
    return thresholds, slack


def _fit_threshold(
    scores: np.ndarray,
    quantile: float,
    power: int,
    headroom: float,
    disagreement: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """Return, for each target, the lowest threshold on `scores` (m×1 or m×q) that is nearly the best."""
    rank = int(quantile * len(scores))
    top = np.argpartition(scores, rank, axis=0)[rank:]  # no other row is affected
    sse, scores = (errors**2).sum(axis=0), np.take_along_axis(scores, top, axis=0)
    disagreement, errors = (np.take_along_axis(values, top, axis=0) for values in (disagreement, errors))

    highest = scores.max(axis=0) + 1e-100
    lowest = np.maximum(scores[0], 1e-12 * highest)
    exponents = np.linspace(0, 1, CONFIG.candidate_count)[:, None]
    candidates = lowest * (highest / lowest) ** exponents
    shifts = (1 - np.maximum(scores / candidates[:, None], 1) ** -power) * disagreement
    losses = sse + (shifts * (shifts + 2 * errors)).sum(axis=1)
    exponent = exponents[(losses <= (1 + CONFIG.max_error_increase) * losses.min(axis=0)).argmax(axis=0), 0]
    return lowest * (headroom * highest / lowest) ** exponent
