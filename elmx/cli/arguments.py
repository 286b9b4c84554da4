"""The arguments and options that several commands share."""

import csv
import functools
import inspect
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class SplitMethod(StrEnum):
    random = "random"
    time = "time"


class BelowLimitPolicy(StrEnum):
    half = "half"
    limit = "limit"
    zero = "zero"
    missing = "missing"


class SampleAxis(StrEnum):
    rows = "rows"
    columns = "columns"


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `elmx fit`.")]
TableFile = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, text, Excel, Parquet, .npy or .mat file.")
]
Targets = Annotated[
    list[str],
    typer.Option(
        "--target",
        "-t",
        metavar="COLUMNS",
        help="The columns to predict, by name or position from 1: heating,cooling or 9,10.",
    ),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Columns to leave out.")]
Categorical = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="Columns whose numbers or codes are categories."),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="Columns to use even if they look like identifiers or row numbers."),
]
Classify = Annotated[
    bool, typer.Option("--classify", help="Take a target of numbers as labels. Text always is.")
]
Group = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="Hold out whole groups, such as sites, patients or years. The column is then not an input.",
    ),
]
Split = Annotated[SplitMethod, typer.Option(help="Hold out random rows or, with time, the latest ones.")]
TestSize = Annotated[
    float, typer.Option(min=0, max=1, metavar="SHARE", help="The share of rows to hold out.")
]
Measures = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAMES",
        help="The scores to print, or all: r2, rmse, mae, nse, kge, r, bias, mape, cv_rmse; for labels "
        "accuracy, balanced_accuracy, log_loss, auc, f1.",
    ),
]
Interval = Annotated[
    float | None,
    typer.Option(
        min=0, max=1, metavar="SHARE", help="Add bounds that hold this share of true values, such as 0.9."
    ),
]
Novelty = Annotated[
    bool, typer.Option("--novelty", help="Add a score that is above 1 for rows unlike the training rows.")
]
BackendName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="numpy, cupy or jax. By default ELMX_BACKEND, or else numpy."),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same split and model.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]

_READ_OPTIONS: dict[str, tuple[Any, Any]] = {
    "encoding": (
        str | None,
        typer.Option(
            metavar="NAME", help="The encoding of a text file that is not UTF-8, such as gbk or cp1252."
        ),
    ),
    "sheet": (
        str | None,
        typer.Option(
            metavar="NAME", help="A workbook's sheet, by name or position. By default the first with numbers."
        ),
    ),
    "decimal": (
        str | None,
        typer.Option(
            metavar="MARK",
            help="The decimal mark, '.' or ',', if the file does not show it.",
        ),
    ),
    "header_row": (
        int | None,
        typer.Option(
            min=0, metavar="N", help="The row with the names, from 1; 0 if none. By default it is looked for."
        ),
    ),
    "skip_rows": (int | None, typer.Option(min=0, metavar="N", help="The first N rows hold no data.")),
    "samples": (
        SampleAxis | None,
        typer.Option(help="Whether a .mat matrix has one sample in each row or in each column."),
    ),
    "missing": (
        list[str] | None,
        typer.Option(
            metavar="VALUES",
            help="What marks a missing value: --missing=-200, or glucose=0 for one column. "
            "none keeps codes such as -9999 as real values.",
        ),
    ),
    "below_limit": (
        BelowLimitPolicy | None,
        typer.Option(
            help="What a value such as <0.1 stands for: half its limit, the limit, zero, or missing."
        ),
    ),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the table-reading options to a command. It receives those that are set as `read_options`."""

    @functools.wraps(command)
    def run_with_options(**keywords: Any) -> None:
        read_options = {
            name: value for name in _READ_OPTIONS if (value := keywords.pop(name)) not in (None, [])
        }
        if "missing" in read_options:
            read_options["missing"] = split_names(read_options["missing"])
        for name in read_options.keys() & {"below_limit", "samples"}:
            read_options[name] = read_options[name].value
        command(**keywords, read_options=read_options)

    command_parameters = [
        parameter
        for name, parameter in inspect.signature(command).parameters.items()
        if name != "read_options"
    ]
    read_parameters = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[annotation, option]
        )
        for name, (annotation, option) in _READ_OPTIONS.items()
    ]
    run_with_options.__signature__ = inspect.Signature([*command_parameters, *read_parameters])  # type: ignore[attr-defined]
    run_with_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in (*command_parameters, *read_parameters)
    }
    return run_with_options


def split_names(values: Iterable[str] | None) -> list[str]:
    """Split repeated, comma-separated options. Double quotes keep a comma inside a name."""
    return [name for row in csv.reader(values or (), skipinitialspace=True) for name in row if name.strip()]


def parse_metric_names(values: Iterable[str] | None) -> list[str] | str | None:
    """Convert `--measures` to the `measures` parameter of `elmx.score_table`."""
    from elmx.metrics import METRICS

    names = [name.lower() for name in split_names(values)]
    if unknown := [name for name in names if name not in (*METRICS, "all")]:
        raise typer.BadParameter(
            f"{unknown[0]!r} is not one of {', '.join(METRICS)}.", param_hint="--measures"
        )
    return "all" if "all" in names else names or None
