"""This module has the search that a linear regression of a table uses by default.

Its cost is quadratic in theta. If every measure is linear in theta too, as a mean error is, the
cheapest point that keeps a share of the margin solves a quadratic programme. One pass over the rows
gives its coefficients, and one Newton step the optimum with no constraint.

Only the margins have to be found by iterating, since they depend on the spread of the measures. So
each round scores the points, and solves the programmes again with their own margins.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from seldojax.algorithm.predicted_bounds import excess_in_margins, slopes_in_means
from seldojax.algorithm.scoring import RowScorer
from seldojax.compiling.programs import compiled
from seldojax.data.arrays import is_traced, namespace, to_host
from seldojax.data.loops import in_batches
from seldojax.data.rows import Data, take_rows
from seldojax.numerics.moments import read_chunk
from seldojax.numerics.quadratic import minimise_with_penalties
from seldojax.safety.spec import RowSpec
from seldojax.search.lagrangian import Lagrangian
from seldojax.search.protocol import Proposal, Score, Search, Workload
from seldojax.tracing.functions import read_together

# There is a point for each of these shares of the margin. Each aims a little higher, so that it
# still keeps its share if the last round changes its margin.
_SHARES = np.array([-np.inf, -1, 0, 1 / 6, 1 / 3, 1 / 2, 2 / 3, 1]) + 0.005
# The first round scores the optimum, and each later one follows a step. The margins hardly depend
# on the point, so few are needed.
_ROUNDS = 4
# A step goes all but about one part in this many of the way to an inequality. The method of
# multipliers makes up for the rest in the next round. Float32 could not solve a stiffer one.
_STIFFNESS = 300.0
# This share of the curvature's mean diagonal is added to it, for directions that no row has.
_JITTER = 1e-6

Points = Float[Array, "shares dims"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NewtonSearch(Search[RowScorer, Array]):
    """A `NewtonSearch` solves a problem whose cost is quadratic and whose measures are linear.

    Attributes:
        otherwise: the search for any other problem, and for a method without joint tests.
    """

    otherwise: Lagrangian

    def adapted_to(self, given: Search) -> Search:
        """Return the search to run if a user names one."""
        return self.otherwise.adapted_to(given)

    def passes_for(self, dims: int) -> float:
        """Count the passes of the other search, which makes more."""
        return self.otherwise.passes_for(dims)

    def working_numbers(self, workload: Workload) -> int:
        """Count what the other search holds, or else the cost's curvature on a chunk of rows."""
        curvature = 4 * workload.dims * (workload.dims + workload.chunk_rows)
        return max(self.otherwise.working_numbers(workload), curvature)

    def has_stages(self, score: RowScorer) -> bool:
        """Return True unless the other search is needed, or a path must be traced with this one."""
        return _is_quadratic_programme(score.spec) and not score.has_bias_path

    def candidates(self, key: PRNGKeyArray, score: RowScorer, start: Array) -> Proposal[Array]:
        """Return the point for each share of the margin. The search needs no random numbers."""
        if not _is_quadratic_programme(score.spec):
            return self.otherwise.candidates(key, score, start)
        xp = namespace(score, start)
        model = to_host(_expand(score, start))
        spec = score.spec.without_functions()

        def scores_of(points: Points) -> Score:
            return in_batches(_score_points, score, points, len(_SHARES))

        def next_round(state: _Round, _: None = None) -> tuple[_Round, tuple[Points, Score, Array]]:
            points = model.optimum + state.moves @ model.axes
            scores = scores_of(points)
            next_state, multipliers = to_host(_step(spec, model, state, scores))
            return next_state, (points, scores, multipliers)

        state = _Round(
            moves=xp.zeros((len(_SHARES), len(model.axes)), start.dtype),
            shifts=xp.zeros((len(_SHARES), len(spec.offsets)), start.dtype),
        )
        if is_traced(score, start):
            _, rounds = lax.scan(next_round, state, length=_ROUNDS)
            points, scores, multipliers = take_rows(rounds, -1)
        else:
            for _ in range(_ROUNDS):
                state, (points, scores, multipliers) = next_round(state)
        return Proposal(
            points,
            scores,
            evaluations=_ROUNDS * len(_SHARES),
            score=scores_of,
            steps=xp.arange(1, len(_SHARES) + 1, dtype=np.int32),
            multipliers=multipliers,
            optimum=model.optimum,
        )


