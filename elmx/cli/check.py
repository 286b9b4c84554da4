"""`elmx check`: test a backend on this machine, with output suitable for a bug report."""

from typing import TYPE_CHECKING

import typer

from elmx.cli import arguments
from elmx.cli.printing import print_json, print_notes, print_table

if TYPE_CHECKING:
    from elmx.checks import CheckReport


def run_check(
    backend: arguments.BackendName = None,
    as_json: arguments.Json = False,
) -> None:
    """Test a backend against float64 NumPy, and time one large fit."""
    from elmx.checks import check_backend

    report = check_backend(backend)
    if as_json:
        print_json(
            {
                "passed": report.passed,
                "machine": report.machine,
                "checks": [result._asdict() for result in report.results],
                "timings": [timing._asdict() for timing in report.timings],
            }
        )
    else:
        _print_results(report)
    if not report.passed:
        raise typer.Exit(1)


def _print_results(report: "CheckReport") -> None:
    for name, value in report.machine.items():
        print(f"{name}: {value}")
    rows = [
        (
            result.name,
            result.note if result.passed else "",
            "ok" if result.passed else "FAILED",
            "" if result.error is None else f"{result.error:.1e}",
            f"{result.allowed:.0e}",
        )
        for result in report.results
    ]
    print_table(("Check", "Path", "Result", "Error", "Allowed"), rows, text_column_count=3)
    failures = [result for result in report.results if not result.passed]
    print_notes(f"{result.name}: {result.note}" for result in failures if result.note)
    for timing in report.timings:
        print(
            f"{timing.rows:,} rows, {timing.nodes:,} nodes on {timing.backend} ({timing.path}): "
            f"{timing.seconds:.3g} s, and {timing.first_seconds:.3g} s the first time"
        )
    print(f"{len(report.results) - len(failures)} of {len(report.results)} checks passed.")
