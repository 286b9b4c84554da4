"""Fits from disk equal fits in memory, and survive interruption."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import elmx
from elmx.core import normal_equations
from elmx.io import chunked_dataset, progress, spool
from elmx.io.checkpoint import Checkpoint
from tests.preprocessing.simulated import make_mixed_table
from tests.support.reference import assert_agrees, simulate

X, Y = simulate(9000)
X, Y = X[X[:, 0].argsort()], Y[X[:, 0].argsort()]
FRAME = pd.DataFrame(np.c_[X, Y], columns=[*"abcde", "y", "z"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunked_dataset, "VALUES_PER_PART", 5000)
    monkeypatch.setattr(spool, "MAX_IN_MEMORY_VALUES", 5000)


@pytest.fixture(params=["npy", "hdf5", "parquet", "parquet directory", "csv"])
def fit_arguments(request, tmp_path):
    """The arguments of `fit` for the same rows in each kind of file."""
    if request.param == "npy":
        np.save(tmp_path / "X.npy", X)
        yield np.load(tmp_path / "X.npy", mmap_mode="r"), Y
    elif request.param == "hdf5":
        with pytest.importorskip("h5py").File(tmp_path / "data.h5", "w") as file:
            yield file.create_dataset("X", data=X), file.create_dataset("Y", data=Y)
    elif request.param == "parquet directory":
        for index, (start, stop) in enumerate([(0, 100), (100, 100), (100, 9000)]):
            FRAME[start:stop].to_parquet(tmp_path / f"part.{index}.parquet", index=True)
        yield tmp_path, ["y", "z"]
    elif request.param == "parquet":
        FRAME.to_parquet(tmp_path / "data.parquet", row_group_size=300)
        yield str(tmp_path / "data.parquet"), [6, 7]
    else:
        FRAME.to_csv(tmp_path / "data.csv", index=False)
        yield tmp_path / "data.csv", ["y", "z"]


@pytest.mark.parametrize(
    "model",
    [
        elmx.ELMRegressor(40, precision="float64"),
        elmx.ELMRegressor(20, init="uniform", scaling="standard", solver="pinv"),
        elmx.FWKELMRegressor(40, precision="float64"),
        elmx.ELMEnsembleRegressor(elmx.ELMRegressor(20), n_members=2, method="boost"),
    ],
    ids=["elm", "pinv", "fwkelm", "boosted"],
)
def test_fit_from_a_file_matches_the_in_memory_fit(fit_arguments, model):
    expected = model.set_params(random_state=0).fit(X, Y).predict(X)
    assert_agrees(model.fit(*fit_arguments).predict(fit_arguments[0]), expected)


@pytest.mark.slow
def test_files_on_every_backend(backend, tmp_path):
    FRAME.drop(columns="z").to_parquet(tmp_path / "data.parquet")
    model = elmx.ELMRegressor(30, random_state=0)
    assert_agrees(
        model.fit(tmp_path / "data.parquet", "y").predict(X), model.fit(X, Y[:, 0]).predict(X), "auto"
    )


def test_partition_keys_become_columns(tmp_path):
    FRAME.assign(year=2020 + np.arange(len(X)) % 3).eval("y = y + year").to_parquet(
        tmp_path, partition_cols=["year"]
    )
    model = elmx.ELMRegressor(100).fit(tmp_path, "y")
    assert model.feature_names_in_[-1] == "year"
    assert model.score(np.c_[X, Y[:, 1], np.full(len(X), 2022)], Y[:, 0] + 2022) > 0.9


def test_partition_keys_keep_their_type_and_leading_zeros(tmp_path):
    FRAME.assign(site=np.where(X[:, 1] > 0.5, "007", "10"), grade=1 * (X[:, 2] > 0.5)).to_parquet(
        tmp_path, partition_cols=["site", "grade"]
    )
    assert elmx.ELMClassifier(10, alpha=1.0).fit(tmp_path, "site").classes_.tolist() == ["007", "10"]
    assert elmx.ELMClassifier(10, alpha=1.0).fit(tmp_path, "grade").classes_.tolist() == [0, 1]


def test_predictions_can_be_written_to_a_memory_map(fit_arguments, tmp_path_factory):
    model = elmx.ELMRegressor(10).fit(*fit_arguments)
    out = np.lib.format.open_memmap(tmp_path_factory.mktemp("out") / "out.npy", "w+", float, Y.shape)
    assert_agrees(model.predict(fit_arguments[0], out=out), model.predict(X))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_in_a_file(suffix, tmp_path):
    labels, path = np.where(X[:, 0] > 0.7, "late", "early"), tmp_path / f"data.{suffix}"
    getattr(FRAME[list("abcde")].assign(kind=labels), f"to_{suffix}")(path, index=False)
    model = elmx.ELMClassifier(30, class_weight="balanced", random_state=0)
    assert_array_equal(model.fit(path, "kind").predict(path), model.fit(X, labels).predict(X))


def test_every_chunk_of_a_file_is_validated(tmp_path):
    FRAME.mask(FRAME == X[1000, 2], np.inf).to_parquet(tmp_path / "data.parquet", row_group_size=300)
    with pytest.raises(ValueError, match="Row 1001, column 'c': 'inf'"):
        elmx.ELMRegressor(10).fit(tmp_path / "data.parquet", "y")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_target_names_are_resolved_as_in_table_model(suffix, tmp_path):
    getattr(FRAME, f"to_{suffix}")(path := tmp_path / f"data.{suffix}", index=False)
    assert elmx.ELMRegressor(10).fit(path, " Y").target_names_ == ["y"]
    with pytest.raises(ValueError, match="no column 'w'"):
        elmx.ELMRegressor().fit(path, "w")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_missing_values_text_and_dates_in_a_file_match_the_in_memory_fit(suffix, tmp_path):
    frame, model = make_mixed_table(3000), elmx.ELMRegressor(40, precision="float64", random_state=0)
    options = {"row_group_size": 300} if suffix == "parquet" else {}
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"data.{suffix}", index=False, **options)
    expected = model.fit(frame.drop(columns="y"), frame["y"]).predict(frame.drop(columns="y"))
    assert_agrees(model.fit(path, "y").predict(path), expected)


def test_text_file_is_parsed_as_in_table_model(tmp_path):
    lines = [f"{index};{index + 1}.000;{index + 1},1" for index in range(60)]
    (path := tmp_path / "data.csv").write_text("\n".join([";flow;load", *lines]))
    with pytest.warns(UserWarning, match="Left out the column"):
        elmx.ELMRegressor(20, random_state=0).fit(path, "load").save(tmp_path / "model.elmx")
    (new := tmp_path / "new.csv").write_text("Flow;remark\n5.000;a\n30.000;b")
    assert elmx.load(tmp_path / "model.elmx").predict(new) == pytest.approx([5.1, 30.1], abs=0.5)


def test_missing_target_raises_with_its_row_number(tmp_path):
    FRAME.mask(FRAME == Y[50, 0]).to_csv(path := tmp_path / "data.csv", index=False)
    with pytest.raises(ValueError, match=r"row 52 .* lacks a target"):
        elmx.ELMRegressor(20).fit(path, "y")


def test_numeric_file_needs_no_pass_for_the_encoder(fit_arguments, monkeypatch):
    monkeypatch.delattr("elmx.preprocessing.encoder_fitting.profile_table")
    model, X_with_missing = (
        elmx.ELMRegressor(20, alpha=1.0, precision="float64", random_state=0),
        np.where(X > 0.9, np.nan, X),
    )
    assert_agrees(model.fit(*fit_arguments).predict(X_with_missing), model.fit(X, Y).predict(X_with_missing))


def test_missing_values_and_indicators_in_single_chunks_are_learned(tmp_path):
    table = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (len(X), 3))
    table[:, 0], table[4100:4400, 1], table[7100:7400, 2] = X[:, 1], 1, np.nan
    model = elmx.ELMRegressor(30, random_state=0).fit(
        table, X[:, 1] + 10 * table[:, 1] + 20 * np.isnan(table[:, 2])
    )
    assert model.predict([[0.5, 0, 0], [0.5, 1, 0], [0.5, 0, np.nan]]) == pytest.approx(
        [0.5, 10.5, 20.5], abs=0.1
    )


def test_sparse_input_is_densified_in_blocks(backend, monkeypatch):
    mostly_zero_X = np.where(X > 0.7, X, 0)
    model = elmx.ELMRegressor(30, precision="float64", random_state=0)
    expected = model.fit(mostly_zero_X, Y).predict(mostly_zero_X)
    dense_row_counts, densify = [], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda self: dense_row_counts.append(self.shape[0]) or densify(self)
    )
    for each in (backend, elmx.get_backend("numpy")):
        monkeypatch.setattr(each, "block_elements", 4096)
    assert_agrees(
        model.fit(sparse.coo_array(mostly_zero_X), Y).predict(sparse.csr_array(mostly_zero_X)), expected
    )
    assert max(dense_row_counts) < len(X) / 2


def test_fit_resumes_after_keyboard_interrupt(fit_arguments, monkeypatch, tmp_path_factory):
    checkpoint = tmp_path_factory.mktemp("work") / "fit.checkpoint"
    calls, accumulate = [], normal_equations.accumulate_batch

    def count_calls(*arguments, **options):
        calls.append(1)
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt
        return accumulate(*arguments, **options)

    monkeypatch.setattr(normal_equations, "accumulate_batch", count_calls)
    interrupted_call = 0
    expected = elmx.FWKELMRegressor(20, random_state=0).fit(*fit_arguments).predict(X)
    interrupted_call = 2 * len(calls)
    with pytest.raises(KeyboardInterrupt):
        elmx.FWKELMRegressor(20, random_state=0).fit(*fit_arguments, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        elmx.FWKELMRegressor(21, random_state=0).fit(*fit_arguments, checkpoint=checkpoint)
    resumed = elmx.FWKELMRegressor(20, random_state=0).fit(*fit_arguments, checkpoint=checkpoint)
    assert_array_equal(resumed.predict(X), expected)
    assert not checkpoint.exists()


def test_a_checkpoint_is_refused_once_the_data_has_changed(
    fit_arguments, monkeypatch, tmp_path, tmp_path_factory
):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    checkpoint = tmp_path_factory.mktemp("work") / "fit.checkpoint"
    monkeypatch.setattr(normal_equations, "accumulate_batch", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        elmx.ELMRegressor(20).fit(*fit_arguments, checkpoint=checkpoint)
    for file in tmp_path.rglob("*"):
        os.utime(file, (0, 0))
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        elmx.ELMRegressor(20).fit(*fit_arguments, checkpoint=checkpoint)


@pytest.mark.parametrize("changed", ["nothing", "X", "y", "weights", "init"])
def test_a_checkpoint_is_refused_after_a_change_to_one_value(changed, monkeypatch, tmp_path):
    def fit_with_checkpoint():
        model = elmx.ELMRegressor(init=(values["init"], np.zeros(300)), solver="cholesky")
        model.fit(values["X"], values["y"], values["weights"], checkpoint=tmp_path / "fit.checkpoint")

    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    values = {
        "X": np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, X.shape),
        "y": Y.copy(),
        "weights": np.ones(len(X)),
        "init": np.random.default_rng(0).normal(size=(5, 300)),
    }
    values["X"][:] = X
    monkeypatch.setattr(Checkpoint, "record", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_with_checkpoint()
    if changed in values:
        values[changed].flat[777] += 1
    with (
        pytest.raises(ValueError, match="not a checkpoint")
        if changed in values
        else pytest.raises(KeyboardInterrupt)
    ):
        fit_with_checkpoint()


def test_a_checkpoint_of_arrays_in_memory_is_refused():
    with pytest.raises(ValueError, match="applies only to files"):
        elmx.ELMRegressor(20).fit(X, Y, checkpoint="fit.checkpoint")


def test_score_and_evaluate_accept_a_file(tmp_path):
    FRAME.to_parquet(path := tmp_path / "data.parquet")
    model = elmx.ELMRegressor(20).fit(path, ["y", "z"])
    assert model.score(path, ["z", "y"]) == pytest.approx(model.score(X, Y))
    pd.testing.assert_frame_equal(model.evaluate(path, [6, 7]), model.evaluate(X, Y))
    FRAME.assign(z=np.where(Y[:, 1] > 0.5, "up", "down")).to_parquet(path)
    assert elmx.ELMClassifier(40).fit(path, "z").score(path, "z") > 0.8


@pytest.mark.parametrize("shape", [(3, 3), (3, 1)])
def test_an_out_of_the_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"out must have shape \(3,\)"):
        elmx.ELMRegressor(20).fit(X, Y[:, 0]).predict(X[:3], out=np.zeros(shape))


SIGKILL_SCRIPT = """
import os, signal, elmx
from elmx.core import normal_equations
from elmx.io import checkpoint, chunked_dataset
chunked_dataset.VALUES_PER_PART, checkpoint.SAVE_INTERVAL_SECONDS = 5000, 0
accumulate = normal_equations.accumulate_batch
def accumulate_or_kill(backend, batch, **options):
    if batch.start > 6000:
        os.kill(os.getpid(), signal.SIGKILL)
    return accumulate(backend, batch, **options)
