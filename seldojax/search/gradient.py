"""This module takes the steps of the gradient search, which is an augmented Lagrangian on optax.

The search has a fixed number of rounds. Each asks for a share s of the margin, and so for

    c(x) = estimate(x) + s * margin <= 0.

A round first scores its point on all the rows, and updates each multiplier m by what the previous
round asked for: m <- max(0, m + rho c). It then takes minibatch steps against the slope

    grad cost(x) + sum over the inequalities of max(0, m + rho c(x)) * grad estimate(x).

So the multipliers follow the constraints' true values, and the steps need only slopes. A 0/1 value
can therefore be steered with a smooth stand-in (Cotter et al., JMLR 20, 2019).

The share grows from round to round, so the rounds' points lead from the cheapest model to a safe
one. The method builds its ladder from them.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seldojax.compiling.pinning import Pinned, unpinned
from seldojax.data.arrays import FloatScalar, IntScalar
from seldojax.data.loops import repeat
from seldojax.search.protocol import Score

if TYPE_CHECKING:
    import optax

# This makes an optax optimiser from a learning rate.
MakeOptimizer: TypeAlias = Callable[[float], "optax.GradientTransformation"]
# This gives a point's cost and estimates from one minibatch, as `Minibatches.estimate` does.
MinibatchEstimate: TypeAlias = Callable[[Array, Array, Score, Array], tuple[Array, Array]]

# No measurement is recorded for the constants of this module. Each is a judgement, and its comment
# says what it is for.

# The rounds come in four phases. More rounds would give more points, each for a pass over the rows.
_FREE_ROUNDS = 12  # These ignore the constraints.
_BOLD_ROUNDS = 12  # These meet the constraints with no margin.
_TIGHTENING_ROUNDS = 19  # These ask for a growing share of the margin.
_SAFE_ROUNDS = 5  # These keep the whole margin, with ever smaller steps.
ROUNDS = _FREE_ROUNDS + _BOLD_ROUNDS + _TIGHTENING_ROUNDS + _SAFE_ROUNDS

# A rate is a share of the learning rate. The bold phase starts at this one.
_FIRST_BOLD_RATE = 0.3
# While tightening, the rate is this over the root of the rows, within the limits that follow. Fewer
# rows make wider margins, so that the point has further to go.
_STEADY_RATE = 3.0
_STEADY_RATE_LIMITS = (0.01, 0.2)
# The safe phase divides the rate by this, so that the last points carry little minibatch noise.
_FINAL_SLOWDOWN = 10
# Where the constraints cost much, there is far to go and little to lose from noise. So the rate is
# raised to this for each standard deviation of the loss that they cost, up to the limit after it.
_RAISED_RATE = 0.4
_MOST_RAISED_RATE = 0.5
# Each round that is undone divides all later rates by this.
_SLOWDOWN_AFTER_FAILURE = 4
# The steps shrink with the loss's spread, but to no less than this share.
_LEAST_SHRINKAGE = 1e-4

# A margin is roughly this many standard errors. That turns it into the spread of one row's value.
_MARGIN_IN_ERRORS = 6
# The penalty's stiffness is this times the root of the rows, up to the limit after it. A stiffer
# penalty meets the constraints in fewer rounds, but makes the steps oscillate.
_STIFFNESS = 0.3
_MOST_STIFFNESS = 60
# One update raises a multiplier by at most half its size plus this many of its units. A far-off
# constraint could otherwise raise it beyond what the later rounds can undo.
_MOST_INCREASE = 2.0

# A loss whose spread is below this share of the cost counts as equal in all rows.
_NEGLIGIBLE_SPREAD = 1e-4
# Slopes are clipped to this, so that Adam's squares of them are finite in float32.
_STEEPEST_SLOPE = 1e15
# Adam's memory is shorter than by default, because the multipliers keep changing the slopes.
_ADAM_SETTINGS = {"b1": 0.7, "b2": 0.98, "eps": 1e-12}


class GradientSettings(Protocol):
    """`GradientSettings` says how to step. `lagrangian.Lagrangian` has this form."""

    @property
    def learning_rate(self) -> ArrayLike | None:
        """Return the largest step. It must have been filled in before `descend` is called."""

    @property
    def optimizer(self) -> MakeOptimizer | Pinned[MakeOptimizer] | None:
        """Return the user's optimiser, or None for Adam."""

    def steps_in_a_round(self, rows: IntScalar) -> IntScalar:
        """Return the number of minibatch steps between two evaluations of all the rows."""


