"""This module reads the ways in which people write an audit's groups, decisions and labels."""

import pandas as pd
import pyarrow as pa

from seldojax.errors import InputError
from seldojax.io.cells import Cells, DeclaredKind
from seldojax.io.spelling import MISSING, TEXT
from seldojax.tables.features.columns import factorize, holds_numbers, in_rows

# These may mean that a group is unknown, but may also name one, as "NA" does North America.
PERHAPS_UNKNOWN = frozenset(["na", "none", "nil", "-", "declined", "refused"])
# These can only mean that a value is unknown. Both sets are in the form of `category_key`.
SURELY_UNKNOWN = (frozenset(MISSING) - PERHAPS_UNKNOWN) | {
    *["n.a", "unknown", "not known", "not available", "not provided", "not reported"],
    *["not specified", "unspecified", "not stated", "not disclosed", "undisclosed"],
    *["prefer not to say", "prefer not to answer", "prefer not to disclose"],
    *["decline to state", "declined to state", "decline to answer", "declined to answer"],
    *["decline to self-identify", "declined to self-identify"],
}


def read_as_in_a_file(column: pd.Series, kind: DeclaredKind = None) -> pd.Series:
    """Read a frame's column of text by the rules for a file, and leave any other as it is.

    Otherwise "YES" would not be the decision "yes", and "62%" would be no score.
    """
    if holds_numbers(column) or column.dtype.kind not in "OU":
        return column
    places, texts = factorize(column)
    try:
        cells = pa.array(texts, TEXT).take(places)
    except UnicodeEncodeError as error:
        raise InputError(f"Column {column.name!r} has text that is not valid Unicode") from error
    parsed = Cells(str(column.name), cells, kind, in_rows).read(".")
    if parsed.problem:
        raise InputError(f"Column {column.name!r} {parsed.problem}")
    return parsed.values.to_pandas().rename(column.name)
