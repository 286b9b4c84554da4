import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import elmx
from elmx import ELMRegressor, FWKELMRegressor
from elmx.core import ridge
from elmx.estimators import single_layer
from tests.support.reference import assert_agrees, random_layer, reference_predictions, simulate

UNSEEN, ACTUAL = simulate(500, seed=1)
LAYER = random_layer(5, 30)
parametrize_estimator_class = pytest.mark.parametrize("estimator_class", [ELMRegressor, FWKELMRegressor])


def create_fixed_layer_model(**settings):
    return ELMRegressor(**{"init": LAYER, "scaling": None, "alpha": 1e-3, "precision": "float64"} | settings)


def fit_in_batches(model, X, Y, batch_size, **keywords):
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size], Y[start : start + batch_size], **keywords)
    return model


@pytest.mark.parametrize("settings", [{}, {"alpha": 0, "solver": "pinv"}, {"fit_intercept": False}])
@pytest.mark.parametrize(("row_count", "batch_size"), [(40, 1), (30_000, 37), (400_000, 200_000)])
def test_batches_equal_one_fit(backend, row_count, batch_size, settings):
    X, Y = simulate(row_count)
    expected = create_fixed_layer_model(backend="numpy", **settings).fit(X, Y).predict(UNSEEN)
    X, Y = map(backend.asarray, (X, Y)) if batch_size > 1000 else (X, Y)
    assert_agrees(
        fit_in_batches(create_fixed_layer_model(**settings), X, Y, batch_size).predict(UNSEEN), expected
    )


@given(st.lists(st.integers(1, 9000), min_size=1, max_size=5), st.sampled_from([1, 0.999]))
def test_any_batch_sizes_with_interleaved_predictions_match_the_reference(batch_sizes, forgetting):
    X, Y = simulate(30 + sum(batch_sizes))
    model = create_fixed_layer_model()
    for indices in np.split(np.arange(len(X)), np.cumsum(batch_sizes)):
        model.partial_fit(X[indices], Y[indices], forgetting=forgetting).predict(UNSEEN[:1])
    weights = forgetting ** np.arange(len(X), dtype=float)[::-1]
    assert_agrees(
        model.predict(UNSEEN), reference_predictions(X, Y, UNSEEN, LAYER, alpha=1e-3, weights=weights)
    )


@parametrize_estimator_class
def test_a_short_stream_equals_the_default_fit_from_a_first_batch_of_one_row(estimator_class):
    X, Y = simulate(600)
    model = estimator_class(random_state=0).partial_fit(X[:1], Y[:1])
    assert_allclose(model.predict(X[:1]), Y[:1])
    assert_agrees(
        fit_in_batches(model, X[1:], Y[1:], 50).predict(UNSEEN),
        estimator_class(random_state=0).fit(X, Y).predict(UNSEEN),
    )


@parametrize_estimator_class
@pytest.mark.slow
def test_a_sorted_stream_gives_a_good_model(estimator_class):
    X, Y = simulate(200_000)
    order, model = X[:, 0].argsort(), estimator_class(100, random_state=0)
    for indices in np.array_split(order, 40):
        model.partial_fit(X[indices], Y[indices]).predict(UNSEEN[:1])
    assert (
        model.score(UNSEEN, ACTUAL)
        > estimator_class(100, random_state=0).fit(X, Y).score(UNSEEN, ACTUAL) - 0.01
    )


@parametrize_estimator_class
def test_stationary_stream_keeps_its_layer_and_fits_every_row(estimator_class):
    X, Y = simulate(60_000)
    model = estimator_class(30, alpha=1e-3, random_state=0).partial_fit(X[:12_000], Y[:12_000])
    H = model.hidden_activations(X)
    fit_in_batches(model, X[12_000:], Y[12_000:], 1000)
    assert_allclose(model.hidden_activations(X), H)
    residuals = Y - model.predict(X)
    assert_allclose(H.T @ residuals, 1e-3 * model.output_weights_, atol=1e-6)


@pytest.mark.parametrize("restore", ["nothing", "pickle", "load"])
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_partial_fit_resumes_a_fitted_or_restored_model(first_method, restore, tmp_path):
    X, Y = simulate(900)
    model = getattr(create_fixed_layer_model(), first_method)(X[:500], Y[:500])
    if restore == "load":
        model.save(tmp_path / "model.elmx")
        model = elmx.load(tmp_path / "model.elmx")
    elif restore == "pickle":
        model = pickle.loads(pickle.dumps(model))
    assert_agrees(
        model.partial_fit(X[500:], Y[500:]).predict(UNSEEN),
        create_fixed_layer_model().fit(X, Y).predict(UNSEEN),
    )


