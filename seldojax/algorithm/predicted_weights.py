"""This module predicts the moments of weighted means, from those of their products and weights.

The safety test reads each row's weight and value together (`safety.weighted_means`). A search has
only the separate moments of the products w x and of the weights w. Everything here is an estimate
from those, which guides the search and cannot break the promise.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seldojax.bounds.samples import Supports
from seldojax.bounds.weighted import WeightedBeta
from seldojax.compiling.alike import Stacked, flat_map_alike
from seldojax.numerics.moments import Moments, safe_sqrt
from seldojax.numerics.student_t import rough_z_critical
from seldojax.safety.checks import Check
from seldojax.safety.spec import RowSpec, Term


def weightless_as_empty(spec: RowSpec, plain: Moments) -> Moments:
    """Return the measures' moments, with those of an empty group where all the weights are zero."""
    if not spec.divisors:
        return plain
    weightless = _mean_weights(spec, plain) == 0
    mean = jnp.where(weightless, jnp.nan, plain.mean)
    return Moments(mean, plain.sd, jnp.where(weightless, 0, plain.count))


def noise_of_products(
    spec: RowSpec, plain: Moments, noise: Float[Array, " terms"]
) -> Float[Array, " terms"]:
    """Return each weighted mean's noise as a change in the plain mean of its products."""
    return noise * _mean_weights(spec, plain) if spec.divisors else noise


def _mean_weights(spec: RowSpec, plain: Moments) -> Float[Array, " terms"]:
    """Return the mean of each measure's weights, or 1 if it has none."""
    slots, divisors = np.array(list(spec.divisors.items())).T
    return jnp.ones_like(plain.mean).at[slots].set(plain.mean[divisors])


def weighted_moments(spec: RowSpec, plain: Moments) -> Moments:
    """Return the moments from which each term's bound is predicted.

    Args:
        spec: the problem, from `with_weighted_terms`.
        plain: the moments of its measures.
    """
    if not spec.divisors:
        return plain
    checks = spec.checks
    own_parts = checks.measures_in(spec.terms), checks.measures_in(plain)
    return flat_map_alike(_of_constraint, checks.alone, *own_parts)


def _of_constraint(check: Check, terms: Stacked[Term], plain: Moments) -> Moments:
    """Return the weighted means of one constraint, with the sd of their linearised values.

    That is the root of E[w^2 (x - m)^2] / E[w]^2, where m is the weighted mean.
    """
    formula = check.formula
    if not formula.divisors:
        return plain
    is_weighted = np.array([divisor is not None for divisor in formula.divisors])
    mean_weight = formula.weights_of(plain.mean)
    mean = plain.mean / mean_weight
    weight_variance = jnp.where(is_weighted, formula.weights_of(plain.sd) / mean_weight, 0) ** 2
    product_variance = (plain.sd / mean_weight) ** 2

    # This holds if the values are independent of the weights.
    variance = jnp.abs(product_variance - mean**2 * weight_variance)
    # Values of 0 or h have x^2 = h x, so their variance follows with no such assumption.
    supports = Supports.of(
        terms.select(lambda term: term.unweighted_support or term.support), mean.dtype
    )
    is_binary = np.array([kind.binary for kind in supports.kinds])
    has_two_levels = is_binary & (supports.low == 0) & (supports.high > 0)
    rate = mean / jnp.where(has_two_levels, supports.high, 1)
    of_two_levels = (1 - 2 * rate) * (product_variance + mean**2) + mean**2 * (1 + weight_variance)
    variance = jnp.where(has_two_levels, of_two_levels, variance)

    if not isinstance(terms.forms[0].bound, WeightedBeta):
        return Moments(mean, safe_sqrt(variance), plain.count)
    largest = _largest_weight(jnp.nan_to_num(weight_variance), jnp.maximum(plain.count, 2))
    # The test gives every group the largest weight of any row. Here only the groups are known.
    heaviest = jnp.nan_to_num(largest * mean_weight)
    for indices in map(np.array, formula.weighted_alike):
        largest = largest.at[indices].max(
            jnp.nan_to_num(heaviest[indices].max() / mean_weight[indices], posinf=0)
        )
    return Moments(mean, safe_sqrt(variance / largest), plain.count / largest)


def _largest_weight(
    variance: Float[Array, " terms"], count: Float[Array, " terms"]
) -> Float[Array, " terms"]:
    """Guess the largest of `count` weights with a mean of 1 and this variance.

    The guess is their quantile at 1 - 1 / count, if they are lognormal. It is kept from
    1 + variance to `count`, between which the largest weight always lies.
    """
    log_variance = jnp.log1p(variance)
    quantile = jnp.exp(safe_sqrt(log_variance) * rough_z_critical(1 / count) - log_variance / 2)
    return jnp.clip(quantile, 1 + variance, count)
