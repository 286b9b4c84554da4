"""Update an extrapolation guard with the rows of `partial_fit`."""

import numpy as np

from elmx.data.batch import Batch
from elmx.data.column_statistics import ColumnStatistics
from elmx.uncertainty.extrapolation import (
    ExtrapolationGuard,
    apply_guard,
    unite_bounds,
)
from elmx.uncertainty.fallback_layer import (
    update_fallback_layer,
)
from elmx.uncertainty.fallback_model import compute_min_alpha, fit_blend_weight, solve_fallback
from elmx.uncertainty.guard_bounds import remove_violated_floors
from elmx.uncertainty.guard_thresholds import fit_thresholds
from elmx.uncertainty.linear_effects import LinearEffects


def update_guard(
    guard: ExtrapolationGuard, sample: Batch, columns: ColumnStatistics, weight_fraction: float, seed: int
) -> ExtrapolationGuard:
    """Return the guard after new rows with this fraction of all the weight, given their sample and range."""
    layer, decomposition = update_fallback_layer(guard.layer, sample, weight_fraction, seed)
    feature_range, target_range = np.split(columns.bounds, [sample.X.shape[1]], axis=1)
    bounds = remove_violated_floors(guard.bounds, target_range[0])._replace(
        features=unite_bounds(guard.bounds.features, feature_range),
        targets=unite_bounds(guard.bounds.targets, target_range),
    )
    exact_slopes = np.zeros((sample.X.shape[1], sample.Y.shape[1]))
    if isinstance(guard.continuation, LinearEffects):
        exact_slopes = guard.continuation.far_slopes
    # A large α suited the first rows, and must not keep the fallback from learning from later ones.
    min_alpha = compute_min_alpha(decomposition.offsets.total_weight)
    alpha = guard.fallback_alpha * (min_alpha / guard.fallback_alpha) ** weight_fraction
    fallback_model = solve_fallback(layer, decomposition, alpha, exact_slopes)
    return guard._replace(layer=layer, fallback_model=fallback_model, fallback_alpha=alpha, bounds=bounds)


def update_blend(
    guard: ExtrapolationGuard, sample: Batch, oof_outputs: np.ndarray, weight_fraction: float
) -> ExtrapolationGuard:
    """Move the blend weight towards that of new host rows, and allow any disagreement that they justify."""
    output = apply_guard(np, guard, sample.X, oof_outputs)
    sqrt_weights = np.sqrt(sample.normalize_weights())[:, None]
    disagreement, errors = output.disagreement / guard.blend_weight, sample.Y - oof_outputs
    best_weight = fit_blend_weight(sqrt_weights * disagreement, sqrt_weights * errors)
    leverage = output.fallback_leverage
    added, _ = fit_thresholds(leverage, leverage, disagreement, errors, sqrt_weights)
    return guard._replace(
        blend_weight=guard.blend_weight + weight_fraction * (best_weight - guard.blend_weight),
        thresholds=guard.thresholds._replace(
            disagreement=np.maximum(guard.thresholds.disagreement, added.disagreement)
        ),
    )


def rescale_constant_features(guard: ExtrapolationGuard, deviations: np.ndarray) -> ExtrapolationGuard:
    """Return a guard for features that were constant, and now deviate by this much. Others have zero.

    The model may learn any effect of them, so it is no longer averaged with the fallback or held to it.
    """
    return guard._replace(
        layer=guard.layer.rescale_constant_features(deviations),
        thresholds=guard.thresholds.disable(),
        blend_weight=np.ones(len(guard.blend_weight)),
    )
