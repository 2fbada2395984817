"""This module reads a table that has a row for each logged step.

`log_options` checks the arguments that describe the table, `logged_steps` reads and checks each
cell, and `grouping` finds the episodes. The statistical checks, which ask whether the logs as a
whole can be believed, are in `checks`.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import jax
import numpy as np
from jaxtyping import Bool, Int

from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.objective import GivenUnit
from seldojax.constraints.constraint import Constraint
from seldojax.data.arrays import as_array
from seldojax.data.column import read_column
from seldojax.data.frames import TableLike, is_pandas
from seldojax.data.identifiers import columns_of, read_units
from seldojax.data.quoting import Value
from seldojax.data.split import Units
from seldojax.data.table import Table, find_name
from seldojax.errors import InputError
from seldojax.policies.columns import RowPlace, numbered_from_0, values_of
from seldojax.policies.continuous.reading import ContinuousActions
from seldojax.policies.episodes import Episodes, Steps, first_steps, members
from seldojax.policies.fixed_split import FIXED_SPLIT_ASSUMPTION
from seldojax.policies.grouping import changed_rows, find_episodes
from seldojax.policies.language import read_returns
from seldojax.policies.log_options import LogOptions, require_complete
from seldojax.policies.logged_steps import as_tested, read_steps
from seldojax.policies.returns import Group, Rewards, measures_in, return_of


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
    require_complete(options)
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
    read = read_steps(table, rewards, options, place)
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
        steps, assumption = as_tested(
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
