"""The hidden layer, H = g(XW + b).

X is n×p, W is p×L, b has L values, and H is n×L. The layer first scales X to U (see `scaler`), and it stores
W and b together, as the L×(p + 1) matrix `weights` = [Wᵀ b]. With the features F = [U 1]ᵀ,

    Hᵀ = g(weights @ F).

RBF nodes are the same product on other features. The squared distance γ‖u − c‖² is linear in [u, ‖u‖², 1],
or in [u, u², 1] if each node has its own γ for each feature.

A block has m rows. Its U has r columns, its F has k rows, and its H is held transposed, as L×m, which suits
BLAS. An activation is g(z) = offset + gain · f(slope · z): `compute_hidden_block` is the plain evaluation of
f, and `compute_hidden_activations` returns H. Large jobs multiply by H without storing it, through the
`HiddenProducts` (see `backends/base.py`) that `select_products` returns.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, HiddenProducts, get_host_backend
from elmx.core.activations import ACTIVATIONS, Activation
from elmx.core.scaler import Scaler
from elmx.data.blocks import map_blocks

type FeatureMap = Literal["linear", "norm", "squares"]
"""[u, 1], [u, ‖u‖², 1] or [u, u², 1]."""


class LayerConstants(NamedTuple):
    """The part of a layer that a compiled step treats as constant."""

    activation: Activation
    feature_map: FeatureMap
    uses_asinh: bool
    dtype: Any


class LayerArrays(NamedTuple):
    """The part of a layer that a compiled step takes as arguments, on the backend."""

    scaler: Scaler
    weights: Array
    """Multiplied by the activation's slope."""


class HiddenLayer(NamedTuple):
    scaler: Scaler
    weights: np.ndarray
    """L×k: one row per node and one column per feature. The last column is the bias."""
    activation: str
    feature_map: FeatureMap = "linear"

    @property
    def node_count(self) -> int:
        return len(self.weights)

    @property
    def values_per_row(self) -> int:
        """The number of values that evaluating one row holds in memory."""
        return self.node_count + len(self.scaler.offset)

    def select_nodes(self, indices: np.ndarray | slice) -> "HiddenLayer":
        return self._replace(weights=self.weights[indices])

    def get_constants(self, dtype: Any) -> LayerConstants:
        return LayerConstants(ACTIVATIONS[self.activation], self.feature_map, self.scaler.uses_asinh, dtype)

    def to_backend(self, backend: Backend, dtype: Any = np.float64) -> tuple[LayerConstants, LayerArrays]:
        constants = self.get_constants(dtype)
        weights = self.weights if (slope := constants.activation.slope) == 1 else slope * self.weights
        return constants, LayerArrays(self.scaler.to_backend(backend, dtype), backend.asarray(weights, dtype))


def create_dense_layer(scaler: Scaler, W: np.ndarray, b: np.ndarray, activation: str) -> HiddenLayer:
    """Return the nodes g(uW + b), with W p×L."""
    return HiddenLayer(scaler, np.column_stack([W.T, b]), activation)


def create_rbf_layer(
    scaler: Scaler, centers: np.ndarray, gamma: np.ndarray | float, kernel: str
) -> HiddenLayer:
    """Return the nodes kernel(Σ γ · (u − c)²), with scaled `centers` L×p.

    `gamma` is a number, L×1 (one per node) or L×p (one per node and feature).
    """
    gamma = np.broadcast_to(gamma, (len(centers), 1)) if np.ndim(gamma) == 0 else gamma
    weights = np.column_stack([-2 * gamma * centers, gamma, (gamma * centers**2).sum(axis=1)])
    return HiddenLayer(scaler, weights, kernel, "norm" if np.shape(gamma)[1] == 1 else "squares")


def compute_features(backend: Backend, constants: LayerConstants, scaler: Scaler, X: Array) -> Array:
    """Return F, k×m, for a block X. The last feature is the constant 1."""
    xp = backend.xp
    # Under `jit`, the scaler's own flag is traced.
    U = scaler._replace(uses_asinh=constants.uses_asinh).transform_block(backend, X, constants.dtype)
    features = [U, xp.ones((1, U.shape[1]), dtype=constants.dtype)]
    if constants.feature_map != "linear":
        squares = U * U
        features.insert(
            1, squares if constants.feature_map == "squares" else xp.sum(squares, 0, keepdims=True)
        )
    return xp.concatenate(features)


def compute_preactivations(layer: HiddenLayer, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Return (XW + b)ᵀ times the activation's slope, L×m, for host rows."""
    host = get_host_backend()
    constants, (scaler, weights) = layer.to_backend(host, dtype)
    return np.asarray(host.matmul(weights, compute_features(host, constants, scaler, X)))


def compute_hidden_block(layer: HiddenLayer, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Return g(XW + b)ᵀ before the activation's gain and offset, L×m, for host rows."""
    formula = ACTIVATIONS[layer.activation].formula
    return np.asarray(get_host_backend().activate(formula, compute_preactivations(layer, X, dtype)))


def compute_hidden_activations(
    backend: Backend,
    layer: HiddenLayer,
    X: Array,
    output_backend: Backend | None = None,
    dtype: Any = np.float64,
) -> Array:
    """Return the whole of H, n×L, computed in `dtype`. It stays on `backend` without an `output_backend`."""
    constants, arrays = layer.to_backend(backend, dtype)
    products = select_products(backend, layer, X.shape[0], dtype, "evaluate")
    evaluate = partial(backend.compile(_evaluate_block), backend, (constants, products), arrays)
    block_size = backend.get_block_size(layer.values_per_row)
    return map_blocks(backend, X, block_size, evaluate, output_backend or backend)


def _evaluate_block(
    backend: Backend, static: tuple[LayerConstants, HiddenProducts], arrays: LayerArrays, X: Array
) -> Array:
    constants, products = static
    features = compute_features(backend, constants, arrays.scaler, X)
    return constants.activation.apply_gain(products.evaluate(arrays.weights, features)).T


def select_products(
    backend: Backend, layer: HiddenLayer, row_count: int, dtype: Any, method: str, vector_count: int = 0
) -> HiddenProducts:
    """Return the products that are fastest at calling `method` on `row_count` rows, start-up included."""
    activation, costs, fused = ACTIVATIONS[layer.activation], backend.get_costs(dtype), None
    if activation.is_continuous and (fused_costs := costs.get_fused(method)):
        job = method, layer.weights.shape[1], vector_count
        saved_seconds = (
            row_count * layer.node_count * (costs.blocked.estimate(*job) - fused_costs.estimate(*job))
        )
        fused = backend.load_fused_products(activation.formula, dtype, [method], saved_seconds)
    return fused or HiddenProducts(backend, activation.formula)


def scale_table(backend: Backend, scaler: Scaler, X: Array) -> Array:
    """Return the whole of U, n×r, in float64 on the backend."""
    scale_block = partial(
        backend.compile(_scale_block), backend, scaler.uses_asinh, scaler.to_backend(backend, np.float64)
    )
    return map_blocks(backend, X, backend.get_block_size(len(scaler.offset)), scale_block, backend)


def _scale_block(backend: Backend, uses_asinh: bool, scaler: Scaler, X: Array) -> Array:
    return scaler._replace(uses_asinh=uses_asinh).transform_block(backend, X, np.float64).T
