"""The rows that a `TableModel` trains on: parsed by the table's schema, with their weights and groups.

A row is *usable* if it has every target and a positive weight. Masks and indices here count usable rows only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import pandas as pd

from elmx.data.batch import Batch
from elmx.data.conversion import convert_to_pandas
from elmx.data.dataset import ColumnNames, Dataset
from elmx.io import spool
from elmx.io.tables import Notes, Table, TableSchema, infer_schema
from elmx.io.tables.table import ReadOptions, TableLike, convert_to_table
from elmx.preprocessing.categorical_encoding import CategoryVocabulary, convert_to_category
from elmx.preprocessing.cells import CellConventions, ColumnCells
from elmx.preprocessing.column_names import (
    ColumnSelection,
    get_column_names,
    get_columns_by_name,
    resolve_columns,
)
from elmx.preprocessing.column_types import NumericColumn
from elmx.table_model import leakage

type TableSample = tuple[pd.DataFrame, pd.DataFrame]
"""Typed inputs and targets. The index counts the usable rows from 0."""

GROUP_COLUMN_REASON = "it names the groups"
"""The entry of the group column in `TableSchema.left_out`."""


@dataclass(frozen=True)
class TableSamplingConfig:
    max_rows: int = 20_000
    """Enough for plots and for detecting dependence between rows."""
    max_head_rows: int = 50_000
    """Of the consecutive rows that are inspected for an order."""
    max_values: int = 4_000_000
    """Bounds the sample of a wide table to 32 MB."""


TABLE_SAMPLING_CONFIG = TableSamplingConfig()


class TrainingTable:
    """The usable rows of a table. If they fit in memory they are parsed once, and otherwise on each pass.

    `groups` and `sample_weight` each name a column, or hold a value for each row of the table.

    Attributes
    ----------
    schema : TableSchema
        Its `row_count` is the number of usable rows.
    notes : Notes
        What was skipped or imputed, in addition to `schema.notes`.
    groups : Categorical of shape (n_usable_rows,) or None
    """

    def __init__(
        self,
        table: Table,
        targets: ColumnSelection,
        *,
        classify: bool | None = None,
        ignore: ColumnSelection = (),
        categorical: ColumnSelection = (),
        keep: ColumnSelection = (),
        groups: Any = None,
        sample_weight: Any = None,
    ) -> None:
        self._table = table.replace_settings(
            select_numeric_columns=partial(_select_numeric_columns, targets, ignore, categorical)
        )
        self._sample_weight, self.notes = sample_weight, Notes()
        roles = ((groups, GROUP_COLUMN_REASON), (sample_weight, "it weighs the rows"))
        self.schema = infer_schema(
            self._table,
            targets,
            classify=classify,
            ignore=ignore,
            categorical=categorical,
            keep=keep,
            reserved_columns={column: reason for column, reason in roles if _is_column_selector(column)},
        )
        self._cached_batches: list[Batch] | None = None
        self._scan_rows(groups)
        self._check_leaks(keep)

    def _check_leaks(self, keep: ColumnSelection) -> None:
        is_classification = self.schema.classes is not None
        kept_names = (
            resolve_columns(keep, get_column_names(next(self._table.iterate_batches()))) if keep else ()
        )
        leakage.reject_sorted_counters(*self.head, is_classification, kept_names)
        self.notes.extend(leakage.describe_target_copies(*self.head, is_classification))

    def _scan_rows(self, groups: Any) -> None:
        """Count the usable rows, collect their notes and groups, and cache them if they fit in memory."""
        row_count, cached, group_batches = 0, list[Batch](), []
        for batch, group_labels in self._parse_batches(self.notes, groups):
            row_count += batch.row_count
            cached = [*cached, batch] if row_count * batch.X.shape[1] <= spool.MAX_IN_MEMORY_VALUES else []
            group_batches.append(group_labels)
        if not row_count:
            raise ValueError(
                "No row has both a positive sample_weight and a value for every target: "
                f"{list(self.schema.targets)}."
            )
        self.schema = replace(self.schema, row_count=row_count)
        self._cached_batches = [spool.concatenate_batches(cached)] if cached else None
        self.groups = None if groups is None else _merge_group_labels(group_batches)

    def _parse_batches(self, notes: Notes, groups: Any = None) -> Iterator[tuple[Batch, pd.Series | None]]:
        """Yield the usable rows of each batch, with their group labels if `groups` is given."""
        rows_read = 0
        for frame in self.schema.split_batches(self._table.iterate_batches(), notes):
            row_slice = slice(rows_read, rows_read := rows_read + len(frame))
            X, Y, has_targets = self.schema.parse_training_rows(frame, notes)
            weights = group_labels = None
            if groups is not None:
                group_labels = self._get_cells("groups", groups, frame, row_slice).get_values()[has_targets]
            if self._sample_weight is not None:
                weight_cells = self._get_cells("sample_weight", self._sample_weight, frame, row_slice)
                weights = _parse_weights(weight_cells, has_targets)
                if not (has_weight := weights > 0).all():
                    notes.add_rows("Left out because its weight is 0", X.index[~has_weight])
                    X, Y, weights = X[has_weight], Y[has_weight], weights[has_weight]
                    group_labels = None if group_labels is None else group_labels[has_weight]
            if len(X):
                yield Batch(X, Y, weights), group_labels
        for parameter, values in (("groups", groups), ("sample_weight", self._sample_weight)):
            if values is not None and not _is_column_selector(values) and len(values) != rows_read:
                raise ValueError(
                    f"{parameter} has {len(values):,} values, but the table has {rows_read:,} rows."
                )

    def _get_cells(self, parameter: str, values: Any, frame: pd.DataFrame, row_slice: slice) -> ColumnCells:
        """Return the part of `values`, a column selector or an array, that belongs to the batch `frame`."""
        if _is_column_selector(values):
            columns = get_columns_by_name(frame, get_column_names(frame))
            name = resolve_columns(values, list(columns))[0]
            return ColumnCells(name, columns[name], self.schema.conventions)
        if np.ndim(values) != 1 or len(values) < row_slice.stop:
            raise ValueError(
                f"{parameter} must name a column, or hold one value for each row of the table, which has at "
                f"least {row_slice.stop:,}; got shape {np.shape(values)}."
            )
        return ColumnCells(
            parameter, pd.Series(np.asarray(values)[row_slice], frame.index), CellConventions()
        )

    def iterate_batches(self, mask: np.ndarray | None = None) -> Iterator[Batch]:
        """Yield the usable rows in `mask`, or all of them."""
        rows_read = 0
        for batch in self._cached_batches or (batch for batch, _ in self._parse_batches(Notes())):
            row_slice = slice(rows_read, rows_read := rows_read + batch.row_count)
            if rows_read > self.schema.row_count:
                break
            if mask is None:
                yield batch
            elif (batch_mask := mask[row_slice]).any():
                weights = None if batch.weights is None else batch.weights[batch_mask]
                yield Batch(batch.X[batch_mask], batch.Y[batch_mask], weights)
        if rows_read != self.schema.row_count:
            raise ValueError(
                f"The table changed while it was being read: expected {self.schema.row_count:,} usable rows; "
                f"got {rows_read:,}."
            )

    def make_source(self, mask: np.ndarray | None = None) -> Dataset:
        """Return the rows in `mask` as the argument of an estimator's `fit`."""
        return spool.spool_batches(
            self.iterate_batches(mask), ColumnNames(self.schema.input_names, self.schema.targets)
        )

    def load_rows(self, mask: np.ndarray | None = None) -> TableSample:
        """Return the rows in `mask` in memory."""
        batch = spool.concatenate_batches(list(self.iterate_batches(mask)))
        index = pd.RangeIndex(batch.row_count) if mask is None else pd.Index(np.flatnonzero(mask))
        return batch.X.set_axis(index), pd.DataFrame(batch.Y, index, self.schema.targets)

    @cached_property
    def head(self) -> TableSample:
        """A bounded number of the first rows."""
        batch, count = next(self.iterate_batches()), TABLE_SAMPLING_CONFIG.max_head_rows
        return batch.X[:count].reset_index(drop=True), pd.DataFrame(
            batch.Y[:count], columns=self.schema.targets
        )

    @cached_property
    def sample(self) -> TableSample:
        """A bounded random sample of the rows, in their order."""
        return self.load_rows(self._subsample_mask(np.ones(self.schema.row_count, dtype=bool)))

    def sample_split(self, validation_mask: np.ndarray) -> tuple[TableSample, TableSample]:
        """Return bounded random samples of the training rows and of the validation rows, each in order."""
        X, Y = self.load_rows(self._subsample_mask(~validation_mask) | self._subsample_mask(validation_mask))
        is_validation = validation_mask[X.index]
        return (X[~is_validation], Y[~is_validation]), (X[is_validation], Y[is_validation])

    def _subsample_mask(self, mask: np.ndarray) -> np.ndarray:
        config = TABLE_SAMPLING_CONFIG
        max_rows = max(2, min(config.max_rows, config.max_values // len(self.schema.inputs)))
        row_count, selected_count = len(mask), int(np.count_nonzero(mask))
        if selected_count <= max_rows:
            return mask
        # Draw among all the rows, because a list of the selected ones would take 8 bytes a row.
        draw_count = max_rows * row_count // selected_count
        indices = np.random.default_rng(0).choice(row_count, draw_count, replace=False, shuffle=False)
        sample_mask = np.zeros_like(mask)
        sample_mask[indices] = mask[indices]
        return sample_mask


def load_table(
    table: TableLike,
    targets: ColumnSelection,
    *,
    classify: bool | None = None,
    ignore: ColumnSelection = (),
    categorical: ColumnSelection = (),
    keep: ColumnSelection = (),
    group: Any = None,
    **reading: Unpack[ReadOptions],
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray | None, TableSchema]:
    """Return the inputs, the targets and the groups that `TableModel.fit` would use, and their schema."""
    training_table = TrainingTable(
        convert_to_table(table, **reading),
        targets,
        classify=classify,
        ignore=ignore,
        categorical=categorical,
        keep=keep,
        groups=group,
    )
    groups = None if training_table.groups is None else np.asarray(training_table.groups)
    return *training_table.load_rows(), groups, training_table.schema.add_notes(training_table.notes)


def _is_column_selector(value: Any) -> bool:
    return isinstance(value, str | Integral)


def _select_numeric_columns(
    targets: ColumnSelection, ignore: ColumnSelection, categorical: ColumnSelection, names: list[str]
) -> list[str]:
    """Leave categorical columns as text to keep their spelling, and ignored ones so they cause no error."""
    text_names = {*resolve_columns(ignore, names), *resolve_columns(categorical, names)}
    text_names -= set(resolve_columns(targets, names))
    return [name for name in names if name not in text_names]


def _parse_weights(cells: ColumnCells, mask: np.ndarray) -> np.ndarray:
    weights = NumericColumn(cells.name).parse(cells, Notes())
    if (is_invalid := ~(weights >= 0) & mask).any():
        raise ValueError(
            f"{cells.describe_first(is_invalid)} is not a sample_weight, which must be at least 0."
        )
    return weights[mask]


def _merge_group_labels(batches: list[Any]) -> pd.Categorical:
    """Match the labels across spellings, as categories are. The rows without a label form one more group."""
    labels = pd.concat([batch.astype("category") for batch in batches], ignore_index=True)
    codes, values = labels.factorize()
    counts = np.bincount(codes + 1)[1:].tolist()
    value_counts = dict(zip(map(convert_to_category, values.tolist()), counts, strict=True))
    vocabulary = CategoryVocabulary.from_counts(value_counts)
    group_codes = np.array([*map(vocabulary.find_index, value_counts), -1])[codes]
    return pd.Categorical.from_codes(group_codes, pd.Index(vocabulary.values, dtype=object))


# Targets given as values, as scikit-learn gives them


def attach_targets(table: Table, targets: Any) -> tuple[Table, ColumnSelection]:
    """Return the table and its target columns. If `targets` holds values, they are appended as columns."""
    frame = table.frame
    if frame is None or not _is_target_values(targets, frame):
        return table, targets
    if len(targets) != len(frame):
        raise ValueError(
            f"targets must have a value for each of the table's {len(frame):,} rows; got {len(targets):,}."
        )
    values = convert_to_pandas(
        pd.DataFrame(targets.to_pandas() if hasattr(targets, "to_pandas") else targets)
    )
    unused_names = (name for number in count(1) if (name := f"y{number}") not in frame and name not in values)
    names = [
        _find_equal_column(frame, column) or (label if isinstance(label, str) else next(unused_names))
        for label, column in values.items()
    ]
    inputs = frame.drop(columns=names, errors="ignore")
    joined = pd.concat([inputs, values.set_axis(frame.index).set_axis(names, axis="columns")], axis="columns")
    return table.replace_frame(joined), get_column_names(joined)[-len(names) :]


def _is_target_values(targets: Any, frame: pd.DataFrame) -> bool:
    """Return whether `targets` holds values, and not names or positions of columns."""
    if isinstance(targets, str | pd.Index) or not hasattr(targets, "__len__"):
        return False
    if hasattr(targets, "to_numpy"):
        return True
    names = get_column_names(frame)
    if len(targets) != len(frame):
        return len(targets) > len(names)  # a selection is no longer than the list of columns
    return not all(isinstance(target, str) and target in names for target in targets)


def _find_equal_column(frame: pd.DataFrame, target: pd.Series) -> str | None:
    """Return the name of a column that equals `target`, and would leak it as an input."""
    aligned_target = target.set_axis(frame.index)
    labels = (label for label, column in frame.items() if column.equals(aligned_target))
    return next((label for label in labels if isinstance(label, str)), None)
