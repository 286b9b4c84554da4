"""Console output. Names and values come from users' files, so Rich markup is disabled."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from elmx.metrics import MetricSelection


def print_problem(severity: str, problem: object) -> None:
    """Print an error or a warning to stderr."""
    if isinstance(problem, OSError) and problem.strerror and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}."
    elif isinstance(problem, MemoryError) and not problem.args:
        problem = "There is not enough memory."
    print(f"{severity}: {problem}", file=sys.stderr)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_column_count: int) -> None:
    """Print a table. Columns after the first `text_column_count` are numeric and right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(name, justify="left" if position < text_column_count else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 10_000  # do not wrap output to a file or a pipe
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_scores(scores: "pd.DataFrame", measures: "MetricSelection" = None) -> None:
    """Print a table of scores, with a column for each level of its index."""
    from elmx.metrics import METRICS, Metric, select_metrics

    metrics = METRICS | {"coverage": Metric("Coverage", ".1%"), "mean_width": Metric("Mean width", ".4g")}
    cells = scores.index.to_frame(index=False).rename(columns=str.capitalize)
    for name, values in select_metrics(scores, measures).items():
        if name in metrics:
            cells[metrics[name].title] = [metrics[name].format_value(value) for value in values]
    print_table(list(cells), cells.to_numpy().tolist(), text_column_count=scores.index.nlevels)


def scores_to_json(scores: "pd.DataFrame") -> dict[str, dict[str, float | None]]:
    """Return the scores of each output. JSON has no NaN, so an undefined score is null."""
    return {
        output: {
            name: value if math.isfinite(value) else None for name, value in row.items() if name != "rows"
        }
        for output, row in scores.to_dict("index").items()
    }
