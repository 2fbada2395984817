"""Refusing copied rows: equal rows that chance does not explain.

A confidence bound counts every row as a new draw, so copies make it too narrow. But honest tables
have equal rows too. `seldojax.data.chance` tells the two apart.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from seldojax.data.arrays import is_traced
from seldojax.data.chance import (
    LEAST_REPEATED,
    Counts,
    Isolation,
    Mask,
    agree_too_often,
    chances_to_differ,
    least_repeated,
    may_be_filled_blanks,
    multiplied_rows,
)
from seldojax.data.hashing import (
    Hashes,
    Vector,
    combined,
    count_ties,
    row_hashes,
    take,
    value_hashes,
    vectors_of,
)
from seldojax.data.split import Units
from seldojax.data.stamps import is_named_like_a_record, is_stamp, is_unique, tells_rows_apart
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
    people: Mapping[str, Vector] | None = None,
    index: Mapping[str, Vector] | None = None,
    what: str = "rows",
) -> None:
    """Raise if rows are copies of each other, and enough of them to make a bound too narrow.

    Args:
        columns: all that is known of the rows, by name. Each is a vector or a matrix. A copy may
            have a new row number or time stamp. Nothing is checked if a column is traced.
        advice: the message's last sentences, in the caller's own option names.
        units: each row's unit. Copies within one unit are harmless.
        label: the name of the column that holds the outcome.
        subsets: the rows of each measure, in which a few copies may matter.
        first_tested: if the rows before this one only train a model, they may copy each other.
        people: further columns, which identify people. A copy may differ in these too.
        index: the named levels of the table's index, which are read as stamps.
        what: the message's word for the rows.
    """
    people = people or {}
    given = chain(columns.values(), people.values())
    if is_traced([column for column in given if hasattr(column, "aval")]):
        return
    compared = {}
    stamps = {}
    hashes = np.zeros(1, np.uint64)
    for name, vector in _floats_first(columns):
        if name != label and is_stamp(name, vector):
            stamps[name] = vector
            continue
        compared[name] = vector
        hashes = combined(hashes, value_hashes(vector))
        # After 1, 2, 4, ... columns. A table with a continuous column needs no more than two.
        if len(compared).bit_count() == 1 and count_ties(hashes) < LEAST_REPEATED:
            return
    if count_ties(hashes) < LEAST_REPEATED:
        return

    ignored = [*stamps]
    stamps.update({name: level for name, level in (index or {}).items() if name not in columns})
    records = [(name, stamps[name]) for name in stamps if is_named_like_a_record(name)]
    identifiers = chain(records, _floats_first(people))
    are_identified = any(tells_rows_apart(name, vector) for name, vector in identifiers)
    labels = compared.pop(label) if label in compared else None
    rows = _one_of_each_unit(hashes, units)
    is_tested = rows >= first_tested
    label_hashes = None if labels is None else value_hashes(labels)

    equal = _Sets.of(hashes, rows, is_tested)
    tests: list[_EqualRows | _SharedStamp] = [
        _EqualRows(equal, [*compared.values()], labels, are_identified)
    ]
    for name, stamp in stamps.items():
        # Rows that share a product or a day may honestly agree in all but their labels.
        varying = hashes if is_named_like_a_record(name) else label_hashes
        if varying is not None and not is_unique(stamp):
            sets = _Sets.of(value_hashes(stamp), rows, is_tested)
            chances = sets.chances_to_differ(varying)
            tests.append(_SharedStamp(name, sets, sets.agree_in(hashes), chances))

    whole = [("", np.ones(len(hashes), bool))]
    for measure, mask in chain(whole, subsets(), _classes(label, label_hashes)):
        for test in tests:
            copied = test.copied_sets(mask)
            if copied is not None:
                how = test.how_equal(ignored)
                found = _found(measure, test.sets.pair_in(copied), first_tested, how, what)
                raise InputError(f"{found} {advice}")


@dataclass(frozen=True)
class _Sets:
    """A table's rows, sorted into sets with equal hashes."""

    rows: Counts  # the positions of those that are compared
    numbers: Counts  # of each one's set, from 0
    sizes: Counts  # of the sets
    members: Counts  # one of each set, by its place in `rows`
    is_tested: Mask

    @classmethod
    def of(cls, hashes: Hashes, rows: Counts, is_tested: Mask) -> "_Sets":
        """Sort these rows by their hashes."""
        _, numbers, sizes = np.unique(hashes[rows], return_inverse=True, return_counts=True)
        members = np.empty(len(sizes), np.intp)
        members[numbers] = np.arange(len(rows))  # any row of a set will do
        return cls(rows, numbers, sizes, members, is_tested)

    def count(self, chosen: Mask) -> Counts:
        """Return how many of each set's rows are chosen."""
        return np.bincount(self.numbers[chosen], minlength=len(self.sizes))

    def selected(self, mask: Mask) -> Counts:
        """Return how many of each set's rows are tested and in a mask of the whole table."""
        return self.count(self.is_tested & mask[self.rows])

    def agree_in(self, values: Hashes) -> Mask:
        """Return the sets whose rows all have one value in a column."""
        compared = values[self.rows]
        return self.count(compared != compared[self.members][self.numbers]) == 0

    def chances_to_differ(self, values: Hashes) -> NDArray[np.float64]:
        """Return the chance that each set's rows would differ in a column, if independent."""
        return chances_to_differ(values[self.rows], self.sizes, self.members)

    def pair_in(self, chosen_sets: Mask) -> tuple[int, int]:
        """Return two rows of the earliest of these sets."""
        earliest = self.numbers[np.argmax(chosen_sets[self.numbers])]
        equal = self.rows[self.numbers == earliest]
        return int(equal[0]), int(equal[-1])


