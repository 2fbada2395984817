"""Which test a method applies to a constraint, and the upper bound that it gives."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seldojax.algorithm.spec import Check, Spec, Term
from seldojax.bounds import Bound, Sample, StudentT, checked_upper, default_bound
from seldojax.bounds.joint import linear_test, linear_test_is_exact

_RATIO_STEPS = 4


def bound_of(spec: Spec, term: Term) -> Bound:
    if term.bound is not None:
        return term.bound
    return StudentT() if spec.method == "classic" else default_bound(term.support)


def is_joint(spec: Spec, check: Check) -> bool:
    """Whether the constraint is tested as linear inequalities, not by interval arithmetic."""
    return spec.method != "classic" and check.formula.linear is not None


def is_exact(spec: Spec, check: Check) -> bool:
    terms, linear = spec.terms_of(check), check.formula.linear
    if linear is not None and is_joint(spec, check):
        supports, bounds = [term.support for term in terms], [term.bound for term in terms]
        return linear_test_is_exact(supports, bounds, linear.terms.shape[1])
    return all(bound_of(spec, term).exact for term in terms)


def side_deltas(check: Check) -> Float[Array, " measures"]:
    """Interval arithmetic's shares: equal for each measure, and halved if it needs both sides."""
    delta = jnp.asarray(check.delta)
    sides = np.maximum(np.sum(check.formula.sides, axis=1), 1)
    return delta / (len(sides) * sides).astype(delta.dtype)


def upper_bound(spec: Spec, check: Check, samples: Sequence[Sample]) -> Float[Array, ""]:
    """A 1 - delta upper bound on the constraint's g."""
    test = _joint_bound if is_joint(spec, check) else _interval_bound
    return test(spec, check, samples)


def _interval_bound(spec: Spec, check: Check, samples: Sequence[Sample]) -> Array:
    dtype = samples[0].moments.mean.dtype
    lower, upper = [], []
    for term, sample, delta, (needs_lower, needs_upper) in zip(
        spec.terms_of(check),
        samples,
        side_deltas(check).astype(dtype),
        check.formula.sides,
        strict=True,
    ):
        bound, unbounded = bound_of(spec, term), jnp.asarray(jnp.inf, dtype)
        lower.append(-(checked_upper(bound, -sample, delta) if needs_lower else unbounded))
        upper.append(checked_upper(bound, sample, delta) if needs_upper else unbounded)
    return check.formula.upper(jnp.stack(lower), jnp.stack(upper))


def _joint_bound(spec: Spec, check: Check, samples: Sequence[Sample]) -> Array:
    """The largest of the pieces' bounds. Each has the full delta, as all of them must pass."""
    linear = check.formula.linear
    assert linear is not None
    means = jnp.stack([sample.moments.mean for sample in samples])
    numerators, offsets, denominators, denominator_offsets, delta = (
        jnp.asarray(leaf, means.dtype)
        for leaf in (
            linear.numerators,
            linear.offsets,
            linear.denominators,
            linear.denominator_offsets,
            check.delta,
        )
    )
    test = linear_test(samples, [term.bound for term in spec.terms_of(check)], linear.terms, delta)
    if not linear.has_ratios:
        return _largest(test(numerators) + offsets)
    # A denominator cannot be negative, so a positive estimate shows that it is not zero.
    divisor = jnp.sum(denominators * means[linear.terms], axis=1) + denominator_offsets

    def tighten(level: Array, _: None) -> tuple[Array, Array]:
        """A ratio is at most `level` if numerator - level * denominator is at most 0."""
        excess = test(numerators - level[:, None] * denominators)
        level += (excess + offsets - level * denominator_offsets) / divisor
        return level, level

    levels = lax.scan(tighten, jnp.zeros_like(offsets), length=_RATIO_STEPS)[1]
    # The first step is the test itself. The others put its bound on the ratio's scale.
    verdict, refined = levels[0], levels[-1]
    agrees = jnp.isfinite(refined) & (jnp.sign(refined) == jnp.sign(verdict))
    return _largest(jnp.where(divisor > 0, jnp.where(agrees, refined, verdict), jnp.inf))


def _largest(bounds: Array) -> Array:
    return jnp.where(jnp.isnan(bounds).any(), jnp.nan, jnp.max(bounds))  # max may drop a NaN
