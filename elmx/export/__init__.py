"""Write a fitted model in a format that predicts without Python: ONNX or MATLAB."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from elmx.estimators.parameter_validation import validate_choice
from elmx.export.mat_file import MATLAB_CODE
from elmx.export.model_graph import trace_model
from elmx.io.atomic_write import FilePath, replace_atomically

__all__ = ["FORMATS", "MATLAB_CODE", "export"]

# Imported lazily, so that writing one format does not load the other's library.
_WRITERS = {".onnx": "elmx.export.onnx_file:write_onnx", ".mat": "elmx.export.mat_file:write_mat"}
FORMATS = tuple(_WRITERS)


def export(
    model: Any,
    path: FilePath,
    *,
    interval: float | None = None,
    novelty: bool = False,
    dtype: Any = "float64",
) -> None:
    """Write one file that predicts from raw inputs. An existing file is replaced atomically.

    Parameters
    ----------
    model : estimator or TableModel
        A fitted elmx model.
    path : str or path-like
        The output file, ending in `.onnx` or `.mat`.
    interval : float, optional
        A coverage, such as 0.9. The file then also outputs the bounds of `predict_interval`.
    novelty : bool, default=False
        Whether the file also outputs each row's `novelty`, as its last output.
    dtype : {"float64", "float32"} or NumPy dtype, default="float64"
        The type of an ONNX file's numeric inputs and outputs. The graph computes in float64 either way.
        Dates stay float64, so with float32 a model with dates takes one input for each column.

    Raises
    ------
    ValueError
        If `path` has another extension, or the format cannot express the model or `dtype`.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import numpy as np
    >>> import elmx
    >>> from elmx.export import export
    >>> X = np.random.default_rng(0).random((50, 2))
    >>> model = elmx.ELMRegressor(5, alpha=1e-3, random_state=0).fit(X, X.sum(axis=1))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     export(model, Path(directory, "model.mat"))
    ...     [path.name for path in Path(directory).iterdir()]
    ['model.mat']
    """
    if (extension := Path(path).suffix.lower()) not in FORMATS:
        raise ValueError(f"Cannot export to {path}: path must end in {' or '.join(FORMATS)}.")
    dtype_name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    if validate_choice("dtype", dtype_name, ("float64", "float32")) != "float64" and extension != ".onnx":
        raise ValueError(f"Cannot export to {path}: dtype={dtype_name!r} needs a path that ends in .onnx.")
    graph = trace_model(model, interval, novelty)
    options = {"dtype": np.dtype(dtype_name)} if extension == ".onnx" else {}
    with replace_atomically(path) as temporary_path:
        resolve_name(_WRITERS[extension])(graph, temporary_path, **options)
