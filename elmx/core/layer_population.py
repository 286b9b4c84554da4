"""Fit and score k candidate hidden layers of L nodes at once.

The layers of a group are stacked into one layer of k·L nodes, so one product gives every activation. Each
candidate then has its own normal equations, which are formed and solved as a batch:

    β = (DᵀD + α / gain² · I)⁻¹ DᵀY,   where D = T + shift.

T (n×L) holds the activations before their gain and offset. Without an intercept, shift = offset / gain, so
that D = H / gain. With one, shift is minus the mean of T, so that D is centered. Y (n×q) has its offset
subtracted. Everything is float64. The operations and the waits for the device are per group, not per
candidate.
"""

from functools import partial
from operator import add, iadd
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, HiddenProducts, fetch_rows
from elmx.core.factorizations import draw_probe_signs, is_solve_accurate
from elmx.core.hidden_layer import HiddenLayer, LayerConstants, compute_features, select_products
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.blocks import Block, reduce_blocks

_MIN_BLOCK_SIZE = 512  # with fewer rows, adding up the Gram matrices costs as much as forming them
_EXPECTED_CALL_COUNT = 100  # a search scores a population in each generation, which amortizes a kernel


class PopulationProblem(NamedTuple):
    """What the candidates share."""

    layer: HiddenLayer
    """Its scaler, activation and shape. Its weights are not used."""
    training: Batch
    validation: Batch
    alpha: float
    fit_intercept: bool
    target_offset: np.ndarray
    """q values: the fixed intercept or, if one is fitted, any point among the targets."""


class _GroupConstants(NamedTuple):
    layer: LayerConstants
    products: HiddenProducts
    fit_intercept: bool


class _SharedArrays(NamedTuple):
    scaler: Scaler
    target_offset: Array
    probe_signs: Array


class _GroupSums(NamedTuple):
    gram: Array
    """TᵀT, k×L×L."""
    cross: Array
    """TᵀY, k×L×q."""
    node_sums: Array
    """k×L×1."""
    target_sums: Array
    """1×1×q."""
    row_count: Array


class _GroupSolution(NamedTuple):
    output_weights: Array
    """βᵀ, k×q×L."""
    intercept: Array
    """k×q×1."""
    is_accurate: Array
    """k flags."""


