"""Decide which training data a model sees through a `FeatureProjection`, and apply that."""

from dataclasses import replace

import numpy as np

from elmx.backends import gather_rows
from elmx.data.batch import Batch, require_bounded, require_finite
from elmx.data.dataset import ArrayDataset, ColumnNames, Dataset
from elmx.data.folds import FOLD_COUNT, FoldAssigner
from elmx.data.seeding import RandomStream, create_rng
from elmx.estimators.columns import ColumnInfo
from elmx.initialization import supervised_layer
from elmx.preprocessing.projection import fit_projection

_MAX_DENSE_VALUES = 2**27  # the ridge fit holds a few float64 copies, and reads them about a hundred times


def project_wide_inputs(
    dataset: Dataset, columns: ColumnInfo, fold_assigner: FoldAssigner | None, seed: int
) -> tuple[Dataset, ColumnInfo]:
    """Project numeric rows in memory if they have more features than a layer has skip connections."""
    batch = dataset.batch
    if (
        batch is None
        or not columns.encoder.is_all_numeric
        or dataset.feature_count <= supervised_layer.SIZE_CONFIG.max_skip_connections
        or dataset.row_count < FOLD_COUNT
        or not (hasattr(batch.X, "tocsr") or batch.X.size <= _MAX_DENSE_VALUES)
    ):
        return dataset, columns
    rows = _download_rows(batch)
    require_finite(rows.Y, "y", dataset.names.targets)
    require_bounded(rows.X.data if hasattr(rows.X, "tocsr") else rows.X, rows.Y)
    if fold_assigner is None:
        folds = create_rng(seed, RandomStream.FOLDS).permutation(rows.row_count) % FOLD_COUNT
    else:
        folds = fold_assigner(batch, np.arange(rows.row_count))
    projection, features = fit_projection(rows._replace(folds=folds), seed)
    projected = ArrayDataset(
        Batch(features, rows.Y, None if batch.weights is None else rows.weights),
        ColumnNames(None, dataset.names.targets),
    )
    return projected, replace(columns, projection=projection)


def _download_rows(batch: Batch) -> Batch:
    """Return the rows on the host, with weights. A sparse X becomes a SciPy array."""
    from scipy import sparse

    X = batch.X
    X = sparse.csr_array(X if sparse.issparse(X) else X.get()) if hasattr(X, "tocsr") else gather_rows(X)
    return batch._replace(X=batch.Y).to_host().fill_weights()._replace(X=X)
