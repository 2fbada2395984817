"""This module writes the parts that a model's page and a policy's have in common."""

from collections.abc import Iterable, Iterator, Mapping

from seldojax.reports.page.markup import Html, table, tag
from seldojax.reports.page.wording import PERCENT, Promise, number
from seldojax.reports.schema import ConstraintJson
from seldojax.reports.stored_constraints import delta_of

WHAT_A_UNIT_IS = "A unit is a set of rows that belong together, such as those of one person."


def box_of_promise(
    constraint: ConstraintJson,
    promise: Promise,
    figures: Iterable[str],
    certified: str,
    notes: Iterable[str] = (),
) -> Html:
    """Return one constraint in words, with its figures, its delta and its original text.

    `figures` are sentences on what the test showed, and `certified` is "model" or "policy". `notes`
    are sentences for the small print.
    """
    delta = number(delta_of(constraint), PERCENT, exactly=True)
    if constraint["guarantee"] != "exact":
        delta = f"about {delta}"
    chance = (
        f"The chance that this method certifies a {certified} that breaks this promise is at most"
        f" {delta}."
    )
    paragraphs = [tag("p", promise.sentence), tag("p", " ".join([*figures, chance]))]
    if small_print := " ".join(notes):
        paragraphs.append(tag("p", small_print, css_class="note"))
    text = constraint["constraint"]
    if not promise.quotes(text):
        paragraphs.append(tag("p", "As it was stated: ", tag("code", text), css_class="note"))
    return tag("div", *paragraphs, css_class="promise")


def list_of_assumptions(assumptions: Iterable[str]) -> Iterator[Html]:
    """Yield the section that lists what must be true for the promise to hold."""
    yield tag("h2", "What the promise assumes")
    yield tag("ul", *(tag("li", assumption) for assumption in assumptions))


def table_of_facts(facts: Mapping[str, str | None]) -> Iterator[Html]:
    """Yield the section on when and how something was made. It omits what was not recorded."""
    yield tag("h2", "Record")
    yield table([], [(name, fact) for name, fact in facts.items() if fact], css_class="record")


def rows_in_words(rows: int | None, units: int | None) -> str | None:
    """Write a number of rows with their number of units, or return None if it was not recorded."""
    if rows is None:
        return None
    return f"{rows:,}, of {units:,} units" if units else f"{rows:,}"
