"""Recognising the columns in which a copy differs from its original: row numbers and times."""

import re

import numpy as np

from seldojax.data.hashing import Vector, as_numbers, count_ties, take, value_hashes
from seldojax.data.names import words_in

_FIRST_ROWS = 64  # these rule out most columns, at a cost that does not grow with the table
_NAME = re.compile(
    r"|(.* )?(id|uuid|guid|index|idx|row|unnamed \d+|copy|batch|date|datetime|timestamp|ts)"
    r"|time|month|week|day|year|.*ed (at|on)"
)


def is_stamp(name: str, column: Vector) -> bool:
    """Return whether a column numbers or dates the rows, by its name, its type or its values.

    Those are whole numbers that never fall, or whole numbers or texts that never repeat. To take
    real data for a stamp does little harm, as the other columns are still independent draws.
    """
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if kind == "M" or _NAME.fullmatch(words_in(name)):
        return True
    if kind == "b" or len(column) < 2:
        return False
    first = take(column, slice(_FIRST_ROWS))
    numbers = as_numbers(first)
    if numbers is None:
        if any(isinstance(cell, float) and not cell.is_integer() for cell in first):
            return False
    elif kind == "f" and np.any(np.floor(numbers) != numbers):
        return False
    elif numbers[0] < numbers[-1] and _never_falls(numbers) and _never_falls(as_numbers(column)):
        return True
    return count_ties(value_hashes(first)) == 0 and _is_unique(column)


def _never_falls(numbers: np.ndarray | None) -> bool:
    return numbers is not None and bool(np.all(numbers[1:] >= numbers[:-1]))


def _is_unique(column: Vector) -> bool:
    if hasattr(column, "iloc") and isinstance(column.iloc[0], str):
        return bool(column.is_unique)  # which is quicker than hashing each text
    return count_ties(value_hashes(column)) == 0
