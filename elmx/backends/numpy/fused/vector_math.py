"""The operations of an activation's formula, emitted as LLVM instructions on whole SIMD vectors.

A call to the C library's `tanh`, `exp` or `sin` would take one element at a time, so these are polynomials.
Each is within a few units in the last place, in float32 and in float64, and propagates NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir


class _Format(NamedTuple):
    bits: int
    mantissa_bits: int
    exp_degree: int
    sin_degree: int
    """Both Taylor series end where the next term is below the rounding error."""
    pi_parts: tuple[float, ...]
    log2_parts: tuple[float, ...]
    """Sums of parts, of which all but the last have trailing zeros, so that small multiples are exact."""

    @property
    def exponent_bias(self) -> int:
        return (1 << (self.bits - self.mantissa_bits - 2)) - 1


_FORMATS = {
    "float": _Format(
        32, 23, 7, 13, (3.140625, 9.67502593994140625e-4, 1.509957990978376e-7), (0.693359375, -2.12194440e-4)
    ),
    "double": _Format(
        64,
        52,
        13,
        21,
        (3.14159250259399414062, 1.50995788317231926858e-7, 1.07806057163162381058e-14),
        (6.93145751953125e-1, 1.42860682030941723212e-6),
    ),
}

# tanh(z) ≈ z · P(z²) / Q(z²) on [−9, 9]: a minimax fit with relative error 2.1e-8. Constant terms come first.
_TANH_LIMIT = 9.0
_TANH_NUMERATOR = (1.0, 0.133839804, 0.00349899624, 2.06612653e-05, 1.34198259e-08)
_TANH_DENOMINATOR = (1.0, 0.467173019, 0.025890207, 0.000329103864, 7.80473098e-07)
_FLOAT64_TANH_LIMIT = 20.0  # tanh rounds to 1 beyond this


class Vector:
    """An LLVM vector value. It has the one operator that formulas use."""

    def __init__(self, ops: VectorOperations, value: ir.Value) -> None:
        self._ops, self.value = ops, value

    def __add__(self, other: Operand) -> Vector:
        return self._ops.add(self, other)


type Operand = Vector | float


class VectorOperations:
    """The namespace that a formula sees, for vectors of one LLVM type."""

    def __init__(self, builder: ir.IRBuilder, vector_type: ir.VectorType) -> None:
        self._builder, self._type = builder, vector_type
        self._format = _FORMATS[str(vector_type.element)]
        self._integer_type = ir.VectorType(ir.IntType(self._format.bits), vector_type.count)

    def add(self, a: Operand, b: Operand) -> Vector:
        return self._emit(self._builder.fadd, a, b)

    def multiply(self, a: Operand, b: Operand) -> Vector:
        return self._emit(self._builder.fmul, a, b)

    def divide(self, a: Operand, b: Operand) -> Vector:
        return self._emit(self._builder.fdiv, a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Vector:
        return self._call_intrinsic("fmuladd", a, b, c)

    def negative(self, x: Vector) -> Vector:
        return self._emit(self._builder.fneg, x)

    def square(self, x: Vector) -> Vector:
        return self.multiply(x, x)

    def abs(self, x: Vector) -> Vector:
        return self._call_intrinsic("fabs", x)

    def sqrt(self, x: Vector) -> Vector:
        return self._call_intrinsic("sqrt", x)

    def maximum(self, x: Vector, lower: float) -> Vector:
        return self._replace_where(x, "<", lower, lower, x)

    def clip(self, x: Vector, lower: float, upper: float) -> Vector:
        x = self.maximum(x, lower)
        return self._replace_where(x, ">", upper, upper, x)

    def exp(self, x: Vector) -> Vector:
        """Results below the smallest normal number are flushed to zero."""
        limit = (self._format.exponent_bias - 1) * math.log(2)
        power, remainder = self._split_exp(self.clip(x, -limit, limit + 2 * math.log(2)))
        return self._replace_where(x, "<", -limit, 0, self.multiply(power, remainder + 1))

    def tanh(self, z: Vector) -> Vector:
        if self._format.bits == 64:  # e / (e + 2) with e = exp(2z) − 1, which does not cancel near zero
            z = self.clip(z, -_FLOAT64_TANH_LIMIT, _FLOAT64_TANH_LIMIT)
            power, remainder = self._split_exp(z + z)
            expm1 = self.multiply_add(power, remainder, power + -1)
            return self.divide(expm1, expm1 + 2)
        z = self.clip(z, -_TANH_LIMIT, _TANH_LIMIT)
        square = self.square(z)
        numerator = self.multiply(z, self._evaluate_polynomial(_TANH_NUMERATOR, square))
        return self.divide(numerator, self._evaluate_polynomial(_TANH_DENOMINATOR, square))

    def sin(self, z: Vector) -> Vector:
        """sin(kπ + r) = (−1)ᵏ sin(r). The clip matters only where z is too large to have a phase."""
        multiple, reduced = self._reduce_argument(z, self._format.pi_parts)
        reduced = self.clip(reduced, -2, 2)
        degrees = range(1, self._format.sin_degree + 1, 2)
        series = [(-1) ** (degree // 2) / math.factorial(degree) for degree in degrees]
        value = self.multiply(reduced, self._evaluate_polynomial(series, self.square(reduced)))
        builder, sign_bit = self._builder, self._shift_left(multiple, self._format.bits - 1)
        flipped = builder.xor(builder.bitcast(value.value, self._integer_type), sign_bit)
        return Vector(self, builder.bitcast(flipped, self._type))

    def _split_exp(self, x: Vector) -> tuple[Vector, Vector]:
        """Return 2ᵏ and exp(r) − 1, for x = k log 2 + r."""
        multiple, reduced = self._reduce_argument(x, self._format.log2_parts)
        exponent = self._builder.add(multiple, ir.Constant(self._integer_type, self._format.exponent_bias))
        power = self._builder.bitcast(self._shift_left(exponent, self._format.mantissa_bits), self._type)
        series = [1 / math.factorial(degree) for degree in range(1, self._format.exp_degree + 1)]
        return Vector(self, power), self.multiply(reduced, self._evaluate_polynomial(series, reduced))

    def _reduce_argument(self, x: Vector, period_parts: Sequence[float]) -> tuple[ir.Value, Vector]:
        """Return integers whose low bits are k = round(x / period), and x − k · period.

        Adding 1.5 · 2^mantissa_bits rounds a number to an integer, and leaves it in the mantissa.
        """
        shift = 1.5 * 2.0**self._format.mantissa_bits
        shifted = self.multiply_add(x, 1 / sum(period_parts), shift)
        multiple = shifted + -shift
        for part in period_parts:
            x = self.multiply_add(multiple, -part, x)
        return self._builder.bitcast(shifted.value, self._integer_type), x

    def _evaluate_polynomial(self, coefficients: Sequence[float], x: Vector) -> Vector:
        """Horner's rule, with the constant term first in `coefficients`."""
        total = self.multiply_add(x, coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            total = self.multiply_add(total, x, coefficient)
        return total

    def _replace_where(self, x: Vector, comparison: str, bound: float, new: float, old: Vector) -> Vector:
        """Return `new` where the comparison of x with `bound` holds. It never holds for NaN."""
        condition = self._builder.fcmp_ordered(comparison, x.value, self._get_value(bound))
        return Vector(self, self._builder.select(condition, self._get_value(new), old.value))

    def _shift_left(self, integers: ir.Value, bit_count: int) -> ir.Value:
        return self._builder.shl(integers, ir.Constant(self._integer_type, bit_count))

    def _call_intrinsic(self, name: str, *operands: Operand) -> Vector:
        module, full_name = self._builder.module, f"llvm.{name}.v{self._type.count}f{self._format.bits}"
        function_type = ir.FunctionType(self._type, [self._type] * len(operands))
        function = module.globals.get(full_name) or ir.Function(module, function_type, full_name)
        return self._emit(lambda *values: self._builder.call(function, values), *operands)

    def _emit(self, instruction: Callable[..., ir.Value], *operands: Operand) -> Vector:
        return Vector(self, instruction(*map(self._get_value, operands)))

    def _get_value(self, operand: Operand) -> ir.Value:
        return operand.value if isinstance(operand, Vector) else ir.Constant(self._type, float(operand))
