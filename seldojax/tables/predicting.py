"""This module predicts for the rows of a file, as `seldojax predict` does, without JAX."""

from contextlib import suppress

import numpy as np
import pandas as pd

from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.tables.coverage import group_columns
from seldojax.tables.features.encoder import EncodedRows, Encoder
from seldojax.tables.features.kinds import Categories
from seldojax.tables.files import TableFile
from seldojax.tables.fitted import FittedModel
from seldojax.tables.percentages import checked_for_file


def predict_file(
    model: FittedModel, file: TableFile, seed: int | None, *, allow_uncovered: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Predict for each row of a file.

    Args:
        model: a certified model.
        file: the rows, with the model's columns.
        seed: repeats a randomised classifier's draws. With None they are fresh.
        allow_uncovered: as in `FittedModel.predict`.

    Returns:
        The predictions, and notes on the blanks and categories that the model does not know.
    """
    seed = checked_seed(seed)
    checked_model, frame = rows_for_model(model, file)
    notes = notes_on_unknown_values(model.encoder, frame, file)
    return checked_model.predict(frame, seed, allow_uncovered=allow_uncovered), notes


def rows_for_model(model: FittedModel, file: TableFile) -> tuple[FittedModel, pd.DataFrame]:
    """Check a file, and return the model that reads its percentages and the columns to give it."""
    file.require_usable(model.columns, features=True)
    file.require_usable(model.base_model_columns)
    headers = {name: file.column(name) for name in model.columns}
    # Prediction needs no column of groups. If the file has one, it is checked for uncovered groups.
    for name in group_columns(model.certificate):
        with suppress(InputError):
            headers[name] = file.column(name)
    frame = file.frame[list(headers.values())].set_axis(list(headers), axis=1)
    return checked_for_file(model, file), frame


def checked_seed(seed: int | None) -> int | None:
    """Return the seed of some draws, or raise an error if it is not a valid one."""
    return None if seed is None else whole_number("seed", seed, 0, LARGEST_SEED)


def notes_on_unknown_values(encoder: Encoder, frame: pd.DataFrame, file: TableFile) -> list[str]:
    """Return a note for each feature with blanks or categories that the encoder does not know."""
    notes = []
    for encoding, is_unknown in EncodedRows(encoder, frame, file.place).unknown():
        if isinstance(encoding, Categories):
            problem = "a rare or new category"
            stand_ins = "rare" if encoding.pooled else "known"
        else:
            problem = "no value"
            stand_ins = "known"
        notes.append(
            f"Column {encoding.name!r} has {problem} in {is_unknown.sum():,} of the rows. They get"
            f" the average effect of its {stand_ins} ones."
        )
    return notes
