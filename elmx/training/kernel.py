"""Train the exact kernel ELM: one node on each training row, with the kernel matrix as the penalty.

`core/kernel_ridge.py` solves it, or `core/gaussian_process.py` if its length scales are fitted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend
from elmx.core.activations import POWER_NAMES, RBF_ACTIVATIONS
from elmx.core.gaussian_process import fit_length_scales, solve_gaussian_process
from elmx.core.hidden_layer import HiddenLayer, create_dense_layer, create_rbf_layer
from elmx.core.kernel_ridge import KernelSolution, KernelSystem
from elmx.core.memory_limits import require_memory
from elmx.core.scaler import Scaler, compute_target_origin, fit_linear_scaler_unless_outliers, fit_scaler
from elmx.data.batch import Batch
from elmx.data.dataset import Dataset
from elmx.data.folds import split_by_fold
from elmx.data.profile import DataProfile, ProfileOptions
from elmx.data.weighted_statistics import compute_variance
from elmx.initialization.learned_weights import learn_feature_weights
from elmx.training.result import TrainingResult

MAX_EXACT_ROW_COUNT = 20_000
MAX_DECOMPOSED_ROW_COUNT = 5000
"""Where α is selected, by an eigendecomposition that costs thirty times a Cholesky factorization."""
KERNELS = (*RBF_ACTIVATIONS, "linear", "poly")


class KernelDetails(NamedTuple):
    centers: np.ndarray
    alpha: np.ndarray
    gamma: float
    feature_weights: np.ndarray


@dataclass(frozen=True, kw_only=True)
class KernelTrainer:
    """`gamma` and `alpha` are selected if they are None, and `scaling` if it is "auto"."""

    kernel: str
    degree: int
    gamma: float | None
    alpha: float | None
    weighting: str | np.ndarray | None
    scaling: str | None
    fit_intercept: bool
    seed: int

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        advice = "An FWKELM fits the same kind of model in far less."
        require_memory(backend, dataset.row_count, 5, f"The kernel of {dataset.row_count:,} rows", advice)
        return ProfileOptions(dataset.row_count, self.seed, with_moments=True)

    def train(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> TrainingResult[KernelDetails]:
        sample, scaler = profile.sample, self._fit_scaler(profile)
        feature_weights, nugget = self._compute_feature_weights(backend, scaler, sample)
        scaler = scaler.multiply(feature_weights)
        scaler = scaler.center_on(sample.X) if self._is_radial else scaler
        gamma = self.gamma or (self._get_default_gamma(scaler, sample) if nugget is None else 1.0)
        layer = self._create_layer(scaler, sample.X, gamma)
        network, alpha, oof_predictions, leverage = self._solve(backend, layer, profile, nugget)
        return TrainingResult(
            [network], oof_predictions, KernelDetails(sample.X, alpha, gamma, feature_weights), leverage
        )

    @property
    def max_exact_row_count(self) -> int:
        selects_alpha = self.alpha is None and not self._fits_length_scales
        return MAX_DECOMPOSED_ROW_COUNT if selects_alpha else MAX_EXACT_ROW_COUNT

    @property
    def _is_radial(self) -> bool:
        return self.kernel in RBF_ACTIVATIONS

    @property
    def _fits_length_scales(self) -> bool:
        return isinstance(self.weighting, str) and self.weighting == "fitted"

    def _fit_scaler(self, profile: DataProfile) -> Scaler:
        if self.scaling != "auto":
            return fit_scaler(self.scaling, profile)
        if self._is_radial and not self._fits_length_scales:
            return fit_scaler("robust", profile)
        return fit_linear_scaler_unless_outliers(profile)

    def _compute_feature_weights(
        self, backend: Backend, scaler: Scaler, sample: Batch
    ) -> tuple[np.ndarray, float | None]:
        """Return a factor for each scaled feature and, if they are fitted by likelihood, the nugget."""
        if self._fits_length_scales:
            return fit_length_scales(
                sample._replace(X=scaler.transform(sample.X)), self.kernel, nugget=self.alpha
            )
        if isinstance(self.weighting, np.ndarray):
            return self.weighting, None
        if self.weighting == "learned":
            return learn_feature_weights(backend, scaler, sample), None
        return np.ones(sample.X.shape[1]), None

    def _get_default_gamma(self, scaler: Scaler, sample: Batch) -> float:
        if self.kernel == "linear":
            return 1.0
        U, weights = scaler.transform(sample.X), sample.normalize_weights()
        mean_squares = 2 * compute_variance(U, weights) if self._is_radial else weights @ U**2
        return 1 / float(mean_squares.sum() or 1)

    def _create_layer(self, scaler: Scaler, centers: np.ndarray, gamma: float) -> HiddenLayer:
        """Return the node k(u, c) for each unscaled center c."""
        U = scaler.transform(centers)
        if self._is_radial:
            return create_rbf_layer(scaler, U, gamma, self.kernel)
        if self.kernel == "linear":
            return create_dense_layer(scaler, gamma * U.T, np.zeros(len(U)), "identity")
        return create_dense_layer(scaler, gamma * U.T, np.ones(len(U)), POWER_NAMES[self.degree - 1])

    def _get_fixed_intercept(self, profile: DataProfile) -> np.ndarray:
        return compute_target_origin("robust" if self.scaling == "auto" else self.scaling, profile)

    def _solve(
        self, backend: Backend, layer: HiddenLayer, profile: DataProfile, nugget: float | None
    ) -> KernelSolution:
        if nugget is not None and self.alpha is None and self.fit_intercept:
            return _solve_with_nugget(backend, layer, profile, nugget)
        fixed_intercept = None if self.fit_intercept else self._get_fixed_intercept(profile)
        system = KernelSystem(backend, layer, profile.sample, fixed_intercept)
        if self.alpha is None:
            return system.solve_with_selected_alpha(profile.is_grouped, self.seed)
        return system.solve(self.alpha)


def _solve_with_nugget(
    backend: Backend, layer: HiddenLayer, profile: DataProfile, nugget: float
) -> KernelSolution:
    sample = profile.sample
    fit, oof_predictions = solve_gaussian_process(backend, layer, sample, nugget), None
    if len(splits := split_by_fold(sample.folds)) > 1:
        index_sets = [split.validation for split in splits.values()] if profile.is_grouped else None
        oof_predictions = sample.Y.copy()
        order = slice(None) if index_sets is None else np.concatenate(index_sets)
        oof_predictions[order] -= fit.compute_holdout_residuals(backend, index_sets, sample.X.shape[1] + 1)
    return KernelSolution(fit.network, np.full(sample.Y.shape[1], fit.nugget), oof_predictions)
