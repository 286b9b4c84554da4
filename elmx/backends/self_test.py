"""Compare an adapter's optimized primitives with the generic ones, on seeded inputs, before their first use.

Drivers, cuBLAS and the kernel compiler differ between machines, and no test suite covers them all.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from elmx.backends.array import Array
from elmx.backends.base import Backend, FallbackWarning

type Primitive = Callable[..., Array]

# The examples' short sums err by a few machine epsilons, and a product in TF32 by about a thousand.
_TOLERANCE_EPSILONS = 100


class KernelSelfTest:
    """Tests each primitive once for each precision and variant, and caches the result."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._has_passed: dict[Hashable, bool] = {}

    def select_primitive(
        self,
        name: str,
        dtype: Any,
        optimized: Primitive,
        generic: Primitive,
        create_arguments: Callable[[], Sequence[Any]],
        *,
        variant: Hashable = None,
        extract_compared: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Primitive:
        """Return `optimized`, or warn and return `generic` if their results differ.

        Both run on `create_arguments()`. `extract_compared` selects the part of a result that must match.
        """
        key = name, np.dtype(dtype), variant
        if key not in self._has_passed:

            def run_primitive(primitive: Primitive) -> np.ndarray:
                return extract_compared(self._backend.to_numpy(primitive(*create_arguments())))

            failure = _find_failure(partial(run_primitive, optimized), run_primitive(generic), dtype)
            self._has_passed[key] = failure is None
            if failure is not None:
                warnings.warn(
                    f"elmx's {name} {failure} on this GPU, so a slower generic version runs there instead. "
                    f"Please report this, with the output of `elmx check --backend {self._backend.name}`.",
                    FallbackWarning,
                    stacklevel=2,
                )
        return optimized if self._has_passed[key] else generic


def _find_failure(compute_actual: Callable[[], np.ndarray], expected: np.ndarray, dtype: Any) -> str | None:
    """Return a description of the failure, or None if the result matches `expected`."""
    try:
        actual = compute_actual()
    except MemoryError:
        raise  # exhausted memory is not a failure of the primitive
    except Exception as error:  # CuPy's compiler, driver and libraries each have their own exception types
        return f"raised {error!r}"
    tolerance = _TOLERANCE_EPSILONS * np.finfo(dtype).eps * np.abs(expected[np.isfinite(expected)]).max()
    is_same_type = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if is_same_type and np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
        return None
    return "gave a wrong result"


def create_example_matrix(row_count: int, column_count: int) -> np.ndarray:
    """Return a seeded standard normal matrix."""
    return np.random.default_rng(0).standard_normal((row_count, column_count))


def create_example_arguments(backend: Backend, method: str, dtype: Any) -> list[Any]:
    """Return seeded arguments for a method of `HiddenProducts`. They leave partial tiles in every kernel."""
    rng, row_count, node_count, feature_count, vector_count = np.random.default_rng(0), 304, 133, 4, 1

    def draw_array(*shape: int) -> np.ndarray:
        return rng.uniform(-0.5, 0.5, shape).astype(np.float32)  # the same values in either precision

    node_weights, features = draw_array(node_count, feature_count), draw_array(feature_count, row_count)
    features[-1] = 1
    vectors, intercept = draw_array(vector_count, node_count), draw_array(vector_count)
    targets, row_scales = draw_array(vector_count, row_count), draw_array(row_count)
    arguments: dict[str, list[Any]] = {
        "multiply": [node_weights, features, vectors],
        "compute_gradient": [node_weights, features, vectors, intercept, targets, row_scales],
        "add_sketch": [None, node_weights, features, row_scales, row_count // 2],
        "evaluate": [node_weights, features],
    }
    return [
        backend.asarray(argument, dtype) if isinstance(argument, np.ndarray) else argument
        for argument in arguments[method]
    ]
