"""A Parquet file or directory as an ordered list of row groups with one schema."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset

# Where pandas and Dask store an index that has no name.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_INTEGER_KEY = re.compile(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__")


class ParquetTable:
    def __init__(self, path: Path) -> None:
        dataset = pa.dataset.dataset(path, format="parquet", partitioning=_infer_partitioning(path))
        files = sorted(dataset.get_fragments(), key=lambda file: _get_natural_sort_key(file.path))
        # A dataset takes its columns from the first file alone.
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        self.columns = [name for name in self.schema.names if not _UNNAMED_INDEX.fullmatch(name)]
        # Parquet stores categories of numbers as plain numbers, and pandas records their type beside them.
        declared = (dataset.schema.pandas_metadata or {}).get("columns", [])
        self._categorical_names = {
            each["field_name"] for each in declared if each["pandas_type"] == "categorical"
        }
        self.row_groups = [group for file in files for group in file.split_by_row_group()]
        self.row_counts = [group.row_groups[0].num_rows for group in self.row_groups]

    def iterate_batches(
        self, row_groups: Sequence[Any], columns: list[str], batch_size: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield batches one row group at a time, because a scan of a whole file reads ahead without limit."""
        options = pa.dataset.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
        )
        for group in row_groups:
            batches = group.to_batches(
                self.schema,
                columns=columns,
                batch_size=batch_size,
                batch_readahead=1,
                fragment_scan_options=options,
            )
            yield from map(self._restore_categories, batches)

    def _restore_categories(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in self._categorical_names.intersection(batch.schema.names):
            batch = batch.set_column(
                batch.schema.get_field_index(name), name, batch[name].dictionary_encode()
            )
        return batch


def _infer_partitioning(path: Path) -> Any:
    """Return the Hive partitioning by the keys that the files do not store. site=007 stays a string."""
    if not path.is_dir():
        return None
    dataset = pa.dataset.dataset(path, format="parquet")
    types: dict[str, pa.DataType] = {}
    for file in dataset.files:
        for directory in Path(os.path.relpath(file, path)).parent.parts:
            key, separator, value = unquote(directory).partition("=")
            if separator and key not in dataset.schema.names and types.get(key) != pa.string():
                types[key] = pa.int64() if _INTEGER_KEY.fullmatch(value) else pa.string()
    return pa.dataset.partitioning(pa.schema(types), flavor="hive")


def _get_natural_sort_key(path: str) -> str:
    """Return a key that sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
