"""This module reads a table that has a row for each logged step.

It checks each cell, and the arguments that describe the table. `grouping` finds the episodes. The
statistical checks, which ask whether the logs as a whole can be believed, are in `checks`.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict, Unpack

import jax
import numpy as np
from jaxtyping import Bool, Int

from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.objective import GivenUnit
from seldojax.constraints.constraint import Constraint
from seldojax.data.arrays import AnyArray, as_array
from seldojax.data.column import Column, read_column
from seldojax.data.frames import TableLike, is_pandas
from seldojax.data.identifiers import columns_of, read_units
from seldojax.data.quoting import Value, quote_name, quote_value
from seldojax.data.split import Units
from seldojax.data.table import Table, find_name
from seldojax.errors import InputError
from seldojax.policies.columns import (
    RowPlace,
    column_of_numbers,
    columns_by_action,
    matrix_of,
    numbered_from_0,
    values_of,
)
from seldojax.policies.continuous.reading import ContinuousActions, read_continuous
from seldojax.policies.episodes import Episodes, Steps, first_steps, members, step_faults
from seldojax.policies.fixed_split import FIXED_SPLIT_ASSUMPTION, read_fixed_split
from seldojax.policies.grouping import changed_rows, find_episodes
from seldojax.policies.language import read_returns
from seldojax.policies.returns import Group, Rewards, measures_in, return_of
from seldojax.policies.rounding import describe_rounding, rounding_errors

# Every action is scored at every step. A column with more values is probably not one of actions.
# The limit is a judgement.
_MOST_ACTIONS = 1000
# One probability for all the rows is taken as 1/K if it is within this share of it, so that 0.33
# stands for a third. The second number is the spread that still counts as one probability.
_UNIFORM_TOLERANCE = 0.02
_SAME_PROBABILITY = 1e-6
# A message about a row shows at most this many of its probabilities.
_MOST_PROBABILITIES_SHOWN = 12
_WHAT_TO_LOG = (
    "The logs need the probabilities with which their actions were drawn: pass probability= or pass"
    ' logging=. For a fixed split, as in an A/B test, pass logging={"a": 0.7, "b": 0.3}. If the'
    " probabilities were not recorded, no policy can be certified from these logs, since estimates"
    " of them void the promise. From now on, draw each action at random, and log the features, the"
    " action, the reward and every action's probability at that moment, with all its digits."
    " For a continuous action, log its density, and pass density=."
)


class LogOptions(TypedDict, total=False):
    """These keyword arguments describe a table of logs. `improve` documents each of them.

    A function that passes them on declares `**options: Unpack[LogOptions]`.
    """

    action: str
    reward: str
    reward_range: Sequence[float]
    probability: str | None
    logging: str | Mapping[Value, float] | None
    episode: str | None
    terminal: str | None
    truncated: str | None
    gamma: float | None
    horizon: int | None
    other_rewards: Mapping[str, Sequence[float]] | None
    context: Sequence[str] | None
    exact_probabilities: bool
    density: str | None
    action_range: Sequence[float] | None


@dataclass(frozen=True)
class Logs:
    """`Logs` holds a table of logs that has been read, with the constraints on its policy.

    Attributes:
        table: the table's columns, as the constraints read them.
        source: the table as the user gave it.
        constraints: the constraints, whose measures are returns.
        rewards: the reward columns, the discount and the horizon.
        outcomes: the columns that are known only after the action. They are the action's, the
            rewards', that of the logged action's probability if there is one, and any flags of an
            episode's end, in this order.
        actions: the actions' labels. A step's action is a position among them.
        logged_columns: the columns that hold each action's probability, if the logs have such.
        steps: the steps, with no features, and with each episode's together.
        rows: the row of the table that each step came from. An unfinished episode's are left out.
        length: each episode's number of steps.
        assumption: sentences that tell a report's reader what is assumed of the logs.
        episode: the column that says which episode a row belongs to, if there is one.
        context: the other columns that were known before the action, or None if they are to be
            guessed.
        fixed_split: each action's probability, if the user gave one split for all the steps.
        terminal: the column that flags each episode's last step, if there is one.
        continuous: the actions and their densities, if the action is a number with a density.
            `actions` is then empty, and each step has the action 0 and its density as `logged`.
        truncated: the column that flags the episodes that a time limit cut off, if there is one.
    """

    table: Table
    source: TableLike
    constraints: list[Constraint]
    rewards: Rewards
    outcomes: tuple[str, ...]
    actions: tuple[Value, ...]
    logged_columns: tuple[str, ...]
    steps: Steps[np.ndarray]
    rows: Int[np.ndarray, " steps"]
    length: Int[np.ndarray, " episodes"]
    assumption: str
    episode: str | None
    context: tuple[str, ...] | None
    fixed_split: tuple[float, ...] = ()
    terminal: str | None = None
    continuous: ContinuousActions | None = None
    truncated: str | None = None

    @property
    def has_episodes(self) -> bool:
        """Return whether a column joins rows into episodes. Otherwise each row is one."""
        return self.episode is not None or self.terminal is not None

    @property
    def action_column(self) -> str:
        """Return the name of the column of the logged actions."""
        return self.outcomes[0]

    @property
    def group_columns(self) -> list[str]:
        """Return the names of the columns that define the constraints' groups."""
        groups = [return_of(measure).group for measure in measures_in(self.constraints)]
        return sorted({str(condition.key) for group in groups for condition in group})

    @property
    def first(self) -> Int[np.ndarray, " episodes"]:
        """Return the position of each episode's first step."""
        return first_steps(self.length)

    @cached_property
    def starts(self) -> TableLike:
        """Return the table as the user gave it, with only the first row of each episode."""
        rows = self.rows[self.first]
        if is_pandas(self.source):
            return self.source.iloc[rows]
        return {name: np.asarray(column)[rows] for name, column in self.source.items()}

    def members(self, groups: Sequence[Group]) -> Bool[np.ndarray, "episodes groups"]:
        """Return whether each episode is in each group, going by its first step."""
        rows = self.rows[self.first]
        at_start: dict[Hashable, np.ndarray] = {}
        for name in self.group_columns:
            column = self.table.column(name)
            at_start[column.key] = values_of(column)[rows]
        return np.asarray(members(groups, at_start, len(self.length)))

    def episodes(self, groups: Sequence[Group], steps: Steps[np.ndarray]) -> Episodes:
        """Return the episodes in dtypes that JAX can hold. `steps` are ours, with features."""
        return Episodes(
            steps=jax.tree.map(lambda array: as_array("The logs", array), steps),
            first=self.first.astype(np.int32),
            length=self.length.astype(np.int32),
            member=self.members(groups),
        )

    def units(self, unit: GivenUnit) -> Units | None:
        """Return each episode's unit, given the user's argument of that name."""
        if unit is not None and not isinstance(unit, str | bool):
            raise InputError("unit must name a column of the logs, or be False")
        if isinstance(unit, str) and self.terminal is not None:
            _require_one_unit_per_episode(self, unit)
        return read_units([self.starts], unit, len(self.length), option="unit")


