"""Pearson and rank correlations between columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from elmx.analysis.frames import select_numeric_columns, to_float_frame, to_input_frame


def correlation_table(X: Any, Y: Any) -> pd.DataFrame:
    """Compute Pearson's r of each numeric input with each output.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_inputs)
        Non-numeric columns are skipped. A missing value is imputed with its column's mean.
    Y : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets.

    Returns
    -------
    DataFrame of shape (n_numeric_inputs, n_outputs)
        NaN where a column is constant.

    Examples
    --------
    >>> correlation_table([[1], [2], [3]], [6, 4, 2]).round(3).to_numpy().tolist()
    [[-1.0]]
    """
    X, Y = select_numeric_columns(to_input_frame(X)), to_float_frame(Y, None, "y")
    if len(X) != len(Y):
        raise ValueError(f"X has {len(X)} rows, but Y has {len(Y)}.")
    return pd.DataFrame(_normalize_columns(X).T @ _normalize_columns(Y), X.columns, Y.columns)


def find_correlated_inputs(
    X: pd.DataFrame, names: Sequence[Any], min_correlation: float
) -> dict[Any, list[Any]]:
    """Map each input in `names` to the others whose absolute rank correlation reaches `min_correlation`."""
    ranks = select_numeric_columns(X).rank()
    is_correlated = (
        correlation_table(ranks, ranks[[name for name in names if name in ranks]]).abs() >= min_correlation
    )
    return {
        name: [other for other in is_correlated.index[is_correlated[name]] if other != name]
        if name in is_correlated
        else []
        for name in names
    }


def _normalize_columns(frame: pd.DataFrame) -> np.ndarray:
    # Subtracting one of its values leaves a constant column exactly zero, which subtracting its mean may not.
    shifted = frame - frame.min()
    values = (shifted - shifted.mean()).fillna(0).to_numpy()
    norms = np.linalg.norm(values, axis=0)
    return values / np.where(norms > 0, norms, np.nan)
