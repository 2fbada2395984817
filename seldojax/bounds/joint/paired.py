"""This module bounds a combination of means over the same rows, with an exact bound for a range.

If every term uses every row, the combination is itself a mean:

    sum over t of c_t * mean(x_t) = mean(y),  where y = sum over t of c_t * x_t in each row.

The terms' ranges give y a range. Mapping that range linearly onto the support of one of the terms
gives independent values on that support, for which an exact bound holds by definition. So one bound
at the whole delta serves, and what the terms have in common cancels in y.

The support must be an interval. A bound for two-level values may rely on there being only two, and
y has more.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seldojax.bounds.bound import Bound, checked_upper
from seldojax.bounds.joint.groups import (
    UpperBounds,
    count_groups,
    sum_of_used,
)
from seldojax.bounds.sample import Sample, Support
from seldojax.bounds.samples import Samples
from seldojax.data.rows import Data

# Besides one addition for each term, mapping a value and mapping its bound back take about this
# many operations that round.
_OTHER_ROUNDINGS = 8


def first_with_interval(supports: Sequence[Support]) -> int | None:
    """Return the position of the first support that is not two-level, if all have a range."""
    if not all(support.bounded for support in supports):
        return None
    return next((index for index, support in enumerate(supports) if not support.binary), None)


def paired_test(
    samples: Samples,
    bound: Bound,
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
) -> UpperBounds:
    """Return the function that bounds each combination as the mean of its value in each row."""
    index = first_with_interval(samples.supports.kinds)
    assert index is not None
    support = samples.supports[index]
    groups = count_groups(samples)
    # A sample that leaves out some rows cannot be paired, whatever the caller said.
    status = jnp.where(groups.sizes == samples.rows.count, groups.status, jnp.nan)
    low = samples.supports.low
    high = samples.supports.high

    def of_combination(combination: tuple[Array, Array]) -> Array:
        """Bound one combination, given the positions of its samples and its coefficients."""
        positions, coefficients = combination
        top = jnp.where(coefficients > 0, high[positions], low[positions])
        span = jnp.sum(jnp.abs(coefficients) * (high - low)[positions])

        def read(batch: Data) -> tuple[Array, None]:
            """Return each row's y, mapped onto the support so that its top is the support's."""
            values, _ = samples.read(batch)
            distances = coefficients[:, None] * (top[:, None] - values[positions])
            distance = jnp.where(coefficients[:, None] != 0, distances, 0).sum(axis=0)
            mapped = support.high - support.span * (distance / jnp.where(span > 0, span, 1))
            return jnp.clip(mapped, support.low, support.high), None

        mapped_upper = checked_upper(bound, Sample.over(read, samples.rows, support), delta)
        scale = span / support.unit
        upper = jnp.sum(coefficients * top) - scale * (support.high - mapped_upper)
        ends = jnp.abs(low) + jnp.abs(high)
        size = jnp.sum(jnp.abs(coefficients) * ends[positions]) + scale * ends[index]
        return upper + (len(positions) + _OTHER_ROUNDINGS) * jnp.finfo(delta.dtype).eps * size

    def upper(coefficients: Array) -> Array:
        """Bound the combinations in turn. `status` fails any value that the clip has hidden."""
        used = coefficients != 0
        failure = sum_of_used(status[terms], used)
        limits = lax.map(of_combination, (terms, coefficients))
        return jnp.where(used.any(axis=1) & (failure == 0), limits, failure)

    return upper
