import json

import numpy as np
import pytest

from elmx.backends import get_host_backend
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.inputs import encode_training_data, open_inputs, open_training_data


class FittedEncoding:
    """The encoding of a training table, after a round trip through its saved form."""

    def __init__(self, X, y=None, weights=None, is_classification=False, groups=None):
        y = np.arange(np.shape(X)[0], dtype=float) if y is None else y
        raw = open_training_data(X, y, weights, is_classification)
        dataset, columns, _ = encode_training_data(get_host_backend(), raw, groups)
        self.training_features = dataset.batch.X
        self.columns = ColumnInfo.from_json(json.loads(json.dumps(columns.to_json(), allow_nan=False)))
        self.feature_names = self.columns.feature_names
        self.column_encoders = self.columns.encoder.column_encoders

    def __call__(self, X):
        return open_inputs(X, self.columns).batch.X


@pytest.fixture(scope="session")
def fit_encoding():
    return FittedEncoding
