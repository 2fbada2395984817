"""This module has the exact bound for independent values that take one of two levels."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

from seldojax.bounds.bound import BoundTraits, require_range
from seldojax.bounds.sample import Sample, Support
from seldojax.errors import InputError
from seldojax.numerics.binomial import upper_log_odds
from seldojax.numerics.moments import Moments
from seldojax.numerics.student_t import rough_z_critical


@dataclass(frozen=True)
class ClopperPearson:
    """This is the bound of Clopper and Pearson (Biometrika 26, 1934) on a rate.

    It is exact, and needs values with two levels. If k of n values are high, the limit on the rate
    is the p for which P(Binomial(n, p) <= k) = delta. The bound is low + p * (high - low).

    >>> from seldojax.bounds import Sample, Support, checked_upper
    >>> sample = Sample.of([0.0] * 100, support=Support(0.0, 1.0, binary=True))
    >>> round(float(checked_upper(ClopperPearson(), sample, 0.05)), 2)
    0.03
    """

    traits = BoundTraits(reads_skewness=False, depends_on_order=False, deterministic=True)

    @property
    def exact(self) -> bool:
        return True

    def upper(self, sample: Sample, delta: Float[Array, ""]) -> Float[Array, ""]:
        support = sample.support
        self._require_two_levels(support)

        def tally(values: Array, mask: Array) -> tuple[Array, Array]:
            high = mask & is_high(values, support.low, support.high)
            return jnp.sum(high, dtype="int32"), jnp.sum(mask, dtype="int32")

        z = -ndtri(jnp.asarray(delta, sample.moments.mean.dtype))
        highs, count = sample.counts or sample.sum(tally)
        return mean_at(upper_log_odds(highs, count, z), support.low, support.high)

    def predict(self, moments: Moments, support: Support, delta: Array) -> Float[Array, "..."]:
        """Approximate the limit, which is the 1 - delta quantile of Beta(k + 1, n - k).

        The approximation is that distribution's mean, plus z standard deviations, plus the
        Cornish-Fisher term for its skewness.
        """
        self._require_two_levels(support)
        count = moments.count
        z = rough_z_critical(delta)
        # The rate is kept below 1, so that the width stays positive and its gradient finite.
        highest_rate = count / (count + 1)
        rate = jnp.clip((moments.mean - support.low) / support.unit, 0, highest_rate)
        shift = (1 - rate) / (count + 1)
        beta_mean = rate + shift
        spread = beta_mean * (1 - rate) * jnp.maximum(highest_rate, 0.5)
        beta_sd = jnp.sqrt(spread / (count + 2))
        skewness_term = (z**2 - 1) * (1 - 2 * beta_mean) / (3 * (count + 3))
        width = shift + z * beta_sd + skewness_term
        return moments.mean + support.span * jnp.maximum(width, 0.5 / (count + 1))

    def _require_two_levels(self, support: Support) -> None:
        """Raise an error unless the values are declared to take one of two finite levels."""
        if not support.binary:
            raise InputError("ClopperPearson needs values that are declared binary")
        require_range(self, support)


def is_high(values: Array, low: ArrayLike, high: ArrayLike) -> Bool[Array, "..."]:
    """Return whether each value is nearer the top of the support than the bottom."""
    return values - low > high - values


def mean_at(log_odds: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Return the mean of two-level values whose high level has these log odds, rounded up."""
    from_low = low * jax.nn.sigmoid(-log_odds)
    from_high = high * jax.nn.sigmoid(log_odds)
    # This allows one unit in the last place each for the sigmoid, the product and the sum.
    rounding = 3 * jnp.finfo(log_odds.dtype).eps * (jnp.abs(from_low) + jnp.abs(from_high))
    return jnp.minimum(from_low + from_high + rounding, high)
