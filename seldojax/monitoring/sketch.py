"""Counting how often each hash has been seen, in bounded memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seldojax.data.hashing import Hashes

_LARGEST_HASH = 2**64 - 1
_LARGEST_COUNT = 255  # a count has one byte, and stays at this value once it has reached it


class Sketch(NamedTuple):
    """The smallest hashes that were ever added, each with its count.

    This is distinct sampling (Gibbons, Distinct Sampling for Highly-Accurate Answers to Distinct
    Values Queries and Event Reports, 2001). The sketch is exact about every hash up to `limit`, and
    knows nothing of the others. The limit falls only when the sketch is full. So a full sketch
    covers a random share of all possible items, and is as exact about those as an empty one was.
    A full Bloom filter would instead take new items for old ones.
    """

    hashes: Hashes = np.zeros(0, np.uint64)  # in rising order
    counts: NDArray[np.uint8] = np.zeros(0, np.uint8)
    limit: int = _LARGEST_HASH
    total: int = 0  # all the items that were added, whether or not they are covered

    @property
    def share(self) -> float:
        """This is the chance that an item is covered."""
        return self.limit / _LARGEST_HASH

    def covers(self, hashes: Hashes) -> NDArray[np.bool_]:
        """This says for which of the hashes the count is known."""
        return hashes <= np.uint64(self.limit)

    def counts_of(self, hashes: Hashes) -> NDArray[np.int64]:
        """This gives how often each hash was added, and 0 for one that is not covered."""
        if not len(self.hashes):
            return np.zeros(len(hashes), np.int64)
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.counts[places], 0).astype(np.int64)

    def with_more(self, hashes: Hashes, capacity: int) -> "Sketch":
        """This gives a sketch that has also seen these hashes, and keeps at most `capacity`."""
        added, times = np.unique(hashes[self.covers(hashes)], return_counts=True)
        earlier = self.counts_of(added)
        totals = np.minimum(earlier + times, _LARGEST_COUNT)
        places = np.searchsorted(self.hashes, added)
        is_new = earlier == 0

        counts = self.counts.copy()
        counts[places[~is_new]] = totals[~is_new]
        counts = np.insert(counts, places[is_new], totals[is_new])
        kept = np.insert(self.hashes, places[is_new], added[is_new])
        limit = int(kept[capacity]) - 1 if len(kept) > capacity else self.limit
        return Sketch(kept[:capacity], counts[:capacity], limit, self.total + len(hashes))