def _is_quadratic_programme(spec: RowSpec) -> bool:
    """Return whether the cost is proved quadratic in theta, and every inequality linear."""
    objective = spec.objective
    assert objective is not None
    return (
        spec.separable
        and objective.degree <= 2
        and objective.where is None
        and all(term.values.degree <= 1 for term in spec.terms.forms)
        and all(check.joint for check in spec.checks.forms)
    )


class _Model(NamedTuple):
    """A `_Model` describes the cost and the measures near the optimum.

    Attributes:
        optimum: the point with the least cost.
        axes: the cheapest directions in which to change the measures. A move u from the optimum
            along them costs |u|^2 / 2.
        slopes: the slope of each measure's mean along each of them.
    """

    optimum: Float[Array, " dims"]
    axes: Float[Array, "axes dims"]
    slopes: Float[Array, "measures axes"]


class _Round(NamedTuple):
    """A `_Round` is what one round hands to the next, for each share.

    Attributes:
        moves: how far the point lies from the optimum along each axis.
        shifts: by how many margins each inequality's penalty begins inside its limit. It is
            the inequality's multiplier, divided by the penalty's stiffness.
    """

    moves: Float[Array, "shares axes"]
    shifts: Float[Array, "shares inequalities"]


@compiled
def _expand(score: RowScorer, start: Float[Array, " dims"]) -> _Model:
    """Find the optimum and the axes, from one pass over the rows."""
    spec = score.spec
    objective = spec.objective
    assert objective is not None

    def sums(batch: Data, mask: Array) -> tuple[Array, Array, Array, Array]:
        # The masked rows may be safety rows, which could reach a gradient even under a mask.
        own_batch = take_rows(batch, jnp.where(mask, jnp.arange(len(mask)), mask.argmax()))

        def loss(point: Array) -> Array:
            return -jnp.where(mask, objective(spec.layout(point), own_batch), 0).sum()

        def totals(point: Array) -> tuple[Array, Array]:
            read = partial(read_together, spec.values, spec.layout(point))
            values, selected = read_chunk(read, own_batch, mask)
            selected = jnp.broadcast_to(selected, values.shape)
            return jnp.where(selected, values, 0).sum(axis=1), selected.sum(axis=1, dtype="int32")

        slope, along = jax.linearize(jax.grad(loss), start)
        curvature = jax.vmap(along)(jnp.eye(start.size, dtype=start.dtype))
        return slope, curvature, *jax.jacrev(totals, has_aux=True)(start)

    slope, curvature, measure_slopes, counts = score.rows.sum(sums)
    rows = jnp.asarray(score.rows.count, start.dtype)
    l2 = jnp.zeros_like(start) if spec.l2 is None else spec.l2.astype(start.dtype)
    ridge = l2 + _JITTER * curvature.diagonal().mean()
    factor = jnp.linalg.cholesky((curvature + jnp.diag(ridge)) / rows)
    optimum = start - cho_solve((factor, True), (slope + l2 * start) / rows)

    mean_slopes = measure_slopes / jnp.maximum(counts, 1).astype(start.dtype)[:, None]
    basis, slopes = jnp.linalg.qr(solve_triangular(factor, mean_slopes.T, lower=True))
    return _Model(optimum, solve_triangular(factor.T, basis).T, slopes.T)


@compiled
def _score_points(score: RowScorer, points: Points) -> Score:
    """Score several points in one pass over the rows."""
    return jax.vmap(score)(points)


@compiled
def _step(spec: RowSpec, model: _Model, state: _Round, scores: Score) -> tuple[_Round, Array]:
    """Solve each share's programme, and return the next round with the Lagrange multipliers."""

    def solve(share: Array, before: _Round, score: Score) -> tuple[_Round, Array]:
        mean = jnp.nan_to_num(score.measured.mean)
        estimate_slopes = slopes_in_means(spec, mean) @ model.slopes
        unit, excess, slopes = excess_in_margins(score, estimate_slopes, share)
        # The same stiffness for all makes a point that cannot meet them miss them by equal shares.
        steepest = jnp.linalg.norm(slopes, axis=1).max()
        root = _STIFFNESS**0.5 / jnp.where(steepest > 0, steepest, 1)
        excess += before.shifts
        identity = jnp.eye(len(before.moves), dtype=excess.dtype)
        step = minimise_with_penalties(before.moves, identity, root * excess, root * slopes)
        shifts = jnp.maximum(excess + slopes @ step, 0)
        return _Round(before.moves + step, shifts), root**2 * shifts / unit

    return jax.vmap(solve)(jnp.asarray(_SHARES, model.optimum.dtype), state, scores)
