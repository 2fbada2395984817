"""Telling whether a batch matches earlier rows more than chance explains."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seldojax.data.copies import TOLERATED_DESIGN_EFFECT
from seldojax.data.hashing import Hashes, combined, scrambled
from seldojax.monitoring.batch import Batch
from seldojax.monitoring.sketch import Sketch

# A share s of copies multiplies a mean's variance by about 1 + 2 s.
_TOLERATED_SHARE = (TOLERATED_DESIGN_EFFECT - 1) / 2
_SIGNIFICANCE = 1e-6  # so that even 10,000 honest batches are rarely refused
# Rows from one day or office are more alike than others. Where chance gives pairs at all, their
# odds of lying across batches may be this many times those under a random split.
_CLUSTERING = 4
_LEAST_MEASURED_ROWS = 5  # of 5 to 8 possible values, 5 come again with a chance below 1 in 500

_WINDOW = 32  # runs, and a power of 2. For 0/1 outcomes, two windows agree with chance 3**-32.
# In random 0/1 outcomes, at most about half of the runs equal the run a fixed distance before.
_MOST_SELF_SIMILARITY = 0.6


def copied_rows(earlier: Sketch, batch: Batch, columns: Sequence[str]) -> int:
    """This estimates how many of the rows are copies, and gives 0 if chance explains their matches.

    Take the rows that occur exactly twice among N earlier and n new ones. If all were drawn alike,
    such a pair has one earlier and one new row with chance 2 N n / ((N + n) (N + n - 1)), however
    coarse the columns are. Copies always have. A binomial test compares the two.
    """
    hashes = batch.row_hashes(columns)
    distinct, times = np.unique(hashes[earlier.covers(hashes)], return_counts=True)
    before = earlier.counts_of(distinct)
    across = np.count_nonzero((before == 1) & (times == 1))
    if across <= _TOLERATED_SHARE * times.sum():
        return 0
    from scipy.stats import binom  # it is slow to import, and most batches end above

    among_earlier = np.count_nonzero(earlier.counts == 2) - np.count_nonzero(before == 2)
    among_new = np.count_nonzero((before == 0) & (times == 2))
    other_pairs = among_earlier + among_new
    total = earlier.total + batch.rows
    chance = 2 * earlier.total * batch.rows / (total * (total - 1))
    if other_pairs:
        chance = _CLUSTERING * chance / (1 + (_CLUSTERING - 1) * chance)
    unlikely = binom.sf(across - 1, across + other_pairs, chance) < _SIGNIFICANCE
    all_match = across == times.sum() >= _LEAST_MEASURED_ROWS and not other_pairs
    if not (unlikely or all_match):
        return 0

    variety = {key: len(np.unique(batch.cell_hashes(key))) for key in columns}
    measured = any(batch.has_fractions(key) and 2 * variety[key] > batch.rows for key in columns)
    if not measured:
        most_varied = max(variety, key=variety.__getitem__, default="")
        if not unlikely or _follows_one_plan(earlier, batch, columns, most_varied):
            return 0
    return round(batch.rows * times[before > 0].sum() / times.sum())


def _follows_one_plan(
    earlier: Sketch, batch: Batch, columns: Sequence[str], most_varied: str
) -> bool:
    """This says whether the rows match only because every batch lists the same slots.

    Row numbers that start again at 1 are such slots. The rows then match just as well when the
    slots, or the predictions, are moved down by one row. Fisher's exact test compares the two.
    """
    from scipy.stats import hypergeom

    def matches(shifted: Sequence[str]) -> tuple[int, int]:
        hashes = batch.row_hashes(columns, shifted)
        return int(np.sum(earlier.counts_of(hashes) > 0)), int(earlier.covers(hashes).sum())

    found, covered = matches(())
    for moved_found, moved_covered in map(matches, ([most_varied], batch.predictions)):
        chance = hypergeom.sf(found - 1, covered + moved_covered, found + moved_found, covered)
        if chance >= _SIGNIFICANCE:
            return True
    return False


def window_hashes(batch: Batch) -> Hashes:
    """This gives a hash of each window of consecutive runs of outcomes, or none if they are sorted.

    The windows survive any change to the other columns, and most survive the loss of a few rows.
    They are the shingles of Broder, On the Resemblance and Containment of Documents, 1997.
    """
    predictions = batch.numbers(batch.predictions[0])
    if predictions is not None:
        steps = np.diff(predictions.astype(float))
        if np.all(steps >= 0) or np.all(steps <= 0):
            return np.zeros(0, np.uint64)
    hashes = _run_hashes(batch)
    width = 1
    while width < _WINDOW:
        hashes = combined(hashes[:-width], hashes[width:])
        width *= 2
    return hashes


def rows_in_known_order(earlier: Sketch, batch: Batch) -> int:
    """This estimates how many rows have their outcomes in an earlier batch's order, if many do.

    A window that nearly repeats itself, as 0, 1, 0, 1 does, may come from a rota and is ignored.
    """
    hashes = window_hashes(batch)
    known = np.flatnonzero(earlier.counts_of(hashes))
    if not len(known):
        return 0
    windows = sliding_window_view(_run_hashes(batch), _WINDOW)[known]
    lags = range(1, _WINDOW // 2 + 1)
    similarity = np.max([np.mean(windows[:, lag:] == windows[:, :-lag], 1) for lag in lags], 0)
    irregular = np.count_nonzero(similarity <= _MOST_SELF_SIMILARITY)
    covered = np.count_nonzero(earlier.covers(hashes))
    if irregular <= _TOLERATED_SHARE * covered:
        return 0
    return round(batch.rows * len(known) / covered)


def _run_hashes(batch: Batch) -> Hashes:
    outcomes, lengths = batch.runs
    return combined(outcomes, scrambled(lengths.astype(np.uint64)))
