"""Fit an extrapolation guard to a data profile."""

from typing import NamedTuple

import numpy as np

from elmx.core.leverage import LeverageEstimate
from elmx.data.profile import DataProfile
from elmx.uncertainty.extrapolation import (
    ExtrapolationGuard,
    GuardOutput,
    clip_to_bounds,
    sum_squares,
)
from elmx.uncertainty.fallback_model import fit_blend_weight, select_fallback_alpha, solve_fallback
from elmx.uncertainty.guard_bounds import fit_bounds, has_boundary
from elmx.uncertainty.guard_features import GuardFeatures
from elmx.uncertainty.guard_thresholds import fit_thresholds


class FittedGuard(NamedTuple):
    guard: ExtrapolationGuard
    indices: np.ndarray
    """Of the sampled rows that have an out-of-fold prediction."""
    oof_output: GuardOutput
    """For those rows."""
    leverage_weight: np.ndarray
    """Their model weight by leverage alone. An out-of-fold disagreement depends on the row's own error."""


def fit_guard(
    profile: DataProfile,
    features: GuardFeatures,
    oof_predictions: np.ndarray,
    leverage_estimate: LeverageEstimate | None,
    exact_slopes: np.ndarray,
    allows_floor: np.ndarray | None,
) -> FittedGuard:
    """Fit a guard, with no continuation.

    Parameters
    ----------
    profile : DataProfile
        Of the training rows.
    features : GuardFeatures
    oof_predictions : ndarray of shape (m, q)
        The model's out-of-fold predictions for the sample, with NaN in rows that have none.
    leverage_estimate : LeverageEstimate or None
        The model's own leverage, if it has one.
    exact_slopes : ndarray of shape (p, q)
        Of the effects that are exact lines, and otherwise zero. The guard neither shrinks nor clips them.
    allows_floor : ndarray of shape (q,) or None
        Whether each target may be clipped at zero. None, for a classifier, leaves the outputs unbounded.
    """
    sample, (layer, ridge, leverage) = profile.sample, features.fitted_layer
    Y, row_count = sample.Y, sample.row_count
    weights = row_count * sample.normalize_weights()

    alpha, fallback = select_fallback_alpha(features.fitted_layer, exact_slopes)

    indices = np.flatnonzero(~np.isnan(oof_predictions[:, 0]))
    predictions, fallback, leverage = oof_predictions[indices], fallback[indices], leverage[indices]
    sqrt_weights = np.sqrt(weights[indices, None])
    sketches, sample_outputs = leverage_estimate or ([], np.zeros((row_count, 1)))
    model_leverage = sum_squares(np, sample_outputs[indices])
    target_floor = None
    if allows_floor is not None:
        is_bounded = has_boundary(Y[indices], predictions, fallback) & (profile.targets.minimum >= 0)
        target_floor = np.where(allows_floor & is_bounded, 0, -np.inf)
    disagreement = predictions - fallback
    blend_weight = np.ones(Y.shape[1])
    # Errors on whole groups or periods are those of extrapolation, and must not blur rows inside the range.
    if not profile.has_user_groups:
        blend_weight = fit_blend_weight(
            sqrt_weights * disagreement, sqrt_weights * (Y[indices] - predictions)
        )
    if target_floor is None:  # class outputs are compared with each other
        blend_weight = np.full(len(blend_weight), np.median(blend_weight))
    predictions = predictions - (1 - blend_weight) * disagreement
    disagreement = blend_weight * disagreement
    thresholds, slack = fit_thresholds(
        leverage, model_leverage, disagreement, Y[indices] - predictions, sqrt_weights
    )
    bounds = fit_bounds(profile, slack, exact_slopes, target_floor)

    fallback_model = solve_fallback(layer, ridge.decomposition, alpha, exact_slopes)
    guard = ExtrapolationGuard(
        layer,
        fallback_model,
        alpha,
        blend_weight,
        thresholds,
        bounds,
        sketches,
        None,
        features.reversion,
    )
    model_weight = thresholds.compute_model_weight(np, leverage, model_leverage, disagreement)
    predictions = clip_to_bounds(np, predictions - (1 - model_weight) * disagreement, bounds.targets)
    predictions = np.maximum(predictions, bounds.target_floor)
    output = GuardOutput(predictions, sample.X[indices], leverage, disagreement, model_weight)
    leverage_weight = thresholds.compute_model_weight(np, leverage, model_leverage, 0 * disagreement)
    return FittedGuard(guard, indices, output, leverage_weight)
