"""The manual's recipes run as printed, and do what their pages say."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import elmx

DOCS = Path(__file__).parents[1] / "docs"


def read_code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def execute_blocks(blocks):
    namespace = {"__name__": "example", "elmx": elmx}
    exec("\n".join(blocks), namespace)
    return namespace


def test_comparison_recipe():
    namespace = execute_blocks(read_code_blocks("compare.md"))
    assert (namespace["result"].table()["r2"] > 0.85).all()
    assert list(namespace["scores"]) == ["nse", "kge", "cv_rmse"]

    X, Y, tuned, search = (namespace[name] for name in ("X", "Y", "tuned", "search"))
    random_models = (
        clone(tuned).set_params(init="uniform", n_hidden=10, random_state=seed) for seed in range(5)
    )
    assert tuned.score(X[200:], Y[200:]) > max(
        m.fit(X[:200], Y[:200]).score(X[200:], Y[200:]) for m in random_models
    )
    residuals = tuned.fit(X[:150], Y[:150]).predict(X[150:200]) - Y[150:200].to_numpy()
    assert search.fun == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_forecast_beats_persistence_without_leakage():
    namespace = execute_blocks(read_code_blocks("forecasting.md"))
    rmse = namespace["backtest"].by_split("load")
    assert (rmse.loc["ELM"] < rmse.loc["same as yesterday"]).all()
    load, inputs = namespace["load"], namespace["inputs"]
    assert inputs(load[:-24], load.index[-24:]).equals(namespace["X"][-24:])
    assert namespace["tomorrow"].notna().all(axis=None)
    assert ((namespace["lower"] < namespace["forecast"]) & (namespace["forecast"] < namespace["upper"])).all()


def test_optimized_design_has_low_demand_and_low_novelty():
    namespace = execute_blocks(read_code_blocks("explain.md"))
    model, best, training_targets = namespace["model"], namespace["best"], namespace["Y_train"]
    assert model.novelty(best) <= 1
    assert (model.predict(best)[0, :2] > 0).all()
    assert namespace["found"].fun < (training_targets["heating"] + training_targets["cooling"]).quantile(0.01)


def test_jax_differentiates_predict():
    pytest.importorskip("jax")
    namespace = execute_blocks(read_code_blocks("jax-and-pytorch.md")[:1])
    model, X = namespace["model"], namespace["X"]
    building, steps = X.iloc[[0] * 8], 1e-5 * X.std().to_numpy()
    above, below = (model.predict(building + sign * np.diag(steps))[:, 0] for sign in (1, -1))
    assert_allclose(np.asarray(namespace["gradients"][0]), (above - below) / (2 * steps), rtol=1e-4)


def test_tensors_pass_through_the_pytorch_recipe():
    pytest.importorskip("torch")
    loss = execute_blocks(read_code_blocks("jax-and-pytorch.md")[1:])["loss"]
    assert 0 < loss.item() < 0.1
    assert not loss.requires_grad


def test_the_matlab_recipes():
    namespace = execute_blocks(read_code_blocks("coming-from.md"))
    assert namespace["classic"].score(namespace["X_test"], namespace["Y_test"]) > 0.9
    assert namespace["sweep"].best_params_["alpha"] == 0
    assert namespace["sweep"].best_score_ > 0.9
