"""This module lets the safety test treat a weighted mean as it treats any other mean.

A weighted mean, E[w x] / E[w], is two of a constraint's measures: the products w x, and the weights
w. A `Formula` with `divisors` is written in the ratios. Here each ratio gets one sample and one
bound, which take the place of those of the products. The weights' own place holds their ratio to
themselves, which is 1 and which no formula reads.

- If all of a constraint's values have ranges and no bound was chosen, they get `WeightedBeta`.
- Otherwise the ratio is linearised. With m as its estimate, its error is about that of the plain
  mean of m + w (x - m) / mean(w). Those values have no range, and get the bounds for such values.
  So are combinations of means over the same rows, because Welch's bound then pairs their values.

Both ways allow for a group to have missed a row as heavy as the heaviest of all the safety rows.
Both are approximate, since all those rows may have missed a still heavier one.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seldojax.bounds import Support
from seldojax.bounds.sample import fold_in_order
from seldojax.bounds.samples import Samples
from seldojax.bounds.student import LEAST_ROWS, NO_VARIATION
from seldojax.bounds.weighted import WeightedBeta, WeightedSums
from seldojax.compiling.alike import Labels
from seldojax.constraints.formula import Formula
from seldojax.data.rows import Data
from seldojax.numerics.moments import Moments, moments_and_skewness, safe_sqrt
from seldojax.safety.checks import Check
from seldojax.safety.spec import RowSpec, Term

# A weight counts as at most this many times a group's mean weight, so that float32 can square it.
# No number of rows gives a useful bound beside such a weight.
_MOST_RELATIVE_WEIGHT = 1e12


class _Role(Enum):
    """A `_Role` says what stands in one measure's place, once weighted means are taken as means.

    Attributes:
        PLAIN: the measure itself, in a constraint that has no weighted mean.
        WEIGHTED: a weighted sample of the unweighted values, which gets `WeightedBeta`.
        LINEARISED: the linearised values, which have no range.
        BESIDE_LINEARISED: any other measure of a constraint that has those.
    """

    PLAIN = auto()
    WEIGHTED = auto()
    LINEARISED = auto()
    BESIDE_LINEARISED = auto()


def with_weighted_terms(spec: RowSpec) -> RowSpec:
    """Return the spec with the support and the bound of each weighted mean, in place of its parts'.

    Its terms describe the samples that `weighted_samples` returns. Their functions are unchanged.
    """
    if not spec.divisors:
        return spec
    roles = [role for check in spec.checks.forms for role in _roles(check, spec.terms_of(check))]
    return replace(spec, terms=spec.terms.select(_in_role, Labels(roles)))


def _roles(check: Check, terms: Sequence[Term]) -> list[_Role]:
    """Return the role of each of a constraint's terms."""
    if not check.formula.divisors:
        return [_Role.PLAIN] * len(terms)
    have_ranges = all((term.unweighted_support or term.support).bounded for term in terms)
    if (
        have_ranges
        and not _is_paired(check.formula)
        and all(term.chosen_bound is None for term in terms)
    ):
        return [_Role.WEIGHTED] * len(terms)
    return [
        _Role.BESIDE_LINEARISED if divisor in (None, index) else _Role.LINEARISED
        for index, divisor in enumerate(check.formula.divisors)
    ]


def _in_role(term: Term, role: _Role) -> Term:
    """Return a term with the support and the bound that its role gives it."""
    unweighted = term.unweighted_support or term.support
    match role:
        case _Role.PLAIN:
            return term
        case _Role.WEIGHTED:
            # A unit's mean of two-level values may lie between the levels.
            support = replace(unweighted, binary=False)
            return replace(term, support=support, pinned_bound=WeightedBeta())
        case _Role.LINEARISED:
            return replace(term, support=Support())
        case _Role.BESIDE_LINEARISED:
            return replace(term, support=unweighted)


def _is_paired(formula: Formula) -> bool:
    """Return whether inequalities combine several means that have the same rows and weights."""
    combines = formula.linear is not None and formula.linear.terms.shape[1] > 1
    return combines and len(set(formula.divisors)) == 1


def weighted_samples(formula: Formula, terms: Sequence[Term], samples: Samples) -> Samples:
    """Return a sample for each mean that a formula is written in.

    Args:
        formula: the constraint's formula.
        terms: the forms of its terms, from `with_weighted_terms`.
        samples: the samples of its measures, with the supports of those terms.
    """
    if not formula.divisors:
        return samples
    if isinstance(terms[0].bound, WeightedBeta):
        return _with_weights(formula, samples)
    return _linearised(formula, samples)


