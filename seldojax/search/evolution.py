"""This module runs the generations of CMA-ES (Hansen, arXiv:1604.00772), with evosax's updates.

Points are ranked by their violation of the constraints, and then by their cost.

evosax puts a floor under its covariance's eigenvalues, and in float32 its state turns NaN as it
converges. So each generation gives it a standard normal distribution to update. What it learns, a
mean m, a step size s and a covariance R'R, is then folded into a mean and axes that are kept here:

    points = mean + z @ axes,  with z standard normal
    mean  <- mean + m @ axes
    axes  <- s R @ axes

That is the same algorithm, but it can learn a problem however badly that is conditioned.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seldojax.data.arrays import FloatScalar, IntScalar
from seldojax.data.loops import repeat_while

if TYPE_CHECKING:
    from evosax.algorithms import CMA_ES
    from evosax.algorithms.distribution_based.cma_es import Params, State

# A run may stop once it has had the first number of generations, of which the last few in a row
# were calm, which means that their points scored alike. Both numbers are judgements. Smaller ones
# would save time, but could take a flat start or a chance agreement for convergence.
_LEAST_GENERATIONS = 20
_CALM_GENERATIONS = 4
# Restarts double the first step, and return to the original after this many runs.
_STEP_SIZES = 4
# Up to this many dimensions, a call to a library's solver costs more than the arithmetic in it.
_MOST_UNROLLED = 4
# Values that differ by this many machine epsilons, relative to their size, count as equal.
_ROUNDING_EPSILONS = 4


class EvolutionSettings(Protocol):
    """`EvolutionSettings` says how large a search is. `cma.CMAES` has this form."""

    @property
    def restarts(self) -> int:
        """Return the number of runs after the first."""

    def population_for(self, dims: int) -> int:
        """Return the number of points in a generation."""

    def generations_for(self, dims: int) -> int:
        """Return the most generations in a run."""


class Fitness(NamedTuple):
    """A `Fitness` holds the two numbers by which a point is ranked. Lower is better.

    Attributes:
        violation: how far the point is from meeting the constraints, or 0 if it meets them.
        cost: what decides between points with equal violations.
    """

    violation: FloatScalar
    cost: FloatScalar


class BestPoint(NamedTuple):
    """A `BestPoint` is the best point scored so far.

    Attributes:
        point: the point.
        violation, cost: its `Fitness`. Both are infinite if no point has had finite values.
    """

    point: Float[Array, " dims"]
    violation: Float[Array, ""]
    cost: Float[Array, ""]


class _RunState(NamedTuple):
    """A `_RunState` is what a run carries from one generation to the next.

    Attributes:
        mean, axes: the distribution from which the next points are drawn.
        step_path, covariance_path: Hansen's evolution paths p_sigma and p_c, in units of the axes.
        generation: the number of generations that are done.
        calm_generations: how many of the latest generations in a row were within the tolerance.
        best: the best point of this run and of those before it.
        cheapest: this run's point of least cost, whatever its violation.
    """

    mean: Float[Array, " dims"]
    axes: Float[Array, "dims dims"]
    step_path: Float[Array, " dims"]
    covariance_path: Float[Array, " dims"]
    generation: Int[Array, ""]
    calm_generations: Int[Array, ""]
    best: BestPoint
    cheapest: BestPoint


def evolve(
    key: PRNGKeyArray,
    fitness_of: Callable[[Float[Array, " dims"]], Fitness],
    start: Float[Array, " dims"],
    axes: Float[Array, "dims dims"],
    settings: EvolutionSettings,
    tolerance: Fitness,
    *,
    leaves_plateaus: bool = False,
) -> tuple[BestPoint, Int[Array, ""]]:
    """Run CMA-ES with any restarts, and return the best point and the number of points scored.

    Args:
        key: drives the sampling.
        fitness_of: scores one point.
        start: the first mean of every run.
        axes: a first step in each row.
        settings: the size of the search.
        tolerance: a generation is calm if its violations and costs differ by no more than this.
        leaves_plateaus: whether a run's first generations seek the edge of a plateau, on which all
            points score alike, as thresholds that flag every row do. The steps double until some
            point scores otherwise. Ties then go to the points nearest to the cheapest one so far.
    """
    dims = start.size
    dtype = start.dtype
    population = settings.population_for(dims)
    strategy = _strategy(dims, population, jax.enable_x64.value)
    with jax.numpy_dtype_promotion("standard"):
        params = strategy.default_params
        standard_normal = strategy.init(key, jnp.zeros(dims), params)
    # With `jit`, one trace serves both to find the dtypes and in the loop.
    fitness_of = jax.jit(fitness_of)
    fitness_shapes = jax.eval_shape(fitness_of, start)

    def next_generation(run_key: PRNGKeyArray, run: _RunState) -> _RunState:
        step_key = jax.random.fold_in(run_key, run.generation)
        z = _draw(step_key, population, dims, is_first=run.generation == 0)
        points = run.mean + z.astype(dtype) @ run.axes
        violation, cost = _score_population(fitness_of, points)
        is_early = run.generation < _LEAST_GENERATIONS
        cheapest = run.cheapest
        distance = None
        if leaves_plateaus:
            cheapest = _better(
                cheapest, BestPoint(points[cost.argmin()], cheapest.violation, cost.min())
            )
            distance = jnp.sum((points - cheapest.point) ** 2, axis=1)
            distance = jnp.where(is_early & (cheapest.cost < cost), distance, 0)
        ranks = _ranks(violation, cost, distance)
        learnt = standard_normal.replace(
            p_std=run.step_path, p_c=run.covariance_path, generation_counter=run.generation
        )
        with jax.numpy_dtype_promotion("standard"):
            learnt, _ = strategy.tell(step_key, z, ranks.astype(z.dtype), learnt, params)
        root, covariance_path = _factor(learnt.C, learnt.p_c)
        leader = jnp.argmin(ranks)
        is_calm = _all_close(violation, tolerance.violation) & _all_close(cost, tolerance.cost)
        mean = run.mean + learnt.mean.astype(dtype) @ run.axes
        next_axes = (learnt.std * root).astype(dtype) @ run.axes
        if leaves_plateaus:
            is_flat = (
                is_early
                & jnp.isfinite(cheapest.cost)
                & (cost == cheapest.cost).all()
                & (violation == violation[0]).all()
            )
            mean = jnp.where(is_flat, run.mean, mean)
            next_axes = jnp.where(is_flat, 2 * run.axes, next_axes)
        return _RunState(
            mean=mean,
            axes=next_axes,
            step_path=learnt.p_std,
            covariance_path=covariance_path,
            generation=run.generation + 1,
            calm_generations=jnp.where(is_calm, run.calm_generations + 1, 0),
            best=_better(run.best, BestPoint(points[leader], violation[leader], cost[leader])),
            cheapest=cheapest,
        )

    def unfinished(run: _RunState) -> Bool[Array, ""]:
        stayed_calm = run.calm_generations >= _CALM_GENERATIONS
        converged = stayed_calm & (run.generation >= _LEAST_GENERATIONS)
        return ~converged & (run.generation < settings.generations_for(dims))

    def run_once(index: IntScalar, so_far: tuple[BestPoint, Array]) -> tuple[BestPoint, Array]:
        best, evaluations = so_far
        run = _RunState(
            mean=start,
            axes=axes * jnp.exp2(jnp.asarray(index % _STEP_SIZES, dtype)),
            step_path=standard_normal.p_std,
            covariance_path=standard_normal.p_c,
            generation=jnp.int32(0),
            calm_generations=jnp.int32(0),
            best=best,
            cheapest=unscored,
        )
        run_key = jax.random.fold_in(key, index) if settings.restarts else key
        run = repeat_while(
            unfinished, partial(next_generation, run_key), run, between_checks=_LEAST_GENERATIONS
        )
        return run.best, evaluations + run.generation * population

    unscored = BestPoint(
        point=start,
        violation=jnp.full((), jnp.inf, fitness_shapes.violation.dtype),
        cost=jnp.full((), jnp.inf, fitness_shapes.cost.dtype),
    )
    if not settings.restarts:
        return run_once(0, (unscored, jnp.int32(0)))
    return lax.fori_loop(0, settings.restarts + 1, run_once, (unscored, jnp.int32(0)))


@cache
def _strategy(dims: int, population: int, x64: bool) -> "CMA_ES":
    """Return evosax's strategy for this shape and precision.

    It is cached because evosax compiles anew for each instance, and never frees one.
    """
    from evosax.algorithms import CMA_ES  # It is slow to import, and not every program searches.

    with jax.ensure_compile_time_eval(), jax.numpy_dtype_promotion("standard"):
        template = np.zeros(dims, np.float64 if x64 else np.float32)
        return CMA_ES(population, template, fitness_shaping_fn=_weights_of_ranks)


def _weights_of_ranks(points: Array, ranks: Array, state: "State", params: "Params") -> Array:
    """Return each point's weight in evosax's update. The points are ranked already."""
    return params.weights[ranks.astype(jnp.int32)]


def _draw(
    key: PRNGKeyArray, population: int, dims: int, is_first: Bool[Array, ""]
) -> Float[Array, "population dims"]:
    """Return standard normal steps, as evosax would after decomposing an identity matrix.

    CMA-ES never scores its mean. So that the start is scored, a run's very first step is zero.
    """
    z = jax.random.normal(key, (population, dims))
    return jnp.where(is_first & (jnp.arange(population) == 0)[:, None], 0, z)


def _score_population(
    fitness_of: Callable[[Array], Fitness], points: Float[Array, "population dims"]
) -> tuple[Float[Array, " population"], Float[Array, " population"]]:
    """Return the violations and the costs. Both are infinite for a point with NaN or infinity."""
    violation, cost = jax.vmap(fitness_of)(points)
    usable = jnp.isfinite(violation) & jnp.isfinite(cost) & jnp.isfinite(points).all(axis=1)
    return jnp.where(usable, violation, jnp.inf), jnp.where(usable, cost, jnp.inf)


def _precedes(violation: Array, cost: Array, other_violation: Array, other_cost: Array) -> Array:
    """Return whether a point ranks strictly before another."""
    return (violation < other_violation) | ((violation == other_violation) & (cost < other_cost))


def _ranks(
    violation: Array, cost: Array, distance: Array | None = None
) -> Int[Array, " population"]:
    """Return each point's rank from 0. Ties go to the lesser distance, then to the earlier point.

    The ranks must be distinct, since ties would shrink evosax's weights and collapse its step size.
    """
    # Entry (i, j) of each matrix compares point j with point i.
    ahead = _precedes(violation[None], cost[None], violation[:, None], cost[:, None])
    earlier = jnp.tri(len(cost), k=-1, dtype=bool)
    if distance is not None:
        earlier = (distance[None] < distance[:, None]) | (
            earlier & ~(distance[None] > distance[:, None])
        )
    return jnp.sum(ahead | (~ahead.T & earlier), axis=1, dtype=jnp.int32)


def _better(best: BestPoint, rival: BestPoint) -> BestPoint:
    """Return the rival if it is strictly better, and otherwise the best so far."""
    wins = _precedes(rival.violation, rival.cost, best.violation, best.cost)
    return jax.tree.map(partial(jnp.where, wins), rival, best)


def _all_close(values: Array, tolerance: FloatScalar) -> Bool[Array, ""]:
    """Return whether the values are finite, and within the tolerance of the first one."""
    first = values[0]
    rounding = _ROUNDING_EPSILONS * jnp.finfo(values.dtype).eps * jnp.abs(first)
    return jnp.all(jnp.abs(values - first) <= tolerance + rounding) & jnp.isfinite(first)


def _factor(covariance: Array, path: Array) -> tuple[Array, Array]:
    """Return the upper Cholesky factor R of the covariance, and the solution x of R'x = path.

    That x is the same path in units of the new axes.
    """
    dims = len(path)
    if dims > _MOST_UNROLLED:
        lower = lax.linalg.cholesky(covariance)
        return lower.T, jax.scipy.linalg.solve_triangular(lower, path, lower=True)
    # Elimination on the matrix [covariance | path] gives the rows of [R | x] one by one.
    remainder = jnp.column_stack([covariance, path])
    rows = []
    for pivot in range(dims):
        row = remainder[pivot] * lax.rsqrt(remainder[pivot, pivot])
        remainder -= jnp.outer(row[:dims], row)
        rows.append(row)
    solved = jnp.stack(rows)
    return solved[:, :dims], solved[:, dims]
