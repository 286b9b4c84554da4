"""The cost of the products with H on a backend. Only the choice between equivalent paths uses it."""

import math
from typing import NamedTuple


class ProductCosts(NamedTuple):
    """Seconds for each element of H, on one core or one GPU. The cost model compares these."""

    activation: float
    multiply_add: float
    """For each feature, and for each vector that H is multiplied by."""
    max_vectors: float = math.inf
    """H is evaluated again for each group of this many vectors."""
    gradient_evaluations: int = 1
    """How many times `compute_gradient` evaluates H."""
    pass_latency: float = 0.0
    """The fixed cost of one pass of an iterative solver."""

    def estimate(self, method: str, feature_count: int, vector_count: int = 0) -> float:
        """Return the cost of a method of `HiddenProducts`. `add_sketch` has one vector, `evaluate` none."""
        evaluation = self.activation + self.multiply_add * feature_count
        evaluation *= max(1, math.ceil(vector_count / self.max_vectors))
        if method == "compute_gradient":
            return self.gradient_evaluations * evaluation + 2 * self.multiply_add * vector_count
        return evaluation + self.multiply_add * vector_count


class BackendCosts(NamedTuple):
    """The costs of each implementation of `HiddenProducts`, and of the Gram matrix."""

    gram_per_node: float
    """Seconds for each element of H and each node, to form HᵀH in float64."""
    blocked: ProductCosts
    """The costs of the generic `HiddenProducts`."""
    fused: ProductCosts | None = None
    """The costs of the adapter's fused kernels, if it has any."""
    evaluate: ProductCosts | None = None
    """The costs of the adapter's fused `evaluate`, if it has one."""

    def get_fused(self, method: str) -> ProductCosts | None:
        return self.evaluate if method == "evaluate" else self.fused


# Defaults. The CPU costs are fitted to JAX on one core of an EPYC. The GPU's cost of HᵀH is measured on an
# H100, and its others follow from that card's memory bandwidth.
GENERIC_CPU_COSTS = BackendCosts(0.06e-9, ProductCosts(1.5e-9, 0.04e-9, pass_latency=2e-3))
GENERIC_GPU_COSTS = BackendCosts(0.043e-12, ProductCosts(6e-12, 0.05e-12, pass_latency=1e-3))
