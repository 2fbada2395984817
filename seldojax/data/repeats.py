"""Refusing a table in which the same people have several rows, or are in several units."""

from itertools import chain

import numpy as np

from seldojax.data.copies import TOLERATED_DESIGN_EFFECT, Subsets
from seldojax.data.split import Units
from seldojax.errors import InputError


def refuse_repeated_people(
    name: str, people: Units, units: Units | None, subsets: Subsets, option: str, first_tested: int
) -> None:
    """Raise if people repeat enough to matter, in the tested rows or in a subset of them.

    `people` numbers the values of the column `name`, with -1 for none. The other arguments are
    those of `refuse_repeats`.
    """
    known = people >= 0
    if not known.any() or np.bincount(people[known]).max() == 1:
        return
    if units is not None and _are_harmless(people[known], units[known]):
        return
    is_tested = np.arange(len(people)) >= first_tested
    was_trained_on = known & np.isin(people, people[:first_tested])
    for measure, mask in chain([("", is_tested)], subsets()):
        rows = mask & is_tested
        of_measure = f" of {measure}" if measure else ""
        shared = np.count_nonzero(rows & was_trained_on)
        if shared > (TOLERATED_DESIGN_EFFECT - 1) * rows.sum():
            raise InputError(
                f"By column {name!r}, {shared:,} safety rows{of_measure} are from people that the"
                " model is fitted to, and rows from one person are not independent. Put all of a"
                f" person's rows on one side. {_way_out(units, option)}"
            )
        own_units = np.arange(rows.sum()) if units is None else units[rows]
        if design_effect(people[rows], own_units) > TOLERATED_DESIGN_EFFECT:
            named = people[rows & known]
            dependent = "rows from one person" if units is None else "units that share a person"
            raise InputError(
                f"Column {name!r} has {len(np.unique(named)):,} different values in"
                f" {len(named):,} rows{of_measure}, and {dependent} are not independent. To count"
                f" each person once, pass {option}={name!r}. {_way_out(units, option)}"
            )


def design_effect(people: Units, units: Units) -> float:
    """Return the most by which people who repeat could multiply the variance of a mean of units.

    Where each row is a unit, that is sum(m**2) / sum(m) for people with m rows each (Kish, Survey
    Sampling, 1965). In general, two units may be correlated by the chance that a random row of
    each is from the same person. A row with no identifier is a person of its own.
    """
    known = people >= 0
    if not known.any():
        return 1.0
    sizes = np.bincount(units)
    person, unit, rows = _pairs(people[known], units[known])
    shares = rows / sizes[unit]
    totals = np.bincount(person, shares)
    return float(1 + (totals @ totals - shares @ shares) / np.count_nonzero(sizes))


def _are_harmless(people: Units, units: Units) -> bool:
    """Return whether each person is in one unit, or the numbers start again in each unit.

    A census numbers the people in each household 1, 2, ..., so a household of k people holds just
    the k most frequent numbers. Raters who all rate every unit are told apart by the equal sizes.
    """
    person, unit, _ = _pairs(people, units)
    frequencies = np.bincount(person)
    if frequencies.max() == 1:
        return True
    ranks = np.argsort(np.argsort(-frequencies, kind="stable"))
    sizes = np.bincount(unit)[unit]
    return bool(np.all(ranks[person] < sizes) and sizes.min() < sizes.max())


def _pairs(people: Units, units: Units) -> tuple[Units, Units, np.ndarray]:
    """Return the person, the unit and the number of rows of each pair of them that occurs."""
    count = int(units.max()) + 1
    pairs, rows = np.unique(people.astype(np.int64) * count + units, return_counts=True)
    return pairs // count, pairs % count, rows


def _way_out(units: Units | None, option: str) -> str:
    if units is None:
        return f"If the rows are independent, pass {option}=False."
    return "If the units are independent, drop or rename that column."
