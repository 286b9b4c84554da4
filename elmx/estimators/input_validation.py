"""Validate X, y, sample_weight and groups in memory, without copying or moving an array of numbers.

Only shapes and types are checked here. The encoder checks the values of X, and the profile those of y.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from elmx.backends import Array, get_array_backend, get_host_backend, to_host
from elmx.backends.tensors import import_tensor
from elmx.data.batch import MAX_MAGNITUDE, Batch
from elmx.data.conversion import convert_to_pandas, fill_masked, is_frame, to_label_array


def validate_batch(X: Any, y: Any, sample_weight: Any, is_classification: bool) -> Batch:
    X = validate_table(X)
    Y = None if y is None else _validate_targets(y, is_classification)
    if Y is not None:
        require_row_count("y", Y.shape[0], X.shape[0])
    return Batch(X, Y, None if sample_weight is None else _validate_weights(sample_weight, X.shape[0]))


def require_row_count(parameter: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(
            f"Inconsistent numbers of samples: X has {expected} rows, but {parameter} has {actual}."
        )


def require_column_count(parameter: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"{parameter} must have {expected} columns, as in training; got {actual}.")


def validate_table(X: Any) -> Any:
    """Return an array of numbers if X is one, and otherwise a pandas DataFrame."""
    if not (type(X) is np.ndarray and X.dtype.kind == "f" and X.itemsize <= 8):
        X = _convert_table(X)
    if X.ndim == 2 and 0 not in X.shape:
        return X
    if X.ndim < 2:
        raise ValueError(
            f"Expected 2D array, got {X.ndim}D array instead, of shape {X.shape}. Reshape your data: "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    return check_array(np.empty(X.shape), input_name="X", ensure_all_finite=False)  # raises its usual errors


def validate_groups(groups: Any, X: Any) -> np.ndarray | str | None:
    """Return None, "time", or labels of any type as integer codes in their sorted order."""
    if groups is None or (isinstance(groups, str) and groups == "time"):
        return groups
    if isinstance(groups, str):
        raise ValueError(
            f'groups must be one label for each row, or "time"; got {groups!r}. '
            "To name a column of a table, use elmx.TableModel."
        )
    if hasattr(X, "__dask_graph__") and hasattr(X, "columns"):
        raise ValueError("groups needs rows in a fixed order, but X is a Dask DataFrame. Use a Dask array.")
    labels = np.array(groups, object) if isinstance(groups, list | tuple) else to_host(groups)  # keeps NaN
    labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
    if labels.ndim != 1:
        raise ValueError(f"groups must be one label for each row; got shape {labels.shape}.")
    import pandas as pd

    codes = pd.factorize(labels, sort=True)[0]
    if (codes < 0).any():
        raise ValueError(f"groups has a missing value at row {codes.argmin()} (counting from 0).")
    return codes


def _convert_table(X: Any) -> Any:
    X = import_tensor(X, None)
    if is_frame(X):
        X = convert_to_pandas(X)
        if names := [name for name, dtype in X.dtypes.items() if dtype.kind == "c"]:
            raise ValueError(f"Complex data not supported: column {names[0]!r} of X holds complex numbers.")
        return X
    if hasattr(X, "iloc"):  # a Series, which the caller rejects
        return X
    if isinstance(X, list | tuple):  # among text, NumPy would write numbers and missing values as text
        X = array if (array := np.asarray(X)).dtype.kind != "U" else np.array(X, object)
    if not isinstance(X, np.ndarray) or X.dtype.kind in "fiubc":
        return convert_numbers(X, "X")
    if X.ndim != 2:
        return X
    import pandas as pd

    return pd.DataFrame(
        X.astype(str) if X.dtype.kind == "S" else X.astype(object) if X.dtype.kind == "T" else X
    )


def convert_numbers(data: Any, parameter: str) -> Array:
    """Return an array of real numbers. scikit-learn's conversion is slow and copies, so it comes last."""
    if type(data) is np.ndarray or get_array_backend(data) is not get_host_backend():
        if data.dtype.kind in "fiub":
            return data if data.dtype.itemsize <= 8 else data.astype(np.float64)
        if data.dtype.kind in "mM":  # as numbers they would depend on their unit, and NaT would be −9e18
            raise ValueError(
                f"{parameter} is not numeric (it holds {data.dtype}). Convert it, to days or seconds."
            )
        data = to_host(data)
    elif isinstance(data, np.ma.MaskedArray):
        return fill_masked(data)
    elif hasattr(data, "iloc"):
        return _convert_frame(data, parameter)
    return check_array(
        data,
        accept_sparse="csr" if parameter == "X" else False,
        dtype=(np.float64, np.float32),
        ensure_all_finite=False,
        ensure_2d=parameter == "X",
        allow_nd=parameter != "X",
        input_name=parameter,
    )


def _convert_frame(frame: Any, parameter: str) -> np.ndarray:
    for column, dtype in frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]:
        if dtype.kind not in "fiub":
            try:
                if dtype.kind != "O" or (dtype.name == "category" and dtype.categories.dtype.kind in "mM"):
                    raise TypeError(f"it holds {dtype}")
                (frame[column] if frame.ndim == 2 else frame).to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Column {column!r} of {parameter} is not numeric ({error}).") from error
    return frame.to_numpy(np.float64, na_value=np.nan)


def _validate_targets(y: Any, is_classification: bool) -> Array:
    Y = to_label_array(y) if is_classification else convert_numbers(y, "y")
    if Y.ndim not in (1, 2) or 0 in Y.shape[1:]:
        raise ValueError(f"y must be a vector, or a table with one column per output; got shape {Y.shape}.")
    return Y[:, None] if Y.ndim == 1 else Y


def _validate_weights(sample_weight: Any, row_count: int) -> Array:
    sample_weight = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = convert_numbers(sample_weight, "sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight must hold one weight for each of {row_count} rows; got shape {weights.shape}."
        )
    backend = get_array_backend(weights)
    with backend.scope():
        weights = backend.asarray(weights, np.float64)
        is_valid = (weights >= 0) & (weights < MAX_MAGNITUDE)
        if not bool(is_valid.all()):
            index = int(to_host(is_valid).argmin())
            raise ValueError(
                "sample_weight must be finite and not negative; "
                f"got {to_host(weights)[index]:g} at row {index}."
            )
    return weights
