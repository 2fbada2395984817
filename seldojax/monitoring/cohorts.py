"""This module decides from a column of decision dates which rows are new, and which are complete.

A cohort is all the rows that were decided on one day. It counts once for the constraints that need
no label, when it first comes, and once for the others, when it is complete. A cohort is recognised
by its date alone, so the choice of rows cannot depend on their outcomes.
"""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seldojax.data.frames import TableLike
from seldojax.data.identifiers import columns_of
from seldojax.data.table import find_name
from seldojax.errors import InputError
from seldojax.tables.features.columns import as_days, factorize, in_rows

# The command replaces these words with its own option.
ASK_FOR_WORST_CASE = "pass allow_missing_labels=True"
# This matches the time of day and the time zone that follow a date in the form of ISO 8601.
_TIME_AFTER_DATE = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[T ]\d.*")
# The reader of dates ends some errors with this advice, which is only for a model's features.
_ADVICE_FOR_FEATURES = " or, if they are categories"
# Unless the user gives the day, this many rows must have reached it. The number is a judgement.
_ROWS_THAT_SET_THE_DAY = 5


class Cohorts(NamedTuple):
    """`Cohorts` hold what a monitor remembers of each day. A state stores the fields by position.

    Attributes:
        days: the days on which there were decisions, counted from 1970 and in rising order.
        sizes: the most rows that any one batch had of each day, less any that the user removed.
        has_outcomes: marks the days that have counted for the constraints that need labels.
        date_order: the order of day, month and year that earlier dates showed, such as "dmy".
    """

    days: Int[np.ndarray, " days"] = np.zeros(0, np.int64)
    sizes: Int[np.ndarray, " days"] = np.zeros(0, np.int64)
    has_outcomes: Bool[np.ndarray, " days"] = np.zeros(0, bool)
    date_order: str = ""


class Allowances(NamedTuple):
    """`Allowances` hold `allow_missing_labels` and `allow_removed_rows` of `Monitor.update`."""

    missing_labels: bool = False
    removed_rows: bool = False


class Admission(NamedTuple):
    """An `Admission` says which rows of a batch may count, for each kind of constraint.

    Attributes:
        new_rows: the positions of the rows for the constraints that need no label.
        labelled_rows: the positions of the rows for the constraints that need labels.
        days: each row's day, or None if the monitor has no column of dates.
        cohorts: the cohorts after this batch, or None likewise.
        notes: sentences on the rows that do not count.
    """

    new_rows: Int[np.ndarray, " new"]
    labelled_rows: Int[np.ndarray, " labelled"]
    days: Int[np.ndarray, " rows"] | None = None
    cohorts: Cohorts | None = None
    notes: tuple[str, ...] = ()


def read_days(given: TableLike, name: str, order: str) -> tuple[Int[np.ndarray, " rows"], str]:
    """Return each row's calendar day as it is written, and the order of fields that the dates have.

    Times are not moved to UTC, because one local day would then fall into two cohorts.
    """
    columns = dict(columns_of(given))
    name = find_name(name, list(columns))
    if getattr(columns[name], "ndim", 1) != 1:
        raise InputError(f"Column {name!r} must hold one decision date in each row")
    column = pd.Series(columns[name], name=name).reset_index(drop=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    elif not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "M"):
        codes, texts = factorize(column)
        dates = np.array([_TIME_AFTER_DATE.sub("", text) for text in texts], object)
        column = pd.Series(dates[codes], name=name)
    try:
        days, shown_order = as_days(column, order, in_rows)
    except InputError as error:
        raise InputError(str(error).partition(_ADVICE_FOR_FEATURES)[0]) from None
    if np.isnan(days).any():
        row = in_rows(int(np.isnan(days).argmax()))
        raise InputError(f"Column {name!r} has no date in {row}, but every decision needs one")
    return np.floor(days).astype(np.int64), shown_order or order


def day_of(as_of: str | date) -> int:
    """Return the day, counted from 1970, of the date on which a batch's labels were read."""
    try:
        parsed = date.fromisoformat(_TIME_AFTER_DATE.sub("", str(as_of)))
    except ValueError:
        raise InputError(f"as_of must be a date such as 2025-01-31, not {as_of!r}") from None
    return int(np.datetime64(parsed, "D").astype(np.int64))


