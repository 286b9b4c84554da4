"""Example datasets: simulated ones, and real ones from the directories in ELMX_DATA."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def real_tables() -> dict[str, dict[str, Any]]:
    """List the datasets in the `index.json` of each directory in ELMX_DATA.

    Directories are separated as in PATH, and the first that lists a name takes precedence.

    Returns
    -------
    dict of str to dict
        Each dataset's index entry, with its file's `path` added. Empty if ELMX_DATA is not set.

    Examples
    --------
    >>> all("path" in entry for entry in real_tables().values())
    True
    """
    tables: dict[str, dict[str, Any]] = {}
    for directory in filter(None, os.environ.get("ELMX_DATA", "").split(os.pathsep)):
        for name, entry in json.loads(Path(directory, "index.json").read_text(encoding="utf-8")).items():
            tables.setdefault(name, entry | {"path": str(Path(directory, entry["file"]))})
    return tables


def real_table(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load one of the datasets in `real_tables()`.

    Parameters
    ----------
    name : str
        A key of `real_tables()`.

    Returns
    -------
    X : DataFrame of shape (n_rows, n_inputs)
    Y : DataFrame of shape (n_rows, n_outputs)

    Examples
    --------
    >>> import tempfile
    >>> from unittest.mock import patch
    >>> with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, ELMX_DATA=directory):
    ...     pd.DataFrame({"x": [1, 2], "y": [3, 4]}).to_csv(Path(directory, "line.csv"), index=False)
    ...     index = {"line": {"file": "line.csv", "targets": ["y"]}}
    ...     _ = Path(directory, "index.json").write_text(json.dumps(index))
    ...     X, Y = real_table("line")
    >>> list(X), list(Y)
    (['x'], ['y'])
    """
    if (entry := real_tables().get(name)) is None:
        raise ValueError(
            f"name: there is no table {name!r}. Set ELMX_DATA to a directory whose index.json lists it."
        )
    table = pd.read_csv(entry["path"])
    return table.drop(columns=entry["targets"]), table[entry["targets"]]


def building_energy(rows: int = 700, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate the design parameters and yearly energy demands of office buildings.

    The demands follow an approximate steady-state heat balance, with 3 % noise.

    Parameters
    ----------
    rows : int, default=700
        The number of rows.
    seed : int, default=0
        Seeds the simulation.

    Returns
    -------
    X : DataFrame of shape (rows, 8)
        The design parameters.
    Y : DataFrame of shape (rows, 4)
        The heating, cooling, lighting and ventilation demands, in kWh/m².

    Examples
    --------
    >>> X, Y = building_energy(50)
    >>> X.shape, Y.shape
    ((50, 8), (50, 4))
    """
    rng = np.random.default_rng(seed)
    area, height = rng.uniform(200, 2000, rows), rng.uniform(2.6, 4.2, rows)
    wall_u, window_u = rng.uniform(0.15, 1.2, rows), rng.uniform(0.8, 3.2, rows)
    glazing, orientation = rng.uniform(0.1, 0.7, rows), rng.uniform(0, 180, rows)
    air_changes, occupancy = rng.uniform(0.3, 1.5, rows), rng.uniform(2, 12, rows)

    facade = 4 * height / np.sqrt(area)  # per m² of floor, as is all that follows
    losses = facade * (wall_u * (1 - glazing) + window_u * glazing) + wall_u / 2 + air_changes * height / 3
    solar_gains = 220 * facade * glazing * (1 - 0.4 * np.cos(np.radians(orientation)))
    lighting = (10 + 1.2 * occupancy) * (0.5 + np.exp(-5 * facade * glazing))
    heat_gains = solar_gains + lighting + 2.5 * occupancy
    heating = 70 * losses * np.exp(-heat_gains / (140 * losses))
    cooling = 0.7 * heat_gains * np.exp(-30 * losses / heat_gains)
    ventilation = 1.5 * air_changes * height + 0.4 * occupancy + 0.08 * cooling

    inputs = {
        "floor_area": area,
        "storey_height": height,
        "wall_u_value": wall_u,
        "window_u_value": window_u,
        "glazing_ratio": glazing,
        "orientation": orientation,
        "air_changes": air_changes,
        "occupancy": occupancy,
    }
    demands = pd.DataFrame(
        {"heating": heating, "cooling": cooling, "lighting": lighting, "ventilation": ventilation}
    )
    return pd.DataFrame(inputs), demands * rng.lognormal(0, 0.03, demands.shape)


def river_sediment(rows: int = 100, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate point samples across a river, and their sediment concentration.

    The concentration follows the flow's carrying capacity and an exponential profile, with 5 % noise.

    Parameters
    ----------
    rows : int, default=100
        The number of rows.
    seed : int, default=0
        Seeds the simulation.

    Returns
    -------
    X : DataFrame of shape (rows, 6)
        The position and flow conditions, in m, m/s and °C.
    Y : DataFrame of shape (rows, 1)
        The concentration, in kg/m³.

    Examples
    --------
    >>> X, Y = river_sediment(50)
    >>> X.shape, Y.shape
    ((50, 6), (50, 1))
    """
    rng = np.random.default_rng(seed)
    flood, lateral_fraction, depth_fraction = (
        rng.random(rows),
        rng.uniform(0.05, 0.95, rows),
        rng.uniform(0.1, 0.9, rows),
    )
    temperature = rng.uniform(4, 26, rows)
    depth = (1.5 + 3 * flood) * np.sqrt(np.sin(np.pi * lateral_fraction)) * rng.lognormal(0, 0.08, rows)
    mean_velocity = (0.7 + 0.4 * flood) * depth**0.6 * rng.lognormal(0, 0.08, rows)
    settling = 0.6 + 0.02 * temperature  # viscosity falls with temperature, so grains settle faster
    capacity = 6 * (mean_velocity**3 / (depth * settling)) ** 0.8
    concentration = capacity * np.exp(1.5 * settling / mean_velocity * (depth_fraction - 0.5))

    inputs = {
        "stage": 382 + 3 * flood,
        "distance_from_bank": 260 * lateral_fraction,
        "depth": depth,
        "sampling_depth": depth * depth_fraction,
        "velocity": 8 / 7 * mean_velocity * (1 - depth_fraction) ** (1 / 7),
        "water_temperature": temperature,
    }
    return pd.DataFrame(inputs), pd.DataFrame({"concentration": concentration * rng.lognormal(0, 0.05, rows)})
