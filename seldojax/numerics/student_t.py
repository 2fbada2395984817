"""Quantiles of Student's t distribution."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, ndtri
from jaxtyping import Array, ArrayLike, Float

from seldojax.forking import refuse_forked_process

_MOST_NEWTON_STEPS = 30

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

    It is within 2e-5 of SciPy's in float32 and 1e-9 in float64, for `nu` from 1 to 1e8.

    Args:
        p: the probability below the quantile.
        nu: the degrees of freedom. The two arguments broadcast.

    Returns:
        The quantile. It is NaN where `p` is outside [0, 1] or `nu` is not positive.

    >>> round(float(tinv(0.95, 10)), 4)
    1.8125
    """
    refuse_forked_process()
    return -t_critical(p, nu)


@jax.jit
def t_critical(delta: ArrayLike, nu: ArrayLike) -> Float[Array, "..."]:
    """The t with P(T > t) = delta. Unlike tinv(1 - delta, nu), it keeps a tiny delta's digits."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.promote_types(jnp.result_type(delta, nu, float), jnp.float32)
    delta, nu = jnp.broadcast_arrays(jnp.asarray(delta, dtype), jnp.asarray(nu, dtype))
    nu = lax.stop_gradient(nu)
    z = -ndtri(delta)
    # The beta function loses digits as nu grows, and the expansion gains them.
    expand = nu >= (2 * z**2 + 10) * (10 if dtype == jnp.float64 else 1)
    solve = ~expand & jnp.isfinite(z) & (z != 0) & (nu > 0)
    tail = jnp.where(solve, jnp.where(delta < 0.5, delta, 1 - delta), 0.1)
    solved = jnp.sign(z) * _invert_tail(tail, jnp.where(solve, nu, 2), solve)
    t = jnp.where(solve, solved, z * _fisher_factor(jnp.where(expand, z, 0), nu))
    return jnp.where(nu > 0, t, jnp.nan)


@jax.jit
def expanded_t_critical(delta: Array, nu: Array) -> Array:
    """`t_critical` by its expansion alone, which is too low at tiny nu."""
    z = -ndtri(delta)
    return z * _fisher_factor(z, jnp.maximum(nu, 1))


@jax.jit
def rough_t_critical(delta: Array, nu: Array) -> Array:
    """The same for a search, which evaluates it at every step."""
    z = rough_z_critical(delta)
    return z * _fisher_factor(z, jnp.maximum(nu, 1))


def rough_z_critical(delta: Array) -> Array:
    """The normal quantile in one primitive. It loses digits below a delta of 1e-5."""
    return math.sqrt(2) * lax.erf_inv(jnp.clip(1 - 2 * delta, -1 + 1e-7, 1 - 1e-7))


def _fisher_factor(z: Array, nu: Array) -> Array:
    correction = jnp.zeros_like(z)
    for coefficients, divisor in reversed(_FISHER_TERMS):
        polynomial = jnp.zeros_like(z)
        for coefficient in coefficients:
            polynomial = polynomial * z**2 + coefficient
        correction = (correction + polynomial / divisor) / nu
    return 1 + correction


def _exponential_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean of a function of an Exp(1) variable (Takahasi and Mori)."""
    x = np.linspace(-3.4, 3.6, 48) if dtype == jnp.float64 else np.linspace(-2.8, 2.9, 16)
    nodes = np.exp(x - np.exp(-x))
    weights = nodes * (1 + np.exp(-x)) * np.exp(-nodes)
    return nodes.astype(dtype), (weights / weights.sum()).astype(dtype)


def _invert_tail(tail: Array, nu: Array, wanted: Array) -> Array:
    """Newton's method on log probability against log s, where s = t / sqrt(nu).

    Both curves are concave, and each start is an asymptote, so the steps never overshoot.
    A probability is its leading factor, kept in logs so that it cannot underflow, times an
    integral of moderate size.
    """
    nodes, weights = _exponential_rule(tail.dtype)
    log_gammas = gammaln(jnp.stack([nu, nu + 1]) / 2)
    log_half_beta = log_gammas[0] - log_gammas[1] + math.log(math.pi / 4) / 2
    # Near the median the mass between -t and t has the digits that the tails lack.
    central = 1 - 2 * tail < jnp.minimum(nu, 1) / 2
    mass = jnp.where(central, 1 - 2 * tail, 2 * tail)
    target = jnp.log(mass) + (log_half_beta + jnp.where(central, 0, jnp.log(nu)))
    fixed_target = lax.stop_gradient(target)
    tolerance = 0.3 * math.sqrt(jnp.finfo(tail.dtype).eps)

    def newton_step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        steps, _, log_s, _ = state
        growth = jnp.logaddexp(0, 2 * log_s)  # log(1 + s^2)
        power = (nu + 1) / 2
        s2 = jnp.exp(2 * log_s)[..., None] * np.exp(-2 * nodes)
        inside = jnp.exp(-power[..., None] * jnp.log1p(s2))
        outside = lax.rsqrt(-jnp.expm1(-growth[..., None] - 2 * nodes / nu[..., None]))
        integral = jnp.sum(weights * jnp.where(central[..., None], inside, outside), axis=-1)
        leading = jnp.where(central, log_s, -nu / 2 * growth)
        density = jnp.exp(jnp.where(central, -power * growth, log_s - growth / 2))
        slope = jnp.where(central, 1, -nu) * density / integral
        step = (fixed_target - leading - jnp.log(integral)) / slope
        return steps + 1, jnp.any(wanted & (jnp.abs(step) > tolerance)), log_s + step, slope

    start = jnp.where(central, fixed_target, -fixed_target / nu)
    _, _, log_s, slope = lax.while_loop(
        lambda state: state[1] & (state[0] < _MOST_NEWTON_STEPS),
        newton_step,
        (jnp.asarray(0), jnp.any(wanted), start, jnp.ones_like(start)),
    )
    # The added zero carries the derivative in the tail, which the loop cannot.
    return jnp.sqrt(nu) * jnp.exp(log_s + (target - fixed_target) / slope)
