"""Trim the text columns that a reader has split, and cast those that hold only numbers."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmx.io.tables.reader_interface import ReaderSettings
from elmx.io.tables.row_filtering import NumberedColumns, SummaryRowFinder, filter_rows
from elmx.preprocessing import patterns
from elmx.preprocessing.decimal_marks import DecimalMarkResolver, has_only_digits_and
from elmx.preprocessing.notes import Notes

_MAX_VERSION_COUNT = 100  # with more distinct values, 3.1 and 3.10 are one number written in two ways


class BatchCaster:
    """Casts the numeric columns in the batches of one file, and drops their summary rows."""

    def __init__(
        self, names: list[str], settings: ReaderSettings, notes: Notes, delimiter: str | None = None
    ) -> None:
        self.resolver = DecimalMarkResolver(settings.decimal, settings.training_decimal, delimiter)
        self.numeric_names = set(settings.select_numeric_columns(names))
        self._keeps_tokens = settings.keeps_tokens
        self._cast_names: list[str] | None = None
        self._summary_finder = SummaryRowFinder(notes)

    def cast_batch(
        self,
        columns: Mapping[str, pa.Array],
        row_numbers: np.ndarray,
        *,
        is_last: bool,
        string_cells: Mapping[str, pa.Array] | None = None,
    ) -> NumberedColumns:
        """Return each column as numbers or else unchanged.

        `string_cells` has nulls in place of a workbook's typed cells, which have no decimal mark to resolve.
        """
        if self._cast_names is None:
            self._cast_names = [
                name for name, text in columns.items() if name in self.numeric_names and not _has_codes(text)
            ]
        literals = self.resolver.normalize(string_cells or columns, row_numbers, self._cast_names)
        if string_cells:
            literals = {name: pc.coalesce(literals[name], text) for name, text in columns.items()}
        numbers = self._cast_columns(literals)
        is_summary = self._summary_finder.find_rows(list(numbers.values()), row_numbers, is_last=is_last)
        if is_summary.any():
            # Cast again, because a summary's label may have been the only word in its column.
            literals = filter_rows(literals, row_numbers, ~is_summary)[0]
            numbers = self._cast_columns(literals)
            columns, row_numbers = filter_rows(columns, row_numbers, ~is_summary)
        for name, column in numbers.items():
            text, has_comma = columns[name], self.resolver.column_marks.get(name) == ","
            if pa.types.is_string(column.type):
                # Later stages take 1.234 as a float literal, so beside decimal commas it must stay rewritten.
                if not (has_comma and patterns.match_pattern(text, r".*[0-9]\.[0-9].*").any()):
                    numbers[name] = text
            elif self._keeps_tokens and _has_tokens(text, column, has_comma):
                numbers[name] = literals[name] if has_comma else text
        return numbers, row_numbers

    def _cast_columns(self, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        return {**columns, **{name: cast_if_numeric(columns[name]) for name in self._cast_names or ()}}


def _has_tokens(text: pa.Array, numbers: pa.Array, has_comma: bool) -> bool:
    """Return whether the cast of `text` to `numbers` removed a missing-value token or a percent sign."""
    return pa.types.is_string(text.type) and (
        numbers.null_count > text.null_count
        or (not has_comma and bool(pc.any(pc.ends_with(text, "%")).as_py()))
    )


def _has_codes(text: pa.Array) -> bool:
    """Return whether a cast would lose spellings that matter, as in 007 or the versions 3.1 and 3.10."""
    if not patterns.match_pattern(text, "[-+]?[0-9 ]*[.,eE][-+]?[0-9].*").any():
        return bool(patterns.match_pattern(text, patterns.DIGIT_CODE).any())
    spellings, counts = text.drop_null().value_counts().flatten()
    if len(spellings) > _MAX_VERSION_COUNT:
        return False
    return patterns.has_version_collision(spellings.filter(pc.greater(counts, 1)).to_pylist())


def trim_cells(column: pa.Array) -> pa.Array:
    """Strip whitespace and NUL padding from each cell of a text column, and make empty cells null."""
    if not pa.types.is_string(column.type) or has_only_digits_and(column, b"-+.,eE"):
        return column
    text = pc.utf8_trim_whitespace(pc.utf8_trim(column, "\0"))
    return patterns.keep_where(text, pc.not_equal(text, ""))


def cast_if_numeric(column: pa.Array) -> pa.Array:
    """Cast a column of float literals to numbers. One with a word, or a code such as 007, stays text."""
    if not pa.types.is_string(column.type):
        return column
    try:
        # A failing cast is slow, so the first cells are checked beforehand.
        if not any(patterns.is_word(cell) for cell in column[:3].drop_null().to_pylist()):
            return _cast_to_numbers(column)
    except pa.ArrowInvalid:
        pass
    return column


def cast_if_lossless(column: pa.Array) -> pa.Array:
    """Cast a text column to numbers only if they format back to the same text, unlike 1.10 or +49."""
    numbers = cast_if_numeric(column)
    if numbers.type == column.type or numbers.null_count != column.null_count:
        return column
    text = pc.replace_substring_regex(column, r"\.0$", "")
    return numbers if pc.all(pc.equal(numbers.cast(pa.string()), text), min_count=0).as_py() else column


def _cast_to_numbers(column: pa.Array) -> pa.Array:
    text = column
    if not has_only_digits_and(text, b"-+.eE") or pc.any(pc.equal(text, "-")).as_py():
        is_present = ~patterns.match_missing(text)
        # Copy instead of masking, so that the tokens' bytes leave the buffer that is checked below.
        text = text.filter(is_present).take(pa.array(is_present.cumsum() - 1, mask=~is_present))
    if text.null_count == len(text):
        return text.cast(pa.float64()) if column.null_count == len(column) else column
    if not has_only_digits_and(text, b"-"):
        return text.cast(pa.float64())
    lengths = pc.binary_length(text)
    is_zero_padded = pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))
    return column if pc.any(is_zero_padded).as_py() or pc.max(lengths).as_py() > 15 else text.cast(pa.int64())
