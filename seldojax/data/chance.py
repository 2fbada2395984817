"""Whether chance explains a table's equal rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seldojax.data.hashing import Hashes, combined, value_hashes

Mask = NDArray[np.bool_]

LEAST_REPEATED = 8


def multiplied_rows(counts: np.ndarray) -> Mask:
    present = counts[counts > 0]
    if len(present) >= 30 and np.gcd.reduce(present) > 1:
        return counts > 0
    return np.zeros(len(counts), bool)


@dataclass(frozen=True)
class Isolation:
    counts: np.ndarray

    @classmethod
    def of(cls, distinct, counts, label):
        return cls(counts)

    def unexplained(self, present: Mask) -> Mask:
        return np.zeros(len(present), bool)
