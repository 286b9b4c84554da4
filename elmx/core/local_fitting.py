"""Fit one local layer: halve the rows at medians D times, and solve a ridge problem in every cell.

All C = 2^D cells hold the same number of rows, m, so the layer is one batched product and one batched
solve:

    β_c = (H_cᵀ W H_c + αI)⁻¹ H_cᵀ G_c,

where W holds the rows' weights, and G (m×q) their weighted targets. The cost per row does not depend on C.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, tree_to_backend
from elmx.core.local_network import LocalLayers, hard_tanh
from elmx.data.blocks import map_blocks

# A split sorts 64-bit integers that hold a fixed-point key above a row's position. So equal keys are divided
# alike on every backend, and no separate index array is permuted.
_POSITION_BITS = 32
_KEY_RESOLUTION = 2.0**-22
_MAX_KEY = 2.0**30

_MIN_CELL_STD = 1e-3  # of a scaled feature; it may be constant in a cell


class LocalLayerSpec(NamedTuple):
    """The part of a layer that is drawn first. The shapes are those of `LocalLayers`, without S."""

    feature_indices: np.ndarray
    split_directions: np.ndarray
    input_weights: np.ndarray
    biases: np.ndarray


class LocalTargets(NamedTuple):
    weighted_targets: Array
    """G, n×q."""
    weights: Array | None


class _FittedCells(NamedTuple):
    centers: Array
    scales: Array
    output_weights: Array
    indices: Array
    """Of the rows, in the order of the cells."""
    outputs: Array


def fit_local_layer(
    backend: Backend, spec: LocalLayerSpec, U: Array, targets: LocalTargets, alpha: float
) -> tuple[LocalLayers, Array]:
    """Return the layer and its outputs, n×q, on the backend. U is n×r in float32, and 2^D divides n."""
    xp, spec = backend.xp, tree_to_backend(spec, backend)
    values_per_row = sum(spec.input_weights.shape) + targets.weighted_targets.shape[1]
    block_size = backend.get_block_size(values_per_row)

    # The first levels cut the rows into subtrees of one block, which the workers then take one at a time.
    subtree_count = max(len(U) / block_size, backend.get_worker_count())
    top_depth = min(math.ceil(math.log2(subtree_count)), len(spec.split_directions))
    subtrees, thresholds = [xp.arange(len(U), dtype=np.int64)], list[Array]()
    if top_depth:
        top = spec._replace(split_directions=spec.split_directions[:top_depth])
        compute_keys = partial(backend.compile(_compute_top_keys), backend, None, top)
        keys = map_blocks(backend, U, block_size, compute_keys, backend)
    for level in range(top_depth):
        halve = partial(backend.compile(_halve_cells), backend, None, keys[:, level].copy())
        halves, level_thresholds = zip(*backend.map(halve, subtrees), strict=True)
        subtrees = [pair[side] for pair in halves for side in (0, 1)]
        thresholds.append(xp.concatenate(level_thresholds))

    remaining = spec._replace(split_directions=spec.split_directions[top_depth:])
    fit_subtree = partial(backend.compile(_fit_subtree), backend, alpha, remaining, U, targets)
    lower_thresholds, parts = zip(*backend.map(fit_subtree, subtrees), strict=True)
    thresholds += map(xp.concatenate, zip(*lower_thresholds, strict=True))
    cells = _FittedCells(*map(xp.concatenate, zip(*parts, strict=True)))

    layer = LocalLayers(
        feature_indices=spec.feature_indices,
        split_directions=spec.split_directions,
        thresholds=xp.concatenate(thresholds),
        centers=cells.centers,
        scales=cells.scales,
        input_weights=spec.input_weights,
        biases=spec.biases,
        output_weights=cells.output_weights,
    )
    return LocalLayers(*(array[None] for array in layer)), backend.scatter_rows(cells.outputs, cells.indices)


def _compute_keys(backend: Backend, directions: Array, V: Array) -> Array:
    """Return the fixed-point keys of each level, D×m, for V of shape k×m."""
    keys = backend.matmul(directions / _KEY_RESOLUTION, V.astype(np.float64))
    return backend.xp.rint(backend.xp.clip(keys, -_MAX_KEY, _MAX_KEY)).astype(np.int32)


def _compute_top_keys(backend: Backend, _: None, spec: LocalLayerSpec, U: Array) -> Array:
    return _compute_keys(backend, spec.split_directions, U.T[spec.feature_indices]).T


def _halve_cells(backend: Backend, _: None, keys: Array, positions: Array) -> tuple[Array, Array]:
    """Split each row of `positions` (C×m, or m) at its median key. Return 2C×(m/2), and C thresholds."""
    xp, half = backend.xp, positions.shape[-1] // 2
    packed = (xp.take(keys, positions).astype(np.int64) << _POSITION_BITS) + positions
    packed = backend.partition(packed.reshape(-1, 2 * half), half)
    below, above = xp.max(packed[:, :half], axis=1) >> _POSITION_BITS, packed[:, half] >> _POSITION_BITS
    thresholds = ((below + above) * (_KEY_RESOLUTION / 2)).astype(np.float32)
    return (packed & (2**_POSITION_BITS - 1)).reshape(-1, half), thresholds


def _fit_subtree(
    backend: Backend, alpha: float, spec: LocalLayerSpec, U: Array, targets: LocalTargets, indices: Array
) -> tuple[list[Array], _FittedCells]:
    """Return the thresholds of each remaining level, and the cells."""
    xp, matmul = backend.xp, backend.matmul
    indices = xp.sort(indices)  # so that positions order equal keys as the indices do
    V = xp.take(U, indices, axis=0).T[spec.feature_indices]
    positions, thresholds = xp.arange(len(indices), dtype=np.int64)[None], []
    keys = _compute_keys(backend, spec.split_directions, V)
    for level in range(len(keys)):
        positions, level_thresholds = _halve_cells(backend, None, keys[level], positions)
        thresholds.append(level_thresholds)

    V = xp.take(V, positions, axis=1)  # k×C×m
    centers = xp.mean(V, axis=2, keepdims=True, dtype=np.float64).astype(np.float32)
    V -= centers
    scales = 1 / (xp.sqrt(xp.mean(V * V, axis=2, keepdims=True)) + _MIN_CELL_STD)
    V *= scales
    z = matmul(spec.input_weights.T, V.reshape(len(V), -1))
    z += spec.biases[:, None]
    H = xp.swapaxes(backend.activate(hard_tanh, z).reshape(-1, *positions.shape), 0, 1)  # C×L×m

    def take_cells(array: Array) -> Array:
        return xp.take(xp.take(array, indices, axis=0), positions, axis=0)

    weighted = H if targets.weights is None else H * take_cells(targets.weights)[:, None]
    gram = matmul(weighted, xp.swapaxes(H, 1, 2)) + alpha * xp.eye(H.shape[1], dtype=np.float32)
    output_weights = xp.linalg.solve(gram, matmul(H, take_cells(targets.weighted_targets)))
    outputs = matmul(xp.swapaxes(H, 1, 2), output_weights).reshape(len(indices), -1)
    return thresholds, _FittedCells(
        centers[..., 0].T,
        scales[..., 0].T,
        xp.swapaxes(output_weights, 1, 2),
        xp.take(indices, positions.reshape(-1)),
        outputs,
    )
