"""Read one sheet of an Excel or OpenDocument workbook.

The cells are formatted as text, so that layout detection and row filtering are those of a text file. Columns
of dates, times, durations and booleans, and those that the model does not use, then get their types back.
"""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from elmx.io.tables.header_detection import HEADER_DETECTION_CONFIG, detect_layout
from elmx.io.tables.reader_interface import ReaderOutput, ReaderSettings, build_frame
from elmx.io.tables.row_filtering import select_data_rows
from elmx.io.tables.text_casting import BatchCaster, trim_cells
from elmx.preprocessing.notes import Notes
from elmx.preprocessing.patterns import NUMERIC_MISSING_TOKENS

type CellGrid = list[list[Any]]

_EXCEL_EPOCH = datetime(1899, 12, 31)


def read_workbook(path: Path, settings: ReaderSettings, notes: Notes) -> ReaderOutput:
    """Yield a sheet as one batch, whose size Excel's row limit bounds."""
    grid = _load_sheet(path, settings.sheet, notes)
    head_size = settings.preamble_row_count + HEADER_DETECTION_CONFIG.min_head_rows
    head = [[_format_cell(cell) for cell in row] for row in grid[:head_size]]
    if (layout := detect_layout(head, settings, notes)) is None or layout.data_start >= len(grid):
        return
    stored_columns = list(zip(*grid[layout.data_start :], strict=True))
    formatted_columns = [
        trim_cells(pa.array([_format_cell(cell) or None for cell in column], pa.string()))
        for column in stored_columns
    ]
    first_row_number = layout.data_start + 1
    text_columns, row_numbers = select_data_rows(
        formatted_columns, first_row_number, layout, notes, is_last=True
    )

    def get_stored_cells(column_index: int, row_numbers: Any) -> list[Any]:
        return [stored_columns[column_index][index] for index in (row_numbers - first_row_number).tolist()]

    string_cells = {
        name: trim_cells(pa.array(map(_keep_if_string, get_stored_cells(index, row_numbers)), pa.string()))
        for index, name in layout.column_names.items()
    }
    caster = BatchCaster(list(text_columns), settings, notes)
    columns, row_numbers = caster.cast_batch(
        text_columns, row_numbers, is_last=True, string_cells=string_cells
    )
    frame = build_frame(columns, row_numbers)
    for index, name in layout.column_names.items():
        if pa.types.is_string(columns[name].type):
            cells = get_stored_cells(index, row_numbers)
            if (typed_column := _convert_typed_cells(cells)) is not None:
                frame[name] = typed_column.set_axis(frame.index)
            elif name not in caster.numeric_names:
                values = [
                    int(cell) if _is_exact_integer(cell) else None if cell == "" else cell for cell in cells
                ]
                frame[name] = pd.Series(values, frame.index, dtype=object)
    frame.attrs = {"decimal": caster.resolver.file_mark, "unnamed": layout.unnamed_columns}
    yield frame, 1.0


def _format_cell(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _keep_if_string(cell: Any) -> str | None:
    return cell or None if isinstance(cell, str) else None


def _convert_typed_cells(cells: Sequence[Any]) -> pd.Series | None:
    """Return a column of booleans, dates, times or durations with its type, and None for any other."""
    values = [None if _format_cell(cell).lower() in NUMERIC_MISSING_TOKENS else cell for cell in cells]
    types = {type(value) for value in values if value is not None}
    if types in ({bool}, {date}, {time}):
        return pd.Series(values, dtype=object)
    # calamine gives a date for midnight, and a datetime for other times.
    if types and types <= {date, datetime}:
        return pd.to_datetime(pd.Series(values, dtype=object))
    # In the format h:mm, a duration of under 24 hours is a time, and a longer one is a date in 1900.
    if types and all(
        isinstance(value, time | timedelta | None) or getattr(value, "year", 0) == 1900 for value in values
    ):
        return pd.to_timedelta(pd.Series(map(_convert_to_duration, values), dtype=object))
    return None


def _convert_to_duration(value: date | time | timedelta | None) -> timedelta | None:
    if isinstance(value, time):
        value = datetime.combine(_EXCEL_EPOCH, value)
    return pd.Timestamp(value) - _EXCEL_EPOCH if isinstance(value, date) else value


def _is_exact_integer(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53


def _load_sheet(path: Path, sheet: str | int | None, notes: Notes) -> CellGrid:
    """Return the cells of `sheet`, or by default of the first visible sheet that has numbers."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    supports_merges = path.suffix.lower() != ".ods"  # calamine finds no merged cells in OpenDocument
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
    except CalamineError as error:
        raise ValueError(
            f"{path} is not a readable workbook: {error}. If it is text that was renamed, call it .csv."
        ) from error
    names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    if sheet is not None:
        names = [_resolve_sheet_name(sheet, workbook.sheet_names)]
    selected, failure = None, None
    for name in names:
        try:
            worksheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merges)
        except CalamineError as error:
            failure = f"The sheet {name!r} of {path} is too large or damaged: {error}."
            notes.add(failure)
            continue
        if _has_numbers(worksheet):
            selected, failure = worksheet, None
            break
        if selected is None and worksheet.height:
            selected = worksheet
    if failure:
        raise ValueError(
            f"{failure} Delete any cells far from the table, save it as .csv, or choose another with --sheet."
        )
    if selected is None:
        return []
    if other_names := [repr(name) for name in names if name != selected.name]:
        notes.add(
            f"Read the sheet {selected.name!r} and not {', '.join(other_names)}; --sheet chooses another."
        )
    return _read_grid(selected, supports_merges)


def _read_grid(worksheet: Any, supports_merges: bool) -> CellGrid:
    """Copy a merged value into each of its cells. Text, a title or a group name, fills only one column."""
    grid = worksheet.to_python(False)
    for (top, left), (bottom, right) in worksheet.merged_cell_ranges if supports_merges else ():
        if top < len(grid) and left < len(grid[top]):
            value = grid[top][left]
            for row in grid[top : bottom + 1]:
                for index in range(left, left + 1 if isinstance(value, str) else min(right + 1, len(row))):
                    row[index] = value
    return grid


def _resolve_sheet_name(sheet: str | int, names: list[str]) -> str:
    if isinstance(sheet, str) and sheet in names:
        return sheet
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise ValueError(f"The workbook has no sheet {sheet!r}. Its sheets are {', '.join(map(repr, names))}.")


def _has_numbers(worksheet: Any) -> bool:
    """A cover sheet has text and at most two numbers."""
    head = worksheet.to_python(nrows=HEADER_DETECTION_CONFIG.min_head_rows)
    return sum(isinstance(cell, int | float) for row in head for cell in row) > 2
