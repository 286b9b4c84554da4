"""A simulated table with every kind of column."""

import numpy as np
import pandas as pd


def make_mixed_table(row_count, seed=0):
    """The target y depends on each input, and on whether `reading` is missing."""
    rng = np.random.default_rng(seed)
    reading, site, store = (
        rng.normal(size=row_count),
        rng.integers(3, size=row_count),
        rng.integers(150, size=row_count),
    )
    when = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(24 * 200, size=row_count), unit="h")
    missing, glazed = rng.random(row_count) < 0.2, rng.random(row_count) < 0.5
    effects = (
        np.where(missing, 2, reading),
        site**2 / 2,
        np.sin(store),
        np.sin(when.hour / 24 * 2 * np.pi),
        glazed,
    )
    return pd.DataFrame(
        {
            "reading": np.where(missing, np.nan, reading),
            "site": np.array(["north", "South Gate", "café"])[site],
            "store": [f"s{number}" for number in store],
            "when": when,
            "glazed": glazed,
            "y": sum(effects) + 0.1 * rng.normal(size=row_count),
        }
    )
