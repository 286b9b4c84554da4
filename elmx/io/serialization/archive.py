"""The container: a zip of one JSON document and `.npy` arrays. Nothing in it is executed.

A type that JSON lacks is written as an object with one key that starts with `$`.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from elmx._version import __version__
from elmx.backends import get_host_backend
from elmx.io.atomic_write import FilePath, replace_atomically
from elmx.io.serialization.format1 import decode_format1

FORMAT_VERSION = 3
"""Raising it needs a migration, and a new directory of files in tests/saved."""

_DOCUMENT_NAME = "elmx.json"


class ModelFileError(ValueError):
    """The file is not a model that this version of elmx can open.

    `elmx.load` raises this `ValueError` if the file is damaged, is not a model, or has a newer format.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import elmx
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "model.elmx")
    ...     _ = path.write_text("not a model")
    ...     try:
    ...         elmx.load(path)
    ...     except elmx.ModelFileError as error:
    ...         print("is not an elmx model" in str(error))
    True
    """


def create_damage_error(path: FilePath, cause: Exception) -> ModelFileError:
    return ModelFileError(f"{path} is not an elmx model, or is truncated or damaged ({cause}).")


def write_archive(path: FilePath, content: Any) -> None:
    """Write scalars, containers and arrays, replacing `path` atomically."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}
    document = {"format": FORMAT_VERSION, "written_by": __version__, "content": _encode(content, arrays)}
    with replace_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        # A bare ZipInfo has a fixed date, so that one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for name, array in arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _encode(value: Any, arrays: dict[int, tuple[str, np.ndarray]]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | str() | int() | float():
            return value
        case np.ndarray() if value.dtype == object:
            return {"$objects": _encode(value.tolist(), arrays)}
        case np.ndarray():
            return {"$array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        case dict():
            return {"$pairs": [_encode(list(pair), arrays) for pair in value.items()]}
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"$tuple": _encode(list(value), arrays)}
        case range():
            return {"$range": [value.start, value.stop, value.step]}
    raise TypeError(f"A value of type {type(value).__name__} cannot be saved: {value!r}.")


def read_archive(path: FilePath) -> tuple[int, Any]:
    """Return the file's format version and its content."""
    with Path(path).open("rb") as file:  # a missing or unreadable file keeps its own error
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_content(archive, path)
        except ModelFileError:
            raise
        except Exception as error:  # zip, its decompressors and NumPy each have their own exception types
            raise create_damage_error(path, error) from error


def _read_content(archive: zipfile.ZipFile, path: FilePath) -> tuple[int, Any]:
    unpacked_bytes = sum(member.file_size for member in archive.infolist())
    if unpacked_bytes > get_host_backend().get_free_memory():
        raise ModelFileError(f"{path} unpacks to {unpacked_bytes:,} bytes, more than the free memory.")
    document = json.loads(archive.read(_DOCUMENT_NAME))
    if (version := document["format"]) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {version}, from a newer elmx ({document['written_by']}). "
            f"This is elmx {__version__}, which reads up to format {FORMAT_VERSION}: upgrade it."
        )
    arrays = {name: _read_array(archive, name) for name in archive.namelist() if name != _DOCUMENT_NAME}
    return version, (decode_format1 if version == 1 else _decode)(document["content"], arrays)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # zip tests a checksum only at the end, which a damaged header can stop short of
            raise ValueError(f"{name} is longer than its header says")
    return array


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case list():
            return [_decode(item, arrays) for item in value]
        case {"$float": text}:
            return float(text)
        case {"$array": name}:
            return arrays[name]
        case {"$objects": items}:
            return np.array(_decode(items, arrays), dtype=object)
        case {"$pairs": pairs}:
            return dict(_decode(pairs, arrays))
        case {"$tuple": items}:
            return tuple(_decode(items, arrays))
        case {"$range": bounds}:
            return range(*bounds)
        case dict():
            return {key: _decode(item, arrays) for key, item in value.items()}
    return value
