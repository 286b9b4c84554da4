"""What identifies a kernel, and the memory layout that it shares with its caller."""

from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import binding as llvm

from elmx.backends.formulas import Formula

TILE_ROWS = 32
"""Enough to amortize the float64 sums, and few enough that a tile of H stays in the L2 cache."""

_REGISTERS_PER_VECTOR = 4  # two rows then keep eight multiply-adds in flight, which saturates a core


@cache
def get_cpu_features() -> str:
    return str(llvm.get_host_cpu_features().flatten())


class KernelSpec(NamedTuple):
    name: str
    formula: Formula
    dtype: np.dtype

    @property
    def register_lanes(self) -> int:
        """The number of values in one SIMD register of this CPU."""
        features = get_cpu_features()
        register_bytes = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
        return register_bytes // self.dtype.itemsize

    @property
    def lane_count(self) -> int:
        """The number of nodes in one panel."""
        return _REGISTERS_PER_VECTOR * self.register_lanes
