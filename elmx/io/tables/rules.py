"""Table rules: a `TableSchema` paired with an encoder, which together turn a table into numeric features.

`learn_rules` fits an encoder of its own, for use without an estimator. A `TableModel` stores only the schema:
its estimator owns the encoder, and `TableModel.rules_` pairs the two on each access.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from elmx.backends import get_host_backend
from elmx.data.batch import Batch
from elmx.data.conversion import convert_to_pandas, is_frame
from elmx.data.dataset import ColumnNames
from elmx.io.spool import spool_batches
from elmx.io.tables.schema import TableSchema
from elmx.io.tables.schema_inference import infer_schema
from elmx.io.tables.table import ReadOptions, Table, convert_to_table
from elmx.preprocessing import CategoricalEncoder, NumericEncoder, TableEncoder, fit_encoder
from elmx.preprocessing.column_names import ColumnSelection, make_positional_names
from elmx.preprocessing.notes import Notes


@dataclass(frozen=True)
class TableRules(TableSchema):
    """How a table becomes a model's features and targets. `learn_rules` creates it.

    It has all the attributes of `TableSchema` too, such as `input_names`, `targets` and `notes`.

    Attributes
    ----------
    encoder : TableEncoder
        Turns the typed inputs into features.
    feature_names : list of str of length n_features
        The names of the columns of X.

    Examples
    --------
    >>> frame = pd.DataFrame({"area": [1.0, None, 3.0], "load": [1.5, 2.5, 3.5]})
    >>> rules = learn_rules(frame, "load")
    >>> rules.feature_names
    ['area', 'area (missing)']
    >>> TableRules.from_json(rules.to_json()) == rules
    True
    """

    encoder: TableEncoder = field(kw_only=True)

    @classmethod
    def from_schema(cls, schema: TableSchema, encoder: TableEncoder) -> Self:
        """Pair `schema` with an `encoder` of its typed inputs."""
        return cls(**_get_schema_fields(schema), encoder=encoder)

    @property
    def schema(self) -> TableSchema:
        """These rules without the encoder."""
        return TableSchema(**_get_schema_fields(self))

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns of X, such as `area`, `site=north` and `area (missing)`."""
        return self.encoder.get_feature_names(self.input_names)

    def encode_inputs(self, frame: pd.DataFrame, notes: Notes | None = None) -> np.ndarray:
        """Compute the features of a table.

        Parameters
        ----------
        frame : DataFrame of shape (n_rows, n_columns)
            The inputs are matched by name, and other columns are ignored.
        notes : Notes, optional
            Receives a note on the missing and unseen cells.

        Returns
        -------
        X : float64 ndarray of shape (n_rows, n_features)

        Examples
        --------
        >>> rules = learn_rules(pd.DataFrame({"area": [1.0, 2.0, 6.0], "load": [1.5, 2.5, 3.5]}), "load")
        >>> rules.encode_inputs(pd.DataFrame({"area": [4.0, None]})).tolist()
        [[4.0], [2.0]]
        """
        return self._encode(
            self.parse_inputs(convert_to_pandas(frame), Notes() if notes is None else notes), notes
        )

    def encode_training(
        self, frame: pd.DataFrame, notes: Notes | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the features and the targets of the rows that have their targets.

        Parameters
        ----------
        frame : DataFrame of shape (n_rows, n_columns)
            The inputs and the targets are matched by name.
        notes : Notes, optional
            Receives a note on the dropped rows, and on the missing and unseen cells.

        Returns
        -------
        X : float64 ndarray of shape (n_kept_rows, n_features)
        Y : ndarray
            float64 of shape (n_kept_rows, n_targets) for regression, or labels of shape (n_kept_rows,).

        Examples
        --------
        >>> frame = pd.DataFrame({"area": [1.0, 2.0, 6.0], "load": [1.5, None, 3.5]})
        >>> X, Y = learn_rules(frame, "load").encode_training(frame)
        >>> X.tolist(), Y.tolist()
        ([[1.0], [6.0]], [[1.5], [3.5]])
        """
        inputs, Y, _ = self.parse_training_rows(convert_to_pandas(frame), Notes() if notes is None else notes)
        return self._encode(inputs, notes), Y if self.classes is None else Y[:, 0]

    def _encode(self, inputs: pd.DataFrame, notes: Notes | None) -> np.ndarray:
        self._note_imputed_cells(inputs, notes)
        return np.asarray(self.encoder.encode(inputs, self.input_names))

    def describe_encoding(self, training_batches: Iterable[Batch]) -> Notes:
        """Return notes on how each column is encoded, and on the imputed cells of `training_batches`."""
        notes = Notes()
        notes.extend(self.encoder.describe_columns(self.input_names))
        if self.encoder.flagged_columns:
            for batch in training_batches:
                self._note_imputed_cells(batch.X.loc[batch.X.isna().any(axis=1)], notes)
        return notes

    @property
    def _values_per_row(self) -> int:
        return self.encoder.feature_count

    def _note_imputed_cells(self, inputs: pd.DataFrame, notes: Notes | None) -> None:
        if notes is not None:
            for event, mask in self.encoder.find_imputed_cells(inputs, self.input_names):
                notes.add_rows(event, inputs.index[mask])

    def to_json(self) -> dict[str, Any]:
        """Return the form that a saved model holds, which docs/file-format.md describes.

        Returns
        -------
        document : dict
            JSON values only: those of the schema, and the "encoder".

        Examples
        --------
        >>> rules = learn_rules(pd.DataFrame({"area": [1.0, 2.0, 6.0], "load": [1.5, 2.5, 3.5]}), "load")
        >>> rules.to_json()["encoder"]
        {'rules': [{'kind': 'number', 'fill': 2.0}], 'flagged': []}
        """
        return super().to_json() | {"encoder": self.encoder.to_json()}

    @classmethod
    def _read_fields(cls, document: Mapping[str, Any]) -> dict[str, Any]:
        document = document if "outputs" in document else _migrate_format_1(document)
        return super()._read_fields(document) | {"encoder": TableEncoder.from_json(document["encoder"])}


def _get_schema_fields(schema: TableSchema) -> dict[str, Any]:
    return {schema_field.name: getattr(schema, schema_field.name) for schema_field in fields(TableSchema)}


def learn_rules(
    batches: Iterable[pd.DataFrame] | pd.DataFrame,
    targets: ColumnSelection,
    *,
    classify: bool | None = None,
    ignore: ColumnSelection = (),
    categorical: ColumnSelection = (),
    keep: ColumnSelection = (),
    **reading: Unpack[ReadOptions],
) -> TableRules:
    """Decide how each column is used and encoded, from the rows that have their targets.

    Parameters
    ----------
    batches : DataFrame of shape (n_rows, n_columns), or iterable of DataFrame
        The training table, whole or in batches as from `read_batches`.
    targets : str, int or sequence of them
        The columns to predict, by name or by position from 1.
    classify : bool, optional
        Whether the target holds class labels. By default it does if it is text.
    ignore : str, int or sequence of them, default=()
        Columns to exclude.
    categorical : str, int or sequence of them, default=()
        Columns to treat as categories even if they look like numbers or identifiers.
    keep : str, int or sequence of them, default=()
        Columns to use as inputs even if they look like identifiers or row numbers.
    **reading
        `missing` and `below_limit`, as for `Table`.

    Returns
    -------
    rules : TableRules

    Examples
    --------
    >>> frame = pd.DataFrame({"site": ["north", "south", "north"], "load": [1.5, 2.5, 3.5]})
    >>> rules = learn_rules(frame, "load")
    >>> rules.feature_names, rules.targets
    (['site=north'], ('load',))
    """
    is_whole = isinstance(batches, Table) or is_frame(batches)
    table = convert_to_table(batches, **reading) if is_whole else Table.from_batches(batches, **reading)
    schema = infer_schema(
        table, targets, classify=classify, ignore=ignore, categorical=categorical, keep=keep
    )
    notes = Notes()
    source = spool_batches(
        schema.iterate_training_batches(table, notes), ColumnNames(schema.input_names, schema.targets)
    )
    encoder, _ = fit_encoder(get_host_backend(), source, is_classification=schema.classes is not None)
    rules = TableRules.from_schema(replace(schema, row_count=source.row_count), encoder)
    return rules.add_notes([*notes, *rules.describe_encoding(schema.iterate_training_batches(table))])


def _migrate_format_1(document: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the rules of file format 1, which gave each input a median or a list of categories."""
    inputs, target_kind = document["inputs"], "number" if document["classes"] is None else "category"
    column_encoders = tuple(
        NumericEncoder(float(column["median"]))
        if "median" in column
        else CategoricalEncoder.from_categories(column["categories"])
        for column in inputs
    )
    names = {*(column["name"] for column in inputs), *document["targets"], *document["left_out"]}
    return {
        **document,
        "inputs": [
            {"kind": "number" if "median" in column else "category", "name": column["name"]}
            for column in inputs
        ],
        "outputs": [{"kind": target_kind, "name": name} for name in document["targets"]],
        "decimal": None,
        "missing": [],
        "below_limit": None,
        "numbered": names == set(make_positional_names(len(names))),
        "encoder": TableEncoder(column_encoders).to_json(),
    }
