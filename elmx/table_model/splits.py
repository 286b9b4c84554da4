"""Split rows into training and validation sets: at random or by time, singly or by group, once or repeatedly.

Time is the order of the rows, and a group's time is that of its first row.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elmx.estimators.parameter_validation import resolve_seed

SPLIT_METHODS = ("random", "time")
_MIN_SPLIT_ROWS = 2  # on either side: a variance, and so R², needs two


class NamedSplit(NamedTuple):
    name: str
    """What is held out: a group, a range of groups or of rows, or the number of a random split."""
    training_indices: np.ndarray
    validation_indices: np.ndarray
    """Row indices, oldest first."""


def make_validation_mask(
    row_count: int, test_size: float, split: str, seed: int, groups: Any = None
) -> np.ndarray:
    """Return a mask of about `test_size` of the rows: the last ones if `split` is "time", else random ones.

    `groups` has a label for each row. The rows of one label stay on the same side.
    """
    validation_count = max(_MIN_SPLIT_ROWS, round(row_count * test_size))
    rng = np.random.default_rng(resolve_seed(seed))
    _check_training_count(row_count - validation_count, row_count, test_size)
    if groups is None:
        mask = np.zeros(row_count, dtype=bool)
        mask[-validation_count:] = True
        if split == "random":
            rng.shuffle(mask)
        return mask
    codes, labels = _factorize_groups(groups, row_count)
    order = rng.permutation(len(labels)) if split == "random" else np.arange(len(labels))[::-1]
    cumulative_counts = np.cumsum(np.bincount(codes)[order])[:-1]  # one group always stays for training
    mask = np.isin(codes, order[: np.abs(cumulative_counts - validation_count).argmin() + 1])
    _check_training_count(int(np.count_nonzero(~mask)), row_count, test_size)
    return mask


def generate_splits(
    row_count: int, max_splits: int, test_size: float, split: str, seed: int, groups: Any = None
) -> Iterator[NamedSplit]:
    """Yield at most `max_splits` splits.

    "random" draws each independently, or leaves one group out in turn if there are at most `max_splits`.
    "time" divides the last `test_size` of the rows or groups into blocks, and trains on all before each one.
    """
    if split == "time":
        yield from _generate_time_splits(row_count, max_splits, test_size, groups)
        return
    if groups is not None:
        codes, labels = _factorize_groups(groups, row_count)
        if len(labels) <= max_splits:
            for code, label in enumerate(labels):
                yield _make_split(str(label), codes != code, codes == code, test_size)
            return
    for index in range(max_splits):
        mask = make_validation_mask(row_count, test_size, split, seed + index, groups)
        yield _make_split(str(index + 1), ~mask, mask, test_size)


def _generate_time_splits(
    row_count: int, max_splits: int, test_size: float, groups: Any
) -> Iterator[NamedSplit]:
    codes, labels = (
        (np.arange(row_count), range(1, row_count + 1))
        if groups is None
        else _factorize_groups(groups, row_count)
    )
    first_code = max(1, len(labels) - math.ceil(len(labels) * test_size))
    validation_codes = np.arange(first_code, len(labels))
    max_blocks = len(validation_codes) // _MIN_SPLIT_ROWS if groups is None else len(validation_codes)
    _check_training_count(int(np.count_nonzero(codes < first_code)), row_count, test_size)
    for block in np.array_split(validation_codes, max(1, min(max_splits, max_blocks))):
        first, last = block[0], block[-1]
        name = str(labels[first]) if first == last else f"{labels[first]}–{labels[last]}"
        validation_mask = (codes >= first) & (codes <= last)
        yield _make_split(
            f"rows {name}" if groups is None else name, codes < first, validation_mask, test_size
        )


def _make_split(
    name: str, training_mask: np.ndarray, validation_mask: np.ndarray, test_size: float
) -> NamedSplit:
    _check_training_count(int(np.count_nonzero(training_mask)), len(training_mask), test_size)
    return NamedSplit(name, np.flatnonzero(training_mask), np.flatnonzero(validation_mask))


def _factorize_groups(groups: Any, row_count: int) -> tuple[np.ndarray, list[Any]]:
    """Number the groups in the order of their first rows. The rows without a label form one group."""
    if np.shape(groups) != (row_count,):
        raise ValueError(
            f"groups needs one label for each of {row_count:,} rows; got shape {np.shape(groups)}."
        )
    codes, labels = pd.Series(groups).factorize(use_na_sentinel=False)
    if len(labels) < 2:
        raise ValueError(f"groups must contain at least 2 distinct labels; got {len(labels)}.")
    # A table's numbers are read as floats, but a split's name should be 2016 and not 2016.0.
    return codes, [
        int(label) if isinstance(label, float) and label.is_integer() else label for label in labels.tolist()
    ]


def _check_training_count(training_count: int, row_count: int, test_size: float) -> None:
    if training_count < _MIN_SPLIT_ROWS:
        raise ValueError(
            f"The table has {row_count} usable rows, too few to hold {row_count - training_count} out and "
            f"train on the rest. Lower --test-size (test_size in Python); got {test_size}."
        )
