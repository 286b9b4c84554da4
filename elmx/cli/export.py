"""`elmx export`: a saved model in a format that other programs run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json

_MATLAB_USAGE = """\
  f = fopen('elmx_predict.m', 'w'); fwrite(f, model.code); fclose(f);  % once
  Y = elmx_predict(model, X);  % X has the columns model.number_inputs"""


class FloatType(StrEnum):
    float64 = "float64"
    float32 = "float32"


def run_export(
    model: arguments.ModelFile,
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A .onnx file, or a .mat file for MATLAB and Octave."
        ),
    ],
    interval: arguments.Interval = None,
    novelty: arguments.Novelty = False,
    dtype: Annotated[
        FloatType,
        typer.Option(help="The type of an ONNX file's numeric inputs and outputs. Dates stay float64."),
    ] = FloatType.float64,
    as_json: arguments.Json = False,
) -> None:
    """Write a model, with its scaling, for ONNX runtimes or MATLAB.

    \b
      elmx export model.elmx --out model.onnx
    """
    from elmx.export import export
    from elmx.io.atomic_write import require_writable

    require_writable(out, model)
    export(elmx.load(model), out, interval=interval, novelty=novelty, dtype=dtype.value)
    if as_json:
        print_json({"export": str(out)})
    else:
        print(f"Exported {model} to {out}.")
        if out.suffix.lower() == ".mat":
            name = str(out).replace("'", "''")
            print(f"To predict in MATLAB or Octave:\n  model = load('{name}');\n{_MATLAB_USAGE}")
