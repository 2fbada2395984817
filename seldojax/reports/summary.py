"""This module sums up the fit of a table, in words and as the model's certificate.

It sets the model beside the *unconstrained* one, which is the same kind of model fitted to the same
rows with no constraints. The difference between the two is what the promise costs. The best
constant's score shows what the model is worth. Pickles of estimators store the fields of both
classes here by name.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from textwrap import fill
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import ArrayLike, Float

from seldojax.algorithm.results.explanation import PER_ROW, outcome_in_words, preformatted
from seldojax.algorithm.results.result import Result, nan_where
from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD, count_in_words
from seldojax.constraints.constraint import Limit
from seldojax.constraints.reading import Reading, figure, finite
from seldojax.data.arrays import AnyArray
from seldojax.data.quoting import Value
from seldojax.data.split import count_candidates
from seldojax.data.task import Task
from seldojax.errors import printable
from seldojax.reports import model_facts
from seldojax.reports.report_json import report_as_json
from seldojax.reports.schema import Certificate, FitRecord, GroupEstimates, Quality
from seldojax.reports.small_groups import record_without_small_groups

# These widths are in characters, and are judgements of what reads well in a terminal. A column is
# wider if its heading needs that, and a table with the constant's column is as wide as the text.
_TEXT_WIDTH = 88
_TABLE_WIDTH = 80
_COLUMN_WIDTH = 10

# The text lists at most this many of each thing, so that a wide table cannot flood the terminal.
# The limits are judgements.
_MOST_MEASURES = 12
_MOST_ROWS_ON_DECISIONS = 25
_MOST_NOTES = 5
_MOST_UNUSED_COLUMNS = 10

_CONSTANT = "constant"
_NO_LABELS = (
    "The safety rows have no labels, so the scores are of the candidate rows. The models were"
    " chosen on those, and may do a little worse on new ones."
)


class Performance(NamedTuple):
    """A `Performance` holds one model's figures on the safety rows.

    Attributes:
        score: its accuracy or its mean squared error.
        estimates: each constraint's g.
        measures: each measure's mean, in the order of `Result.measured`.
    """

    score: float
    estimates: Float[AnyArray, " constraints"]
    measures: Float[AnyArray, " measures"]


class _PrintedColumn(NamedTuple):
    """A `_PrintedColumn` holds the figures for one column of a summary's table.

    Attributes:
        heading: the column's heading.
        readings: each constraint's figures in the user's terms.
        means: each measure's mean.
    """

    heading: str
    readings: Sequence[Reading]
    means: Float[AnyArray, " measures"]


@dataclass(frozen=True, repr=False)
class Summary:
    """A `Summary` describes the fit of a table, with or without a solution. Print it to read it.

    Attributes:
        result: the outcome of the search and the safety test.
        model: the kind of model, in words.
        task: what the model predicts.
        positive: the positive label as the target spells it, if there is one.
        method: the method's name.
        seed: the seed of the split and the search.
        limits: the number that each constraint compares something with. It is needed to read a
            result that was pickled before seldojax 0.3.0.
        features: the columns that the model reads.
        left_out: why each of the other columns is not read.
        notes: sentences on how the columns were encoded.
        constant: whether the model gives every safety row the same prediction.
        ours: the figures of the model that was certified or rejected.
        unconstrained: the figures of the unconstrained model.
        safety_rows: the number of safety rows. None stands for the default split.
        weighted: whether the objective is weighted.
        weighted_score: whether the scores on the safety rows are weighted too.
        record: the date, the rows, the assumptions and the groups' rates. Pickles of seldojax 0.1.0
            have None.
        quality: the best constant, and each classifier's cost, precision and recall. Pickles from
            before seldojax 0.3.0 have None, here and in the next two fields.
        group_estimates: the model's estimator of the groups, if it holds one.
        monotone: the columns in which the predictions only rise (+1) or only fall (-1).
    """

    result: Result
    model: str
    task: Task
    positive: Value | None
    method: str
    seed: int
    limits: tuple[Limit, ...]
    features: tuple[str, ...]
    left_out: Mapping[str, str]
    notes: tuple[str, ...]
    constant: bool
    ours: Performance
    unconstrained: Performance
    safety_rows: int | None = None
    weighted: bool = False
    weighted_score: bool = False
    record: FitRecord | None = None
    quality: Quality | None = None
    group_estimates: GroupEstimates | None = None
    monotone: Mapping[str, int] | None = None

    @property
    def score_name(self) -> str:
        """Return what the two models' scores measure, such as "weighted accuracy"."""
        name = "mean squared error" if self.task.classes is None else "accuracy"
        return f"weighted {name}" if self.weighted_score else name

    def as_json(self) -> Certificate:
        """Return the summary as JSON. If there is a solution, this is its certificate."""
        report = report_as_json(self.result)
        readings = self._readings(self.ours, self.result.upper_bounds)
        unconstrained_readings = self._readings(self.unconstrained)
        for index, entry in enumerate(report["constraints"]):
            g = self.unconstrained.estimates[index]
            entry["unconstrained_estimate"] = None if entry["withheld"] else finite(g)
            entry["measure"] = readings[index].as_json()
            entry["unconstrained_measure"] = unconstrained_readings[index].as_json()
        return {
            **report,
            "task": self.task.name,
            "target": self.task.target,
            "positive": self.positive,
            "randomized": self.task.randomized,
            "model": self.model,
            "method": self.method,
            "seed": self.seed,
            "features": list(self.features),
            "left_out": dict(self.left_out),
            "notes": list(self.notes),
            "constant": self.constant,
            "score_name": self.score_name,
            "score": finite(self.ours.score),
            "unconstrained_score": finite(self.unconstrained.score),
            "weighted": self.weighted,
            **record_without_small_groups(self.record or {}),
            **self._facts(),
        }

    def _facts(self) -> Certificate:
        """Return the keys of the certificate that `model_facts` reads."""
        if self.quality is None:
            return {}
        return {
            **deepcopy(self.quality),
            "task": self.task.name,
            "group_estimates": deepcopy(self.group_estimates),
            "monotone": dict(self.monotone or {}),
        }

    def without_small_groups(self) -> Self:
        """Return a copy to be stored, which holds none of the figures that are withheld."""

        def without_withheld(performance: Performance) -> Performance:
            return performance._replace(
                estimates=nan_where(self.result.withheld_constraints, performance.estimates),
                measures=nan_where(self.result.withheld_measures, performance.measures),
            )

        return replace(
            self,
            result=self.result.without_small_groups(),
            ours=without_withheld(self.ours),
            unconstrained=without_withheld(self.unconstrained),
            record=None if self.record is None else record_without_small_groups(self.record),
        )

    def __repr__(self) -> str:
        """Return the verdict, a description of the model, and a table of both models' figures."""
        verdict = "Solution found" if self.result.found else "No Solution Found"
        paragraphs = [f"{verdict}: {self.result.reason}", " ".join(self._sentences_on_model())]
        lines = [fill(printable(text), _TEXT_WIDTH, break_on_hyphens=False) for text in paragraphs]
        return "\n".join([*lines, "", *self._table_lines()])

    def _repr_html_(self) -> str:
        """Return the same as `repr` does, as HTML for a notebook."""
        return preformatted(repr(self))

    def _readings(self, performance: Performance, bounds: ArrayLike = np.nan) -> list[Reading]:
        """Read each constraint for one of the two models, with these upper bounds on g if any."""
        readings = self.result.read(performance.measures, performance.estimates, bounds)
        # A label from before seldojax 0.3.0 has no comparison, so its reading is of g itself.
        return [
            limit.read(reading) if label.comparison is None else reading
            for reading, label, limit in zip(readings, self.result.labels, self.limits, strict=True)
        ]

    def _sentences_on_model(self) -> Iterator[str]:
        """Say what the model predicts, and from which columns."""
        kind = "regressor" if self.task.classes is None else "classifier"
        if self.task.randomized:
            kind = f"randomised {kind}"
        columns = "1 column" if len(self.features) == 1 else f"{len(self.features):,} columns"
        yield f"The {self.model} {kind} predicts {self.task.target!r} from {columns}."

        if self.record is not None and self.record.get("either_label"):
            yield "The constraints mean the same whichever label is positive."
        elif self.positive is not None:
            yield f"The positive label is {self.positive!r}."
        if self.weighted:
            yield (
                "The objective is weighted. Constraints count each row alike, but for measures"
                " inside weighted(...)."
            )
        if self.constant and self.result.found:
            yield "It gives every safety row the same prediction, so it may be of little use."
        facts = self._facts()
        yield from model_facts.sentences_on_unused_classes(facts, repr)
        yield from model_facts.sentences_on_monotone(facts, repr)
        yield from model_facts.sentences_on_group_estimates(facts, repr)
        yield from self.notes[:_MOST_NOTES]

        if self.left_out:
            unused = [f"{name!r} ({why})" for name, why in self.left_out.items()]
            shown = unused[:_MOST_UNUSED_COLUMNS]
            if len(unused) > len(shown):
                shown.append(f"and {len(unused) - len(shown):,} more")
            yield f"Not used as features: {', '.join(shown)}."

    def _table_lines(self) -> Iterator[str]:
        """Yield the scores, each constraint with its measures and its bound, and a legend."""
        result = self.result
        readings = self._readings(self.ours, result.upper_bounds)
        columns = self._columns(readings)
        tested = self.safety_rows or int(result.rows) - count_candidates(int(result.rows))
        facts = self._facts()
        headings = [column.heading for column in columns]
        if self.quality is not None:
            headings.append(_CONSTANT)
        line = partial(_line, headings)

        on_safety_rows = f"On the {tested:,} safety rows"
        has_labels = facts.get("safety_has_labels", True)
        yield line(on_safety_rows if has_labels else "On the candidate rows", headings)
        for name, cells in self._rows_of_scores():
            # No score is given per row, since the others already count each row once.
            yield line(name, cells if result.per_row is None else [cells[0], "", *cells[1:]])
        if not has_labels:
            yield line(on_safety_rows, headings[: len(columns)])

        for index, withheld in enumerate(result.withheld_constraints):
            if withheld:
                values = [WITHHELD] * len(columns)
            else:
                values = [column.readings[index].value_in_words() for column in columns]
            yield line(result.labels[index].text, values)
            yield from starmap(line, _rows_of_measures(result, index, columns))
            outcome = outcome_in_words(int(result.statuses[index]))
            bound = _bound_in_words(readings[index], result.guarantees[index], withheld)
            yield f"  {outcome} at delta = {result.deltas[index]:g}: {bound}"

        legend = list(model_facts.sentences_on_constant(facts, repr))
        if not has_labels:
            legend.append(_NO_LABELS)
        if legend:
            yield fill(printable(" ".join(legend)), _TEXT_WIDTH)
        if result.per_row is not None:
            yield fill(PER_ROW, _TEXT_WIDTH)
        on_decisions = model_facts.rows_on_decisions(facts, repr)
        if result.withheld_measures.any() or any(any(row.withheld) for row in on_decisions):
            yield fill(WHY_WITHHELD, _TEXT_WIDTH)

    def _rows_of_scores(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the name of each figure that says how good the models are, with its cells."""
        scores = [f"{self.ours.score:.4g}", f"{self.unconstrained.score:.4g}"]
        if self.quality is not None:
            scores.append(figure(self.quality["constant_score"]))
        yield self.score_name, scores
        rows = list(model_facts.rows_on_decisions(self._facts(), repr))
        for row in rows[:_MOST_ROWS_ON_DECISIONS]:
            pairs = zip(row.values, row.withheld, strict=True)
            yield row.name, [WITHHELD if withheld else figure(value) for value, withheld in pairs]
        if len(rows) > _MOST_ROWS_ON_DECISIONS:
            yield f"and {len(rows) - _MOST_ROWS_ON_DECISIONS} more figures", [""]

    def _columns(self, readings: Sequence[Reading]) -> list[_PrintedColumn]:
        """Return the table's columns from left to right, given the tested model's readings."""
        tested = _PrintedColumn(
            heading="certified" if self.result.found else "rejected",
            readings=readings,
            means=self.ours.measures,
        )
        unconstrained = _PrintedColumn(
            heading="unconstrained",
            readings=self._readings(self.unconstrained),
            means=self.unconstrained.measures,
        )
        if self.result.per_row is None:
            return [tested, unconstrained]
        means_per_row = self.result.per_row.mean
        per_row = _PrintedColumn(
            heading="per row",
            readings=self.result.read(means_per_row),
            means=means_per_row,
        )
        return [tested, per_row, unconstrained]


def _rows_of_measures(
    result: Result, constraint: int, columns: Sequence[_PrintedColumn]
) -> Iterator[tuple[str, list[str]]]:
    """Yield an indented name and the cells of each measure of the constraint at this position."""
    names = result.labels[constraint].measures
    first = result.measure_slices[constraint].start
    counted = "rows" if result.units is None else "units"
    withheld = result.withheld_measures
    for index, name in enumerate(names[:_MOST_MEASURES], start=first):
        count = result.measured.count[index]
        if withheld[index]:
            values = [WITHHELD] * len(columns)
        else:
            values = [figure(column.means[index] if count else None) for column in columns]
        yield f"  {name}, {count_in_words(count)} {counted}", values
    if len(names) > _MOST_MEASURES:
        yield f"  and {len(names) - _MOST_MEASURES} more measures", [""]


def _bound_in_words(reading: Reading, guarantee: str, withheld: bool) -> str:
    """Describe a constraint's confidence bound, as in "its exact upper bound is 0.09"."""
    if withheld:
        return f"its {guarantee} bound is {WITHHELD}"
    if reading.lower_bound is not None:
        end = "lower"
        bound = reading.lower_bound
    elif reading.upper_bound is not None:
        end = "upper"
        bound = reading.upper_bound
    else:
        return "the rows give it no finite bound"
    if reading.sides:
        return f"the {guarantee} {end} bound on the {reading.between} is {figure(bound)}"
    return f"its {guarantee} {end} bound is {figure(bound)}"


def _line(headings: Sequence[str], name: str, cells: Sequence[str]) -> str:
    """Lay out one row of the table. A long name gets its own line, so the figures stay in view."""
    widths = [max(len(heading) + 1, _COLUMN_WIDTH) + 2 for heading in headings]
    room = (_TEXT_WIDTH if _CONSTANT in headings else _TABLE_WIDTH) - sum(widths)
    figures = "".join(f" {cell}".rjust(width) for cell, width in zip(cells, widths, strict=False))
    name = printable(name)
    if len(name) <= room:
        return (name.ljust(room) + figures).rstrip()
    return f"{name}\n{' ' * room}{figures}".rstrip()
