"""The NumPy adapter, with its thread pool and fused kernels. The other adapters use it as their host."""
