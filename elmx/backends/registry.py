"""Select the backend for a call: the parameter, `use_backend`, `ELMX_BACKEND`, the array's own, or NumPy."""

import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from elmx.backends.base import Backend


class BackendUnavailableError(ImportError):
    """The backend's library is not installed, or cannot reach its device."""


class _Registration(NamedTuple):
    create: Callable[[], Backend]
    array_packages: tuple[str, ...]
    remedy: str


_registrations: dict[str, _Registration] = {}
_instances: dict[str, Backend] = {}
_unusable_after_fork: set[str] = set()
_creation_lock = threading.RLock()
_context_name: ContextVar[str | None] = ContextVar("elmx_backend", default=None)


def register_backend(
    name: str, create: Callable[[], Backend], array_packages: tuple[str, ...] = (), remedy: str = ""
) -> None:
    """Add a backend.

    Parameters
    ----------
    name : str
        The name that `backend=`, `use_backend` and `ELMX_BACKEND` will accept.
    create : callable
        Returns the `Backend`. It is called on first use.
    array_packages : tuple of str, default=()
        The top-level packages that define the backend's array types.
    remedy : str, default=""
        The advice to give if `create` raises `ImportError` or `RuntimeError`.

    Examples
    --------
    >>> import numpy as np
    >>> import elmx
    >>> class PlainBackend(elmx.Backend):
    ...     name, xp = "plain", np
    ...     asarray = to_numpy = staticmethod(np.asarray)
    >>> elmx.register_backend("plain", PlainBackend)
    >>> elmx.get_backend("plain")
    <elmx backend 'plain' on CPU>
    """
    _registrations[name] = _Registration(create, array_packages, remedy)
    _instances.pop(name, None)


def list_backends() -> list[str]:
    return list(_registrations)


def get_backend(name: str | None = None) -> Backend:
    """Return a backend, which has `name`, `asarray`, `to_numpy`, `matmul`, `pinv`, `solve` and `exp`.

    Parameters
    ----------
    name : str, optional
        "numpy", "cupy", "jax" or a registered name. By default, the backend now in force.

    Returns
    -------
    Backend

    Raises
    ------
    BackendUnavailableError
        If its library or its device is missing.

    Examples
    --------
    >>> import elmx
    >>> elmx.get_backend("numpy").name
    'numpy'
    """
    if name is None:
        return resolve_backend(None, None)
    if not isinstance(name, str) or name not in _registrations:
        raise ValueError(f"Unknown backend {name!r}. Choose from: {', '.join(_registrations)}.")
    if name in _unusable_after_fork:
        raise BackendUnavailableError(
            f"The {name} backend is unavailable in a forked process, since its library was running in the "
            'parent and would deadlock or fail here. Use the "spawn" or "forkserver" start method of '
            'multiprocessing, or backend="numpy".'
        )
    if name not in _instances:
        with _creation_lock:
            try:
                _instances[name] = _instances.get(name) or _registrations[name].create()
            except (ImportError, RuntimeError) as error:
                message = f"The {name} backend is unavailable ({error}). {_registrations[name].remedy}"
                raise BackendUnavailableError(message) from error
    return _instances[name]


@contextmanager
def use_backend(name: str) -> Iterator[Backend]:
    """Run a block on a backend, in this thread only. An estimator's own `backend` takes precedence.

    Parameters
    ----------
    name : str
        "numpy", "cupy", "jax" or a registered name.

    Yields
    ------
    Backend

    Examples
    --------
    >>> import elmx
    >>> with elmx.use_backend("numpy"):
    ...     elmx.get_backend().name
    'numpy'
    """
    backend = get_backend(name)
    token = _context_name.set(name)
    try:
        yield backend
    finally:
        _context_name.reset(token)


def resolve_backend(name: str | None, array: Any) -> Backend:
    """Return the backend for a call with the parameter `name` and the input `array`."""
    name = get_requested_backend_name(name)
    return get_array_backend(array) if name is None else get_backend(name)


def get_requested_backend_name(name: str | None) -> str | None:
    """Return the parameter `name`, else that of `use_backend`, else that of the environment, else None."""
    if name is not None:
        return name
    return _context_name.get() or os.environ.get("ELMX_BACKEND", "").strip().lower() or None


def get_array_backend(array: Any) -> Backend:
    """Return the backend whose device holds the array. An unknown type is assumed to be on the host."""
    package = type(array).__module__.partition(".")[0]
    for name, registration in _registrations.items():
        if package in registration.array_packages:
            return get_backend(name)
    return get_host_backend()


def get_host_backend() -> Backend:
    return get_backend("numpy")


def select_solver_backend(backend: Backend, node_count: int) -> Backend:
    """Return the backend that holds a layer's L×L matrices and solves them. The rows stay where they are."""
    return get_host_backend() if node_count <= backend.max_host_solve_nodes else backend


def _disable_after_fork() -> None:
    """Neither a CUDA context nor the threads of XLA survive a fork."""
    _unusable_after_fork.update(_instances.keys() & {"cupy"})
    if (bridge := sys.modules.get("jax._src.xla_bridge")) and bridge.backends_are_initialized():
        _unusable_after_fork.add("jax")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_after_fork)


def _create_lazy_factory(path: str) -> Callable[[], Backend]:
    return lambda: pkgutil.resolve_name(f"elmx.backends.{path}")()


register_backend("numpy", _create_lazy_factory("numpy.backend:NumPyBackend"), ("numpy",))
register_backend(
    "cupy",
    _create_lazy_factory("cupy.backend:CuPyBackend"),
    ("cupy",),
    'It needs an NVIDIA GPU, its driver, and `pip install "cupy-cuda12x[ctk]"` '
    '(or "cupy-cuda13x[ctk]" for CUDA 13).',
)
register_backend(
    "jax",
    _create_lazy_factory("jax.backend:JaxBackend"),
    ("jax", "jaxlib"),
    'It needs `pip install jax` (for a GPU, "jax[cuda12]" or "jax[cuda13]").',
)
