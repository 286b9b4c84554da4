"""Response curves by accumulated local effects (Apley and Zhu, 2020).

The input's range is divided into bins. The rows of a bin are predicted at both of its edges, the mean
difference is the bin's effect, and the curve is the cumulative sum. Unlike partial dependence, this keeps
the rows near the data distribution when inputs are correlated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elmx.analysis.frames import (
    ModelAdapter,
    replace_column,
    resolve_input_names,
    sample_row_indices,
    to_input_frame,
)


@dataclass(frozen=True)
class ResponseCurveConfig:
    bin_count: int = 24
    rows_per_bin: int = 100
    rows_per_category: int = 500
    max_categories: int = 12
    min_extrapolation: float = 0.05
    """The first point beyond each end of the data, as a fraction of the input's range."""
    max_extrapolation: float = 0.2
    """The last such point."""
    extrapolation_point_count: int = 4


RESPONSE_CURVE_CONFIG = ResponseCurveConfig()


class ResponseCurve(NamedTuple):
    """The effect of one input on every output.

    Attributes
    ----------
    effects : DataFrame of shape (n_values, n_outputs)
        Indexed by the input's values. The change from the mean prediction, in the output's units.
    row_counts : ndarray of shape (n_values,)
        The number of rows nearest to each value, or in each category. It is 0 beyond the data.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> curve = response_curves(LinearRegression().fit(X, 2 * X), X)["x1"]
    >>> int(curve.row_counts.sum())
    10
    """

    effects: pd.DataFrame
    row_counts: np.ndarray


def response_curves(model: Any, X: Any, inputs: Sequence[Any] | None = None) -> dict[Any, ResponseCurve]:
    """Compute how each output or class probability varies with each input, within and just beyond its range.

    Parameters
    ----------
    model : estimator
        Any fitted regressor or classifier.
    X : DataFrame or array of shape (n_rows, n_inputs)
        The training rows, which define the range of each input.
    inputs : list, optional
        The columns to vary. By default all.

    Returns
    -------
    dict of input name to ResponseCurve
        A text column gives the effects of its most frequent categories. Dates, constant columns and text
        that seldom repeats have no entry.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> effects, _ = response_curves(LinearRegression().fit(X, 2 * X), X)["x1"]
    >>> effects.loc[[0.0, 9.0], "y1"].round(3).tolist()
    [-9.0, 9.0]
    """
    adapter, frame = ModelAdapter(model, X), to_input_frame(X)
    responses = {}
    for name in resolve_input_names(frame, inputs):
        non_missing = frame[frame[name].notna()]
        if (kind := non_missing[name].dtype.kind) in "mM" or non_missing[name].nunique() < 2:
            continue
        if kind in "fiu":
            responses[name] = _compute_numeric_curve(adapter, non_missing, name)
        elif (
            counts := non_missing[name].value_counts().head(RESPONSE_CURVE_CONFIG.max_categories)
        ).sum() > len(non_missing) / 2:
            responses[name] = _compute_categorical_curve(adapter, non_missing, name, counts[counts > 0])
    return responses


def _compute_numeric_curve(adapter: ModelAdapter, frame: pd.DataFrame, name: Any) -> ResponseCurve:
    values = frame[name].to_numpy(float)
    edges = _compute_bin_edges(values)
    low, high = edges[0], edges[-1]
    config = RESPONSE_CURVE_CONFIG
    offsets = np.linspace(
        config.min_extrapolation, config.max_extrapolation, config.extrapolation_point_count
    )
    below, above = low - (high - low) * offsets[::-1], high + (high - low) * offsets
    if low >= 0:  # such an input is usually one that cannot be negative
        below = below[below >= 0]
    grid = np.concatenate([below, edges, above])

    bin_indices = []
    for start, end in pairwise(grid):
        # Bins beyond the data reuse the rows of the outermost bin within it.
        indices = np.flatnonzero((values >= min(start, edges[-2])) & (values <= max(end, edges[1])))
        bin_indices.append(indices[sample_row_indices(len(indices), RESPONSE_CURVE_CONFIG.rows_per_bin)])
    sizes, sample = list(map(len, bin_indices)), frame.iloc[np.concatenate(bin_indices)]
    at_start, at_end = (
        adapter.predict(replace_column(sample, name, np.repeat(ends, sizes)))
        for ends in (grid[:-1], grid[1:])
    )
    changes = [step.mean(axis=0) for step in np.split(at_end - at_start, np.cumsum(sizes)[:-1])]
    curve = np.cumsum([np.zeros(at_end.shape[1]), *changes], axis=0)
    nearest = np.searchsorted((grid[:-1] + grid[1:]) / 2, values)
    return _center_curve(adapter, curve, pd.Index(grid, name=name), np.bincount(nearest, minlength=len(grid)))


def _compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Return observed values, spaced half by rank and half by value to resolve the bulk and a long tail."""
    distinct, counts = np.unique(values, return_counts=True)
    positions = np.cumsum(counts) / len(values) + (distinct - distinct[0]) / np.ptp(distinct)
    edge_indices = np.searchsorted(
        positions, np.linspace(positions[0], positions[-1], RESPONSE_CURVE_CONFIG.bin_count + 1)
    )
    gap_start_indices = np.flatnonzero(
        np.diff(distinct) > 2 * np.ptp(distinct) / RESPONSE_CURVE_CONFIG.bin_count
    )
    return distinct[np.union1d(edge_indices, gap_start_indices)]


def _compute_categorical_curve(
    adapter: ModelAdapter, frame: pd.DataFrame, name: Any, counts: pd.Series
) -> ResponseCurve:
    """Categories are unordered, so one sample of rows is predicted with each category in turn."""
    sample = frame.iloc[sample_row_indices(len(frame), RESPONSE_CURVE_CONFIG.rows_per_category)]
    columns = (pd.array([category] * len(sample), frame[name].dtype) for category in counts.index)
    means = [adapter.predict(replace_column(sample, name, column)).mean(axis=0) for column in columns]
    return _center_curve(
        adapter, np.array(means), pd.Index(counts.index, object, name=name), counts.to_numpy()
    )


def _center_curve(
    adapter: ModelAdapter, curve: np.ndarray, values: pd.Index, row_counts: np.ndarray
) -> ResponseCurve:
    effects = curve - np.average(curve, axis=0, weights=row_counts)
    return ResponseCurve(pd.DataFrame(effects, values, adapter.get_output_names(curve.shape[1])), row_counts)
