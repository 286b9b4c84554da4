"""Prediction intervals from the errors on rows that the model was not fitted to (conformal prediction).

Each error is divided by a scale that is predicted for its row (`error_scale`), which gives its nonconformity
score. The quantiles of the scores are kept for a few bins of the prediction, and for each tail, so that
skewed errors give asymmetric bounds:

    half-width² = (scale · score quantile)² + z² · added variance,

where z is the normal quantile of the same tail. The added variance is zero on ordinary rows: it comes from
imputed or remote inputs (`input_variance`), and from pruning.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.data.batch import Batch
from elmx.uncertainty.error_scale import (
    ErrorScale,
    are_predictions_informative,
    compute_ramps,
    fit_error_scale,
)
from elmx.uncertainty.extrapolation import GuardOutput
from elmx.uncertainty.fallback_layer import FallbackDesign
from elmx.uncertainty.input_variance import AddedVariance, VarianceModel


@dataclass(frozen=True)
class ConformalConfig:
    min_error_count: int = 20
    """For an error scale: about three for each of its terms."""
    selected_parameter_count: float = 2.5
    """Over the effective number of rows, it enlarges the scores. Without it, 50 rows cover 87.5 %."""
    max_remote_scale: float = 3.0
    """Remote errors are larger where ordinary ones are, up to this factor. Saved models depend on it."""
    max_bin_count: int = 5
    """Bins raise the coverage of the worst fifth by 4 to 10 points."""
    min_rows_per_bin: int = 100
    max_row_weight: float = 0.02
    """The cap on one row's normalized weight in resampling."""
    min_resampled_count: int = 99
    """It resolves a coverage of 0.99, and the next two resolve 0.999 and 0.995."""
    max_score_count: int = 999
    max_bin_score_count: int = 399


CONFIG = ConformalConfig()


class IntervalQuantiles(NamedTuple):
    """Intervals at one coverage. The first three are bins×q."""

    bin_centers: np.ndarray
    lower_scores: np.ndarray
    upper_scores: np.ndarray
    z_squared: np.ndarray
    pruning_variance: np.ndarray
    scale_model: ErrorScale | None
    variance_model: VarianceModel | None

    def compute_half_widths(
        self, ops: Any, X: Operand, prediction: Operand, output: GuardOutput | None, status: Operand | None
    ) -> tuple[Operand, Operand, Operand]:
        """Return the distances to the lower and the upper bound, and the second without its remote part."""
        scale = 1.0 if self.scale_model is None or output is None else self.scale_model.predict(ops, output)
        added = (
            self.variance_model.compute(ops, X, output, status) if self.variance_model else AddedVariance()
        )
        ramps = compute_ramps(ops, prediction, self.bin_centers)

        def compute_square(bin_scores: np.ndarray) -> Operand:
            score = bin_scores[0] + 0 * prediction
            for index, ramp in enumerate(ramps):
                score = score + ramp * (bin_scores[index + 1] - bin_scores[index])
            square = ops.square(scale * score)
            # A scale above the median's may already account for an imputed value.
            imputed = ops.minimum(square, ops.square(score)) + self.z_squared * added.imputed
            return ops.maximum(square, imputed) + self.z_squared * (self.pruning_variance + added.independent)

        lower, upper = compute_square(self.lower_scores), compute_square(self.upper_scores)
        remote = self.z_squared * added.remote * ops.square(ops.clip(scale, 1, CONFIG.max_remote_scale))
        return ops.sqrt(lower + remote), ops.sqrt(upper + remote), ops.sqrt(upper)


class ConformalCalibration(NamedTuple):
    """Scores are sorted, and evenly spaced in probability. The last axis is the target."""

    absolute_scores: np.ndarray
    """k×q, of all the rows."""
    bin_centers: np.ndarray | None = None
    """Bins×q predictions. None where the errors are too few to show a skew."""
    bin_scores: np.ndarray | None = None
    """Bins×k×q, signed."""
    scale_model: ErrorScale | None = None
    """None stands for a scale of one."""
    variance_model: VarianceModel | None = None
    pruning_variance: np.ndarray | float = 0.0
    """What pruning has since added to the squared error."""

    def compute_quantiles(self, coverage: float) -> IntervalQuantiles:
        count, tail = len(self.absolute_scores), (1 - coverage) / 2
        if (rank := math.ceil(coverage * (count + 1) - 1e-9)) > count:
            raise ValueError(
                f"coverage must be at most {count / (count + 1):.4f} for a model with {count} held-out "
                f"errors; got {coverage}."
            )
        centers = lower = upper = symmetric = self.absolute_scores[None, max(rank, 1) - 1]
        if self.bin_centers is not None and self.bin_scores is not None:
            tail_count = math.floor(tail * (self.bin_scores.shape[1] + 1) + 1e-9)
            # A tail of few errors is shrunk towards the symmetric bound.
            weight = tail_count / (tail_count + 1)
            lower = np.maximum(
                (1 - weight) * symmetric - weight * self.bin_scores[:, max(tail_count, 1) - 1], 0
            )
            upper = np.maximum((1 - weight) * symmetric + weight * self.bin_scores[:, -max(tail_count, 1)], 0)
            centers = self.bin_centers
        ones = np.ones(self.absolute_scores.shape[1])
        z_squared, pruning_variance = NormalDist().inv_cdf(1 - tail) ** 2 * ones, self.pruning_variance * ones
        return IntervalQuantiles(
            centers, lower, upper, z_squared, pruning_variance, self.scale_model, self.variance_model
        )


