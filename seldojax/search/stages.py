"""This module runs CMA-ES several times, for points that keep different shares of the margin.

A ladder needs safe points and bold ones. Each stage is one search for the cheapest point that keeps
a given share, as `protocol.share_kept` defines it.

| Stage | Seeks the cheapest point that keeps | Runs |
| --- | --- | --- |
| Safest | the whole margin | always |
| Conceded | nearly the largest share found | if that share is between 0 and 1 |
| Boundary | no margin, but meets the constraints | after the conceded stage |
| Boldest | `BOLDEST_SHARE`, which is beyond the limits | always |
| Unconstrained | any share | if the ladder may move its bias |

The conceded stage is needed because a search that cannot reach its share spends all its effort on
the share, and none on the cost.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seldojax.numerics.moments import Moments
from seldojax.search.evolution import EvolutionSettings, Fitness, evolve
from seldojax.search.protocol import BOLDEST_SHARE, CONCESSION, HUGE, Score, share_kept

# These are the stages in their order. Each is also a row of the result.
_SAFEST = 0
_CONCEDED = 1
_BOUNDARY = 2
_BOLDEST = 3
_UNCONSTRAINED = 4
_STAGES = 5

# A run has converged once its points differ by far less than the sampling error, since smaller
# gains would not carry over to other rows. The four tolerances are judgements.
_COST_TOLERANCE = 0.02  # This is in standard errors of the mean loss.
_RELATIVE_COST_TOLERANCE = 1e-5  # This is a share of the loss, in case all rows have the same.
_VIOLATION_TOLERANCE = 0.01  # This is a share of the smallest margin, when there is no ladder.
_SHARE_TOLERANCE = 0.004  # This is a share of the margin, in the stages for a ladder.

# A stage that starts near its goal has first steps of this length. It is a judgement.
_NEARBY_STEP = 0.25


class _StagesSoFar(NamedTuple):
    """`_StagesSoFar` is the state of the loop over stages.

    Attributes:
        stage: the stage to run next.
        wanted_share: the share of the margin that it seeks.
        points: each stage's point. A stage that has not run has the point of the last that did.
        evaluations: the number of points that have been scored.
    """

    stage: Int[Array, ""]
    wanted_share: Float[Array, ""]
    points: Float[Array, "stages dims"]
    evaluations: Int[Array, ""]


def count_stages(*, ladder: bool) -> int:
    """Return the number of points that `run_stages` gives."""
    return _STAGES if ladder else 1


def safest_useful_point(points: Float[Array, "stages dims"]) -> Float[Array, " dims"]:
    """Return the conceded stage's point, which is the safest stage's if nothing was conceded."""
    return points[min(_CONCEDED, len(points) - 1)]


def run_stages(
    key: PRNGKeyArray,
    score: Callable[[Array], Score],
    origin: Float[Array, " dims"],
    at_origin: Score,
    settings: EvolutionSettings,
    *,
    ladder: bool,
    unconstrained: bool,
) -> tuple[Float[Array, "stages dims"], Int[Array, ""]]:
    """Return a point for each stage, and the number of points that were scored.

    Args:
        key: drives the search.
        score: scores a point, in coordinates in which a step of 1 suits every direction.
        origin, at_origin: the point at which the first stage starts, and its score.
        settings: the size of each run.
        ladder: whether the method tests several candidates. If not, only the safest is sought.
        unconstrained: whether a ladder also needs the cheapest point of all.
    """
    axes = jnp.eye(origin.size, dtype=origin.dtype)
    cost_tolerance = _cost_tolerance(at_origin.loss)
    unit = _typical_margin(at_origin)

    if not ladder:

        def with_whole_margin(point: Array) -> Fitness:
            scored = score(point)
            return Fitness(jnp.where(scored.usable, scored.violation, jnp.nan), scored.cost)

        tolerance = Fitness(_VIOLATION_TOLERANCE * unit.min(), cost_tolerance)
        best, evaluations = evolve(key, with_whole_margin, origin, axes, settings, tolerance)
        return best.point[None], evaluations

    def with_share(wanted_share: Array, point: Array) -> Fitness:
        scored = score(point)
        missing = jnp.maximum(wanted_share - share_kept(scored.estimate, scored.margin, unit), 0)
        return Fitness(jnp.where(scored.usable, missing, jnp.nan), scored.cost)

    def run_stage(state: _StagesSoFar) -> _StagesSoFar:
        is_far = (state.stage == _SAFEST) | (state.stage == _UNCONSTRAINED)
        step = jnp.where(is_far, 1, _NEARBY_STEP)
        best, evaluations = evolve(
            key,
            partial(with_share, state.wanted_share),
            state.points[_BOUNDARY],  # This is the latest point of the stages up to the boundary.
            axes * step.astype(origin.dtype),
            settings,
            Fitness(_SHARE_TOLERANCE, cost_tolerance),
            leaves_plateaus=True,
        )
        points = jnp.where(jnp.arange(_STAGES)[:, None] >= state.stage, best.point, state.points)
        stage, wanted_share = _next_stage(state.stage, missing=best.violation)
        return _StagesSoFar(stage, wanted_share, points, state.evaluations + evaluations)

    def unfinished(state: _StagesSoFar) -> Bool[Array, ""]:
        return state.stage < (_STAGES if unconstrained else _UNCONSTRAINED)

    first = _StagesSoFar(
        stage=jnp.int32(_SAFEST),
        wanted_share=jnp.ones((), unit.dtype),
        points=jnp.tile(origin, (_STAGES, 1)),
        evaluations=jnp.int32(0),
    )
    last = lax.while_loop(unfinished, run_stage, first)
    return last.points, last.evaluations


def _next_stage(stage: Array, missing: Array) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Return the next stage and its share, after one that fell short of its own by `missing`."""
    concede = (stage == _SAFEST) & (missing > 0) & (missing < 1)
    stage = jnp.where((stage == _SAFEST) & ~concede, _BOLDEST, stage + 1)
    share = jnp.where(concede, jnp.maximum(1 - missing - CONCESSION, 0), 0)
    share = jnp.where(stage == _BOLDEST, BOLDEST_SHARE, share)
    share = jnp.where(stage == _UNCONSTRAINED, -jnp.inf, share)
    return stage, share


def _cost_tolerance(loss: Moments) -> Float[Array, ""]:
    """Return the difference in cost that is too small to search for, or 0 if it is not finite."""
    sampling = _COST_TOLERANCE * loss.sd / jnp.sqrt(loss.count)
    return jnp.nan_to_num(sampling + _RELATIVE_COST_TOLERANCE * abs(loss.mean), posinf=0)


def _typical_margin(score: Score) -> Float[Array, " inequalities"]:
    """Return a positive unit for each inequality: its margin, or else its estimate's size, or 1."""
    has_margin = jnp.isfinite(score.margin) & (score.margin > 0)
    unit = jnp.where(has_margin, score.margin, abs(score.estimate))
    return jnp.where((unit > 0) & (unit < HUGE), unit, 1)
