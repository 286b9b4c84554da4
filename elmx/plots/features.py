"""Plots of the relation between inputs and outputs: correlations, importances and response curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from elmx.analysis.correlations import correlation_table
from elmx.analysis.response_curves import ResponseCurve
from elmx.plots.figures import (
    BLUE,
    GRAY,
    ORANGE,
    PLOT_CONFIG,
    add_truncation_note,
    compute_grid_shape,
    create_bar_panels,
    create_figure,
    draw_heatmap,
    format_label,
    get_font_families,
    get_rotation_properties,
)


def correlations(X: Any, Y: Any) -> Figure:
    """Plot Pearson's r of each numeric input with each output.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_inputs)
        Of more than 40 inputs, the most correlated are shown.
    Y : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets.

    Returns
    -------
    Figure
        A heatmap of inputs by outputs.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> correlations(X, y).axes[0].images[0].get_array().shape
    (6, 1)
    """
    if (table := correlation_table(X, Y)).empty:
        raise ValueError(f"X must have a numeric column to correlate; got shape {np.shape(X)} with none.")
    strongest = np.argsort(-table.abs().max(axis=1).fillna(-1).to_numpy(), kind="stable")
    shown = table.iloc[np.sort(strongest[: PLOT_CONFIG.max_labels]), : PLOT_CONFIG.max_panels]
    figure = create_figure(min(PLOT_CONFIG.figure_width, 4.5 + 0.8 * shown.shape[1]), 2.2 + 0.27 * len(shown))
    axes = figure.subplots()
    image = draw_heatmap(
        axes, shown.to_numpy(), shown.index, shown.columns, "RdBu_r", Normalize(-1, 1), "{:.2f}"
    )
    figure.colorbar(image, label="Correlation, r")
    return add_truncation_note(
        figure, inputs=(len(shown), len(table)), outputs=(shown.shape[1], table.shape[1])
    )


_LIGHT_BLUE = "#b9cde3"


def importances(table: pd.DataFrame) -> Figure:
    """Plot permutation importances with their confidence intervals.

    Parameters
    ----------
    table : DataFrame
        The result of `elmx.importances`.

    Returns
    -------
    Figure
        A panel per output. A bar is pale if its interval includes zero.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.ELMRegressor(10, random_state=0).fit(X, y)
    >>> importances(elmx.importances(model, X, y)).axes[0].get_title()
    'concentration'
    """
    outputs, inputs = table.index.unique("output"), table.index.unique("input")
    bar_count = min(PLOT_CONFIG.max_bars, len(inputs))
    figure, panels = create_bar_panels(outputs, bar_count)
    for axes, output in zip(panels, outputs, strict=False):
        top = table.xs(output).head(bar_count).fillna(0)
        colors = np.where(top["importance"] > top["error"], BLUE, _LIGHT_BLUE)
        axes.barh(np.arange(bar_count), top["importance"], xerr=top["error"], color=colors, capsize=2)
        axes.axvline(0, color=GRAY, linewidth=0.8)
        axes.set_yticks(np.arange(bar_count), map(format_label, top.index), fontfamily=get_font_families())
        axes.set_xlabel("Fall in R² when the input is shuffled")
    return add_truncation_note(figure, outputs=(len(panels), len(outputs)), inputs=(bar_count, len(inputs)))


def response_curves(responses: Mapping[Any, ResponseCurve], output: Any = None) -> Figure:
    """Plot the response curves of one output.

    Parameters
    ----------
    responses : dict
        The result of `elmx.response_curves`.
    output : str, optional
        The output to plot. By default the last.

    Returns
    -------
    Figure
        A panel per input. The curve is dashed where there is no data, and a rug shows the row density.

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.ELMRegressor(10, random_state=0).fit(X, y)
    >>> response_curves(elmx.response_curves(model, X, ["depth"])).axes[0].get_xlabel()
    'depth'
    """
    if not responses:
        raise ValueError(f"responses must contain at least one curve; got {responses!r}.")
    outputs = next(iter(responses.values())).effects.columns
    if (output := outputs[-1] if output is None else output) not in outputs:
        raise ValueError(f"output must be one of {', '.join(map(str, outputs))}; got {output!r}.")
    names = list(responses)[: PLOT_CONFIG.max_curves]
    row_count, column_count = compute_grid_shape(len(names))
    figure = create_figure(min(PLOT_CONFIG.figure_width, 5 * column_count), 0.3 + 2.4 * row_count)
    for index, name in enumerate(names):
        axes = figure.add_subplot(
            row_count, column_count, index + 1, sharey=figure.axes[0] if index else None
        )
        effects, row_counts = responses[name]
        if effects.index.dtype.kind == "f":
            _draw_curve(axes, effects[output], row_counts)
        else:
            _draw_categories(axes, effects[output])
        axes.axhline(0, color=GRAY, linewidth=0.5)
        axes.set_xlabel(format_label(name), fontfamily=get_font_families())
        axes.tick_params(labelleft=index % column_count == 0)
    figure.supylabel(f"Effect on {format_label(output)}", fontsize="medium", fontfamily=get_font_families())
    return add_truncation_note(figure, inputs=(len(names), len(responses)))


def _draw_curve(axes: Axes, curve: pd.Series, row_counts: np.ndarray) -> None:
    first, last = np.flatnonzero(row_counts)[[0, -1]]
    observed = curve.iloc[first : last + 1]
    # Bins are narrow wherever there are rows, so a wide one spans a gap in the data.
    gap_mask = np.diff(observed.index) > PLOT_CONFIG.min_gap_fraction * np.ptp(observed.index)
    for step, is_gap in enumerate(gap_mask):
        axes.plot(observed.iloc[step : step + 2], "--" if is_gap else "-", color=ORANGE if is_gap else BLUE)
    axes.plot(observed, ".", color=BLUE, markersize=5)
    for extrapolated in (curve.iloc[: first + 1], curve.iloc[last:]):
        axes.plot(extrapolated, "--", color=ORANGE)
        axes.axvspan(extrapolated.index[0], extrapolated.index[-1], color="#eeeeee", linewidth=0, zorder=0)
    transform = axes.get_xaxis_transform()
    axes.vlines(
        curve.index,
        0,
        0.12 * np.sqrt(row_counts / row_counts.max()),
        GRAY,
        linewidth=1.5,
        transform=transform,
    )
    axes.set(xlim=curve.index[[0, -1]], ymargin=0.17)
    axes.locator_params(axis="x", nbins=4)


def _draw_categories(axes: Axes, effects: pd.Series) -> None:
    positions = np.arange(len(effects))
    axes.bar(positions, effects, color=BLUE)
    axes.use_sticky_edges = False
    names = [format_label(name) for name in effects.index]
    axes.set_xticks(
        positions,
        names,
        fontfamily=get_font_families(),
        fontsize="small",
        **get_rotation_properties(names, max_characters=24),
    )
