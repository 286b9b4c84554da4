"""Continue a classifier past its training range by a logistic regression, if its boundaries are linear.

A classifier's outputs saturate, so adding a slope to them would move the boundary. Instead, they are
replaced by those of the logistic regression as the row leaves the range along features that matter to it:

    prediction = estimate + min(1, weight · distance) · (logistic(x) − estimate),

where the distance is the most that the values past the range could add to one logit, in units of 2.5. The
weight is the squared ratio of the model's held-out log loss to the regression's, and at most one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.core.linalg import divide_or_zero
from elmx.data.batch import Batch
from elmx.uncertainty.probability_calibration import softmax


@dataclass(frozen=True)
class LinearBoundaryConfig:
    max_coefficient_count: int = 4096
    """With more, the regression would take longer than the model, and every effect levels off."""
    max_iteration_count: int = 30
    alpha: float = 0.1
    """On the coefficients of features that span 4, against the summed log loss."""
    weight_power: float = 2
    full_distance: float = 2.5
    """In logits. Saved models depend on it."""
    min_weight: float = 0.01


CONFIG = LinearBoundaryConfig()


class LinearBoundary(NamedTuple):
    center: np.ndarray
    coefficients: np.ndarray
    """p×K."""
    intercept: np.ndarray
    weight: np.ndarray
    """One value, as is the next."""
    outputs_logits: np.ndarray
    """1 if the model's outputs are logits, and 0 if they estimate probabilities."""

    def extend(self, ops: Any, estimate: Operand, X: Operand, clipped: Operand) -> Operand:
        """Return the outputs at X, from the `estimate` at `clipped`, the nearest point in range."""
        logits = (X - self.center) @ self.coefficients + self.intercept
        outputs = self.outputs_logits * logits + (1 - self.outputs_logits) * softmax(ops, logits)
        distance = (
            ops.max(ops.abs(X - clipped) @ ops.abs(self.coefficients), axis=1, keepdims=True)
            / CONFIG.full_distance
        )
        return estimate + ops.minimum(self.weight * distance, 1) * (outputs - estimate)


def fit_linear_boundary(
    sample: Batch, scored_indices: np.ndarray, oof_probabilities: np.ndarray, outputs_logits: bool
) -> LinearBoundary | None:
    """Fit to host rows with one-hot targets, of which some have the model's out-of-fold probabilities.

    Return None if the boundaries are far from linear.
    """
    fractions, Y = sample.normalize_weights(), sample.Y.astype(float)
    if sample.X.shape[1] * Y.shape[1] > CONFIG.max_coefficient_count:
        return None
    # By its standard deviation, a rare feature would be barely penalized, and would dominate past its range.
    center, spans = fractions @ sample.X, np.ptp(sample.X, axis=0)
    design = np.column_stack([divide_or_zero(sample.X - center, spans / 4), np.ones(len(Y))])
    coefficients = _fit_logistic_regression(design, Y, len(Y) * fractions)
    model_loss, line_loss = (
        np.average(-np.log((P * Y[scored_indices]).sum(axis=1) + 1e-6), weights=fractions[scored_indices])
        for P in (oof_probabilities, softmax(np, design[scored_indices] @ coefficients))
    )
    # Akaike's correction: it was scored on its own rows.
    line_loss += design.shape[1] * (Y.shape[1] - 1) / len(Y)
    if (weight := np.clip(model_loss / line_loss, 0, 1) ** CONFIG.weight_power) < CONFIG.min_weight:
        return None
    return LinearBoundary(
        center,
        divide_or_zero(coefficients[:-1], spans[:, None] / 4),
        coefficients[-1],
        np.array([weight]),
        np.array([float(outputs_logits)]),
    )


def _fit_logistic_regression(design: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients, F×K. The search is in the basis that whitens the design, where it is fast."""
    from scipy.optimize import minimize  # slow to import, and regression does not need it

    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ (weights[:, None] * design))
    basis = eigenvectors / np.sqrt(eigenvalues + 10 * CONFIG.alpha)
    whitened, penalties, labels = (design @ basis).T, CONFIG.alpha * (basis**2).sum(axis=0), weights * Y.T

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        point = flat.reshape(len(labels), -1)
        P = softmax(np, point @ whitened, axis=0)
        loss = (penalties * point**2).sum() / 2 - np.vdot(labels, np.log(P))
        return loss, ((P * weights - labels) @ whitened.T + penalties * point).ravel()

    options = {"maxiter": CONFIG.max_iteration_count, "ftol": 1e-6}
    start = np.zeros(len(labels) * len(basis))
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(basis @ result.x.reshape(len(labels), -1).T)
