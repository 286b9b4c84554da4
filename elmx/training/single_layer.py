"""Train a model of one hidden layer: the ELM and FWKELM.

`LayerTrainer.train` initializes the layer, and then solves once for its output weights. The subclasses
differ in `initialize_layer`, and in the sample that it needs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from elmx.backends import Backend
from elmx.core.bootstrap_weights import compute_bootstrap_weights
from elmx.core.hidden_layer import HiddenLayer, create_dense_layer, create_rbf_layer
from elmx.core.memory_limits import require_memory
from elmx.core.ridge import solve_ridge
from elmx.core.ridge_problem import (
    DeferredStatistics,
    RidgeProblem,
    RidgeSolution,
    SolverOptions,
    TrainingRows,
)
from elmx.core.scaler import Scaler, compute_target_origin, fit_scaler, has_outliers
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.dataset import ArrayDataset, Dataset
from elmx.data.profile import DataProfile, ProfileOptions, get_sample_size, profile_dataset
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization import supervised_layer
from elmx.initialization.learned_weights import learn_feature_weights
from elmx.initialization.random_layer import draw_rbf_nodes, draw_sparse_layer, draw_uniform_layer
from elmx.initialization.supervised_layer import correct_optimism, fit_supervised_layer
from elmx.training.output_weights import solve_and_validate
from elmx.training.result import TrainingResult

_MIN_DEFAULT_NODE_COUNT = 300  # on the smallest public tables, more nodes than rows still gain
_OUTLIER_CLIP = 3.0  # standard deviations: about the range of a normal sample


class RBFParameters(NamedTuple):
    """An FWKELM's layer, as its attributes show it."""

    feature_weights: np.ndarray
    feature_weights_std: np.ndarray
    centers: np.ndarray
    bandwidths: np.ndarray


class HiddenLayerSpec(NamedTuple):
    """All that is decided before the output weights."""

    layer: HiddenLayer
    fixed_intercept: np.ndarray | None
    """Of each target. None fits one."""
    feature_range: np.ndarray
    """The training minimum and maximum of each feature, 2×p."""
    prior_scales: np.ndarray | None = None
    """Set for a supervised layer whose α is selected."""
    rbf_parameters: RBFParameters | None = None
    is_linear: bool = False
    """It matters only while the guard is fitted, and is not saved."""

    def create_problem(
        self, data: TrainingRows | SufficientStatistics, options: SolverOptions
    ) -> RidgeProblem:
        return RidgeProblem(self.layer, data, self.fixed_intercept, self.prior_scales, options)


class FittedLayer(NamedTuple):
    """What a model of one layer keeps besides its network, to be inspected, pruned or continued."""

    spec: HiddenLayerSpec
    statistics: SufficientStatistics | None
    alpha: np.ndarray
    solver: str
    precision: str
    deferred_statistics: DeferredStatistics | None = None
    """It holds training rows, so it is never saved."""

    @classmethod
    def from_solution(cls, spec: HiddenLayerSpec, solution: RidgeSolution) -> "FittedLayer":
        _, alpha, solver, precision, statistics, deferred_statistics, _ = solution
        return cls(spec, statistics, alpha, solver, precision, deferred_statistics)


