"""Local layers: each divides the feature space into cells, and has a small ELM in every cell.

A layer reads k scaled features, v. A binary tree of depth D takes v to one of C = 2^D cells: at level d it
compares v · direction_d with the threshold of the node that v has reached. In cell c the output is

    clip(((v − center_c) · scale_c) W + b, −1, 1) · β_c.

The cells share W (k×L) and b, and each has its own β_c (L×q). So a layer has C · L nodes, of which a row
evaluates only L. `local_fitting.py` fits one layer, and `training/local_boosting.py` a sequence of them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, Operand, get_array_backend, tree_to_backend
from elmx.core.scaler import Scaler
from elmx.data.blocks import map_blocks


class LocalLayers(NamedTuple):
    """S layers of one shape, stacked along the first axis so that they are evaluated together."""

    feature_indices: Array
    """S×k, among the scaled features."""
    split_directions: Array
    """S×D×k."""
    thresholds: Array
    """S×(C − 1), level by level: node i has the children 2i + 1 and, above its threshold, 2i + 2."""
    centers: Array
    """S×C×k."""
    scales: Array
    """S×C×k."""
    input_weights: Array
    """S×k×L."""
    biases: Array
    """S×L."""
    output_weights: Array
    """S×C×q×L."""


class LocalFeatureMap(NamedTuple):
    """The features of X that local layers may read, and the scaler that maps them to r values."""

    indices: np.ndarray
    scaler: Scaler


class LocalNetwork(NamedTuple):
    """The sum of local layers, times a factor for each target."""

    feature_map: LocalFeatureMap
    layers: LocalLayers
    output_scale: np.ndarray
    """In float64, so that targets of any magnitude suit the float32 weights."""
    output_variance: np.ndarray
    """The mean square of the layers' sum on held-out rows, before `output_scale`."""

    @property
    def layer_count(self) -> int:
        return len(self.layers.biases)

    def multiply(self, factor: np.ndarray | float) -> "LocalNetwork":
        """Return the network with its outputs multiplied by a number, or by one for each target."""
        return self._replace(output_scale=self.output_scale * factor)


def scale_local_features(backend: Backend, _: None, feature_map: LocalFeatureMap, X: Array) -> Array:
    """Return U, m×r, for a block X. The scaler is a robust one, and under `jit` its own flag is traced."""
    scaler = feature_map.scaler._replace(uses_asinh=True)
    return scaler.transform_block(backend, X[:, feature_map.indices], np.float64).T


def evaluate_local_layers(backend: Backend, _: None, layers: LocalLayers, U: Array) -> Array:
    """Return the sum of the layers' outputs, m×q, for a block of scaled features."""
    xp, (layer_count, cell_count) = backend.xp, layers.centers.shape[:2]
    layer_indices = xp.arange(layer_count)[:, None]
    V = U.T[layers.feature_indices]  # S×k×m
    keys = backend.matmul(layers.split_directions, V.astype(np.float64, copy=False))

    nodes = xp.zeros((layer_count, len(U)), dtype=np.int64)
    for level in range(keys.shape[1]):
        thresholds = xp.take(layers.thresholds, nodes + layer_indices * (cell_count - 1))
        nodes = 2 * nodes + 1 + (keys[:, level] > thresholds)
    cells = nodes - (cell_count - 1) + layer_indices * cell_count

    centers, scales, output_weights = (
        xp.take(table.reshape(-1, *table.shape[2:]), cells, axis=0)
        for table in (layers.centers, layers.scales, layers.output_weights)
    )
    standardized = (xp.swapaxes(V, 1, 2) - centers) * scales
    z = backend.matmul(standardized, layers.input_weights.astype(standardized.dtype, copy=False))
    z += layers.biases[:, None]
    H = backend.activate(hard_tanh, z)
    return xp.sum(xp.einsum("sml,smql->smq", H, output_weights.astype(H.dtype, copy=False)), axis=0)


def hard_tanh(ops: Any, z: Operand) -> Operand:
    """The activation of local nodes, which is as accurate here as tanh and far cheaper."""
    return ops.clip(z, -1, 1)


def get_local_block_size(backend: Backend, network: LocalNetwork) -> int:
    layer_count, _, target_count, node_count = network.layers.output_weights.shape
    values_per_row = layer_count * node_count * (1 + target_count) + len(network.feature_map.indices)
    return backend.get_block_size(values_per_row, min_size=16)


def compute_local_outputs(backend: Backend, network: LocalNetwork, X: Array) -> Array:
    """Return the network's outputs, n×q, computed on `backend` and returned on the device of X."""
    step = partial(backend.compile(compute_local_block), backend, None, tree_to_backend(network, backend))
    return map_blocks(backend, X, get_local_block_size(backend, network), step, get_array_backend(X))


def compute_local_block(backend: Backend, _: None, network: LocalNetwork, X: Array) -> Array:
    U = scale_local_features(backend, None, network.feature_map, X)
    return evaluate_local_layers(backend, None, network.layers, U) * network.output_scale
