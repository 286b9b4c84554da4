"""Convert inputs and targets from any supported container to DataFrames, and call models on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from elmx.backends import to_dense
from elmx.data.conversion import (
    convert_to_pandas,
    fill_masked,
    get_column_names,
    is_frame,
    reorder_columns,
    to_label_array,
)
from elmx.estimators.inputs import is_path
from elmx.estimators.parameter_validation import validate_list
from elmx.metrics import predict_for_scoring
from elmx.preprocessing.notes import format_list

type OptionalNames = Sequence[str] | None


def to_float_frame(table: Any, names: OptionalNames, prefix: str) -> pd.DataFrame:
    """Return a float frame. Its columns take `names`, else the table's names, else `prefix` and a number."""
    values = np.asarray(fill_masked(table), np.float64)
    values = values.reshape(len(values), -1)
    if names is None:
        names = get_column_names(table) or _make_default_names(prefix, values.shape[1])
    if len(names) != values.shape[1]:
        raise ValueError(
            f"names must have one entry for each of {values.shape[1]} columns; got {len(names)}."
        )
    return pd.DataFrame(values, columns=list(names), copy=False)


def to_input_frame(X: Any) -> pd.DataFrame:
    """Return X with text, dates and missing values unchanged. An array's columns are named x1, x2, …"""
    if is_path(X) or hasattr(X, "__dask_graph__"):
        raise ValueError(f"X must be a DataFrame or an array in memory; got {type(X).__name__}.")
    if is_frame(X):
        return _require_unique_columns(convert_to_pandas(X), "X")
    values = fill_masked(to_dense(X))
    if values.ndim != 2:
        raise ValueError(f"X must be a table, rows × inputs; got shape {values.shape}.")
    names = _make_default_names("x", values.shape[1])
    return pd.DataFrame(values, columns=names, copy=False).infer_objects()


def to_target_frame(
    y: Any, row_count: int, is_classification: bool, names: OptionalNames = None
) -> pd.DataFrame:
    """Return y as floats, or as one column of labels. Named columns are reordered to match `names`."""
    y = reorder_columns(y, names)
    names = get_column_names(y) or names
    if is_classification:
        labels = to_label_array(y)
        if labels.size != len(labels):
            raise ValueError(f"y must be one column of labels; got shape {labels.shape}.")
        targets = pd.DataFrame(labels.reshape(-1, 1), columns=list(names or ["y1"]))
    else:
        targets = to_float_frame(y, names, "y")
    if len(targets) != row_count:
        raise ValueError(f"X has {row_count:,} rows, but y has {len(targets):,}.")
    if (has_missing := targets.isna().any()).any():
        raise ValueError(f"y's column {has_missing.idxmax()!r} has empty cells. Drop those rows.")
    return _require_unique_columns(targets.rename(columns=str), "y")


def _make_default_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index + 1}" for index in range(count)]


def _require_unique_columns(frame: pd.DataFrame, parameter_name: str) -> pd.DataFrame:
    if len(duplicates := frame.columns[frame.columns.duplicated()]):
        raise ValueError(
            f"{parameter_name} has several columns named {duplicates[0]!r}. Names must be unique."
        )
    return frame


def resolve_input_names(X: pd.DataFrame, inputs: Sequence[Any] | None) -> list[Any]:
    """Return the validated column names in `inputs`, or all columns if it is None."""
    names = list(X) if inputs is None else validate_list("inputs", inputs)
    if unknown := [name for name in names if name not in X]:
        raise ValueError(
            f"inputs: X has no column {unknown[0]!r}. Its columns are: {format_list(list(X), limit=30)}."
        )
    return names


def replace_column(X: pd.DataFrame, name: Any, values: Any) -> pd.DataFrame:
    """Return a shallow copy with one column replaced. Unlike `assign`, it accepts a non-string name."""
    result = X.copy(deep=False)
    result[name] = values
    return result


def select_numeric_columns(X: pd.DataFrame) -> pd.DataFrame:
    """Return the numeric columns as floats, with NaN for missing values."""
    return X.select_dtypes(["number", "bool"], exclude="timedelta").astype(float)


def sample_row_indices(row_count: int, max_count: int, seed: int = 0) -> np.ndarray:
    """Return sorted random indices. A fixed stride could alias with a period in the data."""
    return np.sort(np.random.default_rng(seed).choice(row_count, min(row_count, max_count), replace=False))


class ModelAdapter:
    """Calls a fitted model with a DataFrame if X has column names, and otherwise with an array."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model = model
        self.classes: np.ndarray | None = getattr(model, "classes_", None)
        self.target_names: OptionalNames = getattr(model, "target_names_", None)
        self._has_column_names = get_column_names(X) is not None

    def to_model_input(self, frame: pd.DataFrame) -> Any:
        return frame if self._has_column_names else frame.to_numpy()

    def read_targets(self, y: Any, row_count: int) -> pd.DataFrame:
        return to_target_frame(y, row_count, self.classes is not None, self.target_names)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Return predictions, shape (n_rows, n_outputs), or a classifier's probabilities."""
        return predict_for_scoring(self.model, self.to_model_input(frame))

    def encode_targets(self, targets: pd.DataFrame) -> np.ndarray:
        """Return the targets in the format of `predict`: one-hot for a classifier."""
        values = targets.to_numpy()
        return values if self.classes is None else (values == self.classes).astype(float)

    def get_output_names(self, count: int) -> list[str]:
        if self.classes is not None:
            return [f"Class {label}" for label in self.classes]
        return list(self.target_names or _make_default_names("y", count))
