"""The protocol that every confidence bound follows."""

from typing import Protocol, runtime_checkable

from jaxtyping import Array, Float

from seldojax.bounds.sample import Sample, Support
from seldojax.numerics.moments import Moments


@runtime_checkable
class Bound(Protocol):
    """An upper confidence bound on a mean. Make it a frozen dataclass: it is a jit cache key."""

    @property
    def exact(self) -> bool:
        """Whether it misses at most delta of the time for every distribution on the support."""

    def upper(self, sample: Sample, delta: Float[Array, ""]) -> Float[Array, ""]:
        """The bound at confidence 1 - delta; infinite if the sample proves nothing."""

    def predict(self, moments: Moments, support: Support, delta: Array) -> Float[Array, "..."]:
        """A cheap, differentiable guess at `upper` for a sample with these moments."""
