"""Sample layers of RBF nodes exp(−√Σ γ · (u − c)²), each with its own γ for each feature.

Centers are drawn near rows with large residuals. Most shapes are mutations of the most important nodes of the
previous stage, so the layers move towards the ridges and peaks that the targets really have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.hidden_layer import HiddenLayer, create_rbf_layer
from elmx.core.network import Network, concatenate_networks
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_variance
from elmx.initialization.random_layer import compute_squared_radii
from elmx.stacking.feature_metric import FeatureMetric

_NODES_PER_NETWORK = 1000  # keeps a block of activations in the cache


@dataclass(frozen=True)
class RBFSamplerConfig:
    kernel: str = "laplace"
    """It has 4 % less squared error than a Gaussian on the public tables."""
    nodes_per_sqrt_row: float = 6
    node_count_range: tuple[int, int] = (32, 400)
    max_axis_count: int = 32
    min_covered_rows: int = 10
    reference_row_count: int = 256
    initial_log_gamma_std: float = 3.0
    """So a few features dominate each new shape."""
    mutated_fraction: float = 0.9
    crossover_probability: float = 0.3
    parent_fraction: float = 0.1
    min_parent_count: int = 8
    center_jitter: float = 0.3
    """How far a center lies from its row, in bandwidths."""
    min_relative_radius: float = 1e-4
    """Of a node's mean squared distance. Below it, float32 distances cancel."""


CONFIG = RBFSamplerConfig()


class _NodeShapes(NamedTuple):
    gamma: np.ndarray
    """Nodes × features."""
    log_coverage: np.ndarray
    """Of the fraction of the rows within one bandwidth of the center."""


def create_rbf_scaler(scaler: Scaler, sample: Batch, metric: FeatureMetric) -> Scaler:
    """Return a scaler to the strongest features, for effects along one of them, and the main directions."""
    U, weights = scaler.transform(sample.X), sample.normalize_weights()
    strongest = np.argsort(-metric.weights, kind="stable")[: CONFIG.max_axis_count]
    axes = np.sqrt(metric.weights)[:, None] * (np.arange(len(metric.weights))[:, None] == strongest)
    projected = (U - weights @ U) @ metric.projection
    uncorrelated = metric.projection @ np.linalg.eigh(projected.T @ (weights[:, None] * projected))[1]
    halves = [
        half / (np.sqrt(2 * compute_variance(U @ half, weights).sum()) or 1) for half in (axes, uncorrelated)
    ]
    return scaler.project(np.hstack(halves))


class RBFNodeSampler:
    """`first_rows` are the first of `row_count` training rows.

    A center is drawn near each with a probability proportional to its squared residual to `residual_power`.
    """

    def __init__(
        self,
        scaler: Scaler,
        first_rows: Batch,
        row_count: int,
        residual_power: float,
        rng: np.random.Generator,
    ) -> None:
        self.scaler, self._residual_power, self._rng = scaler, residual_power, rng
        self._U, weights = scaler.transform(first_rows.X), first_rows.normalize_weights()
        node_count = min(row_count / 4, CONFIG.nodes_per_sqrt_row * np.sqrt(row_count))
        self._node_count = int(np.clip(node_count, *CONFIG.node_count_range))
        self._min_log_coverage = np.log(min(CONFIG.min_covered_rows / row_count, 0.2))
        self._mean_squares = weights @ self._U**2 + 1e-12
        self._variances = compute_variance(self._U, weights)
        self._last_shapes: _NodeShapes | None = None
        self._parents: _NodeShapes | None = None

    def sample_layer(self, negative_gradient: np.ndarray, weights: np.ndarray) -> HiddenLayer:
        rng, (row_count, feature_count) = self._rng, self._U.shape
        scores = ((negative_gradient**2).sum(axis=1) + 1e-30) ** self._residual_power
        centers = self._U[rng.choice(row_count, self._node_count, p=scores / scores.sum())]
        gamma, log_coverage = self._sample_shapes()

        identity = Scaler.create_identity(feature_count)
        reference_indices = rng.choice(row_count, min(row_count, CONFIG.reference_row_count), replace=False)
        unscaled = create_rbf_layer(identity, centers, gamma, CONFIG.kernel)
        min_radii = CONFIG.min_relative_radius * (gamma * (self._mean_squares + centers**2)).sum(axis=1)
        radii = compute_squared_radii(unscaled, self._U[reference_indices], np.exp(log_coverage))
        gamma /= np.maximum(radii, min_radii)[:, None]
        self._last_shapes = _NodeShapes(gamma, log_coverage)

        # A center keeps of its row only what the node can resolve, so the row cannot be recovered from it.
        jitter = np.sqrt(np.minimum(self._variances, CONFIG.center_jitter**2 / (feature_count * gamma)))
        layer = create_rbf_layer(
            identity, centers + jitter * rng.standard_normal(centers.shape), gamma, CONFIG.kernel
        )
        return layer._replace(weights=layer.weights.astype(np.float32))  # as boosting uses them

    def update(self, importance: np.ndarray) -> None:
        assert self._last_shapes is not None
        parent_count = max(int(CONFIG.parent_fraction * self._node_count), CONFIG.min_parent_count)
        best = np.argsort(-importance, kind="stable")[:parent_count]
        self._parents = _NodeShapes(self._last_shapes.gamma[best], self._last_shapes.log_coverage[best])

    def merge_stages(self, stages: Sequence[Network]) -> list[Network]:
        count = _NODES_PER_NETWORK // stages[0].layer.node_count
        return [
            concatenate_networks(stages[start : start + count], self.scaler)
            for start in range(0, len(stages), count)
        ]

    def _sample_shapes(self) -> _NodeShapes:
        rng, parents, feature_count = self._rng, self._parents, self._U.shape[1]
        gamma = np.exp(CONFIG.initial_log_gamma_std * rng.standard_normal((self._node_count, feature_count)))
        log_coverage = rng.uniform(self._min_log_coverage, 0, self._node_count)
        if parents is not None:
            count = int(CONFIG.mutated_fraction * self._node_count)
            first, second = rng.integers(len(parents.gamma), size=(2, count))
            gamma[:count] = parents.gamma[first] * np.exp(rng.standard_normal((count, feature_count)))
            gamma[:count] += parents.gamma[second] * (rng.random((count, 1)) < CONFIG.crossover_probability)
            log_coverage[:count] = parents.log_coverage[first] + rng.standard_normal(count)
        return _NodeShapes(gamma, np.clip(log_coverage, self._min_log_coverage, 0))
