"""This module describes a problem about a policy in the form that the engine compiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seldojax.algorithm.methods import Method
from seldojax.bounds import StudentT, Support
from seldojax.compiling.pinning import pin
from seldojax.constraints.constraint import Constraint
from seldojax.data.arrays import AnyArray
from seldojax.data.theta import Layout, Theta
from seldojax.errors import InputError
from seldojax.numerics.softmax import softmax
from seldojax.policies.blocks import EpisodeBlocks
from seldojax.policies.episodes import Episodes, Steps
from seldojax.policies.returns import (
    POLICY_RETURN,
    Group,
    Return,
    Rewards,
    measures_in,
    return_of,
)
from seldojax.safety.checks import Check, Checks, LinearParts
from seldojax.safety.episode_bound import Estimands
from seldojax.safety.episode_constraints import (
    Combinations,
    combination_deltas,
    combinations_for,
    exact_upper_bounds,
)
from seldojax.safety.spec import (
    Deltas,
    L2Strength,
    Spec,
    flat_l2,
    make_checks,
)
from seldojax.tracing.degree import degree_in_theta
from seldojax.tracing.functions import STATIC
from seldojax.tracing.graph import trace_precisely
from seldojax.tracing.replay import Replay

# The search's default ridge acts like about this many extra steps for each parameter, in which no
# action had an advantage. The number is a judgement.
_DEFAULT_L2 = 10.0

# A point is theta as one flat vector.
FlatTheta = Float[Array, " dims"]
# `scores(theta, features)` gives a row of the actions' scores for each row of features.
ScoreFunction = Callable[[Theta, Array], Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PolicySpec(Spec):
    """A `PolicySpec` is a problem whose measures are the expected returns of a policy.

    Attributes:
        rewards: the reward columns, the discount and the horizon.
        scores: gives the actions' scores from theta and one step's features. It is None for a
            policy that was made elsewhere, whose probabilities are the steps' features.
        combinations: the combinations of returns that the exact test bounds.
        measures: the measures of all the constraints, in order.
        exact: whether the test is the exact one. Otherwise it is the t bound.
        is_linear: whether the scores are linear in theta.
    """

    rewards: Rewards
    scores: Replay | None
    combinations: Combinations
    measures: tuple[Return, ...] = field(metadata=STATIC)
    exact: bool = field(metadata=STATIC)
    is_linear: bool = field(metadata=STATIC)

    def with_limits(self, constraints: Sequence[Constraint], deltas: Deltas) -> Self:
        """Return the spec of other constraints, with the combinations that they need."""
        spec = replace(super().with_limits(constraints, deltas), measures=_returns_in(constraints))
        return spec.with_checks(spec.checks)

    def with_checks(self, checks: Sequence[Check]) -> Self:
        """Return the spec with other checks of its measures, and the combinations for those."""
        combinations = _combinations(checks, self.measures, self.rewards)
        return replace(self, checks=Checks.of(checks), combinations=combinations)

    @property
    def groups(self) -> tuple[Group, ...]:
        """Return the distinct groups of the measures, after the group of all the episodes."""
        return _groups_of(self.measures)

    @property
    def group_of_measure(self) -> Int[np.ndarray, " measures"]:
        """Return the position of each measure's group among `groups`."""
        return _group_positions(self.measures)

    @property
    def estimands(self) -> Estimands:
        """Return the combinations in the form that `safety.episode_bound` takes."""
        return Estimands.of(self.rewards, self.combinations.of_policy, self.combinations.of_logged)

    @property
    def deltas(self) -> Float[Array, " combinations"]:
        """Return each combination's share of its constraint's delta."""
        return combination_deltas(self.checks, self.combinations)

    def upper_bounds(self, lower: Float[Array, " combinations"]) -> Float[Array, " constraints"]:
        """Return an upper bound on each g, given a lower bound on each combination."""
        return exact_upper_bounds(self.checks, self.combinations, lower)

    def blocks_of(self, episodes: Episodes) -> EpisodeBlocks:
        """Return episodes in blocks of the size that suits this problem's horizon."""
        return EpisodeBlocks.of(episodes, one_step=self.rewards.one_step)

    def scores_at(self, point: FlatTheta, steps: Steps[Array]) -> Float[Array, "actions steps"]:
        """Return the actions' scores at these steps.

        Each step is scored alone, so that a user's function cannot make one step's probabilities
        depend on another step.
        """
        scores = self.scores
        assert scores is not None
        theta = self.layout(point)

        def of_one_step(features: Array) -> Array:
            return scores(theta, features[None]).reshape(-1)

        return jax.vmap(of_one_step, out_axes=1)(steps.features).astype(float)

    def probabilities(self, point: FlatTheta, steps: Steps[Array]) -> Float[Array, "actions steps"]:
        """Return the new policy's probability of each action at these steps."""
        if self.scores is None:
            return steps.features.T
        return softmax(self.scores_at(point, steps), steps.logged_by_action)


