"""The exceptions that seldojax raises, and the checks that several layers share."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class InputError(ValueError):
    """An argument cannot be used. The message names the cause."""


class NoSolutionFound(Exception):
    """A solution was asked of a result that has none. The message gives the reason."""


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise InputError(f"{name} must be from {least:,} to {most:,}, not {int(value):,}")
    return int(value)


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists a few."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = [repr(name) for name in by_folded.values()]
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def printable(text: object) -> str:
    """`text` with its control characters spelt out, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
