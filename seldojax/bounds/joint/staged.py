"""This module has the exact joint test for values with a range, in disjoint groups.

It is the betting bound (`bounds.betting`) with one gambler for all the groups. Scale and orient
each term's values x to lie from 0 to 1, so that the combination is a constant plus the sum of
a_t * mu_t, with a_t >= 0. Condition on which rows are in which group. The groups' counts are then
fixed, and all the values are independent, each with its group's mean mu_t.

1. Cut each group's rows, in their random order, into stages. Group t has n_ts rows in stage s.
2. From the counts and the earlier stages alone, choose a bet b_s >= 0 for the stage, and a centre
   m_ts for each group. The bet is 0 if one of the groups has no row in the stage. A row's *stake*
   is k_ts = b_s * a_t / n_ts, and b_s is small enough that 1 + k_ts * (m_ts - x) >= 1/4 for any x.
3. Given the earlier stages, such a factor has the mean 1 + k_ts * (m_ts - mu_t), which is at most
   exp(k_ts * (m_ts - mu_t)). So the product over the stages of

       exp(b_s * sum over t of a_t * (mu_t - m_ts)) * (the product of the stage's factors)

   is a nonnegative supermartingale that starts at 1. By Ville's inequality, it ever reaches
   1 / delta with probability at most delta.
4. The unknown means enter only through the combination. So with probability 1 - delta, after every
   stage, the sum of a_t * mu_t is below

       (log(1 / delta) + sum of b_s * a_t * m_ts - sum of the factors' logarithms) / (sum of b_s).

   The bound is the least of these. It holds given any groups, and so it holds overall.

The logarithms are replaced by a lower bound that needs only each stage's count, mean and sum of
squares, which can only raise the result. So one pass over the rows serves every combination and
every delta. Any bets and centres keep the bound exact, so the constants affect only its width.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seldojax.bounds.betting import MOST_AT_RISK, expected_room_and_variance
from seldojax.bounds.joint.groups import (
    UpperBounds,
    are_disjoint,
    count_groups,
    sum_of_used,
)
from seldojax.bounds.samples import Samples

# The bet is revised this many times. The first stage knows nothing of the variance, so more stages
# waste fewer rows, and each adds to the work for every combination. The number is a judgement.
_STAGES = 32
# Apart from the sums over the rows, a result is taken to be rounded this many times. The means are
# taken to be off by this many units in the last place of their sizes. Both are judgements.
_OTHER_ROUNDINGS = 64
_ROUNDINGS_OF_MEANS = 8


class _Stages(NamedTuple):
    """`_Stages` holds the totals in each stage of several samples, in units of their ranges.

    A shortfall is the whole sample's mean minus a value. That mean is only an origin, which keeps
    float32's digits: the bets and the centres do not depend on it.

    Attributes:
        rows: the number of rows.
        shortfall: the sum of their shortfalls.
        squares: the sum of the squares of their shortfalls.
    """

    rows: Float[Array, "... stages"]
    shortfall: Float[Array, "... stages"]
    squares: Float[Array, "... stages"]


def staged_test(
    samples: Samples,
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
    exclusive: Bool[Array, "#K #K"],
    where_groups_overlap: UpperBounds | None,
) -> UpperBounds:
    """Return the function that bounds each combination of samples that have ranges.

    A combination whose groups are not disjoint is bounded by `where_groups_overlap`, or is infinite
    if that is None. The choice reads no values, so the result is exact if that test is.
    """
    groups = count_groups(samples)
    moments = samples.moments
    low = samples.supports.low
    high = samples.supports.high
    unit = jnp.where(high > low, high - low, 1)
    stages = _sum_by_stage(samples, groups.sizes, unit)
    rows = samples.rows
    eps = jnp.finfo(delta.dtype).eps
    # A stage's sums are rounded once for each of its rows in a chunk, and once for each chunk.
    additions = jnp.minimum(rows.chunk, rows.count // _STAGES) + rows.count // rows.chunk
    round_up = 1 + eps * jnp.asarray(_OTHER_ROUNDINGS + additions, delta.dtype)
    evidence = -jnp.log(delta) * round_up
    rounding_of_means = _ROUNDINGS_OF_MEANS * eps * (jnp.abs(moments.mean) + moments.sd)

    def upper(coefficients: Array) -> Array:
        """Return the estimate plus the width, and at most the largest value that is possible."""
        used = coefficients != 0
        sign = jnp.sign(coefficients)
        mean = moments.mean[terms]
        worse_end = jnp.where(coefficients > 0, high[terms], low[terms])
        room = jnp.maximum(sign * (worse_end - mean), 0) / unit[terms]
        shortfall = sign[..., None] * stages.shortfall[terms]
        oriented = _Stages(stages.rows[terms], shortfall, stages.squares[terms])
        sizes = jnp.where(used, jnp.abs(coefficients) * (high - low)[terms], 0)
        width = jax.vmap(_width, (0, 0, 0, None))(oriented, room, sizes, evidence) * round_up

        estimates = coefficients * mean + jnp.abs(coefficients) * rounding_of_means[terms]
        highest = sum_of_used(coefficients * worse_end, used)
        joint = jnp.minimum(sum_of_used(estimates, used) + width, highest)
        otherwise = jnp.inf if where_groups_overlap is None else where_groups_overlap(coefficients)
        bound = jnp.where(are_disjoint(groups, exclusive, terms, coefficients), joint, otherwise)
        status = sum_of_used(groups.status[terms], used)
        return jnp.where(status == 0, bound, status)

    return upper


def _sum_by_stage(samples: Samples, sizes: Int[Array, " K"], unit: Float[Array, " K"]) -> _Stages:
    """Return each sample's totals in each stage, from one pass over the rows.

    A group with fewer rows than there are stages has one row in each of the first ones.
    """
    mean = samples.moments.mean[:, None]
    low = samples.supports.low
    high = samples.supports.high
    stages_per_row = _STAGES / jnp.maximum(sizes, _STAGES).astype(mean.dtype)[:, None]

    def add_chunk(
        state: tuple[Array, Array], values: Array, selected: Array
    ) -> tuple[Array, Array]:
        seen, totals = state
        seen_after = seen[:, None] + jnp.cumsum(selected, axis=1, dtype="int32")
        stage = (seen_after - 1).astype(mean.dtype) * stages_per_row
        stage = jnp.clip(stage.astype("int32"), 0, _STAGES - 1)
        shortfall = (mean - jnp.clip(values, low[:, None], high[:, None])) / unit[:, None]
        parts = jnp.stack([jnp.ones_like(shortfall), shortfall, shortfall**2], axis=-1)
        parts = jnp.where(selected[..., None], parts, 0)
        # Unlike a scatter, a product adds in the same order in every run on a GPU.
        is_in_stage = jax.nn.one_hot(stage, _STAGES, dtype=parts.dtype, axis=1)
        return seen_after[:, -1], totals + jnp.matmul(is_in_stage, parts, precision="highest")

    no_rows = (jnp.zeros_like(sizes), jnp.zeros((len(samples), _STAGES, 3), mean.dtype))
    _, totals = samples.fold(add_chunk, no_rows)
    return _Stages(*jnp.moveaxis(totals, -1, 0))


def _width(
    stages: _Stages, room: Float[Array, " T"], sizes: Float[Array, " T"], evidence: Array
) -> Float[Array, ""]:
    """Return how far one combination's bound lies above its estimate.

    Args:
        stages: the totals of its terms, oriented so that high values raise the combination.
        room: the distance from each term's mean to the top of its range, which runs from 0 to 1.
        sizes: the coefficients a_t. A term is ignored if its coefficient is 0.
        evidence: log(1 / delta).
    """
    # The coefficients are taken in units of the largest, so that their squares cannot underflow.
    scale = sizes.max()
    sizes = (sizes / scale)[:, None]
    used = sizes > 0
    room = room[:, None]

    # A stage's bet and centres read only the totals from before that stage.
    totals = jnp.stack(stages)
    seen, shortfall, squares = jnp.cumsum(jnp.pad(totals, ((0, 0), (0, 0), (1, 0))), axis=2)[
        ..., :-1
    ]
    expected_room, variance = expected_room_and_variance(
        seen,
        jnp.maximum(seen * room + shortfall, 0),
        jnp.maximum(squares - shortfall**2 / jnp.maximum(seen, 1), 0),
    )
    # The best total of the bets is sqrt(2 * evidence / variance of the estimate). The stages share
    # it in inverse proportion to their own variances.
    spreads = sizes**2 * variance
    whole_variance = jnp.where(used, spreads / stages.rows.sum(axis=1, keepdims=True), 0).sum(
        axis=0
    )
    rows = jnp.maximum(stages.rows, 1)
    stage_variance = jnp.where(used, spreads / rows, 0).sum(axis=0)
    largest_bets = jnp.where(used, MOST_AT_RISK * stages.rows / (sizes * expected_room), jnp.inf)
    bets = jnp.sqrt(2 * evidence * whole_variance) / stage_variance
    bets = jnp.minimum(bets, largest_bets.min(axis=0))

    costs = _costs(stages, room, expected_room, stakes=bets * sizes / rows)
    needed = evidence + jnp.cumsum(jnp.where(used, costs, 0).sum(axis=0))
    widths = jnp.maximum(needed, 0) / jnp.cumsum(bets) * scale
    return jnp.where(jnp.isnan(widths), jnp.inf, widths).min()


def _costs(
    stages: _Stages,
    room: Float[Array, "T 1"],
    expected_room: Float[Array, "T stages"],
    stakes: Float[Array, "T stages"],
) -> Float[Array, "T stages"]:
    """Return at least the sum of k * (m - sample mean) - log(1 + k * (m - x)) over a stage's rows.

    Let y be the stage's mean, and write a factor as (1 + k * (m - y)) * (1 + v). The v of the rows
    add up to 0, and none is below -u, which is the v of the value 1. For v >= -u > -1,

        log(1 + v) >= v - v^2 * (1/2 + u/3 + u^2/4 + ...) >= v - v^2 / (2 * (1 - u)^(2/3)).

    The first step holds because (v - log(1 + v)) / v^2 falls as v grows. The second holds for each
    term of the two power series in u.
    """
    mean_shortfall = stages.shortfall / jnp.maximum(stages.rows, 1)
    scatter = jnp.maximum(stages.squares - stages.shortfall * mean_shortfall, 0)
    gain = stakes * (room + mean_shortfall - expected_room)
    one_minus_u = (1 - stakes * expected_room) / (1 + gain)
    of_scatter = (stakes / (1 + gain)) ** 2 * scatter / (2 * one_minus_u ** (2 / 3))
    # The gain and its logarithm nearly cancel, so their rounding is added.
    rounding = _ROUNDINGS_OF_MEANS * jnp.finfo(gain.dtype).eps * jnp.abs(gain)
    of_centre = stages.rows * (gain - jnp.log1p(gain) + rounding)
    return of_centre + of_scatter - stakes * stages.shortfall