normal_equations.accumulate_batch = accumulate_or_kill
elmx.ELMRegressor(20).fit("data.parquet", ["y", "z"], checkpoint="fit.checkpoint")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_an_unseeded_fit_resumes_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("data.parquet", row_group_size=300)
    assert subprocess.run([sys.executable, "-c", SIGKILL_SCRIPT]).returncode == -signal.SIGKILL
    starts, accumulate = [], normal_equations.accumulate_batch

    def record_start(backend, batch, **options):
        starts.append(batch.start)
        return accumulate(backend, batch, **options)

    monkeypatch.setattr(normal_equations, "accumulate_batch", record_start)
    resumed = elmx.ELMRegressor(20).fit("data.parquet", ["y", "z"], checkpoint="fit.checkpoint")
    assert min(starts) > 5000
    assert_agrees(
        resumed.predict(X),
        elmx.ELMRegressor(20, random_state=resumed._fitted.model.seed).fit(X, Y).predict(X),
    )


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", -1)
    with progress.show_progress("Reading rows") as report:
        report(0.5)
    assert ("Reading rows" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize(
    "table",
    [FRAME.assign(id=range(len(X))), FRAME.mask(FRAME == X[1000, 2], -9999)],
    ids=["identifier", "late sentinel"],
)
def test_parquet_gives_the_same_model_as_text(tmp_path, table):
    table.to_csv(tmp_path / "data.csv", index=False)
    table.to_parquet(tmp_path / "data.parquet", row_group_size=300)
    with pytest.warns(UserWarning, match="Reading"):
        from_text, from_parquet = (
            elmx.ELMRegressor(10, random_state=0).fit(path, ["y", "z"]).predict(path)
            for path in sorted(tmp_path.iterdir())
        )
    np.testing.assert_allclose(from_parquet, from_text)
