"""All that a fitted model needs for new rows: networks, then the guard, then the inverse target transform.

The formulas take `ops`, an array namespace or an export's tracer, and the summed outputs of the predictor's
`get_extended_networks` and `local_network` at `clip_features(X)`. So they are written once, for `inference`
and for export.
"""

from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.core.local_network import LocalNetwork
from elmx.core.network import Network
from elmx.core.target_transform import PowerTransform
from elmx.uncertainty.conformal import ConformalCalibration, IntervalQuantiles
from elmx.uncertainty.extrapolation import (
    ExtrapolationGuard,
    GuardOutput,
    apply_guard,
)
from elmx.uncertainty.novelty import NoveltyDetector
from elmx.uncertainty.probability_calibration import ProbabilityCalibrator


class Predictor(NamedTuple):
    networks: list[Network]
    transform: PowerTransform | None = None
    guard: ExtrapolationGuard | None = None
    intervals: ConformalCalibration | None = None
    calibrator: ProbabilityCalibrator | None = None
    """Of a classifier that had held-out rows."""
    local_network: LocalNetwork | None = None
    """Its outputs are added to those of the networks."""
    novelty_detector: NoveltyDetector | None = None
    """A model has one if it has a guard."""

    @property
    def target_count(self) -> int:
        return len(self.networks[0].intercept)

    @property
    def feature_count(self) -> int:
        return len(self.networks[0].layer.scaler.offset)

    def get_extended_networks(self) -> list[Network]:
        """Return the networks, with the guard's leverage sketches as further outputs."""
        if self.guard is None or not self.guard.model_leverage_sketches:
            return self.networks
        pairs = zip(self.networks, self.guard.model_leverage_sketches, strict=True)
        return [
            Network(
                layer, np.hstack([weights, sketch.weights]), np.concatenate([intercept, sketch.intercept])
            )
            for (layer, weights, intercept), sketch in pairs
        ]

    def add_local_outputs(self, ops: Any, outputs: Operand, local_outputs: Operand) -> Operand:
        """Add m×q values to the outputs of the extended networks."""
        count = local_outputs.shape[1]
        if outputs.shape[1] == count:
            return outputs + local_outputs
        return ops.concatenate([outputs[:, :count] + local_outputs, outputs[:, count:]], axis=1)

    def clip_features(self, ops: Any, X: Operand) -> Operand:
        return X if self.guard is None else self.guard.clip_features(ops, X)

    def compute_guarded_outputs(
        self, ops: Any, X: Operand, outputs: Operand
    ) -> tuple[Operand, GuardOutput | None]:
        """Return the prediction before the inverse transform, and the guard's output."""
        if self.guard is None:
            return outputs, None
        guard_output = apply_guard(ops, self.guard, X, outputs)
        return guard_output.prediction, guard_output

    def compute_prediction(self, ops: Any, X: Operand, outputs: Operand) -> Operand:
        """Return m×q values, in the targets' own units."""
        values, transform = self.compute_guarded_outputs(ops, X, outputs)[0], self.transform
        return values if transform is None else transform.bias_correction * transform.invert(ops, values)

    def compute_interval(
        self, ops: Any, quantiles: IntervalQuantiles, X: Operand, outputs: Operand, status: Operand | None
    ) -> list[Operand]:
        """Return the lower and the upper bounds, each m×q. `status` is None if no cell is imputed."""
        values, guard_output = self.compute_guarded_outputs(ops, X, outputs)
        below, above, ordinary_above = quantiles.compute_half_widths(ops, X, values, guard_output, status)
        lower = values - below
        lower = lower if self.guard is None else ops.maximum(lower, self.guard.bounds.target_floor)
        if (transform := self.transform) is None:
            return [lower, values + above]
        # The remote part follows the tangent of the inverse transform, whose curve can be exponential.
        ordinary = values + ordinary_above
        upper = transform.invert(ops, ordinary)
        upper = upper + (above - ordinary_above) * transform.differentiate_inverse(ops, ordinary)
        mean = transform.bias_correction * transform.invert(ops, values)
        return [ops.minimum(transform.invert(ops, lower), mean), ops.maximum(upper, mean)]
