"""The ranges to which a guard clips features and predictions, and the evidence for a floor at zero."""

from dataclasses import dataclass

import numpy as np

from elmx.core.linalg import divide_or_zero
from elmx.data.batch import Batch
from elmx.data.profile import DataProfile
from elmx.uncertainty import fallback_layer
from elmx.uncertainty.extrapolation import (
    ClipBounds,
    ExtrapolationGuard,
    unite_bounds,
    widen_bounds,
)


@dataclass(frozen=True)
class BoundsConfig:
    """A margin is a fraction of a range."""

    min_expected_negatives: float = 1.0
    """For a floor at zero."""
    target_margin: float = 0.1
    """It adds 0.006 to FWKELM's skill on shifted splits."""
    margin_per_log_slack: float = 0.1
    min_slack_for_margin: float = 10.0
    tail_row_count: int = 6
    """A feature's margin is then the span of this many of its most extreme rows."""
    linear_model_margin: float = 1.0
    """A trend may continue for one more range, and an outlier can do no more."""
    wide_table_margin: float = 0.1
    """With hundreds of features, most ordinary rows pass the range of one."""


CONFIG = BoundsConfig()


def fit_bounds(
    profile: DataProfile, slack: np.ndarray, exact_slopes: np.ndarray, target_floor: np.ndarray | None
) -> ClipBounds:
    """Return the training ranges, with margins that grow with the `slack` of `guard_thresholds`."""
    feature_range, targets = profile.features.bounds, profile.targets.bounds
    margins = CONFIG.margin_per_log_slack * np.log(slack)
    # Past the range the leverage rises steeply, so a model goes there only with the slack to keep its weight.
    has_margin = slack[targets[1] > targets[0]].min(initial=np.inf) > CONFIG.min_slack_for_margin
    tail_count = min(CONFIG.tail_row_count, profile.sample.row_count - 1)
    ranks = [tail_count, -1 - tail_count]
    tail_spans = np.abs(np.partition(profile.sample.X, ranks, axis=0)[ranks] - feature_range)
    feature_margin = divide_or_zero(tail_spans, np.ptp(feature_range, axis=0)) * has_margin
    if profile.feature_count > fallback_layer.CONFIG.max_linear_terms:
        feature_margin = np.maximum(feature_margin, CONFIG.wide_table_margin)
    features = widen_bounds(feature_range, feature_margin)
    if target_floor is None:
        targets = np.outer([-1, 1], np.full(len(slack), np.inf))
        target_floor = np.full(len(slack), -np.inf)
    else:
        targets = unite_bounds(
            widen_bounds(targets, CONFIG.target_margin + margins),
            _compute_line_bounds(profile.sample, exact_slopes, features),
        )
    return ClipBounds(features, targets, target_floor)


def _compute_line_bounds(sample: Batch, slopes: np.ndarray, feature_bounds: np.ndarray) -> np.ndarray:
    """Return the range, 2×q, of the lines over the whole box, plus that of what they leave of the targets.

    With correlated features, it is much wider than the range of the training targets.
    """
    remainders, ends = sample.Y - sample.X @ slopes, np.sort(feature_bounds[..., None] * slopes, axis=0)
    return np.array([remainders.min(axis=0), remainders.max(axis=0)]) + ends.sum(axis=1)


def has_boundary(Y: np.ndarray, *candidates: np.ndarray) -> np.ndarray:
    """Return whether each non-negative target shows a boundary at zero, by its best out-of-fold predictions.

    With no boundary, any held-out error could have occurred at any prediction. The evidence is that this
    would have made some of the rows negative.
    """
    predictions = np.choose(
        np.argmin([((Y - each) ** 2).sum(axis=0) for each in candidates], axis=0), candidates
    )
    errors = np.sort(Y - predictions, axis=0)
    expected_counts = [np.searchsorted(*pair).mean() for pair in zip(errors.T, -predictions.T, strict=True)]
    return np.greater(expected_counts, CONFIG.min_expected_negatives)


def remove_violated_floors(bounds: ClipBounds, target_minima: np.ndarray) -> ClipBounds:
    return bounds._replace(
        target_floor=np.where(target_minima < bounds.target_floor, -np.inf, bounds.target_floor)
    )


def widen_for_linear_model(guard: ExtrapolationGuard) -> ExtrapolationGuard:
    """Return a guard that gives the model its full weight, in a much wider box."""
    features, targets = (
        widen_bounds(each, CONFIG.linear_model_margin)
        for each in (guard.bounds.features, guard.bounds.targets)
    )
    return guard._replace(
        bounds=guard.bounds._replace(features=features, targets=targets),
        thresholds=guard.thresholds.disable(),
    )
