"""Score how unlike the training rows a row is. Above 1 it is novel, in one of three ways:

a feature is past its range, a cell was imputed as none was in training, or a small layer has a high
leverage there, which means a combination of ordinary values that the training rows lack.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand
from elmx.data.batch import Batch
from elmx.data.cell_status import CellStatus, has_status, split_status
from elmx.data.profile import DataProfile
from elmx.uncertainty.extrapolation import clip_to_bounds, sum_squares, unite_bounds, widen_bounds
from elmx.uncertainty.fallback_layer import (
    FallbackLayer,
    FittedFallbackLayer,
    update_fallback_layer,
)


@dataclass(frozen=True)
class NoveltyConfig:
    imputed_score: float = 3.0
    """As for a value that is one range past the range."""
    quantile: float = 0.99
    """The fraction of ordinary rows that are not novel."""
    margin: float = 0.5
    """Of a feature's range, times √(p / m)."""
    max_margin: float = 0.1
    isolated_value_gap: float = 0.5
    """One row further out than this is a flag or an outlier, and not a tail."""


CONFIG = NoveltyConfig()


class NoveltyDetector(NamedTuple):
    layer: FallbackLayer
    feature_bounds: np.ndarray
    """2×p. The layer is evaluated within them."""
    scaled_bounds: np.ndarray
    """In the units of the layer's feature map: beyond these, a row is novel."""
    max_leverage: np.ndarray
    """One value."""


class _NoveltyTerms(NamedTuple):
    by_feature: Operand
    """m×p."""
    by_leverage: Operand
    """m×1."""
    nodes: Operand
    sketch_outputs: Operand


def _compute_terms(ops: Any, detector: NoveltyDetector, X: Operand) -> _NoveltyTerms:
    feature_map, (lower, upper) = detector.layer.feature_map, detector.scaled_bounds
    X, status = split_status(X, len(lower))
    by_feature = ops.abs(2 * feature_map.scale_features(ops, X) - (lower + upper)) / (upper - lower)
    if status is not None:
        by_feature = ops.maximum(by_feature, CONFIG.imputed_score * has_status(ops, status, CellStatus.NOVEL))
    U, nodes = feature_map.evaluate(ops, clip_to_bounds(ops, X, detector.feature_bounds))
    sketch_outputs = detector.layer.leverage_sketch.predict(U, nodes)
    by_leverage = ops.sqrt(sum_squares(ops, sketch_outputs) / detector.max_leverage + 1e-300)
    return _NoveltyTerms(by_feature, by_leverage, nodes, sketch_outputs)


def compute_novelty(ops: Any, detector: NoveltyDetector, X: Operand) -> Operand:
    """Return m×1 scores. X may have the features' status as further columns."""
    by_feature, by_leverage, _, _ = _compute_terms(ops, detector, X)
    return ops.maximum(ops.max(by_feature, axis=1, keepdims=True), by_leverage)


def attribute_novelty(ops: Any, detector: NoveltyDetector, X: Operand) -> Operand:
    """Return m×p fractions of each row's novelty: by each feature's own score, or else by the leverage."""
    by_feature, _, nodes, sketch_outputs = _compute_terms(ops, detector, X)
    sketch = detector.layer.leverage_sketch
    at_nodes = (sketch_outputs @ sketch.node_weights.T) * (1 - ops.square(nodes))
    gradient = ops.abs(
        sketch_outputs @ sketch.feature_weights.T + at_nodes @ detector.layer.feature_map.weights.T
    )
    excess = ops.minimum(ops.maximum(by_feature - 1, 0), 1e100)
    scores = ops.where(ops.max(excess, axis=1, keepdims=True) > 0, excess, gradient) + 1e-300
    return scores / ops.sum(scores, axis=1, keepdims=True)


# Fitting


def fit_novelty_detector(profile: DataProfile, fitted_layer: FittedFallbackLayer) -> NoveltyDetector:
    layer, _, leverage = fitted_layer
    sample, feature_map = profile.sample, layer.feature_map
    rank = min(int(CONFIG.quantile * (sample.row_count + 1)), sample.row_count - 1)
    margin = min(CONFIG.margin * (profile.feature_count / sample.row_count) ** 0.5, CONFIG.max_margin)
    if profile.is_complete:
        margin = max(margin, _measure_range_excess(feature_map.scale_host_rows(sample.X)))
    bounds = profile.features.bounds
    scaled_bounds = widen_bounds(feature_map.scale_host_rows(bounds), margin) + np.array([[-1e-9], [1e-9]])
    return NoveltyDetector(layer, bounds, scaled_bounds, np.sort(leverage[:, 0])[[rank]])


def update_novelty_detector(
    detector: NoveltyDetector, sample: Batch, feature_range: np.ndarray, weight_fraction: float, seed: int
) -> NoveltyDetector:
    """Return the detector after new rows with this fraction of the weight, given a sample and a range."""
    layer, _ = update_fallback_layer(detector.layer, sample, weight_fraction, seed)
    scaled_range = layer.feature_map.scale_host_rows(feature_range)
    return detector._replace(
        layer=layer,
        feature_bounds=unite_bounds(detector.feature_bounds, feature_range),
        scaled_bounds=unite_bounds(detector.scaled_bounds, scaled_range),
    )


def _measure_range_excess(U: np.ndarray) -> float:
    """Return how far an ordinary row lies past the range of the others, in its worst feature, per range.

    With many features, most rows are the extreme of one.
    """
    excess, columns = np.zeros(len(U)), np.arange(U.shape[1])
    for side in (U.copy(), -U):
        extreme_rows, span = side.argmax(axis=0), np.ptp(side, axis=0)
        maxima, side[extreme_rows, columns] = side[extreme_rows, columns], -np.inf
        gaps = maxima - side.max(axis=0)
        is_tail = gaps < CONFIG.isolated_value_gap * span
        np.maximum.at(excess, extreme_rows[is_tail], gaps[is_tail] / (span - gaps)[is_tail])
    return float(np.quantile(excess, CONFIG.quantile, method="lower"))
