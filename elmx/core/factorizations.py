"""The two factorizations of the Gram matrix G = HᵀH that ridge regression is solved by.

A Cholesky factor of G + αI is the fastest way to the solution for one α. An eigendecomposition of G costs
about ten times as much, and gives the solution for every α by a division.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from elmx.backends import Array, Backend, get_host_backend, to_host
from elmx.core.hidden_layer import HiddenLayer
from elmx.core.network import Network
from elmx.core.precision import EPSILON, POLICY
from elmx.core.sufficient_statistics import SufficientStatistics

_TRACE_PROBE_COUNT = 6  # estimates a trace within a factor of two, for which the policy leaves a margin
_TINY = float(np.finfo(float).tiny)


class CholeskyFactor(NamedTuple):
    """A lower triangular C with CCᵀ = G + αI."""

    backend: Backend
    lower: Array
    node_sensitivity: np.ndarray = np.empty(0)
    """Noisy terms, one for each node, whose sum estimates Σ s / (s + α)² over the eigenvalues s of G."""

    def solve(self, right_hand_side: Array) -> Array:
        forward = self.backend.solve_triangular(self.lower, right_hand_side)
        return self.backend.solve_triangular(self.lower, forward, transposed=True)

    def prepare_solves(self) -> Callable[[Array], Array]:
        """Return `solve`, for many calls. On a GPU a triangular solve is serial, and a product is not."""
        backend = self.backend
        if not backend.on_gpu:
            return self.solve
        inverse = backend.solve_triangular(self.lower, backend.xp.eye(len(self.lower)))
        return lambda right_hand_side: backend.matmul(inverse.T, backend.matmul(inverse, right_hand_side))


def factorize_gram(
    backend: Backend, gram: Array, alpha: float, precision: str = "auto"
) -> CholeskyFactor | None:
    """Return the factor, or None if rounding in `gram` would dominate the weakest direction of the sum."""
    if (lower := backend.cholesky(backend.add_diagonal(gram, alpha))) is None:
        return None
    # For M = (G + αI)⁻¹ and random signs z, zᵀMz estimates trace(M), and (Mz)² the diagonal of M².
    signs = draw_probe_signs(gram.shape[0])
    solved = backend.to_numpy(CholeskyFactor(backend, lower).solve(backend.asarray(signs)))
    squares = np.vecdot(solved, solved) / _TRACE_PROBE_COUNT
    if not is_solve_accurate(float(gram.trace()), squares.max(), precision):
        return None
    return CholeskyFactor(backend, lower, np.vecdot(solved, signs) / _TRACE_PROBE_COUNT - squares * alpha)


def is_solve_accurate(trace: Any, max_probe_square: Any, precision: str = "auto") -> Any:
    """Return whether ε · trace(G) · ‖M‖ is within the policy, from the largest diagonal element of M²."""
    return EPSILON * trace * max_probe_square**0.5 < POLICY.max_cholesky_error[precision == "float64"]


def solve_damped(statistics: SufficientStatistics, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return β and the diagonal of (G + αI)⁻¹, for host statistics whose products were summed in float32."""
    gram = statistics.gram_matrix
    penalized = get_host_backend().add_diagonal(gram, alpha + POLICY.float32_gram_damping * gram.diagonal())
    inverse_factor, _ = dtrtri(np.linalg.cholesky(penalized), lower=True)
    return inverse_factor.T @ (inverse_factor @ statistics.cross_product), (inverse_factor**2).sum(axis=0)


@lru_cache(maxsize=8)
def draw_probe_signs(size: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, _TRACE_PROBE_COUNT))


class CenteringOffsets(NamedTuple):
    """The point (H, Y) that every solution passes through, and the totals of the rows about it."""

    nodes: np.ndarray
    targets: np.ndarray
    target_sum_of_squares: np.ndarray
    total_weight: float
    effective_row_count: float
    fits_intercept: bool
    """Whether the point is the means."""


