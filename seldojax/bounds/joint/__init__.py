"""This package bounds a linear combination of means, such as a gap between groups, as a whole.

Adding up separate bounds on the terms is always valid, but wasteful. The terms must share delta,
and their errors are added as if all of them erred at once. For a gap between two equal groups at
delta = 0.05, that takes 2.8 times as many rows as a test of the gap itself.

`choose_test` picks one of eight tests from what is known before any row is read. Each has a module,
which gives its formula and its conditions. A test is exact if and only if the bounds of all its
terms are, so a joint test never weakens a guarantee.

In the shapes of arrays, K is the number of samples, J is the number of combinations, and T is the
most terms that one combination has.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seldojax.bounds.bound import Bound, traits_of
from seldojax.bounds.defaults import default_bound
from seldojax.bounds.joint.binomial import binomial_test, weighted_test
from seldojax.bounds.joint.fisher import MOST_FISHER_TERMS, fisher_test
from seldojax.bounds.joint.groups import UpperBounds
from seldojax.bounds.joint.mover import mover_test
from seldojax.bounds.joint.paired import first_with_interval, paired_test
from seldojax.bounds.joint.staged import staged_test
from seldojax.bounds.joint.termwise import termwise_test
from seldojax.bounds.joint.welch import welch_test
from seldojax.bounds.sample import Sample, Support
from seldojax.bounds.samples import Samples
from seldojax.bounds.weighted import WeightedBeta
from seldojax.errors import InputError


class JointTest(Enum):
    """A `JointTest` names a way to bound a linear combination of means.

    Attributes:
        TERMWISE: adds the terms' own bounds, with delta shared equally. It is always valid.
        BINOMIAL: combines the counts of two-level values in disjoint groups. It is exact.
        BETTING: bets on values with a range in disjoint groups at once. It is exact.
        FISHER: combines exact, deterministic bounds on groups that cannot overlap. It is exact.
        PAIRED: bounds the combination's value in each row, if all terms use all rows. It is exact.
        WEIGHTED: is the binomial test for weighted means with a range. It is approximate.
        WELCH: is Welch's t bound, widened for skewness. It is approximate.
        MOVER: combines the widths of any bounds as if they were standard errors. It is approximate.
    """

    TERMWISE = auto()
    BINOMIAL = auto()
    BETTING = auto()
    FISHER = auto()
    PAIRED = auto()
    WEIGHTED = auto()
    WELCH = auto()
    MOVER = auto()


def choose_test(
    supports: Sequence[Support], bounds: Sequence[Bound | None], most_terms: int, *, same_rows: bool
) -> JointTest:
    """Return the test that `linear_test` uses. The arguments are as in `linear_test_is_exact`."""
    if all(isinstance(bound, WeightedBeta) for bound in bounds):
        return JointTest.WEIGHTED
    if most_terms == 1:
        return JointTest.TERMWISE
    # The binomial test and Welch's replace the terms' bounds, so they serve only the default ones.
    # A subclass may compute something else, and so does not count as its base.
    all_default = all(
        bound is None or type(bound) is type(default_bound(support))
        for support, bound in zip(supports, bounds, strict=True)
    )
    if not linear_test_is_exact(supports, bounds, most_terms):
        return JointTest.WELCH if all_default else JointTest.MOVER
    if all_default and all(support.binary for support in supports):
        return JointTest.BINOMIAL
    if all(bound is None for bound in bounds):
        # A rate keeps Clopper and Pearson's limit, which is narrower than any bet on it.
        has_a_rate = any(support.binary for support in supports)
        return JointTest.TERMWISE if has_a_rate or same_rows else JointTest.BETTING
    if same_rows:
        # One bound then serves all the terms, so it must be the one that was chosen for each.
        one_bound = all(bound == bounds[0] for bound in bounds)
        can_pair = one_bound and first_with_interval(supports) is not None
        return JointTest.PAIRED if can_pair else JointTest.TERMWISE
    independent = all(traits_of(bound).deterministic for bound in _with_defaults(supports, bounds))
    if independent and most_terms <= MOST_FISHER_TERMS:
        return JointTest.FISHER
    return JointTest.TERMWISE


def linear_test(
    samples: Sequence[Sample] | Samples,
    bounds: Sequence[Bound | None],
    terms: Int[ArrayLike, "J T"],
    delta: ArrayLike,
    *,
    exclusive: Bool[ArrayLike, "K K"] = False,
    same_rows: bool = False,
) -> Callable[[Float[ArrayLike, "J T"]], Float[Array, " J"]]:
    """Bound linear combinations of several means, each combination as a whole.

    Bound j is on the sum over t of `coefficients[j, t] * mean(samples[terms[j, t]])`. A term with
    a zero coefficient is ignored, and the others in a row must name different samples.

    Args:
        samples: K samples that share one `Rows`.
        bounds: for each sample, a bound that was chosen for it, or None for the default.
        terms: a matrix of positions in `samples`, with a row for each of J combinations.
        delta: the probability with which each bound may miss. The binomial test also takes a
            vector, with one for each combination.
        exclusive: marks the pairs of samples that cannot share a row, in any data. `True`
            says that all pairs are such, which spares compiling a test for groups that overlap.
        same_rows: whether every sample selects every row, in any data.

    Returns:
        A function from the coefficients to J upper bounds. A bound is infinite if it uses an empty
        sample, and NaN if it uses one with a value that is not finite or not in its support.

    >>> rate = Sample.of([0.0] * 100, support=Support(0.0, 1.0, binary=True))
    >>> round(float(linear_test([rate], [None], [[0]], 0.05)([[2.0]])[0]), 2)
    0.06
    """
    terms = jnp.asarray(terms)
    if not samples or len(bounds) != len(samples):
        raise InputError(f"{len(samples)} samples need as many bounds, not {len(bounds)}")
    if terms.ndim != 2 or not terms.size or not jnp.issubdtype(terms.dtype, jnp.integer):
        raise InputError(f"terms must be a matrix of integers, not {terms.dtype}{terms.shape}")
    if not isinstance(samples, Samples):
        samples = Samples.of(samples)
    dtype = samples.moments.mean.dtype
    delta = jnp.asarray(delta, dtype)
    test = _prepare_test(samples, bounds, terms, delta, exclusive, same_rows)

    def upper(coefficients: ArrayLike) -> Array:
        """Run the test, with NaN for a combination whose own description is unsound."""
        coefficients = jnp.asarray(coefficients, dtype)
        if coefficients.shape != terms.shape:
            raise InputError(
                f"coefficients have shape {coefficients.shape}, but terms have {terms.shape}"
            )
        known = (terms >= 0) & (terms < len(samples))
        sound = jnp.all((coefficients == 0) | (known & jnp.isfinite(coefficients)), axis=1)
        return jnp.where(sound & (delta > 0) & (delta < 1), test(coefficients), jnp.nan)

    return upper


def linear_test_is_exact(
    supports: Sequence[Support], bounds: Sequence[Bound | None], most_terms: int
) -> bool:
    """Return whether `linear_test` misses with probability at most delta for every distribution.

    Args:
        supports: the support of each sample.
        bounds: as in `linear_test`.
        most_terms: the number of columns in its `terms`. The answer is the same for any number.

    Returns:
        True if every sample's bound is exact, and False if the guarantee is approximate.

    >>> linear_test_is_exact([Support(0.0, 1.0), Support()], [None, None], 2)
    False
    """
    return all(bound.exact for bound in _with_defaults(supports, bounds))


def _prepare_test(
    samples: Samples,
    chosen_bounds: Sequence[Bound | None],
    terms: Int[Array, "J T"],
    delta: Float[Array, ""],
    exclusive: Bool[ArrayLike, "#K #K"],
    same_rows: bool,
) -> UpperBounds:
    """Choose the test, and do the part of its work that does not depend on the coefficients."""
    supports = samples.supports.kinds
    bounds = _with_defaults(supports, chosen_bounds)
    may_overlap = exclusive is not True
    exclusive = jnp.asarray(exclusive)
    match choose_test(supports, chosen_bounds, terms.shape[1], same_rows=same_rows):
        case JointTest.TERMWISE:
            return termwise_test(samples, bounds, terms, delta)
        case JointTest.BINOMIAL:
            return binomial_test(samples, terms, delta, exclusive)
        case JointTest.BETTING:
            termwise = termwise_test(samples, bounds, terms, delta) if may_overlap else None
            return staged_test(samples, terms, delta, exclusive, termwise)
        case JointTest.FISHER:
            return fisher_test(samples, bounds, terms, delta, exclusive)
        case JointTest.PAIRED:
            return paired_test(samples, bounds[0], terms, delta)
        case JointTest.WEIGHTED:
            return weighted_test(samples, terms, delta, exclusive)
        case JointTest.WELCH:
            return welch_test(samples, terms, delta, may_overlap=may_overlap)
        case JointTest.MOVER:
            return mover_test(samples, bounds, terms, delta)


def _with_defaults(supports: Sequence[Support], bounds: Sequence[Bound | None]) -> list[Bound]:
    """Return the bounds, with the default for its support in place of each None."""
    return [
        default_bound(support) if bound is None else bound
        for support, bound in zip(supports, bounds, strict=True)
    ]
