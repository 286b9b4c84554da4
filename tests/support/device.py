"""A strict stand-in for a GPU. Its arrays refuse to become NumPy arrays or to mix with them.

The adapter is as small as a backend can be, so it also proves that the generic path is complete.
"""

import operator
from collections import Counter

import numpy as np

from elmx import Backend


def _unwrap(value):
    if isinstance(value, DeviceArray):
        return value._values
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("A host array was mixed with device arrays.")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _wrap_function(function):
    def call(*arguments, **keywords):
        return _wrap(
            function(*_unwrap(arguments), **{key: _unwrap(value) for key, value in keywords.items()})
        )

    return call


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values = values

    def __array__(self, *arguments, **keywords):
        raise TypeError("A device array was converted to NumPy implicitly.")

    def __reduce__(self):
        raise TypeError("A device array was pickled.")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self._values, name)
        return _wrap_function(attribute) if callable(attribute) else _wrap(attribute)

    def __len__(self):
        return len(self._values)

    def __float__(self):
        return float(self._values)

    def __bool__(self):
        return bool(self._values)


for _name in ["add", "sub", "mul", "truediv", "pow", "matmul", "and", "lshift", "rshift"]:
    for _prefix in ("", "r", "i"):
        _method = f"__{_prefix}{_name}__"
        setattr(DeviceArray, _method, _wrap_function(getattr(np.ndarray, _method)))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "getitem"]:
    setattr(DeviceArray, f"__{_name}__", _wrap_function(getattr(operator, _name)))


class _Namespace:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        attribute = getattr(self._module, name)
        if name == "linalg":
            return _Namespace(attribute)
        return _wrap_function(attribute) if callable(attribute) else attribute


class StandInBackend(Backend):
    name = "stand-in"
    xp = _Namespace(np)
    on_gpu = True
    max_host_solve_nodes = 32  # the tests have layers on both sides of this

    def __init__(self):
        self.traffic = Counter()

    def asarray(self, array, dtype=None):
        values = array._values if isinstance(array, DeviceArray) else array
        return DeviceArray(np.array(values, dtype))

    def to_numpy(self, array):
        values = array._values if isinstance(array, DeviceArray) else np.asarray(array)
        self.traffic["to_host"] += values.nbytes
        return values.copy()
