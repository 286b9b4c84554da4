"""Read batches that are expensive to produce once, into a dataset that supports many passes."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from elmx.data.batch import Batch
from elmx.data.dataset import ArrayDataset, ColumnNames, Dataset
from elmx.io import chunked_dataset
from elmx.io.atomic_write import FilePath
from elmx.io.chunked_dataset import ChunkedDataset

MAX_IN_MEMORY_VALUES = 2**25


def spool_batches(batches: Iterable[Batch], names: ColumnNames, files: Sequence[FilePath] = ()) -> Dataset:
    """Return the batches, whose X may be DataFrames, in memory if small and else in a temporary file."""
    pending: list[Batch] = []
    spool: Spool[Batch] | None = None
    value_count, row_counts = 0, []
    for batch in batches:
        pending.append(batch)
        value_count += batch.X.size
        if value_count > (MAX_IN_MEMORY_VALUES if spool is None else chunked_dataset.VALUES_PER_PART):
            spool = spool or Spool()
            spool.append(chunk := concatenate_batches(pending))
            row_counts.append(chunk.row_count)
            pending, value_count = [], 0
    if spool is None:
        if not any(chunk.row_count for chunk in pending):
            raise ValueError(f"The table has no rows; got {len(pending)} empty batches.")
        return ArrayDataset(concatenate_batches(pending), names)
    if pending:
        spool.append(chunk := concatenate_batches(pending))
        row_counts.append(chunk.row_count)
    return ChunkedDataset(row_counts, lambda index: [spool[index]], batch.X.shape[1], names, files)


class Spool[Item]:
    """An append-only list in an anonymous file, which other users cannot alter and a crash cannot leak."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(prefix="elmx-"), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []

    def append(self, item: Item) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, index: int) -> Item:
        with self._lock:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self._offsets)))


def concatenate_batches(batches: list[Batch]) -> Batch:
    """Concatenate the rows of `batches`."""
    if len(batches) == 1:
        return batches[0]
    tables, targets, weights = zip(*((batch.X, batch.Y, batch.weights) for batch in batches), strict=True)
    return Batch(
        _concatenate_frames(tables) if hasattr(tables[0], "iloc") else np.concatenate(tables),
        None if targets[0] is None else np.concatenate(targets),
        None if weights[0] is None else np.concatenate(weights),
    )


def _concatenate_frames(frames: Sequence[Any]) -> Any:
    """Concatenate, keeping the categorical dtypes that pandas drops if categories differ between frames."""
    import pandas as pd

    categorical_dtypes = {name: "category" for frame in frames for name in frame.select_dtypes("category")}
    return pd.concat(frames).astype(categorical_dtypes)
