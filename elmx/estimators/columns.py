"""What a fitted model knows about the user's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from elmx.backends import Array, get_array_backend, to_dense
from elmx.io.serialization.schema import PROJECTION
from elmx.preprocessing import NumericEncoder, TableEncoder
from elmx.preprocessing.projection import FeatureProjection


@dataclass(frozen=True)
class ColumnInfo:
    input_names: tuple[str, ...] | None
    """The labels of the columns of X, as text, if it had any."""
    has_text_names: bool
    """Whether those labels were all text. Only then does scikit-learn count them as names."""
    target_names: tuple[str, ...] | None
    is_single_output: bool
    """Whether y was a vector, and so predictions are."""
    encoder: TableEncoder
    table_schema: dict[str, Any] | None = None
    """After a fit to a file: how to read the next one, such as its decimal mark."""
    projection: FeatureProjection | None = None
    """Of the encoder's features, if they are very many."""

    @classmethod
    def for_numeric_features(cls, feature_count: int) -> Self:
        """Return unnamed columns of finite numbers."""
        return cls(None, False, None, False, TableEncoder((NumericEncoder(None),) * feature_count))

    @property
    def input_count(self) -> int:
        return len(self.encoder.column_encoders)

    @property
    def feature_count(self) -> int:
        """The number of features that the model sees."""
        return (self.projection or self.encoder).feature_count

    @property
    def feature_names(self) -> list[str]:
        """The names of the encoded features. Unnamed inputs are x0, x1 and so on."""
        return self.encoder.get_feature_names(
            self.input_names or [f"x{index}" for index in range(self.input_count)]
        )

    @property
    def source_columns(self) -> np.ndarray:
        """The index of the input that each feature comes from."""
        return self.encoder.source_columns

    def project(self, features: Array) -> Array:
        """Return the features that the model sees, from those of the encoder."""
        return features if self.projection is None else self.projection.apply(features)

    def sum_by_input(self, values: Array) -> Array:
        """From m values for each feature that the model sees, to m for each column of X."""
        backend = get_array_backend(values)
        if self.projection is not None:
            values = values @ backend.asarray(self.projection.compute_shares())
        if self.encoder.is_identity:
            return values
        return values @ backend.asarray(self.source_columns[:, None] == np.arange(self.input_count), float)

    def get_status_layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the input that each feature of the model takes its status from, and 0 where it has none.

        A missing-value indicator is never imputed, and a projection mixes too many inputs for one to matter.
        """
        sources = self.source_columns
        has_status = np.arange(len(sources)) < len(sources) - len(self.encoder.flagged_columns)
        if self.projection is None:
            return sources, has_status.astype(float)
        padding = (0, self.projection.weights.shape[1])
        selected = self.projection.selected
        return np.pad(sources[selected], padding), np.pad(has_status[selected].astype(float), padding)

    def encode(self, table: Any) -> Array:
        """Return the features that the model sees."""
        return self.project(self.encoder.encode(table, self.input_names))

    def encode_with_status(self, table: Any) -> Array:
        """Return the features and then, unless it is all zero, the `CellStatus` of each."""
        features = self.encode(table)
        sources, has_status = self.get_status_layout()
        if (status := self.encoder.find_status(table, sources, self.input_names)) is None:
            return features
        backend = get_array_backend(features)
        with backend.scope(features):
            return backend.xp.concatenate([to_dense(features), status * backend.asarray(has_status)], axis=1)

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": None if self.input_names is None else list(self.input_names),
            "named": self.has_text_names,
            "targets": None if self.target_names is None else list(self.target_names),
            "single": self.is_single_output,
            "encoder": self.encoder.to_json(),
            "table_rules": self.table_schema,
            "projection": PROJECTION.serialize(self.projection),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        names = to_text(document["inputs"])
        encoder = TableEncoder.from_json(document["encoder"])
        if names is not None and len(names) != len(encoder.column_encoders):
            raise ValueError(
                f"it has {len(names)} inputs, but {len(encoder.column_encoders)} column encoders"
            )
        return cls(
            names,
            bool(document["named"]),
            to_text(document["targets"]),
            bool(document["single"]),
            encoder,
            document.get("table_rules"),
            PROJECTION.deserialize(document["projection"]),
        )


def to_text(labels: Sequence[Any] | None) -> tuple[str, ...] | None:
    return None if labels is None else tuple(map(str, labels))