def admit_cohorts(
    earlier: Cohorts,
    days: Int[np.ndarray, " rows"],
    is_blank: Bool[np.ndarray, " rows"] | None,
    outcome_days: int,
    as_of: int | None,
    allowed: Allowances,
) -> Admission:
    """Choose the rows of the new cohorts, and those of the cohorts that have become complete.

    A cohort is due once more than `outcome_days` have passed. It is complete if it is due, has all
    its labels, and has lost no row. A due cohort that is not complete holds back every later
    one, also if this batch lacks it. Otherwise the cohorts whose outcomes came soonest would count
    first, and those are not typical.

    Args:
        earlier: the cohorts before this batch.
        days: each row's day.
        is_blank: marks the rows that have no label. It is None if no constraint needs labels.
        outcome_days: the number of days within which every outcome is known.
        as_of: the day on which the labels were read. By default, it is the latest day that several
            of the batch's rows reach, so that a mistyped date does not make every outcome due.
        allowed: the faults with which a due cohort is complete all the same.
    """
    latest = int(days.max())
    if as_of is not None and as_of < latest:
        raise InputError(
            f"as_of is {_as_date(as_of)}, but the batch has a later decision, of {_as_date(latest)}"
        )
    rank = min(_ROWS_THAT_SET_THE_DAY, (len(days) + 1) // 2)
    today = int(np.partition(days, -rank)[-rank]) if as_of is None else as_of

    # The arrays below have one entry for each day of this batch or of an earlier one.
    all_days = np.union1d(earlier.days, days)
    cohort_of_row = np.searchsorted(all_days, days)
    sizes = np.bincount(cohort_of_row, minlength=len(all_days))
    is_known = np.isin(all_days, earlier.days)
    earlier_sizes = np.zeros_like(sizes)
    earlier_sizes[is_known] = earlier.sizes
    has_outcomes = np.isin(all_days, earlier.days[earlier.has_outcomes])
    notes = _notes_on_repeats(all_days, sizes, earlier_sizes)

    is_complete = np.zeros(len(all_days), bool)
    if is_blank is not None:
        is_due = (today - all_days > outcome_days) & ~has_outcomes
        if allowed.removed_rows:
            earlier_sizes[is_due] = sizes[is_due]
        blanks = np.bincount(cohort_of_row[is_blank], minlength=len(all_days))
        lacks_rows = is_due & (sizes < earlier_sizes)
        lacks_labels = is_due & (blanks > 0) & (not allowed.missing_labels)
        is_lacking = lacks_rows | lacks_labels
        # A day whose rows were all removed stays open, so that they can still count if they return.
        is_complete = is_due & (sizes > 0) & (np.cumsum(is_lacking) == 0)
        if is_lacking.any():
            first = int(is_lacking.argmax())
            notes.append(_note_on_lacking(int(all_days[first]), has_all_rows=not lacks_rows[first]))
        early_rows = sizes[~is_due & ~has_outcomes].sum()
        if early_rows:
            advice = "Send those again later."
            if as_of is None:
                advice += " If the labels were read after that date, pass as_of=DATE."
            notes.append(
                f"As of {_as_date(today)}, outcomes are not yet due for {early_rows:,} of the"
                f" batch's rows. {advice}"
            )
        absent_rows = earlier_sizes[is_due & (sizes == 0)].sum()
        if absent_rows:
            notes.append(
                f"Outcomes are due for {absent_rows:,} of the earlier rows, which this batch lacks."
                " Send those again with their labels."
            )

    cohorts = earlier._replace(
        days=all_days,
        sizes=np.maximum(sizes, earlier_sizes),
        has_outcomes=has_outcomes | is_complete,
    )
    return Admission(
        new_rows=np.flatnonzero(~is_known[cohort_of_row]),
        labelled_rows=np.flatnonzero(is_complete[cohort_of_row]),
        days=days,
        cohorts=cohorts,
        notes=tuple(notes),
    )


def _notes_on_repeats(
    days: Int[np.ndarray, " days"],
    sizes: Int[np.ndarray, " days"],
    earlier_sizes: Int[np.ndarray, " days"],
) -> list[str]:
    """Return notes on the days that came before, and on any whose number of rows has changed."""
    is_repeated = (sizes > 0) & (earlier_sizes > 0)
    if not is_repeated.any():
        return []
    notes = [
        f"Earlier batches had the dates of {sizes[is_repeated].sum():,} of the batch's rows. No"
        " constraint counts a date twice."
    ]
    has_changed = is_repeated & (sizes != earlier_sizes)
    if has_changed.any():
        last = np.flatnonzero(has_changed)[-1]
        notes.append(
            f"The number of rows of {_as_date(days[last])} was {earlier_sizes[last]:,} and is now"
            f" {sizes[last]:,}. Rows that are added to a date after it has counted are left out, so"
            " send all of a day's rows together."
        )
    return notes


def _note_on_lacking(day: int, *, has_all_rows: bool) -> str:
    """Return the note on the first cohort that is due but not complete."""
    if has_all_rows:
        problem = "some have no label"
        advice = f"If those labels will never come, {ASK_FOR_WORST_CASE}."
    else:
        problem = "some that came before are missing"
        advice = (
            "If they were removed for a reason that has nothing to do with their outcomes, such as"
            " a mistyped date, pass allow_removed_rows=True."
        )
    return (
        f"Outcomes are due for the rows of {_as_date(day)}, but {problem}. The constraints that"
        f" need labels wait at that date until it is sent in full. {advice}"
    )


def _as_date(day: int) -> str:
    """Write a day that is counted from 1970 as a date, such as 2025-01-31."""
    return str(np.datetime64(int(day), "D"))
