"""The map from features x to the scaled features u that hidden nodes see, and how it is fitted."""

import math
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, get_host_backend
from elmx.data.profile import DataProfile
from elmx.data.weighted_statistics import compute_median, compute_robust_mean, compute_variance

SCALINGS = ("auto", "minmax", "mapminmax", "standard", "robust", None)

_MAX_RANGE_IN_STDS = 50  # a normal column spans 9 robust standard deviations, and a log-normal one about 30


class Thresholds(NamedTuple):
    """k conditions, each 1 where its feature is above its value and 0 elsewhere."""

    feature_indices: np.ndarray
    values: np.ndarray


class Scaler(NamedTuple):
    """u = (w((x − offset) · scale) · factors) @ projection, where w is asinh or the identity."""

    offset: np.ndarray
    scale: np.ndarray
    uses_asinh: bool = False
    factors: np.ndarray | None = None
    """p values."""
    projection: np.ndarray | None = None
    """p×r."""
    thresholds: Thresholds | None = None
    """Conditions on u, which replace it."""

    @classmethod
    def create_identity(cls, feature_count: int) -> "Scaler":
        return cls(np.zeros(feature_count), np.ones(feature_count))

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Scale host rows, m×p to m×r."""
        return np.asarray(self.transform_block(get_host_backend(), X, np.float64).T)

    def transform_block(self, backend: Backend, X: Array, dtype: Any) -> Array:
        """Scale a block that is on the same backend as this scaler, m×p to r×m."""
        U = backend.center_and_transpose(X, self.offset, dtype)
        U *= self.scale[:, None]
        if self.uses_asinh:
            U = backend.arcsinh(U)
        if self.factors is not None:
            U *= self.factors[:, None]
        if self.projection is not None:
            U = backend.matmul(self.projection.T, U)
        if self.thresholds is None:
            return U
        return (U[self.thresholds.feature_indices] > self.thresholds.values[:, None]).astype(dtype)

    def to_backend(self, backend: Backend, dtype: Any) -> "Scaler":
        """The offset stays float64, so that it is subtracted before any rounding."""

        def convert(array: np.ndarray | None, dtype: Any = dtype) -> Any:
            return None if array is None else backend.asarray(array, dtype)

        return Scaler(
            convert(self.offset, None),
            convert(self.scale),
            self.uses_asinh,
            convert(self.factors),
            convert(self.projection),
            self.thresholds
            and Thresholds(convert(self.thresholds.feature_indices, None), convert(self.thresholds.values)),
        )

    def select_features(self, indices: np.ndarray) -> "Scaler":
        """Return the scaler of some features alone. It must treat each feature separately."""
        factors = None if self.factors is None else self.factors[indices]
        return Scaler(self.offset[indices], self.scale[indices], self.uses_asinh, factors)

    def multiply(self, factors: np.ndarray) -> "Scaler":
        """Return this scaler followed by a factor for each of its r outputs."""
        if self.projection is not None:
            return self._replace(projection=self.projection * factors)
        return self._replace(factors=factors if self.factors is None else self.factors * factors)

    def project(self, matrix: np.ndarray) -> "Scaler":
        """Return this scaler followed by a matrix with a row for each of its r outputs."""
        return self._replace(projection=matrix if self.projection is None else self.projection @ matrix)

    def center_on(self, X: np.ndarray) -> "Scaler":
        """Move the origin among the rows X. Distances are unchanged, and their squares no longer cancel."""
        return self if self.uses_asinh else self._replace(offset=np.median(X, axis=0))


def fit_scaler(scaling: str | None, profile: DataProfile, linear_range: np.ndarray | float = 1.0) -> Scaler:
    """Return the scaler of this name. "standard" needs a profile with moments, and "robust" a random sample.

    "robust" is nearly linear for `linear_range` mean deviations about the median.
    """
    features = profile.features
    if scaling is None:
        return Scaler.create_identity(profile.feature_count)
    # A column that varies by rounding alone is constant, and gets a scale of zero.
    span = features.maximum - features.minimum
    span = np.where(span > 4 * np.spacing(np.abs(features.maximum)), span, 0)
    if scaling == "minmax":
        return Scaler(features.minimum, _invert_nonzero(span))
    if scaling == "mapminmax":
        return Scaler(features.minimum + span / 2, 2 * _invert_nonzero(span))
    if scaling == "standard":
        return Scaler(features.mean, _invert_nonzero(np.sqrt(features.variance) * (span > 0)))
    return _fit_robust_scaler(profile, span, linear_range)


def fit_linear_scaler_unless_outliers(profile: DataProfile) -> Scaler:
    """Return the standard scaler, which keeps lines straight and functions smooth, or else the robust one."""
    return fit_scaler("robust" if has_outliers(profile) else "standard", profile)


def has_outliers(profile: DataProfile) -> bool:
    """Return whether a linear scale would compress most values of some feature, because of a few others."""
    X = profile.sample.X
    ordered = np.sort(X.T, axis=1)
    tail_count = math.ceil(0.05 * len(X)) if len(X) > 2 else 0
    central_span = ordered[:, -1 - tail_count] - ordered[:, tail_count]  # 3 deviations, or 0 for a rare flag
    span = profile.features.maximum - profile.features.minimum
    return bool(((central_span > 0) & (span > _MAX_RANGE_IN_STDS * central_span / 3)).any())


def compute_target_origin(scaling: str | None, profile: DataProfile) -> np.ndarray:
    """Return the value of each target that `scaling` maps to zero.

    Output weights are linear in each target, so its scale cancels when predictions are mapped back. Its
    origin matters to a model with no intercept, which predicts it when the output weights are zero.
    """
    targets = profile.targets
    if scaling == "minmax":
        return targets.minimum
    if scaling == "mapminmax":
        return (targets.minimum + targets.maximum) / 2
    if scaling == "standard":
        return targets.mean
    if scaling == "robust":
        return compute_median(profile.sample.Y, profile.sample.normalize_weights())
    return np.zeros_like(targets.minimum)


def _fit_robust_scaler(profile: DataProfile, span: np.ndarray, linear_range: np.ndarray | float) -> Scaler:
    """Return a scaler that is linear near the median and logarithmic in the tails, with unit variance."""
    X, weights = profile.sample.X, profile.sample.normalize_weights()
    median = compute_median(X, weights)
    unit = linear_range * compute_robust_mean(np.abs(X - median), weights)
    scaler = Scaler(median, _invert_nonzero(np.where(unit > 0, unit, span) * (span > 0)), uses_asinh=True)
    std = np.sqrt(compute_variance(scaler.transform(X), weights))
    return scaler.multiply(1 / np.where(std > 0, std, 1))


def _invert_nonzero(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
