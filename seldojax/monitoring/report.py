"""This module defines a monitor's report, and writes it as JSON, text and HTML.

A state file stores the fields of both classes by name, and `seldojax monitor --json` prints them.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NotRequired, TypedDict

from seldojax.algorithm.results.explanation import Explanation
from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD
from seldojax.constraints.constraint import Limit
from seldojax.constraints.reading import Reading, figure
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.data.quoting import Value, quote_value
from seldojax.errors import printable
from seldojax.old_names import look_up_in

_LEGEND = "The verdicts allow for being read after every batch."
_PER_ROW = "The verdicts are about units. The figures per row count every row, with no promise."
# These keep a report on a constraint with many groups short enough to read. Both are judgements.
_MOST_MEASURES_LISTED = 12
_MOST_EMPTY_MEASURES_NAMED = 3

# A point of a monitor's course holds the number of rows so far, and four figures for each
# constraint: its recent estimate of g, `log_broken` and `log_holds` of its `ConstraintEvidence`,
# and the recent value of what it limits.
CoursePoint = tuple[int, list[list[float | None]]]


class MonitoredMeasure(TypedDict):
    """A `MonitoredMeasure` holds one measure's estimates. An unknown or withheld one is None.

    Attributes:
        name: the measure's name, with its group.
        rows: the number of counted rows in its group, or None if that is too small to show.
        mean, recent_mean: its mean in all the counted rows, and in the recent ones.
        per_row, recent_per_row: the same for every row that was fed. Only units give these.
        withheld: whether the means are withheld. A report from release 0.2.0 lacks this key.
        half_width: only for `J_logged` and `J_always`, whose rows and means are those of the
            policy's certificate. The verdicts allow for the mean being off by this much.
    """

    name: str
    rows: int | None
    mean: float | None
    recent_mean: float | None
    per_row: NotRequired[float | None]
    recent_per_row: NotRequired[float | None]
    withheld: NotRequired[bool]
    half_width: NotRequired[float]


@dataclass(frozen=True)
class ConstraintReport:
    """A `ConstraintReport` says what the rows show about one of a monitor's constraints.

    A figure that is unknown or withheld is None.

    Attributes:
        constraint: the constraint's text.
        verdict: "holds", "broken" or "unproven".
        delta: the most that the chance of each wrong verdict can be.
        guarantee: "exact", or "approximate" if one of its measures has no range.
        limit: the number that the constraint compares with, or 0 if it has no single one.
        at_most: whether that limit is an upper one.
        estimate, recent_estimate: the estimates of g, which is safe at or below 0, from all the
            counted rows and from the recent ones.
        broken_at: the number of rows at which it was shown to be broken, or None.
        measures: the estimates of each measure in the constraint.
        measure, recent_measure: what the constraint limits, such as a gap or a ratio, with its
            limits. Each has the fields of a `Reading`.
        per_row, recent_per_row: with units, the same for every row that was fed.
        withheld: whether the figures are withheld, as they would give away those of a small group.
        labelled_rows: if it needs labels and those can be late, the rows that counted with one.
        unlabelled_rows: the rows that it counted without one. They are in none of the estimates.
    """

    constraint: str
    verdict: str
    delta: float
    guarantee: str
    limit: float
    at_most: bool
    estimate: float | None
    recent_estimate: float | None
    broken_at: int | None
    measures: list[MonitoredMeasure]
    measure: dict[str, Any]
    recent_measure: dict[str, Any]
    per_row: dict[str, Any] | None = None
    recent_per_row: dict[str, Any] | None = None
    withheld: bool = False
    labelled_rows: int | None = None
    unlabelled_rows: int = 0


@dataclass(frozen=True, repr=False)
class MonitorReport:
    """A `MonitorReport` holds a monitor's verdicts after a batch. Print it for an explanation.

    Attributes:
        rows: the number of rows that were counted, which with units is one for each unit.
        batches: the number of batches that were accepted.
        constraints: the verdict and the estimates for each constraint.
        course: the figures after some of the batches, which `plot_monitor` draws.
        positive: the label that the rates count, or None if there is none or it is 1.
        new_units: the number of units that the latest batch added, or None without units.
        returning_units: the number of the latest batch's units that had been counted before.
        unsampled_units: the number of its units that were left out because the memory is full.
        row_name: "episodes" if a policy's steps were joined into those, and otherwise "rows".
        notes: sentences on the latest batch, such as which of its rows wait for their labels. A
            monitor's state file and its pickle leave them out.
    """

    rows: int
    batches: int
    constraints: list[ConstraintReport]
    course: list[CoursePoint]
    positive: Value | None = None
    new_units: int | None = None
    returning_units: int = 0
    unsampled_units: int = 0
    row_name: str = "rows"
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled report. One of release 0.2.0 has only the estimates of g."""
        constraints = [vars(constraint) for constraint in state["constraints"]]
        if not all("measure" in fields for fields in constraints):
            state = report_from_format_1(state | {"constraints": constraints})
            state["constraints"] = [ConstraintReport(**fields) for fields in state["constraints"]]
        vars(self).update(state)

    @property
    def verdicts(self) -> tuple[str, ...]:
        """Return "holds", "broken" or "unproven" for each constraint."""
        return tuple(watched.verdict for watched in self.constraints)

    @property
    def verdict(self) -> str:
        """Return "broken" if any constraint is, "holds" if all do, and otherwise "unproven"."""
        if "broken" in self.verdicts:
            return "broken"
        return "holds" if set(self.verdicts) == {"holds"} else "unproven"

    @property
    def reason(self) -> str:
        """Return the sentences that follow the verdict in the printed report."""
        sentences = [*self._sentences_on_verdicts(), *self._sentences_on_limitations()]
        return " ".join([*sentences, *self.notes])

    @property
    def counted(self) -> str:
        """Return the word for what the monitor counts, which is "rows", "episodes" or "units"."""
        return self.row_name if self.new_units is None else "units"

    def as_json(self) -> dict[str, Any]:
        """Return what `seldojax monitor --json` prints, which is all but the course."""
        fields = asdict(self)
        del fields["course"]
        return {"verdict": self.verdict, "reason": self.reason} | fields

    def __bool__(self) -> bool:
        """Return whether every constraint has been shown to hold."""
        return self.verdict == "holds"

    def __repr__(self) -> str:
        """Return the verdict, its reason and a table of the estimates, as text."""
        return self._explanation().text()

    def _repr_html_(self) -> str:
        """Return the same as HTML, which a notebook shows."""
        return self._explanation().html()

    def _sentences_on_verdicts(self) -> Iterator[str]:
        """Yield how much was counted, and a sentence on each constraint that does not hold."""
        noun = "batch" if self.batches == 1 else "batches"
        yield f"after {self.rows:,} {self.counted} in {self.batches:,} {noun}."
        for watched in self.constraints:
            text = printable(watched.constraint)
            if watched.broken_at is not None:
                yield f"{text} was shown to be broken after {watched.broken_at:,} {self.counted}."
                if watched.estimate is not None and watched.estimate <= 0:
                    yield (
                        f"That was so for a time. The figure for all {self.counted} is within the"
                        " limit, because it also covers other times."
                    )
            elif watched.verdict == "unproven":
                yield f"The rows show neither that {text} holds nor that it is broken."
            if watched.labelled_rows is not None:
                yield f"{text} needs labels, and has counted {watched.labelled_rows:,}."
            if watched.unlabelled_rows:
                yield (
                    f"Its verdict also allows for any outcome in {watched.unlabelled_rows:,} with"
                    " no label, which its figures leave out."
                )
            if watched.labelled_rows == 0:
                continue
            empty = [measure["name"] for measure in watched.measures if measure["rows"] == 0]
            for name in empty[:_MOST_EMPTY_MEASURES_NAMED]:
                yield f"{printable(name)} has no rows yet."

    def _sentences_on_limitations(self) -> Iterator[str]:
        """Yield what a reader needs to interpret the verdicts, such as the units left out."""
        if self.returning_units:
            yield (
                f"The latest batch has {self.returning_units:,} units that were counted before,"
                " and do not count again."
            )
        if self.unsampled_units:
            yield (
                "The memory of units is full, so only a random sample of them counts. It leaves"
                f" out {self.unsampled_units:,} of the latest batch."
            )
        is_lagging = any(watched.labelled_rows is not None for watched in self.constraints)
        if self.new_units == 0 and not is_lagging:
            yield "The batch adds no unit, so the verdict rests on earlier batches alone."
        for watched in self.constraints:
            for measure in watched.measures[:_MOST_MEASURES_LISTED]:
                if "half_width" in measure:
                    yield (
                        f"{printable(measure['name'])} comes from the certified logs, and the"
                        f" verdict allows for its being off by {measure['half_width']:.2g}."
                    )
        if self.positive is not None:
            yield f"The positive label is {quote_value(self.positive)}."
        if any(watched.guarantee != "exact" for watched in self.constraints):
            yield "A measure has no range, so the chance of a wrong verdict is approximate."

    def _explanation(self) -> Explanation:
        """Lay out the report, with a row of the table for each constraint and each measure."""
        headings = [f"all {self.row_name}", f"recent {self.row_name}"]
        legend = [_LEGEND]
        if self.new_units is not None:
            headings = ["all units", "recent units", *headings]
            legend.append(_PER_ROW)
        if any(watched.withheld for watched in self.constraints):
            legend.append(WHY_WITHHELD)
        table = [("", *headings, "delta", "guarantee", self.counted, "")]
        for watched in self.constraints:
            table.append(_row_of_constraint(watched))
            table += map(_row_of_measure, watched.measures[:_MOST_MEASURES_LISTED])
        shown = tuple(table) if self.constraints else ()
        return Explanation(self.verdict.capitalize(), self.reason, shown, "\n".join(legend))