def read_logs(
    table: Table,
    source: TableLike,
    constraints: GivenConstraints,
    place: RowPlace = numbered_from_0,
    **options: Unpack[LogOptions],
) -> Logs:
    """Read a table of logs, and raise an error that names the cause of any fault in it.

    Args:
        table, source: the table's columns once read, and as the user gave them.
        constraints: as in `improve`.
        place: says where the user finds a row.
        options: the arguments of `improve` that describe the logs.
    """
    _require_complete(options)
    gamma = options.get("gamma")
    horizon = options.get("horizon")
    episode = options.get("episode")
    rewards = Rewards.of(
        str(options["reward"]),
        options.get("reward_range"),
        options.get("other_rewards"),
        gamma=1 if gamma is None else gamma,
        horizon=1 if horizon is None else horizon,
    )
    read = _read_steps(table, rewards, options, place)
    rows, length, flags, note = find_episodes(
        table,
        source,
        len(read.steps.action),
        episode=episode,
        terminal=options.get("terminal"),
        truncated=options.get("truncated"),
        horizon=int(rewards.horizon),
        place=place,
    )
    outcomes = (*read.outcomes, *(name for name in flags if name not in read.outcomes))
    if read.continuous is None:
        steps, assumption = _as_tested(
            read.steps, len(read.actions), options.get("exact_probabilities", False)
        )
    else:
        steps = read.steps._replace(logged=read.continuous.density)
        assumption = read.continuous.assumption
    sentences = (FIXED_SPLIT_ASSUMPTION if read.fixed_split else "", assumption, note)
    # The groups are found in NumPy, so their conditions need not be rounded to 32 bits.
    with jax.enable_x64(True):
        resolved = read_returns(constraints, table, rewards, outcomes, actions=read.actions)
    logs = Logs(
        table=table,
        source=source,
        constraints=resolved,
        rewards=rewards,
        outcomes=outcomes,
        actions=read.actions,
        logged_columns=read.logged_columns,
        steps=jax.tree.map(lambda array: array[rows], steps),
        rows=rows,
        length=length,
        assumption=" ".join(filter(None, sentences)),
        episode=None if episode is None else find_name(episode, list(table.columns)),
        context=_read_context(options.get("context"), table, outcomes),
        fixed_split=read.fixed_split,
        terminal=flags[0] if flags else None,
        continuous=read.continuous,
        truncated=flags[1] if len(flags) > 1 else None,
    )
    _require_fixed_groups(logs, place)
    return logs


