"""Where training rows come from.

Every pass over the data is a `reduce`: map each chunk to a small value, and merge the values. So arrays,
files and clusters differ only in how they supply their chunks.
"""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from elmx.backends import Array, Backend, tree_to_host
from elmx.data.batch import Batch

type MapFunction[Value] = Callable[[Backend, Batch], Value]
type BatchTransform = Callable[[Backend, Batch], Batch]
type Preprocessor = Callable[[Batch], Batch]


class ColumnNames(NamedTuple):
    """The names of the columns of X and y, where the data has them."""

    inputs: Sequence[str] | None = None
    targets: Sequence[str] | None = None


class Dataset(ABC):
    """Rows that can be read any number of times."""

    row_count: int
    feature_count: int
    names: ColumnNames
    batch: Batch | None = None
    """All of the rows, if they are in memory."""

    @abstractmethod
    def reduce[Value](
        self, backend: Backend, map_function: MapFunction[Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        """Merge `map_function` of every chunk, in order. Both must be picklable; `merge` sees host arrays."""

    def map_rows(self, backend: Backend, function: Callable[[Backend, Array], Array], out: Any) -> Array:
        """Return one row of `function` for each row of X: joined on the host, or written into `out`."""

        def map_chunk(backend: Backend, batch: Batch) -> list[Array]:
            values = function(backend, batch.X)
            if out is None:
                return [values]
            if tuple(out.shape[1:]) != values.shape[1:]:
                raise ValueError(f"out must have shape {(len(out), *values.shape[1:])}; got {out.shape}.")
            out[batch.start : batch.start + batch.row_count] = tree_to_host(values)
            return []

        chunks = self.reduce(backend, map_chunk, operator.iadd)
        return out if out is not None else chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def transform(self, backend: Backend, batch_transform: BatchTransform) -> "Dataset":
        """Return the same rows with other targets or weights."""
        return _TransformedDataset(self, batch_transform)

    def cache_on_device(self, backend: Backend) -> "Dataset":
        """Return the same rows, such that those in host memory are uploaded once for all passes."""
        return self


class ArrayDataset(Dataset):
    """Rows in memory, on any backend."""

    batch: Batch

    def __init__(self, batch: Batch, names: ColumnNames | None = None) -> None:
        self.batch, self.names = batch, names or ColumnNames()
        self.row_count, self.feature_count = batch.X.shape

    def reduce[Value](
        self, backend: Backend, map_function: MapFunction[Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        return map_function(backend, self.batch)

    def transform(self, backend: Backend, batch_transform: BatchTransform) -> Dataset:
        return ArrayDataset(batch_transform(backend, self.batch), self.names)

    def cache_on_device(self, backend: Backend) -> Dataset:
        return ArrayDataset(self.batch.map(backend.cache_on_device), self.names)


class OutOfCoreDataset(Dataset):
    """Rows on disk or on a cluster. Each chunk is preprocessed again whenever it is read."""

    preprocessors: tuple[Preprocessor, ...] = ()

    def add_preprocessor(self, preprocessor: Preprocessor, feature_count: int, names: ColumnNames) -> Self:
        """Return the same rows after a step, such as encoding, that leaves `feature_count` columns."""
        dataset = copy.copy(self)
        dataset.preprocessors = (*self.preprocessors, preprocessor)
        dataset.feature_count, dataset.names = feature_count, names
        return dataset


class _TransformedDataset(Dataset):
    def __init__(self, parent: Dataset, batch_transform: BatchTransform) -> None:
        self._parent, self._batch_transform = parent, batch_transform
        self.row_count = parent.row_count
        self.feature_count = parent.feature_count
        self.names = parent.names

    def reduce[Value](
        self, backend: Backend, map_function: MapFunction[Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        composed = partial(_map_transformed, self._batch_transform, map_function)
        return self._parent.reduce(backend, composed, merge)


def _map_transformed[Value](
    batch_transform: BatchTransform, map_function: MapFunction[Value], backend: Backend, batch: Batch
) -> Value:
    return map_function(backend, batch_transform(backend, batch))


def apply_preprocessors(batch: Batch, preprocessors: Sequence[Preprocessor]) -> Batch:
    for preprocessor in preprocessors:
        batch = preprocessor(batch)
    return batch


def map_to_host[Value](map_function: MapFunction[Value], backend: Backend, batch: Batch) -> Value:
    """Return `map_function` of one chunk as a value that can be merged, stored or sent without a device."""
    with backend.scope():
        return tree_to_host(map_function(backend, batch))


def select_chunk_indices(sorted_indices: np.ndarray, batch: Batch) -> np.ndarray:
    """Return those of a dataset's row indices that fall in one of its chunks, relative to that chunk."""
    first, last = np.searchsorted(sorted_indices, [batch.start, batch.start + batch.row_count])
    return sorted_indices[first:last] - batch.start
