"""This module is the safety test of one theta on rows.

It runs the user's own functions on every safety row, with none of the shortcuts that a search may
take. Each measure's values become a `Sample`, `constraint_bounds` bounds each constraint from
those, and `verdict` decides.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seldojax.bounds import Sample
from seldojax.bounds.bound import traits_of
from seldojax.bounds.joint.groups import stacked_moments
from seldojax.bounds.student import LEAST_ROWS, NO_VARIATION, has_heavy_tail
from seldojax.data.arrays import pick
from seldojax.data.loops import loop_shapes
from seldojax.data.rows import Data, Rows, take_rows
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments, Read, moments_and_skewness, read_chunk
from seldojax.safety.constraint_bounds import taken_as_exclusive, upper_bounds
from seldojax.safety.fixed_sequence import TwoEnds
from seldojax.safety.spec import Check, RowSpec, Term
from seldojax.safety.status import Status
from seldojax.safety.verdict import Evidence, Verdict, first_that_holds, largest_bound, verdict
from seldojax.safety.weighted_means import weighted_samples, with_weighted_terms
from seldojax.tracing.functions import read_together


def examine(
    spec: RowSpec,
    theta: Theta,
    rows: Rows,
    ends: TwoEnds | None = None,
    *,
    on_scale: bool = True,
) -> Evidence:
    """Test theta against every constraint, on the safety rows.

    Args:
        spec: the constraints.
        theta: the parameters, which must not depend on `rows`.
        rows: the safety rows, in random order.
        ends: the deltas, if theta is a rung of a ladder that is tested from both ends.
        on_scale: whether a bound on a ratio must be on the ratio's own scale. Otherwise only its
            sign is right, which is enough for the verdict and much cheaper.
    """
    samples, moments, skewness, in_range = _read_samples(spec, theta, rows)
    moments = _with_statistics(spec.terms, samples, moments)
    finite_leaves = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(theta)]
    finite_theta = jnp.array(finite_leaves, bool).all()
    spec = with_weighted_terms(spec)
    verdicts = []
    exclusive = []
    for index, check in enumerate(spec.checks):
        of_measures = [samples[slot] for slot in check.slots]
        own_samples = weighted_samples(check.formula, spec.terms_of(check), of_measures)
        own_ends = None
        if ends is not None:
            own_ends = ends.deltas[index], pick(jnp.asarray(ends.reverse), check.inequalities)
        bounds = upper_bounds(spec, check, own_samples, own_ends, on_scale=on_scale)
        own_moments, own_skewness, own_in_range = jax.tree.map(
            partial(pick, indices=check.slots), (moments, skewness, in_range)
        )
        if check.formula.divisors:
            own_moments = _with_weighted_means(check, own_moments, own_samples)
            own_skewness = jnp.stack([sample.skewness for sample in own_samples])
        measured = own_moments, own_skewness, own_in_range
        verdicts.append(_verdict_on_rows(spec, check, bounds, finite_theta, *measured))
        exclusive.append(taken_as_exclusive(spec, check, own_samples))
    return Evidence(
        statuses=jnp.hstack([each.status for each in verdicts]),
        upper_bounds=jnp.hstack([each.upper_bound for each in verdicts]),
        estimates=spec.g(moments.mean),
        exclusive=jnp.hstack(exclusive),
        passes=jnp.hstack([each.passes for each in verdicts]),
        moments=moments,
        skewness=skewness,
    )


def _read_samples(
    spec: RowSpec, theta: Theta, rows: Rows
) -> tuple[list[Sample], Moments, Float[Array, " terms"], Bool[Array, " terms"]]:
    """Return each term's sample, and the terms' moments, skewness and whether they are in range.

    A sample has one value for each row or, if the rows have units, for each unit.
    """
    terms = spec.terms
    functions = [replace(term.values, statistic=None) for term in terms]
    read_all = jax.jit(lambda batch: read_together(functions, theta, batch, strictly=True))
    in_range = _in_range(spec, read_all, rows)
    by_unit = rows.units is not None
    if by_unit:
        rows = _one_row_per_unit(terms, read_all, rows)

    def read_every_term(batch: Data) -> tuple[Array, Array | None]:
        if by_unit:
            values, selected = batch
            return values.T, selected.T
        return read_all(batch)

    def read_term(index: int, batch: Data) -> tuple[Array, Array | None]:
        if by_unit:
            values, selected = batch
            return values[:, index], selected[:, index]
        values, selected = functions[index].read_strictly(theta, batch)
        return values.astype(moments.mean.dtype), selected

    moments, skewness = moments_and_skewness(
        read_every_term,
        rows,
        skewness=any(traits_of(term.bound).reads_skewness for term in terms),
        # Two-level values have no outlier, so their first chunk gives a good pivot for the sums.
        thorough=not all(term.support.binary for term in terms),
    )
    samples = []
    for index, term in enumerate(terms):
        summary = take_rows((moments, skewness, in_range), index)
        samples.append(Sample(partial(read_term, index), rows, term.support, *summary))
    return samples, moments, skewness, in_range


def _in_range(spec: RowSpec, read: Read, rows: Rows) -> Bool[Array, " terms"]:
    """Return whether each term's values lie in its support on every row that it selects.

    The values of a weighted mean must also lie in their own range, if their weight is not zero.
    """
    terms = spec.terms
    if not any(any(term.support.finite_ends) for term in terms):
        return jnp.ones(len(terms), bool)

    def outside(batch: Data, mask: Array) -> Array:
        values, mask = read_chunk(read, batch, mask)
        inside = [term.support.contains(row) for term, row in zip(terms, values, strict=True)]
        for slot, divisor in spec.divisors.items():
            support = terms[slot].unweighted_support
            if support is not None and support.bounded:
                weights = values[divisor]
                inside[slot] &= (weights == 0) | support.contains(values[slot] / weights)
        return (mask & ~jnp.stack(inside)).astype(jnp.int32)

    return rows.sum_rows(outside) == 0


def _one_row_per_unit(terms: Sequence[Term], read: Read, rows: Rows) -> Rows:
    """Return rows that hold each term's value for each unit, and whether the unit counts for it.

    A unit's first row is a random one of its rows, so the first rows are independent draws. They
    decide which units count, and give the values that an average would change: two-level ones, and
    those of a quantile or a CVaR. Other values are the means of the unit's selected rows, which
    have the same expectation and less noise. A unit that does not count gets the mean of all its
    rows, from which a weighted mean learns how heavy a unit can be.
    """
    assert rows.units is not None
    total = len(rows.units)
    values, selected = read_chunk(read, *rows.in_one_chunk().chunk_at(0))
    selected = jnp.broadcast_to(selected, values.shape).T
    is_finite = (jnp.isfinite(values.T) | ~selected).all(axis=0)
    first_row = jnp.minimum(jnp.searchsorted(rows.units, jnp.arange(total)), total - 1)
    averaged = selected | ~selected[first_row][rows.units]
    values = jnp.where(averaged, values.T, 0)
    # Summing deviations from the first row keeps the digits that a long sum of values would lose.
    deviations = jnp.where(averaged, values - values[first_row][rows.units], 0)
    sums = _sums_to_end_of_unit(deviations, rows.units)[first_row]
    counts = jax.ops.segment_sum(averaged.astype("int32"), rows.units, total)
    first_only = np.array([bool(term.support.binary or term.values.statistic) for term in terms])
    means = values[first_row] + jnp.where(first_only, 0, sums / jnp.maximum(counts, 1))
    # A NaN in a row that is not used must still fail the test.
    means = jnp.where(is_finite, means, jnp.nan)
    start = rows.units[rows.start]
    stop = rows.units[rows.stop - 1] + 1
    return Rows((means, selected[first_row]), start, stop, min(total, loop_shapes().chunk))


def _sums_to_end_of_unit(
    values: Float[Array, "rows terms"], units: Int[Array, " rows"]
) -> Float[Array, "rows terms"]:
    """Return, for each row, the sum of its values and those of the later rows of its unit.

    On a GPU, `segment_sum` adds in any order, so its rounding could change a verdict from one run
    to the next. This adds in a fixed order. Each step doubles the number of rows that a sum covers.
    """
    positions = jnp.arange(len(units))

    def double(step: Array, sums: Array) -> Array:
        partner = positions + (1 << step)
        in_unit = jnp.take(units, partner, mode="fill", fill_value=-1) == units
        return sums + jnp.where(in_unit[:, None], jnp.take(sums, partner, axis=0, mode="clip"), 0)

    return jax.lax.fori_loop(0, (len(units) - 1).bit_length(), double, values)


def _with_statistics(terms: Sequence[Term], samples: Sequence[Sample], moments: Moments) -> Moments:
    """Return the moments with each quantile's or CVaR's estimate in place of its term's mean."""
    for index, (term, sample) in enumerate(zip(terms, samples, strict=True)):
        if term.values.statistic is None:
            continue
        values, mask = sample.arrays()
        # The mean of a statistic's influence values is the statistic itself.
        influence = Sample.of(term.values.statistic.influence(values, mask), mask).moments
        moments = Moments(
            moments.mean.at[index].set(
                jnp.where(jnp.isfinite(moments.mean[index]), influence.mean, jnp.nan)
            ),
            moments.sd.at[index].set(influence.sd),
            moments.count.at[index].set(influence.count),
        )
    return moments


