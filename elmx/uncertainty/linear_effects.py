"""Continue each feature's effect past its training range, if that effect is a line.

An additive ridge model gives each feature the effect  slope · x + curve(x),  where the curve is made of a few
cosines of the feature's rank, and is orthogonal to the line. For each target, let

    curvature = (the curve's variance, beyond what noise explains) / (the line's variance).

A slope is kept as far as it is significant, the curvature is small, and the effect still has that slope at
the edge of the range. So a curved effect levels off, and a feature that does not matter moves nothing. A kept
slope is followed for one more range, and without limit if the line is exact: if even the noise leaves no room
for curvature.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.core.linalg import divide_or_zero
from elmx.core.sample_ridge import SampleRidge
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_variance, standardize


@dataclass(frozen=True)
class LinearEffectConfig:
    max_feature_count: int = 64
    """Those that correlate most with the targets, which bounds the solve."""
    cosine_count: int = 3
    alpha_per_row: float = 0.05
    """It suppresses the large, cancelling slopes of nearly collinear features. 0.02 costs 0.003 of skill."""
    exact_alpha_per_row: float = 1e-6
    min_squared_t: float = 10.0
    """A slope is shrunk by this over its squared t statistic, and so is zero below it."""
    max_curvature: float = 0.25
    """At which the slope falls to zero. x² on [0, 1] has 0.06, and exp(−x) on [0, 5] has 0.5."""
    exact_curvature_scale: float = 0.016
    """A line is exact up to a quarter of this curvature, with noise counted in."""
    edge_fraction: float = 0.25
    min_edge_ratio: float = 0.2
    """Of the slope at the edge to the mean slope. A few cosines leave this much of a flat edge."""


CONFIG = LinearEffectConfig()


class LinearEffects(NamedTuple):
    """The slopes are p×q, in the features' own units."""

    spans: np.ndarray
    """Of the guard's box."""
    lower_slopes: np.ndarray
    """Up to one span below the range, and the next above it."""
    upper_slopes: np.ndarray
    far_slopes: np.ndarray
    """Beyond that."""

    def extend(self, ops: Any, estimate: Operand, X: Operand, clipped: Operand) -> Operand:
        """Return the prediction at X, from the `estimate` at `clipped`, the nearest point in range."""
        excess = X - clipped
        below = ops.maximum(ops.minimum(excess, 0), -self.spans)
        above = ops.minimum(ops.maximum(excess, 0), self.spans)
        near_change = below @ self.lower_slopes + above @ self.upper_slopes
        return estimate + near_change + (excess - below - above) @ self.far_slopes

    def interpolate(self, other: "LinearEffects", fractions: np.ndarray) -> "LinearEffects":
        """Move each feature's slopes that fraction of the way to those of `other`, and take its spans."""
        pairs = zip(self[1:], other[1:], strict=True)
        return LinearEffects(other.spans, *(old + fractions[:, None] * (new - old) for old, new in pairs))


class _AdditiveFit(NamedTuple):
    """Each array ends in features × targets. Variances are relative to that of the feature's line."""

    slopes: np.ndarray
    curves: np.ndarray
    """The coefficient of each cosine."""
    slope_noise: np.ndarray
    curvature: np.ndarray
    curvature_noise: np.ndarray

    @classmethod
    def solve(cls, ridge: SampleRidge, is_curved: np.ndarray, alpha_per_row: float) -> "_AdditiveFit":
        batch = ridge.leave_one_out.batch
        alpha = np.full(batch.Y.shape[1], alpha_per_row * batch.row_count)
        errors = batch.Y - ridge.leave_one_out.predict_holdout(alpha)
        noise = np.minimum(batch.normalize_weights() @ errors**2, 1)
        has_term = np.array([np.ones_like(is_curved), *[is_curved] * CONFIG.cosine_count])
        coefficients, variances = np.zeros((2, *has_term.shape, len(alpha)))
        # The factor undoes the shrinkage of a feature that is uncorrelated with the others.
        coefficients[has_term] = (1 + alpha_per_row) * ridge.decomposition.solve(alpha)
        variances[has_term] = noise * ridge.decomposition.compute_node_sensitivity(alpha)
        relative = np.array([coefficients**2, variances]) / (coefficients[0] ** 2 + 1e-200)
        return cls(coefficients[0], coefficients[1:], relative[1, 0], *relative[:, 1:].sum(axis=1))

    def compute_exactness(self) -> np.ndarray:
        """Return 1 for a line that the noise leaves no room to curve, down to 0."""
        possible_curvature = np.maximum(self.curvature, (1 + CONFIG.cosine_count) * self.slope_noise)
        return np.clip(1.25 - possible_curvature / CONFIG.exact_curvature_scale, 0, 1)

    def compute_kept_fractions(self, cosine_edge_slopes: np.ndarray) -> np.ndarray:
        """Return the fraction of each slope to keep past one edge, given the cosines' slopes there (k×p)."""
        curvature = np.maximum(self.curvature - 2 * self.curvature_noise, 0)
        curves = self.curves * divide_or_zero(curvature, self.curvature)
        edge_slopes = self.slopes + np.einsum("kp,kpq->pq", cosine_edge_slopes, curves)
        by_edge = np.interp(divide_or_zero(edge_slopes, self.slopes), [CONFIG.min_edge_ratio, 1], [0, 1])
        by_significance = np.maximum(1 - CONFIG.min_squared_t * self.slope_noise, 0)
        return np.asarray(by_edge * by_significance * np.maximum(1 - curvature / CONFIG.max_curvature, 0))


