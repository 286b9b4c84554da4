"""Read names, numbers and labels from the containers that users pass: arrays, frames and lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elmx.backends import to_host


def is_frame(table: Any) -> bool:
    """Return whether `table` is a DataFrame of any library, eager or lazy, or an Arrow table."""
    return _is_lazy_frame(table) or (
        hasattr(table, "columns") and (hasattr(table, "iloc") or hasattr(table, "to_pandas"))
    )


def _is_lazy_frame(table: Any) -> bool:
    """Only the class is inspected, because a Polars LazyFrame warns when its `columns` are accessed."""
    return hasattr(type(table), "collect") and hasattr(type(table), "collect_schema")


def convert_to_pandas(table: Any) -> Any:
    """Return a frame of any library as a pandas DataFrame, with dtypes that all of pandas supports."""
    import pandas as pd

    if _is_lazy_frame(table):
        table = table.collect()
    if not isinstance(table, pd.DataFrame):
        import narwhals

        if not hasattr(table, "to_pandas"):
            raise TypeError(f"Expected a DataFrame or an Arrow table; got {type(table).__name__}.")
        frame = narwhals.from_native(table, eager_only=True, pass_through=True)
        if not isinstance(frame, narwhals.DataFrame) or frame.implementation.is_pandas():
            return convert_to_pandas(frame.to_pandas())
        wide_integers = narwhals.selectors.by_dtype(narwhals.Int128, narwhals.UInt128)  # which Arrow lacks
        table = _convert_arrow(frame.with_columns(wide_integers.cast(narwhals.String)).to_arrow())
    converted = {}
    for index, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            converted[index] = _convert_arrow(table.iloc[:, index].array.__arrow_array__())
        elif isinstance(dtype, np.dtype) and (dtype == np.float16 or not dtype.isnative):
            native_dtype = np.float64 if dtype.kind == "f" else dtype.newbyteorder("=")
            converted[index] = pd.Series(table.iloc[:, index].to_numpy().astype(native_dtype))
    if not converted:
        return table
    # One constructor call, because replacing columns one at a time is quadratic in their number.
    columns = {
        index: converted[index].set_axis(table.index) if index in converted else column
        for index, (_, column) in enumerate(table.items())
    }
    result = pd.DataFrame(columns, copy=False).set_axis(table.columns, axis=1)
    result.attrs = table.attrs
    return result


def _convert_arrow(data: Any) -> Any:
    """Integers with nulls become objects, since floats would round long identifiers."""
    return data.to_pandas(integer_object_nulls=True, ignore_metadata=True)


def get_column_names(table: Any) -> list[Any] | None:
    if _is_lazy_frame(table):
        return list(table.collect_schema())
    if hasattr(table, "columns"):
        return list(getattr(table, "column_names", table.columns))
    return [table.name] if isinstance(getattr(table, "name", None), str) and hasattr(table, "index") else None


def reorder_columns(table: Any, names: Sequence[str] | None) -> Any:
    """Return the table with its columns in the order of `names` if it has exactly those, else unchanged."""
    columns = {str(column): column for column in get_column_names(table) or ()}
    if names is None or len(names) < 2 or sorted(columns) != sorted(names) or list(columns) == list(names):
        return table
    selected = [columns[name] for name in names]
    return table.select(selected) if hasattr(table, "column_names") else table[selected]


def fill_masked(data: Any) -> np.ndarray:
    """Return numbers on the host, with NaN for any that are masked."""
    return np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else to_host(data)


def to_label_array(labels: Any) -> np.ndarray:
    """Return labels on the host. A missing value never becomes a label, so a later check can refuse it."""
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        return np.where(labels.mask, np.array(None), labels.data)
    array = to_host(labels)
    if array.dtype.kind == "T":  # NumPy's variable-width text, which a model file cannot store
        array = array.astype(object)
    if array.dtype.kind == "U" and isinstance(labels, list | tuple):
        objects = np.array(labels, dtype=object)  # NumPy writes a NaN among text as "nan"
        return array if all(isinstance(label, str) for label in objects.flat) else objects
    if array.dtype == object and all(isinstance(label, int | np.integer | np.bool_) for label in array.flat):
        return np.array(array.tolist())
    return array
