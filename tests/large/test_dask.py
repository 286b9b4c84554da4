"""Dask's local scheduler, and a real cluster of worker processes on the loopback interface."""

import os
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import elmx
from tests.preprocessing.simulated import make_mixed_table
from tests.support.reference import assert_agrees, simulate

pytestmark = pytest.mark.slow

X, Y = simulate(8000)
CHUNK_SIZES = (1, 0, 3000, 0, 499, 4500)
DASK_X, DASK_Y = da.from_array(X, (CHUNK_SIZES, (2, 3))), da.from_array(Y, (1000, 1))
FRAME = pd.DataFrame(np.c_[X, Y], columns=[*"abcde", "y", "z"])


def create_model(estimator_class=elmx.ELMRegressor, **settings):
    return estimator_class(40, precision="float64", random_state=0, **settings)


@pytest.fixture(scope="module")
def cluster():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as active:
        yield active


@pytest.mark.parametrize("estimator_class", [elmx.ELMRegressor, elmx.FWKELMRegressor])
def test_uneven_and_empty_partitions_match_the_in_memory_fit(backend, estimator_class):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    predictions = create_model(estimator_class).fit(DASK_X, DASK_Y, weights).predict(DASK_X)
    assert isinstance(predictions, da.Array)
    assert_agrees(predictions.compute(), create_model(estimator_class).fit(X, Y, weights).predict(X))


def test_a_filtered_dataframe_keeps_its_names():
    table, kept = dd.from_pandas(FRAME, npartitions=7), FRAME[FRAME.index > 2500]
    table = table.loc[2501:].query("a >= 0")
    model = create_model().fit(table[list("abcde")], table["y"])
    assert list(model.feature_names_in_) == list("abcde")
    expected = create_model().fit(kept[list("abcde")], kept["y"]).predict(kept[list("abcde")])
    assert_agrees(model.predict(table[list("abcde")]).compute(), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[list("edcba")])


@pytest.mark.parametrize("targets", ["y", ["y", "z"]])
def test_columns_selected_from_small_parquet_files_stay_aligned(tmp_path, targets):
    dd.from_pandas(FRAME, npartitions=9).to_parquet(tmp_path, write_index=False)
    table, feature_names = dd.read_parquet(tmp_path), list("abc")
    expected = create_model().fit(FRAME[feature_names], FRAME[targets]).predict(FRAME[feature_names])
    assert_agrees(
        create_model().fit(table[feature_names], table[targets]).predict(table[feature_names]).compute(),
        expected,
    )


def test_a_dataframe_may_have_nullable_numbers_and_text_labels():
    frame = FRAME.assign(
        a=(10 * FRAME["a"]).round().astype("Int64"), y=np.where(FRAME["y"] > 0.5, "up", "down")
    )
    table, feature_names, model = (
        dd.from_pandas(frame, npartitions=3),
        list("abc"),
        create_model(elmx.ELMClassifier),
    )
    expected = model.fit(frame[feature_names], frame["y"]).predict(frame[feature_names])
    assert_array_equal(
        model.fit(table[feature_names], table["y"]).predict(table[feature_names]).compute(), expected
    )


def test_classes_are_found_across_partitions():
    labels = np.repeat(["a", "b"], 4000)
    model = create_model(elmx.ELMClassifier)
    assert_array_equal(model.fit(DASK_X, labels).predict(DASK_X).compute(), model.fit(X, labels).predict(X))


def test_infinity_in_a_partition_raises_with_its_column():
    with pytest.raises(ValueError, match="column 3"):
        create_model().fit(da.where(DASK_X == X[7000, 3], np.inf, DASK_X), DASK_Y)


def test_missing_values_text_and_dates_match_the_in_memory_fit():
    frame = make_mixed_table(3000)
    table, feature_names = dd.from_pandas(frame, npartitions=5), list(frame.columns.drop("y"))
    expected = create_model().fit(frame[feature_names], frame["y"]).predict(frame[feature_names])
    assert_agrees(
        create_model().fit(table[feature_names], table["y"]).predict(table[feature_names]).compute(), expected
    )


@pytest.mark.parametrize("reordering", ["merge", "sort", "shuffle", "random"])
def test_features_and_targets_stay_aligned_after_reordering(reordering):
    frame = FRAME[["a", "b"]].assign(key=np.arange(len(X)) % 50, y=FRAME["a"] - FRAME["b"], w=1.0)
    table = dd.from_pandas(frame, npartitions=4)
    table = {
        "merge": lambda: table.merge(dd.from_pandas(pd.DataFrame({"key": range(50)}), 4), on="key"),
        "sort": lambda: table.sort_values("key"),
        "shuffle": lambda: table.shuffle("key"),
        "random": lambda: table.map_partitions(lambda part: part.sample(frac=1)),
    }[reordering]()
    with dask.config.set(num_workers=4):
        model = create_model().fit(table[["a", "b"]], table["y"], table["w"])
    assert model.score(frame[["a", "b"]], frame["y"]) > 0.999


def test_workers_use_the_chosen_backend(client, jax_backend):
    with elmx.use_backend("jax"):
        model = create_model().fit(DASK_X, DASK_Y)
    assert_agrees(model.predict(DASK_X).compute(), create_model().fit(X, Y).predict(X))
    assert any(client.run(lambda: "elmx.backends.jax.backend" in sys.modules).values())


def test_a_worker_killed_in_mid_fit_does_not_change_the_model(client, tmp_path):
    def exit_on_second_pass(block, block_id=None):
        if block_id == (4, 0):
            read_count = len(list(tmp_path.iterdir()))
            (tmp_path / str(read_count)).touch()
            if read_count == 1:
                os._exit(1)
        return block

    failing_X = da.from_array(X, (CHUNK_SIZES, 5)).map_blocks(exit_on_second_pass, meta=X[:0])
    model = create_model().fit(failing_X, DASK_Y)
    assert len(list(tmp_path.iterdir())) >= 3
    assert_agrees(model.predict(X), create_model().fit(X, Y).predict(X))
