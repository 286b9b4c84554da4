"""Which of a row's features were imputed. Intervals and novelty read this beside the features."""

from enum import IntEnum
from typing import Any

from elmx.backends import Operand


class CellStatus(IntEnum):
    """Each level implies those between it and `PRESENT`."""

    PRESENT = 0
    IMPUTED = 1
    """Missing or an unseen category, as some training cells of the column were."""
    NOVEL = 2
    """The same, in a column that had almost none."""
    UNSEEN_INDICATOR = 3
    """An unseen category of a one-hot column, the only case that the intervals of format 2 know."""


def has_status(ops: Any, status: Operand, level: CellStatus) -> Operand:
    """Return 1 where `status` is at least `level`, and otherwise 0."""
    return ops.minimum(ops.maximum(status - (int(level) - 1), 0), 1)


def split_status(X: Operand, feature_count: int) -> tuple[Operand, Operand | None]:
    """Return the features, and the status of each if X has those as further columns."""
    return (X, None) if X.shape[1] == feature_count else (X[:, :feature_count], X[:, feature_count:])
