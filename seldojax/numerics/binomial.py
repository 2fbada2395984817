"""This module computes exact confidence limits on a binomial rate, for any count, in float32.

After k successes in n trials, the upper limit at the level delta is the rate p at which

    P(Binomial(n, p) <= k) = delta

(Clopper and Pearson, "The use of confidence or fiducial limits illustrated in the case of the
binomial", Biometrika 26, 1934). The left side equals P(Beta(k + 1, n - k) > p), so the limit is a
quantile of a beta distribution.

JAX's `betainc` is far off for large counts in float32. So this module integrates the density
itself, in a form whose terms do not grow with the count. tests/numerics/test_binomial.py checks
against SciPy that the limits are tight and never too low, for counts up to 1e8.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc
from jaxtyping import Array, Bool, Float, Int

from seldojax.data.loops import repeat_while

# Halley's method triples its digits at each step. The tests against SciPy need half this many.
_MOST_STEPS = 8
# Far from the root, Halley's step is kept within this factor of Newton's, which always converges.
_MOST_CORRECTION = 2
# A step of this many epsilons is rounding, and ends the iteration however narrow the distribution.
_ROUNDING_OF_A_STEP = 8

# The limit is raised by an allowance for its own error, so that it errs on the safe side. The
# allowance has a fixed part, a part for each unit of the log odds, and a part for each standard
# deviation, all in epsilons. They are judgements, which the test against SciPy holds to be enough.
_FIXED_ERROR = 8
_ERROR_PER_LOG_ODDS = 2
_ERROR_PER_SD = 64
# In float64 the error of the series and the integral exceeds epsilon, so this takes its place.
_LEAST_EPSILON = 1e-13

# Gauss-Legendre integration takes this many nodes. More digits need more nodes, and the same test
# holds these to be enough.
_NODES_IN_FLOAT32 = 16
_NODES_IN_FLOAT64 = 32
# The first guess at the end of the integral is at most 2 / 2.2, which keeps it off the pole that
# the integrand's logarithm has at 1. Any value a little above 2 would do.
_LEAST_REACH = 2.2
# This keeps a slope of zero from being divided by. Any small value would do.
_LEAST_DECAY = 1e-3

# This lists log(n!) less Stirling's formula for n from 1 to 31. From 32 on, three terms of
# Stirling's series are within 1 / (1680 n^7), which is below `_LEAST_EPSILON`.
_STIRLING_ERRORS = np.array(
    [math.lgamma(n + 1) + n - math.log(n**n * math.sqrt(math.tau * n)) for n in range(1, 32)]
)


class _BetaIterate(NamedTuple):
    """A `_BetaIterate` is the state of Halley's method in `_beta_quantile`.

    Attributes:
        steps: the number of steps taken.
        unsettled: whether each quantile's last step was above the tolerance.
        offset: each quantile's log odds, less log(a / b).
    """

    steps: Int[Array, ""]
    unsettled: Bool[Array, " quantiles"]
    offset: Float[Array, " quantiles"]


@jax.jit
def upper_log_odds(
    successes: Int[Array, "..."], count: Int[Array, "..."], z: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return Clopper and Pearson's upper limit p as log(p / (1 - p)), rounded up.

    Log odds keep the digits of rates near 0 and near 1. The result is infinite, which rules out no
    rate, if every trial succeeded or if the computation failed. The arguments broadcast.

    Args:
        successes: the number of successes.
        count: the number of trials.
        z: the level as a normal quantile, so that delta = Phi(-z). No gradient flows through it.
    """
    a = (successes + 1).astype(z.dtype)
    b = jnp.maximum(count - successes, 1).astype(z.dtype)
    return jnp.where(successes < count, beta_log_odds(a, b, z), jnp.inf)


