"""Decide the role and the type of each column of a saved table, in one pass over it.

A guess acts only where no ordinary clean table could trigger it. Where two readings are plausible and would
give different models, these functions raise an error that names the option which settles it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from elmx.io.tables.row_numbers import find_row_numbers
from elmx.io.tables.schema import TableSchema, require_rows
from elmx.io.tables.table import Table
from elmx.preprocessing import patterns, sentinels
from elmx.preprocessing.categorical_encoding import CategoryVocabulary
from elmx.preprocessing.cell_values import MISSING_TOKENS, is_missing_token
from elmx.preprocessing.cells import CellConventions, ColumnCells
from elmx.preprocessing.column_names import (
    ColumnSelection,
    find_columns,
    get_column_names,
    get_columns_by_name,
    has_default_labels,
    make_positional_names,
    resolve_columns,
)
from elmx.preprocessing.column_profile import (
    CONFIG as PROFILE_CONFIG,
    ColumnKind,
    ColumnProfile,
    get_declared_kind,
)
from elmx.preprocessing.column_types import (
    BELOW_LIMIT_HINT,
    CategoricalColumn,
    ColumnType,
    NumericColumn,
    PassthroughColumn,
    format_missing_hint,
    format_number,
)
from elmx.preprocessing.notes import Notes, format_list
from elmx.preprocessing.type_inference import NumericInterpretation, find_literal_tokens, infer_kind

_INVALID_CELL_HINT = "Correct or empty such cells, or name a word that means no value with --missing."
_CATEGORICAL_HINT = "If the column holds labels, say --categorical."
_DATE_NAME = "(?i)date|time|day|datum|日期|时间"
_WORD_TOKENS = frozenset({"na", "n/a", "n.a.", "null"})
"""The missing-value tokens that people also write as labels."""


@dataclass(frozen=True)
class SchemaConfig:
    max_class_count: int = 1000
    min_identifier_fraction: float = 0.9
    """Of distinct values to rows, in text that says nothing about new rows."""
    max_small_vocabulary: int = 20
    """A column with at most this many labels is an identifier only if none repeats."""
    serial_date_ranges: tuple[tuple[float, float], ...] = ((20_000, 60_000), (5e8, 3e9))
    """Plausible dates as spreadsheet day numbers (1954 to 2064), and as Unix times (1985 to 2065)."""


CONFIG = SchemaConfig()


class _Column:
    """A profiled column, with its kind. `is_categorical` is the user's override."""

    def __init__(
        self, name: str, profile: ColumnProfile, conventions: CellConventions, is_categorical: bool
    ) -> None:
        self.name, self.profile = name, profile
        self.conventions, self.is_categorical = conventions, is_categorical
        self.numbers = NumericInterpretation(name, profile, conventions.decimal)
        self.kind = infer_kind(profile, self.numbers)

    @cached_property
    def literal_tokens(self) -> tuple[str, ...]:
        """`missing="none"` says that words such as NA are labels."""
        tokens = set(find_literal_tokens(self.profile))
        if not (self.conventions.detects_sentinels or self.numbers.is_plausible):
            tokens |= _WORD_TOKENS & {str(value).lower() for value in self.profile.values}
        return tuple(sorted(tokens))

    @cached_property
    def _extremes(self) -> np.ndarray:
        values = self.numbers.tails.values
        return sentinels.remove_sentinels(values) if self.conventions.detects_sentinels else values

    def create_numeric_type(self, notes: Notes) -> NumericColumn:
        if self.numbers.unit:
            notes.add(f"The column {self.name!r} is read as numbers, in {self.numbers.unit!r}.")
        value_range = sentinels.ValueRange(*self._extremes[[0, -1]].tolist()) if len(self._extremes) else None
        if value_range and _may_be_serial_dates(self.name, value_range):
            notes.add(
                f"The column {self.name!r} may hold dates written as numbers, and is read as a plain "
                "quantity. Save it as dates to use their hour, weekday and season."
            )
        return NumericColumn(self.name, self.numbers.unit, value_range)

    def describe_suspect(self) -> str | None:
        """Return a message on a number that may be a sentinel."""
        tails, values = self.numbers.tails, self._extremes
        counts = tails.counts[np.isin(tails.values, values)]
        has_few_levels = len(tails.values) < 2 * PROFILE_CONFIG.tail_size
        if (suspect := sentinels.find_suspect(values, counts, tails.row_count, has_few_levels)) is None:
            return None
        index, (minimum, maximum) = suspect
        return (
            f"{format_number(values[index])} is in {_format_row_count(counts[index])} of {self.name!r}, "
            f"whose other values run from {minimum:g} to {maximum:g}. "
            f"{format_missing_hint(format_number(values[index]))}"
        )


