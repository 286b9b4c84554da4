"""One local layer, against a loop over its cells. Rows are simulated."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from elmx.backends import get_host_backend, tree_to_backend, tree_to_host
from elmx.core.local_fitting import LocalLayerSpec, LocalTargets, fit_local_layer
from elmx.core.local_network import evaluate_local_layers
from elmx.initialization import local_layer
from elmx.initialization.local_layer import LocalLayerSampler

ALPHA = 3.0


def create_problem(depth, rows_per_cell, seed=0):
    rng = np.random.default_rng(seed)
    row_count = rows_per_cell << depth
    U, Y = (rng.standard_normal((row_count, count), np.float32) for count in (4, 2))
    weights = rng.uniform(0.5, 2, row_count).astype(np.float32)
    spec = LocalLayerSpec(
        np.array([3, 0, 2]),
        rng.standard_normal((depth, 3)),
        rng.standard_normal((3, 6), np.float32),
        rng.standard_normal(6, np.float32),
    )
    return spec, U, LocalTargets(weights[:, None] * Y, weights)


def fit_reference(spec, U, targets):
    V, outputs = U[:, spec.feature_indices].astype(float), np.empty(targets.weighted_targets.shape)
    cells = [np.arange(len(V))]
    for direction in spec.split_directions:
        cells = [half for cell in cells for half in np.split(cell[np.argsort(V[cell] @ direction)], 2)]
    for cell in cells:
        standardized = (V[cell] - V[cell].mean(axis=0)) / (V[cell].std(axis=0) + 1e-3)
        H = np.clip(standardized @ spec.input_weights + spec.biases, -1, 1)
        gram = H.T @ (targets.weights[cell, None] * H) + ALPHA * np.eye(H.shape[1])
        outputs[cell] = H @ np.linalg.solve(gram, H.T @ targets.weighted_targets[cell])
    return outputs


def fit_and_evaluate(backend, spec, U, targets):
    with backend.scope():
        U, targets = backend.asarray(U), tree_to_backend(targets, backend)
        layer, outputs = fit_local_layer(backend, spec, U, targets, ALPHA)
        return tree_to_host([layer, outputs, evaluate_local_layers(backend, None, layer, U)])


@pytest.mark.parametrize("block_size", [64, 4096])
def test_layer_equals_a_ridge_solve_in_each_cell(backend, block_size, monkeypatch):
    monkeypatch.setattr(backend, "get_block_size", lambda *_: block_size)
    problem = create_problem(depth=3, rows_per_cell=30)
    _, fitted_outputs, routed_outputs = fit_and_evaluate(backend, *problem)
    assert_allclose([fitted_outputs, routed_outputs], [fit_reference(*problem)] * 2, atol=1e-4)


@given(st.integers(1, 5), st.integers(3, 21), st.integers(0, 1000))
def test_routing_returns_each_training_row_to_its_cell(depth, rows_per_cell, seed):
    _, fitted, routed = fit_and_evaluate(get_host_backend(), *create_problem(depth, rows_per_cell, seed))
    assert_allclose(routed, fitted, atol=1e-3)


def test_equal_rows_are_divided_alike_on_every_backend(device):
    spec, U, targets = create_problem(depth=4, rows_per_cell=20)
    (expected, expected_outputs, _), (actual, outputs, _) = (
        fit_and_evaluate(each, spec, U.round(), targets) for each in (get_host_backend(), device)
    )
    assert_array_equal(actual.thresholds, expected.thresholds)
    assert_allclose(outputs, expected_outputs, atol=1e-4)


def sample_layer(U, y, halves):
    sampler = LocalLayerSampler(get_host_backend(), U, halves, np.ones(U.shape[1]), np.random.default_rng(0))
    return sampler.sample_layer(LocalTargets(y[:, None], None), depth=6, rounds_per_feature=1)


def get_split_features(spec):
    return spec.feature_indices[np.abs(spec.split_directions).argmax(axis=1)]


def test_search_splits_the_features_of_a_pure_interaction():
    U = np.random.default_rng(0).random((20_000, 6), np.float32)
    spec = sample_layer(U, np.sin(40 * U[:, 1]) * np.sin(40 * U[:, 4]), np.arange(len(U)) % 2)
    assert set(get_split_features(spec)) == {1, 4}


def test_search_gives_no_score_to_an_effect_that_only_a_group_shares():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 400, 20_000)
    U, residuals = (groups[:, None] / 400).astype(np.float32), rng.standard_normal(400)[groups][None]

    def compute_score(halves):
        host, grids = get_host_backend(), local_layer._describe_grids([(np.zeros(12, int), 0.0)])
        ranks = local_layer._compute_ranks(host, None, U[:, 0])[None]
        [score] = local_layer._score_grids(host, 2**12, ranks, halves, grids, residuals, None)
        return score / (residuals**2).sum()

    assert compute_score(np.arange(len(U)) % 2) > 0.2
    assert abs(compute_score(groups % 2)) < 0.01
