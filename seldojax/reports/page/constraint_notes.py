"""This module writes the notes under a model's promise, on how to read its rule and its figures."""

import ast
from collections.abc import Iterator

from seldojax.constraints.built_in import DEFINITIONS
from seldojax.constraints.source import Source
from seldojax.errors import InputError
from seldojax.reports.page.wording import Promise, has_words, quoted, rate_in_words
from seldojax.reports.schema import Certificate

# The tables on groups describe the test rows as they are, and these functions do not.
_WHY_THE_TABLES_DIFFER = {
    "shifted": (
        "The figures are for the worst share in the range, so they may differ from those in the"
        " tables below."
    ),
    "weighted": (
        "Inside weighted(...), each row counts by its weight, so the figures may differ from those"
        " in the tables below."
    ),
}


def notes_on_rule(text: str, promise: Promise, certificate: Certificate) -> Iterator[str]:
    """Explain a rule's names if the page only quotes it, and any figures that the tables lack."""
    try:
        source = Source(text)
        root = source.parse()
    except InputError:
        # Text for display does not parse if an unusual space in it has been spelt out.
        return
    terms = list(_terms(root, source))
    names = dict.fromkeys(source.name(term) for term in terms if isinstance(term, ast.Name))

    if promise.quotes(text):
        for name in names:
            yield from _meaning_of(name, certificate)
        if any(isinstance(term, ast.Subscript) and source.follows_bar(term) for term in terms):
            yield "The brackets after a bar say which people or cases are meant."
        if isinstance(root, ast.Compare) and not promise.limits:
            yield "The figures are the values of the rule's sides, from left to right."
    yield from (why for name, why in _WHY_THE_TABLES_DIFFER.items() if name in names)


def _terms(root: ast.expr, source: Source) -> Iterator[ast.expr]:
    """Yield a term and those inside it, from left to right, without any that name columns."""
    waiting = [root]
    while waiting:
        term = waiting.pop()
        yield term
        inside = [child for child in ast.iter_child_nodes(term) if isinstance(child, ast.expr)]
        if isinstance(term, ast.Subscript):
            inside = [term.value]
        elif isinstance(term, ast.Call) and source.name(term.func) in DEFINITIONS:
            inside = [term.func]
        elif isinstance(term, ast.Call) and source.name(term.func) in _WHY_THE_TABLES_DIFFER:
            inside = [term.func, *term.args[:1]]
        waiting.extend(reversed(inside))


def _meaning_of(name: str, certificate: Certificate) -> Iterator[str]:
    """Yield a sentence on a built-in measure or a named definition, if there are words for it."""
    if has_words(name):
        yield f"{quoted(name)} is {rate_in_words(name, certificate)}."
    elif name in DEFINITIONS and all(map(has_words, DEFINITIONS[name].measures)):
        rates = [rate_in_words(rate, certificate) for rate in DEFINITIONS[name].measures]
        yield f"{quoted(name)} compares the groups in {' and '.join(rates)}."