def _require_complete(options: LogOptions) -> None:
    """Raise an error if an argument is unknown or missing, or does not go with the others."""
    unknown = [name for name in options if name not in LogOptions.__annotations__]
    if unknown:
        raise InputError(f"There is no argument {unknown[0]!r}")
    if options.get("action") is None or options.get("reward") is None:
        raise InputError("Logs need the columns of their actions and rewards: action= and reward=")
    if options.get("density") is not None:
        if options.get("probability") is not None or options.get("logging") is not None:
            raise InputError("density= takes the place of probability= and logging=: pass only one")
    elif options.get("action_range") is not None:
        raise InputError("action_range is for a continuous action: pass density=, its column")
    elif options.get("probability") is None and options.get("logging") is None:
        raise InputError(_WHAT_TO_LOG)
    if options.get("probability") is not None and options.get("logging") is not None:
        raise InputError("Give the probabilities in one way: pass probability= or pass logging=")
    horizon = options.get("horizon")
    has_terminal = options.get("terminal") is not None
    if options.get("episode") is not None and has_terminal:
        raise InputError("Mark the episodes in one way: pass episode= or pass terminal=")
    if options.get("truncated") is not None and not has_terminal:
        raise InputError("A flag of truncation goes with a flag of the true ends: pass terminal=")
    if options.get("episode") is not None or has_terminal:
        if horizon is None:
            raise InputError("Episodes need the most steps that one can have: pass horizon=")
    elif options.get("gamma") is not None or horizon not in (None, 1):
        raise InputError("A discount or a horizon needs episodes: pass episode= or pass terminal=")


class _ReadSteps(NamedTuple):
    """`_ReadSteps` holds the steps in the table's order. Its other fields are as in `Logs`."""

    steps: Steps[np.ndarray]
    actions: tuple[Value, ...]
    outcomes: tuple[str, ...]
    logged_columns: tuple[str, ...]
    fixed_split: tuple[float, ...]
    continuous: ContinuousActions | None = None


