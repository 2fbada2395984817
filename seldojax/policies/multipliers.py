"""This module is the search of `improve`, which follows the advantages under Lagrange multipliers.

Take the returns to be as the models of `advantages` predict. The best policy within some
Kullback-Leibler divergence of the logging policy mu, and within linear limits, is

    pi(a) ~ mu(a) exp(k A(a) + the sum over the limits of lambda H(a)).

Here A is the objective's advantage, and H is how much the action helps to keep a limit. A small k
is near the logging policy, and a large one is greedy. The multipliers lambda >= 0 minimise a convex
function, the dual. The search proposes a policy for each of several k and margins.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.optimize import minimize

from seldojax.data.arrays import to_host
from seldojax.numerics.softmax import softmax
from seldojax.policies.advantages import OBJECTIVE, Advantages, CandidateSteps, Target, spread
from seldojax.policies.scoring import EpisodeScorer, shrunk_to_model
from seldojax.policies.spec import PolicySpec
from seldojax.policies.threads import one_blas_thread
from seldojax.safety.control_variates import NEW
from seldojax.safety.episode_constraints import linear_pieces
from seldojax.search.protocol import Proposal, Score, Search

# The numbers below are judgements, tried on the tuning seeds of benchmarks/policy_regret.py.
# These are the values of k, for advantages with a standard deviation of 1.
_GREEDINESS = np.append(np.geomspace(0.04, 4, 12), [8, 16, 64])
# Where a limit binds, every second k gets a policy that keeps each of these shares of the margin.
_SHARES = (1.1, 0.7, 0.45, 0.2)
# The models only approximate the returns, so the multipliers are corrected by a policy's score.
_CORRECTIONS = 2
# A multiplier is at most this many times k + 1, so that float32 can still hold the scores.
_LARGEST_MULTIPLIER = 10
# The dual is taken over at most this many steps, and this many steps times actions.
_MOST_STEPS = 4096
_MOST_CELLS = 2**16
# Each rung costs a pass over the safety episodes.
_MOST_RUNGS = 24
# The slopes of a formula that is not linear are taken over this share of a standard error.
_FINITE_DIFFERENCE = 0.1

Point = Float[np.ndarray, " models"]
ByLimit = Float[np.ndarray, " limits"]
# Each row has the weights on the models that make one limit's H.
Helps = Float[np.ndarray, "limits models"]


class _Sample(NamedTuple):
    """A `_Sample` holds the models' values at some of the candidate steps.

    Attributes:
        values: the value of each action at each step, by each model.
        logged: the probabilities that the policy reweights, or None for equal ones.
        weights: what each step counts for in the mean of an episode's discounted sum.
    """

    values: Float[np.ndarray, "models actions steps"]
    logged: Float[np.ndarray, "actions steps"] | None
    weights: Float[np.ndarray, " steps"]

    def totals(self, point: Point) -> Point:
        """Return an episode's mean discounted sum of each model's values, under a policy."""
        policy = softmax(np.tensordot(point, self.values, 1), self.logged)
        return np.tensordot(self.values, policy * self.weights, 2)

    def within(self, start: Point, helps: Helps, needed: ByLimit, largest: float) -> Point:
        """Return the policy nearest to `start` whose `helps @ totals` are at least `needed`.

        If there is none, the result comes as near as multipliers of at most `largest` allow.
        """
        scores = np.tensordot(start, self.values, 1)
        if self.logged is not None:
            with np.errstate(divide="ignore"):
                scores = scores + np.log(self.logged)
        by_limit = np.tensordot(helps, self.values, 1)

        def dual(multipliers: ByLimit) -> tuple[float, ByLimit]:
            logits = scores + np.tensordot(multipliers, by_limit, 1)
            top = logits.max(axis=0)
            odds = np.exp(logits - top)
            total = odds.sum(axis=0)
            value = self.weights @ (top + np.log(total)) - multipliers @ needed
            return value, np.tensordot(by_limit, odds * (self.weights / total), 2) - needed

        bounds = [(0, largest)] * len(needed)
        found = minimize(dual, np.zeros(len(needed)), jac=True, method="L-BFGS-B", bounds=bounds)
        return start + found.x @ helps


class _Candidate(NamedTuple):
    """A `_Candidate` is a policy, with the score of its twin that has the out-of-fold values."""

    point: Point
    score: Score


@dataclass(frozen=True, eq=False)
class Multipliers(Search):
    """`Multipliers` proposes policies from near the logging one to greedy ones.

    Attributes:
        advantages: the models.
        out_of_fold, final: their two kinds of values, at the same steps.
        logging: the logging policy's probabilities at those steps, or a model of them.
        shares: the share of the candidate episodes that each group has.
    """

    advantages: Advantages
    out_of_fold: _Sample
    final: _Sample
    logging: Float[np.ndarray, "steps actions"]
    shares: Float[np.ndarray, " groups"]
    on_host = True

    @classmethod
    def of(cls, advantages: Advantages, candidates: CandidateSteps) -> Self:
        """Return the search for models that were fitted to these steps."""
        steps = candidates.steps
        count = min(len(steps.action), _MOST_STEPS, _MOST_CELLS // candidates.actions)
        picked = np.random.default_rng(0).choice(len(steps.action), count, replace=False)
        discounts = np.exp(candidates.time * candidates.rewards.log_gamma)
        weights = discounts[picked] * len(discounts) / (count * len(candidates.length))
        logged = steps.logged_by_action
        logged = None if logged is None else np.asarray(logged)[:, picked]
        x = steps.features[picked].astype(float)
        out_of_fold = np.stack([model.out_of_fold[picked].T for model in advantages.models])
        final = np.stack([model.final(x).T for model in advantages.models])
        return cls(
            advantages,
            _Sample(out_of_fold, logged, weights),
            _Sample(final, logged, weights),
            advantages.logging_policy(steps)[picked],
            candidates.member.mean(axis=0),
        )

    def candidates(self, key: PRNGKeyArray, score: EpisodeScorer, start: Point) -> Proposal:
        """Return the policies that ignore the limits, and those that keep several margins."""
        spec = score.spec
        on_device = score.for_search_on_host()

        @cache
        def score_at(*point: float) -> Score:
            return to_host(on_device(jax.device_put(np.array(point, start.dtype))))

        best_action = self._following(self.advantages.single_action, _GREEDINESS[-1])
        found = [_Candidate(best_action, score_at(*best_action))]
        with one_blas_thread():
            for model in self.advantages.objectives:
                for position, greediness in enumerate(_GREEDINESS):
                    free = self._following(model, greediness)
                    found.append(_Candidate(free, score_at(*free)))
                    for share in () if position % 2 else _SHARES:
                        found.append(self._keeping(share, free, greediness, spec, score_at))

        distinct = {candidate.point.tobytes(): candidate for candidate in found}.values()
        points, scores = jax.tree.map(lambda *fields: np.stack(fields), *distinct)
        if spec.rewards.one_step:
            # The models predict such policies' returns without the noise of importance weights.
            totals = np.array([self.final.totals(point) for point in points])
            scores = scores._replace(cost=-totals[:, OBJECTIVE].astype(scores.cost.dtype))
            if spec.exact:
                nearest = self._following(OBJECTIVE, _GREEDINESS[0])
                changes = (totals - self.final.totals(nearest)) @ self._models_of_measures(spec).T
                scores = shrunk_to_model(spec, scores, score_at(*nearest), changes)
        evaluations = score_at.cache_info().currsize
        return Proposal(points.astype(start.dtype), scores, evaluations, most_rungs=_MOST_RUNGS)

    def greediest(self) -> Point:
        """Return the greedy policy of the last of the objective's models. It ignores the limits."""
        return self._following(self.advantages.objectives[-1], _GREEDINESS[-1])

    def _following(self, model: int, greediness: float) -> Point:
        """Return the policy that follows one model with this k, and ignores the limits."""
        point = np.zeros(len(self.advantages.models))
        point[model] = greediness / spread(self.final.values[model].T, self.logging)
        if self.advantages.imitation is not None:
            point[self.advantages.imitation] = 1
        return point

    def _keeping(
        self,
        share: float,
        free: Point,
        greediness: float,
        spec: PolicySpec,
        score_at: Callable[..., Score],
    ) -> _Candidate:
        """Return the policy nearest to `free` that keeps this share of every limit's margin.

        A greedy policy's decisions turn on small differences in its values. So the final values and
        the out-of-fold ones each get their own multipliers, which meet the same limits.
        """
        largest = _LARGEST_MULTIPLIER * (greediness + 1)
        twin = free
        limits = None
        for _ in range(_CORRECTIONS):
            helps, shortfalls = self._limits(spec, score_at(*twin), share)
            if not len(helps) or (limits is None and shortfalls.max() <= 0):
                break
            limits = (helps, helps @ self.out_of_fold.totals(twin) + shortfalls)
            twin = self.out_of_fold.within(free, *limits, largest)
        point = free if limits is None else self.final.within(free, *limits, largest)
        return _Candidate(point, score_at(*twin))

    def _limits(self, spec: PolicySpec, score: Score, share: float) -> tuple[Helps, ByLimit]:
        """Return each limit's H, and by how much a policy falls short of the limit and its margin.

        Both are scaled to give H a standard deviation of 1. A limit that only asks for more of the
        objective is left out, as is one that no action helps.
        """
        of_measures = self._models_of_measures(spec)
        margins = score.margin[np.asarray(spec.owners).argmax(axis=1)]
        helps = []
        shortfalls = []
        for constraint, slopes, value in _linearised(spec, score):
            weights = -slopes @ of_measures
            if weights[OBJECTIVE] > 0 and np.count_nonzero(weights) == 1:
                continue
            deviation = spread(np.tensordot(weights, self.final.values, 1).T, self.logging)
            shortfall = value + share * margins[constraint]
            if np.isfinite(deviation) and np.isfinite(shortfall):
                helps.append(weights / deviation)
                shortfalls.append(shortfall / deviation)
        return np.array(helps), np.array(shortfalls)

    def _models_of_measures(self, spec: PolicySpec) -> Float[np.ndarray, "measures models"]:
        """Return how each measure changes with the totals. Only the new policy's change at all."""
        slopes = np.zeros((len(spec.measures), len(self.advantages.models)))
        for row, (measure, group) in enumerate(
            zip(spec.measures, spec.group_of_measure, strict=True)
        ):
            if spec.policy_of(measure) == NEW and self.shares[group] > 0:
                model = self.advantages.targets.index(Target(group, measure.column))
                slopes[row, model] = 1 / self.shares[group]
        return slopes


def _linearised(spec: PolicySpec, score: Score) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yield each limit's constraint, its slopes in the measures, and its value at the estimates.

    A limit is a linear piece of a constraint, or else the tangent to the whole of it.
    """
    means = score.measured.mean.astype(float)
    one_hot = np.eye(len(means))
    for constraint, check in enumerate(spec.checks):
        slots = list(check.slots)
        pieces = linear_pieces(check)
        if pieces is not None:
            for terms, weights, offset in zip(
                pieces.terms, pieces.numerators, pieces.offsets, strict=True
            ):
                slopes = np.asarray(weights) @ one_hot[slots][terms]
                yield constraint, slopes, float(slopes @ means + offset)
            continue
        value = float(check.formula.value(means[slots]))
        steps = _FINITE_DIFFERENCE * score.noise[slots] + np.finfo(np.float32).eps
        changed = [float(check.formula.value(means[slots] + step)) for step in np.diag(steps)]
        yield constraint, (np.array(changed) - value) / steps @ one_hot[slots], value
