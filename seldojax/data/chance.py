"""Whether chance explains a table's equal rows.

The tests here read the table's distinct rows, and how often each occurs.

- `multiplied_rows` looks at the counts alone. It finds rows that were all copied equally often.
- `Isolation` looks at near-duplicates. Where chance makes two rows agree in every column, it also
  makes rows agree in all columns but one. A copy has no such neighbours.
- `agree_too_often` looks at the rows that share an identifier or a time. Independent ones would
  often differ in other columns. Copies never do.

No test is certain: a table that was resampled is itself a set of independent draws, from the
original's rows. So the margins are wide. They were chosen with benchmarks/mistakes/rows.py, as
round numbers that spare its honest tables. Those that they cannot spare are lookups: rows drawn
from a long list, in which every column is fixed by the entry. Only an identifier spares those.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seldojax.data.hashing import Hashes, Vector, as_numbers, count_ties, scrambled, value_hashes

Mask = NDArray[np.bool_]
Counts = NDArray[np.intp]
Codes = NDArray[np.unsignedinteger]  # a column's values, numbered from 0 in their order

LEAST_REPEATED = 8  # fewer repeated rows may be default values, such as a row of zeros

_LEAST_MULTIPLES = 30  # counts that are all even by a chance of 2**-30
_MARGIN = 4  # by which the repeats must outnumber those that chance explains
_LABEL_MARGIN = 3  # a further one, since equal rows share a label more often than any two do
_MOST_TWINS = 0.1  # that chance is expected to give a row which counts as isolated
_MOST_ODDS = 5  # so that one pair of rows that differ in a rare flag does not explain everything
_MOST_LOOKED_UP = 60  # so few distinct rows are more likely a list, such as of prices or states
_FINE_SHARE = 0.8  # a column with this many values for each distinct row may be continuous
_ROUNDED_SHARE = 0.02  # of rows whose scores differ by rounding alone, as in a batch's last rows
_LEAST_ROUGHNESS = 0.2  # below it, a column may be a function of the others
_LEAST_DOMINANT = 2  # one repeated row may be a default value, however many rows it makes up
_DOMINANT_SHARE = 0.8  # oversampling gives nearly 1, and filled blanks seldom as much as this
_LEAST_FILLED = 4  # rows in the average set, so that a few rows entered twice are no filled blanks
_ROOT_SLACK = 1.5  # three standard deviations of a Poisson count's square root


def multiplied_rows(counts: Counts) -> Mask:
    """Return the distinct rows whose counts no independent draws would give. Zeros are ignored.

    Under independent draws each row's count is nearly Poisson. If f(k) rows occur k times, then
    k! f(k) is log-convex in expectation (by the Cauchy-Schwarz inequality), so

        f(k) <= sqrt(f(k - 1) f(k + 1) (k + 1) / k).

    A count that is far more frequent than that comes from copying, as does a factor that all
    counts share.
    """
    present = counts[counts > 0]
    if len(present) >= _LEAST_MULTIPLES and np.gcd.reduce(present) > 1:
        return counts > 0
    frequencies = np.bincount(present, minlength=3)
    limits = (np.sqrt(np.append(frequencies, 0)) + _ROOT_SLACK) ** 2  # on their expectations
    times = np.arange(2, len(frequencies))
    expected = np.sqrt(limits[times - 1] * limits[times + 1] * (times + 1) / times)
    # A design that tries each setting k times gives many rows k times, and many k - 1 times.
    expected[1:] = np.maximum(expected[1:], limits[times[1:] - 1])
    return np.isin(counts, times[frequencies[times] > _MARGIN * expected + LEAST_REPEATED])


def least_repeated(sizes: Counts, selected: Counts, suspected: Mask) -> int:
    """Return how many of the suspected sets of equal rows it takes to show copying.

    `selected` counts each set's rows in one measure or class. A few sets are enough if they make up
    most of those rows, although most distinct rows of the table occur once.
    """
    is_mostly_unique = np.count_nonzero(sizes == 1) > max(len(sizes) / 2, _MOST_LOOKED_UP)
    dominate = selected @ suspected > _DOMINANT_SHARE * selected.sum()
    return _LEAST_DOMINANT if is_mostly_unique and dominate else LEAST_REPEATED


def may_be_filled_blanks(sizes: Counts, selected: Counts, suspected: Mask) -> bool:
    """Return whether the suspected sets are few and large, and most selected rows occur once.

    Filling blanks with a group's mean gives one such set for each group.
    """
    return bool(
        np.count_nonzero(suspected) <= _MOST_LOOKED_UP
        and sizes[suspected].mean() >= _LEAST_FILLED
        and selected @ (sizes == 1) > selected.sum() / 2
    )


def chances_to_differ(values: Hashes, sizes: Counts, first: Counts) -> NDArray[np.float64]:
    """Return the chance that each set's rows would not all have one value, were they independent.

    That is 1 - p**(k - 1) for a set of k rows, if a share p of all rows have the value of its row
    at the position `first`.
    """
    _, places, rows = np.unique(values, return_inverse=True, return_counts=True)
    return 1 - (rows[places[first]] / len(values)) ** (sizes - 1)


def agree_too_often(chances: NDArray[np.float64], agree: Mask, present: Mask, least: int) -> bool:
    """Return whether far fewer of the present sets hold unequal rows than their `chances` say."""
    differing = int(np.count_nonzero(present & ~agree))
    expected = float(chances @ (present & agree))
    return len(agree) > _MOST_LOOKED_UP and expected >= _MARGIN * _LABEL_MARGIN * differing + least


@dataclass(frozen=True)
class Isolation:
    """The distinct rows that lie so far from all others that chance would hardly repeat them.

    Suppose that row r has n neighbours that differ from it in column j alone, and that a share p
    of all rows have its value there. Chance then gives it about n p / (1 - p) twins. A row is
    isolated if that is small for every column.
    """

    repeated: NDArray[np.float64]  # 1 for a row that repeats, or less if that shows little
    isolated: Mask
    twins: NDArray[np.float64]  # that chance is expected to give each row
    # For each column, the rows that it alone keeps from being isolated, and their twins by it.
    near_misses: list[tuple[Counts, NDArray[np.float64]]]

    @classmethod
    def of(cls, features: Iterable[Vector], label: Vector | None, counts: Counts) -> "Isolation":
        """Read the columns of the distinct rows, which occur `counts` times."""
        labels = [] if label is None else [_codes(label)]
        others = map(_codes, features)
        finest_first = sorted(_with_flags_merged(others), key=lambda column: -int(column.max()))
        key, derived = _minimal_key([*labels, *finest_first])
        order = np.lexsort(sorted(key, key=lambda column: -int(column.max())))
        # A lone score with repeated values looks just like a lone copied measurement. It takes a
        # second column, which the key does not predict, to show that each row was a new draw.
        is_long = len(counts) > _MOST_LOOKED_UP
        by_feature = is_long and any(_is_rough(each, order) for each in filter(_is_fine, derived))
        has_witness = by_feature or (is_long and any(_is_rough(each, order) for each in labels))
        evidence = (counts > 1).astype(np.float64)
        if has_witness and not by_feature and any(map(_is_fine, key)):
            # That twins share a label shows little if nearly all rows have it.
            others_share = 1 - np.bincount(labels[0], counts)[labels[0]] / counts.sum()
            evidence *= np.minimum(2 * others_share, 1)

        twins = np.zeros(len(counts))
        by_column = []
        for column, neighbours in zip(key, _neighbours(key), strict=True):
            if labels and column is labels[0] and not _is_fine(column):
                odds = _odds_of_labels(column, counts, order)
            else:
                odds = _odds_of_values(column, may_be_continuous=has_witness)
            rows = np.flatnonzero(neighbours)
            expected = neighbours[rows] * odds[column[rows]]
            # With no witness, any neighbour is enough to keep a row from being isolated.
            counted = expected if has_witness else np.maximum(expected, 1)
            twins[rows] += counted
            single = neighbours[rows] == 1
            by_column.append((rows[single], counted[single], expected[single]))

        near_misses = []
        for rows, counted, expected in by_column:
            otherwise_isolated = twins[rows] - counted < _MOST_TWINS
            near_misses.append((rows[otherwise_isolated], expected[otherwise_isolated]))
        return cls(evidence, twins < _MOST_TWINS, twins, near_misses)

    def unexplained(self, present: Mask, least: int) -> Mask:
        """Return the isolated rows among those present if too many repeat, and otherwise none.

        A row may be isolated by luck, because its twins all drew the same value in some column.
        Pairs that drew different values there show how often that happens.
        """
        isolated = self.isolated & present
        by_luck = max(twins @ present[rows] for rows, twins in self.near_misses)
        explained = (self.twins @ isolated + by_luck) / 2  # two twins are one distinct row
        repeated = self.repeated @ isolated
        return isolated & (repeated >= _MARGIN * explained + least)


def _codes(column: Vector) -> Codes:
    """Return the column's values by rank, or in an arbitrary order if they are no numbers."""
    values = as_numbers(column)
    if values is None:
        values = value_hashes(column)
    ordered = np.sort(values)
    levels = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    codes = np.searchsorted(levels, values)  # each NaN gets the first NaN's place
    return codes.astype(np.min_scalar_type(codes.max() + 1))


