"""This module computes quantiles of Student's t distribution, which JAX does not offer.

For many degrees of freedom nu, the quantile t follows from the normal quantile z by Fisher's
expansion (Abramowitz and Stegun, Handbook of Mathematical Functions, 26.7.5):

    t = z * (1 + (z^2 + 1) / (4 nu) + (5 z^4 + 16 z^2 + 3) / (96 nu^2) + ...).

For few, Newton's method inverts the tail probability. It works in logarithms and without JAX's
`betainc`, which underflows for tiny tails.

`t_critical` chooses between the two. The other functions use the expansion alone, which compiles
and runs faster, for callers that have many degrees of freedom or need few digits.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, ndtri
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seldojax.data.loops import repeat_while
from seldojax.forking import refuse_forked_process

# Term k of Fisher's expansion is polynomial(z^2) / (divisor * nu^k). Each entry holds the
# polynomial's coefficients, with the highest power first, and the divisor.
_FISHER_TERMS = (
    ((1, 1), 4),
    ((5, 16, 3), 96),
    ((3, 19, 17, -15), 384),
    ((79, 776, 1482, -1920, -945), 92160),
    ((27, 339, 930, -1782, -765, 17955), 368640),
)

# The constants below trade work against digits. They are judgements, and
# tests/numerics/test_student_t.py holds them to the accuracy that `tinv` states.

# The expansion's terms shrink like z^2 / nu, so it is used from nu = 2 z^2 + 10 on. Float64 waits
# for ten times that, which makes the first omitted term a million times smaller.
_EXPANSION_NU_PER_Z_SQUARED = 2
_EXPANSION_LEAST_NU = 10
_EXPANSION_FACTOR_IN_FLOAT64 = 10
# These give the first point, the last point and the number of points of the integration rule.
_GRID_IN_FLOAT32 = (-2.8, 2.9, 16)
_GRID_IN_FLOAT64 = (-3.4, 3.6, 48)
# Newton's method stops at a step of this times sqrt(eps), which leaves an error below eps.
_STEP_TOLERANCE = 0.3
# This only guards against an endless loop, since Newton's method doubles its digits at each step.
_MOST_NEWTON_STEPS = 30
# A GPU takes this many at a time, which is nearly always enough.
_STEPS_BETWEEN_CHECKS = 6

# `erf_inv` is infinite at -1 and 1. This is about the least distance from them that float32 holds.
_ERF_MARGIN = 1e-7


class _TailIterate(NamedTuple):
    """A `_TailIterate` is the state of Newton's method in `_invert_tail`.

    Attributes:
        steps: the number of steps taken.
        unsettled: whether any wanted quantile's last step was above the tolerance.
        log_s: each quantile, as log(t / sqrt(nu)).
        slope: the slope of the log probability against `log_s`, before the last step.
    """

    steps: Int[Array, ""]
    unsettled: Bool[Array, ""]
    log_s: Float[Array, "..."]
    slope: Float[Array, "..."]


def tinv(p: ArrayLike, nu: ArrayLike) -> Float[Array, "..."]:
    """Return the p-quantile of Student's t with `nu` degrees of freedom, as in MATLAB.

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
    """Return the t for which P(T > t) = delta, where T has `nu` degrees of freedom.

    Unlike `tinv(1 - delta, nu)`, it keeps the digits of a tiny delta. It has a gradient in delta,
    but none flows through `nu`.
    """
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.promote_types(jnp.result_type(delta, nu, float), jnp.float32)
    delta, nu = jnp.broadcast_arrays(jnp.asarray(delta, dtype), jnp.asarray(nu, dtype))
    nu = lax.stop_gradient(nu)
    z = -ndtri(delta)

    # As nu grows, the beta function in the tail loses digits and the expansion gains them.
    factor = _EXPANSION_FACTOR_IN_FLOAT64 if dtype == jnp.float64 else 1
    expand = nu >= (_EXPANSION_NU_PER_Z_SQUARED * z**2 + _EXPANSION_LEAST_NU) * factor
    # A z that is 0, infinite or NaN is the answer already.
    solve = ~expand & jnp.isfinite(z) & (z != 0) & (nu > 0)

    # Both methods run on every element. Where one is not used, it gets harmless arguments (a tail
    # of 0.1, a nu of 2, a z of 0), so that it puts no NaN into the gradient.
    smaller_tail = jnp.where(solve, jnp.where(delta < 0.5, delta, 1 - delta), 0.1)
    solved = jnp.sign(z) * _invert_tail(smaller_tail, jnp.where(solve, nu, 2), solve)
    expanded = z * _fisher_factor(jnp.where(expand, z, 0), nu)
    return jnp.where(nu > 0, jnp.where(solve, solved, expanded), jnp.nan)


@jax.jit
def expanded_t_critical(delta: Array, nu: Array) -> Array:
    """Return `t_critical` by Fisher's expansion alone, which is too low for a tiny `nu`."""
    z = -ndtri(delta)
    return z * _fisher_factor(z, jnp.maximum(nu, 1))