def _read_steps(table: Table, rewards: Rewards, options: LogOptions, place: RowPlace) -> _ReadSteps:
    """Read each row's action, rewards and probabilities, and refuse a row that has a fault."""
    paid = [column_of_numbers(table, name, "a reward") for name in rewards.names]
    taken = table.column(options["action"])
    taken.require_filled("the action")
    if not taken.rows:
        raise InputError("The logs have no rows")
    if options.get("density") is not None:
        return _read_continuous_steps(table, paid, rewards, options, place)
    logging = options.get("logging")
    split: dict[Value, float] = {}
    by_action: dict[Value, str] = {}
    if isinstance(logging, Mapping):
        split = read_fixed_split(logging, taken)
    elif logging is not None and not (isinstance(logging, str) and logging == "uniform"):
        by_action = columns_by_action(table, logging, taken)
    actions, action = _read_actions(taken, tuple(split or by_action))
    fixed_split = tuple(split.values())

    outcomes = [taken, *paid]
    probability = options.get("probability")
    if probability is None:
        chances = [column_of_numbers(table, name, "a probability") for name in by_action.values()]
        logged = matrix_of(chances) if chances else None
        if fixed_split:
            logged = np.tile(fixed_split, (taken.rows, 1))
    else:
        of_taken = column_of_numbers(table, probability, "a probability")
        chances = [of_taken]
        logged = values_of(of_taken).astype(float)
        outcomes.append(of_taken)

    steps = Steps(np.empty((taken.rows, 0)), action, matrix_of(paid), logged)
    shown = (taken, *paid, *chances[:_MOST_PROBABILITIES_SHOWN])
    _refuse_faults(step_faults(steps, rewards, len(actions)), shown, place)
    outcome_names = tuple(column.name for column in outcomes)
    return _ReadSteps(steps, actions, outcome_names, tuple(by_action.values()), fixed_split)


def _read_continuous_steps(
    table: Table, paid: Sequence[Column], rewards: Rewards, options: LogOptions, place: RowPlace
) -> _ReadSteps:
    """Do as `_read_steps` does, for an action that is a number with a density."""
    taken = column_of_numbers(table, options["action"], "a continuous action")
    density = column_of_numbers(table, str(options["density"]), "a density")
    action = np.zeros(taken.rows, np.int32)
    steps: Steps[np.ndarray] = Steps(np.empty((taken.rows, 0)), action, matrix_of(paid), None)
    _refuse_faults(step_faults(steps, rewards, actions=1), (taken, *paid), place)
    continuous = read_continuous(
        taken, density, options.get("action_range"), exact=options.get("exact_probabilities", False)
    )
    outcomes = tuple(column.name for column in (taken, *paid, density))
    return _ReadSteps(steps, (), outcomes, logged_columns=(), fixed_split=(), continuous=continuous)


def _refuse_faults(
    faults: Mapping[str, Bool[AnyArray, " rows"]], shown: Sequence[Column], place: RowPlace
) -> None:
    """Raise an error at the first row with a fault, and quote its cells in the `shown` columns."""
    for fault, has_fault in faults.items():
        if has_fault.any():
            row = int(has_fault.argmax())
            cells = ", ".join(
                f"{quote_name(column.name)} is {quote_value(column.value_at(row))}"
                for column in shown
            )
            raise InputError(f"The logs have {fault} in {place(row)}, where {cells}")


