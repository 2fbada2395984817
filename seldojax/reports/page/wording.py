"""This module puts constraints, rates and numbers into plain words. It returns text, never HTML.

The words for each measure, and what each named definition compares, come from
`constraints.built_in`. So a new measure or definition needs no edit here.
"""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from seldojax.constraints.built_in import DEFINITIONS, MEASURES
from seldojax.constraints.reading import Reading
from seldojax.constraints.source import Source
from seldojax.errors import InputError
from seldojax.reports.schema import Certificate

# These are units for `number`. A share has the first, and a gap between two shares has the second.
PERCENT = "%"
PERCENTAGE_POINTS = " percentage points"

# These give the words for a sign in `term <= 0.1`, and for a sign in `0.1 <= term`.
SIGNS_AFTER_TERM: dict[type[ast.cmpop], str] = {
    ast.LtE: "at most",
    ast.Lt: "less than",
    ast.GtE: "at least",
    ast.Gt: "more than",
}
_SIGNS_BEFORE_TERM: dict[type[ast.cmpop], str] = {
    ast.LtE: "at least",
    ast.Lt: "more than",
    ast.GtE: "at most",
    ast.Gt: "less than",
}

# A share below this gets a second decimal, so that it is not shown as 0.0%.
_SMALL_SHARE = 0.01
# Three significant digits need an exponent from 1,000 up, so such numbers are written in full. From
# 1e15 up, a float's last digits mean nothing, and the exponent is used after all.
_LEAST_IN_FULL = 1000
_TOO_LARGE_IN_FULL = 1e15


class WordedLimit(NamedTuple):
    """A `WordedLimit` is a number that a constraint compares something with.

    Attributes:
        words: how it limits that thing, such as "at most".
        number: the limit.
    """

    words: str
    number: float

    @property
    def is_upper(self) -> bool:
        """Return whether what is limited must stay below the number."""
        return self.words in ("at most", "less than")


class Promise(NamedTuple):
    """A `Promise` is a constraint in words.

    Attributes:
        sentence: the constraint as one sentence.
        unit: the unit of what it limits, as `number` takes it.
        limits: its limit, or the two of a band. There are none if it compares measures.
    """

    sentence: str
    unit: str = ""
    limits: tuple[WordedLimit, ...] = ()

    def quotes(self, text: str) -> bool:
        """Return whether the sentence only quotes this constraint, for want of plain words."""
        return quoted(text) in self.sentence

    def figure(self, reading: Reading) -> str | None:
        """Write the value of what is limited, or of each measure that is compared, if known."""
        if reading.sides:
            return " against ".join(map(number, reading.sides))
        return None if reading.value is None else number(reading.value, self.unit)

    def figure_from_g(self, g: float | None) -> str | None:
        """Write the value of what is limited, for an older certificate that records only g.

        Return None unless the constraint has exactly one limit, from which g is the distance.
        """
        if g is None or len(self.limits) != 1:
            return None
        (limit,) = self.limits
        value = limit.number + g if limit.is_upper else limit.number - g
        return number(value, self.unit)


class _Wording(NamedTuple):
    """A `_Wording` is a promise's sentence with a gap for its limits.

    Attributes:
        before, after: the words on each side of the limits.
        unit: the unit in which the limits are written.
    """

    before: str
    unit: str
    after: str = ""


def quoted(text: object) -> str:
    """Put a name or a label between typographic quotation marks."""
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def capitalised(text: str) -> str:
    """Put the first letter in upper case. Unlike `str.capitalize`, leave the others as they are."""
    return text[:1].upper() + text[1:]


def number(value: float | None, unit: str = "", *, exactly: bool = False) -> str:
    """Write a number for the page.

    Args:
        value: the number, or None if there is none.
        unit: what follows the number. With any unit, the value is a share and is multiplied by 100.
        exactly: whether to keep every digit that a user would type, as a limit needs.

    >>> number(0.1234, PERCENT), number(0.025, PERCENTAGE_POINTS, exactly=True), number(12345.6)
    ('12.3%', '2.5 percentage points', '12,346')
    """
    if value is None:
        return "not defined"
    scaled = 100 * value if unit else value
    if exactly:
        return f"{scaled:,.10g}{unit}"
    if unit:
        decimals = 2 if 0 < abs(value) < _SMALL_SHARE else 1
        return f"{scaled:.{decimals}f}{unit}"
    if _LEAST_IN_FULL <= abs(value) < _TOO_LARGE_IN_FULL:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def unit_of(rate: str) -> str:
    """Return the unit in which a built-in measure is shown. An error is shown with none."""
    return PERCENT if MEASURES[rate].is_share else ""


def rate_in_words(rate: str, certificate: Certificate) -> str:
    """Return the phrase for a built-in measure that has one, with this model's target and label."""
    words = MEASURES[rate].words
    assert words is not None
    positive = quoted(certificate["positive"])
    return words.format(positive=positive, target=quoted(certificate["target"]))


