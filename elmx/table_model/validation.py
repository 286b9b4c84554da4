"""Score an estimator on rows that it was not fitted to.

The requested split is always scored. If it is random and the rows look clustered or ordered in time, a split
by group or by time is scored too, because the random one then overestimates the accuracy on new data.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from elmx.data.batch import Batch
from elmx.io.tables import TableSchema
from elmx.metrics import predict_for_scoring, score_batches
from elmx.table_model import dependence
from elmx.table_model.splits import make_validation_mask
from elmx.table_model.training_table import GROUP_COLUMN_REASON, TableSample, TrainingTable
from elmx.uncertainty.interval_scores import IntervalAccumulator


class ValidationResult(NamedTuple):
    """The scores on the held-out rows, of an estimator that was fitted without them."""

    scores: pd.DataFrame
    estimator: Any
    training: TableSample
    """At most about 20,000 of the rows that `estimator` was fitted to."""
    held_out: TableSample
    """At most about 20,000 of the validation rows."""


class StructuredSplitScores(NamedTuple):
    """The scores on an additional split, made because the table is ordered or clustered."""

    split: str
    """Either "time" or "group"."""
    scores: pd.DataFrame
    reason: str
    """What was detected, and when these scores apply."""
    column: str | None = None
    """The column that identifies the groups."""
    validation: ValidationResult | None = None
    """For a split by time, its estimator and rows, which the report plots."""


def score_estimator(
    estimator: Any, schema: TableSchema, batches: Iterable[Batch], coverage: float | None = None
) -> pd.DataFrame:
    """Return every metric of `estimator`, in one pass over `batches` of typed rows.

    With a `coverage`, the scores of those intervals precede the last column, "rows".
    """
    accumulator = IntervalAccumulator()

    def predict_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in batches:
            if coverage is not None:
                accumulator.update(batch.Y, *estimator.predict_interval(batch.X, coverage))
            yield batch.Y, predict_for_scoring(estimator, batch.X)

    scores = score_batches(predict_batches(), schema.targets, getattr(estimator, "classes_", None))
    if coverage is None:
        return scores
    return scores.drop(columns="rows").assign(**accumulator.compute(), rows=scores["rows"])


class TableValidator:
    """Fits clones of one estimator to subsets of one table, and scores them."""

    def __init__(self, estimator: Any, table: TrainingTable, test_size: float, split: str, seed: int) -> None:
        self._estimator, self._table = estimator, table
        self._test_size, self._split, self._seed = test_size, split, seed
        self._groups = None if table.groups is None else table.groups.codes
        self._date_order = dependence.find_date_order(table.head[0]) if test_size else None

    def fit_all_rows(self) -> Any:
        return self._fit_clone(None, self._split, self._groups)

    def validate(self) -> ValidationResult:
        """Score the requested split."""
        table, split_groups, date_order = self._table, self._groups, self._date_order
        if split_groups is None and self._split == "random":
            split_groups = self._find_replicate_groups()
        if self._split == "time" and date_order and date_order.direction < 1:
            table.notes.add(
                f"The table runs newest first by {date_order.column!r}, so its first rows are held out."
                if date_order.direction
                else f"The last rows are held out, but are not in the order of {date_order.column!r}."
            )
        validation_mask = self._make_validation_mask(self._split, split_groups)
        return self._score_split(
            self._fit_clone(~validation_mask, self._split, self._groups), validation_mask
        )

    def get_held_out_groups(self, validation: ValidationResult) -> pd.Series | None:
        """Return the group label of each row of `validation.held_out`, or None if there are no groups."""
        groups, index = self._table.groups, validation.held_out[0].index
        left_out = self._table.schema.left_out
        name = next((name for name, reason in left_out if reason == GROUP_COLUMN_REASON), None)
        return None if groups is None else pd.Series(np.asarray(groups[index]), index, name=name)

    def score_structured_split(self) -> StructuredSplitScores | None:
        """Score a split by group or by time, if neither was requested and the table suggests one."""
        table = self._table
        is_too_small = table.schema.row_count < dependence.DEPENDENCE_CONFIG.min_rows
        if self._groups is not None or self._split != "random" or is_too_small:
            return None
        is_classification = table.schema.classes is not None
        is_sorted_by_date = self._date_order and self._date_order.direction
        if column := dependence.find_cluster_column(*table.sample, is_classification):
            groups, _ = pd.concat([batch.X[column] for batch in table.iterate_batches()]).factorize()
            reason = (
                f"Rows that share their {column!r} are alike, so a random row has similar rows in training. "
                f"Expect the random scores for more rows with a known {column!r}, and the scores by group "
                "for a new one."
            )
            split, result = "group", self._try_score_split("random", groups)
        elif dependence.is_time_series(*table.head, is_classification) or is_sorted_by_date:
            reason = (
                "The rows are in order, so a random row has close neighbours in training. Expect the random "
                "scores for gaps among these rows, and the scores by time for rows that come after them."
            )
            split, result = "time", self._try_score_split("time", None)
        else:
            return None
        if result is None:
            return None
        return StructuredSplitScores(
            split, result.scores, reason, column, result if split == "time" else None
        )

    def _try_score_split(self, split: str, groups: np.ndarray | None) -> ValidationResult | None:
        """Add a note and return None if the split or the fit fails, since the user did not request it."""
        try:
            validation_mask = self._make_validation_mask(split, groups)
            estimator = self._fit_clone(~validation_mask, split, groups)
        except ValueError as error:
            self._table.notes.add(
                f"The rows are ordered or clustered, but could not be scored that way: {error}"
            )
            return None
        return self._score_split(estimator, validation_mask)

    def _score_split(self, estimator: Any, validation_mask: np.ndarray) -> ValidationResult:
        table = self._table
        scores = score_estimator(estimator, table.schema, table.iterate_batches(validation_mask))
        return ValidationResult(scores, estimator, *table.sample_split(validation_mask))

    def _find_replicate_groups(self) -> np.ndarray | None:
        """Return a label for each row, if replicates must be held out together."""
        table = self._table
        groups = dependence.label_replicates(table.sample[0], table.schema.row_count, table.iterate_batches)
        if groups is not None:
            table.notes.add("Rows with equal or nearly equal inputs are held out together.")
        return groups

    def _make_validation_mask(self, split: str, groups: np.ndarray | None) -> np.ndarray:
        step = -1 if split == "time" and self._date_order and self._date_order.direction < 0 else 1
        ordered_groups = None if groups is None else groups[::step]
        row_count = self._table.schema.row_count
        return make_validation_mask(row_count, self._test_size, split, self._seed, ordered_groups)[::step]

    def _fit_clone(self, training_mask: np.ndarray | None, split: str, groups: np.ndarray | None) -> Any:
        """Fit a clone, whose own validation for α and intervals uses the same kind of split."""
        inner_groups: Any = groups if groups is None or training_mask is None else groups[training_mask]
        if inner_groups is None or (inner_groups == inner_groups[0]).all():
            inner_groups = "time" if split == "time" else None
        return clone(self._estimator).fit(self._table.make_source(training_mask), None, groups=inner_groups)
