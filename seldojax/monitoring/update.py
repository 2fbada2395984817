"""This module computes a monitor's next state from its present state and one batch."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Int

from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.data.frames import TableLike, as_pandas
from seldojax.data.identifiers import read_units
from seldojax.data.rows import count_rows
from seldojax.data.split import Units
from seldojax.data.table import Table, find_name
from seldojax.errors import InputError
from seldojax.monitoring.cohorts import Admission, Allowances
from seldojax.monitoring.counting import Progress, RowCounter
from seldojax.monitoring.labels import ASK_FOR_DATES, BatchLabels, constraints_needing_labels
from seldojax.monitoring.martingales import Bets
from seldojax.monitoring.measures import TracingCache
from seldojax.monitoring.memory.batch import Batch, content_digests, rows_as_batch
from seldojax.monitoring.memory.contents import Memory
from seldojax.monitoring.memory.episodes import with_new_episodes
from seldojax.monitoring.memory.repeats import (
    refuse_format_1_batch,
    refuse_same_batch,
    refuse_same_rows,
    remember,
)
from seldojax.monitoring.memory.units import CountedRows, require_same_unit
from seldojax.monitoring.missing_labels import MissingLabels
from seldojax.monitoring.policy_returns import NewEpisodes, resolve_returns
from seldojax.monitoring.reporting import LaggingBets, report_after
from seldojax.monitoring.settings import MonitorSettings, ResolvedBatch, resolve_batch
from seldojax.monitoring.state import LateState, State
from seldojax.monitoring.tallies import RunningTallies
from seldojax.safety.assumptions.independence import require_independent, rows_meeting_conditions

# A batch of up to this many rows may lack every label by chance. The number is a judgement. It only
# decides whether such a batch is refused or counts at its worst, and both keep the promise.
_MOST_ROWS_WITH_NO_LABEL = 100


class ColumnCheck(Protocol):
    """A `ColumnCheck` raises an error for a file's column that could not be parsed."""

    def __call__(self, columns: Iterable[str], *, features: bool = False) -> None:
        """Check these columns. With `features`, they may have blanks."""


class BatchOptions(NamedTuple):
    """`BatchOptions` say how one batch is taken in.

    Attributes:
        allow_uncovered, allow_repeat, as_of: as in `Monitor.update`.
        allowed: what a cohort may lack, and still count.
        check_columns: is called with the names of the columns that the constraints read. It lets a
            file raise an error for a column that could not be parsed, only if that column matters.
        target_on_demand: makes the target a column like any other if no constraint reads it.
        notes_on_rows: is called with the positions of the new rows, and returns notes on them.
    """

    allow_uncovered: bool = False
    allow_repeat: bool = False
    as_of: str | date | None = None
    allowed: Allowances = Allowances()
    check_columns: ColumnCheck | None = None
    target_on_demand: bool = False
    notes_on_rows: Callable[[Int[np.ndarray, " rows"]], list[str]] | None = None


