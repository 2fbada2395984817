"""This module has the steps of `improve` for logs whose action is a number with a density."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seldojax.algorithm.engine import run
from seldojax.algorithm.methods import Method
from seldojax.algorithm.results.result import Result
from seldojax.data.rows import take_rows
from seldojax.data.split import Split, Units
from seldojax.errors import InputError
from seldojax.policies.candidate_episodes import FOLDS, CandidateEpisodes
from seldojax.policies.continuous.checks import refuse_excess_weights
from seldojax.policies.continuous.policy import ContinuousPolicy
from seldojax.policies.continuous.ratios import (
    EveryCandidate,
    RatioSpec,
    as_steps,
    position_of,
    ratios_of,
)
from seldojax.policies.continuous.search import (
    CANDIDATES_PER_SIGNAL,
    Candidate,
    CandidateSteps,
    fit_candidates,
)
from seldojax.policies.continuous.signals import directions_of, mixtures_for, signals_of
from seldojax.policies.episodes import places_of
from seldojax.policies.evaluator import LogsEvaluator
from seldojax.policies.features import notes_on_encoding
from seldojax.policies.learner import PolicyLearner
from seldojax.policies.logs import Logs
from seldojax.policies.record import record_of_run
from seldojax.policies.reporting import policy_report_as_json
from seldojax.policies.spec import make_policy_spec
from seldojax.safety.spec import Deltas
from seldojax.tables.features.encoder import Encoder

# Every step's features and ratios are held at once, and this many cells take 2 GB in float64. The
# second limit is on the parameters of all the candidates and their twins, which take as much.
_MOST_CELLS = 2**28
_MOST_PARAMETERS = 2**27
# A narrow policy on a grid has ratios far above 1, which this many steps are enough to show.
_MOST_STEPS_CHECKED = 20_000
# The engine's theta is a candidate's position.
_FIRST_CANDIDATE = np.zeros(1)


def improve_continuous(
    logs: Logs,
    delta: Deltas,
    split: Split,
    units: Units | None,
    *,
    features: Sequence[str],
    learner: PolicyLearner,
    l2: float | None,
    method: Method,
    seed: int,
) -> Result:
    """Do what `improve` does, on logs with densities that have been checked and split."""
    continuous = logs.continuous
    assert continuous is not None
    if learner.tabular:
        raise InputError('For a continuous action, the model is "linear" or "mlp"')
    spec = make_policy_spec(
        None,
        logs.rewards,
        logs.constraints,
        delta,
        method,
        theta=_FIRST_CANDIDATE,
        features=None,
        l2=l2,
    )
    assert spec.l2 is not None

    # Only the candidate episodes decide the encoding and the candidates.
    frame: pd.DataFrame = logs.source
    by_step = frame[list(features)].iloc[logs.rows]
    seen = CandidateEpisodes.of(logs, split, units)
    chosen = seen.places
    encoder = Encoder.fit(by_step.iloc[chosen], compress_tails=True, units=seen.people)
    candidate_count = CANDIDATES_PER_SIGNAL * len(mixtures_for(len(directions_of(spec))))
    _require_manageable(learner, len(by_step), encoder.width, candidate_count)

    encoded = encoder.encode(by_step, np.float32).astype(float)
    action = continuous.values[logs.rows]
    density = continuous.density[logs.rows]
    member = logs.members(spec.groups)[split.candidate]
    signals = signals_of(spec, encoded[chosen], logs.steps.rewards[chosen], seen.length, member)
    candidates = fit_candidates(
        CandidateSteps(encoded[chosen], action[chosen], density[chosen], signals, seen.folds),
        (continuous.low, continuous.high),
        learner.network,
        float(spec.l2[0]),
        seed,
    )

    fold_of_step = np.full(len(action), FOLDS)
    fold_of_step[chosen] = seen.folds
    ratios = _ratios(candidates, fold_of_step, encoded, action, density)
    safety_steps = places_of(logs.first[split.safety], logs.length[split.safety])
    refuse_excess_weights(ratios[safety_steps[:_MOST_STEPS_CHECKED]], logs.action_column)
    episodes = logs.episodes(spec.groups, as_steps(ratios, logs.steps.rewards))
    evaluator = LogsEvaluator(RatioSpec.of(spec), logs, episodes)
    notes = notes_on_encoding(encoder)
    result = run(jax.random.key(seed), evaluator, split, _FIRST_CANDIDATE, EveryCandidate(), notes)

    tested = candidates[int(position_of(result.unsafe_candidate, len(candidates)))].policy
    record = record_of_run(logs, split, features, seed)
    policy = ContinuousPolicy(encoder, tested, policy_report_as_json(result, logs) | record)
    return replace(result, unsafe_candidate=policy).without_small_groups()


def _ratios(
    candidates: Sequence[Candidate],
    fold: Int[np.ndarray, " steps"],
    encoded: Float[np.ndarray, "steps features"],
    action: Float[np.ndarray, " steps"],
    density: Float[np.ndarray, " steps"],
) -> Float[np.ndarray, "steps candidates"]:
    """Return each step's importance ratio under each candidate.

    A step of a candidate episode gets the ratio of the twin that was not fitted to its fold. A
    safety step, whose `fold` is `FOLDS`, gets that of the policy itself.
    """
    ratios = np.empty((len(action), len(candidates)), np.float32)
    for number in range(FOLDS + 1):
        places = np.flatnonzero(fold == number)
        logged = take_rows((encoded, action, density), places)
        for column, candidate in enumerate(candidates):
            distribution = candidate.policy if number == FOLDS else candidate.twins[number]
            ratios[places, column] = ratios_of(distribution, *logged)
    return ratios


def _require_manageable(learner: PolicyLearner, steps: int, width: int, candidates: int) -> None:
    """Raise an error if the steps' features and ratios, or the parameters, would be too many."""
    if steps * (width + candidates) > _MOST_CELLS:
        raise InputError(
            f"The logs have {steps:,} steps, but with {width:,} features and {candidates:,}"
            f" candidate policies the limit is {_MOST_CELLS // (width + candidates):,}"
        )
    parameters = sum((inputs + 1) * outputs for inputs, outputs in learner.network.shapes(width, 1))
    most = _MOST_PARAMETERS // (candidates * (FOLDS + 1))
    if parameters > most:
        raise InputError(f"The policy has {parameters:,} parameters, over the limit of {most:,}")
