"""This module combines any exact bounds on disjoint groups into one exact bound.

It uses Fisher's method for independent p-values (Statistical Methods for Research Workers, 4th
edition, 1932). The groups' conditions must prove that they share no row, and the bounds must use no
random numbers. Condition on which rows are in which group. The T samples, and so their bounds, are
then independent. Let m_t be term t's true value, and U_t(d) its upper bound at delta = d.

1. Let x be the value that a sum of T standard exponential variables exceeds with probability delta.
   Divide it into N steps of length h = x / N.
2. Let V_t(k) be the largest of U_t(exp(-h)), ..., U_t(exp(-k * h)), for k from 1 to N. It grows
   with k even if U_t does not, and it misses with probability at most exp(-k * h).
3. Let K_t be the number of k for which V_t(k) < m_t. Then P(K_t >= k) <= exp(-k * h), so h * K_t is
   no larger in distribution than a standard exponential variable. The K_t are independent, so
   their sum is below N with probability at least 1 - delta.
4. In that case m_t <= V_t(K_t + 1) for every t. So the bound is the largest sum of V_t(k_t + 1)
   over all whole numbers k_t >= 0 whose sum is below N.

The method weighs all terms equally, so it is wider than the termwise bound if one term has nearly
all the uncertainty. The termwise bound is used in that case, and where the groups could overlap.
The choice depends only on the coefficients, the supports, the conditions and the groups' sizes.
Taking whichever bound came out lower would not be valid.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.bounds.bound import Bound
from seldojax.bounds.joint.groups import UpperBounds, any_pair, count_groups
from seldojax.bounds.joint.termwise import TermLimits, bonferroni_sum, equal_shares
from seldojax.bounds.samples import Samples

# This is N. Every step evaluates each bound once more. With two terms, rounding to whole steps
# widens Hoeffding's bound by the factor sqrt((N + 1) / N), which is 3% for 16 steps.
_STEPS = 16
# Longer combinations are bounded termwise. Each term can lose a step to rounding, and the least
# delta, exp(-x), must stay well inside float32's range. The limit is a judgement.
MOST_FISHER_TERMS = 16
# No bound is asked for a larger delta than this, because some formulas hold only up to 1/2. A bound
# at a smaller delta is also valid at a larger one.
_LARGEST_DELTA = 0.5
# Newton's method finds x to five digits in this many steps, for any delta up to 1/2.
_NEWTON_STEPS = 5
# x is raised by this factor, which is far more than the rounding of those steps in float32.
_ROUND_UP = 1 + 1e-5


def fisher_test(
    samples: Samples,
    bounds: Sequence[Bound],
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
    exclusive: Bool[Array, "#K #K"],
) -> UpperBounds:
    """Return the function that bounds each combination by Fisher's method, or else termwise."""
    most_terms = terms.shape[1]
    step = gamma_critical(delta, most_terms) / _STEPS
    step_deltas = jnp.exp(-step * jnp.arange(1, _STEPS + 1, dtype=delta.dtype))
    step_deltas = jnp.minimum(step_deltas, _LARGEST_DELTA)
    deltas = jnp.concatenate([equal_shares(delta, most_terms), step_deltas])
    limits = TermLimits.of(samples, bounds, deltas, in_turn=True)

    groups = count_groups(samples)
    may_overlap = (groups.shared > 0) | ~exclusive
    low = samples.supports.low
    high = samples.supports.high
    span = jnp.where(jnp.isfinite(high - low), high - low, 1)
    spread = span * lax.rsqrt(groups.sizes.astype(delta.dtype))

    def upper(coefficients: Array) -> Array:
        """Bound each combination both ways, and keep the way that its groups call for."""
        used = coefficients != 0
        at_shares, at_steps = jnp.split(limits.of_terms(terms, coefficients), [most_terms], axis=-1)
        spreads = jnp.where(used, jnp.abs(coefficients) * spread[terms], 0)
        disjoint = ~any_pair(may_overlap, terms, used)
        use_fisher = disjoint & _is_narrower_than_termwise(spreads, step, delta)
        return jnp.where(use_fisher, _largest_sum(at_steps), bonferroni_sum(at_shares, used))

    return upper


def gamma_critical(delta: Float[Array, ""], terms: int) -> Float[Array, ""]:
    """Return at least the x that a sum of `terms` standard exponentials exceeds with chance delta.

    That chance is S(x) = exp(-x) * (sum of x^i / i! for i below `terms`). log S is concave and
    falls, so Newton's method stays above the root if it starts there. Bonferroni's inequality gives
    such a start.
    """
    x = terms * jnp.log(terms / delta)
    for _ in range(_NEWTON_STEPS):
        # Horner's rule gives S(x) divided by the density at x, which is -1 / (the slope of log S).
        ratio = jnp.ones_like(x)
        for index in range(1, terms):
            ratio = 1 + index * ratio / x
        log_density = (terms - 1) * jnp.log(x) - x - math.lgamma(terms)
        x += ratio * (log_density + jnp.log(ratio / delta))
    return x * _ROUND_UP


def typical_delta(delta: Float[Array, ""], terms: int) -> Float[Array, ""]:
    """Return the delta at which equally uncertain terms' bounds add up to Fisher's bound."""
    step = gamma_critical(delta, terms) / _STEPS
    return jnp.minimum(jnp.exp(-step * (_STEPS - 1 + terms) / terms), _LARGEST_DELTA)


def _is_narrower_than_termwise(
    spreads: Float[Array, "J T"], step: Float[Array, ""], delta: Float[Array, ""]
) -> Bool[Array, " J"]:
    """Return whether Fisher's method would be the narrower if every term had Hoeffding's bound.

    That bound's width is proportional to spread * sqrt(log(1 / delta)), where a term's spread is
    |coefficient| * range / sqrt(rows). It stands in for any bound because it reads no values.
    """
    terms = jnp.sum(spreads > 0, axis=1).astype(step.dtype)
    shares = spreads / spreads.sum(axis=1, keepdims=True)
    squared_width = (_STEPS - 1 + terms) * step * jnp.sum(shares**2, axis=1)
    return squared_width < jnp.log(terms / delta)


def _largest_sum(limits: Float[Array, "J T steps"]) -> Float[Array, " J"]:
    """Return the largest sum of one limit from each term, whose positions add up to less than N."""
    has_nan = jnp.isnan(limits).any(axis=(1, 2))  # XLA's maximum alone may drop a NaN.
    limits = lax.cummax(limits, axis=2)
    # `best[:, b]` is the largest sum over the terms so far, if their positions add up to b. The
    # next term takes position k, and leaves `remaining[b, k]` to those before it.
    remaining = np.arange(_STEPS)[:, None] - np.arange(_STEPS)
    best = limits[:, 0]
    for term in range(1, limits.shape[1]):
        sums = best[:, np.maximum(remaining, 0)] + limits[:, term, None, :]
        best = jnp.where(remaining >= 0, sums, -jnp.inf).max(axis=2)
    size = jnp.abs(limits).max(axis=2).sum(axis=1)
    rounding = limits.shape[1] * jnp.finfo(limits.dtype).eps * size
    return jnp.where(has_nan, jnp.nan, best[:, -1] + rounding)
