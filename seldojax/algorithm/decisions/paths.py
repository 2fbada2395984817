"""This module lays the paths along which a classifier's rungs may lie.

- *The threshold* keeps the score's order, and needs no estimate of a group.
- *The multipliers* keep each margin at the least cost. That path then goes straight on, so that the
  safety rows can find a narrow window.
- *Their combination* is for small groups, whose rates are too noisy to be aimed at. Moving the
  threshold as well makes every gap small, and every test narrow.

The threshold and the combination may move either way. The combination leaves the multipliers' path
either where the limits are just met, or at its end.

Each path joins some rules, called knots, by straight lines. Only the knots are scored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seldojax.algorithm.decisions.multipliers import FIRST_STEPS, SHARES, Solutions
from seldojax.algorithm.decisions.rules import Rule, Rules
from seldojax.search.protocol import Score

# A ray is a straight part of a path. Its knots lie at these shares of its length, closest together
# near its start, where the cheap rules are.
_RAY = np.linspace(0, 1, 17) ** 1.5
# A path also has this many knots behind its cheapest rule, in case a limit on that side is near.
_KNOTS_BEHIND = 6
# A threshold's ray ends this many standard deviations beyond the mean of the contrasts, where
# nearly every row gets the same decision.
_TO_A_CONSTANT = 3.5
# The multipliers' ray changes some inequality by this many margins, which crosses a narrow window.
# It is at most this many standard deviations of the contrasts long.
_ACROSS_A_WINDOW = 1.5
_LONGEST_RAY = 1.5
# A rule must save this many standard errors of the cost to be preferred to a plainer one. The
# plainest is the cheapest rule with no constraint, and the next are those with no group estimates.
_LEAST_SAVING = 0.1

# The rays come in this order. Each pair has one ray that moves the threshold towards the best
# constant and one that moves it away, but the last goes on from the multipliers and back.
_FROM_OPTIMUM = (0, 1)
_FROM_LIMITS = (2, 3)
_FROM_MARGIN = (4, 5)
_STRAIGHT = (6, 7)
# These are positions among the solutions: the boldest, the one at the limits, and the last.
_BOLDEST = FIRST_STEPS
_AT_LIMITS = 1 + int(abs(SHARES).argmin())
_AT_MARGIN = len(SHARES)
# The knots are the solutions and then the rays, so this one is the start of the first ray. It is
# the cheapest rule with no constraint.
OPTIMUM = len(SHARES) + 1


class Knots(NamedTuple):
    """`Knots` holds some `rules` and their `scores`."""

    rules: Float[Array, "rules coordinates"]
    scores: Score


def lay_paths(rules: Rules, optimum: Rule, solutions: Solutions) -> Knots:
    """Score the knots of every path. `optimum` is the cheapest rule if the limits are ignored."""
    contrasts = len(rules.centre)
    rays = _threshold_rays(rules, optimum, rules.centre + optimum[:contrasts], rules.spread)
    starts = solutions.rules[np.array([_AT_LIMITS, _AT_MARGIN])]
    for start in zip(starts, *jax.vmap(rules.centre_and_spread)(starts), strict=True):
        rays += _threshold_rays(rules, *start)
    rays += _straight_rays(rules, solutions)

    on_rays = jnp.concatenate(rays)
    knots, scores = jax.tree.map(
        lambda *parts: jnp.concatenate(parts),
        (solutions.rules, solutions.scores),
        (on_rays, rules.scores(on_rays)),
    )
    holds_estimates = (knots[:, contrasts:] != 0).any(axis=1)
    price = _LEAST_SAVING * scores.loss.sd[_BOLDEST] / jnp.sqrt(rules.count)
    cost = scores.cost + jnp.where(holds_estimates, price, 0)
    cost = cost.at[OPTIMUM].subtract(price)
    return Knots(knots, scores._replace(cost=cost))


def _ray(start: Rule, move: Rule) -> Float[Array, "knots coordinates"]:
    """Return the knots from `start` to `start + move`."""
    return start + _RAY.astype(start.dtype)[:, None] * move


def _threshold_rays(rules: Rules, start: Rule, centre: Array, spread: Array) -> list[Array]:
    """Return the two rays that move the pivotal class's logit, the first towards the best constant.

    `centre` and `spread` are the mean and the standard deviation of the contrasts at `start`.
    """
    constant = rules.constant
    logits = jnp.append(0, centre)
    is_pivotal = jnp.arange(len(logits)) == constant.pivotal
    lead = logits[constant.pivotal] - jnp.where(is_pivotal, -jnp.inf, logits).max()
    raising = is_pivotal.astype(start.dtype)
    direction = rules.of_biases(raising[1:] - raising[0])
    towards = jnp.where(constant.decision == constant.pivotal, 1, -1).astype(start.dtype)
    return [
        _ray(start, sign * jnp.maximum(_TO_A_CONSTANT * spread - sign * lead, spread) * direction)
        for sign in (towards, -towards)
    ]


def _straight_rays(rules: Rules, solutions: Solutions) -> list[Array]:
    """Return the rays that extend the multipliers' path beyond its end, and behind its start."""
    direction = solutions.rules[_AT_MARGIN] - solutions.rules[0]
    length = jnp.linalg.norm(direction)
    direction /= jnp.where(length > 0, length, 1)
    steepest = abs(solutions.slopes[_AT_MARGIN] @ direction).max()
    move = jnp.minimum(_ACROSS_A_WINDOW / steepest, _LONGEST_RAY * rules.spread) * direction
    return [_ray(solutions.rules[_AT_MARGIN], move), _ray(solutions.rules[_BOLDEST], -2 * move)]


def paths() -> Int[np.ndarray, "paths knots"]:
    """Return the positions of each path's knots, among the solutions and then the rays.

    A path has its safest knot first, and a short one repeats its last.
    """

    def ray(number: int) -> list[int]:
        first = OPTIMUM + number * len(_RAY)
        return list(range(first, first + len(_RAY)))

    def behind(number: int) -> list[int]:
        return ray(number)[_KNOTS_BEHIND:0:-1]

    def multipliers(stop: int) -> list[int]:
        return list(range(_BOLDEST, stop))

    towards, away = _FROM_OPTIMUM
    onwards, back = _STRAIGHT
    boldest_first = [
        [*behind(away), OPTIMUM, *ray(towards)[1:]],
        [*behind(towards), OPTIMUM, *ray(away)[1:]],
        behind(back) + multipliers(_AT_MARGIN) + ray(onwards),
        *(multipliers(_AT_LIMITS) + ray(number) for number in _FROM_LIMITS),
        *(multipliers(_AT_MARGIN) + ray(number) for number in _FROM_MARGIN),
    ]
    longest = max(map(len, boldest_first))
    return np.array(
        [np.pad(path[::-1], (0, longest - len(path)), "edge") for path in boldest_first]
    )
