"""Find the header and the first data row among the leading rows (the *head*) of a sheet or a text file.

The last rows of the head are data however long the preamble is, so `RowClassifier` learns from them which
columns hold numbers or dates (the *value columns*). It then classifies the rows above as data, headings or
comments. `_HeaderFinder` takes the row with the best names just above the data, and joins multi-row headers.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from statistics import median_low

import numpy as np

from elmx.io.tables.reader_interface import ReaderSettings
from elmx.preprocessing.cell_values import NUMERIC_MISSING_TOKENS
from elmx.preprocessing.column_names import make_unique_names
from elmx.preprocessing.notes import Notes
from elmx.preprocessing.patterns import (
    FLOAT_LITERAL,
    is_date,
    is_measurement,
    is_number,
    is_word,
)

type TextRow = Sequence[str]
"""The stripped cells of one row."""

LAYOUT_HINT = "--header-row and --skip-rows (header_row and skip_rows in Python) say where the table starts."
_MISSING_TOKENS = NUMERIC_MISSING_TOKENS | {"none"}  # among numbers, none of these is a name or a unit
_UNIT_PATTERN = r"[\[(].*[\])]|\w{0,4}[/%°]\w{0,4}|deg\w?|-"


@dataclass(frozen=True)
class HeaderDetectionConfig:
    min_head_rows: int = 200
    """Rows inspected after any comments and skipped rows. It must exceed the length of a preamble."""
    max_sample_rows: int = 30
    """Enough data rows for a majority vote on each column's type."""
    max_metadata_rows: int = 10
    """This many rows such as "Elevation,300" may look like data and still lie above the header."""
    min_second_table_rows: int = 4
    """This many numeric rows of one width above the header are a second table, and not metadata."""


HEADER_DETECTION_CONFIG = HeaderDetectionConfig()


@dataclass(frozen=True)
class TableLayout:
    """Where a table lies in a grid of cells."""

    data_start: int
    """The index of the first data row."""
    header: TextRow
    """One cell for each column. Empty if the file has no header."""
    column_names: dict[int, str]
    """The name of each column that is read, by its index."""

    @property
    def unnamed_columns(self) -> tuple[str, ...]:
        """The columns before the header's first name, where pandas and R save an index."""
        first_named = next((index for index, cell in enumerate(self.header) if cell), 0)
        return tuple(name for index, name in self.column_names.items() if index < first_named)


def detect_layout(head: Sequence[TextRow], settings: ReaderSettings, notes: Notes) -> TableLayout | None:
    """Return the layout of the table that starts with the rows `head`, or None if they hold no data."""
    if not any(map(any, head[settings.preamble_row_count :])):
        return None
    finder = _HeaderFinder(head, settings.preamble_row_count)
    if settings.header_row is None:
        header_index = finder.find_header_index()
    else:
        header_index = settings.header_row - 1 if settings.header_row else None
    if header_index is None:
        header: TextRow = []
        table_start = data_start = finder.find_first_data_row()
        notes.add("The table has no header, so its columns are named by position from 1.")
    elif not any(head[header_index]):
        raise ValueError(f"header_row must be a row with names; got {header_index + 1}, which is empty.")
    else:
        table_start, data_start = header_index, finder.find_data_start(header_index)
        header = finder.build_header(header_index, data_start)
    if settings.header_row is None:
        _reject_second_table(head, settings.preamble_row_count, table_start)
    notes.add_rows("Skipped above the table", range(1, table_start + 1))
    heading_row_numbers = [index + 1 for index in range(table_start + 1, data_start) if any(head[index])]
    notes.add_rows("Skipped under the header", heading_row_numbers)
    classifier = finder.classifier
    data_rows = [
        row
        for row in head[data_start:]
        if any(row) and (len(row) == classifier.width or classifier.is_data(row))
    ]
    return TableLayout(data_start, header, _name_columns(header, data_rows or head[data_start:], notes))


def _reject_second_table(head: Sequence[TextRow], start: int, stop: int) -> None:
    """Raise an error if `head[start:stop]` has a run of numeric rows, which must not be skipped silently."""

    def get_numeric_width(index: int) -> int:
        row = head[index]
        is_numeric = 2 * sum(map(is_number, row)) > max(2, _count_nonempty(row))
        return len(row) if is_numeric and not _is_comment(row) else 0

    for width, run in groupby(range(start, stop), get_numeric_width):
        if width and len(indices := list(run)) >= HEADER_DETECTION_CONFIG.min_second_table_rows:
            raise ValueError(
                f"Rows {indices[0] + 1} to {indices[-1] + 1} hold numbers, but are not laid out like the "
                f"rows from {stop + 1} on. Keep one table in the file. {LAYOUT_HINT}"
            )


