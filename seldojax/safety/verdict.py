"""This module decides whether a constraint passes, given an upper confidence bound on it.

There is one rule, for rows and for episodes. A constraint passes only if its bound is finite and
at most zero, and nothing went wrong on the way. So a NaN, an empty group or a value outside its
declared range never passes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seldojax.data.arrays import AnyArray
from seldojax.numerics.moments import Moments
from seldojax.safety.checks import Check
from seldojax.safety.status import Status

StatusCode = Status | Int[Array, ""]


class Verdict(NamedTuple):
    """A `Verdict` is the outcome of the test of one constraint at one theta.

    Attributes:
        status: a `Status`, which is FOUND if the constraint passed.
        upper_bound: the bound on g. It is infinite for too few rows, and NaN for unsound values.
        passes: whether each of the constraint's inequalities passed.
    """

    status: Int[Array, ""]
    upper_bound: Float[Array, ""]
    passes: Bool[Array, " inequalities"]


class Evidence(NamedTuple):
    """`Evidence` holds what the safety rows say about one theta, for all the constraints.

    Attributes:
        statuses, upper_bounds, passes: the fields of the constraints' verdicts, joined in order.
        estimates: each constraint's g, estimated on the safety rows.
        exclusive: whether the test took the constraint's groups to be exclusive because they share
            no safety row. The promise is then about rows that are in only one of them.
        moments: the mean, deviation and count of each measure.
        skewness: each measure's skewness, or zeros if no bound reads it.
    """

    statuses: Int[AnyArray, " constraints"]
    upper_bounds: Float[AnyArray, " constraints"]
    estimates: Float[AnyArray, " constraints"]
    exclusive: Bool[AnyArray, " constraints"]
    passes: Bool[AnyArray, " inequalities"]
    moments: Moments
    skewness: Float[AnyArray, " measures"]


def verdict(
    check: Check,
    bounds: Float[Array, " inequalities"],
    moments: Moments,
    *,
    finite_theta: Bool[Array, ""],
    fault: StatusCode,
    least_rows: int = 1,
    failure: StatusCode = Status.TEST_FAILED,
) -> Verdict:
    """Decide whether one constraint passes at one theta.

    Args:
        check: the constraint.
        bounds: an upper confidence bound on each of its inequalities, which hold at or below zero.
        moments: the moments of its measures on the safety rows.
        finite_theta: whether every parameter is finite.
        fault: what was wrong with the values, such as OUT_OF_RANGE, or FOUND if nothing was.
        least_rows: the rows that each measure needs for the bound to mean anything.
        failure: the status to give if the values are sound and a bound is too high.
    """
    enough_rows = jnp.all(moments.count >= least_rows)
    finite = jnp.isfinite(moments.mean).all() & (check.delta > 0) & (check.delta < 1)
    no_fault = jnp.equal(fault, int(Status.FOUND))
    sound = finite_theta & enough_rows & finite & no_fault
    below_zero = bounds < 0 if check.strict else bounds <= 0
    passes = sound & jnp.isfinite(bounds) & below_zero

    # The rest only explains `passes`.
    reasons: list[tuple[ArrayLike, StatusCode]] = [
        (~finite_theta, Status.NON_FINITE),
        (~enough_rows, Status.TOO_FEW_ROWS),
        (~finite, Status.NON_FINITE),
        (~no_fault, fault),
        (passes.all(), Status.FOUND),
    ]
    status = first_that_holds(reasons, otherwise=failure)
    bound = jnp.where(status == int(Status.TOO_FEW_ROWS), jnp.inf, largest_bound(bounds))
    unsound = (status == int(Status.OUT_OF_RANGE)) | (status == int(Status.NON_FINITE))
    return Verdict(status, jnp.where(unsound, jnp.nan, bound), passes)


def largest_bound(bounds: Float[Array, " inequalities"]) -> Float[Array, ""]:
    """Return the largest bound, or NaN if any is NaN. XLA's maximum alone may drop a NaN."""
    return jnp.where(jnp.isnan(bounds).any(), jnp.nan, jnp.max(bounds))


def first_that_holds(
    reasons: Sequence[tuple[ArrayLike, StatusCode]], otherwise: StatusCode
) -> Int[Array, ""]:
    """Return the status beside the first true condition, as `if` and `elif` would outside JAX."""
    status = jnp.int32(otherwise)
    for holds, reason in reversed(reasons):
        status = jnp.where(holds, jnp.int32(reason), status)
    return status
