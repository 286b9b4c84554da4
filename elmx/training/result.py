"""What a trainer is told about the targets, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend
from elmx.core.leverage import LeverageEstimate
from elmx.core.local_network import LocalNetwork
from elmx.core.network import Network
from elmx.data.profile import DataProfile


class TargetOptions(NamedTuple):
    """How the targets are treated, whatever the trainer."""

    is_classification: bool = False
    """Whether they are one-hot."""
    power: float | Callable[[Backend, DataProfile], np.ndarray] | None = None
    """Of their transform, where 0 is the logarithm. A function selects one for each target."""
    uses_huber_loss: bool = False


class TrainingResult[Details](NamedTuple):
    networks: list[Network]
    oof_predictions: np.ndarray | None
    """For each row of the profile's sample, the prediction of a model that had not seen it (m×q), or NaN.

    None leaves the model a plain sum of its networks.
    """
    details: Details
    """What only this kind of model keeps."""
    leverage: LeverageEstimate | None = None
    outputs_logits: bool = False
    """Whether a classifier's outputs are calibrated logits, and not estimates of its one-hot targets."""
    is_linear: bool = False
    """Whether the networks are a linear model, which extrapolates better than the guard's fallback."""
    local_network: LocalNetwork | None = None
