"""The activation functions g that hidden nodes apply.

A formula may overwrite the first argument of each operation, so that NumPy works in place. It uses only its
namespace `ops` and `+`, so that it can also be translated into a CPU or GPU kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Formula, Operand


class Activation(NamedTuple):
    """g(z) = offset + gain · f(slope · z), where f is `formula`.

    The constants are applied to the weights and to sums, not to each element of H.
    """

    formula: Formula
    derivative: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """The derivative of f, from z and f(z) on the host, where a node's weights can be optimized."""
    slope: float = 1.0
    gain: float = 1.0
    offset: float = 0.0
    is_continuous: bool = True
    """Any use of float32 assumes this."""
    is_sigmoidal: bool = False
    """Whether a steep node is a step function."""
    linear_point: float = 0.0
    """The z about which f is nearest to a sloping line."""

    def evaluate_formula(self, z: np.ndarray) -> np.ndarray:
        """Return f(z) on the host, as a new array."""
        return np.asarray(self.formula(np, z))

    def apply_gain(self, values: Operand) -> Operand:
        """Return g from values of f, or from their weighted means."""
        return values if self.gain == 1 and self.offset == 0 else self.offset + self.gain * values

    def absorb_gain(self, output_weights: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return output weights (L×q) and an intercept that give from f what these give from g."""
        return self.gain * output_weights, intercept + self.offset * output_weights.sum(axis=0)


def _tanh(ops: Any, z: Operand) -> Operand:
    return ops.tanh(z)


def _relu(ops: Any, z: Operand) -> Operand:
    return ops.maximum(z, 0)


def _radbas(ops: Any, z: Operand) -> Operand:
    return ops.exp(ops.negative(ops.square(z)))


def _sine(ops: Any, z: Operand) -> Operand:
    return ops.sin(z)


def _hardlim(ops: Any, z: Operand) -> Operand:
    return ops.heaviside(z, 1)


def _tribas(ops: Any, z: Operand) -> Operand:
    return ops.maximum(ops.add(ops.negative(ops.abs(z)), 1), 0)


def _create_power(degree: int) -> Formula:
    def compute_power(ops: Any, z: Operand) -> Operand:
        product = z
        for _ in range(degree - 1):
            product = ops.multiply(product + 0, z)  # the sum is a copy, so that z is not overwritten
        return product

    return compute_power


# RBF nodes receive a squared distance, which rounding can leave just below zero.


def _gaussian(ops: Any, z: Operand) -> Operand:
    return ops.exp(ops.clip(z, -40, 0))  # the floor keeps float32 products clear of slow subnormal numbers


def _laplace(ops: Any, z: Operand) -> Operand:
    return ops.exp(ops.negative(ops.sqrt(ops.abs(z))))


def _matern(ops: Any, z: Operand) -> Operand:
    distance = ops.sqrt(ops.abs(z))
    return ops.multiply(distance + 1, ops.exp(ops.negative(distance)))


_TANH = Activation(_tanh, lambda z, f: 1 - f * f, is_sigmoidal=True)

DENSE_ACTIVATIONS = {
    "sigmoid": _TANH._replace(slope=0.5, gain=0.5, offset=0.5),
    "tanh": _TANH,
    "relu": Activation(_relu, lambda z, f: np.sign(f), linear_point=1.0),
    "radbas": Activation(_radbas, lambda z, f: -2 * z * f, linear_point=-(0.5**0.5)),
    "sine": Activation(_sine, lambda z, f: np.cos(z)),
    "hardlim": Activation(_hardlim, is_continuous=False),
    "tribas": Activation(_tribas, lambda z, f: -np.sign(z * f), linear_point=-0.5),
}
RBF_ACTIVATIONS = {
    "rbf": Activation(_gaussian, lambda z, f: f, slope=-1),
    "laplace": Activation(_laplace, lambda z, f: -f / np.where(z > 0, 2 * np.sqrt(np.abs(z)), np.inf)),
    "matern": Activation(_matern, lambda z, f: -f / (2 + 2 * np.sqrt(np.abs(z)))),
}
POWER_NAMES = ("identity", "square", "cube", "quartic", "quintic")
"""z to the power of one to five, for linear models and polynomial kernels."""

ACTIVATIONS = (
    DENSE_ACTIVATIONS
    | RBF_ACTIVATIONS
    | {name: Activation(_create_power(degree)) for degree, name in enumerate(POWER_NAMES, start=1)}
)
