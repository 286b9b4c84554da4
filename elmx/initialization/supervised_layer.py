"""The default hidden layer, whose nodes are initialized from the targets.

It is found in NumPy, on a bounded sample, by linear solves. The result is an ordinary dense layer with a
prior scale for each node, and the output weights are then one ridge solve on all the rows. It has:

1. skip connections, which give each feature a linear effect;
2. a few nodes that Gauss-Newton steps have optimized, for what is smooth;
3. steps and steep nodes, selected for what those leave unexplained;
4. random nodes along the features that mattered, for effects that the sample could not tell from noise.

With many features or targets, `linear_baseline` checks that all this improves on a linear model.

Selection is discrete, so any change in rounding can lead to another, equally good layer. Two things keep a
seed to one layer: the sample is quantized, and a backend's scope limits BLAS to one thread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.activations import DENSE_ACTIVATIONS, Activation
from elmx.core.gradient_outer_product import GradientOuterProduct
from elmx.core.hidden_layer import HiddenLayer
from elmx.core.linalg import to_float32
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.initialization import gauss_newton
from elmx.initialization.candidate_nodes import (
    PenalizedDesign,
    draw_axis_nodes,
    draw_perturbed_nodes,
    draw_random_nodes,
    find_step_nodes,
    select_nodes,
)
from elmx.initialization.feature_screening import reduce_features, screen_features
from elmx.initialization.gauss_newton import OptimizedNodes, compute_design, optimize_nodes
from elmx.initialization.linear_baseline import fit_linear_baseline, needs_linear_baseline
from elmx.initialization.standardized_sample import StandardizedSample, is_binary, standardize_sample

SUPERVISED_ACTIVATIONS = tuple(name for name, each in DENSE_ACTIVATIONS.items() if each.derivative)


@dataclass(frozen=True)
class LayerSizeConfig:
    """These trade accuracy against time.

    On the public tables of over 5,000 rows, mean R² rises by 0.013 from 6 steps to 11, by 0.006 from 120
    nodes (at 1,000 rows) to 190, and by 0.005 from 3,000 sampled rows to 5,000.
    """

    sample_size: int = 4000
    max_skip_connections: int = 1000
    nodes_at_1000_rows: int = 150
    node_growth_exponent: float = 0.16
    node_count_range: tuple[int, int] = (60, 600)
    optimized_per_sqrt_row: float = 0.7
    optimized_count_range: tuple[int, int] = (6, 36)
    selected_fraction: float = 0.28
    max_selected_count: int = 120
    step_counts: tuple[int, int] = (16, 10)
    """Up to 1,000 sampled rows, and for more."""
    binary_factors: tuple[float, float, float] = (2.1, 1.7, 3.0)
    """On all nodes, the optimized ones, and the random ones' variance: a class boundary needs more."""


@dataclass(frozen=True)
class SupervisedLayerConfig:
    linear_range: float = 2.5
    """Of the robust scaler. Against 1, it gains 0.005 of mean R²."""
    max_straightened_value: float = 3.0
    """Inside the asinh: six standard deviations of a normal feature."""
    straightening_factor: float = 10.0
    """On the linear range of such a feature in a linear layer. It gains up to 0.01 of R²."""
    min_row_counts: tuple[int, int] = (8, 2)
    """Training and validation rows, below which all nodes are random."""
    min_relative_weight: float = 1e-6
    """Of a row against the heaviest. Float32 could not resolve a lighter one."""
    skip_slope: float = 0.05
    """tanh is then within 1 % of a line, over three standard deviations."""
    step_candidates_per_node: int = 3
    steep_candidates_per_node: int = 4
    candidate_steepness: float = 3.5
    axis_steepness: float = 5.0
    random_steepness: float = 1.8
    perturbed_fraction: float = 0.4
    axis_fraction: float = 0.18

    # Prior variances of output weights. Those of fitted nodes are the mean square of their fitted weights.

    perturbed_variance: float = 6.0
    """This and the next two are the total of a group, as a multiple of the noise."""
    axis_variance: float = 2.5
    random_variance: float = 6.0
    unseen_feature_effect: float = 10.0
    """Of a flag that no sampled row has, in standard deviations of the target."""
    default_noise: float = 0.1

    # How much the errors of rows that the layer has seen understate those of new rows

    default_optimism: float = 1.25
    """The ratio that public tables show with `optimism_row_count` validation rows. It fades with more."""
    optimism_row_count: int = 20
    optimism_tolerance: float = 0.5
    """Divided by √(validation rows): about half a standard error of the measured log ratio."""


