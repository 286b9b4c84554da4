"""The public tables, from the directories that ELMX_DATA names. docs/data.md says where each is published."""

import gzip
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

from elmx.datasets import real_table, real_tables

FASHION_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
INDEX = real_tables()
REGRESSION, CLASSIFICATION = (
    sorted((name for name in INDEX if INDEX[name]["task"] == task), key=lambda name: INDEX[name]["rows"])
    for task in ("regression", "classification")
)
LARGE_REGRESSION = [name for name in REGRESSION if INDEX[name]["rows"] > 100_000]
"""Only the `scaling` suite runs these."""
REGRESSION = [name for name in REGRESSION if name not in LARGE_REGRESSION]
HOLDOUT_TABLES = frozenset(
    [
        "abalone",
        "airfoil",
        "autompg",
        "bank32nh",
        "ccpp",
        "cps_85_wages",
        "fertility",
        "gas_turbine",
        "nyc_flights",
        "parkinsons",
        "space_ga",
        "yellow_river_lower",
        "car",
        "colic",
        "segment",
        "sick",
        "vehicle",
    ]
)
"""No constant of the library was tuned on these tables."""


@cache
def load_frames(name):
    """Return the inputs, with text as categories and names that LightGBM takes, and the targets."""
    if name not in INDEX:
        pytest.skip(f"ELMX_DATA has no table {name}")
    inputs, targets = real_table(name)
    inputs = inputs.rename(columns=lambda label: re.sub(r"\W", lambda mark: f"_{ord(mark[0])}", label))
    return inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category")), targets


def create_splits(tables, split_count, train_size=0.7):
    """Return random splits of inputs and targets, each as X_train, X_test, Y_train, Y_test."""
    return [
        train_test_split(*tables, train_size=train_size, random_state=seed) for seed in range(split_count)
    ]


def create_numeric_splits(name, split_count, train_size=0.7):
    return create_splits([table.to_numpy(float) for table in load_frames(name)], split_count, train_size)


@cache
def split_large_table(name):
    """Return X_train, X_test, y_train and y_test of the first target, with 50,000 test rows."""
    inputs, targets = load_frames(name)
    return train_test_split(inputs, targets.iloc[:, 0], test_size=50_000, random_state=0)


def split_images():
    """Return X_train, X_test, y_train and y_test of Fashion-MNIST, as it is published."""
    images = [_read_idx(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k")]
    return *images, *(_read_idx(f"{part}-labels-idx1", 8) for part in ("train", "t10k"))


def _read_idx(name, header_bytes):
    if not (path := FASHION_DIRECTORY / f"{name}-ubyte.gz").exists():
        pytest.skip(f"{path} is missing")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)