class GramEigendecomposition(NamedTuple):
    """The normal equations in their eigenbasis.

    V (L×k) is such that VᵀGV = diag(eigenvalues), and the penalty is ‖c‖² for β = Vc. Then

        β(α) = V · cross_product / (eigenvalues + α),   where cross_product = VᵀHᵀY (k×q).
    """

    backend: Backend
    eigenvalues: np.ndarray
    eigenvectors: Array
    """V, on the backend."""
    cross_product: np.ndarray
    offsets: CenteringOffsets

    def compute_coefficients(self, alphas: np.ndarray) -> np.ndarray:
        """Return the solutions c, k×A×q, for A×1 or A×q values of α."""
        return self.cross_product[:, None] / (self.eigenvalues[:, None, None] + alphas + _TINY)

    def to_node_basis(self, coefficients: np.ndarray) -> np.ndarray:
        """Return V · coefficients."""
        return self.backend.to_numpy(
            self.backend.matmul(self.eigenvectors, self.backend.asarray(coefficients))
        )

    def to_eigenbasis(self, vectors: np.ndarray) -> np.ndarray:
        """Return Vᵀ · vectors."""
        return self.backend.to_numpy(self.backend.matmul(self.eigenvectors.T, self.backend.asarray(vectors)))

    def solve(self, alpha: np.ndarray) -> np.ndarray:
        """Return β, L×q, with one α for each target."""
        return self.to_node_basis(self.compute_coefficients(alpha[None])[:, 0])

    def solve_network(self, layer: HiddenLayer, alpha: np.ndarray) -> Network:
        return Network.from_centered(layer, self.solve(alpha), self.offsets.nodes, self.offsets.targets)

    def compute_node_sensitivity(self, alpha: np.ndarray) -> np.ndarray:
        """Return the diagonal of MGM, where M inverts the penalized G: L×q, for one α per target."""
        eigenvalues = self.eigenvalues[:, None]
        factors = eigenvalues / np.maximum((eigenvalues + alpha) ** 2, _TINY)
        return self._replace(eigenvectors=self.eigenvectors * self.eigenvectors).to_node_basis(factors)

    def is_resolved(self, alpha: np.ndarray | float, precision: str = "auto") -> np.ndarray:
        """Return whether each α is well above the error of `eigh`: ε times the largest eigenvalue."""
        max_error = POLICY.max_eigh_error[precision == "float64"]
        return EPSILON * self.eigenvalues.max() <= max_error * (self.eigenvalues.min() + np.asarray(alpha))

    def drop_null_space(self) -> "GramEigendecomposition":
        """Remove the directions that rounding in G hides, so that even α = 0 has a finite solution."""
        is_kept = self.eigenvalues > POLICY.min_relative_eigenvalue * self.eigenvalues.max()
        return self._replace(
            eigenvalues=self.eigenvalues * is_kept, cross_product=self.cross_product * is_kept[:, None]
        )


def decompose_gram(
    backend: Backend,
    statistics: SufficientStatistics,
    fixed_intercept: np.ndarray | None = None,
    prior_scales: np.ndarray | None = None,
) -> GramEigendecomposition:
    """Decompose statistics that are on `backend`: products by `eigh`, and QR factors by an SVD.

    With L `prior_scales`, the penalty is α‖β / prior_scales‖².
    """
    centered = statistics.center_for_intercept(fixed_intercept)
    matrix = centered.gram_matrix
    scales = None if prior_scales is None else backend.asarray(prior_scales)
    if centered.is_qr_factor:
        left, singular_values, right = backend.svd(matrix if scales is None else matrix * scales)
        eigenvalues, eigenvectors = singular_values**2, right.T
    else:
        eigenvalues, eigenvectors = backend.eigh(
            matrix if scales is None else scales[:, None] * matrix * scales
        )
    eigenvectors = eigenvectors if scales is None else scales[:, None] * eigenvectors
    if centered.is_qr_factor:
        cross_product = singular_values[:, None] * backend.matmul(left.T, centered.cross_product)
    else:
        cross_product = backend.matmul(eigenvectors.T, centered.cross_product)

    offsets = CenteringOffsets(
        to_host(centered.node_mean),
        to_host(centered.target_mean),
        to_host(centered.target_sum_of_squares),
        centered.total_weight,
        centered.effective_row_count,
        fits_intercept=fixed_intercept is None,
    )
    nonnegative = np.maximum(backend.to_numpy(eigenvalues), 0)  # rounding can leave one just below zero
    return GramEigendecomposition(
        backend, nonnegative, eigenvectors, backend.to_numpy(cross_product), offsets
    )
