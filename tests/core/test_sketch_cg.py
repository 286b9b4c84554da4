"""Fits by conjugate gradients, with α chosen from the sketch, and their deferred statistics."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import elmx
from elmx.core import sketch_cg
from tests.support.fused import compile_kernels, force_sketch
from tests.support.reference import (
    TOLERANCE,
    assert_agrees,
    assert_keeps_contract,
    difference,
    random_layer,
    reference_predictions,
    simulate,
)

ROW_COUNT, NODE_COUNT = 12_000, 80
(X, Y), (UNSEEN, ACTUAL) = simulate(ROW_COUNT), simulate(2000, seed=1)
LAYER, WEIGHTS = random_layer(5, NODE_COUNT), np.arange(ROW_COUNT) % 4 / 2


@pytest.fixture
def forced_sketch(monkeypatch):
    force_sketch(monkeypatch)


def create_model(**settings):
    return elmx.ELMRegressor(**{"init": LAYER, "scaling": None, "random_state": 0} | settings)


def predict_unguarded(model):
    return model.hidden_activations(UNSEEN) @ model.output_weights_ + model.intercept_


def compute_rmse(model):
    return np.sqrt(((model.predict(UNSEEN) - ACTUAL) ** 2).mean(axis=0))


@pytest.mark.usefixtures("forced_sketch")
@pytest.mark.parametrize("groups", [None, "time", np.arange(ROW_COUNT) % 3], ids=["rows", "time", "labels"])
@pytest.mark.parametrize("weights", [None, np.arange(ROW_COUNT) % 4 * 1e-40], ids=["unweighted", "weighted"])
def test_selected_alpha_keeps_the_contract_and_the_accuracy(groups, weights):
    model = create_model().fit(X, Y, weights, groups=groups)
    exact = create_model(solver="cholesky").fit(X, Y, weights, groups=groups)
    assert (model.solver_, exact.solver_) == ("sketch-cg", "eigh")
    for target, alpha in enumerate(model.alpha_):
        expected = reference_predictions(X, Y[:, [target]], UNSEEN, LAYER, alpha=alpha, weights=weights)
        assert_agrees(predict_unguarded(model)[:, target], expected, "auto")
    assert_allclose(compute_rmse(model), compute_rmse(exact), rtol=TOLERANCE["rmse"])


@pytest.mark.usefixtures("forced_sketch")
@pytest.mark.parametrize("estimator", [elmx.ELMRegressor, elmx.FWKELMRegressor])
@pytest.mark.slow
def test_seeded_guarded_model_agrees_on_every_backend(device, estimator):
    with threadpool_limits(1):
        expected = estimator(40, random_state=0).fit(X, Y)
    model = estimator(40, random_state=0, backend=device.name).fit(X, Y)
    assert model.solver_ == expected.solver_ == "sketch-cg"
    assert_allclose(model.alpha_, expected.alpha_, rtol=1e-4)
    assert_agrees(model.predict(UNSEEN), expected.predict(UNSEEN), "auto")


@pytest.mark.usefixtures("forced_sketch")
def test_precision_changes_neither_alpha_nor_the_guard():
    fast, exact = (create_model(precision=precision).fit(X, Y) for precision in ("auto", "float64"))
    assert (fast.precision_, exact.precision_) == ("float32", "float64")
    assert_allclose(fast.alpha_, exact.alpha_, rtol=1e-12)
    assert_agrees(fast.predict(UNSEEN), exact.predict(UNSEEN), "auto")
    expected = reference_predictions(X, Y[:, :1], UNSEEN, LAYER, alpha=exact.alpha_[0])
    assert_agrees(predict_unguarded(exact)[:, 0], expected)


@pytest.mark.usefixtures("forced_sketch")
def test_intervals_cover_with_high_leverage_training_rows():
    isolated = X.copy()
    isolated[::1000] *= 30
    lower, upper = create_model().fit(isolated, Y).predict_interval(UNSEEN, 0.9)
    assert_allclose(((lower <= ACTUAL) & (upper >= ACTUAL)).mean(axis=0), 0.9, atol=0.03)


@pytest.mark.usefixtures("forced_sketch")
@pytest.mark.parametrize("settings", [{}, {"alpha": 1e-3}, {"alpha": 1e-3, "fit_intercept": False}], ids=str)
@pytest.mark.parametrize("restore", ["live", "saved", "pickled"])
class TestDeferredStatistics:
    @pytest.fixture
    def model(self, settings, restore, tmp_path):
        buffers = X.copy(), Y.copy()
        model = create_model(**settings).fit(*buffers, WEIGHTS)
        assert model.solver_ == "sketch-cg"
        for buffer in buffers:  # the caller may reuse its arrays
            buffer[:] = 0
        if restore == "saved":
            model.save(tmp_path / "model.elmx")
            return elmx.load(tmp_path / "model.elmx")
        return pickle.loads(pickle.dumps(model)) if restore == "pickled" else model

    def test_pruned_model_is_the_ridge_solution_of_its_nodes(self, model):
        pruned = model.prune(30)
        assert_solves_ridge(pruned, X, Y, WEIGHTS)
        assert pruned.n_hidden_ == 30

    def test_partial_fit_on_shifted_rows_is_the_ridge_solution_of_all_rows(self, model):
        later_X, later_Y = simulate(ROW_COUNT, seed=2)
        model.partial_fit(later_X + 0.1, later_Y + 1)
        all_data = np.r_[X, later_X + 0.1], np.r_[Y, later_Y + 1], np.r_[WEIGHTS, np.ones(ROW_COUNT)]
        assert_solves_ridge(model, *all_data)


def assert_solves_ridge(model, X, Y, weights):
    layer = model.input_weights_, model.biases_
    for target, alpha in enumerate(model.alpha_):
        settings = {"alpha": alpha, "weights": weights, "intercept": model.fit_intercept}
        expected = reference_predictions(X, Y[:, [target]], UNSEEN, layer, **settings)
        assert_agrees(predict_unguarded(model)[:, target], expected, "auto")


@pytest.mark.usefixtures("forced_sketch")
@pytest.mark.parametrize("estimator", [elmx.ELMRegressor, elmx.FWKELMRegressor])
def test_deferred_statistics_equal_direct_statistics_on_every_backend(device, estimator):
    model, exact = (
        estimator(40, alpha=1e-4, solver=solver, random_state=0, backend=device.name).fit(X, Y)
        for solver in ("auto", "cholesky")
    )
    assert model.solver_ == "sketch-cg"
    assert_allclose(model.pruning_curve(), exact.pruning_curve(), rtol=1e-5)


@pytest.mark.usefixtures("forced_sketch")
def test_pickle_holds_no_training_rows():
    assert len(pickle.dumps(create_model(alpha=1e-3).fit(X, Y))) < X.nbytes / 4


@pytest.mark.usefixtures("forced_sketch")
def test_model_saved_without_statistics_predicts_but_cannot_resume(tmp_path):
    model = create_model().fit(X, Y)
    model.save(tmp_path / "model.elmx", resumable=False)
    loaded = elmx.load(tmp_path / "model.elmx")
    assert_allclose(loaded.predict(UNSEEN), model.predict(UNSEEN))
    with pytest.raises(ValueError, match="resumable"):
        loaded.partial_fit(X, Y)
    with pytest.raises(ValueError, match="resumable"):
        loaded.prune(10)


@pytest.mark.usefixtures("forced_sketch")
def test_a_float64_pass_removes_the_rounding_of_large_output_weights(backend, monkeypatch):
    passes, run_pass = [], sketch_cg.compute_residual_sums
    monkeypatch.setattr(sketch_cg, "compute_residual_sums", lambda *each: passes.append(1) or run_pass(*each))
    (noisy_X, noisy_Y), (unseen, actual) = (
        simulate(count, 3, noise=3, seed=count) for count in (ROW_COUNT, 1000)
    )
    weights = np.arange(ROW_COUNT) % 2 + 0.5
    model = create_model(init=random_layer(3, NODE_COUNT), alpha=1e-7).fit(noisy_X, noisy_Y, weights)
    assert model.solver_ == "sketch-cg"
    assert 1 <= len(passes) <= 3  # a GPU's cost model draws a smaller sketch
    assert_keeps_contract(model, noisy_X, noisy_Y, unseen, actual, weights)


@pytest.mark.usefixtures("forced_sketch")
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_targets_beyond_the_range_of_float32(scale):
    model = create_model(alpha=1e-3).fit(X, scale * Y)
    assert model.solver_ == "sketch-cg"
    assert_agrees(
        model.predict(UNSEEN) / scale, reference_predictions(X, Y, UNSEEN, LAYER, alpha=1e-3), "auto"
    )


@pytest.mark.usefixtures("forced_sketch")
def test_high_leverage_rows_in_one_bucket_still_converge():
    rare = np.zeros((ROW_COUNT, 4))
    rare[16 * NODE_COUNT * np.arange(4), np.arange(4)] = 5
    table, unseen, layer = np.c_[X, rare], np.c_[UNSEEN, rare[:2000]], random_layer(9, NODE_COUNT)
    model = create_model(init=layer, alpha=1e-3).fit(table, Y)
    assert model.solver_ == "sketch-cg"
    assert (
        difference(model.predict(unseen), reference_predictions(table, Y, unseen, layer, alpha=1e-3)) < 1e-3
    )


def test_large_default_fit_uses_sketch_cg_without_materializing_h():
    compile_kernels("tanh")
    (large_X, large_Y), node_count = simulate(300_000, outputs=1), 400
    model = elmx.ELMRegressor(node_count, random_state=0)
    with threadpool_limits(1):
        tracemalloc.start()
        model.fit(large_X, large_Y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert model.solver_ == "sketch-cg"
    assert peak_bytes < 4 * len(large_X) * node_count / 5
