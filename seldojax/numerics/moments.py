"""Means, deviations and covariances that keep their digits in float32."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from seldojax.errors import InputError
from seldojax.numerics.rows import Data, Rows, as_floats

Values = Callable[[Data], Float[Array, "*functions rows"]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """A sample's mean and its standard deviation with Bessel's correction."""

    mean: Float[Array, "..."]
    sd: Float[Array, "..."]


def safe_sqrt(x: Array) -> Array:
    """A square root that is 0, with gradient 0, at and below zero. NaN stays NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def masked_sum(values: Array, mask: Array) -> Array:
    """Sum over the last axis. A masked-out NaN is dropped, as a product with 0 would not do."""
    return jnp.sum(jnp.where(mask, values, 0), axis=-1)


def _pivot_and_scale(values: Values, rows: Rows, *, thorough: bool) -> tuple[Array, Array]:
    """A rough mean to subtract, against cancellation, and a size to divide by, against underflow."""

    def sums(batch: Data, mask: Array) -> tuple[Array, Array]:
        v = values(batch)
        return masked_sum(v, mask), masked_sum(jnp.abs(v), mask)

    total, size = rows.sum(sums) if thorough else sums(*rows.chunk_at(0))
    count = jnp.asarray(rows.count if thorough else jnp.minimum(rows.count, rows.chunk), size.dtype)
    pivot, scale = total / count, size / count
    return jax.lax.stop_gradient((pivot, jnp.where(scale > 0, scale, 1)))


def moments(values: Values, rows: Rows, *, thorough: bool = True) -> Moments:
    """The moments of `values` over `rows`. Any NaN or infinity makes both NaN.

    Unless `thorough`, the pivot comes from the first chunk, which saves a pass over the rows.
    """
    pivot, scale = _pivot_and_scale(values, rows, thorough=thorough)

    def sums(batch: Data, mask: Array) -> tuple[Array, Array]:
        deviation = (values(batch) - pivot[..., None]) * (1 / scale[..., None])
        return masked_sum(deviation, mask), masked_sum(deviation**2, mask)

    first, second = rows.sum(sums)
    count = jnp.asarray(rows.count, pivot.dtype)
    sd = scale * safe_sqrt((second - first * (first / count)) / (count - 1))
    return Moments(jnp.where(jnp.isfinite(sd), pivot + scale * (first / count), jnp.nan), sd)


def covariance(
    values: Values, rows: Rows
) -> tuple[Float[Array, " k"], Float[Array, " k"], Float[Array, "k k"]]:
    """The means of k values, a scale for each, and the covariance of the scaled values."""
    pivot, scale = _pivot_and_scale(values, rows, thorough=False)

    def sums(batch: Data, mask: Array) -> tuple[Array, Array]:
        deviation = jnp.where(mask, (values(batch) - pivot[:, None]) * (1 / scale[:, None]), 0)
        return deviation.sum(axis=1), jnp.matmul(deviation, deviation.T, precision="highest")

    first, second = rows.sum(sums)
    count = jnp.asarray(rows.count, pivot.dtype)
    shift = first / count
    return pivot + scale * shift, scale, (second - jnp.outer(first, shift)) / (count - 1)


def as_sample(v: ArrayLike) -> Float[Array, " rows"]:
    sample = as_floats("v", v)
    if sample.ndim != 1 or sample.size < 2:
        raise InputError(f"v must be a vector of at least 2 values, but has shape {sample.shape}")
    return sample


@jax.jit
def sample_moments(sample: Float[Array, " rows"]) -> Moments:
    return moments(lambda values: values, Rows.whole(sample, chunked=True))


def stddev(v: ArrayLike) -> Float[Array, ""]:
    """The standard deviation of a vector, with Bessel's correction.

    >>> float(stddev([1.0, 3.0, 5.0]))
    2.0
    """
    return sample_moments(as_sample(v)).sd
