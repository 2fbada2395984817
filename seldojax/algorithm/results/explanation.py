"""This module shows the findings of a safety test, in a terminal or in a notebook.

`explain` gathers a verdict, a reason and a table of figures into an `Explanation`, which lays them
out as text or as HTML. The sentences of the reason come from `reasons`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import jax
import numpy as np

from seldojax.algorithm.results.findings import Findings
from seldojax.algorithm.results.reasons import REASONS, reason_in_words, word_for_counts
from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD, count_in_words
from seldojax.constraints.proxy import JudgedRate, Proxy
from seldojax.constraints.reading import figure
from seldojax.data.arrays import AnyArray, is_traced
from seldojax.errors import printable
from seldojax.safety.status import Status

_LEGEND = "A constraint passes if its confidence bound is within its limit."
_LEGEND_OF_G = "A constraint passes if the upper bound on its g is at most 0."
PER_ROW = "The test is of the figures per unit. Those per row count each row once, with no promise."

# These classes stop a notebook from reading the dollar signs in a user's text as mathematics.
NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'

# A cell with more characters than this does not widen its column, so that the figures stay in view
# in a terminal. It is a judgement.
_WIDEST_COLUMN = 40


@dataclass(frozen=True)
class Explanation:
    """An `Explanation` holds the words and figures of a report, ready to be laid out.

    Attributes:
        verdict: a few words of ours, such as "Solution found".
        reason: a paragraph that follows the verdict after a colon.
        table: rows of cells, of which the first row holds the headings. Each row has a name, then
            its figures, and then an outcome. The table may be empty.
        legend: sentences of ours that follow the table. Like the verdict, they are not escaped in
            HTML, so they must hold no text of a user's.
    """

    verdict: str
    reason: str
    table: tuple[tuple[str, ...], ...] = ()
    legend: str = _LEGEND

    def text(self) -> str:
        """Return the explanation as plain text."""
        lines = [f"{self.verdict}: {self.reason}"]
        if self.table:
            lines.extend(_aligned_lines(self.table))
            lines.append(self.legend)
        return "\n".join(lines)

    def html(self) -> str:
        """Return the explanation as HTML for a notebook."""
        body = f"<p><b>{self.verdict}</b>: {escape(self.reason)}</p>"
        if self.table:
            headings, *rows = self.table
            html_rows = [_html_row("th", headings), *(_html_row("td", row) for row in rows)]
            body += f"<table>{''.join(html_rows)}</table><p>{self.legend}</p>"
        return f"<div {NO_MATHEMATICS}>{body}</div>"


def preformatted(text: str) -> str:
    """Return aligned text as HTML, which scrolls in a narrow notebook and does not wrap."""
    return f'<pre {NO_MATHEMATICS} style="white-space:pre;overflow-x:auto">{escape(text)}</pre>'


def _aligned_lines(table: Sequence[Sequence[str]]) -> list[str]:
    """Lay a table out in columns. A name that is too long for its column gets its own line."""
    name_width, *figure_widths, _ = (
        max(len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN)
        for column in zip(*table, strict=True)
    )
    lines = []
    for name, *figures, outcome in table:
        if len(name) > name_width:
            lines.append(name)
            name = ""
        cells = [cell.rjust(width) for cell, width in zip(figures, figure_widths, strict=True)]
        lines.append("  ".join([name.ljust(name_width), *cells, outcome]).rstrip())
    return lines


def _html_row(tag: str, cells: Sequence[str]) -> str:
    """Return one row of an HTML table. Its name keeps the spaces that indent it."""
    name, *others = cells
    name_cell = f'<{tag} style="text-align:left;white-space:pre-wrap">{escape(name)}</{tag}>'
    other_cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in others)
    return f"<tr>{name_cell}{other_cells}</tr>"


def explain(findings: Findings, *, searched: bool) -> Explanation:
    """Put the findings into words.

    Args:
        findings: those of one run, or of a batch of runs from `vmap`.
        searched: whether a search chose the model, so that the outcome is a solution or none.
            Otherwise the user gave the model, and it is certified or not.
    """
    # JAX also builds pytrees whose leaves are placeholders, such as shapes, and may print them.
    has_values = isinstance(findings.status, jax.Array | np.ndarray) and not is_traced(findings)
    if not has_values:
        return Explanation(type(findings).__name__, "its values are not known while it is traced.")
    findings = jax.device_get(findings)
    if findings.status.ndim:
        return _explain_batch(findings)

    if searched:
        verdict = "Solution found" if findings.passed else "No Solution Found"
        outcomes = [outcome_in_words(int(status)) for status in findings.statuses]
    else:
        verdict = f"{'Certified' if findings.passed else 'Not certified'} ({findings.verdict})"
        outcomes = ["holds" if word == "holds" else str(word).upper() for word in findings.verdicts]
    table = _table(findings, outcomes)
    return Explanation(verdict, reason_in_words(findings), table, _legend(findings))


def outcome_in_words(status: int) -> str:
    """Return the word for one constraint's outcome in a fit. A failure stands out in capitals."""
    return "passed" if status == Status.FOUND else "FAILED"


def _explain_batch(findings: Findings) -> Explanation:
    """Say how many of a batch of runs ended with each status."""
    counts = Counter(Status(int(status)) for status in findings.status.ravel())
    parts = [f"in {count:,}, {REASONS[status]}" for status, count in sorted(counts.items())]
    return Explanation(f"{findings.status.size:,} runs", "; ".join(parts) + ".")


def _shows_g(findings: Findings) -> bool:
    """Return whether the table shows g itself, because no constraint has a text of the user's."""
    return all(label.source is None for label in findings.labels)


