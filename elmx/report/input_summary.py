"""Report sections on the ranges and correlations of the inputs."""

import numpy as np
import pandas as pd

from elmx import plots
from elmx.preprocessing.datetime_parsing import parse_dates_by_order
from elmx.report.page import Caption, CollapsibleTable, Section, format_count, format_number
from elmx.report.report_data import REPORT_CONFIG, ReportData


def build_ranges_section(data: ReportData) -> Section:
    training, held_out = data.training.X, data.held_out.X
    rows = [
        _summarize_column(training.iloc[:, index], held_out.iloc[:, index])
        for index in range(training.shape[1])
    ]
    table = pd.DataFrame(rows, pd.Index(training.columns, name="input"))
    text = (
        f"From {format_count(len(training), 'training row')}. Beyond these ranges the model has seen nothing."
    )
    if data.novelty is not None:
        text += (
            " Ordinary values can also come in a new combination. Counting those, "
            f"{np.mean(data.novelty > 1):.1%} of the held-out rows are unlike the training rows."
        )
    block = (
        table
        if len(table) <= REPORT_CONFIG.max_expanded_inputs
        else CollapsibleTable(f"All {len(table):,} inputs", table)
    )
    return Section("Ranges of the inputs", [block, Caption(text)])


def _summarize_column(training: pd.Series, held_out: pd.Series) -> dict[str, str]:
    training_values, held_out_values = _parse_date_columns(training.dropna(), held_out.dropna())
    if training_values.empty:
        value_range, central_value, outside_count = "–", "–", len(held_out_values)
    elif (kind := training_values.dtype.kind) in "fiuM":
        format_value = (lambda date: f"{date:%Y-%m-%d}") if kind == "M" else format_number
        value_range, central_value = (
            f"{format_value(training_values.min())} to {format_value(training_values.max())}",
            format_value(training_values.median()),
        )
        outside_count = (~held_out_values.between(training_values.min(), training_values.max())).sum()
    else:
        value_range, central_value = (
            format_count(training_values.nunique(), "value"),
            str(training_values.value_counts().idxmax()),
        )
        outside_count = (~held_out_values.isin(training_values)).sum()
    return {
        "Range": value_range,
        "Typical": central_value,
        "Empty": f"{training.isna().mean():.1%}",
        "Held-out rows outside": f"{outside_count / len(held_out):.1%}",
    }


def _parse_date_columns(
    training_values: pd.Series, held_out_values: pd.Series
) -> tuple[pd.Series, pd.Series]:
    """Return both columns as dates if all their values parse as dates, and otherwise unchanged."""
    if training_values.dtype.kind == "O" and (
        orders := parse_dates_by_order([*training_values, *held_out_values])
    ):
        times = pd.Series(pd.to_datetime(next(iter(orders.values())), unit="s"))
        return times[: len(training_values)], times[len(training_values) :]
    return training_values, held_out_values


def build_correlations_section(data: ReportData) -> Section:
    heading, training = "Input–output correlations", data.training
    if data.correlations.empty:
        return Section(heading, [])
    caption = (
        f"Pearson's r on {format_count(len(training.X), 'training row')}. It sees only straight lines, so "
        "an input near zero may still matter. A grey cell means that a column is constant."
    )
    return Section(heading, [Caption(caption), plots.correlations(training.X, training.actual)])
