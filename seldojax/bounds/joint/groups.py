"""This module has what the joint tests share: counting groups, and comparing them.

A sample's *group* is the set of rows that it selects.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Num

from seldojax.bounds.clopper_pearson import is_high
from seldojax.bounds.samples import Samples
from seldojax.data.rows import Data
from seldojax.numerics.moments import Moments

# Every joint test is such a function, from the coefficients to a bound on each combination.
UpperBounds: TypeAlias = Callable[[Float[Array, "J T"]], Float[Array, " J"]]


class GroupCounts(NamedTuple):
    """`GroupCounts` holds what one pass over the rows shows about K samples.

    Attributes:
        sizes: the number of rows in each group.
        highs: the number of its values that are nearer the top of their support than the bottom.
        shared: for each pair of groups, the number of rows that are in both.
        status: 0 for a sample that can be bounded, infinity for an empty one, and NaN for one with
            a value that is not finite or not in its support. Adding it to a bound fails the test.
    """

    sizes: Int[Array, " K"]
    highs: Int[Array, " K"]
    shared: Float[Array, "K K"]
    status: Float[Array, " K"]


def count_groups(samples: Samples) -> GroupCounts:
    """Count the rows of each group, and of each pair of groups, in one pass."""
    mean = samples.moments.mean
    supports = samples.supports

    def tally(batch: Data, mask: Array) -> tuple[Array, Array, Array]:
        values, selected = samples.read(batch)
        selected &= mask
        high = is_high(values, supports.low[:, None], supports.high[:, None])
        members = selected.astype(mean.dtype)
        sizes = selected.sum(axis=-1, dtype="int32")
        highs = (selected & high).sum(axis=-1, dtype="int32")
        return sizes, highs, members @ members.T

    def overlaps(batch: Data, mask: Array) -> Array:
        _, _, shared = tally(batch, mask)
        return shared

    if samples.counts is None:
        sizes, highs, shared = samples.rows.sum(tally)
    else:
        highs, sizes = samples.counts
        shared = samples.rows.sum(overlaps)
    return GroupCounts(sizes, highs, shared, status_of(samples, sizes))


def status_of(samples: Samples, sizes: Num[Array, " K"]) -> Float[Array, " K"]:
    """Return the `status` of `GroupCounts`, for samples that select these numbers of rows."""
    mean = samples.moments.mean
    status = jnp.where(jnp.isfinite(mean) & samples.inside, jnp.zeros_like(mean), jnp.nan)
    return jnp.where(sizes > 0, status, jnp.inf)


def are_disjoint(
    groups: GroupCounts,
    exclusive: Bool[Array, "#K #K"],
    terms: Int[Array, "J T"],
    coefficients: Float[Array, "J T"],
) -> Bool[Array, " J"]:
    """Return whether each combination's groups count as disjoint, and so as independent.

    Two groups must share no row of the sample. If they are not marked as `exclusive`, the
    population may still have rows that are in both. The sample is then one of the other rows, and
    the bound is about those, which the result reports: see `taken_as_exclusive` in
    `safety.constraint_bounds`. That is accepted only for groups with opposite signs, as in a gap
    between two flags, where the user compares the groups and so means them to be separate.

    The answer depends on which rows are in which group, and not on the rows' values.
    """
    pairs = (terms[:, :, None], terms[:, None, :])
    share_a_row = (groups.shared > 0)[pairs]
    unproved = ~jnp.broadcast_to(exclusive, groups.shared.shape)[pairs]
    negative = coefficients < 0
    same_sign = negative[:, :, None] == negative[:, None, :]
    used = coefficients != 0
    return ~jnp.any(_pairs_in_use(used) & (share_a_row | (unproved & same_sign)), axis=(1, 2))


def any_pair(
    marked: Bool[Array, "K K"], terms: Int[Array, "J T"], used: Bool[Array, "J T"]
) -> Bool[Array, " J"]:
    """Return whether each combination uses two different samples that are `marked` as a pair."""
    return jnp.any(_pairs_in_use(used) & marked[terms[:, :, None], terms[:, None, :]], axis=(1, 2))


def _pairs_in_use(used: Bool[Array, "J T"]) -> Bool[Array, "J T T"]:
    """Mark the pairs of different terms that each combination uses."""
    return used[:, :, None] & used[:, None, :] & ~jnp.eye(used.shape[1], dtype=bool)


def standard_scores(
    values: Float[Array, "K rows"], selected: Bool[Array, "K rows"], moments: Moments
) -> Float[Array, "K rows"]:
    """Return (value - mean) / sd, or 0 if the row is not selected or the sample does not vary."""
    varies = (moments.sd > 0) & jnp.isfinite(moments.mean)
    scores = (values - moments.mean[:, None]) / moments.sd[:, None]
    return jnp.where(selected & varies[:, None], scores, 0)


def sum_of_used(parts: Float[Array, "J T"], used: Bool[Array, "J T"]) -> Float[Array, " J"]:
    """Return the sum of the parts that each combination uses, rounded up."""
    parts = jnp.where(used, parts, 0)
    additions = jnp.maximum(used.sum(axis=1) - 1, 0).astype(parts.dtype)
    return parts.sum(axis=1) + additions * jnp.finfo(parts.dtype).eps * jnp.abs(parts).sum(axis=1)
