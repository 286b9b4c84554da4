"""The interface that the core is written against, and an adapter for each array library.

`base` defines the interface, `registry` selects an adapter, and `transfer` moves arrays between adapters.
Each adapter is imported on first use. Nothing here imports the rest of elmx.
"""

from elmx.backends.array import Array, Operand
from elmx.backends.base import Backend, FallbackWarning, HiddenProducts, sum_buckets, to_dense
from elmx.backends.costs import BackendCosts, ProductCosts
from elmx.backends.formulas import Formula
from elmx.backends.registry import (
    BackendUnavailableError,
    get_array_backend,
    get_backend,
    get_host_backend,
    list_backends,
    register_backend,
    resolve_backend,
    select_solver_backend,
    use_backend,
)
from elmx.backends.reproducibility import require_repeatable_rounding
from elmx.backends.transfer import (
    fetch_rows,
    gather_rows,
    to_host,
    transfer_array,
    tree_to_backend,
    tree_to_host,
)

__all__ = [
    "Array",
    "Backend",
    "BackendCosts",
    "BackendUnavailableError",
    "FallbackWarning",
    "Formula",
    "HiddenProducts",
    "Operand",
    "ProductCosts",
    "fetch_rows",
    "gather_rows",
    "get_array_backend",
    "get_backend",
    "get_host_backend",
    "list_backends",
    "register_backend",
    "require_repeatable_rounding",
    "resolve_backend",
    "select_solver_backend",
    "sum_buckets",
    "to_dense",
    "to_host",
    "transfer_array",
    "tree_to_backend",
    "tree_to_host",
    "use_backend",
]
