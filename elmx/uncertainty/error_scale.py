"""Predict the size of a row's error, from its features, its leverage and its prediction.

Two ridge fits give the logarithm of the size: one on a `fallback_layer`, and one that combines that with the
other terms. Both are evaluated out of fold, so a row's scale has not seen its own error.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from elmx.backends import Operand
from elmx.core.sample_ridge import SampleRidge
from elmx.uncertainty.extrapolation import GuardOutput, clip_to_bounds
from elmx.uncertainty.fallback_layer import FallbackDesign, FallbackFeatureMap, LinearReadout


@dataclass(frozen=True)
class ErrorScaleConfig:
    error_floor: float = 0.05
    """Of the mean error, inside the logarithm. At 0.3, a skewed target's top quintile has 66 % coverage."""
    knot_quantiles: tuple[float, ...] = (0, 0.1, 0.5, 0.9, 1)
    """Of the prediction, between which the log scale is linear."""
    readout_alpha_per_row: float = 2e-3
    min_readout_alpha: float = 10.0
    scale_alpha: float = 3.0
    min_prediction_spread: float = 0.5
    """Of the errors' deviation. Out-of-fold predictions that vary less partly reflect their own errors."""


CONFIG = ErrorScaleConfig()


class ErrorScale(Protocol):
    def predict(self, ops: Any, output: GuardOutput) -> Operand:
        """Return m×q factors on the width of an interval."""


class ErrorScaleModel(NamedTuple):
    """log scale = Σ term · coefficient + intercept is zero for the median row. Each column is a target."""

    feature_map: FallbackFeatureMap
    """On all the features, since one may change the noise and not the mean."""
    readout: LinearReadout
    knots: np.ndarray
    """5×q quantiles of the prediction."""
    coefficients: np.ndarray
    """6×q."""
    intercept: np.ndarray
    log_bounds: np.ndarray
    """2×q."""

    def predict(self, ops: Any, output: GuardOutput) -> Operand:
        return ops.exp(clip_to_bounds(ops, self.sum_terms(ops, output), self.log_bounds))

    def sum_terms(self, ops: Any, output: GuardOutput) -> Operand:
        terms = _compute_terms(
            ops, self.readout.predict(*self.feature_map.evaluate(ops, output.clipped)), output, self.knots
        )
        return sum((term * self.coefficients[index] for index, term in enumerate(terms)), self.intercept)


def compute_ramps(ops: Any, values: Operand, knots: np.ndarray) -> list[Operand]:
    """Return, for each segment between k×q knots, how far along it the values are: from 0 to 1."""
    return [
        ops.minimum(ops.maximum((values - knots[index]) / (knots[index + 1] - knots[index] + 1e-100), 0), 1)
        for index in range(knots.shape[0] - 1)
    ]


def _compute_terms(ops: Any, from_features: Operand, output: GuardOutput, knots: np.ndarray) -> list[Operand]:
    log_leverage = ops.log(output.fallback_leverage + 1e-12)
    return [2 * from_features, log_leverage, *compute_ramps(ops, output.prediction, knots)]


def are_predictions_informative(oof_predictions: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return whether each target's predictions may set widths. Leaving a row out moves its prediction too."""
    return np.asarray(oof_predictions.std(axis=0) > CONFIG.min_prediction_spread * errors.std(axis=0))


def fit_error_scale(
    design: FallbackDesign,
    output: GuardOutput,
    errors: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None,
) -> tuple[ErrorScaleModel, np.ndarray]:
    """Return the model, and each row's out-of-fold scale, m×q."""
    feature_map, row_count, sizes = design.feature_map, len(errors), np.abs(errors)
    log_errors = np.log(sizes + CONFIG.error_floor * np.average(sizes, 0, weights) + 1e-100)
    # With no other fold to validate on, a fit to the features would memorize each group's error.
    has_one_fold = folds is not None and np.ptp(folds) == 0
    responses = np.zeros_like(log_errors) if has_one_fold else log_errors - np.average(log_errors, 0, weights)
    ridge = SampleRidge.fit(design.matrix, responses, weights, folds)
    alpha = CONFIG.readout_alpha_per_row * row_count + CONFIG.min_readout_alpha
    readout = feature_map.create_readout(ridge.solve(alpha), ridge.decomposition.offsets.nodes, 0.0)

    ranks = np.rint(np.multiply(CONFIG.knot_quantiles, row_count - 1)).astype(int)
    knots = np.sort(output.prediction, axis=0)[ranks]
    terms = _compute_terms(np, ridge.predict_out_of_fold(alpha), output, knots)
    designs = np.stack([np.broadcast_to(term, errors.shape).T for term in terms], axis=1)  # q×6×m
    designs[~are_predictions_informative(output.prediction, errors), 2:] = 0

    def fit_target(target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ridge = SampleRidge.fit(designs[target].T, log_errors[:, [target]], weights, folds)
        coefficients, offsets = ridge.solve(CONFIG.scale_alpha), ridge.decomposition.offsets
        return (
            coefficients,
            offsets.targets - offsets.nodes @ coefficients,
            ridge.predict_out_of_fold(CONFIG.scale_alpha),
        )

    coefficients, intercept, log_scales = map(
        np.hstack, zip(*map(fit_target, range(len(designs))), strict=True)
    )
    median = np.median(log_scales, axis=0)
    log_scales -= median
    log_bounds = np.array([log_scales.min(axis=0), log_scales.max(axis=0)])
    model = ErrorScaleModel(feature_map, readout, knots, coefficients, intercept - median, log_bounds)
    return model, np.exp(log_scales)
