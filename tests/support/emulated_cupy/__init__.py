"""An emulation of CuPy on NumPy, so that the real adapter runs where there is no GPU.

It shows that the adapter's logic is right, and how many operations it issues. It shows nothing about speed,
drivers or NVIDIA's libraries. It is stricter than CuPy: it rejects slow implicit copies and races.

- `machine`: two devices, their memory and streams, races between streams, and the counts.
- `arrays`: the array type, and NumPy's functions wrapped as kernel launches.
- `libraries`: cuBLAS, the solvers, and kernels compiled by the host's C++ compiler.
- `modules`: all of these under CuPy's names, which `test_emulation.py` checks against the real wheel.
"""

import sys
from contextlib import contextmanager

from elmx.backends import registry
from tests.support.emulated_cupy.libraries import COMPILER
from tests.support.emulated_cupy.machine import machine
from tests.support.emulated_cupy.modules import MODULES

__all__ = ["COMPILER", "MODULES", "install", "machine"]

_emulated_modules = dict(MODULES)
_emulated_backend = {}


def _swap_entries(table, predicate, entries):
    """Replace the entries of `table` whose keys satisfy `predicate`, and return the removed ones."""
    removed = {name: table.pop(name) for name in list(table) if predicate(name)}
    table.update(entries)
    return removed


def _is_cupy_or_its_adapter(module):
    return module.partition(".")[0] in ("cupy", "cupyx") or module.startswith("elmx.backends.cupy")


@contextmanager
def install():
    """Within the block, and nowhere else, the backend "cupy" runs on the emulation."""
    real_modules = _swap_entries(sys.modules, _is_cupy_or_its_adapter, _emulated_modules)
    real_backend = _swap_entries(registry._instances, "cupy".__eq__, _emulated_backend)
    try:
        yield registry.get_backend("cupy")
        machine.raise_pending_races()
    finally:
        _emulated_modules.update(_swap_entries(sys.modules, _is_cupy_or_its_adapter, real_modules))
        _emulated_backend.update(_swap_entries(registry._instances, "cupy".__eq__, real_backend))
        machine.reset()