SIZE_CONFIG, CONFIG = LayerSizeConfig(), SupervisedLayerConfig()


class SupervisedLayer(NamedTuple):
    layer: HiddenLayer
    prior_scales: np.ndarray
    """A node's output weights are penalized by α / scale². The best α is then near the mean row weight."""
    is_linear: bool = False
    """Whether it has only its skip connections."""


class _LayerSizes(NamedTuple):
    skip_count: int
    nonlinear_count: int
    optimized_count: int
    max_step_count: int
    max_selected_count: int
    """From each pool of candidates."""
    random_variance_factor: float
    """More rows support more detail."""
    sampled_fraction: float


class _NodeGroup(NamedTuple):
    weights: np.ndarray
    """L×(p + 1), over a sample's features."""
    variances: np.ndarray
    """The prior variance of each node's output weight."""


class _NonlinearNodes(NamedTuple):
    nodes: _NodeGroup
    slope_variances: np.ndarray
    """The prior variance of each feature's linear effect."""
    noise: float


def fit_supervised_layer(
    scaler: Scaler,
    sample: Batch,
    validation_mask: np.ndarray,
    total_row_count: int,
    node_count: int | None,
    activation_name: str,
    rng: np.random.Generator,
) -> SupervisedLayer:
    """Return a dense layer for a shuffled host sample.

    Parameters
    ----------
    scaler : Scaler
    sample : Batch
        At most `SIZE_CONFIG.sample_size` rows, with positive weights.
    validation_mask : ndarray of shape (n,)
        About a fifth of the rows. No node is fitted to their targets, which only decide when to stop, so
        their errors are those of new rows.
    total_row_count : int
        The number of rows that the output weights will be fitted to.
    node_count : int or None
        None follows the size of the data.
    activation_name : str
        One of `SUPERVISED_ACTIVATIONS`.
    rng : Generator
    """
    U = scaler.transform(sample.X)
    activation = DENSE_ACTIVATIONS[activation_name]
    weights = sample.fill_weights().weights
    row_count, feature_count = U.shape
    weights = np.maximum(weights, CONFIG.min_relative_weight * weights.max())
    standardized, moments = standardize_sample(U, sample.Y, weights, validation_mask, rng)
    sizes = _plan_sizes(U.shape, total_row_count, len(standardized.targets), is_binary(sample.Y), node_count)
    nonlinear, slope_variances, noise = _fit_nonlinear_nodes(activation, standardized, sizes, rng)

    # A feature that is constant here may be a rare flag. It is scaled as if one row differed by one.
    varies, training = moments.std > 0, slice(standardized.training_count)
    variances = np.full(feature_count, CONFIG.unseen_feature_effect**2 / row_count)
    trends = np.zeros(feature_count)
    variances[varies] = slope_variances
    trends[varies] = standardized.features[:-1, training] @ standardized.targets[:1, training].sum(axis=0)
    skips = _create_skip_connections(activation, variances, trends, sizes.skip_count)

    nodes = np.vstack([skips.weights, np.zeros((sizes.nonlinear_count, feature_count + 1))])
    nodes[sizes.skip_count :, np.append(varies, True)] = nonlinear.weights
    nodes[:, :-1] /= np.where(varies, moments.std, row_count**-0.5)
    nodes[:, -1] -= nodes[:, :-1] @ moments.mean
    prior_scales = np.sqrt(np.concatenate([skips.variances, nonlinear.variances]) / noise) / activation.gain
    layer = HiddenLayer(scaler, nodes / activation.slope, activation_name)
    if not (sizes.skip_count and needs_linear_baseline(sample, validation_mask)):
        return SupervisedLayer(layer, prior_scales)

    baseline = fit_linear_baseline(layer, prior_scales, sizes.skip_count, sample, validation_mask)
    if baseline.is_as_accurate and node_count is None:
        linear_layer = layer.select_nodes(slice(sizes.skip_count))._replace(
            scaler=_straighten_scaler(scaler, sample.X)
        )
        return SupervisedLayer(linear_layer, np.full(sizes.skip_count, baseline.scale), is_linear=True)
    prior_scales[: sizes.skip_count] = np.hypot(prior_scales[: sizes.skip_count], baseline.weak_scale)
    return SupervisedLayer(layer, prior_scales)


