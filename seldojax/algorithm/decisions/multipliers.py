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

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from seldojax.algorithm.decisions.classifier import later_probabilities, stakes
from seldojax.algorithm.decisions.rules import Chunk, Rule, Rules, Sums, decided
from seldojax.algorithm.predicted_bounds import estimates
from seldojax.data.arrays import pick
from seldojax.numerics.products import inner_products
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
# These shares of the mean curvature and of the penalty's keep the steps finite in flat directions.
_LEAST_CURVATURE = 1e-3
_JITTER = 1e-6
# Each quadratic programme takes this many Newton steps, each of the best of these lengths.
_NEWTON_STEPS = 6
_STEP_LENGTHS = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.5, 1])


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
        unit, excess, excess_slopes = _excess(rules.scorer.spec, score, slopes, share)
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


def _excess(spec: RowSpec, score: Score, slopes: Sums, share: Array) -> tuple[Array, Array, Array]:
    """Return each inequality's margin, its excess over a share of that, and the excess's slopes.

    The last two are in margins. An inequality that is undefined at this rule is left out.
    """
    mean = jnp.nan_to_num(score.measured.mean)
    count = jnp.maximum(score.measured.count, 1)
    mean_slopes = (slopes.values - mean[:, None] * slopes.counts) / count[:, None]
    estimate_slopes = _slopes_in_means(spec, mean) @ mean_slopes

    has_margin = jnp.isfinite(score.margin) & (score.margin > 0)
    unit = jnp.where(has_margin, score.margin, abs(score.estimate))
    excess = score.estimate / unit + share
    excess_slopes = estimate_slopes / unit[:, None]
    is_defined = jnp.isfinite(excess) & jnp.isfinite(excess_slopes).all(axis=1)
    return (
        jnp.where(is_defined, unit, 1),
        jnp.where(is_defined, excess, 0),
        jnp.where(is_defined[:, None], excess_slopes, 0),
    )


def _slopes_in_means(spec: RowSpec, mean: Array) -> Float[Array, "inequalities measures"]:
    """Return the slope of each inequality in each measure's mean."""
    slopes = jnp.asarray(spec.weights, mean.dtype)
    if spec.divisors:
        slopes @= jnp.nan_to_num(jax.jacfwd(spec.divided)(mean), posinf=0, neginf=0)
    nonlinear = [check.inequalities.start for check in spec.checks.forms if not check.joint]
    if nonlinear:
        of_formulas = jax.jacrev(lambda at: pick(estimates(spec, at), nonlinear))(mean)
        slopes = slopes.at[np.array(nonlinear)].set(of_formulas)
    return slopes


def _minimise(cost_slope: Array, curvature: Array, excess: Array, excess_slopes: Array) -> Rule:
    """Return the step that minimises the piecewise quadratic in this module's docstring."""
    identity = jnp.eye(len(cost_slope), dtype=cost_slope.dtype)
    curvature += _LEAST_CURVATURE * curvature.diagonal().mean() * identity

    def objective(step: Rule) -> Array:
        broken = jnp.maximum(excess + excess_slopes @ step, 0)
        return cost_slope @ step + step @ curvature @ step / 2 + _PENALTY * broken @ broken / 2

    def newton_step(_: Array, step: Rule) -> Rule:
        active = jnp.where((excess + excess_slopes @ step > 0)[:, None], excess_slopes, 0)
        hessian = curvature + _PENALTY * active.T @ active
        factor = jnp.linalg.cholesky(hessian + _JITTER * hessian.trace() * identity)
        goal = -cho_solve((factor, True), cost_slope + _PENALTY * excess @ active)
        goal = jnp.where(jnp.isfinite(goal).all(), goal, step)
        tries = step + _STEP_LENGTHS.astype(step.dtype)[:, None] * (goal - step)
        return tries[jnp.nan_to_num(jax.vmap(objective)(tries), nan=jnp.inf).argmin()]

    return lax.fori_loop(0, _NEWTON_STEPS, newton_step, jnp.zeros_like(cost_slope))