def next_state(
    state: State,
    settings: MonitorSettings,
    cache: TracingCache,
    given: TableLike,
    options: BatchOptions,
) -> State:
    """Return the state after one more batch, or raise an `InputError` to refuse the batch.

    The numbered steps are those of the package's docstring. JAX's float64 must be enabled.
    """
    given = as_pandas(given)
    table = Table.of(given)
    if not table.data or not count_rows(table.data):
        raise InputError("The batch has no rows")
    if options.as_of is not None and settings.decision_date is None:
        raise InputError(f"as_of is for labels that come late, so {ASK_FOR_DATES} too")
    if options.allowed.removed_rows and settings.decision_date is None:
        raise InputError(f"Only a monitor with dates notices removed rows, so {ASK_FOR_DATES} too")
    if state.bets is None:
        state = State(groups=settings.groups, classes=settings.classes)

    # Steps 1 and 2 resolve and trace the constraints. A policy gets a row for each episode.
    episodes = None
    labels = None
    if settings.policy is not None:
        episodes = NewEpisodes.of(given, table, settings, options.check_columns)
        given = episodes.frame
        table = Table.of(given)
        resolved = resolve_returns(settings, state, table, episodes)
    else:
        on_demand = options.target_on_demand
        if on_demand and not constraints_needing_labels(settings, state, table).any():
            settings = replace(settings, target=None)
        labels = BatchLabels.of(settings, state, table, options.allowed)
        resolved = _resolve_for_model(settings, state, table, labels, options)
    target = settings.target
    if labels is not None:
        target = labels.target if labels.has_column else None
    if options.check_columns is not None:
        _check_columns(options.check_columns, resolved, table, target, labels)
    traced = cache.constraints_for(resolved, settings.deltas)

    # Step 3 chooses the rows that may count, and refuses a batch that was fed before.
    batch = Batch(given, table, settings.prediction_columns, target)
    every_row = np.arange(batch.rows)
    admission = Admission(every_row, every_row)
    versions = [batch]
    if labels is not None:
        admission = labels.admit(settings, state, given, options.as_of, options.allowed)
        versions = _versions_of_new_rows(given, settings, labels, admission)
    digests = content_digests(table.data)
    if not options.allow_repeat:
        refuse_format_1_batch(state.memory, batch, digests)
        _refuse_repeats(refuse_same_batch, state, versions)
    unit_key, units = _checked_units(state.memory, resolved, settings, given, batch)

    # Step 4 bets on those rows, and step 5 refuses people and rows that came before.
    rng = np.random.default_rng([settings.seed, state.report.batches, int(digests[-1])])
    counter = RowCounter(resolved, traced, batch, unit_key, units, settings.unit is not False, rng)
    before = Progress(
        bets=state.bets or Bets.start(traced.inequalities),
        memory=state.memory,
        tallies=state.tallies or RunningTallies.empty(len(resolved.measures)),
        row_tallies=state.row_tallies,
    )
    needed = np.zeros(len(resolved.constraints), bool) if labels is None else labels.needed
    progress, counted = counter.count(before, admission.new_rows, _measures_of(resolved, ~needed))
    late = None
    lagging = None
    if labels is not None:
        late = state.late or _late_state_from(before)
        if options.allowed.missing_labels:
            missing = _missing_labels(settings, state, table, labels, admission, options)
            counter = replace(counter, missing=missing)
        progress, late, lagging = _count_labelled(
            counter, progress, late, needed, admission, counted
        )

    memory = progress.memory
    if memory.unit_column is None and not options.allow_repeat:
        _refuse_repeats(refuse_same_rows, state, versions)
    if episodes is not None and episodes.episode is not None:
        memory = with_new_episodes(memory, batch, episodes.episode, options.allow_repeat)
    if versions:
        memory = remember(memory, versions[0])

    # Step 6 writes the report. With units, that also has estimates over every row that was fed.
    bets, _, tallies, row_tallies, _ = progress
    report = report_after(
        state.report, resolved, traced, bets, tallies, row_tallies, counted, lagging
    )
    notes = admission.notes
    if options.notes_on_rows is not None and len(admission.new_rows):
        notes += tuple(options.notes_on_rows(admission.new_rows))
    return State(
        fixed_settings=resolved.fixed_settings,
        groups=resolved.groups,
        classes=resolved.classes,
        report=replace(report, notes=notes),
        bets=bets,
        tallies=tallies,
        row_tallies=row_tallies,
        memory=memory,
        late=late,
    )


def _resolve_for_model(
    settings: MonitorSettings,
    state: State,
    table: Table,
    labels: BatchLabels | None,
    options: BatchOptions,
    placeholder: int = 0,
) -> ResolvedBatch:
    """Resolve a model's constraints, with the class at the `placeholder` for any blank label."""
    if labels is not None:
        state = replace(state, classes=labels.classes)
        if labels.needed.any():
            table = labels.filled(table, settings.task, placeholder)
        else:
            settings = replace(settings, target=None)
    return resolve_batch(settings, state, table, options.allow_uncovered)


def _missing_labels(
    settings: MonitorSettings,
    state: State,
    table: Table,
    labels: BatchLabels,
    admission: Admission,
    options: BatchOptions,
) -> MissingLabels | None:
    """Return what it takes to count the rows that have no label, or refuse to count them.

    A classifier's bets must allow for such rows even if this batch has none, since the stakes
    would otherwise depend on the rows that they are placed on.
    """
    if not labels.is_blank[admission.labelled_rows].any():
        return None if labels.classes is None else MissingLabels(labels.is_blank, [])
    if labels.classes is None:
        raise InputError(
            "Only a classifier's missing labels can be counted at their worst. Fill in the blanks"
            f" of column {labels.target!r} by a rule that you fix in advance. The verdicts are then"
            " about the target as that rule defines it."
        )
    # Such a batch is far more likely to be the wrong file, and its rows could never count again.
    if labels.is_blank.all() and len(labels.is_blank) > _MOST_ROWS_WITH_NO_LABEL:
        raise InputError(
            f"The batch has no label at all in a column {labels.target!r}. If that is no mistake,"
            " send its rows together with some that have labels."
        )
    other_data = [
        _resolve_for_model(settings, state, table, labels, options, position).data
        for position in range(1, len(labels.classes))
    ]
    return MissingLabels(labels.is_blank, other_data)


