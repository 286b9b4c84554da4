"""Rewrite localized numbers as float literals: `1.234,5` becomes `1234.5`."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmx.preprocessing import patterns
from elmx.preprocessing.patterns import NUMBER_BY_DECIMAL_MARK, match_pattern

_THOUSANDS_MARK = {".": ",", ",": "."}
_INTEGER_LIST = "[0-9]+(?:,[0-9]+){2,}"  # beside cells such as 1,2,3, the cell 1,2 is a list too
_DECIMAL_MARK_BY_DELIMITER: dict[str | None, str] = {",": ".", ";": ","}


class DecimalMarkResolver:
    """Determines the decimal mark of each column of one file, from the first batch that shows it.

    `1,234` is ambiguous. It follows `decimal` if that is given, else its own column, else the rest of the
    file, else `training_decimal`, the mark of the table that the model was fitted to.
    """

    def __init__(
        self, decimal: str | None, training_decimal: str | None, delimiter: str | None = None
    ) -> None:
        self._given_mark, self._delimiter = decimal, delimiter
        self._defaults_to_point = delimiter != ";" and training_decimal != ","
        # If the delimiter implies the other mark, the file has another locale than the training table.
        is_other_locale = _DECIMAL_MARK_BY_DELIMITER.get(delimiter, training_decimal) != training_decimal
        self._training_mark = None if is_other_locale else training_decimal
        self._observed_marks: set[str] = set()
        self.column_marks: dict[str, str] = {}

    @property
    def file_mark(self) -> str | None:
        """The file's decimal mark if exactly one was observed, and otherwise the given one."""
        return next(iter(self._observed_marks)) if len(self._observed_marks) == 1 else self._given_mark

    def normalize(
        self, columns: Mapping[str, pa.Array], row_numbers: np.ndarray, numeric_names: Collection[str]
    ) -> dict[str, pa.Array]:
        """Return `columns` with the numbers in those of `numeric_names` rewritten as float literals."""
        pending = {
            name: columns[name] for name in numeric_names if self._needs_resolving(name, columns[name])
        }
        for name, text in pending.items():
            self._resolve_from_column(name, text)
        # In a comma-separated file with decimal points, a quoted "1,2" is text.
        if self._delimiter == "," and len(self._observed_marks) > 1:
            self._observed_marks, self.column_marks = {"."}, dict.fromkeys(self.column_marks, ".")
        for name in pending:
            if name not in self.column_marks:
                self._resolve_from_file(name, columns, row_numbers)
        normalized = {
            name: _rewrite_as_literals(text, self.column_marks.get(name, "."))
            for name, text in pending.items()
        }
        return {**columns, **normalized}

    def _needs_resolving(self, name: str, text: pa.Array) -> bool:
        if not pa.types.is_string(text.type) or has_only_digits_and(text, b"-"):
            return False
        if has_only_digits_and(text, b"-+.eE"):
            return self.column_marks.get(name) != "."
        present = text.filter(~patterns.match_missing(text))
        lists = present.filter(match_pattern(present, _INTEGER_LIST))
        if (~match_pattern(lists, patterns.ANY_NUMBER)).sum() > 1:
            return False
        return 2 * match_pattern(present, patterns.MEASUREMENT).sum() >= len(present)

    def _resolve_from_column(self, name: str, text: pa.Array) -> None:
        if name in self.column_marks:
            return
        # The first rows nearly always show the mark, which avoids a search of the rest.
        for cells in (text[:1000], text):
            fits_point = match_pattern(cells, NUMBER_BY_DECIMAL_MARK["."])
            fits_comma = match_pattern(cells, NUMBER_BY_DECIMAL_MARK[","])
            observed = (
                "." if (fits_point & ~fits_comma).any() else "," if (fits_comma & ~fits_point).any() else None
            )
            if mark := self._given_mark or observed:
                self.column_marks[name] = mark
                self._observed_marks.add(mark)
                return

    def _resolve_from_file(self, name: str, columns: Mapping[str, pa.Array], row_numbers: np.ndarray) -> None:
        text = columns[name]
        is_ambiguous = match_pattern(text, NUMBER_BY_DECIMAL_MARK["."]) & match_pattern(text, ".*[.,].*")
        if not is_ambiguous.any():
            return
        for other_name, other_text in columns.items():
            if not self._observed_marks and self._needs_resolving(other_name, other_text):
                self._resolve_from_column(other_name, other_text)
        if mark := self.file_mark or self._training_mark:
            self.column_marks[name] = mark
        elif self._defaults_to_point and not self._observed_marks and not match_pattern(text, ".*,.*").any():
            self.column_marks[name] = "."
        else:
            index = int(is_ambiguous.argmax())
            raise ValueError(
                f"Row {row_numbers[index]}, column {name!r}: {text[index].as_py()!r} could have a decimal "
                "mark or a thousands separator. Name the decimal mark with --decimal (decimal='.' or ',' in "
                "Python)."
            )


def _rewrite_as_literals(text: pa.Array, decimal_mark: str) -> pa.Array:
    if decimal_mark == "." and has_only_digits_and(text, b"-+.eE"):
        return text
    numbers = patterns.keep_where(text, match_pattern(text, NUMBER_BY_DECIMAL_MARK[decimal_mark]))
    if not has_only_digits_and(numbers, b"-+eE" + decimal_mark.encode()):
        separators = f"[{_THOUSANDS_MARK[decimal_mark]}]|{patterns.GROUP_SEPARATOR}"
        numbers = pc.replace_substring_regex(numbers, separators, "")
        numbers = pc.replace_substring(pc.replace_substring(numbers, "−", "-"), "%", "e-2")
    return pc.coalesce(pc.replace_substring(numbers, decimal_mark, "."), text)


def has_only_digits_and(text: pa.Array, symbols: bytes) -> bool:
    """Check the raw buffer for bytes other than digits and `symbols`, many times faster than by cell.

    The buffer includes null and sliced-off cells, so a false negative is possible but no false positive.
    """
    buffer = text.buffers()[2]
    return buffer is None or not buffer.to_pybytes().translate(None, b"0123456789" + symbols)