def _with_flags_merged(columns: Iterable[Codes]) -> Iterator[Codes]:
    """Yield the columns that vary, with each run of one-hot columns as the one that it encodes."""
    merged = None
    for column in columns:
        if column.max() > 1:
            yield column
        elif not column.any():
            continue
        elif merged is not None and not merged[column == 1].any():
            merged[column == 1] = merged.max() + 1
        else:
            if merged is not None:
                yield merged
            merged = column.astype(np.uint32)
    if merged is not None:
        yield merged


def _minimal_key(columns: list[Codes]) -> tuple[list[Codes], list[Codes]]:
    """Return columns that tell all the rows apart, and the columns left over.

    A column that is computed from others, such as a score or an age band, would make neighbours
    differ in two columns. It is left over, as is any other that the rest can do without.
    The columns are tried in the order given.
    """
    total = _sum_of_hashes(columns)
    ties = 0
    key = []
    derived = []
    for place, column in enumerate(columns):
        without = total - _hashes_at(place, column)
        ties_without = count_ties(without)
        allowed = 1 + _ROUNDED_SHARE * len(column) if _is_fine(column) else 0
        if ties_without <= ties + allowed:
            derived.append(column)
            total = without
            ties = ties_without
        else:
            key.append(column)
    return key, derived


def _neighbours(key: list[Codes]) -> Iterator[Counts]:
    """Yield, for each column, how many other rows differ from each row in that column alone."""
    total = _sum_of_hashes(key)
    places = np.arange(len(total), dtype=np.uint64)
    bits = len(total).bit_length()
    for place, column in enumerate(key):
        # Sorting is several times as fast as `argsort`, so each hash's low bits hold its row.
        ordered = np.sort((total - _hashes_at(place, column)) << bits | places)
        hashes = ordered >> bits
        sizes = np.diff(np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1], True]))
        neighbours = np.empty(len(total), np.intp)
        neighbours[ordered & np.uint64(2**bits - 1)] = np.repeat(sizes - 1, sizes)
        yield neighbours