class Descent(NamedTuple):
    """A `Descent` records the search's start, and the point at which each round ended.

    Attributes:
        points: those points, including any that were undone.
        scores: their scores on all the rows.
        multipliers: the multipliers after each of those scores.
        steps: the number of steps that were taken before each point.
    """

    points: Float[Array, "rounds dims"]
    scores: Score
    multipliers: Float[Array, "rounds inequalities"]
    steps: Int[Array, " rounds"]


class _RoundPlan(NamedTuple):
    """A `_RoundPlan` says how much of the margin a round asks for, and how far it may step.

    Attributes:
        number: the round's position, from 0.
        share: the share of the margin that it asks for. Below 0, it ignores the constraints.
        previous_share: the share that the round before it asked for.
        first_rate, last_rate: the rates of its first and last steps.
        raising: how far costly constraints may raise those rates, from 0 for not at all to 1.
    """

    number: Int[Array, ""]
    share: Float[Array, ""]
    previous_share: Float[Array, ""]
    first_rate: Float[Array, ""]
    last_rate: Float[Array, ""]
    raising: Float[Array, ""]


class _CostScales(NamedTuple):
    """`_CostScales` holds the sizes that the cost is divided by, so that its unit does not matter.

    Attributes:
        first_size: the cost's magnitude at the start.
        widest_spread: the largest standard deviation that the rows' losses have had.
        free_cost, free_spread: the cost and the spread that were reached without constraints.
    """

    first_size: Float[Array, ""]
    widest_spread: Float[Array, ""]
    free_cost: Float[Array, ""]
    free_spread: Float[Array, ""]


class _DescentState(NamedTuple):
    """A `_DescentState` is what one round hands to the next.

    Attributes:
        point: where the round's steps ended.
        optimizer_state: optax's state there.
        multipliers: a multiplier for each inequality.
        anchor, anchor_score: where the steps began. The search returns there if `point` gives NaN.
        rate_factor: 1 at first, and less after each such return.
        scales: the sizes that the cost has had.
    """

    point: Float[Array, " dims"]
    optimizer_state: "optax.OptState"
    multipliers: Float[Array, " inequalities"]
    anchor: Float[Array, " dims"]
    anchor_score: Score
    rate_factor: Float[Array, ""]
    scales: _CostScales