def make_policy_spec(
    scores: ScoreFunction | None,
    rewards: Rewards,
    constraints: Sequence[Constraint],
    deltas: Deltas,
    method: Method,
    *,
    theta: Theta,
    features: AnyArray | jax.ShapeDtypeStruct | None,
    l2: L2Strength = None,
) -> PolicySpec:
    """Trace a policy's scores, and return the spec of its problem.

    Args:
        scores: the policy's scores, or None if the steps' features are its probabilities.
        rewards: the reward columns, the discount and the horizon.
        constraints: what `language.read_returns` gave.
        deltas, method, l2: as in `qsa`.
        theta: a theta of the right structure.
        features: has the shape and dtype of one step's features, after a leading axis of size 1.
            It is None if `scores` is.
    """
    bound = method.bound(Support())
    if not isinstance(bound, StudentT | None):
        raise InputError(f"For a policy, a method's bound is None or StudentT(), not {bound!r}")
    graph = None if scores is None else trace_precisely(scores, theta, features)
    checks = make_checks(constraints, deltas, method)
    measures = _returns_in(constraints)
    return PolicySpec(
        checks=checks,
        linear=LinearParts.of(checks),
        combinations=_combinations(checks, measures, rewards),
        pinned_method=pin(method),
        l2=flat_l2(_DEFAULT_L2 if l2 is None else l2, theta),
        layout=Layout.of(theta),
        rewards=rewards,
        scores=None if graph is None else Replay.of(graph),
        measures=measures,
        exact=bound is None,
        is_linear=graph is None or degree_in_theta(graph) <= 1,
    )


def _returns_in(constraints: Sequence[Constraint]) -> tuple[Return, ...]:
    """Return the constraints' returns without their truth, which no program should keep alive."""
    return tuple(replace(return_of(measure), truth=None) for measure in measures_in(constraints))


def _groups_of(measures: Sequence[Return]) -> tuple[Group, ...]:
    """Return the group of all the episodes, and then the measures' other groups in order."""
    return tuple(dict.fromkeys(measure.group for measure in (POLICY_RETURN, *measures)))


def _group_positions(measures: Sequence[Return]) -> Int[np.ndarray, " measures"]:
    """Return the position of each measure's group in `_groups_of(measures)`."""
    groups = _groups_of(measures)
    return np.array([groups.index(measure.group) for measure in measures])


def _combinations(
    checks: Sequence[Check], measures: Sequence[Return], rewards: Rewards
) -> Combinations:
    """Describe the measures as arrays, and return the combinations that the checks need."""
    one_hot = np.eye(len(rewards.names))
    return combinations_for(
        checks,
        group=_group_positions(measures),
        column=one_hot[[measure.column for measure in measures]],
        is_logged=np.array([measure.is_logged for measure in measures]),
    )
