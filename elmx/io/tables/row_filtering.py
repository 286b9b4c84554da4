"""Remove the rows below the header that are not data, from one batch of a sheet or a text file.

`select_data_rows` works on the text, and drops blank rows, comments, footnotes and repeated headers. After
the decimal marks are normalized, `SummaryRowFinder` finds totals, averages and other summary rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elmx.io.tables.header_detection import TableLayout
from elmx.preprocessing import patterns
from elmx.preprocessing.notes import Notes

type NumberedColumns = tuple[dict[str, pa.Array], np.ndarray]
"""Columns by name, and the row number of each of their rows."""

# Blank rows, comments and repeated headers


def select_data_rows(
    columns: Sequence[pa.Array], first_row_number: int, layout: TableLayout, notes: Notes, *, is_last: bool
) -> NumberedColumns:
    """Name the columns, and drop rows that are not data. `is_last` says that the batch ends the file."""
    row_numbers = np.arange(first_row_number, first_row_number + len(columns[0]))
    null_counts = sum(~_match_non_null(column) for column in columns if column.null_count)
    cell_counts = np.full(len(row_numbers), len(columns)) - null_counts
    skip_masks = {
        "Skipped as blank": cell_counts == 0,
        "Skipped as a remark": _find_comment_rows(columns, cell_counts, is_last),
        "Skipped as a repeat of the header": _find_repeated_headers(columns, layout.header),
    }
    for event, mask in skip_masks.items():
        notes.add_rows(event, row_numbers[mask])
    keep_mask = ~np.logical_or.reduce(list(skip_masks.values()))
    for index, column in enumerate(columns):
        if index not in layout.column_names and (has_value := _match_non_null(column) & keep_mask).any():
            raise ValueError(
                f"Row {row_numbers[has_value][0]} has a value in column {index + 1}, which has no name in "
                f"the header: {column[int(has_value.argmax())].as_py()!r}."
            )
    named_columns = {
        name: columns[index] if index < len(columns) else pa.nulls(len(row_numbers), pa.string())
        for index, name in layout.column_names.items()
    }
    return filter_rows(named_columns, row_numbers, keep_mask)


def get_comment_pattern(labels: pa.Array) -> str:
    """If the `labels` of data rows start with # too, as colors and ranks do, a comment needs a space."""
    return r"(?s:#.*\s.*)" if patterns.match_pattern(labels, r"#\w+").any() else "(?s:#.*)"


def _find_comment_rows(columns: Sequence[pa.Array], cell_counts: np.ndarray, is_last: bool) -> np.ndarray:
    """Return a mask of the rows whose only cell is a comment, or a footnote below the table."""
    text = next((column for column in columns if column.null_count < len(column)), columns[0])
    if cell_counts.max(initial=0) < 2 or not pa.types.is_string(text.type) or not (cell_counts == 1).any():
        return np.zeros(len(cell_counts), dtype=bool)
    is_value = patterns.match_pattern(text, f"{patterns.ANY_NUMBER}|{patterns.DATE_OR_DURATION}")
    is_single_word = (cell_counts == 1) & ~is_value & ~patterns.match_missing(text)
    is_comment = is_single_word & patterns.match_pattern(
        text, get_comment_pattern(text.filter(cell_counts > 1))
    )
    if is_last:
        is_trailing = _find_trailing_run(is_single_word | (cell_counts == 0))
        # A data row whose other cells are empty adjoins the table, and resembles the labels above it.
        labels = text.filter(~is_trailing & ~is_value & ~is_comment).drop_null()
        max_spaces = pc.max(pc.count_substring(labels, " ")).as_py() if len(labels) else -1
        is_label = pc.count_substring(text, " ").fill_null(0).to_numpy() <= max_spaces
        is_label &= ~np.logical_or.accumulate(is_trailing & (cell_counts == 0))
        is_label &= ~patterns.match_pattern(text, r"[*(].*|.*: .*")
        is_category = pc.is_in(text, labels).to_numpy(zero_copy_only=False)
        is_comment |= is_single_word & is_trailing & ~is_label & ~is_category
    return is_comment


