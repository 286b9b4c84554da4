"""Access the cells of one column, a pandas Series of any dtype, as numbers or as distinct values.

Text is parsed once for each distinct value: `factorize_column` gives the values, and `expand_to_cells`
maps the results back to the rows.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

type Series = Any
"""A pandas Series. Its name is the label that error messages use for the column."""

type ColumnLabels = Sequence[Any] | None
"""The names of a table's columns, or None if it has none."""

_EXCEL_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
MISSING_TOKENS = frozenset({"", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "\\n", *_EXCEL_ERRORS})
"""What programs write for a missing value in any column, in lower case."""
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"nat", "missing", "-", "--", "---", "–", "—", "?", "."}
"""Among numbers or dates. Among text, the further ones may be categories."""
NONE_TOKEN = "none"
"""Missing among measurements. But it may also mean zero, so it never removes a row or a level."""

DURATION_PATTERN = r"(?:(-?[0-9]+) days?,? \+?)?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)"
"""As Python, pandas and spreadsheets write a duration."""
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}


def is_dataframe(table: Any) -> bool:
    return hasattr(table, "iloc")


def factorize_column(column: Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index among the distinct values (−1 if it is missing), and those values."""
    try:
        codes, values = column.factorize()
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {column.name} of X cannot be read: an argument must be a string, a number or a date "
            f"in each cell ({error})."
        ) from error
    return codes, values.tolist()


def expand_to_cells(codes: np.ndarray, value_results: Iterable[Any], missing_result: Any) -> np.ndarray:
    """Map one result for each distinct value back to the cells, by the `codes` of `factorize_column`."""
    return np.array([*value_results, missing_result])[codes]


def is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def is_missing_token(value: Any) -> bool:
    return isinstance(value, str) and (
        (token := value.strip().lower()) in NUMERIC_MISSING_TOKENS or token == NONE_TOKEN
    )


def parse_number(value: Any) -> float | None:
    """Return `value` as a float: NaN if it is a missing-value token, and None if it is not numeric."""
    if is_missing_token(value):
        return np.nan
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if isinstance(value, str) and "_" in value:  # float() would parse the label 1_2 as 12
        return None
    try:
        return float(value)
    except (TypeError, ValueError):
        text = str(value).strip().lower()
    if duration := re.fullmatch(DURATION_PATTERN, text):
        return float(np.dot([float(part) for part in duration.groups("0")], [86_400, 3600, 60, 1]))
    return BOOLEAN_VALUES.get(text)


def convert_to_floats(column: Series) -> np.ndarray:
    """Return the cells as float64, with NaN for missing values and durations in seconds."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, values = factorize_column(column)
    numbers = []
    for value in values:
        if (number := parse_number(value)) is None:
            raise ValueError(
                f"Column {column.name} of X is not numeric (it holds {value!r}), "
                "but it was numeric in training."
            )
        numbers.append(number)
    return expand_to_cells(codes, numbers, np.nan)


def convert_numeric_frame(table: Any) -> Any:
    """Return a DataFrame whose dtypes are all numeric as an array, and any other table unchanged."""
    if is_dataframe(table) and all(dtype.kind in "fiub" for dtype in table.dtypes):
        return table.to_numpy(np.float64, na_value=np.nan)
    return table


def format_column_label(names: ColumnLabels, index: int) -> str:
    """Return the label of column `index` for error messages."""
    return f"{index} (counting from 0)" if names is None else repr(str(names[index]))


def split_columns(table: Any, names: ColumnLabels) -> list[Series]:
    """Return the columns of a DataFrame or a host array, each named by `format_column_label`."""
    import pandas as pd

    frame = table if is_dataframe(table) else pd.DataFrame(table)
    return [
        column.rename(format_column_label(names, index)) for index, (_, column) in enumerate(frame.items())
    ]
