"""Run a `Predictor` on a backend, in float64. Each block of rows is one compiled step.

Results are returned on the device of X.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from elmx.backends import Array, Backend, get_array_backend, get_host_backend, tree_to_backend
from elmx.core.local_network import compute_local_block, get_local_block_size
from elmx.core.network import NetworkArrays, NetworkSteps, plan_steps, sum_outputs, upload_networks
from elmx.data.blocks import map_blocks
from elmx.data.cell_status import split_status
from elmx.predictor import Predictor
from elmx.uncertainty.conformal import IntervalQuantiles
from elmx.uncertainty.fallback_layer import FallbackLayer
from elmx.uncertainty.novelty import NoveltyDetector

type NoveltyFormula = Callable[[Any, NoveltyDetector, Array], Array]

_MAX_DEVICE_COPIES = 32  # each coverage has one, so a sweep over coverages would otherwise fill the device


class _PredictorArrays(NamedTuple):
    """What the formulas read of a predictor, on a backend."""

    networks: NetworkArrays
    remainder: Predictor
    """Its transform, guard and local network."""


class _BlockConstants(NamedTuple):
    steps: NetworkSteps
    feature_count: int


class PredictorRunner:
    """Runs one predictor on any backend. Its arrays go to each device once, and stay there."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._device_copies: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PredictorRunner, (self.predictor,)  # a device copy is not valid in another process

    def predict(self, backend: Backend, X: Array, coverage: float | None = None) -> Array:
        """Return the predictions, n×q; or with a `coverage`, n×2q: the lower bounds and then the upper ones.

        With a `coverage`, X may have the features' status as further columns.
        """
        quantiles = None
        if coverage is not None:
            intervals = self.predictor.intervals
            assert intervals is not None
            quantiles = self._get_device_copy(
                backend, coverage, lambda: tree_to_backend(intervals.compute_quantiles(coverage), backend)
            )
        return self._map_blocks(backend, X, _predict_block, quantiles)

    def compute_outputs(self, backend: Backend, X: Array) -> Array:
        """Return the `outputs` that the predictor's formulas take."""
        return self._map_blocks(backend, X, _sum_block_outputs)

    def evaluate_novelty(self, formula: NoveltyFormula, backend: Backend, X: Array) -> Array:
        """Return `compute_novelty` or `attribute_novelty` of each row."""
        detector = self.predictor.novelty_detector
        assert detector is not None
        detector = detector._replace(layer=detector.layer._replace(statistics=None))
        on_device = self._get_device_copy(backend, "novelty", partial(tree_to_backend, detector, backend))
        evaluate_block = partial(backend.compile(_evaluate_novelty_block), backend, formula, on_device)
        block_size = _get_layer_block_size(backend, detector.layer)
        return map_blocks(backend, X, block_size, evaluate_block, get_array_backend(X))

    def _map_blocks(self, backend: Backend, X: Array, step: Callable[..., Array], *arguments: Any) -> Array:
        predictor = self.predictor
        arrays = self._get_device_copy(backend, "predictor", partial(_upload_predictor, backend, predictor))
        layers = [network.layer for network in predictor.networks]
        steps, block_size = plan_steps(backend, layers, X.shape[0], len(arrays.networks.intercept))
        if predictor.local_network is not None:
            block_size = min(block_size, get_local_block_size(backend, predictor.local_network))
        if predictor.guard is not None:  # its own layer is materialized
            block_size = min(block_size, _get_layer_block_size(backend, predictor.guard.layer))
        constants = _BlockConstants(steps, predictor.feature_count)
        run_block = partial(backend.compile(step), backend, constants, arrays, *arguments)
        return map_blocks(backend, X, block_size, run_block, get_array_backend(X))

    def _get_device_copy[Value](self, backend: Backend, name: Hashable, create: Callable[[], Value]) -> Value:
        if backend is get_host_backend():
            return create()
        if (value := self._device_copies.get(key := (backend, backend.get_device_id(), name))) is None:
            if len(self._device_copies) >= _MAX_DEVICE_COPIES:
                self._device_copies.clear()
            value = self._device_copies[key] = backend.run_eagerly(create)
        return value


def _upload_predictor(backend: Backend, predictor: Predictor) -> _PredictorArrays:
    guard = predictor.guard
    if guard is not None:  # the formulas read neither of these
        guard = guard._replace(model_leverage_sketches=[], layer=guard.layer._replace(statistics=None))
    remainder = Predictor([], predictor.transform, guard, local_network=predictor.local_network)
    return _PredictorArrays(
        upload_networks(backend, predictor.get_extended_networks()), tree_to_backend(remainder, backend)
    )


def _get_layer_block_size(backend: Backend, layer: FallbackLayer) -> int:
    return backend.get_block_size(4 * sum(layer.feature_map.weights.shape))


def _sum_block_outputs(
    backend: Backend, constants: _BlockConstants, arrays: _PredictorArrays, X: Array
) -> Array:
    outputs = sum_outputs(backend, constants.steps, arrays.networks, X)
    if (local_network := arrays.remainder.local_network) is None:
        return outputs
    return arrays.remainder.add_local_outputs(
        backend.xp, outputs, compute_local_block(backend, None, local_network, X)
    )


def _predict_block(
    backend: Backend,
    constants: _BlockConstants,
    arrays: _PredictorArrays,
    quantiles: IntervalQuantiles | None,
    X: Array,
) -> Array:
    ops, predictor = backend.operations, arrays.remainder
    X, status = split_status(X, constants.feature_count)
    outputs = _sum_block_outputs(backend, constants, arrays, predictor.clip_features(ops, X))
    if quantiles is None:
        return predictor.compute_prediction(ops, X, outputs)
    return ops.concatenate(predictor.compute_interval(ops, quantiles, X, outputs, status), axis=1)


def _evaluate_novelty_block(
    backend: Backend, formula: NoveltyFormula, detector: NoveltyDetector, X: Array
) -> Array:
    return formula(backend.operations, detector, X)
