"""The defaults on many features, against a linear ridge. Rows are simulated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV

import elmx
from elmx.export import export
from tests.support.reference import assert_agrees


def simulate_tokens(row_count, feature_count, seed=0):
    """Thirty tokens a row, by Zipf's law. The commonest hundred have an effect."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, feature_count + 1)
    columns = rng.choice(feature_count, row_count * 30, p=frequencies / frequencies.sum())
    X = sparse.csr_array(
        (np.ones(len(columns)), (np.arange(len(columns)) // 30, columns)), (row_count, feature_count)
    )
    X.data[:] = 1
    return X, X[:, :100] @ rng.normal(size=100) + 0.3 * rng.normal(size=row_count)


def compute_scores(models, X, y):
    count = int(0.8 * len(y))
    return [model.fit(X[:count], y[:count]).score(X[count:], y[count:]) for model in models]


@pytest.fixture(scope="module")
def fitted():
    X, y = simulate_tokens(1500, 1200)
    return elmx.ELMRegressor(random_state=0).fit(X[:1000], y[:1000]), X[1000:], y[1000:]


@pytest.mark.parametrize("estimator", [elmx.ELMRegressor(), elmx.AutoELMRegressor(effort=0.1)], ids=repr)
def test_regressor_matches_ridge_on_sparse_tokens(estimator):
    expected, actual = compute_scores(
        [Ridge(3), estimator.set_params(random_state=0)], *simulate_tokens(2500, 20_000)
    )
    assert actual >= expected - 0.005


@pytest.mark.parametrize(("row_count", "feature_count"), [(1000, 200), (500, 400), (1000, 1500)])
def test_regressor_matches_ridge_on_many_weak_slopes(row_count, feature_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count))
    y = X @ rng.normal(size=feature_count) / feature_count**0.5 + 0.4 * rng.normal(size=row_count)
    expected, actual = compute_scores(
        [RidgeCV(np.logspace(0, 4, 9)), elmx.ELMRegressor(random_state=0)], X, y
    )
    assert actual >= expected - 0.02


def test_classifier_matches_ridge_on_embeddings_of_many_classes():
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(60, 3, 64)) * 0.45 + rng.normal(size=(60, 1, 64)) * 0.35
    labels = rng.integers(0, 60, 6000)
    latent = centroids[labels, rng.integers(0, 3, 6000)] + rng.normal(size=(6000, 64))
    X = latent @ rng.normal(size=(64, 200)) / 8 + 0.5 * rng.normal(size=(6000, 200))
    models = [RidgeClassifierCV(np.logspace(0, 4, 5)), elmx.ELMClassifier(random_state=0)]
    expected, actual = compute_scores(models, X, labels)
    assert actual >= expected - 0.01


def test_an_interaction_is_found_among_thousands_of_features():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2500, 1500))
    assert compute_scores([elmx.ELMRegressor(random_state=0)], X, X[:, 7] * X[:, 900])[0] > 0.95


def test_noise_gives_no_fit_and_wide_enough_intervals():
    X, _ = simulate_tokens(1500, 5000)
    y = np.random.default_rng(1).normal(size=1500)
    model = elmx.ELMRegressor(random_state=0).fit(X[:500], y[:500])
    lower, upper = model.predict_interval(X[500:], 0.9)
    assert model.score(X[500:], y[500:]) > -0.05
    assert ((lower <= y[500:]) & (y[500:] <= upper)).mean() > 0.86


def test_sparse_input_is_never_made_dense():
    X, y = simulate_tokens(3000, 50_000)
    tracemalloc.start()
    try:
        elmx.ELMRegressor(random_state=0).fit(X, y).predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.1 * 8 * np.prod(X.shape)


def test_dense_and_sparse_rows_predict_alike_on_every_backend(fitted, device):
    model, X, _ = fitted
    assert_agrees(device.to_numpy(model.predict(device.asarray(X.toarray()))), model.predict(X))


def test_saving_and_partial_fit_keep_the_projection(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.elmx")
    loaded = elmx.load(tmp_path / "model.elmx")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.partial_fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.9


def test_onnx_export_includes_the_projection(fitted, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, X, _ = fitted
    export(model, tmp_path / "model.onnx")
    [predictions] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X.toarray()})
    assert_allclose(predictions, model.predict(X), atol=1e-8)


def test_attributions_are_to_the_original_inputs(fitted):
    model, X, y = fitted
    fractions = model.novelty_by_input(X[:5])
    assert fractions.shape == (5, model.n_features_in_)
    assert_allclose(fractions.sum(axis=1), 1)
    weights = elmx.AutoELMRegressor(effort=0.1, random_state=0).fit(X, y).feature_weights_
    assert weights.shape == (X.shape[1],)
    assert weights[:100].sum() > 0.5


def test_a_wide_table_with_missing_values_and_groups(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 5)) @ rng.normal(size=(5, 1100))).add_prefix("x")
    table["y"], table["site"] = table["x0"] + 0.1 * rng.normal(size=200), np.arange(200) // 10
    table.loc[:20, "x5"] = np.nan
    model = elmx.TableModel("elm").fit(table, "y", groups="site")
    model.save(tmp_path / "model.elmx")
    assert np.corrcoef(elmx.load(tmp_path / "model.elmx").predict(table).ravel(), table["y"])[0, 1] > 0.95


def test_default_matches_ridge_on_as_many_features_as_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 300))
    y = X @ rng.normal(size=300) + rng.normal(0, 3, len(X))
    ridge, model = (
        each.fit(X[:300], y[:300]).score(X[300:], y[300:])
        for each in (Ridge(9), elmx.ELMRegressor(random_state=0))  # 9 is the noise over the slopes' variance
    )
    assert model > ridge - 0.03
