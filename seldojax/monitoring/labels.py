"""This module finds the constraints that need labels, and the rows that they may count.

The constraints are resolved and traced together, on a table in which a placeholder fills each blank
label. The placeholder never counts as a label. A constraint that needs labels is given only rows
that have their own, unless `missing_labels.py` tries every label in its place.
"""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from seldojax.constraints.constraint import resolve
from seldojax.constraints.scores import with_column
from seldojax.data.column import Column, encoded, read_column, text_code
from seldojax.data.frames import TableLike
from seldojax.data.quoting import Value, folded
from seldojax.data.rows import as_data, count_rows, shaped_rows
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.monitoring.cohorts import (
    ASK_FOR_WORST_CASE,
    Admission,
    Allowances,
    Cohorts,
    admit_cohorts,
    day_of,
    read_days,
)
from seldojax.monitoring.settings import KnownGroups, MonitorSettings, context_of
from seldojax.monitoring.state import State

# The command replaces these words with its own options.
ASK_FOR_DATES = "pass decision_date= and outcome_days="


class BatchLabels(NamedTuple):
    """`BatchLabels` describe the target of a batch whose labels may be late.

    Attributes:
        target: the name of the target's column, or None if the monitor reads none.
        has_column: whether the batch has that column.
        is_blank: marks the rows that have no label.
        needed: marks the constraints that need labels.
        classes: a classifier's labels, or None if they are not known.
    """

    target: str | None
    has_column: bool
    is_blank: Bool[np.ndarray, " rows"]
    needed: Bool[np.ndarray, " constraints"]
    classes: list[Value] | None

    @classmethod
    def of(
        cls, settings: MonitorSettings, state: State, table: Table, allowed: Allowances
    ) -> "BatchLabels | None":
        """Describe a batch, or return None if no label has been late, or is expected to be."""
        column = _target_in(table, settings.target)
        if column is None:
            is_blank = np.full(count_rows(table.data), settings.target is not None)
        else:
            is_blank = _blanks_in(column)
        expects_blanks = settings.decision_date is not None or allowed.missing_labels
        if not expects_blanks and state.late is None and not is_blank.any():
            return None
        classes = state.classes or _evident_classes(settings, table, column)
        needed = constraints_needing_labels(settings, replace(state, classes=classes), table)
        target = settings.target if column is None else column.name
        return cls(target, column is not None, is_blank, needed, classes)

    def filled(self, table: Table, task: str, position: int = 0) -> Table:
        """Return the table with a placeholder for each blank label: the class at this position."""
        if task == "classification" and self.classes is None:
            raise InputError(
                "The first batch does not show all the labels, as some rows have none yet. List"
                " them with classes="
            )
        assert self.target is not None
        placeholder = self.classes[position] if self.classes else 0.0
        column = _target_in(table, self.target)
        if column is None:
            placeholders = np.full(len(self.is_blank), placeholder)
            return with_column(table, read_column(self.target, placeholders))
        if not self.is_blank.any():
            return table
        if self.is_blank.all():
            column = read_column(column.key, np.full(column.rows, placeholder))
        else:
            column = _with_placeholder(column, self.is_blank, placeholder)
        return Table(
            table.data | {column.key: column.array}, {**table.columns, column.name: column}
        )

    def admit(
        self,
        settings: MonitorSettings,
        state: State,
        given: TableLike,
        as_of: str | date | None,
        allowed: Allowances,
    ) -> Admission:
        """Choose the rows that may count, or refuse a batch that cannot be used without dates."""
        if settings.decision_date is None:
            return self._admit_without_dates(allowed)
        assert settings.outcome_days is not None
        earlier = Cohorts()
        if state.late is not None and state.late.cohorts is not None:
            earlier = state.late.cohorts
        days, date_order = read_days(given, settings.decision_date, earlier.date_order)
        return admit_cohorts(
            earlier._replace(date_order=date_order),
            days,
            self.is_blank if self.needed.any() else None,
            settings.outcome_days,
            None if as_of is None else day_of(as_of),
            allowed,
        )

    def _admit_without_dates(self, allowed: Allowances) -> Admission:
        """Give the constraints that need labels all of the batch or, if it has no labels, none.

        A small batch may lack every label because of its rows' outcomes, and leaving it out would
        bias the bets. So none is left out if missing labels are allowed. Otherwise the batches that
        lack only some labels are refused, and so is a blank in a batch of one row.
        """
        rows = np.arange(len(self.is_blank))
        if not self.needed.any():
            return Admission(rows, rows[:0])
        if allowed.missing_labels or not self.is_blank.any():
            return Admission(rows, rows)
        if not self.is_blank.all() or (len(rows) == 1 and self.has_column):
            raise InputError(
                f"Column {self.target!r} has no value in {self.is_blank.sum():,} of the"
                f" {len(rows):,} rows. The outcomes that arrive first are not typical, so they"
                " cannot count alone. To name the column of decision dates and the days that an"
                f" outcome takes, {ASK_FOR_DATES}. If the other labels will never come,"
                f" {ASK_FOR_WORST_CASE}. Nothing was changed."
            )
        if self.needed.all():
            raise InputError(
                f"The batch has no labels in a column {self.target!r}, and every constraint needs"
                f" them. To send rows before their outcomes are known, {ASK_FOR_DATES}."
            )
        note = (
            f"The batch has no labels in a column {self.target!r}, so the constraints that need"
            " them leave it out. Only a monitor with decision dates can take its labels later."
        )
        return Admission(rows, rows[:0], notes=(note,))


