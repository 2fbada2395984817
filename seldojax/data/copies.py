"""Refusing copied rows: equal rows that chance does not explain.

A confidence bound counts every row as a new draw, so copies make it too narrow. But honest tables
have equal rows too. `seldojax.data.chance` tells the two apart.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from seldojax.data.arrays import is_traced
from seldojax.data.chance import LEAST_REPEATED, Isolation, Mask, multiplied_rows
from seldojax.data.hashing import Hashes, Vector, combined, value_hashes, vectors_of
from seldojax.data.names import words_in
from seldojax.data.split import Units
from seldojax.errors import InputError

# Gives the rows that each measure reads, by its name. It is called only if some rows repeat.
Subsets = Callable[[], Iterable[tuple[str, Mask]]]

# The most by which repeats may multiply a mean's variance. A delta of 0.05 then becomes 0.054.
TOLERATED_DESIGN_EFFECT = 1.05

_FIRST_ROWS = 16
_MOST_CLASSES = 100  # as in a fit. A label with more values is an amount.
_STAMP = re.compile(
    r"|(.* )?(id|uuid|guid|index|idx|row|unnamed \d+|copy|batch|date|datetime|timestamp|ts)"
    r"|time|month|week|day|year|.*ed (at|on)"
)


class Copies(NamedTuple):
    """Which of the distinct rows show that there are copies, and in which measure's rows."""

    evidence: Mask
    measure: str


def refuse_copies(
    columns: Mapping[str, Vector],
    *,
    advice: str,
    units: Units | None = None,
    label: str | None = None,
    subsets: Subsets = tuple,
    first_tested: int = 0,
    what: str = "rows",
) -> None:
    """Raise if rows are copies of each other, and enough of them to make a bound too narrow.

    Args:
        columns: all that is known of the rows, by name. Each is a vector or a matrix. Row numbers
            and time stamps are ignored. Nothing is checked if a column is traced.
        advice: the message's last sentences, in the caller's own option names.
        units: each row's unit. Copies within one unit are harmless.
        label: the name of the column that holds the outcome.
        subsets: the rows of each measure, in which a few copies may matter.
        first_tested: if the rows before this one only train a model, they may copy each other.
        what: the message's word for the rows.
    """
    if is_traced([column for column in columns.values() if hasattr(column, "aval")]):
        return
    vectors = {}
    hashes = np.zeros(1, np.uint64)
    for name, vector in _compared(columns, label):
        vectors[name] = vector
        hashes = combined(hashes, value_hashes(vector))
        # After 1, 2, 4, ... columns. Most tables need no more than two.
        if len(vectors).bit_count() == 1 and _count_ties(hashes) < LEAST_REPEATED:
            return
    if _count_ties(hashes) < LEAST_REPEATED:
        return
    rows = np.arange(len(hashes)) if units is None else _one_of_each_unit(hashes, units)
    _, firsts, kinds, counts = np.unique(
        hashes[rows], return_index=True, return_inverse=True, return_counts=True
    )
    tested = rows >= first_tested
    if np.count_nonzero(counts > 1) < LEAST_REPEATED:
        return

    def tested_counts(mask: Mask) -> np.ndarray:
        """Return how often each distinct row is among the tested rows that the mask selects."""
        return np.bincount(kinds[tested & mask[rows]], minlength=len(counts))

    def parts() -> Iterator[tuple[str, np.ndarray]]:
        classes = _classes(label, vectors[label]) if label in vectors else ()
        for name, mask in chain([("", np.ones(len(hashes), bool))], classes, subsets()):
            yield name, tested_counts(mask)

    trained = np.bincount(kinds[~tested], minlength=len(counts))
    distinct = {name: _take(vector, rows[firsts]) for name, vector in vectors.items()}
    copies = _find_copies(distinct, label, counts, trained, parts())
    if copies is not None:
        example = np.flatnonzero(copies.evidence & (counts > 1))
        kind = example[np.argmin(firsts[example])]
        equal = np.sort(rows[kinds == kind])
        pair = (int(equal[0]), int(equal[-1]))
        ignored = [name for name in columns if name not in vectors and np.ndim(columns[name]) == 1]
        raise InputError(f"{_found(copies.measure, pair, first_tested, ignored, what)} {advice}")


