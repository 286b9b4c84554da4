"""A small random layer of linear terms and K tanh nodes, F columns in all, and the leverage of a row on it.

The guard has one on the features that matter, and the novelty detector one on all of them. The leverage is
estimated as in `core/leverage.py`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Operand, get_host_backend
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.leverage import SKETCH_SIZE
from elmx.core.linalg import divide_or_zero
from elmx.core.sample_ridge import SampleRidge
from elmx.core.scaler import fit_scaler
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics
from elmx.data.batch import Batch
from elmx.data.profile import DataProfile
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization.random_layer import draw_sparse_layer


@dataclass(frozen=True)
class FallbackLayerConfig:
    max_node_count: int = 48
    min_rows_per_node: int = 3
    max_linear_terms: int = 256
    """It bounds the F³ solve: wider tables get nodes only."""
    node_prior_scale: float = 1.5
    """Of all the nodes against all the linear terms."""
    linear_range: float = 3.0
    """Of the robust scaler. 1 costs 0.005 of skill."""
    straight_linear_range: float = 1e4
    """For a feature whose effect is an exact line, which the scaler must not bend."""
    leverage_alpha_per_row: float = 1e-6
    """1e-4 costs 0.02 to 0.08 of skill."""


CONFIG = FallbackLayerConfig()


class FallbackFeatureMap(NamedTuple):
    """u = asinh((x − offset) · scale) · factors, and nodes tanh(u · weights + biases)."""

    offset: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    weights: np.ndarray
    """p×K."""
    biases: np.ndarray

    def scale_features(self, ops: Any, X: Operand) -> Operand:
        return ops.arcsinh((X - self.offset) * self.scale) * self.factors

    def scale_host_rows(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.scale_features(get_host_backend().operations, X))

    def evaluate(self, ops: Any, X: Operand) -> tuple[Operand, Operand]:
        """Return the scaled features, m×p, and the nodes, m×K."""
        U = self.scale_features(ops, X)
        return U, ops.tanh(U @ self.weights + self.biases)

    def build_design(self, X: np.ndarray) -> np.ndarray:
        """Return the design, m×F, of host rows."""
        U, (linear_count, node_scale) = self.scale_host_rows(X), self._get_layout()
        nodes = np.tanh(U @ self.weights + self.biases, dtype=np.float32)  # five times as fast as float64
        return np.hstack([U[:, :linear_count], np.float32(node_scale) * nodes])

    def create_readout(
        self, weights: np.ndarray, design_mean: np.ndarray, offset: np.ndarray | float
    ) -> "LinearReadout":
        """Return the outputs (design − design_mean) · weights + offset, for F×k `weights`."""
        linear_count, node_scale = self._get_layout()
        feature_weights = (
            weights[:linear_count] if linear_count else np.zeros((len(self.offset), weights.shape[1]))
        )
        return LinearReadout(
            feature_weights, node_scale * weights[linear_count:], offset - design_mean @ weights
        )

    def convert_slopes(self, slopes: np.ndarray) -> np.ndarray:
        """Return the weights on the design, F×q, that have these p×q slopes at the median."""
        derivatives = (self.scale * self.factors)[:, None]
        linear_weights = divide_or_zero(slopes, derivatives)[: self._get_layout()[0]]
        return np.pad(linear_weights, ((0, len(self.biases)), (0, 0)))

    def _get_layout(self) -> tuple[int, float]:
        """Return the number of linear terms in the design, and the factor on its nodes."""
        feature_count, node_count = self.weights.shape
        linear_count = feature_count if feature_count <= CONFIG.max_linear_terms else 0
        return linear_count, CONFIG.node_prior_scale * (feature_count / node_count) ** 0.5


class LinearReadout(NamedTuple):
    """k linear outputs of a `FallbackFeatureMap`."""

    feature_weights: np.ndarray
    """p×k."""
    node_weights: np.ndarray
    """K×k."""
    intercept: np.ndarray

    def predict(self, U: Operand, nodes: Operand) -> Operand:
        return U @ self.feature_weights + nodes @ self.node_weights + self.intercept


class FallbackStatistics(NamedTuple):
    """The weighted sums over the design, from which `partial_fit` fits it again."""

    row_count: float
    design_mean: np.ndarray
    gram_matrix: np.ndarray
    cross_product: np.ndarray
    target_mean: np.ndarray


class FallbackLayer(NamedTuple):
    feature_map: FallbackFeatureMap
    leverage_sketch: LinearReadout
    statistics: FallbackStatistics | None
    """None on a device, where only the formulas run."""

    def rescale_constant_features(self, deviations: np.ndarray) -> "FallbackLayer":
        """Return the layer for constant features that now deviate by this much. Others have zero."""
        is_new, feature_map = deviations > 0, self.feature_map
        scale = np.where(is_new, CONFIG.linear_range / np.where(is_new, deviations, 1), feature_map.scale)
        return self._replace(feature_map=feature_map._replace(scale=scale))


class FallbackDesign(NamedTuple):
    """Host rows on a feature map."""

    feature_map: FallbackFeatureMap
    matrix: np.ndarray
    """m×F."""


class FittedFallbackLayer(NamedTuple):
    layer: FallbackLayer
    ridge: SampleRidge
    """Of the sample's targets."""
    leverage: np.ndarray
    """m×1: of each sampled row, as it would be if the row were new."""

    def get_design(self, indices: np.ndarray) -> FallbackDesign:
        return FallbackDesign(self.layer.feature_map, self.ridge.leave_one_out.batch.X[indices])


