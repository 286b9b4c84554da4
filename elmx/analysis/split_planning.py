"""Decide which rows each split of a comparison holds out, and describe that in a sentence."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, check_cv

from elmx.analysis.frames import sample_row_indices, select_numeric_columns
from elmx.data.replicates import find_replicate_groups
from elmx.estimators.cv import collect_splits
from elmx.estimators.parameter_validation import validate_number
from elmx.preprocessing.datetime_parsing import matches_datetime_pattern
from elmx.table_model import dependence
from elmx.table_model.splits import NamedSplit, generate_splits


@dataclass(frozen=True)
class SplitPlanConfig:
    random_test_size: float = 0.3
    time_test_size: float = 0.5
    max_inspected_rows: int = 20_000
    """Rows examined for time order and clusters."""


SPLIT_PLAN_CONFIG = SplitPlanConfig()


class SplitPlan(NamedTuple):
    splits: list[NamedSplit]
    method: str
    """How the rows are split, and whether a split by time or by group is advisable."""


def plan_fixed_test_set(training_row_count: int, test_row_count: int, runs: int) -> SplitPlan:
    """Return the same split for each run, of a table that has the test rows after the training rows."""
    indices = np.split(np.arange(training_row_count + test_row_count), [training_row_count])
    method = (
        f"{runs} run{'s' * (runs > 1)} on a fixed test set of {test_row_count:,} rows. "
        f"Each fits the {training_row_count:,} training rows with a new seed."
    )
    return SplitPlan([NamedSplit(str(index + 1), *indices) for index in range(runs)], method)


def plan_splitter(
    cv: Any, X: pd.DataFrame, targets: pd.DataFrame, is_classification: bool, groups: Any
) -> SplitPlan:
    """Return the splits of a scikit-learn `cv`. A number of folds keeps any groups whole."""
    y, is_count = targets.squeeze(axis="columns").to_numpy(), isinstance(cv, int | np.integer)
    splitter = (
        GroupKFold(cv) if is_count and groups is not None else check_cv(cv, y, classifier=is_classification)
    )
    splits = collect_splits(splitter.split(X, y, groups), len(X))
    source = " ".join(repr(splitter).split()) if is_count or splitter is cv else "the indices in cv"
    return SplitPlan(
        [NamedSplit(str(index + 1), *split) for index, split in enumerate(splits)],
        f"{len(splits)} split{'s' * (len(splits) > 1)} by {source}.",
    )


def plan_splits(
    X: pd.DataFrame,
    targets: pd.DataFrame,
    is_classification: bool,
    *,
    groups: Any,
    split: str,
    runs: int,
    test_size: float | None,
    seed: int,
) -> SplitPlan:
    """Return the splits and their description. The keyword parameters are those of `compare`."""
    default_size = SPLIT_PLAN_CONFIG.time_test_size if split == "time" else SPLIT_PLAN_CONFIG.random_test_size
    test_fraction = validate_number("test_size", default_size if test_size is None else test_size, maximum=1)
    X = _normalize_dtypes(X)

    def make_splits(labels: Any) -> list[NamedSplit]:
        return list(generate_splits(len(X), runs, test_fraction, split, seed, labels))

    if split == "time":
        date_order, remark = dependence.find_date_order(X.head(SPLIT_PLAN_CONFIG.max_inspected_rows)), ""
        if date_order and date_order.direction < 0:
            reversed_splits = make_splits(None if groups is None else groups[::-1])
            splits = [
                NamedSplit(name, len(X) - 1 - training, len(X) - 1 - validation)
                for name, training, validation in reversed_splits
            ]
            remark = f" The table runs newest first by {date_order.column!r}, so rows count from its end."
        else:
            splits = make_splits(groups)
            if date_order and not date_order.direction:
                remark = f" The rows are not in the order of {date_order.column!r}."
        row_count = sum(len(named_split.validation_indices) for named_split in splits)
        unit = "rows" if groups is None else "groups"
        description = (
            f"by time, over the last {row_count:,} rows. Each is predicted from the {unit} before it.{remark}"
        )
    elif groups is not None:
        splits = make_splits(groups)
        description = _describe_splits(splits, "in whole groups")
        if len(pd.unique(groups)) == len(splits):
            description = "by group. Each group is predicted from all the others."
    else:
        replicate_groups = find_replicate_groups(dependence.factorize_inputs(X))
        splits = make_splits(replicate_groups)
        description = _describe_splits(
            splits, "at random" if replicate_groups is None else "at random with replicates kept together"
        )
        description += _describe_dependence(X, targets, is_classification)
    return SplitPlan(splits, f"{len(splits)} split{'s' * (len(splits) > 1)} {description}")


def _normalize_dtypes(X: pd.DataFrame) -> pd.DataFrame:
    """Return X with float columns and string names, as the table readers and `dependence` use."""
    return X.astype(dict.fromkeys(select_numeric_columns(X.head(0)), float)).rename(columns=str)


def _describe_splits(splits: list[NamedSplit], sampling_method: str) -> str:
    row_count = np.mean([len(named_split.validation_indices) for named_split in splits])
    return f"of about {row_count:,.0f} held-out rows, drawn {sampling_method}."


def _describe_dependence(X: pd.DataFrame, targets: pd.DataFrame, is_classification: bool) -> str:
    """Return a warning if clusters or time order make random splits optimistic, else ""."""
    max_rows = SPLIT_PLAN_CONFIG.max_inspected_rows
    indices = sample_row_indices(len(X), max_rows)
    text_columns = [name for name, cells in X.head(max_rows).items() if _is_categorical_text(cells)]
    sample = X.iloc[indices].astype(dict.fromkeys(text_columns, "category"))
    if column := dependence.find_cluster_column(sample, targets.iloc[indices], is_classification):
        return f" Rows that share their {column!r} are alike: to judge the models on a new one, group by it."
    if dependence.is_time_series(X.head(max_rows), targets.head(max_rows), is_classification):
        return " The rows are in order, which flatters these scores: to judge forecasts, split by time."
    return ""


def _is_categorical_text(cells: pd.Series) -> bool:
    non_missing = cells.dropna()
    return (
        pd.api.types.is_string_dtype(non_missing)
        and len(non_missing) > 0
        and not matches_datetime_pattern(non_missing.iloc[0])
    )
