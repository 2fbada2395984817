"""This module computes means, deviations and covariances that keep their digits in float32.

The textbook formula sum(x^2) - sum(x)^2 / n cancels badly if the mean is large beside the spread,
and x^2 overflows or underflows for extreme x. So the values are first shifted by a *pivot* c, which
is near their mean, and divided by a *scale* s, which is near their size. With d = (x - c) / s,

    mean = c + s * sum(d) / n
    variance = s^2 * (sum(d^2) - sum(d)^2 / n) / (n - 1).

These hold for any c and s. This is the shifted-data algorithm of Chan, Golub and LeVeque,
"Algorithms for computing the sample variance", The American Statistician 37, 1983.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seldojax.data.arrays import namespace
from seldojax.data.rows import Data, Rows

# Such a function takes a chunk of data. It returns the values to average, with the rows as their
# last axis, and a mask of those that count, or None if all do.
Read: TypeAlias = Callable[
    [Data], tuple[Float[Array, "*functions rows"], Bool[Array, "*#functions rows"] | None]
]

# `covariance` multiplies up to this many values a row elementwise, since starting so small a
# matrix product costs more than doing it. The limit is a judgement.
_FEW_VALUES = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """`Moments` summarises a sample, or several samples if its arrays have axes.

    Attributes:
        mean: the sample's mean.
        sd: its standard deviation, with Bessel's correction.
        count: its number of values, as a float.

    >>> from seldojax.bounds import Sample
    >>> moments = Sample.of([1.0, 3.0, 5.0]).moments
    >>> float(moments.mean), float(moments.sd), int(moments.count)
    (3.0, 2.0, 3)
    """

    # Pickled estimators store these fields by name.
    mean: Float[Array, "..."]
    sd: Float[Array, "..."]
    count: Float[Array, "..."]


class ScaledCovariance(NamedTuple):
    """A `ScaledCovariance` summarises k values that each row has.

    Attributes:
        mean: the mean of each value.
        scale: the size by which each value was divided.
        matrix: the covariance of the divided values, with Bessel's correction. That of the values
            themselves is `matrix * outer(scale, scale)`, which may overflow.
        rows: the number of rows, as a float.
    """

    mean: Float[Array, " k"]
    scale: Float[Array, " k"]
    matrix: Float[Array, "k k"]
    rows: Float[Array, ""]


def safe_sqrt(x: Array) -> Array:
    """Return the square root, or 0 with a gradient of 0 where x is not positive. NaN stays NaN."""
    xp = namespace(x)
    # The inner `where` keeps the root's infinite slope at 0 from making the gradient NaN.
    return xp.where(x <= 0, 0, xp.sqrt(xp.where(x <= 0, 1, x)))


def read_chunk(read: Read, batch: Data, mask: Array) -> tuple[Array, Array]:
    """Return a chunk's values, and a mask of those that both `mask` and `read` select."""
    values, selected = read(batch)
    return values, mask if selected is None else mask & selected


def moments(read: Read, rows: Rows, *, thorough: bool = True) -> Moments:
    """Return the moments of the values in `rows`, as `moments_and_skewness` does."""
    result, _ = moments_and_skewness(read, rows, thorough=thorough, skewness=False)
    return result


def moments_and_skewness(
    read: Read, rows: Rows, *, thorough: bool = True, skewness: bool = True
) -> tuple[Moments, Array]:
    """Return the moments of the values in `rows`, and their skewness, mean((x - mean)^3) / sd^3.

    A NaN or an infinity makes the mean and sd NaN, as does an empty sample, so that no test can
    pass on them. One value has sd 0, and a sample with sd 0 has skewness 0.

    Args:
        read: the function that gives a chunk's values.
        rows: the rows to read.
        thorough: whether the pivot and scale come from all the rows. Otherwise they come from the
            first chunk, which saves a pass over the rows.
        skewness: whether to compute the skewness. Otherwise it is returned as 0.
    """
    pivot, scale = _pivot_and_scale(read, rows, thorough=thorough)
    inverse_scale = 1 / scale[..., None]
    powers = (1, 2, 3) if skewness else (1, 2)

    def terms(batch: Data, mask: Array) -> tuple[Array, dict[int, Array]]:
        values, mask = read_chunk(read, batch, mask)
        deviation = jnp.where(mask, (values - pivot[..., None]) * inverse_scale, 0)
        return mask.astype(jnp.int32), {power: deviation**power for power in powers}

    # `sums[k]` is the sum of d^k.
    count, sums = rows.sum_rows(terms)
    count = jnp.broadcast_to(count.astype(pivot.dtype), pivot.shape)
    scaled_mean = sums[1] / count
    scaled_sd = safe_sqrt((sums[2] - sums[1] * scaled_mean) / jnp.maximum(count - 1, 1))
    skew = jnp.zeros_like(scaled_sd)
    if skewness:
        third_moment = (sums[3] - 3 * scaled_mean * sums[2]) / count + 2 * scaled_mean**3
        varies = scaled_sd > 0
        skew = jnp.where(varies, third_moment / jnp.where(varies, scaled_sd, 1) ** 3, 0)
    sd = scale * scaled_sd
    mean = jnp.where(jnp.isfinite(sd), pivot + scale * scaled_mean, jnp.nan)
    return Moments(mean, sd, count), skew


def covariance(read: Read, rows: Rows, *, thorough: bool) -> ScaledCovariance:
    """Return the means and the covariance of k values that `read` gives for the same rows.

    The scaled covariance is (sum(d d^T) - sum(d) sum(d)^T / n) / (n - 1). `thorough` is as in
    `moments_and_skewness`.
    """
    pivot, scale = _pivot_and_scale(read, rows, thorough=thorough)

    def terms(batch: Data, mask: Array) -> tuple[Array, Array, Array]:
        values, mask = read_chunk(read, batch, mask)
        deviation = jnp.where(mask, (values - pivot[:, None]) * (1 / scale[:, None]), 0)
        if len(deviation) <= _FEW_VALUES:
            products = deviation[:, None] * deviation
        else:
            # The product has summed over the rows already, so its axis of rows has length 1.
            products = jnp.matmul(deviation, deviation.T, precision="highest")[..., None]
        return deviation, products, mask.astype(jnp.int32)

    total, total_products, count = rows.sum_rows(terms)
    count = count.astype(pivot.dtype)
    scaled_mean = total / count
    matrix = (total_products - jnp.outer(total, scaled_mean)) / jnp.maximum(count - 1, 1)
    return ScaledCovariance(pivot + scale * scaled_mean, scale, matrix, count)


def _pivot_and_scale(read: Read, rows: Rows, *, thorough: bool) -> tuple[Array, Array]:
    """Return the pivot, which is a rough mean, and the scale, which is a rough mean of |x|."""

    def terms(batch: Data, mask: Array) -> tuple[Array, Array, Array]:
        values, mask = read_chunk(read, batch, mask)
        # Multiplying by the mask would keep a NaN from a row that does not count.
        values = jnp.where(mask, values, 0)
        return values, jnp.abs(values), mask.astype(jnp.int32)

    if thorough:
        total, total_size, count = rows.sum_rows(terms)
    else:
        total, total_size, count = (term.sum(axis=-1) for term in terms(*rows.chunk_at(0)))
    count = jnp.maximum(count, 1).astype(total_size.dtype)
    pivot = total / count
    scale = total_size / count
    # The moments are the same for any pivot and scale, so no gradient need flow through these.
    return jax.lax.stop_gradient((pivot, jnp.where(scale > 0, scale, 1)))
