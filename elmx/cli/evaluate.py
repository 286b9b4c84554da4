"""`elmx evaluate`: a saved model's scores on a table that holds the targets."""

from typing import Annotated, Any

import typer

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json, print_notes, print_scores, scores_to_json
from elmx.cli.saved_models import load_table_model


@arguments.add_read_options
def run_evaluate(
    model: arguments.ModelFile,
    table: arguments.TableFile,
    measures: arguments.Measures = None,
    interval: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            metavar="SHARE",
            help="Also print the actual coverage and the mean width of these intervals, such as 0.9.",
        ),
    ] = None,
    backend: arguments.BackendName = None,
    as_json: arguments.Json = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Score a saved model on a table that holds the true values.

    Use rows that the model was not fitted to: scores on its training table are too good.

    \b
      elmx evaluate model.elmx measured.xlsx
    """
    from elmx.io.tables import Notes

    notes = Notes()
    with elmx.use_backend(elmx.get_backend(backend).name):
        scores = load_table_model(model).evaluate(
            table, measures="all", interval=interval, notes=notes, **read_options
        )
    row_count = int(scores["rows"].iloc[0])
    if as_json:
        nominal = {} if interval is None else {"interval": interval}
        print_json({"rows": row_count, **nominal, "scores": scores_to_json(scores), "notes": list(notes)})
    else:
        print_notes(notes)
        suffix = "" if interval is None else f", with {100 * interval:g}% intervals"
        print(f"Scores on {row_count:,} row{'s' * (row_count != 1)}{suffix}:")
        print_scores(scores, arguments.parse_metric_names(measures))
