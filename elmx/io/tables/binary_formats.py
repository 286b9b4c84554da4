"""Readers for the formats that store their own types and need no layout detection: Parquet, .npy and .mat."""

import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elmx.io.tables.reader_interface import ReaderOutput, build_frame, compute_batch_size
from elmx.preprocessing.column_names import make_positional_names, make_unique_names
from elmx.preprocessing.notes import Notes

# Parquet


def read_parquet(path: Path, notes: Notes) -> ReaderOutput:
    """Yield the rows of a file or a directory in order, with part.2 before part.10."""
    from elmx.io.parquet import ParquetTable

    try:
        table = ParquetTable(path)
        if len(table.columns) < len(table.schema):
            notes.add("Skipped the unnamed index that pandas stored in the file.")
        names = make_unique_names(table.columns, notes)
        total_rows, rows_read = sum(table.row_counts), 0
        for batch in table.iterate_batches(table.row_groups, table.columns, compute_batch_size(len(names))):
            row_numbers = range(rows_read + 1, rows_read + len(batch) + 1)
            rows_read += len(batch)
            frame = build_frame(dict(zip(names, batch.columns, strict=True)), row_numbers)
            yield frame, rows_read / max(1, total_rows)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


# NumPy


def read_npy(path: Path) -> ReaderOutput:
    """Yield the rows of a vector, a matrix or a structured array, without loading all of it."""
    array = _open_memmap(path)
    names = list(array.dtype.names or make_positional_names(array.shape[1] if array.ndim == 2 else 1))
    row_count, batch_size = len(array), compute_batch_size(len(names))
    for start in range(0, row_count, batch_size):
        # Map the file again for each batch: pages count as process memory until their mapping is closed.
        block = _open_memmap(path)[start : start + batch_size].astype(
            array.dtype.newbyteorder("="), subok=False
        )
        stop = start + len(block)
        frame = pd.DataFrame(block, index=range(start + 1, stop + 1), columns=names, copy=False)
        yield frame.astype(np.float32) if block.dtype == np.float16 else frame, stop / row_count


def _open_memmap(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a complete .npy file of numbers or text: {error}") from error
    if array.ndim not in (1, 2):
        raise ValueError(f"{path} must hold an array of 1 or 2 dimensions; got shape {array.shape}.")
    return array


# MATLAB

_MATLAB_HINT = "Save numeric matrices with save(..., '-v7'); convert a table with table2array or writetable."


def read_matlab(path: Path, samples: str | None, notes: Notes) -> ReaderOutput:
    """Yield one batch. A vector `y` becomes the column `y`, and a matrix `X` becomes `X_1`, `X_2`, ..."""
    matrices = {}
    for name, value in _load_variables(path).items():
        if (matrix := _convert_to_matrix(value)) is None:
            notes.add(f"Left out the variable {name!r}: it is not a matrix of real numbers or text.")
        else:
            matrices[name] = matrix
    if not matrices:
        raise ValueError(f"{path} holds no matrix of numbers. {_MATLAB_HINT}")
    largest_name = max(matrices, key=lambda name: matrices[name].size)
    axis = int(samples == "columns") if samples else _find_sample_axis(largest_name, matrices)
    row_count = matrices[largest_name].shape[axis]
    names, columns = [], []
    for name, matrix in matrices.items():
        shape = "×".join(map(str, matrix.shape))
        if row_count not in matrix.shape:
            notes.add(f"Left out the variable {name!r}: it is {shape}, and the table has {row_count} rows.")
            continue
        if len(matrix) != row_count or (axis == 1 and matrix.shape[1] == row_count):
            notes.add(f"Transposed the variable {name!r}, stored as {shape}, to have {row_count} rows.")
            matrix = matrix.T
        positions = make_positional_names(matrix.shape[1])
        names += [name] if len(positions) == 1 else [f"{name}_{position}" for position in positions]
        columns += list(matrix.T)
    columns_by_name = dict(zip(make_unique_names(names, notes), columns, strict=True))
    yield pd.DataFrame(columns_by_name, range(1, row_count + 1)), 1.0


def _load_variables(path: Path) -> dict[str, Any]:
    variables = dict(_iterate_variables(path, mat_dtype=False))
    # Only mat_dtype=True tells a logical from uint8, but it also discards imaginary parts.
    if byte_names := {name for name, value in variables.items() if getattr(value, "dtype", None) == np.uint8}:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            variables |= {name: value for name, value in _iterate_variables(path, True) if name in byte_names}
    return variables


def _iterate_variables(path: Path, mat_dtype: bool) -> Iterator[tuple[str, Any]]:
    from scipy.io.matlab import MatReadError, loadmat

    with path.open("rb") as file:
        try:
            variables = loadmat(file, spmatrix=False, mat_dtype=mat_dtype)
        except NotImplementedError:
            raise ValueError(
                f"{path} is in MATLAB's v7.3 format, which is not supported. {_MATLAB_HINT}"
            ) from None
        except (MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is not a complete MATLAB file: {error}.") from error
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from _flatten_struct(name, value)


def _flatten_struct(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a struct. MATLAB objects, such as tables, are subclasses and are not flattened."""
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flatten_struct(f"{name}.{field}", value[field].item())
    else:
        yield name, value


def _convert_to_matrix(value: Any) -> np.ndarray | None:
    array = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
    if array.ndim not in (1, 2) or not array.size:
        return None
    array = array.reshape(len(array), -1)
    if array.dtype.kind in "biufU":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    is_cell_array = array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat)
    if is_cell_array:
        cells = [np.asarray(cell).item() if np.size(cell) else None for cell in array.flat]
        return np.array(cells, dtype=object).reshape(array.shape)
    return None


def _find_sample_axis(name: str, matrices: dict[str, np.ndarray]) -> int:
    """Return the axis of the samples in the variable `name`, or raise an error if it is ambiguous."""
    row_count, column_count = matrices[name].shape
    # A variable shows the sample count if it shares exactly one dimension, and could not be column names.
    shared_sizes = [
        {row_count, column_count} & set(matrix.shape)
        for other_name, matrix in matrices.items()
        if other_name != name and matrix.size > 1 and not _has_unique_strings(matrix)
    ]
    if row_count == 1 and sum(matrix.size > 1 for matrix in matrices.values()) > 1:
        return 1
    has_row_match, has_column_match = {row_count} in shared_sizes, {column_count} in shared_sizes
    if row_count >= column_count:
        if has_row_match or not has_column_match or column_count == 1:
            return 0
    elif has_row_match != has_column_match:
        return int(has_column_match)
    raise ValueError(
        f"The variable {name!r} is {row_count}×{column_count}, and the file does not show whether its rows "
        "or its columns are the samples. Pass --samples rows or --samples columns (samples= in Python)."
    )


def _has_unique_strings(matrix: np.ndarray) -> bool:
    return all(isinstance(cell, str) for cell in matrix.flat) and len(set(matrix.flat)) == matrix.size
