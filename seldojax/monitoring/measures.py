"""This module turns constraints into what the martingales need: inequalities and values.

A measure is a function that gives each row a value, such as 1 for a positive decision, and may
select only a group of the rows. A constraint limits a formula of its measures' means.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.methods import Default
from seldojax.bounds.sample import Support
from seldojax.compiling.programs import compiled
from seldojax.constraints.constraint import Constraint
from seldojax.data.rows import Data, Rows, shaped_rows
from seldojax.errors import InputError, printable
from seldojax.monitoring.baselines import Baseline, BaselineIntervals
from seldojax.monitoring.martingales import Inequalities, log_thresholds
from seldojax.monitoring.settings import ResolvedBatch
from seldojax.safety.checks import Check
from seldojax.safety.spec import RowSpec
from seldojax.safety.terms import make_spec
from seldojax.tracing.functions import RowFunction, read_together

# The measures are computed for this many rows at a time, so that one compiled program serves
# batches of any size. It is a judgement: a larger chunk suits large batches, and slows small ones.
_CHUNK_ROWS = 2048


class MeasuredRows(NamedTuple):
    """`MeasuredRows` hold the measures' values in one chunk of a batch.

    Attributes:
        rows: the positions of the chunk's rows in the batch.
        values: each measure's value in each of those rows.
        selected: marks the rows that are in each measure's group. Other values mean nothing.
    """

    rows: Int[np.ndarray, " rows"]
    values: Float[np.ndarray, "measures rows"]
    selected: Bool[np.ndarray, "measures rows"]


@dataclass(frozen=True, eq=False)
class TracedConstraints:
    """`TracedConstraints` hold a monitor's constraints in the form in which it bets on them.

    Attributes:
        spec: the constraints' formulas and their traced measures.
        inequalities: the linear inequalities of all the constraints.
        owners: marks the inequalities of each constraint.
        share_counts: the number of equal random shares into which each measure's constraint
            divides the rows. It is 1 unless the constraint's groups may overlap.
        shares: the share that each measure bets on, counting from 0.
        intervals: the interval of each measure that comes from a policy's certificate.
    """

    spec: RowSpec
    inequalities: Inequalities
    owners: Bool[np.ndarray, "constraints inequalities"]
    share_counts: Int[np.ndarray, " measures"]
    shares: Int[np.ndarray, " measures"]
    intervals: BaselineIntervals

    @classmethod
    def of(
        cls,
        constraints: Sequence[Constraint],
        deltas: Sequence[float],
        data: Data,
        baselines: Mapping[int, Baseline],
    ) -> "TracedConstraints":
        """Trace the constraints on data like this, and refuse any that a monitor cannot test."""
        # The martingales bet on plain means, so a weighted mean stays a ratio of two of them.
        constraints = [replace(constraint, weighted_formula=None) for constraint in constraints]
        spec = make_spec(
            None, constraints, deltas, Default(), theta=None, data=data, counts=[_CHUNK_ROWS]
        )
        intervals = BaselineIntervals.of(baselines, spec.checks)
        for check, constraint in zip(spec.checks, constraints, strict=True):
            obstacle = _obstacle_to_monitoring(spec, check, intervals)
            if obstacle is not None:
                raise InputError(f"Cannot monitor {printable(constraint.text)}: {obstacle}.")
        spec = spec.for_testing()
        inequalities, owners = _inequalities_of(spec, intervals)
        shares = []
        share_counts = []
        for check in spec.checks:
            shares_of_check = _assign_shares(spec, check, intervals)
            shares += shares_of_check
            share_counts += [max(shares_of_check) + 1] * len(shares_of_check)
        return cls(spec, inequalities, owners, np.array(share_counts), np.array(shares), intervals)

    @property
    def ranges(self) -> Float[np.ndarray, "2 measures"]:
        """Return the least and then the greatest value that each measure can take."""
        return _ranges_of(self.spec)

    def draw_shares(self, rows: int, rng: np.random.Generator) -> Bool[np.ndarray, "measures rows"]:
        """Put each of this many rows in a random share, and mark those in each measure's share."""
        drawn = (rng.random(rows) * self.share_counts[:, None]).astype(int)
        return drawn == self.shares[:, None]

    def measure(
        self,
        data: Data,
        order: Int[np.ndarray, " rows"],
        names: Sequence[str],
        active: Bool[np.ndarray, " measures"],
    ) -> Iterator[MeasuredRows]:
        """Yield the measures' values in the rows at the positions `order`, a chunk at a time.

        A value that is not finite or is outside its range would void the promise, so it raises an
        `InputError`. That calls the measure by its entry in `names`. A measure that is not `active`
        selects no row.
        """
        functions = tuple(term.values for term in self.spec.terms)
        supports = tuple(term.support for term in self.spec.terms)
        low, high = self.ranges
        for start in range(0, len(order), _CHUNK_ROWS):
            rows = order[start : start + _CHUNK_ROWS]
            padded = _compute_values(functions, supports, Rows.of(data, rows, chunked=True).data)
            values, selected, valid = (np.asarray(array)[:, : len(rows)] for array in padded)
            selected = selected & active[:, None]
            invalid = selected & ~valid
            if invalid.any():
                measure, row = np.argwhere(invalid)[0]
                raise InputError(
                    f"{printable(names[measure])} is {values[measure, row]:g} in row {rows[row]:,}"
                    " (counting from 0), but must be finite and in its range,"
                    f" {low[measure]:g} to {high[measure]:g}"
                )
            # A valid value may still be outside its range by a rounding error.
            clipped = np.clip(values.astype(float), low[:, None], high[:, None])
            yield MeasuredRows(rows, clipped, selected)