def compute_population_errors(backend: Backend, problem: PopulationProblem, W: Array, b: Array) -> np.ndarray:
    """Return each candidate's validation sum of squared errors: k values, on the host.

    W is k×p×L and b is k×L, on any backend. The result is NaN for a candidate whose normal equations are not
    finite, or too ill-conditioned for the precision contract.
    """
    layer, candidate_count = problem.layer, len(W)
    row_count = problem.training.row_count + problem.validation.row_count
    evaluated_row_count = _EXPECTED_CALL_COUNT * candidate_count * row_count
    products = select_products(backend, layer, evaluated_row_count, np.float64, "evaluate")
    layer_constants, layer_arrays = layer.to_backend(backend)
    constants = _GroupConstants(layer_constants, products, problem.fit_intercept)
    shared = _SharedArrays(
        layer_arrays.scaler,
        *map(backend.asarray, (problem.target_offset, draw_probe_signs(layer.node_count))),
    )
    group_count, block_size = plan_groups(backend, problem, candidate_count)
    stack_weights = partial(backend.compile(_stack_weights), backend, constants)
    add_block = partial(backend.compile(_add_block), backend, constants, shared)
    solve = partial(backend.compile(_solve), backend, constants, shared)
    sum_squared_errors = partial(backend.compile(_sum_squared_errors), backend, constants, shared)

    def score_group(index: int) -> Array:
        start, stop = (candidate_count * position // group_count for position in (index, index + 1))
        weights = stack_weights(*(fetch_rows(backend, array, start, stop) for array in (W, b)))

        def accumulate(sums: _GroupSums | None, block: Block) -> _GroupSums:
            return add_block(weights, sums, block.X, block.Y, block.weights)

        def add_errors(total: Array | None, block: Block) -> Array:
            errors = sum_squared_errors(weights, solution, block.X, block.Y, block.weights)
            return errors if total is None else total + errors

        sums = reduce_blocks(backend, problem.training, block_size, accumulate, _merge_sums)
        solution = solve(weights, sums, problem.alpha)
        return reduce_blocks(backend, problem.validation, block_size, add_errors, add)

    groups = backend.map(score_group, range(group_count))
    return np.concatenate([backend.to_numpy(errors) for errors in groups])


def plan_groups(backend: Backend, problem: PopulationProblem, candidate_count: int) -> tuple[int, int]:
    """Return the number of groups of candidates, and of rows in a block, that keep to the block memory."""
    node_count, values_per_row = problem.layer.weights.shape
    values_per_row += (target_count := len(problem.target_offset))
    # A node holds a block of activations, a row of its normal equations, and its own weights.
    values_per_node = max(min(problem.training.row_count, _MIN_BLOCK_SIZE), 2 * node_count, values_per_row)
    max_group_size = max(1, backend.get_block_size(values_per_node, min_size=1) // node_count)
    worker_count = backend.get_worker_count()
    group_count = min(candidate_count, worker_count * -(-candidate_count // (max_group_size * worker_count)))
    values_per_row += -(-candidate_count // group_count) * (node_count + target_count)
    return group_count, backend.get_block_size(values_per_row, min_size=_MIN_BLOCK_SIZE)


def _stack_weights(backend: Backend, constants: _GroupConstants, W: Array, b: Array) -> Array:
    """Return [Wᵀ b] of each candidate, k×L×(p + 1), times the activation's slope."""
    xp = backend.xp
    parts = [xp.swapaxes(W, 1, 2).astype(np.float64), b[:, :, None].astype(np.float64)]
    return constants.layer.activation.slope * xp.concatenate(parts, axis=2)


def _evaluate_block(
    backend: Backend, constants: _GroupConstants, shared: _SharedArrays, weights: Array, X: Array, Y: Array
) -> tuple[Array, Array]:
    """Return Tᵀ of the stacked layer, k·L×m, and Yᵀ less its offset, q×m."""
    features = compute_features(backend, constants.layer, shared.scaler, X)
    activations = constants.products.evaluate(weights.reshape(-1, weights.shape[2]), features)
    return activations, backend.center_and_transpose(Y, shared.target_offset, np.float64)


def _add_block(
    backend: Backend,
    constants: _GroupConstants,
    shared: _SharedArrays,
    weights: Array,
    sums: _GroupSums | None,
    X: Array,
    Y: Array,
    row_mask: Array | None,
) -> _GroupSums:
    xp, shape = backend.xp, (*weights.shape[:2], -1)
    activations, targets = _evaluate_block(backend, constants, shared, weights, X, Y)
    if row_mask is None:
        row_mask = xp.ones(len(Y))
    else:
        activations, targets = activations * row_mask[None], targets * row_mask[None]
    by_candidate = activations.reshape(shape)
    added = _GroupSums(
        backend.matmul(by_candidate, xp.swapaxes(by_candidate, 1, 2)),
        backend.matmul(activations, targets.T).reshape(shape),
        backend.matmul(activations, row_mask[:, None]).reshape(shape),
        xp.sum(targets, axis=1).reshape(1, 1, -1),
        xp.sum(row_mask),
    )
    return added if sums is None else _merge_sums(sums, added)


def _merge_sums(a: _GroupSums, b: _GroupSums) -> _GroupSums:
    return _GroupSums(*map(iadd, a, b))


def _solve(
    backend: Backend,
    constants: _GroupConstants,
    shared: _SharedArrays,
    weights: Array,
    sums: _GroupSums,
    alpha: float,
) -> _GroupSolution:
    """Apply DᵀD = TᵀT + uvᵀ + vuᵀ, where v = shift and u = ΣT + n · shift / 2, and solve."""
    xp, activation = backend.xp, constants.layer.activation
    candidate_count, node_count, _ = weights.shape
    gram, cross, node_sums, target_sums, row_count = sums
    if constants.fit_intercept:
        shift, target_mean = -node_sums / row_count, target_sums / row_count
    else:
        shift = xp.full_like(node_sums, activation.offset / activation.gain)
        target_mean = xp.zeros_like(target_sums)
    u = node_sums + 0.5 * row_count * shift
    left, right = xp.concatenate([u, shift], axis=2), xp.concatenate([shift, u], axis=2)
    matrices = backend.matmul(left, xp.swapaxes(right, 1, 2))
    matrices += gram
    matrices += alpha / activation.gain**2 * xp.eye(node_count)[None]

    signs = xp.broadcast_to(shared.probe_signs, (candidate_count, *shared.probe_signs.shape))
    cross = cross + shift * target_sums
    solved = backend.solve_batch(matrices, xp.concatenate([cross, signs], axis=2))
    output_weights, probes = solved[:, :, : cross.shape[2]], solved[:, :, cross.shape[2] :]
    intercept = target_mean + xp.sum(shift * output_weights, axis=1, keepdims=True)

    # Rounding follows the size of the terms of DᵀD, however much of them cancels.
    trace = xp.trace(gram, axis1=1, axis2=2) + row_count * xp.sum(shift * shift, axis=(1, 2))
    is_accurate = is_solve_accurate(trace, xp.max(xp.mean(probes * probes, axis=2), axis=1))
    is_accurate &= xp.all(xp.isfinite(weights), axis=(1, 2))
    return _GroupSolution(xp.swapaxes(output_weights, 1, 2).copy(), xp.swapaxes(intercept, 1, 2), is_accurate)


def _sum_squared_errors(
    backend: Backend,
    constants: _GroupConstants,
    shared: _SharedArrays,
    weights: Array,
    solution: _GroupSolution,
    X: Array,
    Y: Array,
    row_mask: Array | None,
) -> Array:
    xp = backend.xp
    activations, targets = _evaluate_block(backend, constants, shared, weights, X, Y)
    residuals = backend.matmul(solution.output_weights, activations.reshape(*weights.shape[:2], -1))
    residuals += solution.intercept - targets[None]
    if row_mask is not None:
        residuals *= row_mask[None, None]
    return xp.where(solution.is_accurate, xp.sum(residuals * residuals, axis=(1, 2)), np.nan)
