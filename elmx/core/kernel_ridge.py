"""Exact kernel ridge regression: (K + αI)β = Y − intercept, with K n×n and β n×q.

Rows are weighted by multiplying K on both sides, and Y on one, by the square roots of their weights. Fitting
an intercept is the same as centering K on both sides. With K = QΛQᵀ, the fit is ridge regression on the
features Q√Λ, so α and the leverage sketch are found as for any other layer.
"""

from typing import NamedTuple

import numpy as np

from elmx.backends import Backend
from elmx.core.alpha_selection import (
    HoldoutEvaluator,
    create_fold_evaluators,
    predict_out_of_fold,
    select_alpha_by_folds,
    select_alpha_by_leave_one_out,
)
from elmx.core.factorizations import CenteringOffsets, GramEigendecomposition, factorize_gram
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations
from elmx.core.leverage import (
    SKETCH_SIZE,
    LeverageEstimate,
    LeverageSketch,
    compute_sample_outputs,
    compute_sketch_coefficients,
)
from elmx.core.network import Network
from elmx.core.precision import POLICY
from elmx.data.batch import Batch


class KernelSolution(NamedTuple):
    network: Network
    alpha: np.ndarray
    oof_predictions: np.ndarray | None = None
    """Each row's prediction by a fit without it, if α was selected."""
    leverage: LeverageEstimate | None = None


class KernelSystem:
    """The equations of a layer with a node on each row of a weighted host sample."""

    def __init__(
        self, backend: Backend, layer: HiddenLayer, sample: Batch, fixed_intercept: np.ndarray | None
    ) -> None:
        self._backend = backend
        self._layer = layer
        self._sample = sample
        self._fixed_intercept = fixed_intercept
        self._weights = sample.weights / sample.weights.sum()
        self._sqrt_weights = np.sqrt(sample.weights)[:, None]
        kernel = compute_hidden_activations(backend, layer, sample.X)
        node_offset, target_offset = np.zeros(sample.row_count), fixed_intercept
        if target_offset is None:
            node_offset = backend.to_numpy(backend.matmul(backend.asarray(self._weights), kernel))
            target_offset = self._weights @ sample.Y
            kernel -= backend.asarray(node_offset)
            kernel -= backend.asarray((node_offset - node_offset @ self._weights)[:, None])
        kernel *= backend.asarray(self._sqrt_weights)
        kernel *= backend.asarray(self._sqrt_weights.T)
        self._kernel, self._targets = kernel, self._sqrt_weights * (sample.Y - target_offset)
        self._offsets = CenteringOffsets(
            node_offset,
            target_offset,
            (self._targets**2).sum(axis=0),
            sample.weights.sum(),
            sample.row_count,
            fits_intercept=fixed_intercept is None,
        )

    def solve(self, alpha: float) -> KernelSolution:
        backend, alphas = self._backend, np.full(self._targets.shape[1], alpha)
        if alpha and (factor := factorize_gram(backend, self._kernel, alpha)):
            dual_weights = backend.to_numpy(factor.solve(backend.asarray(self._targets)))
        else:
            dual_weights = self._decompose().solve(alphas)
        return KernelSolution(self._create_network(dual_weights, self._offsets.targets), alphas)

    def solve_with_selected_alpha(self, by_folds: bool, seed: int) -> KernelSolution:
        """Select each target's α by holding out single rows, or whole folds."""
        backend, sample, dual = self._backend, self._sample, self._decompose()
        norms = np.sqrt(dual.eigenvalues)
        primal = dual._replace(cross_product=dual.cross_product * norms[:, None])
        scores = dual.eigenvectors * backend.asarray(norms) / backend.asarray(self._sqrt_weights)
        if by_folds:
            features = np.ascontiguousarray(backend.to_numpy(scores)[:, norms > 0])
            evaluators = create_fold_evaluators(backend, features, sample, self._fixed_intercept)
            alpha = select_alpha_by_folds(primal, evaluators)
        else:
            evaluators = [HoldoutEvaluator(primal, sample, scores, scores * scores)]
            alpha = select_alpha_by_leave_one_out(evaluators[0])

        sample_outputs = compute_sample_outputs(evaluators, alpha, None, seed, sample.row_count)
        return KernelSolution(
            self._create_network(dual.solve(alpha), self._offsets.targets),
            alpha,
            predict_out_of_fold(evaluators, alpha, sample.row_count),
            LeverageEstimate([self._create_leverage_sketch(primal, alpha, seed)], sample_outputs),
        )

    def _decompose(self) -> GramEigendecomposition:
        backend = self._backend
        eigenvalues, eigenvectors = backend.eigh(self._kernel)
        cross_product = backend.to_numpy(backend.matmul(eigenvectors.T, backend.asarray(self._targets)))
        nonnegative = np.maximum(backend.to_numpy(eigenvalues), 0)
        return GramEigendecomposition(
            backend, nonnegative, eigenvectors, cross_product, self._offsets
        ).drop_null_space()

    def _create_leverage_sketch(
        self, primal: GramEigendecomposition, alpha: np.ndarray, seed: int
    ) -> LeverageSketch:
        """A weight on a feature is 1 / √Λ times as large on the kernel's eigenvector."""
        coefficients = compute_sketch_coefficients(primal, alpha, None, seed)
        is_resolved = primal.eigenvalues > POLICY.min_sketched_eigenvalue * primal.eigenvalues.max()
        coefficients /= np.sqrt(np.where(is_resolved, primal.eigenvalues, np.inf))[:, None]
        _, weights, intercept = self._create_network(
            primal.to_node_basis(coefficients), np.zeros(SKETCH_SIZE)
        )
        return LeverageSketch(weights, intercept)

    def _create_network(self, dual_weights: np.ndarray, target_offset: np.ndarray) -> Network:
        """Convert a solution of the weighted, centered system to output weights of the plain nodes."""
        output_weights = self._sqrt_weights * dual_weights
        if self._offsets.fits_intercept:
            output_weights -= self._weights[:, None] * output_weights.sum(axis=0)
        return Network.from_centered(self._layer, output_weights, self._offsets.nodes, target_offset)
