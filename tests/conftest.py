"""One backend fixture for every test. Without a GPU, CuPy's adapter runs on an emulation.

ELMX_REQUIRE_BACKENDS turns a skip into a failure. It may name jax, cupy (a real GPU) and emulation.
"""

import os

import pytest
from hypothesis import settings

import elmx
from tests.support import emulated_cupy
from tests.support.device import StandInBackend

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # compiling outlasts running
os.environ.setdefault(
    "OPENBLAS_THREAD_TIMEOUT", "4"
)  # idle threads of one xdist worker would slow the others
os.environ.pop("ELMX_BACKEND", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
elmx.register_backend("stand-in", StandInBackend, array_packages=("tests",))

REQUIRED_BACKENDS = os.environ.get("ELMX_REQUIRE_BACKENDS", "").split(",")


@pytest.fixture(scope="session")
def missing():
    """Return a function that skips a test whose backend is unavailable, or fails it if that is required."""
    return lambda name, reason: (pytest.fail if name in REQUIRED_BACKENDS else pytest.skip)(reason)


@pytest.fixture
def emulation(missing):
    """The CuPy backend on the emulation, even where there is a GPU."""
    if emulated_cupy.COMPILER is None:
        missing("emulation", "The emulation of CuPy needs a C++ compiler.")
    with emulated_cupy.install() as backend:
        yield backend


@pytest.fixture
def available(request, missing):
    """Return a function that gets a backend by name, valid for the rest of the test."""

    def get_backend(name):
        try:
            return elmx.get_backend(name)
        except elmx.BackendUnavailableError as error:
            if name == "cupy" and name not in REQUIRED_BACKENDS:
                return request.getfixturevalue("emulation")
            return missing(name, str(error))

    return get_backend


@pytest.fixture(params=["numpy", "jax", "cupy", "stand-in"])
def backend(request, available):
    """Each backend in turn, in force for the whole test."""
    with elmx.use_backend(available(request.param).name) as selected:
        yield selected


@pytest.fixture(params=["jax", "cupy", "stand-in"])
def device(request, available):
    """Each backend with arrays of its own, not in force."""
    return available(request.param)


@pytest.fixture
def jax_backend(available):
    return available("jax")


@pytest.fixture
def cupy_backend(available):
    return available("cupy")
