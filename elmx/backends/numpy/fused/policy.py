"""Decide which jobs amortize the start-up of a kernel: linking it from the cache, or compiling it first.

A kernel and the generic products differ by rounding. Inside `require_repeatable_rounding`, the choice between
them follows from the job alone. Elsewhere it also follows from the cache, the threads and the earlier jobs.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from elmx.backends.base import Backend, FallbackWarning, HiddenProducts
from elmx.backends.formulas import Formula
from elmx.backends.reproducibility import is_repeatable_rounding_required

_LINK_SECONDS = 0.05  # mostly to import llvmlite
_NUMBA_START_SECONDS, _COMPILE_SECONDS_PER_KERNEL = 1.0, 0.8

# A recurring job amortizes a start-up that one run of it does not.
_RECURRING_COMPILE_SECONDS = 0.3
_RECURRING_LINK_SECONDS, _RECURRING_JOB_COUNT = 0.005, 3


class KernelPolicy:
    """Tracks the time that this process has lost by not using kernels."""

    def __init__(self) -> None:
        self._missed_seconds = defaultdict[object, float](float)
        self._small_job_count = 0
        self._has_failed = False

    def load_products(
        self,
        backend: Backend,
        formula: Formula,
        dtype: np.dtype,
        methods: Sequence[str],
        saved_seconds: float,
    ) -> HiddenProducts | None:
        """Return the products with the kernels of `methods` linked, or None. `saved_seconds` is wall time."""
        if self._has_failed or not self._should_link(dtype, methods, saved_seconds):
            return None
        from elmx.backends.numpy.fused import layout, loader, products

        specs = tuple(layout.KernelSpec(method, formula, dtype) for method in methods)
        missing = tuple(spec for spec in specs if not loader.is_compiled(spec))
        if missing and not self._should_compile(missing, saved_seconds):
            return None
        try:
            for spec in specs:
                loader.load_kernel(spec)
        except Exception as error:  # Numba and LLVM each have their own exception types
            self._has_failed = True
            message = f"elmx's CPU kernels raised {error!r}, so slower generic versions run instead."
            warnings.warn(message, FallbackWarning, stacklevel=2)
            return None
        return products.NumbaProducts(backend, formula)

    def _should_link(self, dtype: np.dtype, methods: Sequence[str], saved_seconds: float) -> bool:
        if is_repeatable_rounding_required():  # searches repeat their jobs
            return saved_seconds >= _RECURRING_COMPILE_SECONDS
        if saved_seconds >= _LINK_SECONDS:
            return True
        # Float64 results, such as predictions, stay bitwise equal between the runs of a small job.
        if dtype != np.float32 or "evaluate" not in methods or saved_seconds < _RECURRING_LINK_SECONDS:
            return False
        self._small_job_count += 1
        return self._small_job_count >= _RECURRING_JOB_COUNT

    def _should_compile(self, specs: tuple[object, ...], saved_seconds: float) -> bool:
        is_recurring = (
            is_repeatable_rounding_required() or self._missed_seconds[specs] >= _RECURRING_COMPILE_SECONDS
        )
        self._missed_seconds[specs] += saved_seconds
        return is_recurring or saved_seconds > _NUMBA_START_SECONDS + _COMPILE_SECONDS_PER_KERNEL * len(specs)