def correct_optimism(sample: Batch, oof_predictions: np.ndarray, validation_mask: np.ndarray) -> np.ndarray:
    """Return out-of-fold predictions, m×q, for a layer that has seen all targets but the validation rows'.

    Leaving a row out of the solve does not take it out of the layer, so the errors of the other rows are too
    small. They are enlarged until they match the validation errors, by the mean square root of their size. A
    difference from the default optimism that chance could explain is ignored.
    """
    if validation_mask.all():
        return oof_predictions
    errors = sample.Y - oof_predictions
    weights = sample.normalize_weights()
    count = validation_mask.sum()
    unseen, seen = (
        np.average(np.abs(errors[mask]) ** 0.5, 0, weights[mask])
        for mask in (validation_mask, ~validation_mask)
    )
    fading = min(2 * CONFIG.optimism_row_count / (CONFIG.optimism_row_count + count), 1)
    expected = np.log(CONFIG.default_optimism) * fading
    tolerance = CONFIG.optimism_tolerance / np.sqrt(count)
    excess = 2 * np.log((unseen + 1e-100) / (seen + 1e-100)) - expected
    factor = np.exp(np.maximum(expected + excess - np.clip(excess, -tolerance, tolerance), 0))
    return np.where(validation_mask[:, None], oof_predictions, sample.Y - factor * errors)


def _straighten_scaler(scaler: Scaler, X: np.ndarray) -> Scaler:
    """Return a robust scaler that no longer bends the features without heavy tails, for a linear layer."""
    if not scaler.uses_asinh:
        return scaler
    is_light_tailed = np.abs(X - scaler.offset).max(axis=0) * scaler.scale < CONFIG.max_straightened_value
    factors = np.where(is_light_tailed, CONFIG.straightening_factor, 1)
    return scaler._replace(scale=scaler.scale / factors).multiply(factors)


