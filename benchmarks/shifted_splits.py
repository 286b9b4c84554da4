"""Splits of the public tables whose test rows are unlike their training rows.

Each is of one kind: a later time, whole designs, whole clusters, or the top of the strongest input.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from benchmarks.real_tables import CLASSIFICATION, HOLDOUT_TABLES, load_frames

_ORDERED = ("gas_turbine", "tetouan", "bike", "yellow_river_station", "yellow_river_lower")
_CLUSTERED = ("sarcos", "california", "abalone", "kin8nm", "concrete", "ccpp", "protein", "airfoil")
_CORE = (
    *((name, "later") for name in _ORDERED),
    ("energy", "designs"),
    *((name, "clusters") for name in _CLUSTERED),
)
"""The splits that the docs show one by one, as (table, kind)."""

_CLUSTERING_ROW_COUNT, _MAX_TEST_ROW_COUNT = 5000, 2000


class Split(NamedTuple):
    table: str
    kind: str
    X: np.ndarray
    Y: np.ndarray
    X_test: np.ndarray
    Y_test: np.ndarray

    @property
    def is_holdout(self):
        return self.table in HOLDOUT_TABLES

    @property
    def is_core(self):
        return (self.table, self.kind) in _CORE

    def compute_skill(self, predictions):
        """1 − MSE / the MSE of predicting the training mean, averaged over the outputs."""
        errors = ((self.Y_test - predictions.reshape(self.Y_test.shape)) ** 2).mean(axis=0)
        return float(np.mean(1 - errors / ((self.Y_test - self.Y.mean(axis=0)) ** 2).mean(axis=0)))


def _select_latest(X, Y, rng):
    """The last fifth of a table in time order."""
    return np.arange(len(X)) >= 0.8 * len(X)


def _select_designs(X, Y, rng):
    """All the rows of three values of the first input, which in `energy` names the building's shape."""
    return np.isin(X[:, 0], rng.choice(np.unique(X[:, 0]), 3, replace=False))


def _select_clusters(X, Y, rng):
    """Two of eight k-means clusters, drawn again until they hold 5 to 50 % of the rows."""
    U = (X - X.mean(axis=0)) / X.std(axis=0)
    clusters = KMeans(8, n_init=1, random_state=0).fit(rng.permutation(U)[:_CLUSTERING_ROW_COUNT]).predict(U)
    for _ in range(100):
        test_mask = np.isin(clusters, rng.choice(8, 2, replace=False))
        if 0.05 <= test_mask.mean() <= 0.5:
            break
    return test_mask


def _select_top_range(X, Y, rng):
    """The top 15 % of the input, among those with over five values, whose ranks best follow the targets'."""
    inputs = pd.DataFrame(X)
    ranks = inputs.loc[:, inputs.nunique() > 5].rank()
    correlation = sum(ranks.corrwith(target).abs() for _, target in pd.DataFrame(Y).rank().items())
    column = X[:, correlation.idxmax()]
    threshold = np.quantile(column, 0.85)
    return column > threshold if threshold < column.max() else column == threshold


_TEST_MASK_SELECTORS = {
    "later": _select_latest,
    "designs": _select_designs,
    "clusters": _select_clusters,
    "top": _select_top_range,
}


def _list_split_kinds(name):
    if name in (*_ORDERED, "yellow_river_longmen"):
        return ["later", "top"]
    return ["designs" if name == "energy" else "clusters", "top"]


def _load_numeric(name):
    """One-hot encode categories and impute medians, so that every model gets the same features."""
    inputs, targets = load_frames(name)
    inputs = pd.get_dummies(inputs, dtype=float)
    inputs = inputs.fillna(inputs.median())
    if name in CLASSIFICATION:
        targets = pd.get_dummies(targets.iloc[:, 0])
    return inputs.loc[:, inputs.nunique() > 1].to_numpy(float), targets.to_numpy(float)


@cache
def create_shifted_splits(name, max_row_count):
    """Return the splits of a table, with rows shuffled so that no model can use their order."""
    (X, Y), splits = _load_numeric(name), []
    for kind in _list_split_kinds(name):
        if kind == "top" and pd.DataFrame(X).nunique().max() <= 5:
            continue
        rng = np.random.default_rng(0)
        test_mask = _TEST_MASK_SELECTORS[kind](X, Y, rng)
        train = rng.permutation(np.flatnonzero(~test_mask))[:max_row_count]
        test = rng.permutation(np.flatnonzero(test_mask))[:_MAX_TEST_ROW_COUNT]
        splits.append(Split(name, kind, X[train], Y[train], X[test], Y[test]))
    return splits
