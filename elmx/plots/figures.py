"""Shared plotting code: figures, grids, colors, labels in any script, and SVG output."""

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage


@dataclass(frozen=True)
class PlotConfig:
    figure_width: float = 9.0
    """In inches."""
    max_panels: int = 30
    max_labels: int = 40
    max_label_length: int = 28
    max_scatter_points: int = 5000
    max_series_points: int = 300
    max_bars: int = 12
    max_curves: int = 12
    min_gap_fraction: float = 0.2
    """A response curve is dashed over a bin wider than this fraction of the range."""
    max_linear_ratio: int = 100
    """An RMSE axis is logarithmic if its values span a larger ratio."""


PLOT_CONFIG = PlotConfig()
BLUE, ORANGE, GRAY = "#2166ac", "#d95f02", "#666666"
_CHINESE_FONTS = ("Microsoft YaHei", "SimHei", "PingFang SC", "Heiti TC", "Noto Sans CJK", "WenQuanYi")


def to_svg(figure: Figure) -> str:
    """Render a figure as SVG with text elements, so that a browser draws any script with its own fonts.

    Parameters
    ----------
    figure : Figure
        Any matplotlib figure.

    Returns
    -------
    str
        One `<svg>` element.

    Examples
    --------
    >>> to_svg(Figure()).startswith("<svg")
    True
    """
    document = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.image_inline": True}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(document, format="svg", dpi=150, metadata=metadata)
    text = document.getvalue()
    return text[text.index("<svg") :]


class _NotebookFigure(Figure):
    """Jupyter shows a plain Figure only once pyplot has been used."""

    def _repr_svg_(self) -> str:
        return to_svg(self)


def create_figure(width: float, height: float) -> Figure:
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def compute_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns: at most 3 columns, and 2 × 2 for 4 panels."""
    column_count = 2 if panel_count == 4 else min(3, panel_count)
    return math.ceil(panel_count / column_count), column_count


def create_panel_grid(names: pd.Index) -> tuple[Figure, list[Axes]]:
    """Create a grid with one titled panel per name."""
    names = names[: PLOT_CONFIG.max_panels]
    row_count, column_count = compute_grid_shape(len(names))
    figure = create_figure(
        min(PLOT_CONFIG.figure_width, 4 * column_count), row_count * (2.8 if column_count == 3 else 3.6)
    )
    grid = figure.add_gridspec(row_count, column_count)
    panels = [figure.add_subplot(grid[index]) for index in range(len(names))]
    for axes, name in zip(panels, names, strict=True):
        axes.set_title(
            format_label(name),
            fontsize="medium" if column_count < 3 else "small",
            fontfamily=get_font_families(),
        )
    return figure, panels


def create_bar_panels(names: Sequence[Any], bar_count: int) -> tuple[Figure, list[Axes]]:
    """Create one titled panel per name, in two columns, each sized for `bar_count` horizontal bars."""
    names = names[: PLOT_CONFIG.max_panels]
    column_count = min(2, len(names))
    row_count = math.ceil(len(names) / column_count)
    figure = create_figure(PLOT_CONFIG.figure_width, row_count * (1.1 + 0.27 * bar_count))
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, column_count, index, ylim=(bar_count - 0.4, -0.6))
        axes.set_title(format_label(name), fontsize="medium", fontfamily=get_font_families())
    return figure, figure.axes


def draw_heatmap(
    axes: Axes,
    table: np.ndarray,
    row_labels: Any,
    column_labels: Any,
    colors: str,
    norm: Normalize,
    cell_format: str = "",
) -> AxesImage:
    """Draw a labeled heatmap. If they fit, the values are written with `cell_format`."""
    image = axes.imshow(table, cmap=colors, norm=norm, aspect="auto", interpolation="none")
    axes.set_facecolor("#cccccc")
    labels = [format_label(name) for name in column_labels]
    axes.set_xticks(
        range(len(labels)),
        labels,
        fontfamily=get_font_families(),
        **get_rotation_properties(labels, max_characters=30),
    )
    axes.set_yticks(range(len(row_labels)), map(format_label, row_labels), fontfamily=get_font_families())
    if cell_format and len(labels) <= 12:
        brightness = image.to_rgba(table)[..., :3].mean(axis=-1)
        for row, column in np.argwhere(np.isfinite(table)).tolist():
            text_color = "white" if brightness[row, column] < 0.5 else "black"
            axes.text(
                column,
                row,
                cell_format.format(table[row, column]),
                color=text_color,
                ha="center",
                va="center",
            )
    return image


def get_rotation_properties(labels: list[str], max_characters: int) -> dict[str, Any]:
    """Return text properties that rotate `labels` if they need more than `max_characters`."""
    would_overlap = len(labels) * max(map(len, labels)) > max_characters
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if would_overlap else {}


def add_truncation_note(figure: Figure, **counts: tuple[int, int]) -> Figure:
    """Add a title that states what is omitted. Each of `counts` is (number shown, total)."""
    parts = [f"{shown:,} of {total:,} {kind}" for kind, (shown, total) in counts.items() if shown < total]
    if parts:
        figure.suptitle(f"Showing {' and '.join(parts)}", fontsize="small", color=GRAY)
    return figure


def format_label(name: Any) -> str:
    """Truncate a name, and escape what matplotlib would read as mathtext or a line break."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > PLOT_CONFIG.max_label_length:
        # The end is kept because it distinguishes the categories of one column.
        text = f"{text[: PLOT_CONFIG.max_label_length - 11]}…{text[-10:]}"
    return text.replace("$", r"\$")


@cache
def get_font_families() -> list[str]:
    """Return the default family, then an installed fallback font for Chinese characters."""
    installed = sorted(font_manager.get_font_names())
    return ["sans-serif", *[name for name in installed if name.startswith(_CHINESE_FONTS)][:1]]
