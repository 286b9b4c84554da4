"""The blocks of an HTML page, their rendering, and number formats. All text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Literal, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from elmx._version import __version__
from elmx.metrics import METRICS
from elmx.plots import to_svg
from elmx.preprocessing.notes import format_list


class Caption(NamedTuple):
    """Secondary text in a small font."""

    text: str


class BulletList(NamedTuple):
    items: Sequence[str]


class Diagnostic(NamedTuple):
    severity: Literal["warning", "remark", "fine"]
    heading: str
    text: str


class CollapsibleTable(NamedTuple):
    """A table in a `<details>` element."""

    title: str
    table: pd.DataFrame


type Block = str | Caption | BulletList | CollapsibleTable | list[Diagnostic] | pd.DataFrame | Figure
"""A table holds text, and shows its index as its first column."""


class Section(NamedTuple):
    heading: str
    blocks: Sequence[Block]


def render_page(title: str, summary: str, sections: Iterable[Section], notes: Sequence[str]) -> str:
    template = Template(files("elmx.report").joinpath("page.html").read_text(encoding="utf-8"))
    parts = []
    for heading, blocks in [*sections, Section("Notes", [BulletList(notes)] if notes else [])]:
        if blocks:
            parts += [f"<h2>{escape(heading)}</h2>", *map(_render_block, blocks)]
    return template.substitute(
        title=escape(title), summary=escape(summary), sections="\n".join(parts), version=__version__
    )


def _render_block(block: Block) -> str:
    match block:
        case str():
            return f"<p>{escape(block)}</p>"
        case Caption(text):
            return f"<p class='aside'>{escape(text)}</p>"
        case BulletList(items):
            return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"
        case CollapsibleTable(title, table):
            return (
                f"<details><summary class='aside'>{escape(title)}</summary>{_render_table(table)}</details>"
            )
        case list():
            return f"<ul class='advice'>{''.join(map(_render_diagnostic, block))}</ul>"
        case Figure():
            return f"<figure>{to_svg(block)}</figure>"
    return _render_table(block)


def _render_table(table: pd.DataFrame) -> str:
    def render_row(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    header = render_row("th", [str(table.index.name).capitalize(), *table.columns])
    body = "\n".join(render_row("td", cells) for cells in table.itertuples(name=None))
    return f"<div class='table'><table>{header}\n{body}</table></div>"


def _render_diagnostic(diagnostic: Diagnostic) -> str:
    severity, heading, text = diagnostic
    return f"<li class='{severity}'><strong>{escape(heading)}.</strong> {escape(text)}</li>"


# Text and number formats

SPLIT_DESCRIPTIONS = {
    "random": "random rows",
    "time": "later rows",
    "group": "new groups",
    None: "held-out rows",
}
"""What each kind of split holds out."""


def format_names(names: Iterable[object]) -> str:
    return format_list([f"“{name}”" for name in names], limit=5)


def format_number(value: float) -> str:
    """Format a value in a column's units. Five digits show a year, or a level of 382.15 m, in full."""
    if pd.isna(value):
        return "–"
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.{5 if abs(value) >= 100 else 4}g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_score_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the metric columns of `scores` as strings, under their display titles."""
    metrics = {name: METRICS[name] for name in scores if name in METRICS}
    return pd.DataFrame(
        {metric.title: scores[name].map(metric.format_short) for name, metric in metrics.items()}
    )
