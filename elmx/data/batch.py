"""A batch of rows with their targets and weights, and the checks on their values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import gather_rows, get_array_backend

SPACED_ROW_COUNT = 64
"""Enough rows to center sums by, and to measure rounding on."""

MAX_MAGNITUDE = 1e150
"""Its square is near the top of float64."""


class Batch(NamedTuple):
    """Consecutive rows of a dataset.

    Each field is an array of any backend, or None if it is absent. X may also be a sparse matrix or, before
    it is encoded, a DataFrame.
    """

    X: Any
    Y: Any = None
    weights: Any = None
    start: int = 0
    """The index of the first row in the whole dataset."""
    folds: Any = None
    """In a sample: the fold of each row. Rows that must be held out together share one."""

    @property
    def row_count(self) -> int:
        return int(self.X.shape[0])

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        """Apply `function` to each array."""
        X, Y, weights, folds = (
            None if array is None else function(array) for array in (self.X, self.Y, self.weights, self.folds)
        )
        return Batch(X, Y, weights, folds=folds)

    def take(self, indices: np.ndarray | slice) -> "Batch":
        """Return some rows, on the device that holds them."""
        if isinstance(indices, slice):
            return self.map(lambda array: array[indices])
        return self.map(lambda array: array[get_array_backend(array).asarray(indices)])

    def to_host(self, indices: np.ndarray | slice = slice(None)) -> "Batch":
        """Return some rows, or all, as dense float64 NumPy arrays."""
        return self.map(lambda array: np.asarray(gather_rows(array, indices), np.float64))

    def take_spaced_rows(self) -> "Batch":
        """Return at most `SPACED_ROW_COUNT` evenly spaced rows, on the host."""
        return self.to_host(slice(None, None, -(-self.row_count // SPACED_ROW_COUNT)))

    def fill_weights(self) -> "Batch":
        """Return the same host rows, with weights of one if they had none."""
        return self._replace(weights=np.ones(self.row_count)) if self.weights is None else self

    def normalize_weights(self) -> np.ndarray:
        """Return the host rows' weights with a sum of one. A floor keeps a variance from becoming zero."""
        weights = self.fill_weights().weights
        fractions = np.maximum(weights / weights.sum(), 1e-12)
        return fractions / fractions.sum()


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Join batches of host arrays."""
    if any(batch.weights is not None for batch in batches):
        batches = [batch.fill_weights() for batch in batches]
    fields = zip(*((batch.X, batch.Y, batch.weights, batch.folds) for batch in batches), strict=True)
    X, Y, weights, folds = (None if arrays[0] is None else np.concatenate(arrays) for arrays in fields)
    return Batch(X, Y, weights, folds=folds)


def describe_column(index: int, names: Sequence[str] | None) -> str:
    """Return how an error message refers to a column."""
    return f"{index} (counting from 0)" if names is None else repr(str(names[index]))


def require_finite(table: Any, parameter: str, names: Sequence[str] | None) -> None:
    """Raise an error that names the first column of `table` with NaN or infinity."""
    if hasattr(table, "tocoo"):
        if np.isfinite(table.data).all():
            return
        entries = table.tocoo()
        index = int(entries.col[~np.isfinite(entries.data)].min())
    else:
        backend = get_array_backend(table)
        if backend.is_finite(table):
            return
        with backend.scope(table):
            index = int(backend.to_numpy(backend.xp.all(backend.xp.isfinite(table), axis=0)).argmin())
    raise ValueError(
        f"{parameter} contains NaN or infinity in column {describe_column(index, names)}. "
        "Fill or drop those values first."
    )


def require_bounded(X: np.ndarray, Y: np.ndarray) -> None:
    """Raise an error if the square of a value would overflow."""
    for parameter, table in (("X", X), ("y", Y)):
        if (magnitude := np.abs(table).max(initial=0)) > MAX_MAGNITUDE:
            raise ValueError(
                f"{parameter} must stay within ±1e150, or its squares overflow; got a magnitude of "
                f"{magnitude:g}. Rescale or drop those values."
            )