# Fitting


def fit_intervals(
    sample: Batch,
    oof_predictions: np.ndarray,
    design: FallbackDesign | None,
    output: GuardOutput | None,
    variance_model: VarianceModel,
    is_selection_sample: bool,
    status: np.ndarray | None = None,
) -> ConformalCalibration:
    """Fit to shuffled host rows, which have folds only if they are not independent.

    If they are the sample that α and the guard were selected on, their errors are slightly too small.
    """
    errors, weights, scale_model = sample.Y - oof_predictions, sample.normalize_weights(), None
    scores = _subtract_added_variance(errors, variance_model, sample.X, output, status)
    if design is not None and output is not None and sample.row_count >= CONFIG.min_error_count:
        scale_model, oof_scales = fit_error_scale(
            design, output, errors, sample.row_count * weights, sample.folds
        )
        scores = scores / oof_scales
    if is_selection_sample:
        scores = scores * (
            1 + CONFIG.selected_parameter_count * min(weights @ weights, 1 / CONFIG.min_error_count)
        )
    is_informative = are_predictions_informative(oof_predictions, errors)
    if np.ptp(weights) > 0:
        indices = _resample_to_equal_weights(weights)
        scores, oof_predictions = scores[indices], oof_predictions[indices]
    absolute_scores = _thin_sorted(np.sort(np.abs(scores), axis=0), CONFIG.max_score_count)
    calibration = ConformalCalibration(
        absolute_scores, scale_model=scale_model, variance_model=variance_model
    )

    max_bin_count = CONFIG.max_bin_count if sample.folds is None else 1  # a bin could hold a single group
    if (bin_count := min(len(scores) // CONFIG.min_rows_per_bin, max_bin_count)) == 0:
        return calibration
    size = len(scores) // bin_count
    order = np.argsort(oof_predictions[: bin_count * size], axis=0)
    order = np.where(is_informative, order, np.arange(len(order))[:, None])  # the bins are then random
    predictions, scores = (
        np.take_along_axis(each, order, 0).reshape(bin_count, size, -1) for each in (oof_predictions, scores)
    )
    return calibration._replace(
        bin_centers=np.sort(np.median(predictions, axis=1), axis=0),
        bin_scores=np.array(
            [_thin_sorted(each, CONFIG.max_bin_score_count) for each in np.sort(scores, axis=1)]
        ),
    )


def update_intervals(
    calibration: ConformalCalibration, sample: Batch, output: GuardOutput, weight_fraction: float
) -> ConformalCalibration:
    """Mix in the out-of-fold errors of new host rows, which have this fraction of all the weight."""
    errors, weights = sample.Y - output.prediction, weight_fraction * sample.normalize_weights()
    scores = _subtract_added_variance(errors, calibration.variance_model, sample.X, output, None)
    if calibration.scale_model is not None:
        scores = scores / calibration.scale_model.predict(np, output)
    absolute_scores = _mix_quantiles(
        calibration.absolute_scores, np.abs(scores), weights, CONFIG.max_score_count
    )
    if calibration.bin_scores is None:
        return calibration._replace(absolute_scores=absolute_scores)
    bin_scores = [
        _mix_quantiles(each, scores, weights, CONFIG.max_bin_score_count) for each in calibration.bin_scores
    ]
    return calibration._replace(absolute_scores=absolute_scores, bin_scores=np.array(bin_scores))


def _subtract_added_variance(
    errors: np.ndarray,
    variance_model: VarianceModel | None,
    X: np.ndarray,
    output: GuardOutput | None,
    status: np.ndarray | None,
) -> np.ndarray:
    """The bounds add a term for some rows, so that much of their error at 90 % must not count twice."""
    added = 0 if variance_model is None else sum(variance_model.compute(np, X, output, status))
    return np.copysign(np.sqrt(np.maximum(errors**2 - 1.645**2 * added, 0)), errors)


def _resample_to_equal_weights(weights: np.ndarray) -> np.ndarray:
    """Return the indices of a systematic sample, as large as the effective number of rows."""
    capped = np.minimum(weights, max(CONFIG.max_row_weight, 2 / len(weights)))
    capped /= capped.sum()
    count = max(round(1 / (capped @ capped)), min(len(weights), CONFIG.min_resampled_count))
    return np.searchsorted(np.cumsum(capped), (np.arange(count) + 0.5) / count)


def _thin_sorted(values: np.ndarray, max_count: int) -> np.ndarray:
    count = min(len(values), max_count)
    return values[np.rint(np.arange(1, count + 1) * (len(values) + 1) / (count + 1)).astype(int) - 1]


def _mix_quantiles(
    quantiles: np.ndarray, values: np.ndarray, weights: np.ndarray, max_count: int
) -> np.ndarray:
    """Return evenly spaced quantiles of each column of a mixture. `quantiles` have the rest of the weight."""
    values = np.vstack([quantiles, values])
    masses = np.concatenate([np.full(len(quantiles), (1 - weights.sum()) / len(quantiles)), weights])
    count = max(len(quantiles), min(round(1 / (masses @ masses)), max_count))
    levels, orders = (np.arange(count) + 0.5) / count, np.argsort(values, axis=0)
    return np.column_stack(
        [
            np.interp(levels, np.cumsum(masses[order]) - masses[order] / 2, column[order])
            for column, order in zip(values.T, orders.T, strict=True)
        ]
    )
