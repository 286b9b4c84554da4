"""What every ridge solver is given, and what it returns.

For each of the q targets y, and with H the n×L activations, a solver minimizes

    Σ weight · (Hβ + intercept − y)² + α · ‖β / prior_scales‖².
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from elmx.backends import Backend, gather_rows, select_solver_backend
from elmx.core.activations import ACTIVATIONS
from elmx.core.factorizations import GramEigendecomposition
from elmx.core.hidden_layer import HiddenLayer
from elmx.core.network import Network
from elmx.core.normal_equations import Precision, accumulate_dataset
from elmx.core.precision import POLICY
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import SPACED_ROW_COUNT, Batch
from elmx.data.dataset import Dataset
from elmx.data.replicates import estimate_distinct_count

_COMPARED_VALUE_COUNT = 4096


class TrainingRows(NamedTuple):
    """Rows that can be read again, so that a more exact solver can follow one that fails."""

    dataset: Dataset
    spaced_rows: Batch
    """A few of them on the host, to center sums by and to measure rounding on."""
    distinct_count: float = math.inf
    """An estimate of how many different inputs the rows have."""

    @classmethod
    def from_sample(cls, dataset: Dataset, sample: Batch) -> "TrainingRows":
        """`sample` holds any host rows of the dataset."""
        X = sample.X
        if dataset.batch is not None:  # the sample may be a few rows, or have its duplicates merged
            count = min(
                dataset.row_count, max(_COMPARED_VALUE_COUNT // dataset.feature_count, SPACED_ROW_COUNT)
            )
            X = gather_rows(dataset.batch.X, np.random.default_rng(0).choice(dataset.row_count, count, False))
        return cls(dataset, sample.take_spaced_rows(), estimate_distinct_count(X))

    @property
    def batch(self) -> Batch:
        """All of them, for a dataset in memory."""
        assert self.dataset.batch is not None
        return self.dataset.batch


class SolverOptions(NamedTuple):
    """The estimator parameters that control the solve."""

    solver: str = "auto"
    """"auto", "cholesky" to always form HᵀH, or "pinv"."""
    precision: str = "auto"
    pinv_tolerance: float | None = None
    shares_alpha: bool = False
    """Whether one α is selected for all targets, as class outputs need if they are to be compared."""


class RidgeProblem(NamedTuple):
    layer: HiddenLayer
    data: TrainingRows | SufficientStatistics
    fixed_intercept: np.ndarray | None = None
    """Of each target. None fits one."""
    prior_scales: np.ndarray | None = None
    """L values. None stands for ones."""
    options: SolverOptions = SolverOptions()

    @property
    def allows_float32(self) -> bool:
        """Whether float32 activations are allowed, can be checked, and would save time."""
        if not isinstance(self.data, TrainingRows) or self.options.precision == "float64":
            return False
        row_count, node_count = self.data.dataset.row_count, self.layer.node_count
        return (
            row_count >= POLICY.min_rows_per_node * node_count
            and self.data.distinct_count >= POLICY.min_distinct_rows_per_node * node_count
            and row_count * node_count >= POLICY.min_float32_elements
            and ACTIVATIONS[self.layer.activation].is_continuous
        )

    def accumulate(
        self, backend: Backend, precision: Precision, as_qr_factor: bool = False
    ) -> SufficientStatistics:
        """Return the statistics on the solver backend. From rows, this costs a pass."""
        statistics = self.data
        if isinstance(statistics, TrainingRows):
            dataset, spaced_rows, _ = statistics
            statistics = accumulate_dataset(
                backend, dataset, self.layer, spaced_rows, precision, as_qr_factor
            )
        return statistics.to_backend(select_solver_backend(backend, self.layer.node_count))


class DeferredStatistics(Protocol):
    """Stands in for the statistics after a solver that did not form HᵀH."""

    def compute(self, backend: Backend) -> SufficientStatistics:
        """Return the statistics in float64, on the host."""


class RidgeSolution(NamedTuple):
    network: Network
    alpha: np.ndarray
    """Of each target."""
    solver: str
    precision: str
    """The type of the activations."""
    statistics: SufficientStatistics | None = None
    deferred_statistics: DeferredStatistics | None = None
    decomposition: GramEigendecomposition | None = None
