"""This module reads the columns of logs that hold actions, rewards and probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from seldojax.data.column import Column, plain
from seldojax.data.quoting import Value, composed
from seldojax.data.table import Table
from seldojax.errors import InputError

# In a pattern for the names of columns, this stands for each action in turn.
_ACTION = "{action}"
# A column of booleans is read as the numbers 1 and 0, but the names of columns spell them out.
_BOOLEANS = {"true": "1", "false": "0"}

# This gives the words by which a message points to a row, such as its line in a file.
RowPlace = Callable[[int], str]


def numbered_from_0(row: int) -> str:
    """Return the words that point to a row of a table that came from no file."""
    return f"row {row:,} (counting from 0)"


def columns_by_action(table: Table, pattern: object, taken: Column) -> dict[Value, str]:
    """Return the name of each action's column of probabilities, in the order of the actions.

    Args:
        table: the logs.
        pattern: the user's pattern for those names, such as "p_{action}".
        taken: the column of the logged actions. It shows whether actions are text or numbers.
    """
    if not isinstance(pattern, str) or pattern.count(_ACTION) != 1:
        raise InputError(
            f'Columns of probabilities are named by a pattern like "p_{_ACTION}", not by'
            f" {pattern!r}"
        )
    prefix, suffix = composed(pattern).split(_ACTION)
    names = {}
    for name in table.columns:
        if name.startswith(prefix) and name.endswith(suffix) and len(name) > len(prefix + suffix):
            label = name.removeprefix(prefix).removesuffix(suffix)
            action = as_action(label, taken)
            if action is not None:
                names[action] = name
    if not names:
        example = pattern.replace(_ACTION, str(taken.value_at(0)))
        raise InputError(f"No column is named like {pattern!r}, as {example!r} would be")
    return dict(sorted(names.items()))


def is_pattern(name: str) -> bool:
    """Return whether a name stands for a column for each action, and not for one column."""
    return _ACTION in name


def as_action(label: object, taken: Column) -> Value | None:
    """Return a label as the column of the logged actions would hold it, as text or as a number.

    The result is None if the logged actions are numbers and the label spells none.
    """
    value = plain(label)
    if taken.kind == "text":
        return str(label) if isinstance(label, bool) else plain(str(value))
    return _as_number(value) if isinstance(value, str) else value


def _as_number(label: str) -> Value | None:
    """Return the numeric action that a label spells, or None if it is text."""
    try:
        return plain(float(_BOOLEANS.get(label.lower(), label)))
    except ValueError:
        return None


def column_of_numbers(table: Table, name: str, role: str) -> Column:
    """Return a column that has a number in every row. `role` is what a message calls a cell."""
    column = table.column(name)
    column.require_filled(role)
    if column.kind == "text":
        raise InputError(f"Column {column.name!r} holds text, but {role} is a number")
    return column


def values_of(column: Column) -> np.ndarray:
    """Return a column's numbers before any rounding, or the codes of its texts."""
    return np.asarray(column.exact)


def matrix_of(columns: Sequence[Column]) -> Float[np.ndarray, "rows columns"]:
    """Return columns of numbers side by side."""
    return np.stack([values_of(column) for column in columns], axis=1, dtype=float)