def infer_schema(
    table: Table,
    targets: ColumnSelection,
    *,
    classify: bool | None = None,
    ignore: ColumnSelection = (),
    categorical: ColumnSelection = (),
    keep: ColumnSelection = (),
    reserved_columns: Mapping[str | int, str] | None = None,
) -> TableSchema:
    """Infer the role and the type of each column, in one pass over the rows that have their targets.

    Parameters
    ----------
    table : Table
        The training rows.
    targets, classify, ignore, categorical, keep
        As for `learn_rules`.
    reserved_columns : mapping of str or int to str, optional
        Columns with another role, such as the groups, each with the reason for excluding it.

    Returns
    -------
    schema : TableSchema
        Its `row_count` is 0, because parsing may drop further rows.

    Examples
    --------
    >>> frame = pd.DataFrame({"serial": ["A1", "B2", "C3"], "area": [1, 6, 2], "load": [1.5, 2.5, 3.5]})
    >>> schema = infer_schema(Table(frame), "load")
    >>> schema.input_names, schema.left_out
    (['area'], (('serial', 'it looks like an identifier'),))
    """
    frames, notes = table.iterate_batches(), Notes()
    require_rows(first_frame := next(frames, pd.DataFrame()))
    names = get_column_names(first_frame)
    if not (target_names := resolve_columns(targets, names)):
        raise ValueError(f"targets must name at least one column; got {targets!r}.")
    categorical_names = resolve_columns(categorical, names)
    categorical_names += [
        name
        for name, column in get_columns_by_name(first_frame, names).items()
        if column.dtype == "category" and get_declared_kind(column) is ColumnKind.CATEGORICAL
    ]
    kept_names = {*categorical_names, *resolve_columns(keep, names)}

    # Exclude the columns that need no profile. Each reason is saved with the model.
    reasons = dict.fromkeys(resolve_columns(ignore, names), "you asked for that")
    reasons |= {
        resolve_columns(selector, names)[0]: reason for selector, reason in (reserved_columns or {}).items()
    }
    reasons = {name: reason for name, reason in reasons.items() if name not in target_names}
    input_names = [name for name in names if name not in reasons and name not in target_names]
    row_number_names = set(find_row_numbers(first_frame, input_names, target_names)) - kept_names
    if len(row_number_names) < len(input_names):
        reasons |= dict.fromkeys(row_number_names, "it numbers the rows")

    # Profile the others.
    conventions = table.merge_conventions(CellConventions())
    find_columns(conventions.columns_with_markers, names)  # raises if `missing` names an unknown column
    profiled_names = [name for name in names if name not in reasons]
    profiles, conventions, reader_notes = _profile_columns(
        chain([first_frame], frames), profiled_names, target_names, conventions
    )
    columns = {
        name: _Column(name, profile, conventions, name in categorical_names)
        for name, profile in profiles.items()
    }

    # Infer their types.
    target_columns = [columns[name] for name in target_names]
    classes = _infer_classes(target_columns, classify, notes)
    outputs = tuple(
        column.create_numeric_type(notes)
        if classes is None
        else CategoricalColumn(column.name, column.literal_tokens)
        for column in target_columns
    )
    for name in set(input_names) - set(reasons):
        if columns[name].kind is ColumnKind.EMPTY:
            reasons[name] = "it is empty"
        elif name not in kept_names and _is_identifier(columns[name]):
            reasons[name] = "it looks like an identifier"
    left_out = tuple((name, reasons[name]) for name in names if name in reasons)
    notes.extend(f"Left out the column {name!r}: {reason}." for name, reason in left_out)
    inputs = tuple(_create_input_type(columns[name], notes) for name in input_names if name not in reasons)
    if not inputs:
        raise ValueError(
            " ".join([f"The table has no column to use as an input for {target_names}.", *notes])
        )
    _check_special_values(
        [columns[each.name] for each in (*inputs, *outputs) if isinstance(each, NumericColumn)], conventions
    )
    is_positional = has_default_labels(first_frame) or list(first_frame.columns) == make_positional_names(
        len(names)
    )
    return TableSchema(
        inputs, outputs, classes, left_out, conventions, is_positional, notes=(*reader_notes, *notes)
    )