def _find_repeated_headers(columns: Sequence[pa.Array], header: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows that equal `header`, as in concatenated files."""
    named_columns = [(column, name) for column, name in zip(columns, header, strict=False) if name]
    mask = np.full(len(columns[0]), len(named_columns) > 1)
    for column, name in named_columns:
        if not mask.any() or not pa.types.is_string(column.type):
            return np.zeros_like(mask)
        mask &= pc.equal(column, name).fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def filter_rows(
    columns: Mapping[str, pa.Array], row_numbers: np.ndarray, mask: np.ndarray
) -> NumberedColumns:
    if mask.all():
        return dict(columns), row_numbers
    return {name: column.filter(mask) for name, column in columns.items()}, row_numbers[mask]


def _match_non_null(column: pa.Array) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)


def _find_trailing_run(mask: np.ndarray) -> np.ndarray:
    """Return `mask` with only its final run of true values."""
    return np.logical_and.accumulate(mask[::-1])[::-1]


# Summary rows

_SUM_WORDS = "(?:grand |sub-?)?totals?|sum|summe|gesamt|итого|всего|合计|总计|小计|合計"
_MEAN_WORDS = "average|avg|mean|mittelwert|moyenne|promedio|平均值?"
_WORDS_BY_STATISTIC = {
    "sum": f"(?:.{{0,40}} )?(?:{_SUM_WORDS})|overall|all",
    "mean": f"(?:.{{0,40}} )?(?:{_MEAN_WORDS}|total|gesamt)|overall|all",
    "median": "median",
    "min": "min(?:imum)?|最小值",
    "max": "max(?:imum)?|最大值",
    "std": r"std|st\.? ?dev|sd|standard deviation|标准差",
    "var": "variance",
    "count": "count",
}
_LABEL_BY_STATISTIC = {
    statistic: f"(?i:(?:{words})(?:[ :.(].{{0,40}})?)" for statistic, words in _WORDS_BY_STATISTIC.items()
}
"""The label pattern of each statistic, by its name in pandas."""
_ANY_LABEL = "|".join(_LABEL_BY_STATISTIC.values())


@dataclass(frozen=True)
class SummaryRowConfig:
    leading_label_columns: int = 3
    """A summary's label is near an edge, so only these columns and the last are searched."""
    max_trailing_rows: int = 6
    """An unlabelled row of sums may be followed by a few other statistics."""
    min_data_rows: int = 5
    """Fewer rows could match a sum, or all look like dates, by chance."""
    std_tolerance: float = 0.05
    """The largest rounding error of a written summary, in standard deviations of its column."""
    relative_tolerance: float = 1e-4
    """A summary may also keep only a few significant digits."""
    min_sum_ratio: float = 2.5
    """No data row matches a sum that is this many times the largest value."""


SUMMARY_ROW_CONFIG = SummaryRowConfig()


class SummaryRowFinder:
    """Finds the summary rows in the batches of one file.

    "Average" and "max" may also be categories, so a label is not enough: it must be in a column of dates, or
    the row's numbers must match the statistic that it names.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._earlier_totals: np.ndarray | None = None
        """The count and the sum of each column over the earlier batches, shape (2, n_columns)."""

    @np.errstate(over="ignore", invalid="ignore")
    def find_rows(self, columns: Sequence[pa.Array], row_numbers: np.ndarray, *, is_last: bool) -> np.ndarray:
        """Return a mask of the summary rows, and note them."""
        config = SUMMARY_ROW_CONFIG
        has_label, has_unique_label, is_summary = np.zeros((3, len(row_numbers)), dtype=bool)
        edge_columns = [
            *columns[: config.leading_label_columns],
            *columns[config.leading_label_columns :][-1:],
        ]
        label_columns = [column for column in edge_columns if pa.types.is_string(column.type)]
        for text in label_columns:
            if (is_label := patterns.match_pattern(text, _ANY_LABEL)).any():
                has_label |= is_label
                has_unique_label |= is_label & ~text.to_pandas().duplicated(keep=False).to_numpy()
                other_cells = text.filter(~is_label).drop_null()[: config.min_data_rows].to_pylist()
                if other_cells and all(map(patterns.is_date, other_cells)):
                    is_summary |= is_label
        is_whole_table = is_last and self._earlier_totals is None
        if has_label.any() or is_whole_table:
            values = np.column_stack([patterns.parse_floats(column) for column in columns])
            values[np.isinf(values)] = np.nan
            if has_label.any() and (~has_label).sum() >= 2:
                labels = [text.filter(has_label) for text in label_columns]
                is_summary |= _verify_labelled_rows(
                    values, has_label, has_unique_label, labels, self._earlier_totals
                )
            if is_whole_table:
                data_indices = np.flatnonzero(~is_summary)
                is_summary[data_indices[_find_trailing_sum_row(values[data_indices]) :]] = True
        self._notes.add_rows("Skipped as a total or another summary", row_numbers[is_summary])
        if is_last:
            is_doubtful = _find_trailing_run(has_unique_label) & ~is_summary
            self._notes.add_rows(
                "Kept as data, as its numbers do not summarize the rows above", row_numbers[is_doubtful]
            )
        else:
            self._accumulate_totals(columns, is_summary)
        return is_summary

    def _accumulate_totals(self, columns: Sequence[pa.Array], is_summary: np.ndarray) -> None:
        totals = np.zeros((2, len(columns)))
        for index, column in enumerate(columns):
            if not pa.types.is_string(column.type):
                data = column.filter(~is_summary) if is_summary.any() else column
                totals[:, index] = len(data) - data.null_count, pc.sum(data, min_count=0).as_py()
        self._earlier_totals = totals if self._earlier_totals is None else self._earlier_totals + totals


def _verify_labelled_rows(
    values: np.ndarray,
    has_label: np.ndarray,
    has_unique_label: np.ndarray,
    labels: list[pa.Array],
    earlier_totals: np.ndarray | None,
) -> np.ndarray:
    """Return a mask of the runs of labelled rows that summarize the whole table or the section above them."""
    data, is_summary = pd.DataFrame(values[~has_label]), np.zeros_like(has_label)
    stds = data.std(ddof=0).to_numpy()
    section_ends, run_indices = np.unique(np.cumsum(~has_label)[has_label], return_inverse=True)

    def verify_runs(statistic: str, expected: np.ndarray, is_informative: np.ndarray) -> np.ndarray:
        """Return for each run whether a row names `statistic` and its informative cells match `expected`."""
        pattern = _LABEL_BY_STATISTIC[statistic]
        is_named = np.any([patterns.match_pattern(text, pattern) for text in labels], axis=0)
        stated = np.where(is_informative, values[has_label], np.nan)
        is_close = _match_within_rounding(stated, expected, stds, len(data) if statistic == "sum" else 1)
        match_counts, stated_counts = is_close.sum(axis=1), (~np.isnan(stated)).sum(axis=1)
        # A design's center point matches the mean of every input, so only a sum may have exceptions.
        is_match = (match_counts > 0) & (match_counts == stated_counts)
        if statistic == "sum":
            is_match |= 2 * match_counts > stated_counts
            is_match |= (is_close & _exceeds_data(expected, data.to_numpy())).any(axis=1)
        return np.bincount(run_indices, is_named & is_match) > 0

    statistics = {name: data.agg(name).to_numpy() for name in _LABEL_BY_STATISTIC}
    if earlier_totals is not None:
        counts, totals = earlier_totals[0] + statistics["count"], earlier_totals[1] + statistics["sum"]
        statistics = {"count": counts, "sum": totals, "mean": totals / counts}
    # A statistic of the whole table is stated once, above or below the data.
    is_at_edge = np.isin(section_ends[run_indices], (0, len(data)))
    is_candidate = (has_unique_label[has_label] & is_at_edge)[:, None] & (stds > 0)
    # A value that recurs in its column, such as a maximum of 1 among zeros and ones, is not informative.
    matches_table = np.any(
        [
            verify_runs(name, expected, is_candidate & ((data == expected).sum().to_numpy() < 2))
            for name, expected in statistics.items()
        ],
        axis=0,
    )

    # A data row may repeat a section of one row, or a constant column, so those cells are not informative.
    sections = data.groupby(np.searchsorted(section_ends, np.arange(len(data)), side="right"))
    sums, means, section_stds = (
        sections.agg(name).reindex(run_indices).to_numpy() for name in ("sum", "mean", "std")
    )
    matches_section = verify_runs("sum", sums, (sums != means) & (stds > 0))
    matches_section |= verify_runs("mean", means, section_stds > 0)
    is_majority = 2 * (matches_table | matches_section).sum() > len(section_ends)
    is_summary[has_label] = is_majority or (matches_table[run_indices] & has_unique_label[has_label])
    return is_summary


def _find_trailing_sum_row(values: np.ndarray) -> int:
    """Return the index of a trailing row of column sums, whatever its label, or `len(values)`."""
    config = SUMMARY_ROW_CONFIG
    for index in range(max(config.min_data_rows, len(values) - config.max_trailing_rows), len(values)):
        data = np.nan_to_num(values[:index])
        sums = data.sum(axis=0)
        stated = np.where(_exceeds_data(sums, data), values[index], np.nan)
        if (
            2 * _match_within_rounding(stated, sums, data.std(axis=0), index).sum()
            > (~np.isnan(stated)).sum()
        ):
            return index
    return len(values)


def _exceeds_data(sums: np.ndarray, data: np.ndarray) -> np.ndarray:
    return np.abs(sums) > SUMMARY_ROW_CONFIG.min_sum_ratio * np.abs(np.nan_to_num(data)).max(axis=0)


def _match_within_rounding(
    stated: np.ndarray, expected: np.ndarray, stds: np.ndarray, term_count: int
) -> np.ndarray:
    """Return a mask of the `stated` values that equal `expected`, a sum of `term_count` rounded terms."""
    config = SUMMARY_ROW_CONFIG
    decimals = sum(np.round(stated, digits) != stated for digits in range(12))
    rounding_error = np.minimum(10.0**-decimals * np.sqrt(term_count), config.std_tolerance * stds)
    return np.abs(stated - expected) < np.maximum(
        rounding_error, config.relative_tolerance * np.abs(expected)
    )
