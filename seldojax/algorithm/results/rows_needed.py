"""This module estimates how many rows would pass a test that failed, where that can be told.

The *room* is how far inside its limit a true value lies. A bound's width w is about z standard
errors, where z is the normal quantile for delta, and it shrinks as 1 / sqrt(rows). So a test passes
8 times in 10 once the rows have grown by the factor

    growth = (w * (1 + 0.84 / z) / room) ** 2.

A test fails when the estimated room is less than the width, so that room is often hardly more than
its own noise. The growth is therefore worked out for several rooms that the rows make plausible,
and given only if one number is within a factor of 3 of them all. Otherwise it is NaN.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from seldojax.algorithm.ladder import Ladder
from seldojax.algorithm.predicted_bounds import estimates
from seldojax.data.arrays import AnyArray, namespace
from seldojax.data.split import SAFETY_FRACTION
from seldojax.numerics.student_t import rough_z_critical
from seldojax.safety.spec import Spec

# This is the normal quantile for a chance of 8 in 10.
_Z_LIKELY = 0.84
# In a window, this share of the allowance for chance is kept. It pays for dividing delta in two.
_CHANCE_IN_A_WINDOW = 0.5
# The answer must be within this factor of the growth for each plausible room.
_TOLERANCE = 3
# A test that has just failed is unlikely to pass 8 times in 10 with less growth than this.
_LEAST_GROWTH = 1.5
# Widths and models change too much over a larger growth than this for the formula to hold.
_MOST_GROWTH = 100


def standard_errors(
    widths: Float[AnyArray, "... constraints"], z: Float[AnyArray, " constraints"]
) -> Float[AnyArray, "... constraints"]:
    """Return the standard errors that bounds of these widths imply, at the quantiles `z`."""
    # The floor is for a delta near 0.5, whose quantile is 0.
    return widths / namespace(z).maximum(z, 0.5)


def growth_for(rooms: AnyArray, widths: AnyArray, errors: AnyArray) -> AnyArray:
    """Return the factor by which the rows must grow. It is infinite where there is no room."""
    xp = namespace(rooms, widths, errors)
    has_room = (rooms > 0) & (widths < xp.inf)
    growth = ((widths + _Z_LIKELY * errors) / xp.where(has_room, rooms, 1)) ** 2
    return xp.where(has_room, xp.maximum(growth, _LEAST_GROWTH), xp.inf)


def growth_of_test(
    g: Float[AnyArray, " constraints"],
    upper_bounds: Float[AnyArray, " constraints"],
    deltas: Float[ArrayLike, " constraints"],
) -> Float[Array, " constraints"]:
    """Return the growth that each constraint needs for one fixed model, whose estimates are `g`."""
    widths = upper_bounds - g
    errors = standard_errors(widths, rough_z_critical(jnp.asarray(deltas)))
    return _if_agreed(growth_for(jnp.stack([errors, -errors]) - g, widths, errors))


def growth_of_fit(
    spec: Spec, ladder: Ladder, safety_means: Float[Array, " measures"]
) -> Float[Array, ""]:
    """Return the growth with which some rung of the ladder would pass every constraint.

    `safety_means` are the measures' means on the safety rows, for the ladder's likeliest rung. The
    other rungs are taken to differ between the two parts of the rows by as much as that one does.
    """
    scores = ladder.scores
    assert scores is not None
    candidate_means = scores.measured.mean[ladder.likeliest]
    both_means = jnp.stack([candidate_means, safety_means.astype(candidate_means.dtype)])
    on_candidate_rows, on_safety_rows = jax.vmap(lambda means: estimates(spec, means))(both_means)
    difference = on_safety_rows - on_candidate_rows
    deltas = spec.checks.deltas[spec.owners.argmax(axis=0)]
    errors = standard_errors(scores.width, rough_z_critical(deltas))

    # The estimate of each part is plausible, and so is their pooled one with a standard error added
    # or taken away. That error moves the two limits of a window in opposite ways. Another rung then
    # lies in its middle, so the room in a window is known well if the ladder crosses it.
    pooled = scores.estimate + SAFETY_FRACTION * difference
    reverse = jnp.asarray(ladder.reversed_among(spec))
    pooled_errors = jnp.where(reverse, -errors, errors) * SAFETY_FRACTION**0.5
    plausible = jnp.stack(
        [
            scores.estimate,
            scores.estimate + difference,
            pooled + pooled_errors,
            pooled - pooled_errors,
        ]
    )
    # For the same reason, a ladder that is tested from both ends loses less to chance.
    chance = jnp.where(reverse.any(), _CHANCE_IN_A_WINDOW, 1) * errors
    of_rungs = jnp.asarray(growth_for(-plausible, scores.width, chance)).max(axis=2)
    return _if_agreed(jnp.where(scores.usable, of_rungs, jnp.inf).min(axis=1))


def _if_agreed(growths: Float[AnyArray, "plausible ..."]) -> Float[Array, "..."]:
    """Return the geometric middle of the growths if it is near enough to them all, or else NaN."""
    most = growths.max(axis=0)
    middle = jnp.sqrt(growths.min(axis=0) * most)
    return jnp.where((most <= _TOLERANCE * middle) & (middle <= _MOST_GROWTH), middle, jnp.nan)
