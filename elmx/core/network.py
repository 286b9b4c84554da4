"""A trained network, Hβ + intercept. Every model is built on a sum of networks."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, HiddenProducts, get_array_backend, transfer_array
from elmx.core.hidden_layer import HiddenLayer, LayerArrays, LayerConstants, compute_features, select_products
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.blocks import map_blocks


class Network(NamedTuple):
    layer: HiddenLayer
    output_weights: np.ndarray
    """β, L×q."""
    intercept: np.ndarray

    @classmethod
    def from_centered(
        cls,
        layer: HiddenLayer,
        output_weights: np.ndarray,
        node_offset: np.ndarray,
        target_offset: np.ndarray,
    ) -> "Network":
        """Return the network (H − node_offset) · β + target_offset."""
        return cls(layer, output_weights, target_offset - node_offset @ output_weights)

    def multiply(self, factor: np.ndarray | float) -> "Network":
        """Return the network with its outputs multiplied by a number, or by one for each target."""
        return Network(self.layer, self.output_weights * factor, self.intercept * factor)


def concatenate_networks(networks: Sequence[Network], scaler: Scaler) -> Network:
    """Return the sum of networks of one kind as one wider network, whose features come from `scaler`."""
    layers, output_weights, intercepts = zip(*networks, strict=True)
    layer = layers[0]._replace(scaler=scaler, weights=np.vstack([each.weights for each in layers]))
    return Network(layer, np.vstack(output_weights), np.sum(intercepts, axis=0))


def compute_outputs(
    backend: Backend, networks: Sequence[Network], X: Array, dtype: Any = np.float64
) -> Array:
    """Return the sum of the networks' outputs, n×q, computed on `backend` and returned on the device of X."""
    compute_block, block_size = prepare_outputs(backend, networks, X.shape[0], dtype)
    return map_blocks(backend, X, block_size, compute_block, get_array_backend(X))


def subtract_outputs(networks: Sequence[Network], backend: Backend, batch: Batch) -> Batch:
    """Return the batch with the networks' residuals as its targets, on the device of X."""
    outputs = compute_outputs(backend, networks, batch.X)
    owner = get_array_backend(outputs)
    return batch._replace(Y=owner.asarray(transfer_array(batch.Y, owner), np.float64) - outputs)


class PreparedOutputs(NamedTuple):
    compute_block: Callable[[Array], Array]
    """From a block of rows on the backend, m×p, to the sum of the networks' outputs, m×q."""
    block_size: int


type NetworkSteps = tuple[tuple[LayerConstants, HiddenProducts], ...]
"""For each network, what a compiled step treats as constant."""


class NetworkArrays(NamedTuple):
    """A sum of networks, on a backend."""

    layers: list[LayerArrays]
    transposed_output_weights: list[Array]
    intercept: Array


def prepare_outputs(
    backend: Backend, networks: Sequence[Network], row_count: int, dtype: Any = np.float64
) -> PreparedOutputs:
    """Move the networks to the backend, each with the products that are fastest for `row_count` rows."""
    layers, arrays = [network.layer for network in networks], upload_networks(backend, networks, dtype)
    steps, block_size = plan_steps(backend, layers, row_count, len(arrays.intercept), dtype)
    return PreparedOutputs(partial(sum_outputs, backend, steps, arrays), block_size)


def upload_networks(backend: Backend, networks: Sequence[Network], dtype: Any = np.float64) -> NetworkArrays:
    layers, weights, intercepts = [], [], []
    for layer, output_weights, intercept in networks:
        constants, arrays = layer.to_backend(backend, dtype)
        output_weights, intercept = constants.activation.absorb_gain(output_weights, intercept)
        layers.append(arrays)
        weights.append(backend.asarray(output_weights.T, dtype))
        intercepts.append(intercept)
    return NetworkArrays(layers, weights, backend.asarray(sum(intercepts)))


def plan_steps(
    backend: Backend,
    layers: Sequence[HiddenLayer],
    row_count: int,
    output_count: int,
    dtype: Any = np.float64,
) -> tuple[NetworkSteps, int]:
    """Return the fastest products for `row_count` rows, and the number of rows in a block."""
    steps, block_sizes, node_counts = [], [], Counter[str]()
    for layer in layers:
        node_counts[layer.activation] += layer.node_count
    for layer in layers:
        # Networks with one activation share a kernel, so they amortize its start-up together.
        shared_row_count = row_count * node_counts[layer.activation] // max(layer.node_count, 1)
        products = select_products(backend, layer, shared_row_count, dtype, "multiply", output_count)
        steps.append((layer.get_constants(dtype), products))
        values_per_row = len(layer.scaler.offset) + layer.weights.shape[1] + output_count
        block_sizes.append(products.get_block_size(2 * layer.node_count, 2 * values_per_row))
    return tuple(steps), min(block_sizes)


def sum_outputs(backend: Backend, steps: NetworkSteps, arrays: NetworkArrays, X: Array) -> Array:
    """Return the sum of the networks' outputs, m×q, for a block of rows on the backend."""
    total, add_outputs = arrays.intercept, backend.compile(_add_outputs)
    for arguments in zip(steps, arrays.layers, arrays.transposed_output_weights, strict=True):
        total = add_outputs(backend, *arguments, X, total)
    return total


def _add_outputs(
    backend: Backend,
    static: tuple[LayerConstants, HiddenProducts],
    arrays: LayerArrays,
    transposed_output_weights: Array,
    X: Array,
    total: Array,
) -> Array:
    constants, products = static
    features = compute_features(backend, constants, arrays.scaler, X)
    return total + products.multiply(arrays.weights, features, transposed_output_weights).T