def descend(
    evaluate: Callable[[Array], Score],
    estimate_of: MinibatchEstimate,
    start: Float[Array, " dims"],
    rows: IntScalar,
    most_rows: int,
    settings: GradientSettings,
) -> Descent:
    """Minimise the cost, then meet the constraints, and then gain the whole margin.

    Args:
        evaluate: scores a point on all the rows.
        estimate_of: gives the cost and the estimates of one minibatch.
        start: the first point.
        rows: the number of rows from which the minibatches are taken.
        most_rows: a limit on that number, which is known when the program is compiled.
        settings: the learning rate, the optimiser and the number of steps.
    """
    import optax  # It is slow to import, and not every program searches.

    dtype = start.dtype
    make_optimizer: MakeOptimizer = partial(optax.adam, **_ADAM_SETTINGS)
    if settings.optimizer is not None:
        make_optimizer = unpinned(settings.optimizer)
    # The optimiser's own rate is 1, since each update is multiplied by the round's rate.
    optimizer = make_optimizer(1.0)
    root_of_rows = jnp.sqrt(jnp.asarray(rows, dtype))
    steps_per_round = jnp.asarray(settings.steps_in_a_round(rows), jnp.int32)
    most_steps = int(settings.steps_in_a_round(most_rows))

    def run_round(state: _DescentState, plan: _RoundPlan) -> tuple[_DescentState, Descent]:
        score = evaluate(state.point)
        accepted = _is_acceptable(score, state.anchor_score, plan)
        anchor, anchor_score = jax.tree.map(
            partial(jnp.where, accepted), (state.point, score), (state.anchor, state.anchor_score)
        )
        slowed = state.rate_factor / _SLOWDOWN_AFTER_FAILURE
        rate_factor = jnp.where(accepted, state.rate_factor, slowed)
        spread, scales = _update_scales(state.scales, anchor_score, plan)
        updated = partial(_updated_multipliers, anchor_score, spread, root_of_rows)
        multipliers = updated(state.multipliers, anchor_score.estimate, plan.previous_share)

        shrinkage = _shrinkage(anchor_score, scales)
        full_rate = rate_factor * shrinkage * jnp.asarray(settings.learning_rate, dtype)
        first_rate, last_rate = _rates(plan, anchor_score, scales) * full_rate
        steps_before = plan.number * steps_per_round

        def lagrangian(point: Array, step: Array) -> Array:
            cost, estimate = estimate_of(point, anchor, anchor_score, step)
            weights = lax.stop_gradient(updated(multipliers, estimate, plan.share))
            penalty = jnp.sum(jnp.where(weights > 0, weights * estimate, 0))
            return (cost + penalty) / (scales.first_size * shrinkage)

        def take_step(
            index: Array, carried: tuple[Array, optax.OptState]
        ) -> tuple[Array, optax.OptState]:
            point, optimizer_state = carried
            slope = _finite_slope(jax.grad(lagrangian)(point, steps_before + index))
            with jax.numpy_dtype_promotion("standard"):
                update, optimizer_state = optimizer.update(slope, optimizer_state, point)
            progress = index.astype(dtype) / steps_per_round.astype(dtype)
            rate = first_rate + progress * (last_rate - first_rate)
            return point + rate * update, optimizer_state

        steps = jnp.where(plan.number < ROUNDS, steps_per_round, 0)
        point, optimizer_state = repeat(
            steps, take_step, (anchor, state.optimizer_state), most=most_steps
        )
        next_state = _DescentState(
            point, optimizer_state, multipliers, anchor, anchor_score, rate_factor, scales
        )
        return next_state, Descent(state.point, score, multipliers, steps_before)

    # The first round replaces these zeros, which only give the loop its shapes.
    zero_score = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, start))
    zero = jnp.zeros((), dtype)
    first_state = _DescentState(
        point=start,
        optimizer_state=optimizer.init(start),
        multipliers=jnp.zeros_like(zero_score.estimate),
        anchor=start,
        anchor_score=zero_score,
        rate_factor=jnp.ones((), dtype),
        scales=_CostScales(zero, zero, zero, zero),
    )
    _, descent = lax.scan(run_round, first_state, _schedule(root_of_rows))
    return descent


def _schedule(root_of_rows: Float[Array, ""]) -> _RoundPlan:
    """Return the plans of all the rounds, stacked, and of one more that only scores the end."""
    dtype = root_of_rows.dtype
    # The first entry is the `previous_share` of the first round.
    shares = np.concatenate(
        [
            np.full(1 + _FREE_ROUNDS, -1),
            np.zeros(_BOLD_ROUNDS),
            np.linspace(0, 1, _TIGHTENING_ROUNDS + 1)[1:],
            np.ones(_SAFE_ROUNDS + 1),
        ]
    )
    raising = np.concatenate(
        [
            np.zeros(_FREE_ROUNDS),
            np.ones(_BOLD_ROUNDS + _TIGHTENING_ROUNDS),
            0.5 ** np.arange(1, _SAFE_ROUNDS + 2),
        ]
    )

    def geometric(first: FloatScalar, last: FloatScalar, rounds: int) -> Array:
        return first * (last / first) ** jnp.linspace(0, 1, rounds + 1, dtype=dtype)

    # Each phase has the rate at the start of each of its rounds, and at the end of the last.
    steady = jnp.clip(_STEADY_RATE / root_of_rows, *_STEADY_RATE_LIMITS)
    phases = [
        jnp.asarray(np.cos(np.linspace(0, np.pi / 2, _FREE_ROUNDS + 1)) ** 3, dtype),
        geometric(_FIRST_BOLD_RATE, steady, _BOLD_ROUNDS),
        geometric(steady, steady, _TIGHTENING_ROUNDS),
        geometric(steady, steady / _FINAL_SLOWDOWN, _SAFE_ROUNDS),
        jnp.zeros(2, dtype),
    ]
    return _RoundPlan(
        number=jnp.arange(ROUNDS + 1, dtype=jnp.int32),
        share=jnp.asarray(shares[1:], dtype),
        previous_share=jnp.asarray(shares[:-1], dtype),
        first_rate=jnp.concatenate([rates[:-1] for rates in phases]),
        last_rate=jnp.concatenate([rates[1:] for rates in phases]),
        raising=jnp.asarray(raising, dtype),
    )


