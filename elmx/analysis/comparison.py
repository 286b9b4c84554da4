"""The result of a model comparison: scores on every split, summary tables and a significance test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from elmx.metrics import METRICS, MetricSelection, resolve_metric_names

TRAINING_PREFIX = "training_"
"""Starts the name of a metric on the training rows."""

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of `elmx.compare`. Its `repr` is a summary table for each output.

    Attributes
    ----------
    scores : DataFrame
        Indexed by (output, model, split). Every metric, the held-out count `rows`, `training_rows` and the
        fit time in `seconds`. With `training_scores`, also `training_rmse` and so on.
    pooled : DataFrame
        Indexed by (output, model). Every metric over the held-out rows of all splits together.
    predictions : DataFrame
        Indexed by (output, model, split, row), where `row` is a position in X or in the fixed test set. The
        columns are `actual`, `predicted` and, for labels, `probability_<class>`.
    method : str
        A sentence that describes how the rows were split.
    descriptions : dict of str to str
        A description of each model.
    split_names : list of str
        What each split held out.
    has_random_rows : bool
        Whether every split drew its rows at random, without groups.
    has_fixed_test_set : bool
        Whether the splits differ only in the models' seeds.

    Examples
    --------
    >>> import elmx
    >>> result = elmx.compare(*elmx.datasets.river_sediment(), ["linear", "mean"], runs=3)
    >>> result.table()["wins"].tolist()
    [3, 0]
    >>> result.by_split("concentration").shape
    (2, 3)
    """

    scores: pd.DataFrame
    pooled: pd.DataFrame
    predictions: pd.DataFrame
    method: str
    descriptions: dict[str, str]
    split_names: list[str]
    has_random_rows: bool
    has_fixed_test_set: bool

    @property
    def outputs(self) -> list[Any]:
        return list(self.scores.index.unique("output"))

    @property
    def ranking_metric(self) -> str:
        """The name of the metric that ranks the models on a split."""
        return "accuracy" if self._is_classification else "rmse"

    @property
    def ranking_metric_title(self) -> str:
        return "accuracy" if self._is_classification else "RMSE"

    @property
    def _is_classification(self) -> bool:
        return "accuracy" in self.scores

    @property
    def has_distinct_splits(self) -> bool:
        """Whether each split holds out its own part of the table, such as a group, a period or a fold."""
        return not (self.has_random_rows or self.has_fixed_test_set)

    def get_score_columns(self, measures: MetricSelection = None) -> list[str]:
        """Return the selected columns of `scores`: the metrics, and then any on the training rows."""
        names = resolve_metric_names(measures, self._is_classification)
        return [*names, *(TRAINING_PREFIX + name for name in names if TRAINING_PREFIX + name in self.scores)]

    def _select_pooled_metrics(self, measures: MetricSelection) -> list[str]:
        """Return the metrics that one split with uniform targets would distort, or else the first metric."""
        names = resolve_metric_names(measures, self._is_classification) if self.has_distinct_splits else []
        return [name for name in names if METRICS[name].is_pooled] or names[:1]

    def describe_columns(self, measures: MetricSelection = None) -> str:
        """Return a legend for the columns of `format_scores`."""
        titles = [f"Pooled {METRICS[name].title}" for name in self._select_pooled_metrics(measures)]
        pooled = (
            f"{' and '.join(titles)} score{'s' * (len(titles) == 1)} all their rows together. "
            if titles
            else ""
        )
        unit = "runs" if self.has_fixed_test_set else "splits"
        return (
            f"Scores are the mean ± deviation over the {unit}. {pooled}Wins counts the {unit} with the "
            f"best {self.ranking_metric_title}. Fit is the median time."
        )

    def table(self, measures: MetricSelection = None) -> pd.DataFrame:
        """Summarize each model's scores over the splits.

        Parameters
        ----------
        measures : str or list of str, optional
            As in `elmx.score_table`.

        Returns
        -------
        DataFrame
            Indexed by (output, model). Each metric's mean and `_std`; `wins`, the number of splits with the
            lowest RMSE or highest accuracy, ties included; and `seconds`, the median fit time.
        """
        by_model = self.scores.groupby(["output", "model"], sort=False)
        columns: dict[str, pd.Series] = {}
        for name in self.get_score_columns(measures):
            columns |= {name: by_model[name].mean(), f"{name}_std": by_model[name].std()}
        losses = self._compute_losses()
        best = losses.groupby(["output", "split"], sort=False).transform("min")
        wins = (losses == best).groupby(["output", "model"], sort=False).sum()
        return pd.DataFrame(columns | {"wins": wins, "seconds": by_model["seconds"].median()})

    def by_split(self, output: Any, measure: str | None = None) -> pd.DataFrame:
        """Return one metric of one output on every split.

        Parameters
        ----------
        output : str
            The output's name.
        measure : str, optional
            A column of `scores`. By default "rmse", or "accuracy" for labels.

        Returns
        -------
        DataFrame of shape (n_models, n_splits)
        """
        values = self.scores.loc[:, measure or self.ranking_metric].xs(output)
        return values.unstack("split").loc[list(self.descriptions)].set_axis(self.split_names, axis=1)

    def format_scores(self, output: Any, measures: MetricSelection = None) -> pd.DataFrame:
        """Return one output's rows of `table`, formatted as strings."""
        table, cells = self.table(measures).xs(output), {}
        pooled_names = self._select_pooled_metrics(measures)
        for name in self.get_score_columns(measures):
            metric = METRICS[name.removeprefix(TRAINING_PREFIX)]
            title = metric.title if name in METRICS else f"Training {metric.title}"
            cells[title] = list(map(metric.format_mean_and_std, table[name], table[f"{name}_std"]))
            if name in pooled_names:
                cells[f"Pooled {title}"] = list(map(metric.format_short, self.pooled[name].xs(output)))
        cells |= {"Wins": list(map(str, table["wins"])), "Fit": list(map(format_duration, table["seconds"]))}
        return pd.DataFrame(cells, table.index)

    def format_split_scores(self, output: Any) -> pd.DataFrame:
        """Return `by_split` formatted as strings, with a row for each split."""
        return self.by_split(output).T.map(METRICS[self.ranking_metric].format_short).rename_axis("split")

    def describe_ranking(self, output: Any) -> str:
        """Name the best model on `output`, and state whether its lead over the second is significant."""
        losses = self._compute_losses().xs(output).unstack("model")
        first, *rest = losses.mean().sort_values(kind="stable").index
        best = f"The best by {self.ranking_metric_title} is {first}."
        # Runs on one test set show the variation from seeds, and none of that from sampling the rows.
        if not rest or len(losses) < 2 or self.has_fixed_test_set:
            return best
        is_significant = self.is_significant_improvement(losses[rest[0]] - losses[first])
        conclusion = "is more than chance" if is_significant else "could be chance"
        return f"{best} Its lead over {rest[0]} {conclusion}."

    def is_significant_improvement(self, improvements: pd.Series) -> bool:
        """Return whether the per-split `improvements` are significantly positive at the 5 % level.

        The splits share training rows, so this is the corrected paired t-test of Nadeau and Bengio (2003).
        With k splits, var(mean) = var(improvements) · (1 / k + held-out rows / training rows).
        """
        if len(improvements) < 3:  # two equal differences would give a standard error of zero
            return False
        test_train_ratio = self.scores["rows"].mean() / self.scores["training_rows"].mean()
        standard_error = improvements.std() * np.sqrt(1 / len(improvements) + test_train_ratio)
        return bool(
            improvements.mean()
            > standard_error * stats.t.ppf(1 - _SIGNIFICANCE_LEVEL / 2, len(improvements) - 1)
        )

    def _compute_losses(self) -> pd.Series:
        return -self.scores["accuracy"] if self._is_classification else self.scores["rmse"]

    def __repr__(self) -> str:
        parts = [
            f"{name}: {self.describe_ranking(name)}\n{self.format_scores(name).to_string()}"
            for name in self.outputs
        ]
        return "\n\n".join([self.method, *parts])


def format_duration(seconds: float) -> str:
    return f"{1e3 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"
