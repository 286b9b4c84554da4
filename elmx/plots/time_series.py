"""Plot observed and predicted values against dates or row numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from elmx.plots.figures import (
    BLUE,
    GRAY,
    ORANGE,
    PLOT_CONFIG,
    add_truncation_note,
    create_figure,
    format_label,
    get_font_families,
)

_BAND_COLOR = "#c6dbef"


@dataclass(frozen=True)
class TimeSeriesPlotConfig:
    min_gap_ratio: float = 3.0
    """A line breaks at a step longer than this multiple of the 90th percentile of the steps."""
    max_repeated_fraction: float = 0.2
    """If more rows repeat a time, they belong to parallel series, and no line joins them."""
    max_resolved_rows: int = 1000
    """A longer series is rasterized, and gets a second panel around its maximum."""
    detail_rows: int = 150
    max_group_labels: int = 12
    max_band_overshoot: float = 0.5
    """The axis cuts off the band at this fraction of the values' range beyond them."""


TIME_SERIES_CONFIG = TimeSeriesPlotConfig()


def plot_time_series(
    times: pd.Index,
    actual: pd.DataFrame,
    predicted: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
    band_label: str = "Interval",
    groups: Any = None,
) -> Figure:
    """Plot each output's observed and predicted values against time.

    Parameters
    ----------
    times : Index of shape (n_rows,)
        Dates or numbers, in any order. Its name labels the axis. Rows with a missing time are omitted.
    actual : DataFrame of shape (n_rows, n_outputs)
    predicted : ndarray of shape (n_rows, n_outputs)
    bounds : pair of ndarrays of shape (n_rows, n_outputs), optional
        The lower and upper edges of a band.
    band_label : str, default="Interval"
        The band's entry in the legend.
    groups : array of shape (n_rows,), optional
        A label for each row. If the groups follow one another in time, each is delimited and labeled.

    Returns
    -------
    Figure
        A row of panels per output.
    """
    config = TIME_SERIES_CONFIG
    order = np.argsort(times.to_numpy(), kind="stable")[: times.notna().sum()]  # NaN and NaT sort last
    x = times.to_numpy()[order]
    series = np.stack([actual.to_numpy(), predicted, *(bounds or ())])[:, order]
    group_starts = {} if groups is None else _find_group_starts(np.asarray(groups)[order])
    starts_segment = _find_segment_starts(x)

    outputs, is_long = actual.columns[: PLOT_CONFIG.max_panels], len(x) > config.max_resolved_rows
    figure = create_figure(PLOT_CONFIG.figure_width, 1 + 2.2 * len(outputs))
    grid = figure.subplots(len(outputs), 1 + is_long, squeeze=False, width_ratios=(5, 2)[: 1 + is_long])
    for panels, name, values in zip(grid, outputs, np.moveaxis(series, 2, 0), strict=False):
        _draw_series(panels[0], x, values, starts_segment)
        _format_time_axis(panels[0], times, max_ticks=8)
        _draw_groups(panels[0], x, group_starts)
        panels[0].set_title(format_label(name), fontsize="medium", fontfamily=get_font_families())
        if is_long:
            start = np.clip(values[0].argmax() - config.detail_rows // 2, 0, len(x) - config.detail_rows)
            window = slice(start, start + config.detail_rows)
            _draw_series(panels[1], x[window], values[:, window], starts_segment[window])
            _format_time_axis(panels[1], times, max_ticks=4)
            panels[1].set_title("Around the observed maximum", fontsize="small")
    grid[-1, 0].set_xlabel(format_label(times.name), fontfamily=get_font_families())
    handles = [
        Line2D([], [], color=ORANGE, marker=".", label="Observed"),
        Line2D([], [], color=BLUE, marker=".", label="Predicted"),
        *([Patch(color=_BAND_COLOR, label=band_label)] if bounds else []),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return add_truncation_note(figure, outputs=(len(outputs), actual.shape[1]), rows=(len(x), len(times)))


def _find_segment_starts(x: np.ndarray) -> np.ndarray:
    """Return a mask of the sorted times that no line joins to the previous one."""
    steps = np.diff(x).astype(float)
    if not len(steps) or np.mean(steps == 0) > TIME_SERIES_CONFIG.max_repeated_fraction:
        return np.ones(len(x), bool)
    max_step = TIME_SERIES_CONFIG.min_gap_ratio * np.quantile(steps[steps > 0], 0.9, method="lower")
    return np.append(True, steps > max_step)


def _find_group_starts(labels: np.ndarray) -> dict[int, Any]:
    """Map each group's first index to its label. Return nothing for interleaved or too many groups."""
    codes, distinct_labels = pd.factorize(labels, use_na_sentinel=False)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(starts) > min(len(distinct_labels), TIME_SERIES_CONFIG.max_group_labels):
        return {}
    return dict(zip(starts.tolist(), distinct_labels, strict=True))


def _draw_series(axes: Axes, x: np.ndarray, values: np.ndarray, starts_segment: np.ndarray) -> None:
    """Draw the rows of `values`: observed, predicted, and optionally the lower and the upper bound."""
    is_long = len(x) > TIME_SERIES_CONFIG.max_resolved_rows
    is_isolated = starts_segment & np.append(starts_segment[1:], True)
    breaks = np.flatnonzero(starts_segment[1:]) + 1
    x, is_isolated = np.insert(x, breaks, x[breaks]), np.insert(is_isolated, breaks, False)
    observed, predicted, *bounds = np.insert(values, breaks, np.nan, axis=1)
    if bounds:
        lower, upper = bounds
        style: dict[str, Any] = {"color": _BAND_COLOR, "rasterized": is_long, "zorder": 1}
        axes.fill_between(x, lower, upper, where=~is_isolated, linewidth=0.5, **style)
        axes.vlines(x[is_isolated], lower[is_isolated], upper[is_isolated], linewidth=2, **style)
    for y, color in ((observed, ORANGE), (predicted, BLUE)):
        axes.plot(
            x,
            y,
            ".-",
            color=color,
            linewidth=0.4 if is_long else 0.9,
            markersize=1.5 if is_long else 3,
            markevery=is_isolated if is_long else None,
            alpha=0.7 if is_long else 1,
            rasterized=is_long,
        )
    axes.margins(x=0.01)
    minimum, maximum = values[:2].min(), values[:2].max()
    if overshoot := TIME_SERIES_CONFIG.max_band_overshoot * (maximum - minimum):
        axes.set_ylim(*np.clip(axes.get_ylim(), minimum - overshoot, maximum + overshoot))


def _format_time_axis(axes: Axes, times: pd.Index, max_ticks: int) -> None:
    if isinstance(times, pd.DatetimeIndex):
        locator = AutoDateLocator(minticks=2, maxticks=max_ticks + 2)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(max_ticks - 1, integer=True))
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    axes.tick_params(labelsize="small")
    axes.xaxis.get_offset_text().set_fontsize("small")


def _draw_groups(axes: Axes, x: np.ndarray, group_starts: dict[int, Any]) -> None:
    if not group_starts:
        return
    starts = list(group_starts)
    first_times, last_times = x[starts], x[[*(start - 1 for start in starts[1:]), -1]]
    for time in first_times[1:]:
        axes.axvline(time, color=GRAY, linewidth=0.6, linestyle=":")
    labels = [format_label(label) for label in group_starts.values()]
    label_axis = axes.secondary_xaxis("top")
    label_axis.set_xticks(
        axes.convert_xunits(first_times + (last_times - first_times) / 2),
        labels,
        fontsize="small",
        fontfamily=get_font_families(),
        rotation=90 if len(labels) * max(map(len, labels)) > 70 else 0,
    )
    label_axis.tick_params(length=0)
