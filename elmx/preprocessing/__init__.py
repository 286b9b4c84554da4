"""The column pipeline: from the cells of a table to numeric features, for every estimator and export.

1. Profile: `column_profile` counts what a column holds, and `table_profile` adds what one fit needs.
2. Infer the type: `type_inference` names each column's kind.
3. Parse: `column_types` converts the cells of a saved table, with their units and sentinels, to typed values.
4. Encode: `encoder_selection` builds a `ColumnEncoder` for each column, `cross_fitting` adds the target
   encodings, and `table_encoder` applies the result.

pandas is imported only when a table holds something other than numbers.
"""

from elmx.preprocessing.categorical_encoding import CategoricalEncoder
from elmx.preprocessing.datetime_encoding import DatetimeEncoder
from elmx.preprocessing.encoder_fitting import fit_encoder, update_encoder
from elmx.preprocessing.table_encoder import ColumnEncoder, EmptyColumnEncoder, NumericEncoder, TableEncoder

__all__ = [
    "CategoricalEncoder",
    "ColumnEncoder",
    "DatetimeEncoder",
    "EmptyColumnEncoder",
    "NumericEncoder",
    "TableEncoder",
    "fit_encoder",
    "update_encoder",
]
