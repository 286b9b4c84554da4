"""Rows with equal inputs are merged before HᵀH is formed, and give the same model. All data is simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elmx
from elmx.core.hidden_layer import create_dense_layer
from elmx.core.normal_equations import accumulate_batch
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data import duplicates
from elmx.data.batch import Batch
from tests.support.reference import ACTIVATIONS, assert_agrees, random_layer, reference_predictions

W, B = random_layer(4, 150)


def simulate_discrete_rows(row_count=6000, level_count=5):
    rng = np.random.default_rng(0)
    X = rng.integers(level_count, size=(row_count, 4)) / level_count
    return X, np.sin(3 * X[:, :2]) * X[:, 2:] + rng.normal(0, 0.3, (row_count, 2))


@pytest.mark.parametrize("as_qr_factor", [False, True])
def test_statistics_equal_those_of_all_the_rows(as_qr_factor):
    X, Y = simulate_discrete_rows()
    Y, weights = Y + 1e6, np.random.default_rng(1).exponential(size=len(X)) * (X[:, 0] > 0)
    layer = create_dense_layer(Scaler(np.zeros(4), np.ones(4)), W, B, "sigmoid")
    assert duplicates.merge_duplicate_rows(Batch(X, Y, weights), Y[0]).batch.row_count == 5**4

    actual = accumulate_batch(elmx.get_backend(), Batch(X, Y, weights), layer, as_qr_factor=as_qr_factor)
    expected = SufficientStatistics.from_activations(ACTIVATIONS["sigmoid"](X @ W + B), Y, weights)
    for actual_field, expected_field in zip(actual.to_products(), expected, strict=True):
        assert_allclose(actual_field, expected_field, atol=1e-7)


def test_fit_matches_the_formula_on_all_the_rows(backend):
    X, Y = simulate_discrete_rows()
    unseen = np.random.default_rng(1).uniform(0, 0.8, (50, 4))
    model = elmx.ELMRegressor(init=(W, B), alpha=1e-3, scaling=None, precision="float64").fit(X, Y)
    assert_agrees(model.predict(unseen), reference_predictions(X, Y, unseen, (W, B), alpha=1e-3))


def test_mostly_distinct_rows_are_not_merged():
    X, Y = simulate_discrete_rows(level_count=12)
    assert duplicates.merge_duplicate_rows(Batch(X, Y), Y[0]) is None


def test_a_hash_collision_prevents_merging(monkeypatch):
    X, Y = simulate_discrete_rows()
    hash_rows = duplicates.hash_rows
    monkeypatch.setattr(duplicates, "hash_rows", lambda block: hash_rows(block[:, 1:]))
    assert duplicates.merge_duplicate_rows(Batch(X, Y), Y[0]) is None
