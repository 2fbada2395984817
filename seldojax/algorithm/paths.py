"""This module builds the default method's ladder from the points that a search found.

A path is a row of candidates, the safest first. A position on it is the share of the margin that a
candidate keeps, as `share_kept` defines it. There are up to three paths.

| Path | Runs | Reason |
| --- | --- | --- |
| Margin | through the cheapest points with growing margins | The search found no better ones. |
| Straight | from the cheapest point across a window | The safety rows can then find the window. |
| Bias | from the cheapest point along the output's bias | It keeps the order of the outputs. |

`path_choice.choose_ladder` chooses among them. All of this reads the candidate rows alone, so none
of it bears on the promise. "The path" in docs/search.md explains it at more length.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.bias_path import BiasLine
from seldojax.algorithm.ladder import Candidates, Ladder
from seldojax.algorithm.path_choice import choose_ladder
from seldojax.algorithm.spacing import Blend
from seldojax.data.arrays import AnyArray, namespace, to_host
from seldojax.data.rows import take_rows
from seldojax.safety.spec import RowSpec
from seldojax.search.protocol import BOLDEST_SHARE, CONCESSION, HUGE, Score, share_kept

# The margin path runs through the cheapest points that keep these shares of the margin.
_ANCHOR_SHARES = (-np.inf, -1, 0, 1 / 3, 2 / 3, 1)
# A path goes on beyond the whole margin, in case its points keep less on other rows than on these.
# It ends at this many times its length up to there. A ladder with few rungs does not go so far.
_FARTHEST = 4
_RUNGS_TO_REACH_IT = 60
# The rungs are closest at a path's middle, and twice as far apart at this share of its length from
# there. The place where the test changes its verdict varies by about that much.
_DENSE_PART = 0.25
# This many rungs of each path are scored. The scores of the others are interpolated.
_SCORED_RUNGS = 16
# Shares that differ by less than this count as equal, since XLA may round one value in two ways.
_ROUNDING = 1e-4


class _Anchors(NamedTuple):
    """`_Anchors` holds the search's points that the margin path runs through, the boldest first.

    Attributes:
        indices: their places among the search's points. One point may be listed several times.
        positions: the share of the margin that each keeps.
        unit: each inequality's typical margin, for `share_kept`.
    """

    indices: Int[AnyArray, " anchors"]
    positions: Float[AnyArray, " anchors"]
    unit: Float[Array, " inequalities"]


def ladder_along_paths(
    spec: RowSpec, found: Candidates, rungs: int, bias: BiasLine | None = None
) -> Ladder:
    """Return a ladder of this many rungs, along the best of the paths that suit the problem.

    Args:
        spec: the problem.
        found: the search's points.
        rungs: the number of rungs.
        bias: finds the bias path, or is None if the problem has no use for one.
    """
    straight = len(spec.offsets) > 1
    # A path is held as each rung's share of each leg, where a leg joins two neighbouring corners.
    # That takes far less memory than the rungs themselves if theta is large.
    anchors, weights = _search_paths(to_host(found.scores), rungs=rungs, straight=straight)
    corners = take_rows(found.points, anchors.indices)
    xp = namespace(corners, weights)
    legs = corners[1:] - corners[:-1]
    if bias is not None:
        direction = bias.direction(found, corners[0], corners[-1])
        steps = bias.steps(
            lambda steps: found.score(corners[0] + steps[:, None] * direction),
            _places(rungs),
            anchors.unit,
        )
        weights = jnp.pad(weights, ((0, 1), (0, 0), (0, 1))).at[-1, :, -1].set(steps)
        legs = jnp.vstack([legs, direction])

    def points_at(weights: AnyArray) -> AnyArray:
        return corners[0] + xp.asarray(weights, corners.dtype) @ legs

    scored_weights = weights[:, _scored(rungs)]
    scores = found.score(points_at(scored_weights.reshape(-1, len(legs))))
    if bias is not None:
        safest_scores = take_rows(found.scores, anchors.indices[-1])
        distrusted = bias.distrusts_search(found, corners[0], corners[-1], safest_scores)
        scores = _only_last_path_if(scores, len(weights), distrusted)
    ladder = _choose(spec.without_functions(), weights, to_host(scores))
    return ladder._replace(rungs=points_at(ladder.rungs), anchors=anchors.indices[::-1])


def _places(rungs: int) -> Float[np.ndarray, " rungs"]:
    """Return each rung's place on a path, the safest first.

    The boldest rung's place is 0, and the rung with the whole margin has the place 1. The
    rungs are closest halfway between those, where the test is likeliest to change its verdict.
    """
    farthest = 1 + min(rungs - 1, _RUNGS_TO_REACH_IT) / _RUNGS_TO_REACH_IT * (_FARTHEST - 1)
    safest, boldest = np.arctan((np.array([farthest, 0]) - 0.5) / _DENSE_PART)
    places = 0.5 + _DENSE_PART * np.tan(np.linspace(safest, boldest, rungs))
    places[abs(places - 1).argmin()] = 1
    return places.round(9)


def _scored(rungs: int) -> Int[np.ndarray, " scored"]:
    """Return the numbers of the rungs that are scored."""
    return np.unique(np.linspace(0, rungs - 1, _SCORED_RUNGS).round().astype(int))


@np.errstate(all="ignore")
def _search_paths(
    scores: Score, *, rungs: int, straight: bool
) -> tuple[_Anchors, Float[Array, "paths rungs legs"]]:
    """Return the anchors, and the margin path and perhaps the straight one as shares of legs."""
    xp = namespace(scores)
    anchors = _choose_anchors(scores)
    at = xp.asarray(anchors.positions)
    places = _places(rungs).astype(at.dtype)
    boldest = xp.minimum(BOLDEST_SHARE, at[-1])
    paths = [_along_legs(at, xp.maximum(boldest, at[0]), places)]
    if straight:
        # This path extends the first leg both ways. It may start behind the cheapest point, where
        # the limit on the other side is safer.
        end_of_first_leg = xp.where(at > at[0], at, xp.inf).min()
        paths.append(_along_legs(xp.minimum(at, end_of_first_leg), boldest, places))
    return anchors, xp.stack(paths)


def _choose_anchors(scores: Score) -> _Anchors:
    """Find the cheapest point for each share. If none keeps a whole margin, the shares shrink."""
    xp = namespace(scores)
    usable = scores.usable
    unit = xp.where(usable[:, None] & (scores.margin < HUGE), scores.margin, 0).max(axis=0)
    unit = xp.where(unit > 0, unit, 1)
    kept = share_kept(scores.estimate, scores.margin, unit)
    kept = xp.where(usable & (kept > -HUGE), xp.minimum(kept, HUGE), -HUGE)
    most = xp.minimum(kept.max(), 1)
    most = xp.where(most > 0, xp.maximum(most - CONCESSION, 0), most)
    shares = np.array(_ANCHOR_SHARES, kept.dtype)
    wanted = xp.minimum(xp.where(shares > 0, shares * most, shares), most)
    within = usable & (kept >= (wanted - _ROUNDING * (1 + abs(wanted)))[:, None])
    indices = xp.argmin(xp.where(within, scores.cost, xp.inf), axis=1)
    return _Anchors(indices, kept[indices], unit)


def _along_legs(
    at: Float[Array, " anchors"], boldest: Float[Array, ""], places: Float[np.ndarray, " rungs"]
) -> Float[Array, "rungs legs"]:
    """Return each rung's share of each leg, on a path through anchors with the positions `at`.

    The place 0 has the position `boldest`, and the place 1 has the whole margin. Outside the
    anchors, the path continues along the line from the first anchor to the last.
    """
    xp = namespace(at)
    position = (boldest + (xp.maximum(boldest, 1) - boldest) * places)[:, None]
    lengths = xp.diff(at)
    done = xp.clip((position - at[:-1]) / lengths, 0, 1)
    outside = (position - xp.clip(position, at[0], at[-1])) / (at[-1] - at[0])
    return xp.where(lengths > 0, done + outside, 0)


def _only_last_path_if(scores: Score, paths: int, wanted: Bool[Array, ""]) -> Score:
    """Rule out the other paths if that is wanted, and a rung of the last is predicted to pass."""
    count = len(scores.cost)
    is_on_last = np.arange(count) >= count - count // paths
    passes = scores.usable & (scores.estimate + scores.width <= 0).all(axis=1)
    is_ruled_out = wanted & (passes & is_on_last).any() & ~is_on_last
    return scores._replace(cost=jnp.where(is_ruled_out, jnp.nan, scores.cost))


def _choose(spec: RowSpec, weights: Float[Array, "paths rungs legs"], scored: Score) -> Ladder:
    """Return the best path as a ladder, given the scores of each path's scored rungs in turn."""
    paths, rungs = weights.shape[:2]
    places = _places(rungs)
    knots = np.arange(len(scored.cost)).reshape(paths, -1)
    among_knots = np.interp(-places, -places[_scored(rungs)], np.arange(knots.shape[1]))
    blend = Blend.along(knots, among_knots[None].astype(scored.cost.dtype))
    return choose_ladder(spec, weights, blend.of(scored))