def fit_linear_effects(sample: Batch) -> LinearEffects:
    """Fit to host rows. The spans are those of the sample, until a guard's box replaces them."""
    fractions = sample.normalize_weights()
    Z, Y = standardize(sample.X, fractions), standardize(sample.Y, fractions)
    strength = np.abs(Z.T @ (fractions[:, None] * Y)).max(axis=1)
    selected = np.argsort(-strength, kind="stable")[: CONFIG.max_feature_count]
    Z = np.asfortranarray(Z[:, selected])
    ranks = np.array([_compute_mid_ranks(column) for column in Z.T]).T
    cosines = _create_cosines(Z, ranks, fractions)
    ridge, is_curved = _fit_additive_model(Z, cosines, Y, fractions)
    damped = _AdditiveFit.solve(ridge, is_curved, CONFIG.alpha_per_row)
    exact = _AdditiveFit.solve(ridge, is_curved, CONFIG.exact_alpha_per_row)
    exactness, correlations = exact.compute_exactness(), Z.T @ (fractions[:, None] * Z)

    slopes = np.zeros((3, sample.X.shape[1], Y.shape[1]))
    slopes[:, selected] = far_slopes = exactness * exact.slopes
    # The damped slopes of what the exact lines leave, which with correlated features is spread over them.
    gram = correlations + CONFIG.alpha_per_row * np.eye(len(selected))
    remainders = damped.slopes - (1 + CONFIG.alpha_per_row) * np.linalg.solve(gram, correlations @ far_slopes)
    for side, ranks_from_edge in enumerate((ranks, 1 - ranks)):
        kept = damped.compute_kept_fractions(_fit_edge_slopes(Z, cosines, ranks_from_edge))
        slopes[side, selected] += _shrink_jointly(remainders, (1 - exactness) * kept, gram)
    feature_std, target_std = (compute_variance(each, fractions) ** 0.5 for each in (sample.X, sample.Y))
    slopes *= target_std / np.where(feature_std > 0, feature_std, np.inf)[:, None]
    return LinearEffects(np.ptp(sample.X, axis=0), *slopes)


def _fit_additive_model(
    Z: np.ndarray, cosines: np.ndarray, Y: np.ndarray, fractions: np.ndarray
) -> tuple[SampleRidge, np.ndarray]:
    """Return the fit, and which features have curves: those whose cosines explain the lines' residuals.

    A needless curve could take over the effect of another feature, as that of a date would take the season's.
    """
    weights, is_curved = len(Z) * fractions, np.full(Z.shape[1], False)
    ridge, alpha = SampleRidge.fit(Z, Y, weights, None), np.array([[CONFIG.exact_alpha_per_row * len(Z)]])
    for _ in range(2):
        residuals = standardize(ridge.leave_one_out.compute_residuals(alpha)[:, 0], fractions)
        squared_t = len(Z) * ((cosines.transpose(0, 2, 1) @ (fractions[:, None] * residuals)) ** 2).sum(
            axis=0
        )
        if not (is_added := (squared_t > CONFIG.min_squared_t).any(axis=1) & ~is_curved).any():
            break
        is_curved |= is_added
        ridge = SampleRidge.fit(np.hstack([Z, *cosines[:, :, is_curved]]), Y, weights, None)
    return ridge, is_curved


def _fit_edge_slopes(Z: np.ndarray, cosines: np.ndarray, ranks_from_edge: np.ndarray) -> np.ndarray:
    """Return the least-squares slope of each cosine, k×p, over the rows near one edge."""
    is_near = ranks_from_edge < CONFIG.edge_fraction
    centered = is_near * (Z - (is_near * Z).sum(axis=0) / np.maximum(is_near.sum(axis=0), 1))
    return np.asarray((cosines * centered).sum(axis=1) / ((centered**2).sum(axis=0) + 1e-6))


def _shrink_jointly(slopes: np.ndarray, factors: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return about factors · slopes. Correlated features compensate, so slopes that cancelled still do."""
    penalties = (1 / (factors.T + 1e-12) - 1) / np.linalg.inv(gram).diagonal()  # q×p
    pairs = zip(penalties, (gram @ slopes).T, strict=True)
    return np.column_stack([np.linalg.solve(gram + np.diag(penalty), moments) for penalty, moments in pairs])


def _create_cosines(Z: np.ndarray, ranks: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return k×m×p columns that are orthonormal, and orthogonal to 1 and z, within each feature."""
    basis = [np.ones_like(Z), Z]
    for frequency in range(1, CONFIG.cosine_count + 1):
        column = np.cos(np.pi * frequency * ranks, dtype=np.float32).astype(float)
        for earlier in basis:
            column -= earlier * (fractions @ (earlier * column))
        norms = np.sqrt(fractions @ column**2)
        basis.append(column / np.where(norms > 1e-6, norms, np.inf))  # a feature may have few values
    return np.array(basis[2:])


def _compute_mid_ranks(column: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[codes] / len(column))
