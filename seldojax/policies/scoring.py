"""This module scores policies on the candidate episodes, and orders them into a ladder.

Scoring a policy predicts how its safety test will go. For the exact test it also chooses the test's
tuning. Nothing here sees a safety episode, so nothing here can break the promise.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seldojax.algorithm.ladder import Candidates, Ladder
from seldojax.compiling.programs import compiled
from seldojax.data.arrays import IntScalar, namespace
from seldojax.data.rows import take_rows
from seldojax.numerics.moments import Moments
from seldojax.numerics.student_t import rough_t_critical
from seldojax.policies.blocks import EpisodeBlock, EpisodeBlocks
from seldojax.policies.episodes import Episodes
from seldojax.policies.estimates import ReturnEstimates, RunningMoments, estimate
from seldojax.policies.importance import weigh_and_value
from seldojax.policies.spec import FlatTheta, PolicySpec
from seldojax.safety.episode_bound import Tuning, bound_at, log_growth, valid_tuning
from seldojax.safety.episode_constraints import by_inequality, measure_deltas, upper_by_intervals
from seldojax.search.protocol import Score
from seldojax.tracing.functions import STATIC

# These reserves are tried, in units of the estimand's range times the root of the number of safety
# episodes. The best reserve grows with that root and with the deviation of the episodes' values,
# which is usually a small part of the range. The grid's spacing and length are a judgement.
_RESERVES = 2.0 ** -np.arange(10)
# The test chooses among this many of them around the best. In a simulation, more gained nothing.
_RESERVES_IN_TEST = 5
# A margin that holds nothing for noise is given this much, so that it can be a divisor.
_LEAST_NOISE = 1e-30


class _PredictedTest(NamedTuple):
    """A `_PredictedTest` says how the safety test of one policy is expected to go.

    Attributes:
        estimate: the estimate of each g.
        width: the amount by which the test's bound should exceed it.
        noise: the standard error of that bound.
        tuning: the tuning for the exact test, or None for the t bound, which has none.
    """

    estimate: Float[Array, " constraints"]
    width: Float[Array, " constraints"]
    noise: Float[Array, " constraints"]
    tuning: Tuning | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EpisodeScorer:
    """An `EpisodeScorer` is the `CandidateScorer` for policies.

    Attributes:
        spec: the problem.
        episodes: the candidate episodes.
        safety_count: the number of other episodes that the test will have.
        is_sorted: whether the longest episodes come first.
        is_cautious: whether the reserves are chosen for a growth one standard error below the
            estimated one. Otherwise a few lucky heavy weights can make the test bet too little.
    """

    spec: PolicySpec
    episodes: Episodes
    safety_count: IntScalar
    is_sorted: bool = field(default=False, metadata=STATIC)
    is_cautious: bool = field(default=False, metadata=STATIC)

    @property
    def ladder(self) -> bool:
        """Return whether the method tests several candidates."""
        return self.spec.has_ladder

    def for_search_on_host(self) -> "EpisodeScorer":
        """Return the scorer that `Multipliers` calls once for each policy.

        Its episodes are sorted and put on the device here, since that can take half of a call. It
        is cautious only for a bandit. With longer episodes, caution lost a little of the return.
        """
        episodes = self.episodes
        first, length, member = take_rows(
            (episodes.first, episodes.length, episodes.member),
            np.argsort(-episodes.length, kind="stable"),
        )
        in_order = Episodes(episodes.steps, first, length, member)
        is_bandit = self.spec.rewards.one_step
        scorer = replace(self, episodes=in_order, is_sorted=True, is_cautious=is_bandit)
        return jax.device_put(scorer)

    @compiled
    def __call__(self, point: FlatTheta) -> Score:
        """Return the policy's estimated return, and how its test is expected to go."""
        spec = self.spec
        blocks = EpisodeBlocks.of(
            self.episodes, one_step=spec.rewards.one_step, is_sorted=self.is_sorted
        )
        returns = estimate(spec, point, blocks)
        measured = returns.measured
        size_ratio = self.safety_count / blocks.count
        errors = _standard_errors(measured, size_ratio)
        if spec.exact:
            test = _predict_exact_test(
                spec, point, blocks, returns, size_ratio, is_cautious=self.is_cautious
            )
        else:
            test = _predict_t_test(spec, measured, errors, size_ratio)
        loss = Moments(-returns.policy.mean, returns.policy.sd, returns.policy.count)
        return Score(
            cost=loss.mean,
            estimate=by_inequality(spec, test.estimate),
            width=by_inequality(spec, test.width),
            margin=by_inequality(spec, spec.method.margin(test.width, test.noise)),
            loss=loss,
            measured=measured,
            noise=errors,
            tuning=test.tuning,
        )

    def default_ladder(self, found: Candidates, rungs: int) -> Ladder:
        """Put the policy that is likeliest to pass first, and then each better but less likely one.

        The policy that is nearest to the logging one is not the likeliest to pass, because it can
        never be shown to beat the logging one. So the order comes from the predicted tests.
        """
        scores = found.scores
        xp = namespace(scores)
        # A policy's room is the distance of its worst predicted bound below 0, in units of noise.
        with np.errstate(all="ignore"):
            noise = xp.maximum(scores.margin - scores.width, _LEAST_NOISE)
            room = (-(scores.estimate + scores.width) / noise).min(axis=1)
        room = xp.where(scores.usable & ~xp.isnan(room), room, -xp.inf)
        likeliest_first = xp.argsort(-room, stable=True)

        # A policy is kept only if it is better than all those that are likelier to pass.
        cost = xp.where(scores.usable, scores.cost, xp.inf)[likeliest_first]
        is_kept = ~xp.tril(cost <= cost[:, None], k=-1).any(axis=1)

        # The ladder has a fixed length, so its rungs are spread evenly over the kept policies. If
        # those are fewer than the rungs, some are repeated.
        rungs = min(rungs, len(room))
        ordinals = 1 + xp.arange(rungs) * (is_kept.sum() - 1) // max(rungs - 1, 1)
        places = (xp.cumsum(is_kept) < ordinals[:, None]).sum(axis=1)
        points, chosen_scores = take_rows((found.points, scores), likeliest_first[places])
        return Ladder(points, chosen_scores)


