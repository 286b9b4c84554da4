"""The formulas of models that were saved in format 2, which must keep their predictions and intervals.

Only `io/serialization/format2.py` creates these, and no fit does.
"""

from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.data.cell_status import CellStatus, has_status
from elmx.uncertainty.error_scale import ErrorScaleModel
from elmx.uncertainty.extrapolation import GuardOutput, clip_to_bounds, sum_squares
from elmx.uncertainty.input_variance import AddedVariance

_MAX_STEP, _FULL_SHRINKAGE_DISTANCE, _NOVEL_VARIANCE_FRACTION, _MAX_LEVERAGE_FACTOR = 3.0, 0.25, 0.3, 2.0


class AsinhStep(NamedTuple):
    """The step from the guard's box to a row, in its robustly scaled features."""

    offset: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    """Zero for a feature that never varied."""

    def compute(self, ops: Any, X: Operand, clipped: Operand) -> tuple[Operand, Operand]:
        """Return the step, m×p, and its length, m×1."""
        end, start = (ops.arcsinh((each - self.offset) * self.scale) for each in (X, clipped))
        step = ops.minimum(ops.maximum((end - start) * self.factors, -_MAX_STEP), _MAX_STEP)
        return step, ops.sqrt(sum_squares(ops, step) + 1e-300)  # a root of exactly zero has no gradient


class ShrunkContinuation(NamedTuple):
    """Follows the fallback's slopes, and shrinks towards the targets' mean."""

    step: AsinhStep
    slopes: np.ndarray
    shrinkage: np.ndarray
    target_mean: np.ndarray

    def extend(self, ops: Any, estimate: Operand, X: Operand, clipped: Operand) -> Operand:
        step, distance = self.step.compute(ops, X, clipped)
        estimate = estimate + step @ self.slopes
        shrinkage = self.shrinkage * ops.minimum(distance / _FULL_SHRINKAGE_DISTANCE, 1)
        return estimate - shrinkage * (estimate - self.target_mean)


class DisagreementScale(NamedTuple):
    """An error scale with a term for the guard's disagreement, and a factor for a novel leverage."""

    base: ErrorScaleModel
    disagreement_floor: np.ndarray
    coefficient: np.ndarray
    novelty_leverage: np.ndarray

    def predict(self, ops: Any, output: GuardOutput) -> Operand:
        log_disagreement = ops.log(ops.abs(output.disagreement) + self.disagreement_floor)
        log_scale = self.base.sum_terms(ops, output) + self.coefficient * log_disagreement
        factor = ops.sqrt(ops.maximum(output.fallback_leverage / self.novelty_leverage, 1))
        scale = ops.exp(clip_to_bounds(ops, log_scale, self.base.log_bounds))
        return scale * ops.minimum(factor, _MAX_LEVERAGE_FACTOR)


class TargetVarianceFraction(NamedTuple):
    """Adds a fixed fraction of the targets' variance for each way in which a row is novel."""

    target_variance: np.ndarray | float
    step: AsinhStep | None

    def compute(
        self, ops: Any, X: Operand, output: GuardOutput | None, status: Operand | None
    ) -> AddedVariance:
        count: Any = 0.0
        if status is not None:
            count = ops.max(has_status(ops, status, CellStatus.UNSEEN_INDICATOR), axis=1, keepdims=True)
        if output is not None and self.step is not None:
            _, distance = self.step.compute(ops, X, output.clipped)
            count = count + (1 - output.model_weight + ops.minimum(distance, 1))
        return AddedVariance(independent=count * (_NOVEL_VARIANCE_FRACTION * self.target_variance))
