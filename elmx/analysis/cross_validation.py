"""Cross-validate several models on the same splits of one table."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.validation import has_fit_parameter

from elmx.analysis.candidates import resolve_candidates
from elmx.analysis.comparison import TRAINING_PREFIX, Comparison
from elmx.analysis.frames import resolve_input_names, to_input_frame, to_target_frame
from elmx.analysis.split_planning import plan_fixed_test_set, plan_splits, plan_splitter
from elmx.data.conversion import get_column_names, to_label_array
from elmx.estimators.input_validation import require_column_count
from elmx.estimators.parameter_validation import (
    resolve_seed,
    validate_choice,
    validate_count,
    validate_flag,
    validate_pair,
)
from elmx.io.progress import show_progress
from elmx.metrics import MetricSelection, predict_for_scoring, resolve_metric_names, score_batches
from elmx.table_model.splits import SPLIT_METHODS, NamedSplit

type _ScoredRows = tuple[np.ndarray, np.ndarray]
"""The targets of some rows, and their predictions or class probabilities."""


def compare(
    X: Any,
    y: Any,
    models: Sequence[str] | Mapping[str, Any] | None = None,
    *,
    groups: Any = None,
    split: str = "random",
    runs: int = 10,
    test_size: float | None = None,
    cv: Any = None,
    test: tuple[Any, Any] | None = None,
    training_scores: bool = False,
    classify: bool | None = None,
    seed: int = 0,
) -> Comparison:
    """Score several models on the same repeated splits, each with a new seed.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_inputs)
        A DataFrame may hold text, dates and missing values.
    y : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets, or one column of labels.
    models : list of str or dict, optional
        Some of "classic", "elm", "fwkelm", "auto", "bp", "linear" and "mean", which are the default, and
        "kernel", "cv" and "ensemble". A dict maps custom names to any of those, or to any scikit-learn
        estimator.
    groups : array of shape (n_rows,), optional
        A label for each row, such as its year or site. A group is held out whole and, if there are no more
        groups than `runs`, each in turn.
    split : {"random", "time"}, default="random"
        "time" is for rows in time order: the last rows or groups are divided into blocks, and each block is
        predicted from all that precede it.
    runs : int, default=10
        The maximum number of splits.
    test_size : float, optional
        The fraction of rows that a random split holds out, by default 0.3. For "time", the fraction that
        the blocks cover together, by default 0.5.
    cv : splitter, int or iterable of (training, validation) indices, optional
        As in scikit-learn. It replaces `split`, `runs` and `test_size`, and receives `groups`.
    test : tuple of (X, y), optional
        A fixed test set. Each of the `runs` then fits all of X, with a new seed.
    training_scores : bool, default=False
        Whether to score each split's training rows too, as the columns "training_rmse" and so on.
    classify : bool, optional
        Whether y holds labels. By default it does if it is not numeric, or a model is a classifier.
    seed : int, default=0
        Seeds the splits and the models.

    Returns
    -------
    Comparison
        Every model's scores and predictions on every split.

    Examples
    --------
    >>> import elmx
    >>> result = elmx.compare(*elmx.datasets.river_sediment(), ["linear", "mean"], runs=3)
    >>> result.table()["wins"].tolist()
    [3, 0]
    """
    frame = to_input_frame(X)
    is_classification = (
        _infer_classification(y, models) if classify is None else validate_flag("classify", classify)
    )
    targets = to_target_frame(y, len(frame), is_classification)
    candidates = resolve_candidates(models, len(frame), is_classification)
    if isinstance(groups, str):
        raise ValueError(
            f'groups must have a label for each row; got {groups!r}. For time order, pass split="time".'
        )
    groups = None if groups is None else np.asarray(groups)
    _validate_split_options(cv, test, split, test_size)
    if groups is not None and groups.shape != (len(frame),):
        raise ValueError(f"groups needs one label for each of {len(frame):,} rows; got shape {groups.shape}.")
    runs, seed = validate_count("runs", runs), resolve_seed(seed)
    training_scores, first_test_row = validate_flag("training_scores", training_scores), 0
    if test is not None:
        first_test_row = len(frame)
        frame, targets = _append_test_rows(frame, targets, test, is_classification, get_column_names(X))
        splits, method = plan_fixed_test_set(first_test_row, len(frame) - first_test_row, runs)
    elif cv is not None:
        splits, method = plan_splitter(cv, frame, targets, is_classification, groups)
    else:
        splits, method = plan_splits(
            frame,
            targets,
            is_classification,
            groups=groups,
            split=split,
            runs=runs,
            test_size=test_size,
            seed=seed,
        )

    is_time_ordered = split == "time" or isinstance(cv, TimeSeriesSplit)
    evaluator = _SplitEvaluator(
        frame if get_column_names(X) else frame.to_numpy(),
        targets,
        is_classification,
        groups,
        is_time_ordered,
    )
    scores, predictions, pooled = {}, {}, {}
    with show_progress("Comparing") as report_progress:
        for index, (name, candidate) in enumerate(candidates.items()):
            held_out = []
            for split_index, named_split in enumerate(splits):
                scores[name, split_index], pair = evaluator.evaluate_model(
                    name, candidate.model, named_split, seed + split_index, training_scores
                )
                held_out.append(pair)
                rows = named_split.validation_indices - first_test_row
                predictions[name, split_index] = evaluator.tabulate_predictions(pair, rows)
                report_progress((index * len(splits) + split_index + 1) / (len(candidates) * len(splits)))
            pooled[name] = evaluator.score_predictions(held_out)
    return Comparison(
        _sort_by_output(pd.concat(scores, names=["model", "split"])),
        _sort_by_output(pd.concat(pooled, names=["model"])),
        _sort_by_output(pd.concat(predictions, names=["model", "split"])),
        method,
        {name: candidate.description for name, candidate in candidates.items()},
        [named_split.name for named_split in splits],
        has_random_rows=split == "random" and all(option is None for option in (groups, cv, test)),
        has_fixed_test_set=test is not None,
    )


def repeated_scores(
    model: Any,
    X: Any,
    y: Any,
    runs: int = 10,
    test_size: float | None = None,
    seed: int = 0,
    *,
    groups: Any = None,
    split: str = "random",
    cv: Any = None,
    test: tuple[Any, Any] | None = None,
    measures: MetricSelection = None,
    training_scores: bool = False,
    return_predictions: bool = False,
) -> Any:
    """Compute the mean and standard deviation of one model's scores over the splits of `elmx.compare`.

    Parameters
    ----------
    model : estimator
        Any scikit-learn regressor or classifier. It is cloned for each split.
    X : DataFrame or array of shape (n_rows, n_inputs)
        A DataFrame may hold text, dates and missing values.
    y : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        The targets, or one column of labels.
    runs : int, default=10
        The maximum number of splits.
    test_size : float, optional
        The fraction of rows that a random split holds out, by default 0.3. For "time", the fraction that
        the blocks cover together, by default 0.5.
    seed : int, default=0
        Seeds the splits and the model.
    groups : array of shape (n_rows,), optional
        A label for each row, such as its year or site. A group is held out whole and, if there are no more
        groups than `runs`, each in turn.
    split : {"random", "time"}, default="random"
        "time" is for rows in time order: the last rows or groups are divided into blocks, and each block is
        predicted from all that precede it.
    cv : splitter, int or iterable of (training, validation) indices, optional
        As in scikit-learn. It replaces `split`, `runs` and `test_size`, and receives `groups`.
    test : tuple of (X, y), optional
        A fixed test set. Each of the `runs` then fits all of X, with a new seed.
    measures : str or list of str, optional
        As in `elmx.score_table`.
    training_scores : bool, default=False
        Whether to add each measure on the training rows, as "training_rmse" and so on.
    return_predictions : bool, default=False
        Whether to return the predictions too.

    Returns
    -------
    scores : DataFrame of shape (n_outputs, 2 * n_measures)
        The columns are (measure, "mean") and (measure, "std").
    predictions : DataFrame
        With `return_predictions`: "actual" and "predicted", indexed by (output, split, row).

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> elmx.repeated_scores(elmx.ELMRegressor(10), X, y, runs=2, measures=["r2"]).columns.tolist()
    [('r2', 'mean'), ('r2', 'std')]
    """
    names = resolve_metric_names(measures, is_classifier(model))
    models = {type(model).__name__: model}
    result = compare(
        X,
        y,
        models,
        groups=groups,
        split=split,
        runs=runs,
        test_size=test_size,
        cv=cv,
        test=test,
        training_scores=training_scores,
        seed=seed,
    )
    scores = result.scores[result.get_score_columns(names)].groupby("output", sort=False).agg(["mean", "std"])
    return (scores, result.predictions.droplevel("model")) if return_predictions else scores


class _SplitEvaluator:
    """Fits and scores models on splits of one table."""

    def __init__(
        self, X: Any, targets: pd.DataFrame, is_classification: bool, groups: Any, is_time_ordered: bool
    ) -> None:
        self._X, self._groups, self._is_time_ordered = X, groups, is_time_ordered
        self._names, self._Y = list(targets), targets.to_numpy()
        self._classes = np.unique(self._Y) if is_classification else None

    def evaluate_model(
        self, name: str, model: Any, named_split: NamedSplit, seed: int, training_scores: bool
    ) -> tuple[pd.DataFrame, _ScoredRows]:
        """Fit a clone of `model`. Return its scores, and the validation rows' targets and predictions."""
        seed_parameters = [key for key in model.get_params() if key.endswith("random_state")]
        model = clone(model).set_params(**dict.fromkeys(seed_parameters, seed))
        X, Y = self._X.take(named_split.training_indices, axis=0), self._Y[named_split.training_indices]
        keywords = (
            {"groups": self._get_inner_groups(named_split)} if has_fit_parameter(model, "groups") else {}
        )
        try:
            start_time = time.perf_counter()
            model.fit(X, Y[:, 0] if Y.shape[1] == 1 else Y, **keywords)
            seconds = time.perf_counter() - start_time
            held_out = self._predict_rows(model, named_split.validation_indices)
        except ValueError as error:
            raise ValueError(
                f"The model {name!r} failed on the split {named_split.name!r}: {error}"
            ) from error
        scores = self.score_predictions([held_out]).assign(training_rows=len(Y), seconds=seconds)
        if training_scores:
            training = self.score_predictions([self._predict_rows(model, named_split.training_indices)])
            scores = scores.join(training.drop(columns="rows").add_prefix(TRAINING_PREFIX))
        return scores, held_out

    def _predict_rows(self, model: Any, indices: np.ndarray) -> _ScoredRows:
        predicted = predict_for_scoring(model, self._X.take(indices, axis=0))
        if self._classes is not None:  # the training rows may lack a rare class
            probabilities = pd.DataFrame(predicted, columns=model.classes_)
            predicted = probabilities.reindex(columns=self._classes, fill_value=0.0).to_numpy()
        return self._Y[indices], predicted

    def tabulate_predictions(self, pair: _ScoredRows, rows: np.ndarray) -> pd.DataFrame:
        """Return a part of `Comparison.predictions`, indexed by (row, output)."""
        actual, predicted = pair
        columns = {"actual": actual.ravel(), "predicted": predicted.ravel()}
        if self._classes is not None:
            columns["predicted"] = self._classes[predicted.argmax(axis=1)]
            columns |= {
                f"probability_{label}": column
                for label, column in zip(self._classes, predicted.T, strict=True)
            }
        return pd.DataFrame(columns, pd.MultiIndex.from_product([rows, self._names], names=["row", "output"]))

    def score_predictions(self, pairs: list[_ScoredRows]) -> pd.DataFrame:
        return score_batches(pairs, self._names, self._classes)

    def _get_inner_groups(self, named_split: NamedSplit) -> Any:
        """Return the `groups` that make a model's internal validation match the outer split."""
        if self._is_time_ordered:
            return "time"
        if self._groups is None or len(pd.unique(self._groups[named_split.training_indices])) < 2:
            return None
        return self._groups[named_split.training_indices]


