"""Validate constructor parameters. Each error names the parameter and the value that it got."""

import math
import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from elmx.backends import to_host
from elmx.core.ridge_problem import SolverOptions
from elmx.core.scaler import SCALINGS
from elmx.estimators.columns import ColumnInfo


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def validate_choice(name: str, value: Any, choices: Collection[str | None]) -> Any:
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def validate_count(name: str, value: Any, alternative: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer{alternative}; got {value!r}.")
    return int(value)


def validate_number(
    name: str, value: Any, *, allow_zero: bool = False, maximum: float = math.inf, alternative: str = ""
) -> float:
    """Return a finite number above zero and up to `maximum`."""
    is_real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_real and (0 < value <= maximum or (allow_zero and value == 0))):
        lower = "of at least 0" if allow_zero else "above 0"
        upper = f" and at most {maximum:g}" if maximum < math.inf else ""
        raise ValueError(f"{name} must be a finite number {lower}{upper}{alternative}; got {value!r}.")
    return float(value)


def validate_list(name: str, values: Any) -> list[Any]:
    """Return a list of values to try. One value stands for a list of one."""
    if len(values := [values] if np.isscalar(values) or values is None else list(values)) == 0:
        raise ValueError(f"{name} must hold at least one value; got {values!r}.")
    return values


def validate_pair(name: str, value: Any) -> tuple[Any, Any]:
    """Return the inputs and the targets of a parameter that holds both."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        length = f" of length {len(value)}" if isinstance(value, tuple | list) else ""
        raise ValueError(f"{name} must be a pair (X, y); got {type(value).__name__}{length}.")
    return value[0], value[1]


def validate_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def validate_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(to_host(value), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers; got {value!r}.") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; got {array[~np.isfinite(array)][0]}.")
    return array


def validate_n_hidden(value: Any) -> int | None:
    return None if is_auto(value) else validate_count("n_hidden", value, ' or "auto"')


def validate_alpha(value: Any, solver: Any = "auto") -> float | None:
    """Return the penalty, or None if it is to be selected."""
    alpha = (
        None
        if is_auto(value)
        else validate_number("alpha", value, allow_zero=True, alternative=', or "auto"')
    )
    if solver != "pinv":
        return alpha
    if alpha:
        raise ValueError(
            f'solver="pinv" has no penalty, but alpha is {alpha}. Set alpha=0, or solver="auto".'
        )
    return 0.0


def validate_scaling(value: Any, default: str) -> str | None:
    return default if validate_choice("scaling", value, SCALINGS) == "auto" else value


def validate_solver_options(solver: Any, precision: Any, pinv_tolerance: Any) -> SolverOptions:
    validate_choice("solver", solver, ("auto", "cholesky", "pinv"))
    if pinv_tolerance is not None:
        if solver != "pinv":
            raise ValueError(f'pinv_tolerance applies only to solver="pinv"; got solver={solver!r}.')
        pinv_tolerance = validate_number("pinv_tolerance", pinv_tolerance, allow_zero=True)
    return SolverOptions(solver, validate_choice("precision", precision, ("auto", "float64")), pinv_tolerance)


def resolve_seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise ValueError(
            f"random_state must be a non-negative integer, a generator or None; got {random_state!r}."
        )
    return int(random_state)


def validate_given_weights(init: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError(
            f'init must be "auto", "learned", "sparse", "uniform" or a pair (W, b); got {init!r}.'
        )
    W = validate_array("W in init", init[0])
    b = validate_array("b in init", init[1]).ravel()
    if W.ndim != 2 or W.shape[1] != len(b) or W.size == 0:
        raise ValueError(
            f"init needs W of shape (features, nodes) and one b per node; got {W.shape} and {b.shape}."
        )
    return W, b


def validate_weight_range(value: Any) -> tuple[float, float]:
    bounds = validate_array("weight_range", (-1, 1) if value is None else value)
    if bounds.shape != (2,) or bounds[0] >= bounds[1]:
        raise ValueError(f"weight_range must be (low, high) with low < high; got {value!r}.")
    return bounds[0], bounds[1]


def validate_weighting(value: Any, choices: Collection[str | None], columns: ColumnInfo) -> Any:
    """Return one of `choices`, or a weight for each encoded feature."""
    if isinstance(value, str | None):
        return validate_choice("weighting, if it is not an array,", value, choices)
    weights = validate_array("weighting", value)
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise ValueError(
            f"weighting must hold one non-negative weight per feature, and not only zeros; got {weights}."
        )
    if len(weights) != columns.input_count:
        raise ValueError(
            f"weighting has {len(weights)} feature weights, but X has {columns.input_count} features."
        )
    return weights[columns.source_columns]


def validate_target_transform(value: Any) -> float | None:
    """Return the power of the transform, where 0 is the logarithm."""
    if value is None or (isinstance(value, str) and value == "log"):
        return None if value is None else 0.0
    return validate_number("target_transform", value, maximum=1, alternative=', "log" or None')
