"""Refusing copied rows: equal rows that chance does not explain.

A confidence bound counts every row as a new draw, so copies make it too narrow. But honest tables
have equal rows too. `seldojax.data.chance` tells the two apart.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from seldojax.data.arrays import is_traced
from seldojax.data.chance import LEAST_REPEATED, Counts, Isolation, Mask, multiplied_rows
from seldojax.data.hashing import (
    Hashes,
    Vector,
    combined,
    count_ties,
    take,
    value_hashes,
    vectors_of,
)
from seldojax.data.split import Units
from seldojax.data.stamps import is_stamp
from seldojax.errors import InputError

# Gives the rows that each measure reads, by its name. It is called only if some rows repeat.
Subsets = Callable[[], Iterable[tuple[str, Mask]]]

# The most by which repeats may multiply a mean's variance. A delta of 0.05 then becomes 0.054.
TOLERATED_DESIGN_EFFECT = 1.05

_MOST_CLASSES = 100  # as in a fit. A label with more values is an amount.
_MOST_NAMED = 3  # of the ignored columns, in a message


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
    compared = {}
    ignored = []
    hashes = np.zeros(1, np.uint64)
    for name, vector in _floats_first(columns):
        if name != label and is_stamp(name, vector):
            ignored.append(name)
            continue
        compared[name] = vector
        hashes = combined(hashes, value_hashes(vector))
        # After 1, 2, 4, ... columns. A table with a continuous column needs no more than two.
        if len(compared).bit_count() == 1 and count_ties(hashes) < LEAST_REPEATED:
            return
    if count_ties(hashes) < LEAST_REPEATED:
        return

    labels = compared.pop(label) if label in compared else None
    rows = _EqualRows.of(hashes, units, first_tested, [*compared.values()], labels)
    whole = [("", np.ones(len(hashes), bool))]
    for measure, mask in chain(whole, subsets(), _classes(label, labels)):
        pair = rows.copied_pair(mask)
        if pair is not None:
            raise InputError(f"{_found(measure, pair, first_tested, ignored, what)} {advice}")


@dataclass(frozen=True)
class _EqualRows:
    """A table's rows, sorted into sets of equal ones."""

    rows: Counts  # the positions of those that are compared
    sets: Counts  # of each of them, numbered from 0
    sizes: Counts  # of the sets
    is_tested: Mask
    features: list[Vector]
    labels: Vector | None

    @classmethod
    def of(
        cls,
        hashes: Hashes,
        units: Units | None,
        first_tested: int,
        features: list[Vector],
        labels: Vector | None,
    ) -> "_EqualRows":
        """Sort the rows by their hashes."""
        rows = np.arange(len(hashes))
        if units is not None:
            # A unit's row with the least hash stands for it, so that copied units give equal rows.
            order = np.argsort(hashes)
            rows = np.sort(order[np.unique(units[order], return_index=True)[1]])
        _, sets, sizes = np.unique(hashes[rows], return_inverse=True, return_counts=True)
        return cls(rows, sets, sizes, rows >= first_tested, features, labels)

    def copied_pair(self, mask: Mask) -> tuple[int, int] | None:
        """Return two equal rows, if copies matter in the tested rows that the mask selects."""
        selected = self._count(self.is_tested & mask[self.rows])
        present = selected > 0
        repeated = present & (self.sizes > 1)
        if np.count_nonzero(repeated) < LEAST_REPEATED or not _matters(self.sizes, selected):
            return None
        multiplied = multiplied_rows(present * (self.sizes - self._untested))
        if not multiplied.any() and self._untested.any():
            # Copies among the rows that only train would show in the totals too.
            multiplied = multiplied_rows(present * self.sizes) & self._untested_look_drawn
        if _matters(np.where(multiplied, self.sizes, 1), selected):
            return self._pair_in(multiplied & repeated)
        # Copying does not favour isolated rows, so those show how much all the rows were copied.
        isolated = self._isolation.unexplained(present)
        if _matters(self.sizes, isolated * selected):
            return self._pair_in(isolated & repeated)
        return None

    @cached_property
    def _untested(self) -> Counts:
        return self._count(~self.is_tested)

    @cached_property
    def _untested_look_drawn(self) -> bool:
        return not multiplied_rows(self._untested).any()

    @cached_property
    def _isolation(self) -> Isolation:
        distinct = np.empty(len(self.sizes), np.intp)
        distinct[self.sets] = self.rows  # any row of a set will do
        labels = None if self.labels is None else take(self.labels, distinct)
        return Isolation.of((take(each, distinct) for each in self.features), labels, self.sizes)

    def _count(self, chosen: Mask) -> Counts:
        return np.bincount(self.sets[chosen], minlength=len(self.sizes))

    def _pair_in(self, chosen_sets: Mask) -> tuple[int, int]:
        earliest = self.sets[np.argmax(chosen_sets[self.sets])]
        equal = self.rows[self.sets == earliest]
        return int(equal[0]), int(equal[-1])


def _matters(sizes: Counts, selected: Counts) -> bool:
    """Return whether the design effect is too large: the mean size of a selected row's set."""
    return bool(sizes @ selected > TOLERATED_DESIGN_EFFECT * selected.sum())


def _floats_first(columns: Mapping[str, Vector]) -> Iterator[tuple[str, Vector]]:
    """Yield each vector with its name. Floats come first, because they have the fewest ties."""
    arrays = {name: _as_array(column) for name, column in columns.items()}
    kinds = {name: getattr(getattr(arrays[name], "dtype", None), "kind", "O") for name in arrays}
    for name in sorted(arrays, key=lambda name: kinds[name] != "f"):
        yield from vectors_of(name, arrays[name])


def _as_array(column: Vector) -> Vector:
    if not isinstance(column, list | tuple):
        return column
    cells = np.asarray(column, object)
    is_numeric = set(map(type, cells.flat)) <= {bool, int, float}
    return np.asarray(column) if is_numeric else cells


def _classes(name: str | None, labels: Vector | None) -> Iterator[tuple[str, Mask]]:
    """Yield each class's rows, since oversampling copies those of one class."""
    if labels is None:
        return
    hashes = value_hashes(labels)
    if len(hashes) - count_ties(hashes) <= _MOST_CLASSES:
        for each in np.unique(hashes):
            yield f"one class of {name!r}", hashes == each


def _found(
    measure: str, pair: tuple[int, int], first_tested: int, ignored: list[str], what: str
) -> str:
    """Return the sentences that say what was found, with two equal rows as an example."""
    if pair[0] < first_tested:
        found = f"The safety data repeats {what} that the model is fitted to"
    elif measure:
        found = f"Some {what} of {measure} are copies of each other"
    else:
        found = f"Some {what} are copies of each other"
    counting = "counting from 0, through both sets" if first_tested else "counting from 0"
    apart = f" apart from {', '.join(map(repr, ignored[:_MOST_NAMED]))}" if ignored else ""
    return (
        f"{found}. Far more are equal{apart} than chance explains, such as rows {pair[0]:,} and"
        f" {pair[1]:,} ({counting}). Copies are not independent, so they could pass a test that"
        " the real data fails."
    )
