"""This module has `improve`, which finds a better policy from a table of logs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int

from seldojax.algorithm.engine import run
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method, as_method
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.results.result import Result
from seldojax.data.frames import TableLike
from seldojax.data.quoting import Value
from seldojax.data.split import LEAST_ROWS, SAFETY_FRACTION
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.models import Network
from seldojax.policies.checks.requirements import check_logs
from seldojax.policies.columns import RowPlace
from seldojax.policies.continuous.checks import check_continuous_logs
from seldojax.policies.continuous.improving import improve_continuous
from seldojax.policies.features import feature_names, notes_on_encoding
from seldojax.policies.learner import PolicyLearner
from seldojax.policies.log_options import LogOptions
from seldojax.policies.logs import Logs, read_logs
from seldojax.policies.policy import Policy
from seldojax.policies.preparation import encode_logs, prepare_search, safety_share_needed
from seldojax.policies.record import record_of_run
from seldojax.policies.reporting import policy_report_as_json
from seldojax.safety.spec import Deltas
from seldojax.tables.features.columns import in_rows
from seldojax.tables.features.encoder import as_rows, require_usable
from seldojax.tables.named_columns import NamedColumns
from seldojax.tables.partition import draw_split, entropy_of


def improve(
    logs: TableLike,
    constraints: GivenConstraints,
    delta: Deltas = 0.05,
    *,
    features: Sequence[str],
    action: str,
    reward: str,
    reward_range: Sequence[float],
    probability: str | None = None,
    logging: str | Mapping[Value, float] | None = None,
    density: str | None = None,
    action_range: Sequence[float] | None = None,
    episode: str | None = None,
    terminal: str | None = None,
    truncated: str | None = None,
    gamma: float | None = None,
    horizon: int | None = None,
    other_rewards: Mapping[str, Sequence[float]] | None = None,
    context: Sequence[str] | None = None,
    exact_probabilities: bool = False,
    model: str | Network = "trees",
    l2: float | None = None,
    method: str | Method = "default",
    safety_fraction: float | None = None,
    unit: GivenUnit = None,
    seed: int = 0,
) -> Result:
    """Find a policy with a high return, which breaks each constraint with chance at most delta.

    Args:
        logs: a frame with a row for each step. An episode's rows are in the order of time.
        constraints: text such as "J >= J_logged". See docs/policies.md.
        delta: the most that the chance of returning a policy that breaks a constraint may be. Give
            one for each constraint, or one for all.
        features: the columns that the policy sees. They must be known before the action, and may
            have blanks, dates and text.
        action, reward: the columns of the logged actions and of their rewards.
        reward_range: the least and the most that one step can pay, whatever the logs show.
        probability: the column of the logging policy's probability of the logged action.
        logging: replaces `probability`, and gives a stronger test. It is "uniform", a fixed split
            such as {"mail": 0.7, "none": 0.3}, or a pattern such as "p_{action}" that names a
            column of probabilities for each action.
        density: replaces `probability` if the action is a number, such as a dose. It is the column
            of the logging policy's density at the logged action. The policy is then a normal
            distribution whose location depends on the features.
        action_range: the least and the most that such an action may be. Either may be infinite.
        episode: the column that says which episode a step belongs to. Without this or `terminal`,
            each row is an episode.
        terminal: replaces `episode`, if each episode's rows lie together. It is a column that is
            true at an episode's last step. An unfinished last episode is left out.
        truncated: goes with `terminal`. It is a column that is true where a time limit, which must
            be the horizon, cut an episode off.
        gamma: the discount of an episode's later rewards. It is 1 by default.
        horizon: the most steps that an episode can have.
        other_rewards: the ranges of other columns, such as costs, that constraints may name.
        context: the other columns that were known before the action. The logged probabilities are
            checked against them. By default they are guessed from the columns' names and values.
        exact_probabilities: whether probabilities with few digits, such as 0.98 and 0.02, are
            exact. By default the test allows for their having been rounded.
        model: "trees" adds boosted trees to a "linear" model of each action's rewards, if they
            predict better. "tabular" has values of its own for each combination of the features'
            values. "mlp" or a `seldojax.models.mlp` is a network of the actions' scores. A
            continuous action has no trees.
        l2: the strength of the penalty on weights. By default cross-validation chooses it, or it is
            10 for a network or a continuous action.
        method: "default" for the exact test, or "classic" for importance sampling with the t bound.
        safety_fraction: the share of the episodes that test the candidates. By default it is 0.6,
            or as little as 0.2 if the other episodes show that the test needs no more.
        unit: the column of an identifier that several episodes share, such as a person's. False
            says that the episodes are independent.
        seed: decides the split. Retrying with other seeds voids the promise.

    Returns:
        A `Result` whose `solution` is a `Policy` or, with `density`, a `ContinuousPolicy`. Its
        `returns` has the estimated and the logged return, and the effective sample size.

    >>> arm = np.random.default_rng(0).choice(["new", "old"], 1000)
    >>> logs = pd.DataFrame({"arm": arm, "click": arm == "new"})
    >>> result = improve(logs, "J >= J_logged", features=[], action="arm", reward="click",
    ...                  reward_range=(0, 1), logging="uniform")
    >>> result.solution.probabilities(logs[:1]).round(2).tolist()
    [[1.0, 0.0]]
    """
    given = as_rows(logs)
    if not isinstance(given, pd.DataFrame):
        raise InputError("The logs must have a row for each of several steps")
    frame = given.rename(columns=str)

    def check_columns(names: list[str]) -> None:
        # `require_usable` refuses dates, but a date may identify an episode.
        dates_as_objects = {name: object for name in names if frame[name].dtype.kind in "Mm"}
        require_usable(frame[names].astype(dates_as_objects))

    options = LogOptions(
        action=action,
        reward=reward,
        reward_range=reward_range,
        probability=probability,
        logging=logging,
        density=density,
        action_range=action_range,
        episode=episode,
        terminal=terminal,
        truncated=truncated,
        gamma=gamma,
        horizon=horizon,
        other_rewards=other_rewards,
        context=context,
        exact_probabilities=exact_probabilities,
    )
    learner = PolicyLearner.of(model)
    method = as_method(method)
    return improve_on(
        read_frame(frame, check_columns, in_rows, constraints, options),
        delta,
        features=[features] if isinstance(features, str) else features,
        learner=learner,
        l2=l2,
        method=method,
        safety_fraction=safety_fraction,
        unit=unit,
        seed=seed,
    )


def read_frame(
    frame: pd.DataFrame,
    check_columns: Callable[[list[str]], None],
    place: RowPlace,
    constraints: GivenConstraints,
    options: LogOptions,
) -> Logs:
    """Read the logs in a frame, and only those of its columns that something names.

    Args:
        frame: a row for each step.
        check_columns: raises an error if the columns with these names are not fit for use.
        place, constraints, options: as in `read_logs`.
    """
    table = Table({}, NamedColumns(frame, check_columns))
    return read_logs(table, frame, constraints, place, **options)


def improve_on(
    logs: Logs,
    delta: Deltas,
    *,
    features: Sequence[str],
    learner: PolicyLearner,
    l2: float | None,
    method: Method,
    safety_fraction: float | None,
    unit: GivenUnit,
    seed: int,
) -> Result:
    """Do what `improve` does, on logs that `read_frame` gave. The arguments are as there."""
    frame: pd.DataFrame = logs.source
    names = feature_names(logs, features)
    if len(logs.length) < LEAST_ROWS:
        raise InputError(f"The logs have {len(logs.length)} episodes, but a fit needs {LEAST_ROWS}")
    check = check_logs if logs.continuous is None else check_continuous_logs
    logs, units = check(logs, unit, names)

    # The episodes are split as a table's rows are, with each one's first row standing for it.
    starts: pd.DataFrame = logs.starts
    outcomes = (starts[name] for name in logs.outcomes)
    entropy = entropy_of(starts[names], outcomes, seed)
    split_at = partial(draw_split, entropy, len(starts), units)
    split = split_at(SAFETY_FRACTION if safety_fraction is None else safety_fraction)
    if logs.continuous is not None:
        return improve_continuous(
            logs,
            delta,
            split,
            units,
            features=names,
            learner=learner,
            l2=l2,
            method=method,
            seed=seed,
        )

    encode = partial(encode_logs, logs, names, units, learner, seed)
    prepare = partial(prepare_search, logs, delta, method, l2)
    encoded = encode(split)
    prepared = None
    if safety_fraction is None and learner.network.is_linear:
        # A quick model, which has no trees, decides whether the test can spare some episodes.
        prepared = prepare(encoded, replace(learner, with_trees=False))
        share = safety_share_needed(prepared, split)
        if share < SAFETY_FRACTION or learner.with_trees:
            prepared = None
        if share < SAFETY_FRACTION:
            # Every split follows the same random order, so the deciding episodes stay candidates.
            split = split_at(share)
            encoded = encode(split)
    if prepared is None:
        prepared = prepare(encoded, learner)

    plan = prepared.plan
    encoder = encoded.family.encoder
    notes = notes_on_encoding(encoder)
    result = run(jax.random.key(seed), prepared.evaluator, split, plan.start, plan.search, notes)

    layers, trees = plan.stored(result.unsafe_candidate)
    are_booleans = frame[logs.action_column].dtype.kind == "b"
    policy = Policy(
        actions=_labels(logs, encoded.allowed, are_booleans=are_booleans),
        encoder=encoder,
        layers=layers,
        logged_columns=logs.logged_columns,
        certificate=policy_report_as_json(result, logs) | record_of_run(logs, split, names, seed),
        fixed_split=logs.fixed_split,
        trees=trees,
    )
    return replace(result, unsafe_candidate=policy).without_small_groups()


def _labels(
    logs: Logs, allowed: Int[np.ndarray, " allowed"], *, are_booleans: bool
) -> tuple[Value, ...]:
    """Return the allowed actions as the table has them. Booleans were read as 0 and 1."""
    labels = tuple(logs.actions[position] for position in allowed)
    return tuple(map(bool, labels)) if are_booleans else labels
