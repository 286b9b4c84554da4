"""One pass over a batch for the gradient of the squared error, Hᵀ W r, with nothing stored."""

from typing import Any

import numpy as np

from elmx.backends import Array, Backend, HiddenProducts
from elmx.core.activations import Activation
from elmx.core.hidden_layer import HiddenLayer, LayerArrays, LayerConstants, compute_features, select_products
from elmx.data.batch import Batch
from elmx.data.blocks import Block, reduce_blocks


def compute_residual_sums(
    backend: Backend,
    layer: HiddenLayer,
    batch: Batch,
    coefficients: np.ndarray,
    subtract_targets: bool,
    dtype: Any = np.float64,
) -> np.ndarray:
    """Return [HᵀWr; Σ Wr; Σ Wr²], (L + 2)×q, with H in `dtype`. W holds the rows' weights.

    `coefficients` is [β; intercept], (L + 1)×q, and r = Hβ + intercept, less Y if `subtract_targets`.
    """
    constants, arrays = layer.to_backend(backend, dtype)
    target_count = batch.Y.shape[1]
    products = select_products(backend, layer, batch.row_count, dtype, "compute_gradient", target_count)
    weights, intercept = constants.activation.absorb_gain(coefficients[:-1], coefficients[-1])
    vectors, offsets = backend.asarray(weights.T, dtype), backend.asarray(intercept, dtype)
    step = backend.compile(_compute_block_sums)

    def add_block(total: Array | None, block: Block) -> Array:
        Y = block.Y if subtract_targets else None
        sums = step(backend, (constants, products), arrays, vectors, offsets, block.X, Y, block.weights)
        return sums if total is None else total + sums

    values_per_row = 2 * (batch.X.shape[1] + layer.weights.shape[1] + target_count)
    block_size = products.get_block_size(layer.node_count, values_per_row)
    sums = reduce_blocks(backend, batch, block_size, add_block, backend.xp.add)
    return apply_gain_to_sums(constants.activation, backend.to_numpy(sums).T)


def apply_gain_to_sums(activation: Activation, sums: np.ndarray) -> np.ndarray:
    """From the sums of the formula's values to those of H = offset + gain · formula."""
    return np.vstack([activation.gain * sums[:-2] + activation.offset * sums[-2], sums[-2:]])


def _compute_block_sums(
    backend: Backend,
    static: tuple[LayerConstants, HiddenProducts],
    arrays: LayerArrays,
    vectors: Array,
    intercept: Array,
    X: Array,
    Y: Array | None,
    weights: Array | None,
) -> Array:
    (constants, products), xp = static, backend.xp
    features = compute_features(backend, constants, arrays.scaler, X)
    targets = None if Y is None else Y.T.astype(constants.dtype)
    row_scales = (xp.ones(X.shape[0]) if weights is None else xp.sqrt(weights)).astype(constants.dtype)
    return products.compute_gradient(arrays.weights, features, vectors, intercept, targets, row_scales)
