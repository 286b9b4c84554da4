"""`TableEncoder` turns a table into finite features, with one `ColumnEncoder` for each input column.

The features are those of each column encoder in order, followed by a missing-value indicator for each column
that had missing values in training. The two simplest column encoders are defined here too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from elmx.backends import Array, get_array_backend, to_dense, to_host
from elmx.data.batch import require_finite
from elmx.data.cell_status import CellStatus
from elmx.preprocessing.categorical_encoding import MISSING_INDEX, UNSEEN_INDEX, CategoricalEncoder
from elmx.preprocessing.cell_values import (
    ColumnLabels,
    Series,
    convert_numeric_frame,
    convert_to_floats,
    format_column_label,
    is_dataframe,
    split_columns,
)
from elmx.preprocessing.datetime_encoding import DatetimeEncoder


class ColumnEncoder(Protocol):
    """Turns one input column into a fixed number of features."""

    @property
    def feature_suffixes(self) -> tuple[str, ...]:
        """For each feature, the text that follows the column's name in the feature's name."""

    def encode(self, column: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the features, shape (n_rows, n_features), and the missing-value mask, shape (n_rows,)."""

    def to_json(self) -> dict[str, Any]:
        """Return JSON values, whose "kind" selects the class that reads them with `from_json`."""


class NumericEncoder(NamedTuple):
    """Passes numbers through, and replaces a missing one by `fill_value`. With None, that is an error."""

    fill_value: float | None

    @property
    def feature_suffixes(self) -> tuple[str, ...]:
        return ("",)

    def encode(self, column: Series) -> tuple[np.ndarray, np.ndarray]:
        values = convert_to_floats(column)
        missing_mask = np.isnan(values)
        if self.fill_value is not None:
            values = np.where(missing_mask, self.fill_value, values)
        return values[:, None], missing_mask

    def to_json(self) -> dict[str, Any]:
        return {"kind": "number", "fill": self.fill_value}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "NumericEncoder":
        return cls(None if document["fill"] is None else float(document["fill"]))


class EmptyColumnEncoder:
    """Gives no features for a column that was empty in training, whatever it holds later."""

    feature_suffixes: tuple[str, ...] = ()

    def encode(self, column: Series) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((len(column), 0)), np.zeros(len(column), bool)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "empty"}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "EmptyColumnEncoder":
        return cls()


_ENCODER_BY_KIND: dict[str, Any] = {
    "number": NumericEncoder,
    "categories": CategoricalEncoder,
    "calendar": DatetimeEncoder,
    "empty": EmptyColumnEncoder,
}
_MISSING_SUFFIX = " (missing)"


