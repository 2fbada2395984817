"""This module reads who is selected: by a decision, by a threshold, or by the median score.

The median is itself estimated from the rows, so the rows above it are not independent draws. The
intervals are therefore about the population's median. `median_ranges` brackets that with two order
statistics, and says who may be above it.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from numbers import Real
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import bdtr

from seldojax.constraints.conditions import compare, is_among
from seldojax.constraints.labels import evident_positive
from seldojax.data.column import Column, plain
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.data.quoting import Value, quote_value
from seldojax.errors import InputError
from seldojax.reports.audit_schema import Rule
from seldojax.tables.named_columns import choose_positive, find_label, read_target

# The median's interval is cut into this many ranges. Any number is valid, and more give slightly
# narrower intervals at more cost. It is a judgement.
_RANGES = 16
# The median's interval gets this share of delta. Any share is valid. This one is small because a
# wider range of cut-offs moves all the groups' rates together, and so changes their ratios little.
_SHARE_OF_DELTA_FOR_MEDIAN = 0.1
# An error lists this many of a column's labels.
_MOST_EXAMPLES = 6


class SelectedRange(NamedTuple):
    """A `SelectedRange` marks the rows that are surely selected, and all those that may be."""

    surely: Bool[np.ndarray, " rows"]
    possibly: Bool[np.ndarray, " rows"]


class Selection(NamedTuple):
    """A `Selection` says who is selected.

    Attributes:
        rule: how they are selected.
        selected: the rows that the reported rates count as selected. No withheld row is.
        ranges: the ranges that the intervals allow for.
        delta: what is left of delta for the rates' intervals.
        scores: the scores as they were given, or None for decisions.
    """

    rule: Rule
    selected: Bool[np.ndarray, " rows"]
    ranges: list[SelectedRange]
    delta: float
    scores: np.ndarray | None = None


def by_fixed_rule(
    rule: Rule, selected: np.ndarray, withheld: np.ndarray, delta: float
) -> Selection:
    """Return the selection of a rule that was not chosen from the rows."""
    surely = selected & ~withheld
    return Selection(rule, surely, [SelectedRange(surely, surely | withheld)], delta)


def by_scores(
    column: Column, threshold: float | None, low_is_good: bool, withheld: np.ndarray, delta: float
) -> Selection:
    """Select the scores that reach a threshold or, without one, those that beat the median."""
    given = read_scores(column)
    scores = given.astype(float)
    if threshold is not None:
        selected = reaches(given, threshold, low_is_good)
        rule: Rule = {"kind": "threshold", "score": float(threshold), "low_is_good": low_is_good}
        return by_fixed_rule(rule, selected, withheld, delta)._replace(scores=scores)

    # Half of the rows that give the median are above it. If the withheld rows were among them, the
    # number of those above it would follow by subtraction.
    median = approximate_median(scores[~withheld])
    rule = {"kind": "median", "score": median, "low_is_good": low_is_good}
    merits = -scores if low_is_good else scores
    selected = (merits > np.median(merits[~withheld])) & ~withheld
    for_median = delta * _SHARE_OF_DELTA_FOR_MEDIAN
    ranges = list(median_ranges(merits, withheld, for_median))
    return Selection(rule, selected, ranges, delta - for_median, scores)


def holds_scores(
    predictions: Column,
    target: Column | None,
    positive: Value | None,
    target_positive: Value | None,
) -> bool:
    """Return whether a column holds scores, when no option says so.

    Fractions are scores. So are three or more whole numbers, unless they are labels: the target has
    them all, or the user has named one of them as positive and cannot have meant the target's.
    """
    if predictions.kind != "number":
        return False
    assert predictions.exact is not None
    if np.any(predictions.exact.astype(float) % 1):
        return True
    if len(predictions.values) <= 2:
        return False
    if target is None:
        return positive is None
    if set(predictions.values) <= set(target.values):
        return False
    if positive is None or str(plain(positive)) not in map(quote_value, predictions.values):
        return True
    if target_positive is None:
        raise InputError(
            f"Column {predictions.name!r} could hold scores or decisions. For scores, pass"
            " target_positive= with the target's label, and no other. For decisions, also pass"
            " positive= with the decision that selects."
        )
    return False


def selected_label(decisions: Column, target: Column | None, positive: Value | None) -> Value:
    """Return the decision that selects. As in `certify`, 1 may stand for a label of text."""
    labels = tuple(decisions.values)
    if set(labels) <= {0, 1}:
        labels = (0, 1)
        if target is not None and target.kind == "text" and positive not in (None, 0, 1, "0", "1"):
            find_label(tuple(target.values), positive)
            return 1
    label = choose_positive(labels, positive)
    if label is None:
        raise InputError(
            f"To say which decision in column {decisions.name!r} selects a person, pass positive="
            f" with it. {_examples(labels)}"
        )
    return label


def _examples(labels: tuple[Value, ...]) -> str:
    """Return a sentence for an error, which lists the first of a column's labels."""
    more = " and others" if len(labels) > _MOST_EXAMPLES else ""
    return f"The column has {', '.join(map(quote_value, labels[:_MOST_EXAMPLES]))}{more}."


