"""Trace array code into an expression graph, from which CUDA text, kernel cache keys and exports derive.

Activations and prediction are written once, against a namespace of operations. Run on a `Symbol`, with
`SymbolicOperations` as that namespace, they build a graph instead of computing values. Every symbol stands
for a matrix with one row per sample, and every constant is a float64 scalar, row or matrix.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from elmx.backends.array import Operand

type Formula = Callable[[Any, Operand], Operand]
"""An elementwise function, written against a namespace of operations so that a backend can fuse it."""


class Symbol:
    """A node of the graph: the result of `operation` on `arguments`, which are symbols and constants."""

    __array_ufunc__ = None  # so that `array * symbol` calls `__rmul__` instead of a NumPy ufunc
    dtype, ndim = np.dtype(np.float64), 2

    def __init__(self, operation: str, arguments: Sequence[Any], column_count: int) -> None:
        self.operation, self.arguments, self.shape = operation, tuple(arguments), (None, column_count)

    @classmethod
    def create_input(cls, name: str, column_count: int) -> "Symbol":
        return cls("input", [name], column_count)

    def __getitem__(self, index: tuple[slice, Any]) -> "Symbol":
        columns = np.arange(self.shape[1])[index[1]]
        is_identity = np.array_equal(columns, np.arange(self.shape[1]))
        return self if is_identity else Symbol("columns", [self, columns], len(columns))

    def __add__(self, other: Any) -> "Symbol":
        return _OPS.add(self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return _OPS.subtract(self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return _OPS.subtract(other, self)

    def __mul__(self, other: Any) -> "Symbol":
        return _OPS.multiply(self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return _OPS.divide(self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return _OPS.divide(other, self)

    def __pow__(self, power: int) -> "Symbol":
        return self if power == 1 else self * self ** (power - 1)

    def __matmul__(self, matrix: np.ndarray) -> "Symbol":
        return _OPS.matmul(self, matrix)

    def __neg__(self) -> "Symbol":
        return _OPS.negative(self)

    def __gt__(self, other: Any) -> "Symbol":
        return _OPS.greater(self, other)

    def __lt__(self, other: Any) -> "Symbol":
        return _OPS.greater(other, self)

    def astype(self, _: Any) -> "Symbol":
        return self

    __radd__, __rmul__ = __add__, __mul__


def _record_elementwise(operation: str, *arguments: Any) -> Any:
    """Return a new symbol, or the computed value if every argument is a constant."""
    if not any(isinstance(argument, Symbol) for argument in arguments):
        return getattr(np, operation)(*arguments)
    arguments = tuple(a if isinstance(a, Symbol) else np.asarray(a, np.float64) for a in arguments)
    (column_count,) = np.broadcast_shapes(*(argument.shape[-1:] for argument in arguments))
    return Symbol(operation, arguments, column_count)


class SymbolicOperations:
    """The NumPy functions that can be traced. Any name not defined here is recorded as elementwise."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_record_elementwise, name)

    def square(self, x: Any) -> Any:
        return x * x

    def clip(self, x: Any, lower: Any, upper: Any) -> Any:
        return self.minimum(self.maximum(x, lower), upper)

    def matmul(self, x: Symbol, matrix: np.ndarray) -> Symbol:
        return Symbol("matmul", [x, np.asarray(matrix, np.float64)], matrix.shape[1])

    def concatenate(self, parts: Sequence[Symbol], axis: int) -> Symbol:
        return parts[0] if len(parts) == 1 else Symbol("concatenate", parts, sum(x.shape[1] for x in parts))

    def lookup(self, table: np.ndarray, indices: Symbol) -> Symbol:
        """Return the rows of `table` at a column of zero-based `indices`."""
        return Symbol("lookup", [np.asarray(table, np.float64), indices], table.shape[1])

    def sum(self, x: Symbol, axis: int, keepdims: bool) -> Symbol:
        return Symbol("sum", [x], 1)

    def max(self, x: Symbol, axis: int, keepdims: bool) -> Symbol:
        return Symbol("max", [x], 1)

    def sort(self, x: Symbol, axis: int) -> Symbol:
        return Symbol("sort", [x], x.shape[1])

    def cumsum(self, x: Symbol, axis: int) -> Symbol:
        return Symbol("cumsum", [x], x.shape[1])

    arange, asarray = staticmethod(np.arange), staticmethod(np.asarray)


_OPS: Any = SymbolicOperations()


def sort_topologically(results: Iterable[Symbol]) -> list[Symbol]:
    """Return `results` and their dependencies, each after its arguments.

    The traversal is iterative because the graph of an ensemble exceeds the recursion limit.
    """
    ordered: dict[Symbol, None] = {}
    stack = list(results)[::-1]
    while stack:
        unvisited = [
            argument
            for argument in stack[-1].arguments
            if isinstance(argument, Symbol) and argument not in ordered
        ]
        if unvisited:
            stack += unvisited[::-1]
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def translate_formula(
    formula: Formula, format_number: Callable[[float], str], format_call: Callable[[str, list[str]], str]
) -> str:
    """Return `formula` as one expression of a variable `z`.

    `format_call` receives the name of an operation and the expressions of its arguments.
    """
    z = Symbol.create_input("z", 1)
    result, expressions = formula(_OPS, z), {z: "z"}
    for symbol in sort_topologically([result]):
        if symbol is not z:
            arguments = [
                expressions[argument] if isinstance(argument, Symbol) else format_number(float(argument))
                for argument in symbol.arguments
            ]
            expressions[symbol] = format_call(symbol.operation, arguments)
    return expressions[result]


def describe_formula(formula: Formula) -> str:
    """Return a cache key that is equal, in any process, for formulas that apply the same operations."""
    return translate_formula(formula, repr, lambda name, arguments: f"{name}({', '.join(arguments)})")
