"""Solve a fitted layer again from its statistics alone: after more rows, or with fewer nodes."""

import numpy as np

from elmx.backends import Backend
from elmx.core.leverage import create_leverage_sketch
from elmx.core.network import Network
from elmx.core.pruning import NodeRanking, rank_nodes
from elmx.core.ridge import solve_ridge
from elmx.core.ridge_problem import SolverOptions
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.predictor import Predictor
from elmx.training.single_layer import FittedLayer, HiddenLayerSpec


def require_statistics(fitted: FittedLayer, method: str) -> SufficientStatistics:
    if fitted.statistics is None:
        raise ValueError(
            f"{method} needs the sufficient statistics (HᵀH) of the training rows, which this model of "
            f'{fitted.spec.layer.node_count:,} nodes did not keep. Fit it with solver="cholesky", '
            "and save it with resumable=True."
        )
    return fitted.statistics


def solve_from_statistics(
    backend: Backend,
    predictor: Predictor,
    spec: HiddenLayerSpec,
    statistics: SufficientStatistics,
    alpha: np.ndarray,
    seed: int,
    pinv_tolerance: float | None = None,
) -> tuple[Predictor, FittedLayer]:
    """Return the predictor with a new network. Each target keeps its α."""
    guard = predictor.guard
    problem = spec.create_problem(statistics, SolverOptions("cholesky", pinv_tolerance=pinv_tolerance))
    needs_decomposition = guard is not None or spec.prior_scales is not None or np.ptp(alpha) > 0
    solution = solve_ridge(backend, problem, alpha if needs_decomposition else float(alpha[0]))
    if guard is not None:
        assert solution.decomposition is not None
        sketch = create_leverage_sketch(solution.decomposition, alpha, spec.prior_scales, seed)
        guard = guard._replace(model_leverage_sketches=[sketch])
    return predictor._replace(networks=[solution.network], guard=guard), FittedLayer.from_solution(
        spec, solution
    )


def rank_layer_nodes(fitted: FittedLayer, node_count: int) -> NodeRanking:
    statistics, spec = require_statistics(fitted, "prune"), fitted.spec
    if node_count > spec.layer.node_count:
        raise ValueError(
            f"n_hidden must be at most the model's {spec.layer.node_count} nodes; got {node_count}."
        )
    penalties = fitted.alpha.min() / (1 if spec.prior_scales is None else spec.prior_scales**2)
    return rank_nodes(statistics, spec.fixed_intercept, penalties, node_count)


def prune_layer(
    backend: Backend,
    predictor: Predictor,
    fitted: FittedLayer,
    node_count: int,
    seed: int,
    pinv_tolerance: float | None,
) -> tuple[Predictor, FittedLayer]:
    """Keep the best nodes, and no local layer, and solve again. The intervals widen by the added error."""
    order = rank_layer_nodes(fitted, node_count).order
    spec = fitted.spec
    full, local = predictor.networks[0], predictor.local_network
    rbf, statistics = spec.rbf_parameters, require_statistics(fitted, "prune")
    spec = spec._replace(
        layer=spec.layer.select_nodes(order),
        prior_scales=None if spec.prior_scales is None else spec.prior_scales[order],
        rbf_parameters=rbf and rbf._replace(centers=rbf.centers[order], bandwidths=rbf.bandwidths[order]),
    )
    predictor, pruned = solve_from_statistics(
        backend,
        predictor._replace(local_network=None),
        spec,
        statistics.select_nodes(order),
        fitted.alpha,
        seed,
        pinv_tolerance,
    )
    if (intervals := predictor.intervals) is not None:
        centered = statistics.center_for_intercept(spec.fixed_intercept)
        added = _compute_mean_squared_difference(centered, full, predictor.networks[0], order)
        added += 0 if local is None else local.output_variance * local.output_scale**2
        predictor = predictor._replace(
            intervals=intervals._replace(pruning_variance=intervals.pruning_variance + added)
        )
    return predictor, pruned._replace(precision=fitted.precision)


def _compute_mean_squared_difference(
    centered: SufficientStatistics, full: Network, pruned: Network, order: np.ndarray
) -> np.ndarray:
    """Return dᵀHᵀHd / total weight, for the difference d of the two networks' output weights."""
    difference = full.output_weights.copy()
    difference[order] -= pruned.output_weights
    sse = (difference * (centered.to_products().gram_matrix @ difference)).sum(axis=0)
    return np.maximum(sse / centered.total_weight, 0)
