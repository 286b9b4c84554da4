"""Surrogates of standard test functions, from a few noise-free runs, against SMT's kriging at its defaults.

The functions and their ranges are those of Surjanovic and Bingham's Virtual Library of Simulation
Experiments. The robot arm and Goldstein-Price did not guide the design.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import qmc

import elmx

pytestmark = pytest.mark.on("numpy")
DESIGN_COUNT, TEST_POINT_COUNT = 3, 2000


def borehole(radius, influence, upper_flow, upper_head, lower_flow, lower_head, length, conductivity):
    log_radius_ratio = np.log(influence / radius)
    losses = (
        1 + 2 * length * upper_flow / (log_radius_ratio * radius**2 * conductivity) + upper_flow / lower_flow
    )
    return 2 * np.pi * upper_flow * (upper_head - lower_head) / (log_radius_ratio * losses)


def branin(x, y):
    valley = y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def piston(mass, area, start_volume, spring, pressure, ambient, filling):
    force = pressure * area + 19.62 * mass - spring * start_volume / area
    energy = pressure * start_volume * ambient / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / volume**2))


def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * shape * (load * gross) ** 0.49 + area * paint
    )


def robot_arm(*joints):
    angles, lengths = np.cumsum(joints[:4], axis=0), np.array(joints[4:])
    return np.abs((lengths * np.exp(1j * angles)).sum(axis=0))


def goldstein_price(x, y):
    first = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2)
    return first * (30 + (2 * x - 3 * y) ** 2 * (18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2))


class Simulator(NamedTuple):
    function: Callable
    run_count: int
    low: list[float]
    high: list[float]

    def sample(self, count, seed):
        """Return a Latin hypercube of `count` points, and the function's values at them."""
        X = qmc.scale(qmc.LatinHypercube(len(self.low), seed=seed).random(count), self.low, self.high)
        return X, self.function(*X.T)


SIMULATORS = {
    "borehole": Simulator(
        borehole,
        80,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "Branin": Simulator(branin, 40, [-5, 0], [10, 15]),
    "piston": Simulator(
        piston, 70, [30, 0.005, 0.002, 1000, 90000, 290, 340], [60, 0.02, 0.01, 5000, 110000, 296, 360]
    ),
    "wing weight": Simulator(
        wing_weight,
        100,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "robot arm": Simulator(robot_arm, 160, [0] * 8, [2 * np.pi] * 4 + [1] * 4),
    "Goldstein-Price": Simulator(goldstein_price, 60, [-2, -2], [2, 2]),
}


def fit_smt(X, y):
    from smt.surrogate_models import KRG

    model = KRG(print_global=False)
    model.set_training_values(X, y)
    model.train()
    return lambda points: model.predict_values(points)[:, 0]


IMPLEMENTATIONS = {
    "kernel, fitted": lambda X, y: (
        elmx.KernelELMRegressor(weighting="fitted", random_state=0).fit(X, y).predict
    ),
    "automatic": lambda X, y: elmx.AutoELMRegressor(random_state=0).fit(X, y).predict,
    "SMT": fit_smt,
}


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("name", SIMULATORS)
def test_surrogate(timer, pytestconfig, name, implementation):
    """The time is for all of the designs, and the RMSE their mean."""
    simulator, fit = SIMULATORS[name], IMPLEMENTATIONS[implementation]
    designs = [
        simulator.sample(simulator.run_count, seed)
        for seed in range(1 if pytestconfig.getoption("rehearse") else DESIGN_COUNT)
    ]
    job = f"{name}, {simulator.run_count} × {len(simulator.low)}"
    fit(*simulator.sample(30, 0))  # imports are not timed
    surrogates = timer(
        lambda: [fit(*design) for design in designs], "surrogates", job, implementation, once=True
    )
    points, actual = simulator.sample(TEST_POINT_COUNT, DESIGN_COUNT)
    error = np.mean([np.sqrt(np.mean((predict(points) - actual) ** 2)) for predict in surrogates])
    timer.metrics["RMSE"] = f"RMSE {error:.3g}"
