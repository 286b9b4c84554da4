"""Write a small model of each kind in the current format: `python -m tests.saved.write`.

Run it once for each new FORMAT_VERSION. The directories represent users' files, so they never change.
Beside each model are its expected results, and the rows are simulated.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import KFold

import elmx
from elmx.core.activations import DENSE_ACTIVATIONS, RBF_ACTIVATIONS
from elmx.io.serialization.archive import FORMAT_VERSION
from tests.support.reference import random_layer, simulate, simulate_fine_detail

INPUTS, TARGETS = ["flow", "température", "depth"], ["heat", "cold"]


def simulate_table(row_count, seed):
    table = pd.DataFrame(np.hstack(simulate(row_count, inputs=3, seed=seed)), columns=INPUTS + TARGETS).round(
        4
    )
    grades = np.array(["low", "mid", "élevé"])[(table["flow"] * 2.99).astype(int)]
    return table.assign(grade=grades, site=np.resize(["north", "Zürich"], row_count))


def add_mixed_columns(table):
    """Add one column for each kind of encoding."""
    row_indices = np.arange(len(table))
    return table.assign(
        day=pd.date_range("2024-01-30", periods=len(row_indices), freq="41h").astype(str),
        store=[f"s{index % 40}" for index in row_indices],
        patchy=table["flow"].where(row_indices % 3 > 0),
        blank=np.nan,
    )


def add_wide_columns(table):
    """Add enough columns for a projection."""
    waves = np.sin(np.outer(table["flow"] + table["depth"], np.linspace(1, 3, 1000))).round(3)
    return pd.concat([table, pd.DataFrame(waves).add_prefix("w")], axis="columns")


def fit_models():
    table, large_table = simulate_table(24, 0), simulate_table(10_100, 2)
    X, Y, labels = table[INPUTS], table[TARGETS], table["grade"]
    seed_settings = {"random_state": 0}
    models = {
        f"elm-{name}": elmx.ELMRegressor(6, activation=name, **seed_settings) for name in DENSE_ACTIVATIONS
    }
    models |= {f"kernel-{name}": elmx.KernelELMRegressor(name, **seed_settings) for name in RBF_ACTIVATIONS}
    models |= {
        "elm-pinv": elmx.ELMRegressor(
            6, init="uniform", solver="pinv", alpha=0, fit_intercept=False, **seed_settings
        ),
        "fwkelm-bootstrap": elmx.FWKELMRegressor(6, **seed_settings),
        "fwkelm-learned": elmx.FWKELMRegressor(6, weighting="learned", **seed_settings),
        "fwkelm-given": elmx.FWKELMRegressor(
            6, weighting=np.array([1.0, 2.0, 3.0]), alpha=0.01, **seed_settings
        ),
        "kernel-fitted": elmx.KernelELMRegressor(weighting="fitted", **seed_settings),
        "kernel-classifier": elmx.KernelELMClassifier("poly", degree=2, **seed_settings),
        "elm-classifier": elmx.ELMClassifier(6, class_weight={"low": 2.0}, **seed_settings),
        "fwkelm-classifier": elmx.FWKELMClassifier(6, **seed_settings),
        "cv": elmx.ELMRegressorCV(range(3, 7, 3), alphas=[0.01, 1.0], cv=KFold(3), **seed_settings),
        "ensemble-average": elmx.ELMEnsembleRegressor(elmx.ELMRegressor(4), n_members=2, **seed_settings),
        "ensemble-boost": elmx.ELMEnsembleRegressor(
            elmx.FWKELMRegressor(4), n_members=2, method="boost", **seed_settings
        ),
        "auto": elmx.AutoELMRegressor(0.02, **seed_settings),
        "auto-classifier": elmx.AutoELMClassifier(0.02, **seed_settings),
        "baseline": elmx.BaselineRegressor("linear", **seed_settings),
        "baseline-classifier": elmx.BaselineClassifier("bp", **seed_settings),
    }
    for model in models.values():
        model.fit(X, labels if is_classifier(model) else Y)
    fixed_layer_settings = {"init": random_layer(3, 6), "scaling": None, "alpha": 0.01, **seed_settings}
    mixed = add_mixed_columns(large_table[:240])
    encoded = elmx.ELMRegressor(40, target_transform=0.5, **seed_settings)
    X_detailed, Y_detailed = simulate_fine_detail(8000)
    return models | {
        "elm-local": elmx.ELMRegressor(**seed_settings).fit(
            pd.DataFrame(X_detailed, columns=INPUTS), pd.DataFrame(Y_detailed, columns=TARGETS)
        ),
        "elm-projected": elmx.ELMRegressor(**seed_settings).fit(add_wide_columns(table[INPUTS]), Y),
        "elm-encoded": encoded.fit(
            mixed[[*INPUTS, "site", "day", "store", "patchy", "blank"]], mixed["heat"] ** 2
        ),
        "stream-guarded": elmx.ELMRegressor(6, **seed_settings).partial_fit(
            large_table[INPUTS], large_table[TARGETS]
        ),
        "pruned": elmx.ELMRegressor(12, **seed_settings).fit(X, Y["heat"]).prune(4),
        "stream-early": elmx.ELMRegressor(**fixed_layer_settings).partial_fit(X, Y),
        "stream-late": elmx.ELMRegressor(**fixed_layer_settings).partial_fit(
            large_table[INPUTS], large_table[TARGETS]
        ),
        "table": elmx.TableModel("elm", n_hidden=6).fit(table.drop(columns="grade"), TARGETS),
        "table-classifier": elmx.TableModel("fwkelm", n_hidden=6).fit(table.drop(columns=TARGETS), "grade"),
    }


def compute_expected_results(model, table):
    estimator = getattr(model, "estimator_", model)
    X = (
        table[model.feature_names_in_]
        if estimator is model
        else table[[*INPUTS, "site"]].assign(depth=np.nan)
    )
    results = {
        "class": type(model).__name__,
        "inputs": estimator.feature_names_in_.tolist(),
        "targets": estimator.target_names_,
        "predict": model.predict(X).tolist(),
    }
    if is_classifier(estimator):
        results["labels"] = estimator.classes_.tolist()
        if estimator is model:
            results["predict_proba"] = model.predict_proba(X).tolist()
    elif estimator is model and model.has_intervals_:
        results["predict_interval"] = np.array(model.predict_interval(X, 0.5)).tolist()
    # A later elmx may choose another automatic alpha, so only a given alpha makes `partial_fit` reproducible.
    if hasattr(model, "partial_fit") and results["targets"] == TARGETS and model.alpha != "auto":
        results["continued"] = model.partial_fit(X, table[TARGETS]).predict(X).tolist()
    return results


def main():
    directory, table = Path(__file__).parent / f"v{FORMAT_VERSION}", add_mixed_columns(simulate_table(4, 1))
    table, models = add_wide_columns(table), fit_models()
    directory.mkdir()
    table.to_csv(directory / "simulated.csv", index=False)
    for name, model in models.items():
        model.save(directory / f"{name}.elmx")
        (directory / f"{name}.json").write_text(json.dumps(compute_expected_results(model, table)) + "\n")


if __name__ == "__main__":
    main()
