"""This module groups the rows of logs into episodes, and checks that their steps are in order.

An episode's rows share an identifier, or end with a flag. `terminal` reads such flags.
"""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from seldojax.data.column import Column
from seldojax.data.frames import TableLike
from seldojax.data.identifiers import columns_of, read_units
from seldojax.data.quoting import quote_value
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.policies.columns import RowPlace, numbered_from_0, values_of
from seldojax.policies.episodes import first_steps
from seldojax.policies.terminal import read_flagged_episodes

# A column with such a name is taken to give the order of an episode's steps.
_TIME = re.compile(r"(?i)t|(time|date)[ _]?(step|stamp|time)?|step([ _]?(id|index|no|number))?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A time of day falls when it passes midnight, so this share of the steps may go backwards. In
# shuffled logs about half do, and the limit lies midway.
_MOST_BACKWARDS = 0.25


class FoundEpisodes(NamedTuple):
    """`FoundEpisodes` says which rows make up each episode.

    Attributes:
        rows, length: as in `Logs`.
        flags: the columns that flag the episodes' ends, with the terminal one first.
        note: a sentence for the report if rows were left out.
    """

    rows: Int[np.ndarray, " steps"]
    length: Int[np.ndarray, " episodes"]
    flags: tuple[str, ...] = ()
    note: str = ""


def find_episodes(
    table: Table,
    source: TableLike,
    row_count: int,
    *,
    episode: str | None,
    terminal: str | None,
    truncated: str | None,
    horizon: int,
    place: RowPlace = numbered_from_0,
) -> FoundEpisodes:
    """Find the episodes from their identifiers or their flags. With neither, each row is one.

    The table has `row_count` rows. See `read_logs` and `improve` for the other arguments.
    """
    if episode is not None:
        found = FoundEpisodes(*_group_by_episode(table, source, episode, horizon))
    elif terminal is not None:
        flagged = read_flagged_episodes(table, source, terminal, truncated, horizon, place)
        rows = np.arange(flagged.length.sum())
        found = FoundEpisodes(rows, flagged.length, flagged.columns, flagged.note)
    else:
        return FoundEpisodes(np.arange(row_count), np.ones(row_count, int))
    for name, times in columns_of(source):
        if _TIME.fullmatch(name):
            episode_of_step = np.repeat(np.arange(len(found.length)), found.length)
            _require_in_order(name, np.asarray(times)[found.rows], episode_of_step)
    return found


def changed_rows(
    column: Column, rows: Int[np.ndarray, " steps"], length: Int[np.ndarray, " episodes"]
) -> Bool[np.ndarray, " rows"]:
    """Mark the rows in which a column has another value than at their episode's first step.

    `rows` and `length` are as in `FoundEpisodes`. A column that has no exact values is not read.
    """
    has_changed = np.zeros(column.rows, bool)
    if column.exact is not None:
        values = values_of(column)[rows]
        has_changed[rows] = values != np.repeat(values[first_steps(length)], length)
    return has_changed


def _group_by_episode(
    table: Table, source: TableLike, name: str, horizon: int
) -> tuple[Int[np.ndarray, " steps"], Int[np.ndarray, " episodes"]]:
    """Return the rows with each episode's together in their given order, and the lengths."""
    column = table.column(name)
    column.require_filled("the episode")
    episode_of_row = read_units([source], column.name, column.rows, option="episode")
    assert episode_of_row is not None
    length = np.bincount(episode_of_row)
    if length.max() > horizon:
        row_of_longest = int(np.argmax(episode_of_row == length.argmax()))
        raise InputError(
            f"Episode {quote_value(column.value_at(row_of_longest))} has {length.max():,} steps,"
            f" over the horizon of {horizon:,}"
        )
    return np.argsort(episode_of_row, kind="stable"), length


def _require_in_order(name: str, times: np.ndarray, episode: Int[np.ndarray, " steps"]) -> None:
    """Raise an error if a column of times often goes backwards within an episode.

    In logs that are shuffled, or newest first, each reward would be weighted by the wrong actions.
    """
    if times.dtype.kind in "iufM":
        is_time = ~np.isnan(times)
    else:
        times = times.astype(str)
        # Blanks and other text do not sort in the order of time.
        is_time = np.array([_ISO_DATE.match(text) is not None for text in times.tolist()])
    times = times[is_time]
    continues_episode = np.diff(episode[is_time]) == 0
    goes_backwards = (times[1:] < times[:-1]) & continues_episode
    if goes_backwards.sum() > _MOST_BACKWARDS * continues_episode.sum():
        raise InputError(
            f"An episode's rows must be in the order of time, but column {name!r} goes backwards."
            " Sort by it or, if it is no time, rename it."
        )
