"""This module has two products of arrays whose last axis is a chunk of rows.

Both are matrix products. But on a CPU, starting a product of a few vectors costs several times more
than its arithmetic. So small ones are written out as sums, which XLA joins with what surrounds them
into one vectorised loop.
"""

import operator
from functools import reduce

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seldojax.data.loops import loop_shapes

# A combination of up to this many vectors is written out. The limit is a judgement.
_FEW_VECTORS = 6
# So are up to this many inner products. Beyond that, their partial sums leave the fastest cache.
_FEW_PRODUCTS = 96
# An inner product is cut into this many parts, which are added in the processor's registers.
_PARTS = 8


def combination(weights: Float[Array, " k"], vectors: Float[Array, "k ..."]) -> Float[Array, "..."]:
    """Return the sum of `weights[i] * vectors[i]`."""
    if not 0 < len(weights) <= _FEW_VECTORS:
        return jnp.tensordot(weights, vectors, 1)
    return reduce(operator.add, map(operator.mul, weights, vectors))


def inner_products(
    left: Float[Array, "a *rows"], right: Float[Array, "b *rows"]
) -> Float[Array, "a b lanes"]:
    """Return partial sums, whose sum over the last axis is `left @ right.T`.

    They suit `Rows.sum_rows`, which adds up that axis. All the axes of `left` and of `right` after
    the first count as one.
    """
    left = left.reshape(len(left), -1)
    right = right.reshape(len(right), -1)
    _, rows = left.shape
    is_small = len(left) * len(right) <= _FEW_PRODUCTS and rows % _PARTS == 0
    if not (is_small and loop_shapes().in_lanes):
        return jnp.matmul(left, right.T, precision="highest")[..., None]
    lefts = lax.split(left[:, None], [rows // _PARTS] * _PARTS, axis=2)
    rights = lax.split(right[None], [rows // _PARTS] * _PARTS, axis=2)
    return reduce(operator.add, map(operator.mul, lefts, rights))
