"""Read a table from any supported file. The extension selects the reader."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from elmx.io.atomic_write import FilePath
from elmx.io.tables.binary_formats import read_matlab, read_npy, read_parquet
from elmx.io.tables.delimited_text import read_delimited_text
from elmx.io.tables.reader_interface import ReaderOutput, ReaderSettings
from elmx.io.tables.workbook import read_workbook
from elmx.preprocessing.notes import Notes

type ProgressCallback = Callable[[float], None] | None

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_UNSUPPORTED_SUFFIXES = {".zip", ".npz", ".h5", ".hdf5", ".json", ".pkl", ".pdf", ".docx", ".elmx"}


class FileOptions(TypedDict, total=False):
    """The keyword options of `read_batches`."""

    encoding: str
    sheet: str | int | None
    decimal: str | None
    header_row: int | None
    skip_rows: int
    samples: str | None


def read_batches(
    path: FilePath, *, on_progress: ProgressCallback = None, **options: Unpack[FileOptions]
) -> Iterator[pd.DataFrame]:
    """Read a file's rows in order, in batches of bounded size.

    Parameters
    ----------
    path : str or path-like
        A text file (optionally gzipped), workbook, Parquet file or directory, `.npy` or `.mat` file.
    on_progress : callable, optional
        Called after each batch with the fraction of the file that has been read.
    encoding : str, default="utf-8"
        The encoding of a text file.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 1. By default, the first that has numbers.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers do not show it.
    header_row : int, optional
        The row that holds the names, from 1, or 0 if there is none. By default it is detected.
    skip_rows : int, default=0
        The number of leading rows that hold no data. `header_row` may be one of them.
    samples : {"rows", "columns"}, optional
        The axis of the samples in a `.mat` file whose variables do not show it.

    Returns
    -------
    batches : iterator of DataFrame of shape (n_batch_rows, n_columns)
        No batch is empty. The index holds the row numbers that a spreadsheet would show. `attrs["notes"]`
        lists what has been skipped so far, and is complete in the last batch.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "data.csv")
    ...     _ = path.write_text("area,load\\n10,1.5\\n20,2.5\\n")
    ...     [batch.shape for batch in read_batches(path)]
    [(2, 2)]
    """
    return read_file(Path(path), ReaderSettings(**options), on_progress)


def read_table(
    path: FilePath, *, on_progress: ProgressCallback = None, **options: Unpack[FileOptions]
) -> pd.DataFrame:
    """Read a whole file into one DataFrame.

    Parameters
    ----------
    path : str or path-like
        Any file that `read_batches` takes.
    on_progress : callable, optional
        Called after each batch with the fraction of the file that has been read.
    **options
        `encoding`, `sheet`, `decimal`, `header_row`, `skip_rows` and `samples`, as for `read_batches`.

    Returns
    -------
    table : DataFrame of shape (n_rows, n_columns)
        Indexed by the row numbers that a spreadsheet would show. `attrs["notes"]` lists what was skipped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "data.csv")
    ...     _ = path.write_text("Survey\\narea;load\\n10;1,5\\n20;2,5\\n")
    ...     table = read_table(path)
    >>> table.to_dict("list")
    {'area': [10, 20], 'load': [1.5, 2.5]}
    >>> table.attrs["notes"]
    ('Skipped above the table: row 1.',)
    """
    frames = list(read_batches(path, on_progress=on_progress, **options))
    table = pd.concat(frames) if len(frames) > 1 else frames[0]
    table.attrs = frames[-1].attrs
    return table


def read_file(path: Path, settings: ReaderSettings, on_progress: ProgressCallback) -> Iterator[pd.DataFrame]:
    """Do the work of `read_batches`, with `settings` that may include what a fitted model knows."""
    notes = Notes()

    def emit_batch(frame: pd.DataFrame, fraction_read: float) -> Iterator[pd.DataFrame]:
        frame.attrs["notes"] = tuple(notes)
        yield frame
        if on_progress:
            on_progress(min(fraction_read, 1.0))

    # Each batch is delayed until the next is read, so that the last one has notes on the rows after it.
    pending_frame, pending_fraction = None, 0.0
    for frame, fraction_read in _open_reader(path, settings, notes):
        if len(frame):
            if pending_frame is not None:
                yield from emit_batch(pending_frame, pending_fraction)
            pending_frame, pending_fraction = frame, fraction_read
    if pending_frame is None:
        raise ValueError(f"{path} has no rows of data.")
    yield from emit_batch(pending_frame, 1.0)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def is_cheap_to_reread(path: Path) -> bool:
    """Return whether reading the file again costs no more than reading a cached copy from disk."""
    return is_parquet(path) or path.suffix.lower() == ".npy"


def _open_reader(path: Path, settings: ReaderSettings, notes: Notes) -> ReaderOutput:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path} is not a CSV, TSV, text, Excel, Parquet, .npy or .mat table.")
    if settings.samples == "columns" and suffix != ".mat":
        raise ValueError(f"samples='columns' applies only to a .mat file; got {path}.")
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(path, settings, notes)
    if settings.sheet is not None:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {settings.sheet!r}.")
    if not (is_parquet(path) or suffix in (".npy", ".mat")):
        return read_delimited_text(path, settings, notes)
    if settings.preamble_row_count:
        raise ValueError(
            f"{path} is neither text nor a workbook, so it has no header row or rows to skip; "
            f"got header_row={settings.header_row} and skip_rows={settings.skip_rows}."
        )
    if suffix == ".npy":
        return read_npy(path)
    return read_matlab(path, settings.samples, notes) if suffix == ".mat" else read_parquet(path, notes)
