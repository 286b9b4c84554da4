"""Fixtures. ELMX_BACKEND names the one backend of this process."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import elmx
from benchmarks.machine import HardwareLimits, describe_machine
from benchmarks.timing import BenchmarkTimer
from tests.support.fused import compile_kernels

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_STORED = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="use few rows, and run GPU jobs on any device")
    parser.addoption("--store", type=Path, help="the file in which to keep each result as it arrives")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*platforms): run only on these of numpy, jax (on a CPU) and gpu")


def pytest_runtest_setup(item):
    try:
        backend = elmx.get_backend()
    except elmx.BackendUnavailableError as error:
        if os.environ["ELMX_BACKEND"] in os.environ.get("ELMX_REQUIRE_BACKENDS", "").split(","):
            raise
        pytest.skip(str(error))
    platforms = item.get_closest_marker("on").args
    platform = "gpu" if backend.on_gpu else backend.name
    if platform not in platforms and not ("gpu" in platforms and item.config.getoption("rehearse")):
        pytest.skip(f"runs on {' or '.join(platforms)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Store a job once it has passed, so that a later failure, crash or time limit loses nothing."""
    yield
    file, benchmark = item.config.getoption("store"), item.funcargs.get("benchmark")
    if file and benchmark and benchmark.stats:
        stored = item.config.stash.setdefault(_STORED, [])
        stored.append({"extra_info": benchmark.extra_info, "stats": {"min": benchmark.stats.stats.min}})
        temporary_file = file.with_suffix(".part")
        temporary_file.write_text(json.dumps({"benchmarks": stored}, indent=1), encoding="utf-8")
        temporary_file.replace(file)


@pytest.fixture(scope="session")
def backend():
    return elmx.get_backend()


@pytest.fixture(scope="session", autouse=True)
def cached_kernels():
    """NumPy's kernels are on disk, as they are after the first large jobs on a machine."""
    if elmx.get_backend().name == "numpy":
        for activation in ("tanh", "rbf"):
            compile_kernels(
                activation, np.float32, ["add_sketch", "compute_gradient", "evaluate", "multiply"]
            )
            compile_kernels(activation, np.float64, ["compute_gradient", "evaluate", "multiply"])


@pytest.fixture(scope="session")
def limit_row_count(pytestconfig):
    """A function from a job's row count to the row count to run, which --rehearse reduces."""
    return lambda row_count: (
        min(row_count, max(row_count // 1000, 2000)) if pytestconfig.getoption("rehearse") else row_count
    )


@pytest.fixture(scope="session")
def hardware_limits(backend):
    return HardwareLimits(backend)


@pytest.fixture
def timer(benchmark, backend, pytestconfig):
    return BenchmarkTimer(benchmark, describe_machine(backend), pytestconfig.getoption("rehearse"))
