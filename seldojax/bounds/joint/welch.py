"""This module has the default bound on a combination in which some values have no range.

It is Welch's t bound, and is approximate. For terms with coefficients c_t, it is

    sum over t of c_t * mean_t  +  critical value * standard error.

It differs from the textbook's bound in four ways.

1. Groups may overlap. A row's *influence* is the sum of c_t * (x_t - mean_t) / sqrt(n_t (n_t - 1))
   over the terms that select it, and the variance is the sum of the squared influences. That is
   Welch's variance for disjoint groups, and the paired t test's for terms on the same rows.
2. The degrees of freedom are Satterthwaite's, with more weight on the smaller groups.
3. A term with a range gains one imagined row at its worse end, for a rare event not yet seen.
4. The critical value is raised for skewness as in `SkewCorrectedT`, and the same samples are
   refused. So is a combination with no variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.bounds.joint.groups import (
    UpperBounds,
    count_groups,
    standard_scores,
    status_of,
    sum_of_used,
)
from seldojax.bounds.samples import Samples
from seldojax.bounds.student import (
    LEAST_ROWS,
    error_inflation,
    hall_critical,
    has_heavy_tail,
    lacks_variance,
)
from seldojax.data.rows import Data
from seldojax.numerics.student_t import rough_t_critical, t_critical

# At most this many influences are held at once, over combinations, terms and a chunk's rows. That
# is 16 MB in float32. It is a judgement, which trades memory against the length of a loop.
_MOST_NUMBERS = 2**22
# The groups are weighted by their t quantiles at a delta of at most this, because every quantile is
# zero at a delta of 1/2. The value is a judgement.
_LARGEST_WEIGHTING_DELTA = 0.25
# A sum of squares below this has no skewness to compute, because its power 1.5 would come near the
# smallest float32.
_NEGLIGIBLE_SQUARES = 1e-20


class _InfluenceSums(NamedTuple):
    """`_InfluenceSums` holds the sums of the squares and the cubes of the rows' influences.

    Attributes:
        squares, cubes: the sums over all the rows.
        group_squares, group_cubes: the sums over the rows of each term's group.
    """

    squares: Float[Array, " J"]
    cubes: Float[Array, " J"]
    group_squares: Float[Array, "J T"]
    group_cubes: Float[Array, "J T"]


def welch_test(
    samples: Samples, terms: Int[Array, "J T"], delta: Float[Array, ""], *, may_overlap: bool = True
) -> UpperBounds:
    """Return the function that gives Welch's bound on each combination.

    If the groups may overlap, each call of it makes a pass over the rows. A covariance matrix would
    spare that pass, but would round away the variance of a difference of nearly equal measures.
    """
    moments = samples.moments
    shared = count_groups(samples).shared if may_overlap else jnp.diag(moments.count)
    influence_sums = _influence_sums if may_overlap else _influence_sums_of_disjoint
    count = jnp.maximum(moments.count, 1)
    freedom = jnp.maximum(count - 1, 1)
    bounded = jnp.asarray([kind.bounded for kind in samples.supports.kinds])
    low = samples.supports.low
    high = samples.supports.high
    refused = ~bounded & (lacks_variance(moments) | (moments.count < LEAST_ROWS))
    status = status_of(samples, moments.count) + jnp.where(refused, jnp.inf, 0)

    # This is 1 / freedom for a term with itself or with another on the same rows, and 0 for
    # disjoint groups.
    root = lax.rsqrt(count * freedom)
    coupling = (shared * jnp.outer(root, root))[terms[:, :, None], terms[:, None, :]]
    # A small group's variance is often underestimated, so it is weighted by its own t squared.
    weighting_delta = jnp.minimum(delta, _LARGEST_WEIGHTING_DELTA)
    group_weight = (rough_t_critical(weighting_delta, freedom) ** 2)[terms]

    mean = moments.mean[terms]
    sd = moments.sd[terms]
    rows = count[terms]
    has_range = bounded[terms]
    skewness = samples.skewness[terms] * lax.rsqrt(rows)

    def upper(coefficients: Array) -> Array:
        """Return the estimate plus the width, for each combination."""
        used = coefficients != 0
        worse_end = jnp.where(coefficients > 0, high[terms], low[terms])
        imagined = jnp.where(used & has_range, coefficients * (worse_end - mean) / (rows + 1), 0)
        errors = jnp.where(used, coefficients * sd * lax.rsqrt(rows), 0)
        # Squares and cubes are taken in this unit, so that they cannot underflow.
        unit = jnp.maximum(jnp.abs(errors), imagined).max(axis=1, keepdims=True)
        sums = influence_sums(samples, terms, errors / unit * lax.rsqrt(freedom[terms]))
        variance = sums.squares + jnp.sum((imagined / unit) ** 2, axis=1)
        error = unit[:, 0] * jnp.sqrt(variance)

        term_variances = (errors / unit) ** 2 + (imagined / unit) ** 2
        weighted_variances = jnp.where(used, group_weight * term_variances, 0)
        t = t_critical(delta, _degrees_of_freedom(weighted_variances, coupling))
        term_skewness = jnp.where(used & ~has_range, jnp.sign(coefficients) * skewness, 0)
        critical = _raised_for_skewness(t, sums, variance, term_skewness, rows, used, has_range)

        sizes = jnp.abs(coefficients) * (jnp.abs(mean) + sd) * lax.rsqrt(rows)
        varies = error > 2 * jnp.finfo(error.dtype).eps * sum_of_used(sizes, used)
        estimate = sum_of_used(coefficients * mean + imagined, used)
        bound = jnp.where(varies, estimate + error * critical, jnp.inf)
        failure = sum_of_used(status[terms], used)
        return jnp.where(used.any(axis=1) & (failure == 0), bound, failure)

    return upper


def _degrees_of_freedom(
    variances: Float[Array, "J T"], coupling: Float[Array, "J T T"]
) -> Float[Array, " J"]:
    """Return (sum of v_t)^2 / (sum of v_s * coupling_st * v_t), for the terms' variances v_t.

    For disjoint groups this is Satterthwaite's formula, and for terms on the same n rows, n - 1.
    """
    pairs = jnp.sum(variances[:, :, None] * coupling * variances[:, None, :], axis=(1, 2))
    return variances.sum(axis=1) ** 2 / pairs


def _raised_for_skewness(
    t: Float[Array, " J"],
    sums: _InfluenceSums,
    variance: Float[Array, " J"],
    term_skewness: Float[Array, "J T"],
    rows: Float[Array, "J T"],
    used: Bool[Array, "J T"],
    has_range: Bool[Array, "J T"],
) -> Float[Array, " J"]:
    """Return the critical value t as raised for skewness, or infinity if a group has a heavy tail.

    Hall's correction uses the skewness of the whole combination. Opposite skews cancel in that,
    although each group can still miss its own tail, and so can one of two terms on the same rows.
    So each term also gets the factor of `error_inflation`, for the skewness of its group's
    influences or of its own mean, whichever is larger. The factors are averaged with the groups'
    variances as weights.
    """
    group_squares = jnp.where(used, sums.group_squares, 0)
    exempt = has_range | (group_squares < _NEGLIGIBLE_SQUARES)
    group_skewness = jnp.where(exempt, 0, sums.group_cubes / group_squares**1.5)
    # On normal values, the skewness of a mean is estimated with a standard error of sqrt(6) / n.
    # Taking that off keeps chance alone from widening the bound.
    term_skewness = term_skewness - 6**0.5 / rows
    factors = error_inflation(t[:, None], jnp.maximum(group_skewness, term_skewness), rows)
    factor = jnp.sum(group_squares * factors, axis=1) / group_squares.sum(axis=1)
    # The factor is NaN if only imagined rows vary, and `fmax` then leaves Hall's value.
    critical = jnp.fmax(hall_critical(t, sums.cubes / variance**1.5), t * factor)
    return jnp.where(has_heavy_tail(group_skewness, rows).any(axis=1), jnp.inf, critical)


def _influence_sums_of_disjoint(
    samples: Samples, terms: Int[Array, "J T"], weights: Float[Array, "J T"]
) -> _InfluenceSums:
    """Do as `_influence_sums` does for groups that share no row, from their moments alone.

    A row's influence is then one weight times one standard score. The squares of a sample's n
    standard scores add up to n - 1, and their cubes to n times its skewness.
    """
    moments = samples.moments
    varies = (moments.sd > 0) & jnp.isfinite(moments.mean)
    squares = weights**2 * jnp.where(varies, moments.count - 1, 0)[terms]
    cubes = weights**3 * jnp.where(varies, moments.count * samples.skewness, 0)[terms]
    return _InfluenceSums(squares.sum(axis=1), cubes.sum(axis=1), squares, cubes)


def _influence_sums(
    samples: Samples, terms: Int[Array, "J T"], weights: Float[Array, "J T"]
) -> _InfluenceSums:
    """Sum the powers of each row's influence, which is the weighted sum of its standard scores."""
    moments = samples.moments
    rows = samples.rows
    at_once = max(_MOST_NUMBERS // (terms.shape[1] * rows.chunk), 1)

    def powers(batch: Data, mask: Array) -> tuple[Array, Array]:
        """Return one chunk's sums: first over all its rows, and then over each term's group."""
        values, selected = samples.read(batch)
        scores = standard_scores(values, selected & mask, moments)

        def of_combination(combination: tuple[Array, Array]) -> tuple[Array, Array]:
            positions, term_weights = combination
            influence = jnp.sum(scores[positions] * term_weights[:, None], axis=0)
            parts = jnp.vstack([influence, jnp.where(selected[positions], influence, 0)])
            return jnp.sum(parts**2, axis=1), jnp.sum(parts**3, axis=1)

        return lax.map(of_combination, (terms, weights), batch_size=min(at_once, len(terms)))

    squares, cubes = rows.sum(powers)
    return _InfluenceSums(squares[:, 0], cubes[:, 0], squares[:, 1:], cubes[:, 1:])
