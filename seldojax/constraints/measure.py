"""Measures: the means that constraints are made of."""

from dataclasses import dataclass, field

from seldojax.bounds.bound import Bound
from seldojax.bounds.sample import Support
from seldojax.numerics.rows import RowFn


@dataclass(frozen=True)
class Measure:
    """The mean of `fn(theta, data)`, one value per row, over the rows that `where` selects."""

    fn: RowFn
    name: str
    where: RowFn | None = None
    support: Support = field(default_factory=Support)
    smooth: RowFn | None = None  # a stand-in for fn that only a search may use
    bound: Bound | None = None  # by default, the one that suits the support