def _read_actions(
    taken: Column, declared: tuple[Value, ...]
) -> tuple[tuple[Value, ...], Int[np.ndarray, " rows"]]:
    """Return the actions in order, and the position of each row's action among them.

    `declared` are the actions of a fixed split, or those that have a column of probabilities. If
    there are none, the actions are those that were taken.
    """
    _, first_rows, inverse = np.unique(values_of(taken), return_index=True, return_inverse=True)
    count = len(declared) if declared else len(first_rows)
    if not 2 <= count <= _MOST_ACTIONS or len(first_rows) > _MOST_ACTIONS:
        raise InputError(
            f"A policy chooses among 2 to {_MOST_ACTIONS:,} actions, but column {taken.name!r} has"
            f" {max(count, len(first_rows)):,}. For a continuous action, pass density=."
        )
    seen = [taken.value_at(row) for row in first_rows]
    actions = declared or tuple(taken.values)
    missing = sorted(set(seen) - set(actions))
    if missing:
        raise InputError(f"No column has the probabilities of action {quote_value(missing[0])}")
    positions = np.array([actions.index(action) for action in seen], np.int32)
    return actions, positions[inverse]


def _as_tested(
    steps: Steps[np.ndarray], action_count: int, exact_probabilities: bool
) -> tuple[Steps[np.ndarray], str]:
    """Return the steps with their probabilities as the test takes them, and what that assumes."""
    logged = steps.logged
    uniform = f"to have chosen uniformly among the {action_count:,} actions in the logs."
    if logged is None:
        return steps, f"The logging policy is taken {uniform}"
    is_constant = logged.ndim == 1 and np.ptp(logged) <= _SAME_PROBABILITY
    # The probability must also be clearly nearer to 1/K than to 1/(K - 1), which would mean that
    # one action is impossible in each row.
    tolerance = min(_UNIFORM_TOLERANCE, 1 / (3 * action_count))
    if is_constant and abs(logged[0] * action_count - 1) <= tolerance:
        assumption = (
            f"Every probability is 1/{action_count}, so the logging policy is taken {uniform}"
        )
        return steps._replace(logged=None), assumption

    rounding = None if exact_probabilities else rounding_errors(logged)
    sentences = []
    if logged.ndim == 1:
        sentences.append(
            "Only the logged actions' probabilities are known. The others' may be as small as 0,"
            " and where one is, the test counts the worst rewards from there on. The probabilities"
            " of every action would give a stronger test."
        )
    elif rounding is None:
        logged = logged / logged.sum(axis=1, keepdims=True)
    if rounding is not None:
        sentences.append(describe_rounding(rounding))
    return steps._replace(logged=logged, rounding=rounding), " ".join(sentences)


def _read_context(given: object, table: Table, outcomes: Sequence[str]) -> tuple[str, ...] | None:
    """Return the columns that the user says were known before the action, as the table has them."""
    if given is None:
        return None
    if not isinstance(given, Iterable):
        raise InputError(f"context must be a list of the names of columns, not {given!r}")
    listed = [given] if isinstance(given, str) else given
    names = tuple(find_name(name, list(table.columns)) for name in listed)
    refuse_outcomes(names, outcomes, role="context")
    return names


def refuse_outcomes(names: Iterable[str], outcomes: Sequence[str], *, role: str) -> None:
    """Raise an error if an outcome is among columns that must be known before the action."""
    for name in names:
        if name in outcomes:
            raise InputError(f"Column {name!r} is known only after the action, so it is no {role}")


def _require_one_unit_per_episode(logs: Logs, unit: str) -> None:
    """Raise an error if flags join rows of several units, as in interleaved episodes."""
    # The unit may also be a level of a frame's index, which is not among the table's columns.
    columns = dict(columns_of(logs.source))
    column = read_column(unit, columns[find_name(unit, list(columns))])
    column.refuse_rows(
        changed_rows(column, logs.rows, logs.length),
        "its episode began with another unit. Sort the rows by unit, and then by time",
    )


def _require_fixed_groups(logs: Logs, place: RowPlace) -> None:
    """Raise an error if a column that defines a group changes within an episode."""
    for name in logs.group_columns:
        has_changed = changed_rows(logs.table.column(name), logs.rows, logs.length)
        if has_changed.any():
            raise InputError(
                f"A group must be fixed at its episode's start, but column {name!r} changes in"
                f" {place(int(has_changed.argmax()))}"
            )