def _sum_of_hashes(columns: list[Codes]) -> Hashes:
    """Return hashes of the rows from which one column can be taken out by subtraction."""
    total = np.zeros(len(columns[0]), np.uint64)
    for place, column in enumerate(columns):
        total += _hashes_at(place, column)
    return total


def _hashes_at(place: int, column: Codes) -> Hashes:
    return scrambled(np.arange(int(column.max()) + 1, dtype=np.uint64) + (place << 32))[column]


def _odds_of_values(column: Codes, *, may_be_continuous: bool) -> NDArray[np.float64]:
    """Return p / (1 - p) for each of a column's values, where p is its share of the distinct rows.

    A continuous column repeats no value by chance, apart from common ones such as zero.
    """
    rows = np.bincount(column)
    odds = np.minimum(rows / (len(column) - rows), _MOST_ODDS)
    if may_be_continuous and _is_fine(column):
        odds[rows < LEAST_REPEATED] = 0
    return odds


def _odds_of_labels(labels: Codes, counts: Counts, order: Counts) -> NDArray[np.float64]:
    """Return each label's odds, raised by as much as the rows' `order` predicts the labels."""
    rows = np.bincount(labels, counts)
    roughness = max(_roughness(labels[order]), _LEAST_ROUGHNESS)
    return rows / (counts.sum() - rows) * _LABEL_MARGIN / roughness


def _is_fine(column: Codes) -> bool:
    """Return whether most distinct rows have a value of their own in the column."""
    return int(column.max()) + 1 > _FINE_SHARE * len(column)


def _is_rough(column: Codes, order: Counts) -> bool:
    """Return whether the rows' order fails to predict the column."""
    return _roughness(column[order]) > _LEAST_ROUGHNESS


def _roughness(column: Codes) -> float:
    """Return von Neumann's ratio, halved: near 1 for values in random order, and 0 for a curve."""
    values = column.astype(float)
    return float(np.mean(np.diff(values) ** 2) / (2 * values.var())) if column.any() else 0.0
