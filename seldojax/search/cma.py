"""This module has the settings of CMA-ES, and selects candidates with them.

The search works in local coordinates, in which u stands for the point `centre + u @ axes`. The axes
and the scorer's moments are measured at the centre, and lose accuracy far from it. So the search
goes in rounds: if one ends far from its centre, the next measures everything again from there.

Only the measuring reads a user's functions. If they all collapse, the programs that search depend
on the numbers of parameters and of measures alone, and are not compiled again for another function.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from seldojax.compiling.programs import compiled
from seldojax.data.arrays import is_traced, namespace, to_host
from seldojax.data.loops import in_batches
from seldojax.data.rows import take_rows
from seldojax.data.theta import Theta, count_parameters
from seldojax.errors import InputError, positive_number, whole_number
from seldojax.search.box import BoxTransform, GivenBounds, read_bounds
from seldojax.search.preconditioner import Probe, mean_sizes, measure_axes
from seldojax.search.protocol import LocalMoments, Proposal, Score, Search, TracedScorer, Workload
from seldojax.search.stages import count_stages, run_stages, safest_useful_point
from seldojax.tracing.functions import STATIC

# Every generation factors a d x d matrix, which takes too long with more parameters than this.
MOST_DIMENSIONS = 1000

# The next three are judgements. Another round costs a whole search, and so is kept for large moves.
_MOST_ROUNDS = 6
# There is another round if some function has grown or shrunk by this factor.
_REMEASURE_RATIO = 8
# There is also one if the search has moved this many steps along an axis, since that was too short.
_FAR = 100
# Outside a program, this many points are scored at a time, which is all that a ladder needs.
_POINTS_AT_ONCE = 32


class _Neighbourhood(NamedTuple):
    """A `_Neighbourhood` holds the local coordinates of one round.

    Attributes:
        centre, axes: the coordinates u stand for `centre + u @ axes`.
        moments: what the scorer has prepared for such points.
    """

    centre: Float[Array, " dims"]
    axes: Float[Array, "dims dims"]
    moments: LocalMoments


class LocalScorer(NamedTuple):
    """A `LocalScorer` scores points in the coordinates of one round."""

    search: "CMAES"
    scorer: TracedScorer
    neighbourhood: _Neighbourhood

    @classmethod
    def of(cls, search: "CMAES", scorer: TracedScorer, neighbourhood: _Neighbourhood) -> Self:
        """Keep only what is needed, so that a collapsed problem's programs serve all problems."""
        scorer, moments = scorer.reduced_to(neighbourhood.moments)
        return cls(search, scorer, neighbourhood._replace(moments=moments))

    def theta(self, u: Array) -> Array:
        """Return the flat theta at these local coordinates."""
        return self.search.within_bounds(self.neighbourhood.centre + u @ self.neighbourhood.axes)

    def scores(self, points: Float[Array, "points dims"]) -> Score:
        """Score several points."""
        return in_batches(_score_points, self, points, _POINTS_AT_ONCE)


