"""Map a classifier's outputs f to probabilities:

    p = softmax(slope · f + log_slope · asinh(30 f)).

Where classes overlap, least-squares outputs estimate probabilities, so their logarithm is the logit; asinh is
that logarithm, made to pass through zero. Where classes are separated the outputs are margins, and are logits
already. Both terms rise with f, so the most probable class is the one with the largest output.

The coefficients minimize the log loss on held-out rows, which is convex in them, by Newton's method.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from elmx.backends import Operand
from elmx.data.batch import Batch

_MIN_RELATIVE_LOGIT = -36.0  # so that no probability is zero
_MAX_NEWTON_STEPS, _MAX_STEP_HALVINGS = 30, 20  # even separated classes take under ten steps


@dataclass(frozen=True)
class ProbabilityConfig:
    asinh_scale: float = 30.0
    """A logarithm down to 3 %. Saved models depend on it, and on the next."""
    simplex_smoothing: float = 1e-3
    prior_coefficients: tuple[float, float] = (2.0, 0.7)
    """Near the median of ten public tables."""
    prior_precision: float = 0.02
    """About the information in one uncertain row."""
    min_slope: float = 0.01
    """Uninformative outputs must still rank the classes as `predict` does."""
    loss_tolerance: float = 0.01
    """In the summed log loss. A coefficient that is one standard error off costs 0.5."""


CONFIG = ProbabilityConfig()


class ProbabilityCalibrator(NamedTuple):
    """The default takes the outputs as logits."""

    slope: float = 1.0
    log_slope: float = 0.0


def compute_probabilities(ops: Any, calibrator: ProbabilityCalibrator | None, outputs: Operand) -> Operand:
    """Return n×K probabilities. With no calibrator, the outputs are projected onto the simplex."""
    if calibrator is None:
        return _project_onto_simplex(ops, outputs)
    return softmax(
        ops, outputs * calibrator.slope + ops.arcsinh(outputs * CONFIG.asinh_scale) * calibrator.log_slope
    )


def softmax(ops: Any, logits: Operand, axis: int = 1) -> Operand:
    odds = ops.exp(ops.maximum(logits - ops.max(logits, axis=axis, keepdims=True), _MIN_RELATIVE_LOGIT))
    return odds / ops.sum(odds, axis=axis, keepdims=True)


def _project_onto_simplex(ops: Any, outputs: Operand) -> Operand:
    """Return the nearest distribution, smoothed so that no probability is zero."""
    outputs = outputs - ops.max(outputs, axis=1, keepdims=True)
    excess = (ops.cumsum(-ops.sort(-outputs, axis=1), axis=1) - 1) / ops.arange(1, outputs.shape[1] + 1)
    projection = ops.maximum(outputs - ops.max(excess, axis=1, keepdims=True), 0)
    positive, smoothing = 1 / (1 - outputs), CONFIG.simplex_smoothing
    return (1 - smoothing) * projection + smoothing * positive / ops.sum(positive, axis=1, keepdims=True)


def fit_calibrator(sample: Batch, oof_outputs: np.ndarray) -> ProbabilityCalibrator:
    """Fit to host rows with one-hot targets, and the out-of-fold outputs of a least-squares fit."""
    terms = np.stack([oof_outputs, np.arcsinh(CONFIG.asinh_scale * oof_outputs)])
    prior = np.array(CONFIG.prior_coefficients)
    slope, log_slope = fit_logit_coefficients(terms, sample, prior, CONFIG.prior_precision, 1.0)
    return ProbabilityCalibrator(max(float(slope), CONFIG.min_slope), float(log_slope))


def fit_logit_coefficients(
    terms: np.ndarray, sample: Batch, prior: np.ndarray, prior_precision: float, label_smoothing: float
) -> np.ndarray:
    """Return the c ≥ 0 that minimize the log loss of softmax(Σ c · terms) + ½ precision · ‖c − prior‖².

    Parameters
    ----------
    terms : ndarray of shape (M, n, K)
    sample : Batch
        Host rows with one-hot targets.
    prior : ndarray of shape (M,)
    prior_precision : float
    label_smoothing : float
        The number of rows' worth of labels that is spread evenly over the classes (after Platt), so that n
        rows without an error do not claim much more certainty than n to 1.
    """
    row_count, class_count = sample.Y.shape
    weights = sample.row_count * sample.normalize_weights()
    labels = (row_count * sample.Y.T + label_smoothing / class_count) / (row_count + label_smoothing)
    terms = np.ascontiguousarray(terms.transpose(0, 2, 1))  # M×K×n: sums over the classes add whole rows
    flat_terms = terms.reshape(len(terms), -1)

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        P = softmax(np, (coefficients @ flat_terms).reshape(class_count, row_count), axis=0)
        penalty = prior_precision * ((coefficients - prior) ** 2).sum() / 2
        return penalty - (labels * np.log(P)).sum(axis=0) @ weights, P

    coefficients = prior
    loss, P = compute_loss(coefficients)
    for _ in range(_MAX_NEWTON_STEPS):
        gradient = flat_terms @ ((P - labels) * weights).ravel() + prior_precision * (coefficients - prior)
        centered = (terms - (terms * P).sum(axis=1, keepdims=True)).reshape(flat_terms.shape)
        hessian = (centered * (P * weights).ravel()) @ centered.T + prior_precision * np.eye(len(prior))
        step = _minimize_nonnegative_quadratic(coefficients, gradient, hessian) - coefficients
        if -gradient @ step < CONFIG.loss_tolerance:
            break
        for _ in range(_MAX_STEP_HALVINGS):
            new_loss, P = compute_loss(coefficients + step)
            if new_loss < loss:
                break
            step /= 2
        coefficients, loss = coefficients + step, new_loss
    return coefficients


def _minimize_nonnegative_quadratic(
    point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """With hessian = RᵀR, the quadratic model about `point` is ‖R(c − point) + R⁻ᵀ · gradient‖²."""
    from scipy.optimize import nnls  # slow to import, and regression does not need it

    factor = np.linalg.cholesky(hessian).T
    return np.asarray(nnls(factor, factor @ point - solve_triangular(factor, gradient, trans="T"))[0])
