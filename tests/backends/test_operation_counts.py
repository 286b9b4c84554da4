"""The GPU operations of a fit, counted on the emulation. Rows are simulated."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import elmx
from elmx.datasets import building_energy
from tests.support.emulated_cupy import machine
from tests.support.fused import force_sketch
from tests.support.reference import assert_agrees, random_layer, reference_predictions, simulate

pytestmark = pytest.mark.slow

ROW_COUNT, NODE_COUNT = 32_768, 512
X, Y = simulate(ROW_COUNT, inputs=8)
X_TEST, _ = simulate(1000, inputs=8, seed=1)
PATHS = {
    "sketch-cg": {"alpha": 1e-3},
    "cholesky": {"alpha": 1e-3, "solver": "cholesky"},
    "eigh": {"solver": "cholesky"},
}


def create_model(**parameters):
    return elmx.ELMRegressor(
        init=random_layer(8, NODE_COUNT), activation="sigmoid", scaling=None, backend="cupy", **parameters
    )


@cache
def predict_reference(alpha):
    return reference_predictions(X, Y[:, :1], X_TEST, random_layer(8, NODE_COUNT), alpha=alpha)


def assert_matches_float64(model):
    unguarded = model.hidden_activations(X_TEST) @ model.output_weights_ + model.intercept_
    assert_agrees(unguarded[:, 0], predict_reference(model.alpha_[0]), "auto")


def count_operations(call, *arguments):
    with machine.count_operations() as counts:
        call(*arguments)
    return counts


def count_activations(counts):
    return sum(np.prod(shape) for name, shape in counts.launches if name.startswith("elmx_activate"))


@pytest.fixture(scope="module")
def fit_cache():
    return {}


@pytest.fixture(params=PATHS)
def fit_counts(request, emulation, monkeypatch, fit_cache):
    """A path's name, its model, and the counts of its fit in long blocks and in four times as many."""
    if request.param not in fit_cache:
        monkeypatch.setenv("CUPY_TF32", "1")
        force_sketch(monkeypatch)
        model, counts = create_model(**PATHS[request.param]), []
        model.fit(X, Y)  # checks each primitive
        for block_size in (8192, 2048):
            monkeypatch.setattr(
                emulation, "get_block_size", lambda *_, block_size=block_size, **__: block_size
            )
            counts.append(count_operations(model.fit, X, Y))
        fit_cache[request.param] = request.param, model, *counts
    return fit_cache[request.param]


def test_each_fast_path_is_taken_and_stores_h_at_most_once(fit_counts):
    path, model, counts, _ = fit_counts
    assert (model.solver_, model.precision_) == (path, "float32")
    if path == "sketch-cg":
        assert count_activations(counts) == 0
    else:  # with padding, and a sample to choose α
        assert ROW_COUNT * NODE_COUNT <= count_activations(counts) < 1.3 * ROW_COUNT * NODE_COUNT


def test_synchronization_count_is_independent_of_block_count(fit_counts):
    _, _, large_blocks, small_blocks = fit_counts
    assert len(small_blocks.launches) > len(large_blocks.launches)
    assert small_blocks.synchronizations <= large_blocks.synchronizations <= 40


def test_host_rows_are_uploaded_once_and_overlap_computation(fit_counts):
    _, _, _, counts = fit_counts
    input_bytes = X.nbytes + Y.nbytes
    assert input_bytes <= counts.uploaded < 1.5 * input_bytes
    assert counts.overlapped > 0.8 * input_bytes


def test_only_syrk_has_a_square_result_in_each_block(fit_counts):
    def count_square_launches(counts):
        return Counter(
            name
            for name, shape in counts.launches
            if len(shape) == 2
            and all(NODE_COUNT <= side < NODE_COUNT + 10 for side in shape)
            and name != "syrk"
        )

    _, _, large_blocks, small_blocks = fit_counts
    assert count_square_launches(small_blocks) == count_square_launches(large_blocks) != {}


def test_each_fast_path_is_accurate_under_tf32(fit_counts):
    assert_matches_float64(fit_counts[1])


def test_learned_layer_fit_discards_no_pass(emulation):
    X, Y = building_energy(20_000)
    model = elmx.ELMRegressor(250, backend="cupy", random_state=0)
    counts = count_operations(model.fit, X, Y)
    assert model.precision_ == "float32"
    assert count_activations(counts) < 1.5 * model.hidden_activations(X[:1]).size * len(X)


def test_predict_synchronization_count_is_independent_of_block_count(emulation, monkeypatch):
    model = elmx.ELMRegressor(20, alpha=1e-3, backend="cupy").fit(X[:500], Y[:500])
    model.predict(X[:5])
    single_block = count_operations(model.predict, X)
    monkeypatch.setattr(emulation, "get_block_size", lambda *_, **__: 1024)
    assert count_operations(model.predict, X).synchronizations == single_block.synchronizations


@pytest.mark.parametrize("path", ["sketch-cg", "cholesky"])
def test_fit_respects_the_memory_pool_limit(cupy_backend, path, monkeypatch):
    force_sketch(monkeypatch)
    pool = cupy_backend.xp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + 2 * ROW_COUNT * NODE_COUNT)  # half of a float32 H
    try:
        model = create_model(**PATHS[path]).fit(X, Y)
        assert_matches_float64(model)
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("method", ["predict", "predict_interval", "novelty"])
def test_a_model_is_uploaded_once(emulation, method):
    model = elmx.ELMRegressor(backend="cupy", random_state=0).fit(X[:500], Y[:500])
    rows = emulation.asarray(X_TEST)
    assert count_operations(getattr(model, method), rows[:1]).uploaded > 0
    assert count_operations(getattr(model, method), rows).uploaded == 0
