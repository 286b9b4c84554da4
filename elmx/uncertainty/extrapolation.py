"""The extrapolation guard, which keeps a model's predictions plausible away from its training rows.

It has a small layer of its own on the features that matter (`fallback_layer`), and a fallback model on
that layer, which is strongly shrunk towards the effects that are exact lines.
For a row x, with c the nearest point in a box around the training rows (but see `MedianReversion`):

    disagreement = blend_weight · (model(c) − fallback(c))
    model_weight = 1 / (max(1, either leverage) · max(1, |disagreement|)²), each relative to its threshold
    estimate     = clip(fallback(c) + model_weight · disagreement)
    prediction   = max(floor, the estimate continued from c to x)

On ordinary rows c = x and model_weight = 1, so the prediction is the model's, averaged with the fallback if
held-out rows show that this helps. The leverages are those of the fallback and of the model; see `leverage`.
The continuation is `linear_effects` for a regressor, and `linear_boundary` for a classifier.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from elmx.backends import Operand
from elmx.core.leverage import LeverageSketch
from elmx.uncertainty.fallback_layer import FallbackLayer, LinearReadout


class Continuation(Protocol):
    """How predictions continue outside the box."""

    def extend(self, ops: Any, estimate: Operand, X: Operand, clipped: Operand) -> Operand:
        """Return the prediction at X, from the `estimate` at `clipped`, a point in the box."""


class GuardThresholds(NamedTuple):
    """Where the model's weight begins to fall, for each of the q targets."""

    fallback_leverage: np.ndarray
    model_leverage: np.ndarray
    disagreement: np.ndarray

    def disable(self) -> "GuardThresholds":
        """Return thresholds at which the model always has its full weight."""
        return GuardThresholds(*(np.full_like(threshold, np.inf) for threshold in self))

    def compute_model_weight(
        self, ops: Any, fallback_leverage: Operand, model_leverage: Operand, disagreement: Operand
    ) -> Operand:
        leverage = ops.maximum(
            fallback_leverage / self.fallback_leverage, model_leverage / self.model_leverage
        )
        return 1 / (
            ops.maximum(leverage, 1) * ops.square(ops.maximum(ops.abs(disagreement) / self.disagreement, 1))
        )


class ClipBounds(NamedTuple):
    """Each but the last is a row of lower bounds above a row of upper ones."""

    features: np.ndarray
    targets: np.ndarray
    target_floor: np.ndarray
    """0 for a target whose rows show a boundary there, and otherwise −∞."""


class MedianReversion(NamedTuple):
    """Past its range, a feature with no effect returns to its median, where the model is most accurate."""

    medians: np.ndarray
    rates: np.ndarray
    """The fraction of the way to the median, per unit past the range. Zero for a feature that matters."""


class ExtrapolationGuard(NamedTuple):
    layer: FallbackLayer
    fallback_model: LinearReadout
    fallback_alpha: np.ndarray
    blend_weight: np.ndarray
    """Of the model in its average with the fallback, for each target."""
    thresholds: GuardThresholds
    bounds: ClipBounds
    model_leverage_sketches: list[LeverageSketch]
    """One for each of the model's networks, or none."""
    continuation: Continuation | None = None
    """None levels off."""
    reversion: MedianReversion | None = None

    def clip_features(self, ops: Any, X: Operand) -> Operand:
        """Return the points in the box at which the model is evaluated."""
        clipped = clip_to_bounds(ops, X, self.bounds.features)
        if self.reversion is None:
            return clipped
        medians, rates = self.reversion
        return clipped + ops.minimum(ops.abs(X - clipped) * rates, 1) * (medians - clipped)


class GuardOutput(NamedTuple):
    """The guard's prediction for m rows, and the quantities behind it."""

    prediction: Operand
    clipped: Operand
    """m×p: the points at which the model was evaluated."""
    fallback_leverage: Operand
    disagreement: Operand
    model_weight: Operand


def clip_to_bounds(ops: Any, values: Operand, bounds: np.ndarray) -> Operand:
    return ops.minimum(ops.maximum(values, bounds[0]), bounds[1])


def widen_bounds(bounds: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
    """`margin` is a fraction of each range."""
    return np.asarray(bounds + np.array([[-1.0], [1.0]]) * margin * (bounds[1] - bounds[0]))


def unite_bounds(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])])


def sum_squares(ops: Any, values: Operand) -> Operand:
    return ops.sum(ops.square(values), axis=1, keepdims=True)


def apply_guard(ops: Any, guard: ExtrapolationGuard, X: Operand, outputs: Operand) -> GuardOutput:
    """`outputs` are the model's at X clipped to the box: its q targets, then any of its leverage sketch."""
    bounds, target_count = guard.bounds, guard.blend_weight.shape[0]
    clipped = guard.clip_features(ops, X)
    U, nodes = guard.layer.feature_map.evaluate(ops, clipped)
    fallback = guard.fallback_model.predict(U, nodes)
    leverage = sum_squares(ops, guard.layer.leverage_sketch.predict(U, nodes))
    model_leverage = (
        sum_squares(ops, outputs[:, target_count:]) if outputs.shape[1] > target_count else 0 * leverage
    )

    disagreement = guard.blend_weight * (outputs[:, :target_count] - fallback)
    model_weight = guard.thresholds.compute_model_weight(ops, leverage, model_leverage, disagreement)
    estimate = clip_to_bounds(ops, fallback + model_weight * disagreement, bounds.targets)
    if guard.continuation is not None:
        estimate = guard.continuation.extend(ops, estimate, X, clipped)
    prediction = ops.maximum(estimate, bounds.target_floor)
    return GuardOutput(prediction, clipped, leverage, disagreement, model_weight)
