"""This module writes the page's two sections on groups, from a certificate's `comparisons`.

One shows each group's value of the rates that the constraints name. The other shows the gap between
the groups in every recorded rate, because closing one gap often widens another.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD, count_in_words
from seldojax.reports.page.markup import Html, intervals, joined, table, tag
from seldojax.reports.page.wording import PERCENT, capitalised, number, rate_in_words, unit_of
from seldojax.reports.schema import (
    MODELS,
    RATIO_OF_POSITIVE_RATES,
    Certificate,
    GroupComparison,
    GroupJson,
    ModelKey,
    RateEstimate,
)

_HEADINGS: dict[ModelKey, str] = {
    "certified": "This model",
    "unconstrained": "Without the promise",
}
# These look like the dots that `intervals` draws, and so serve as its legend.
_DOTS: dict[ModelKey, str] = {"certified": "●", "unconstrained": "○"}

# A heading lists the groups only if that takes at most this many characters. It is a judgement.
_LONGEST_LIST_IN_HEADING = 100
# Shares are drawn on a scale up to 100% if any is above this. Smaller ones would crowd at its left
# end, so their scale stops at the largest. It is a judgement.
_SHARE_FOR_FULL_SCALE = 0.5


class _Scale(NamedTuple):
    """A `_Scale` is the range on which all the intervals of one table are drawn."""

    low: float
    high: float


class _Disparity(NamedTuple):
    """A `_Disparity` says how unequal one rate is between the groups, for one model.

    Attributes:
        size: a number that is larger if the groups are less equal, or None if a rate is undefined.
        text: the gap or the ratio, as the page shows it.
        cell: that text with any remark on it.
    """

    size: float | None
    text: str
    cell: str


def rates_by_group(certificate: Certificate) -> Iterator[Html]:
    """Yield the section with a table for each rate that the constraints name in some groups."""
    comparisons = certificate["comparisons"]
    yield tag("h2", "Each group")
    yield tag(
        "p",
        "The range under each figure shows how far it could be off by chance, given the number of"
        " rows (a 95% interval). The pictures show each figure as a dot, and its range as a line."
        " Upright lines mark zero and the ends of the scale. These figures describe the test rows,"
        " and are not promises.",
        css_class="lead",
    )
    if any(group.get("withheld") for comparison in comparisons for group in comparison["groups"]):
        yield tag("p", WHY_WITHHELD, css_class="lead")
    yield from _note_on_labels(certificate)

    for comparison in comparisons:
        recorded = _recorded_rates(comparison)
        named = [rate for rate in recorded if rate in comparison["rates"]]
        # The constraints may name only measures that are not recorded for each group.
        for rate in named or recorded[:1]:
            yield tag("h3", capitalised(rate_in_words(rate, certificate)))
            yield _table_of_rate(certificate, comparison["groups"], rate)


def other_measures(certificate: Certificate) -> Iterator[Html]:
    """Yield the section with a table of the gaps in every rate, for each set of groups."""
    yield tag("h2", "Other measures of fairness")
    yield tag(
        "p",
        "Fairness has several meanings, and closing one gap often widens another. Each figure is"
        " the largest gap between two groups on the test rows. A small change may be chance.",
        css_class="lead",
    )
    yield from _note_on_labels(certificate)
    headings = ["Gap in", *_HEADINGS.values(), "Change", "In the promise"]
    for comparison in certificate["comparisons"]:
        names = [group["name"] for group in comparison["groups"]]
        listed = "; ".join(names)
        if len(names) > 2 and len(listed) > _LONGEST_LIST_IN_HEADING:
            listed = f"{len(names):,} groups, such as {names[0]}"
        yield tag("h3", f"Comparing {listed}")
        yield table(headings, _rows_of_gaps(certificate, comparison))


def _note_on_labels(certificate: Certificate) -> Iterator[Html]:
    """Say which figures are not of the test rows, if those had no labels."""
    if not certificate.get("safety_has_labels", True):
        yield tag(
            "p",
            "The true answers for the test rows were not known. So every figure that needs them is"
            " instead of the rows that the model was fitted to.",
            css_class="lead",
        )


def _recorded_rates(comparison: GroupComparison) -> list[str]:
    """Return the names of the rates that a comparison holds. Every group has the same ones."""
    return list(comparison["groups"][0]["certified"])


def _estimate(group: GroupJson, model: ModelKey, rate: str) -> RateEstimate:
    """Return one model's rate in one group, with its interval."""
    return RateEstimate(*group[model][rate])


def _is_withheld(group: GroupJson, rate: str) -> bool:
    """Return whether a group's figures for this rate are withheld."""
    return rate in group.get("withheld", ())


def _table_of_rate(certificate: Certificate, groups: Sequence[GroupJson], rate: str) -> Html:
    """Return the table of one rate, with a row for each group."""
    unit = unit_of(rate)
    scale = _scale_of(groups, rate)
    headings = ["Group", "Units" if certificate.get("units") else "Rows", _heading_of("certified")]
    if "per_row" in groups[0]:
        headings.append("This model, per row")
    headings.append(_heading_of("unconstrained"))
    low, high = (tag("span", number(end, unit)) for end in scale)
    headings.append(tag("small", low, " ", high, css_class="scale"))
    return table(headings, [_row_of_group(group, rate, scale) for group in groups])


