"""Boost local layers on the residuals of a global model, for as long as the held-out error falls.

Each layer takes a Newton step for the loss. Validation rows set the length of that step for each target, and
decide when to stop. Rows, outputs and layers stay on the backend: only a few scores come back in each round.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, tree_to_backend, tree_to_host
from elmx.core.local_fitting import LocalTargets, fit_local_layer
from elmx.core.local_network import (
    LocalFeatureMap,
    LocalLayers,
    LocalNetwork,
    evaluate_local_layers,
    scale_local_features,
)
from elmx.core.network import Network, prepare_outputs
from elmx.data.batch import Batch
from elmx.data.blocks import map_blocks
from elmx.data.folds import Split
from elmx.initialization.local_features import LocalFeatures
from elmx.initialization.local_layer import LocalLayerSampler
from elmx.training.losses import Loss


@dataclass(frozen=True)
class LocalBoostingConfig:
    min_row_count: int = 8000
    """With fewer, global nodes resolve all that the rows can show."""
    rows_per_cell: int = 128
    max_depth: int = 13
    """Past a million rows the cells grow instead, so that a layer stays near 1 MB."""
    alpha: float = 30.0
    """For weights with a mean of one."""
    max_bytes_per_target: int = 28_000_000
    error_floor: float = 0.01
    """Of a constant's error. Gains count against the error plus this, so an accurate model stays smooth."""


CONFIG = LocalBoostingConfig()


@dataclass(frozen=True)
class LocalSchedule:
    """How much time to spend."""

    max_layer_count: int
    max_step: float
    """Shorter steps need more layers, and end at a lower error."""
    rounds_per_feature: float
    """Of the search for each layer's cells."""
    window_size: int
    min_gain: float
    """Boosting stops when `window_size` layers in a row remove less than this fraction of the error."""
    min_first_gain: float = -math.inf
    """It also stops if the first layer removes less than this."""

    def has_converged(self, gains: list[float]) -> bool:
        """`gains` has the fraction of the error that each layer so far has removed."""
        is_level = len(gains) >= self.window_size and sum(gains[-self.window_size :]) < self.min_gain
        return is_level or gains[0] < self.min_first_gain


class LocalRows(NamedTuple):
    """Rows as the boosting loop holds them."""

    U: Array
    """n×r, in float32."""
    Y: Array
    outputs: Array
    """Of the model so far."""
    weights: Array | None


def create_local_rows(
    backend: Backend, batch: Batch, network: Network, feature_map: LocalFeatureMap
) -> LocalRows:
    """Return a batch's rows on the backend, with the outputs of `network`."""
    scale_block = partial(backend.compile(_scale_block), backend, None, tree_to_backend(feature_map, backend))
    magnitude = np.abs(network.output_weights).max(axis=0) + 1e-150  # float32 has the narrower range
    normalized = network.multiply(1 / magnitude)
    compute_block, block_size = prepare_outputs(backend, [normalized], batch.row_count, np.float32)
    U = map_blocks(backend, batch.X, backend.get_block_size(4 * batch.X.shape[1]), scale_block, backend)
    outputs = map_blocks(backend, batch.X, block_size, compute_block, backend) * backend.asarray(magnitude)

    def copy_to_backend(array: Array) -> Array:
        return map_blocks(backend, array, backend.get_block_size(batch.Y.shape[1]), _to_float64, backend)

    weights = None if batch.weights is None else copy_to_backend(batch.weights)
    return LocalRows(U, copy_to_backend(batch.Y), outputs, weights)


def boost_local_layers(
    backend: Backend,
    rows: LocalRows,
    split: Split,
    halves: np.ndarray,
    features: LocalFeatures,
    loss: Loss,
    schedule: LocalSchedule,
    rng: np.random.Generator,
) -> LocalNetwork | None:
    """Return the layers that lower the validation error, or None if none does.

    `split` indexes `rows`, with the training rows in a random order. `halves` holds 0 or 1 for each row, and
    is the same within a group.
    """
    if len(split.training) < CONFIG.min_row_count / 2:  # as with zero weights, or one very large group
        return None
    depth = int(np.clip(round(np.log2(len(split.training) / CONFIG.rows_per_cell)), 1, CONFIG.max_depth))
    training_indices = split.training[: len(split.training) >> depth << depth]
    training, validation = (_take_rows(backend, rows, each) for each in (training_indices, split.validation))
    sampler = LocalLayerSampler(backend, training.U, halves[training_indices], features.weights, rng)
    booster = _Booster(backend, loss, training, validation)

    layers: list[LocalLayers] = []
    gains, variances = [], []
    while len(layers) < schedule.max_layer_count:
        layer, gain, variance = booster.add_layer(sampler, depth, schedule)
        layers.append(layer)
        # A step that is fitted to the validation rows gains about 1 / their number by chance.
        gains.append(gain - 2 / len(split.validation))
        variances.append(variance)
        byte_count = (len(layers) + 1) * sum(array.nbytes for array in layer)
        if schedule.has_converged(gains) or byte_count > CONFIG.max_bytes_per_target * rows.Y.shape[1]:
            break

    if (count := int(np.nanargmax(np.cumsum([0, *gains])))) == 0:
        return None
    stacked = LocalLayers(*map(np.concatenate, zip(*map(tree_to_host, layers[:count]), strict=True)))
    return LocalNetwork(features.feature_map, stacked, booster.output_scale, variances[count - 1])


