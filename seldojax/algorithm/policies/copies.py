"""Refusing logs whose episodes or steps were copied.

Episodes of a few discrete columns are often alike by chance, step by step, so the check for copied
rows says little about them. But logs have an exact yardstick: another episode repeats a given one
with a chance of at most the product of its actions' probabilities.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from seldojax.data.chance import LEAST_REPEATED, multiplied_rows
from seldojax.data.copies import TOLERATED_DESIGN_EFFECT
from seldojax.data.hashing import Hashes, combined, value_hashes
from seldojax.data.split import Units
from seldojax.errors import InputError

ADVICE = (
    "Remove the copies. To count episodes that belong together once, pass unit= with their"
    " identifier. If the episodes are independent draws, pass unit=False."
)
# An episode is unlikely if fewer twins than this are expected of it in the whole log. Such twins
# then make up a fiftieth of those that it takes to be refused.
_UNLIKELY_TWINS = 1e-3


def refuse_copied_episodes(
    hashes: Hashes,
    probability: Float[np.ndarray, " steps"],
    length: Int[np.ndarray, " episodes"],
    units: Units | None,
) -> None:
    """Raise an error if enough unlikely episodes occur twice to make a bound too narrow.

    `hashes` stand for the steps, and `probability` is that of each logged action. Copies within
    one unit are harmless.
    """
    first = np.cumsum(length) - length
    time = np.arange(len(hashes)) - np.repeat(first, length)
    whole = np.add.reduceat(combined(hashes, value_hashes(time)), first)
    episodes = np.arange(len(length))
    if units is not None:
        episodes = np.sort(np.unique(combined(whole, value_hashes(units)), return_index=True)[1])
    _, earliest, counts = np.unique(whole[episodes], return_index=True, return_counts=True)
    distinct = episodes[earliest]
    twins = len(episodes) * np.exp(np.add.reduceat(np.log(probability), first))[distinct]
    copied = ((twins < _UNLIKELY_TWINS) | multiplied_rows(counts)) & (counts > 1)
    design_effect = 1 + counts[copied] @ (counts[copied] - 1) / len(episodes)
    if copied.sum() >= LEAST_REPEATED and design_effect > TOLERATED_DESIGN_EFFECT:
        equal = episodes[whole[episodes] == whole[distinct[copied].min()]]
        raise InputError(
            "Some episodes are copies of each other: far more are equal in every step than the"
            f" logged probabilities explain, such as episodes {equal[0]:,} and {equal[1]:,}"
            " (counting from 0). Copies are not independent, and would pass a test that the real"
            f" logs fail. {ADVICE}"
        )


def refuse_copied_steps(
    hashes: Hashes, length: Int[np.ndarray, " episodes"], counters: Mapping[str, ArrayLike]
) -> None:
    """Raise an error if steps were written twice within their episodes, as a join may leave them.

    `counters` are the columns that are named like a step's number. Without one, equal steps may be
    chance, and only logs in which every step is multiplied are refused.
    """
    episode = value_hashes(np.repeat(np.arange(len(length)), length))
    steps = combined(episode, hashes)
    counts = np.unique(steps, return_counts=True)[1]
    found = None
    # Episodes that each keep to one step throughout, for a fixed horizon, are no copies.
    if len(counts) > len(length) and multiplied_rows(counts).all():
        found = f"Every step occurs at least {counts.min():,} times in its episode"
    for name, column in counters.items():
        numbers = combined(episode, value_hashes(column))
        distinct = len(np.unique(numbers))
        # If unequal steps share a value, the column is no count of the steps.
        if len(length) < distinct == len(np.unique(combined(numbers, hashes))) < len(steps):
            found = (
                f"{len(steps) - distinct:,} steps repeat another of their episode, with the same"
                f" value in column {name!r}"
            )
    if found:
        raise InputError(
            f"{found}, so their rewards and probabilities would count more than once. Remove the"
            " copies. If they are separate steps, pass unit=False, or give each its own number."
        )
