"""A ridge fit of a small host sample on a given design, with its held-out predictions."""

from typing import NamedTuple

import numpy as np

from elmx.backends import get_host_backend
from elmx.core.alpha_selection import HoldoutEvaluator, create_fold_evaluators, predict_out_of_fold
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch


class SampleRidge(NamedTuple):
    statistics: SufficientStatistics
    leave_one_out: HoldoutEvaluator
    evaluators: list[HoldoutEvaluator]
    """Of the sample's folds if it has several, and otherwise `leave_one_out`."""

    @classmethod
    def fit(
        cls, design: np.ndarray, Y: np.ndarray, weights: np.ndarray, folds: np.ndarray | None
    ) -> "SampleRidge":
        host, sample = get_host_backend(), Batch(design, Y, weights, folds=folds)
        statistics = SufficientStatistics.from_activations(design, Y, weights)
        leave_one_out = HoldoutEvaluator.from_activations(decompose_gram(host, statistics), design, sample)
        has_folds = folds is not None and np.ptp(folds) > 0
        return cls(
            statistics,
            leave_one_out,
            create_fold_evaluators(host, design, sample) if has_folds else [leave_one_out],
        )

    @property
    def decomposition(self) -> GramEigendecomposition:
        return self.leave_one_out.decomposition

    def solve(self, alpha: float) -> np.ndarray:
        return self.decomposition.solve(np.array([alpha]))

    def predict_out_of_fold(self, alpha: float) -> np.ndarray:
        return predict_out_of_fold(self.evaluators, np.array([alpha]), self.leave_one_out.batch.row_count)
