"""This module defines `Monitor`, which checks its arguments and guards its state.

`update.py` does the work on each batch.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date
from pathlib import Path
from typing import TypedDict

import jax

from seldojax.algorithm.inputs import GivenConstraints, listed
from seldojax.constraints.constraint import context
from seldojax.constraints.measure import Measure
from seldojax.data.frames import TableLike
from seldojax.data.quoting import Value
from seldojax.data.rows import RowFn
from seldojax.errors import LARGEST_SEED, InputError, printable, whole_number
from seldojax.monitoring.cohorts import Allowances
from seldojax.monitoring.labels import ASK_FOR_DATES
from seldojax.monitoring.measures import TracingCache
from seldojax.monitoring.policy_arguments import CertifiedPolicy, PolicyArguments
from seldojax.monitoring.report import MonitorReport
from seldojax.monitoring.settings import MonitorSettings
from seldojax.monitoring.state import (
    State,
    load_report,
    load_state,
    locked,
    save_state,
    state_as_json,
    state_from_json,
)
from seldojax.monitoring.update import BatchOptions, next_state
from seldojax.safety.spec import Deltas, deltas_for

PICKLE_VERSION = 1
_DEFAULT_DELTA = 0.05  # This is for constraints that the user gives with no delta.
_MOST_OUTCOME_DAYS = 36_525  # This is a century. A larger number is surely in another unit.


class _PickledMonitor(TypedDict):
    """A `_PickledMonitor` is the plain data that a pickle of a monitor holds.

    Attributes:
        _format_version: the `PICKLE_VERSION` of the release that wrote it.
        settings: the fields of the `MonitorSettings`.
        path, secret: the state file and its secret, or None if the monitor has no file.
        state: the state, as its file would hold it. With a file, this has only the report.
    """

    _format_version: int
    settings: dict[str, object]
    path: str | None
    secret: str | None
    state: dict[str, object]


class Monitor:
    """A `Monitor` tests a deployed model or policy on batch after batch of new rows.

    If a constraint holds throughout, the chance that it is ever called broken is at most its delta,
    however often the verdict is read. For that, the constraint must hold for neighbouring batches
    taken together, and not only for each alone. The chance is approximate if a measure has no
    range.

    Threads may share a monitor, and it can be pickled.

    Args:
        constraints: as in `certify`. Each must be linear in the means of its measures, or a ratio
            of linear expressions. With a `policy`, they are by default those of its certificate.
        delta: one for all the constraints, or one for each. It is 0.05 by default, and a
            certificate's constraints keep their own.
        task, prediction, target, predicts, threshold, positive, measures, error_range: as in
            `certify`.
        unit: the column that says whose row it is, or False if the rows are independent. A unit
            counts once, by one of its rows in the first batch that has it.
        classes: the labels. By default, they are those of the first batch.
        groups: the groups that named definitions compare, as in `[{"sex": "F"}, {"sex": "M"}]`. By
            default, they are those of the first batch.
        state: a file that keeps the monitor between runs. Each update reads it and writes it.
        name: the model's name. A monitor refuses a state file that was started under another name.
        seed: the seed that, together with a batch's values, decides how its rows are shuffled.
        secret: a long random text that encrypts what the state file remembers of rows and units.
            Without one, whoever has the file can test whether a guessed identifier was seen.
        policy: a certified policy, in place of `task`, `prediction` and what describes those. Each
            batch then holds logs of that policy's own actions, with a row for each step.
        episode: the column of a policy's episodes, if it is not the one that the certificate names.
        decision_date: the column that has the date of each decision, for labels that come late.
            Rows may then be sent again as their labels fill in, and each day's rows count once.
        outcome_days: with `decision_date`, the number of days within which every outcome is known.
            A constraint that needs labels counts a day's rows only once that time has passed.

    >>> monitor = Monitor("PR <= 0.2", 0.05, task="classification", prediction="hired")
    >>> monitor.update({"hired": [0, 1] * 5}).verdict
    'unproven'
    >>> monitor.update({"hired": [0, 1] * 100}).verdict
    'broken'
    """

    def __init__(
        self,
        constraints: GivenConstraints | None = None,
        delta: Deltas | None = None,
        *,
        task: str | None = None,
        prediction: str | Sequence[str] | None = None,
        target: str | None = None,
        predicts: str | None = None,
        threshold: float | None = None,
        positive: Value | None = None,
        measures: Mapping[str, Measure | RowFn] | None = None,
        error_range: Sequence[float] | None = None,
        unit: str | bool | None = None,
        classes: Iterable[Value] | None = None,
        groups: Sequence[Mapping[str, Value]] = (),
        state: str | os.PathLike[str] | None = None,
        name: str = "",
        seed: int = 0,
        secret: str | None = None,
        policy: CertifiedPolicy | None = None,
        episode: str | None = None,
        decision_date: str | None = None,
        outcome_days: int | None = None,
    ) -> None:
        """Check the arguments, and read the report in the state file if there is one."""
        certificate = None
        if policy is not None:
            for_models: list[object] = [task, prediction, target, predicts, threshold, positive]
            for_models += [measures, error_range, classes, decision_date, outcome_days]
            if groups or any(each is not None for each in for_models):
                raise InputError(
                    "A policy's monitor takes only constraints, delta, episode, unit, state, name,"
                    " seed and secret"
                )
            watched = PolicyArguments.of(policy, constraints, delta, episode, unit)
            certificate, constraints, delta, episode = watched
            # The checks for repeated rows take the returns for a model's outcomes.
            prediction = list(certificate["reward_ranges"])
            target = prediction[0]
        elif constraints is None or task is None or prediction is None or episode is not None:
            raise InputError(
                "A monitor needs either constraints, task= and prediction=, or else policy=. Only a"
                " policy takes episode=."
            )
        given = listed(constraints)
        checked = context(
            task=task,
            predicts=predicts,
            positive=positive,
            error_range=error_range,
            measures=measures,
            classes=classes,
        )
        if not all(isinstance(group, Mapping) for group in groups):
            raise InputError('groups must be a list such as [{"sex": "F"}, {"sex": "M"}]')
        if not (unit is None or unit is False or isinstance(unit, str)):
            raise InputError("unit must name a column that every batch has, or be False")
        if not (secret is None or (isinstance(secret, str) and secret)):
            raise InputError("secret must be text that is not empty")
        if (decision_date is None) != (outcome_days is None):
            raise InputError(f"For labels that come late, {ASK_FOR_DATES} together")
        if outcome_days is not None:
            outcome_days = whole_number("outcome_days", outcome_days, 0, _MOST_OUTCOME_DAYS)
            if not isinstance(decision_date, str) or target is None:
                raise InputError("decision_date must name a column, and needs target= too")
        self._settings = MonitorSettings(
            constraints=given,
            deltas=list(
                map(float, deltas_for(_DEFAULT_DELTA if delta is None else delta, len(given)))
            ),
            task=task or "policy",
            prediction=prediction,
            target=target,
            predicts=predicts,
            threshold=threshold,
            positive=checked.positive,
            measures=measures,
            error_range=error_range,
            unit=unit,
            classes=None if checked.classes is None else list(checked.classes),
            groups=[dict(group) for group in groups],
            name=name,
            seed=whole_number("seed", seed, 0, LARGEST_SEED),
            policy=certificate,
            episode=episode,
            decision_date=decision_date,
            outcome_days=outcome_days,
        )
        self._secret = secret
        self._path = None if state is None else Path(state).expanduser().absolute()
        # With a file, only the report is kept here, since another process may update the rest.
        self._state = State() if self._path is None else State(report=load_report(self._path))
        self._cache = TracingCache()
        self._lock = threading.Lock()

    @property
    def report(self) -> MonitorReport:
        """Return the report after the latest batch."""
        return self._state.report

    def update(
        self,
        batch: TableLike,
        *,
        allow_uncovered: bool = False,
        allow_repeat: bool = False,
        as_of: str | date | None = None,
        allow_missing_labels: bool = False,
        allow_removed_rows: bool = False,
    ) -> MonitorReport:
        """Take in a batch of new rows. If it is refused, nothing changes.

        Args:
            batch: a DataFrame or a mapping of columns, with any number of rows in any order. A
                policy's episodes must be whole, and each one's rows must be in the order of time.
            allow_uncovered: accept rows of a group that is not compared.
            allow_repeat: accept rows whose values are those of earlier ones.
            as_of: with `decision_date`, the date on which the batch's labels were read, such as
                "2025-01-31". By default, it is the date of the batch's fifth latest decision.
            allow_missing_labels: count a classifier's rows whose labels are due but blank. Each
                verdict takes them at their worst for it, so it is right whatever their labels are.
            allow_removed_rows: with `decision_date`, state that any due rows which came before and
                are not in this batch were removed for reasons unrelated to their outcomes.

        Returns:
            A report, whose `verdict` is "holds", "broken" or "unproven". Once it is "broken", it
            stays so.
        """
        allowed = Allowances(allow_missing_labels, allow_removed_rows)
        options = BatchOptions(allow_uncovered, allow_repeat, as_of, allowed)
        with self._updating(batch, options) as report:
            return report

    @contextmanager
    def _updating(self, batch: TableLike, options: BatchOptions) -> Iterator[MonitorReport]:
        """Yield the report after a batch, and count the batch only if the caller's block succeeds.

        The command saves its plot in that block, so that it can be run again if the plot fails.
        """
        file_lock = nullcontext() if self._path is None else locked(self._path)
        with self._lock, file_lock:
            with jax.enable_x64(True):
                state = next_state(self._latest(), self._settings, self._cache, batch, options)
            yield state.report
            if self._path is not None:
                save_state(state, self._path, self._secret)
                state = State(report=state.report)
            self._state = state

    def _latest(self) -> State:
        """Return the whole present state, which is read from the file if the monitor has one."""
        if self._path is None:
            return self._state
        if self.report.batches and not self._path.exists():
            raise InputError(
                f"{printable(self._path)} held this monitor's state, and is gone. Restore it, or"
                " make a new Monitor to start again."
            )
        return load_state(self._path, self._secret)

    def __getstate__(self) -> _PickledMonitor:
        """Return plain data, so that a pickle does not depend on where our classes are."""
        # This import loads pandas, which a monitor does not otherwise need.
        from seldojax.tables.plain_state import to_plain

        return {
            "_format_version": PICKLE_VERSION,
            "settings": to_plain(vars(self._settings)),
            "path": None if self._path is None else str(self._path),
            "secret": None if self._path is None else self._secret,
            "state": state_as_json(self._state),
        }

    def __setstate__(self, pickled: _PickledMonitor) -> None:
        """Restore a monitor from what `__getstate__` returned."""
        from seldojax.tables.plain_state import from_plain

        if pickled["_format_version"] > PICKLE_VERSION:
            raise InputError(
                f"The monitor was pickled in format {pickled['_format_version']}, but this seldojax"
                f" reads up to {PICKLE_VERSION}. Upgrade seldojax."
            )
        self._settings = MonitorSettings(**from_plain(pickled["settings"]))
        self._secret = pickled["secret"]
        self._path = None if pickled["path"] is None else Path(pickled["path"])
        self._state = state_from_json(pickled["state"])
        self._cache = TracingCache()
        self._lock = threading.Lock()
