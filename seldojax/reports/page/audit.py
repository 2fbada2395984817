"""This module writes the sections of an audit's page, from its JSON alone."""

from collections.abc import Iterator

from seldojax.reports.audit_schema import AuditedGroup, AuditJson, AuditTable
from seldojax.reports.page import audit_wording
from seldojax.reports.page.markup import Html, document, joined, table, tag
from seldojax.reports.page.performance import performance_section
from seldojax.reports.page.shared import rows_in_words, table_of_facts
from seldojax.reports.page.wording import PERCENT, number, quoted

_LIMITS = (
    "This page is no legal opinion, and does not show compliance with any law. It is not the"
    " independent audit that a law may require.",
    "The intervals take the rows to be independent draws from one population, and are about that"
    " population. The rates and ratios beside them are about these rows.",
    "The model, its threshold and the columns to compare must have been chosen without these rows.",
    "Rows whose group is unknown are in no ratio of that table. If they differ from the others, the"
    " ratios for everyone may differ too.",
    "A ratio does not say why the groups' rates differ, or whether that is justified.",
)


def page_of_audit(audit: AuditJson) -> str:
    """Return the whole page for an audit."""
    return document(f"Audit of {quoted(audit['prediction'])}", _sections(audit))


def _sections(audit: AuditJson) -> Iterator[Html]:
    """Yield the page's sections in order."""
    yield tag(
        "div",
        tag("p", audit_wording.verdict_in_words(audit)),
        *(tag("p", sentence) for sentence in audit_wording.on_lowest_ratio(audit)),
        tag("p", " ".join(audit_wording.on_method(audit))),
        css_class="promise",
    )
    for note in audit["notes"]:
        yield tag("p", note)
    limit = number(audit["limit"], exactly=True)
    yield tag(
        "p",
        "A group's impact ratio is its selection rate divided by that of the most selected group."
        " The range under a figure is its interval, which shows how far it could be off by chance."
        f" A ratio holds if its whole interval is at least {limit}, and is broken if its whole"
        " interval is below that. Otherwise it is unproven, which is no evidence that it holds.",
    )
    for paragraph in audit_wording.on_omissions(audit):
        yield tag("p", paragraph, css_class="note")
    for each in audit["tables"]:
        yield from _groups(each)
    if "performance" in audit:
        yield from _performance(audit)
    yield tag("h2", "What this audit does not show")
    yield tag("ul", *(tag("li", sentence) for sentence in _LIMITS))
    facts = {
        "Date": audit["date"],
        "Rows": rows_in_words(audit["rows"], audit["units"]),
        "Made by": f"seldojax {audit['version']}",
    }
    yield from table_of_facts(facts)


def _performance(audit: AuditJson) -> Iterator[Html]:
    """Yield the section on the target, which first says which rows have a label."""
    on_labels = " ".join(audit_wording.on_labels(audit["labels"]))
    cautions = [tag("p", on_labels)] if on_labels else []
    if audit["labels"]["depend_on_decision"]:
        cautions.append(tag("p", tag("strong", "Warning:"), " ", audit_wording.SELECTIVE_LABELS))
    rows = "the rows that have a label" if on_labels else "these rows"
    yield from performance_section(audit["performance"], "selected", rows, cautions)


def _groups(figures: AuditTable) -> Iterator[Html]:
    """Yield the section on one column, or on one intersection of columns."""
    yield tag("h2", f"By {' and '.join(figures['by'])}: {figures['verdict']}")
    yield tag("p", " ".join(audit_wording.on_table(figures)), css_class="lead")
    headings = ["Group", "Verdict", "Impact ratio", "Selection rate", "Rows selected"]
    yield table(headings, map(_row_of_group, figures["groups"]))


def _row_of_group(group: AuditedGroup) -> list[str]:
    """Return a group's cells."""
    cells = audit_wording.cells_of(group)
    rate_interval = " to ".join(number(end, PERCENT) for end in group["rate_interval"] or ())
    # The two counts share a column, since a fifth one would not fit a phone.
    selected = "" if group["selected"] is None else f"{group['selected']:,} "
    among = f"of {cells.rows}"
    if group["selected"] is not None and group["rated_rows"] != group["rows"]:
        among = f"of {group['rated_rows']:,} ({cells.rows} in all)"
    return [
        cells.name,
        tag("strong", cells.verdict) if cells.verdict == "broken" else cells.verdict,
        joined([cells.ratio, " ", tag("small", cells.interval)]),
        joined([cells.rate, " ", tag("small", rate_interval)]),
        joined([selected, tag("small", among)]),
    ]
