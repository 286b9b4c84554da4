"""The elementwise kernels and cuBLAS calls that override the generic primitives.

With CUPY_TF32=1, `@` rounds float32 operands to 10 bits, far outside the error that the solvers allow for.
That setting does not affect `gemm` and `syrk`, so float32 products call those directly.
"""

from functools import cache
from typing import Any

import cupy
import cupy.cublas
import numpy as np

from elmx.backends.cupy.cuda_source import PREAMBLE, write_expression
from elmx.backends.formulas import Formula

GRAM_SPLIT_COUNT = 128  # about the multiprocessor count of a large GPU


@cache
def _compile_activation_kernel(formula: Formula) -> Any:
    body = f"h = {write_expression(formula)};"
    return cupy.ElementwiseKernel("T z", "T h", body, "elmx_activate", preamble=PREAMBLE)


@cache
def _compile_design_kernel(formula: Formula) -> Any:
    body = f"h = U({write_expression(formula)} - center) * factor;"
    inputs = "T z, T center, U factor"
    return cupy.ElementwiseKernel(inputs, "U h", body, "elmx_activate_design_block", preamble=PREAMBLE)


def activate(formula: Formula, z: cupy.ndarray) -> cupy.ndarray:
    """Apply `formula` in place, with one kernel that reads each element once."""
    return _compile_activation_kernel(formula)(z, z)


def build_design_block(
    formula: Formula,
    z: cupy.ndarray,
    center: cupy.ndarray | None,
    tail: cupy.ndarray,
    factors: cupy.ndarray | None,
) -> cupy.ndarray:
    """Return `[formula(z) - center; tail] * factors`. Unfused, H would be read and written four times."""
    center = z.dtype.type(0) if center is None else center
    factors = tail.dtype.type(1) if factors is None else factors
    block = cupy.empty((len(z) + len(tail), z.shape[1]), tail.dtype)
    _compile_design_kernel(formula)(z, center, factors, block[: len(z)])
    cupy.multiply(tail, factors, out=block[len(z) :])
    return block


def _make_contiguous(matrix: cupy.ndarray) -> cupy.ndarray:
    return matrix if matrix.flags.f_contiguous else cupy.ascontiguousarray(matrix)


def multiply_float32(a: cupy.ndarray, b: cupy.ndarray) -> cupy.ndarray:
    """Return `a @ b` for two float32 matrices, with the full 24-bit significand."""
    product = cupy.empty((a.shape[0], b.shape[1]), np.float32)
    return cupy.cublas.gemm("N", "N", _make_contiguous(a), _make_contiguous(b), out=product)


def multiply_via_float64(a: cupy.ndarray, b: cupy.ndarray) -> cupy.ndarray:
    """Return `a @ b` in float32 for any shapes, computed in float64."""
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)


def add_lower_gram(total: cupy.ndarray, block: cupy.ndarray) -> cupy.ndarray:
    """Add `block @ block.T` to the lower triangle of `total` in place, at half the cost of a product."""
    block = cupy.ascontiguousarray(block)
    if block.dtype == total.dtype:
        return cupy.cublas.syrk("N", block, out=total, beta=1.0, lower=True)
    total += cupy.cublas.syrk("N", block, out=cupy.zeros(total.shape, block.dtype), lower=True)
    return total


def compute_batched_gram(block: cupy.ndarray) -> cupy.ndarray:
    """Return `block @ block.T` for a short, wide float64 block with a multiple of `GRAM_SPLIT_COUNT` columns.

    One small product would occupy few of the GPU's multiprocessors; a batch occupies all of them.
    """
    parts = cupy.ascontiguousarray(block.reshape(len(block), GRAM_SPLIT_COUNT, -1).swapaxes(0, 1))
    return (parts @ parts.swapaxes(1, 2)).sum(axis=0)
