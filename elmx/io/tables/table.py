"""`Table`: a DataFrame or a file of any size that can be iterated many times, and is parsed only once.

Parsed batches are cached in memory up to a limit, and beyond it in a temporary file. A large file that is
cheap to read again is not cached.
"""

import copy
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import pandas as pd

from elmx.data.conversion import convert_to_pandas, is_frame
from elmx.io.atomic_write import FilePath
from elmx.io.progress import show_progress
from elmx.io.spool import Spool
from elmx.io.tables.reader_interface import ReaderSettings
from elmx.io.tables.reading import FileOptions, is_cheap_to_reread, read_file
from elmx.preprocessing.cells import CellConventions, MissingMarkers

MAX_IN_MEMORY_CELLS = 2**25  # 256 MB of float64


class ReadOptions(FileOptions, total=False):
    """The keyword options of `Table`."""

    missing: MissingMarkers
    below_limit: str | None


class Table:
    """A DataFrame, or a file with the options for reading it.

    Parameters
    ----------
    source : DataFrame, str or path-like
        A DataFrame of any library, an Arrow table, or the path of a file.
    missing : str, float or list of them, optional
        Numbers or words that mark a missing value, in all columns or as "column=value". "none" says that
        sentinels such as -9999 are real values.
    below_limit : {"half", "limit", "zero", "missing"}, optional
        What replaces a value below a detection limit, such as `<0.1`.
    **options
        `encoding`, `sheet`, `decimal`, `header_row`, `skip_rows` and `samples`, as for `read_batches`.

    Attributes
    ----------
    frame : DataFrame of shape (n_rows, n_columns) or None
        The rows, if `source` is in memory.
    path : Path or None
        The file, if `source` is one.

    Examples
    --------
    >>> table = Table(pd.DataFrame({"area": [10, -200, 30]}), missing=-200)
    >>> [batch.shape for batch in table.iterate_batches()]
    [(3, 1)]
    """

    def __init__(self, source: Any, **options: Unpack[ReadOptions]) -> None:
        if unknown := sorted(options.keys() - ReadOptions.__optional_keys__):
            raise TypeError(
                f"Unexpected keyword {unknown[0]!r}. A table's options are: "
                f"{', '.join(sorted(ReadOptions.__optional_keys__))}."
            )
        source = convert_to_pandas(source) if is_frame(source) else source
        if not isinstance(source, pd.DataFrame | str | os.PathLike):
            raise TypeError(f"table must be a DataFrame or the path of a file; got {type(source).__name__}.")
        file_options: dict[str, Any] = dict(options)
        self._missing = file_options.pop("missing", None)
        self._below_limit = file_options.pop("below_limit", None)
        self._settings = ReaderSettings(**file_options)
        self.frame = source if isinstance(source, pd.DataFrame) else None
        self.path = None if isinstance(source, pd.DataFrame) else Path(source)
        self._cache: Iterable[pd.DataFrame] | None = None if self.frame is None else [self.frame]
        self._is_caching_enabled = True

    @classmethod
    def from_batches(cls, frames: Iterable[pd.DataFrame], **options: Unpack[ReadOptions]) -> Self:
        """Return a table of `frames`, which are consumed once and cached."""
        table, cache = cls(pd.DataFrame(), **options), _BatchCache()
        for frame in frames:
            cache.append(convert_to_pandas(frame))
        table.frame, table._cache = None, cache
        return table

    def replace_settings(self, **changes: Any) -> Self:
        """Return a table that reads the same file with other fields of `ReaderSettings`."""
        table = copy.copy(self)
        if self.path is not None:
            table._settings, table._cache = replace(self._settings, **changes), None
        return table

    def replace_frame(self, frame: pd.DataFrame) -> Self:
        """Return a table of `frame`, with the same options."""
        table = copy.copy(self)
        table.frame, table.path, table._cache = frame, None, [frame]
        return table

    def disable_caching(self) -> Self:
        """Return a copy for a single pass, which does not cache its batches."""
        table = copy.copy(self)
        table._is_caching_enabled = False
        return table

    def merge_conventions(self, conventions: CellConventions) -> CellConventions:
        """Return `conventions` updated with this table's `decimal`, `missing` and `below_limit`."""
        return conventions.merge(self._settings.decimal, self._missing, self._below_limit)

    def iterate_batches(self, description: str = "Reading") -> Iterator[pd.DataFrame]:
        """Yield the rows in order. `description` labels the progress bar."""
        if self._cache is not None:
            yield from self._cache
            return
        assert self.path is not None
        cache, can_reread = _BatchCache() if self._is_caching_enabled else None, is_cheap_to_reread(self.path)
        with show_progress(description) as report_progress:
            for frame in read_file(self.path, self._settings, report_progress):
                if cache is not None and can_reread and cache.cell_count + frame.size > MAX_IN_MEMORY_CELLS:
                    cache = None
                if cache is not None:
                    cache.append(frame)
                yield frame
        self._cache = cache


class _BatchCache:
    """Parsed batches: the first in memory, and the rest on disk."""

    def __init__(self) -> None:
        self.cell_count = 0
        self._in_memory: list[pd.DataFrame] = []
        self._on_disk: Spool[pd.DataFrame] | None = None

    def append(self, frame: pd.DataFrame) -> None:
        self.cell_count += frame.size
        if self.cell_count <= MAX_IN_MEMORY_CELLS:
            self._in_memory.append(frame)
        else:
            self._on_disk = self._on_disk or Spool()
            self._on_disk.append(frame)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        yield from self._in_memory
        yield from self._on_disk or ()


type TableLike = Table | pd.DataFrame | FilePath


def convert_to_table(table: Any, **options: Unpack[ReadOptions]) -> Table:
    if not isinstance(table, Table):
        return Table(table, **options)
    if options:
        raise TypeError(f"A Table has its own options, so none can be given with it; got {options}.")
    return table


def is_table_like(table: Any) -> bool:
    return isinstance(table, Table | str | os.PathLike) or is_frame(table)
