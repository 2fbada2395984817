"""The safety test. It runs the user's own functions on every safety row, and fails closed."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.rules import has_ratios, upper_bound
from seldojax.algorithm.spec import Check, Spec
from seldojax.algorithm.status import Status
from seldojax.bounds import Sample, Support
from seldojax.numerics.functions import read_together
from seldojax.numerics.moments import Moments, moments_and_skewness, read_chunk
from seldojax.numerics.rows import Data, Rows, Theta, count_rows, take_rows

_RUNGS_AT_ONCE = 5  # they share each chunk while it is in the cache


class Evidence(NamedTuple):
    """What the safety rows say about one theta."""

    statuses: Int[Array, " constraints"]
    upper_bounds: Float[Array, " constraints"]
    estimates: Float[Array, " constraints"]
    moments: Moments  # of each term

    @property
    def passed(self) -> Bool[Array, ""]:
        return jnp.all(self.statuses == int(Status.FOUND), axis=-1)


def examine(spec: Spec, theta: Theta, rows: Rows, *, on_scale: bool = True) -> Evidence:
    functions = [term.values for term in spec.terms]
    read_all = jax.jit(lambda batch: read_together(functions, theta, batch))

    def read(index: int, batch: Data) -> tuple[Array, Array | None]:
        values, selected = functions[index].read(theta, batch)
        return values.astype(moments.mean.dtype), selected

    def strays(batch: Data, mask: Array) -> Array:
        values, mask = read_chunk(read_all, batch, mask)
        inside = jnp.stack(
            [term.support.contains(v) for term, v in zip(spec.terms, values, strict=True)]
        )
        return (mask & ~inside).astype(jnp.int32)

    moments, skewness = moments_and_skewness(read_all, rows)
    declared = any(term.support != Support() for term in spec.terms)
    in_range = rows.sum_rows(strays) == 0 if declared else jnp.ones(len(functions), bool)
    samples = [
        Sample(partial(read, at), rows, term.support, *take_rows((moments, skewness), at))
        for at, term in enumerate(spec.terms)
    ]
    finite_theta = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(theta)], bool).all()
    statuses, bounds, estimates = [], [], []
    for check in spec.checks:
        bound = upper_bound(spec, check, [samples[at] for at in check.slots], on_scale=on_scale)
        own, own_in_range = take_rows((moments, in_range), np.array(check.slots))
        status = _status(spec, check, own, own_in_range, bound)
        status = jnp.where(finite_theta, status, int(Status.NON_FINITE))
        broken = (status == int(Status.NON_FINITE)) | (status == int(Status.OUT_OF_RANGE))
        bound = jnp.where(status == int(Status.TOO_FEW_ROWS), jnp.inf, bound)
        statuses.append(status.astype(jnp.int32))
        bounds.append(jnp.where(broken, jnp.nan, bound))
        estimates.append(check.formula.value(own.mean))
    return Evidence(jnp.stack(statuses), jnp.stack(bounds), jnp.stack(estimates), moments)


def _status(spec: Spec, check: Check, moments: Moments, in_range: Array, bound: Array) -> Array:
    unbounded = np.array([not term.support.bounded for term in spec.terms_of(check)])
    valid_delta = (check.delta > 0) & (check.delta < 1)
    reasons = {
        Status.TOO_FEW_ROWS: jnp.any(moments.count == 0),
        Status.NON_FINITE: ~(jnp.isfinite(moments.mean).all() & valid_delta),
        Status.OUT_OF_RANGE: ~in_range.all(),
        Status.FOUND: jnp.isfinite(bound) & (bound < 0 if check.strict else bound <= 0),
    }
    unproven = jnp.select(
        [
            jnp.isfinite(bound),
            jnp.any(moments.count < 2),
            jnp.any(unbounded & (moments.sd <= 1e-6 * abs(moments.mean))),
        ],
        [int(Status.TEST_FAILED), int(Status.TOO_FEW_ROWS), int(Status.NO_VARIATION)],
        int(Status.TEST_FAILED),
    )
    return jnp.select(list(reasons.values()), [int(status) for status in reasons], unproven)


def climb(spec: Spec, candidates: Theta, rows: Rows) -> tuple[Theta, Evidence]:
    """Test the candidates in order, and stop at the first failure.

    Returns the last that passed or, if none did, the first. An unsafe candidate can be returned
    only if the first unsafe one passes, so each test may have the full delta.
    """
    if count_rows(candidates) == 1:
        theta = take_rows(candidates, 0)
        return theta, examine(spec, theta, rows)
    # Testing every rung keeps the shapes fixed. Whatever follows a failure is ignored.
    together = _RUNGS_AT_ONCE if spec.separable else None
    evidence = lax.map(
        lambda theta: examine(spec, theta, rows, on_scale=False), candidates, batch_size=together
    )
    passes = jnp.sum(lax.cummin(evidence.passed.astype(jnp.int32)))
    theta, evidence = take_rows((candidates, evidence), jnp.maximum(passes - 1, 0))
    return theta, examine(spec, theta, rows) if has_ratios(spec) else evidence
