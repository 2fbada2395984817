"""This module bets on rows whose labels will never come, without assuming why they are missing.

Each side of the bets takes such a row at its worst for that side. So the bet that a constraint
holds sees the row as bad for the constraint, and the bet that it is broken sees it as good. The two
sides then see different rows, and each needs `Bets` of its own.

A measure is computed under every label that the row could have. To make its mean highest:

| The measure selects the row | The row counts with |
| --- | --- |
| Under every label | Its highest value. |
| Under only some labels, and always with the range's lowest value, or under none | Nothing. |
| Under only some labels, otherwise | The top of the range. |

Whatever the true label is, that raises a value, removes one from the bottom of the range, or adds
one at the top. None of those can lower the mean in the population, and the mirror image holds for
the lowest mean.

The bets need each row to be in at most one term of an inequality. But the table may put a row in j
of them, as in both rates of TPR + FPR. The row then goes to one of those at random, with the value
low + j (high - low). If the term's true mean is μ, the row adds on average
high - low - (μ - low) / j to the sum of the deviations from μ. That is at least the table's
high - μ, so the mean still does not fall. The bets get ranges that are wide enough for such values.

Each row is changed on its own, so the rows stay independent. The proof in `martingales.py` thus
applies to the changed rows, for which a false verdict is still false.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seldojax.data.rows import Data
from seldojax.errors import InputError
from seldojax.monitoring.martingales import Bets, Inequalities, play


class MissingLabels(NamedTuple):
    """`MissingLabels` describe a batch in which rows may count without a label.

    Attributes:
        is_blank: marks the rows that have no label.
        other_data: the batch's columns with each label but the placeholder in those rows. It is
            empty if none of them counts.
    """

    is_blank: Bool[np.ndarray, " rows"]
    other_data: list[Data]


class Extremes(NamedTuple):
    """`Extremes` hold the rows that make each measure's mean lowest, and then highest.

    The attributes are as in `play`, with each measure twice.
    """

    values: Float[np.ndarray, "2*measures rows"]
    selected: Bool[np.ndarray, "2*measures rows"]

    @classmethod
    def of(
        cls,
        values: Float[np.ndarray, "labels measures rows"],
        selected: Bool[np.ndarray, "labels measures rows"],
        ranges: Float[np.ndarray, "2 measures"],
    ) -> "Extremes":
        """Apply the module's table, given the measures under each label that the rows may have."""
        low, high = ranges[..., None]
        negated_lowest, in_lowest = _highest(-values, selected, -high, -low)
        highest, in_highest = _highest(values, selected, low, high)
        return cls(np.vstack([-negated_lowest, highest]), np.vstack([in_lowest, in_highest]))


def _highest(
    values: Float[np.ndarray, "labels measures rows"],
    selected: Bool[np.ndarray, "labels measures rows"],
    low: Float[np.ndarray, "measures 1"],
    high: Float[np.ndarray, "measures 1"],
) -> tuple[Float[np.ndarray, "measures rows"], Bool[np.ndarray, "measures rows"]]:
    """Return the values and the selection that make each measure's mean highest."""
    is_always_selected = selected.all(axis=0)
    largest = np.where(selected, values, -np.inf).max(axis=0)
    return np.where(is_always_selected, largest, high), is_always_selected | (largest > low)


def play_extremes(
    inequalities: Inequalities,
    bets: Bets,
    extremes: Extremes,
    label_count: int,
    rng: np.random.Generator,
    *,
    at_worst: bool,
) -> Bets:
    """Return the bets after the rows that are worst for each inequality, or else best.

    The bets on the worst rows can show only that it holds, and the others only that it is broken.
    """
    is_highest = (inequalities.slopes > 0) == at_worst
    is_term = inequalities.slopes != 0
    positions = inequalities.terms + is_highest * (len(extremes.values) // 2)
    low, high = inequalities.ends
    far_ends = np.asarray(np.where(is_highest, low, high))
    values, selected = in_one_term(
        extremes.values[positions],
        extremes.selected[positions] & is_term[..., None],
        far_ends,
        rng,
    )
    if not np.isfinite(values[selected]).all():
        raise InputError(
            "A measure has no range, and the label decides which rows it reads, so a missing label"
            " has no worst case. Declare the range, or fill in the labels."
        )

    # Under one label a row is in at most one term, so j is at most the number of labels.
    most_terms = np.minimum(is_term.sum(axis=1, keepdims=True), label_count)
    margin = (most_terms - 1) * np.where(np.isfinite(high - low), high - low, 0)
    own_rows = inequalities._replace(
        terms=np.arange(positions.size).reshape(positions.shape),
        ends=np.stack([low - margin, high + margin]),
    )
    shape = (positions.size, -1)
    return play(own_rows, bets, values.reshape(shape), selected.reshape(shape))


# An infinite end gives NaN, which is either not used or refused by the caller.
@np.errstate(invalid="ignore")
def in_one_term(
    values: Float[np.ndarray, "J T rows"],
    selected: Bool[np.ndarray, "J T rows"],
    far_ends: Float[np.ndarray, "J T"],
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "J T rows"], Bool[np.ndarray, "J T rows"]]:
    """Keep a row that is in j terms in a random one, at j times its distance from the far end."""
    term_counts = selected.sum(axis=1, keepdims=True)
    chosen = 1 + (rng.random(values.shape[-1]) * term_counts).astype(int)
    stretched = far_ends[..., None] + term_counts * (values - far_ends[..., None])
    is_kept = selected & (selected.cumsum(axis=1) == chosen)
    return np.where(term_counts > 1, stretched, values), is_kept
