"""Find a kernel's machine code: in this process, on disk, or by compiling it.

Numba's own cache can be read only after importing and starting Numba, which takes longer than most of the
jobs that a kernel speeds up. So this module stores the object code itself, and links it with llvmlite alone.
"""

import gzip
import hashlib
import os
import re
import sys
import tempfile
import threading
import uuid
import zlib
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding as llvm

from elmx.backends.formulas import describe_formula
from elmx.backends.numpy.fused.layout import KernelSpec, get_cpu_features

_SYMBOL = "elmx_kernel"
# JITLink keeps code beside its constants, which allows the small code model: 6 % faster. Windows lacks it.
_USES_JITLINK = sys.platform != "win32"
_lock = threading.Lock()
_libraries: dict[KernelSpec, Any] = {}
"""Linked code is unloaded when its entry is dropped."""

if hasattr(os, "register_at_fork"):  # a child would otherwise inherit a compilation that no thread finishes
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def is_compiled(spec: KernelSpec) -> bool:
    """Return whether `load_kernel` can run without importing Numba."""
    return spec in _libraries or os.access(get_cache_path(spec), os.R_OK)


def load_kernel(spec: KernelSpec) -> int:
    """Return the address of the kernel's C function."""
    with _lock if spec not in _libraries else nullcontext():
        if spec not in _libraries:
            builder = llvm.JITLibraryBuilder().add_object_img(_get_object_code(spec)).add_current_process()
            _libraries[spec] = builder.export_symbol(_SYMBOL).link(_create_linker(), uuid.uuid4().hex)
    return int(_libraries[spec][_SYMBOL])


def get_cache_path(spec: KernelSpec) -> Path:
    """Return a path that changes with everything that the machine code depends on."""
    identity = [spec.name, describe_formula(spec.formula), spec.dtype.name, _describe_toolchain()]
    directory = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    return Path(directory, "elmx", f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.o.gz")


@cache
def _describe_toolchain() -> list[Any]:
    sources = [zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*.py"))]
    cpu = [llvm.get_process_triple(), llvm.get_host_cpu_name(), get_cpu_features()]
    return [*sources, *cpu, llvmlite.__version__]


def _get_object_code(spec: KernelSpec) -> bytes:
    path = get_cache_path(spec)
    with suppress(OSError, EOFError, zlib.error):  # gzip's checksum rejects a damaged file
        if object_code := gzip.decompress(path.read_bytes()):
            return object_code
    object_code = _compile_object_code(spec)
    with suppress(OSError):  # a read-only cache costs only a compilation in the next process
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            Path(directory, path.name).write_bytes(gzip.compress(object_code))
            Path(directory, path.name).replace(path)
    return object_code


def _compile_object_code(spec: KernelSpec) -> bytes:
    from elmx.backends.numpy.fused.kernels import compile_kernel

    source, function_name = compile_kernel(spec)
    # Numba's functions have a 16-byte stack alignment, with which spilled registers straddle cache lines.
    source = re.sub(r"^(define .*) (#\d+ \{)$", r"\1 alignstack(64) \2", source, flags=re.MULTILINE)
    module, machine = llvm.parse_assembly(source), _create_target_machine()
    module.get_function(function_name).name = _SYMBOL
    # With one public symbol, LLVM proves that nothing raises, and drops the calls into Numba's runtime.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _SYMBOL:
            value.linkage = llvm.Linkage.internal
    pass_builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    pass_builder.getModulePassManager().run(module, pass_builder)
    return bytes(machine.emit_object(module))


def _create_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(),
        get_cpu_features(),
        opt=3,
        reloc="pic",
        codemodel="small" if _USES_JITLINK else "jitdefault",
        jit=True,
    )


@cache
def _create_linker() -> Any:
    return llvm.create_lljit_compiler(_create_target_machine(), use_jit_link=_USES_JITLINK)
