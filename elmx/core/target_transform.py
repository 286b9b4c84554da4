"""A power or the logarithm of the targets, which evens out errors that grow with the target (Box and Cox).

z = ((y / unit + shift)^power − 1) / power,   which tends to log(y / unit + shift) as the power falls to 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Backend, Operand, get_array_backend, tree_to_backend
from elmx.data.batch import Batch, describe_column

_MAX_EXPONENT = 300.0  # a line in the logarithm is followed without limit, but must stay finite
_LOG_POWER = 1e-6  # stands for the logarithm: one formula then serves all powers, and keeps ten digits


class PowerTransform(NamedTuple):
    """One value for each of the q targets. `ops` is an array namespace, or an export's tracer."""

    power: np.ndarray
    unit: np.ndarray
    shift: np.ndarray
    is_applied: np.ndarray
    """1 for a target that is transformed, and 0 for one that is unchanged."""
    bias_correction: np.ndarray
    """The mean of y over the value that the mean of z maps back to. It multiplies predictions, not bounds."""

    @classmethod
    def fit(cls, Y: np.ndarray, powers: np.ndarray) -> "PowerTransform":
        """Fit to a host sample, m×q. A power of 0 is the logarithm, and 1 leaves its target unchanged."""
        ordered, rank = np.sort(np.where(Y > 0, Y, np.inf), axis=0), (Y > 0).sum(axis=0) // 10
        decile = ordered[rank, np.arange(len(rank))]  # not the minimum, which one tiny value would decide
        unit = np.where(np.isfinite(decile), decile, 1)
        # Zeros lie just below the small positive values. If none was seen, the shift only keeps them finite.
        shift = np.where((Y <= 0).any(axis=0), 0.5, 0.01)
        return cls(np.maximum(powers, _LOG_POWER), unit, shift, 1.0 * (powers != 1), np.ones(len(unit)))

    def apply(self, ops: Any, Y: Operand) -> Operand:
        base = ops.maximum(Y, 0) / self.unit + self.shift
        Z = (ops.exp(self.power * ops.log(base)) - 1) / self.power
        return self.is_applied * Z + (1 - self.is_applied) * Y

    def invert(self, ops: Any, Z: Operand) -> Operand:
        """Map back, to a value that is never negative for a transformed target."""
        base = ops.maximum(self.is_applied * Z * self.power + 1, 1e-300)
        Y = (
            ops.maximum(ops.exp(ops.minimum(ops.log(base) / self.power, _MAX_EXPONENT)) - self.shift, 0)
            * self.unit
        )
        return self.is_applied * Y + (1 - self.is_applied) * Z

    def differentiate_inverse(self, ops: Any, Z: Operand) -> Operand:
        """Return dy/dz, which is unit · (y / unit + shift)^(1 − power)."""
        base = ops.maximum(self.is_applied * Z * self.power + 1, 1e-300)
        return self.is_applied * self.unit * ops.exp(
            ops.minimum(ops.log(base) * (1 / self.power - 1), _MAX_EXPONENT)
        ) + (1 - self.is_applied)

    def apply_to_batch(self, _: Backend, batch: Batch) -> Batch:
        """Transform the targets on the device that holds them."""
        backend = get_array_backend(batch.Y)
        return batch._replace(
            Y=tree_to_backend(self, backend).apply(backend.xp, backend.asarray(batch.Y, np.float64))
        )

    def fit_bias_correction(self, sample: Batch, oof_predictions: np.ndarray) -> "PowerTransform":
        """Mapping back a mean of logarithms gives a median. Held-out rows show its ratio to the mean."""
        weights = sample.normalize_weights()
        actual, predicted = (weights @ self.invert(np, Z) for Z in (sample.Y, oof_predictions))
        is_usable = (self.is_applied > 0) & (predicted > 0)
        return self._replace(
            bias_correction=np.divide(actual, predicted, out=np.ones_like(actual), where=is_usable)
        )


def require_nonnegative(minima: np.ndarray, names: Sequence[str] | None) -> None:
    if (negative := np.flatnonzero(minima < 0)).size:
        raise ValueError(
            f"target_transform needs targets of at least 0, but column {describe_column(negative[0], names)} "
            f"of y holds {minima[negative[0]]:g}."
        )
