"""Hidden nodes that are drawn without the targets: uniform, sparse, or radial basis functions.

Draws are made node by node, so the first nodes of a wide layer are exactly a narrower layer.
"""

from dataclasses import dataclass

import numpy as np

from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import HiddenLayer, compute_preactivations, create_dense_layer, create_rbf_layer
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.seeding import RandomStream, create_rng
from elmx.data.weighted_statistics import compute_variance

_MAX_DISTANCE_COUNT = 2**20  # held at once


@dataclass(frozen=True)
class RandomLayerConfig:
    steepness: float = 1.2
    """Of a sparse node, per standard deviation of the features."""
    min_coverage: float = 0.03
    """The fraction of the rows within one bandwidth of the narrowest RBF node."""
    reference_row_count: int = 256
    """The rows on which coverage is measured. They resolve `min_coverage` with eight rows."""
    neighbor_count: int = 256
    """The rows searched for a center's second row, at a cost below that of one node on every row."""
    interpolation_range: tuple[float, float] = (0.3, 0.5)
    """Where a center lies between its two rows. On a grid, exact midpoints would be other rows."""


CONFIG = RandomLayerConfig()


def draw_uniform_layer(
    scaler: Scaler, node_count: int, activation: str, weight_range: tuple[float, float], seed: int
) -> HiddenLayer:
    """Return the classic ELM layer, whose weights and biases are uniform in `weight_range`."""
    weights = np.random.default_rng(seed).uniform(*weight_range, (node_count, len(scaler.offset) + 1))
    return HiddenLayer(scaler, weights, activation)


def draw_sparse_layer(
    scaler: Scaler, node_count: int, activation: str, sample: Batch, seed: int
) -> HiddenLayer:
    """Return nodes that are centered among the rows, each with its own sparse direction and steepness.

    Sparse directions capture the effects of one or a few features, for which dense ones need far more nodes.
    """
    U = scaler.transform(sample.X)
    std = np.sqrt(compute_variance(U, sample.normalize_weights()))
    varying = np.flatnonzero(std) if std.any() else np.arange(len(std))

    uniform = create_rng(seed, RandomStream.NODE_INPUTS).random((node_count, len(varying) + 2))
    density = (2 * len(varying)) ** -uniform[:, :1]  # from all of the features down to one
    steepness = CONFIG.steepness * np.exp(2 * uniform[:, 1:2] - 1)
    draws = uniform[:, 2:]
    is_used = draws <= np.maximum(density, draws.min(axis=1, keepdims=True))
    directions = create_rng(seed, RandomStream.NODE_DIRECTIONS).standard_normal(is_used.shape) * is_used
    directions *= steepness / np.linalg.norm(directions, axis=1, keepdims=True)

    weights = np.zeros((node_count, len(std)))
    weights[:, varying] = directions / np.where(std > 0, std, 1)[varying] / ACTIVATIONS[activation].slope
    biases = -(weights * draw_centers(U, U, node_count, seed)).sum(axis=1)
    return create_dense_layer(scaler, weights.T, biases, activation)


def draw_rbf_nodes(
    scaler: Scaler, node_count: int, sample: Batch, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return unscaled centers (L×p) and bandwidths σ (L). Narrow nodes fit detail, wide ones trends."""
    U = scaler.transform(sample.X)
    centers = draw_centers(sample.X, U, node_count, seed)
    coverage = CONFIG.min_coverage ** create_rng(seed, RandomStream.NODE_BANDWIDTHS).random(node_count)
    layer = create_rbf_layer(scaler, scaler.transform(centers), 1.0, "rbf")
    squared_radii = compute_squared_radii(layer, sample.X[-CONFIG.reference_row_count :], coverage)
    mean_squared_distance = 2 * compute_variance(U, sample.normalize_weights()).sum() or 1.0
    return centers, np.sqrt(np.maximum(squared_radii, 1e-3 * mean_squared_distance) / 2)


def compute_squared_radii(layer: HiddenLayer, reference_rows: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return the squared distance from each RBF node that contains its `coverage` of the reference rows."""
    distances = np.sort(np.abs(compute_preactivations(layer, reference_rows)), axis=1)
    ranks = 0.95 * coverage * len(reference_rows)
    radii = distances[np.arange(layer.node_count), np.clip(ranks, 2, len(reference_rows) - 1).astype(int)]
    return radii * np.minimum(ranks / 2, 1) ** 0.7  # a coverage that the rows cannot resolve is extrapolated


def draw_centers(
    X: np.ndarray, U: np.ndarray, count: int, seed: int, neighbor_count: int = CONFIG.neighbor_count
) -> np.ndarray:
    """Return `count` points among the shuffled rows X (m×p), from which no row can be recovered.

    Each row of the first half is paired with the nearest unequal row of the second, by its distance in U
    (m×r), and gives one point between the two. There are half as many points as rows, so they cannot
    determine the rows. The first points do not depend on `count`, and they repeat once every pair is used.
    """
    pair_count = max(len(X) // 2, 1)
    firsts = np.arange(min(pair_count, count))
    seconds = np.arange(len(X))[-min(pair_count, neighbor_count) :]
    U = U - U[0]
    candidates = U[seconds]
    chunks = np.array_split(firsts, 1 + len(firsts) * len(seconds) // _MAX_DISTANCE_COUNT)
    nearest = np.concatenate([_find_nearest_unequal(U[chunk], candidates) for chunk in chunks])
    fractions = create_rng(seed, RandomStream.CENTERS).uniform(*CONFIG.interpolation_range, (len(firsts), 1))
    points = X[firsts] + fractions * (X[seconds[nearest]] - X[firsts])
    return points[np.arange(count) % len(points)]


def _find_nearest_unequal(rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    row_norms, candidate_norms = ((table**2).sum(axis=1) for table in (rows, candidates))
    distances = row_norms[:, None] + candidate_norms - 2 * rows @ candidates.T
    # Rounding must neither separate equal rows, nor break a tie between equally near ones.
    tolerance = 1e-9 * (candidate_norms.mean() or 1)
    return np.where(distances > tolerance, distances + tolerance * np.arange(len(candidates)), np.inf).argmin(
        axis=1
    )
