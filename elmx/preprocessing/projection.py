"""Reduce thousands of numeric features to a few, before any layer or guard sees them.

For X (n×p, dense or sparse) the new features are

    [X[:, selected], X · weights],

where `weights` holds a ridge regression of each target on all of X, and X's leading principal directions. So
the model contains a linear one, can bend it, and still sees the features with strong nonlinear effects.

With p near or above n, a ridge fit is far too good on its own rows. So a training row gets the prediction
of a fit without its fold. Everything is a product with X, so a sparse matrix stays sparse.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, get_array_backend, to_dense
from elmx.core.linalg import (
    ConjugateGradients,
    compress_targets,
    compute_principal_components,
    divide_or_zero,
)
from elmx.data.batch import Batch
from elmx.data.folds import split_by_fold
from elmx.data.weighted_statistics import standardize


@dataclass(frozen=True)
class ProjectionConfig:
    max_selected_count: int = 48
    max_component_count: int = 24
    min_rows_per_component: int = 8
    """As many components as rows would reveal the rows."""
    relative_alphas: tuple[float, ...] = tuple(np.logspace(-3, 2, 11))
    """Times the mean squared norm of a scaled row."""
    searched_target_count: int = 3
    max_iteration_count: int = 60
    tolerance: float = 1e-5
    """Of the squared residual of the normal equations, against its first value."""


CONFIG = ProjectionConfig()


class FeatureProjection(NamedTuple):
    selected: np.ndarray
    weights: np.ndarray
    """p×k."""
    feature_scales: np.ndarray
    """The spread of each of the p features, by which `weights` are attributed to them."""

    @property
    def feature_count(self) -> int:
        return len(self.selected) + self.weights.shape[1]

    def apply(self, X: Any) -> Array:
        """Return the dense features, on the device of X."""
        backend = get_array_backend(X)
        with backend.scope(X):
            selected = to_dense(X[:, backend.asarray(self.selected)])
            return backend.xp.concatenate([selected, X @ backend.asarray(self.weights)], axis=1)

    def compute_shares(self) -> np.ndarray:
        """Return the fraction of each new feature that comes from each original one, (selected + k)×p."""
        squares = (self.weights.T * self.feature_scales) ** 2
        is_source = self.selected[:, None] == np.arange(len(self.weights))
        return np.vstack([is_source, divide_or_zero(squares, squares.sum(axis=1, keepdims=True))])


def fit_projection(batch: Batch, seed: int) -> tuple[FeatureProjection, np.ndarray]:
    """Return the projection of host rows with weights and folds, and their cross-fitted features."""
    weights = batch.weights / batch.weights.mean()
    Z, offset, scales = _scale_features(batch.X, weights)
    Y = standardize(batch.Y, weights / weights.sum())
    training_weights = [weights * (batch.folds != fold) for fold in split_by_fold(batch.folds)]
    is_held_out = [batch.folds == fold for fold in split_by_fold(batch.folds)]

    alpha = _select_alpha(Z, Y, weights, training_weights[0])
    slopes, intercepts = _solve_ridge(Z, Y, np.array([weights, *training_weights]), np.array([alpha]))
    oof_predictions = np.zeros(Y.shape)
    for index, mask in enumerate(is_held_out, start=1):
        oof_predictions[mask] = (Z @ slopes[:, index])[mask] + intercepts[index]

    component_count = min(
        CONFIG.max_component_count, max(batch.row_count // CONFIG.min_rows_per_component, 1)
    )
    directions, _ = compute_principal_components(Z.T, component_count, np.random.default_rng(seed))
    projection = FeatureProjection(
        _screen_features(Z, Y, Y - oof_predictions, weights),
        np.hstack([slopes[:, 0], directions.T]) * divide_or_zero(np.ones(len(scales)), scales)[:, None],
        scales,
    )
    features = np.asarray(projection.apply(batch.X))
    linear = slice(len(projection.selected), len(projection.selected) + Y.shape[1])
    features[:, linear] = oof_predictions - intercepts[0] + offset @ projection.weights[:, : Y.shape[1]]
    return projection, features


def _scale_features(X: Any, weights: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return Z = (X − offset) / scales, and those two. A sparse Z has no offset; a dense one is float32.

    A scale is a standard deviation per nonzero value, so that a rare flag is not inflated.
    """
    X, total_weight = X.astype(np.float64), weights.sum()
    mean, nonzero_weight = weights @ X / total_weight, weights @ (X != 0)
    is_sparse = hasattr(X, "tocsr")
    offset = np.zeros(X.shape[1]) if is_sparse else mean
    X = X if is_sparse else X - offset
    squares = weights @ (X * X) - total_weight * (mean - offset) ** 2
    varies = squares > 1e-14 * total_weight * mean**2  # else it is rounding
    scales = np.sqrt(divide_or_zero(squares * varies, nonzero_weight))
    Z = X * divide_or_zero(np.ones(len(scales)), scales)
    return Z.tocsr() if is_sparse else Z.astype(np.float32), offset, scales


