"""A fitted model runs inside a caller's jit, vmap and grad, with x64 off. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx

jax = pytest.importorskip("jax")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*truncated to dtype")]

X = np.random.default_rng(0).normal([0, 1000, 0], size=(200, 3)).astype(np.float32)
y = 2 * X[:, 0] + np.sin(X[:, 1]) + np.random.default_rng(1).normal(0, 0.01, 200)


@pytest.fixture(scope="module")
def model():
    return elmx.ELMRegressor(backend="numpy", random_state=0).fit(X, y)


def test_jit_and_vmap_equal_predict(model):
    rows = np.tile(X, (6, 1))  # more than one traced block
    rows[3, 0] = np.nan
    assert_allclose(jax.jit(model.predict)(rows), model.predict(rows), rtol=1e-6)
    predict_row = jax.jit(lambda row: model.predict(row[None])[0])
    assert_allclose(jax.vmap(predict_row)(rows[:9]), model.predict(rows[:9]), rtol=1e-6)
    assert_allclose(jax.jit(model.predict_interval)(rows[:9]), model.predict_interval(rows[:9]), rtol=1e-6)


def test_constant_rows_work_inside_jit():
    model, rows = elmx.ELMRegressor(10, alpha=1.0).fit(X, y), jax.numpy.asarray(X)
    assert_allclose(jax.jit(lambda: model.predict(rows).astype(np.float32))(), model.predict(X), rtol=1e-6)


def test_gradient_equals_finite_differences(model):
    rows, steps = X[:5].astype(float), 1e-5 * np.eye(3)
    expected = [(model.predict(rows + step) - model.predict(rows - step)) / 2e-5 for step in steps]
    gradient = jax.grad(jax.jit(lambda rows: model.predict(rows).sum()))(X[:5])
    assert_allclose(gradient.T, expected, atol=1e-5)


def test_a_classifier_is_traced_unless_its_labels_are_text():
    model = elmx.ELMClassifier(20, alpha=1.0).fit(X, np.digitize(y, [-1, 1]))
    assert_array_equal(jax.jit(model.predict)(X), model.predict(X))
    assert_allclose(jax.jit(model.predict_proba)(X), model.predict_proba(X), rtol=1e-6)
    with pytest.raises(TypeError, match="text labels"):
        jax.jit(model.fit(X, np.where(y > 0, "high", "low")).predict)(X)


def test_categories_cannot_be_traced():
    model = elmx.ELMRegressor(5, alpha=1.0).fit(pd.DataFrame({"code": pd.Categorical([1, 2] * 100)}), y)
    with pytest.raises(TypeError, match="categories or dates"):
        jax.jit(model.predict)(X[:, :1])


def test_strict_settings_change_nothing():
    model = elmx.ELMRegressor(20, backend="jax", random_state=0)
    expected = model.fit(X, y).predict(X)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert_array_equal(model.fit(X, y).predict(X), expected)
