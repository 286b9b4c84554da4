"""`elmx info`: what this installation can do, or what a model or a table holds."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json, print_notes, print_table
from elmx.cli.saved_models import describe_model

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas", "pyarrow")


@arguments.add_read_options
def run_info(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A .elmx model, or a table.")] = None,
    as_json: arguments.Json = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """List the backends and versions, or describe a model or a table."""
    if file is None:
        summary, print_text = _describe_installation(), _print_installation
    elif file.suffix.lower() == ".elmx":
        summary, print_text = describe_model(elmx.load(file)), _print_model
    else:
        summary, print_text = _describe_table(file, read_options), _print_columns
    (print_json if as_json else print_text)(summary)


def _describe_installation() -> dict[str, Any]:
    from elmx.backends.registry import list_backends

    versions = {"elmx": elmx.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "backends": {name: _describe_backend(name) for name in list_backends()},
    }


def _describe_backend(name: str) -> dict[str, Any]:
    try:
        backend = elmx.get_backend(name)
    except elmx.BackendUnavailableError as error:
        return {"available": False, "reason": str(error)}
    return {"available": True, "version": backend.get_version(), "device": backend.get_device_name()}


def _print_installation(summary: dict[str, Any]) -> None:
    backends = summary["backends"]
    print(", ".join(f"{name} {version}" for name, version in summary["versions"].items()))
    rows = [
        (name, status.get("version", "unavailable"), status.get("device", ""))
        for name, status in backends.items()
    ]
    print_table(("Backend", "Version", "Device"), rows, text_column_count=3)
    print_notes(status["reason"] for status in backends.values() if not status["available"])


def _print_model(summary: dict[str, Any]) -> None:
    for name, value in summary.items():
        if isinstance(value, dict):
            value = [f"{column} ({reason})" for column, reason in value.items()]
        if value:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            print(f"{name.replace('_', ' ').capitalize()}: {text}")


def _describe_table(path: Path, read_options: dict[str, Any]) -> dict[str, Any]:
    from elmx.io.tables import Table

    first_batch = next(Table(path, **read_options).iterate_batches())
    columns = {name: cells.dropna().head(3).map(str).tolist() for name, cells in first_batch.items()}
    return {"columns": columns, "notes": list(first_batch.attrs["notes"])}


def _print_columns(summary: dict[str, Any]) -> None:
    print_notes(summary["notes"])
    rows = [
        (str(position), name, ", ".join(values))
        for position, (name, values) in enumerate(summary["columns"].items(), 1)
    ]
    print_table(("Position", "Column", "First values"), rows, text_column_count=3)
