"""This module learns a classifier's score, by minimising the log loss with no constraint.

For n rows the objective is the weighted mean loss plus sum(l2 * theta^2) / (2 n).
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.decisions.classifier import Classifier, log_losses
from seldojax.compiling.pinning import unpinned
from seldojax.compiling.programs import compiled
from seldojax.data.loops import repeat, repeat_while
from seldojax.data.rows import Data, Rows
from seldojax.search.lagrangian import Lagrangian

if TYPE_CHECKING:
    import optax

Point = Float[Array, " dims"]

# L-BFGS remembers this many steps, and makes at most this many passes over the rows. On whitened
# features it needs about 15. It stops once a step is predicted to gain less than float32 can show.
_MEMORY = 8
_MOST_PASSES = 200
_LEAST_GAIN = 1e-7
# A step that does not lower the objective is tried again at this share of its length.
_BACKTRACKING = 0.25

# One row in this many is held out from a network's steps, to tell when it starts to overfit.
_ROWS_PER_HELD_OUT_ROW = 5
# The held-out loss is checked this many times, at steps whose numbers grow in equal ratios. Few
# rows are overfitted within some tens of steps, and many need thousands.
_CHECKS = 24
_FIRST_CHECK = 8
# These are the defaults of `lagrangian` for this use, and are judgements.
_LEARNING_RATE = 0.01
_LEAST_STEPS = 2000
_EPOCHS = 12


class Learnt(NamedTuple):
    """`Learnt` holds the `point` that gives the score, and the `steps` that it took to find."""

    point: Point
    steps: Int[Array, ""]


@compiled
def learn_score(classifier: Classifier, rows: Rows, start: Point, settings: Lagrangian) -> Learnt:
    """Minimise the log loss on rows that are in random order. Only a network reads `settings`."""
    start = classifier.within_signs(start)
    if classifier.is_linear:
        return _minimise_by_lbfgs(classifier, rows, start)
    return _train_by_minibatches(classifier, rows, start, settings)


def _total_loss(classifier: Classifier, point: Point, batch: Data, mask: Array) -> Float[Array, ""]:
    """Return the sum of some rows' weighted log losses."""
    examples = classifier.read(point, batch, mask)
    weights = classifier.contrasts_of(classifier.last_layer(point))
    return log_losses(examples.outputs(weights), examples).sum()


def _free_slope(classifier: Classifier, point: Point, slope: Point) -> Point:
    """Return a slope with a 0 for each parameter that may not move against it."""
    is_learnt = classifier.with_bias(classifier.for_score)[:, None]
    slope = classifier.with_last_layer(slope, classifier.last_layer(slope) * is_learnt)
    if classifier.signs is None:
        return slope
    return jnp.where((point == 0) & (slope * classifier.signs > 0), 0, slope)


class _Lbfgs(NamedTuple):
    """`_Lbfgs` is the state of the loop of L-BFGS.

    Attributes:
        point, objective: the best point so far, and its objective.
        step: what is next subtracted from it.
        gain: how much that is predicted to lower the objective.
        memory: optax's state.
        passes: the number of passes over the rows so far.
    """

    point: Point
    objective: Float[Array, ""]
    step: Point
    gain: Float[Array, ""]
    memory: "optax.OptState"
    passes: Int[Array, ""]


def _minimise_by_lbfgs(classifier: Classifier, rows: Rows, start: Point) -> Learnt:
    """Minimise a convex objective. Each pass over the rows tries one step."""
    import optax  # It is slow to import, and not every program searches.

    lbfgs = optax.scale_by_lbfgs(_MEMORY)
    count = jnp.asarray(rows.count, start.dtype)

    def try_step(state: _Lbfgs) -> _Lbfgs:
        point = classifier.within_signs(state.point - state.step)
        loss, slope = rows.sum(partial(jax.value_and_grad(_total_loss, 1), classifier, point))
        objective = (loss + jnp.sum(classifier.l2 * point**2) / 2) / count
        slope = _free_slope(classifier, point, (slope + classifier.l2 * point) / count)
        step, memory = lbfgs.update(slope, state.memory, point)
        step = jnp.where(slope == 0, 0, step).astype(point.dtype)
        # At a limit on a sign, the remembered curvature may turn the step uphill.
        step = jnp.where(step @ slope > 0, step, slope)
        taken = _Lbfgs(point, objective, step, step @ slope, memory, state.passes)
        shortened = state._replace(step=_BACKTRACKING * state.step, gain=_BACKTRACKING * state.gain)
        state = jax.tree.map(partial(jnp.where, objective < state.objective), taken, shortened)
        return state._replace(passes=state.passes + 1)

    def is_unfinished(state: _Lbfgs) -> Bool[Array, ""]:
        is_worth_trying = state.gain >= _LEAST_GAIN * state.objective
        return is_worth_trying & (state.passes < _MOST_PASSES)

    infinity = jnp.asarray(jnp.inf, start.dtype)
    with jax.enable_x64(False):  # optax would otherwise give part of its state float64.
        memory = lbfgs.init(start)
    first = _Lbfgs(start, infinity, jnp.zeros_like(start), infinity, memory, jnp.int32(0))
    last = repeat_while(is_unfinished, try_step, first, between_checks=_MEMORY)
    return Learnt(last.point, last.passes)


