"""This module fits normal policies of several scales to the candidate episodes.

It starts from a linear fit of the logged actions, and measures actions in standard deviations of
that fit's residuals, so the action's own unit plays no part. For each signal A and each scale in
turn, Adam moves the location to maximise

    mean(rho A) - sqrt(mean(rho^2) / n) - l2 |weights|^2 / (2 n)

over the n steps, where rho is the importance ratio. The second term is about one standard error of
the first, and keeps the policy where the logs have something to say.

A policy looks too good on the steps that it was fitted to. So each is fitted again without each
fold of the episodes, and those twins give the ratios by which it is scored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seldojax.compiling.programs import compiled
from seldojax.data.arrays import AnyArray, to_host
from seldojax.data.rows import padded_count, row_bytes, take_rows
from seldojax.data.theta import Theta
from seldojax.errors import InputError
from seldojax.models import Layers, Network
from seldojax.policies.candidate_episodes import FOLDS
from seldojax.policies.continuous.distribution import TruncatedNormal, truncated_density
from seldojax.policies.continuous.signals import linear_fit

# All these constants are judgements, and none affects the promise.
# These are the candidates' scales, in units of the logged actions' residual deviation.
_SCALES = 0.72 ** np.arange(9)
# Two more candidates take these parts of the first one's move. Long episodes need such small moves.
_PARTS = (0.15, 0.4)
CANDIDATES_PER_SIGNAL = len(_PARTS) + len(_SCALES)
# A narrow policy weights few steps, so its location is fitted at a scale of at least this times
# n^(-1/5). That is the rate at which a kernel's best bandwidth shrinks.
_BANDWIDTH = 1.5
# Adam takes this many steps at each scale, each on this many random logged steps.
_ADAM_STEPS = 60
_BATCH = 512
# Adam's first step has this size, in units of the scale. A network's many weights add up their
# moves, so its steps are smaller.
_RATE = 0.15
_NETWORK_RATE = 0.04
# The square of a location's distance beyond a limit has this weight in the loss.
_OVERSHOOT_COST = 0.02
# These floors on a logged density and on the ratios' mean square keep the slopes finite.
_LEAST_DENSITY = 1e-6
_LEAST_MEAN_SQUARE = 1e-6
# This stands for a limit that is infinite, in the search's units.
_FAR = 1e6

# Two actions differ only by rounding if their gap is under this share of the largest gap.
_SAME_ACTION = 1e-6


class CandidateSteps(NamedTuple):
    """`CandidateSteps` holds the steps of the candidate episodes.

    Attributes:
        features: the encoded features.
        action, density: the logged action and its density.
        signals: what `signals.signals_of` gave.
        fold: the fold of the step's episode, from 0 to `FOLDS` - 1.
    """

    features: Float[AnyArray, "steps features"]
    action: Float[AnyArray, " steps"]
    density: Float[AnyArray, " steps"]
    signals: Float[AnyArray, "steps signals"]
    fold: Int[AnyArray, " steps"]


class Candidate(NamedTuple):
    """A `Candidate` is a policy, with a twin for each fold that was fitted without that fold."""

    policy: TruncatedNormal
    twins: list[TruncatedNormal]


class _Problem(NamedTuple):
    """A `_Problem` holds the steps and the settings, in the search's units.

    Attributes:
        steps: the steps, whose actions are measured from the linear fit. They end with padding.
        low, high: the limits on each step's action, measured in the same way.
        step_count: the number of steps before the padding.
        l2: the strength of the penalty on weights.
        rate: the size of Adam's first step, in units of the scale.
    """

    steps: CandidateSteps
    low: Float[AnyArray, " steps"]
    high: Float[AnyArray, " steps"]
    step_count: Int[AnyArray, ""]
    l2: Float[AnyArray, ""]
    rate: Float[AnyArray, ""]


def fit_candidates(
    steps: CandidateSteps, limits: tuple[float, float], network: Network, l2: float, seed: int
) -> list[Candidate]:
    """Return `CANDIDATES_PER_SIGNAL` candidates for each signal."""
    features = np.asarray(steps.features, float)
    action = np.asarray(steps.action)
    count = len(action)
    logged_mean = linear_fit(features, action[:, None])
    centre = Network.apply(logged_mean, features)[:, 0]
    unit = float(np.std(action - centre))
    if np.ptp(action) == 0 or not 0 < unit < np.inf:
        raise InputError("The candidate episodes' actions do not vary, or are too large to square")

    standardised = steps._replace(action=(action - centre) / unit, density=steps.density * unit)
    low, high = (np.clip((limit - centre) / unit, -_FAR, _FAR) for limit in limits)
    by_step = (standardised, low, high)
    # The steps are repeated up to a round number, so that logs of similar sizes share a program.
    padded = take_rows(by_step, np.arange(padded_count(count, row_bytes(by_step))) % count)
    rate = _RATE if network.is_linear else _NETWORK_RATE
    padded_steps, low, high = padded
    problem = _Problem(padded_steps, low, high, np.asarray(count), np.asarray(l2), np.asarray(rate))
    start = network.start(seed, features.shape[1], 1)
    bandwidths = np.maximum(_SCALES, min(_BANDWIDTH * count**-0.2, 1))
    arguments = jax.tree.map(_in_float32, (problem, start, bandwidths))
    fitted = to_host(_fit_all(jax.random.key(seed), *arguments))
    # If the actions lie on a grid, the logs cannot judge a policy that fits between its points.
    gaps = np.diff(np.sort(action))
    resolution = float(gaps[gaps >= _SAME_ACTION * gaps.max()].min())

    def normal(signal: int, fold: int, stage: int, part: float) -> TruncatedNormal:
        shift = jax.tree.map(lambda array: array[signal, fold, stage].astype(float), fitted)
        scale = max(unit * float(_SCALES[stage]), resolution)
        return TruncatedNormal(logged_mean, _times(shift, unit * part), scale, *limits)

    moves = [*((0, part) for part in _PARTS), *((stage, 1.0) for stage in range(len(_SCALES)))]
    return [
        Candidate(
            policy=normal(signal, FOLDS, *move),
            twins=[normal(signal, fold, *move) for fold in range(FOLDS)],
        )
        for signal in range(steps.signals.shape[1])
        for move in moves
    ]


def _in_float32(array: np.ndarray) -> np.ndarray:
    """Return an array of floats in float32, and one of whole numbers in int32."""
    return np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def _times(layers: Layers, factor: float) -> Layers:
    """Return the network whose output is that of `layers` times `factor`."""
    *hidden, last = layers
    return [*hidden, {name: factor * array for name, array in last.items()}]


@compiled
def _fit_all(
    key: PRNGKeyArray, problem: _Problem, start: Theta, bandwidths: Float[Array, " scales"]
) -> Theta:
    """Return layers whose leading axes are the signal, the fold that is left out, and the scale.

    No step is in the last of those folds, so its layers are fitted to all the steps.
    """
    keys = jax.random.split(key, (len(bandwidths), _ADAM_STEPS))

    def along_scales(signal: Array, left_out: Array) -> Theta:
        def at_scale(layers: Theta, stage: tuple[Array, PRNGKeyArray]) -> tuple[Theta, Theta]:
            layers = _fit(problem, layers, signal, left_out, *stage)
            return layers, layers

        return lax.scan(at_scale, start, (bandwidths, keys))[1]

    for_each_fold = jax.vmap(along_scales, in_axes=(None, 0))
    signals = jnp.arange(problem.steps.signals.shape[1])
    return jax.vmap(for_each_fold, in_axes=(0, None))(signals, jnp.arange(FOLDS + 1))


def _fit(
    problem: _Problem,
    layers: Theta,
    signal: Int[Array, ""],
    left_out: Int[Array, ""],
    scale: Float[Array, ""],
    keys: PRNGKeyArray,
) -> Theta:
    """Run Adam from `layers` at one scale, with a minibatch for each key."""
    import optax  # It is slow to import, and not every program searches.

    schedule = optax.cosine_decay_schedule(1.0, _ADAM_STEPS)
    adam = optax.adam(lambda done: problem.rate * scale * schedule(done))

    def loss(layers: Theta, key: PRNGKeyArray) -> Array:
        batch = jax.random.randint(key, (_BATCH,), 0, problem.step_count)
        steps, low, high = take_rows((problem.steps, problem.low, problem.high), batch)
        wanted = Network.apply(layers, steps.features)[:, 0]
        location = jnp.clip(wanted, low, high)
        new = truncated_density(
            steps.action, location, scale, (low, high), exp=jnp.exp, normal_cdf=ndtr
        )
        ratio = new / jnp.maximum(steps.density, _LEAST_DENSITY)
        is_used = steps.fold != left_out
        used = jnp.maximum(is_used.sum(), 1)
        ratio = jnp.where(is_used, ratio, 0)
        gain = (ratio * steps.signals[:, signal]).sum() / used
        error = jnp.sqrt(((ratio**2).sum() / used + _LEAST_MEAN_SQUARE) / problem.step_count)
        squares = sum((layer["weights"] ** 2).sum() for layer in layers)
        # Beyond a limit the density has no slope, so this term draws the location back to it.
        overshoot = _OVERSHOOT_COST * ((wanted - location) ** 2).mean()
        return error - gain + problem.l2 * squares / (2 * problem.step_count) + overshoot

    def step(
        state: tuple[Theta, optax.OptState], key: PRNGKeyArray
    ) -> tuple[tuple[Theta, optax.OptState], None]:
        layers, moments = state
        updates, moments = adam.update(jax.grad(loss)(layers, key), moments)
        return (optax.apply_updates(layers, updates), moments), None

    (layers, _), _ = lax.scan(step, (layers, adam.init(layers)), keys)
    return layers
