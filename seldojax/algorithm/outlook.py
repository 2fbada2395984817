"""Predicting the safety test from the candidate rows. A poor prediction costs data, not safety."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seldojax.algorithm.rules import bound_of, is_joint, side_deltas
from seldojax.algorithm.spec import Check, Spec, Term
from seldojax.bounds.joint import is_termwise
from seldojax.bounds.ttest import PREDICTION_INFLATION
from seldojax.numerics.moments import Moments, safe_sqrt

# The ladder's first rung keeps this many standard errors in hand, beyond the test's own width.
Z_POWER = 3


class Outlook(NamedTuple):
    """One entry per inequality: a constraint, or one of the linear pieces that it reduces to."""

    estimate: Float[Array, " inequalities"]
    width: Float[Array, " inequalities"]  # by how much the test's bound should exceed it
    margin: Float[Array, " inequalities"]  # the width, with room for bad luck


def outlook(spec: Spec, moments: Moments, growth: Array) -> Outlook:
    """From each term's `moments`, for a test on `growth` times as many rows."""
    parts = []
    for check in spec.checks:
        own = jax.tree.map(lambda x, check=check: x[np.array(check.slots)], moments)
        predict = _joint_outlook if is_joint(spec, check) else _interval_outlook
        parts.append(predict(spec, check, own, growth))
    return jax.tree.map(lambda *entries: jnp.hstack(entries), *parts)


def _widths(spec: Spec, check: Check, moments: Moments, deltas: Array) -> tuple[Array, Array]:
    """How far below and above its mean each measure's bounds should lie."""

    def width(term: Term, index: int, sign: int) -> Array:
        own = Moments(sign * moments.mean[index], moments.sd[index], moments.count[index])
        support = term.support if sign > 0 else -term.support
        return bound_of(spec, term).predict(own, support, deltas[index]) - own.mean

    terms = list(enumerate(spec.terms_of(check)))
    below, above = (jnp.stack([width(term, at, sign) for at, term in terms]) for sign in (-1, 1))
    return jnp.maximum(below, 0), jnp.maximum(above, 0)


def _noise(terms: list[Term], moments: Moments, growth: Array) -> Array:
    """The standard error of the gap between the candidate rows' mean and the safety rows'."""
    spans = [term.support.high - term.support.low if term.support.bounded else 0 for term in terms]
    # One more row at the far end of the range: an event not seen yet may still come.
    unseen = np.square(spans).astype(moments.sd.dtype) / (moments.count + 1)
    sd = jnp.where(unseen > 0, safe_sqrt(moments.sd**2 + unseen), moments.sd)
    return sd * jnp.sqrt((1 + 1 / growth) / moments.count)


def _interval_outlook(spec: Spec, check: Check, moments: Moments, growth: Array) -> Outlook:
    mean, formula = moments.mean, check.formula
    future = replace(moments, count=moments.count * growth)
    below, above = _widths(spec, check, future, side_deltas(check).astype(mean.dtype))
    estimate = jnp.nan_to_num(formula.value(mean), nan=jnp.finfo(mean.dtype).max)

    def reach(below: Array, above: Array) -> Array:
        return jnp.nan_to_num(formula.upper(mean - below, mean + above), nan=jnp.inf) - estimate

    if spec.method == "classic":
        margin = reach(PREDICTION_INFLATION * below, PREDICTION_INFLATION * above)
        return Outlook(estimate, margin, margin)
    room = Z_POWER * _noise(spec.terms_of(check), moments, growth)
    return Outlook(estimate, reach(below, above), reach(below + room, above + room))


def _joint_outlook(spec: Spec, check: Check, moments: Moments, growth: Array) -> Outlook:
    """Measures are taken to be independent. The ladder absorbs the error where they share rows."""
    linear, terms, dtype = check.formula.linear, spec.terms_of(check), moments.mean.dtype
    assert linear is not None
    at, weights = linear.terms, jnp.asarray(linear.numerators, dtype)
    supports, bounds = [term.support for term in terms], [term.bound for term in terms]
    pooled = not is_termwise(supports, bounds, at.shape[1])
    delta = jnp.asarray(check.delta, dtype) / (1 if pooled else at.shape[1])
    future = replace(moments, count=moments.count * growth)
    below, above = _widths(spec, check, future, jnp.full(len(terms), delta))
    widths = jnp.where(weights == 0, 0, abs(weights) * jnp.where(weights > 0, above[at], below[at]))
    width = _length(widths) if pooled else widths.sum(axis=1)
    noise = _length(weights * _noise(terms, moments, growth)[at])
    estimate = jnp.sum(weights * moments.mean[at], axis=1) + jnp.asarray(linear.offsets, dtype)
    # With neither variation nor a declared range, the test can prove nothing.
    width = jnp.where(noise > 0, width, jnp.inf)
    return Outlook(estimate, width, width + Z_POWER * noise)


def _length(parts: Float[Array, "inequalities terms"]) -> Float[Array, " inequalities"]:
    """The root of the sum of squares, without underflow."""
    length = abs(parts[:, 0])
    for column in parts.T[1:]:
        length = jnp.hypot(length, column)
    return length
