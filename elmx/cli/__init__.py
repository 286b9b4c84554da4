"""The `elmx` command. It parses and prints; `elmx.TableModel` does the work.

So that `--help` is instant, the commands import NumPy and all that follows only when they run.
"""

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

import elmx
from elmx.cli import check, compare, demo, evaluate, export, fit, info, predict
from elmx.cli.printing import print_problem

app = typer.Typer(
    help="""Train Extreme Learning Machines on tables, and predict with them.

    \b
      elmx fit data.xlsx --target heating,cooling --out model.elmx --report report.html
      elmx predict model.elmx new.xlsx --out predictions.csv
      elmx compare data.xlsx --target heating,cooling
      elmx export model.elmx --out model.onnx
    """,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("fit")(fit.run_fit)
app.command("predict")(predict.run_predict)
app.command("evaluate")(evaluate.run_evaluate)
app.command("compare")(compare.run_compare)
app.command("export")(export.run_export)
app.command("info")(info.run_info)
app.command("check")(check.run_check)
app.command("demo")(demo.run_demo)


@app.callback(invoke_without_command=True)
def _handle_version_option(
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    if version:
        print(f"elmx {elmx.__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit with 0, 1 on failure, 2 on a usage error, or 128 plus a signal's number."""
    # JAX would otherwise take three quarters of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a code page may lack the letters of a column's name
    try:
        with _exit_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_problem("Warning", message)
            app(arguments, prog_name="elmx")
    except Exception as error:
        # `--help` also evaluates the except clause, where BackendUnavailableError would import NumPy.
        if not isinstance(error, ValueError | OSError | MemoryError | elmx.BackendUnavailableError):
            raise
        print_problem("Error", error)
        sys.exit(1)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM. The default action skips cleanup and leaves temporary files."""
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
