"""This module chooses sets of rows whose figures can be shown together.

A reader can add and subtract the figures of overlapping sets. If a site holds two departments, the
site less one department gives the other, even if that one is withheld. This is called differencing.

The rows are of several *kinds*, such as the truly positive ones and the selected ones. Some sets
are safe to show if every linear combination of them involves no row of a kind, or at least 11.

Write each row as a vector of 0s and 1s, which says which sets hold it. A *basis* is a choice of
rows of one kind whose vectors span those of all the rows of that kind. A combination that gives
weight 0 to each row of a basis gives weight 0 to every row of the kind. So if there are 11 disjoint
bases, any other combination involves a row of each, and the sets are safe. The bases are found
greedily. That may miss some, which withholds more than is needed, and never less.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from seldojax.algorithm.results.withholding import is_small
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME

# These are the positions of some rows.
Rows: TypeAlias = Int[np.ndarray, " members"]
# This gives each row's chance of being of each kind. It is 0 or 1 unless decisions are drawn.
Kinds: TypeAlias = Float[np.ndarray, "kinds rows"]

# Only this many groups have their figures shown, since the search takes the cube of their number.
MOST_GROUPS_SHOWN = 100
# A vector is independent of others if it is this far from their span. Rounding errors are below
# 1e-10, and the distances between vectors of 0s and 1s are far larger.
_LEAST_DISTANCE = 1e-7


def groups_to_show(
    kinds: Kinds, groups: Mapping[str, Rows], withheld: Collection[str] = ()
) -> set[str]:
    """Name the groups that are safe to show beside the figures of all the rows.

    Larger groups are preferred. Those in `withheld` are never shown.

    Below, the north less the bakers would give the two cooks. So the bakers are withheld too.

    >>> groups = {"north": np.arange(32), "bakers": np.arange(30), "cooks": np.arange(30, 32)}
    >>> groups_to_show(np.ones((1, 100)), groups)
    {'north'}
    """
    names = [
        name
        for name, rows in groups.items()
        if name not in withheld and not has_few(kinds[:, rows])
    ]
    names = sorted(names, key=lambda name: -len(groups[name]))[:MOST_GROUPS_SHOWN]
    return {names[place] for place in safe_to_add(kinds, [], [groups[name] for name in names])}


def has_few(kinds: Kinds) -> bool:
    """Return whether some rows include only a few of one kind."""
    return bool(is_small(kinds.sum(axis=1)).any())


def safe_to_add(kinds: Kinds, shown: Sequence[Rows], wanted: Sequence[Rows]) -> list[int]:
    """Return the positions of those `wanted` sets that can be shown, and prefer the earlier ones.

    A reader is taken to know the figures of all the rows, and those of the sets in `shown`.
    """
    count = kinds.shape[1]
    sets = [np.arange(count), *shown, *wanted]
    cells, members = _cells(sets, count)
    sizes = [np.bincount(cells, kind, members.shape[1]) for kind in kinds]
    first_wanted = 1 + len(shown)
    accepted = list(range(first_wanted))

    def add(places: range) -> None:
        # Usually all the sets are safe together. Halving finds the few that are not.
        if all(_has_enough_bases(members[[*accepted, *places]], each) for each in sizes):
            accepted.extend(places)
        elif len(places) > 1:
            add(places[: len(places) // 2])
            add(places[len(places) // 2 :])

    add(range(first_wanted, len(sets)))
    return [place - first_wanted for place in accepted[first_wanted:]]


def _cells(
    sets: Sequence[Rows], count: int
) -> tuple[Int[np.ndarray, " rows"], Bool[np.ndarray, "sets cells"]]:
    """Give one number to the rows that are in the same sets, and mark each set's numbers."""
    cells = np.zeros(count, int)
    cell_count = 1
    for rows in sets:
        # The part of each cell that lies in this set becomes a new cell.
        is_cut = np.bincount(cells[rows], minlength=cell_count) > 0
        cells[rows] = (cell_count - 1 + np.cumsum(is_cut))[cells[rows]]
        cell_count += int(is_cut.sum())
    members = np.zeros((len(sets), cell_count), bool)
    for inside, rows in zip(members, sets, strict=True):
        inside[cells[rows]] = True
    return cells, members


def _has_enough_bases(
    members: Bool[np.ndarray, "sets cells"], sizes: Float[np.ndarray, " cells"]
) -> bool:
    """Return whether 11 disjoint bases were found, given each cell's number of rows of one kind.

    If the sizes are expected numbers, a basis may take part of a row, and counts for that part.
    """
    left = sizes.astype(float)
    needed = float(LEAST_ROWS_TO_NAME)
    basis = _basis(members, left)
    rank = len(basis)
    while len(basis) == rank:
        least = left[basis].min(initial=np.inf)
        if least >= needed:
            return True
        taken = min(least, 1)
        left[basis] -= taken
        needed -= taken
        basis = _basis(members, left)
    return False


def _basis(members: Bool[np.ndarray, "sets cells"], left: Float[np.ndarray, " cells"]) -> Rows:
    """Return cells that span all those with rows left, and prefer the cells that have the most."""
    # A page reads this module's limit, and should not wait for SciPy.
    from scipy.linalg import qr

    cells = np.flatnonzero(left > 0)
    if not len(cells):
        return cells
    # Pivoting takes the longest vector first, so the fuller cells are given longer ones.
    lengths = 2 ** np.minimum(left[cells], LEAST_ROWS_TO_NAME)
    triangle, order = qr(members[:, cells] * lengths, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(triangle)) > _LEAST_DISTANCE)
    return cells[order[:rank]]
