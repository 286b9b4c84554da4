"""Select for each target between itself, its square root and its logarithm.

One small smooth network is fitted to all three at once. They are compared by their errors on held-out rows,
in the target's own units.
"""

from dataclasses import dataclass

import numpy as np

from elmx.backends import Backend
from elmx.core.scaler import fit_linear_scaler_unless_outliers
from elmx.core.target_transform import PowerTransform
from elmx.data.batch import Batch
from elmx.data.folds import Split
from elmx.data.profile import DataProfile
from elmx.data.weighted_statistics import compute_variance, standardize
from elmx.stacking import gaussian_process_learner
from elmx.stacking.base_learner import BaseLearner, get_scored_indices, select_splits, take_training_sample
from elmx.stacking.gaussian_process_learner import fit_initial_scales, suits_gaussian_process
from elmx.stacking.ridge_learners import RidgeLearners

_POWERS = np.array([1.0, 0.5, 0.0])


@dataclass(frozen=True)
class PowerSelectionConfig:
    min_skewness: float = 0.5
    """Neither transform helps a public table whose target is less skewed."""
    min_standard_errors: float = 1.0
    """By which a transform must lower the squared error."""
    min_standard_errors_if_sampled: float = 3.0
    """In a larger table the noise that a transform evens out averages away, while its bias remains."""
    min_relative_gain: float = 0.15
    """Times the square of R². With little noise, a transform mostly makes up for the smallness of this
    network, which boosting would do anyway."""
    min_log_gain: float = 0.3
    """Inverting a logarithm magnifies errors on novel rows, so it must clearly be the target's own scale."""
    center_count: int = 100
    min_error_ratio: float = 4.0
    """A Gaussian process with half the RMSE of the best transform marks a smooth simulation."""


CONFIG = PowerSelectionConfig()


def select_powers(backend: Backend, profile: DataProfile) -> np.ndarray:
    """Return the power of each target's transform, q."""
    sample, weights = profile.sample, profile.sample.normalize_weights()
    powers = np.ones(sample.Y.shape[1])
    skewness = weights @ standardize(sample.Y, weights) ** 3
    candidates = np.flatnonzero((profile.targets.minimum >= 0) & (skewness > CONFIG.min_skewness))
    if len(candidates) == 0:
        return powers

    sample = sample._replace(Y=sample.Y[:, candidates])
    splits = select_splits(sample, is_grouped=profile.is_grouped)
    scored = sample.take(get_scored_indices(*splits))
    squared_errors = _compute_oof_errors(backend, sample, splits, profile) ** 2
    best = _find_best_powers(squared_errors, scored, profile)

    max_target_count = gaussian_process_learner.CONFIG.max_separate_targets
    if suits_gaussian_process(sample) and np.count_nonzero(best) <= max_target_count:
        # A simulation that a Gaussian process follows closely may be much less smooth as a logarithm.
        U = fit_linear_scaler_unless_outliers(profile).transform(sample.X)
        for target in np.flatnonzero(best):
            _, error = fit_initial_scales(
                sample._replace(X=U, Y=sample.Y[:, [target]] - weights @ sample.Y[:, target])
            )
            best[target] *= (
                CONFIG.min_error_ratio * error
                > scored.normalize_weights() @ squared_errors[:, best[target], target]
            )
    powers[candidates] = _POWERS[best]
    return powers


def _find_best_powers(squared_errors: np.ndarray, scored: Batch, profile: DataProfile) -> np.ndarray:
    """Return for each target the index of the power that gains most, among large and significant gains."""
    weights, gains = scored.normalize_weights(), squared_errors[:, :1] - squared_errors
    mean_gains = np.tensordot(weights, gains, 1)
    deviations = weights[:, None, None] * (gains - mean_gains)
    if profile.is_grouped:  # only whole folds are independent
        deviations = np.array(
            [deviations[scored.folds == fold].sum(axis=0) for fold in np.unique(scored.folds)]
        )
    standard_errors = np.sqrt((deviations**2).sum(axis=0))

    untransformed_error = weights @ squared_errors[:, 0]
    r_squared = np.maximum(
        1 - untransformed_error / np.maximum(compute_variance(scored.Y, weights), 1e-300), 0
    )
    min_fractions = np.maximum(
        CONFIG.min_relative_gain * r_squared**2, CONFIG.min_log_gain * (_POWERS == 0)[:, None]
    )
    count = CONFIG.min_standard_errors if profile.is_complete else CONFIG.min_standard_errors_if_sampled
    min_gains = np.maximum(count * standard_errors, min_fractions * untransformed_error)
    return np.asarray(np.where(mean_gains > min_gains, mean_gains, 0).argmax(axis=0))


def _compute_oof_errors(
    backend: Backend, sample: Batch, splits: list[Split], profile: DataProfile
) -> np.ndarray:
    """Return the errors in the targets' own units: scored rows × powers × targets."""
    target_count, scaler = sample.Y.shape[1], fit_linear_scaler_unless_outliers(profile)
    Y = np.tile(sample.Y, len(_POWERS))
    transform = PowerTransform.fit(Y, np.repeat(_POWERS, target_count))
    sample = sample._replace(Y=transform.apply(np, Y))

    def fit_fold(split: Split) -> BaseLearner:
        training = take_training_sample(sample, split)
        validation = sample.take(get_scored_indices(split))
        # The sample is shuffled.
        learners = RidgeLearners(backend, training, validation, refits=False, seed=0)
        return learners.fit_smooth(scaler, CONFIG.center_count)

    outputs = BaseLearner.concatenate([fit_fold(split) for split in splits]).oof_outputs
    outputs = np.clip(outputs, sample.Y.min(axis=0), sample.Y.max(axis=0))
    scored = get_scored_indices(*splits)
    correction = transform.fit_bias_correction(sample.take(scored), outputs).bias_correction
    return (Y[scored] - correction * transform.invert(np, outputs)).reshape(-1, len(_POWERS), target_count)
