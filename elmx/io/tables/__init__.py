"""Read and write tables as people save them, and learn what their columns are.

`reading` picks a reader (`delimited_text`, `workbook` or `binary_formats`), which yields DataFrames.
`schema_inference` gives each column a role and a type, and a `schema` parses batches into typed inputs.
`rules` pairs a schema with an encoder, which turns those into features. `writing` streams batches to a file.
"""

from elmx.io.tables.reading import read_batches, read_table
from elmx.io.tables.rules import TableRules, learn_rules
from elmx.io.tables.schema import TableSchema
from elmx.io.tables.schema_inference import infer_schema
from elmx.io.tables.table import Table
from elmx.io.tables.writing import write_batches
from elmx.preprocessing.notes import Notes

__all__ = [
    "Notes",
    "Table",
    "TableRules",
    "TableSchema",
    "infer_schema",
    "learn_rules",
    "read_batches",
    "read_table",
    "write_batches",
]
