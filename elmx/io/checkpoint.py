"""Store the partial result of each pass over a file, so that an interrupted fit can resume."""

import hashlib
import time
from pathlib import Path
from typing import Any

from elmx._version import __version__
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch
from elmx.data.column_statistics import ColumnStatistics
from elmx.data.profile import DataProfile
from elmx.io.atomic_write import FilePath
from elmx.io.serialization.archive import read_archive, write_archive
from elmx.training.local_boosting import LocalRows
from elmx.training.local_refinement import CollectedRows

SAVE_INTERVAL_SECONDS = 5.0

_RESULT_TYPES: dict[str, Any] = {
    result_type.__name__: result_type
    for result_type in (ColumnStatistics, Batch, SufficientStatistics, DataProfile, CollectedRows, LocalRows)
}
"""The results of a pass, besides lists and arrays. Only the version that wrote a checkpoint reads it."""


class Checkpoint:
    """A fit is a fixed sequence of passes, so replaying their stored results restores its state."""

    def __init__(self, path: FilePath, job_description: str, seed: int) -> None:
        """`job_description` identifies the data and the parameters. A stored seed overrides `seed`."""
        self._path, self._last_save_time, self._started_pass_count = Path(path), time.monotonic(), 0
        self._job_hash = hashlib.sha256(f"{__version__} {job_description}".encode()).hexdigest()
        self._passes: list[list[Any]] = []
        self.seed = seed
        if self._path.exists():
            _, stored = read_archive(path)
            if not isinstance(stored, dict) or stored.get("job") != self._job_hash:
                raise ValueError(
                    f"{path} is not a checkpoint of this fit: the data or the settings differ. "
                    "Delete it, or choose another path."
                )
            self.seed, self._passes = stored["seed"], _decode_result(stored["passes"])
        self.save()  # an unwritable path should fail now, not after the fit

    def begin_pass(self) -> tuple[int, Any]:
        """Start the next pass. Return the number of chunks already merged, and their result."""
        self._started_pass_count += 1
        if len(self._passes) < self._started_pass_count:
            self._passes.append([0, None])
        merged_count, value = self._passes[self._started_pass_count - 1]
        return merged_count, value

    def record(self, merged_count: int, value: Any) -> None:
        """Store the current pass's result after `merged_count` chunks, and save periodically."""
        self._passes[self._started_pass_count - 1] = [merged_count, value]
        if time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        write_archive(
            self._path, {"job": self._job_hash, "seed": self.seed, "passes": _encode_result(self._passes)}
        )
        self._last_save_time = time.monotonic()

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


def _encode_result(value: Any) -> Any:
    if type(value) in _RESULT_TYPES.values():
        return {"kind": type(value).__name__, "fields": _encode_result(list(value))}
    return [_encode_result(item) for item in value] if isinstance(value, list) else value


def _decode_result(value: Any) -> Any:
    if isinstance(value, dict):
        return _RESULT_TYPES[value["kind"]](*_decode_result(value["fields"]))
    return [_decode_result(item) for item in value] if isinstance(value, list) else value
