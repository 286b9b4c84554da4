"""Report sections that place the held-out rows in time: by their dates, their groups or their order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from elmx.analysis.frames import ModelAdapter
from elmx.plots.time_series import plot_time_series
from elmx.preprocessing import DatetimeEncoder
from elmx.preprocessing.datetime_parsing import convert_to_timestamps
from elmx.preprocessing.notes import format_list
from elmx.report.page import Caption, Section
from elmx.report.report_data import COVERAGE, EvaluatedRows, ReportData, evaluate_rows, predict_bounds
from elmx.table_model.dependence import is_time_series
from elmx.table_model.estimator_columns import get_encoder

_MAX_LISTED_GROUPS = 30
_ROW_AXIS_LABEL = "Row"
_PLOTTED_YEARS = (1000, 2999)  # beyond these, a date is a placeholder such as 9999-12-31


def describe_held_out_rows(data: ReportData) -> list[str]:
    """Return sentences that name the held-out groups, and the range of the held-out dates or rows."""
    sentences, times = [], _find_times(data)
    if data.groups is not None:
        labels = format_list(list(data.groups.unique()), limit=_MAX_LISTED_GROUPS)
        column = "" if data.groups.name is None else f" of “{data.groups.name}”"
        sentences.append(f"Held-out groups{column}: {labels}.")
    if times is not None and (data.groups is None or isinstance(times, pd.DatetimeIndex)):
        verb = "are drawn from" if data.split == "random" else "span"
        sentences.append(f"The held-out rows {verb} {_describe_range(times)}.")
    return sentences


def build_timeline_sections(data: ReportData) -> Iterator[Section]:
    """Yield a plot of the held-out rows if they have an order, and one of an additional split by time."""
    if (times := _find_times(data)) is not None:
        caption = " ".join(describe_held_out_rows(data))
        axis_name = "over time" if isinstance(times, pd.DatetimeIndex) or data.split == "time" else "by row"
        yield _build_section(
            f"Observed and predicted {axis_name}", caption, times, data.held_out, data.bounds, data.groups
        )
    if (validation := getattr(data.structured_scores, "validation", None)) is not None:
        adapter = ModelAdapter(validation.estimator, validation.held_out[0])
        rows = evaluate_rows(adapter, *validation.held_out)
        dates = _find_dates(adapter, rows.X)
        times = _get_row_numbers(rows.X.index) if dates is None else dates
        caption = f"A second model, fitted without the latest rows. They span {_describe_range(times)}."
        yield _build_section(
            "Observed and predicted on later rows", caption, times, rows, predict_bounds(adapter, rows)
        )


def _build_section(
    heading: str,
    caption: str,
    times: pd.Index,
    rows: EvaluatedRows,
    bounds: tuple[np.ndarray, np.ndarray] | None,
    groups: pd.Series | None = None,
) -> Section:
    figure = plot_time_series(times, rows.actual, rows.predicted, bounds, f"{COVERAGE:.0%} interval", groups)
    return Section(heading, [Caption(caption), figure])


def _find_times(data: ReportData) -> pd.Index | None:
    """Return the date or the row number of each held-out row, or None if the rows have no order."""
    X = data.held_out.X
    if (dates := _find_dates(data.adapter, X)) is not None:
        return dates
    if not _is_ordered(data):
        return None
    if (
        data.groups is not None
        and not (codes := pd.Index(data.groups.factorize()[0])).is_monotonic_increasing
    ):
        # In a table sorted by site, say, the rows of one year are not consecutive.
        ranks = pd.Series(codes).rank(method="first").astype(int)
        return pd.Index(ranks, name="Held-out row, by group")
    if X.index.dtype.kind in "iu" and X.index.is_unique and not X.index.isin(data.training.X.index).any():
        return _get_row_numbers(X.index)
    return _get_row_numbers(pd.RangeIndex(len(X)) + data.training_row_count)


def _is_ordered(data: ReportData) -> bool:
    if "time" in (data.split, data.structured_scores and data.structured_scores.split):
        return True
    is_classification = data.adapter.classes is not None
    return data.split != "random" and is_time_series(
        data.held_out.X, data.held_out.targets, is_classification
    )


def _get_row_numbers(index: pd.Index) -> pd.Index:
    """An unnamed index counts rows from 0. A named one, such as "year", is used unchanged."""
    return (index + 1).rename(_ROW_AXIS_LABEL) if index.name is None else index


def _find_dates(adapter: ModelAdapter, X: pd.DataFrame) -> pd.DatetimeIndex | None:
    """Return the most nearly sorted of the index and the inputs that hold at least two distinct dates."""
    candidates = [
        _convert_to_dates(convert_to_timestamps(column, encoder.day_first, encoder.time_zone), name)
        for (name, column), encoder in zip(X.items(), get_encoder(adapter.model).column_encoders, strict=True)
        if isinstance(encoder, DatetimeEncoder)
    ]
    if isinstance(X.index, pd.DatetimeIndex | pd.PeriodIndex):
        timestamps = convert_to_timestamps(X.index.to_series(), None, None)
        candidates.insert(0, _convert_to_dates(timestamps, X.index.name or "Date"))
    return max(
        (dates for dates in candidates if dates.nunique() > 1), key=_compute_monotonicity, default=None
    )


def _convert_to_dates(timestamps: np.ndarray, name: object) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(np.round(1e6 * timestamps).astype("datetime64[us]"), name=name)
    return dates.where(pd.Series(dates.year).between(*_PLOTTED_YEARS))


def _compute_monotonicity(dates: pd.DatetimeIndex) -> float:
    """Return 1 for dates that are sorted in either direction, and about 0 for shuffled ones."""
    signs = np.sign(np.diff(dates.dropna().to_numpy()).astype(float))
    return float(abs(signs.sum()) / np.abs(signs).sum())


def _describe_range(times: pd.Index) -> str:
    if isinstance(times, pd.DatetimeIndex):
        # pandas omits the time of day if both dates are at midnight.
        return " to ".join(pd.DatetimeIndex([times.min(), times.max()]).astype(str))
    if times.name == _ROW_AXIS_LABEL:
        return f"rows {times.min():,} to {times.max():,}"
    return f"“{times.name}” {times.min()} to {times.max()}"
