"""This module lets a monitor watch a policy, on logs of that policy's own actions.

Such logs need no importance weights. Each episode becomes one row that holds its discounted
returns, and `J` is a plain mean of bounded values. The rest of the monitor then works as it does
for a model. `baselines.py` supplies `J_logged` and `J_always`, which these logs do not show.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Array, Int

from seldojax.bounds.sample import Support
from seldojax.constraints.constraint import Constraint, context, resolve
from seldojax.constraints.context import column_reader
from seldojax.constraints.measure import Measure
from seldojax.constraints.source import one_line
from seldojax.data.frames import TableLike
from seldojax.data.quoting import folded, quote_name
from seldojax.data.rows import Data, RowFn, as_data
from seldojax.data.table import Table
from seldojax.data.theta import Theta
from seldojax.errors import InputError
from seldojax.io.marked import checksum
from seldojax.monitoring.baselines import Baseline, find_baseline
from seldojax.monitoring.settings import MonitorSettings, ResolvedBatch, require_same_settings
from seldojax.monitoring.state import State
from seldojax.policies.columns import column_of_numbers, matrix_of, values_of
from seldojax.policies.episodes import first_steps
from seldojax.policies.grouping import FoundEpisodes, changed_rows, find_episodes
from seldojax.policies.record import discounted_returns
from seldojax.reports.policy_schema import PolicyCertificate
from seldojax.reports.return_names import fixed_actions_by_name, returns_by_name

# A state file knows its policy by this many hexadecimal digits of the certificate's checksum.
_IDENTITY_DIGITS = 12


@dataclass(frozen=True)
class NewEpisodes:
    """`NewEpisodes` hold a batch of a deployed policy's logs.

    Attributes:
        frame: the first row of each episode, with its returns in place of that row's rewards.
        steps: the batch as it was given, with a row for each step.
        rows: the rows of `steps`, with each episode's together and in order.
        length: each episode's number of steps.
        rewards: the batch's own spelling of each reward column of the certificate.
        episode: its spelling of the column of episodes, or None if there is none.
        flags: the columns that flag the episodes' ends, if those take the place of that column.
    """

    frame: pd.DataFrame
    steps: Table
    rows: Int[np.ndarray, " steps"]
    length: Int[np.ndarray, " episodes"]
    rewards: dict[str, str]
    episode: str | None
    flags: tuple[str, ...]

    @classmethod
    def of(
        cls,
        given: TableLike,
        steps: Table,
        settings: MonitorSettings,
        check_columns: Callable[[list[str]], None] | None,
    ) -> "NewEpisodes":
        """Read a batch, and refuse a reward outside its range or an episode over the horizon."""
        certificate = _certificate_in(settings)
        ranges = certificate["reward_ranges"]
        if check_columns is not None:
            check_columns([*ranges, *filter(None, [settings.episode])])
        paid = [column_of_numbers(steps, name, "a reward") for name in ranges]
        for column, (low, high) in zip(paid, ranges.values(), strict=True):
            values = values_of(column).astype(float)
            column.refuse_rows(
                (values < low) | (values > high),
                f"the policy was certified for rewards from {low:g} to {high:g}",
            )

        found = _whole_episodes(given, steps, settings, paid[0].rows)
        rows = found.rows
        length = found.length
        returns = discounted_returns(matrix_of(paid)[rows], length, certificate["gamma"])
        frame = pd.DataFrame(given).rename(columns=str).iloc[rows[first_steps(length)]].copy()
        for column, values in zip(paid, returns.T, strict=True):
            frame[column.name] = values
        spellings = {name: column.name for name, column in zip(ranges, paid, strict=True)}
        episode = None if settings.episode is None else steps.column(settings.episode).name
        episodes = cls(frame, steps, rows, length, spellings, episode, found.flags)
        if found.flags and isinstance(settings.unit, str):
            episodes._require_fixed(settings.unit, "its episode began with another unit")
        return episodes

    def require_fixed_group(self, name: str, certificate: PolicyCertificate) -> None:
        """Raise an error unless a column that defines a group is fixed before the first action."""
        outcomes = [*self.rewards.values(), *self.flags, certificate.get("action", "")]
        if folded(name) in map(folded, outcomes):
            raise InputError(
                "A group must be fixed before the first action, so it cannot depend on column"
                f" {name!r}"
            )
        self._require_fixed(name, "a group must be fixed at its episode's start")

    def _require_fixed(self, name: str, rule: str) -> None:
        """Raise an error that ends with `rule` if a column changes within an episode."""
        column = self.steps.column(name)
        column.refuse_rows(changed_rows(column, self.rows, self.length), rule)


def _whole_episodes(
    given: TableLike, steps: Table, settings: MonitorSettings, rows: int
) -> FoundEpisodes:
    """Find the episodes among a batch's rows as `improve` does, but refuse an unfinished one."""
    certificate = _certificate_in(settings)
    found = find_episodes(
        steps,
        given,
        rows,
        episode=settings.episode,
        terminal=certificate.get("terminal"),
        truncated=certificate.get("truncated"),
        horizon=certificate["horizon"],
    )
    if len(found.rows) < rows:
        raise InputError(
            f"The batch's last episode, from row {len(found.rows):,} (counting from 0), is"
            " unfinished. Move its rows to the batch in which it ends."
        )
    return found