def _profile_columns(
    frames: Iterable[pd.DataFrame], names: list[str], target_names: list[str], conventions: CellConventions
) -> tuple[dict[str, ColumnProfile], CellConventions, Sequence[str]]:
    """Return the profiles, `conventions` with the file's decimal mark, and the reader's notes.

    The inputs of a row that lacks a target are not counted.
    """
    profiles, row_count = dict[str, ColumnProfile](), 0
    for frame in frames:
        conventions = replace(conventions, decimal=conventions.decimal or frame.attrs.get("decimal"))
        series = get_columns_by_name(frame, get_column_names(frame))
        cells = {name: ColumnCells(name, series[name], conventions) for name in names}
        target_masks = [
            cells[name].get_values(MISSING_TOKENS - {"na", "nan", "null"}).notna() for name in target_names
        ]
        has_targets = np.logical_and.reduce(target_masks)
        row_count += int(has_targets.sum())
        for name in names:
            values = cells[name].get_values(frozenset({""}))
            values = values if has_targets.all() or name in target_names else values[has_targets]
            # One target may hold classes, which must all be counted.
            tail_size = (
                CONFIG.max_class_count // 2 + 1 if [name] == target_names else PROFILE_CONFIG.tail_size
            )
            profile = ColumnProfile.from_column(values, tail_size)
            profiles[name] = profiles[name].merge(profile) if name in profiles else profile
    if not row_count:
        raise ValueError(f"No row has a value for every target: {', '.join(map(repr, target_names))}.")
    return profiles, conventions, frame.attrs.get("notes", ())


# Targets


def _infer_classes(targets: list[_Column], classify: bool | None, notes: Notes) -> tuple[Any, ...] | None:
    """Validate the targets. Return the sorted class labels, or None if the task is regression."""
    label_names = []
    for target in targets:
        if target.kind in (ColumnKind.DATETIME, ColumnKind.DURATION):
            is_text = target.profile.declared_kind is None
            if not (is_text and (classify or target.is_categorical)):
                hint = " If it holds labels, say --classify." * is_text
                raise ValueError(
                    f"The target {target.name!r} holds dates or durations. Convert it to numbers.{hint}"
                )
            target.kind = ColumnKind.CATEGORICAL
        if target.kind is ColumnKind.EMPTY:
            raise ValueError(f"No row has a value for the target {target.name!r}.")
        if target.kind is ColumnKind.BOOLEAN:  # one of several is regressed as 0 and 1
            label_names += [target.name] * (len(targets) == 1)
            continue
        may_be_labels = target.kind is ColumnKind.CATEGORICAL
        is_labels = target.is_categorical or (may_be_labels and (classify or not target.numbers.is_plausible))
        if (classify is False or not is_labels) and (error := target.numbers.describe_invalid_cells(False)):
            hint = " If the target holds labels, say --classify." * may_be_labels
            raise ValueError(f"{error} {_INVALID_CELL_HINT}{hint}")
        label_names += [target.name] * is_labels
    if not (bool(label_names) if classify is None else classify):
        if classify is None and len(targets) == 1:
            _note_possible_classes(targets[0], notes)
        return None
    if len(targets) > 1:
        cause = f"{label_names[0]!r} holds labels, and classification" if label_names else "classify=True"
        raise ValueError(f"{cause} takes one target; got targets={[target.name for target in targets]}.")
    return _list_classes(targets[0])