def _name_columns(header: TextRow, data_rows: Sequence[TextRow], notes: Notes) -> dict[int, str]:
    is_used = [any(column) for column in zip_longest(header, *data_rows)]
    names = make_unique_names([*header, *[""] * (len(is_used) - len(header))], notes)
    last_used = max(index for index in range(len(is_used)) if is_used[index])
    # Without a header a column is identified by its position, so empty columns are kept.
    column_names = {index: names[index] for index in range(last_used + 1) if is_used[index] or not header}
    if skipped := [str(index + 1) for index in range(len(is_used)) if index not in column_names]:
        notes.add(f"Skipped as empty and unnamed: column{'s' * (len(skipped) > 1)} {', '.join(skipped)}.")
    return column_names


# Classifying one row


class RowClassifier:
    """Classifies a row by comparing it with a sample of the last `rows`, which are data.

    Attributes
    ----------
    width : int
        The most frequent number of cells in a data row.
    used_width : int
        `width` without trailing columns that are always empty.
    has_value_columns : bool
        Whether any column holds numbers or dates. Only such a column distinguishes a name from data.
    """

    def __init__(self, rows: Sequence[TextRow]) -> None:
        candidates = [row for row in rows if any(map(is_measurement, row)) and not _is_comment(row)] or rows
        sample = candidates[len(candidates) // 2 :][-HEADER_DETECTION_CONFIG.max_sample_rows :]
        self.width = Counter(map(len, sample)).most_common(1)[0][0]
        self.used_width = min(self.width, max(map(_get_used_width, sample)))
        self._median_nonempty = median_low(map(_count_nonempty, sample))
        self._columns = list(zip_longest(*sample, fillvalue=""))[: self.width]
        self._value_predicates = {
            index: predicate
            for index, cells in enumerate(self._columns)
            if (predicate := _select_value_predicate(cells))
        }
        self.has_value_columns = bool(self._value_predicates)

    def is_data(self, row: TextRow) -> bool:
        """Return whether `row` has the shape of the data, and values in the value columns."""
        if len(row) < self.used_width or _get_used_width(row) > self.width or _is_key_value_row(row):
            return False
        if not self.has_value_columns:
            return _count_nonempty(row) >= self._median_nonempty
        values, words = self._partition_cells(row)
        return len(values) >= max(1, len(words))

    def is_heading(self, row: TextRow) -> bool:
        """Return whether `row` has names or units in the value columns."""
        values, words = self._partition_cells(row)
        # "1" and "-" are the units of dimensionless numbers. Beside any other value, words are invalid data.
        if set(values.values()) - {"1"}:
            return False
        # A cell that recurs in its column, such as a category, marks a data row.
        cells = zip(row, self._columns, strict=False)
        if any(cell.lower() not in _MISSING_TOKENS and column.count(cell) > 1 for cell, column in cells):
            return False
        return len(words) > max(1, len(values)) or 0 < len(words) == _count_nonempty(row) - row.count("-")

    def is_comment_or_separator(self, row: TextRow) -> bool:
        is_separator = all(re.fullmatch(r"[-=_*+:]*", cell) for cell in row)
        return is_separator or (_is_comment(row) and not self.is_data(row))

    def is_header_candidate(self, row: TextRow) -> bool:
        """Return whether `row` names more than half of the columns."""
        # pandas leaves the name of its index empty.
        if 2 * (_count_nonempty(row) + (not row[0])) <= self._median_nonempty or _is_key_value_row(row):
            return False
        values, words = self._partition_cells(row)
        if not self.has_value_columns or len(words) > len(values):
            return True
        if not values:  # here "Na" is sodium, not a missing value
            is_complete = all(row[index] for index in self._value_predicates if index < len(row))
            return is_complete and any(map(is_word, row))
        return self._is_numeric_header(values, has_names=bool(words) or _is_pandas_header(row))

    def names_all_value_columns(self, row: TextRow, min_columns: int) -> bool:
        """Return whether `row` has a distinct word over each value column, and there are `min_columns`."""
        _, words = self._partition_cells(row)
        is_complete = len(set(words.values())) == len(self._value_predicates) >= min_columns
        return is_complete and _get_used_width(row) == self.used_width

    def _partition_cells(self, row: TextRow) -> tuple[dict[int, str], dict[int, str]]:
        """Split the cells of the value columns into those that fit or recur in their column, and the rest."""
        values, words = dict[int, str](), dict[int, str]()
        for index, predicate in self._value_predicates.items():
            if index < len(row) and row[index].lower() not in _MISSING_TOKENS:
                is_value = predicate(row[index]) or row[index] in self._columns[index]
                (values if is_value else words)[index] = row[index]
        return values, words

    @np.errstate(over="ignore")
    def _is_numeric_header(self, values: dict[int, str], has_names: bool) -> bool:
        """Years, depths and wavelengths are names too: they are monotonic, or far from the data below."""
        labels = _parse_finite_numbers(list(values.values()))
        if len(labels) < len(values):
            return False
        data = np.concatenate([_parse_finite_numbers(self._columns[index]) for index in values])
        steps = np.diff(labels)
        is_monotonic = len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())
        if not len(data) or (has_names and is_monotonic):
            return has_names and is_monotonic
        is_far = bool((np.maximum(labels - data.max(), data.min() - labels) > np.ptp(data)).all())
        if has_names or len(labels) < 3 or not is_monotonic:
            return has_names and is_far and len(data) >= 5
        is_integer_sequence = np.ptp(steps) == 0 and not (labels % 1).any()
        return is_far or bool(is_integer_sequence and np.mean(data % 1 > 0) > 0.5)


