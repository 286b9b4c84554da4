"""Assign rows to folds, so that those of one group or of one period stay together."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from elmx.data.batch import Batch
from elmx.data.seeding import RandomStream, create_rng

FOLD_COUNT = 5

type FoldAssigner = Callable[[Batch, np.ndarray], np.ndarray]
"""Takes a chunk of a dataset and indices into that chunk, and returns the fold of each indexed row."""


class Split(NamedTuple):
    """Row indices, in ascending order."""

    training: np.ndarray
    validation: np.ndarray


def split_by_fold(folds: np.ndarray) -> dict[int, Split]:
    """Return a split for each fold that has rows, in which that fold is the validation set."""
    return {
        int(fold): Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    }


def require_two_groups(group_count: int) -> None:
    if group_count < 2:
        raise ValueError(
            f"groups must contain at least 2 distinct labels with positive weight; got {group_count}."
        )


def create_fold_assigner(groups: np.ndarray | str | None, row_count: int, seed: int) -> FoldAssigner | None:
    """Return the assigner for the `groups` of a fit: a label for each row, "time", or None."""
    if groups is None:
        return None
    if isinstance(groups, str):
        return partial(_assign_by_time, row_count)
    if len(groups) != row_count:
        raise ValueError(
            f"Inconsistent numbers of samples: X has {row_count} rows, but groups has {len(groups)}."
        )
    return create_fixed_assigner(_balance_groups(groups, seed))


def create_fixed_assigner(folds: np.ndarray) -> FoldAssigner:
    """Return the assigner for a fold that is listed for each row of the dataset."""
    return partial(_look_up_folds, folds)


def _look_up_folds(folds: np.ndarray, batch: Batch, indices: np.ndarray) -> np.ndarray:
    return folds[batch.start + indices]


def _assign_by_time(row_count: int, batch: Batch, indices: np.ndarray) -> np.ndarray:
    """Return consecutive runs. The latest is fold 0, which is the one held out where only one is."""
    return (row_count - 1 - batch.start - indices) * FOLD_COUNT // row_count


def _balance_groups(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's fold. Groups are assigned from the largest down, so the folds are about equal."""
    _, first_indices, codes, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    require_two_groups(len(sizes))
    tie_breakers = create_rng(seed, RandomStream.FOLDS).random(len(sizes))[rank_values(first_indices)]
    folds = np.empty(len(sizes), np.int8)
    forward_then_back = np.r_[:FOLD_COUNT, FOLD_COUNT - 1 : -1 : -1]
    folds[np.lexsort((tie_breakers, -sizes))] = np.resize(forward_then_back, len(sizes))
    return folds[codes]


def rank_values(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values))