def _check_columns(
    check: ColumnCheck,
    resolved: ResolvedBatch,
    table: Table,
    target: str | None,
    labels: BatchLabels | None,
) -> None:
    """Check the columns in the measures' conditions, and the target, which may be late."""
    names = {
        str(condition.key) for measure in resolved.measures for condition in measure.conditions
    }
    targets = [] if target is None else [table.column(target).name]
    if labels is None:
        check(sorted(names.union(targets)))
    else:
        check(sorted(names - {labels.target}))
        check(targets, features=True)


def _versions_of_new_rows(
    given: TableLike, settings: MonitorSettings, labels: BatchLabels, admission: Admission
) -> list[Batch]:
    """Return the new rows in the forms in which they may have come before, if there are any.

    The first form has no labels, and is the one to remember. The second has them, as the batches
    did before any label was late.
    """
    rows = admission.new_rows
    if not len(rows):
        return []
    version = partial(rows_as_batch, given, rows, settings.prediction_columns, labels.target)
    if labels.target is None or labels.is_blank[rows].all():
        return [version(with_labels=False)]
    return [version(with_labels=False), version(with_labels=True)]


def _refuse_repeats(
    refuse: Callable[[Memory, Batch], None], state: State, versions: list[Batch]
) -> None:
    """Run a check for repeats. If earlier rows lacked labels and dates, say how to send them."""
    try:
        for version in versions:
            refuse(state.memory, version)
    except InputError as error:
        if state.late is None or state.late.cohorts is not None:
            raise
        raise InputError(
            f"{error} To send rows again as their labels fill in, start a new monitor and"
            f" {ASK_FOR_DATES}."
        ) from None


def _checked_units(
    memory: Memory,
    resolved: ResolvedBatch,
    settings: MonitorSettings,
    given: TableLike,
    batch: Batch,
) -> tuple[str | None, Units | None]:
    """Return the key of the column of units and each row's unit, or None for each.

    A batch whose own rows are evidently not independent of each other is refused.
    """
    unit_key = None
    if isinstance(settings.unit, str):
        unit_key = batch.key_of(find_name(settings.unit, list(batch.names.values())))
    require_same_unit(memory, unit_key)
    units = read_units([given], settings.unit, batch.rows, option="unit")
    subsets = partial(rows_meeting_conditions, resolved.constraints, resolved.data)
    label = None if batch.target is None else batch.names[batch.target]
    # A policy's other rewards, such as costs, mostly follow from the state and the action.
    others = batch.predictions[1:] if settings.policy is not None else []
    ignored = [batch.names[key] for key in others]
    require_independent([given], settings.unit, units, subsets, label=label, ignored=ignored)
    return unit_key, units


def _measures_of(
    resolved: ResolvedBatch, constraints: Bool[np.ndarray, " constraints"]
) -> Bool[np.ndarray, " measures"]:
    """Mark the measures of the marked constraints."""
    return np.repeat(constraints, [len(each.measures) for each in resolved.constraints])


def _late_state_from(before: Progress) -> LateState:
    """Return the state of the constraints that need labels, when they first lag."""
    memory = before.memory
    of_people = Memory(unit_column=memory.unit_column, units=memory.units, people=memory.people)
    return LateState(before.bets, of_people, cohorts=None, plotted_rows=before.bets.rows)


def _count_labelled(
    counter: RowCounter,
    progress: Progress,
    late: LateState,
    needed: Bool[np.ndarray, " constraints"],
    admission: Admission,
    counted: CountedRows,
) -> tuple[Progress, LateState, LaggingBets]:
    """Count the admitted rows for the constraints that need labels, after the others have counted.

    Both kinds of constraint share the tallies, in which each measure has an entry of its own.
    """
    rows = admission.labelled_rows
    if admission.days is None:
        # Without dates, the units that return with a label may be those whose outcomes came first.
        rows = np.intersect1d(rows, counted.order)
    earlier = progress._replace(bets=late.bets, memory=late.memory, worst_bets=late.worst_bets)
    active = _measures_of(counter.resolved, needed)
    after, added = counter.count(earlier, rows, active, admission.days)

    unlabelled = 0 if counter.missing is None else int(counter.missing.is_blank[added.order].sum())
    late = late._replace(
        bets=after.bets,
        memory=after.memory,
        cohorts=admission.cohorts,
        unlabelled_rows=late.unlabelled_rows + unlabelled,
        worst_bets=after.worst_bets,
    )
    are_plotted = late.labelled_rows - late.plotted_rows >= LEAST_ROWS_TO_NAME
    if are_plotted:
        late = late._replace(plotted_rows=late.labelled_rows)
    return (
        progress._replace(tallies=after.tallies, row_tallies=after.row_tallies),
        late,
        LaggingBets(needed, late, are_plotted),
    )
