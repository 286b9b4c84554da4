"""Dask arrays and DataFrames as a dataset: each partition is mapped on its worker, then merged in a tree.

Tasks are pure, so Dask may run one again when a worker dies. They carry the backend's name, since workers
see neither the client's environment nor its context.

X and y are paired by position, but a shuffle leaves its rows in a new order each time that it runs. Dask's
optimizer would give X and y a shuffle each, of their own columns. So neither is optimized alone, and both are
read in one graph, where the tasks that they share run once.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import dask
import dask.array
import numpy as np

from elmx.backends import Array, Backend, get_backend, to_host
from elmx.data.dataset import (
    ColumnNames,
    MapFunction,
    OutOfCoreDataset,
    Preprocessor,
    apply_preprocessors,
    map_to_host,
)
from elmx.io.chunked_dataset import BatchValidator


class DaskDataset(OutOfCoreDataset):
    def __init__(self, X: Any, Y: Any, weights: Any, names: ColumnNames, validate: BatchValidator) -> None:
        """`validate` converts one partition of each collection to a `Batch`."""
        if X.ndim != 2:
            raise ValueError(f"X must have two dimensions, rows and features; got {X.ndim}.")
        tables, self._row_counts = _split_partitions(X, optimize=Y is None)
        self.row_count, self.feature_count = sum(self._row_counts), int(X.shape[1])
        if self.row_count == 0:
            raise ValueError(f"X has no rows; got shape (0, {self.feature_count}).")
        self._partitions = list(
            zip(
                tables,
                *(_align_partitions(collection, self._row_counts) for collection in (Y, weights)),
                strict=True,
            )
        )
        self._validate, self.names = validate, names

    def reduce[Value](
        self, backend: Backend, map_function: MapFunction[Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        values = self._create_tasks(backend, map_function)
        while len(values) > 1:
            pairs = [dask.delayed(merge)(a, b) for a, b in zip(values[::2], values[1::2], strict=False)]
            values = pairs + values[2 * len(pairs) :]
        return values[0].compute()

    def map_rows(self, backend: Backend, function: Callable[[Backend, Array], Array], out: Any) -> Array:
        """Return a lazy Dask array with the partitions of X."""
        if out is not None:
            raise ValueError(
                f"out must be None for Dask input; got {type(out).__name__}. "
                "predict returns a lazy Dask array: store that instead."
            )
        meta = to_host(function(backend, np.zeros((1, self.feature_count))))[:0]
        tasks = self._create_tasks(backend, lambda backend, batch: function(backend, batch.X))
        blocks = [
            dask.array.from_delayed(task, (row_count, *meta.shape[1:]), meta=meta)
            for task, row_count in zip(tasks, filter(None, self._row_counts), strict=True)
        ]
        return dask.array.concatenate(blocks).rechunk((self._row_counts, *meta.shape[1:]))

    def _create_tasks(self, backend: Backend, map_function: MapFunction[Any]) -> list[Any]:
        """Return a delayed `map_function` of each non-empty partition."""
        # Wrapped, so that Dask neither searches it for collections nor copies it into every task.
        partition_task = dask.delayed(
            _PartitionTask(backend.name, self._validate, self.preprocessors, map_function), traverse=False
        )
        starts = accumulate(self._row_counts, initial=0)
        return [
            dask.delayed(_PartitionTask.run)(partition_task, start, row_count, *partitions)
            for start, row_count, partitions in zip(starts, self._row_counts, self._partitions, strict=False)
            if row_count
        ]


class _PartitionTask:
    def __init__(
        self,
        backend_name: str,
        validate: BatchValidator,
        preprocessors: tuple[Preprocessor, ...],
        map_function: MapFunction[Any],
    ) -> None:
        self.backend_name, self.validate = backend_name, validate
        self.preprocessors, self.map_function = preprocessors, map_function

    def run(self, start: int, row_count: int, *partitions: Any) -> Any:
        if partitions[0].shape[0] != row_count:
            raise ValueError(
                "The rows of X differ each time that they are computed: a partition had "
                f"{row_count} rows, and now has {partitions[0].shape[0]}. Call persist() first."
            )
        batch = apply_preprocessors(self.validate(*partitions)._replace(start=start), self.preprocessors)
        return map_to_host(self.map_function, get_backend(self.backend_name), batch)


def _split_partitions(collection: Any, optimize: bool = False) -> tuple[list[Any], tuple[int, ...]]:
    """Return a delayed value for each partition of whole rows, and the row count of each."""
    if hasattr(collection, "to_dask_array"):
        frames = collection.to_delayed(optimize_graph=optimize)
        return frames, dask.compute(*map(dask.delayed(len), frames))
    array = dask.array.asarray(collection if dask.is_dask_collection(collection) else np.asarray(collection))
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    return list(array.to_delayed(optimize_graph=optimize).ravel()), array.chunks[0]


def _align_partitions(collection: Any, row_counts: Sequence[int]) -> list[Any]:
    """Return the collection as delayed partitions with the given `row_counts`."""
    if collection is None:
        return [None] * len(row_counts)
    partitions, actual_row_counts = _split_partitions(collection)
    if sum(actual_row_counts) != sum(row_counts):
        raise ValueError(
            f"X has {sum(row_counts)} rows, but y or sample_weight has {sum(actual_row_counts)}."
        )
    if tuple(actual_row_counts) == tuple(row_counts):
        return partitions
    row_shape = np.shape(collection)[1:]
    meta = np.empty((0,) * (1 + len(row_shape)))
    blocks = [
        dask.array.from_delayed(dask.delayed(np.asarray)(partition), (row_count, *row_shape), meta=meta)
        for partition, row_count in zip(partitions, actual_row_counts, strict=True)
    ]
    array = dask.array.concatenate(blocks).rechunk((tuple(row_counts), *row_shape))
    return list(array.to_delayed(optimize_graph=False).ravel())