def _count_nonempty(row: TextRow) -> int:
    return sum(map(bool, row))


def _get_used_width(row: TextRow) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max((position for position, cell in enumerate(row, 1) if cell), default=0)


def _is_comment(row: TextRow) -> bool:
    """Return whether `row` starts with #, other than in a spreadsheet error such as #N/A."""
    return row[0].startswith("#") and row[0].lower() not in _MISSING_TOKENS


def _is_key_value_row(row: TextRow) -> bool:
    return row[0].endswith(":") and _count_nonempty(row) <= 2


def _is_pandas_header(row: TextRow) -> bool:
    return list(row) == ["", *map(str, range(len(row) - 1))]


def _select_value_predicate(cells: TextRow) -> Callable[[str], bool] | None:
    """Return `is_measurement` or `is_date` if at least half of a column's present cells satisfy it."""
    present = [cell for cell in cells if cell.lower() not in _MISSING_TOKENS]
    for predicate in (is_measurement, is_date):
        if present and 2 * sum(map(predicate, present)) >= len(present):
            return predicate
    return None


def _parse_finite_numbers(cells: TextRow) -> np.ndarray:
    literals = (cell.replace(",", ".") for cell in cells)
    numbers = np.array([float(literal) for literal in literals if re.fullmatch(FLOAT_LITERAL, literal)])
    return numbers[np.isfinite(numbers)]


# Choosing the header


