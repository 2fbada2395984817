"""This module bounds a linear combination term by term, with Bonferroni's correction.

If the combination has k terms with coefficients c_t, its bound is

    sum over t of |c_t| * U_t(delta / k),

where U_t is the term's own upper bound on its values, or on the negated values if c_t < 0. The sum
misses only if one of its terms does. So it holds however the groups overlap, and is exact if every
U_t is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.bounds.bound import Bound, checked_upper
from seldojax.bounds.joint.groups import UpperBounds, sum_of_used
from seldojax.bounds.sample import Sample
from seldojax.bounds.samples import Samples


@dataclass(frozen=True)
class TermLimits:
    """`TermLimits` holds each sample's own bound, from both sides, at each of several deltas.

    Attributes:
        table: the upper bounds on the means of the K samples, followed by those on the means of
            the negated samples. It has a column for each delta.
    """

    table: Float[Array, "2K deltas"]

    @classmethod
    def of(
        cls,
        samples: Samples,
        bounds: Sequence[Bound],
        deltas: Float[Array, " deltas"],
        *,
        in_turn: bool = False,
    ) -> "TermLimits":
        """Evaluate each sample's bound. Taking the deltas `in_turn` saves memory if many."""

        def at_each_delta(side: Sample, bound_index: int) -> Array:
            at_delta = partial(checked_upper, bounds[bound_index], side)
            return lax.map(at_delta, deltas) if in_turn else jax.vmap(at_delta)(deltas)

        # A user's bound need not be hashable, so the first equal one's position stands for it.
        first_equal_bounds = [bounds.index(bound) for bound in bounds]
        return cls(samples.and_negated().map(at_each_delta, 2 * first_equal_bounds))

    def of_terms(
        self, terms: Int[Array, "J T"], coefficients: Float[Array, "J T"]
    ) -> Float[Array, "J T deltas"]:
        """Return the upper bounds on each coefficient times its mean, or 0 for an unused term."""
        side = jnp.where(coefficients < 0, terms + len(self.table) // 2, terms)
        limits = jnp.abs(coefficients)[..., None] * self.table[side]
        return jnp.where(coefficients[..., None] != 0, limits, 0)


def termwise_test(
    samples: Samples,
    bounds: Sequence[Bound],
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
) -> UpperBounds:
    """Return the function that bounds each combination term by term."""
    limits = TermLimits.of(samples, bounds, equal_shares(delta, terms.shape[1]))

    def upper(coefficients: Array) -> Array:
        return bonferroni_sum(limits.of_terms(terms, coefficients), coefficients != 0)

    return upper


def equal_shares(delta: Float[Array, ""], most_terms: int) -> Float[Array, " T"]:
    """Return each term's share of delta in a combination of 1, 2, ..., `most_terms` terms."""
    return delta / jnp.arange(1, most_terms + 1, dtype=delta.dtype)


def bonferroni_sum(limits: Float[Array, "J T T"], used: Bool[Array, "J T"]) -> Float[Array, " J"]:
    """Add the used terms' limits at their share of delta. The last axis follows `equal_shares`."""
    share = used.sum(axis=1) - 1
    return sum_of_used(limits[jnp.arange(len(limits)), :, share], used)
