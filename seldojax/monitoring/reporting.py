"""This module computes a monitor's report from its bets and its tallies.

The verdicts come from the bets alone, and the estimates from the tallies. An estimate that could
give away the outcomes of a few people is withheld.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seldojax.algorithm.results.withholding import is_small, withheld_measures
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.reading import Reading, finite
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.monitoring.baselines import Baseline
from seldojax.monitoring.martingales import Bets, ConstraintEvidence
from seldojax.monitoring.measures import TracedConstraints
from seldojax.monitoring.memory.units import CountedRows
from seldojax.monitoring.report import (
    ConstraintReport,
    CoursePoint,
    MonitoredMeasure,
    MonitorReport,
)
from seldojax.monitoring.settings import ResolvedBatch
from seldojax.monitoring.state import LateState
from seldojax.monitoring.tallies import RunningTallies, Tally
from seldojax.safety.checks import Check

# The course keeps at most this many points. It is a judgement: enough for a smooth plot, and few
# enough that the state file stays small.
_MOST_POINTS = 200


@dataclass(frozen=True)
class _MeasureEstimates:
    """`_MeasureEstimates` hold what a report may say of every measure.

    Attributes:
        names: the measures' names.
        tallies: the moments of the rows that count.
        row_tallies: with units, the moments of every row that was fed, and otherwise None.
        withheld: marks the measures whose means must not be shown.
        baselines: the measures that come from a policy's certificate, by their positions.
        half_widths: the half width of the interval of each of those.
    """

    names: list[str]
    tallies: RunningTallies
    row_tallies: RunningTallies | None
    withheld: Bool[np.ndarray, " measures"]
    baselines: Mapping[int, Baseline]
    half_widths: Float[np.ndarray, " measures"]

    def describe(self, slot: int) -> MonitoredMeasure:
        """Return the report's entry for the measure with this number."""

        def mean_in(tally: Tally) -> float | None:
            return None if self.withheld[slot] else finite(_means(tally)[slot])

        rows = self.tallies.total.counts[slot]
        measure = MonitoredMeasure(
            name=self.names[slot],
            rows=None if is_small(rows) else int(rows),
            mean=mean_in(self.tallies.total),
            recent_mean=mean_in(self.tallies.recent),
        )
        if self.row_tallies is not None:
            measure["per_row"] = mean_in(self.row_tallies.total)
            measure["recent_per_row"] = mean_in(self.row_tallies.recent)
        measure["withheld"] = bool(self.withheld[slot])
        if slot in self.baselines:
            measure["rows"] = self.baselines[slot].episodes
            measure["half_width"] = float(self.half_widths[slot])
        return measure

    def estimate(self, constraint: Constraint, check: Check, tally: Tally) -> tuple[float, Reading]:
        """Return a constraint's g in one tally, and the value of what it limits.

        If any of its measures is withheld, g is NaN, since that mean could be worked out from it.
        """
        withheld = self.withheld[check.slots]
        means = np.where(withheld, np.nan, _means(tally)[check.slots])
        g = np.nan if withheld.any() else float(check.formula.value(means))
        return g, constraint.comparison.read(g, means)


class LaggingBets(NamedTuple):
    """`LaggingBets` hold what a report needs of the constraints that wait for labels.

    Attributes:
        needed: marks those constraints.
        late: their progress.
        are_plotted: whether they have counted enough rows since their last figures in the course.
            If not, those figures are repeated, as a change would give away a few people's outcomes.
    """

    needed: Bool[np.ndarray, " constraints"]
    late: LateState
    are_plotted: bool

    def evidence(self, traced: TracedConstraints) -> list[ConstraintEvidence]:
        """Return the evidence about each constraint, with each side's from its own bets."""
        at_best, at_worst = (
            bets.evidence_by_constraint(traced.inequalities, traced.owners)
            for bets in (self.late.bets, self.late.worst_bets or self.late.bets)
        )
        return [
            best._replace(log_holds=worst.log_holds)
            for best, worst in zip(at_best, at_worst, strict=True)
        ]


