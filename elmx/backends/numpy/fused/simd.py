"""A SIMD vector type for Numba, and its operations.

LLVM's auto-vectorizer does not keep accumulators in registers across a loop whose length is known only at run
time. With explicit vectors, one compiled kernel serves any number of features and targets.

Each `_emit_` function lowers one operation to LLVM. A vector spans several registers, and its address needs
only the alignment of one element.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from elmx.backends.formulas import Formula
from elmx.backends.numpy.fused.vector_math import Vector, VectorOperations

_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Float, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


class Simd:
    """Functions for Numba code, on vectors of `lane_count` values of one type.

    Attributes:
        load, store: `load(pointer, offset)` and `store(pointer, offset, vector)`.
        broadcast: A vector with one value in every lane.
        add, multiply_add: a + b, and a · b + c.
        activate: The formula of each lane.
        accumulate_dot: `accumulate_dot(pointer, offset, a, b)` adds a · b, folded to one register, to memory.
        sum_register: `sum_register(pointer, offset)` sums one register's worth of values.
        accumulate_float64: `accumulate_float64(pointer, offset, vector)` adds to float64 memory.
        store_float64: `store_float64(pointer, offset, vector, factor)` multiplies in float64, and stores.
    """

    def __init__(self, formula: Formula, dtype: types.Float, lane_count: int, register_lanes: int) -> None:
        vector, pointer, offset, void = (
            VectorType(dtype, lane_count),
            types.CPointer(dtype),
            types.int64,
            types.void,
        )
        float64_pointer = types.CPointer(types.float64)
        self.load = _define(vector(pointer, offset), partial(_emit_load, lane_count=lane_count))
        self.store = _define(void(pointer, offset, vector), _emit_store)
        self.broadcast = _define(vector(dtype), partial(_emit_broadcast, lane_count=lane_count))
        self.add = _define(vector(vector, vector), ir.IRBuilder.fadd)
        self.multiply_add = _define(vector(vector, vector, vector), _emit_multiply_add)
        self.activate = _define(vector(vector), partial(_emit_formula, formula=formula))
        self.accumulate_dot = _define(
            void(pointer, offset, vector, vector), partial(_emit_accumulate_dot, lane_count=register_lanes)
        )
        self.sum_register = _define(dtype(pointer, offset), partial(_emit_sum, lane_count=register_lanes))
        self.accumulate_float64 = _define(void(float64_pointer, offset, vector), _emit_accumulate_float64)
        self.store_float64 = _define(
            void(float64_pointer, offset, vector, types.float64), _emit_store_float64
        )


def _define(signature: Any, emit: Callable[..., ir.Value | None]) -> Any:
    """Return a function for Numba code, which is lowered to `emit(builder, *arguments)`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: tuple[ir.Value, ...]) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result

    # Numba reads the number of arguments from the Python function.
    typers = {
        1: lambda context, a: (signature, generate),
        2: lambda context, a, b: (signature, generate),
        3: lambda context, a, b, c: (signature, generate),
        4: lambda context, a, b, c, d: (signature, generate),
    }
    return intrinsic(typers[len(signature.args)])


def _emit_address(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, lane_count: int) -> ir.Value:
    vector_type = ir.VectorType(pointer.type.pointee, lane_count)
    return builder.bitcast(builder.gep(pointer, [offset], inbounds=True), vector_type.as_pointer())


def _emit_load(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, lane_count: int) -> ir.Value:
    return builder.load(_emit_address(builder, pointer, offset, lane_count), align=4)


def _emit_store(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _emit_address(builder, pointer, offset, vector.type.count), align=4)


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _emit_split(builder: ir.IRBuilder, vector: ir.Value, lane_count: int) -> list[ir.Value]:
    starts = range(0, vector.type.count, lane_count)
    return [_emit_shuffle(builder, vector, list(range(start, start + lane_count))) for start in starts]


def _emit_broadcast(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    zeros = ir.Constant(ir.VectorType(value.type, lane_count), None)
    return _emit_shuffle(builder, builder.insert_element(zeros, value, _INDEX(0)), [0] * lane_count)


def _emit_multiply_add(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    ops = VectorOperations(builder, vectors[0].type)
    return ops.multiply_add(*(Vector(ops, vector) for vector in vectors)).value


def _emit_formula(builder: ir.IRBuilder, z: ir.Value, formula: Formula) -> ir.Value:
    ops = VectorOperations(builder, z.type)
    return formula(ops, Vector(ops, z)).value


def _emit_accumulate_dot(
    builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, a: ir.Value, b: ir.Value, lane_count: int
) -> None:
    total = _emit_load(builder, pointer, offset, lane_count)
    for parts in zip(_emit_split(builder, a, lane_count), _emit_split(builder, b, lane_count), strict=True):
        total = _emit_multiply_add(builder, *parts, total)
    _emit_store(builder, pointer, offset, total)


def _emit_sum(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, lane_count: int) -> ir.Value:
    total = _emit_load(builder, pointer, offset, lane_count)
    while total.type.count > 1:
        total = builder.fadd(*_emit_split(builder, total, total.type.count // 2))
    return builder.extract_element(total, _INDEX(0))


def _emit_widen(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.fpext(vector, ir.VectorType(ir.DoubleType(), vector.type.count))


def _emit_accumulate_float64(
    builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, vector: ir.Value
) -> None:
    total = _emit_load(builder, pointer, offset, vector.type.count)
    _emit_store(builder, pointer, offset, builder.fadd(total, _emit_widen(builder, vector)))


def _emit_store_float64(
    builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, vector: ir.Value, factor: ir.Value
) -> None:
    scaled = builder.fmul(_emit_widen(builder, vector), _emit_broadcast(builder, factor, vector.type.count))
    _emit_store(builder, pointer, offset, scaled)