@jax.jit
def rough_t_critical(delta: Array, nu: Array) -> Array:
    """Return `t_critical` cheaply enough for a search to evaluate it at every step.

    It is within 1% for a delta from 0.01 to 0.4 and a `nu` of at least 3.
    """
    z = rough_z_critical(delta)
    return z * _fisher_factor(z, jnp.maximum(nu, 1))


def rough_z_critical(delta: Array) -> Array:
    """Return the z that a standard normal exceeds with chance delta: sqrt(2) erfinv(1 - 2 delta).

    That takes one of XLA's primitives, unlike `ndtri`. It loses digits below a delta of 1e-5.
    """
    return math.sqrt(2) * lax.erf_inv(jnp.clip(1 - 2 * delta, -1 + _ERF_MARGIN, 1 - _ERF_MARGIN))


def _fisher_factor(z: Array, nu: Array) -> Array:
    """Return t / z by Fisher's expansion, using Horner's rule in both z^2 and 1 / nu."""
    correction = jnp.zeros_like(z)
    for coefficients, divisor in reversed(_FISHER_TERMS):
        polynomial = jnp.zeros_like(z)
        for coefficient in coefficients:
            polynomial = polynomial * z**2 + coefficient
        correction = (correction + polynomial / divisor) / nu
    return 1 + correction


def _invert_tail(tail: Array, nu: Array, wanted: Array) -> Array:
    """Return the positive t for which P(T > t) = `tail`, at least where `wanted` is true.

    Let s = t / sqrt(nu), let B be the beta function at (nu / 2, 1 / 2), and let X be exponential
    with mean 1. A change of variable in the density's integral gives

        P(|T| < t) * B / 2      = s * E[(1 + s^2 exp(-2 X))^(-(nu + 1) / 2)]
        P(|T| > t) * B / 2 * nu = (1 + s^2)^(-nu / 2) * E[(1 - exp(-2 X / nu) / (1 + s^2))^(-1/2)].

    Each right side is a leading factor, which is kept as a logarithm so that it cannot underflow,
    times a mean of moderate size. Newton's method solves one of the two equations for log s. Both
    log probabilities are concave in log s and each start is on an asymptote, so no step overshoots.
    """
    nodes, weights = _exponential_rule(tail.dtype)
    log_gamma, log_next_gamma = gammaln(jnp.stack([nu, nu + 1]) / 2)
    log_half_beta = log_gamma - log_next_gamma + math.log(math.pi / 4) / 2
    # Near the median the first equation is used, since P(|T| > t) is too near 1 to hold the digits.
    central = 1 - 2 * tail < jnp.minimum(nu, 1) / 2
    probability = jnp.where(central, 1 - 2 * tail, 2 * tail)
    target = jnp.log(probability) + (log_half_beta + jnp.where(central, 0, jnp.log(nu)))
    fixed_target = lax.stop_gradient(target)
    tolerance = _STEP_TOLERANCE * math.sqrt(jnp.finfo(tail.dtype).eps)

    def newton_step(state: _TailIterate) -> _TailIterate:
        log_s = state.log_s
        log_base = jnp.logaddexp(0, 2 * log_s)  # This is log(1 + s^2).
        power = (nu + 1) / 2
        s_squared_at_nodes = jnp.exp(2 * log_s)[..., None] * np.exp(-2 * nodes)
        inside = jnp.exp(-power[..., None] * jnp.log1p(s_squared_at_nodes))
        outside = lax.rsqrt(-jnp.expm1(-log_base[..., None] - 2 * nodes / nu[..., None]))
        mean = jnp.sum(weights * jnp.where(central[..., None], inside, outside), axis=-1)
        log_leading = jnp.where(central, log_s, -nu / 2 * log_base)

        density = jnp.exp(jnp.where(central, -power * log_base, log_s - log_base / 2))
        slope = jnp.where(central, 1, -nu) * density / mean
        step = (fixed_target - log_leading - jnp.log(mean)) / slope
        unsettled = jnp.any(wanted & (jnp.abs(step) > tolerance))
        return _TailIterate(state.steps + 1, unsettled, log_s + step, slope)

    def continues(state: _TailIterate) -> Array:
        return state.unsettled & (state.steps < _MOST_NEWTON_STEPS)

    start = jnp.where(central, fixed_target, -fixed_target / nu)
    first = _TailIterate(jnp.asarray(0), jnp.any(wanted), start, jnp.ones_like(start))
    last = repeat_while(continues, newton_step, first, between_checks=_STEPS_BETWEEN_CHECKS)
    # JAX cannot differentiate the loop in reverse. The added term is zero, but has the derivative
    # of log s in the tail.
    return jnp.sqrt(nu) * jnp.exp(last.log_s + (target - fixed_target) / last.slope)


def _exponential_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for the mean of a function of an exponential variable with mean 1.

    It is the trapezoidal rule after the substitution x = exp(u - exp(-u)), from Takahasi and Mori,
    "Double exponential formulas for numerical integration", 1974.
    """
    first, last, count = _GRID_IN_FLOAT64 if dtype == jnp.float64 else _GRID_IN_FLOAT32
    u = np.linspace(first, last, count)
    nodes = np.exp(u - np.exp(-u))
    weights = nodes * (1 + np.exp(-u)) * np.exp(-nodes)
    return nodes.astype(dtype), (weights / weights.sum()).astype(dtype)