@dataclass(frozen=True, eq=False)
class TableEncoder:
    column_encoders: tuple[ColumnEncoder, ...]
    flagged_columns: tuple[int, ...] = ()
    """The indices of the columns that have a missing-value indicator."""

    @cached_property
    def is_all_numeric(self) -> bool:
        """Whether the leading features are the input columns themselves."""
        return all(type(encoder) is NumericEncoder for encoder in self.column_encoders)

    @cached_property
    def is_identity(self) -> bool:
        """Whether a table of finite numbers is returned unchanged."""
        return self.is_all_numeric and not self.flagged_columns

    @cached_property
    def _feature_keys(self) -> list[tuple[int, str]]:
        """The column index and the suffix of each feature."""
        keys = [
            (index, suffix)
            for index, encoder in enumerate(self.column_encoders)
            for suffix in encoder.feature_suffixes
        ]
        return keys + [(index, _MISSING_SUFFIX) for index in self.flagged_columns]

    @property
    def feature_count(self) -> int:
        return len(self.column_encoders) if self.is_identity else len(self._feature_keys)

    @property
    def source_columns(self) -> np.ndarray:
        """The index of the column that each feature comes from, shape (n_features,)."""
        return np.array([index for index, _ in self._feature_keys], np.intp)

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        return [f"{input_names[index]}{suffix}" for index, suffix in self._feature_keys]

    def encode(self, table: Any, names: ColumnLabels = None) -> Array:
        """Return the finite features of a DataFrame or an array. `names` label the columns in errors.

        A numeric array stays on its device, and is copied only to impute values or to add indicators.
        """
        if self.is_all_numeric and not is_dataframe(table := convert_numeric_frame(table)):
            return self._encode_array(table, names)
        if get_array_backend(table).is_traced(table):
            raise TypeError(
                "X cannot be traced, since this model has categories or dates, which are encoded on the "
                "host. Encode those columns as numbers before fit."
            )
        columns = split_columns(table if is_dataframe(table) else to_host(to_dense(table)), names)
        results = [
            encoder.encode(column) for encoder, column in zip(self.column_encoders, columns, strict=True)
        ]
        indicators = [results[index][1][:, None] for index in self.flagged_columns]
        features = np.concatenate([*(block for block, _ in results), *indicators], axis=1, dtype=np.float64)
        if not np.isfinite(features).all():
            self._raise_non_finite(features, names)
        return get_array_backend(table).asarray(features)

    def _encode_array(self, X: Array, names: ColumnLabels) -> Array:
        if not self.flagged_columns and is_known_finite(X):
            return X
        fill_values = np.array(
            [encoder.fill_value for encoder in self.column_encoders if isinstance(encoder, NumericEncoder)],
            np.float64,
        )
        impute = _impute_sparse if hasattr(X, "tocoo") else _impute_dense
        features = impute(X, fill_values, np.array(self.flagged_columns, int))
        if not is_all_finite(features):
            self._raise_non_finite(features, names)
        return features

    @cached_property
    def missing_status(self) -> np.ndarray:
        """The status of a missing cell in each column."""
        is_flagged = np.isin(np.arange(len(self.column_encoders)), self.flagged_columns)
        return np.where(is_flagged, float(CellStatus.IMPUTED), float(CellStatus.NOVEL))

    def find_status(self, table: Any, indices: np.ndarray, names: ColumnLabels = None) -> Array | None:
        """Return the `CellStatus` of each cell in the columns at `indices`, or None if all are present."""
        if self.is_all_numeric and not is_dataframe(table := convert_numeric_frame(table)):
            if is_known_finite(table):
                return None
            backend = get_array_backend(table)
            with backend.scope(table):
                is_missing = backend.xp.isnan(to_dense(table[:, backend.asarray(indices)]))
                return is_missing * backend.asarray(self.missing_status[indices])
        columns = split_columns(table if is_dataframe(table) else to_host(to_dense(table)), names)

        @cache
        def find_column_status(index: int) -> np.ndarray:
            encoder, status = self.column_encoders[index], self.missing_status[index]
            if not isinstance(encoder, CategoricalEncoder):
                return encoder.encode(columns[index])[1] * status
            found = encoder.vocabulary.find_indices(columns[index])
            return np.select([found == MISSING_INDEX, found == UNSEEN_INDEX], [status, encoder.unseen_status])

        status = np.column_stack([find_column_status(index) for index in indices.tolist()])
        return get_array_backend(table).asarray(status) if status.any() else None

    def disable_trend_clipping(self) -> "TableEncoder":
        """Return an encoder whose date trends continue past the training dates."""
        encoders = (
            encoder._replace(clips_trend=False) if isinstance(encoder, DatetimeEncoder) else encoder
            for encoder in self.column_encoders
        )
        return self if self.is_all_numeric else TableEncoder(tuple(encoders), self.flagged_columns)

    def _raise_non_finite(self, features: Any, names: ColumnLabels) -> None:
        if self.is_all_numeric and self.column_encoders[0] == NumericEncoder(None):
            require_finite(features, "X", names)
        if hasattr(features, "tocoo"):
            feature_index = features.indices[~np.isfinite(features.data)].min()
        else:
            feature_index = np.isfinite(to_host(features)).all(axis=0).argmin()
        raise make_infinity_error(format_column_label(names, self.source_columns[feature_index]))

    def find_added_features(self, previous: "TableEncoder") -> dict[int, float]:
        """Map the index of each feature that `previous` lacked to its value in the rows already encoded."""
        if self is previous or self.feature_count == previous.feature_count:
            return {}
        missing_row_features = self.encode(np.full((1, len(self.column_encoders)), np.nan))[0]
        previous_keys, added = set(previous._feature_keys), {}
        for feature_index, (column_index, suffix) in enumerate(self._feature_keys):
            if (column_index, suffix) not in previous_keys:
                had_features = bool(previous.column_encoders[column_index].feature_suffixes)
                is_new_indicator = suffix == _MISSING_SUFFIX and had_features
                added[feature_index] = 0.0 if is_new_indicator else float(missing_row_features[feature_index])
        return added

    def describe_columns(self, names: Sequence[str]) -> Iterator[str]:
        """Yield a note for the user on each column that is not numeric."""
        for name, encoder in zip(names, self.column_encoders, strict=True):
            if isinstance(encoder, EmptyColumnEncoder):
                yield f"Left out the column {name!r}: it is empty."
            elif isinstance(encoder, DatetimeEncoder):
                groups = ("hour", "weekday", "season", "trend")
                used = [group for group in groups if any(group in feature for feature in encoder.features)]
                yield f"The column {name!r} is read as dates, for their {', '.join(used)}."
            elif isinstance(encoder, CategoricalEncoder) and not encoder.vocabulary:
                yield f"The column {name!r} has no effect: none of its values occurs twice."
            elif isinstance(encoder, CategoricalEncoder) and encoder.target_encoding is not None:
                yield (
                    f"The column {name!r} has many categories. The {len(encoder.vocabulary):,} that recur "
                    "are encoded by their mean target."
                )
            elif isinstance(encoder, CategoricalEncoder):
                categories = ", ".join(sorted(map(repr, encoder.vocabulary.values)))
                yield f"The column {name!r} is read as categories: {categories}."

    def find_imputed_cells(self, table: Any, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield a note on each way in which missing or unseen cells are imputed, with a mask of its rows."""
        for name, encoder, column in zip(
            names, self.column_encoders, split_columns(table, names), strict=True
        ):
            if isinstance(encoder, CategoricalEncoder):
                unseen_mask = encoder.vocabulary.find_indices(column) == UNSEEN_INDEX
                treatment = "belong to no category"
                if encoder.default_index is not None:
                    default = encoder.vocabulary.values[encoder.default_index]
                    treatment = f"are taken for the usual category, {default!r}"
                yield f"Values of {name!r} that training did not see {treatment}", unseen_mask
            elif isinstance(encoder, DatetimeEncoder):
                treatment = "take the middle of the training dates"
            else:
                treatment = "take the training median"
            yield f"Empty cells of {name!r} {treatment}", encoder.encode(column)[1]

    def to_json(self) -> dict[str, Any]:
        return {
            "rules": [encoder.to_json() for encoder in self.column_encoders],
            "flagged": list(self.flagged_columns),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "TableEncoder":
        encoders = tuple(_ENCODER_BY_KIND[entry["kind"]].from_json(entry) for entry in document["rules"])
        if not all(0 <= index < len(encoders) for index in document["flagged"]):
            raise ValueError(f"'flagged' must index the {len(encoders)} inputs; got {document['flagged']}")
        return cls(encoders, tuple(document["flagged"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableEncoder) and self.to_json() == other.to_json()


def make_infinity_error(column_label: str) -> ValueError:
    return ValueError(f"X contains infinity in column {column_label}. Use NaN for a value that is missing.")


def is_all_finite(X: Any) -> bool:
    if X.dtype.kind != "f":
        return True
    return bool(np.isfinite(X.data).all()) if hasattr(X, "tocoo") else get_array_backend(X).is_finite(X)


def is_known_finite(X: Any) -> bool:
    """The values of a traced array are unknown, so the program must provide for missing ones."""
    return not get_array_backend(X).is_traced(X) and is_all_finite(X)


def _impute_dense(X: Array, fill_values: np.ndarray, flagged_columns: np.ndarray) -> Array:
    backend = get_array_backend(X)
    xp = backend.xp
    with backend.scope(X):
        missing_mask = xp.isnan(X)
        fill_row = backend.asarray(fill_values, X.dtype if X.dtype.kind == "f" else None)
        imputed = xp.where(missing_mask, fill_row, X)
        if not len(flagged_columns):
            return imputed
        indicators = missing_mask[:, backend.asarray(flagged_columns)].astype(imputed.dtype)
        return xp.concatenate([imputed, indicators], axis=1)


def _impute_sparse(X: Any, fill_values: np.ndarray, flagged_columns: np.ndarray) -> Any:
    from scipy import sparse

    imputed, indicators = X.astype(np.float64), X.astype(np.float64)
    indicators.data = np.isnan(X.data).astype(np.float64)
    imputed.data = np.where(indicators.data, fill_values[X.indices], X.data)
    indicators.eliminate_zeros()
    return sparse.hstack([imputed, indicators[:, flagged_columns]], format="csr")
