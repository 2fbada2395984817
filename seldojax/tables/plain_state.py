"""An estimator's state as plain data, so that a pickle does not depend on where our classes are."""

from dataclasses import fields, is_dataclass
from typing import Any

from seldojax.algorithm.candidates import Trace
from seldojax.algorithm.methods import Classic, Default
from seldojax.algorithm.result import Label, Result
from seldojax.constraints.comparison import Comparison
from seldojax.constraints.constraint import Limit
from seldojax.constraints.definitions import Definition
from seldojax.models import Model, Network, Scores, Trees
from seldojax.numerics.moments import Moments
from seldojax.problems.task import Task
from seldojax.search.cma import CMAES, BoundedCMAES
from seldojax.search.lagrangian import Lagrangian
from seldojax.tables.column_types import ColumnTypes, Levels
from seldojax.tables.encoding import Categories, Dates, Encoder, Numbers
from seldojax.tables.fitted import FittedModel
from seldojax.tables.forest import Forest
from seldojax.tables.stacking import FittedEstimator, GivenScores, Stack
from seldojax.tables.summary import Standing, Summary

_KIND = "\0kind"
# A class that is renamed must keep its name here.
_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        BoundedCMAES, CMAES, Categories, Classic, Default, Definition, Encoder, FittedModel, Label,
        Lagrangian, Limit, Model, Moments, Network, Numbers, Result, Standing, Summary, Task, Trace,
        Dates, FittedEstimator, Forest, GivenScores, Scores, Stack, Trees, ColumnTypes, Levels,
        Comparison,
    )
}  # fmt: skip


def to_plain(value: Any) -> Any:
    """Each of our objects becomes a dict of its fields. A user's objects stay as they are."""
    if _CLASSES.get(type(value).__name__) is type(value):
        names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
        parts = {name: to_plain(getattr(value, name)) for name in names}
        return parts | {_KIND: type(value).__name__}
    return _each(to_plain, value)


def from_plain(value: Any) -> Any:
    value = _each(from_plain, value)
    if type(value) is dict and _KIND in value:
        value.pop("approximated", None)  # A result had it in format 2. No estimator's was true.
        return _CLASSES[value.pop(_KIND)](**value)
    return value


def _each(convert: Any, value: Any) -> Any:
    if type(value) is dict:
        return {key: convert(part) for key, part in value.items()}
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value
