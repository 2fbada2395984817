"""This module holds seldojax's exceptions, and the checks of arguments that several layers share.

The command line imports it at its start, so it imports only the standard library.
"""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real

# Unless 64-bit numbers are enabled, JAX makes its keys from 32 bits. Every seed has that range.
LARGEST_SEED = 2**32 - 1

# `suggestion` offers a name that is at least this similar, on difflib's scale from 0 to 1. A lower
# value forgives worse typing but offers more wrong names. It is a judgement.
_LEAST_SIMILARITY = 0.5
# `suggestion` lists at most this many names, so that a wide table does not flood the message.
_MOST_LISTED = 12


class InputError(ValueError):
    """An argument cannot be used. The message names the cause.

    >>> import seldojax as sj
    >>> try:
    ...     sj.cma_es(restarts=-1)
    ... except InputError as error:
    ...     print(str(error).startswith("restarts must be"))
    True
    """


class NoSolutionFound(Exception):
    """A solution was asked of a result that has none. The message gives the reason.

    >>> from seldojax.estimators import SeldonianClassifier
    >>> model = SeldonianClassifier("PR <= 0.01").fit([[0], [1]] * 10, [0, 1] * 10)
    >>> try:
    ...     model.predict([[1]])
    ... except NoSolutionFound:
    ...     print("20 rows cannot show that")
    20 rows cannot show that
    """


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Return the argument `name` as an int, after checking that it is from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if not least <= number <= most:
        raise InputError(f"{name} must be from {least:,} to {most:,}, not {number:,}")
    return number


def positive_number(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return the argument `name` as a float, after checking that it is finite and above zero.

    An array with no axes counts as a number. With `or_zero`, zero is accepted too.
    """
    number = value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        number = value.item()
    if isinstance(number, Real) and not isinstance(number, bool):
        is_positive = not number <= 0 and number < math.inf
        if is_positive or (or_zero and number == 0):
            return float(number)
    kind = "number of at least 0" if or_zero else "positive number"
    raise InputError(f"{name} must be one {kind}, not {value!r}")


def suggestion(word: object, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `word`, or else lists some names.

    >>> suggestion("incme", ["age", "Income"])
    "Did you mean 'Income'?"
    """
    by_folded_name = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(
        str(word).casefold(), by_folded_name, n=1, cutoff=_LEAST_SIMILARITY
    )
    if nearest:
        return f"Did you mean {by_folded_name[nearest[0]]!r}?"
    names = [repr(name) for name in by_folded_name.values()]
    ending = ", ..." if len(names) > _MOST_LISTED else "."
    return f"Choose from {', '.join(names[:_MOST_LISTED])}{ending}"


def printable(text: object) -> str:
    """Return the text with its control characters spelt out, so that no terminal acts on them."""
    # The `repr` of such a character is its escape sequence between two quotes.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 cell" or "2 cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