def constraints_needing_labels(
    settings: MonitorSettings, state: State, table: Table
) -> Bool[np.ndarray, " constraints"]:
    """Mark the constraints that read the target, in a measure, a condition, a weight or a function.

    A constraint's text does not show this, since a quoted value may be spelt like a measure. So
    each is resolved and traced on the table without its target, and needs labels if that fails. A
    failure for any other reason is reported when the constraints are resolved with the target.
    """
    needed = np.zeros(len(settings.constraints), bool)
    if settings.target is None:
        return needed
    target = _target_in(table, settings.target)
    if target is not None:
        data = {key: array for key, array in table.data.items() if key != target.key}
        columns = {name: each for name, each in table.columns.items() if name != target.name}
        table = Table(data, columns)
    groups = KnownGroups(state.groups, allow_uncovered=True)
    names = context_of(replace(settings, target=None), state.classes, table, groups)
    assert names.table is not None
    shapes = shaped_rows(as_data(names.table.data), count_rows(table.data))
    for number, constraint in enumerate(settings.constraints):
        try:
            for measure in resolve(constraint, names).measures:
                for function in filter(None, [measure.fn, measure.where]):
                    jax.eval_shape(function, None, shapes)
        except Exception:  # A user's function may raise any error for a missing column.
            needed[number] = True
    return needed


def _target_in(table: Table, target: str | None) -> Column | None:
    """Return the target's column, or None if the table has none."""
    if target is None or folded(str(target)) not in map(folded, table.columns):
        return None
    return table.column(target)


def _blanks_in(column: Column) -> Bool[np.ndarray, " rows"]:
    """Mark the rows that have no value, or a text of nothing but spaces."""
    if column.missing is None or column.exact is None:
        column.require_filled("the target")
        return np.zeros(column.rows, bool)
    empty_texts = [text_code(text) for text in column.texts if not text.strip()]
    return column.missing | np.isin(column.exact, empty_texts)


def _evident_classes(
    settings: MonitorSettings, table: Table, target: Column | None
) -> list[Value] | None:
    """Return the labels that a first batch shows, or None if it shows too few.

    The first outcomes may all be of one kind, so the labels among the decisions count too.
    """
    if settings.task != "classification":
        return None
    seen = set() if target is None else {label for label in target.values if str(label).strip()}
    has_text = any(isinstance(label, str) for label in [*seen, settings.positive])
    is_decision = settings.threshold is None and settings.predicts != "probabilities"
    if is_decision and len(settings.prediction_columns) == 1:
        decisions = table.column(settings.prediction_columns[0])
        # Beside labels of text, decisions may be flags of 0 and 1, which are not labels.
        if (decisions.kind == "text") == has_text or not (seen or has_text):
            seen |= set(decisions.values)
    if seen and seen <= {0, 1}:
        return [0, 1]
    if len(seen) < 2:
        return None
    return sorted(seen, key=lambda label: (isinstance(label, str), label))


def _with_placeholder(
    column: Column, is_blank: Bool[np.ndarray, " rows"], placeholder: Value
) -> Column:
    """Return a column that has some labels, with the placeholder in place of its blanks."""
    assert column.exact is not None
    column.require_comparable(placeholder)
    values = np.where(is_blank, encoded(placeholder), column.exact)
    if column.kind == "number":
        return read_column(column.key, values)
    texts = [text for text in column.texts if text.strip()] + [str(placeholder)]
    return replace(column, array=values, exact=values, missing=np.zeros_like(is_blank), texts=texts)
