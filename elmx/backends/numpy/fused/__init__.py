"""The fused products on a CPU, as Numba kernels.

`policy` decides whether a job uses them, `products` calls them, and `loader` finds their machine code. Only a
cache miss imports `kernels`, `simd` and `vector_math`, and with them Numba.
"""