def _validate_split_options(cv: Any, test: Any, split: str, test_size: float | None) -> None:
    validate_choice("split", split, SPLIT_METHODS)
    options = {"cv": cv, "test": test, "test_size": test_size}
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise ValueError(f"Only one of cv, test and test_size may be given; got {' and '.join(given)}.")
    if cv is not None and split != "random":
        raise ValueError(
            f"cv replaces split; got both, with split={split!r}. Use cv=TimeSeriesSplit() alone."
        )


def _append_test_rows(
    X: pd.DataFrame, targets: pd.DataFrame, test: Any, is_classification: bool, input_names: list[Any] | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows followed by the test rows. Columns are matched by name if both have names."""
    X_test, y_test = validate_pair("test", test)
    try:
        inputs = to_input_frame(X_test)
        if inputs.empty:
            raise ValueError(f"X must have at least one row; got shape {inputs.shape}.")
        test_targets = to_target_frame(y_test, len(inputs), is_classification, list(targets))
        if input_names and get_column_names(X_test):
            inputs = inputs[resolve_input_names(inputs, input_names)]
        require_column_count("X", inputs.shape[1], X.shape[1])
        require_column_count("y", test_targets.shape[1], targets.shape[1])
    except ValueError as error:
        raise ValueError(f"test: {error}") from error
    return (
        pd.concat([X, inputs.set_axis(X.columns, axis="columns")]),
        pd.concat([targets, test_targets.set_axis(targets.columns, axis="columns")]),
    )


def _infer_classification(y: Any, models: Any) -> bool:
    estimators = (
        [model for model in models.values() if not isinstance(model, str)]
        if isinstance(models, Mapping)
        else []
    )
    if estimators:
        return is_classifier(estimators[0])
    values = pd.Series(to_label_array(y).ravel()).infer_objects()
    return values.dtype.kind not in "fiu" or getattr(y, "dtype", None) == "category"


def _sort_by_output(table: pd.DataFrame) -> pd.DataFrame:
    """Move the index's last level, the output, to the front, and bring each output's rows together."""
    order = np.argsort(pd.factorize(table.index.get_level_values("output"))[0], kind="stable")
    return table.iloc[order].reorder_levels(["output", *table.index.names[:-1]])
