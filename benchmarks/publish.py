"""Write stored results into the docs, between `<!-- table: NAME -->` and `<!-- end -->`."""

import json
import re
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import pandas as pd

from benchmarks import charts, layouts, score_tables

_TABLE_MARKER = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_LAYOUTS = {
    "ceilings": partial(layouts.build_list_table, "Operation", time_heading=None),
    "fit": layouts.build_timing_table,
    "shapes": layouts.build_comparison_table,
    "jax": partial(layouts.build_comparison_table, shows_first_run=True),
    "fused": layouts.build_comparison_table,
    "features": layouts.build_comparison_table,
    "defaults": partial(layouts.build_grid_table, "Model", shows_first_run=True),
    "bp": partial(layouts.build_grid_table, "Model"),
    "smooth": layouts.build_comparison_table,
    "claims": partial(layouts.build_list_table, "Claim"),
    "results": partial(layouts.build_list_table, "Table", time_heading="One fit"),
    "river": partial(layouts.build_grid_table, "Model", shows_time=False),
    "regression": partial(score_tables.build_score_table, ["R²"]),
    "outputs": partial(score_tables.build_score_table, ["R²"]),
    "classification": partial(score_tables.build_score_table, ["accuracy", "log loss"]),
    "scaling": score_tables.build_scaling_table,
    "images": partial(layouts.build_grid_table, "Data"),
    "shifted": score_tables.build_shift_table,
    "shifted-classes": score_tables.build_class_shift_table,
    "intervals": score_tables.build_interval_table,
    "interactions": partial(layouts.build_grid_table, "Target"),
    "pruning": partial(layouts.build_list_table, "Test R²", time_heading=None),
    "automatic": partial(layouts.build_list_table, "Rows × inputs"),
    "surrogates": partial(layouts.build_grid_table, "Function, runs × inputs"),
    "large": layouts.build_comparison_table,
    "memory": partial(layouts.build_list_table, "Job"),
    "command-line": layouts.build_comparison_table,
    "first-calls": partial(layouts.build_grid_table, "Call"),
    "first-fits": partial(layouts.build_grid_table, "Rows × nodes", shows_time=False),
    "layer-search": layouts.build_comparison_table,
    "gpu-layers": partial(layouts.build_comparison_table, shows_first_run=True),
    "gpu-ceilings": partial(layouts.build_list_table, "Operation", time_heading=None),
    "gpu-fit": partial(layouts.build_comparison_table, shows_first_run=True),
    "gpu-models": partial(layouts.build_grid_table, "Model"),
    "gpu-features": partial(layouts.build_comparison_table, shows_first_run=True),
}
_RECORD_LAYOUTS = {
    **dict.fromkeys(["scaling", "regression", "outputs", "classification"], score_tables.list_fits),
    **dict.fromkeys(["shifted", "shifted-classes"], score_tables.list_splits),
}
"""Results that the docs summarize, and keep in full as `results/NAME.csv`."""


class Result(NamedTuple):
    job: str
    implementation: str
    seconds: float
    first: float | None
    metrics: dict
    machine: list[str]


def read_results(directory):
    tables = defaultdict(list)
    for file in sorted(directory.glob("*.json"), reverse=True):
        for entry in json.loads(file.read_text(encoding="utf-8"))["benchmarks"]:
            labels = {"first": None, **entry["extra_info"], "seconds": entry["stats"]["min"]}
            tables[labels.pop("table")].append(Result(**labels))
    return tables


def publish_results(directory, root):
    """Tables and charts that have no results stay as they are."""
    tables, texts = read_results(directory), {}
    for name, layout in _LAYOUTS.items():
        if results := tables.get(name):
            machine = dict.fromkeys(part for result in results for part in result.machine)
            texts[name] = f"{_format_markdown(layout(results))}\n\n<sub>{'; '.join(machine)}</sub>\n"
    for page in (root / "docs").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        filled = _TABLE_MARKER.sub(lambda m: m[1] + texts[m[2]] + m[3] if m[2] in texts else m[0], text)
        page.write_text(filled, encoding="utf-8")
    for name, layout in _RECORD_LAYOUTS.items():
        if name in tables:
            path = root / "docs" / "results" / f"{name}.csv"
            pd.DataFrame(layout(tables[name])).to_csv(path, index=False, float_format="%.4g")
    for name, draw in charts.CHARTS.items():
        if name in tables:
            charts.save_figure(draw(tables), root / "docs" / "charts" / f"{name}.svg")


def _format_markdown(rows):
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