def _row_of_constraint(watched: ConstraintReport) -> tuple[str, ...]:
    """Return the cells of a constraint's row in the printed table."""
    readings = [watched.measure, watched.recent_measure, watched.per_row, watched.recent_per_row]
    figures = [
        WITHHELD if watched.withheld else Reading(**fields).value_in_words()
        for fields in readings
        if fields is not None
    ]
    verdict = watched.verdict.upper() if watched.verdict == "broken" else watched.verdict
    text = printable(watched.constraint)
    return text, *figures, f"{watched.delta:g}", watched.guarantee, "", verdict


def _row_of_measure(measure: MonitoredMeasure) -> tuple[str, ...]:
    """Return the cells of a measure's row, which is indented under its constraint's."""
    means = [measure["mean"], measure["recent_mean"]]
    if "per_row" in measure:
        means += [measure["per_row"], measure["recent_per_row"]]
    figures = [WITHHELD if measure.get("withheld") else figure(mean) for mean in means]
    rows = f"under {LEAST_ROWS_TO_NAME}" if measure["rows"] is None else f"{measure['rows']:,}"
    return f"  {printable(measure['name'])}", *figures, "", "", rows, ""


def report_from_format_1(report: dict[str, Any]) -> dict[str, Any]:
    """Add the values of what each constraint limits to a report that has only estimates of g."""
    limits = [Limit(fields["limit"], fields["at_most"]) for fields in report["constraints"]]
    constraints = [
        fields
        | {
            "measure": _reading_from_g(limit, fields["estimate"]).as_json(),
            "recent_measure": _reading_from_g(limit, fields["recent_estimate"]).as_json(),
        }
        for fields, limit in zip(report["constraints"], limits, strict=True)
    ]
    course = []
    for rows, earlier_figures in report["course"]:
        figures = [
            [g, log_broken, log_holds, _reading_from_g(limit, g).value]
            for (g, log_broken, log_holds), limit in zip(earlier_figures, limits, strict=True)
        ]
        course.append((rows, figures))
    return report | {"constraints": constraints, "course": course}


def _reading_from_g(limit: Limit, g: float | None) -> Reading:
    """Return the value of what a constraint limits, as far as its g and its limit determine it."""
    if limit.number == 0:
        # Format 1 also gave a limit of 0 to a band, whose value cannot be worked out from g.
        return Reading(None, None, None)
    return limit.read(Reading(g, None, 0.0))


__getattr__ = look_up_in(__name__)  # A pickle may ask for a class by an earlier name.
