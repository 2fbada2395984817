"""This module handles a column whose cells are arrays of one shape, such as images.

Such a column is never encoded. A learner that reads arrays gets it as it is.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seldojax.data.frames import dtype_kind
from seldojax.errors import InputError
from seldojax.tables.features.columns import Place, in_rows

_NUMERIC_KINDS = "biuf"


def holds_arrays(column: pd.Series) -> bool:
    """Tell whether every cell is an array of real numbers, and all have one shape."""
    if column.dtype != object or column.empty:
        return False
    shape = getattr(column.iloc[0], "shape", ())
    return len(shape) > 0 and all(
        getattr(cell, "shape", None) == shape and dtype_kind(cell) in _NUMERIC_KINDS
        for cell in column
    )


def array_columns(frame: pd.DataFrame) -> list[str]:
    """Return the names of the columns that hold arrays."""
    is_object = frame.dtypes == np.dtype(object)
    return [name for name, column in frame.loc[:, is_object].items() if holds_arrays(column)]


def column_of_arrays(given: ArrayLike) -> pd.Series:
    """Return a column whose cells are views of an array's rows, without copying them."""
    try:
        array = np.ma.asarray(given) if np.ma.is_masked(given) else np.asarray(given)
    except ValueError as error:
        raise InputError("The rows of X must all have one shape") from error
    if array.ndim < 2 or array.dtype.kind not in _NUMERIC_KINDS or 0 in array.shape:
        raise InputError(
            "X must be an array of real numbers with a first axis of rows and at least one other,"
            f" but has the shape {array.shape} and the type {array.dtype}"
        )
    return pd.Series(np.fromiter(array, object, len(array)))


def stacked(column: pd.Series) -> np.ndarray:
    """Return a column of arrays as one array, whose first axis is that of the rows."""
    return np.stack([np.asarray(cell) for cell in column])


def require_finite_arrays(column: pd.Series, place: Place = in_rows) -> None:
    """Refuse a column of arrays in which some entry is masked, NaN or infinite."""
    for row, cell in enumerate(column):
        if np.ma.is_masked(cell) or not np.isfinite(cell).all():
            raise InputError(
                f"Column {column.name!r} has a blank, a NaN or an infinite value in {place(row)}"
            )
