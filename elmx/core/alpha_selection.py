"""Select the penalty α for each target, by held-out errors that all come from one eigendecomposition.

A training row with residual r and leverage h has the residual r / (1 − h) in the fit without it. If the row
has the weight w, and the scores s (k values) in the eigenbasis, then

    h = w · (Σ s² / (eigenvalues + α) + 1 / total weight),

where the last term is the intercept's. So leave-one-out needs the rows, and is used where they are few.
Generalized cross-validation (GCV) gives every row the mean leverage, so it needs only the statistics. That
hides the large errors at isolated rows, so its choice is checked by leave-one-out on a sample. Rows that are
not independent are held out by folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch
from elmx.data.folds import split_by_fold

_MAX_RESIDUAL_VALUES = 2**22  # held at once, so that many targets do not multiply the memory by every α


@dataclass(frozen=True)
class AlphaConfig:
    relative_grid: tuple[float, ...] = tuple(np.logspace(-9, 3, 25))
    """Times the mean eigenvalue. The smallest is the smallest that `eigh` resolves."""
    max_mean_leverage: float = 0.7
    min_residual_dof: float = 25
    """An α must meet one of these two. Nearer to interpolation, chance dominates GCV and leave-one-out."""
    max_gcv_bias: float = 0.02
    """The fraction by which GCV may underestimate the squared error. Less is within the sample's noise."""


CONFIG = AlphaConfig()