def _with_weights(formula: Formula, samples: Samples) -> Samples:
    """Return a weighted sample for each mean. A plain mean's rows all have the weight 1."""
    plain = samples.moments
    mean_weight = formula.weights_of(plain.mean)
    mean = plain.mean / mean_weight
    low = samples.supports.low
    high = samples.supports.high
    unit = jnp.where(high > low, high - low, 1)

    def add_chunk(sums: WeightedSums, products: Array, selected: Array) -> WeightedSums:
        """Add one chunk, with weights in units of their mean so that no square overflows."""
        weights = formula.weights_of(products)
        counts = selected & (weights > 0)
        values = jnp.clip(products / weights, low[:, None], high[:, None])
        distances = jnp.stack(
            [values - low[:, None], high[:, None] - values, values - mean[:, None]]
        )
        weights = jnp.where(counts, weights / mean_weight[:, None], 0)
        above, below, deviations = jnp.where(counts, weights * distances / unit[:, None], 0)
        return sums._replace(
            high=sums.high + above.sum(axis=1),
            low=sums.low + below.sum(axis=1),
            squares=sums.squares + jnp.sum(weights**2, axis=1),
            deviations=sums.deviations + jnp.sum(weights * deviations, axis=1),
            squared_deviations=sums.squared_deviations + jnp.sum(deviations**2, axis=1),
        )

    no_rows = WeightedSums(*[jnp.zeros_like(mean)] * len(WeightedSums._fields))
    sums = samples.fold(add_chunk, no_rows)
    sums = sums._replace(largest=_largest_weights(formula, samples))
    sd = unit * safe_sqrt(sums.squared_deviations / jnp.maximum(plain.count - 1, 1))
    # A group whose weights are all zero counts as empty.
    moments = Moments(mean, sd, jnp.where(mean_weight == 0, 0, plain.count))

    def read(batch: Data) -> tuple[Array, Array]:
        products, selected = samples.read(batch)
        weights = formula.weights_of(products)
        return products / weights, selected & (weights != 0)

    return replace(samples, read=read, moments=moments, sums=sums)


def _linearised(formula: Formula, samples: Samples) -> Samples:
    """Return the linearised values of each weighted mean, and any other sample as it is."""
    plain = samples.moments
    mean_weight = formula.weights_of(plain.mean)
    mean = plain.mean / mean_weight
    is_weighted = np.array([divisor is not None for divisor in formula.divisors])

    def read(batch: Data) -> tuple[Array, Array]:
        products, selected = samples.read(batch)
        deviations = products - mean[:, None] * formula.weights_of(products)
        linearised = mean[:, None] + deviations / mean_weight[:, None]
        return jnp.where(is_weighted[:, None], linearised, products), selected

    seen, skewness = moments_and_skewness(read, samples.rows)
    mean_square = 1 + (formula.weights_of(plain.sd) / mean_weight) ** 2
    largest = _largest_weights(formula, samples)
    # Equal values still leave the rounding of their products, which must not count as variation.
    varies = seen.sd > NO_VARIATION * jnp.abs(mean) * jnp.sqrt(mean_square)
    # Where a few rows have most of the weight, their effective number is what a bound must see.
    # A group that has missed such rows shows that only once one of them is added.
    with_heaviest = (seen.count + largest) ** 2 / (seen.count * mean_square + largest**2)
    effective_rows = jnp.minimum(seen.count / mean_square, with_heaviest)
    effective_rows = jnp.where((mean_weight == 0) | (seen.count == 0), 0, effective_rows)
    count = jnp.where(effective_rows < LEAST_ROWS, effective_rows, seen.count)
    moments = Moments(mean, jnp.where(varies, seen.sd, 0), count)
    moments, skewness = jax.tree.map(
        partial(jnp.where, is_weighted), (moments, skewness), (plain, samples.skewness)
    )
    return replace(samples, read=read, moments=moments, skewness=skewness)


def _largest_weights(formula: Formula, samples: Samples) -> Float[Array, " measures"]:
    """Return the largest weight of any row, selected or not, over each group's mean weight."""
    mean_weight = formula.weights_of(samples.moments.mean)

    def read(batch: Data) -> tuple[Array, None]:
        products, _ = samples.read(batch)
        return formula.weights_of(products), None

    def add_chunk(largest: Array, weights: Array, mask: Array) -> Array:
        # A weight that is not finite fails the test if its row is selected, and is else unused.
        return jnp.maximum(largest, jnp.where(mask & jnp.isfinite(weights), weights, 0).max(axis=1))

    largest = fold_in_order(read, samples.rows, add_chunk, jnp.zeros_like(mean_weight))
    return jnp.minimum(largest / mean_weight, _MOST_RELATIVE_WEIGHT)
