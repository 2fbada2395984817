"""The safety test. It runs the user's own functions on every safety row, and fails closed."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.rules import upper_bound
from seldojax.algorithm.spec import Check, Spec
from seldojax.algorithm.status import Status
from seldojax.bounds import Sample
from seldojax.numerics.moments import Moments
from seldojax.numerics.rows import Rows, Theta, count_rows, take_rows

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


def examine(spec: Spec, theta: Theta, rows: Rows) -> Evidence:
    def read(term_index: int, batch: object) -> tuple[Array, Array | None]:
        values, selected = spec.terms[term_index].values.read(theta, batch)
        return values.astype(dtype), selected

    with jax.numpy_dtype_promotion("standard"):
        outputs = [jax.eval_shape(term.values, theta, rows.chunk_at(0)[0]) for term in spec.terms]
        dtype = jnp.result_type(*(output.dtype for output in outputs))
    samples = [
        Sample.over(partial(read, index), rows, term.support)
        for index, term in enumerate(spec.terms)
    ]
    moments = jax.tree.map(lambda *x: jnp.stack(x), *(sample.moments for sample in samples))
    finite_theta = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(theta)], bool).all()
    statuses, bounds, estimates = [], [], []
    for check in spec.checks:
        own = [samples[slot] for slot in check.slots]
        bound = upper_bound(spec, check, own)
        status = jnp.where(finite_theta, _status(check, own, bound), int(Status.NON_FINITE))
        broken = (status == int(Status.NON_FINITE)) | (status == int(Status.OUT_OF_RANGE))
        bound = jnp.where(status == int(Status.TOO_FEW_ROWS), jnp.inf, bound)
        statuses.append(status.astype(jnp.int32))
        bounds.append(jnp.where(broken, jnp.nan, bound))
        estimates.append(check.formula.value(moments.mean[np.array(check.slots)]))
    return Evidence(jnp.stack(statuses), jnp.stack(bounds), jnp.stack(estimates), moments)


def _status(check: Check, samples: Sequence[Sample], bound: Array) -> Array:
    moments = jax.tree.map(lambda *x: jnp.stack(x), *(sample.moments for sample in samples))
    unbounded = np.array([not sample.support.bounded for sample in samples])
    in_range = jnp.stack([sample.within_support() for sample in samples])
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
    evidence = lax.map(lambda theta: examine(spec, theta, rows), candidates, batch_size=together)
    passes = jnp.sum(lax.cummin(evidence.passed.astype(jnp.int32)))
    return take_rows((candidates, evidence), jnp.maximum(passes - 1, 0))
