"""Reach the fused products whatever the cost model and the state of the kernel cache."""

import math

import numpy as np

from elmx.backends import HiddenProducts
from elmx.backends.numpy.fused.layout import KernelSpec
from elmx.backends.numpy.fused.loader import load_kernel
from elmx.core import sketch_cost
from elmx.core.activations import ACTIVATIONS
from elmx.core.sketch_cost import SketchPlan

SOLVER_METHODS = ("add_sketch", "compute_gradient")


def load_products(backend, activation, dtype=np.float32, methods=SOLVER_METHODS):
    """Return the backend's own products, or the generic ones if it has none."""
    formula = ACTIVATIONS[activation].formula
    return backend.load_fused_products(formula, dtype, methods, math.inf) or HiddenProducts(backend, formula)


def create_sketch_plan(backend, activation, bucket_count, is_fused=True):
    generic = HiddenProducts(backend, ACTIVATIONS[activation].formula)
    return SketchPlan(load_products(backend, activation) if is_fused else generic, bucket_count)


def force_sketch(monkeypatch):
    """Make small jobs take the path of large ones."""
    monkeypatch.setattr(
        sketch_cost,
        "plan_sketch",
        lambda backend, job, activation, _: create_sketch_plan(backend, activation, 16 * job.node_count),
    )


def compile_kernels(activation, dtype=np.float32, methods=SOLVER_METHODS):
    """Fill the cache, so that NumPy takes the same path on any machine."""
    for method in methods:
        load_kernel(KernelSpec(method, ACTIVATIONS[activation].formula, np.dtype(dtype)))
