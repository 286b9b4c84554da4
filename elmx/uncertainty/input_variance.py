"""The variance that a row's own inputs add to its error: imputed values, and values past the training range.

With each feature's effect and scaled deviation z (see `sensitivity`),

    imputed variance = Σ over imputed j of  effectⱼ · (1 + zⱼ²),
    remote variance  = Σ growthⱼ · excessⱼ² + ½ u (1 − model weight)² (Var y + (prediction − mean)²),

where excess is the scaled distance past the range, and u ≤ 1 grows with what exact lines leave of Var y.
Growth is the effect that no exact line accounts for, and at least the fraction 1 − R² of the effect, since
whatever the model leaves unexplained can bend a line.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from elmx.backends import Operand
from elmx.core.linalg import divide_or_zero
from elmx.data.batch import Batch
from elmx.data.cell_status import CellStatus, has_status
from elmx.data.weighted_statistics import compute_variance
from elmx.uncertainty.extrapolation import GuardOutput
from elmx.uncertainty.sensitivity import FeatureSensitivity

_MAX_EXCESS = 1e50  # so that its square stays finite


@dataclass(frozen=True)
class InputVarianceConfig:
    imputed_margin: float = 1.3
    """For the effect's own error, since few rows or categories estimate it. Saved models depend on it."""
    min_growth: float = 0.05
    """Of the effect. Even one that is a line in range may bend outside it."""
    remainder_margin: float = 4.0
    """On the variance that exact lines leave, which is larger where the rows are sparse."""
    fallback_variance_fraction: float = 0.5
    """For a row at which the model has no weight. Saved models depend on it."""


CONFIG = InputVarianceConfig()


class AddedVariance(NamedTuple):
    """Each is m×q, or broadcasts to that."""

    independent: Any = 0.0
    imputed: Any = 0.0
    """The error scale may have learned this too, if training had such cells."""
    remote: Any = 0.0
    """It does not pass through the curve of a target transform, which would multiply it without bound."""


class VarianceModel(Protocol):
    def compute(
        self, ops: Any, X: Operand, output: GuardOutput | None, status: Operand | None
    ) -> AddedVariance:
        """`output` is None for a model with no guard, and `status` if no cell is imputed."""


class InputVariance(NamedTuple):
    medians: np.ndarray
    scales: np.ndarray
    effects: np.ndarray
    """p×q, as is the next."""
    growth: np.ndarray
    target_mean: np.ndarray
    target_variance: np.ndarray
    nonlinear_fraction: np.ndarray | float = 1.0
    """u, for each target."""

    def compute(
        self, ops: Any, X: Operand, output: GuardOutput | None, status: Operand | None
    ) -> AddedVariance:
        remote: Any = 0.0
        if output is not None:
            excess = ops.minimum(ops.abs(X - output.clipped) * self.scales, _MAX_EXCESS)
            spread = self.target_variance + ops.square(output.prediction - self.target_mean)
            fraction = CONFIG.fallback_variance_fraction * ops.square(1 - output.model_weight)
            remote = ops.square(excess) @ self.growth + fraction * self.nonlinear_fraction * spread
        if status is None:
            return AddedVariance(remote=remote)
        is_imputed = has_status(ops, status, CellStatus.IMPUTED)
        squares = is_imputed + ops.square(is_imputed * (X - self.medians) * self.scales)
        return AddedVariance(imputed=CONFIG.imputed_margin * squares @ self.effects, remote=remote)

    def interpolate(self, other: "InputVariance", fractions: np.ndarray) -> "InputVariance":
        """Move each feature's terms that fraction of the way to those of `other`."""

        def mix(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.asarray((old.T + fractions * (new - old).T).T)

        return self._replace(
            medians=mix(self.medians, other.medians),
            scales=mix(self.scales, other.scales),
            effects=mix(self.effects, other.effects),
            growth=mix(self.growth, other.growth),
            nonlinear_fraction=np.maximum(self.nonlinear_fraction, other.nonlinear_fraction),
        )


def fit_input_variance(
    sample: Batch, sensitivity: FeatureSensitivity, slopes: np.ndarray | float, errors: np.ndarray
) -> InputVariance:
    """Fit to host rows. `slopes` (p×q) are those of the model's exact lines, and `errors` are held out."""
    fractions, (medians, scales, effects) = sample.normalize_weights(), sensitivity
    explained = (slopes / np.where(scales > 0, scales, np.inf)[:, None]) ** 2
    error_variance, target_variance = np.mean(errors**2, axis=0), compute_variance(sample.Y, fractions)
    unexplained = np.clip(divide_or_zero(error_variance, target_variance), CONFIG.min_growth, 1)
    # The first term is the squared standard error of a slope, which even a feature with no effect has.
    growth = error_variance / sample.row_count + np.maximum(effects - explained, unexplained * effects)
    remainders = sample.Y - sample.X @ np.broadcast_to(slopes, effects.shape)
    remaining_fraction = divide_or_zero(compute_variance(remainders, fractions), target_variance)
    nonlinear_fraction = np.minimum(CONFIG.remainder_margin * remaining_fraction, 1)
    return InputVariance(
        medians, scales, effects, growth, fractions @ sample.Y, target_variance, nonlinear_fraction
    )