def _find_copies(
    distinct: Mapping[str, Vector],
    label: str | None,
    counts: np.ndarray,
    trained: np.ndarray,
    parts: Iterable[tuple[str, np.ndarray]],
) -> Copies | None:
    """Look for copies that matter in each part of the tested rows.

    The distinct rows occur `counts` times in all, `trained` times among the rows that only train,
    and in each part as often as its vector says.
    """
    isolation = None
    for measure, in_part in parts:
        if not _matters(counts, in_part):
            continue
        present = in_part > 0
        evidence = multiplied_rows((counts - trained) * present)
        if not evidence.any() and trained.any() and not multiplied_rows(trained).any():
            evidence = multiplied_rows(counts * present)
        if evidence.any() and _matters(np.where(evidence, counts, 1), in_part):
            return Copies(evidence, measure)
        isolation = isolation or Isolation.of(distinct, counts, label)
        evidence = isolation.unexplained(present)
        if _matters(counts, in_part * evidence):
            return Copies(evidence, measure)
    return None


def _matters(counts: np.ndarray, in_part: np.ndarray) -> bool:
    """Return whether the design effect is too large: the mean size of a row's set of copies."""
    return bool(counts @ in_part > TOLERATED_DESIGN_EFFECT * in_part.sum())


def _compared(columns: Mapping[str, Vector], label: str | None) -> Iterator[tuple[str, Vector]]:
    """Yield the vectors on which copies agree, with floats first because they have the fewest ties.

    Leaving out a column that is real data does no harm: the rest are still independent draws.
    """
    arrays = {name: _as_array(column) for name, column in columns.items()}
    for outer in sorted(arrays, key=lambda name: _kind(arrays[name]) != "f"):
        for name, vector in vectors_of(outer, arrays[outer]):
            if name == label or not _is_stamp(name, vector):
                yield name, vector


def _as_array(column: Vector) -> Vector:
    """Return a column in NumPy, unless it has one of pandas' own types or further columns."""
    if isinstance(column, list | tuple):
        array = np.asarray(column, object)
        return array.astype(float) if set(map(type, array.flat)) == {float} else array
    is_plain = isinstance(getattr(column, "dtype", None), np.dtype) and _kind(column) != "O"
    return np.asarray(column) if is_plain else column


def _kind(column: Vector) -> str:
    return getattr(getattr(column, "dtype", None), "kind", "O")


def _is_stamp(name: str, column: Vector) -> bool:
    """Return whether a column numbers or dates the rows, by its name, its type or its values."""
    kind = _kind(column)
    if kind == "M" or _STAMP.fullmatch(words_in(name)):
        return True
    if len(column) < _FIRST_ROWS:
        return False
    first = _take(column, np.arange(_FIRST_ROWS))  # most columns are ruled out by these
    if kind == "f" and not np.all(np.floor(_as_floats(first)) == _as_floats(first)):
        return False
    levels = len(np.unique(value_hashes(first)))
    if kind in "iuf" and levels > 1:
        values = _as_floats(column)
        if np.all(values[1:] >= values[:-1]):
            return True
    return levels == _FIRST_ROWS and _is_unique(column)


def _as_floats(column: Vector) -> np.ndarray:
    if hasattr(column, "to_numpy"):
        return column.to_numpy(float, na_value=np.nan)
    return np.asarray(column, float)


def _is_unique(column: Vector) -> bool:
    if hasattr(column, "iloc") and isinstance(column.iloc[0], str):
        return bool(column.is_unique)
    return _count_ties(value_hashes(column)) == 0


def _count_ties(hashes: Hashes) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _one_of_each_unit(hashes: Hashes, units: Units) -> np.ndarray:
    """Return each unit's row with the least hash, so that copied units give equal rows."""
    order = np.lexsort((hashes, units))
    return np.sort(order[np.diff(units[order], prepend=-1) != 0])


def _classes(name: str | None, label: Vector) -> Iterator[tuple[str, Mask]]:
    hashes = value_hashes(label)
    classes = np.unique(hashes)
    if len(classes) <= _MOST_CLASSES:
        for each in classes:
            yield f"one class of {name!r}", hashes == each


def _take(column: Vector, rows: np.ndarray) -> Vector:
    if hasattr(column, "factorize"):
        return column.take(rows)
    return np.asarray(column)[rows]


def _found(
    measure: str, pair: tuple[int, int], first_tested: int, ignored: list[str], what: str
) -> str:
    """Return the sentences that say what was found, with two equal rows as an example."""
    if pair[0] < first_tested:
        found = f"The safety data repeats {what} that the model is fitted to"
    else:
        found = f"Some {what}{f' of {measure}' if measure else ''} are copies of each other"
    apart = f" apart from {', '.join(map(repr, ignored[:3]))}" if ignored else ""
    return (
        f"{found}: far more are equal than chance explains, such as {what} {pair[0]:,} and"
        f" {pair[1]:,} (counting from 0){apart}. Copies are not independent, and would pass a test"
        " that the real data fails."
    )
