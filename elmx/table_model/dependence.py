"""Detect dependence between a table's rows: replicates, an order in time, or clusters.

With any of these, a random validation split overestimates the accuracy on new data. The functions here run
in NumPy on the host, on a bounded sample of typed inputs X and targets Y.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from elmx.backends import get_host_backend
from elmx.data.batch import Batch
from elmx.data.neighbors import NeighborSearch
from elmx.data.replicates import find_replicates
from elmx.preprocessing.datetime_parsing import SECONDS_PER_DAY, parse_dates_by_order

_STUDY_UNIT_NAME = re.compile(
    r"(?i)(?:^|[\W_])(?:site|station|plant|building|well|gauge|school|farm|subject|patient|participant|speaker"
    r"|animal|specimen|sample|batch|lot|machine|device|run|trial|id)(?:$|[\W_\d])"
)
_TIME_NAME = re.compile(
    r"(?i)[年月日时]|^(?:year|month|week|day|hour|minute|second)s$|(?:^|[\W_])(?:(?:date|time|year|month|week|day"
    r"|hour|stamp)+|minute|second|epoch|period|elapsed|t|yr|mo|doy|hr|sec|(?:time)?step|tick|cycle|jahr|monat"
    r"|tag|zeit)(?:$|[\W_\d])"
)


@dataclass(frozen=True)
class DependenceConfig:
    min_rows: int = 30
    """With fewer rows, chance often exceeds the thresholds below."""
    min_autocorrelation: float = 0.5
    """Of consecutive targets in a time series. Chance gives about 1/√n_rows."""
    min_monotonicity: float = 0.999
    """Below 1, because a logger repeats an hour when daylight saving time ends."""
    min_between_variance: float = 0.2
    """The fraction of the target's variance between clusters, beyond chance, from which they matter."""
    min_unnamed_clusters: int = 10
    """A column with fewer values is more likely an experimental factor, unless its name says otherwise."""
    max_dependency_candidates: int = 5
    """Bounds the number of columns that are tested for determining other inputs, which is slow."""
    max_target_columns: int = 20
    """Bounds the cost with many outputs or classes."""


DEPENDENCE_CONFIG = DependenceConfig()


# Replicates


def factorize_inputs(X: pd.DataFrame, reference: pd.DataFrame | None = None) -> np.ndarray:
    """Return X with an integer code for each category or date, which is enough to compare rows.

    The codes are those of `reference`, and −1 for a value that it lacks.
    """

    def factorize(index: int, column: pd.Series) -> np.ndarray:
        if reference is None:
            return column.factorize()[0]
        return pd.Index(reference.iloc[:, index].dropna().unique().tolist()).get_indexer(
            column.astype(object)
        )

    columns = enumerate(column for _, column in X.items())
    return np.column_stack(
        [column if column.dtype.kind == "f" else factorize(index, column) for index, column in columns]
    )


def label_replicates(
    sample: pd.DataFrame, row_count: int, read_batches: Callable[[], Iterable[Batch]]
) -> np.ndarray | None:
    """Return a label for each row of a table if it has replicates, and otherwise None."""

    def run_search(search: NeighborSearch) -> np.ndarray:
        minima, start = np.array(np.inf), 0
        for batch in read_batches():
            rows = Batch(factorize_inputs(batch.X, sample), start=start)
            minima, start = (
                np.minimum(minima, search.search_chunk(get_host_backend(), rows)),
                start + len(rows.X),
            )
        return minima

    if (labeler := find_replicates(factorize_inputs(sample), row_count, run_search)) is None:
        return None
    if labeler.is_exact:
        return np.concatenate([pd.util.hash_pandas_object(batch.X, index=False) for batch in read_batches()])
    return np.concatenate(
        [labeler.assign_labels(factorize_inputs(batch.X, sample)) for batch in read_batches()]
    )


# Order in time


class DateOrder(NamedTuple):
    """How a column of dates is sorted."""

    column: str
    direction: int
    """1 for oldest first, −1 for newest first, and 0 for unsorted."""


def is_time_name(name: str) -> bool:
    """Return whether a word of `name` names a point in time. "centimeters" and "days_cured" have none."""
    return _TIME_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)) is not None


def find_date_order(X: pd.DataFrame) -> DateOrder | None:
    """Return the order of the first input whose dates span a day or more. X holds consecutive rows."""
    for name, column in X.items():
        if column.dtype.kind == "f" or column.dtype == "category":
            continue
        codes, values = column.factorize()
        interpretations = [
            timestamps[codes[codes >= 0]] for timestamps in parse_dates_by_order(values.tolist()).values()
        ]
        if interpretations and np.ptp(interpretations[0]) >= SECONDS_PER_DAY:
            step_signs = [np.sign(np.diff(timestamps)) for timestamps in interpretations]
            monotonicity = max((signs.sum() / np.abs(signs).sum() for signs in step_signs), key=abs)
            is_sorted = abs(monotonicity) > DEPENDENCE_CONFIG.min_monotonicity
            return DateOrder(str(name), int(np.sign(monotonicity)) if is_sorted else 0)
    return None