def _select_alpha(Z: Any, Y: np.ndarray, weights: np.ndarray, training_weights: np.ndarray) -> float:
    """Return the α of least error on the rows that have no training weight."""
    Y = compress_targets(Y, weights / weights.sum(), CONFIG.searched_target_count)
    alphas = np.array(CONFIG.relative_alphas) * ((weights @ (Z * Z)).sum() / weights.sum() or 1)
    slopes, intercepts = _solve_ridge(Z, Y, training_weights[None], alphas)
    predictions = (Z @ slopes.reshape(len(slopes), -1)).reshape(len(Y), *intercepts.shape) + intercepts
    errors = (weights - training_weights) @ ((predictions - Y[:, None]) ** 2).sum(axis=2)
    return float(alphas[errors.argmin()])


def _solve_ridge(
    Z: Any, Y: np.ndarray, weights: np.ndarray, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve F ridge problems side by side, and return their slopes (p×F×q) and intercepts (F×q).

    `weights` is F×n or 1×n, and `alphas` has F values or one.
    """
    shape = max(len(weights), len(alphas)), Y.shape[1]
    row_weights = np.broadcast_to(weights.T[..., None], (len(Y), *shape)).reshape(len(Y), -1)
    penalties = np.broadcast_to(alphas[:, None], shape).ravel()
    targets, total_weights = np.tile(Y, shape[0]), row_weights.sum(axis=0)

    def compute_means(values: np.ndarray) -> np.ndarray:
        return divide_or_zero((row_weights * values).sum(axis=0), total_weights)

    def multiply_transposed(values: np.ndarray) -> np.ndarray:
        return Z.T @ (row_weights * (values - compute_means(values))).astype(Z.dtype, copy=False)

    def multiply(slopes: np.ndarray) -> np.ndarray:
        return Z @ slopes.astype(Z.dtype, copy=False)

    diagonal = (weights.max(axis=0) @ (Z * Z))[:, None] + penalties
    solver = ConjugateGradients(
        np.zeros(diagonal.shape), multiply_transposed(targets), lambda r: r / diagonal
    )
    max_norm = CONFIG.tolerance * solver.residual_norm
    for _ in range(CONFIG.max_iteration_count):
        if (solver.residual_norm <= max_norm).all():
            break
        solver.advance(multiply_transposed(multiply(solver.direction)) + penalties * solver.direction)
    intercepts = compute_means(targets - multiply(solver.solution))
    return solver.solution.reshape(-1, *shape), intercepts.reshape(shape)


def _screen_features(Z: Any, Y: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the features with a trend, a curvature or an effect on the errors' size, beyond chance.

    Features that are selected by chance would make every later held-out error too small.
    """
    fractions, squares = weights / weights.sum(), Z * Z
    sizes = np.linalg.norm(residuals, axis=1, keepdims=True)
    tests = (Z, Y), (Z, sizes), (squares, residuals), (squares, sizes)
    scores = np.hstack(
        [_compute_squared_scores(table, values - fractions @ values, weights) for table, values in tests]
    )
    best = scores.max(axis=1)
    strongest = np.argsort(-best, kind="stable")[: CONFIG.max_selected_count]
    return np.sort(strongest[best[strongest] > 2 * np.log(scores.size)])


def _compute_squared_scores(table: Any, centered: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (Σ t)² / Σ t², p×k, for the terms t = weight · (feature − its mean) · centered value."""
    mean, terms = (weights @ table / weights.sum())[:, None], weights[:, None] * centered
    variances = (
        (table * table).T @ terms**2 - 2 * mean * (table.T @ terms**2) + mean**2 * (terms**2).sum(axis=0)
    )
    return divide_or_zero((table.T @ terms) ** 2, np.maximum(variances, 0))
