"""Train the kernel ELM on more rows than the exact solve takes, with its nodes at centers between rows.

An exact model of a small sample, the pilot, selects the distance, α and the precision.
`nystrom_problem.py` then solves on all the rows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Backend, require_repeatable_rounding
from elmx.core.hidden_layer import scale_table
from elmx.core.kernel_ridge import KernelSystem
from elmx.core.linalg import compute_principal_components, divide_or_zero
from elmx.core.memory_limits import require_memory
from elmx.core.nystrom import compute_kernel_rank
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.dataset import Dataset
from elmx.data.profile import DataProfile, ProfileOptions, get_sample_size, scan_dataset
from elmx.data.seeding import RandomStream, create_rng
from elmx.data.weighted_statistics import compute_variance
from elmx.initialization.learned_weights import learn_feature_weights
from elmx.initialization.random_layer import draw_centers
from elmx.training.kernel import KernelDetails, KernelTrainer
from elmx.training.nystrom_problem import NystromProblem, Standardization
from elmx.training.result import TrainingResult


@dataclass(frozen=True)
class NystromConfig:
    centers_per_sqrt_row: float = 64
    max_center_count: int = 20_000
    max_float64_center_count: int = 2000
    """A kernel of low rank needs no more, and float32 could not resolve its small eigenvalues."""
    max_low_rank_fraction: float = 0.6
    """Of the pilot's rows, which reproduce such a kernel to within the next."""
    min_pivot: float = 1e-6
    max_center_values: int = 2**24
    neighbor_count: int = 4096
    """The rows searched for a center's second row."""
    max_direction_count: int = 128
    """A radial kernel reduces more features to this many principal components."""
    max_reduction_cost: float = 1.2
    """Unless that multiplies the pilot's error by more than this."""
    whitening_exponent: float = 0.2
    """Each component is divided by its variance to this power, so that the first few do not dominate."""

    pilot_row_count: int = 1500
    gamma_factors: tuple[float, ...] = (0.5, 2, 8, 32)
    alpha_factor: float = 0.2
    """On the pilot's α, since having fewer centers than rows also regularizes."""


CONFIG = NystromConfig()


class _Pilot(NamedTuple):
    """The exact model of a small sample."""

    scaler: Scaler
    gamma: float
    alphas: np.ndarray
    errors: np.ndarray
    """Held out, as a fraction of each target's variance."""

    @property
    def mean_error(self) -> float:
        """The geometric mean, so that a noisy target does not decide alone."""
        return float(np.exp(np.log(self.errors + 1e-30).mean()))


