"""`elmx compare`: several models on the same repeated splits of a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json, print_notes, print_table, scores_to_json
from elmx.estimators.registry import MODEL_KINDS

if TYPE_CHECKING:
    import pandas as pd

    from elmx.analysis.comparison import Comparison
    from elmx.io.tables import TableSchema
    from elmx.metrics import MetricSelection


@arguments.add_read_options
def run_compare(
    table: arguments.TableFile,
    target: arguments.Targets,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page, such as comparison.html.")
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help=f"Any model of `elmx fit` ({', '.join(MODEL_KINDS)}). "
            "By default all but kernel, cv and ensemble.",
        ),
    ] = None,
    group: arguments.Group = None,
    split: arguments.Split = arguments.SplitMethod.random,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="The number of splits, at most.")] = 10,
    test_size: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            metavar="SHARE",
            help="The share of rows to hold out: by default 0.3 in each random split, or 0.5 in all by time.",
        ),
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A fixed test set. Each run then fits all of TABLE with a new seed."
        ),
    ] = None,
    training_scores: Annotated[
        bool, typer.Option("--training-scores", help="Also print the scores on the training rows.")
    ] = False,
    measures: arguments.Measures = None,
    ignore: arguments.Ignore = None,
    categorical: arguments.Categorical = None,
    keep: arguments.Keep = None,
    classify: arguments.Classify = False,
    backend: arguments.BackendName = None,
    seed: arguments.Seed = 0,
    as_json: arguments.Json = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Compare ELM, FWKELM, back-propagation and baselines on a table.

    Every model gets the same splits. With --group, each group is predicted from the others. With --split
    time, each block of the later rows, or each of the later groups, is predicted from those before it.

    \b
      elmx compare data.xlsx --target heating,cooling --report comparison.html
      elmx compare station.csv --target sediment --group year --split time
      elmx compare train.csv --target strength --test test.csv --training-scores
    """
    from elmx.io.atomic_write import require_writable
    from elmx.metrics import resolve_metric_names
    from elmx.table_model.training_table import load_table

    if test is not None and test_size is not None:
        raise typer.BadParameter("--test already sets the held-out rows.", param_hint="--test-size")
    if report is not None:
        require_writable(report, table, *filter(None, [test]))
    X, Y, groups, rules = load_table(
        table,
        arguments.split_names(target),
        classify=classify or None,
        ignore=arguments.split_names(ignore),
        categorical=arguments.split_names(categorical),
        keep=arguments.split_names(keep),
        group=group,
        **read_options,
    )
    is_classification, notes = rules.classes is not None, list(rules.notes)
    metric_names = resolve_metric_names(arguments.parse_metric_names(measures), is_classification)
    test_rows, test_notes = (None, []) if test is None else _load_test_rows(test, rules, read_options)
    notes += test_notes
    names = [name.lower() for name in arguments.split_names(models)] or None
    with elmx.use_backend(elmx.get_backend(backend).name):
        result = elmx.compare(
            X,
            Y,
            names,
            groups=groups,
            split=split.value,
            runs=runs,
            test_size=test_size,
            test=test_rows,
            training_scores=training_scores,
            classify=is_classification,
            seed=seed,
        )
    if as_json:
        print_json(_comparison_to_json(result) | {"report": report and str(report), "notes": notes})
    else:
        print_notes(notes)
        _print_text(result, metric_names)
    if report is not None:
        from elmx.report import write_comparison

        write_comparison(report, result, title=table.name, notes=notes, measures=metric_names)
        if not as_json:
            print(f"Wrote the report to {report}.")


def _load_test_rows(
    path: Path, schema: "TableSchema", read_options: dict[str, Any]
) -> tuple[tuple[Any, Any], list[str]]:
    """Return the inputs and the targets of a file, parsed as the training table was, and notes on them."""
    from elmx.io.spool import concatenate_batches
    from elmx.io.tables import Notes
    from elmx.io.tables.table import convert_to_table

    table, notes = schema.configure_table(convert_to_table(path, **read_options), with_targets=True), Notes()
    if not (batches := list(schema.iterate_training_batches(table, notes))):
        raise ValueError(f"No row of --test {path} has a value for every target: {list(schema.targets)}.")
    return concatenate_batches(batches)[:2], [f"{path.name}: {note}" for note in notes]


def _print_text(result: "Comparison", measures: "MetricSelection") -> None:
    print(result.method)
    for output in result.outputs:
        print(f"\n{output}: {result.describe_ranking(output)}")
        _print_frame(result.format_scores(output, measures))
        if result.has_distinct_splits:
            print(f"The {result.ranking_metric_title} on each split:")
            _print_frame(result.format_split_scores(output))
    print(result.describe_columns(measures))
    for name, description in result.descriptions.items():
        print(f"  {name}: {description}")


def _print_frame(cells: "pd.DataFrame") -> None:
    print_table(
        [str(cells.index.name).capitalize(), *cells], cells.itertuples(name=None), text_column_count=1
    )


def _comparison_to_json(result: "Comparison") -> dict[str, Any]:
    table = result.table("all")
    models = {
        name: {
            "description": description,
            "scores": scores_to_json(table.xs(name, level="model")),
            "pooled": scores_to_json(result.pooled.xs(name, level="model")),
            "splits": [
                scores_to_json(scores.droplevel("split"))
                for _, scores in result.scores.xs(name, level="model").groupby("split")
            ],
        }
        for name, description in result.descriptions.items()
    }
    rankings = {output: result.describe_ranking(output) for output in result.outputs}
    return {"method": result.method, "splits": result.split_names, "verdicts": rankings, "models": models}