class _Training(NamedTuple):
    """`_Training` is the state of a network's training.

    Attributes:
        point, optimizer_state: where the steps have led.
        best, least_loss: the point with the least held-out loss so far, and that loss.
    """

    point: Point
    optimizer_state: "optax.OptState"
    best: Point
    least_loss: Float[Array, ""]


def _train_by_minibatches(
    classifier: Classifier, rows: Rows, start: Point, settings: Lagrangian
) -> Learnt:
    """Train with a falling rate, and return the point that did best on the held-out rows.

    The point that is checked is the mean of those since the last check, which has less of the
    minibatches' noise than any of them (Izmailov et al., UAI 2018).
    """
    import optax

    dtype = start.dtype
    boundary = rows.stop - rows.count // _ROWS_PER_HELD_OUT_ROW
    held_out = replace(rows, start=boundary)
    stepped = replace(rows, stop=boundary)
    make_optimizer = optax.adam if settings.optimizer is None else unpinned(settings.optimizer)
    # The optimiser's own rate is 1, since each update is multiplied by the step's rate.
    optimizer = make_optimizer(1.0)
    first_rate = _LEARNING_RATE if settings.learning_rate is None else settings.learning_rate
    default_steps = jnp.maximum(_LEAST_STEPS, _EPOCHS * stepped.count // settings.batch_rows)
    steps = jnp.asarray(settings.steps or default_steps, dtype)

    def objective(point: Point, step: Array) -> Array:
        batch, mask = stepped.minibatch(settings.batch_rows, step)
        loss = _total_loss(classifier, point, batch, mask) / mask.sum(dtype=dtype)
        return loss + jnp.sum(classifier.l2 * point**2) / jnp.asarray(2 * stepped.count, dtype)

    def take_step(step: Array, carried: tuple[_Training, Point]) -> tuple[_Training, Point]:
        state, total = carried
        slope = _free_slope(classifier, state.point, jax.grad(objective)(state.point, step))
        slope = jnp.nan_to_num(slope, posinf=0, neginf=0)
        with jax.numpy_dtype_promotion("standard"):
            update, optimizer_state = optimizer.update(slope, state.optimizer_state, state.point)
        rate = jnp.asarray(first_rate, dtype) * (1 - step.astype(dtype) / steps)
        point = classifier.within_signs(state.point + rate * update)
        return state._replace(point=point, optimizer_state=optimizer_state), total + point

    def train_and_check(state: _Training, span: Int[Array, " 2"]) -> tuple[_Training, None]:
        first, stop = span
        carried = state, jnp.zeros_like(start)
        state, total = repeat(
            stop - first, lambda step, now: take_step(first + step, now), carried, most=None
        )
        mean = total / (stop - first).astype(dtype)
        loss = held_out.sum(partial(_total_loss, classifier, mean))
        is_best = (stop > first) & (loss <= state.least_loss)
        return state._replace(
            best=jnp.where(is_best, mean, state.best),
            least_loss=jnp.where(is_best, loss, state.least_loss),
        ), None

    growth = (steps / _FIRST_CHECK) ** np.linspace(0, 1, _CHECKS, dtype=dtype)
    stops = jnp.minimum(_FIRST_CHECK * growth, steps).round().astype(jnp.int32)
    spans = jnp.stack([jnp.append(jnp.int32(0), stops[:-1]), stops], axis=1)
    first = _Training(start, optimizer.init(start), start, jnp.asarray(jnp.inf, dtype))
    last, _ = lax.scan(train_and_check, first, spans)
    return Learnt(last.best, stops[-1])
