"""Add nodes to a frozen layer, for features that were constant until now.

The earlier rows are gone, but each has the constant in such a feature. So on those rows a node of that
feature alone is constant, and a copy of an existing node with a weight on the feature equals the original.
Both extend the sufficient statistics exactly. The first kind learns the feature's own effect, and the second
its interactions.
"""

from dataclasses import dataclass

import numpy as np

from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_block
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.training.refit import require_statistics
from elmx.training.single_layer import FittedLayer


@dataclass(frozen=True)
class ExtensionConfig:
    steepnesses: tuple[float, ...] = (*np.geomspace(20, 1, 24), *np.geomspace(0.5, 1e-4, 8))
    """Of a feature's own nodes, over its first deviation. The gentle ones are for far larger deviations."""
    max_copied_count: int = 32


CONFIG = ExtensionConfig()


def measure_new_deviations(fitted: FittedLayer, batch: Batch) -> np.ndarray:
    """Return how far host rows deviate in each feature that has been constant, and zero for the others."""
    minimum, maximum = fitted.spec.feature_range
    X = batch.X if batch.weights is None else batch.X[batch.weights > 0]
    return np.where(maximum > minimum, 0, np.abs(X - minimum).max(axis=0, initial=0))


def extend_layer(fitted: FittedLayer, deviations: np.ndarray, rng: np.random.Generator) -> FittedLayer:
    """Return the layer with nodes for each feature whose deviation is positive, and with its statistics."""
    spec, indices = fitted.spec, np.flatnonzero(deviations)
    old_count, constants = spec.layer.node_count, spec.feature_range[0]
    copied = np.unique(np.linspace(0, old_count - 1, CONFIG.max_copied_count).astype(int))
    layer = _add_nodes(spec.layer, copied, indices, constants, deviations, rng)

    # A node of the new features alone starts as a copy of node 0, until its moments are set below.
    sources = np.r_[:old_count, copied, np.zeros(len(CONFIG.steepnesses) * len(indices), int)]
    is_varying = np.arange(len(sources)) < old_count + len(copied)
    statistics = require_statistics(fitted, "partial_fit").select_nodes(sources)
    values = ACTIVATIONS[layer.activation].apply_gain(compute_hidden_block(layer, constants[None])[:, 0])
    row_mask = 1 if statistics.is_qr_factor else is_varying[:, None]
    statistics = statistics._replace(
        node_mean=np.where(is_varying, statistics.node_mean, values),
        gram_matrix=statistics.gram_matrix * is_varying * row_mask,
        cross_product=statistics.cross_product * row_mask,
    )

    scales, rbf = spec.prior_scales, spec.rbf_parameters
    spec = spec._replace(
        layer=layer,
        feature_range=spec.feature_range + np.outer([-1, 1], deviations),
        prior_scales=None if scales is None else np.where(is_varying, scales[sources], scales.max()),
        rbf_parameters=rbf
        and rbf._replace(
            centers=rbf.centers[sources], bandwidths=np.where(is_varying, rbf.bandwidths[sources], np.inf)
        ),
    )
    return fitted._replace(spec=spec, statistics=statistics)


def _add_nodes(
    layer: HiddenLayer,
    copied: np.ndarray,
    indices: np.ndarray,
    constants: np.ndarray,
    deviations: np.ndarray,
    rng: np.random.Generator,
) -> HiddenLayer:
    """Return the layer, its `copied` nodes with weights on the new features, and those features' nodes."""
    scaler = _add_outputs(layer.scaler, indices, constants, deviations)
    count, own_count = len(indices), len(CONFIG.steepnesses) * len(indices)
    old_width = scaler.projection.shape[1] - count if scaler.projection is not None else 0
    origin = scaler.transform(constants[None])[0, old_width:]
    is_radial = layer.feature_map != "linear"

    # The old nodes, with weights of zero on the new features u and on their squares.
    linear, squares, biases = np.split(layer.weights, [old_width, -1], axis=1)
    squares = np.broadcast_to(squares, linear.shape) if is_radial else squares
    rows = np.r_[: layer.node_count, copied]
    linear, squares, biases = (
        np.pad(each[rows], ((0, own_count), (0, 0))) for each in (linear, squares, biases)
    )

    # A new term is slope · (u − center), or for RBF nodes its square. Copies are centered on the constant.
    slopes, centers = np.zeros((2, len(biases), count))
    slopes[layer.node_count : len(rows)] = rng.normal(0, count**-0.5, (len(copied), count))
    own_rows, own_features = np.arange(len(rows), len(biases)), np.arange(own_count) % count
    slopes[own_rows, own_features] = np.repeat(CONFIG.steepnesses, count)
    centers[own_rows, own_features] = rng.uniform(-1, 1, own_count)
    centers += origin
    if is_radial:
        gammas = slopes**2
        parts = [
            linear,
            -2 * gammas * centers,
            squares,
            gammas,
            biases + np.vecdot(gammas, centers**2)[:, None],
        ]
        return HiddenLayer(scaler, np.hstack(parts), layer.activation, "squares")
    parts = [linear, slopes, biases - np.vecdot(slopes, centers)[:, None]]
    return HiddenLayer(scaler, np.hstack(parts), layer.activation)


def _add_outputs(
    scaler: Scaler, indices: np.ndarray, constants: np.ndarray, deviations: np.ndarray
) -> Scaler:
    """Return the scaler with one more output for each new feature, which its deviation moves by about one."""
    is_new, identity = deviations > 0, np.eye(len(deviations))
    factors = np.ones(len(is_new)) if scaler.factors is None else scaler.factors
    is_ignored = is_new & (scaler.scale * factors == 0)  # without scaling, the old nodes still read it
    scale = np.where(is_ignored, 1 / np.where(is_new, deviations, 1), scaler.scale)
    factors = np.where(is_ignored, 1, factors)
    projection = (identity if scaler.projection is None else scaler.projection) * ~is_ignored[:, None]
    added = identity[:, indices] / (scale * factors * deviations)[indices]
    offset = np.where(is_ignored, constants, scaler.offset)
    return Scaler(offset, scale, scaler.uses_asinh, factors, np.hstack([projection, added]))
