"""The ONNX form of a model. It always computes in float64, because output weights cancel heavily."""

import json
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from elmx._version import __version__
from elmx.backends.formulas import Symbol, sort_topologically
from elmx.export.category_lookup import CategoryLookup, join_patterns
from elmx.export.model_graph import INPUT_LIMITS, ModelGraph

_OPSETS, _IR_VERSION = {"": 18}, 10
_OPSETS_WITH_TEXT = {"": 20, "ai.onnx.ml": 3}  # for RegexFullMatch

_OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "divide": "Div",
    "exp": "Exp",
    "log": "Log",
    # onnxruntime folds a one-element factor into a neighbouring MatMul as a float32. It leaves Gemm alone.
    "matmul": "Gemm",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}


class _OnnxGraphBuilder:
    """An ONNX graph under construction. Values are identified by name, and have one row per sample."""

    def __init__(self, input_names: Iterable[str]) -> None:
        self._used_names = set(input_names)
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def add_input(self, name: str, dtype: Any, row_shape: Sequence[int] = ()) -> str:
        self._inputs.append(_create_value_info(name, dtype, row_shape))
        return name

    def add_output(self, name: str, value: str, dtype: Any, row_shape: Sequence[int] = ()) -> None:
        name = self._reserve_name(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_create_value_info(name, dtype, row_shape))

    def add_constant(self, array: Any) -> str:
        name = self._reserve_name(f"constant_{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add_node(self, operator: str, *arguments: Any, output_count: int = 1, **attributes: Any) -> str:
        """Add an operator and return the name of its first output. Non-string arguments become constants."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in arguments]
        outputs = [self._reserve_name(f"{operator}_{len(self._nodes)}") for _ in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def build_model(self, metadata: dict[str, str]) -> ModelProto:
        domains = sorted({node.domain for node in self._nodes})
        opsets = _OPSETS_WITH_TEXT if "ai.onnx.ml" in domains else _OPSETS
        model = helper.make_model(
            helper.make_graph(self._nodes, "elmx", self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, opsets[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="elmx",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model

    def _reserve_name(self, name: str) -> str:
        """Return a unique name. Inputs are named after a table's columns, so any name can collide."""
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name


def _create_value_info(name: str, dtype: Any, row_shape: Sequence[int]) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape])


def write_onnx(model: ModelGraph, path: Path, dtype: np.dtype) -> None:
    """Write a graph whose numeric inputs and outputs, other than dates, have the type `dtype`."""
    if has_wider_dates := bool(model.datetime_inputs) and dtype != np.float64:
        warnings.warn(
            f"The date inputs {model.datetime_inputs} stay float64, because dtype={dtype.name!r} would round "
            "them to steps of about two minutes. The file takes one input per column, by name.",
            stacklevel=3,
        )
    has_column_inputs = has_wider_dates or bool(model.category_lookups)
    graph = _OnnxGraphBuilder(model.input_names if has_column_inputs else ["X"])
    if has_column_inputs:
        input_values = _add_column_inputs(graph, model, dtype)
    else:
        input_values = {"numbers": _add_numeric_input(graph, "X", dtype, [len(model.input_names)])}
    values = dict[Symbol, str]()
    for symbol in sort_topologically(model.results.values()):
        arguments = [
            values[argument] if isinstance(argument, Symbol) else argument for argument in symbol.arguments
        ]
        values[symbol] = (
            input_values[arguments[0]]
            if symbol.operation == "input"
            else _add_operation(graph, symbol, arguments)
        )
    results = {name: (values[symbol], symbol.shape[1]) for name, symbol in model.results.items()}
    if model.classes is not None:
        _add_label_output(graph, model.classes, results["class_outputs"][0], dtype)
    for name, (value, column_count) in results.items():
        if dtype != np.float64:
            value = graph.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))
        if name == "novelty" or (model.is_single_output and model.classes is None):
            graph.add_output(name, graph.add_node("Squeeze", value, [1]), dtype)
        else:
            graph.add_output(name, value, dtype, [column_count])

    metadata: dict[str, Any] = {
        "inputs": model.input_names,
        "targets": model.target_names,
        "limits": INPUT_LIMITS,
    }
    if model.datetime_inputs:
        metadata["dates"] = model.datetime_inputs
    if model.classes is not None:
        metadata["classes"] = model.classes.tolist()
    properties = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    path.write_bytes(graph.build_model(properties).SerializeToString())


