"""Users' frames, series, dicts and arrays, read as plain columns, lists and tensors.

No other package knows what a DataFrame is. See docs/rules.md.
"""

from torchkb.tables.columns import (
    as_array,
    as_dict,
    as_list,
    as_rows,
    columns_of,
    is_array,
    is_column_of,
    is_sequence,
    is_table,
)
from torchkb.tables.dataframes import (
    column_labels,
    index_columns,
    is_frame,
    row_labels,
    series_name,
    to_pandas,
)
from torchkb.tables.matching import match_columns, match_results, match_rows
from torchkb.tables.tensors import as_real

__all__ = [
    "as_array",
    "as_dict",
    "as_list",
    "as_real",
    "as_rows",
    "column_labels",
    "columns_of",
    "index_columns",
    "is_array",
    "is_column_of",
    "is_frame",
    "is_sequence",
    "is_table",
    "match_columns",
    "match_results",
    "match_rows",
    "row_labels",
    "series_name",
    "to_pandas",
]
