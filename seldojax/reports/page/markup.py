"""This module builds HTML, so that a user's text can never become markup.

Every function here escapes the text that it is given, unless that is `Html` already. Other modules
should therefore make `Html` only by calling these functions.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from seldojax.errors import printable
from seldojax.reports.page.style import STYLE
from seldojax.reports.schema import ModelKey, RateEstimate

# Each page holds this near its start. A file without it is not ours, and is never replaced.
MARK = '<meta name="generator" content="seldojax report">'

# This tells a browser to run no script and to load nothing, as a second defence after escaping.
_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

# Each model's interval is drawn this far down its picture, in percent. The style sheet has a class
# for each model, which gives its colour.
_HEIGHTS: dict[ModelKey, int] = {"certified": 30, "unconstrained": 70}

# This many columns of figures fit a phone that is 375 pixels wide.
_MOST_COLUMNS = 5


class Html(str):
    """`Html` is text that is markup already, and so must not be escaped again."""


def joined(parts: Iterable[str]) -> Html:
    """Join text and markup. The text is escaped, and its unprintable characters are spelt out."""
    markup = (part if isinstance(part, Html) else escape(printable(part)) for part in parts)
    return Html("".join(markup))


def tag(name: str, *children: str, css_class: str = "") -> Html:
    """Return an element. Its name and class are not escaped, so they must not come from a user.

    >>> tag("p", "a < b", tag("small", "c"), css_class="note")
    '<p class="note">a &lt; b<small>c</small></p>'
    """
    start = f'{name} class="{css_class}"' if css_class else name
    return Html(f"<{start}>{joined(children)}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], css_class: str = "") -> Html:
    """Return a table in which each row's first cell heads it, and has its own line on a phone.

    One with too many columns for a phone or for paper is cut into several, which repeat the names.
    """
    if len(headings) <= 1 + _MOST_COLUMNS:
        return _one_table(headings, rows, css_class)
    lines = [headings, *rows]
    columns = len(headings) - 1
    width = math.ceil(columns / math.ceil(columns / _MOST_COLUMNS))
    tables = []
    for start in range(1, len(headings), width):
        some_headings, *some_rows = ([line[0], *line[start : start + width]] for line in lines)
        tables.append(_one_table(some_headings, some_rows, css_class))
    return joined(tables)


def _one_table(headings: Sequence[str], rows: Iterable[Sequence[str]], css_class: str) -> Html:
    """Return a table with all of these columns."""
    parts = []
    if headings:
        heading_cells = [tag("th", heading) for heading in headings]
        parts.append(tag("thead", tag("tr", *heading_cells)))
    body = []
    for name, *cells in rows:
        body.append(tag("tr", tag("th", name), *(tag("td", cell) for cell in cells)))
    parts.append(tag("tbody", *body))
    return tag("div", tag("table", *parts, css_class=css_class), css_class="scroll")


def intervals(estimates: Mapping[ModelKey, RateEstimate], low: float, high: float) -> Html:
    """Draw each model's value as a dot and its interval as a line, on a scale from low to high.

    Upright lines mark the ends of the scale and zero. The picture is hidden from screen readers,
    because the table has the same figures as text.
    """
    span = high - low or 1

    def position(value: float) -> str:
        return f"{100 * (value - low) / span:.1f}%"

    marks = dict.fromkeys(position(mark) for mark in (low, 0, high) if low <= mark <= high)
    drawings = [f'<line class="grid" x1="{x}" x2="{x}" y1="0" y2="100%"/>' for x in marks]
    for model, estimate in estimates.items():
        height = f"{_HEIGHTS[model]}%"
        shapes = ""
        if estimate.low is not None and estimate.high is not None:
            left = position(estimate.low)
            right = position(estimate.high)
            shapes += f'<line x1="{left}" x2="{right}" y1="{height}" y2="{height}"/>'
        if estimate.value is not None:
            shapes += f'<circle cx="{position(estimate.value)}" cy="{height}" r="3.5"/>'
        drawings.append(f'<g class="{model}" stroke-width="1.5">{shapes}</g>')
    return Html(f'<svg aria-hidden="true">{"".join(drawings)}</svg>')


def document(title: str, sections: Iterable[Html]) -> str:
    """Return a whole page, which has no script and needs no other file."""
    lines = [
        f'<!doctype html><html lang="en"><head><meta charset="utf-8">{MARK}',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">',
        f"{tag('title', title)}<style>{STYLE}</style></head><body>{tag('h1', title)}",
        *sections,
        "</body></html>\n",
    ]
    return "\n".join(lines)
