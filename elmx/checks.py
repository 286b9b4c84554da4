"""Test a backend's primitives and whole fits against float64 NumPy, on simulated data, for `elmx check`."""

import itertools
import math
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from elmx._version import __version__
from elmx.backends import (
    Array,
    Backend,
    FallbackWarning,
    Formula,
    HiddenProducts,
    fetch_rows,
    get_backend,
    get_host_backend,
    to_host,
)
from elmx.backends.self_test import create_example_arguments
from elmx.core.activations import ACTIVATIONS
from elmx.estimators.elm import ELMRegressor

_ENVIRONMENT_VARIABLES = (
    "CUPY_TF32",
    "CUPY_GPU_MEMORY_LIMIT",
    "NVIDIA_TF32_OVERRIDE",
    "XLA_FLAGS",
    "OMP_NUM_THREADS",
)

# Relative to the largest value: well above the rounding of these sums, and well below that of TF32.
_PRIMITIVE_TOLERANCE = {"float64": 1e-12, "float32": 2e-5}
_TANH = ACTIVATIONS["tanh"].formula

CHECKED_SHAPE = (40_000, 512)  # (row_count, node_count): about the minimum that reaches every fast path
TIMED_SHAPE = (100_000, 1024)
_FEATURE_COUNT, _TARGET_COUNT, _TEST_ROW_COUNT, _ALPHA = 8, 4, 1000, 1e-3
_FIT_TOLERANCE = {"auto": 1e-3, "float64": 1e-6}


class Measurement(NamedTuple):
    error: float
    note: str = ""


class Check(NamedTuple):
    name: str
    tolerance: float
    measure: Callable[[], Measurement]


class CheckResult(NamedTuple):
    """The field names are keys in the output of `elmx check --json`."""

    name: str
    passed: bool
    error: float | None
    """None if the check gave no finite error."""
    allowed: float
    note: str


class FitTiming(NamedTuple):
    """The field names are keys in the output of `elmx check --json`."""

    backend: str
    rows: int
    nodes: int
    path: str
    first_seconds: float
    """The first run, which includes any compilation."""
    seconds: float


class CheckReport(NamedTuple):
    """The description of the machine, the result of each check, and the timings."""

    machine: dict[str, str]
    results: list[CheckResult]
    timings: list[FitTiming]
    """Empty unless every check passed."""

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)


def check_backend(name: str | None = None) -> CheckReport:
    """Run every check on a backend. A failed check does not stop the others.

    Parameters
    ----------
    name : str, optional
        The name of the backend. By default, the backend now in force.

    Returns
    -------
    CheckReport
        The machine's description, one result for each check and, if all passed, the timings of a large fit.
    """
    backend = get_backend(name)
    results = [
        _run_check(check) for check in (*_create_primitive_checks(backend), *_create_fit_checks(backend))
    ]
    report = CheckReport(_describe_machine(backend), results, [])
    return report._replace(timings=_time_large_fit(backend)) if report.passed else report


def _describe_machine(backend: Backend) -> dict[str, str]:
    return {
        "backend": f"{backend.name} {backend.get_version()}",
        "device": backend.get_device_name(),
        "free memory": f"{backend.get_free_memory() / 1e9:.1f} GB",
        "system": platform.platform(),
        "python": platform.python_version(),
        "elmx": __version__,
        **{library: metadata.version(library) for library in ("numpy", "scipy")},
        **{variable: os.environ[variable] for variable in _ENVIRONMENT_VARIABLES if variable in os.environ},
    }


