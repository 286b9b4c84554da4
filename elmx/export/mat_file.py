"""The MATLAB form of a model: the variables that `elmx_predict.m` reads, and that function's source."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from elmx.backends.formulas import Symbol, sort_topologically
from elmx.export.model_graph import INPUT_LIMITS, ModelGraph

MATLAB_CODE = files("elmx.export").joinpath("elmx_predict.m").read_text(encoding="ascii")
"""The source of `elmx_predict(model, X)`, which predicts from any exported `.mat` file."""

_TEMPLATES = {
    **{name: name + "({})" for name in ("abs", "exp", "log", "sign", "sin", "sqrt", "tanh")},
    "add": "{} + {}",
    "columns": "{}(:, {} + 1)",
    "cumsum": "cumsum({}, 2)",
    "divide": "{} ./ {}",
    "greater": "double({} > {})",
    "isnan": "double(isnan({}))",
    "lookup": "{}({} + 1, :)",
    "matmul": "{} * {}",
    "max": "max({}, [], 2)",
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
    "multiply": "{} .* {}",
    "negative": "-{}",
    "remainder": "mod({}, {})",
    "sort": "sort({}, 2)",
    "subtract": "{} - {}",
    "sum": "sum({}, 2)",
    "where": "where({}, {}, {})",
}


def write_mat(model: ModelGraph, path: Path) -> None:
    program, constants = _generate_program(list(model.results.values()))
    lookups = model.category_lookups.values()
    variables = {
        "code": MATLAB_CODE,
        "number_inputs": _to_cell_array(
            name for name in model.input_names if name not in model.category_lookups
        ),
        "date_inputs": _to_cell_array(model.datetime_inputs),
        "text_inputs": _to_cell_array(model.category_lookups),
        "targets": _to_cell_array(model.target_names),
        "spellings": _to_cell_array(
            _to_cell_array(_encode_utf8(text) for text in spellings if text) for spellings, _, _ in lookups
        ),
        # The indices of an unseen spelling, of each known one, and of the empty string.
        "positions": _to_cell_array(
            np.array(
                [unseen_index, *(index for text, index in spellings.items() if text), spellings[""]], float
            )[:, None]
            for spellings, _, unseen_index in lookups
        ),
        "limits": INPUT_LIMITS,
        "program": program,
        "constants": _to_cell_array(constants),
    }
    if model.classes is not None:
        is_text = model.classes.dtype.kind in "OU"
        variables["classes"] = (
            _to_cell_array(map(_encode_utf8, model.classes)) if is_text else model.classes
        )[:, None]
    with path.open("wb") as file:
        savemat(file, variables, do_compression=True)


def _generate_program(results: list[Symbol]) -> tuple[str, list[np.ndarray]]:
    """Return statements that compute `results`, and their constants c{k}. Neither contains user text."""
    symbols = sort_topologically(results)
    last_use = {
        argument: symbol
        for symbol in symbols
        for argument in symbol.arguments
        if isinstance(argument, Symbol) and argument not in results
    }
    names: dict[Symbol, str] = {}
    lines, free_names, constants = list[str](), list[str](), list[np.ndarray]()

    def format_argument(argument: Any) -> str:
        if isinstance(argument, Symbol):
            return names[argument]
        constants.append(np.atleast_2d(np.asarray(argument, np.float64)))
        return f"c{{{len(constants)}}}"

    for symbol in symbols:
        if symbol.operation == "input":
            names[symbol] = symbol.arguments[0]
            continue
        expressions = list(map(format_argument, symbol.arguments))
        # Variables are reused, or every intermediate rows × nodes matrix would stay in memory.
        operands = dict.fromkeys(argument for argument in symbol.arguments if isinstance(argument, Symbol))
        free_names += [
            names[argument]
            for argument in operands
            if last_use.get(argument) is symbol and argument.operation != "input"
        ]
        names[symbol] = free_names.pop() if free_names else f"v{len(lines) + 1}"
        is_concatenation = symbol.operation == "concatenate"
        value = (
            f"[{', '.join(expressions)}]"
            if is_concatenation
            else _TEMPLATES[symbol.operation].format(*expressions)
        )
        lines.append(f"{names[symbol]} = {value};")
    return "\n".join([*lines, f"results = {{{', '.join(names[result] for result in results)}}};"]), constants


def _to_cell_array(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object)


def _encode_utf8(text: str) -> np.ndarray:
    """Return `text` as bytes, since Octave misreads the non-ASCII strings that SciPy writes."""
    return np.frombuffer(text.encode(), np.uint8)
