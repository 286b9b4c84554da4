import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge

import elmx
from elmx.core.activations import ACTIVATIONS, Activation
from elmx.export import export
from elmx.preprocessing.notes import Notes


@pytest.fixture
def create_session(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def export_and_load(model, **options):
        path = tmp_path / "model.onnx"
        export(model, path, **options)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    return export_and_load


def test_every_kind_of_model_predicts_as_in_python(exportable, create_session):
    for name, (model, X) in exportable.items():
        predictions, *others = create_session(model).run(None, {"X": X})
        if is_classifier(model):
            assert_array_equal(predictions, model.predict(X), err_msg=name)
            margins = others[0] if len(model.classes_) > 2 else others[0][:, 1] - others[0][:, 0]
            assert_allclose(margins, model.decision_function(X), atol=1e-7, err_msg=name)
            assert_allclose(others[1], model.predict_proba(X), atol=1e-7, err_msg=name)
        else:
            assert_allclose(predictions, model.predict(X), rtol=1e-10, atol=1e-7, err_msg=name, strict=True)


def test_bounds_match_python(exportable, create_session):
    for name, (model, X) in exportable.items():
        if getattr(model, "has_intervals_", False):
            bounds = create_session(model, interval=0.8).run(["lower", "upper"], {"X": X})
            assert_allclose(bounds, model.predict_interval(X, 0.8), rtol=1e-9, atol=1e-7, err_msg=name)
        else:
            with pytest.raises(ValueError, match="Cannot export bounds"):
                create_session(model, interval=0.8)


def test_table_encoding_runs_inside_the_graph(mixed_table, create_session):
    model, X_test, expected = mixed_table
    session = create_session(model)
    (predictions,) = session.run(None, {name: X_test[name].to_numpy() for name in X_test})
    assert_allclose(predictions, expected, atol=1e-10, strict=True)
    assert json.loads(session.get_modelmeta().custom_metadata_map["inputs"]) == list(X_test)


def test_novelty_matches_python_and_flags_an_unseen_category(create_session):
    table = pd.DataFrame({"x": np.linspace(0, 1, 90), "site": ["a", "b", "c"] * 30})
    model = elmx.ELMRegressor(10, random_state=0).fit(table, table["x"])
    X_test = pd.DataFrame({"x": [0.5, 0.5, 9], "site": ["a", "new", "a"]})
    (scores,) = create_session(model, novelty=True).run(
        ["novelty"], {name: X_test[name].to_numpy() for name in X_test}
    )
    assert_allclose(scores, model.novelty(X_test), strict=True)
    assert (scores > 1).tolist() == [False, True, True]


def test_numeric_table_has_one_input_and_imputes_missing_values(create_session):
    table = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["a", "b", "y"])
    model = elmx.TableModel("elm", n_hidden=10).fit(table, "y", test_size=0)
    X_test = pd.DataFrame({"a": [np.nan, 0.2], "b": [0.7, np.nan]})
    assert_allclose(
        create_session(model).run(None, {"X": X_test.to_numpy()})[0], model.predict(X_test), atol=1e-10
    )


@pytest.mark.parametrize("name", ["relu", "sigmoid", "hardlim", "matern"])
def test_infinite_input_gives_nan(exportable, create_session, name):
    (predictions,) = create_session(exportable[name][0]).run(
        None, {"X": np.array([[np.inf, 20, -3], [0, 20, -3]])}
    )
    assert np.isnan(predictions).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_row_raises_in_a_classifier(format_1, create_session, value):
    model = format_1("elm-classifier")
    session, X = create_session(model), np.ones((2, model.n_features_in_))
    assert_array_equal(session.run(None, {"X": X})[0], model.predict(X))
    X[1, 0] = value
    with pytest.raises(Exception, match="no label for a row with NaN or infinity"):
        session.run(None, {"X": X})


def test_format_1_table_model_keeps_its_encoding(format_1, create_session):
    model = format_1("table")
    X_test = pd.DataFrame(
        {"flow": [1.0, 2], "température": [np.nan, 9], "depth": 1.0, "site": ["north", "new"]}
    )
    (predictions,) = create_session(model).run(None, {name: X_test[name].to_numpy() for name in X_test})
    assert_allclose(predictions, model.predict(X_test), atol=1e-9)


def test_ir_and_opset_versions_support_older_runtimes(exportable, tmp_path):
    export(exportable["tanh"][0], tmp_path / "MODEL.ONNX")
    (written,) = tmp_path.iterdir()
    model = onnx.load_from_string(written.read_bytes())
    assert model.ir_version == 10
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (elmx.ELMRegressor(), "model.pkl", r"\.onnx or \.mat"),
        (elmx.ELMRegressor(), "model.onnx", "not fitted"),
        (elmx.TableModel(), "model.mat", "only a fitted"),
        (Ridge().fit([[0], [1]], [0, 1]), "model.onnx", "Cannot export this Ridge"),
    ],
)
def test_invalid_model_or_extension_raises(tmp_path, model, name, message):
    with pytest.raises(ValueError, match=message):
        export(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_oversized_model_raises(exportable, tmp_path, monkeypatch):
    monkeypatch.setattr("elmx.export.model_graph.MAX_CONSTANT_BYTES", 100)
    with pytest.raises(ValueError, match="one file holds at most"):
        export(exportable["tanh"][0], tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "model.mat"])
