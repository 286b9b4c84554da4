"""The columns that `TableModel.write_predictions` appends to a table, and its count of novel rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from elmx.io.tables import TableSchema


@dataclass
class NoveltyCounter:
    """Counts the rows with a novelty above 1, by the input that contributes most to it."""

    counts_by_input: Counter[str] = field(default_factory=Counter)
    total_row_count: int = 0

    @property
    def novel_row_count(self) -> int:
        return self.counts_by_input.total()

    @property
    def top_input(self) -> str | None:
        """The input that is the largest contributor in the most rows."""
        return self.counts_by_input.most_common(1)[0][0] if self.counts_by_input else None

    def __str__(self) -> str:
        return (
            f"{self.novel_row_count:,} of the {self.total_row_count:,} rows "
            f"{'is' if self.novel_row_count == 1 else 'are'} outside the training rows, where predictions "
            f"are less sure. The input most to blame is {self.top_input!r}."
        )


@dataclass
class PredictionColumns:
    """Appends interval bounds or probabilities, then the novelty if requested, and last the predictions."""

    estimator: Any
    schema: TableSchema
    coverage: float | None
    include_novelty: bool
    novelty_counter: NoveltyCounter

    def append_to(self, frame: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
        """Return the batch `frame`, followed by the columns that are computed from its typed inputs X."""
        blocks = []
        if self.coverage is not None:
            lower, upper = self.estimator.predict_interval(X, self.coverage)
            blocks += [self._label_by_target(lower, "lower"), self._label_by_target(upper, "upper")]
        if self.schema.classes is not None:
            names = [f"{self.schema.targets[0]}_probability_{label}" for label in self.estimator.classes_]
            blocks.append(pd.DataFrame(self.estimator.predict_proba(X), columns=names))
        if self.include_novelty or self.estimator.has_guard_:
            novelty = self._compute_and_count_novelty(X)
            if self.include_novelty:
                blocks.append(pd.DataFrame({"novelty": novelty}))
        self.novelty_counter.total_row_count += len(X)
        blocks.append(self._label_by_target(self.estimator.predict(X), "predicted"))
        output = pd.concat([frame.reset_index(drop=True), *blocks], axis="columns")
        output.attrs = frame.attrs
        return output

    def _label_by_target(self, values: np.ndarray, suffix: str) -> pd.DataFrame:
        return pd.DataFrame(values, columns=[f"{name}_{suffix}" for name in self.schema.targets])

    def _compute_and_count_novelty(self, X: pd.DataFrame) -> np.ndarray:
        novelty = self.estimator.novelty(X)
        if (is_novel := novelty > 1).any():
            input_indices = self.estimator.novelty_by_input(X[is_novel]).argmax(axis=1)
            self.novelty_counter.counts_by_input.update(X.columns[input_indices].value_counts().to_dict())
        return novelty