def _list_classes(target: _Column) -> tuple[Any, ...]:
    """Return sorted labels of one type: booleans, numbers, or text in its most frequent spelling."""
    numbers, counts = target.profile.numbers, target.profile.value_counts.copy()
    for label, count in list(counts.items()):
        token = str(label).lower()
        if token in target.literal_tokens:
            continue
        if (
            target.kind is ColumnKind.CATEGORICAL
            and token in _WORD_TOKENS
            and not target.numbers.is_plausible
        ):
            raise ValueError(
                f"{label!r} is in {_format_row_count(count)} of the target {target.name!r}. "
                f"{format_missing_hint(str(label))}"
            )
        if token in MISSING_TOKENS or (target.kind is not ColumnKind.CATEGORICAL and is_missing_token(label)):
            del counts[label]
    is_integer = not (numbers.values % 1).any()
    counts.update(
        dict(zip(map(int if is_integer else float, numbers.values), numbers.counts.tolist(), strict=True))
    )
    if len(counts) > CONFIG.max_class_count:
        raise ValueError(
            f"The target {target.name!r} must have at most {CONFIG.max_class_count:,} distinct values to be "
            f"classes; got at least {len(counts):,}."
        )
    if any(isinstance(label, str) for label in counts):
        return tuple(sorted(map(str, CategoryVocabulary.from_counts(counts).values)))
    return tuple(sorted(counts))


def _note_possible_classes(target: _Column, notes: Notes) -> None:
    tails = target.numbers.tails
    is_integer = not (tails.values % 1).any() and len(target.numbers.unit) <= 1  # 3G and 4G, but not 55 kW
    if is_integer and 1 < len(tails.values) <= min(tails.row_count / 3, CONFIG.max_small_vocabulary):
        values = format_list([f"{value:g}" for value in tails.values], limit=10)
        notes.add(
            f"The target {target.name!r} is only ever {values}, "
            "and is predicted as a quantity. If these are codes for classes, say --classify."
        )


# Inputs


def _is_identifier(column: _Column) -> bool:
    """Return whether the column is text that hardly ever repeats, or codes such as 007 that never do."""
    if column.profile.values.empty:
        return False
    counts, text = column.profile.counts, column.numbers.cells.text
    counts = counts[~patterns.match_missing(text)]
    is_unique = len(counts) == counts.sum() > 1
    if column.kind is ColumnKind.NUMERIC:  # zero-padded numbers that repeat may be bearings or hours
        is_code = patterns.match_pattern(text, "[0-9]+") | patterns.match_missing(text)
        return bool(is_unique and is_code.all() and patterns.match_pattern(text, patterns.DIGIT_CODE).any())
    is_large = len(counts) > max(CONFIG.max_small_vocabulary, CONFIG.min_identifier_fraction * counts.sum())
    return column.kind is ColumnKind.CATEGORICAL and bool(is_unique or is_large)


def _may_be_serial_dates(name: str, value_range: sentinels.ValueRange) -> bool:
    is_in_range = any(
        low < min(value_range) <= max(value_range) < high for low, high in CONFIG.serial_date_ranges
    )
    return is_in_range and re.search(_DATE_NAME, name) is not None


def _create_input_type(column: _Column, notes: Notes) -> ColumnType:
    if column.is_categorical or column.kind is ColumnKind.CATEGORICAL:
        return CategoricalColumn(column.name, column.literal_tokens)
    if column.kind is not ColumnKind.NUMERIC or column.numbers.has_compact_dates:
        return PassthroughColumn(column.name)
    if error := column.numbers.describe_invalid_cells():
        raise ValueError(f"{error} {_INVALID_CELL_HINT} {_CATEGORICAL_HINT}")
    return column.create_numeric_type(notes)


def _check_special_values(columns: list[_Column], conventions: CellConventions) -> None:
    """Raise one error that counts all censored cells, or else one that lists all suspected sentinels."""
    censored = {column: count for column in columns if (count := column.numbers.censored_count)}
    if censored and conventions.below_limit is None:
        total, cells = sum(censored.values()), next(iter(censored)).numbers.cells
        counts = format_list([f"{count:,} in {column.name!r}" for column, count in censored.items()])
        raise ValueError(
            f"{total:,} cell{'s are' if total > 1 else ' is'} beyond a detection limit: {counts}. "
            f"{cells.describe_first(cells.quantities.is_censored)} is one. "
            f"{BELOW_LIMIT_HINT} {_CATEGORICAL_HINT}"
        )
    if conventions.detects_sentinels and (
        suspects := {column.name: message for column in columns if (message := column.describe_suspect())}
    ):
        first, *others = suspects
        raise ValueError(
            suspects[first]
            + f" Such numbers are also in {format_list(list(map(repr, others)))}." * bool(others)
        )


def _format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
