"""This module gives a quadratic function's mean and variance at any theta from one pass over rows.

That is the quadratic collapse. After the pass, scoring a theta costs the same at any data size.

What it rests on
    A search moves in coordinates u, with theta = centre + axes @ u. If `degree` has proved that a
    function is at most quadratic in theta, its value on row i equals its Taylor series at u = 0:

        f_i(u) = c_i . m(u)
        m(u)   = (1,      u_j,        u_j u_k for j <= k)
        c_i    = (f_i(0), df_i/du_j,  d2f_i/du_j du_k, halved where j = k)

    The monomials m(u) are the same for all rows, and the coefficients c_i for all u. So

        the mean of f_i(u)     = mean(c) . m(u)
        the variance of f_i(u) = m(u)' cov(c) m(u)

    A function of degree one or zero needs no products u_j u_k.

The rule
    A function is collapsed only if its proved degree is at most two, and `collapse_pays` expects
    that to be cheaper. Any other function is evaluated on its rows.

Why it errs on the safe side
    The formulas are exact, but their terms can cancel in floating point. The safety test never
    uses them: it runs the function itself on every safety row. So an error here can cost a good
    candidate, but cannot pass a bad one.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seldojax.data.arrays import AnyArray, namespace
from seldojax.data.rows import Data, Rows
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments, covariance, safe_sqrt
from seldojax.tracing.functions import RowFunction

Coordinates = TypeVar("Coordinates", np.ndarray, Array)

# No array of the collapse may hold more numbers than this, which is 512 MB in float32. The limit
# is a judgement of where memory matters more than time.
_MOST_NUMBERS = 2**27
# The next three are rough judgements for the estimate of costs, and choose only between two ways
# to compute the same moments. A function does this many operations on a row for each number in its
# widest array:
_OPERATIONS_PER_NUMBER = 4
# One coefficient costs this many evaluations of the function:
_EVALUATIONS_PER_COEFFICIENT = 2
# A matrix product does this many times as many operations in a cycle as a user's function does:
_MATRIX_PRODUCT_SPEEDUP = 8


def count_monomials(dims: int, degree: float) -> int:
    """Return the length of m(u) for `dims` coordinates and a degree of at most two."""
    products = dims * (dims + 1) // 2 if degree > 1 else 0
    return 1 + dims + products


def monomials(u: Coordinates, degree: float) -> Coordinates:
    """Return m(u) along the last axis, as an array of the same library as `u`.

    It holds 1, then each u_j and, if the degree is above one, each u_j u_k with j <= k. The
    products are in the order of `np.triu_indices`.
    """
    xp = u.__array_namespace__()
    parts = [xp.ones_like(u[..., :1]), u]
    if degree > 1:
        parts += [u[..., j : j + 1] * u[..., j:] for j in range(u.shape[-1])]
    return xp.concatenate(parts, axis=-1)


def coefficients(
    function: RowFunction, theta_at: Callable[[Array], Theta], origin: Array, data: Data
) -> tuple[Float[Array, "monomials rows"], Bool[Array, " rows"] | None]:
    """Return each row's Taylor coefficients c_i, by forward-mode differentiation.

    Args:
        function: A function of degree at most two.
        theta_at: The affine map from u to theta.
        origin: The point u = 0, which gives the length and the dtype of u.
        data: The rows.

    Returns:
        The coefficients in the order of `monomials`, and the mask of the rows that count. The mask
        is None if all do.
    """
    dims = origin.size
    unit_vectors = np.eye(dims, dtype=origin.dtype)

    def values(u: Array) -> Array:
        return function(theta_at(u), data)

    def slope(u: Array, direction: AnyArray) -> Array:
        _, derivative = jax.jvp(values, (u,), (direction,))
        return derivative

    def curvature(first_direction: AnyArray, second_direction: AnyArray) -> Array:
        _, derivative = jax.jvp(lambda u: slope(u, first_direction), (origin,), (second_direction,))
        return derivative

    at_origin, selected = function.read(theta_at(origin), data)
    parts = [at_origin[None], jax.vmap(lambda direction: slope(origin, direction))(unit_vectors)]
    if function.degree > 1:
        # The series has u' H u / 2 for the Hessian H. There u_j u_k stands twice unless j = k.
        j, k = np.triu_indices(dims)
        weights = np.where(j == k, 0.5, 1).astype(origin.dtype)
        parts.append(jax.vmap(curvature)(unit_vectors[j], unit_vectors[k] * weights[:, None]))
    return jnp.concatenate(parts), selected


class Collapsed(NamedTuple):
    """A `Collapsed` function holds the mean and the covariance of its rows' coefficients.

    The covariance is kept in factors, so that the variance of tiny values does not underflow:
    cov(c)[a, b] = size^2 * scale[a] * scale[b] * scaled_covariance[a, b].

    Attributes:
        mean: The mean of each coefficient.
        scale: The typical deviation of each coefficient, relative to `size`.
        size: The typical magnitude of the function's values.
        scaled_covariance: The covariance of the coefficients, each divided by its deviation.
        rows: The number of rows that count.
    """

    mean: Float[Array, " monomials"]
    scale: Float[Array, " monomials"]
    size: Float[Array, ""]
    scaled_covariance: Float[Array, "monomials monomials"]
    rows: Float[Array, ""]

    def padded_to(self, length: int) -> "Collapsed":
        """Return stacked moments with zeros for more monomials, up to a length."""
        more = (0, length - self.mean.shape[-1])
        xp = namespace(self)
        return self._replace(
            mean=xp.pad(self.mean, ((0, 0), more)),
            scale=xp.pad(self.scale, ((0, 0), more)),
            scaled_covariance=xp.pad(self.scaled_covariance, ((0, 0), more, more)),
        )

    def __call__(self, u: Float[Array, " dims"]) -> Moments:
        """Return the function's mean, standard deviation and number of rows at `u`."""
        degree = 1 if len(self.mean) == count_monomials(u.size, 1) else 2
        terms = monomials(u, degree).astype(self.mean.dtype)
        scaled_terms = terms * self.scale
        scaled_variance = jnp.sum(scaled_terms * (self.scaled_covariance @ scaled_terms))
        mean = jnp.sum(self.mean * terms)
        return Moments(mean, self.size * safe_sqrt(scaled_variance), self.rows)


