"""This module sets up `improve` for one split of the logs, and chooses the size of that split."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int

from seldojax.algorithm.methods import Method
from seldojax.data.arrays import to_host
from seldojax.data.split import SAFETY_FRACTION, Split, Units
from seldojax.data.theta import count_parameters
from seldojax.errors import InputError
from seldojax.policies.candidate_episodes import CandidateEpisodes
from seldojax.policies.episodes import Steps
from seldojax.policies.evaluator import LogsEvaluator
from seldojax.policies.learner import PolicyFamily, PolicyLearner
from seldojax.policies.logs import Logs
from seldojax.policies.multipliers import Multipliers
from seldojax.policies.plans import SearchPlan, along_gradients, by_advantages
from seldojax.policies.spec import make_policy_spec
from seldojax.safety.spec import Deltas

# The encoded features of all the steps are held at once, and this many cells take 2 GB in float32.
_MOST_CELLS = 2**29
# The search holds a few copies of theta for each of up to 160 candidates. This limit is a judgement
# of the memory that one machine has.
_MOST_PARAMETERS = 500_000
# The test may be given these smaller shares. They are few, since each size compiles its programs.
_SMALLER_SHARES = (0.2, 0.3, 0.45)
# A share is enough if the greedy policy keeps the width of the test and this much of the rest of
# the method's margin. For the default method, that is one standard error. It is a judgement.
_SHARE_OF_MARGIN = 1 / 3
# The test keeps at least this many episodes or units, so that its estimates mean something.
_LEAST_TESTED = 100


class Encoded(NamedTuple):
    """`Encoded` holds the logs as the candidate episodes of one split have them encoded.

    Attributes:
        seen: those episodes.
        family: the encoding, and the policies to search.
        steps: all the logs' steps, with encoded features, and actions that count the allowed ones.
        allowed: the positions, among the logs' actions, of those that the policy may take.
    """

    seen: CandidateEpisodes
    family: PolicyFamily
    steps: Steps[np.ndarray]
    allowed: Int[np.ndarray, " allowed"]


class Prepared(NamedTuple):
    """`Prepared` holds the problem and the search that the engine needs for one split."""

    evaluator: LogsEvaluator
    plan: SearchPlan


def encode_logs(
    logs: Logs,
    features: Sequence[str],
    units: Units | None,
    learner: PolicyLearner,
    seed: int,
    split: Split,
) -> Encoded:
    """Learn an encoding from the candidate episodes, and apply it. See `improve` for arguments."""
    frame: pd.DataFrame = logs.source
    by_step = frame[list(features)].iloc[logs.rows]
    seen = CandidateEpisodes.of(logs, split, units)
    allowed = _allowed_actions(logs, seen.places)
    family = learner.learn(by_step.iloc[seen.places], seen.people, len(allowed), seed)
    _require_manageable(family, len(by_step))
    steps = logs.steps._replace(
        features=family.encoder.encode(by_step, np.float32),
        action=_among_allowed(logs, allowed)[logs.steps.action],
    )
    return Encoded(seen, family, steps, allowed)


def prepare_search(
    logs: Logs,
    delta: Deltas,
    method: Method,
    l2: float | None,
    encoded: Encoded,
    learner: PolicyLearner,
) -> Prepared:
    """Learn which policies to search, from the candidate episodes. See `improve` for arguments."""
    seen, family, steps, allowed = encoded
    if learner.network.is_linear:
        plan = by_advantages(family, steps, logs, seen, l2=l2, with_trees=learner.with_trees)
    else:
        plan = along_gradients(family, steps)
    spec = make_policy_spec(
        plan.scores,
        logs.rewards,
        logs.constraints,
        delta,
        method,
        theta=plan.start,
        features=plan.steps.features[:1],
        l2=l2,
        positions=_among_allowed(logs, allowed).tolist(),
    )
    # The Toolkit's estimators have no model of the rewards.
    steps = plan.steps if spec.exact else plan.steps._replace(predicted=None)
    evaluator = LogsEvaluator(spec, logs, logs.episodes(spec.groups, steps))
    return Prepared(evaluator, plan)


def safety_share_needed(trial: Prepared, split: Split) -> float:
    """Return the least share of the episodes with which the greedy policy should still pass.

    `trial` is for the usual split, whose candidate episodes alone decide. The test's width and its
    noise are taken to grow as the root of the share falls. With no smaller share the result is the
    usual one, as it is for a method that tests one candidate.
    """
    search = trial.plan.search
    assert isinstance(search, Multipliers)
    if not trial.evaluator.spec.has_ladder:
        return SAFETY_FRACTION
    scorer = trial.evaluator.scorer(split.candidate, split.safety_count).for_search_on_host()
    score = to_host(scorer(jax.device_put(search.greediest().astype(np.float32))))
    wanted = score.width + _SHARE_OF_MARGIN * (score.margin - score.width)
    for share in _SMALLER_SHARES:
        kept = share / SAFETY_FRACTION
        passes = score.usable and np.all(score.estimate + wanted / np.sqrt(kept) < 0)
        if passes and kept * split.safety_count >= _LEAST_TESTED:
            return share
    return SAFETY_FRACTION


def _allowed_actions(
    logs: Logs, candidate_steps: Int[np.ndarray, " steps"]
) -> Int[np.ndarray, " allowed"]:
    """Return the positions, among the logs' actions, of those that the policy may take.

    If only the logged actions' probabilities are known, the list of actions was read from all the
    logs. The policy then takes only those of the candidate episodes, so no safety step shapes it.
    """
    if logs.steps.logs_only_the_taken_action:
        return np.unique(logs.steps.action[candidate_steps])
    return np.arange(len(logs.actions))


def _among_allowed(logs: Logs, allowed: Int[np.ndarray, " allowed"]) -> Int[np.ndarray, " actions"]:
    """Return the position of each action among the allowed ones, or -1 if it is not one."""
    positions = np.full(len(logs.actions), -1, np.int32)
    positions[allowed] = np.arange(len(allowed))
    return positions


def _require_manageable(family: PolicyFamily, steps: int) -> None:
    """Raise an error if the encoded steps or the policy's parameters would be too many."""
    width = family.encoder.width
    parameters = count_parameters(family.start)
    if steps * width > _MOST_CELLS or parameters > _MOST_PARAMETERS:
        raise InputError(
            f"{steps:,} steps with {width:,} features make a policy with {parameters:,}"
            f" parameters. The limits are {_MOST_CELLS:,} steps times features, and"
            f" {_MOST_PARAMETERS:,} parameters."
        )