def _run_check(check: Check) -> CheckResult:
    """Run one check. A fallback fails it: the result is correct, but an optimized primitive is not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        try:
            error, note = check.measure()
        except Exception as exception:  # any exception from a driver belongs in the report
            error, note = math.nan, f"{type(exception).__name__}: {exception}"
    fallbacks = [str(warning.message) for warning in caught if warning.category is FallbackWarning]
    passed = error <= check.tolerance and not fallbacks
    note = " ".join([note, *fallbacks]).strip()
    return CheckResult(check.name, passed, error if math.isfinite(error) else None, check.tolerance, note)


def _create_primitive_checks(backend: Backend) -> Iterator[Check]:
    def create_check(
        name: str, primitive: Callable[..., Any], reference: Callable[..., Any], *arguments: np.ndarray
    ) -> Check:
        precision = arguments[0].dtype.name
        measure = partial(_compare_primitive, backend, primitive, reference, arguments)
        return Check(f"{name}, {precision}", _PRIMITIVE_TOLERANCE[precision], measure)

    def accumulate_gram(first: Array, second: Array) -> Array:
        return backend.symmetrize_gram(backend.add_gram(backend.add_gram(None, first), second))

    rng = np.random.default_rng(0)
    for dtype in (np.float64, np.float32):
        wide, long, short = (
            rng.normal(size=shape).astype(dtype) for shape in ((600, 700), (20, 4096), (3, 600))
        )
        yield create_check("matmul", backend.matmul, np.matmul, short, wide)
        yield create_check("gram", backend.compute_gram, _compute_gram, long)
        yield create_check(
            "add_gram",
            accumulate_gram,
            lambda a, b: _compute_gram(a) + _compute_gram(b),
            wide,
            np.flipud(wide),
        )
        yield create_check(
            "build_design_block",
            partial(backend.build_design_block, _TANH),
            _build_design_block,
            wide,
            wide[:, :1],
            wide[:3],
            wide[0],
        )
        z = np.append(np.linspace(-8, 8, 1025), np.nan).astype(dtype)
        for name, activation in ACTIVATIONS.items():
            formula = activation.formula
            yield create_check(
                f"activate {name}", partial(backend.activate, formula), partial(formula, np), z
            )

    yield from _create_product_checks(backend)

    tall = rng.normal(size=(2049, 40))
    positive_definite, right_hand_side = _compute_gram(tall.T), tall[:40, :3]
    lower, with_nan = np.linalg.cholesky(positive_definite), tall.copy()
    with_nan[1000, 3] = np.nan
    yield create_check("exp", backend.exp, np.exp, tall)
    yield create_check("solve", backend.solve, np.linalg.solve, positive_definite, right_hand_side)
    yield create_check("pinv", backend.pinv, np.linalg.pinv, tall)
    yield create_check("cholesky", backend.cholesky, np.linalg.cholesky, positive_definite)
    yield create_check("solve_triangular", backend.solve_triangular, np.linalg.solve, lower, right_hand_side)
    yield create_check("eigh", lambda a: backend.eigh(a)[0], np.linalg.eigvalsh, positive_definite)
    yield create_check(
        "compute_qr_factor",
        lambda a: backend.compute_gram(backend.compute_qr_factor(a).T),
        lambda a: a.T @ a,
        tall,
    )
    yield create_check(
        "reduce_columns", partial(backend.reduce_columns, backend.xp.max), lambda a: a.max(axis=0), with_nan
    )
    center_and_transpose = partial(backend.center_and_transpose, dtype=np.float64)
    yield create_check(
        "center_and_transpose", center_and_transpose, lambda table, center: (table - center).T, tall, tall[0]
    )
    yield Check("cache_on_device", 0, partial(_compare_cached_rows, backend, rng.random((2**18, 4))))


def _create_product_checks(backend: Backend) -> Iterator[Check]:
    """Check the products with H that the default ELM and FWKELM use. On NumPy, this caches their kernels."""
    cases = [
        *((method, "float64") for method in ("multiply", "compute_gradient", "evaluate")),
        *((method, "float32") for method in ("multiply", "compute_gradient", "evaluate", "add_sketch")),
    ]
    for activation, (method, dtype) in itertools.product(("tanh", "rbf"), cases):
        measure = partial(_compare_products, backend, ACTIVATIONS[activation].formula, method, dtype)
        yield Check(f"fused {method} {activation}, {dtype}", _PRIMITIVE_TOLERANCE[dtype], measure)


def _compare_products(backend: Backend, formula: Formula, method: str, dtype: str) -> Measurement:
    def run_method(products: HiddenProducts, dtype: str) -> np.ndarray:
        arguments = create_example_arguments(products.backend, method, dtype)
        return products.backend.to_numpy(getattr(products, method)(*arguments))

    with backend.scope():
        fused = backend.load_fused_products(formula, dtype, [method], saved_seconds=math.inf)
        actual = run_method(fused or HiddenProducts(backend, formula), dtype)
        return _measure_error(actual, run_method(HiddenProducts(get_host_backend(), formula), "float64"))


def _build_design_block(
    z: np.ndarray, center: np.ndarray, tail: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    return np.vstack([np.tanh(z) - center, tail]) * factors


def _compute_gram(block: np.ndarray) -> np.ndarray:
    return block @ block.T


def _compare_primitive(
    backend: Backend,
    primitive: Callable[..., Array],
    reference: Callable[..., Any],
    arguments: tuple[np.ndarray, ...],
) -> Measurement:
    expected = reference(*(array.astype(np.float64) for array in arguments))
    with backend.scope():
        actual = backend.to_numpy(primitive(*(backend.asarray(array.copy()) for array in arguments)))
    return _measure_error(actual, expected)


def _compare_cached_rows(backend: Backend, table: np.ndarray) -> Measurement:
    """Read `table` twice: the first pass uploads it, and the second reads the device copy."""
    block_size = len(table) // 8
    with backend.scope():
        cached = backend.cache_on_device(table)
        blocks = [
            2 * fetch_rows(backend, cached, start, start + block_size)
            for start in [*range(0, len(table), block_size)] * 2
        ]
        actual = backend.to_numpy(backend.xp.concatenate(blocks))
    return _measure_error(actual, 2 * np.vstack([table, table]))


def _measure_error(actual: np.ndarray, expected: np.ndarray) -> Measurement:
    if actual.shape != expected.shape or (np.isnan(actual) != np.isnan(expected)).any():
        return Measurement(
            math.nan,
            f"Expected shape {expected.shape} and {np.isnan(expected).sum()} NaN at fixed indices; "
            f"got shape {actual.shape} and {np.isnan(actual).sum()} NaN.",
        )
    return Measurement(float(np.nanmax(np.abs(actual - expected)) / np.nanmax(np.abs(expected))))


class _SyntheticProblem:
    """Smooth targets with noise, and one layer of sigmoid nodes."""

    def __init__(self, row_count: int, node_count: int) -> None:
        rng = np.random.default_rng(0)
        self.X = rng.random((row_count, _FEATURE_COUNT))
        self.X_test = rng.random((_TEST_ROW_COUNT, _FEATURE_COUNT))
        projection = rng.normal(size=(_FEATURE_COUNT, _TARGET_COUNT))
        self.Y = np.sin(self.X @ projection) + 0.05 * rng.normal(size=(row_count, _TARGET_COUNT))
        self.W, self.b = rng.uniform(-1, 1, (_FEATURE_COUNT, node_count)), rng.uniform(-1, 1, node_count)

    def create_model(self, backend: Backend, **parameters: Any) -> ELMRegressor:
        defaults = {"activation": "sigmoid", "alpha": _ALPHA, "scaling": None, "fit_intercept": False}
        return ELMRegressor(init=(self.W, self.b), backend=backend.name).set_params(**defaults | parameters)

    def compute_hidden(self, X: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-(X @ self.W + self.b)))

    @cached_property
    def _normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        H = self.compute_hidden(self.X)
        return H.T @ H, H.T @ self.Y

    def compute_expected(self, alpha: float) -> np.ndarray:
        """Return predictions for `X_test` from β = (HᵀH + αI)⁻¹HᵀY, or from H⁺Y if α is zero."""
        if alpha == 0:
            return self.compute_hidden(self.X_test) @ np.linalg.lstsq(self.compute_hidden(self.X), self.Y)[0]
        gram, cross_product = self._normal_equations
        return self.compute_hidden(self.X_test) @ np.linalg.solve(
            gram + alpha * np.eye(len(gram)), cross_product
        )


def _create_fit_checks(backend: Backend) -> Iterator[Check]:
    large, narrow = _SyntheticProblem(*CHECKED_SHAPE), _SyntheticProblem(5000, 60)
    compare_fit = partial(_compare_fit, backend)
    auto_tolerance, float64_tolerance = _FIT_TOLERANCE["auto"], _FIT_TOLERANCE["float64"]
    yield Check("fit, fastest path", auto_tolerance, partial(compare_fit, large))
    yield Check("fit, rows on the device", auto_tolerance, partial(compare_fit, large, on_device=True))
    yield Check("fit, Gram matrix", auto_tolerance, partial(compare_fit, large, solver="cholesky"))
    yield Check("fit, float64", float64_tolerance, partial(compare_fit, large, precision="float64"))
    yield Check("fit, narrow layer", auto_tolerance, partial(compare_fit, narrow))
    yield Check("fit, pinv", float64_tolerance, partial(compare_fit, narrow, solver="pinv", alpha=0))


def _compare_fit(
    backend: Backend, problem: _SyntheticProblem, on_device: bool = False, **parameters: Any
) -> Measurement:
    """Measure the prediction error relative to the centered reference, for the worst target."""
    X, Y, X_test = map(backend.asarray if on_device else np.asarray, (problem.X, problem.Y, problem.X_test))
    model = problem.create_model(backend, **parameters).fit(X, Y)
    actual = to_host(model.predict(X_test))
    expected = problem.compute_expected(parameters.get("alpha", _ALPHA))
    target_norms = np.linalg.norm(expected - expected.mean(axis=0), axis=0)
    return Measurement(
        float((np.linalg.norm(actual - expected, axis=0) / target_norms).max()), _describe_solver(model)
    )


def _describe_solver(model: ELMRegressor) -> str:
    return f"{model.solver_}, {model.precision_}"


def _time_large_fit(backend: Backend) -> list[FitTiming]:
    """Time the same fit from host arrays on `backend` and on NumPy."""
    problem, timings = _SyntheticProblem(*TIMED_SHAPE), []
    for timed_backend in dict.fromkeys([backend, get_host_backend()]):
        model, seconds = problem.create_model(timed_backend), []
        for _ in range(3):
            start_time = time.perf_counter()
            model.fit(problem.X, problem.Y)  # downloading the weights synchronizes the device
            seconds.append(time.perf_counter() - start_time)
        timings.append(
            FitTiming(timed_backend.name, *TIMED_SHAPE, _describe_solver(model), seconds[0], min(seconds))
        )
    return timings
