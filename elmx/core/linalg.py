"""Linear algebra on the host, for matrices whose size does not grow with the dataset."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from elmx.data.weighted_statistics import standardize

_FLOAT32_GRAM_ROUNDING = 5e-6  # relative to the diagonal
_MIN_RELATIVE_VARIANCE = 1e-4  # of a principal component, against the leading one
_SUBSPACE_ITERATIONS = 2


def to_float32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def invert_penalized_gram(gram: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    """Return (gram + diag(penalties))⁻¹ in float64, with enough added to outweigh float32's rounding."""
    return np.linalg.inv(gram + np.diag(penalties + _FLOAT32_GRAM_ROUNDING * gram.diagonal().astype(float)))


def compute_principal_components(
    table: np.ndarray, max_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_count` principal directions (k×d) of a centered d×n table, and their variances.

    Randomized subspace iteration keeps the cost linear in d.
    """
    if table.shape[0] <= max_count:
        basis = np.eye(table.shape[0], dtype=np.float32)
    else:
        basis = rng.standard_normal((table.shape[0], max_count), dtype=np.float32)
        for _ in range(_SUBSPACE_ITERATIONS):
            basis = np.linalg.qr(table @ (table.T @ basis)).Q
    scores = basis.T @ table
    variances, rotation = np.linalg.eigh((scores @ scores.T).astype(float) / table.shape[1])
    kept = np.flatnonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1])[::-1]
    return (basis @ rotation[:, kept]).T, variances[kept]


def compress_targets(Y: np.ndarray, weights: np.ndarray, max_count: int = 10) -> np.ndarray:
    """Return the targets (m×q) that vary, standardized, or their leading principal components if many do."""
    Z = standardize(Y, weights)
    Z = Z[:, Z.any(axis=0)] if Z.any() else Z[:, :1]
    if Z.shape[1] <= max_count:
        return Z
    directions, variances = compute_principal_components(
        Z.T * np.sqrt(len(Z) * weights), max_count, np.random.default_rng(0)
    )
    return Z @ directions.T / np.sqrt(variances[0])


class ForwardSelection(NamedTuple):
    """k selected columns of a least-squares problem."""

    order: np.ndarray
    upper_factor: np.ndarray
    """R, k×k: the Cholesky factor of their Gram matrix."""
    coefficients: np.ndarray
    """R⁻ᵀ times their cross product, k×q. The squares of row i are the SSE reductions of step i."""


def select_forward(
    gram: np.ndarray, cross_product: np.ndarray, max_count: int, min_pivot: float, min_gain: float
) -> ForwardSelection:
    """Select columns greedily by the SSE that each removes (orthogonal least squares).

    This is a Cholesky factorization of `gram` (M×M) that pivots on the reduction in error. After each step,
    `pivots` holds what is left of each column's squared norm, and `cross_product` (M×q) of its product with
    the targets, so selecting a column next would remove ‖cross_product‖² / pivot. A pivot counts as at least
    `min_pivot`. The search stops when no column removes more than `min_gain`.
    """
    factor = np.zeros((max_count, len(gram)))
    coefficients = np.zeros((max_count, cross_product.shape[1]))
    order, pivots = list[int](), gram.diagonal().copy()
    for step in range(max_count):
        np.maximum(pivots, min_pivot, out=pivots)
        gains = np.vecdot(cross_product, cross_product) / pivots
        best = int(gains.argmax())
        if gains[best] <= min_gain:
            break
        root = pivots[best] ** 0.5
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / root
        factor[step, best], coefficients[step] = root, cross_product[best] / root
        cross_product = cross_product - factor[step, :, None] * coefficients[step]
        pivots -= factor[step] ** 2
        pivots[best] = np.inf
        order.append(best)
    return ForwardSelection(np.array(order, int), factor[: len(order), order], coefficients[: len(order)])


class ConjugateGradients:
    """Preconditioned conjugate gradients for Ax = b, with the columns of x solved side by side.

    The caller computes each product with A, and decides when to stop:

        solver = ConjugateGradients(x, b - A @ x, precondition)
        while ...:
            solver.advance(A @ solver.direction)

    Attributes
    ----------
    solution : ndarray of shape (d, q)
    direction : ndarray of shape (d, q)
        Of the next step.
    residual_norm : ndarray of shape (q,)
        rᵀM⁻¹r, for the residual r and the preconditioner M.
    """

    def __init__(
        self, solution: np.ndarray, residual: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self.solution, self._residual, self._precondition = solution, residual, precondition
        self.direction = precondition(residual)
        self.residual_norm = (residual * self.direction).sum(axis=0)

    def advance(self, product: np.ndarray, curvature: np.ndarray | None = None) -> np.ndarray:
        """Take a step, given A · direction, and return its length.

        `curvature` is directionᵀ · A · direction, if the caller has a more accurate value.
        """
        curvature = (self.direction * product).sum(axis=0) if curvature is None else curvature
        step = divide_or_zero(self.residual_norm, np.maximum(curvature, 0))  # rounding can make it negative
        self.solution = self.solution + step * self.direction
        self._residual = self._residual - step * product
        preconditioned = self._precondition(self._residual)
        previous_norm = self.residual_norm
        self.residual_norm = (self._residual * preconditioned).sum(axis=0)
        self.direction = preconditioned + divide_or_zero(self.residual_norm, previous_norm) * self.direction
        return step


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return zero where the denominator is zero, as it is for a column that is already solved."""
    return np.divide(
        numerator, denominator, out=np.zeros(numerator.shape, numerator.dtype), where=denominator != 0
    )