def _legend(findings: Findings) -> str:
    """Return the lines that say how to read the table."""
    lines = [_LEGEND_OF_G if _shows_g(findings) else _LEGEND]
    if findings.per_row is not None:
        lines.append(PER_ROW)
    if findings.withheld_measures.any():
        lines.append(WHY_WITHHELD)
    return "\n".join(lines)


class _TableRow(NamedTuple):
    """A `_TableRow` holds the cells of the headings, of one constraint or of one measure.

    Attributes:
        name: the constraint's text or the measure's name.
        estimates: the estimate and, if there are units, the estimate per row.
        bound, delta, guarantee, outcome: the test of a constraint. A measure leaves them empty.
        safety_rows: the number of a measure's safety rows. A constraint usually leaves it empty.
    """

    name: str
    estimates: Sequence[str]
    bound: str = ""
    delta: str = ""
    guarantee: str = ""
    safety_rows: str = ""
    outcome: str = ""

    def cells(self) -> tuple[str, ...]:
        """Return the cells from left to right."""
        test = (self.bound, self.delta, self.guarantee, self.safety_rows, self.outcome)
        return (self.name, *self.estimates, *test)


def _table(findings: Findings, outcomes: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Return the headings, and a row for each constraint with its measures' rows below it."""
    headings = _TableRow(
        name="",
        estimates=["estimate"] if findings.per_row is None else ["per unit", "per row"],
        bound="upper bound" if _shows_g(findings) else "bound",
        delta="delta",
        guarantee="guarantee",
        safety_rows=f"safety {word_for_counts(findings)}",
    )
    constraint_rows = _rows_of_constraints(findings, outcomes)
    measure_rows = _rows_of_measures(findings)

    rows = [headings]
    for label, row, measures in zip(
        findings.labels, constraint_rows, findings.measure_slices, strict=True
    ):
        if label.text == f"{label.measures[0]} <= 0":
            # The constraint's only measure is g, whose row would add nothing but its count.
            rows.append(row._replace(safety_rows=measure_rows[measures.start].safety_rows))
            continue
        rows.append(row)
        derivation = None if label.comparison is None else label.comparison.derivation
        if isinstance(derivation, Proxy):
            rows.extend(_rows_with_proxy(findings, measures, derivation, measure_rows[measures]))
        else:
            rows.extend(measure_rows[measures])
    return tuple(row.cells() for row in rows)


def _rows_with_proxy(
    findings: Findings, measures: slice, proxy: Proxy, measure_rows: Sequence[_TableRow]
) -> Iterator[_TableRow]:
    """Yield one constraint's measures, each followed by its estimate with the proxy if it has one.

    A measure has up to eight helpers. Only a rate's share of mistakes means anything to a reader,
    so the others are left out.
    """
    withheld = findings.withheld_measures[measures]
    has_rows = findings.measured.count[measures] > 0
    columns = [np.where(has_rows, means[measures], np.nan) for means in _columns_of_means(findings)]
    judged_by_slot = {judged.slot: judged for judged in proxy.judged}
    helpers = {slot for judged in proxy.judged for slot in judged.helpers}

    for slot, row in enumerate(measure_rows):
        judged = judged_by_slot.get(slot)
        if judged is None:
            if slot not in helpers:
                yield row
            continue
        yield row._replace(name=f"{row.name}, from the labels alone")
        with np.errstate(all="ignore"):
            estimates = [figure(judged.estimate(means)) for means in columns]
        if withheld[[slot, *judged.helpers]].any():
            estimates = [WITHHELD] * len(columns)
        yield _TableRow(f"{row.name}, with the proxy", estimates)
        if isinstance(judged, JudgedRate):
            yield measure_rows[judged.wrong]


def _columns_of_means(findings: Findings) -> list[AnyArray]:
    """Return the measures' means and, if there are units, their means per row."""
    if findings.per_row is None:
        return [findings.measured.mean]
    return [findings.measured.mean, findings.per_row.mean]


def _rows_of_constraints(findings: Findings, outcomes: Sequence[str]) -> list[_TableRow]:
    """Return a row for each constraint, with its estimate, its bound and its outcome."""
    shows_g = _shows_g(findings)
    readings = findings.readings
    readings_per_row = findings.readings_per_row
    guarantees = findings.guarantees

    rows = []
    for index, withheld in enumerate(findings.withheld_constraints):
        if shows_g:
            estimates = [f"{findings.estimates[index]:.4g}"]
            bound = f"{findings.upper_bounds[index]:.4g}"
        else:
            estimates = [readings[index].value_in_words()]
            bound = readings[index].bound_in_words()
        if readings_per_row is not None:
            estimates.append(readings_per_row[index].value_in_words())
        row = _TableRow(
            name=printable(findings.labels[index].text),
            estimates=[WITHHELD] * len(estimates) if withheld else estimates,
            bound=WITHHELD if withheld else bound,
            delta=f"{findings.deltas[index]:.4g}",
            guarantee=guarantees[index],
            outcome=outcomes[index],
        )
        rows.append(row)
    return rows


def _rows_of_measures(findings: Findings) -> list[_TableRow]:
    """Return an indented row for each measure of every constraint, with its mean and its count."""
    names = [name for label in findings.labels for name in label.measures]
    columns = _columns_of_means(findings)

    rows = []
    for index, withheld in enumerate(findings.withheld_measures):
        count = findings.measured.count[index]
        if withheld:
            estimates = [WITHHELD] * len(columns)
            safety_rows = count_in_words(count)
        else:
            estimates = [figure(means[index] if count else None) for means in columns]
            safety_rows = f"{int(count):,}"
        rows.append(_TableRow(f"  {printable(names[index])}", estimates, safety_rows=safety_rows))
    return rows