def is_time_series(X: pd.DataFrame, Y: pd.DataFrame, is_classification: bool) -> bool:
    """Return whether the targets of consecutive rows are strongly autocorrelated."""
    inputs = factorize_inputs(X)
    # Replicates are correlated too, but are already held out together.
    is_new_row = np.append(True, ((inputs[1:] != inputs[:-1]) & ~np.isnan(inputs[1:])).any(axis=1))
    if np.count_nonzero(is_new_row) < DEPENDENCE_CONFIG.min_rows:
        return False
    targets = _make_robust_targets(Y[is_new_row], is_classification)
    steps = np.diff(targets, axis=0)
    # A table that is sorted by its target is autocorrelated, but its last rows are not the future.
    if is_classification and np.count_nonzero(steps.any(axis=1)) < 2 * targets.shape[1]:
        return False
    if ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).any():
        return False
    # Nor is one that is sorted by an input, so that input's effect is removed.
    targets = (
        targets
        - pd.DataFrame(targets).groupby(_label_sorted_runs(X[is_new_row])).transform("mean").to_numpy()
    )
    steps, variances = np.diff(targets, axis=0), targets.var(axis=0)
    autocorrelations = 1 - (steps**2).mean(axis=0) / (2 * np.maximum(variances, 1e-300))
    return bool(
        variances.any() and autocorrelations[variances > 0].mean() > DEPENDENCE_CONFIG.min_autocorrelation
    )


def _label_sorted_runs(X: pd.DataFrame) -> np.ndarray:
    """Number the runs of rows that are equal in the inputs, other than times, that sort the table."""
    starts_run = np.full(len(X) - 1, False)
    steps_by_name = {
        name: np.diff(column.to_numpy() if column.dtype.kind == "f" else column.factorize()[0])
        for name, column in X.items()
        if (column.dtype.kind == "f" or column.dtype == "category") and not is_time_name(str(name))
    }

    def is_sort_key(steps: np.ndarray) -> bool:
        within_runs = steps[~starts_run]
        # Within a few short runs, any column could be sorted by chance.
        is_long = len(within_runs) >= len(X) / 3
        return is_long and (within_runs > 0).any() != (within_runs < 0).any()

    while keys := [name for name, steps in steps_by_name.items() if is_sort_key(steps)]:
        starts_run |= steps_by_name.pop(keys[0]) != 0
    return np.cumsum(np.append(0, starts_run))


def _make_robust_targets(Y: pd.DataFrame, is_classification: bool) -> np.ndarray:
    """Return numbers that no outlier dominates: ranks, or indicators of the most frequent classes."""
    limit = DEPENDENCE_CONFIG.max_target_columns
    if is_classification:
        labels = Y.iloc[:, 0]
        return np.column_stack([labels == label for label in labels.value_counts().index[:limit]]).astype(
            float
        )
    return Y.iloc[:, :limit].rank().to_numpy()


# Clusters


def find_cluster_column(X: pd.DataFrame, Y: pd.DataFrame, is_classification: bool) -> str | None:
    """Return the input that identifies units of study, such as sites or patients, with several rows each.

    Rows with the same value must have similar targets. The column must also be named like a unit of study,
    or be categorical with many values, or determine other inputs as a patient determines age and sex.
    """
    config = DEPENDENCE_CONFIG
    if len(X) < config.min_rows:
        return None
    targets, fractions = _make_robust_targets(Y, is_classification), {}
    for name, column in X.items():
        if (column.dtype == "category" or column.dtype.kind == "f") and 3 <= column.nunique() <= len(X) / 3:
            codes, _ = column.factorize(use_na_sentinel=False)
            fractions[str(name)] = _compute_between_variance(codes, targets)
    ranked = sorted(fractions, key=lambda name: -fractions[name])
    candidates = [name for name in ranked if fractions[name] > config.min_between_variance]
    discrete = [name for name in candidates if X[name].dtype == "category" or not (X[name] % 1).any()]
    by_name = (name for name in discrete if _is_study_unit(name, X[name]))
    by_cardinality = (
        name
        for name in discrete
        if X[name].dtype == "category" and X[name].nunique() >= config.min_unnamed_clusters
    )
    by_dependency = (
        name for name in candidates[: config.max_dependency_candidates] if _determines_other_inputs(X, name)
    )
    return next(by_name, None) or next(by_cardinality, None) or next(by_dependency, None)


def _compute_between_variance(codes: np.ndarray, targets: np.ndarray) -> float:
    """Return 1 − (variance within clusters) / (total variance), each with its own degrees of freedom."""
    residuals = targets - pd.DataFrame(targets).groupby(codes).transform("mean").to_numpy()
    total_variance = targets.var(axis=0, ddof=1).sum()
    if not total_variance:
        return 0.0
    return float(1 - (residuals**2).sum() / (len(codes) - codes.max() - 1) / total_variance)


def _is_study_unit(name: str, column: pd.Series) -> bool:
    """Integers identify a unit of study in "site" and "site_no", but not in "site area"."""
    if not _STUDY_UNIT_NAME.search(name):
        return False
    remainder = re.sub(r"(?i)[\W_\d]|id|no|nr|number|code", "", _STUDY_UNIT_NAME.sub("", name))
    return column.dtype == "category" or not remainder or name.lower().endswith("id")


def _determines_other_inputs(X: pd.DataFrame, name: str) -> bool:
    if X[name].nunique() < DEPENDENCE_CONFIG.min_unnamed_clusters:
        return False
    max_distinct_within = X.groupby(name, observed=True).nunique().max()
    distinct_counts = X[max_distinct_within.index[max_distinct_within == 1]].nunique()
    return (distinct_counts > 1).sum() >= 2 and distinct_counts.max() >= 5