def resolve_returns(
    settings: MonitorSettings, state: State, table: Table, episodes: NewEpisodes
) -> ResolvedBatch:
    """Do what `resolve_batch` does, for a policy. `table` was made from `episodes.frame`."""
    certificate = _certificate_in(settings)
    constraints = []
    baselines: list[Baseline | None] = []
    for text in settings.constraints:
        assert isinstance(text, str)
        constraint, of_measures = _resolve_one(text, table, episodes, certificate)
        constraints.append(constraint)
        baselines += of_measures
    fixed_settings: dict[str, object] = {
        "task": settings.task,
        "policy": checksum(certificate)[:_IDENTITY_DIGITS],
        "model": settings.name,
        "constraints": [constraint.text for constraint in constraints],
        "delta": settings.deltas,
        "column of episodes": episodes.episode and folded(episodes.episode),
    }
    require_same_settings(state, fixed_settings)
    return ResolvedBatch(
        data=as_data(table.data),
        constraints=constraints,
        fixed_settings=fixed_settings,
        groups=[],
        classes=None,
        positive=None,
        baselines={slot: each for slot, each in enumerate(baselines) if each is not None},
        row_name="episodes" if episodes.episode or episodes.flags else "rows",
    )


def _certificate_in(settings: MonitorSettings) -> PolicyCertificate:
    """Return the certificate of the policy that a monitor with these settings watches."""
    assert settings.policy is not None
    return settings.policy


def _resolve_one(
    text: str, table: Table, episodes: NewEpisodes, certificate: PolicyCertificate
) -> tuple[Constraint, list[Baseline | None]]:
    """Return a constraint, and the baseline of each measure that the new logs do not show."""
    rewards = list(episodes.rewards)
    returns = returns_by_name(rewards) | fixed_actions_by_name(text, rewards)
    measures = {
        name: Measure(
            column_reader(episodes.rewards[named.reward]),
            name,
            support=_support_of(named.reward, certificate),
        )
        for name, named in returns.items()
    }
    constraint = resolve(text, context(table, measures=measures, complete=False))
    shown = one_line(text.strip())

    resolved = []
    baselines: list[Baseline | None] = []
    for measure in constraint.measures:
        for condition in measure.conditions:
            episodes.require_fixed_group(str(condition.key), certificate)
        name = _name_of(measure, returns)
        if name is None or constraint.formula.derivation is not None:
            raise InputError(f"Cannot monitor {shown}: only plain means of returns can be watched.")
        named = returns[name]
        if named.policy == "new":
            resolved.append(measure)
            baselines.append(None)
            continue
        unquoted = replace(measure, name=measure.name.replace(quote_name(name), name, 1))
        baseline = find_baseline(named, unquoted, certificate, shown)
        constant = _constant(baseline.mean, episodes.rewards[named.reward])
        resolved.append(Measure(constant, unquoted.name, support=measure.support))
        baselines.append(baseline)
    return replace(constraint, text=shown, measures=tuple(resolved)), baselines


def _name_of(measure: Measure, names: Iterable[str]) -> str | None:
    """Return the name whose plain mean a parsed measure is, or None if it is anything else."""
    conditions = ", ".join(map(str, dict.fromkeys(measure.conditions)))
    written = measure.name.removesuffix(f" | [{conditions}]")
    return next((name for name in names if written in (name, quote_name(name))), None)


def _support_of(reward: str, certificate: PolicyCertificate) -> Support:
    """Return the range of an episode's return. Each step after its end pays 0."""
    low, high = certificate["reward_ranges"][reward]
    later_discounts = float(np.sum(certificate["gamma"] ** np.arange(1, certificate["horizon"])))
    return Support(low + later_discounts * min(low, 0), high + later_discounts * max(high, 0))


def _constant(value: float, column: str) -> RowFn:
    """Return a measure's function that gives this value once for each row of a column."""

    def repeat(theta: Theta, data: Data) -> Array:
        return 0 * data[column] + value

    return repeat