class _RoundsSoFar(NamedTuple):
    """`_RoundsSoFar` is the state of the loop over rounds.

    Attributes:
        number: how many rounds are done.
        settled: whether the last round ended near its centre, so that no other is needed.
        next_start: the flat theta from which another round would start.
        neighbourhood: the last round's coordinates, or None before the first round on the host.
        points: the last round's points, in those coordinates.
        evaluations: the number of points that all the rounds have scored.
    """

    number: Int[Array, ""]
    settled: Bool[Array, ""]
    next_start: Float[Array, " dims"]
    neighbourhood: _Neighbourhood | None
    points: Float[Array, "stages dims"]
    evaluations: Int[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CMAES(Search[TracedScorer, Array]):
    """A `CMAES` is the search by CMA-ES. `cma_es` makes one, and describes its fields.

    Users' pickles and experiment folders hold this class's module, name and fields.
    """

    sigma: ArrayLike | None = None
    generations: int | None = field(default=None, metadata=STATIC)
    population: int | None = field(default=None, metadata=STATIC)
    restarts: int = field(default=0, metadata=STATIC)

    @property
    def box(self) -> BoxTransform | None:
        """Return the transform that keeps the parameters in bounds, or None if they have none."""
        return None

    def population_for(self, dims: int) -> int:
        """Return the number of points in a generation.

        The default is that of Hansen (arXiv:1604.00772), 4 + floor(3 ln d), but at least 8.
        """
        return self.population or max(8, 4 + int(3 * math.log(dims)))

    def generations_for(self, dims: int) -> int:
        """Return the most generations in a run.

        The default grows with the d (d + 1) / 2 entries of the covariance that a run has to learn.
        Its factors are a judgement.
        """
        return self.generations or 40 + 10 * dims * (dims + 1)

    def passes_for(self, dims: int) -> float:
        """Count a pass over the rows for each point of a run and of its restarts."""
        return self.population_for(dims) * self.generations_for(dims) * (1 + self.restarts)

    def working_numbers(self, workload: Workload) -> int:
        """Count the numbers that scoring a whole generation at once takes."""
        return workload.numbers_for_points(self.population_for(workload.dims))

    def checked_for(self, theta: Theta) -> "CMAES":
        """Return the search, ready to run on this theta, or raise an error if it cannot."""
        dims = count_parameters(theta)
        if dims > MOST_DIMENSIONS:
            raise InputError(f"CMA-ES takes at most {MOST_DIMENSIONS:,} parameters, not {dims:,}")
        return self

    def within_bounds(self, point: Array) -> Array:
        """Return the flat theta that a point of the unbounded search stands for."""
        return point if self.box is None else self.box.forward(point)

    def first_steps(self, probe: Probe, start: Array) -> tuple[Array, Array]:
        """Return the point that stands for the theta `start`, and the axes of the first steps."""
        box = self.box
        if box is None:
            return start, self._first_axes(probe, start)
        start = box.clip(start)
        axes = self._first_axes(lambda theta: probe(box.clip(theta)), start)
        return box.inverse(start), box.shorten(axes)

    def has_stages(self, score: TracedScorer) -> bool:
        """Return True unless a transform or a path must be traced together with the search."""
        return self.box is None and not score.has_bias_path

    def candidates(self, key: PRNGKeyArray, score: TracedScorer, start: Array) -> Proposal[Array]:
        """Search in rounds, and return the last round's points in its local coordinates."""
        xp = namespace(key, score, start)

        def next_round(last: _RoundsSoFar) -> _RoundsSoFar:
            neighbourhood = to_host(_neighbourhood_of(self, score, last.next_start))
            local = LocalScorer.of(self, score, neighbourhood)
            at_origin = take_rows(local.scores(xp.zeros((1, start.size), start.dtype)), 0)
            points, evaluations = to_host(
                _search_locally(
                    key, last.number, local, at_origin, unconstrained=score.has_bias_path
                )
            )
            end = safest_useful_point(points)
            settled = to_host(_has_settled(LocalScorer(self, score, neighbourhood), end))
            return _RoundsSoFar(
                number=last.number + 1,
                settled=settled,
                next_start=local.theta(end),
                neighbourhood=neighbourhood,
                points=points,
                evaluations=evaluations + last.evaluations,
            )

        def unfinished(last: _RoundsSoFar) -> Bool[Array, ""]:
            return ~last.settled & (last.number < _MOST_ROUNDS)

        no_points = xp.zeros((count_stages(ladder=score.ladder), start.size), start.dtype)
        zero = xp.zeros((), "int32")
        rounds = _RoundsSoFar(zero, xp.asarray(False), start, None, no_points, evaluations=zero)
        if is_traced(key, score, start):
            shapes = jax.eval_shape(partial(_neighbourhood_of, self, score), jnp.asarray(start))
            rounds = rounds._replace(neighbourhood=jax.tree.map(jnp.zeros_like, shapes))
            rounds = lax.while_loop(unfinished, next_round, rounds)
        else:
            while unfinished(rounds):
                rounds = next_round(rounds)
        assert rounds.neighbourhood is not None
        local = LocalScorer.of(self, score, rounds.neighbourhood)
        return Proposal(
            rounds.points, evaluations=rounds.evaluations, score=local.scores, theta=local.theta
        )

    def _first_axes(self, probe: Probe, start: Array) -> Float[Array, "dims dims"]:
        """Return steps of `sigma` in each parameter or, without that setting, measured ones."""
        if self.sigma is None:
            return measure_axes(probe, start)
        return jnp.eye(start.size, dtype=start.dtype) * jnp.asarray(self.sigma, start.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundedCMAES(CMAES):
    """A `BoundedCMAES` is the search by CMA-ES within bounds.

    It is a class of its own because another field in `CMAES` would change the digests of users'
    experiment folders.

    Attributes:
        bounds: the bounds as the user gave them, until `checked_for` turns them into a transform.
    """

    bounds: GivenBounds | BoxTransform | None = None

    @property
    def box(self) -> BoxTransform:
        """Return the transform that `checked_for` has made."""
        assert isinstance(self.bounds, BoxTransform)
        return self.bounds

    def checked_for(self, theta: Theta) -> CMAES:
        """Check the bounds against this theta too, and turn them into a transform."""
        super().checked_for(theta)
        return replace(self, bounds=read_bounds(self.bounds, theta))


def cma_es(
    *,
    sigma: ArrayLike | None = None,
    generations: int | None = None,
    population: int | None = None,
    restarts: int = 0,
    bounds: GivenBounds | None = None,
) -> CMAES:
    """Return a search by CMA-ES (Hansen, arXiv:1604.00772). The defaults need no tuning.

    Args:
        sigma: the first step size, in theta's units. By default the problem is probed for a step
            size along every direction.
        generations: the most generations in a run. A run stops sooner once it has converged.
        population: the number of points in a generation.
        restarts: the number of further runs from the start. Their first steps are 2, 4, 8, 1, 2,
            ... times as long as the first run's.
        bounds: (lower, upper), each a number, None or a pytree like theta; or SciPy's `Bounds`.
            No point or rung outside them is evaluated.

    Returns:
        A search, for `search=`.

    >>> cma_es(restarts=3).restarts
    3
    """
    if sigma is not None and not isinstance(sigma, jax.core.Tracer):
        sigma = positive_number("sigma", sigma)
    if generations is not None:
        generations = whole_number("generations", generations, 1, 10**8)
    if population is not None:
        population = whole_number("population", population, 4, 4096)
    restarts = whole_number("restarts", restarts, 0, 10_000)
    if bounds is None:
        return CMAES(sigma, generations, population, restarts)
    # This recognises SciPy's `Bounds` without importing scipy.optimize, which is slow.
    if not isinstance(bounds, tuple | list) and hasattr(bounds, "lb"):
        bounds = (bounds.lb, bounds.ub)
    return BoundedCMAES(sigma, generations, population, restarts, bounds)


@compiled
def _neighbourhood_of(search: CMAES, scorer: TracedScorer, theta: Array) -> _Neighbourhood:
    """Measure the axes at a flat theta, and have the scorer prepare for the points near it."""
    # A box's transform is not linear, so no function is quadratic in u. A scorer that expects no
    # points collapses none.
    expected_points = 0
    if search.box is None:
        expected_points = (
            search.population_for(theta.size) * search.generations_for(theta.size) // 2
        )
    centre, axes = search.first_steps(scorer.probe(), theta)
    moments = scorer.local_moments(search.within_bounds(centre), axes, expected_points)
    return _Neighbourhood(centre, axes, moments)


@compiled
def _score_point(local: LocalScorer, u: Float[Array, " dims"]) -> Score:
    """Score one point. It is traced once, for all the programs that call it."""
    return local.scorer.locally(local.neighbourhood.moments, u, local.theta(u))


@compiled
def _score_points(local: LocalScorer, points: Float[Array, "points dims"]) -> Score:
    """Score several points."""
    return jax.vmap(partial(_score_point, local))(points)


@compiled
def _search_locally(
    key: PRNGKeyArray,
    number: Int[Array, ""],
    local: LocalScorer,
    at_origin: Score,
    *,
    unconstrained: bool,
) -> tuple[Float[Array, "stages dims"], Int[Array, ""]]:
    """Run the round with this number, as `run_stages` does."""
    return run_stages(
        jax.random.fold_in(key, number),
        partial(_score_point, local),
        jnp.zeros_like(local.neighbourhood.centre),
        at_origin,
        local.search,
        ladder=local.scorer.ladder,
        unconstrained=unconstrained,
    )


@compiled
def _has_settled(local: LocalScorer, end: Float[Array, " dims"]) -> Bool[Array, ""]:
    """Return whether a round ended so near its centre that its measurements still hold."""
    thetas = local.theta(jnp.stack([jnp.zeros_like(end), end]))
    before, after = mean_sizes(jax.vmap(local.scorer.probe())(thetas))
    changed = (after > _REMEASURE_RATIO * before) | (before > _REMEASURE_RATIO * after)
    went_far = jnp.max(jnp.abs(end)) > _FAR
    return ~changed.any() & ~went_far
