"""Files of every format version open, and predict what they did when written. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import elmx
from elmx.io.serialization.archive import FORMAT_VERSION
from tests.support.reference import assert_agrees

DIRECTORY = Path(__file__).parent
EXPECTED = {
    path.with_suffix(".elmx"): json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("v*/*.json"))
}


def parametrize_files_with(key):
    paths = [path for path, expected in EXPECTED.items() if key in expected]
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


def load_model_and_data(path):
    model, table = elmx.load(path), pd.read_csv(path.with_name("simulated.csv"))
    if isinstance(model, elmx.TableModel):  # an empty column checks the stored median
        return model, table[["flow", "température", "depth", "site"]].assign(depth=np.nan), table
    return model, table[EXPECTED[path]["inputs"]], table


def test_every_version_has_files_and_the_latest_has_every_class():
    assert {path.parent.name for path in EXPECTED} == {f"v{n}" for n in range(1, FORMAT_VERSION + 1)}
    class_names = {
        expected["class"] for path, expected in EXPECTED.items() if path.parent.name == f"v{FORMAT_VERSION}"
    }
    assert class_names == {name for name in elmx.__all__ if hasattr(getattr(elmx, name), "save")}


@parametrize_files_with("predict")
def test_names_labels_and_predictions(path):
    (model, X, _), expected = load_model_and_data(path), EXPECTED[path]
    estimator = getattr(model, "estimator_", model)
    assert type(model).__name__ == expected["class"]
    assert estimator.feature_names_in_.tolist() == expected["inputs"]
    assert estimator.target_names_ == expected["targets"]
    if "labels" in expected:
        assert estimator.classes_.tolist() == expected["labels"]
        assert model.predict(X).tolist() == expected["predict"]
    else:
        assert model.predict(X).shape == np.shape(expected["predict"])
        assert_agrees(model.predict(X), expected["predict"])


@parametrize_files_with("predict_proba")
def test_probabilities(path):
    model, X, _ = load_model_and_data(path)
    assert_agrees(model.predict_proba(X), EXPECTED[path]["predict_proba"])


@parametrize_files_with("predict_interval")
def test_intervals(path):
    model, X, _ = load_model_and_data(path)
    for bound, expected in zip(
        model.predict_interval(X, 0.5), EXPECTED[path]["predict_interval"], strict=True
    ):
        assert_agrees(bound, expected)


@parametrize_files_with("continued")
def test_partial_fit_continues(path):
    (model, X, table), expected = load_model_and_data(path), EXPECTED[path]
    assert_agrees(model.partial_fit(X, table[expected["targets"]]).predict(X), expected["continued"])


SHIFTED = json.loads((DIRECTORY / "format2_shifted.json").read_text())
"""What elmx 0.2 gave for the rows of `shift_table`."""


def shift_table(table):
    """Move the numbers and dates past their range, and add an unseen category."""
    table, numeric = table.copy(), table.select_dtypes("number").columns
    table[numeric] = table[numeric].mul([1.5, -1, 4, 0.2], axis=0)
    for name in table.columns.difference(numeric):
        table.loc[0, name] = "2040-01-01" if table[name].str.match(r"\d{4}-").all() else "unseen"
    return table


@pytest.mark.parametrize("name", SHIFTED)
def test_format_2_keeps_its_results_outside_the_range_through_another_save(name, tmp_path):
    model, X, _ = load_model_and_data(DIRECTORY / "v2" / f"{name}.elmx")
    model.save(tmp_path / "model.elmx")
    for method, expected in SHIFTED[name].items():
        coverage = [0.5] * (method == "predict_interval")
        actual = getattr(elmx.load(tmp_path / "model.elmx"), method)(shift_table(X), *coverage)
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)
