"""`elmx check` passes a correct backend, and reports the failures of a faulty one."""

import json

import pytest

import elmx
from elmx import checks
from elmx.cli import main
from tests.support.device import StandInBackend


@pytest.fixture
def run_check(capsys, monkeypatch):
    """The exit status and the output of the command, on smaller jobs."""
    monkeypatch.setattr(checks, "CHECKED_SHAPE", (4000, 60))
    monkeypatch.setattr(checks, "TIMED_SHAPE", (1000, 20))

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["check", *arguments])
        return exit_info.value.code, capsys.readouterr().out

    return run


def get_failures(output):
    return {result["name"]: result["note"] for result in json.loads(output)["checks"] if not result["passed"]}


def test_numpy_passes(run_check):
    status, output = run_check()
    assert status == 0
    assert "FAILED" not in output
    assert "1,000 rows, 20 nodes on numpy" in output


def test_cupy_passes_under_tf32_and_is_timed_against_numpy(run_check, cupy_backend, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    status, output = run_check("--backend", "cupy", "--json")
    assert (status, get_failures(output)) == (0, {})
    assert json.loads(output)["machine"]["CUPY_TF32"] == "1"
    assert [timing["backend"] for timing in json.loads(output)["timings"]] == ["cupy", "numpy"]


def test_wrong_results_and_errors_are_listed(run_check, monkeypatch):
    def raise_solver_error(self, matrix):
        raise RuntimeError("CUSOLVER_STATUS_INTERNAL_ERROR")

    monkeypatch.setattr(StandInBackend, "exp", lambda self, array: 1.001 * self.xp.exp(array))
    monkeypatch.setattr(StandInBackend, "eigh", raise_solver_error)
    status, output = run_check("--backend", "stand-in", "--json")
    assert status == 1
    assert get_failures(output)["eigh, float64"] == "RuntimeError: CUSOLVER_STATUS_INTERNAL_ERROR"
    assert "exp, float64" in get_failures(output)
    assert "matmul, float64" not in get_failures(output)


def test_a_fallback_fails_the_check(run_check, emulation, monkeypatch):
    monkeypatch.setattr(elmx.get_backend("cupy")._self_test, "_has_passed", {})
    monkeypatch.setattr(emulation.xp.cublas, "syrk", None)
    status, output = run_check("--backend", "cupy")
    assert status == 1
    assert "add_gram, float64: elmx's symmetric product raised" in output
