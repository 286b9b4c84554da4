"""The CuPy adapter: fused kernels, cuBLAS products and overlapped uploads. No other package imports CuPy."""
