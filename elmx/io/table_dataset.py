"""A table in a file, or in a directory of Parquet files, as a dataset. It is parsed as in `TableModel`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from elmx.data.batch import Batch
from elmx.data.dataset import ColumnNames, Dataset
from elmx.io import chunked_dataset
from elmx.io.atomic_write import FilePath
from elmx.io.chunked_dataset import BatchValidator, ChunkedDataset
from elmx.io.parquet import ParquetTable
from elmx.io.spool import spool_batches
from elmx.io.tables import Notes, Table, TableSchema, infer_schema
from elmx.io.tables.reader_interface import build_frame
from elmx.io.tables.reading import is_parquet
from elmx.preprocessing.column_names import find_columns, make_unique_names

type SchemaDocument = dict[str, Any]
"""`TableSchema.to_json`."""

type FrameParser = Callable[[pd.DataFrame, Notes], Batch]


def open_training_file(
    path: FilePath, targets: Any, is_classification: bool, validate: BatchValidator
) -> tuple[Dataset, SchemaDocument]:
    """Return the file's dataset, and the schema that parses it. `validate` builds each `Batch`."""
    table = Table(path).disable_caching() if is_parquet(Path(path)) else Table(path)
    schema = infer_schema(table, targets, classify=is_classification)

    def parse_frame(frame: pd.DataFrame, notes: Notes) -> Batch:
        inputs, Y, has_targets = schema.parse_training_rows(frame, notes)
        if not has_targets.all():
            index = int(has_targets.argmin())
            cells = frame.iloc[index, find_columns(schema.targets, list(frame.columns))].tolist()
            raise ValueError(
                f"y contains NaN: row {frame.index[index]} of {path} lacks a target; got "
                f"{', '.join(map(str, cells))}. elmx.TableModel leaves such rows out."
            )
        return validate(inputs, Y, None)

    names = ColumnNames(schema.input_names, schema.targets)
    return _open_dataset(table, parse_frame, names, schema.notes), schema.to_json()


def open_input_file(
    path: FilePath,
    input_names: Sequence[str] | None,
    schema_document: SchemaDocument | None,
    validate: BatchValidator,
) -> Dataset:
    """Return the columns `input_names`, or all, parsed with the training file's schema if it had one."""
    table = Table(path).disable_caching()
    if schema_document is not None:
        schema = TableSchema.from_json(schema_document)
        return _open_dataset(
            schema.configure_table(table),
            lambda frame, notes: validate(schema.parse_inputs(frame, notes), None, None),
            ColumnNames(schema.input_names),
        )
    columns = list(next(table.iterate_batches()).columns)
    names = columns if input_names is None else input_names
    indices = find_columns(names, columns)
    return _open_dataset(
        table, lambda frame, _: validate(frame.iloc[:, indices], None, None), ColumnNames(names)
    )


def _open_dataset(
    table: Table, parse_frame: FrameParser, names: ColumnNames, known_notes: Iterable[str] = ()
) -> Dataset:
    """Text is parsed once, into a spool. Parquet is fast to read, and so is read again in each pass."""
    assert table.path is not None
    if is_parquet(table.path):
        _warn_about_notes(table.path, known_notes)
        return _open_parquet(table.path, parse_frame, names)
    notes = Notes()
    notes.extend(known_notes)

    def iterate_batches() -> Iterator[Batch]:
        for frame in table.iterate_batches():
            yield parse_frame(frame, notes)
        notes.extend(frame.attrs["notes"])

    dataset = spool_batches(iterate_batches(), names, [table.path])
    _warn_about_notes(table.path, notes)
    return dataset


def _open_parquet(path: Path, parse_frame: FrameParser, names: ColumnNames) -> ChunkedDataset:
    table = ParquetTable(path)
    if not any(table.row_counts):
        raise ValueError(f"{path} has no rows of data.")
    chunk_size = max(1, chunked_dataset.VALUES_PER_PART // len(table.columns))
    parts = list(
        _group_by_size(zip(table.row_groups, table.row_counts, strict=True), itemgetter(1), chunk_size)
    )
    row_counts = [sum(row_count for _, row_count in part) for part in parts]
    column_names, reported_parts = make_unique_names(table.columns, Notes()), set[int]()

    def read_part(index: int) -> Iterator[Batch]:
        row_number, notes = sum(row_counts[:index]) + 1, Notes()
        batches = table.iterate_batches([group for group, _ in parts[index]], table.columns, chunk_size)
        for chunk in map(pa.concat_batches, _group_by_size(batches, len, chunk_size // 2)):
            row_numbers = range(row_number, row_number := row_number + len(chunk))
            yield parse_frame(
                build_frame(dict(zip(column_names, chunk.columns, strict=True)), row_numbers), notes
            )
        if index not in reported_parts:
            reported_parts.add(index)
            _warn_about_notes(path, notes)

    files = sorted({group.path for group in table.row_groups})
    return ChunkedDataset(row_counts, read_part, len(names.inputs or ()), names, files)


def _warn_about_notes(path: FilePath, notes: Iterable[str]) -> None:
    """Warn about excluded columns and missing values, since an estimator does not store notes."""
    if messages := list(notes):
        warnings.warn(" ".join([f"Reading {path}:", *messages]), stacklevel=2)


def _group_by_size(
    items: Iterable[Any], get_size: Callable[[Any], int], min_size: int
) -> Iterator[list[Any]]:
    """Yield lists of consecutive items with a total size of at least `min_size`, then the remainder."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + get_size(item)) >= max(min_size, 1):
            yield group
            group, total = [], 0
    if total:
        yield group