def _plan_sizes(
    shape: tuple[int, ...],
    total_row_count: int,
    target_count: int,
    has_binary_targets: bool,
    node_count: int | None,
) -> _LayerSizes:
    """Return the sizes for a sample of this shape. A given `node_count` is met exactly."""
    config, (row_count, feature_count) = SIZE_CONFIG, shape
    total_row_count = max(total_row_count, row_count)
    thousands, target_factor = total_row_count / 1000, max(target_count, 1) ** 0.25
    nonlinear = config.nodes_at_1000_rows * thousands**config.node_growth_exponent
    optimized = config.optimized_per_sqrt_row * (0.8 * row_count) ** 0.5 * target_factor
    optimized = np.clip(optimized, *config.optimized_count_range)
    variance_factor = thousands**0.5
    if has_binary_targets:
        nonlinear, optimized, variance_factor = np.multiply(
            (nonlinear, optimized, variance_factor), config.binary_factors
        )
        nonlinear *= target_factor

    skip_count = min(feature_count, config.max_skip_connections if node_count is None else node_count // 2)
    nonlinear_count = (
        int(np.clip(nonlinear, *config.node_count_range)) if node_count is None else node_count - skip_count
    )
    optimized_count = min(int(optimized), (nonlinear_count + 1) // 2)
    return _LayerSizes(
        skip_count,
        nonlinear_count,
        optimized_count,
        config.step_counts[row_count > 1000],
        min(int(config.selected_fraction * (nonlinear_count - optimized_count)), config.max_selected_count),
        variance_factor,
        row_count / total_row_count,
    )


def _create_skip_connections(
    activation: Activation, variances: np.ndarray, trends: np.ndarray, count: int
) -> _NodeGroup:
    """Return nodes with slopes so small that each is nearly linear in its feature.

    `variances` are those of the features' slopes. With fewer nodes than features, the weaker features share
    nodes, each with the sign of its trend so that their effects add up.
    """
    feature_count = len(variances)
    nodes = np.zeros((count, feature_count + 1))
    if count == 0:
        return _NodeGroup(nodes, np.empty(0))
    node_indices = np.arange(feature_count)
    if count < feature_count:
        own_count = count // 2
        shared = own_count + np.arange(feature_count - own_count) * (count - own_count) // (
            feature_count - own_count
        )
        node_indices[np.argsort(-variances)] = np.concatenate([np.arange(own_count), shared])
    sharing_counts = np.bincount(node_indices)[node_indices]
    signs = np.where((sharing_counts > 1) & (trends < 0), -1, 1)
    nodes[node_indices, np.arange(feature_count)] = CONFIG.skip_slope * signs / np.sqrt(sharing_counts)
    nodes[:, -1] = activation.linear_point
    return _NodeGroup(nodes, np.bincount(node_indices, variances) / CONFIG.skip_slope**2)


def _fit_nonlinear_nodes(
    activation: Activation, sample: StandardizedSample, sizes: _LayerSizes, rng: np.random.Generator
) -> _NonlinearNodes:
    row_counts = sample.training_count, sample.row_count - sample.training_count
    if (
        np.less(row_counts, CONFIG.min_row_counts).any()
        or len(sample.features) == 1
        or len(sample.targets) == 0
    ):
        return _draw_without_targets(sample, sizes.nonlinear_count, rng)
    relevance = screen_features(sample.split()[0])
    features, reduced_relevance, projection = reduce_features(sample, relevance, rng)
    sample = sample._replace(features=np.vstack([features, sample.features[-1]]))
    nodes, slope_variances, noise = _run_stages(activation, sample, reduced_relevance, sizes, rng)
    weights = np.column_stack([nodes.weights[:, :-1] @ projection, nodes.weights[:, -1]])
    return _NonlinearNodes(nodes._replace(weights=weights), slope_variances @ projection**2, noise)


def _draw_without_targets(
    sample: StandardizedSample, count: int, rng: np.random.Generator
) -> _NonlinearNodes:
    if (feature_count := len(sample.features) - 1) == 0:
        return _NonlinearNodes(_share_variance(np.zeros((count, 1)), 1.0), np.empty(0), CONFIG.default_noise)
    uniform = np.full(feature_count, 1 / feature_count)
    nodes = draw_random_nodes(sample, uniform, count, CONFIG.random_steepness, rng)
    return _NonlinearNodes(_share_variance(nodes, 1.0), uniform, CONFIG.default_noise)


def _run_stages(
    activation: Activation,
    sample: StandardizedSample,
    relevance: np.ndarray,
    sizes: _LayerSizes,
    rng: np.random.Generator,
) -> _NonlinearNodes:
    """Return the optimized, the selected and the random nodes."""
    optimized = optimize_nodes(
        activation, sample, relevance, sizes.optimized_count, sizes.max_step_count, rng
    )
    output_weights, slopes = np.split(optimized.output_weights[:-1], [sizes.optimized_count])
    noise = min(max(optimized.validation_error, gauss_newton.CONFIG.min_noise), 1.0)
    importance = _measure_gradients(activation, optimized, sample)

    groups = [_share_variance(optimized.weights, _sum_mean_squares(output_weights))]
    if sizes.max_selected_count:
        groups += _select_from_pools(activation, sample, optimized, importance, noise, sizes, rng)

    count = sizes.nonlinear_count - sum(len(group.weights) for group in groups)
    perturbed_count = int(CONFIG.perturbed_fraction * count)
    axis_count = int(CONFIG.axis_fraction * count) if activation.is_sigmoidal else 0
    random_count = count - perturbed_count - axis_count
    variance = noise * sizes.random_variance_factor
    perturbed = draw_perturbed_nodes(sample, importance, perturbed_count, optimized.weights, rng)
    along_axes = draw_axis_nodes(sample, importance, axis_count, CONFIG.axis_steepness, rng)
    random = draw_random_nodes(sample, importance, random_count, CONFIG.random_steepness, rng)
    groups += [
        _share_variance(perturbed, CONFIG.perturbed_variance * variance),
        _share_variance(along_axes, CONFIG.axis_variance * variance),
        _share_variance(random, CONFIG.random_variance * variance),
    ]

    nodes = _NodeGroup(*map(np.concatenate, zip(*groups, strict=True)))
    return _NonlinearNodes(nodes, _sum_mean_squares(slopes) * importance, noise)


def _measure_gradients(
    activation: Activation, optimized: OptimizedNodes, sample: StandardizedSample
) -> np.ndarray:
    """Return each feature's fraction of the fit's mean squared gradient, slightly flattened."""
    assert activation.derivative is not None
    preactivations = to_float32(optimized.weights) @ sample.features
    feature_count = len(sample.features) - 1
    derivatives = activation.derivative(preactivations, activation.evaluate_formula(preactivations))
    gradients = GradientOuterProduct.from_derivatives(  # a linear term is a node with a derivative of one
        np.vstack([optimized.weights[:, :-1], np.eye(feature_count)]),
        np.vstack([derivatives, np.ones((feature_count, sample.row_count), np.float32)]),
        optimized.output_weights[:-1],
    )
    flattened = np.maximum(gradients.compute_diagonal() / sample.row_count, 1e-16) ** 0.75
    return flattened / flattened.sum()


def _select_from_pools(
    activation: Activation,
    sample: StandardizedSample,
    optimized: OptimizedNodes,
    importance: np.ndarray,
    noise: float,
    sizes: _LayerSizes,
    rng: np.random.Generator,
) -> list[_NodeGroup]:
    """Select steps, and then steep nodes, for what the optimized nodes leave unexplained."""
    training, max_count = sample.split()[0], sizes.max_selected_count
    H = compute_design(activation, optimized.weights, sample)
    design = PenalizedDesign(H, noise / np.concatenate([np.ones(sizes.optimized_count), importance, [1]]))
    half = CONFIG.steep_candidates_per_node * max_count // 2
    steep = draw_random_nodes(training, importance, half, CONFIG.candidate_steepness, rng)
    pools = [np.vstack([steep, draw_perturbed_nodes(training, importance, half, optimized.weights, rng)])]
    if activation.is_sigmoidal:
        residuals = training.targets - to_float32(optimized.output_weights.T) @ H[:, : training.row_count]
        step_count = CONFIG.step_candidates_per_node * max_count
        pools.insert(0, find_step_nodes(training, importance, step_count, residuals * training.sqrt_weights))

    groups = []
    for pool in filter(len, pools):
        candidates = activation.evaluate_formula(to_float32(pool) @ sample.features)
        candidates *= sample.sqrt_weights
        indices, output_weights, design = select_nodes(
            sample, design, candidates, max_count, noise, sizes.sampled_fraction
        )
        groups.append(_share_variance(pool[indices], _sum_mean_squares(output_weights)))
    return groups


def _share_variance(weights: np.ndarray, total_variance: float) -> _NodeGroup:
    return _NodeGroup(weights, np.full(len(weights), total_variance) / len(weights))


def _sum_mean_squares(output_weights: np.ndarray) -> float:
    """Return the total over the nodes of the mean square over the targets. It is positive."""
    return float(((output_weights**2).mean(axis=1) + 1e-8).sum())
