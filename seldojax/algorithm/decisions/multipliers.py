"""This module finds the cheapest rule that keeps each share of the margin.

It is sequential quadratic programming. Decisions have no slope, so each step takes its slopes from
a softmax of the logits, and the true rates from the decisions themselves. It then minimises

    slope of the cost . step + step . curvature . step / 2 + penalty * sum_j max(v_j, 0)^2 / 2,

where v_j is inequality j's predicted excess, in margins. The multiplier of that inequality is the
penalty times its excess. If no rule keeps the margin on both sides of a window, the squares make
the rule settle in the middle.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seldojax.algorithm.decisions.classifier import later_probabilities, stakes
from seldojax.algorithm.decisions.rules import Chunk, Rule, Rules, Sums, decided
from seldojax.algorithm.predicted_bounds import excess_in_margins, slopes_in_means
from seldojax.numerics.products import inner_products
from seldojax.numerics.quadratic import minimise_with_penalties
from seldojax.safety.spec import RowSpec
from seldojax.search.protocol import BOLDEST_SHARE, Score

# These steps reach the boldest rule that might pass, which can be far from the start.
FIRST_STEPS = 8
# Each step asks for one of these shares of the margin. The whole margin is asked for three times,
# since one step only approaches its goal.
SHARES = np.r_[np.full(FIRST_STEPS - 1, BOLDEST_SHARE), np.linspace(BOLDEST_SHARE, 1, 9), 1, 1]

# The softmax's temperature is this times the score's spread, times rows^(-1/5). That is the usual
# rate for a kernel's width (Silverman, Density Estimation, 1986).
_BANDWIDTH = 0.6
# A step moves the contrasts by at most this share of their spread, where the slopes still hold.
_LONGEST_STEP = 0.5
# Missing an inequality by a whole margin weighs as much as half this share of wrong decisions.
_PENALTY = 0.5
# The curvature is only rough, so a step takes this share of the fall in cost that it suggests.
_DAMPING = 0.8
# This share of the mean curvature keeps the steps finite in flat directions.
_LEAST_CURVATURE = 1e-3


class Solutions(NamedTuple):
    """`Solutions` holds the start, and then the rule that was found for each of `SHARES`.

    Attributes:
        rules, scores: the rules and their scores.
        multipliers: each inequality's multiplier in the step from each rule.
        slopes: the slope of each inequality at each rule, in margins.
    """

    rules: Float[Array, "steps coordinates"]
    scores: Score
    multipliers: Float[Array, "steps inequalities"]
    slopes: Float[Array, "steps inequalities coordinates"]


class _Local(NamedTuple):
    """`_Local` holds sums over the rows that describe one rule and those near it.

    Attributes:
        changes: what the rule's decisions add to the first class's joined `Sums`.
        slopes: its slopes, with a softmax in place of the decisions.
        curvature: that of the total cost, by Gauss and Newton's approximation.
    """

    changes: Float[Array, " sums"]
    slopes: Float[Array, "sums coordinates"]
    curvature: Float[Array, "coordinates coordinates"]


def solve(rules: Rules, start: Rule) -> Solutions:
    """Step from `start` towards each of `SHARES` in turn, with one pass over the rows for each."""
    count = rules.count
    temperature = _BANDWIDTH * rules.spread * count**-0.2
    stake = stakes(jnp.asarray(rules.classifier.costs, start.dtype)).mean()
    longest = _LONGEST_STEP * rules.spread * len(rules.centre) ** 0.5

    def take_step(rule: Rule, share: Array) -> tuple[Rule, Solutions]:
        local = rules.chunks.sum_rows(partial(_local, rules, rule, temperature))
        score = rules.score_from(local.changes)
        slopes = Sums.split(local.slopes * rules.scales / temperature)
        curvature = local.curvature * jnp.outer(rules.scales, rules.scales) / temperature
        estimate_slopes = _estimate_slopes(rules.scorer.spec, score, slopes)
        unit, excess, excess_slopes = excess_in_margins(score, estimate_slopes, share)
        # The cost is divided by the stake, so that its unit does not matter.
        cost_slope = _DAMPING * slopes.expected_cost / (count * stake)
        step = _minimise(cost_slope, curvature / (count * stake), excess, excess_slopes)
        multipliers = _PENALTY * stake * jnp.maximum(excess + excess_slopes @ step, 0) / unit
        step *= longest / jnp.maximum(jnp.linalg.norm(step), longest)
        return rule + step, Solutions(rule, score, multipliers, excess_slopes)

    # The last step is taken only to score the rule that it starts from.
    _, solutions = lax.scan(take_step, start, jnp.asarray([*SHARES, 1], start.dtype))
    return solutions


def _local(rules: Rules, rule: Rule, temperature: Array, chunk: Chunk) -> _Local:
    """Return the terms of one chunk, with a last axis that has yet to be summed.

    If a decision's chance is q_k, and its contrast has the slope u_k, the slope of that chance is
    q_k (u_k - sum_j q_j u_j) / temperature. The division is left to the caller, and so are the
    rule's scales.
    """
    contrasts = rules.contrasts(rule, chunk)
    chances = later_probabilities(contrasts / temperature)
    slopes = rules.slopes(rule, chunk)
    mean_slopes = jnp.sum(chances * slopes, axis=1, keepdims=True)
    chance_slopes = chances * (slopes - mean_slopes)
    return _Local(
        changes=inner_products(chunk.changes, decided(contrasts)[None])[:, 0],
        slopes=inner_products(chunk.changes, chance_slopes),
        curvature=inner_products(chunk.stiffness * slopes, chance_slopes),
    )


def _estimate_slopes(spec: RowSpec, score: Score, slopes: Sums) -> Array:
    """Return the slope of each inequality's estimate in each of the rule's coordinates."""
    mean = jnp.nan_to_num(score.measured.mean)
    count = jnp.maximum(score.measured.count, 1)
    mean_slopes = (slopes.values - mean[:, None] * slopes.counts) / count[:, None]
    return slopes_in_means(spec, mean) @ mean_slopes


def _minimise(cost_slope: Array, curvature: Array, excess: Array, excess_slopes: Array) -> Rule:
    """Return the step that minimises the piecewise quadratic in this module's docstring."""
    identity = jnp.eye(len(cost_slope), dtype=cost_slope.dtype)
    curvature += _LEAST_CURVATURE * curvature.diagonal().mean() * identity
    root = _PENALTY**0.5
    return minimise_with_penalties(cost_slope, curvature, root * excess, root * excess_slopes)
