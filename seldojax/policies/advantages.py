"""This module learns each action's advantage, for each return that a problem is about.

An action's *advantage* is how much more than usual an episode goes on to earn after it. The models
see only candidate steps. A policy's scores are then a weighted sum of them, so theta has just one
number for each model, and `multipliers` searches over those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seldojax.numerics.softmax import softmax
from seldojax.policies.candidate_episodes import FOLDS
from seldojax.policies.episodes import Steps, discounted_sums, onward_discounts, times_of
from seldojax.policies.returns import Rewards
from seldojax.policies.reward_model import (
    ActionValues,
    ByStep,
    ByStepAndAction,
    CrossFitted,
    Inputs,
    Regression,
)
from seldojax.safety.episode_constraints import EVERYONE
from seldojax.tables.learners.forest import MOST_WORDS

# Only the first few returns' models have trees, which limits the time and the size of a policy.
_MOST_WITH_TREES = 6
# Long logs get fewer rounds of boosting, within these limits, so that the rounds times the steps of
# all the fits stay near the second number. Both are judgements of how long a user will wait.
_ROUNDS = (20, 300)
_WORK = 10**7
# For episodes, the policy is improved and evaluated again this many times. Each of those policies
# has scores with the second number as their standard deviation. Both numbers are judgements.
_IMPROVEMENTS = 3
_SPREAD_OF_SCORES = 2.0
# With more candidate steps than this, it is improved only once, to save time.
_MOST_STEPS_TO_REPEAT = 300_000
# Values are alike if they differ by less than this share of their size, which float32 would blur.
_ALIKE = 1e-4

# This is the position of the objective's model.
OBJECTIVE = 0


class Target(NamedTuple):
    """A `Target` is the return of one reward column in one group, by their positions."""

    group: int
    column: int


@dataclass(frozen=True, eq=False)
class CandidateSteps:
    """`CandidateSteps` holds the steps of the candidate episodes, with each episode's together.

    Attributes:
        steps: the steps, whose features are the policy's inputs.
        actions: the number of actions to choose among.
        length: each episode's number of steps.
        people, folds: as in `CandidateEpisodes`.
        member: whether each episode is in each group.
        rewards: the reward columns, the discount and the horizon.
    """

    steps: Steps[np.ndarray]
    actions: int
    length: Int[np.ndarray, " episodes"]
    people: Int[np.ndarray, " steps"]
    folds: Int[np.ndarray, " steps"]
    member: Bool[np.ndarray, "episodes groups"]
    rewards: Rewards

    @cached_property
    def time(self) -> Int[np.ndarray, " steps"]:
        """Return each step's number within its episode."""
        return times_of(self.length)

    @cached_property
    def onward(self) -> ByStep:
        """Return the discount from each step to the next, which is 0 after an episode's last."""
        return onward_discounts(self.length, self.rewards)

    def regression(self, penalty: float | None, most_rounds: int) -> Regression:
        """Return a regression on these steps."""
        return Regression(
            x=np.ascontiguousarray(self.steps.features, float),
            action=self.steps.action,
            actions=self.actions,
            people=self.people,
            folds=self.folds,
            penalty=penalty,
            most_rounds=most_rounds,
        )


