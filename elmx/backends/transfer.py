"""Move arrays between backends."""

from typing import Any

import numpy as np

from elmx.backends.array import Array
from elmx.backends.base import Backend
from elmx.backends.registry import get_array_backend, get_host_backend
from elmx.backends.tensors import import_tensor


def transfer_array(array: Any, backend: Backend) -> Array:
    """Return an array of any backend on `backend`."""
    owner = get_array_backend(array)
    return array if owner is backend else backend.asarray(owner.to_numpy(array))


def to_host(array: Any) -> np.ndarray:
    array = import_tensor(array, "numpy")
    return get_array_backend(array).to_numpy(array)


def tree_to_host(value: Any) -> Any:
    """Return an array, or nested lists and named tuples of arrays and numbers, with every array in NumPy."""
    if isinstance(value, list):
        return [tree_to_host(item) for item in value]
    if isinstance(value, tuple):
        return type(value)(*map(tree_to_host, value))
    return to_host(value) if getattr(value, "ndim", 0) else value


def tree_to_backend(value: Any, backend: Backend) -> Any:
    """Return nested named tuples of host arrays with every array on `backend`."""
    if backend is get_host_backend():
        return value
    if isinstance(value, tuple):
        return type(value)(*(tree_to_backend(field, backend) for field in value))
    return backend.asarray(value) if isinstance(value, np.ndarray) else value


def gather_rows(array: Any, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return rows of any array, dense and on the host."""
    return get_array_backend(array).download_rows(array, indices)


def fetch_rows(backend: Backend, array: Any, start: int, stop: int, padded_size: int | None = None) -> Array:
    """Return rows of any array as a dense block on `backend`, with the last repeated up to `padded_size`."""
    array = backend.get_cached_rows(array, stop)
    if get_array_backend(array) is backend:
        return backend.slice_block(array, start, stop, padded_size)
    block = gather_rows(array, slice(start, stop))
    return backend.upload(np.asarray(get_host_backend().slice_block(block, 0, stop - start, padded_size)))
