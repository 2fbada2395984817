"""A report in words, for a terminal and for a notebook."""

from collections import Counter
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import jax
import numpy as np

from seldojax.algorithm.status import Status
from seldojax.errors import printable

if TYPE_CHECKING:
    from seldojax.algorithm.result import Report

_REASONS = {
    Status.FOUND: "every constraint passed the safety test",
    Status.TEST_FAILED: "the safety test failed",
    Status.NO_FEASIBLE_CANDIDATE: (
        "the search found no candidate that was likely to pass, and its best one failed the test"
    ),
    Status.NO_VARIATION: (
        "the values do not vary, which proves nothing unless their range is declared"
    ),
    Status.TOO_FEW_ROWS: "a group has too few rows",
    Status.OUT_OF_RANGE: "a value lies outside its declared range",
    Status.NON_FINITE: (
        "the data, theta or a function gave a NaN or an infinity, or a delta, a class label or a"
        ' prediction is not valid (probabilities need predicts="probabilities")'
    ),
}
_HEADINGS = ("", "estimate", "upper bound", "delta", "guarantee", "safety rows", "")
_LEGEND = "A constraint passes if the upper bound on its g is at most 0."


@dataclass(frozen=True)
class Explanation:
    verdict: str
    reason: str
    table: tuple[tuple[str, ...], ...] = ()

    def text(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        if self.table:
            rows = (_HEADINGS, *self.table)
            # A long constraint gets a line of its own, so that the numbers stay in view.
            widths = [
                max(len(c) for c in column if len(c) <= 40) for column in zip(*rows, strict=True)
            ]
            for name, *numbers, outcome in rows:
                if len(name) > widths[0]:
                    lines.append(name)
                    name = ""
                cells = [
                    cell.rjust(width) for cell, width in zip(numbers, widths[1:], strict=False)
                ]
                lines.append("  ".join([name.ljust(widths[0]), *cells, outcome]).rstrip())
            lines.append(_LEGEND)
        return "\n".join(lines)

    def html(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            first = (
                f'<{tag} style="text-align:left;white-space:pre-wrap">{escape(cells[0])}</{tag}>'
            )
            return f"<tr>{first}{''.join(f'<{tag}>{escape(c)}</{tag}>' for c in cells[1:])}</tr>"

        body = f"<p><b>{self.verdict}</b>: {escape(self.reason)}</p>"
        if self.table:
            rows = row("th", _HEADINGS) + "".join(row("td", cells) for cells in self.table)
            body += f"<table>{rows}</table><p>{_LEGEND}</p>"
        # These classes stop a notebook from reading dollar signs in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def explain(report: "Report") -> Explanation:
    searched = hasattr(report, "unsafe_candidate")
    if not isinstance(report.status, jax.Array | np.ndarray) or any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(report)
    ):
        return Explanation(type(report).__name__, "its values are not known while it is traced.")
    report = jax.device_get(report)
    if report.status.ndim:
        counts = Counter(Status(int(status)) for status in report.status.ravel())
        parts = [f"in {count:,}, {_REASONS[status]}" for status, count in sorted(counts.items())]
        return Explanation(f"{report.status.size:,} runs", "; ".join(parts) + ".")
    if searched:
        verdict = "Solution found" if report.passed else "No Solution Found"
    else:
        verdict = "Certified" if report.passed else "Not certified"
    return Explanation(verdict, _reason(report), _table(report))


def _reason(report: "Report") -> str:
    status = Status(int(report.status))
    sentences = [f"{_REASONS[status]}."]
    failed = np.flatnonzero(report.statuses != int(Status.FOUND))
    if status is Status.TOO_FEW_ROWS:
        names = [name for label in report.labels for name in label.measures]
        smallest = int(np.argmin(report.measured.count))
        count = int(report.measured.count[smallest])
        sentences.append(f"{printable(names[smallest])} has {count:,} of the safety rows.")
    elif failed.size:
        texts = [printable(report.labels[index].text) for index in failed]
        sentences.append(f"Not shown: {'; '.join(texts)}.")
    if status in (Status.TEST_FAILED, Status.NO_FEASIBLE_CANDIDATE):
        needed = np.max(report.rows_needed[failed])
        if np.isfinite(needed):
            rounded = float(f"{needed:.2g}")
            sentences.append(
                f"About {rounded:,.0f} rows should be enough; there are {int(report.rows):,}."
            )
        elif np.any(report.estimates[failed] > 0):
            sentences.append(
                "The estimate itself breaks the constraint, so more rows may not help."
            )
        elif np.inf in report.upper_bounds[failed].tolist():
            sentences.append("The rows are too few to give a finite bound.")
    return " ".join([*sentences, report.note]).rstrip()


def _table(report: "Report") -> tuple[tuple[str, ...], ...]:
    rows: list[tuple[str, ...]] = []
    measured = zip(report.measured.mean, report.measured.count, strict=True)
    for index, label in enumerate(report.labels):
        measures = [
            (f"  {printable(name)}", f"{mean:.4g}", "", "", "", f"{int(count):,}", "")
            for name, (mean, count) in zip(label.measures, measured, strict=False)
        ]
        alone = label.text == f"{label.measures[0]} <= 0"
        rows.append(
            (
                printable(label.text),
                f"{report.estimates[index]:.4g}",
                f"{report.upper_bounds[index]:.4g}",
                f"{report.deltas[index]:.4g}",
                report.guarantees[index],
                measures[0][5] if alone else "",
                "passed" if report.statuses[index] == int(Status.FOUND) else "FAILED",
            )
        )
        rows += [] if alone else measures
    return tuple(rows)
