"""Self-contained HTML pages: one on a fitted model, and one on a comparison of models."""

from collections.abc import Iterator, Sequence
from typing import Any

from elmx import plots
from elmx.analysis.comparison import Comparison
from elmx.estimators.parameter_validation import validate_choice
from elmx.io.atomic_write import FilePath, replace_atomically
from elmx.metrics import MetricSelection
from elmx.report import feature_effects, input_summary, performance, timeline
from elmx.report.diagnostics import run_diagnostics
from elmx.report.page import (
    SPLIT_DESCRIPTIONS,
    BulletList,
    Caption,
    CollapsibleTable,
    Section,
    format_count,
    render_page,
)
from elmx.report.report_data import ReportData, SplitScores, collect_report_data

__all__ = ["write_comparison", "write_report"]


def write_report(
    path: FilePath,
    model: Any,
    training: tuple[Any, Any],
    held_out: tuple[Any, Any],
    *,
    title: str,
    notes: Sequence[str] = (),
    split: str | None = None,
    harder: SplitScores | None = None,
    measures: MetricSelection = None,
    groups: Any = None,
) -> None:
    """Write a self-contained HTML report on one model.

    Parameters
    ----------
    path : str or Path
        The file to write. An existing file is replaced atomically.
    model : estimator
        A fitted elmx regressor or classifier.
    training : tuple of (X, Y)
        The training rows, as DataFrames or arrays of shapes (n_rows, n_inputs) and (n_rows, n_outputs).
    held_out : tuple of (X, Y)
        Rows that the model was not fitted to.
    title : str
        The page's heading.
    notes : list of str, optional
        Sentences to list at the end, such as those on excluded rows.
    split : {"random", "time", "group"}, optional
        How the held-out rows were chosen. With "time", they are plotted in order even if they have no dates.
    harder : object, optional
        Scores by time or by group to show beside the random ones, such as a `TableModel`'s `harder_`.
    measures : str or list of str, optional
        The scores of the first table, as in `elmx.score_table`. The baselines are compared by the first.
    groups : array-like of shape (n_held_out_rows,), optional
        A label for each held-out row, such as its year, or a `TableModel`'s `held_out_groups_`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.ELMRegressor(10, random_state=0).fit(X[:70], y[:70])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "page.html")
    ...     write_report(path, model, (X[:70], y[:70]), (X[70:], y[70:]), title="Sediment")
    ...     "Sediment" in path.read_text(encoding="utf-8")
    True
    """
    with replace_atomically(path) as temporary_path:
        data = collect_report_data(
            model,
            training,
            held_out,
            validate_choice("split", split, SPLIT_DESCRIPTIONS),
            harder,
            measures,
            groups,
        )
        temporary_path.write_text(
            render_page(title, _format_summary(data), _build_report_sections(data), notes), encoding="utf-8"
        )


def write_comparison(
    path: FilePath,
    result: Comparison,
    *,
    title: str,
    notes: Sequence[str] = (),
    measures: MetricSelection = None,
) -> None:
    """Write a self-contained HTML report on a comparison of models.

    Parameters
    ----------
    path : str or Path
        The file to write. An existing file is replaced atomically.
    result : Comparison
        The result of `elmx.compare`.
    title : str
        The page's heading.
    notes : list of str, optional
        Sentences to list at the end, such as those on excluded rows.
    measures : str or list of str, optional
        As in `elmx.score_table`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> result = elmx.compare(X, y, ["linear", "mean"], runs=2)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "page.html")
    ...     write_comparison(path, result, title="Sediment")
    ...     "Sediment" in path.read_text(encoding="utf-8")
    True
    """
    with replace_atomically(path) as temporary_path:
        page = render_page(title, result.method, _build_comparison_sections(result, measures), notes)
        temporary_path.write_text(page, encoding="utf-8")


def _format_summary(data: ReportData) -> str:
    model = data.adapter.model
    counts = {
        "input": model.n_features_in_,
        "node": model.n_hidden_,
        "training row": data.training_row_count,
        "held-out row": len(data.held_out.actual),
    }
    name = f"{type(model).__name__} ({model.layer_kind_})"
    return " · ".join([name, *(format_count(count, noun) for noun, count in counts.items())])


def _build_report_sections(data: ReportData) -> list[Section]:
    diagnostics = run_diagnostics(data)
    return [
        performance.build_scores_section(data),
        Section("Advice", [diagnostics] if diagnostics else []),
        *timeline.build_timeline_sections(data),
        *feature_effects.build_effect_sections(data),
        *performance.build_prediction_sections(data),
        performance.build_coverage_section(data),
        input_summary.build_ranges_section(data),
        input_summary.build_correlations_section(data),
        performance.build_search_section(data),
        feature_effects.build_feature_weights_section(data),
    ]


def _build_comparison_sections(result: Comparison, measures: MetricSelection) -> Iterator[Section]:
    for output in result.outputs:
        yield Section(
            str(output),
            [
                result.describe_ranking(output),
                result.format_scores(output, measures),
                CollapsibleTable(
                    f"The {result.ranking_metric_title} on each split", result.format_split_scores(output)
                ),
                CollapsibleTable("All measures", result.format_scores(output, "all")),
            ],
        )
    caption = "Each dot is one split, and the bar is their mean."
    yield Section("Every split", [Caption(caption), plots.comparison(result)])
    models = [f"{name}: {description}" for name, description in result.descriptions.items()]
    yield Section("How to read this", [result.describe_columns(measures), BulletList(models)])
