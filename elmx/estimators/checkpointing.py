"""Let a fit from disk keep its progress in a checkpoint, and resume from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np

from elmx.backends import to_host
from elmx.data.dataset import Dataset
from elmx.estimators.inputs import is_path
from elmx.io.atomic_write import FilePath, require_writable
from elmx.io.checkpoint import Checkpoint
from elmx.io.chunked_dataset import ChunkedDataset


@contextmanager
def use_checkpoint(
    path: FilePath | None, X: Any, dataset: Dataset, estimator: Any, seed: int, groups: Any = None
) -> Iterator[int]:
    """Record each pass over `dataset` in the block, and yield the seed to fit with: the stored one, if any.

    The checkpoint is kept if the block fails, and deleted if it succeeds.
    """
    if path is None or not isinstance(dataset, ChunkedDataset):
        if path is not None and not is_path(X):  # a small file is read whole, and needs none
            raise ValueError(
                f"checkpoint applies only to files, memory maps and HDF5 datasets; X is a {type(X).__name__}."
            )
        yield seed
        return
    require_writable(path, *([X] if is_path(X) else []))
    job_hash = joblib.hash(
        (_describe_settings(estimator), _describe_settings(groups), dataset.compute_fingerprint())
    )
    checkpoint = dataset.checkpoint = Checkpoint(path, job_hash, seed)
    try:
        yield checkpoint.seed
    except (KeyboardInterrupt, SystemExit):
        checkpoint.save()
        raise
    finally:
        dataset.checkpoint = None
    checkpoint.delete()


def _describe_settings(value: Any) -> Any:
    """Return all that decides the model: whole arrays, but not the backend or the state of a generator."""
    if hasattr(value, "get_params"):
        parameters = value.get_params(deep=False) | {"backend": None}
        return type(value).__name__, {name: _describe_settings(each) for name, each in parameters.items()}
    if isinstance(value, list | tuple):
        return [_describe_settings(item) for item in value]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    return to_host(value) if hasattr(value, "shape") else value
