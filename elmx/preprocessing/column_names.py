"""Column names: make them unique, and resolve the names and positions that a user gives.

A *position* counts from 1, as users do, and an *index* from 0. A column without a name is named by its
position. Names match exactly if possible, and otherwise regardless of letter case and spacing.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral

import pandas as pd

from elmx.preprocessing.notes import Notes, format_list

type ColumnSelection = Sequence[str | int] | str | int
"""One or more columns, by name or by position from 1."""


def make_unique_names(header: Iterable[object], notes: Notes) -> list[str]:
    """Normalize a header. An empty name becomes its position, and a second `x` becomes `x.2`."""
    originals = [" ".join(str(cell).split()) for cell in header]
    reserved, names = set(originals), dict[str, None]()
    for position, original in enumerate(originals, 1):
        stem = name = original or str(position)
        suffix = 1
        while name in names or (name != original and name in reserved):
            suffix += 1
            name = f"{stem}.{suffix}"
        if original and name != original:
            notes.add(f"Column {position} repeats the name {original!r}, so it is called {name!r}.")
        names[name] = None
    return list(names)


def make_positional_names(column_count: int) -> list[str]:
    """Return the names "1", "2", ... of a table without a header."""
    return [str(position) for position in range(1, column_count + 1)]


def has_default_labels(frame: pd.DataFrame) -> bool:
    """Return whether `frame` has pandas's default labels 0, 1, 2, ..., in any order and among any names."""
    numbers = sorted(label for label in frame.columns if isinstance(label, Integral))
    return bool(numbers) and numbers == list(range(len(numbers)))


def get_column_names(frame: pd.DataFrame, is_positional: bool | None = None) -> list[str]:
    """Name the columns of `frame` as a reader would. If `is_positional`, integer labels become positions."""
    shift = has_default_labels(frame) if is_positional is None else is_positional
    labels = (int(label) + shift if isinstance(label, Integral) else label for label in frame.columns)
    return make_unique_names(labels, Notes())


def get_columns_by_name(frame: pd.DataFrame, names: list[str]) -> dict[str, pd.Series]:
    """Return the columns of `frame`, keyed by `names` in the same order."""
    view = frame.copy(deep=False)
    view.attrs = {}  # pandas would copy the reader's notes into every column
    return dict(zip(names, (column for _, column in view.items()), strict=True))


def is_same_name(left: str, right: str) -> bool:
    """Return whether two names are equal except for letter case, spacing or a leading #."""
    return _normalize_name(left) == _normalize_name(right)


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().lstrip("#").split())


def match_columns(requested: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """Map each `requested` name that has a match to its index in `names`."""
    indices, requested = {name: index for index, name in enumerate(names)}, list(requested)
    matched = {name: indices[name] for name in requested if name in indices}
    if len(matched) < len(requested):
        # A column that one name matches exactly must not also match another: T is not t.
        unmatched = defaultdict(list)
        for name in indices.keys() - matched.keys():
            unmatched[_normalize_name(name)].append(indices[name])
        for name in requested:
            if name not in matched and len(candidates := unmatched.pop(_normalize_name(name), [])) == 1:
                matched[name] = candidates[0]
    return matched


def find_columns(requested: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each `requested` name, or raise an error that lists the missing ones."""
    requested = list(dict.fromkeys(requested))
    matched = match_columns(requested, names)
    if missing := [repr(name) for name in requested if name not in matched]:
        raise ValueError(
            f"The table has no column {format_list(missing, limit=20)}. "
            f"Its columns are {format_list([repr(name) for name in names], limit=30)}."
        )
    return [matched[name] for name in requested]


def resolve_columns(selection: Iterable[str | int] | str | int, names: Sequence[str]) -> list[str]:
    """Return the names that `selection` refers to. A name has priority over an equal position."""
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        selection = [selection]
    return list(dict.fromkeys(name for selector in selection for name in _resolve_selector(selector, names)))


def _resolve_selector(selector: str | int, names: Sequence[str]) -> list[str]:
    text = str(selector).strip()
    if isinstance(selector, str) and text in names:
        return [text]
    if isinstance(selector, Integral) or text.isdecimal():
        if not 1 <= int(text) <= len(names):
            raise ValueError(f"There is no column {text}: positions run from 1 to {len(names)}.")
        return [names[int(text) - 1]]
    # The columns of a MATLAB matrix Y are Y_1, Y_2 and so on, and "Y" selects all of them.
    matrix_columns = [name for name in names if re.fullmatch(rf"{re.escape(text)}_\d+", name)]
    if matrix_columns and not any(is_same_name(text, name) for name in names):
        return matrix_columns
    return [names[index] for index in find_columns([text], names)]
