"""The emulated array, and NumPy's functions made to run on it by CuPy's rules."""

import operator
import os
import sys
from functools import wraps

import numpy as np

from tests.support.emulated_cupy.machine import Allocation, Device, PinnedBuffer, machine

_LAYOUT_PRESERVING = {"astype", "asfortranarray", "empty_like", "zeros_like", "ones_like", "full_like"}
_UNSUPPORTED_KEYWORDS = {"correction", "device", "initial", "like", "mean", "stable", "subok", "where"}
_UNSUPPORTED_KEYWORDS_BY_FUNCTION = {
    "argsort": {"descending", "order"},
    "cholesky": {"upper"},
    "clip": {"min", "max"},
    "count_nonzero": {"keepdims"},
    "reshape": {"copy"},
    "sort": {"descending", "order"},
    "svd": {"hermitian"},
    "take": {"mode"},
    "unique": {"sorted"},
}
_DATA_DEPENDENT_SHAPE = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount"}


def get_unsupported_keywords(function):
    """Return the keywords that NumPy's `function` accepts and CuPy's does not."""
    return _UNSUPPORTED_KEYWORDS | _UNSUPPORTED_KEYWORDS_BY_FUNCTION.get(function, set())


class ndarray:
    __module__ = "cupy"
    __hash__ = None

    def __init__(self, values, memory=None):
        if values.dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self._memory = values, memory or Allocation(values.nbytes)

    @property
    def device(self):
        return Device(self._memory.device)

    @property
    def T(self):
        return ndarray(self._values.T, self._memory)

    def get(self):
        with self.device:
            machine.enqueue_step(reads=[self._memory]).synchronize()
        machine.counts.downloaded += self.nbytes
        return self._values.copy()

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return wrap_as_kernel(getattr(ufunc, method), ufunc.__name__)(*arguments, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        emulated = getattr(sys.modules["cupy"], function.__name__, None)
        return NotImplemented if emulated is None else emulated(*arguments, **keywords)

    def __reduce__(self):
        raise TypeError("A device array was pickled.")

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
            machine.get_current_stream().synchronize()  # the host needs the size of the result
        # A trailing ellipsis makes one element a view, as it is in CuPy.
        return _index(self, parts if any(part is ... for part in parts) else (*parts, ...))

    def __setitem__(self, index, value):
        _assign(self, index, value)

    def __repr__(self):
        return f"emulated {self._values!r}"


def _unwrap(value, device_arrays):
    if isinstance(value, ndarray):
        device_arrays.append(value)
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, device_arrays) for item in value)
    return value


def require_current_device(arrays):
    for array in arrays:
        if array._memory.device != machine.current.device:
            raise ValueError(
                f"The device where the array resides ({array._memory.device}) is different from the "
                f"current device ({machine.current.device})."
            )


def wrap_as_kernel(function, name=None, output_index=None):
    """The NumPy function on device arrays. Anything but a view is a launch.

    `output_index` is the index of an argument that it overwrites.
    """
    name = name or function.__name__

    @wraps(function)
    def call(*arguments, **keywords):
        if unknown := get_unsupported_keywords(name) & set(keywords):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        inputs, outputs = [], []
        _unwrap(keywords.get("out") if output_index is None else arguments[output_index], outputs)
        keywords = {key: _unwrap(value, inputs) for key, value in keywords.items()}
        with np.errstate(all="ignore"):
            result = function(*_unwrap(arguments, inputs), **keywords)

        def wrap(values):
            if not isinstance(values, np.ndarray | np.generic):
                return values
            for array in outputs + inputs:
                if values is array._values:
                    return array
                if isinstance(values, np.ndarray) and np.may_share_memory(values, array._values):
                    return ndarray(values, array._memory)
            preserves_layout = name in _LAYOUT_PRESERVING or "order" in keywords
            outputs.append(ndarray(np.asarray(values, order="K" if preserves_layout else "C")))
            return outputs[-1]

        result = tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)
        if outputs and outputs[0].size:
            require_current_device(inputs)
            machine.launch(name, outputs[0].shape, *([a._memory for a in part] for part in (inputs, outputs)))
        if name in _DATA_DEPENDENT_SHAPE:
            machine.get_current_stream().synchronize()
        return result

    return call


def wrap_with_tf32(product):
    """Under CUPY_TF32=1, CuPy's own products keep 10 bits of each float32 operand."""

    def round_to_tf32(operand):
        if not isinstance(operand, np.ndarray):
            return operand
        return ((operand.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

    @wraps(product)
    def call(*operands, **keywords):
        is_float32 = all(
            operand.dtype == np.float32 for operand in operands if isinstance(operand, np.ndarray)
        )
        tf32 = is_float32 and int(os.environ.get("CUPY_TF32", "0"))
        return product(*(map(round_to_tf32, operands) if tf32 else operands), **keywords)

    return wrap_as_kernel(call, product.__name__)


def empty(shape, dtype=float, order="C"):
    """Return garbage values, as uninitialized pool memory would hold."""
    return ndarray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 113, dtype, order))


def empty_pinned(shape, dtype=float):
    return np.ndarray(shape, dtype, PinnedBuffer(int(np.prod(shape)) * np.dtype(dtype).itemsize))


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray):
        if a._memory.device != machine.current.device:
            a = ndarray(a._values.copy())
            machine.launch("copy from another device", a.shape, [], [a._memory])
        return a.astype(dtype or a.dtype, order=order or "K", copy=False)
    source = np.asarray(a, dtype, order)
    result = ndarray(source.copy("F" if source.flags.fnc else "C"))
    machine.upload(source, result._memory)
    if blocking:
        machine.get_current_stream().synchronize()
    return result


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


_index = wrap_as_kernel(operator.getitem, "take")
_assign = wrap_as_kernel(operator.setitem, "copy", output_index=0)

for _name in ["shape", "ndim", "size", "dtype", "nbytes", "itemsize", "strides", "flags"]:
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for (
    _name
) in """all any argmax argmin argsort astype clip copy cumsum diagonal flatten max mean min nonzero prod
ravel repeat reshape round squeeze std sum swapaxes take trace transpose var view""".split():  # noqa: SIM905
    setattr(ndarray, _name, wrap_as_kernel(getattr(np.ndarray, _name)))
for _name in ["item", "tolist", "__float__", "__int__", "__bool__"]:
    setattr(ndarray, _name, lambda array, name=_name: getattr(array.get(), name)())
for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]:
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(ndarray, _method, wrap_as_kernel(getattr(np.ndarray, _method), _name))
    setattr(
        ndarray, f"__i{_name}__", wrap_as_kernel(getattr(np.ndarray, f"__i{_name}__"), _name, output_index=0)
    )
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", wrap_as_kernel(getattr(np.ndarray, f"__{_name}__"), _name))
ndarray.__matmul__ = wrap_with_tf32(np.matmul)
