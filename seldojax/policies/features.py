"""This module reads the columns that a policy sees, which may have blanks, dates and text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from seldojax.data.column import Column, read_column
from seldojax.data.table import find_name
from seldojax.policies.logs import Logs, refuse_outcomes
from seldojax.tables.features.choice import holds_dates
from seldojax.tables.features.columns import as_days, factorize, in_rows
from seldojax.tables.features.encoder import Encoder, require_features


def feature_names(logs: Logs, features: Sequence[str]) -> list[str]:
    """Return the features' names as the table has them, after checking that they can be used."""
    frame: pd.DataFrame = logs.source
    names = list(dict.fromkeys(find_name(name, list(frame)) for name in features))
    refuse_outcomes(names, logs.outcomes, role="feature")
    require_features(frame[names].reset_index(drop=True))
    return names


def notes_on_encoding(encoder: Encoder) -> list[str]:
    """Return sentences for the report on the columns that are left out or encoded unusually."""
    left_out = [f"Column {name!r} is left out: {why}." for name, why in encoder.left_out.items()]
    return [*left_out, *encoder.notes]


def read_feature(logs: Logs, name: str) -> Column:
    """Return a feature with one number or text in each row, for the checks of the probabilities.

    Dates become days, however they were written, so that the checks can see a change over time.
    Such a column's kind is "other", since a message should not quote those days as its values.
    """
    cells = pd.Series(logs.source[name], name=name)
    if holds_dates(cells):
        days, _ = as_days(cells, "", in_rows)
        return Column(name, "other", len(days), exact=days, missing=np.isnan(days), holds="dates")
    column = read_column(name, cells)
    if column.kind != "other":
        return column
    # The encoder takes a mixture of numbers and text as text, so the checks do too.
    codes, texts = factorize(cells)
    return read_column(name, pd.Series(np.array(texts, object)[codes]))