@dataclass(frozen=True)
class _SharedStamp:
    """The test of rows that share an identifier or a time, as copies do that have kept theirs."""

    name: str
    sets: _Sets
    agree: Mask  # the sets whose rows are equal in all the compared columns
    chances: NDArray[np.float64]  # that each set's rows would not be, were they independent

    def copied_sets(self, mask: Mask) -> Mask | None:
        """Return the sets of copies, if they matter in the tested rows that the mask selects."""
        sizes = self.sets.sizes
        selected = self.sets.selected(mask)
        suspected = (selected > 0) & (sizes > 1) & self.agree
        if not _matters(np.where(suspected, sizes, 1), selected):
            return None
        least = least_repeated(sizes, selected, suspected)
        return suspected if agree_too_often(self.chances, self.agree, selected > 0, least) else None

    def how_equal(self, ignored: list[str]) -> str:
        """Return the words for a message that say in what the rows are equal."""
        return f", even in {self.name!r},"


@dataclass(frozen=True)
class _EqualRows:
    """The test of rows that are equal apart from their stamps."""

    sets: _Sets
    features: list[Vector]
    labels: Vector | None
    are_identified: bool  # whether an identifier says that each row is another record

    def copied_sets(self, mask: Mask) -> Mask | None:
        """Return the sets of copies, if they matter in the tested rows that the mask selects."""
        sizes = self.sets.sizes
        selected = self.sets.selected(mask)
        present = selected > 0
        repeated = present & (sizes > 1)
        least = least_repeated(sizes, selected, repeated)
        if np.count_nonzero(repeated) < least or not _matters(sizes, selected):
            return None
        multiplied = multiplied_rows(present * (sizes - self._untested))
        if not multiplied.any() and self._untested.any():
            # Copies among the rows that only train would show in the totals too.
            multiplied = multiplied_rows(present * sizes) & self._untested_look_drawn
        if _matters(np.where(multiplied, sizes, 1), selected):
            return multiplied & repeated

        suspected = self._isolation.isolated & repeated
        least = least_repeated(sizes, selected, suspected)
        # Copying does not favour isolated rows, so those show how much all the rows were copied.
        if not _matters(sizes, self._isolation.unexplained(present, least) * selected):
            return None
        may_be_filled = may_be_filled_blanks(sizes, selected, suspected)
        if self.are_identified or may_be_filled or self._labels_look_drawn:
            # Equal features have an honest cause then, but equal labels still have none.
            return suspected if self._label_chances @ suspected >= least else None
        return suspected

    def how_equal(self, ignored: list[str]) -> str:
        """Return the words for a message that say in what the rows are equal."""
        return f" apart from {', '.join(map(repr, ignored[:_MOST_NAMED]))}" if ignored else ""

    @cached_property
    def _labels_look_drawn(self) -> bool:
        """Whether rows with equal features differ in their labels nearly as often as any rows."""
        if self.labels is None or not self.features:
            return False
        labels = value_hashes(self.labels)
        alike = _Sets.of(row_hashes(self.features), self.sets.rows, self.sets.is_tested)
        differing = np.count_nonzero(~alike.agree_in(labels))
        return bool(differing >= max(alike.chances_to_differ(labels).sum() / 2, LEAST_REPEATED))

    @cached_property
    def _label_chances(self) -> NDArray[np.float64]:
        if self.labels is None:
            return np.zeros(len(self.sets.sizes))
        return self.sets.chances_to_differ(value_hashes(self.labels))

    @cached_property
    def _untested(self) -> Counts:
        return self.sets.count(~self.sets.is_tested)

    @cached_property
    def _untested_look_drawn(self) -> bool:
        return not multiplied_rows(self._untested).any()

    @cached_property
    def _isolation(self) -> Isolation:
        distinct = self.sets.rows[self.sets.members]
        labels = None if self.labels is None else take(self.labels, distinct)
        features = (take(each, distinct) for each in self.features)
        return Isolation.of(features, labels, self.sets.sizes)


def _one_of_each_unit(hashes: Hashes, units: Units | None) -> Counts:
    """Return the position of each unit's row with the least hash, so that copied units agree."""
    if units is None:
        return np.arange(len(hashes))
    order = np.argsort(hashes)
    return np.sort(order[np.unique(units[order], return_index=True)[1]])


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


def _classes(name: str | None, hashes: Hashes | None) -> Iterator[tuple[str, Mask]]:
    """Yield each class's rows, since oversampling copies those of one class."""
    if hashes is None:
        return
    if len(hashes) - count_ties(hashes) <= _MOST_CLASSES:
        for each in np.unique(hashes):
            yield f"one class of {name!r}", hashes == each


def _found(measure: str, pair: tuple[int, int], first_tested: int, how: str, what: str) -> str:
    """Return the sentences that say what was found, with two equal rows as an example."""
    if pair[0] < first_tested:
        found = f"The safety data repeats {what} that the model is fitted to"
    elif measure:
        found = f"Some {what} of {measure} are copies of each other"
    else:
        found = f"Some {what} are copies of each other"
    counting = "counting from 0, through both sets" if first_tested else "counting from 0"
    return (
        f"{found}. Far more are equal{how} than chance explains, such as rows {pair[0]:,} and"
        f" {pair[1]:,} ({counting}). Copies are not independent, so they could pass a test that"
        " the real data fails."
    )