def _heading_of(model: ModelKey) -> Html:
    """Return the heading of a model's column, after the dot that the pictures give that model."""
    return joined([tag("span", _DOTS[model], css_class=model), " ", _HEADINGS[model]])


def _scale_of(groups: Sequence[GroupJson], rate: str) -> _Scale:
    """Return a scale that holds zero, and every value and interval of this rate."""
    figures = [0.0]
    for group in groups:
        for model in MODELS:
            figures.extend(figure for figure in group[model][rate] if figure is not None)
    if unit_of(rate) == PERCENT and max(figures) > _SHARE_FOR_FULL_SCALE:
        return _Scale(min(figures), 1)
    return _Scale(min(figures), max(figures))


def _row_of_group(group: GroupJson, rate: str, scale: _Scale) -> list[str]:
    """Return one group's cells in the table of a rate."""
    rows = math.nan if group["rows"] is None else group["rows"]
    cells = [group["name"], count_in_words(rows), _cell_of_rate(group, "certified", rate)]
    if "per_row" in group:
        per_row = number(group["per_row"][rate], unit_of(rate))
        cells.append(WITHHELD if _is_withheld(group, rate) else per_row)
    cells.append(_cell_of_rate(group, "unconstrained", rate))
    estimates = {model: _estimate(group, model, rate) for model in MODELS}
    cells.append(intervals(estimates, scale.low, scale.high))
    return cells


def _cell_of_rate(group: GroupJson, model: ModelKey, rate: str) -> str:
    """Return one model's rate in one group, with its interval in small print."""
    if _is_withheld(group, rate):
        return WITHHELD
    unit = unit_of(rate)
    value, low, high = _estimate(group, model, rate)
    interval = "" if low is None else f"{number(low, unit)} to {number(high, unit)}"
    return joined([number(value, unit), " ", tag("small", interval)])


def _rows_of_gaps(certificate: Certificate, comparison: GroupComparison) -> Iterator[list[str]]:
    """Yield a row for the gap in each rate, and one for the ratio of the positive rates."""
    groups = comparison["groups"]

    def is_limited(name: str) -> str:
        return "yes" if name in comparison["limited"] else "no"

    for rate in _recorded_rates(comparison):
        name = capitalised(rate_in_words(rate, certificate))
        if any(_is_withheld(group, rate) for group in groups):
            yield [name, WITHHELD, WITHHELD, "", is_limited(rate)]
            continue
        gaps = [_gap(groups, model, rate) for model in MODELS]
        yield [name, *_cells_of_disparities(*gaps), is_limited(rate)]
        if rate == "PR":
            ratios = [_ratio(groups, model, rate) for model in MODELS]
            name = "The same, as the lowest share over the highest"
            yield [name, *_cells_of_disparities(*ratios), is_limited(RATIO_OF_POSITIVE_RATES)]


def _values(groups: Sequence[GroupJson], model: ModelKey, rate: str) -> list[float] | None:
    """Return one model's rate in each group, or None if it is not defined in some group."""
    values = [_estimate(group, model, rate).value for group in groups]
    defined = [value for value in values if value is not None]
    return defined if len(defined) == len(values) else None


def _gap(groups: Sequence[GroupJson], model: ModelKey, rate: str) -> _Disparity:
    """Return the highest rate minus the lowest, with a remark on which group has the highest."""
    values = _values(groups, model, rate)
    gap = None
    remark = ""
    if values is not None:
        gap = max(values) - min(values)
        if gap > 0:
            highest = groups[values.index(max(values))]
            remark = f"highest for {highest['name']}"
    text = number(gap, " points" if unit_of(rate) == PERCENT else "")
    return _Disparity(gap, text, cell=joined([text, " ", tag("small", remark)]))


def _ratio(groups: Sequence[GroupJson], model: ModelKey, rate: str) -> _Disparity:
    """Return the lowest rate divided by the highest, which is what disparate impact limits."""
    values = _values(groups, model, rate)
    if values is None or max(values) == 0:
        return _Disparity(None, text=number(None), cell=number(None))
    ratio = min(values) / max(values)
    text = number(ratio, PERCENT)
    # A smaller ratio is a larger disparity.
    return _Disparity(-ratio, text, cell=text)


def _cells_of_disparities(certified: _Disparity, unconstrained: _Disparity) -> list[str]:
    """Return each model's disparity, and the word for what the promise did to it."""
    if certified.size is None or unconstrained.size is None:
        change = ""
    elif certified.text == unconstrained.text:
        change = "none"
    elif certified.size > unconstrained.size:
        change = tag("strong", "wider")
    else:
        change = "narrower"
    return [certified.cell, unconstrained.cell, change]
