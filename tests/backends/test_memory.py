"""Free memory respects a container's limit. The control groups here are simulated."""

import pytest

import elmx
from elmx.backends import get_host_backend, memory
from tests.support.reference import simulate

MB = 2**20


@pytest.fixture
def write_cgroup_files(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def create_v2_files(directory, limit):
    statistics = f"anon {30 * MB}\nactive_file {4 * MB}\ninactive_file {6 * MB}"
    return {
        f"{directory}memory.max": limit,
        f"{directory}memory.current": 40 * MB,
        f"{directory}memory.stat": statistics,
    }


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/", **create_v2_files("", 100 * MB)},
        {
            "cgroup": "0::/job/step",
            **create_v2_files("job/", 100 * MB),
            **create_v2_files("job/step/", "max"),
        },
        {
            "cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/unmounted\n0::/",
            "memory/memory.limit_in_bytes": 100 * MB,
            "memory/memory.usage_in_bytes": 40 * MB,
            "memory/memory.stat": f"total_active_file 0\ntotal_inactive_file {10 * MB}",
        },
    ],
    ids=["a container", "a batch job's parent group", "version 1"],
)
def test_free_memory_respects_the_limit_and_includes_file_cache(write_cgroup_files, files):
    write_cgroup_files(files)
    assert get_host_backend().get_free_memory() == 70 * MB


@pytest.mark.parametrize("files", [{}, {"cgroup": "0::/", **create_v2_files("", "max")}])
def test_free_memory_without_a_limit_is_the_system_value(write_cgroup_files, files):
    write_cgroup_files(files)
    assert get_host_backend().get_free_memory() > 100 * MB


def test_layer_exceeding_the_cgroup_limit_raises(write_cgroup_files):
    write_cgroup_files({"cgroup": "0::/", **create_v2_files("", 200 * MB)})
    with pytest.raises(MemoryError, match="bytes"):
        elmx.ELMRegressor(5000, alpha=1.0).fit(*simulate(6000))
