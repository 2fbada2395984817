"""This module gives the columns that `seldojax predict` adds for its reasons and scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from seldojax.errors import InputError
from seldojax.tables.explaining.reasons import adverse_labels, reason_table
from seldojax.tables.files import TableFile
from seldojax.tables.fitted import CheckedRows, FittedModel
from seldojax.tables.predicting import rows_for_model


class NewColumns(NamedTuple):
    """`NewColumns` holds the values of some columns by name, and notes on them for the user."""

    columns: dict[str, np.ndarray]
    notes: list[str]


def checked_rows_of(model: FittedModel, file: TableFile, *, allow_uncovered: bool) -> CheckedRows:
    """Check and score a file's rows, once for their reasons and their scores."""
    # Each file has its own record of % signs, and so its own copy of the model to read it.
    reader, frame = rows_for_model(model, file)
    return reader.checked_rows(frame, allow_new=allow_uncovered)


def reason_columns(
    model: FittedModel,
    file: TableFile,
    rows: CheckedRows,
    predictions: np.ndarray,
    count: int,
    adverse: Sequence[str] | None,
    reference: CheckedRows | None,
) -> NewColumns:
    """Return the reasons for the `predictions` of a file's rows, as in `FittedModel.reasons`."""
    reasons = reason_table(model, rows, count, adverse, reference)

    labels = np.array(model.labels)[adverse_labels(model, adverse)]
    is_adverse = np.isin(predictions, labels)
    named = " or ".join(map(repr, labels.tolist()))
    note = f"Reasons are for the {is_adverse.sum():,} rows whose prediction is {named}."
    notes = [note if adverse else f"{note} If another label is adverse, name it with --adverse."]
    unexplained = np.sum(is_adverse & pd.isna(reasons["reason_1"].to_numpy()))
    if unexplained:
        note = f"No column is worse than average in {unexplained:,} of them, which have no reason."
        if reference is None:
            note += " To compare them with the favoured rows of a file, give it as --reference."
        notes.append(note)
    columns = {name: reasons[name].to_numpy(object, na_value="") for name in reasons.columns}
    return _with_free_names(NewColumns(columns, notes), file)


def score_columns(model: FittedModel, file: TableFile, rows: CheckedRows) -> NewColumns:
    """Return the score of each row of a file, and a classifier's probability."""
    scores = model.score_of(rows)
    if model.task.classes is None:
        return _with_free_names(NewColumns({"score": scores}, []), file)

    chances = model.probabilities_of(rows)
    notes = []
    if scores.ndim == 1:
        position = model.scored_position
        assert position is not None
        columns = {"score": scores, "probability": chances[:, position]}
        notes.append(f"The score and the probability are those of {model.labels[position]!r}.")
    else:
        columns = {
            f"{name}_{label}": values[:, position]
            for name, values in (("score", scores), ("probability", chances))
            for position, label in enumerate(model.labels)
        }
    if model.task.decides and model.score_params is None:
        notes.append(
            "This model is from before seldojax 0.3.0, so its probabilities follow its constraints"
            " and are not calibrated. Fit it again for calibrated ones."
        )
    return _with_free_names(NewColumns(columns, notes), file)


def _with_free_names(new: NewColumns, file: TableFile) -> NewColumns:
    """Put "prediction_" before each name that the file has already.

    The model may itself read a column named "score", which the user then cannot rename.
    """
    columns = {}
    notes = list(new.notes)
    for name, values in new.columns.items():
        header = name
        try:
            file.require_absent(name)
        except InputError:
            header = f"prediction_{name}"
            notes.append(f"The table has a column {name!r}, so the new one is {header!r}.")
        columns[header] = values
    return NewColumns(columns, notes)