def _is_acceptable(score: Score, before: Score, plan: _RoundPlan) -> Bool[Array, ""]:
    """Return False if the last round made the cost, or an estimate that it heeded, not finite.

    An estimate may be undefined from the start, as precision is before any positive decision. That
    is no reason to undo a round.
    """
    became_undefined = jnp.isfinite(before.estimate) & ~jnp.isfinite(score.estimate)
    lost_estimate = (became_undefined & (plan.previous_share >= 0)).any()
    return (plan.number == 0) | (jnp.isfinite(score.cost) & ~lost_estimate)


def _update_scales(
    scales: _CostScales, score: Score, plan: _RoundPlan
) -> tuple[Float[Array, ""], _CostScales]:
    """Return the cost's present spread, and the scales after this score.

    The spread is the standard deviation of the rows' losses. If those are all alike, the cost's
    first size takes its place.
    """
    sd = score.loss.sd
    size = _positive_or(abs(score.cost) + sd, 1)
    first_size = jnp.where(plan.number == 0, size, scales.first_size)
    spread = jnp.where(sd > _NEGLIGIBLE_SPREAD * abs(score.cost), sd, first_size)
    was_free = plan.previous_share < 0
    return spread, _CostScales(
        first_size=first_size,
        widest_spread=jnp.maximum(scales.widest_spread, jnp.nan_to_num(sd, posinf=0)),
        free_cost=jnp.where(was_free, score.cost, scales.free_cost),
        free_spread=jnp.where(was_free, spread, scales.free_spread),
    )


def _shrinkage(score: Score, scales: _CostScales) -> Float[Array, ""]:
    """Return the factor by which the slopes, and so the steps, shrink as a fit nears perfection.

    It is the root of the loss's spread relative to its widest. For a squared error, that is the
    factor by which the residuals have shrunk.
    """
    ratio = _positive_or(jnp.sqrt(score.loss.sd / scales.widest_spread), 1)
    return jnp.maximum(ratio, _LEAST_SHRINKAGE)


def _rates(plan: _RoundPlan, score: Score, scales: _CostScales) -> Float[Array, " 2"]:
    """Return a round's first and last rates, raised if the constraints have cost much so far."""
    price = (score.cost - scales.free_cost) / scales.free_spread
    raised = plan.raising * jnp.clip(_RAISED_RATE * price, 0, _MOST_RAISED_RATE)
    return jnp.fmax(jnp.stack([plan.first_rate, plan.last_rate]), raised)


def _updated_multipliers(
    score: Score,
    cost_spread: Float[Array, ""],
    root_of_rows: Float[Array, ""],
    multipliers: Float[Array, " inequalities"],
    estimate: Float[Array, " inequalities"],
    share: Float[Array, ""],
) -> Float[Array, " inequalities"]:
    """Return max(0, m + rho (estimate + share * margin)) for each multiplier m.

    Here rho = stiffness * cost_spread / row_spread^2, where `row_spread` is roughly the standard
    deviation of one row's value in the inequality. So the units of the cost and of the constraints
    do not matter. The margins are those of `score`. A negative share gives multipliers of 0.
    """
    margin = _positive_or(score.margin, _positive_or(abs(score.estimate), 1))
    row_spread = margin * root_of_rows / _MARGIN_IN_ERRORS
    unit = cost_spread / row_spread
    stiffness = jnp.minimum(_STIFFNESS * root_of_rows, _MOST_STIFFNESS)
    increase = stiffness * (estimate + share * margin) / row_spread * unit
    increase = jnp.minimum(increase, _MOST_INCREASE * unit + multipliers / 2)
    updated = jnp.nan_to_num(jnp.maximum(multipliers + increase, 0), posinf=0)
    return jnp.where(share < 0, 0, updated)


def _finite_slope(slope: Array) -> Array:
    """Return the slope with 0 for NaN and infinity, and with its huge entries clipped."""
    return jnp.clip(jnp.nan_to_num(slope, posinf=0, neginf=0), -_STEEPEST_SLOPE, _STEEPEST_SLOPE)


def _positive_or(value: Array, otherwise: ArrayLike) -> Array:
    """Return the value where it is finite and positive, and `otherwise` elsewhere."""
    return jnp.where(jnp.isfinite(value) & (value > 0), value, otherwise)
