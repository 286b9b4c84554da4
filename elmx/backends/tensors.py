"""Take PyTorch tensors in, and give them back, through DLPack. elmx never imports PyTorch itself."""

import sys
from typing import Any

import numpy as np

from elmx.backends.registry import (
    BackendUnavailableError,
    get_array_backend,
    get_backend,
    get_requested_backend_name,
)

_CUDA_BACKENDS = ("cupy", "jax")


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def import_tensor(array: Any, backend_name: str | None) -> Any:
    """Return a tensor as an array that shares its memory, and any other value unchanged.

    A CUDA tensor stays on its GPU if the requested backend, or else CuPy or JAX, can read it there. The array
    is detached from autograd.
    """
    if not is_tensor(array):
        return array
    tensor = array.detach().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    if not tensor.is_cuda:
        return tensor.numpy(force=True)
    requested = get_requested_backend_name(backend_name)
    for name in _CUDA_BACKENDS if requested is None else {requested} & {*_CUDA_BACKENDS}:
        try:
            backend = get_backend(name)
        except BackendUnavailableError:
            continue
        if backend.on_gpu:
            with backend.scope():
                return backend.xp.from_dlpack(tensor.contiguous())
    if requested is None:
        raise BackendUnavailableError(
            f"A tensor on {tensor.device} needs CuPy or JAX with GPU support. Install one, or pass "
            'backend="numpy" to compute on the CPU.'
        )
    return tensor.numpy(force=True)


def export_tensor(values: Any, example: Any) -> Any:
    """Return `values` as a tensor on the device of `example`. Text labels stay in NumPy.

    Floats are float64 if the example is, and otherwise float32, which is what a network's next layer takes.
    """
    if values.dtype.kind not in "fiub":
        return values
    torch = sys.modules["torch"]
    if not get_array_backend(values).on_gpu:
        values = np.array(values, order="C")  # a tensor must be writable
    tensor = torch.from_dlpack(values)
    if tensor.is_floating_point() and example.dtype != torch.float64:
        tensor = tensor.float()
    return tensor.to(example.device)
