"""Decide whether conjugate gradients are faster than forming HᵀH, and how large their sketch should be.

For n rows, L nodes and m buckets, HᵀH costs n·L² operations. The sketch costs one pass and m·L², and more
buckets leave fewer passes to follow.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, BackendCosts, HiddenProducts, ProductCosts, get_host_backend
from elmx.core.activations import ACTIVATIONS
from elmx.core.ridge_problem import RidgeProblem, TrainingRows

_METHODS = ("add_sketch", "compute_gradient")
_UNCHECKED_BYTES = 2**24  # querying the free memory takes a millisecond


@dataclass(frozen=True)
class SketchCostConfig:
    buckets_per_node: tuple[int, ...] = (8, 12, 16, 24, 32, 48, 64)
    """With fewer, the sketch is too coarse to select α from."""
    log_error_reduction: float = 12
    """Passes · log(buckets per node), from observed pass counts."""
    alpha_selection_overhead: float = 1.5
    """Selecting α from a sketch takes more passes."""
    min_saved_seconds: float = 0.2
    """It can also move α by a step of its grid, so the gain must be clear."""


CONFIG = SketchCostConfig()


class SketchPlan(NamedTuple):
    products: HiddenProducts
    bucket_count: int


class _JobShape(NamedTuple):
    row_count: int
    node_count: int
    feature_count: int
    target_count: int


class _SketchEstimate(NamedTuple):
    seconds: float
    bucket_count: int


def select_sketch(backend: Backend, problem: RidgeProblem, selects_alpha: bool) -> SketchPlan | None:
    """Return the fastest sketch, or None if HᵀH should be formed.

    If the fit `selects_alpha`, then α and the guard depend on the sketch. One seed must give one model, so
    the decision and the sketch's size then follow from the job alone, by the costs of NumPy's kernels.
    """
    batch = problem.data.dataset.batch if isinstance(problem.data, TrainingRows) else None
    if batch is None or problem.options.solver != "auto" or not problem.allows_float32:
        return None
    job = _JobShape(
        batch.row_count, problem.layer.node_count, problem.layer.weights.shape[1], batch.Y.shape[1]
    )
    return plan_sketch(backend, job, problem.layer.activation, selects_alpha)


def plan_sketch(backend: Backend, job: _JobShape, activation: str, selects_alpha: bool) -> SketchPlan | None:
    """Compare the costs, for a problem that allows a sketch."""
    costs = backend.get_costs(np.float32)
    best = _find_fastest_sketch(
        job, get_host_backend().get_costs(np.float32) if selects_alpha else costs, selects_alpha
    )
    stored_bytes = 4 * job.row_count * (job.feature_count + job.target_count + 1)
    if best is None or (stored_bytes > _UNCHECKED_BYTES and stored_bytes > backend.get_memory_budget()):
        return None

    # The kernels may not amortize their start-up. The alternatives are then the generic products, and HᵀH.
    blocked, fused = (
        _estimate_sketch(job, costs, each) for each in (costs.blocked, costs.fused or costs.blocked)
    )
    gram_seconds = math.inf if selects_alpha else _estimate_gram(job, costs, costs.blocked)
    saved_seconds = min(gram_seconds, blocked.seconds) - fused.seconds
    formula = ACTIVATIONS[activation].formula
    if products := backend.load_fused_products(formula, np.float32, _METHODS, saved_seconds):
        return SketchPlan(products, best.bucket_count)
    if gram_seconds <= blocked.seconds:
        return None
    return SketchPlan(HiddenProducts(backend, formula), (best if selects_alpha else blocked).bucket_count)


def _find_fastest_sketch(job: _JobShape, costs: BackendCosts, selects_alpha: bool) -> _SketchEstimate | None:
    """Return the best sketch if it beats HᵀH once every kernel is loaded."""
    best = _estimate_sketch(job, costs, costs.fused or costs.blocked)
    seconds = best.seconds
    if selects_alpha:
        seconds = CONFIG.alpha_selection_overhead * seconds + CONFIG.min_saved_seconds
    return best if seconds < _estimate_gram(job, costs, costs.evaluate or costs.blocked) else None


def _estimate_gram(job: _JobShape, costs: BackendCosts, products: ProductCosts) -> float:
    per_element = products.estimate("evaluate", job.feature_count)
    per_element += costs.gram_per_node * (job.node_count + 2 * job.target_count)
    return job.row_count * job.node_count * per_element


def _estimate_sketch(job: _JobShape, costs: BackendCosts, products: ProductCosts) -> _SketchEstimate:
    """Return the size of sketch that takes the least time."""
    element_count = job.row_count * job.node_count
    first_pass = element_count * products.estimate("add_sketch", job.feature_count, 1)
    each_pass = element_count * products.estimate("compute_gradient", job.feature_count, job.target_count)

    def estimate_size(buckets_per_node: int) -> _SketchEstimate:
        bucket_count = buckets_per_node * job.node_count
        pass_count = CONFIG.log_error_reduction / math.log(buckets_per_node)
        gram = costs.gram_per_node * bucket_count * job.node_count**2
        return _SketchEstimate(
            first_pass + gram + pass_count * (each_pass + products.pass_latency), bucket_count
        )

    return min(map(estimate_size, CONFIG.buckets_per_node))
