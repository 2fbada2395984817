"""This module combines any bounds into one approximate bound, however their groups overlap.

It uses the method of variance estimates recovery (MOVER) of Zou and Donner, "Construction of
confidence limits about effect measures: a general approach", Statistics in Medicine 27, 2008. Each
term gets its own bound at the whole delta. The distance w_t from the term's estimate to that bound
stands for z standard errors, so the distances combine as standard errors do:

    bound = estimate + sqrt(sum over t of w_t^2 + sum over s != t of r_st * w_s * w_t),

where r_st is the correlation of the two terms' estimates. It is 0 for disjoint groups. With
Student's t it is then a little wider than the textbook Welch bound.

Two changes are ours, and can only widen the bound.

- A cautious bound is wider than z standard errors, and its surplus does not cancel between
  correlated terms as their errors do. So the second sum is also computed with each w_t cut to the
  width of Student's t, and the larger result is used.
- The difference of two measures on the same rows may be skewed, or may not vary in the sample,
  although neither measure is so. No term's bound can see that. So where groups share a row, the
  result is never below the bound in `welch`, which does.

The method rests on the estimates being nearly normal, so it is approximate even if some of the
bounds are exact.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seldojax.bounds.bound import Bound
from seldojax.bounds.joint.groups import (
    UpperBounds,
    any_pair,
    count_groups,
    standard_scores,
    sum_of_used,
)
from seldojax.bounds.joint.termwise import TermLimits
from seldojax.bounds.joint.welch import welch_test
from seldojax.bounds.samples import Samples
from seldojax.data.rows import Data
from seldojax.numerics.student_t import expanded_t_critical

# A correlation is taken to be off by up to this many units in the last place, so that rounding
# cannot cancel the whole width of nearly equal measures. It is a judgement for long sums.
_CORRELATION_ROUNDINGS = 64


def mover_test(
    samples: Samples,
    bounds: Sequence[Bound],
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
) -> UpperBounds:
    """Return the function that bounds each combination by MOVER."""
    limits = TermLimits.of(samples, bounds, delta[None])
    moments = samples.moments
    critical = jnp.maximum(expanded_t_critical(delta, moments.count - 1), 0)
    t_width = critical * moments.sd * lax.rsqrt(moments.count)
    correlation = _correlation_of_means(samples)[terms[:, :, None], terms[:, None, :]]
    correlation = jnp.where(jnp.eye(terms.shape[1], dtype=bool), 0, correlation)
    rounding = _CORRELATION_ROUNDINGS * jnp.finfo(delta.dtype).eps * jnp.abs(correlation)
    share_a_row = count_groups(samples).shared > 0
    welch = welch_test(samples, terms, delta)

    def upper(coefficients: Array) -> Array:
        """Combine the terms' widths, unless a term's own bound is infinite or NaN."""
        used = coefficients != 0
        term_limits = limits.of_terms(terms, coefficients)[..., 0]
        estimates = jnp.where(used, coefficients * moments.mean[terms], 0)
        widths = jnp.maximum(term_limits - estimates, 0)
        cut_widths = jnp.where(used, jnp.minimum(widths, jnp.abs(coefficients) * t_width[terms]), 0)
        # Squares are taken in units of the largest width, so that they cannot underflow.
        unit = widths.max(axis=1, keepdims=True)
        unit = jnp.where(unit > 0, unit, 1)
        sign = jnp.sign(coefficients)
        signed_correlation = sign[:, :, None] * correlation * sign[:, None, :] + rounding

        def cross_terms(parts: Array) -> Array:
            parts = parts / unit
            return jnp.sum(parts[:, :, None] * signed_correlation * parts[:, None, :], axis=(1, 2))

        square = jnp.sum((widths / unit) ** 2, axis=1)
        square += jnp.maximum(cross_terms(widths), cross_terms(cut_widths))
        bound = sum_of_used(estimates, used) + unit[:, 0] * jnp.sqrt(jnp.maximum(square, 0))
        overlap = any_pair(share_a_row, terms, used)
        bound = jnp.where(overlap, jnp.maximum(bound, welch(coefficients)), bound)
        return jnp.where(jnp.isfinite(term_limits).all(axis=1), bound, term_limits.sum(axis=1))

    return upper


def _correlation_of_means(samples: Samples) -> Float[Array, "K K"]:
    """Return the correlation of each pair of sample means, or 0 if either sample does not vary.

    Only the rows that two groups share make their means covary. So the correlation is the cosine of
    the angle between the samples' standard scores, with a score of 0 for a row outside the group.
    """
    moments = samples.moments

    def products(batch: Data, mask: Array) -> Array:
        values, selected = samples.read(batch)
        scores = standard_scores(values, selected & mask, moments)
        return jnp.matmul(scores, scores.T, precision="highest")

    inner_products = samples.rows.sum(products)
    squares = jnp.diagonal(inner_products)
    inverse_length = jnp.where(squares > 0, lax.rsqrt(squares), 0)
    return inner_products * jnp.outer(inverse_length, inverse_length)
