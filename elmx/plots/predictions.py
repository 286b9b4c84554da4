"""Plots of predictions against actual values."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from elmx.analysis.frames import OptionalNames, sample_row_indices, to_float_frame
from elmx.backends import to_host
from elmx.metrics import score_table
from elmx.plots.figures import (
    BLUE,
    GRAY,
    ORANGE,
    PLOT_CONFIG,
    add_truncation_note,
    create_figure,
    create_panel_grid,
    draw_heatmap,
    format_label,
    get_font_families,
)


def predicted_against_actual(actual: Any, predicted: Any, names: OptionalNames = None) -> Figure:
    """Plot predicted against actual values.

    Parameters
    ----------
    actual, predicted : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets and their predictions.
    names : list of str, optional
        The names of the outputs. By default the columns of `actual`, or y1, y2, …

    Returns
    -------
    Figure
        A scatter plot per output, with its R². Exact predictions lie on the diagonal.

    Examples
    --------
    >>> predicted_against_actual([1, 2, 3], [1, 2, 4], ["load"]).axes[0].get_title()
    'load'
    """
    actual, predicted = _validate_pair(actual, predicted, names)
    shown = sample_row_indices(len(actual), PLOT_CONFIG.max_scatter_points)
    figure, panels = create_panel_grid(actual.columns)
    for axes, y_true, y_pred in zip(panels, actual.to_numpy().T, predicted.T, strict=False):
        axes.scatter(y_true[shown], y_pred[shown], s=12, c=BLUE, alpha=0.5, linewidths=0, rasterized=True)
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        limits = min(left, bottom), max(right, top)
        axes.plot(limits, limits, color=GRAY, linewidth=0.8)
        axes.set(xlim=limits, ylim=limits, box_aspect=1, xlabel="Actual", ylabel="Predicted")
        axes.locator_params(nbins=4, min_n_ticks=3)
        if np.isfinite(r2 := score_table(y_true, y_pred)["r2"].item()):
            axes.text(0.04, 0.96, f"R² {r2:.3f}", transform=axes.transAxes, va="top")
    return add_truncation_note(figure, outputs=(len(panels), actual.shape[1]), rows=(len(shown), len(actual)))


def error_per_sample(actual: Any, predicted: Any, names: OptionalNames = None) -> Figure:
    """Plot actual values, predictions and errors in row order.

    Parameters
    ----------
    actual, predicted : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets and their predictions.
    names : list of str, optional
        The names of the outputs. By default the columns of `actual`, or y1, y2, …

    Returns
    -------
    Figure
        Two panels per output: the values, and predicted − actual.

    Examples
    --------
    >>> len(error_per_sample([1, 2, 3], [1, 2, 4]).axes)
    2
    """
    actual, predicted = _validate_pair(actual, predicted, names)
    shown = sample_row_indices(len(actual), PLOT_CONFIG.max_series_points)
    outputs = actual.columns[: PLOT_CONFIG.max_panels]
    figure = create_figure(PLOT_CONFIG.figure_width, 0.8 + 1.7 * len(outputs))
    grid = figure.subplots(len(outputs), 2, squeeze=False, width_ratios=(3, 2))
    for (value_axes, error_axes), name, y_true, y_pred in zip(
        grid, outputs, actual.to_numpy()[shown].T, predicted[shown].T, strict=False
    ):
        value_axes.plot(shown + 1, y_true, ".-", color=GRAY, linewidth=0.6, markersize=3, label="Actual")
        value_axes.plot(shown + 1, y_pred, ".", color=BLUE, markersize=4, label="Predicted")
        value_axes.set_title(format_label(name), fontsize="medium", fontfamily=get_font_families())
        error_axes.axhline(0, color=GRAY, linewidth=0.8)
        error_axes.plot(shown + 1, y_pred - y_true, ".", color=ORANGE, markersize=4)
        error_axes.set_title("Predicted − actual", fontsize="medium")
    for axes in grid.flat:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in grid[-1]:
        axes.set_xlabel("Sample")
    figure.legend(handles=list(grid[0, 0].lines), loc="outside lower center", ncols=2, frameon=False)
    return add_truncation_note(
        figure, outputs=(len(outputs), actual.shape[1]), rows=(len(shown), len(actual))
    )


def confusion(actual: Any, predicted: Any) -> Figure:
    """Plot a classifier's confusion matrix.

    Parameters
    ----------
    actual, predicted : array of shape (n_rows,)
        The true and the predicted labels.

    Returns
    -------
    Figure
        A heatmap of row counts, with a row per actual label and a column per predicted label.

    Examples
    --------
    >>> confusion(["a", "a", "b"], ["a", "b", "b"]).axes[0].images[0].get_array().tolist()
    [[1, 1], [0, 1]]
    """
    actual, predicted = np.ravel(to_host(actual)), np.ravel(to_host(predicted))
    classes, counts = np.unique(np.concatenate([actual, predicted]), return_counts=True)
    shown = classes[np.sort(np.argsort(-counts, kind="stable")[: PLOT_CONFIG.max_labels])]
    table = pd.crosstab(actual, predicted).reindex(index=shown, columns=shown, fill_value=0).to_numpy()
    side = min(PLOT_CONFIG.figure_width, 3.5 + 0.35 * len(shown))
    figure = create_figure(side, side - 1)
    axes = figure.subplots()
    figure.colorbar(draw_heatmap(axes, table, shown, shown, "Blues", Normalize(0), "{:,}"), label="Rows")
    axes.set(xlabel="Predicted", ylabel="Actual")
    return add_truncation_note(figure, classes=(len(shown), len(classes)))


def _validate_pair(actual: Any, predicted: Any, names: OptionalNames) -> tuple[pd.DataFrame, np.ndarray]:
    actual, predicted = to_float_frame(actual, names, "y"), to_float_frame(predicted, None, "y").to_numpy()
    if actual.shape != predicted.shape:
        raise ValueError(f"actual has shape {actual.shape}, but predicted has shape {predicted.shape}.")
    return actual, predicted