def beta_log_odds(
    a: Float[Array, "..."], b: Float[Array, "..."], z: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return the log odds that Beta(a, b) exceeds with chance Phi(-z), or infinity on failure.

    The parameters must be at least 1. For whole numbers the result is rounded up. For others that
    chance may be off by about 0.2% of itself, which serves an approximate bound.
    """
    # Under several vmaps, jaxlib 0.10 crashes on a sum over an array with seven axes. So the
    # arguments are flattened, and the result gets their shape back.
    shape = jnp.broadcast_shapes(a.shape, b.shape, z.shape)
    a, b, z = (lax.stop_gradient(jnp.broadcast_to(each, shape).ravel()) for each in (a, b, z))

    # Only the smaller tail can be computed to full precision. If that is the lower one, swapping a
    # and b makes it the upper one and negates the log odds.
    mirrored = z < 0
    offset = _beta_quantile(jnp.where(mirrored, b, a), jnp.where(mirrored, a, b), jnp.abs(z))
    log_odds = jnp.log(a / b) + jnp.where(mirrored, -offset, offset)

    error = (
        _FIXED_ERROR
        + _ERROR_PER_LOG_ODDS * jnp.abs(log_odds)
        + _ERROR_PER_SD * (1 + jnp.abs(z)) * jnp.sqrt(1 / a + 1 / b)
    )
    log_odds += max(float(jnp.finfo(z.dtype).eps), _LEAST_EPSILON) * error
    return jnp.where(jnp.isfinite(log_odds), log_odds, jnp.inf).reshape(shape)


def _beta_quantile(a: Array, b: Array, z: Array) -> Array:
    """Return the u for which the log odds of Beta(a, b) exceed log(a / b) + u with chance Phi(-z).

    With m = a / (a + b), the density f of u peaks at 0, and

        log f(u) = log f(0) - (a + b) * log(m * exp((1 - m) * u) + (1 - m) * exp(-m * u)).

    With r = (b / a) * exp(-u), which is the odds against a success, the tail above u is

        f(u) * (1 + r) * (the integral from 0 to 1 of (1 + r * t)^(a - 1) * (1 - t)^(b - 1) dt).

    The tail's logarithm is concave in u, and Halley's method finds where it meets its target. The
    result is NaN if that has not converged.
    """
    eps = jnp.finfo(z.dtype).eps
    total = a + b
    mean = a / total
    complement = b / total
    # This approximates the standard deviation of u.
    sd = jnp.sqrt(1 / a + 1 / b)
    # When Stirling's formula is put into log f(0), its large terms cancel on paper.
    total_error, a_error, b_error = _stirling_error(jnp.stack([total, a, b]))
    log_peak = total_error - a_error - b_error - jnp.log(sd * math.sqrt(math.tau))
    target = jnp.log(erfc(z / math.sqrt(2)) / 2) - log_peak
    # A step of eps^(1/3) leaves an error of about eps, since the convergence is cubic.
    tolerance = float(eps) ** (1 / 3) * sd + _ROUNDING_OF_A_STEP * eps

    def halley_step(state: _BetaIterate) -> _BetaIterate:
        # The parts of these two that are linear in the offset cancel exactly in their sum.
        rise = jnp.expm1(complement * state.offset)
        fall = jnp.expm1(-mean * state.offset)
        mixture = mean * rise + complement * fall
        log_density = -total * jnp.log1p(mixture)
        log_density_slope = -a * complement * (rise - fall) / (1 + mixture)
        odds_against = b / a * jnp.exp(-state.offset)
        tail_per_density = (1 + odds_against) * _tail_integral(a - 1, b - 1, odds_against)
        # The slope of the tail's logarithm is -1 / tail_per_density.
        newton = (log_density + jnp.log(tail_per_density) - target) * tail_per_density
        correction = 1 + newton * (1 / tail_per_density + log_density_slope) / 2
        step = newton / jnp.clip(correction, 1 / _MOST_CORRECTION, _MOST_CORRECTION)
        return _BetaIterate(state.steps + 1, jnp.abs(step) > tolerance, state.offset + step)

    def continues(state: _BetaIterate) -> Array:
        return jnp.any(state.unsettled) & (state.steps < _MOST_STEPS)

    start = _approximate_quantile(a, b, z, sd)
    first = _BetaIterate(jnp.asarray(0), jnp.ones(start.shape, bool), start)
    last = repeat_while(continues, halley_step, first, between_checks=_MOST_STEPS, most=_MOST_STEPS)
    return jnp.where(last.unsettled, jnp.nan, last.offset)


def _approximate_quantile(a: Array, b: Array, z: Array, sd: Array) -> Array:
    """Return a start for Halley's method: the normal quantile of u, corrected for skewness.

    The Cornish-Fisher expansion gives median + sd * z * (1 + c), with c = median * z / (2 * sd).
    Where c is negative, 1 / (1 - c) replaces 1 + c, so that the start still grows with z.
    """
    median = (1 / b - 1 / a) / 3
    correction = median * z / (2 * sd)
    return median + sd * z * (1 + jnp.maximum(correction, 0)) / (1 - jnp.minimum(correction, 0))


def _tail_integral(up: Array, down: Array, odds_against: Array) -> Array:
    """Return the integral from 0 to 1 of (1 + odds_against * t)^up * (1 - t)^down.

    For large counts the integrand vanishes soon after 0. So the Gauss-Legendre rule is applied only
    up to the point where the integrand becomes negligible.
    """
    dtype = odds_against.dtype
    # Below exp(-negligible), the integrand is less than epsilon times its value at 0.
    negligible = 1 - math.log(jnp.finfo(dtype).eps)

    def log_integrand(t: Array) -> Array:
        return up * jnp.log1p(odds_against * t) + down * jnp.log1p(-t)

    def decay(t: Array | float) -> Array:
        """Return minus the slope of `log_integrand`."""
        return down / (1 - t) - up * odds_against / (1 + odds_against * t)

    # The guess is where the logarithm's Taylor parabola at 0 falls to -negligible.
    curvature = down + up * odds_against**2
    reach = decay(0.0) + jnp.sqrt(decay(0.0) ** 2 + 2 * negligible * curvature)
    guess = 2 * negligible / jnp.maximum(reach, _LEAST_REACH * negligible)
    # The logarithm is concave, so its tangent at the guess falls that far no sooner than it does.
    end = guess + (negligible + log_integrand(guess)) / jnp.maximum(decay(guess), _LEAST_DECAY)
    end = jnp.minimum(end, 1)

    node_count = _NODES_IN_FLOAT64 if dtype == jnp.float64 else _NODES_IN_FLOAT32
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    # The rule is moved from [-1, 1] to [0, 1], and its nodes go along a new first axis.
    shape = (-1,) + (1,) * end.ndim
    nodes = ((nodes + 1) / 2).astype(dtype).reshape(shape)
    weights = (weights / 2).astype(dtype).reshape(shape)
    return end * jnp.sum(weights * jnp.exp(log_integrand(end * nodes)), axis=0)


def _stirling_error(n: Array) -> Array:
    """Return log(n!) - log(sqrt(2 pi n) * (n / e)^n), for n from 1 up."""
    table = jnp.asarray(_STIRLING_ERRORS, n.dtype)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * n**2)) / n**2) / n
    # Between whole numbers, the error is taken to fall as 1 / n. That is right to within 0.001.
    whole = jnp.floor(jnp.minimum(n, len(table)))
    listed = table[whole.astype("int32") - 1] * (1 - (n - whole) / n)
    return jnp.where(n > len(table), series, listed)
