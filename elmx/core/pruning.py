"""Rank the nodes of a layer by greedy forward selection, from its sufficient statistics alone."""

from typing import NamedTuple

import numpy as np

from elmx.core.linalg import select_forward
from elmx.core.precision import POLICY
from elmx.core.sufficient_statistics import SufficientStatistics


class NodeRanking(NamedTuple):
    order: np.ndarray
    rmse: np.ndarray
    """The training error of each target after each node, with the penalty included: count×q."""


def rank_nodes(
    statistics: SufficientStatistics,
    fixed_intercept: np.ndarray | None,
    penalties: np.ndarray | float,
    count: int,
) -> NodeRanking:
    """Return the best `count` nodes for host statistics. Each target counts relative to its variance."""
    centered = statistics.center_for_intercept(fixed_intercept).to_products()
    gram = np.array(centered.gram_matrix)
    target_squares = np.asarray(centered.target_sum_of_squares)
    gram.flat[:: len(gram) + 1] += penalties
    target_norms = np.sqrt(np.where(target_squares > 0, target_squares, 1))
    min_pivot = POLICY.min_relative_pivot * gram.diagonal().max() + np.finfo(float).tiny
    order, _, coefficients = select_forward(
        gram, np.asarray(centered.cross_product) / target_norms, count, min_pivot, 0.0
    )

    # The nodes that remove no error follow in their own order.
    order = np.append(order, np.setdiff1d(np.arange(len(gram)), order))[:count]
    reductions = np.pad((coefficients * target_norms) ** 2, ((0, count - len(coefficients)), (0, 0)))
    errors = np.maximum(target_squares - np.cumsum(reductions, axis=0), 0)
    return NodeRanking(order, np.sqrt(errors / statistics.total_weight))