class HoldoutEvaluator(NamedTuple):
    """Host rows in the eigenbasis of a fit, which gives their held-out errors for any α.

    In its methods, `alphas` is A×1 or A×q unless stated.
    """

    decomposition: GramEigendecomposition
    batch: Batch
    scores: Array
    """m×k, on the decomposition's backend."""
    squared_scores: Array | None
    """Set if the rows are among the training rows."""
    indices: np.ndarray | slice = slice(None)
    """Of these rows in the sample that they come from."""

    @classmethod
    def from_activations(
        cls, decomposition: GramEigendecomposition, H: Array, batch: Batch, is_in_training: bool = True
    ) -> "HoldoutEvaluator":
        backend = decomposition.backend
        scores = backend.matmul(H - backend.asarray(decomposition.offsets.nodes), decomposition.eigenvectors)
        return cls(decomposition, batch.fill_weights(), scores, scores * scores if is_in_training else None)

    def compute_residuals(self, alphas: np.ndarray) -> np.ndarray:
        """Return the residuals of the fit itself, m×A×q."""
        fitted = self.multiply_scores(self.decomposition.compute_coefficients(alphas))
        return (self.batch.Y - self.decomposition.offsets.targets)[:, None] - fitted

    def compute_leverage(self, alphas: np.ndarray) -> np.ndarray:
        """Return the weight of each row's own target in its fitted value: m×A×1 or m×A×q."""
        if self.squared_scores is None:
            return np.zeros((1, 1, 1))
        offsets = self.decomposition.offsets
        inverse = 1 / (self.decomposition.eigenvalues[:, None, None] + alphas)
        per_weight = self._replace(scores=self.squared_scores).multiply_scores(inverse)
        per_weight = per_weight + offsets.fits_intercept / offsets.total_weight
        return np.minimum(per_weight * self.batch.weights[:, None, None], 1 - 1e-12)

    def compute_holdout_residuals(self, alphas: np.ndarray) -> np.ndarray:
        return self.compute_residuals(alphas) / (1 - self.compute_leverage(alphas))

    def compute_holdout_errors(self, alphas: np.ndarray) -> np.ndarray:
        """Return the weighted sum of squared held-out residuals, A×q, for a vector of A values."""
        squares = (self.compute_holdout_residuals(chunk) ** 2 for chunk in self.split_alphas(alphas))
        return np.concatenate([np.tensordot(self.batch.weights, chunk, 1) for chunk in squares])

    def predict_holdout(self, alpha: np.ndarray) -> np.ndarray:
        """Return the held-out predictions, m×q, for a vector with one α per target."""
        return self.batch.Y - self.compute_holdout_residuals(alpha[None])[:, 0]

    def split_alphas(self, alphas: np.ndarray) -> list[np.ndarray]:
        """Return a vector of α as columns, each short enough for its residuals to fit in memory."""
        chunk_count = min(len(alphas), 1 + len(alphas) * self.batch.Y.size // _MAX_RESIDUAL_VALUES)
        return np.array_split(alphas[:, None], chunk_count)

    def multiply_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return scores @ coefficients on the host. Only the first axis of `coefficients` is summed."""
        backend = self.decomposition.backend
        product = backend.matmul(self.scores, backend.asarray(coefficients.reshape(len(coefficients), -1)))
        return backend.to_numpy(product).reshape(-1, *coefficients.shape[1:])


def create_fold_evaluators(
    backend: Backend, H: np.ndarray, batch: Batch, fixed_intercept: np.ndarray | None = None
) -> list[HoldoutEvaluator]:
    """Return an evaluator of each fold of a sample under the fit to the others, from its activations H."""
    evaluators = []
    for training, validation in split_by_fold(batch.folds).values():
        statistics = SufficientStatistics.from_activations(
            H[training], batch.Y[training], batch.weights[training]
        )
        decomposition = decompose_gram(backend, statistics.to_backend(backend), fixed_intercept)
        evaluator = HoldoutEvaluator.from_activations(
            decomposition, backend.asarray(H[validation]), batch.take(validation), is_in_training=False
        )
        evaluators.append(evaluator._replace(indices=validation))
    return evaluators


def predict_out_of_fold(
    evaluators: Sequence[HoldoutEvaluator], alpha: np.ndarray, row_count: int
) -> np.ndarray:
    """Return the held-out predictions for a sample, m×q, with NaN in the rows that no evaluator holds."""
    predictions = np.full((row_count, evaluators[0].batch.Y.shape[1]), np.nan)
    for evaluator in evaluators:
        predictions[evaluator.indices] = evaluator.predict_holdout(alpha)
    return predictions


def select_alpha_by_gcv(decomposition: GramEigendecomposition) -> np.ndarray:
    alphas = list_stable_alphas(decomposition, decomposition.offsets.effective_row_count)
    return alphas[compute_gcv_errors(decomposition, alphas).argmin(axis=0)]


def select_alpha_by_leave_one_out(evaluator: HoldoutEvaluator) -> np.ndarray:
    """`evaluator` holds all the training rows."""
    alphas = list_stable_alphas(evaluator.decomposition, evaluator.batch.row_count)
    return alphas[evaluator.compute_holdout_errors(alphas).argmin(axis=0)]


def select_alpha_by_folds(
    decomposition: GramEigendecomposition, evaluators: Sequence[HoldoutEvaluator]
) -> np.ndarray:
    """Each evaluator holds one fold's rows, under the fit to the other folds."""
    alphas = _list_alphas(decomposition)
    errors = np.sum([evaluator.compute_holdout_errors(alphas) for evaluator in evaluators], axis=0)
    return alphas[errors.argmin(axis=0)]


def select_alpha_by_checked_gcv(evaluator: HoldoutEvaluator) -> np.ndarray:
    """Return GCV's choice for each target, unless a sample shows that GCV underestimates its error."""
    decomposition = evaluator.decomposition
    row_count = evaluator.decomposition.offsets.effective_row_count

    def compute_error_ratio(alphas: np.ndarray) -> np.ndarray:
        """Return the sample's leave-one-out error over its GCV error."""
        squares = evaluator.batch.weights[:, None, None] * evaluator.compute_residuals(alphas) ** 2
        leave_one_out = (squares / (1 - evaluator.compute_leverage(alphas)) ** 2).sum(axis=0)
        mean_leverage = _compute_mean_leverage(decomposition, alphas.ravel(), row_count).reshape(alphas.shape)
        gcv = squares.sum(axis=0) / (1 - mean_leverage) ** 2
        return np.divide(leave_one_out, gcv, out=np.ones_like(gcv), where=gcv > 0)

    selected = select_alpha_by_gcv(decomposition)
    is_biased = compute_error_ratio(selected[None])[0] > 1 + CONFIG.max_gcv_bias
    if not is_biased.any():
        return selected
    alphas = list_stable_alphas(decomposition, row_count)
    ratios = np.concatenate([compute_error_ratio(chunk) for chunk in evaluator.split_alphas(alphas)])
    return np.where(
        is_biased, alphas[(compute_gcv_errors(decomposition, alphas) * ratios).argmin(axis=0)], selected
    )


def compute_gcv_errors(decomposition: GramEigendecomposition, alphas: np.ndarray) -> np.ndarray:
    """Return the SSE over (1 − mean leverage)², A×q, for a vector of A values."""
    offsets, shifted = decomposition.offsets, decomposition.eigenvalues[:, None] + alphas
    explained = ((shifted + alphas) / shifted**2).T @ decomposition.cross_product**2
    mean_leverage = _compute_mean_leverage(decomposition, alphas, offsets.effective_row_count)
    one_minus_leverage = np.maximum(1 - mean_leverage, 1e-12)
    return np.maximum(offsets.target_sum_of_squares - explained, 0) / one_minus_leverage[:, None] ** 2


def _list_alphas(decomposition: GramEigendecomposition) -> np.ndarray:
    mean_eigenvalue = decomposition.eigenvalues.sum() / len(decomposition.offsets.nodes)
    return (mean_eigenvalue or 1.0) * np.array(CONFIG.relative_grid)


def list_stable_alphas(decomposition: GramEigendecomposition, row_count: float) -> np.ndarray:
    alphas = _list_alphas(decomposition)
    max_leverage = max(CONFIG.max_mean_leverage, 1 - CONFIG.min_residual_dof / row_count)
    is_stable = _compute_mean_leverage(decomposition, alphas, row_count) <= max_leverage
    return alphas[is_stable | (alphas == alphas[-1])]


def _compute_mean_leverage(
    decomposition: GramEigendecomposition, alphas: np.ndarray, row_count: float
) -> np.ndarray:
    """Return the degrees of freedom, Σ s / (s + α), per row."""
    eigenvalues = decomposition.eigenvalues[:, None]
    return (
        (eigenvalues / (eigenvalues + alphas)).sum(axis=0) + decomposition.offsets.fits_intercept
    ) / row_count
