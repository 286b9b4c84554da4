"""A dataset that is read from disk one part at a time, while the previous chunk is being processed.

A part is the unit of a checkpoint, and is read as one or more chunks.
"""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from elmx.backends import Backend, to_host
from elmx.backends.executor import ShutdownSafeExecutor
from elmx.data.batch import Batch
from elmx.data.dataset import ColumnNames, MapFunction, OutOfCoreDataset, apply_preprocessors, map_to_host
from elmx.io.atomic_write import FilePath
from elmx.io.checkpoint import Checkpoint
from elmx.io.progress import show_progress

VALUES_PER_PART = 2**22

type BatchValidator = Callable[[Any, Any, Any], Batch]
"""Turns one chunk of X, y and sample_weight into a valid batch."""

type _Chunk = tuple[Batch, int | None]
"""With the number of parts that are finished, if the chunk ends one."""


class ChunkedDataset(OutOfCoreDataset):
    """`read_part(i)` yields the `row_counts[i]` rows of part i, which are stored in `files`."""

    checkpoint: Checkpoint | None = None

    def __init__(
        self,
        row_counts: Sequence[int],
        read_part: Callable[[int], Iterable[Batch]],
        feature_count: int,
        names: ColumnNames,
        files: Sequence[FilePath],
    ) -> None:
        self.row_count, self.feature_count, self.names = sum(row_counts), feature_count, names
        self._parts = [(index, row_count) for index, row_count in enumerate(row_counts) if row_count]
        self._read_part, self._files = read_part, files

    def compute_fingerprint(self) -> str:
        """Return a hash of the encoded rows, at the cost of one pass over them.

        Nothing less would do: the targets may be in memory, and writing to a memory map need not change its
        file's modification time.
        """
        modification_times = [Path(file).stat().st_mtime_ns for file in self._files if Path(file).exists()]
        digest = hashlib.sha256(repr((self._parts, self.names, modification_times)).encode())
        for batch, _ in self._iterate_with_progress("Checking rows", 0):
            for array in (batch.X, batch.Y, batch.weights):
                digest.update(b"none" if array is None else _get_bytes(to_host(array)))
        return digest.hexdigest()

    def reduce[Value](
        self, backend: Backend, map_function: MapFunction[Value], merge: Callable[[Value, Value], Value]
    ) -> Value:
        total: Any
        skipped_count, total = (0, None) if self.checkpoint is None else self.checkpoint.begin_pass()
        with closing(self._iterate_with_progress("Reading rows", skipped_count)) as chunks:
            for batch, finished_count in chunks:
                value = map_to_host(map_function, backend, batch)
                total = value if total is None else merge(total, value)
                if finished_count and self.checkpoint is not None:
                    self.checkpoint.record(finished_count, total)
        return total

    def _iterate_with_progress(self, description: str, skipped_count: int) -> Generator[_Chunk]:
        with (
            show_progress(description) as report,
            closing(_prefetch(self._iterate_chunks(skipped_count))) as chunks,
        ):
            for batch, finished_count in chunks:
                yield batch, finished_count
                report((batch.start + batch.row_count) / self.row_count)

    def _iterate_chunks(self, skipped_count: int) -> Iterator[_Chunk]:
        starts = [0, *accumulate(row_count for _, row_count in self._parts)]
        for position in range(skipped_count, len(self._parts)):
            start, index = starts[position], self._parts[position][0]
            for chunk in self._read_part(index):
                for batch in self._split_chunk(chunk._replace(start=start)):
                    start += batch.row_count
                    finished_count = position + 1 if start == starts[position + 1] else None
                    yield apply_preprocessors(batch, self.preprocessors), finished_count

    def _split_chunk(self, batch: Batch) -> Iterator[Batch]:
        """Yield the chunk in pieces, if its encoded features will take much more memory than one part."""
        size = max(1, 4 * VALUES_PER_PART // self.feature_count)
        if batch.row_count <= size:
            yield batch
            return
        for offset in range(0, batch.row_count, size):
            window = slice(offset, offset + size)
            X = (batch.X.iloc if hasattr(batch.X, "iloc") else batch.X)[window]
            Y, weights = (None if array is None else array[window] for array in (batch.Y, batch.weights))
            yield Batch(X, Y, weights, batch.start + offset)


def is_disk_array(X: Any) -> bool:
    """Return whether X reads from disk when it is sliced, as a memory map or an HDF5 dataset does."""
    is_lazy = isinstance(X, np.memmap) or (hasattr(X, "chunks") and hasattr(X, "dtype"))
    return is_lazy and len(X.shape) == 2 and 0 not in X.shape


def open_disk_arrays(X: Any, Y: Any, weights: Any, validate: BatchValidator) -> ChunkedDataset:
    row_count, feature_count = X.shape
    size = max(1, VALUES_PER_PART // feature_count)

    def read_part(index: int) -> Iterator[Batch]:
        window = slice(index * size, (index + 1) * size)
        yield validate(*(None if array is None else array[window] for array in (X, Y, weights)))

    owners = [getattr(array, "file", array) for array in (X, Y, weights)]  # an HDF5 dataset has a file
    files = [owner.filename for owner in owners if getattr(owner, "filename", None)]
    row_counts = [min(size, row_count - start) for start in range(0, row_count, size)]
    return ChunkedDataset(row_counts, read_part, feature_count, ColumnNames(), files)


def _get_bytes(array: np.ndarray) -> bytes:
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes(order="A")


def _prefetch(chunks: Iterator[_Chunk]) -> Generator[_Chunk]:
    """Yield the chunks, each read in a second thread while the previous one is in use."""
    with ShutdownSafeExecutor(1) as reader:
        future = reader.submit(next, chunks, None)
        while (chunk := future.result()) is not None:
            future = reader.submit(next, chunks, None)
            yield chunk
