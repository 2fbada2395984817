"""This module prepares the search of `improve`, in the way that suits the kind of policy."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from seldojax.data.rows import take_rows
from seldojax.data.theta import Theta
from seldojax.errors import InputError, positive_number
from seldojax.models import Layers
from seldojax.policies.advantages import Advantages, CandidateSteps, Target
from seldojax.policies.candidate_episodes import CandidateEpisodes
from seldojax.policies.episodes import Steps, times_of
from seldojax.policies.learner import PolicyFamily
from seldojax.policies.logs import Logs
from seldojax.policies.multipliers import Multipliers
from seldojax.policies.search import NaturalGradient
from seldojax.policies.spec import ScoreFunction, groups_of, returns_in
from seldojax.policies.threads import one_blas_thread
from seldojax.search.protocol import Search
from seldojax.tables.learners.forest import TreeEnsemble

# Each step holds a value of each action for each return, and this many take 8 GB in float32. The
# limit is a judgement of the memory that one machine has.
_MOST_VALUES = 2**31
# Beside a model of each target, there are up to this many others.
_OTHER_MODELS = 3
# With up to this many inputs, the regressions gain little from threads. The limit is a judgement.
_FEW_INPUTS = 256


class SearchPlan(NamedTuple):
    """A `SearchPlan` says which policies are searched, and how.

    Attributes:
        steps: all the logs' steps, with the features that `scores` reads.
        scores: gives the actions' scores from theta and those features.
        start: the first theta.
        search: proposes the others.
        stored: gives the layers and the trees that compute a theta's scores from encoded features.
    """

    steps: Steps[np.ndarray]
    scores: ScoreFunction
    start: Theta
    search: Search
    stored: Callable[[Theta], tuple[Layers, TreeEnsemble | None]]


def along_gradients(family: PolicyFamily, steps: Steps[np.ndarray]) -> SearchPlan:
    """Return the plan for a network, whose layers are theta. `steps` have the encoded features."""

    def stored(theta: Theta) -> tuple[Layers, None]:
        return family.layers(theta), None

    return SearchPlan(steps, family.scores, family.start, NaturalGradient(), stored)


def by_advantages(
    family: PolicyFamily,
    steps: Steps[np.ndarray],
    logs: Logs,
    seen: CandidateEpisodes,
    *,
    l2: float | None,
    with_trees: bool,
) -> SearchPlan:
    """Fit models of the advantages to the candidate episodes, and return the plan that uses them.

    Args:
        family: the encoding and the fixed layers.
        steps: all the logs' steps, with the encoded features.
        logs: the episodes and the constraints.
        seen: the candidate episodes.
        l2: the ridge's penalty, or None to choose one.
        with_trees: whether the models may have trees.
    """
    penalty = None if l2 is None else positive_number("l2", l2, or_zero=True)
    measures = returns_in(logs.constraints)
    groups = groups_of(measures)
    targets = [Target(groups.index(measure.group), measure.column) for measure in measures]
    actions = len(family.start[-1]["bias"])
    models = len(set(targets)) + len(logs.rewards.names) + _OTHER_MODELS
    if len(steps.action) * actions * models > _MOST_VALUES:
        raise InputError(
            f"The logs have {len(steps.action):,} steps, but with {actions:,} actions and these"
            f' constraints the limit is {_MOST_VALUES // (actions * models):,}. Use model="mlp".'
        )

    steps = steps._replace(features=family.inputs(steps.features))
    candidates = CandidateSteps(
        steps=take_rows(steps, seen.places),
        actions=actions,
        length=seen.length,
        people=seen.people,
        folds=seen.folds,
        member=logs.members(groups)[seen.positions],
        rewards=logs.rewards,
    )
    with one_blas_thread() if steps.features.shape[1] <= _FEW_INPUTS else nullcontext():
        advantages = Advantages.fit(candidates, targets, penalty, with_trees=with_trees)
        with_values = advantages.as_features(steps, times_of(logs.length), seen.places)
        search = Multipliers.of(advantages, candidates)

    def stored(theta: Theta) -> tuple[Layers, TreeEnsemble | None]:
        scores = advantages.scores_at(np.asarray(theta, float))
        return family.layers([{"weights": scores.weights, "bias": scores.bias}]), scores.ensemble

    return SearchPlan(
        steps=with_values,
        scores=_weighted_sum,
        start=np.zeros(len(advantages.models), np.float32),
        search=search,
        stored=stored,
    )


def _weighted_sum(
    theta: Float[Array, " models"], values: Float[Array, "steps models actions"]
) -> Float[Array, "steps actions"]:
    """Return the actions' scores from the models' values."""
    return (theta[:, None] * values).sum(axis=1)
