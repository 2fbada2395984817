"""This module monitors a saved model or policy on a file, as `seldojax monitor` does."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from seldojax.constraints.definitions import Definition
from seldojax.data.quoting import Value
from seldojax.errors import InputError
from seldojax.io.marked import checksum
from seldojax.monitoring.cohorts import Allowances
from seldojax.monitoring.features import notes_on_features
from seldojax.monitoring.monitor import Monitor
from seldojax.monitoring.policy_arguments import CertifiedPolicy
from seldojax.monitoring.report import MonitorReport
from seldojax.monitoring.update import BatchOptions
from seldojax.reports.stored_constraints import constraints_of
from seldojax.tables.coverage import in_bins
from seldojax.tables.files import TableFile
from seldojax.tables.fitted import FittedModel
from seldojax.tables.named_columns import choose_positive
from seldojax.tables.percentages import checked_for_file

# A model's name is this many hexadecimal digits of a checksum, so that a message can show it. State
# files hold the name, so the length must not change.
_NAME_DIGITS = 12


class _ModelIdentity(NamedTuple):
    """A `_ModelIdentity` ties a state file to one model.

    Attributes:
        name: a checksum of the model's certificate. Another model's monitor refuses the file.
        secret: a checksum of its weights. Only those who have the model can decrypt the file.
    """

    name: str
    secret: str


def monitoring_file(
    model: FittedModel,
    model_path: Path,
    file: TableFile,
    state: Path,
    *,
    constraints: Sequence[str | Definition] | None,
    delta: float | Sequence[float] | None,
    positive: str | None,
    unit: str | bool | None,
    error_range: Sequence[float] | None,
    allow_uncovered: bool,
    allow_repeat: bool,
    decision_date: str | None,
    outcome_days: int | None,
    as_of: str | None,
    allowed: Allowances,
) -> AbstractContextManager[MonitorReport]:
    """Predict for a file's rows, and return a context that yields the monitor's report on them.

    The rows count, and the state file changes, only if the caller's `with` block succeeds.

    Args:
        model, model_path: the loaded model, and the file that it was loaded from.
        file: the new rows.
        state: the monitor's state file.
        constraints, delta, positive, error_range: as in `Monitor`, or None for the certificate's.
        unit: as in `Monitor`. If the model was certified on units, it must not be None.
        allow_uncovered, allow_repeat, as_of: as in `Monitor.update`.
        allowed: what a cohort may lack, and still count.
        decision_date, outcome_days: as in `Monitor`.
    """
    certificate = model.certificate
    certified = certificate["constraints"]
    if not constraints:
        constraints = constraints_of(certificate)
        if delta is None:
            delta = [constraint["delta"] for constraint in certified]
    if unit is None and certificate.get("units"):
        raise InputError(
            "The model was certified on units with several rows each. Name their column with"
            " --unit, or pass --independent-rows."
        )
    if isinstance(unit, str):
        unit = file.column(unit)
        file.require_usable([unit])
    if decision_date is not None:
        decision_date = file.column(decision_date)
        file.require_usable([decision_date])
    language = model.task.language
    language["positive"] = _positive_label(model, positive)

    features = _features(model, file)
    predictions = _predictions(checked_for_file(model, file), features, allow_uncovered)
    identity = _identity_of(model_path)
    monitor = Monitor(
        list(constraints),
        delta,
        **language,
        prediction=list(predictions) if model.task.randomized else next(iter(predictions)),
        error_range=error_range or certificate.get("error_range"),
        unit=unit,
        groups=[group for constraint in certified for group in constraint.get("groups", ())],
        state=state,
        name=identity.name,
        secret=identity.secret,
        decision_date=decision_date,
        outcome_days=outcome_days,
    )
    batch = in_bins(certificate, file.frame).assign(**predictions)
    options = BatchOptions(
        allow_uncovered=allow_uncovered,
        allow_repeat=allow_repeat,
        check_columns=file.require_usable,
        target_on_demand=True,
        as_of=as_of,
        allowed=allowed,
        notes_on_rows=partial(notes_on_features, model.encoder, features),
    )
    return monitor._updating(batch, options)


def monitoring_logs(
    policy: CertifiedPolicy,
    policy_path: Path,
    file: TableFile,
    state: Path,
    *,
    constraints: Sequence[str] | None,
    delta: float | Sequence[float] | None,
    episode: str | None,
    unit: str | bool | None,
    allow_repeat: bool,
) -> AbstractContextManager[MonitorReport]:
    """Do what `monitoring_file` does, for a policy and a file of logs of its own actions."""
    if isinstance(unit, str):
        unit = file.column(unit)
        file.require_usable([unit])
    monitor = Monitor(
        list(constraints) if constraints else None,
        delta,
        policy=policy,
        episode=episode,
        unit=unit,
        state=state,
        secret=checksum(json.loads(policy_path.expanduser().read_bytes())),
    )
    options = BatchOptions(allow_repeat=allow_repeat, check_columns=file.require_usable)
    return monitor._updating(file.frame, options)


def _positive_label(model: FittedModel, given: str | None) -> Value | None:
    """Return the label that the rates count: the one that the user gave, or else the model's.

    If nobody chose one at fitting, return None, so that a constraint that depends on it asks.
    """
    if given is not None:
        if model.task.classes is None:
            raise InputError("--positive is for a classifier, but the model is a regression")
        return choose_positive(model.task.classes, given)
    if model.task.classes is None or model.certificate.get("either_label"):
        return None
    return model.task.positive


def _features(model: FittedModel, file: TableFile) -> pd.DataFrame:
    """Return the file's columns that the model reads, under the model's names for them."""
    needed = model.columns
    file.require_usable(needed, features=True)
    return file.frame[[file.column(name) for name in needed]].set_axis(needed, axis=1)


def _predictions(
    model: FittedModel, features: pd.DataFrame, allow_new: bool
) -> dict[str, np.ndarray]:
    """Return the model's columns of predictions, under names that no file's column can have.

    There is one column of labels or numbers, or several of a randomised model's probabilities.
    `allow_new` accepts categories that the model was not fitted on.
    """
    outcomes = model.checked_outcomes(features, allow_new=allow_new)
    if model.task.classes is not None and not model.task.randomized:
        outcomes = np.array(model.task.classes)[outcomes.astype(int)]
    columns = np.atleast_2d(outcomes.T)
    return {f"\0prediction {number}": column for number, column in enumerate(columns)}


def _identity_of(model_path: Path) -> _ModelIdentity:
    """Return the identity of a saved model.

    It comes from the file as it was written, since a later release may load the file differently.
    """
    content = json.loads(model_path.expanduser().read_bytes())
    weights = [content["layers"], content.get("stack")]
    name = checksum(content["certificate"])[:_NAME_DIGITS]
    return _ModelIdentity(name, secret=checksum(weights))