def shrunk_to_model(
    spec: PolicySpec,
    scores: Score,
    nearest: Score,
    changes: Float[np.ndarray, "policies measures"],
) -> Score:
    """Return the scores with noisy estimates shrunk towards a reward model's, where that is worse.

    One rare reward with a heavy weight can give a greedy policy an estimate so high that it seems
    the likeliest to pass, although its bound is very wide. So the model's prediction is taken as a
    normal prior, and each estimate is replaced by its posterior mean. The prior allows for the
    largest change that the model predicts for any policy, and for one standard error, which the
    model could have missed.

    Args:
        spec: the problem.
        scores: the scores of some policies, on the host.
        nearest: the score of the policy that is nearest to the logging one.
        changes: how far each policy's measures are from that one's, according to the model.
    """
    xp = namespace(scores)
    estimated = scores.measured.mean.astype(float)
    # The noise that a policy shares with the nearest one is no part of their difference.
    shared_variance = nearest.noise.astype(float) ** 2
    variance = scores.noise.astype(float) ** 2 - shared_variance
    prior_variance = np.max(changes**2, axis=0) + shared_variance
    with np.errstate(all="ignore"):
        share_of_model = np.where(variance > 0, variance / (variance + prior_variance), 0)
        shrunk = estimated + share_of_model * (nearest.measured.mean + changes - estimated)
    g = [[check.formula.value(row[list(check.slots)]) for row in shrunk] for check in spec.checks]
    # A policy whose heavy weights met no reward has a low estimate, but also too small a width. A
    # better estimate alone would make it look safer than it is.
    worse = np.fmax(scores.estimate, by_inequality(spec, xp.asarray(g)).T)
    return scores._replace(estimate=xp.asarray(worse, scores.estimate.dtype))


def _standard_errors(moments: Moments, size_ratio: Array) -> Array:
    """Return the standard error of the safety episodes' mean about the candidate episodes'.

    For n candidate episodes and `size_ratio` times as many safety episodes, it is
    sd sqrt(1 / n + 1 / (size_ratio n)).
    """
    return moments.sd * jnp.sqrt((1 + 1 / size_ratio) / moments.count)