def _add_numeric_input(graph: _OnnxGraphBuilder, name: str, dtype: Any, row_shape: Sequence[int] = ()) -> str:
    """Add an input of type `dtype`, and return its value as float64."""
    value = graph.add_input(name, dtype, row_shape)
    return value if dtype == np.float64 else _cast_to_float64(graph, value)


def _add_column_inputs(graph: _OnnxGraphBuilder, model: ModelGraph, dtype: np.dtype) -> dict[str, str]:
    """Add one input for each column, and return the matrices "numbers" and "categories"."""
    columns: dict[str, list[str]] = {"numbers": [], "categories": []}
    for name in model.input_names:
        if name in model.category_lookups:
            column = graph.add_node("Unsqueeze", graph.add_input(name, object), [1])
            columns["categories"].append(_add_category_lookup(graph, model.category_lookups[name], column))
        else:
            vector = _add_numeric_input(graph, name, np.float64 if name in model.datetime_inputs else dtype)
            columns["numbers"].append(graph.add_node("Unsqueeze", vector, [1]))
    return {kind: graph.add_node("Concat", *parts, axis=1) for kind, parts in columns.items() if parts}


def _add_category_lookup(graph: _OnnxGraphBuilder, lookup: CategoryLookup, text: str) -> str:
    """Add the index of each cell. The patterns take one regular expression for each bit of index + 1."""
    add_node, (spellings, patterns, unseen_index) = graph.add_node, lookup
    exact = add_node(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=list(spellings),
        values_int64s=list(spellings.values()),
        default_int64=-1,
    )
    terms = []
    for bit in (1 << shift for shift in range((unseen_index + 2).bit_length())):
        if selected := [pattern for pattern, index in patterns.items() if (index + 1) & bit]:
            is_match = add_node("RegexFullMatch", text, pattern=join_patterns(selected))
            terms.append(add_node("Mul", _cast_to_float64(graph, is_match), float(bit)))
    indices: Any = float(unseen_index)
    for found in (add_node("Sum", *terms, -1.0), _cast_to_float64(graph, exact)):
        indices = add_node("Where", add_node("Less", found, 0.0), indices, found)
    return str(indices)


def _add_operation(graph: _OnnxGraphBuilder, symbol: Symbol, arguments: list[Any]) -> str:
    add_node = graph.add_node
    match symbol.operation, arguments:
        case "isnan", [x]:
            return _cast_to_float64(graph, add_node("IsNaN", x))
        case "greater", [a, b]:
            return _cast_to_float64(graph, add_node("Greater", a, b))
        case "where", [condition, a, b]:
            return add_node("Where", add_node("Cast", condition, to=TensorProto.BOOL), a, b)
        case "remainder", [x, period]:  # Mod keeps the sign of x
            return add_node(
                "Mod", add_node("Add", add_node("Mod", x, period, fmod=1), period), period, fmod=1
            )
        case "columns", [x, columns]:
            return add_node("Gather", x, columns.astype(np.int64), axis=1)
        case "lookup", [table, indices]:
            return add_node(
                "Gather", table, add_node("Cast", add_node("Squeeze", indices, [1]), to=TensorProto.INT64)
            )
        case "concatenate", parts:
            return add_node("Concat", *parts, axis=1)
        case "sum", [x]:
            return add_node("ReduceSum", x, [1])
        case "max", [x]:
            return add_node("ReduceMax", x, [1])
        case "cumsum", [x]:
            return add_node("CumSum", x, 1)
        case "sort", [x]:
            return add_node("TopK", x, [symbol.shape[1]], output_count=2, axis=1, largest=0)
    return add_node(_OPERATORS[symbol.operation], *arguments)


def _cast_to_float64(graph: _OnnxGraphBuilder, value: str) -> str:
    return graph.add_node("Cast", value, to=TensorProto.DOUBLE)


def _add_label_output(graph: _OnnxGraphBuilder, classes: np.ndarray, outputs: str, dtype: np.dtype) -> None:
    """Add the predicted labels. NaN outputs select an out-of-range class index, which fails at run time."""
    classes = classes.astype(object) if classes.dtype.kind == "U" else classes
    if classes.dtype == np.float64 and (classes.astype(dtype) == classes).all():  # a label is never rounded
        classes = classes.astype(dtype)
    is_invalid = graph.add_node("IsNaN", graph.add_node("ReduceSum", outputs, [1], keepdims=0))
    class_indices = graph.add_node(
        "Where", is_invalid, len(classes), graph.add_node("ArgMax", outputs, axis=1, keepdims=0)
    )
    labels = graph.add_node("Gather", classes, class_indices, name="no label for a row with NaN or infinity")
    graph.add_output("predictions", labels, classes.dtype)