def test_unknown_operation_raises_and_keeps_the_old_file(exportable, tmp_path, monkeypatch, name):
    monkeypatch.setitem(ACTIVATIONS, "tanh", Activation(lambda ops, z: ops.erf(z)))
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match="needs 'erf'"):
        export(exportable["tanh"][0], tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_codes_and_spellings_match_python_with_bounds_and_novelty(create_session):
    rng, sites = np.random.default_rng(0), ["North East", "Zürich", "a", "A", "x (1)"]
    table = pd.DataFrame({"x": rng.normal(size=300), "site": rng.choice(sites, 300)})
    table["y"] = table["x"] + table["site"].map(sites.index)
    model = elmx.TableModel("elm").fit(table, "y", test_size=0, missing=["x=-7", "site=lost"])
    X_test = pd.DataFrame(
        {
            "x": [-9999, -7, -9998, np.float32(-99.9), 0, 0, 0, 0, 0, 0, 0],
            "site": [*sites[:4], " nORTH \t east ", "zÜRICH\xa0", " a", "A ", "X  (1)", "Lost ", "new"],
        }
    )
    session = create_session(model, interval=0.9, novelty=True)
    results = session.run(None, {name: X_test[name].to_numpy() for name in X_test})
    typed = model.rules_.parse_inputs(X_test, Notes())
    estimator = model.estimator_
    assert_allclose(
        results,
        [model.predict(X_test), *estimator.predict_interval(typed), estimator.novelty(typed)],
        atol=1e-8,
    )
    assert "unseen categories" in session.get_modelmeta().custom_metadata_map["limits"]


def test_rules_on_dates_match_python(create_session):
    """The sines of two hours can differ by rounding alone, and no threshold may lie between them."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"date": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(19_000, size=900), unit="h")}
    )
    y = 10 * table["date"].dt.hour.between(8, 17) * (table["date"].dt.day_of_week < 5) + rng.normal(
        0, 0.2, 900
    )
    model = elmx.AutoELMRegressor(0.5, random_state=0).fit(table[:600], y[:600])
    seconds = (table["date"] - pd.Timestamp("1970")).dt.total_seconds().to_numpy()[:, None]
    assert_allclose(create_session(model).run(None, {"X": seconds})[0], model.predict(table), atol=1e-6)


def test_float32_graph_matches_python_to_float32_rounding(exportable, create_session):
    for name, (model, X) in exportable.items():
        if name == "far outliers":  # beyond the range of float32
            continue
        X, interval = X.astype(np.float32), 0.8 if getattr(model, "has_intervals_", False) else None
        session = create_session(model, interval=interval, novelty=model.has_guard_, dtype="float32")
        outputs = session.run(None, {"X": X})
        if is_classifier(model):
            assert_array_equal(outputs[0], model.predict(X), err_msg=name)
            outputs, expected = outputs[2:], [model.predict_proba(X)]
        else:
            expected = [model.predict(X), *(model.predict_interval(X, interval) if interval else ())]
        expected += [model.novelty(X)] if model.has_guard_ else []
        for actual, values in zip(outputs, expected, strict=True):
            assert_allclose(actual, values.astype(np.float32), rtol=2**-23, err_msg=name, strict=True)


@pytest.mark.parametrize("extra_columns", [{}, {"site": ["a", "b"] * 100}], ids=["numbers", "categories"])
def test_float32_graph_keeps_dates_exact(create_session, extra_columns):
    times = pd.date_range("2024-01-01", periods=200, freq="1001s")
    X = pd.DataFrame({"time": times, "x": np.random.default_rng(0).random(200, np.float32), **extra_columns})
    model = elmx.ELMRegressor(20, random_state=0).fit(X, X["x"] + times.hour)
    with pytest.warns(UserWarning, match=r"\['time'\] stay float64"):
        session = create_session(model, dtype=np.float32)
    feed = X.assign(time=(times - pd.Timestamp("1970")).total_seconds())
    (predictions,) = session.run(None, {name: feed[name].to_numpy() for name in feed})
    assert_allclose(predictions, model.predict(X).astype(np.float32), rtol=2**-23, strict=True)


@pytest.mark.parametrize(("label", "dtype"), [(1.0, np.float32), (2.0**24 + 1, np.float64)])
def test_float32_graph_never_rounds_a_label(create_session, label, dtype):
    X = np.linspace(-1, 1, 40, dtype=np.float32)[:, None]
    model = elmx.ELMClassifier(5, random_state=0).fit(X, label * (X[:, 0] > 0).astype(float))
    labels = create_session(model, dtype="float32").run(None, {"X": X})[0]
    assert_array_equal(labels, model.predict(X).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float16", int, None])
def test_unsupported_dtype_is_rejected(tmp_path, dtype):
    with pytest.raises(ValueError, match="dtype must be one of 'float64', 'float32'"):
        export(elmx.ELMRegressor(), tmp_path / "model.onnx", dtype=dtype)
