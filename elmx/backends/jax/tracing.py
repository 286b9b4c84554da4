"""Run a model inside a caller's `jit`, `vmap` or `grad`, in float64 even if JAX's x64 mode is off.

JAX may batch or transpose a program after the model's own settings have ended, and would then round every
step to float32. So the model has its own rule for each: a batch of tables is one longer table, and a
derivative is a product with each row's Jacobian, which is computed within those settings.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type RowFunction = Callable[[jax.Array], jax.Array]


def trace_rows(
    function: Callable[[Any], Any], X: Any, scope: Callable[[], AbstractContextManager[None]], block_size: int
) -> Any:
    """Return `function(X)`, which treats each row by itself, in the caller's default precision."""
    if X.ndim != 2 or 0 in X.shape:
        return function(X)  # which names the mistake
    float_dtype, int_dtype = map(jax.dtypes.canonicalize_dtype, (float, int))

    def vectorize(row_function: RowFunction) -> Callable[[jax.Array], jax.Array]:
        @jax.custom_batching.custom_vmap
        def map_rows(X: jax.Array) -> jax.Array:
            with scope():
                rows = X.astype(jnp.float64)
                if not (mesh := jax.typeof(X).sharding.mesh).empty:
                    with jax.sharding.use_abstract_mesh(mesh):
                        result = jax.vmap(row_function)(rows)
                elif len(X) <= block_size:
                    result = jax.vmap(row_function)(rows)
                else:
                    result = jax.lax.map(row_function, rows, batch_size=block_size)
                return result.astype({"f": float_dtype, "i": int_dtype}.get(result.dtype.kind, result.dtype))

        @map_rows.def_vmap
        def map_tables(_: int, __: list[bool], tables: jax.Array) -> tuple[jax.Array, bool]:
            result = map_rows(tables.reshape(-1, tables.shape[2]))
            return result.reshape(*tables.shape[:2], *result.shape[1:]), True

        differentiable = jax.custom_jvp(lambda X: map_rows(X))

        @differentiable.defjvp
        def differentiate(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, Any]:
            if (result := differentiable(*primals)).dtype.kind != "f":
                return result, np.zeros(result.shape, jax.dtypes.float0)
            create_jacobian = jax.jacrev if result.size <= primals[0].size else jax.jacfwd
            jacobians = vectorize(create_jacobian(row_function))(*primals)  # n×…×p
            tangent = tangents[0].astype(float_dtype)
            return result, jnp.einsum("n...p,np->n...", jacobians, tangent, precision="highest")

        return differentiable

    return vectorize(lambda row: function(row[None])[0])(X)
