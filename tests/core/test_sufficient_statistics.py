import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import elmx
from elmx.core.hidden_layer import create_dense_layer
from elmx.core.normal_equations import accumulate_batch
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import merge_statistics, subtract_statistics
from elmx.data.batch import Batch
from tests.support.reference import ACTIVATIONS, assert_agrees, random_layer, simulate

W, B = random_layer(5, 9)
LAYER = create_dense_layer(Scaler(np.zeros(5), np.ones(5)), W, B, "sigmoid")


def compute_statistics(batch, as_qr_factor=False):
    return accumulate_batch(elmx.get_backend("numpy"), batch, LAYER, as_qr_factor=as_qr_factor)


def assert_statistics_match(statistics, batch):
    table = np.c_[ACTIVATIONS["sigmoid"](batch.X @ W + B), batch.Y]
    assert_allclose(statistics.total_weight, batch.weights.sum())
    assert_allclose(np.r_[statistics.node_mean, statistics.target_mean], np.average(table, 0, batch.weights))
    scatter, products = (
        statistics.total_weight * np.cov(table.T, aweights=batch.weights, bias=True),
        statistics.to_products(),
    )
    assert_allclose(np.c_[products.gram_matrix, products.cross_product], scatter[:9], atol=1e-7)
    assert_allclose(statistics.target_sum_of_squares, scatter.diagonal()[9:], atol=1e-7)


@given(st.integers(1, 40), st.integers(1, 40), st.booleans(), st.sampled_from([1, 2, 50]))
def test_statistics_merge_and_subtract_exactly(head_count, tail_count, as_qr_factor, target_count):
    X, Y = simulate(head_count + tail_count, outputs=target_count)
    batch = Batch(X, Y + 1e6, np.random.default_rng(head_count).uniform(0.1, 5, len(X)))
    head, tail = batch.take(slice(head_count)), batch.take(slice(head_count, None))
    whole = merge_statistics(compute_statistics(head, as_qr_factor), compute_statistics(tail, as_qr_factor))
    assert_statistics_match(whole, batch)
    assert_statistics_match(subtract_statistics(whole.to_products(), compute_statistics(tail)), head)


@pytest.mark.parametrize("target_count", [2, 50])
@pytest.mark.parametrize("solver", ["auto", "pinv"])
def test_five_rows_in_blocks_of_two_equal_one_block(backend, solver, target_count, monkeypatch):
    X, Y = simulate(5, outputs=target_count)
    model = elmx.ELMRegressor(
        3, alpha=1e-3 * (solver == "auto"), solver=solver, scaling="standard", random_state=0
    )
    expected = model.fit(X, Y).predict(X)
    monkeypatch.setattr(backend, "get_block_size", lambda *_, **__: 2)
    assert_agrees(model.fit(X, Y).predict(X), expected)


@pytest.mark.parametrize("settings", [{"solver": "cholesky"}, {"solver": "pinv"}])
def test_hidden_matrix_is_never_materialized(settings, monkeypatch):
    X, Y = simulate(200_000)
    monkeypatch.setattr(elmx.get_backend("numpy")._thread_pool, "get_thread_count", lambda: 2)
    model = elmx.ELMRegressor(100, **settings)
    tracemalloc.start()
    model.fit(X, Y).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 200_000 * 100 / 5
