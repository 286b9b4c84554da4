"""Every estimator takes tables with missing values, categories and dates."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from tests.preprocessing.simulated import make_mixed_table

TRAINING, NEW = make_mixed_table(1500), make_mixed_table(300, seed=1)
X, y, X_NEW = TRAINING.drop(columns="y"), TRAINING["y"], NEW.drop(columns="y")


@pytest.mark.parametrize(
    "model",
    [
        elmx.ELMRegressor(),
        elmx.FWKELMRegressor(150),
        elmx.KernelELMRegressor(),
        elmx.ELMRegressorCV((60,)),
        elmx.ELMEnsembleRegressor(elmx.ELMRegressor(60), n_members=2),
        elmx.AutoELMRegressor(effort=0.1),
        elmx.ELMClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_learns_from_every_kind_of_column_and_saves_it(model, tmp_path):
    get_target = (
        (lambda table: table["y"] > 1.7) if hasattr(model, "predict_proba") else lambda table: table["y"]
    )
    model.set_params(random_state=0).fit(X, get_target(TRAINING)).save(tmp_path / "model.elmx")
    assert model.score(X_NEW, get_target(NEW)) > 0.85
    assert (model.n_features_in_, list(model.feature_names_in_)) == (5, list(X))
    assert_array_equal(elmx.load(tmp_path / "model.elmx").predict(X_NEW), model.predict(X_NEW))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype({"site": "category", "when": str, "glazed": object}),
        lambda table: table.to_numpy().tolist(),
    ],
    ids=["polars", "arrow", "pandas on arrow", "other types", "lists"],
)
def test_all_dataframe_libraries_give_equal_predictions(convert):
    model = elmx.ELMRegressor(30, alpha=1.0, random_state=0)
    expected = model.fit(X, y).predict(X_NEW)
    assert_allclose(model.predict(convert(X_NEW)), expected)
    assert_allclose(model.fit(convert(X), y).predict(X_NEW), expected)


@pytest.mark.parametrize(
    "model", [elmx.ELMRegressor(), elmx.ELMRegressor(100, alpha=1e-6)], ids=["auto", "given"]
)
def test_unseen_category_keeps_predictions_accurate(model):
    model.set_params(random_state=0).fit(X, y)
    assert model.score(X_NEW.assign(site="new"), NEW["y"]) > 0.6
    assert model.score(X_NEW.assign(store=None), NEW["y"]) > 0.6


def test_unseen_category_widens_the_interval_around_the_prediction():
    model = elmx.ELMRegressor(random_state=0).fit(X, y)
    (lower, upper), (low, high) = (model.predict_interval(rows) for rows in (X_NEW.assign(site="new"), X_NEW))
    assert np.mean(upper - lower) > 1.5 * np.mean(high - low)
    predictions = model.predict(X_NEW.assign(site="new"))
    assert ((lower < predictions) & (predictions < upper)).all()


def test_large_feature_matrix_is_encoded_in_chunks(monkeypatch):
    model = elmx.ELMRegressor(30, alpha=1.0, precision="float64", random_state=0)
    expected = model.fit(X, y).predict(X)
    monkeypatch.setattr("elmx.estimators.inputs._MAX_ENCODED_VALUES", 1000)
    monkeypatch.setattr("elmx.io.chunked_dataset.VALUES_PER_PART", 1000)
    assert_allclose(model.fit(X, y).predict(X), expected)


def test_interval_coverage_holds_with_target_encoding():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=3000), "code": rng.integers(600, size=3000)}).astype(
        {"code": "category"}
    )
    target = table["x"] + rng.normal(size=3000)
    model = elmx.ELMRegressor(random_state=0).fit(table[:1500], target[:1500])
    lower, upper = model.predict_interval(table[1500:], 0.9)
    assert target[1500:].between(lower, upper).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("first_batch_size", [1, 10, 500])
def test_partial_fit_learns_late_categories_and_missing_values(first_batch_size):
    ordered = TRAINING.assign(late=TRAINING["reading"].isna()).sort_values(["site", "late"])[list(TRAINING)]
    model = elmx.ELMRegressor(200, random_state=0)
    for indices in np.split(np.arange(len(ordered)), [first_batch_size, first_batch_size + 30, 800, 1200]):
        batch = ordered.iloc[indices]
        model.partial_fit(batch[list(X)], batch["y"])
    assert model.score(X_NEW, NEW["y"]) > 0.9


def test_partial_fit_adds_a_category_after_the_layer_is_frozen():
    rng, model = np.random.default_rng(0), elmx.ELMRegressor(30, random_state=0)
    for site, effect, row_count in [("a", 0, 12_000), ("b", 5, 2000), ("c", -5, 2000)]:
        x = rng.normal(size=row_count)
        model.partial_fit(pd.DataFrame({"x": x, "site": site}), x + effect)
    assert_allclose(model.predict(pd.DataFrame({"x": 1.0, "site": list("abc")})), [1, 6, -4], atol=0.1)


def test_partial_fit_saves_recurring_categories_but_no_singletons(tmp_path):
    rng, model = np.random.default_rng(0), elmx.ELMRegressor(20, random_state=0)
    for batch in range(3):
        customer = [f"regular {n}" for n in range(30)] + [f"once {batch} {n}" for n in range(30)]
        rows = pd.DataFrame({"x": rng.normal(size=60), "customer": customer})
        model.partial_fit(rows, rows["x"] + np.arange(60))
    model.save(tmp_path / "model.elmx")
    loaded = elmx.load(tmp_path / "model.elmx")
    assert set(loaded._get_fitted_model().columns.encoder.column_encoders[1].vocabulary.values) == set(
        customer[:30]
    )
    assert_allclose(loaded.predict(rows), model.predict(rows))
    assert_allclose(model.predict(rows[30:]), model.predict(rows[30:].assign(customer="never seen")))


def test_partial_fit_after_fit_accepts_new_categories_and_missing_values():
    model = elmx.ELMRegressor(200, solver="cholesky", random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="Column 'site' has values"):
        model.partial_fit(X_NEW[:3].assign(site="new", when=None), NEW["y"][:3])
    assert model.score(X_NEW, NEW["y"]) > 0.9


def test_predict_is_differentiable_with_a_missing_value(jax_backend):
    import jax

    inputs = np.random.default_rng(0).normal(size=(500, 2))
    model = elmx.ELMRegressor(40, random_state=0).fit(np.where(inputs > 2, np.nan, inputs), 3 * inputs[:, 0])
    gradient = jax.grad(lambda row: model.predict(row).sum())(jax.numpy.array([[0.1, np.nan]]))
    assert_allclose(gradient, [[3, 0]], atol=0.5)
