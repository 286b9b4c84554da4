"""`elmx fit`: from a table to a validated, saved model."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import elmx
from elmx.cli import arguments, model_options
from elmx.cli.printing import print_json, print_notes, print_problem, print_scores, scores_to_json
from elmx.cli.saved_models import describe_model

if TYPE_CHECKING:
    from elmx.metrics import MetricSelection


@arguments.add_read_options
def run_fit(
    table: arguments.TableFile,
    target: arguments.Targets,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Where to save the model, such as model.elmx.")
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write plots and advice, such as report.html.")
    ] = None,
    model: model_options.ModelKindOption = model_options.DEFAULT_KIND,
    n_hidden: model_options.NodeCount = None,
    activation: model_options.Activation = None,
    alpha: model_options.Alpha = None,
    effort: model_options.Effort = None,
    weighting: model_options.Weighting = None,
    target_transform: model_options.TargetTransform = None,
    loss: model_options.Loss = None,
    assignments: model_options.Assignments = None,
    split: arguments.Split = arguments.SplitMethod.random,
    group: arguments.Group = None,
    test_size: arguments.TestSize = 0.2,
    measures: arguments.Measures = None,
    ignore: arguments.Ignore = None,
    categorical: arguments.Categorical = None,
    keep: arguments.Keep = None,
    classify: arguments.Classify = False,
    sample_weight: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A column that weighs the rows: 2 counts a row twice."),
    ] = None,
    backend: arguments.BackendName = None,
    seed: arguments.Seed = 0,
    as_json: arguments.Json = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Train, validate and save a model.

    It prints scores on held-out rows, then saves a model fitted to all the rows. Every usable column
    but the targets is an input. `elmx info TABLE` lists the columns. --test-size 0 skips the scores.

    \b
      elmx fit data.xlsx --target heating,cooling --out model.elmx --report report.html
    """
    if report is not None and not test_size:
        raise typer.BadParameter("a report needs held-out rows, but --test-size is 0.", param_hint="--report")
    named_options = {"n_hidden": n_hidden, "activation": activation, "alpha": alpha, "effort": effort}
    named_options |= {"weighting": weighting, "target_transform": target_transform, "loss": loss}
    parameters, metric_names = (
        model_options.parse_model_parameters(model.value, named_options, assignments),
        arguments.parse_metric_names(measures),
    )

    from elmx.io.atomic_write import require_writable

    require_writable(out, table)
    if report is not None:
        require_writable(report, table, out)
    with elmx.use_backend(elmx.get_backend(backend).name):
        fitted = elmx.TableModel(model.value, **parameters).fit(
            table,
            arguments.split_names(target),
            sample_weight,
            groups=group,
            test_size=test_size,
            split=split.value,
            seed=seed,
            classify=classify or None,
            ignore=arguments.split_names(ignore),
            categorical=arguments.split_names(categorical),
            keep=arguments.split_names(keep),
            **read_options,
        )
        fitted.save(out)
        if not as_json:
            _print_text(fitted, _describe_split(split.value, group), metric_names, out)
        split_method = "group" if group is not None and split == "random" else split.value
        report_path = (
            report
            if report is not None and _write_report(fitted, report, table.name, split_method, metric_names)
            else None
        )
    if as_json:
        files = {"model": str(out), "report": None if report_path is None else str(report_path)}
        print_json(
            files | describe_model(fitted) | {"split": split.value, "group": group} | _results_to_json(fitted)
        )
    elif report_path:
        print(f"Wrote the report to {report_path}.")
    if report_path != report:
        raise typer.Exit(1)


def _write_report(
    model: "elmx.TableModel", path: Path, title: str, split: str, measures: "MetricSelection"
) -> bool:
    assert model.validation_ is not None
    _, estimator, training, held_out = model.validation_
    notes = [
        *model.rules_.notes,
        "This page describes the model fitted without the held-out rows. The saved one was fitted to all.",
    ]
    if (sample_size := len(training[0]) + len(held_out[0])) < model.rules_.row_count:
        notes.append(
            f"This page uses a random sample of {sample_size:,} of the {model.rules_.row_count:,} rows."
        )
    try:
        from elmx.report import write_report

        write_report(
            path,
            estimator,
            training,
            held_out,
            title=title,
            notes=notes,
            split=split,
            harder=model.harder_,
            measures=measures,
            groups=model.held_out_groups_,
        )
    except Exception as error:  # on any failure, report that the model was saved
        print_problem("Error", f"The model was saved, but the report could not be written: {error}")
        return False
    return True


def _describe_split(split: str, group: str | None) -> str:
    if group is not None:
        return f"{'the last' if split == 'time' else 'whole'} groups of {group!r}"
    return "the latest of the table" if split == "time" else "chosen at random"


def _print_text(
    model: "elmx.TableModel", split_description: str, measures: "MetricSelection", out: Path
) -> None:
    from elmx.preprocessing.notes import format_list

    summary, row_count = describe_model(model), model.rules_.row_count
    print_notes(model.rules_.notes)
    print(f"Inputs: {format_list(summary['inputs'], limit=30)}")
    if model.validation_ is not None:
        scores = model.validation_.scores
        print(f"\nScores on {scores['rows'].iloc[0]:,} held-out rows, {split_description}:")
        print_scores(scores, measures)
    if (structured_scores := model.harder_) is not None:
        count, description = (
            structured_scores.scores["rows"].iloc[0],
            _describe_split(structured_scores.split, structured_scores.column),
        )
        print(f"Scores on {count:,} held-out rows, {description}:")
        print_scores(structured_scores.scores, measures)
        option = (
            "--split time"
            if structured_scores.column is None
            else f"--group {shlex.quote(structured_scores.column)}"
        )
        print(f"{structured_scores.reason} For those, fit with {option}.\n")
    print(
        f"Saved {out}: {summary['estimator']} with {summary['nodes']:,} nodes ({summary['layer_kind']}), "
        f"fitted to all {row_count:,} rows on {summary['backend']}."
    )


def _results_to_json(model: "elmx.TableModel") -> dict[str, Any]:
    def summarize_scores(scores: Any) -> dict[str, Any]:
        return {"held_out_rows": int(scores["rows"].iloc[0]), "scores": scores_to_json(scores)}

    validation, structured_scores = model.validation_, model.harder_
    return {
        "rows": model.rules_.row_count,
        **(
            {"held_out_rows": 0, "scores": None}
            if validation is None
            else summarize_scores(validation.scores)
        ),
        "harder": structured_scores
        and {
            "split": structured_scores.split,
            "group": structured_scores.column,
            "reason": structured_scores.reason,
            **summarize_scores(structured_scores.scores),
        },
        "notes": list(model.rules_.notes),
    }