def _with_weighted_means(check: Check, plain: Moments, samples: Sequence[Sample]) -> Moments:
    """Return a constraint's moments, with those of each weighted mean in place of its parts'."""
    is_weighted = np.array([divisor is not None for divisor in check.formula.divisors])
    return jax.tree.map(partial(jnp.where, is_weighted), stacked_moments(samples), plain)


def _verdict_on_rows(
    spec: RowSpec,
    check: Check,
    bounds: Float[Array, " inequalities"],
    finite_theta: Bool[Array, ""],
    moments: Moments,
    skewness: Float[Array, " measures"],
    in_range: Bool[Array, " measures"],
) -> Verdict:
    """Return one constraint's verdict, given what its own measures showed."""
    fault = jnp.where(in_range.all(), int(Status.FOUND), int(Status.OUT_OF_RANGE))
    failure = _reason_for_failure(spec.terms_of(check), largest_bound(bounds), moments, skewness)
    return verdict(check, bounds, moments, finite_theta=finite_theta, fault=fault, failure=failure)


def _reason_for_failure(
    terms: Sequence[Term],
    bound: Float[Array, ""],
    moments: Moments,
    skewness: Float[Array, " measures"],
) -> Int[Array, ""]:
    """Return the status that best explains a bound above zero. It cannot change what passes.

    A bound that `refuses_few_rows` is infinite for a sample that is too small or too heavy-tailed.
    Values with no range that do not vary make the default bounds infinite too.
    """
    unbounded = np.array([not term.support.bounded for term in terms])
    refuses = unbounded & [traits_of(term.bound).refuses_few_rows for term in terms]
    heavy_tail = has_heavy_tail(abs(skewness) / jnp.sqrt(moments.count), moments.count)
    constant = moments.sd <= NO_VARIATION * abs(moments.mean)
    reasons = [
        (jnp.any(refuses & (moments.count < LEAST_ROWS)), Status.TOO_FEW_ROWS),
        (jnp.isfinite(bound), Status.TEST_FAILED),
        (jnp.any(moments.count < 2), Status.TOO_FEW_ROWS),
        (jnp.any(unbounded & constant), Status.NO_VARIATION),
        (jnp.any(refuses & heavy_tail), Status.TOO_FEW_ROWS),
    ]
    return first_that_holds(reasons, otherwise=Status.TEST_FAILED)
