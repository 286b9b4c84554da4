"""CUDA source, written from the same formulas that the other backends evaluate. It does not import CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

from elmx.backends.formulas import Formula, translate_formula

MAX_VECTOR_TILE = 24
"""The maximum number of vectors whose sums one thread keeps in registers."""

# CUDA's own fmin and fmax drop NaN, which would give a finite prediction for an invalid row.
PREAMBLE = """
template <typename V> __device__ V propagating_max(V a, V b) { return a > b || a != a ? a : b; }
template <typename V> __device__ V propagating_min(V a, V b) { return a < b || a != a ? a : b; }
template <typename V> __device__ V compute_sign(V a) { return a > 0 ? V(1) : a < 0 ? V(-1) : a; }
template <typename V> __device__ V compute_step(V a, V at_zero) {
    return a == 0 ? at_zero : propagating_max(compute_sign(a), V(0));
}
"""

_TEMPLATES = {name: name + "({0})" for name in ("exp", "log", "sin", "sqrt", "tanh")} | {
    "abs": "fabs({0})",
    "add": "({0} + {1})",
    "divide": "({0} / {1})",
    "heaviside": "compute_step({0}, {1})",
    "maximum": "propagating_max({0}, {1})",
    "minimum": "propagating_min({0}, {1})",
    "multiply": "({0} * {1})",
    "negative": "(-{0})",
    "sign": "compute_sign({0})",
    "subtract": "({0} - {1})",
}


def _format_call(operation: str, arguments: list[str]) -> str:
    if operation not in _TEMPLATES:
        raise ValueError(f"formula must use only {', '.join(_TEMPLATES)} on CUDA; got {operation!r}.")
    return _TEMPLATES[operation].format(*arguments)


def write_expression(formula: Formula) -> str:
    """Return the formula of a variable `z` of type `T`."""
    return translate_formula(formula, "T({})".format, _format_call)


def write_fused_source(formula: Formula, dtype: Any, vector_tile: int) -> str:
    """Return `fused.cu` for one activation, one element type and one number of vectors per thread."""
    return "\n".join(
        [
            f"typedef {'float' if dtype == np.float32 else 'double'} T;",
            f"constexpr int VECTOR_TILE = {vector_tile};",
            PREAMBLE,
            f"__device__ inline T activate(T z) {{ return {write_expression(formula)}; }}",
            Path(__file__).with_name("fused.cu").read_text(encoding="utf-8"),
        ]
    )
