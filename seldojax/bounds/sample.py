"""This module has what a bound is given: values, and what is known about them in advance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seldojax.data.arrays import FloatScalar, IntScalar, as_floats
from seldojax.data.rows import Data, Rows, Total, count_rows
from seldojax.errors import InputError
from seldojax.numerics.moments import Moments, Read, moments_and_skewness, read_chunk

# A value may lie outside its support by two roundings of the larger end in float32, because the end
# and the value may each have been rounded.
_ROUNDING_OF_ENDS = 2 * float(jnp.finfo(jnp.float32).eps)
# That allowance is at most this share of the range, so that a narrow range far from zero is still
# enforced. The share is a judgement.
_MOST_ROUNDING = 1e-5


@jax.tree_util.register_static
@dataclass(frozen=True)
class Support:
    """A `Support` says that the values lie from `low` to `high` or, if `binary`, equal one of them.

    Args:
        low, high: the ends. Either may be infinite.
        binary: whether no value lies between them.

    >>> Support(0.0, 1.0).bounded, Support(low=0.0).bounded
    (True, False)
    """

    low: FloatScalar = -math.inf
    high: FloatScalar = math.inf
    binary: bool = False

    @property
    def finite_ends(self) -> tuple[bool, ...]:
        """Return whether the low end and the high end are finite. An array always counts as so."""
        ends = (self.low, self.high)
        return tuple(not isinstance(end, Real) or math.isfinite(end) for end in ends)

    @property
    def bounded(self) -> bool:
        """Return whether both ends are finite, so that the values have a range."""
        return all(self.finite_ends)

    @property
    def span(self) -> FloatScalar:
        """Return the length of the range."""
        return self.high - self.low

    @property
    def unit(self) -> Array:
        """Return the span, or 1 if that is zero, so that it is safe to divide by."""
        return jnp.where(self.span > 0, self.span, 1)

    @property
    def kind(self) -> Self:
        """Return a key that is equal for supports that one piece of compiled code can serve."""
        return self

    def with_ends(self, low: FloatScalar, high: FloatScalar) -> Self:
        """Return the support of this kind with these ends. A plain one is the only of its kind."""
        return self

    def __neg__(self) -> Self:
        """Return the support of the negated values."""
        return type(self)(-self.high, -self.low, self.binary)

    def contains(self, values: Array) -> Bool[Array, "..."]:
        """Return whether each value is in the support, allowing for the rounding of its ends."""
        size: FloatScalar = 0.0
        for end in compress((self.low, self.high), self.finite_ends):
            size = jnp.maximum(size, jnp.abs(end))
        rounding = jnp.minimum(_ROUNDING_OF_ENDS * size, _MOST_ROUNDING * self.span)
        if self.binary:
            return jnp.minimum(abs(values - self.low), abs(values - self.high)) <= rounding
        return (values >= self.low - rounding) & (values <= self.high + rounding)


@jax.tree_util.register_pytree_node_class
class TracedSupport(Support):
    """A `TracedSupport` passes its finite ends to a compiled program as arguments.

    The ends of a plain `Support` are constants of the program, so each new range compiles again.
    """

    @property
    def kind(self) -> Self:
        """Return what the compiled code depends on, with 0 in place of each finite end."""
        return self.with_ends(0.0, 0.0)

    def with_ends(self, low: FloatScalar, high: FloatScalar) -> Self:
        """Return the support with these in place of its finite ends."""
        has_low, has_high = self.finite_ends
        return type(self)(
            low if has_low else -math.inf, high if has_high else math.inf, self.binary
        )

    def tree_flatten(self) -> tuple[list[FloatScalar | None], bool]:
        """Return the finite ends as leaves, with None for an infinite one, and `binary`."""
        ends = zip((self.low, self.high), self.finite_ends, strict=True)
        return [end if finite else None for end, finite in ends], self.binary

    @classmethod
    def tree_unflatten(cls, binary: bool, ends: Sequence[FloatScalar | None]) -> Self:
        """Rebuild the support from what `tree_flatten` returned."""
        low, high = ends
        return cls(-math.inf if low is None else low, math.inf if high is None else high, binary)


class Counts(NamedTuple):
    """`Counts` holds how many values of a two-level sample are `highs`, and its `size`."""

    highs: Int[Array, "..."]
    size: Int[Array, "..."]

    def mirrored(self) -> "Counts":
        """Return the counts of the negated values."""
        return Counts(self.size - self.highs, self.size)


@dataclass(frozen=True)
class Sample:
    """A `Sample` stands for independent values in random order.

    The values are not stored. They are computed from the rows a chunk at a time, whenever they are
    read. Make a sample with `Sample.of`.

    Attributes:
        read: the function that gives a chunk's values, and a mask of those that count.
        rows: the rows that `read` is applied to.
        support: what is known of the values.
        moments: their `mean`, `sd` and `count`.
        skewness: their third standardised moment.
        inside: whether all of them are in the support, or None if that has not been checked.
        counts: for two-level values that have been counted, those counts. Otherwise it is None.

    >>> sample = Sample.of([1.0, 3.0, 5.0])
    >>> float(sample.sum(lambda values, mask: jnp.where(mask, values**2, 0).sum()))
    35.0
    """

    read: Read
    rows: Rows
    support: Support
    moments: Moments
    skewness: Float[Array, ""]
    inside: Bool[Array, ""] | None = None
    counts: Counts | None = None

    @classmethod
    def over(cls, read: Read, rows: Rows, support: Support) -> "Sample":
        """Return the sample of the values that `read` gives for these rows."""
        moments, skewness = moments_and_skewness(read, rows)
        return cls(read, rows, support, moments, skewness)

    @classmethod
    def of(
        cls, values: ArrayLike, mask: ArrayLike | None = None, support: Support | None = None
    ) -> "Sample":
        """Return the sample of the entries of a vector, or those of them that `mask` selects."""
        values = as_floats("values", values)
        mask = None if mask is None else jnp.asarray(mask, bool)
        if values.ndim != 1:
            raise InputError(f"values must be a vector, but has shape {values.shape}")
        if mask is not None and mask.shape != values.shape:
            raise InputError(f"mask has shape {mask.shape}, but values has shape {values.shape}")
        if values.size == 0:
            # A chunk cannot be empty, so it gets one row that does not count.
            values = jnp.zeros(1, values.dtype)
            mask = jnp.zeros(1, bool)
        rows = Rows.whole((values, mask), chunked=True)
        return cls.over(lambda batch: batch, rows, support or Support())

    def __neg__(self) -> "Sample":
        """Return the negated values. Minus an upper bound on them is a lower bound on these."""

        def read(batch: Data) -> tuple[Array, Array | None]:
            values, selected = self.read(batch)
            return -values, selected

        moments = replace(self.moments, mean=-self.moments.mean)
        counts = None if self.counts is None else self.counts.mirrored()
        return Sample(read, self.rows, -self.support, moments, -self.skewness, self.inside, counts)

    def sum(self, term: Callable[[Array, Array], Total]) -> Total:
        """Add up `term(values, mask)` over the chunks. Entries outside the mask may be NaN."""
        return self.rows.sum(lambda batch, mask: term(*read_chunk(self.read, batch, mask)))

    def fold(self, step: Callable[[Total, Array, Array], Total], state: Total) -> Total:
        """Apply `state = step(state, values, mask)` to the chunks, in the order of the rows.

        Each chunk begins with the next unread row, however the data is padded.
        """
        return fold_in_order(self.read, self.rows, step, state)

    def arrays(self) -> tuple[Float[Array, " rows"], Bool[Array, " rows"]]:
        """Return all the values at once, and a mask of those that count."""
        return read_chunk(self.read, *self.rows.in_one_chunk().chunk_at(0))

    def within_support(self) -> Bool[Array, ""]:
        """Return whether every value that counts is in the support."""
        if self.inside is not None:
            return self.inside
        if not any(self.support.finite_ends):
            return jnp.asarray(True)

        def count_outside(values: Array, mask: Array) -> Array:
            return jnp.sum(mask & ~self.support.contains(values), dtype="int32")

        return self.sum(count_outside) == 0


def fold_in_order(
    read: Read, rows: Rows, step: Callable[[Total, Array, Array], Total], state: Total
) -> Total:
    """Do as `Sample.fold` does, for the values that `read` gives."""
    total = count_rows(rows.data)

    def visit(index: IntScalar, state: Total) -> Total:
        values, mask = read_chunk(read, *rows.chunk_at(index))
        # A chunk that would overrun the data starts earlier, with rows that it masks out.
        # Rolling those to its end makes the result independent of the padding.
        moved = jnp.maximum(rows.start + (index + 1) * rows.chunk - total, 0)
        return step(state, jnp.roll(values, -moved, -1), jnp.roll(mask, -moved, -1))

    if rows.chunk == total:
        return visit(0, state)
    return rows.for_each_chunk(visit, state)
