"""A host array that several passes read, with a cached copy on a device."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from elmx.backends.array import Array


class DeviceCachedArray(ABC):
    """Acts as the host array when indexed or converted. Only `Backend.get_cached_rows` returns the copy.

    The copy is filled as the first pass requests rows, so that uploads overlap with computation.
    """

    def __init__(self, host_array: np.ndarray) -> None:
        self.host_array = host_array
        self.shape, self.ndim, self.dtype = host_array.shape, host_array.ndim, host_array.dtype

    @abstractmethod
    def upload_until(self, stop: int) -> Array:
        """Return the device copy, in which at least the rows before `stop` are valid."""

    def __len__(self) -> int:
        return len(self.host_array)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.host_array[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.host_array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.host_array,)  # a device copy is not valid in another process


def can_cache_on_device(array: Any, budget_bytes: int) -> bool:
    """Return whether `array` is a dense numeric host array of at most half of `budget_bytes`."""
    return isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.nbytes <= budget_bytes // 2
