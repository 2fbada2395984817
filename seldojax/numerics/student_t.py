"""Quantiles of Student's t distribution."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import betainc, gammaln, ndtri
from jaxtyping import Array, ArrayLike, Float

_NEWTON_STEPS = 8

# Fisher's expansion: t = z * (1 + sum_k polynomial_k(z^2) / (divisor_k * nu^k)).
_FISHER_TERMS = (
    ((1, 1), 4),
    ((5, 16, 3), 96),
    ((3, 19, 17, -15), 384),
    ((79, 776, 1482, -1920, -945), 92160),
    ((27, 339, 930, -1782, -765, 17955), 368640),
)


def tinv(p: ArrayLike, nu: ArrayLike) -> Float[Array, "..."]:
    """The p-quantile of Student's t with `nu` degrees of freedom, as in MATLAB.

    Arguments broadcast. The result is NaN where p is outside [0, 1] or nu is not positive.

    >>> round(float(tinv(0.95, 10)), 4)
    1.8125
    """
    return -t_critical(p, nu)


@jax.jit
def t_critical(delta: ArrayLike, nu: ArrayLike) -> Float[Array, "..."]:
    """The t with P(T > t) = delta. Unlike tinv(1 - delta, nu), it keeps a tiny delta's digits."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.promote_types(jnp.result_type(delta, nu, float), jnp.float32)
    delta, nu = jnp.broadcast_arrays(jnp.asarray(delta, dtype), jnp.asarray(nu, dtype))
    nu = lax.stop_gradient(nu)
    z = -ndtri(delta)
    # betainc loses accuracy as nu grows, and the expansion gains it.
    expand = nu >= (2 * z**2 + 10) * (10 if dtype == jnp.float64 else 1)
    solve = ~expand & jnp.isfinite(z) & (z != 0)
    tail = jnp.where(solve, jnp.where(delta < 0.5, delta, 1 - delta), 0.1)
    solved = jnp.sign(z) * _invert_tail(tail, jnp.where(solve, nu, 2))
    t = jnp.where(solve, solved, z * _fisher_factor(jnp.where(expand, z, 0), nu))
    return jnp.where(nu > 0, t, jnp.nan)


def rough_t_critical(delta: Array, nu: Array) -> Array:
    """`t_critical` by its expansion alone: cheap enough for a search, and too low at tiny nu."""
    z = -ndtri(delta)
    return z * _fisher_factor(z, jnp.maximum(nu, 1))


def _fisher_factor(z: Array, nu: Array) -> Array:
    correction = jnp.zeros_like(z)
    for coefficients, divisor in reversed(_FISHER_TERMS):
        polynomial = jnp.zeros_like(z)
        for coefficient in coefficients:
            polynomial = polynomial * z**2 + coefficient
        correction = (correction + polynomial / divisor) / nu
    return 1 + correction


def _invert_tail(tail: Array, nu: Array) -> Array:
    """Newton's method on log probability against log s, where s = t / sqrt(nu).

    Both curves are concave, and each start is an asymptote, so the steps never overshoot.
    """
    log_beta = gammaln(nu / 2) + gammaln(jnp.full_like(nu, 0.5)) - gammaln((nu + 1) / 2)
    # Near the median the mass between -t and t has the digits that the tails lack.
    central = tail > 0.25
    log_target = jnp.log(jnp.where(central, 1 - 2 * tail, 2 * tail))
    log_scale = log_target + log_beta - jnp.log(jnp.full_like(nu, 2))
    asymptote = jnp.where(central, log_scale, -(log_scale + jnp.log(nu)) / nu)
    a, b = jnp.where(central, 0.5, nu / 2), jnp.where(central, nu / 2, 0.5)

    def newton_step(_: int, log_s: Array) -> Array:
        log_s = lax.stop_gradient(log_s)
        s2 = jnp.exp(2 * log_s)
        log_mass = jnp.log(betainc(a, b, jnp.where(central, s2, 1) / (1 + s2)))
        slope = 2 * jnp.exp(log_s - (nu + 1) / 2 * jnp.log1p(s2) - log_beta - log_mass)
        return log_s + (log_target - log_mass) / jnp.where(central, slope, -slope)

    # Far out the power law is exact to rounding, and s^2 would overflow.
    far = 2 * asymptote > -jnp.log(jnp.finfo(tail.dtype).eps)
    log_s = lax.fori_loop(0, _NEWTON_STEPS, newton_step, jnp.where(far, 0, asymptote))
    return jnp.sqrt(nu) * jnp.exp(jnp.where(far, asymptote, log_s))
