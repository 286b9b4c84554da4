"""Find the columns that only identify rows. A name is a hint, and the values must bear it out."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from elmx.preprocessing.column_names import get_column_names, get_columns_by_name

_SAVED_INDEX_NAME = r"unnamed: \d+(?:\.\d+)?|level_0|\.\.\.1"
_IDENTIFIER_NAME = r"index|idx|row_?names?|level_\d|(?:row|.*[ _.])?id"
_COUNTER_NAME = (
    r"#|no\.?|nr\.?|num|s/?n|s\. ?no\.?|obs|instant|序号|编号"
    r"|(?:row|record|run|sample|serial)(?:[ _]?(?:no\.?|number))?"
)


@dataclass(frozen=True)
class RowNumberConfig:
    min_counter_rows: int = 5
    """Fewer integers are often consecutive by chance."""
    min_identifier_rows: int = 20
    """Fewer are often distinct by design, as the sizes in a catalog are."""
    max_identifier_z: float = 3.0
    """Of a rank correlation with a target. A column that explains one may be an inner diameter."""


CONFIG = RowNumberConfig()


def find_row_numbers(frame: pd.DataFrame, input_names: list[str], target_names: list[str]) -> list[str]:
    """Return those of `input_names` that only identify rows, judged by the table's first batch."""
    columns = get_columns_by_name(frame, get_column_names(frame))
    targets, unnamed = [columns[name] for name in target_names], frame.attrs.get("unnamed", ())
    return [name for name in input_names if _is_row_number(name, columns[name], name in unnamed, targets)]


def _is_row_number(name: str, column: pd.Series, is_unnamed: bool, targets: list[pd.Series]) -> bool:
    name = re.sub("(?<=[a-z])(?=I[dD]$)", " ", name).lower()  # PassengerId
    is_saved_index = is_unnamed or re.fullmatch(_SAVED_INDEX_NAME, name)
    if not (is_saved_index or re.fullmatch(f"{_IDENTIFIER_NAME}|{_COUNTER_NAME}", name)):
        return False
    if not pd.api.types.infer_dtype(column).startswith(("integer", "floating")):
        return False
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    is_present = ~np.isnan(numbers)
    if (numbers[is_present] % 1).any() or not is_present.any():
        return False
    if is_saved_index:
        return bool(is_present.all())
    if re.fullmatch(_COUNTER_NAME, name):
        return get_counter_step(numbers) == 1
    ordered = np.sort(numbers[is_present])
    return get_counter_step(ordered) == 1 or (
        len(ordered) >= CONFIG.min_identifier_rows
        and bool(np.diff(ordered).all())
        and not any(_correlates(numbers, target) for target in targets)
    )


def get_counter_step(numbers: np.ndarray) -> float | None:
    """Return the step by which `numbers` increase, except where a few rows were removed, or None."""
    if len(numbers) < CONFIG.min_counter_rows:
        return None
    steps = np.diff(numbers)
    return float(steps.min()) if 0 < steps.min() == np.median(steps) else None


def _correlates(numbers: np.ndarray, target: pd.Series) -> bool:
    codes = target.factorize(sort=target.dtype.kind in "iuf")[0]
    is_valid = (codes >= 0) & ~np.isnan(numbers)
    ranks = pd.DataFrame({"input": numbers[is_valid], "target": codes[is_valid]}).rank()
    return bool(abs(ranks.corr().iloc[0, 1]) * len(ranks) ** 0.5 > CONFIG.max_identifier_z)
