"""`elmx predict`: a table's rows, with predictions added."""

from pathlib import Path
from typing import Annotated, Any

import typer

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json, print_notes
from elmx.cli.saved_models import load_table_model


@arguments.add_read_options
def run_predict(
    model: arguments.ModelFile,
    table: arguments.TableFile,
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file to write."),
    ],
    interval: arguments.Interval = None,
    novelty: arguments.Novelty = False,
    backend: arguments.BackendName = None,
    as_json: arguments.Json = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Add predictions to the rows of a table.

    The rows keep their order and their columns, and the predictions come last. Inputs are matched by
    name, so the order of the columns does not matter. A model of labels adds each one's probability.

    \b
      elmx predict model.elmx new.xlsx --out predictions.csv
    """
    from elmx.io.atomic_write import require_writable
    from elmx.io.tables import Notes
    from elmx.table_model.prediction_columns import NoveltyCounter

    require_writable(out, model, table)
    notes, novelty_counter = Notes(), NoveltyCounter()
    with elmx.use_backend(elmx.get_backend(backend).name):
        table_model = load_table_model(model)
        row_count = table_model.write_predictions(
            table,
            out,
            interval=interval,
            novelty=novelty,
            notes=notes,
            outside=novelty_counter,
            **read_options,
        )
    if as_json:
        has_guard = table_model.estimator_.has_guard_
        novelty_summary = (
            {"rows": novelty_counter.novel_row_count, "most_to_blame": novelty_counter.top_input}
            if has_guard
            else None
        )
        print_json(
            {"predictions": str(out), "rows": row_count, "outside": novelty_summary, "notes": list(notes)}
        )
    else:
        print_notes(notes)
        print(f"Wrote {row_count:,} row{'s' * (row_count != 1)} with predictions to {out}.")
