"""NVIDIA's own compiler accepts the CUDA kernels, and keeps their tiles in registers. It needs no GPU."""

import re

import numpy as np
import pytest

from elmx.backends.cupy.cuda_source import MAX_VECTOR_TILE, write_fused_source
from elmx.core.activations import ACTIVATIONS

pytestmark = pytest.mark.slow

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


def compile_source(source, architecture):
    """Return the compiler's log."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"fused.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), b"--ptxas-options=--verbose", b"--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["tanh", "rbf", "sine", "matern"])  # the last two need most registers
def test_the_widest_kernels_spill_no_registers(activation, dtype, architecture):
    source = write_fused_source(ACTIVATIONS[activation].formula, dtype, MAX_VECTOR_TILE)
    spilled_bytes = re.findall(r"(\d+) bytes spill", compile_source(source, architecture))
    assert len(spilled_bytes) >= 2 * source.count("__global__")  # stores and loads
    assert set(spilled_bytes) == {"0"}
