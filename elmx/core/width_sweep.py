"""The held-out error of each of W widths and A values of α, from work that they share.

A narrower layer is the leading part of the widest one, so its normal equations are a leading block, and so is
its Cholesky factor: one pass, and one factorization for each α, serve all widths. The validation rows enter
through their own statistics, as ‖y − Hβ‖² = yᵀy − 2βᵀHᵀy + βᵀHᵀHβ.
"""

from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, select_solver_backend
from elmx.core.alpha_selection import HoldoutEvaluator
from elmx.core.factorizations import GramEigendecomposition, decompose_gram, factorize_gram
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch

_LEAVE_ONE_OUT_BLOCK_SIZE = 4096  # bounds the memory


class WidthSweep(NamedTuple):
    """Both methods return mean squared errors, W×A×2×q: of the held-out rows, then of the training rows.

    They are infinite where α is too small to solve.
    """

    node_counts: np.ndarray
    alphas: np.ndarray

    def compute_validation_errors(
        self,
        backend: Backend,
        training: SufficientStatistics,
        validation: SufficientStatistics,
        fixed_intercept: np.ndarray | None,
    ) -> np.ndarray:
        solver = select_solver_backend(backend, self.node_counts.max())
        training = training.to_backend(solver).center_for_intercept(fixed_intercept)
        validation = validation.to_backend(solver).recenter(training.node_mean, training.target_mean)
        solve = self._solve_by_pinv if training.is_qr_factor else self._solve_by_cholesky

        def compute_errors(alpha: float) -> np.ndarray:
            if (output_weights := solve(solver, training, float(alpha))) is None:
                return np.full((len(self.node_counts), 2, training.cross_product.shape[1]), np.inf)
            return np.stack(
                [self._compute_mse(solver, rows, output_weights) for rows in (validation, training)], axis=1
            )

        return np.stack(backend.map(compute_errors, list(self.alphas)), axis=1)

    def compute_leave_one_out_errors(
        self,
        backend: Backend,
        layer: HiddenLayer,
        batch: Batch,
        statistics: SufficientStatistics,
        fixed_intercept: np.ndarray | None,
    ) -> np.ndarray:
        """`statistics` are those of `batch`."""
        solver = select_solver_backend(backend, layer.node_count)
        decompositions = [
            decompose_gram(solver, statistics.to_backend(solver).select_nodes(slice(count)), fixed_intercept)
            for count in self.node_counts
        ]
        sse = np.zeros((len(self.node_counts), len(self.alphas), batch.Y.shape[1]))
        for start in range(0, batch.row_count, _LEAVE_ONE_OUT_BLOCK_SIZE):
            block = batch.to_host(slice(start, start + _LEAVE_ONE_OUT_BLOCK_SIZE))
            H = compute_hidden_activations(backend, layer, block.X, solver)
            for index, decomposition in enumerate(decompositions):
                evaluator = HoldoutEvaluator.from_activations(
                    decomposition, H[:, : self.node_counts[index]], block
                )
                sse[index] += evaluator.compute_holdout_errors(self.alphas)
        is_resolved = np.array(
            [statistics.is_qr_factor | each.is_resolved(self.alphas) for each in decompositions]
        )
        training_sse = np.array([self._compute_training_sse(each) for each in decompositions])
        errors = np.stack([sse, training_sse], axis=2) / statistics.total_weight
        return np.where(is_resolved[..., None, None], errors, np.inf)

    def _compute_training_sse(self, decomposition: GramEigendecomposition) -> np.ndarray:
        """Return ‖y − Hβ‖², A×q, from the eigenbasis, where HᵀH is diagonal."""
        coefficients = decomposition.compute_coefficients(self.alphas[:, None])
        products = decomposition.eigenvalues[:, None, None] * coefficients
        change = (coefficients * (products - 2 * decomposition.cross_product[:, None])).sum(axis=0)
        return np.maximum(decomposition.offsets.target_sum_of_squares + change, 0)

    def _solve_by_cholesky(
        self, backend: Backend, training: SufficientStatistics, alpha: float
    ) -> Array | None:
        """Return the output weights of each width, padded with zeros and side by side: L×(W·q)."""
        if (factor := factorize_gram(backend, training.gram_matrix, alpha)) is None:
            return None
        node_count = training.gram_matrix.shape[1]
        is_leading = backend.asarray(np.arange(node_count)[:, None, None] < self.node_counts[:, None])
        forward = backend.solve_triangular(factor.lower, training.cross_product)[:, None] * is_leading
        return backend.solve_triangular(factor.lower, forward.reshape(node_count, -1), transposed=True)

    def _solve_by_pinv(self, backend: Backend, training: SufficientStatistics, alpha: float) -> Array:
        """Return the same by a pseudo-inverse for each width, with the penalty as extra rows."""
        xp, factor, columns = backend.xp, training.gram_matrix, []
        for count in self.node_counts:
            augmented = xp.concatenate([factor[:, :count], alpha**0.5 * xp.eye(count)])
            inverse = backend.pinv(augmented, row_count=training.effective_row_count)[:, : factor.shape[0]]
            padding = (0, factor.shape[1] - count), (0, 0)
            columns.append(xp.pad(backend.matmul(inverse, training.cross_product), padding))
        return xp.concatenate(columns, axis=1)

    def _compute_mse(
        self, backend: Backend, statistics: SufficientStatistics, output_weights: Array
    ) -> np.ndarray:
        xp, width_count = backend.xp, len(self.node_counts)
        cross_product = xp.tile(statistics.cross_product, (1, width_count))
        product = backend.matmul(statistics.gram_matrix, output_weights)
        change = xp.sum(
            (product if statistics.is_qr_factor else output_weights) * (product - 2 * cross_product), axis=0
        )
        total = backend.to_numpy(statistics.target_sum_of_squares)
        return (
            np.maximum(total + backend.to_numpy(change).reshape(width_count, -1), 0) / statistics.total_weight
        )