def test_missing_statistics_error_names_the_solver_setting(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_NODES_WITH_STATISTICS", 10)
    X, Y = simulate(100)
    with pytest.raises(ValueError, match='solver="cholesky"'):
        create_fixed_layer_model().fit(X, Y).partial_fit(X, Y)
    assert create_fixed_layer_model(solver="cholesky").fit(X, Y).partial_fit(X, Y).score(X, Y) > 0.5


def test_out_of_range_batch_warns():
    X, Y = simulate(100)
    with pytest.warns(UserWarning, match="far outside"):
        model = ELMRegressor(10).fit(X, Y).partial_fit(X + 5, Y)
    with warnings.catch_warnings(action="error"):
        model.predict(X)


def test_small_batches_share_one_solve(monkeypatch):
    solves, solve = [], single_layer.solve_pending
    monkeypatch.setattr(
        single_layer, "solve_pending", lambda *arguments: solves.append(1) or solve(*arguments)
    )
    model = fit_in_batches(create_fixed_layer_model(), *simulate(20_000), 10)
    model.predict(UNSEEN), model.predict(UNSEEN)
    assert len(solves) == 1


def test_a_reused_buffer_is_not_read_later():
    X, Y = simulate(200)
    model, buffer = create_fixed_layer_model(), np.empty((100, 5))
    for indices in (slice(100), slice(100, 200)):
        buffer[:] = X[indices]
        model.partial_fit(buffer, Y[indices])
    assert_agrees(model.predict(UNSEEN), create_fixed_layer_model().fit(X, Y).predict(UNSEEN))


@pytest.mark.parametrize(
    "model",
    [ELMRegressor(20), FWKELMRegressor(20), create_fixed_layer_model(), create_fixed_layer_model(alpha=0)],
    ids=str,
)
def test_one_row_repeated_with_forgetting_stays_finite(model):
    X, Y = simulate(50)
    model.partial_fit(X, Y)
    fit_in_batches(model, np.tile(X[0], (30_000, 1)), np.tile(Y[0], (30_000, 1)), 25, forgetting=0.9)
    assert np.isfinite(model.predict(UNSEEN)).all()
    assert_allclose(model.predict(X[:1]), Y[:1], atol=1e-6)


def test_forgetting_adapts_to_concept_drift():
    X, Y = simulate(40_000)
    Y[20_000:] *= -1
    assert fit_in_batches(ELMRegressor(100), X, Y, 500, forgetting=0.999).score(UNSEEN, -ACTUAL) > 0.9


@pytest.mark.parametrize("estimator_class", [elmx.ELMClassifier, elmx.FWKELMClassifier])
def test_classes_may_arrive_one_after_another(estimator_class):
    X, _ = simulate(900)
    X = X[X[:, 0].argsort()]
    labels = np.repeat(["a", "b", "c"], 300)
    model = fit_in_batches(estimator_class(50, random_state=0), X, labels, 100, classes=["a", "b", "c"])
    assert_agrees(
        model.decision_function(X), estimator_class(50, random_state=0).fit(X, labels).decision_function(X)
    )
    with pytest.raises(ValueError, match="label 'd'"):
        model.partial_fit(X[:1], ["d"])


def test_a_batch_of_another_shape_is_refused():
    X, Y = simulate(20)
    with pytest.raises(ValueError, match="y has 1 outputs, but the model has 2"):
        create_fixed_layer_model().partial_fit(X, Y).partial_fit(X, Y[:, 0])


def test_concurrent_batches_lose_no_rows():
    X, Y = simulate(40_000)
    model, index_sets = create_fixed_layer_model(), np.array_split(np.arange(len(X)), 80)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda indices: model.partial_fit(X[indices], Y[indices]).predict(X[:1]), index_sets))
    assert_agrees(model.predict(UNSEEN), create_fixed_layer_model().fit(X, Y).predict(UNSEEN))


@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_guard_follows_a_target_that_stops_being_linear(noise):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (61_000, 3))
    curve = 0.3 * (X[:, 1] - 5) ** 2 - 2 * X[:, 0]
    y = X[:, 0] + X[:, 1] + np.where(np.arange(len(X)) < 12_000, 0, curve) + rng.normal(0, noise, len(X))
    model = elmx.ELMRegressor(random_state=0).fit(X[:12_000], y[:12_000])
    for rows in np.array_split(np.arange(12_000, 60_000), 8):
        model.partial_fit(X[rows], y[rows])
    expected = X[:, 0] + X[:, 1] + 0.8 * curve
    assert np.std(model.predict(X[60_000:]) - expected[60_000:]) < 0.4
