"""A bounded, weighted sample of a stream of rows (priority sampling; Duffield, Lund and Thorup, 2007).

Each row's priority is its weight divided by a uniform draw, and the highest priorities are kept. A kept row
then represents the larger of its weight and the highest rejected priority, which leaves every sum unbiased.
"""

from typing import NamedTuple

import numpy as np

from elmx.backends import to_host
from elmx.data.batch import Batch, concatenate_batches

_MAX_ROW_COUNT = 10_000  # ten rows for each node of the widest default layer
_MAX_VALUE_COUNT = 4_000_000  # 32 MB


class Reservoir(NamedTuple):
    batch: Batch | None = None
    priorities: np.ndarray = np.empty(0)
    threshold: float = 0.0
    """The highest rejected priority."""
    has_overflowed: bool = False

    def get_weighted_sample(self) -> Batch:
        """Return the kept rows, weighted to represent all that were added."""
        assert self.batch is not None
        return self.batch._replace(weights=np.maximum(self.batch.weights, self.threshold))

    def scale_weights(self, factor: float) -> "Reservoir":
        if self.batch is None or factor == 1:
            return self
        batch = self.batch._replace(weights=self.batch.weights * factor)
        return Reservoir(batch, self.priorities * factor, self.threshold * factor, self.has_overflowed)

    def add_batch(self, batch: Batch, rng: np.random.Generator) -> "Reservoir":
        """Return the reservoir after `batch`. Only the rows that it keeps are copied to the host."""
        capacity = max(100, min(_MAX_ROW_COUNT, _MAX_VALUE_COUNT // batch.X.shape[1]))
        draws = 1 - rng.random(batch.row_count)
        weights = 1.0 if batch.weights is None else to_host(batch.weights)
        candidates = np.flatnonzero(draws * self.threshold < weights)
        if len(candidates) == 0:
            return self
        priorities = np.concatenate([self.priorities, (weights / draws)[candidates]])
        kept, threshold = np.arange(len(priorities)), self.threshold
        if len(priorities) > capacity:
            threshold = np.partition(priorities, -capacity - 1)[-capacity - 1]
            kept = np.flatnonzero(priorities > threshold)
        kept_old, kept_new = np.split(kept, [np.searchsorted(kept, len(self.priorities))])
        parts = [] if self.batch is None else [self.batch.take(kept_old)]
        parts.append(batch.to_host(candidates[kept_new - len(self.priorities)]).fill_weights())
        has_overflowed = self.has_overflowed or len(kept) < len(priorities)
        return Reservoir(concatenate_batches(parts), priorities[kept], float(threshold), has_overflowed)