@dataclass(frozen=True, eq=False)
class Advantages:
    """`Advantages` holds the models whose weighted sum gives a policy's scores.

    Attributes:
        models: those of the targets, and then the others below.
        targets: the returns that the first models are for. The first is the objective.
        objectives: the positions of the models that a policy may follow. For episodes, a second one
            has the advantages under a policy that has already been improved.
        single_action: the position of a model that gives every step the mean advantages.
        imitation: the position of a model of the logarithms of the logged probabilities, if only
            those of the logged actions are known. With it, a policy can be near the logging one.
        baselines: for each reward column that is a target, a model of its usual return.
    """

    models: list[CrossFitted]
    targets: list[Target]
    objectives: list[int]
    single_action: int
    imitation: int | None
    baselines: dict[int, CrossFitted]

    @classmethod
    def fit(
        cls,
        candidates: CandidateSteps,
        wanted: Sequence[Target],
        penalty: float | None,
        *,
        with_trees: bool,
    ) -> Self:
        """Fit the models of the objective, of the wanted targets and of their columns."""
        of_everyone = [Target(EVERYONE, target.column) for target in wanted]
        targets = list(dict.fromkeys([Target(EVERYONE, 0), *of_everyone, *wanted]))
        most_rounds = _most_rounds(candidates, len(targets)) if with_trees else 0
        by_action = candidates.regression(penalty, most_rounds)
        usual = _ignoring_actions(by_action, candidates.time)
        steps = candidates.steps

        baselines = {}
        residuals = {}
        for column in dict.fromkeys(target.column for target in targets):
            returns = discounted_sums(steps.rewards[:, column], candidates.onward)
            baselines[column] = usual.fit(returns)
            residuals[column] = returns - baselines[column].out_of_fold[:, 0]
        models = []
        for position, (group, column) in enumerate(targets):
            in_group = np.repeat(candidates.member[:, group], candidates.length)
            has_trees = position < _MOST_WITH_TREES
            models.append(by_action.fit(in_group * residuals[column], with_trees=has_trees))

        single_action = len(models)
        models.append(_averaged(models[OBJECTIVE], by_action))
        imitation = None
        if steps.logs_only_the_taken_action:
            assert steps.logged is not None
            imitation = len(models)
            models.append(by_action.fit(np.log(steps.logged, dtype=float)))
        fitted = cls(models, targets, [OBJECTIVE], single_action, imitation, baselines)
        if candidates.length.max() == 1:
            return fitted
        improved = fitted._after_improvement(candidates, by_action, usual)
        return replace(fitted, models=[*models, improved], objectives=[OBJECTIVE, len(models)])

    def logging_policy(self, steps: Steps[np.ndarray]) -> ByStepAndAction:
        """Return the logging policy's probabilities at the candidate steps, or a model of them."""
        if self.imitation is not None:
            return softmax(self.models[self.imitation].out_of_fold.T).T
        no_scores = np.zeros_like(self.models[OBJECTIVE].out_of_fold.T)
        return softmax(no_scores, steps.logged_by_action).T

    def _after_improvement(
        self, candidates: CandidateSteps, by_action: Regression, usual: Regression
    ) -> CrossFitted:
        """Return the objective's advantages after some rounds of soft policy iteration.

        Each round's policy is evaluated by Retrace (Munos et al., 2016), which follows an episode
        as far as the policy might have, and takes the last round's model for the rest.
        """
        steps = candidates.steps
        logging = self.logging_policy(steps)
        logged = by_action.of_taken(logging) if self.imitation is None else steps.logged
        model = self.models[OBJECTIVE]
        baseline = self.baselines[0]
        for _ in range(_IMPROVEMENTS if len(logging) <= _MOST_STEPS_TO_REPEAT else 1):
            advantages = model.out_of_fold
            scores = _SPREAD_OF_SCORES * advantages / spread(advantages, logging)
            policy = softmax(scores.T, logging.T).T
            values = baseline.out_of_fold + advantages
            trace = np.minimum(by_action.of_taken(policy) / logged, 1)
            modelled = (policy * values).sum(axis=1) - trace * by_action.of_taken(values)
            paid = steps.rewards[:, 0] + candidates.onward * np.roll(modelled, -1)
            returns = discounted_sums(paid, candidates.onward * np.roll(trace, -1))
            baseline = usual.fit(returns)
            model = by_action.fit(returns - baseline.out_of_fold[:, 0])
        return model

    def as_features(
        self, steps: Steps[np.ndarray], time: np.ndarray, seen: Int[np.ndarray, " candidates"]
    ) -> Steps[np.ndarray]:
        """Return all the logs' steps with the models' values as features, and predicted returns.

        Args:
            steps: the steps, whose features are the policy's inputs.
            time: each step's number within its episode.
            seen: the positions of the candidate steps. They get out-of-fold values.
        """
        is_new = np.ones(len(time), bool)
        is_new[seen] = False
        x = steps.features[is_new].astype(float)

        def at_every_step(model: CrossFitted, inputs: Inputs) -> ByStepAndAction:
            values = np.empty((len(time), model.out_of_fold.shape[1]), np.float32)
            values[seen] = model.out_of_fold
            values[is_new] = model.final(inputs)
            return values

        features = np.stack([at_every_step(model, x) for model in self.models], axis=1)
        if self.imitation is not None:
            return steps._replace(features=features)
        predicted = np.zeros((*steps.rewards.shape, features.shape[2]), np.float32)
        for column, baseline in self.baselines.items():
            usual = at_every_step(baseline, _with_time(x, time[is_new]))
            predicted[:, column] = usual + features[:, self.targets.index(Target(EVERYONE, column))]
        return steps._replace(features=features, predicted=predicted)

    def scores_at(self, theta: Float[np.ndarray, " models"]) -> ActionValues:
        """Return the scores of the policy that has this theta."""
        return ActionValues.weighted_sum([model.final for model in self.models], theta)


def _most_rounds(candidates: CandidateSteps, targets: int) -> int:
    """Return the rounds of boosting that the time and the size of a policy's file allow."""
    # A policy also has the trees of up to two models that are of no target.
    forests = (min(targets, _MOST_WITH_TREES) + 2) * FOLDS * candidates.actions
    fits = 1 if candidates.length.max() == 1 else 1 + _IMPROVEMENTS
    in_time = int(np.clip(_WORK // (fits * len(candidates.time)), *_ROUNDS))
    return min(MOST_WORDS // forests, in_time)


def spread(values: ByStepAndAction, probabilities: ByStepAndAction) -> float:
    """Return the values' standard deviation among a step's actions, or infinity if they are alike.

    Dividing by it then gives 0, and does not magnify rounding errors.
    """
    centred = values - (probabilities * values).sum(axis=1, keepdims=True)
    deviation = float(np.sqrt((probabilities * centred**2).sum(axis=1).mean()))
    return deviation if deviation > _ALIKE * np.sqrt(np.mean(values**2)) else np.inf


def _with_time(x: Inputs, time: np.ndarray) -> Inputs:
    """Add the step's number to the inputs, on a scale like theirs. It tells how much is to come."""
    return np.column_stack([x, np.log1p(time)])


def _ignoring_actions(by_action: Regression, time: np.ndarray) -> Regression:
    """Return the regression of a baseline, which takes all the actions for one."""
    x = _with_time(by_action.x, time)
    return replace(by_action, x=x, action=np.zeros_like(by_action.action), actions=1)


def _averaged(model: CrossFitted, regression: Regression) -> CrossFitted:
    """Return a model that gives every step the mean of another's values."""
    out_of_fold = np.empty_like(model.out_of_fold)
    for fold in np.unique(regression.folds):
        in_fold = regression.folds == fold
        out_of_fold[in_fold] = model.out_of_fold[in_fold].mean(axis=0)
    final = ActionValues.constant(regression.x.shape[1], out_of_fold.mean(axis=0))
    return CrossFitted(final, out_of_fold)
