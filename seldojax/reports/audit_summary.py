"""This module holds the result of an audit, and prints it for a terminal or a notebook."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from textwrap import fill

from seldojax.algorithm.results.explanation import preformatted
from seldojax.errors import printable
from seldojax.reports.audit_schema import AuditJson, AuditTable, Verdict
from seldojax.reports.page import audit_wording
from seldojax.reports.page.wording import number

# This width is in characters, and is that of a fit's summary.
_TEXT_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Audit:
    """An `Audit` holds the figures of `seldojax.audit`, and no row. Print it to read it."""

    _figures: AuditJson

    @property
    def verdict(self) -> Verdict:
        """Return "broken" if any ratio is, "holds" if all do, and otherwise "unproven"."""
        return self._figures["verdict"]

    def as_json(self) -> AuditJson:
        """Return every figure of the page, as `seldojax audit --json` prints them."""
        return deepcopy(self._figures)

    def __repr__(self) -> str:
        """Return the verdict, and each table of groups."""
        figures = self._figures
        opening = [
            audit_wording.verdict_in_words(figures),
            *audit_wording.on_lowest_ratio(figures),
            *audit_wording.on_method(figures),
        ]
        parts = [_paragraph(" ".join(opening))]
        parts.extend("\n".join(_lines_of_table(table)) for table in figures["tables"])
        parts.extend(map(_paragraph, [*audit_wording.on_omissions(figures), *figures["notes"]]))
        if "performance" in figures:
            auc = figures["performance"]["overall"]["auc"]
            on_auc = "" if auc is None else f"The AUC is {number(auc)}. "
            sentences = [f"{on_auc}The page and the JSON compare the predictions with the target."]
            sentences.extend(audit_wording.on_labels(figures["labels"]))
            parts.append(_paragraph(" ".join(sentences)))
            if figures["labels"]["depend_on_decision"]:
                parts.append(_paragraph(f"Warning: {audit_wording.SELECTIVE_LABELS}"))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        """Return the same as `repr` does, as HTML for a notebook."""
        return preformatted(repr(self))


def _paragraph(text: str) -> str:
    """Wrap some sentences for a terminal."""
    return fill(printable(text), _TEXT_WIDTH, break_on_hyphens=False)


def _lines_of_table(table: AuditTable) -> Iterator[str]:
    """Yield a table's headings and groups in aligned columns, and then the sentences on it."""
    rows = [[f"By {' and '.join(table['by'])}", "rows", "rate", "ratio", "interval", "verdict"]]
    rows.extend(list(audit_wording.cells_of(group)) for group in table["groups"])
    rows = [[printable(cell) for cell in row] for row in rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        yield "  ".join([name.ljust(name_width), *aligned])
    yield _paragraph(" ".join(audit_wording.on_table(table)))
