"""The losses that boosting minimizes. Y and the outputs are n×q, on the device of the namespace `xp`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array
from elmx.data.batch import Batch
from elmx.uncertainty.probability_calibration import softmax

_MIN_HESSIAN = 1e-3  # bounds the step on a row that is confidently wrong; 0.02 costs 6 % of log loss


class LossDerivatives(NamedTuple):
    negative_gradient: Array
    """n×q."""
    hessian: Array | None
    """One value for each row, so that all outputs share a factorization. None stands for ones."""


@dataclass(frozen=True)
class Loss(ABC):
    """Instances are hashable, so that they can be the constant of a compiled step."""

    @abstractmethod
    def fit_constant(self, batch: Batch) -> np.ndarray:
        """Return the best constant outputs for host rows, q."""

    @abstractmethod
    def differentiate(self, xp: Any, Y: Array, outputs: Array) -> LossDerivatives: ...

    @abstractmethod
    def compute_row_losses(self, xp: Any, Y: Array, outputs: Array) -> Array:
        """Return n×q losses. Outputs that are scored together all have the same value."""

    def evaluate(self, batch: Batch, outputs: np.ndarray) -> np.ndarray:
        """Return the mean loss of host rows, q."""
        return batch.normalize_weights() @ np.asarray(self.compute_row_losses(np, batch.Y, outputs))


class SquaredError(Loss):
    def fit_constant(self, batch: Batch) -> np.ndarray:
        return batch.normalize_weights() @ batch.Y

    def differentiate(self, xp: Any, Y: Array, outputs: Array) -> LossDerivatives:
        return LossDerivatives(Y - outputs, None)

    def compute_row_losses(self, xp: Any, Y: Array, outputs: Array) -> Array:
        return (Y - outputs) ** 2


class LogLoss(Loss):
    """For a one-hot target and a logit for each of K classes."""

    def fit_constant(self, batch: Batch) -> np.ndarray:
        return np.log(batch.normalize_weights() @ batch.Y + 0.5 / batch.row_count)  # a class may be held out

    def differentiate(self, xp: Any, Y: Array, outputs: Array) -> LossDerivatives:
        P, class_count = softmax(xp, outputs), Y.shape[1]
        # Raising one logit lowers the other classes, hence K / (K − 1) (Friedman). It is exact for two.
        hessian = xp.max(P * (1 - P), axis=1) + _MIN_HESSIAN
        return LossDerivatives(Y - P, hessian * class_count / max(class_count - 1, 1))

    def compute_row_losses(self, xp: Any, Y: Array, outputs: Array) -> Array:
        likelihoods = xp.sum(softmax(xp, outputs) * Y, axis=1, keepdims=True)
        return xp.broadcast_to(-xp.log(likelihoods), Y.shape)
