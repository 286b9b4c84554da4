"""Trace a fitted model into the expression graph from which every export format is written."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from elmx.backends.formulas import Symbol, sort_topologically
from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import HiddenLayer
from elmx.core.local_network import LocalLayers, LocalNetwork, hard_tanh
from elmx.core.network import Network
from elmx.core.scaler import Scaler
from elmx.estimators.base import Estimator
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.parameter_validation import validate_number
from elmx.estimators.persistence import FittedModel
from elmx.export.category_lookup import MAX_PATTERN_COUNT, CategoryLookup, create_category_lookup
from elmx.export.feature_graph import list_missing_values, trace_features, trace_missing_codes, trace_status
from elmx.export.operations import EXPORT_OPS
from elmx.io.tables.schema import TableSchema
from elmx.preprocessing import CategoricalEncoder, DatetimeEncoder
from elmx.uncertainty.novelty import compute_novelty
from elmx.uncertainty.probability_calibration import compute_probabilities

# Protocol buffers and MATLAB variables are both limited to 2 GiB, including names and structure.
MAX_CONSTANT_BYTES = 2_000_000_000

INPUT_LIMITS = (
    "Numbers and dates must already be numbers: units, decimal commas and detection limits are not parsed. "
    f"Categories match in any case and spacing, for the {MAX_PATTERN_COUNT:,} most frequent of each input. "
    "Other equivalent spellings, such as full-width letters or 007 for 7, count as unseen categories."
)
"""Every exported file states these."""


class ModelGraph(NamedTuple):
    """The expression graph of a model, with the names of its inputs and targets."""

    input_names: list[str]
    category_lookups: dict[str, CategoryLookup]
    datetime_inputs: list[str]
    """The inputs that are given as seconds since 1970."""
    target_names: list[str]
    classes: np.ndarray | None
    is_single_output: bool
    results: dict[str, Symbol]
    """Computed from the symbols "categories", the category indices, and "numbers", all other inputs."""


def trace_model(model: Any, coverage: float | None, with_novelty: bool) -> ModelGraph:
    """Trace an estimator or a TableModel. Raise `ValueError` if it cannot be exported."""
    estimator = model._get_fitted_estimator() if hasattr(model, "rules_") else model
    if not isinstance(estimator, Estimator):
        raise ValueError(
            f"Cannot export this {type(estimator).__name__}: model accepts only a fitted elmx estimator, "
            "or a fitted TableModel of one."
        )
    fitted = estimator._get_solved_model()
    # The JSON round trip drops the single-row categories that only `partial_fit` keeps.
    columns, classes = ColumnInfo.from_json(fitted.columns.to_json()), fitted.classes
    fitted = fitted._replace(columns=columns)
    input_names = list(columns.input_names or _generate_names("x", columns.input_count))
    if len(set(input_names)) < len(input_names):
        input_names = _generate_names("x", columns.input_count)
    encoders = dict(zip(input_names, columns.encoder.column_encoders, strict=True))
    schema = (
        model.rules_
        if estimator is not model
        else columns.table_schema and TableSchema.from_json(columns.table_schema)
    )
    missing_codes, missing_tokens = list_missing_values(schema or None, columns.input_count)
    category_lookups = {
        name: create_category_lookup(encoder, tokens)
        for (name, encoder), tokens in zip(encoders.items(), missing_tokens, strict=True)
        if isinstance(encoder, CategoricalEncoder)
    }
    numbers = trace_missing_codes(
        Symbol.create_input("numbers", len(input_names) - len(category_lookups)),
        [
            codes
            for name, codes in zip(input_names, missing_codes, strict=True)
            if name not in category_lookups
        ],
    )
    categories = Symbol.create_input("categories", len(category_lookups))
    X = trace_features(fitted.get_prediction_columns(), numbers, categories)

    # A clipped input or a saturated node would hide NaN and infinity. This is NaN for such a row, and else 0.
    nan_marker = EXPORT_OPS.sum(X - X, axis=1, keepdims=True)
    status = trace_status(columns, numbers, categories)
    results = _trace_results(fitted, X, status, coverage)
    if with_novelty:
        if fitted.predictor.novelty_detector is None:
            raise ValueError(
                "Cannot export novelty: novelty=True needs a model that selected its own alpha; "
                f"got {estimator!r}."
            )
        with_status = EXPORT_OPS.concatenate([trace_features(columns, numbers, categories), status], axis=1)
        results["novelty"] = compute_novelty(EXPORT_OPS, fitted.predictor.novelty_detector, with_status)
    results = {name: value + nan_marker for name, value in results.items()}
    _validate_size(list(results.values()))
    return ModelGraph(
        input_names,
        category_lookups,
        [name for name, encoder in encoders.items() if isinstance(encoder, DatetimeEncoder)],
        list(
            columns.target_names
            or _generate_names("y", fitted.predictor.target_count if classes is None else 1)
        ),
        classes,
        columns.is_single_output,
        results,
    )


def _trace_results(
    fitted: FittedModel[Any], X: Symbol, status: Symbol, coverage: float | None
) -> dict[str, Symbol]:
    predictor = fitted.predictor
    clipped = predictor.clip_features(EXPORT_OPS, X)
    outputs = _trace_networks(predictor.get_extended_networks(), clipped)
    if predictor.local_network is not None:
        outputs = predictor.add_local_outputs(
            EXPORT_OPS, outputs, _trace_local_network(predictor.local_network, clipped)
        )
    predicted = predictor.compute_prediction(EXPORT_OPS, X, outputs)
    if coverage is not None and (fitted.classes is not None or predictor.intervals is None):
        cause = "has no validation residuals" if fitted.classes is None else "predicts labels"
        raise ValueError(f"Cannot export bounds for interval={coverage!r}: this model {cause}.")
    if fitted.classes is not None:
        return {
            "class_outputs": predicted,
            "probabilities": compute_probabilities(EXPORT_OPS, predictor.calibrator, predicted),
        }
    if coverage is None:
        return {"predictions": predicted}
    assert predictor.intervals is not None
    quantiles = predictor.intervals.compute_quantiles(validate_number("interval", coverage, maximum=1))
    lower, upper = predictor.compute_interval(EXPORT_OPS, quantiles, X, outputs, status)
    return {"predictions": predicted, "lower": lower, "upper": upper}


def _generate_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _validate_size(results: list[Symbol]) -> None:
    constants = [
        argument
        for symbol in sort_topologically(results)
        for argument in symbol.arguments
        if isinstance(argument, np.ndarray)
    ]
    if (byte_count := sum(constant.nbytes for constant in constants)) > MAX_CONSTANT_BYTES:
        raise ValueError(
            f"Cannot export this model: its weights take {byte_count:,} bytes, and one file holds at most "
            f"{MAX_CONSTANT_BYTES:,}. Use fewer nodes or members."
        )


def _trace_networks(networks: Sequence[Network], X: Symbol) -> Symbol:
    """Trace the sum of the networks' outputs. Unlike the core's blocks, these have one row per sample."""
    first, *others = (_trace_network(network, X) for network in networks)
    return sum(others, first)


def _trace_network(network: Network, X: Symbol) -> Symbol:
    activation = ACTIVATIONS[network.layer.activation]
    weights, intercept = activation.absorb_gain(network.output_weights, network.intercept)
    return (
        activation.formula(EXPORT_OPS, _trace_preactivations(network.layer, activation.slope, X)) @ weights
        + intercept
    )


def _trace_local_network(network: LocalNetwork, X: Symbol) -> Symbol:
    U = _trace_scaler(network.feature_map.scaler, X[:, network.feature_map.indices])
    first, *others = (
        _trace_local_layer(LocalLayers(*arrays), U) for arrays in zip(*network.layers, strict=True)
    )
    return sum(others, first) * network.output_scale


def _trace_local_layer(layer: LocalLayers, U: Symbol) -> Symbol:
    """Trace `evaluate_local_layers`, for arrays without their first axis."""
    V, cells = U[:, layer.feature_indices], 0 * U[:, [0]]
    keys, thresholds = EXPORT_OPS.matmul(V, layer.split_directions.T), np.asarray(layer.thresholds)[:, None]
    cells = EXPORT_OPS.greater(cells, 1)  # zeros, even for a row with NaN
    for level in range(keys.shape[1]):
        level_thresholds = thresholds[2**level - 1 : 2 ** (level + 1) - 1]
        cells = 2 * cells + (keys[:, [level]] > EXPORT_OPS.lookup(level_thresholds, cells))
    standardized = (V - EXPORT_OPS.lookup(layer.centers, cells)) * EXPORT_OPS.lookup(layer.scales, cells)
    H = hard_tanh(EXPORT_OPS, standardized @ layer.input_weights + layer.biases)
    outputs = [
        EXPORT_OPS.sum(H * EXPORT_OPS.lookup(weights, cells), axis=1, keepdims=True)
        for weights in np.swapaxes(layer.output_weights, 0, 1)
    ]
    return EXPORT_OPS.concatenate(outputs, axis=1)


def _trace_preactivations(layer: HiddenLayer, slope: float, X: Symbol) -> Symbol:
    U = _trace_scaler(layer.scaler, X)
    if layer.feature_map != "linear":
        squares = U * U if layer.feature_map == "squares" else EXPORT_OPS.sum(U * U, axis=1, keepdims=True)
        U = EXPORT_OPS.concatenate([U, squares], axis=1)
    weights = slope * layer.weights.T.astype(float)
    return U @ weights[:-1] + weights[-1]


def _trace_scaler(scaler: Scaler, X: Symbol) -> Symbol:
    U = (X - scaler.offset) * scaler.scale
    if scaler.uses_asinh:
        U = EXPORT_OPS.arcsinh(U)
    if scaler.factors is not None:
        U = U * scaler.factors
    if scaler.projection is not None:
        U = U @ scaler.projection
    return (
        U if scaler.thresholds is None else U[:, scaler.thresholds.feature_indices] > scaler.thresholds.values
    )
