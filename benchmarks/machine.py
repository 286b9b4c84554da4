"""Describe the machine, and measure its peak throughput."""

from functools import cache, cached_property

import numpy as np
import psutil
from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_info

from benchmarks.timing import measure_seconds


@cache
def describe_machine(backend):
    """Return descriptions of the hardware and then of the libraries."""
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    cpu = f"{get_cpu_info()['brand_raw']}, {psutil.cpu_count()} cores"
    kernels = f" with {blas['architecture']} kernels" if "architecture" in blas else ""
    libraries = [f"NumPy {np.__version__} ({blas['internal_api']}{kernels})"]
    if backend.name != "numpy":
        libraries.append(f"{'JAX' if backend.name == 'jax' else 'CuPy'} {backend.get_version()}")
    return [f"{backend.get_device_name()} beside {cpu}" if backend.on_gpu else cpu, *libraries]


def wait_for_array(array):
    """Wait for a device to compute the array."""
    if hasattr(array, "block_until_ready"):
        array.block_until_ready()
    elif hasattr(array.device, "synchronize"):
        array.device.synchronize()
    return array


class HardwareLimits:
    """Each operation is a call and the amount of work that it does, in operations or bytes."""

    def __init__(self, backend):
        self._backend = backend
        self._matrix_size = 8192 if backend.on_gpu else 2048

    def prepare_matmul(self, dtype):
        backend = self._backend
        a, b = (
            backend.asarray(m, dtype)
            for m in np.random.default_rng(0).random((2, self._matrix_size, self._matrix_size))
        )
        return lambda: wait_for_array(backend.matmul(a, b)), 2 * self._matrix_size**3

    def prepare_read(self):
        """On a GPU, CuPy's dot product would also write and read a temporary; NumPy's sum uses one core."""
        xp = self._backend.xp
        if self._backend.on_gpu:
            values = xp.ones(2**28, np.float32)
            return lambda: wait_for_array(values.sum()), values.nbytes
        values = xp.ones(2**27, np.float32)
        return lambda: wait_for_array(values @ values), values.nbytes

    def prepare_upload(self):
        values = np.ones(2**26)
        return lambda: wait_for_array(self._backend.upload(values)), values.nbytes

    @cached_property
    def _rates(self):
        operations = self.prepare_matmul(np.float64), self.prepare_read()
        return [work / min(measure_seconds(call) for _ in range(5)) for call, work in operations]

    def format_efficiency(self, seconds, row_count, column_count, node_count):
        """Return the minimum time of a float64 fit (HᵀH or reading the data) as a percentage of `seconds`."""
        flops_per_second, bytes_per_second = self._rates
        product_seconds = row_count * node_count**2 / flops_per_second
        read_seconds = 8 * row_count * column_count / bytes_per_second
        return f"{max(product_seconds, read_seconds) / seconds:.0%}"
