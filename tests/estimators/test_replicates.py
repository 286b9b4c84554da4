"""Rows with nearly equal inputs are held out together, in tables of any size."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import elmx
from elmx.data.batch import Batch
from elmx.data.neighbors import NeighborSearch, compute_squared_distances
from elmx.data.replicates import find_replicate_groups


def simulate_replicates(group_count, group_size, seed=0, jitter=0.02):
    """The rows of a group share their noise, so the best R² on new groups is 0.7."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (group_count, 5)).repeat(group_size, axis=0)
    y = np.sin(X[:, 0]) + rng.normal(0, 0.5, group_count).repeat(group_size)
    return X + rng.normal(0, jitter, X.shape), y


@pytest.mark.parametrize(
    ("group_count", "group_size"), [(60, 4), (50, 10), (1500, 4), (400, 25), (25_000, 4)]
)
def test_near_replicates_are_held_out_together(group_count, group_size):
    X, y = simulate_replicates(group_count, group_size)
    groups = find_replicate_groups(X).reshape(-1, group_size)
    assert (groups == groups[:, :1]).mean() > 0.9
    order = np.random.default_rng(0).permutation(len(X))
    model = elmx.ELMRegressor(random_state=0).fit(X[order], y[order])
    assert model.evaluate(*simulate_replicates(500, 1, seed=1), interval=0.9)["coverage"].item() > 0.85


@pytest.mark.slow
def test_a_large_table_of_replicates_gets_the_score_of_new_groups():
    X, y = simulate_replicates(25_000, 4)
    model = elmx.TableModel("elm").fit(pd.DataFrame(X).add_prefix("x").assign(y=y), "y")
    assert "held out together" in " ".join(model.rules_.notes)
    assert model.validation_.scores["r2"].item() == pytest.approx(
        model.score(*simulate_replicates(5000, 1, 1)), abs=0.03
    )


@pytest.mark.parametrize("feature_count", [1, 2, 10])
@pytest.mark.parametrize("row_count", [300, 5000])
def test_independent_rows_are_no_replicates(row_count, feature_count):
    for seed in range(10):
        X = np.random.default_rng(seed).lognormal(size=(row_count, feature_count))
        assert find_replicate_groups(X) is None


@pytest.mark.parametrize(("row_count", "cluster_count"), [(300, 15), (300, 20), (600, 40), (30_000, 500)])
def test_clusters_that_new_rows_fall_in_are_no_replicates(row_count, cluster_count):
    X, _ = make_blobs(row_count, 5, centers=cluster_count, cluster_std=0.05, random_state=0)
    assert find_replicate_groups(X) is None


def test_neighbor_search_does_not_depend_on_the_chunks(backend):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    search = NeighborSearch.from_sample(X, 50)
    squares = compute_squared_distances(search.probes, search.scaler.transform(np, X))
    expected = np.column_stack([squares[:, bucket::512].min(axis=1) for bucket in range(512)])
    with backend.scope():
        chunks = [search.search_chunk(backend, Batch(X[a:b], start=a)) for a, b in ((0, 77), (77, 3000))]
    np.testing.assert_allclose(np.minimum(*chunks), expected, atol=1e-12)
