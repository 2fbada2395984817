"""This module tests a policy that was made elsewhere, and is given as columns of the logs.

It runs the same engine as `improve`, with a search that proposes only the given policy. There is
still a split, because the exact test's tuning must come from other episodes than it tests.
"""

import zlib
from dataclasses import fields, replace

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from seldojax.algorithm.engine import finish, run
from seldojax.algorithm.methods import Method, as_method
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.results.result import Report, Result
from seldojax.data.arrays import to_host
from seldojax.data.split import SAFETY_FRACTION, Split, Units, count_units, split_in_order
from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.policies.checks.requirements import check_logs
from seldojax.policies.evaluator import LogsEvaluator
from seldojax.policies.given import read_given_policy
from seldojax.policies.logs import Logs
from seldojax.policies.scoring import EpisodeScorer
from seldojax.policies.spec import FlatTheta, make_policy_spec
from seldojax.safety.episode_constraints import linear_pieces
from seldojax.safety.refutation import opposite
from seldojax.safety.spec import Deltas
from seldojax.safety.status import Status
from seldojax.search.protocol import Search

# This share of the episodes takes the test. The others choose only a few numbers, so they can be
# fewer than for a search. The share is a judgement.
_TESTED_SHARE = 0.8
# With fewer episodes than this, that share would not leave the two that each side needs.
_LEAST_FOR_THAT_SHARE = 10
# A given policy has no parameters, but the engine needs a theta.
_NO_THETA = np.zeros(1)


@jax.tree_util.register_static
class _AsGiven(Search):
    """`_AsGiven` is the search that proposes its start and nothing else."""

    def candidates(self, key: PRNGKeyArray, score: EpisodeScorer, start: FlatTheta) -> FlatTheta:
        return start


# Compiled programs are keyed by their search, so every call uses this one instance.
_AS_GIVEN = _AsGiven()


@jax.enable_x64(True)
def certify_policy(
    logs: Logs, delta: Deltas, prediction: object, unit: GivenUnit, method: str | Method, seed: int
) -> Report:
    """Test the policy whose column or columns `prediction` names, as `certify` describes."""
    if logs.continuous is not None:
        raise InputError("Only improve takes density=. A given policy must have discrete actions.")
    probabilities, columns = read_given_policy(logs, prediction)
    method = as_method(method)
    logs, units = check_logs(logs, unit, policy=probabilities, policy_columns=columns)
    spec = make_policy_spec(
        None, logs.rewards, logs.constraints, delta, method, theta=_NO_THETA, features=None
    )
    split = _split(logs, units, seed, needs_tuning=spec.exact)
    episodes = logs.episodes(spec.groups, logs.steps._replace(features=probabilities))
    evaluator = LogsEvaluator(spec, logs, episodes)
    result = _test(evaluator, split)

    # The run's own status and note are partly about the search, which a given policy did not have.
    report = Report(**{field.name: getattr(result, field.name) for field in fields(Report)})
    status = result.statuses.max(keepdims=True).reshape(())
    broken = _shown_to_be_broken(evaluator, logs, split, result)
    return finish(replace(report, status=status, broken=broken, note=""), evaluator)


def _test(evaluator: LogsEvaluator, split: Split) -> Result:
    """Run the engine on the given policy."""
    return to_host(run(jax.random.key(0), evaluator, split, _NO_THETA, _AS_GIVEN))


def _split(logs: Logs, units: Units | None, seed: int, *, needs_tuning: bool) -> Split[np.ndarray]:
    """Split the episodes at random. If the test has nothing to tune, it gets all of them."""
    # From the seed alone, one unlucky order would be unlucky for every sorted table.
    digests = [zlib.crc32(array.tobytes()) for array in (logs.steps.action, logs.steps.rewards)]
    rng = np.random.default_rng([whole_number("seed", seed, 0, LARGEST_SEED), *digests])
    order = rng.permutation(count_units(units) or len(logs.length))
    share = _TESTED_SHARE if len(order) >= _LEAST_FOR_THAT_SHARE else SAFETY_FRACTION
    split = split_in_order(order, share, units, rng)
    if needs_tuning:
        return split
    every_episode = np.concatenate([split.candidate, split.safety])
    return split._replace(
        candidate=every_episode[:0],
        safety=every_episode,
        units=None if units is None else units[every_episode],
    )


def _shown_to_be_broken(
    evaluator: LogsEvaluator, logs: Logs, split: Split, result: Result
) -> Bool[np.ndarray, " constraints"]:
    """Return whether each constraint's opposite passes the exact test.

    Only a linear constraint has an opposite, and only one that seems broken is worth the test.
    """
    spec = evaluator.spec
    is_linear = np.array([linear_pieces(check) is not None for check in spec.checks])
    has_failed = np.asarray(result.statuses) == int(Status.TEST_FAILED)
    seems_broken = has_failed & (np.asarray(result.estimates) > 0) & is_linear & spec.exact
    if not seems_broken.any():
        return seems_broken
    opposites = spec.with_checks(tuple(map(opposite, spec.checks)))
    refutation = _test(LogsEvaluator(opposites, logs, evaluator.episodes), split)
    return seems_broken & (np.asarray(refutation.statuses) == int(Status.FOUND))
