"""Stand-ins for the columns that identify people, which a pipeline may name but must not read."""

import warnings
from collections import UserList
from datetime import date

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing


def stand_in(value: object) -> object:
    """Return a value of the same kind that is nobody's. The text also converts to a number."""
    if isinstance(value, pd.Timestamp):
        return pd.Timestamp(0, tz=value.tz)
    if isinstance(value, date):
        return type(value)(1970, 1, 1)
    return 0 if pd.api.types.is_number(value) else "0"


def with_stand_ins(features: pd.DataFrame, stand_ins: dict[str, object]) -> pd.DataFrame:
    """Give each of these columns its one value, and add those that are absent."""
    if not stand_ins:
        return features
    declared = features.select_dtypes("category").columns
    constants = {
        name: pd.Series(value, features.index, "category" if name in declared else None)
        for name, value in stand_ins.items()
    }
    return pd.DataFrame(dict(features.items()) | constants)


def warn_of_real_values(stand_ins: dict[str, object]) -> None:
    """Warn of a real row's identifiers, which a pickle before version 3 may still need."""
    real = [name for name, x in stand_ins.items() if not pd.isna(x) and x != stand_in(x)]
    if real:
        warnings.warn(
            "This estimator was fitted by an earlier seldojax, and its pickle holds one row's"
            f" value of {', '.join(map(repr, real))}. Fit it again before you share it.",
            stacklevel=3,
        )


def drops_column(reader: object, name: str) -> bool:
    """Tell whether a fitted pipeline or transformer is sure to drop this column unread."""
    if isinstance(reader, FrozenEstimator):
        return drops_column(reader.estimator, name)
    if hasattr(reader, "best_estimator_"):
        return drops_column(reader.best_estimator_, name)
    if hasattr(reader, "steps"):
        return drops_column(reader.steps[0][1], name)
    if not isinstance(reader, ColumnTransformer) or not hasattr(reader, "feature_names_in_"):
        return False
    header = pd.DataFrame(columns=reader.feature_names_in_)
    for _, step, columns in reader.transformers_:
        # scikit-learn 1.6 wraps the remainder's columns in a list that warns when it is read.
        listed = columns.data if isinstance(columns, UserList) else columns
        if step != "drop" and name in pd.DataFrame(_safe_indexing(header, listed, axis=1)):
            return False
    return True