def deserving_label(
    target: Column, positive: Value | None, target_positive: Value | None, low_is_good: bool
) -> Value:
    """Return the target's label for those whom it would be right to select."""
    classes = read_target("classification", target, None, randomized=False).classes
    assert classes is not None
    if target_positive is not None:
        return find_label(classes, target_positive)
    advice = (
        f"To say which label of {target.name!r} it would be right to select, pass target_positive="
        f" with it. {_examples(classes)}"
    )
    if positive is not None:
        try:
            return find_label(classes, positive)
        except InputError:
            absent = quote_value(plain(positive))
            raise InputError(f"The target has no label {absent}. {advice}") from None
    # A score of risk often comes with a target in which 1 is the bad outcome.
    label = None if low_is_good else evident_positive(classes)
    if label is None:
        raise InputError(advice)
    return label


def has_label(column: Column, label: Value) -> Bool[np.ndarray, " rows"]:
    """Mark the rows of a column that have this label."""
    assert column.exact is not None
    column.require_comparable(label)
    return is_among(column.exact, [label])


def read_scores(column: Column) -> np.ndarray:
    """Return a column's scores in their own precision, or raise an error if it holds text."""
    if column.kind != "number" or column.exact is None:
        raise InputError(f"Scores must be numbers, but column {column.name!r} holds text")
    return column.exact


def reaches(scores: np.ndarray, threshold: float, low_is_good: bool) -> Bool[np.ndarray, " rows"]:
    """Mark the scores that are at the threshold or on its good side."""
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not is_number or not math.isfinite(threshold):
        raise InputError(f"threshold must be a finite number, not {threshold!r}")
    if threshold > 1 and np.any(scores % 1) and np.all((scores >= 0) & (scores <= 1)):
        raise InputError(
            f"The threshold is {threshold:g}, but every score is from 0 to 1. Percentages are read"
            f" as fractions, so write {threshold:g}% as {threshold / 100:g}."
        )
    return compare(scores, "<=" if low_is_good else ">=", float(threshold))


def approximate_median(scores: Float[np.ndarray, " rows"]) -> float:
    """Return the median if many share it, or else the mean of the middle scores.

    Either can be shown, since it is no one person's.
    """
    median = float(np.median(scores))
    if np.count_nonzero(scores == median) >= LEAST_ROWS_TO_NAME:
        return median
    outer = (len(scores) - LEAST_ROWS_TO_NAME) // 2
    return float(np.sort(scores)[outer : len(scores) - outer].mean())


def median_ranges(
    scores: Float[np.ndarray, " rows"], withheld: Bool[np.ndarray, " rows"], delta: float
) -> Iterator[SelectedRange]:
    """Yield ranges of which one holds the rows above the population's median, but for delta.

    Let k be the largest number for which P(Binomial(n, 1/2) < k) <= delta / 2. The median is below
    the kth lowest of n scores with at most that probability, and likewise above the kth highest,
    with or without ties. Withheld scores are not read, so they count as lying beyond either end.
    """
    ascending = np.sort(scores[~withheld])
    count = len(scores)
    k = int(np.searchsorted(bdtr(np.arange(count // 2), count, 0.5), delta / 2, side="right"))
    # Position j of this array holds the jth lowest score, counting from 1.
    padded = np.concatenate([[-np.inf], ascending, [np.inf]])
    first = max(k - int(withheld.sum()), 0)
    last = len(padded) - 1 - first
    cuts = padded[np.linspace(first, last, _RANGES + 1).round().astype(int)]
    for lower, upper in pairwise(cuts):
        yield SelectedRange((scores > upper) & ~withheld, (scores > lower) | withheld)
