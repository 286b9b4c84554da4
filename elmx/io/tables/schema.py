"""A table's schema: which columns are inputs and targets, and the type of each.

`infer_schema` finds it in one pass over the training table. The schema then parses any batch into *typed
inputs*: a DataFrame of floats, categoricals and dates, with NaN for missing values, which every estimator
takes. It holds no encoder, because turning typed inputs into features is the estimator's job.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from elmx.data.batch import Batch
from elmx.io.tables.reader_interface import compute_batch_size
from elmx.io.tables.table import Table
from elmx.preprocessing.categorical_encoding import CategoryVocabulary
from elmx.preprocessing.cell_values import NUMERIC_MISSING_TOKENS
from elmx.preprocessing.cells import CellConventions, ColumnCells
from elmx.preprocessing.column_names import (
    find_columns,
    get_column_names,
    get_columns_by_name,
    make_positional_names,
    match_columns,
)
from elmx.preprocessing.column_types import (
    ColumnType,
    NumericColumn,
    read_column_type,
)
from elmx.preprocessing.notes import Notes


@dataclass(frozen=True)
class TableSchema:
    """The roles and types of a table's columns. `infer_schema` creates it.

    Attributes
    ----------
    inputs : tuple of ColumnType
        The input columns, in the order in which the estimator takes them.
    outputs : tuple of ColumnType
        The target columns.
    classes : tuple or None
        The sorted labels of the one target, or None for regression.
    left_out : tuple of (str, str)
        The name of each unused column, with the reason.
    conventions : CellConventions
        The decimal mark, the missing-value markers and the treatment of censored values.
    is_positional : bool
        Whether the columns had no names, so that a DataFrame's label 0 is the column "1".
    notes : tuple of str
        Which rows and columns of the training table were skipped or imputed. Neither saved nor compared.
    row_count : int
        The number of training rows that have their targets. Neither saved nor compared.

    Examples
    --------
    >>> from elmx.io.tables import infer_schema
    >>> frame = pd.DataFrame({"power": ["5 kW", "7 kW", "6 kW"], "load": [1.5, 2.5, 3.5]})
    >>> schema = infer_schema(Table(frame), "load")
    >>> schema.parse_inputs(frame, Notes()).to_dict("list")
    {'power': [5.0, 7.0, 6.0]}
    """

    inputs: tuple[ColumnType, ...]
    outputs: tuple[ColumnType, ...]
    classes: tuple[Any, ...] | None = None
    left_out: tuple[tuple[str, str], ...] = ()
    conventions: CellConventions = field(default_factory=CellConventions)
    is_positional: bool = False
    notes: tuple[str, ...] = field(default=(), compare=False)
    row_count: int = field(default=0, compare=False)

    @property
    def input_names(self) -> list[str]:
        """The names of the input columns."""
        return [column.name for column in self.inputs]

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the target columns."""
        return tuple(column.name for column in self.outputs)

    def add_notes(self, notes: Iterable[str]) -> Self:
        """Return a copy with `notes` appended, without duplicates."""
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    # Parsing one batch

    def parse_inputs(self, frame: pd.DataFrame, notes: Notes) -> pd.DataFrame:
        """Return the typed inputs of `frame`, shape (n_rows, n_inputs)."""
        return pd.DataFrame(dict(self._parse_columns(frame, self.inputs, notes)), frame.index, copy=False)

    def parse_training_rows(
        self, frame: pd.DataFrame, notes: Notes
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """Return the typed inputs and the targets of the rows that have targets, and the mask of those rows.

        The shapes are (n_kept, n_inputs), (n_kept, n_targets) and (n_rows,).
        """
        target_columns = [values for _, values in self._parse_columns(frame, self.outputs, notes)]
        if self.classes is None:
            Y = np.array(target_columns).T
            has_targets = ~np.isnan(Y).any(axis=1)
            Y = Y if has_targets.all() else Y[has_targets]
        else:
            Y, has_targets = self._match_classes(target_columns[0])
        notes.add_rows("Left out because a target is empty", frame.index[~has_targets])
        return self.parse_inputs(frame if has_targets.all() else frame[has_targets], notes), Y, has_targets

    def _match_classes(self, labels: pd.Categorical) -> tuple[np.ndarray, np.ndarray]:
        """Map each label to its class. An unknown label is kept, so that it scores as a misclassification."""
        assert self.classes is not None
        vocabulary, has_text_classes = CategoryVocabulary(self.classes), isinstance(self.classes[0], str)
        values, is_missing = [], []
        for label in labels.categories.tolist():
            index = vocabulary.find_index(label)
            is_missing.append(index < 0 and str(label).lower() in NUMERIC_MISSING_TOKENS)
            unknown_value = str(label) if has_text_classes else self.classes[0] if is_missing[-1] else label
            values.append(self.classes[index] if index >= 0 else unknown_value)
        has_label = ~np.array([*is_missing, True])[labels.codes]
        has_text = has_text_classes or any(isinstance(value, str) for value in values)
        return np.array(values, object if has_text else None)[labels.codes[has_label], None], has_label

    def _parse_columns(
        self, frame: pd.DataFrame, columns: tuple[ColumnType, ...], notes: Notes
    ) -> Iterator[tuple[str, Any]]:
        names = self._align_positional_names(get_column_names(frame, self.is_positional))
        series_by_name = get_columns_by_name(frame, names)
        indices = find_columns((column.name for column in columns), names)
        conventions = replace(
            self.conventions, decimal=frame.attrs.get("decimal") or self.conventions.decimal
        )
        for column, index in zip(columns, indices, strict=True):
            cells = ColumnCells(column.name, series_by_name[names[index]], conventions)
            if cells.marker_mask is not None:
                event = f"Taken as missing in {column.name!r}, as you asked"
                notes.add_rows(event, cells.row_labels[cells.marker_mask])
            yield column.name, column.parse(cells, notes)

    def _align_positional_names(self, names: list[str]) -> list[str]:
        """Map the positions of a file without a header, and perhaps without targets, to those in training."""
        training_names = {*self.input_names, *self.targets, *dict(self.left_out)}
        column_count = len(names)
        is_narrower = column_count < len(training_names)
        if not (is_narrower and self.is_positional and names == make_positional_names(column_count)):
            return names
        positions = [name for name in make_positional_names(len(training_names)) if name in training_names]
        for subset in (set(positions) - set(self.targets), set(self.input_names)):
            if column_count == len(subset) and subset <= set(positions):
                return [name for name in positions if name in subset]
        if len(positions) < len(training_names):
            return names
        raise ValueError(
            f"The table has no header and {column_count} columns, but the model takes {len(self.inputs)} "
            f"inputs from a table of {len(training_names)} columns."
        )

    # Iterating over a table

    def configure_table(self, table: Table, *, with_targets: bool = False) -> Table:
        """Return `table`, set to use the training decimal mark and to convert only the numeric columns."""
        used_columns = (*self.inputs, *self.outputs) if with_targets else self.inputs
        numeric_names = [column.name for column in used_columns if isinstance(column, NumericColumn)]
        return table.replace_settings(
            select_numeric_columns=partial(self._select_columns, numeric_names),
            training_decimal=self.conventions.decimal,
            keeps_tokens=not with_targets,
        )

    def _select_columns(self, requested: list[str], names: list[str]) -> list[str]:
        return [
            names[index] for index in match_columns(requested, self._align_positional_names(names)).values()
        ]

    def iterate_training_batches(self, table: Table, notes: Notes | None = None) -> Iterator[Batch]:
        """Yield the typed rows that have their targets, in batches that are never empty."""
        schema = replace(self, conventions=table.merge_conventions(self.conventions))
        parse_notes = Notes() if notes is None else notes
        for frame in self.split_batches(table.iterate_batches(), parse_notes):
            inputs, Y, _ = schema.parse_training_rows(frame, parse_notes)
            self._note_imputed_cells(inputs, notes)
            if len(inputs):
                yield Batch(inputs, Y)

    def iterate_input_batches(
        self, table: Table, notes: Notes | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield each batch of a table from `configure_table`, both as it was read and as typed inputs."""
        schema = replace(self, conventions=table.merge_conventions(self.conventions))
        parse_notes = Notes() if notes is None else notes
        for frame in self.split_batches(table.iterate_batches("Predicting"), parse_notes):
            inputs = schema.parse_inputs(frame, parse_notes)
            self._note_imputed_cells(inputs, notes)
            yield frame, inputs

    def split_batches(self, frames: Iterator[pd.DataFrame], notes: Notes) -> Iterator[pd.DataFrame]:
        """Yield `frames` in batches of bounded size, and finally add the reader's notes to `notes`."""
        batch_size, reader_notes = compute_batch_size(self._values_per_row), ()
        for frame in frames:
            require_rows(frame)
            reader_notes = frame.attrs.get("notes", ())
            for start in range(0, len(frame), batch_size):
                yield frame if len(frame) <= batch_size else frame.iloc[start : start + batch_size]
        notes.extend(reader_notes)

    @property
    def _values_per_row(self) -> int:
        """The row width that sizes a batch. `TableRules` overrides it with the number of features."""
        return len(self.inputs)

    def _note_imputed_cells(self, inputs: pd.DataFrame, notes: Notes | None) -> None:
        """Do nothing. `TableRules` overrides this, because only an encoder imputes cells."""

    # Serialization

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which docs/file-format.md describes.

        Returns
        -------
        document : dict
            JSON values only.

        Examples
        --------
        >>> from elmx.io.tables import infer_schema
        >>> schema = infer_schema(Table(pd.DataFrame({"area": [1, 6], "load": [1.5, 2.5]})), "load")
        >>> schema.to_json()["inputs"]
        [{'kind': 'number', 'name': 'area', 'unit': '', 'low': 1.0, 'high': 6.0}]
        """
        return {
            "inputs": [column.to_json() for column in self.inputs],
            "targets": list(self.targets),
            "outputs": [column.to_json() for column in self.outputs],
            "classes": None if self.classes is None else list(self.classes),
            "left_out": dict(self.left_out),
            "decimal": self.conventions.decimal,
            "missing": list(self.conventions.missing),
            "below_limit": self.conventions.below_limit,
            "all_codes": self.conventions.takes_all_codes,
            "numbered": self.is_positional,
            "encoder": None,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Rebuild an instance from its stored form.

        Parameters
        ----------
        document : mapping
            The result of `to_json`. `TableRules` also reads the rules of file format 1.

        Returns
        -------
        instance : TableSchema or TableRules
            Equal to the one that was stored, but without `notes` and `row_count`.

        Examples
        --------
        >>> from elmx.io.tables import infer_schema
        >>> schema = infer_schema(Table(pd.DataFrame({"area": [1, 6], "load": [1.5, 2.5]})), "load")
        >>> TableSchema.from_json(schema.to_json()) == schema
        True
        """
        try:
            return cls(**cls._read_fields(document))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"The stored table rules are damaged: {error!r}.") from error

    @classmethod
    def _read_fields(cls, document: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "inputs": tuple(map(read_column_type, document["inputs"])),
            "outputs": tuple(map(read_column_type, document["outputs"])),
            "classes": None if document["classes"] is None else tuple(document["classes"]),
            "left_out": tuple(document["left_out"].items()),
            "conventions": CellConventions(
                decimal=document["decimal"],
                missing=tuple(document["missing"]),
                below_limit=document["below_limit"],
                takes_all_codes=document.get("all_codes", True),
            ),
            "is_positional": document["numbered"],
        }


def require_rows(frame: pd.DataFrame) -> None:
    if frame.empty:
        raise ValueError(f"The table has no rows of data; got shape {frame.shape}.")