@dataclass(frozen=True, kw_only=True)
class LayerTrainer(ABC):
    node_count: int | None
    """None follows the size of the data."""
    scaling: str | None
    fit_intercept: bool
    alpha: float | None
    """None selects one for each target."""
    solver_options: SolverOptions
    seed: int
    validates_given_alpha: bool = False

    max_default_node_count: ClassVar[int] = 1000
    """On the public regression tables, R² is level beyond it."""

    def train(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> TrainingResult[FittedLayer]:
        spec = self.initialize_layer(backend, dataset, profile)
        return self.solve(backend, spec, TrainingRows.from_sample(dataset, profile.sample), profile)

    @abstractmethod
    def initialize_layer(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> HiddenLayerSpec: ...

    def solve(
        self,
        backend: Backend,
        spec: HiddenLayerSpec,
        data: TrainingRows | SufficientStatistics,
        profile: DataProfile,
    ) -> TrainingResult[FittedLayer]:
        """Accumulate HᵀH and HᵀY unless `data` are those, and solve for the output weights."""
        problem = spec.create_problem(data, self.solver_options)
        if self.alpha is not None and not self.validates_given_alpha:
            solution = solve_ridge(backend, problem, self.alpha)
            return TrainingResult([solution.network], None, FittedLayer.from_solution(spec, solution))
        solution, oof_predictions, leverage = solve_and_validate(
            backend, problem, profile, self.alpha, self.seed
        )
        if spec.prior_scales is not None:
            oof_predictions = correct_optimism(profile.sample, oof_predictions, profile.validation_mask)
        return TrainingResult(
            [solution.network],
            oof_predictions,
            FittedLayer.from_solution(spec, solution),
            leverage,
            is_linear=spec.is_linear,
        )

    @property
    def computes_oof_predictions(self) -> bool:
        """Whether the fit computes out-of-fold predictions."""
        return self.alpha is None or self.validates_given_alpha

    @property
    def holds_out_rows(self) -> bool:
        return self.computes_oof_predictions

    @property
    def needs_sample(self) -> bool:
        """Whether the nodes are placed among the training rows."""
        return True

    @property
    def allows_local_layers(self) -> bool:
        """Whether the model selects its own size, and may be more than the textbook formula."""
        return self.node_count is None and self.alpha is None

    @property
    def depends_on_data(self) -> bool:
        return self.needs_sample or self.scaling is not None

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        self.require_memory(backend)
        sample_size = (
            self._get_sample_size(dataset.feature_count)
            if self.needs_sample or self.computes_oof_predictions
            else None
        )
        return ProfileOptions(
            sample_size,
            self.seed,
            self.scaling == "standard",
            with_extremes=self.computes_oof_predictions,
            holds_out_rows=self.holds_out_rows,
        )

    def compute_profile(self, backend: Backend, dataset: Dataset) -> DataProfile:
        return profile_dataset(backend, dataset, self.get_profile_options(backend, dataset))

    def require_memory(self, backend: Backend) -> None:
        node_count = self.node_count or self.max_default_node_count
        matrix_count = 4 + 2 * backend.get_worker_count()
        subject = f"A layer of {node_count:,} hidden nodes"
        require_memory(backend, node_count, matrix_count, subject, "Use a smaller n_hidden.")

    def _get_sample_size(self, feature_count: int) -> int:
        return get_sample_size(feature_count)

    def _get_node_count(self, profile: DataProfile) -> int:
        default = min(max(profile.sample.row_count, _MIN_DEFAULT_NODE_COUNT), self.max_default_node_count)
        return self.node_count or default

    def _create_spec(self, layer: HiddenLayer, profile: DataProfile) -> HiddenLayerSpec:
        fixed_intercept = None if self.fit_intercept else compute_target_origin(self.scaling, profile)
        return HiddenLayerSpec(layer, fixed_intercept, profile.features.bounds)


@dataclass(frozen=True, kw_only=True)
class RandomLayerTrainer(LayerTrainer):
    """An ELM whose nodes never see the targets: given as (W, b), uniform in a range, or otherwise sparse."""

    activation: str
    given_weights: tuple[np.ndarray, np.ndarray] | None = None
    weight_range: tuple[float, float] | None = None

    @property
    def needs_sample(self) -> bool:
        is_sparse = self.given_weights is None and self.weight_range is None
        return is_sparse or self.node_count is None or self.scaling == "robust"

    @property
    def allows_local_layers(self) -> bool:
        return False  # their cells are selected with the targets

    def initialize_layer(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> HiddenLayerSpec:
        scaler, node_count = fit_scaler(self.scaling, profile), self._get_node_count(profile)
        if self.given_weights is not None:
            W, b = self.given_weights
            if len(W) != profile.feature_count:
                raise ValueError(
                    f"init has W of shape {W.shape}, but X has {profile.feature_count} features. "
                    "W must have one row per feature and one column per node."
                )
            layer = create_dense_layer(scaler, W, b, self.activation)
        elif self.weight_range is not None:
            layer = draw_uniform_layer(scaler, node_count, self.activation, self.weight_range, self.seed)
        else:
            layer = draw_sparse_layer(scaler, node_count, self.activation, profile.sample, self.seed)
        return self._create_spec(layer, profile)


@dataclass(frozen=True, kw_only=True)
class SupervisedLayerTrainer(LayerTrainer):
    """An ELM whose nodes are initialized from the targets of all but one fold of the sample."""

    activation: str

    @property
    def holds_out_rows(self) -> bool:
        return True

    def _get_sample_size(self, feature_count: int) -> int:
        return get_sample_size(feature_count, supervised_layer.SIZE_CONFIG.sample_size)

    def initialize_layer(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> HiddenLayerSpec:
        layer, prior_scales, is_linear = fit_supervised_layer(
            fit_scaler(self.scaling, profile, supervised_layer.CONFIG.linear_range),
            profile.sample,
            profile.validation_mask,
            profile.sample.row_count if profile.is_complete else dataset.row_count,
            self.node_count,
            self.activation,
            create_rng(self.seed, RandomStream.SUPERVISED_NODES),
        )
        return self._create_spec(layer, profile)._replace(
            prior_scales=prior_scales if self.alpha is None else None, is_linear=is_linear
        )


@dataclass(frozen=True, kw_only=True)
class RBFLayerTrainer(LayerTrainer):
    """An FWKELM: the nodes exp(−‖(x − c) · w‖² / 2σ²), with one weight w for each feature."""

    weighting: str | np.ndarray
    """"bootstrap", "learned", or the weights."""
    replicate_count: int
    statistic: str
    allows_robust_scaling: bool = False
    """Whether to scale robustly instead, if outliers would compress the rest of a feature."""

    max_default_node_count = 600  # 1,000 take over twice the time, for 0.005 of mean R²

    def initialize_layer(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> HiddenLayerSpec:
        is_robust = self.allows_robust_scaling and has_outliers(profile)
        scaler = fit_scaler("robust" if is_robust else self.scaling, profile)
        weights, weights_std = self._compute_feature_weights(backend, dataset, profile, scaler, is_robust)
        scaler = scaler.multiply(weights).center_on(profile.sample.X)
        centers, bandwidths = draw_rbf_nodes(scaler, self._get_node_count(profile), profile.sample, self.seed)
        layer = create_rbf_layer(scaler, scaler.transform(centers), 0.5 / bandwidths[:, None] ** 2, "rbf")
        parameters = RBFParameters(weights, weights_std, centers, bandwidths)
        return self._create_spec(layer, profile)._replace(rbf_parameters=parameters)

    def _compute_feature_weights(
        self, backend: Backend, dataset: Dataset, profile: DataProfile, scaler: Scaler, is_robust: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and their standard deviation over bootstrap replicates."""
        if isinstance(self.weighting, np.ndarray):
            return self.weighting / self.weighting.sum(), np.zeros(profile.feature_count)
        if self.weighting == "learned":
            return learn_feature_weights(backend, scaler, profile.sample), np.zeros(profile.feature_count)
        if is_robust:  # clipped, so that a feature with outliers weighs as much as one without
            U = np.clip(scaler.transform(profile.sample.X), -_OUTLIER_CLIP, _OUTLIER_CLIP)
            dataset = ArrayDataset(profile.sample._replace(X=U, folds=None))
            profile = profile_dataset(backend, dataset, ProfileOptions(dataset.row_count, self.seed))
        replicates = compute_bootstrap_weights(
            backend, dataset, profile, self.replicate_count, self.statistic, self.seed
        )
        return replicates.mean(axis=0), replicates.std(axis=0)
