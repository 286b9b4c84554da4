"""Free host memory: psutil's figure for the system, capped by the cgroup limits of a container."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The file names of one version of Linux's cgroup memory controller."""

    directory: str
    limit_file: str
    usage_file: str
    file_cache_keys: tuple[str, str]
    """Entries of memory.stat that count as used, but that the kernel reclaims on demand."""


_LAYOUT_BY_CONTROLLER = {
    "": _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupLayout(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def get_free_host_memory() -> int:
    """Return the bytes that this process can still allocate."""
    system_memory = psutil.virtual_memory()
    cgroup_available_bytes = (
        _read_available_bytes(directory, layout, system_memory.total)
        for directory, layout in _iterate_cgroups()
    )
    return max(0, min([system_memory.available, *cgroup_available_bytes]))


def _iterate_cgroups() -> Iterator[tuple[Path, _CgroupLayout]]:
    """Yield the process's cgroups and their ancestors, since the limit of each one applies."""
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []:
        _, controller, path = line.split(":", 2)
        if layout := _LAYOUT_BY_CONTROLLER.get(controller):
            group = PurePosixPath(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield CGROUP_ROOT / layout.directory / ancestor, layout


def _read_available_bytes(directory: Path, layout: _CgroupLayout, total_bytes: int) -> int:
    """Return the bytes left under a cgroup's limit, or `total_bytes` if it has no readable limit."""
    try:
        limit = (directory / layout.limit_file).read_text().strip()
        if limit == "max" or int(limit) >= total_bytes:
            return total_bytes
        usage = int((directory / layout.usage_file).read_text())
        statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    except OSError:
        return total_bytes
    return int(limit) - usage + sum(int(statistics.get(name, 0)) for name in layout.file_cache_keys)
