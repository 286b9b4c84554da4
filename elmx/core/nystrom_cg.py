"""Kernel ridge regression on L centers and any number of rows, by preconditioned conjugate gradients.

With H the n×L kernel between the rows and the centers, and K the L×L kernel of the centers, it solves

    (HᵀWH + αK) β = HᵀWY.

The centers are spread as the rows are, so HᵀWH ≈ r·K², where r is the rows' total weight over L (Rudi,
Carratino and Rosasco, 2017). With s = α / 2r, the system is then close to r(K + sI)², and one Cholesky factor
of K + cs·I preconditions it. Each iteration is one pass over the rows, and H is never stored.

Where K has high rank, r·K² understates HᵀWH in its weak directions. With c = 1 the first iterations are spent
on those. A larger c solves the strong directions first, and does not change the solution.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from elmx.backends import Array, Backend, HiddenProducts
from elmx.core.hidden_layer import HiddenLayer, compute_features
from elmx.core.linalg import ConjugateGradients
from elmx.core.precision import create_overflow_error

_SHIFT_GROWTH, _MAX_FACTORIZATION_ATTEMPTS = 10, 8
_MIN_RELATIVE_SHIFT = 1e-10  # of the trace; below it, r·K² no longer approximates HᵀWH in the weak directions

type GradientPass = Callable[[np.ndarray, bool], np.ndarray]
"""From β (L×q) to HᵀWR above a row of Σ W R², where R = Hβ − Y, or Hβ if the second argument is false."""


class NystromSolver:
    """The system of a layer whose nodes are a kernel at `centers` (L×p), with H and K in `dtype`.

    `shift_factor` is c.
    """

    def __init__(
        self,
        backend: Backend,
        layer: HiddenLayer,
        centers: np.ndarray,
        alpha: float,
        total_weight: float,
        dtype: Any,
        shift_factor: float = 1.0,
    ) -> None:
        self._backend, self._dtype = backend, dtype
        weight_per_center = total_weight / layer.node_count
        kernel = _compute_center_kernel(backend, layer, centers, dtype)
        # Eigenvalues below the rounding of K cannot be resolved, which sets a least α.
        rounding = max(float(np.finfo(dtype).eps), _MIN_RELATIVE_SHIFT) * float(kernel.trace())
        shift = max(alpha / (2 * weight_per_center), rounding)
        self._lower, self._factor_shift = self._factorize(kernel, shift_factor * shift, layer)
        self._shift = self._factor_shift / shift_factor
        self.alpha = 2 * weight_per_center * self._shift

    def iterate(self, run_pass: GradientPass, start: np.ndarray) -> Iterator[np.ndarray]:
        """Yield β after each pass, without end."""
        residual = -run_pass(start, True)[:-1] - self._multiply_penalty(start)
        solver = ConjugateGradients(start, residual, self._precondition)
        while True:
            sums, penalty = run_pass(solver.direction, False), self._multiply_penalty(solver.direction)
            # From the product, rounding could leave almost no curvature, and so cause a huge step.
            solver.advance(sums[:-1] + penalty, sums[-1] + np.abs((solver.direction * penalty).sum(axis=0)))
            yield solver.solution

    def _factorize(self, kernel: Array, shift: float, layer: HiddenLayer) -> tuple[Array, float]:
        for _ in range(_MAX_FACTORIZATION_ATTEMPTS):
            if (lower := self._backend.cholesky(self._backend.add_diagonal(kernel, shift))) is not None:
                return lower, shift
            shift *= _SHIFT_GROWTH
        raise create_overflow_error(layer)

    def _multiply_penalty(self, vectors: np.ndarray) -> np.ndarray:
        """Return α(K + s/2)V. The added s/2 completes the square r(K + sI)², and outweighs K's rounding."""
        backend, lower = self._backend, self._lower
        rows = backend.asarray(vectors.T, self._dtype)
        product = backend.to_numpy(backend.matmul(backend.matmul(rows, lower), lower.T)).T
        return self.alpha * (product - (self._factor_shift - self._shift / 2) * vectors)

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        """Return (K + cs·I)⁻² · residual, up to a factor."""
        backend = self._backend
        vectors = backend.asarray(self._factor_shift * residual, self._dtype)
        for transposed in (False, True, False, True):
            vectors = backend.solve_triangular(self._lower, vectors, transposed)
        return backend.to_numpy(vectors).astype(np.float64)


def _compute_center_kernel(backend: Backend, layer: HiddenLayer, centers: np.ndarray, dtype: Any) -> Array:
    constants, (scaler, weights) = layer.to_backend(backend, dtype)
    features = compute_features(backend, constants, scaler, backend.asarray(centers))
    return HiddenProducts(backend, constants.activation.formula).evaluate(weights, features)
