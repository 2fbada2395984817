"""This module reads an audit's groups, and finds the rows whose outcomes it must withhold.

An audit's tables overlap. A reader can subtract the women of one race from that race, and so learn
about its men. Withholding a small group's own figures would therefore not protect it.

A *cell* is a set of rows that agree in every column of groups, where unknown counts as a value.
The rows of a small cell are left out of every rate. Each figure, and whatever is worked out from
several figures, then describes whole cells that are large enough.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seldojax.algorithm.results.withholding import is_small
from seldojax.errors import InputError
from seldojax.io.spelling import category_key
from seldojax.tables.features.columns import factorize, holds_numbers

# This is the code of a row whose group is unknown.
UNKNOWN = -1
# Four columns give 15 tables. Both limits are judgements of what a page can hold.
MOST_COLUMNS = 4
MOST_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class Grouping:
    """A `Grouping` divides the rows by one column, or by the intersections of several.

    Attributes:
        columns: the names of those columns.
        values: each group's value in each column. Only groups that have rows are listed.
        codes: each row's position in `values`, or `UNKNOWN` if any of the columns is unknown.
    """

    columns: tuple[str, ...]
    values: list[tuple[str, ...]]
    codes: Int[np.ndarray, " rows"]

    def count(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Count in each group the rows of a mask, or at some positions, or by default all."""
        return np.bincount(self.codes[rows] - UNKNOWN, minlength=len(self.values) + 1)[1:]

    def count_each(self, masks: Sequence[Bool[np.ndarray, " rows"]]) -> np.ndarray:
        """Return a row of counts for each mask. This is quick if the masks differ in few rows."""
        in_all = reduce(np.logical_and, masks)
        in_some = np.flatnonzero(reduce(np.logical_or, masks) & ~in_all)
        shared = self.count(in_all)
        return np.array([shared + self.count(in_some[mask[in_some]]) for mask in masks])

    def name(self, group: int | np.integer) -> str:
        """Return a group in words, such as "sex: F, region: west"."""
        pairs = zip(self.columns, self.values[group], strict=True)
        return ", ".join(f"{column}: {value}" for column, value in pairs)


def read_groupings(columns: pd.DataFrame, unknown_keys: Collection[str]) -> list[Grouping]:
    """Return the grouping by each column, and then by each set of two or more columns.

    A value is unknown if its `category_key` is among `unknown_keys`.
    """
    singles = [_read_column(column, unknown_keys) for _, column in columns.items()]
    intersections = [
        _intersect(parts)
        for size in range(2, len(singles) + 1)
        for parts in combinations(singles, size)
    ]
    return [*singles, *intersections]


def in_small_cells(groupings: Sequence[Grouping]) -> Bool[np.ndarray, " rows"]:
    """Mark the rows whose cell is too small for its outcomes to be used."""
    singles = [grouping for grouping in groupings if len(grouping.columns) == 1]
    _, cells, sizes = np.unique(_cell_numbers(singles), return_inverse=True, return_counts=True)
    return is_small(sizes)[cells]


def common_values(groupings: Sequence[Grouping]) -> dict[str, set[str]]:
    """Return, for each column, the values that have enough rows to be named."""
    common = {}
    for grouping in groupings:
        if len(grouping.columns) == 1:
            groups = np.flatnonzero(~is_small(grouping.count()))
            common[grouping.columns[0]] = {grouping.values[group][0] for group in groups}
    return common


def unless_small(count: np.integer) -> int | None:
    """Return a number of rows, or None if it is too small to show."""
    return None if is_small(count) else int(count)


def _read_column(column: pd.Series, unknown_keys: Collection[str]) -> Grouping:
    """Return the grouping by one column, with its values in ascending order."""
    name = str(column.name)
    places, cells = factorize(column)
    texts = [cell.strip() for cell in cells]
    known = {text for text in texts if category_key(text) not in unknown_keys}
    _require_few_groups((name,), len(known))
    are_numbers = holds_numbers(column) and not known <= {"False", "True"}
    values = sorted(known, key=float) if are_numbers else sorted(known)
    code_of = {value: code for code, value in enumerate(values)}
    codes = np.array([code_of.get(text, UNKNOWN) for text in texts], np.int64)
    return Grouping((name,), [(value,) for value in values], codes[places])


def _intersect(singles: Sequence[Grouping]) -> Grouping:
    """Return the grouping by several columns together."""
    columns = tuple(single.columns[0] for single in singles)
    known = np.flatnonzero(np.all([single.codes != UNKNOWN for single in singles], axis=0))
    _, firsts, groups = np.unique(
        _cell_numbers(singles)[known], return_index=True, return_inverse=True
    )
    _require_few_groups(columns, len(firsts))
    codes = np.full(len(singles[0].codes), UNKNOWN)
    codes[known] = groups
    values = [
        tuple(single.values[single.codes[row]][0] for single in singles) for row in known[firsts]
    ]
    return Grouping(columns, values, codes)


def _cell_numbers(singles: Sequence[Grouping]) -> Int[np.ndarray, " rows"]:
    """Give equal numbers to the rows that agree in all of these columns."""
    return np.ravel_multi_index(
        [single.codes - UNKNOWN for single in singles],
        [len(single.values) + 1 for single in singles],
    )


def _require_few_groups(columns: tuple[str, ...], count: int) -> None:
    """Refuse a table with more groups than a page can hold."""
    if count > MOST_GROUPS:
        raise InputError(
            f"There are {count:,} groups by {' and '.join(map(repr, columns))}, but an audit takes"
            f" at most {MOST_GROUPS:,}. Put numbers into bands, or audit fewer columns."
        )
