"""Recognising stamps, in which a copy may differ from its original: numbers of rows, and times."""

import re

import numpy as np

from seldojax.data.hashing import Vector, as_numbers, count_ties, take, value_hashes
from seldojax.data.names import words_in

_FIRST_ROWS = 64  # these rule out most columns, at a cost that does not grow with the table
_NAME = re.compile(
    r"|(.* )?(id|uuid|guid|index|idx|row|unnamed \d+|copy|batch|date|datetime|timestamp|ts)"
    r"|time|month|week|day|year|.*ed (at|on)"
)
# What a row is a record of, unlike a product or a shop, which many rows share.
_RECORD = re.compile(
    r"(.* )?(admission|application|booking|case|claim|decision|encounter|event|impression|invoice"
    r"|loan|message|observation|order|payment|prediction|purchase|record|request|response|sale"
    r"|sample|submission|ticket|transaction|trip|txn|visit) ?(id|uuid|guid)|uuid|guid"
)
_GENERIC = re.compile(r"((observation|record|sample) ?)?id")  # names that a row number may have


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
    return count_ties(value_hashes(first)) == 0 and is_unique(column)


def is_named_like_a_record(name: str) -> bool:
    """Return whether a column of this name should have another value in each row."""
    return bool(_RECORD.fullmatch(words_in(name)))


def tells_rows_apart(name: str, column: Vector) -> bool:
    """Return whether the identifier of a record or a person says that no row is a copy.

    A copy keeps its identifier. But a plain `id` that counts from 0 or 1 may have been made anew.
    """
    if not (is_stamp(name, column) and is_unique(column)):
        return False
    numbers = as_numbers(column)
    if numbers is None or not _GENERIC.fullmatch(words_in(name)):
        return True
    return not (numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1)


def is_unique(column: Vector) -> bool:
    """Return whether no value occurs twice in a column."""
    if hasattr(column, "iloc") and isinstance(column.iloc[0], str):
        return bool(column.is_unique)  # which is quicker than hashing each text
    return count_ties(value_hashes(column)) == 0


def _never_falls(numbers: np.ndarray | None) -> bool:
    return numbers is not None and bool(np.all(numbers[1:] >= numbers[:-1]))
