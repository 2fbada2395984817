"""This module finds the episodes in logs that flag each one's last step.

Such logs have no identifier of the episode, so each one's rows must lie together. The safety test
takes an episode that is shorter than the horizon to earn nothing more. So one that was cut off
sooner, or that was still running when the logs ended, must not be passed to it as finished.
"""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from seldojax.data.column import Column, read_column
from seldojax.data.frames import TableLike
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.policies.columns import RowPlace, values_of
from seldojax.policies.episodes import first_steps, times_of

# A column of flags with such a name is taken to mark the episodes that were cut off.
_TRUNCATED = re.compile(r"(?i)(.*[ _.])?(truncated|truncations?|time[ _]?outs?|timed[ _]?out)")
# A column of numbers with such a name is taken to count the steps.
_STEP_NUMBER = re.compile(r"(?i)(time[ _]?)?step([ _]?(id|index|no|number))?")


class FlaggedEpisodes(NamedTuple):
    """`FlaggedEpisodes` describes the finished episodes, which lie end to end from the first row.

    Attributes:
        length: each one's number of steps.
        columns: the names of the columns of flags.
        note: a sentence for the report if an unfinished episode was left out, or else "".
    """

    length: Int[np.ndarray, " episodes"]
    columns: tuple[str, ...]
    note: str


def read_flagged_episodes(
    table: Table,
    source: TableLike,
    terminal: str,
    truncated: str | None,
    horizon: int,
    place: RowPlace,
) -> FlaggedEpisodes:
    """Return the episodes that the flags mark. See `read_logs` and `improve` for the arguments."""
    flags = [_read_flags(table, name) for name in (terminal, truncated) if name is not None]
    is_last = np.any([values_of(column) for column in flags], axis=0)
    ends = np.union1d(np.flatnonzero(is_last) + 1, [len(is_last)])
    length = np.diff(ends, prepend=0)
    if length.max() > horizon:
        start = int(first_steps(length)[length.argmax()])
        raise InputError(
            f"The episode that starts in {place(start)} has {length.max():,} steps, over the"
            f" horizon of {horizon:,}. If a time limit cut episodes off, pass truncated= with the"
            " column that marks where."
        )

    step = times_of(length)
    if truncated is not None:
        _require_cut_at_horizon(table.column(truncated), step, horizon, place, advice="")
    _require_agreement(source, step, horizon, place)

    note = ""
    # An episode that has reached the horizon is whole, whether or not it has a flag.
    if not is_last[-1] and length[-1] < horizon:
        if len(length) == 1:
            raise InputError(f"Column {flags[0].name!r} marks the end of no episode")
        note = f"The last episode is unfinished after step {length[-1]:,}, so it is left out."
        length = length[:-1]
    return FlaggedEpisodes(length, tuple(column.name for column in flags), note)


def _read_flags(table: Table, name: str) -> Column:
    """Return a column that has true or false, or 1 or 0, in every row."""
    column = table.column(name)
    column.require_filled("the flag of an episode's end")
    column.refuse_rows(
        ~np.isin(values_of(column), (0, 1)), "the flag of an episode's end is 1 or 0, true or false"
    )
    return column


def _require_cut_at_horizon(
    truncated: Column,
    step: Int[np.ndarray, " rows"],
    horizon: int,
    place: RowPlace,
    *,
    advice: str,
) -> None:
    """Raise an error if an episode was cut off before the horizon, so that rewards are unknown."""
    is_early = (values_of(truncated) == 1) & (step + 1 < horizon)
    if is_early.any():
        row = int(is_early.argmax())
        raise InputError(
            f"Column {truncated.name!r} cuts an episode off in {place(row)}, after step"
            f" {step[row] + 1:,}, so its rewards up to the horizon of {horizon:,} are unknown. The"
            f" horizon must be the time limit at which episodes were cut off.{advice}"
        )


def _require_agreement(
    source: TableLike, step: Int[np.ndarray, " rows"], horizon: int, place: RowPlace
) -> None:
    """Raise an error if another column shows that the flags do not mark the true episodes."""
    for key in source:
        name = str(key)
        if not (_TRUNCATED.fullmatch(name) or _STEP_NUMBER.fullmatch(name)):
            continue
        column = read_column(name, source[key])
        if column.kind != "number":
            continue
        if _TRUNCATED.fullmatch(name):
            if set(column.values) <= {0, 1}:
                advice = " Then pass truncated= with this column. If it is no such flag, rename it."
                _require_cut_at_horizon(column, step, horizon, place, advice=advice)
            continue
        has_fallen = _falls(column) & (step > 0)
        if has_fallen.any():
            raise InputError(
                f"Column {name!r} goes backwards in {place(int(has_fallen.argmax()))}, although no"
                " flag ends the episode before it. With flags, each episode's rows must lie"
                " together and in order. Otherwise pass episode=, or rename the column if it does"
                " not count steps."
            )


def _falls(column: Column) -> Bool[np.ndarray, " rows"]:
    """Mark the rows whose number is less than the one before. Blanks are never marked."""
    numbers = np.asarray(column.array, float)
    return np.diff(numbers, prepend=numbers[0]) < 0
