"""Find inputs that give the target away, and so make a validation score meaningless.

The functions run on the host, on a bounded number of consecutive rows of typed inputs X and targets Y.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from elmx.io.tables.row_numbers import get_counter_step
from elmx.table_model.dependence import factorize_inputs, is_time_name


@dataclass(frozen=True)
class LeakageConfig:
    min_row_count: int = 20
    min_step_roughness: float = 0.7
    """The mean |second difference| over the mean |difference|. Sorted random values have 1. A trend whose
    noise is too small to reverse a step has less."""
    max_unexplained_fraction: float = 1e-3
    """Of a target's variance. It allows for a conversion that was rounded to two digits."""
    max_correlated_rows: int = 500
    max_target_count: int = 20


CONFIG = LeakageConfig()


def reject_sorted_counters(
    X: pd.DataFrame, Y: pd.DataFrame, is_classification: bool, kept_names: Collection[str]
) -> None:
    """Raise an error for an input that counts the rows in the order of a target, overall or within groups.

    A time is exempt, since a population or a cumulative total rises with it.
    """
    if len(X) < CONFIG.min_row_count or X.shape[1] == 1:
        return
    for name, column in X.select_dtypes("float").items():
        numbers = column.to_numpy()
        if name in kept_names or is_time_name(str(name)) or (numbers[: CONFIG.min_row_count] % 1).any():
            continue
        order = np.argsort(numbers)
        if get_counter_step(numbers[order]) is None:
            continue
        is_within_group = ~_find_group_changes(X.iloc[order])
        for target_name, target in Y.iloc[order, : CONFIG.max_target_count].items():
            steps = np.diff(target.factorize()[0] if is_classification else target.to_numpy())
            # Within groups a rare step is ordinary, as when each machine fails once.
            is_continuous = np.count_nonzero(steps) > len(steps) / 2
            if _are_sorted_steps(steps) or (is_continuous and _are_sorted_steps(steps[is_within_group])):
                raise ValueError(
                    f"The input {name!r} counts the rows in the order of the target {target_name!r}, and so "
                    f"gives it away. If it is a row number, say --ignore {name}; if it is known for new "
                    f"rows, say --keep {name} (ignore= and keep= in Python)."
                )


def _find_group_changes(X: pd.DataFrame) -> np.ndarray:
    """Return whether each row after the first changes an input that is constant over long runs of rows."""
    changes = np.diff(factorize_inputs(X), axis=0) != 0
    return np.asarray(changes[:, changes.mean(axis=0) < 1 / CONFIG.min_row_count].any(axis=1))


def _are_sorted_steps(steps: np.ndarray) -> bool:
    """Return whether these are the differences of a sorted random sample."""
    if not steps.any() or (steps.min() < 0 < steps.max()):
        return False
    # Capped, so that a smooth but steep tail does not decide.
    steps = np.minimum(np.abs(steps), 10 * np.median(np.abs(steps[steps != 0])))
    return bool(np.abs(np.diff(steps)).mean() > CONFIG.min_step_roughness * steps.mean())


def describe_target_copies(X: pd.DataFrame, Y: pd.DataFrame, is_classification: bool) -> Iterator[str]:
    """Yield a note on each input that is a target in other units, or a code for its classes."""
    if len(X) < CONFIG.min_row_count:
        return
    pairs = _find_class_codes(X, Y.iloc[:, 0]) if is_classification else _find_conversions(X, Y)
    for name, target_name in pairs:
        yield (
            f"The input {name!r} alone gives the target {target_name!r} almost exactly. If it is that target "
            f"in another form, it is a leak and the scores mean nothing: leave it out with --ignore."
        )


def _find_class_codes(X: pd.DataFrame, labels: pd.Series) -> Iterator[tuple[str, str]]:
    class_count = labels.nunique()
    for name, column in X.items():
        if 1 < column.nunique() == class_count == len(pd.MultiIndex.from_arrays([column, labels]).unique()):
            yield str(name), str(labels.name)


def _find_conversions(X: pd.DataFrame, Y: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """A conversion is linear or, like a logarithm, keeps the ranks."""
    step = 1 + len(X) // CONFIG.max_correlated_rows
    inputs, targets = X.iloc[::step].select_dtypes("float"), Y.iloc[::step, : CONFIG.max_target_count]
    for target_name, target in targets.items():
        pairs = np.array([inputs, target.to_numpy()[:, None] + 0 * inputs])  # 2×m×p, with equal gaps
        ranks = np.array([pd.DataFrame(each).rank() for each in pairs])
        unexplained = np.fmin(*map(_compute_unexplained_fractions, (pairs, ranks)))
        for name in inputs.columns[unexplained < CONFIG.max_unexplained_fraction]:
            yield str(name), str(target_name)


@np.errstate(all="ignore")
def _compute_unexplained_fractions(pairs: np.ndarray) -> np.ndarray:
    """Return 1 − r² for each of p pairs of columns, 2×m×p. It is NaN for a constant or nearly empty one."""
    counts = np.isfinite(pairs[0]).sum(axis=0)
    x, y = np.nan_to_num(pairs - np.nansum(pairs, axis=1, keepdims=True) / counts)
    fractions = 1 - (x * y).sum(axis=0) ** 2 / ((x * x).sum(axis=0) * (y * y).sum(axis=0))
    return np.where(counts >= CONFIG.min_row_count, fractions, np.nan)