class _Booster:
    """The training and validation rows, with their outputs so far."""

    def __init__(self, backend: Backend, loss: Loss, training: LocalRows, validation: LocalRows) -> None:
        self._backend, self._loss, self._training, self._validation = backend, loss, training, validation
        self._initial_outputs = validation.outputs
        _, Y, outputs, weights = tree_to_host(validation)
        batch = Batch(Y, Y, weights)
        gradient = np.asarray(loss.differentiate(np, Y, outputs).negative_gradient)
        scale = np.sqrt(batch.normalize_weights() @ gradient**2)
        self.output_scale = np.where(scale > 0, scale, 1)
        self._scale = backend.asarray(self.output_scale)
        self._errors = loss.evaluate(batch, outputs)
        constant = np.broadcast_to(loss.fit_constant(batch), Y.shape)
        self._error_floor = CONFIG.error_floor * loss.evaluate(batch, constant) + 1e-300

    def add_layer(
        self, sampler: LocalLayerSampler, depth: int, schedule: LocalSchedule
    ) -> tuple[LocalLayers, float, np.ndarray]:
        """Return the layer, the fraction of the error that it removes, and the `output_variance` so far."""
        backend, loss, training = self._backend, self._loss, self._training
        targets = backend.compile(_create_targets)(backend, loss, training, self._scale)
        spec = sampler.sample_layer(targets, depth, schedule.rounds_per_feature)
        layer, training_outputs = fit_local_layer(backend, spec, training.U, targets, CONFIG.alpha)

        evaluate = partial(backend.compile(evaluate_local_layers), backend, None, layer)
        block_size = backend.get_block_size(layer.output_weights[0, 0].size + layer.biases.size)
        outputs = map_blocks(backend, self._validation.U, block_size, evaluate, backend) * self._scale
        step, self._validation, summary = backend.compile(_take_step)(
            backend, (loss, schedule.max_step), self._validation, outputs, self._initial_outputs
        )
        self._training = training._replace(outputs=training.outputs + training_outputs * (step * self._scale))

        previous_errors, (self._errors, variance) = self._errors, backend.to_numpy(summary)
        gain = np.mean((previous_errors - self._errors) / (previous_errors + self._error_floor))
        output_weights = layer.output_weights * step.astype(np.float32)[:, None]
        return layer._replace(output_weights=output_weights), float(gain), variance / self.output_scale**2


def _scale_block(backend: Backend, _: None, feature_map: LocalFeatureMap, X: Array) -> Array:
    return scale_local_features(backend, None, feature_map, X).astype(np.float32)


def _to_float64(block: Array) -> Array:
    return block.astype(np.float64, copy=False)


def _take_rows(backend: Backend, rows: LocalRows, indices: np.ndarray) -> LocalRows:
    """Return some rows, with weights that have a mean of one."""
    take = partial(backend.xp.take, indices=backend.asarray(indices), axis=0)
    weights = None if rows.weights is None else take(rows.weights)
    weights = None if weights is None else weights / backend.xp.mean(weights)
    return LocalRows(take(rows.U), take(rows.Y), take(rows.outputs), weights)


def _differentiate(backend: Backend, loss: Loss, rows: LocalRows) -> tuple[Array, Array | None]:
    """Return the negative gradient and the hessian, both times the rows' weights."""
    gradient, hessian = loss.differentiate(backend.xp, rows.Y, rows.outputs)
    if rows.weights is None:
        return gradient, hessian
    return gradient * rows.weights[:, None], rows.weights if hessian is None else hessian * rows.weights


def _create_targets(backend: Backend, loss: Loss, rows: LocalRows, output_scale: Array) -> LocalTargets:
    """The hessian is scaled to a mean of one, so that α means the same under every loss."""
    gradient, hessian = _differentiate(backend, loss, rows)
    if hessian is None:
        return LocalTargets((gradient / output_scale).astype(np.float32), None)
    mean = backend.xp.mean(hessian)
    return LocalTargets(
        (gradient / (mean * output_scale)).astype(np.float32), (hessian / mean).astype(np.float32)
    )


def _take_step(
    backend: Backend, static: tuple[Loss, float], rows: LocalRows, direction: Array, initial_outputs: Array
) -> tuple[Array, LocalRows, Array]:
    """Return each target's step, the rows after it, and their mean loss and `output_variance`, 2×q."""
    xp, (loss, max_step) = backend.xp, static
    gradient, hessian = _differentiate(backend, loss, rows)
    curvature = direction**2 if hessian is None else hessian[:, None] * direction**2
    step = xp.clip(xp.sum(gradient * direction, axis=0) / (xp.sum(curvature, axis=0) + 1e-300), 0, max_step)
    outputs = rows.outputs + step * direction
    terms = xp.stack([loss.compute_row_losses(xp, rows.Y, outputs), (outputs - initial_outputs) ** 2])
    terms = terms if rows.weights is None else terms * rows.weights[:, None]
    return step, rows._replace(outputs=outputs), xp.mean(terms, axis=1)
