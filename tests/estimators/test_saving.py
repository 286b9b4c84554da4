"""Saving and loading, on simulated data: round trips, other processes, and files that are not models."""

import copy
import inspect
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_array_equal
from sklearn import model_selection as selection
from sklearn.base import clone, is_classifier

import elmx
from elmx.backends import get_host_backend
from elmx.core.activations import DENSE_ACTIVATIONS, RBF_ACTIVATIONS
from elmx.io.serialization import archive, schema
from tests.support.reference import assert_agrees, random_layer, simulate

X, Y = simulate(120, inputs=3)
X, Y = pd.DataFrame(X, columns=["flow", "température", "深さ"]), pd.DataFrame(Y, columns=["heat", "cold"])
LABELS = pd.cut(Y["heat"], 3, labels=["low", "mid", "élevé"]).astype(str).rename("grade")
UNSEEN = pd.DataFrame(simulate(30, inputs=3, seed=1)[0], columns=X.columns)

MODELS = {
    "elm": elmx.ELMRegressor(20),
    "elm, pinv": elmx.ELMRegressor(10, solver="pinv", weight_range=(-2, 2), fit_intercept=False),
    "elm, given layer": elmx.ELMRegressor(init=random_layer(3, 10), scaling=None),
    "fwkelm, bootstrap": elmx.FWKELMRegressor(20, n_bootstrap=10),
    "fwkelm, learned": elmx.FWKELMRegressor(20, weighting="learned"),
    "fwkelm, given": elmx.FWKELMRegressor(20, weighting=np.array([1.0, 2.0, 0.0])),
    "elm classifier": elmx.ELMClassifier(20, class_weight={"low": 2.0}),
    "fwkelm classifier": elmx.FWKELMClassifier(20, class_weight="balanced"),
    "kernel": elmx.KernelELMRegressor("matern"),
    "kernel, fitted": elmx.KernelELMRegressor(weighting="fitted"),
    "kernel classifier": elmx.KernelELMClassifier("poly", degree=2),
    "cv": elmx.ELMRegressorCV(range(5, 20, 5), alphas=np.logspace(-3, 0, 3), activations=["tanh", "relu"]),
    "cv, splitter": elmx.ELMRegressorCV((5, 10), cv=selection.TimeSeriesSplit(3, gap=2)),
    "average": elmx.ELMEnsembleRegressor(elmx.ELMRegressor(10), n_members=3, activations=("tanh", "sine")),
    "boost": elmx.ELMEnsembleRegressor(elmx.FWKELMRegressor(10), n_members=3, method="boost"),
    "auto": elmx.AutoELMRegressor(0.02),
    "auto classifier": elmx.AutoELMClassifier(0.02),
    "baseline": elmx.BaselineRegressor("linear"),
    "baseline classifier": elmx.BaselineClassifier("bp"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.elmx"


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    """A model and its bytes. Its statistics are longer than the 4 kB that zip reads ahead."""
    model, path = elmx.ELMRegressor(40, random_state=0).fit(X, Y), tmp_path_factory.mktemp("good") / "model"
    model.save(path)
    return model, path.read_bytes(), path.with_name("changed")


def save_and_load(model, path):
    model.save(path)
    return elmx.load(path)


def to_comparable(value):
    """Convert parameters and attributes to values that `==` compares recursively."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    if hasattr(value, "get_params"):
        return type(value), to_comparable(value.get_params())
    if hasattr(value, "get_n_splits"):
        return type(value), to_comparable(vars(value))
    if isinstance(value, dict):
        return {name: to_comparable(item) for name, item in value.items()}
    return (
        (type(value), [to_comparable(item) for item in value]) if isinstance(value, list | tuple) else value
    )


def assert_same_model(loaded, model):
    assert to_comparable(loaded) == to_comparable(model)
    public = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    for name in public:
        assert to_comparable(getattr(loaded, name)) == to_comparable(getattr(model, name)), name
    assert_array_equal(loaded.predict(UNSEEN), model.predict(UNSEEN), strict=True)


def rewrite_document(path, change):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    members["elmx.json"] = change(members["elmx.json"].decode())
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


def test_every_public_estimator_is_covered():
    public = {name for name in elmx.__all__ if hasattr(getattr(elmx, name), "get_params")}
    assert public - {"TableModel"} == {type(model).__name__ for model in MODELS.values()}


def iterate_records(record):
    if isinstance(record, schema.Variants):
        children = record.records_by_kind.values()
    else:
        children = [child for _, _, child in record._entries if child]
        yield record
    for child in children:
        yield from iterate_records(child)


SCHEMA_RECORDS = {
    name: value for name, value in (vars(schema) | schema.DETAILS).items() if isinstance(value, schema.Record)
}


@pytest.mark.parametrize("name", SCHEMA_RECORDS)
def test_schema_records_name_only_fields_of_their_class(name):
    for record in iterate_records(SCHEMA_RECORDS[name]):
        fields = [field for _, field, _ in record._entries]
        assert set(fields) <= set(inspect.signature(record.cls).parameters), record.cls
        assert len(fields) == len(set(fields)), record.cls


@pytest.mark.parametrize("name", MODELS)
def test_estimator_round_trips(name, path):
    model = clone(MODELS[name]).set_params(random_state=0)
    model.fit(X, LABELS if is_classifier(model) else Y)
    if name in ("average", "boost", "elm, pinv", "baseline"):
        model.calibrate(UNSEEN, simulate(30, inputs=3, seed=1)[1])
    loaded = save_and_load(model, path)
    assert_same_model(loaded, model)
    assert loaded.feature_names_in_.tolist() == X.columns.tolist()
    if is_classifier(model):
        assert loaded.classes_.tolist() == ["low", "mid", "élevé"]
        assert_array_equal(loaded.predict_proba(UNSEEN), model.predict_proba(UNSEEN))
    else:
        assert loaded.target_names_ == ["heat", "cold"]
        assert_array_equal(loaded.predict_interval(UNSEEN), model.predict_interval(UNSEEN))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(UNSEEN.iloc[:, ::-1])
    assert_same_model(save_and_load(loaded, path), model)


@pytest.mark.parametrize("labels", [[False, True], [-3, 2**60], [1.0, 2.0], ["", "a b"]], ids=str)
def test_labels_keep_their_type(labels, path):
    model = elmx.ELMClassifier(10).fit(X, np.array(labels)[(Y["heat"] > Y["heat"].median()).astype(int)])
    assert_same_model(save_and_load(model, path), model)


def test_pruned_model_round_trips(path):
    model = elmx.FWKELMRegressor(30, random_state=0).fit(X, Y["heat"])
    loaded = save_and_load(model.prune(5), path)
    assert_same_model(loaded, model.prune(5))
    assert (loaded.n_hidden_, loaded.predict(UNSEEN).shape) == (5, (30,))
    assert_same_model(save_and_load(model, path).prune(5), loaded)


@pytest.mark.parametrize("name", ["elm", "elm, pinv", "elm, given layer", "fwkelm, given", "elm classifier"])
def test_partial_fit_continues_after_loading(name, path):
    inputs, targets = simulate(12_100, inputs=3)
    model, options = clone(MODELS[name]), {}
    if model.solver != "pinv":  # the file keeps no sample for selecting alpha
        model.set_params(alpha=0.01)
    if is_classifier(model):
        targets, options = np.where(inputs[:, 0] > 0.5, "high", "low"), {"classes": ["high", "low"]}
    loaded = save_and_load(model.partial_fit(inputs[:-100], targets[:-100], **options), path)
    for each in (model, loaded):
        each.partial_fit(inputs[-100:], targets[-100:])
    assert_agrees(loaded.networks_[0].output_weights, model.networks_[0].output_weights)


@pytest.mark.filterwarnings("ignore:These rows lie far outside")
@pytest.mark.parametrize("row_count", [1, 30, 200])
@pytest.mark.parametrize("estimator_class", [elmx.ELMRegressor, elmx.FWKELMRegressor])
def test_a_short_stream_is_saved_without_its_rows_and_keeps_learning(estimator_class, row_count, path):
    inputs, targets = simulate(row_count + 2000, inputs=3)
    model = estimator_class(random_state=0).partial_fit(inputs[:row_count], targets[:row_count])
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.predict(inputs), model.predict(inputs))
    with zipfile.ZipFile(path) as file:
        stored = [np.load(file.open(name)).ravel() for name in file.namelist() if name.endswith(".npy")]
    assert np.isin(inputs, np.concatenate(stored)).sum() <= 4 * inputs.shape[1]  # extremes and medians

    rest = inputs[row_count:], targets[row_count:]
    expected = model.partial_fit(*rest).score(*simulate(1000, inputs=3, seed=1))
    assert loaded.partial_fit(*rest).score(*simulate(1000, inputs=3, seed=1)) > expected - 0.03


@pytest.mark.parametrize("target", ["heat", "grade"])
def test_table_model_round_trips(target, path):
    table = X.assign(site=np.resize(["north", "south", "Zürich"], len(X)))
    table.loc[::7, "flow"] = np.nan
    model = elmx.TableModel("elm", n_hidden=20).fit(table.assign(heat=Y["heat"], grade=LABELS), target)
    loaded, table = (
        save_and_load(model, path),
        table.assign(heat=Y["heat"], grade=LABELS).drop(columns=target),
    )
    assert loaded.rules_.to_json() == model.rules_.to_json()
    assert to_comparable(loaded.estimator_) == to_comparable(model.estimator_)
    assert_array_equal(loaded.predict(table), model.predict(table), strict=True)


@pytest.mark.parametrize(
    "cv",
    [
        "loo",
        selection.LeaveOneOut(),
        selection.KFold(3, shuffle=True, random_state=1),
        selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        selection.ShuffleSplit(2, test_size=0.3, random_state=1),
        selection.PredefinedSplit(np.arange(120) % 2),
        [(np.arange(80), np.arange(80, 120))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_a_loaded_search_repeats_its_folds(cv, path):
    model = elmx.ELMRegressorCV((5, 10), cv=cv, random_state=0).fit(X, Y)
    assert_same_model(clone(save_and_load(model, path)).fit(X, Y), model)


class CustomKFold(selection.KFold):
    pass


@pytest.mark.parametrize(
    ("cv", "change"),
    [
        (CustomKFold(3), ("", "")),
        (selection.KFold(3), ('"KFold"', '"RetiredFold"')),
        (selection.KFold(3), ('"shuffle"', '"retired"')),
    ],
    ids=["custom class", "unknown to this scikit-learn", "unknown setting"],
)
def test_unrestorable_splitter_fails_only_on_refit(cv, change, path):
    model = elmx.ELMRegressorCV((5, 10), cv=cv).fit(X, Y)
    model.save(path)
    rewrite_document(path, lambda text: text.replace(*change))
    loaded = save_and_load(elmx.load(path), path)
    assert_array_equal(loaded.predict(UNSEEN), model.predict(UNSEEN))
    with pytest.raises(ValueError, match=r"Fold.* set this parameter again"):
        loaded.fit(X, Y)


def test_a_file_keeps_no_backend_and_no_generator(path):
    model = elmx.ELMRegressor(10, backend="stand-in", random_state=np.random.default_rng(0)).fit(X, Y)
    loaded = save_and_load(model, path)
    assert (loaded.backend, loaded.random_state, loaded.backend_) == (None, None, "stand-in")


def test_saving_is_deterministic(saved_model, path):
    copy.deepcopy(saved_model[0]).save(path)
    with zipfile.ZipFile(path) as file:
        assert {member.date_time[0] for member in file.infolist()} == {1980}
    assert path.read_bytes() == saved_model[1]


NUMPY_ONLY_SCRIPT = """
import pickle, sys
from pathlib import Path
sys.modules.update(jax=None, cupy=None, tests=None)
import numpy as np, elmx
directory = Path(sys.argv[1])
unseen = np.load(directory / "unseen.npy")
for path in [*directory.glob("*.elmx"), *directory.glob("*.pickle")]:
    model = elmx.load(path) if path.suffix == ".elmx" else pickle.loads(path.read_bytes())
    np.save(f"{path}.npy", model.predict(unseen))
"""


@pytest.mark.slow
def test_models_from_any_device_load_with_only_numpy(tmp_path):
    models = {name: (elmx.ELMRegressor(10, activation=name), "stand-in") for name in DENSE_ACTIVATIONS}
    models |= {name: (elmx.KernelELMRegressor(name), "stand-in") for name in RBF_ACTIVATIONS}
    models |= {name: (clone(MODELS[name]), "stand-in") for name in ("auto", "boost", "cv")}
    for name in ("jax", "cupy"):
        try:
            models[name] = elmx.ELMRegressor(10, alpha=0.01), elmx.get_backend(name).name
        except elmx.BackendUnavailableError:
            if name in os.environ.get("ELMX_REQUIRE_BACKENDS", "").split(","):
                raise
    np.save(tmp_path / "unseen.npy", UNSEEN.to_numpy())
    for name, (model, device) in models.items():
        backend = elmx.get_backend(device)
        with backend.scope():
            model.fit(backend.asarray(X.to_numpy()), backend.asarray(Y.to_numpy()))
        assert model.backend_ == device
        model.save(tmp_path / f"{name}.elmx")
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
    subprocess.run([sys.executable, "-c", NUMPY_ONLY_SCRIPT, tmp_path], check=True, timeout=120)
    for name, (model, _) in models.items():
        for suffix in ("elmx", "pickle"):
            assert_agrees(np.load(tmp_path / f"{name}.{suffix}.npy"), model.predict(UNSEEN))


@given(fraction=st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(saved_model, fraction):
    _, content, path = saved_model
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(elmx.ModelFileError, match="truncated"):
        elmx.load(path)


@settings(max_examples=200)
@given(data=st.data(), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_harmless(saved_model, data, bit):
    model, content, path = saved_model
    # Most bytes are numbers, so half of the draws go to the zip's directory, at the end.
    index = data.draw(
        st.integers(0, len(content) - 1) | st.integers(content.index(b"PK\1\2"), len(content) - 1)
    )
    path.write_bytes(content[:index] + bytes([content[index] ^ 1 << bit]) + content[index + 1 :])
    try:
        loaded = elmx.load(path)
    except elmx.ModelFileError:
        return
    assert_same_model(loaded, model)


@pytest.mark.parametrize("header", [b"(40, 20), }", b"(40, 40), |", b"(40, 40(, }"])
def test_a_damaged_array_header_is_refused(saved_model, header, path):
    assert b"(40, 40), }" in saved_model[1]
    path.write_bytes(saved_model[1].replace(b"(40, 40), }", header))
    with pytest.raises(elmx.ModelFileError, match="damaged"):
        elmx.load(path)


def write_other_zip(path):
    with path.open("wb") as file:
        np.savez(file, weights=np.ones(3))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_text("flow,heat\n1,2\n"), "not a zip"),
        (lambda path: path.write_bytes(pickle.dumps(elmx.ELMRegressor(5).fit(X, Y))), "not a zip"),
        (write_other_zip, "no item named 'elmx.json'"),
        (lambda path: archive.write_archive(path, {"job": "a checkpoint"}), "kind"),
        (
            lambda path: archive.write_archive(path, {"kind": "ModelFileError", "parameters": {}}),
            "is not a model",
        ),
    ],
    ids=["text", "pickle", "other zip", "checkpoint", "other class"],
)
def test_a_foreign_file_is_refused(write, cause, path):
    write(path)
    with pytest.raises(elmx.ModelFileError, match=f"model.elmx is not an elmx model.*{cause}"):
        elmx.load(path)


def test_missing_file_raises_file_not_found(path):
    with pytest.raises(FileNotFoundError):
        elmx.load(path)


def test_an_oversized_file_is_refused(saved_model, path, monkeypatch):
    path.write_bytes(saved_model[1])
    monkeypatch.setattr(type(get_host_backend()), "get_free_memory", lambda _: 1000)
    with pytest.raises(elmx.ModelFileError, match=r"unpacks to [\d,]+ bytes, more than the free memory"):
        elmx.load(path)


def test_newer_format_error_suggests_an_upgrade(saved_model, path):
    path.write_bytes(saved_model[1])
    newer = {"format": archive.FORMAT_VERSION + 1, "written_by": "99.0", "content": {"new": "kind"}}
    rewrite_document(path, lambda _: json.dumps(newer))
    with pytest.raises(elmx.ModelFileError, match=r"newer elmx \(99.0\).*upgrade"):
        elmx.load(path)


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_old_file(saved_model, failure, path, monkeypatch):
    def raise_failure(*_, **__):
        raise failure

    path.write_bytes(saved_model[1])
    monkeypatch.setattr(np.lib.format, "write_array", raise_failure)
    with pytest.raises(type(failure)):
        elmx.ELMRegressor(5).fit(X, Y).save(path)
    assert path.read_bytes() == saved_model[1]
    assert list(path.parent.iterdir()) == [path]


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(ValueError, match="not fitted"):
        elmx.ELMRegressor().save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (elmx.ELMRegressor(), "learned"),
        (elmx.ELMRegressor(alpha=1e-3), "random"),
        (elmx.ELMRegressor(weight_range=(0, 1)), "random"),
        (elmx.ELMRegressor(init=(np.ones((2, 3)), np.zeros(3))), "given"),
        (elmx.ELMEnsembleRegressor(n_members=2), "learned"),
        (elmx.FWKELMRegressor(20, weighting="learned"), "random, with learned feature weights"),
        (elmx.KernelELMRegressor(), "kernel"),
    ],
    ids=repr,
)
def test_the_kind_of_layer_is_that_of_the_fit(model, expected, tmp_path):
    X = np.random.default_rng(0).random((60, 2))
    model.fit(X, X[:, 0])
    model.set_params(**{"init": "uniform"} if "init" in model.get_params(deep=False) else {})
    model.save(tmp_path / "model.elmx")
    assert model.layer_kind_ == elmx.load(tmp_path / "model.elmx").layer_kind_ == expected