@dataclass(frozen=True, kw_only=True)
class NystromKernelTrainer(KernelTrainer):
    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        center_count = _get_center_count(dataset, np.float32 if self._is_radial else np.float64)
        advice = "An ELM or an FWKELM needs far less."
        require_memory(backend, center_count, 2, f"The kernel of {center_count:,} centers", advice)
        return ProfileOptions(get_sample_size(dataset.feature_count), self.seed, with_moments=True)

    @require_repeatable_rounding()
    def train(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> TrainingResult[KernelDetails]:
        pilot, feature_weights = self._select_distance(backend, profile)
        scaler, dtype = pilot.scaler, np.float64 if self._has_low_rank(pilot, profile) else np.float32
        centers = self._draw_centers(backend, dataset, scaler, _get_center_count(dataset, dtype))
        scaled_centers = backend.to_numpy(scale_table(backend, scaler, centers))
        identity = Scaler.create_identity(scaled_centers.shape[1])
        layer = self._create_layer(identity, scaled_centers, pilot.gamma)

        sample = profile.sample
        offset = profile.targets.mean if self.fit_intercept else self._get_fixed_intercept(profile)
        scale = np.sqrt(sample.normalize_weights() @ (sample.Y - offset) ** 2)
        standardization = Standardization(
            scaler, offset, np.where(scale > 0, scale, 1), float(sample.weights.mean())
        )
        alphas = (
            CONFIG.alpha_factor * pilot.alphas if self.alpha is None else np.full(len(offset), self.alpha)
        )
        problem = NystromProblem(
            backend, dataset, profile, standardization, layer, scaled_centers, dtype, self.alpha is None
        )
        network, alphas, oof_predictions = problem.solve(alphas)
        details = KernelDetails(centers, alphas, pilot.gamma, feature_weights)
        return TrainingResult([network], oof_predictions if self.alpha is None else None, details)

    def _has_low_rank(self, pilot: _Pilot, profile: DataProfile) -> bool:
        if not self._is_radial:
            return True
        X = profile.sample.X[: CONFIG.pilot_row_count]
        rank = compute_kernel_rank(self._create_layer(pilot.scaler, X, pilot.gamma), X, CONFIG.min_pivot)
        return rank <= CONFIG.max_low_rank_fraction * len(X)

    def _draw_centers(self, backend: Backend, dataset: Dataset, scaler: Scaler, count: int) -> np.ndarray:
        X = scan_dataset(backend, dataset, ProfileOptions(2 * count, self.seed, with_extremes=False)).sample.X
        X = X[create_rng(self.seed, RandomStream.SHUFFLE).permutation(len(X))]
        U = backend.to_numpy(scale_table(backend, scaler, X))
        return draw_centers(X, U, min(count, max(len(X) // 2, 1)), self.seed, CONFIG.neighbor_count)

    def _select_distance(self, backend: Backend, profile: DataProfile) -> tuple[_Pilot, np.ndarray]:
        """Return the pilot with the best scaler and gamma, and the feature weights in that scaler."""
        sample, is_wide = profile.sample, profile.feature_count > CONFIG.max_direction_count
        scaler = self._fit_scaler(profile)
        is_default = isinstance(self.weighting, str) and self.weighting == "auto" and self.gamma is None
        if is_default and self._is_radial and not is_wide:
            feature_weights, nugget = learn_feature_weights(backend, scaler, sample), None
        else:
            feature_weights, nugget = self._compute_feature_weights(backend, scaler, sample)
        scaler = scaler.multiply(feature_weights)
        if self._is_radial:
            scaler = scaler.center_on(sample.X)
        if self.gamma or nugget is not None:  # the distance is then fully specified
            return self._fit_pilot(backend, scaler, self.gamma or 1.0, profile), feature_weights
        pilot = self._select_gamma(backend, scaler, profile)
        if self._is_radial and is_wide:
            reduced = self._select_gamma(backend, _reduce_features(scaler, sample, self.seed), profile)
            pilot = reduced if reduced.mean_error <= CONFIG.max_reduction_cost * pilot.mean_error else pilot
        return pilot, feature_weights

    def _select_gamma(self, backend: Backend, scaler: Scaler, profile: DataProfile) -> _Pilot:
        default_gamma = self._get_default_gamma(scaler, profile.sample)
        factors = CONFIG.gamma_factors if self._is_radial else [1]
        pilots = (self._fit_pilot(backend, scaler, factor * default_gamma, profile) for factor in factors)
        return min(pilots, key=lambda pilot: pilot.mean_error)

    def _fit_pilot(self, backend: Backend, scaler: Scaler, gamma: float, profile: DataProfile) -> _Pilot:
        sample = profile.sample.take(slice(CONFIG.pilot_row_count))
        system = KernelSystem(backend, self._create_layer(scaler, sample.X, gamma), sample, None)
        _, alphas, oof_predictions, _ = system.solve_with_selected_alpha(profile.is_grouped, self.seed)
        weights = sample.normalize_weights()
        errors, variances = weights @ (sample.Y - oof_predictions) ** 2, compute_variance(sample.Y, weights)
        return _Pilot(scaler, gamma, alphas, np.where(variances > 0, divide_or_zero(errors, variances), 1))


def _get_center_count(dataset: Dataset, dtype: Any) -> int:
    limit = CONFIG.max_center_count if dtype is np.float32 else CONFIG.max_float64_center_count
    count = int(CONFIG.centers_per_sqrt_row * dataset.row_count**0.5)
    return max(
        1, min(count, limit, dataset.row_count // 2, CONFIG.max_center_values // dataset.feature_count)
    )


def _reduce_features(scaler: Scaler, sample: Batch, seed: int) -> Scaler:
    U = scaler.transform(sample.X)
    directions, variances = compute_principal_components(
        (U - U.mean(axis=0)).T, CONFIG.max_direction_count, np.random.default_rng(seed)
    )
    return scaler.project(directions.T * variances**-CONFIG.whitening_exponent) if len(variances) else scaler