def collapse(
    function: RowFunction, theta_at: Callable[[Array], Theta], origin: Array, rows: Rows
) -> Collapsed:
    """Return the moments of a function's coefficients, from one pass over `rows`.

    The other arguments are those of `coefficients`.
    """
    mean, scale, scaled_covariance, count = covariance(
        lambda batch: coefficients(function, theta_at, origin, batch),
        rows,
        # The first chunk, which otherwise sets the scale, may hold no row of a small group.
        thorough=function.where is not None,
    )
    # The first coefficient is the function's value at the origin.
    size = scale[0] + jnp.sum(jnp.abs(mean))
    return Collapsed(mean, scale / size, size, scaled_covariance, count)


def collapse_pays(
    function: RowFunction, dims: int, *, rows: int, chunk: int, points: int, variance: bool = True
) -> bool:
    """Return whether a function is proved quadratic, fits in memory and is cheaper collapsed.

    Args:
        function: The function to be scored.
        dims: The number of coordinates in u.
        rows: The number of rows that it is scored on.
        chunk: The number of rows that are processed at a time.
        points: The number of thetas at which it will be scored.
        variance: Whether its variance is needed as well as its mean.
    """
    if function.degree > 2:
        return False
    terms = count_monomials(dims, function.degree)
    covariance_entries = terms**2 if variance else 0
    if max(terms * chunk * function.width, covariance_entries) > _MOST_NUMBERS:
        return False
    evaluation_cost = _OPERATIONS_PER_NUMBER * function.width
    covariance_cost = covariance_entries / _MATRIX_PRODUCT_SPEEDUP
    cost_per_row = _EVALUATIONS_PER_COEFFICIENT * terms * evaluation_cost + covariance_cost
    cost_per_point = terms + covariance_cost
    collapsed_cost = rows * cost_per_row + points * cost_per_point
    direct_cost = points * rows * evaluation_cost
    return collapsed_cost < direct_cost