def report_after(
    earlier: MonitorReport,
    resolved: ResolvedBatch,
    traced: TracedConstraints,
    bets: Bets,
    tallies: RunningTallies,
    row_tallies: RunningTallies | None,
    counted: CountedRows,
    lagging: LaggingBets | None,
) -> MonitorReport:
    """Return the report after a batch.

    Args:
        earlier: the report before the batch.
        resolved, traced: the constraints.
        bets, tallies, row_tallies: as in the `State` after the batch.
        counted: the rows of the batch that were counted.
        lagging: the bets of the constraints that need labels, if those have bets of their own.
    """
    names = resolved.measure_names
    withheld = withheld_measures(names, tallies.total.counts)
    estimates = _MeasureEstimates(
        names, tallies, row_tallies, withheld, resolved.baselines, traced.intervals.half_widths
    )
    all_evidence = bets.evidence_by_constraint(traced.inequalities, traced.owners)
    if lagging is not None:
        of_labels = lagging.evidence(traced)
        for number in np.flatnonzero(lagging.needed).tolist():
            all_evidence[number] = _with_alarm_at(of_labels[number], earlier, number, bets.rows)
    constraints = []
    figures = []
    for constraint, check, evidence in zip(
        resolved.constraints, traced.spec.checks, all_evidence, strict=True
    ):
        exact = all(term.support.bounded for term in traced.spec.terms_of(check))
        watched = _describe_constraint(constraint, check, evidence, estimates, exact)
        constraints.append(watched)
        figures.append(_figures_for_course(watched, evidence))
    if lagging is not None:
        for number in np.flatnonzero(lagging.needed).tolist():
            constraints[number] = replace(
                constraints[number],
                labelled_rows=lagging.late.labelled_rows,
                unlabelled_rows=lagging.late.unlabelled_rows,
            )
            if not lagging.are_plotted:
                figures[number] = _repeated_figures(earlier, number, len(figures[number]))
    return MonitorReport(
        rows=bets.rows,
        batches=earlier.batches + 1,
        constraints=constraints,
        course=_extended(earlier.course, (bets.rows, figures)),
        positive=resolved.positive,
        new_units=None if row_tallies is None else len(counted.order),
        returning_units=counted.returning,
        unsampled_units=counted.unsampled,
        row_name=resolved.row_name,
    )


def _with_alarm_at(
    evidence: ConstraintEvidence, earlier: MonitorReport, number: int, rows: int
) -> ConstraintEvidence:
    """Place a lagging constraint's alarm at the monitor's `rows`, which the plot counts too."""
    if evidence.broken_at is None:
        return evidence
    earlier_alarm = earlier.constraints[number].broken_at if earlier.constraints else None
    return evidence._replace(broken_at=earlier_alarm or rows)


def _repeated_figures(earlier: MonitorReport, number: int, count: int) -> list[float | None]:
    """Return a lagging constraint's last figures in the course, or blanks if it did not yet lag."""
    if not earlier.constraints or earlier.constraints[number].labelled_rows is None:
        return [None] * count
    _, figures = earlier.course[-1]
    return list(figures[number])


def _describe_constraint(
    constraint: Constraint,
    check: Check,
    evidence: ConstraintEvidence,
    estimates: _MeasureEstimates,
    exact: bool,
) -> ConstraintReport:
    """Return the report's entry for one constraint. It is `exact` if its measures have ranges."""
    total, recent = estimates.tallies
    # If g is not finite, a group is empty or a denominator may be zero.
    has_estimate = bool(np.isfinite(check.formula.value(_means(total)[check.slots])))
    g, reading = estimates.estimate(constraint, check, total)
    recent_g, recent_reading = estimates.estimate(constraint, check, recent)
    watched = ConstraintReport(
        constraint=constraint.text,
        verdict=evidence.verdict(has_estimate),
        delta=float(check.delta),
        guarantee="exact" if exact else "approximate",
        limit=constraint.limit.number,
        at_most=constraint.limit.at_most,
        estimate=finite(g),
        recent_estimate=finite(recent_g),
        broken_at=evidence.broken_at,
        measures=[estimates.describe(slot) for slot in check.slots],
        measure=reading.as_json(),
        recent_measure=recent_reading.as_json(),
        withheld=bool(estimates.withheld[check.slots].any()),
    )
    if estimates.row_tallies is None:
        return watched
    _, per_row = estimates.estimate(constraint, check, estimates.row_tallies.total)
    _, recent_per_row = estimates.estimate(constraint, check, estimates.row_tallies.recent)
    return replace(watched, per_row=per_row.as_json(), recent_per_row=recent_per_row.as_json())


def _means(tally: Tally) -> Float[np.ndarray, " measures"]:
    """Return each measure's mean, or NaN if it has no rows."""
    return np.where(tally.counts > 0, tally.means, np.nan)


def _figures_for_course(
    watched: ConstraintReport, evidence: ConstraintEvidence
) -> list[float | None]:
    """Return a constraint's figures in a `CoursePoint`, to the four digits that a plot needs."""
    figures = [
        watched.recent_estimate,
        evidence.log_broken,
        evidence.log_holds,
        watched.recent_measure["value"],
    ]
    return [None if figure is None else float(f"{figure:.4g}") for figure in figures]


def _extended(course: list[CoursePoint], point: CoursePoint) -> list[CoursePoint]:
    """Return the course with a new last point, and perhaps without one of the earlier points.

    The previous point is dropped if it is only a few rows after the one before it, because their
    difference would give away those rows' outcomes. Otherwise a course that is too long drops the
    point whose neighbours are closest together.
    """
    course = [*course, point]
    rows = np.array([rows_so_far for rows_so_far, _ in course])
    if len(course) > 2 and rows[-2] - rows[-3] < LEAST_ROWS_TO_NAME:
        del course[-2]
    elif len(course) > _MOST_POINTS:
        del course[1 + int(np.argmin(rows[2:] - rows[:-2]))]
    return course