class TracingCache:
    """A `TracingCache` keeps a monitor's traced constraints between batches, as tracing is slow."""

    def __init__(self) -> None:
        """Start with nothing traced."""
        self._key: object = None
        self._traced: TracedConstraints | None = None

    def constraints_for(
        self, resolved: ResolvedBatch, deltas: Sequence[float]
    ) -> TracedConstraints:
        """Return the traced constraints for this batch.

        They are traced again if the batch's columns or their types differ from the last one's, or
        if a refused first batch had other groups or labels.
        """
        key = (
            shaped_rows(resolved.data, 1),
            resolved.fixed_settings,
            resolved.classes,
            resolved.groups,
        )
        if self._traced is None or key != self._key:
            self._traced = TracedConstraints.of(
                resolved.constraints, deltas, resolved.data, resolved.baselines
            )
            self._key = key
        return self._traced


def _obstacle_to_monitoring(
    spec: RowSpec, check: Check, intervals: BaselineIntervals
) -> str | None:
    """Return the reason why the martingales cannot test a constraint, or None if they can."""
    linear = check.formula.linear
    if linear is None and any(term.unweighted_support for term in spec.terms_of(check)):
        return (
            "it is not linear in the means of its measures. A monitor takes a limit on one weighted"
            " mean, but not a gap or a ratio between two. Limit each group's weighted mean instead"
        )
    if linear is None or not check.joint:
        return (
            "it is not linear in the means of its measures. A monitor takes sums, differences and"
            " ratios of means, under abs and max, and so every named definition. Rewrite it, as"
            " `Mean_Squared_Error <= 4` for `sqrt(Mean_Squared_Error) <= 2`"
        )
    for function in (spec.terms[slot].values for slot in check.slots):
        if not function.separable:
            obstacle = function.obstacles.to_separability
            reason = "one row's value may depend on the other rows"
            return reason if obstacle is None else f"{reason}: {obstacle}"
    is_constant = ~np.any(linear.numerators, axis=1)
    if is_constant.all() or np.any(linear.offsets[is_constant] >= 0):
        return "no rows could change whether it holds"
    reads_new_rows = np.any(_weights_of_new_rows(spec, intervals)[check.inequalities], axis=1)
    if np.any(~is_constant & ~reads_new_rows):
        return "a part of it is only about J_logged or J_always, which no new logs could change"
    return None


def _weights_of_new_rows(
    spec: RowSpec, intervals: BaselineIntervals
) -> Float[np.ndarray, "inequalities measures"]:
    """Return each inequality's coefficients of the measures, with 0 for every baseline."""
    return np.where(intervals.is_baseline, 0, spec.weights)


def _inequalities_of(
    spec: RowSpec, intervals: BaselineIntervals
) -> tuple[Inequalities, Bool[np.ndarray, "constraints J"]]:
    """Return the inequalities that depend on the rows, and mark those of each constraint.

    The spec writes each g as the largest of several ratios, whose denominators are never negative.
    So g is at most 0 if every numerator is, and each numerator gives one inequality. A baseline is
    not bet on, and becomes a part of the inequality's constant.
    """
    depends_on_rows = np.any(spec.weights, axis=1)
    all_weights = np.asarray(spec.weights)[depends_on_rows]
    weights = _weights_of_new_rows(spec, intervals)[depends_on_rows]
    owners = spec.owners[:, depends_on_rows]
    # Each inequality lists the measures that it uses first. Unused ones pad it to the longest list.
    most_terms = np.count_nonzero(weights, axis=1).max()
    terms = np.argsort(weights == 0, axis=1, kind="stable")[:, :most_terms]
    inequalities = Inequalities(
        terms=terms,
        slopes=np.take_along_axis(weights, terms, axis=1),
        offsets=np.asarray(spec.offsets)[depends_on_rows] + all_weights @ intervals.means,
        ends=_ranges_of(spec)[:, terms],
        log_thresholds=log_thresholds(intervals.deltas, owners),
        allowances=abs(all_weights) @ intervals.half_widths,
    )
    return inequalities, owners


def _ranges_of(spec: RowSpec) -> Float[np.ndarray, "2 measures"]:
    """Return the least and then the greatest value that each measure can take."""
    return np.array([(term.support.low, term.support.high) for term in spec.terms], float).T


def _assign_shares(spec: RowSpec, check: Check, intervals: BaselineIntervals) -> list[int]:
    """Give each measure of a constraint the number of the share of the rows that it bets on.

    The martingales need the terms of an inequality to have no row in common. So two measures of one
    inequality conflict, unless their conditions exclude each other. Each measure takes the lowest
    number that no earlier conflicting measure has, which is a greedy colouring of the conflicts.
    """
    is_used = (_weights_of_new_rows(spec, intervals)[:, check.slots] != 0).astype(float)
    in_one_inequality = is_used.T @ is_used > 0
    shares: list[int] = []
    for conflicts in in_one_inequality & ~check.exclusive:
        taken = {share for share, conflict in zip(shares, conflicts, strict=False) if conflict}
        shares.append(min(set(range(len(shares) + 1)) - taken))
    return shares


@compiled
def _compute_values(
    functions: Sequence[RowFunction], supports: Sequence[Support], data: Data
) -> tuple[Array, Array, Array]:
    """Return each measure's values, the rows that it selects, and which values are valid."""
    values, selected = read_together(functions, None, data, strictly=True)
    in_range = jnp.stack(
        [support.contains(row) for support, row in zip(supports, values, strict=True)]
    )
    if selected is None:
        selected = jnp.ones_like(in_range)
    return values, selected, in_range & jnp.isfinite(values)