def _predict_t_test(
    spec: PolicySpec, measured: Moments, errors: Float[Array, " measures"], size_ratio: Array
) -> _PredictedTest:
    """Predict the t bound, by giving the candidate episodes' moments the safety episodes' count."""
    g = spec.g(measured.mean)
    safety_count = measured.count * size_ratio
    t = rough_t_critical(measure_deltas(spec.checks), safety_count - 1)
    widths = t * measured.sd / jnp.sqrt(safety_count)
    return _PredictedTest(
        estimate=g,
        width=upper_by_intervals(spec.checks, measured.mean, widths) - g,
        noise=upper_by_intervals(spec.checks, measured.mean, errors) - g,
        tuning=None,
    )


def _predict_exact_test(
    spec: PolicySpec,
    point: FlatTheta,
    blocks: EpisodeBlocks,
    returns: ReturnEstimates,
    size_ratio: Array,
    *,
    is_cautious: bool,
) -> _PredictedTest:
    """Choose the reserves with the best predicted bounds, and predict the test.

    The prediction supposes that the safety episodes have the candidate episodes' mean log-growth.
    """
    estimands = spec.estimands
    trial = _trial_tuning(spec, returns, safety_count=size_ratio * blocks.count)

    def visit(totals: RunningMoments, block: EpisodeBlock) -> RunningMoments:
        value = weigh_and_value(spec, point, blocks, block, trial).value
        return totals.add(log_growth(trial, value), block.member[spec.combinations.group])

    growth = blocks.fold(visit, RunningMoments.empty(*trial.reserve.shape)).moments
    growth = Moments(growth.mean, growth.sd, jnp.maximum(growth.count, 1))
    exponent = growth.mean + jnp.log(spec.deltas) / (size_ratio * growth.count)
    lowers = bound_at(estimands, trial, exponent)
    growth_errors = _standard_errors(growth, size_ratio)
    unlucky_lowers = bound_at(estimands, trial, exponent - growth_errors)
    errors = lowers - unlucky_lowers

    best = (unlucky_lowers if is_cautious else lowers).argmax(axis=0)
    planned_growth = growth.mean - growth_errors if is_cautious else growth.mean
    lower, error = jnp.take_along_axis(jnp.stack([lowers, errors]), best[None, None], axis=1)[:, 0]
    first = jnp.clip(best - _RESERVES_IN_TEST // 2, 0, len(_RESERVES) - _RESERVES_IN_TEST)
    near_best = first + jnp.arange(_RESERVES_IN_TEST)[:, None]

    g = spec.g(returns.measured.mean)
    upper = spec.upper_bounds(lower)
    return _PredictedTest(
        estimate=g,
        # The test takes no bound to be better than the estimate.
        width=jnp.maximum(upper - g, 0),
        noise=spec.upper_bounds(lower - error) - upper,
        tuning=trial._replace(
            reserve=jnp.take_along_axis(trial.reserve, near_best, axis=0),
            growth=jnp.take_along_axis(planned_growth, near_best, axis=0),
        ),
    )


def _trial_tuning(spec: PolicySpec, returns: ReturnEstimates, safety_count: Array) -> Tuning:
    """Return a valid tuning with a row for each reserve that is to be tried.

    A policy's slope is the estimated mean of u_t - l, its shifted reward for one step, less what a
    reward model explains. The control variate's guess is then about what it has still to earn.
    """
    estimands = spec.estimands
    of_measures = spec.combinations.of_measures
    is_of_policy = np.eye(spec.policy_count)[[*map(spec.policy_of, spec.measures)]].T
    # An empty group's estimate is NaN, and must not spoil the combinations of other groups.
    unexplained = is_of_policy @ jnp.nan_to_num(of_measures * returns.unexplained).T
    reserve = _RESERVES[:, None] * estimands.span * jnp.sqrt(safety_count)
    tuning = Tuning(
        expected=jnp.nan_to_num(of_measures * returns.measured.mean).sum(axis=1) - estimands.floor,
        slope=jnp.divide(unexplained, spec.rewards.remaining(0)) - estimands.floors,
        reserve=reserve,
        growth=jnp.zeros_like(reserve),
    )
    return valid_tuning(estimands, tuning)