def promise_in_words(text: str, certificate: Certificate) -> Promise:
    """Put a constraint into a sentence.

    A limit on one built-in measure, on its gap between two groups or on a named definition has
    words of its own, also under a shift. The sentence for any other constraint quotes its text.

    >>> promise_in_words("PR <= 0.25", {"positive": "yes", "target": "repaid"}).sentence
    'The share who are predicted “yes” is at most 25%.'
    """
    quotation = f"The rule {quoted(text)} holds."
    try:
        source = Source(text)
        term, limits = limited_term(source.parse())
    except InputError:
        # Text for display does not parse if an unusual space in it has been spelt out.
        return Promise(quotation)
    if not limits:
        return Promise(quotation)

    term, on_shift = _without_shift(term, source)
    among = ""
    if isinstance(term, ast.Subscript) and source.follows_bar(term):
        among = f"among those with {source.of(term.slice)}, "
        term = term.value

    wording = None
    if isinstance(term, ast.Name):
        wording = _wording_of_measure(source.name(term), certificate)
    elif isinstance(term, ast.Call) and source.name(term.func) in DEFINITIONS:
        wording = _wording_of_definition(term, source, limits, certificate)
    else:
        wording = _wording_of_gap(term, source, certificate)
    if wording is None:
        return Promise(quotation, limits=limits)

    limits_in_words = " and ".join(
        f"{limit.words} {number(limit.number, wording.unit, exactly=True)}" for limit in limits
    )
    sentence = f"{among}{wording.before} {limits_in_words}{wording.after}.{on_shift}"
    return Promise(capitalised(sentence), wording.unit, limits)


def _without_shift(term: ast.expr, source: Source) -> tuple[ast.expr, str]:
    """Return what `shifted(...)` encloses and a sentence on its range, or any other term as is."""
    match term:
        case ast.Call(func, [inner, condition, *ends]) if source.name(func) == "shifted":
            shares = [as_number(end) for end in ends]
            if None not in shares:
                span = " to ".join(number(share, PERCENT, exactly=True) for share in shares)
                who = f"those with {source.of(condition)}"
                return inner, f" This holds while {who} make up anything from {span} of all cases."
    return term, ""


def has_words(name: str) -> bool:
    """Return whether a name is that of a built-in measure with a phrase of its own."""
    return name in MEASURES and MEASURES[name].words is not None


def _wording_of_measure(name: str, certificate: Certificate) -> _Wording | None:
    """Return the wording for a limit on one measure, or None if the measure has no words."""
    if not has_words(name):
        return None
    return _Wording(f"{rate_in_words(name, certificate)} is", unit_of(name))


def _wording_of_gap(term: ast.expr, source: Source, certificate: Certificate) -> _Wording | None:
    """Return the wording for one measure's gap between two groups, or None for any other term."""
    is_absolute = False
    if isinstance(term, ast.Call) and source.name(term.func) == "abs":
        is_absolute = True
        term = term.args[0]
    if not (isinstance(term, ast.BinOp) and isinstance(term.op, ast.Sub)):
        return None

    names = []
    groups = []
    for side in (term.left, term.right):
        if not (isinstance(side, ast.Subscript) and source.follows_bar(side)):
            return None
        names.append(source.name(side.value))
        groups.append(f"those with {source.of(side.slice)}")
    name, other_name = names
    if name != other_name or not has_words(name):
        return None

    rate = rate_in_words(name, certificate)
    unit = PERCENTAGE_POINTS if MEASURES[name].is_share else ""
    if is_absolute:
        return _Wording(f"between {groups[0]} and {groups[1]}, {rate} differs by", unit)
    return _Wording(f"{rate} among {groups[0]}, minus that among {groups[1]}, is", unit)


def _wording_of_definition(
    call: ast.Call, source: Source, limits: Sequence[WordedLimit], certificate: Certificate
) -> _Wording | None:
    """Return the wording for a limit on a named definition, or None if no wording would be true."""
    criterion = DEFINITIONS[source.name(call.func)]
    if not all(map(has_words, criterion.measures)):
        return None
    # A definition is about its worst pair of groups. Only an upper limit on a gap, or a lower limit
    # on a ratio, says something about every pair, as the sentences below do.
    if any(limit.is_upper == criterion.by_ratio for limit in limits):
        return None

    rates = [rate_in_words(name, certificate) for name in criterion.measures]
    columns = " and ".join(map(source.name, call.args))
    group = "listed group" if call.keywords else "group"
    if criterion.by_ratio:
        if len(rates) > 1:
            return None
        before = f"in every {group} by {columns}, {rates[0]} is"
        return _Wording(before, PERCENT, after=" of what it is in any other")

    are_shares = all(MEASURES[name].is_share for name in criterion.measures)
    unit = PERCENTAGE_POINTS if are_shares else ""
    between = f"between any two {group}s by {columns},"
    if len(rates) == 1:
        return _Wording(f"{between} {rates[0]} differs by", unit)
    gaps = " and ".join(f"the gap in {rate}" for rate in rates)
    return _Wording(f"{between} {gaps} add up to", unit)


def limited_term(root: ast.expr) -> tuple[ast.expr, tuple[WordedLimit, ...]]:
    """Return the one term that a constraint compares with numbers, and its limits.

    If the constraint has any other form, return the whole of it, with no limits.
    """
    if not isinstance(root, ast.Compare):
        return root, ()
    terms = [root.left, *root.comparators]
    first_sign = type(root.ops[0])
    last_sign = type(root.ops[-1])
    match [as_number(term) for term in terms]:
        case [None, float(right)]:
            return root.left, (WordedLimit(SIGNS_AFTER_TERM[last_sign], right),)
        case [float(left), None]:
            return terms[1], (WordedLimit(_SIGNS_BEFORE_TERM[first_sign], left),)
        case [float(left), None, float(right)]:
            left_limit = WordedLimit(_SIGNS_BEFORE_TERM[first_sign], left)
            right_limit = WordedLimit(SIGNS_AFTER_TERM[last_sign], right)
            return terms[1], (left_limit, right_limit)
    return root, ()


def as_number(node: ast.expr) -> float | None:
    """Return the value of a term that is only a number, and None for any other term."""
    try:
        return float(ast.literal_eval(node))
    except (ValueError, TypeError):
        return None
