"""The empirical coverage and mean width of prediction intervals, accumulated in constant memory."""

from typing import Any

import numpy as np

from elmx.data.conversion import fill_masked


class IntervalAccumulator:
    """Running sums over targets and their bounds, each of shape (n_rows,) or (n_rows, n_outputs)."""

    def __init__(self) -> None:
        self._row_count = 0
        self._sums: Any = 0.0

    def update(self, actual: Any, lower: Any, upper: Any) -> None:
        actual, lower, upper = (
            np.asarray(values, np.float64).reshape(len(values), -1)
            for values in map(fill_masked, (actual, lower, upper))
        )
        is_covered = (lower <= actual) & (actual <= upper)
        self._sums = self._sums + np.array([is_covered.sum(axis=0), (upper - lower).sum(axis=0)])
        self._row_count += len(actual)

    def compute(self) -> dict[str, np.ndarray]:
        """Return "coverage", the fraction of targets in bounds, and "mean_width", each shape (n_outputs,)."""
        coverage, mean_width = self._sums / self._row_count
        return {"coverage": coverage, "mean_width": mean_width}
