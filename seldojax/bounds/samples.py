"""This module holds several samples of the same rows, as arrays with an axis for the samples.

A constraint on 50 groups has 50 samples. With that axis, its program is no longer than one for 2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PyTree

from seldojax.bounds.sample import Counts, Sample, Support, fold_in_order
from seldojax.bounds.weighted import WeightedSample, WeightedSums
from seldojax.compiling.alike import Labels, Stacked, map_alike
from seldojax.data.arrays import IntScalar, pick
from seldojax.data.rows import Data, Rows, Total
from seldojax.numerics.moments import Moments

Output = TypeVar("Output")


@dataclass(frozen=True)
class Supports:
    """`Supports` holds the supports of K samples.

    Attributes:
        kinds: the `kind` of each, which says what ends it has and whether it has two levels.
        low, high: their ends.
    """

    kinds: Sequence[Support]
    low: Float[Array, " K"]
    high: Float[Array, " K"]

    @classmethod
    def of(cls, supports: Sequence[Support], dtype: DTypeLike) -> Self:
        """Join some supports, and give their ends this dtype."""
        supports = Stacked.of(supports)

        def ends(support: Support) -> tuple[Array, Array]:
            return jnp.asarray(support.low, dtype), jnp.asarray(support.high, dtype)

        return cls([form.kind for form in supports.forms], *map_alike(ends, supports))

    def __getitem__(self, index: int) -> Support:
        """Return one of the supports."""
        return self.kinds[index].with_ends(self.low[index], self.high[index])

    def signed(self, positions: Sequence[int], negated: Sequence[bool]) -> Self:
        """Return the supports at these positions, of the negated values where that is marked."""
        kinds = [
            -self.kinds[position] if is_negated else self.kinds[position]
            for position, is_negated in zip(positions, negated, strict=True)
        ]
        low = pick(self.low, positions)
        high = pick(self.high, positions)
        marks = np.array(negated)
        return type(self)(kinds, jnp.where(marks, -high, low), jnp.where(marks, -low, high))

    def contain(self, values: Float[Array, "K rows"]) -> Bool[Array, "K rows"]:
        """Return whether each value is in its sample's support."""

        def contains(kind: Support, low: Array, high: Array, own_values: Array) -> Array:
            return kind.with_ends(low, high).contains(own_values)

        return map_alike(contains, Labels(self.kinds), self.low, self.high, values)


@dataclass(frozen=True)
class Samples:
    """`Samples` stands for K samples of the same rows. A sample's *group* is the rows it selects.

    Attributes:
        read: gives every sample's values in a chunk of rows, and a mask of those that it selects.
        rows, supports, moments, skewness, inside: as in `Sample`, with an entry for each sample.
        sums: as in `WeightedSample`, or None if the samples have no weights.
        counts: as in `Sample`.
    """

    read: Callable[[Data], tuple[Float[Array, "K rows"], Bool[Array, "K rows"]]]
    rows: Rows
    supports: Supports
    moments: Moments
    skewness: Float[Array, " K"]
    inside: Bool[Array, " K"]
    sums: WeightedSums | None = None
    counts: Counts | None = None

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """Join samples that share one `Rows`."""

        def read(batch: Data) -> tuple[Array, Array]:
            values, masks = zip(*(sample.read(batch) for sample in samples), strict=True)
            shape = values[0].shape
            selected = [jnp.broadcast_to(True if mask is None else mask, shape) for mask in masks]
            return jnp.stack(values), jnp.stack(selected)

        fields = [
            (
                sample.moments,
                sample.skewness,
                sample.within_support(),
                getattr(sample, "sums", None),
            )
            for sample in samples
        ]
        moments, *others = jax.tree.map(lambda *leaves: jnp.stack(leaves), *fields)
        supports = Supports.of([sample.support for sample in samples], moments.mean.dtype)
        return cls(read, samples[0].rows, supports, moments, *others)

    def __len__(self) -> int:
        """Return K."""
        return len(self.supports.kinds)

    def and_negated(self) -> "Samples":
        """Return these K samples, followed by the K samples of their negated values."""

        def joined(first: PyTree, second: PyTree) -> PyTree:
            return jax.tree.map(lambda *halves: jnp.concatenate(halves), first, second)

        def read(batch: Data) -> tuple[Array, Array]:
            values, selected = self.read(batch)
            return joined((values, selected), (-values, selected))

        count = len(self)
        return Samples(
            read=read,
            rows=self.rows,
            supports=self.supports.signed([*range(count)] * 2, [False] * count + [True] * count),
            moments=joined(self.moments, replace(self.moments, mean=-self.moments.mean)),
            skewness=joined(self.skewness, -self.skewness),
            inside=joined(self.inside, self.inside),
            sums=None if self.sums is None else joined(self.sums, self.sums.mirrored()),
            counts=None if self.counts is None else joined(self.counts, self.counts.mirrored()),
        )

    def map(
        self, fn: Callable[..., Output], labels: Sequence[object], *arrays: PyTree[Array]
    ) -> Output:
        """Return `fn(sample, label, *entries)` for each sample, stacked along a first axis.

        Each sample gets its own label, which is a hashable Python value, and its own entries of the
        arrays. Samples with the same label and kind of support are traced once, as one.
        """

        def read(index: IntScalar, batch: Data) -> tuple[Array, Array]:
            values, selected = self.read(batch)
            return values[index], selected[index]

        def of_one(kind: Support, label: object, fields: PyTree, entries: PyTree) -> Output:
            index, low, high, *summary, sums = fields
            sample = Sample(partial(read, index), self.rows, kind.with_ends(low, high), *summary)
            if sums is not None:
                sample = WeightedSample(**vars(sample), sums=sums)
            return fn(sample, label, *entries)

        supports = self.supports
        summary = self.moments, self.skewness, self.inside, self.counts
        fields = np.arange(len(self)), supports.low, supports.high, *summary, self.sums
        return map_alike(of_one, Labels(supports.kinds), Labels(labels), fields, arrays)

    def fold(self, step: Callable[[Total, Array, Array], Total], state: Total) -> Total:
        """Do as `Sample.fold` does, with the values and the masks of all the samples."""
        return fold_in_order(self.read, self.rows, step, state)
