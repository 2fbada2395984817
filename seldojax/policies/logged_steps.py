"""This module reads the action, the rewards and the probabilities in each row of a table of logs.

The steps stay in the table's order. `logs` then joins them into episodes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from seldojax.data.arrays import AnyArray
from seldojax.data.column import Column
from seldojax.data.quoting import Value, quote_name, quote_value
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.policies.columns import (
    RowPlace,
    column_of_numbers,
    columns_by_action,
    matrix_of,
    values_of,
)
from seldojax.policies.continuous.reading import ContinuousActions, read_continuous
from seldojax.policies.episodes import Steps, step_faults
from seldojax.policies.fixed_split import read_fixed_split
from seldojax.policies.log_options import LogOptions
from seldojax.policies.returns import Rewards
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


class LoggedSteps(NamedTuple):
    """`LoggedSteps` holds the steps in the table's order. Its other fields are as in `Logs`."""

    steps: Steps[np.ndarray]
    actions: tuple[Value, ...]
    outcomes: tuple[str, ...]
    logged_columns: tuple[str, ...]
    fixed_split: tuple[float, ...]
    continuous: ContinuousActions | None = None


def read_steps(table: Table, rewards: Rewards, options: LogOptions, place: RowPlace) -> LoggedSteps:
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
    return LoggedSteps(steps, actions, outcome_names, tuple(by_action.values()), fixed_split)


def _read_continuous_steps(
    table: Table, paid: Sequence[Column], rewards: Rewards, options: LogOptions, place: RowPlace
) -> LoggedSteps:
    """Do as `read_steps` does, for an action that is a number with a density."""
    taken = column_of_numbers(table, options["action"], "a continuous action")
    density = column_of_numbers(table, str(options["density"]), "a density")
    action = np.zeros(taken.rows, np.int32)
    steps: Steps[np.ndarray] = Steps(np.empty((taken.rows, 0)), action, matrix_of(paid), None)
    _refuse_faults(step_faults(steps, rewards, actions=1), (taken, *paid), place)
    continuous = read_continuous(
        taken, density, options.get("action_range"), exact=options.get("exact_probabilities", False)
    )
    outcomes = tuple(column.name for column in (taken, *paid, density))
    return LoggedSteps(
        steps, (), outcomes, logged_columns=(), fixed_split=(), continuous=continuous
    )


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


def as_tested(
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
