"""`TableModel` holds a `TableSchema` and a fitted estimator, and passes data through them in one direction:

    file → reader → schema (typed inputs) → the estimator's encoder (features) → prediction

The estimator is the only owner of the encoder. `rules_` is a view that pairs it with the schema.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags

from elmx.data.batch import Batch
from elmx.data.conversion import reorder_columns
from elmx.data.dataset import ArrayDataset
from elmx.estimators import registry
from elmx.estimators.input_validation import validate_table
from elmx.estimators.parameter_validation import (
    validate_choice,
    validate_number,
)
from elmx.estimators.persistence import serialize_estimator
from elmx.io.atomic_write import FilePath, require_writable
from elmx.io.serialization.archive import write_archive
from elmx.io.tables import Notes, TableRules, TableSchema, write_batches
from elmx.io.tables.table import ReadOptions, TableLike, convert_to_table, is_table_like
from elmx.io.tables.writing import check_output_capacity, is_typed_format
from elmx.metrics import MetricSelection, select_metrics
from elmx.preprocessing.column_names import ColumnSelection, find_columns
from elmx.table_model.estimator_columns import derive_schema, get_encoder, migrate_encoder
from elmx.table_model.prediction_columns import NoveltyCounter, PredictionColumns
from elmx.table_model.splits import SPLIT_METHODS
from elmx.table_model.training_table import TrainingTable, attach_targets
from elmx.table_model.validation import (
    StructuredSplitScores,
    TableValidator,
    ValidationResult,
    score_estimator,
)


class TableModel(BaseEstimator):
    """A model of a table as people save it: with titles, identifiers, units and codes for missing values.

    Wherever a method takes a `table`, that is a DataFrame or the path of a file of any size. Its keywords
    `**reading` are `encoding`, `sheet`, `decimal`, `header_row`, `skip_rows`, `samples`, `missing` and
    `below_limit`.

    Parameters
    ----------
    estimator : estimator or {"auto", "elm", "fwkelm", "kernel", "cv", "ensemble", "classic"}, optional
        An elmx estimator, or a kind of model; "auto" by default. A kind becomes a regressor or a
        classifier, as the target requires.
    **settings
        Parameters for the estimator, such as `n_hidden=60` or `backend="jax"`.

    Attributes
    ----------
    estimator_ : estimator
        The estimator, fitted to all the rows.
    rules_ : TableRules
        How the columns are parsed and encoded. `rules_.notes` says what was skipped or imputed.
    validation_ : named tuple or None
        The held-out `scores`, the `estimator` that got them, and samples of its `training` and `held_out`
        rows. None if `test_size` was 0 or the model was loaded from a file.
    harder_ : named tuple or None
        For a table that is visibly ordered or clustered, the `scores` of a `split` by time or by group,
        and the `reason` for them. Otherwise None.
    held_out_groups_ : Series or None
        After a fit with `groups`, the label of each row of `validation_.held_out`. Otherwise None.

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy(200)
    >>> model = elmx.TableModel("elm", n_hidden=30).fit(X.join(Y), list(Y))
    >>> model.predict(X).shape
    (200, 4)
    """

    estimator_: Any
    validation_: ValidationResult | None
    harder_: StructuredSplitScores | None
    held_out_groups_: pd.Series | None
    _schema: TableSchema
    _typed_input_estimator: Any
    """`estimator_`, or a copy with an encoder if that was fitted to encoded features. See `from_parts`."""

    def __init__(self, estimator: Any = None, **settings: Any) -> None:
        self.estimator = estimator
        self.settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self.settings

    def set_params(self, **params: Any) -> Self:
        estimator_params = {
            name: params.pop(name) for name in list(params) if name.partition("__")[0] == "estimator"
        }
        self.settings = self.settings | params
        return super().set_params(**estimator_params)

    def __sklearn_tags__(self) -> Tags:
        """A kind of model is neither a regressor nor a classifier until it is fitted."""
        estimator = getattr(self, "estimator_", self.estimator)
        tags = super().__sklearn_tags__() if isinstance(estimator, str | None) else get_tags(estimator)
        tags.input_tags = replace(
            tags.input_tags, allow_nan=True, string=True, categorical=True, sparse=False
        )
        return tags

    # Fitting

    def fit(
        self,
        table: TableLike,
        targets: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        test_size: float = 0.2,
        split: str = "random",
        seed: int = 0,
        classify: bool | None = None,
        ignore: ColumnSelection = (),
        categorical: ColumnSelection = (),
        keep: ColumnSelection = (),
        **reading: Unpack[ReadOptions],
    ) -> Self:
        """Score a fit on held-out rows, then fit again to all the rows.

        Parameters
        ----------
        table : DataFrame of shape (n_rows, n_columns), str or path-like
            The training rows.
        targets : str, int, sequence of them, or array-like of shape (n_rows,) or (n_rows, n_targets)
            The columns to predict, by name or by position from 1. With a DataFrame, also their values.
        sample_weight : str, int or array-like of shape (n_rows,), optional
            A column, or a weight for each row. The scores are not weighted.
        groups : str, int or array-like of shape (n_rows,), optional
            A column, or a label for each row. The rows of a group are always held out together.
        test_size : float, default=0.2
            The fraction of the rows to hold out. 0 skips the validation.
        split : {"random", "time"}, default="random"
            "time" holds out the latest rows.
        seed : int, default=0
            Seeds the split, and the estimator unless that has a `random_state`.
        classify : bool, optional
            Whether the target holds class labels. By default it does if it is text.
        ignore : str, int or sequence of them, default=()
            Columns to exclude.
        categorical : str, int or sequence of them, default=()
            Columns to treat as categories even if they look like numbers or identifiers.
        keep : str, int or sequence of them, default=()
            Columns to use as inputs even if they look like identifiers or row numbers.
        **reading
            How to read the table.

        Returns
        -------
        self : TableModel

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration", test_size=0.25)
        >>> model.validation_.scores["rows"].item()
        25
        """
        validate_number("test_size", test_size, allow_zero=True, maximum=1)
        validate_choice("split", split, SPLIT_METHODS)
        kind_or_estimator = "auto" if self.estimator is None else self.estimator
        if isinstance(kind_or_estimator, str):
            validate_choice("estimator", kind_or_estimator, registry.MODEL_KINDS)
        elif classify is None:
            classify = is_classifier(kind_or_estimator) or None
        training_table = TrainingTable(
            *attach_targets(convert_to_table(table, **reading), targets),
            classify=classify,
            ignore=ignore,
            categorical=categorical,
            keep=keep,
            groups=groups,
            sample_weight=sample_weight,
        )
        schema = training_table.schema

        unfitted_estimator = self._create_estimator(kind_or_estimator, schema, seed)
        validator = TableValidator(unfitted_estimator, training_table, test_size, split, seed)
        validation = validator.validate() if test_size else None
        structured_scores = validator.score_structured_split() if test_size else None
        estimator = validator.fit_all_rows()
        if validation and schema.classes is None and not estimator.has_intervals_:
            estimator._copy_intervals(copy.copy(validation.estimator).calibrate(*validation.held_out))

        rules = TableRules.from_schema(schema, get_encoder(estimator))
        encoding_notes = rules.describe_encoding(training_table.iterate_batches())
        self._schema = schema.add_notes([*training_table.notes, *encoding_notes])
        self.estimator_ = self._typed_input_estimator = estimator
        self.validation_, self.harder_ = validation, structured_scores
        self.held_out_groups_ = None if validation is None else validator.get_held_out_groups(validation)
        return self

    def _create_estimator(self, kind_or_estimator: Any, schema: TableSchema, seed: int) -> Any:
        is_classification = schema.classes is not None
        if isinstance(kind_or_estimator, str):
            estimator = registry.create_estimator(kind_or_estimator, is_classification, schema.row_count)
        else:
            estimator = clone(kind_or_estimator)
        if is_classifier(estimator) != is_classification:
            kinds = ", ".join(name for name, kind in registry.MODEL_KINDS.items() if kind.classifier_name)
            target_type = "labels" if is_classification else "numbers"
            raise ValueError(
                f"The target {schema.targets[0]!r} is read as {target_type}, "
                f"which {type(estimator).__name__} cannot predict. These kinds take either: {kinds}."
            )
        estimator = registry.apply_settings(estimator, self.settings)
        return estimator.set_params(random_state=seed) if estimator.random_state is None else estimator

    # Fitted attributes

    @property
    def rules_(self) -> TableRules:
        """How the columns are parsed and encoded: the table's schema, with the estimator's encoder."""
        encoder = get_encoder(self._get_fitted_estimator())
        return TableRules.from_schema(self._schema, encoder)

    @property
    def classes_(self) -> np.ndarray:
        """A classifier's labels, shape (n_classes,), in the order of the columns of `predict_proba`."""
        return self._get_fitted_estimator().classes_

    def _get_fitted_estimator(self) -> Any:
        """Return the estimator that takes typed inputs."""
        if not hasattr(self, "estimator_"):
            raise NotFittedError("This TableModel is not fitted yet. Call fit first.")
        return self._typed_input_estimator

    # Prediction

    def predict(
        self, table: Any, *, notes: Notes | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Predict the targets of each row.

        Parameters
        ----------
        table : DataFrame, str, path-like or ndarray of shape (n_rows, n_features)
            Columns are matched by name. An array holds encoded features, in the order of
            `rules_.feature_names`.
        notes : Notes, optional
            Receives a note on the skipped rows and the imputed cells.
        **reading
            How to read the table.

        Returns
        -------
        predictions : ndarray of shape (n_rows,) for one target, or (n_rows, n_targets)

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> model.predict(X.iloc[:3, ::-1]).shape
        (3,)
        """
        return self._map_batches(self._get_fitted_estimator().predict, table, notes, reading)

    def predict_proba(
        self, table: Any, *, notes: Notes | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        table : DataFrame, str, path-like or ndarray of shape (n_rows, n_features)
            As for `predict`.
        notes : Notes, optional
            Receives a note on the skipped rows and the imputed cells.
        **reading
            How to read the table.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.assign(high=Y["concentration"] > 8), "high")
        >>> model.predict_proba(X[:3]).shape
        (3, 2)
        """
        if not is_classifier(estimator := self._get_fitted_estimator()):
            raise ValueError(
                f"This model predicts numbers for {list(self._schema.targets)}, which have no probabilities. "
                "Fit it with classify=True."
            )
        return self._map_batches(estimator.predict_proba, table, notes, reading)

    def predict_interval(
        self, table: Any, coverage: float = 0.9, *, notes: Notes | None = None, **reading: Unpack[ReadOptions]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict bounds that contain each target with probability `coverage`.

        Parameters
        ----------
        table : DataFrame, str, path-like or ndarray of shape (n_rows, n_features)
            As for `predict`.
        coverage : float, default=0.9
            The probability that an interval contains its target.
        notes : Notes, optional
            Receives a note on the skipped rows and the imputed cells.
        **reading
            How to read the table.

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,) for one target, or (n_rows, n_targets)

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> lower, upper = model.predict_interval(X[:3], coverage=0.8)
        >>> (lower < upper).tolist()
        [True, True, True]
        """
        self._check_has_intervals()
        estimator = self._get_fitted_estimator()
        bounds = self._map_batches(
            lambda X: np.stack(estimator.predict_interval(X, coverage), 1), table, notes, reading
        )
        return bounds[:, 0], bounds[:, 1]

    def novelty(
        self, table: Any, *, notes: Notes | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Measure how far each row is from the training rows.

        Parameters
        ----------
        table : DataFrame, str, path-like or ndarray of shape (n_rows, n_features)
            As for `predict`.
        notes : Notes, optional
            Receives a note on the skipped rows and the imputed cells.
        **reading
            How to read the table.

        Returns
        -------
        novelty : ndarray of shape (n_rows,)
            Above 1 means unlike the training rows.

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> (model.novelty(X[:1].assign(depth=100.0)) > 1).tolist()
        [True]
        """
        return self._map_batches(self._get_fitted_estimator().novelty, table, notes, reading)

    def write_predictions(
        self,
        table: TableLike,
        out: FilePath,
        *,
        interval: float | None = None,
        novelty: bool = False,
        notes: Notes | None = None,
        outside: NoveltyCounter | None = None,
        **reading: Unpack[ReadOptions],
    ) -> int:
        """Stream the table's rows to a file, with the predictions appended.

        The last columns are `<target>_predicted`. Before them come a classifier's probabilities or the
        interval bounds, and then the novelty.

        Parameters
        ----------
        table : DataFrame, str or path-like
            Columns are matched by name.
        out : str or path-like
            A .csv, .tsv, .xlsx or .parquet file to write.
        interval : float, optional
            A coverage such as 0.9, to add `<target>_lower` and `<target>_upper`.
        novelty : bool, default=False
            Whether to add the column `novelty`.
        notes : Notes, optional
            Receives a note on the skipped rows, the imputed cells, and the rows unlike the training rows.
        outside : NoveltyCounter, optional
            Counts the rows that are unlike the training rows.
        **reading
            How to read the table.

        Returns
        -------
        row_count : int
            The number of rows written.

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.write_predictions(X, f"{directory}/predictions.csv", interval=0.9)
        100
        """
        estimator, rules = self._get_fitted_estimator(), self.rules_
        notes, counter = Notes() if notes is None else notes, NoveltyCounter() if outside is None else outside
        if interval is not None:
            self._check_has_intervals()
        table = rules.configure_table(convert_to_table(table, **reading), with_targets=is_typed_format(out))
        require_writable(out, *filter(None, [table.path]))
        table = check_output_capacity(out, table)
        columns = PredictionColumns(estimator, self._schema, interval, novelty, counter)
        write_batches(
            out, (columns.append_to(frame, X) for frame, X in rules.iterate_input_batches(table, notes))
        )
        if counter.novel_row_count:
            notes.add(str(counter))
        return counter.total_row_count

    def _map_batches(
        self, function: Callable[[Any], Any], table: Any, notes: Notes | None, reading: ReadOptions
    ) -> Any:
        """Apply `function` to each batch of typed inputs, or to an array of features, and concatenate."""
        if not is_table_like(table):
            convert_to_table(pd.DataFrame(), **reading)  # raises for an unknown keyword
            return function(ArrayDataset(Batch(validate_table(table))))
        rules = self.rules_
        table = rules.configure_table(convert_to_table(table, **reading)).disable_caching()
        return np.concatenate([function(X) for _, X in rules.iterate_input_batches(table, notes)])

    def _check_has_intervals(self) -> None:
        if is_classifier(self._get_fitted_estimator()):
            raise ValueError(
                f"This model predicts labels for {self._schema.targets[0]!r}, which have no intervals."
            )
        if not self.estimator_.has_intervals_:
            raise ValueError(
                "This model has no held-out errors to size intervals by. "
                "Fit it again with a --test-size (test_size in Python) above 0."
            )

    # Scoring

    def evaluate(
        self,
        table: TableLike,
        *,
        measures: MetricSelection = None,
        interval: float | None = None,
        notes: Notes | None = None,
        **reading: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Score the predictions for a table that holds the targets.

        Parameters
        ----------
        table : DataFrame, str or path-like
            Columns are matched by name. Rows that lack a target are skipped.
        measures : str or sequence of str, optional
            The metrics, as for `elmx.score_table`.
        interval : float, optional
            A coverage such as 0.9, to score the bounds of `predict_interval`. It adds the columns
            "coverage", the fraction of the targets within their bounds, and "mean_width".
        notes : Notes, optional
            Receives a note on the skipped rows and the imputed cells.
        **reading
            How to read the table.

        Returns
        -------
        scores : DataFrame of shape (n_targets, n_columns)
            The last column, "rows", is the number of rows scored.

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> list(model.evaluate(X.join(Y)))
        ['r2', 'rmse', 'mae', 'rows']
        """
        estimator, rules = self._get_fitted_estimator(), self.rules_
        if interval is not None:
            validate_number("interval", interval, maximum=1)
            self._check_has_intervals()
        table = rules.configure_table(convert_to_table(table, **reading), with_targets=True).disable_caching()
        return select_metrics(
            score_estimator(estimator, rules, rules.iterate_training_batches(table, notes), interval),
            measures,
        )

    def score(
        self, table: Any, y: Any = None, sample_weight: Any = None, **reading: Unpack[ReadOptions]
    ) -> float:
        """Compute the mean R² of a regressor, or the accuracy of a classifier.

        Parameters
        ----------
        table : DataFrame, str, path-like or ndarray of shape (n_rows, n_features)
            As for `predict`.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or str, optional
            The true targets. If it is None or the name of a target, the table's own targets are used.
        sample_weight : array-like of shape (n_rows,), optional
            A weight for each row. It needs `y` as values.
        **reading
            How to read the table.

        Returns
        -------
        score : float

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> model.score(X, Y) > 0.8
        True
        """
        if y is None or isinstance(y, str):
            if sample_weight is not None:
                raise ValueError(f"sample_weight needs the values y as well; got y={y!r}.")
            if y is not None:
                find_columns([y], self.rules_.targets)  # raises if y is not a target
            scores = self.evaluate(table, **reading)
            if "accuracy" in scores:
                return float(scores["accuracy"].item())
            # As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
            return float(scores["r2"].fillna((scores["rmse"] == 0).astype(float)).mean())
        from sklearn.metrics import accuracy_score, r2_score  # slow to import, and `fit` does not need it

        predicted = self.predict(table, **reading)
        compute_score = accuracy_score if is_classifier(self.estimator_) else r2_score
        return float(
            compute_score(reorder_columns(y, self._schema.targets), predicted, sample_weight=sample_weight)
        )

    # Saving and loading

    def save(self, path: FilePath) -> None:
        """Write the estimator and the rules to one file, which `elmx.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel("elm", n_hidden=20).fit(X.join(Y), "concentration")
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/model.elmx")
        ...     elmx.load(f"{directory}/model.elmx").rules_.targets
        ('concentration',)
        """
        estimator = self._get_fitted_estimator()
        # Deferred statistics stay unformed.
        document = serialize_estimator(estimator, estimator._get_solved_model())
        write_archive(path, {"kind": "TableModel", "estimator": document, "rules": self.rules_.to_json()})

    @classmethod
    def from_parts(cls, estimator: Any, rules: Mapping[str, Any]) -> Self:
        """Join a fitted estimator and stored rules.

        Parameters
        ----------
        estimator : estimator
            An elmx estimator that was fitted to the rules' inputs or, as in file format 1, to their features.
        rules : mapping
            The result of `TableRules.to_json`.

        Returns
        -------
        model : TableModel

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> from elmx.io.tables import learn_rules
        >>> rules = learn_rules(X.join(Y), "concentration")
        >>> estimator = elmx.ELMRegressor(20, random_state=0).fit(*rules.encode_training(X.join(Y)))
        >>> elmx.TableModel.from_parts(estimator, rules.to_json()).predict(X).shape
        (100, 1)
        """
        table_rules = TableRules.from_json(rules)
        return cls._assemble(estimator, migrate_encoder(estimator, table_rules), table_rules.schema)

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Wrap an estimator that was fitted to named columns.

        The rules only match columns by name. They know no units and no codes for missing values.

        Parameters
        ----------
        estimator : estimator
            An elmx estimator whose X and y both had column names.

        Returns
        -------
        model : TableModel

        Examples
        --------
        >>> import elmx
        >>> X, Y = elmx.datasets.river_sediment(100)
        >>> model = elmx.TableModel.from_estimator(elmx.ELMRegressor(20, random_state=0).fit(X, Y))
        >>> model.rules_.targets
        ('concentration',)
        """
        return cls._assemble(estimator, estimator, derive_schema(estimator))

    @classmethod
    def _assemble(cls, estimator: Any, typed_input_estimator: Any, schema: TableSchema) -> Self:
        model = cls(estimator)
        model.estimator_, model._typed_input_estimator, model._schema = (
            estimator,
            typed_input_estimator,
            schema,
        )
        model.validation_ = model.harder_ = model.held_out_groups_ = None
        return model