def draw_feature_map(profile: DataProfile, exact_slopes: np.ndarray, seed: int) -> FallbackFeatureMap:
    linear_ranges = np.where(exact_slopes.any(axis=1), CONFIG.straight_linear_range, CONFIG.linear_range)
    scaler, sample = fit_scaler("robust", profile, linear_ranges), profile.sample
    node_count = int(np.clip(sample.row_count // CONFIG.min_rows_per_node, 1, CONFIG.max_node_count))
    layer_seed = int(create_rng(seed, RandomStream.GUARD).integers(2**32))
    weights = draw_sparse_layer(scaler, node_count, "tanh", sample, layer_seed).weights
    # A constant feature moves no prediction, but another value of it is novel.
    scale = np.where(scaler.scale > 0, scaler.scale, 1 / np.maximum(np.abs(scaler.offset), 1))
    assert scaler.factors is not None
    return FallbackFeatureMap(
        scaler.offset, scale, scaler.factors, weights[:, :-1].T.copy(), weights[:, -1].copy()
    )


def fit_fallback_layer(
    feature_map: FallbackFeatureMap, profile: DataProfile, seed: int
) -> FittedFallbackLayer:
    sample, row_count = profile.sample, profile.sample.row_count
    design, folds = feature_map.build_design(sample.X), sample.folds if profile.is_grouped else None
    ridge = SampleRidge.fit(design, sample.Y, row_count * sample.normalize_weights(), folds)
    layer, sketch = _create_layer(feature_map, ridge.statistics, ridge.decomposition, row_count, seed)
    own_leverage = ridge.leave_one_out.compute_leverage(
        np.array([[CONFIG.leverage_alpha_per_row * row_count]])
    )
    squares = ((design - ridge.decomposition.offsets.nodes) @ sketch) ** 2
    return FittedFallbackLayer(
        layer, ridge, squares.sum(axis=1, keepdims=True) / (1 - own_leverage[:, 0]) + 1 / row_count
    )


def update_fallback_layer(
    layer: FallbackLayer, sample: Batch, weight_fraction: float, seed: int
) -> tuple[FallbackLayer, GramEigendecomposition]:
    """Return the layer after new rows with this fraction of all the weight, and its new normal equations."""
    assert layer.statistics is not None
    row_count, design_mean, gram_matrix, cross_product, target_mean = layer.statistics
    previous = SufficientStatistics(
        row_count, 0.0, design_mean, target_mean, gram_matrix, cross_product, 0 * target_mean
    )
    weights = weight_fraction * row_count * sample.normalize_weights()
    added = SufficientStatistics.from_activations(layer.feature_map.build_design(sample.X), sample.Y, weights)
    merged = merge_statistics(previous.scale_weights(1 - weight_fraction), added)
    decomposition = decompose_gram(get_host_backend(), merged)
    return _create_layer(layer.feature_map, merged, decomposition, row_count, seed)[0], decomposition


def _create_layer(
    feature_map: FallbackFeatureMap,
    statistics: SufficientStatistics,
    decomposition: GramEigendecomposition,
    row_count: float,
    seed: int,
) -> tuple[FallbackLayer, np.ndarray]:
    """Return the layer, and the sketch (HᵀH + αI)^−½ · Z / √16 of its leverage, F×16."""
    moments = statistics.node_mean, statistics.gram_matrix, statistics.cross_product, statistics.target_mean
    kept = FallbackStatistics(float(row_count), *map(np.asarray, moments))
    draws = create_rng(seed, RandomStream.GUARD, 1).standard_normal((len(kept.design_mean), SKETCH_SIZE))
    shifted = decomposition.eigenvalues + CONFIG.leverage_alpha_per_row * row_count
    sketch = decomposition.to_node_basis(
        decomposition.to_eigenbasis(draws) / np.sqrt(SKETCH_SIZE * shifted)[:, None]
    )
    return FallbackLayer(feature_map, feature_map.create_readout(sketch, kept.design_mean, 0.0), kept), sketch