class _HeaderFinder:
    """Searches the non-blank rows of the head. Every index refers to the head, blank rows included."""

    def __init__(self, head: Sequence[TextRow], preamble_row_count: int) -> None:
        self._head, self._preamble_row_count = head, preamble_row_count
        self._rows = {index: row for index, row in enumerate(head) if any(row)}
        self._searched_rows = {index: row for index, row in self._rows.items() if index >= preamble_row_count}
        self.classifier = RowClassifier(list(self._searched_rows.values()))
        # Doubled line endings put a blank row after every row.
        self._stride = 1 if any(index + 1 in self._rows for index in self._rows) else 2

    def find_header_index(self) -> int | None:
        """Return the index of the best-scoring candidate among the rows just above the data."""
        classifier, data_row_count = self.classifier, 0
        candidates: list[int] = []
        for index, raw_row in self._searched_rows.items():
            row = self._strip_comment_mark(raw_row)
            if data_row_count:
                is_new = all(row != self._searched_rows[candidate] for candidate in candidates)
                min_columns = 2 if candidates else 1
                if (
                    is_new
                    and not _is_comment(raw_row)
                    and classifier.names_all_value_columns(row, min_columns)
                ):
                    candidates, data_row_count = [index], 0
                elif (data_row_count := data_row_count + 1) > HEADER_DETECTION_CONFIG.max_metadata_rows:
                    break
            elif classifier.is_header_candidate(row):
                if not classifier.has_value_columns and classifier.is_data(row):
                    return index
                is_adjacent = index - self._stride in candidates
                candidates = [*candidates, index] if is_adjacent or classifier.is_data(row) else [index]
            elif classifier.is_data(raw_row):
                data_row_count = 1
            elif not (classifier.is_heading(row) or classifier.is_comment_or_separator(raw_row)):
                candidates = [
                    candidate
                    for candidate in candidates
                    if _get_used_width(self._rows[candidate]) == classifier.used_width
                ]
        # The last line of a comment may split into as many cells as there are columns.
        candidates = [
            index for index in candidates if not _is_comment(self._rows[index]) or self._has_data_width(index)
        ]
        return max(candidates, key=self._score_candidate, default=None)

    def find_first_data_row(self) -> int:
        data_indices = (index for index, row in self._searched_rows.items() if self.classifier.is_data(row))
        return next(data_indices, min(self._searched_rows))

    def find_data_start(self, header_index: int) -> int:
        """Return the index of the first row below the header and any units or further headings."""
        data_start = max(header_index + 1, self._preamble_row_count)
        for index, row in self._searched_rows.items():
            if index >= data_start:
                if not (self.classifier.is_heading(row) or self.classifier.is_comment_or_separator(row)):
                    break
                data_start = index + 1
        return data_start

    def build_header(self, header_index: int, data_start: int) -> TextRow:
        """Return a name for each column. Duplicates are qualified by the row above or below."""
        names = self._get_names(header_index)
        above = self._fill_group_names(header_index - self._stride)
        below = self._get_heading(header_index + self._stride)
        for levels in ((above, names), (names, below)):
            counts = Counter(names)
            joined = [" ".join(dict.fromkeys(cells)).strip() for cells in zip_longest(*levels, fillvalue="")]
            qualified = [
                full_name if name and counts[name] > 1 else name
                for name, full_name in zip(names, joined, strict=False)
            ]
            if len(set(qualified)) > len(counts):
                names = qualified
                break
        if len(names) == self.classifier.width - 1 and _has_row_names(self._head[data_start:]):
            return ["", *names]
        return names

    def _score_candidate(self, index: int) -> tuple[bool, bool, int, int, int]:
        """A tie goes to the first row, as units follow names. Among comments it goes to the last."""
        names, is_commented = set(self._get_names(index)) - {""}, _is_comment(self._rows[index])
        prefers_last = is_commented and not any(re.fullmatch(_UNIT_PATTERN, name) for name in names)
        word_count = sum(map(is_word, names))
        return self._has_data_width(index), not is_commented, len(names), word_count, index * prefers_last

    def _has_data_width(self, index: int) -> bool:
        row = self._strip_comment_mark(self._rows[index])
        return _get_used_width(row) <= self.classifier.width and len(row) >= self.classifier.used_width - 1

    def _get_names(self, index: int) -> TextRow:
        """Return a row's cells, with each empty one filled from the left, or else from above."""
        row = self._fill_group_names(index) or self._strip_comment_mark(self._rows[index])
        above = self._get_heading(index - self._stride)
        return [cell or cell_above for cell, cell_above in zip_longest(row, above[: len(row)], fillvalue="")]

    def _fill_group_names(self, index: int) -> TextRow:
        """Return a heading with each group name repeated over the columns that the next row names."""
        row, below = list(self._get_heading(index)), self._get_heading(index + self._stride)
        for column in range(1, min(len(row), len(below))):
            if not row[column] and below[column - 1] and below[column]:
                row[column] = row[column - 1]
        return row

    def _get_heading(self, index: int) -> TextRow:
        """Return the row if it could be part of a multi-row header, and otherwise an empty row."""
        row = self._rows.get(index, [])
        has_shape = _count_nonempty(row) > 1 and len(row) == self.classifier.width and not _is_comment(row)
        return row if has_shape and not row[0].endswith(":") and not self.classifier.is_data(row) else []

    def _strip_comment_mark(self, row: TextRow) -> TextRow:
        """Remove the # that NumPy and many loggers put before a header."""
        if not _is_comment(row):
            return row
        if name := row[0].lstrip("# "):
            return [name, *row[1:]]
        return row[1:] if len(row) > self.classifier.width else row


def _has_row_names(data_rows: Sequence[TextRow]) -> bool:
    """Return whether the first column holds row names, to which R gives no cell in the header."""
    labels = [row[0] for row in data_rows if any(row)]
    if len(set(labels)) < len(labels) or not labels:
        return False
    if not all(map(str.isdecimal, labels)):
        return all(is_word(label) and not is_date(label) for label in labels)
    # Accept 1, 2, 3, ... with some rows removed, but not a column of years.
    numbers = sorted(map(int, labels))
    return numbers[-1] == len(numbers) or (len(numbers) >= 5 and numbers[0] <= 100)
