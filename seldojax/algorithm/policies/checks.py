"""The checks that logs must pass before a policy is tested on them.

Each refuses logs that would void the promise: a range read from the rewards, people who repeat,
copies, or wrong probabilities. A refusal only turns a result into none, so it may read every step.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from seldojax.algorithm.identifiers import is_named_like_a_person, refuse_repeats
from seldojax.algorithm.policies.context import likely_context, numbers_of
from seldojax.algorithm.policies.copies import ADVICE, refuse_copied_episodes, refuse_copied_steps
from seldojax.algorithm.policies.episodes import Steps, members, most_probability, places_of
from seldojax.algorithm.policies.evaluator import OffPolicy
from seldojax.algorithm.policies.frequencies import Partition
from seldojax.algorithm.policies.logs import Logs
from seldojax.algorithm.policies.propensities import require_right_probabilities
from seldojax.algorithm.policies.returns import Group, Return, Rewards
from seldojax.algorithm.policies.rounding import describe_rounding
from seldojax.constraints.column import Column
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.copied_range import refuse_copied_range
from seldojax.constraints.quoting import quote_name, quote_value
from seldojax.data.arrays import is_traced, to_host
from seldojax.data.chance import Mask
from seldojax.data.copies import refuse_copies
from seldojax.data.hashing import row_hashes
from seldojax.data.rows import take_rows
from seldojax.data.split import Units

_MOST_CLASSES = 100  # of a column in which the frequencies are checked
_STEP_NUMBER = re.compile(r"(?i)t|(time[ _]?)?step([ _]?(id|index|no|number))?")


def check_logs(
    logs: Logs,
    unit: str | bool | None,
    features: Sequence[str] = (),
    policy: Float[np.ndarray, "steps actions"] | None = None,
    policy_columns: Sequence[str] = (),
) -> Units | None:
    """Raise an error if a table of logs would void the promise, or else give each episode's unit.

    Args:
        logs: what `read_logs` gave.
        unit: the user's argument.
        features: the columns that the policy sees.
        policy, policy_columns: the probabilities of a policy that was made elsewhere, and the
            names of the columns that hold them.
    """
    _refuse_copied_ranges(logs.rewards, logs.steps)
    units = logs.units(unit)
    source = {str(key): logs.source[key] for key in logs.source}
    declared = [logs.table.column(name) for name in dict.fromkeys([*features, *logs.grouping])]
    known = {}
    for name in [*(column.name for column in declared), *(logs.context or ())]:
        if (values := numbers_of(name, source[name])) is not None:
            known[name] = values[logs.rows]
    if unit is not False:
        groups = partial(_episodes_measured, logs.constraints, logs.groups_at_start)
        refuse_repeats([logs.starts], units, groups, option="unit")
        compared = {name: each for name, each in source.items() if name not in (logs.episode, unit)}
        _refuse_copies(logs, compared, known, units)
    guessed = {}
    if logs.context is None:
        excluded = {*known, *logs.outcomes, *logs.logged_columns, *policy_columns}
        guessed = likely_context(logs, excluded | {logs.episode, unit})
    require_right_probabilities(
        logs.steps,
        logs.length,
        logs.actions,
        _described(known),
        guessed=_described(guessed),
        partitions=(each for column in declared for each in _partition(column, logs.rows)),
        units=units,
        policy=policy,
    )
    return units


def check_episodes(
    evaluator: OffPolicy,
    data: Mapping[str, ArrayLike],
    constraints: Sequence[Constraint],
    unit: object,
    units: Units | None,
) -> str:
    """Raise an error if the padded episodes of `qsa` would void the promise, or else give a note.

    `data` is as the user gave it, and `units` is what `read_units` made of `unit`. Traced episodes
    cannot be checked.
    """
    if is_traced(evaluator.episodes):
        return ""
    spec = evaluator.spec
    episodes = to_host(evaluator.episodes)
    length = episodes.length.astype(int)
    steps = take_rows(episodes.steps, places_of(episodes.first, length))
    features = steps.features.reshape(len(steps.action), -1)
    assert spec.scores is not None
    actions = spec.scores.jaxpr.value.out_avals[0].size
    _refuse_copied_ranges(spec.rewards, steps)
    if unit is not False:
        names = _measured_groups(constraints)
        groups = [(names[x], episodes.member[:, spec.groups.index(x)]) for x in names]
        refuse_repeats([data], units, lambda: groups, option="unit")
        if not spec.rewards.one_step:
            hashes = row_hashes([features, steps.action, steps.rewards])
            refuse_copied_episodes(hashes, most_probability(steps, actions), length, units)
    known = {f"feature {at} (counting from 0)": column for at, column in enumerate(features.T)}
    for at, member in enumerate(episodes.member.T[1:], 1):
        known[f"group number {at} of the constraints"] = np.repeat(member, length)
    require_right_probabilities(steps, length, range(actions), known, units=units)
    return "" if steps.rounding is None else describe_rounding(steps.rounding)


def _refuse_copied_ranges(rewards: Rewards, steps: Steps) -> None:
    for at, name in enumerate(rewards.names):
        called = f"The range of {name!r}" if at else "The reward's range"
        refuse_copied_range(called, rewards.low[at], rewards.high[at], steps.rewards[:, at])


def _measured_groups(constraints: Sequence[Constraint]) -> dict[Group, str]:
    """Return each group that a constraint reads, with the name of one of its measures."""
    measures = (measure for each in constraints for measure in each.measures)
    return {x.fn.group: x.name for x in measures if isinstance(x.fn, Return) and x.fn.group}


def _episodes_measured(
    constraints: Sequence[Constraint], columns: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, Mask]]:
    """Yield the episodes of each group that a constraint reads, from their `columns`."""
    for group, name in _measured_groups(constraints).items():
        yield name, members([group], columns, len(next(iter(columns.values()))))[:, 0]


def _refuse_copies(
    logs: Logs,
    columns: Mapping[str, ArrayLike],
    known: Mapping[str, np.ndarray],
    units: Units | None,
) -> None:
    """Refuse copies among the table's rows, within its episodes and of whole episodes.

    `columns` are the table's, and `known` those that were declared, in the order of the steps.
    """
    episode = np.empty(len(logs.rows), np.intp)
    episode[logs.rows] = np.repeat(np.arange(len(logs.length)), logs.length)

    def rows_measured() -> Iterator[tuple[str, Mask]]:
        for name, mask in _episodes_measured(logs.constraints, logs.groups_at_start):
            yield name, mask[episode]

    owners = None if logs.episode is None else episode
    refuse_copies(
        {name: each for name, each in columns.items() if not is_named_like_a_person(name)},
        advice=ADVICE,
        units=owners if units is None else units[episode],
        label=logs.rewards.names[0],
        subsets=rows_measured,
    )
    if logs.episode is None:
        return
    steps = logs.steps
    hashes = row_hashes([steps.action, steps.rewards, *known.values()])
    counters = [name for name in columns if _STEP_NUMBER.fullmatch(name)]
    refuse_copied_steps(
        hashes, logs.length, {x: np.asarray(columns[x])[logs.rows] for x in counters}
    )
    refuse_copied_episodes(hashes, most_probability(steps, len(logs.actions)), logs.length, units)


def _described(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"column {name!r}": values for name, values in columns.items()}


def _partition(column: Column, rows: np.ndarray) -> Iterator[Partition]:
    """Yield the column's values as classes or, if they are many numbers, its two halves."""
    if column.exact is None:
        return
    values = column.exact[rows]
    where = f" where {quote_name(column.name)}"
    some = np.unique(values[:: len(values) // 10_000 + 1])
    if len(some) <= _MOST_CLASSES:
        firsts, classes = np.unique(values, return_index=True, return_inverse=True)[1:]
        shown = (quote_value(column.value_at(row)) for row in rows[firsts])
        yield classes.astype(np.int32), [f"{where} == {each}" for each in shown]
    elif column.kind == "number":
        middle = some[len(some) // 2]
        yield values >= middle, [f"{where} {sign} {middle:.4g}" for sign in ("<", ">=")]
