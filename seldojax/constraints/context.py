"""This module checks and gathers what the names in a constraint refer to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
from jaxtyping import Array

from seldojax.bounds.sample import Support
from seldojax.constraints.measure import Measure, measure, read_support, require_function
from seldojax.data.column import Column, plain
from seldojax.data.quoting import Value, composed
from seldojax.data.rows import Data, RowFn
from seldojax.data.table import Table
from seldojax.data.theta import Theta
from seldojax.errors import InputError, suggestion

TASKS = ("regression", "classification")
PREDICTS = ("decisions", "probabilities")

# Each group has one value for each of the columns that divide the rows into groups.
Groups = tuple[tuple[Value, ...], ...]


class ContextOptions(TypedDict, total=False):
    """These keyword arguments say what the names in a constraint refer to.

    A function that passes them on declares `**options: Unpack[ContextOptions]`. The function
    `context` documents and checks each of them.
    """

    task: str | None
    predict: RowFn | None
    target: str | None
    measures: Mapping[str, Measure | RowFn] | None
    positive: Value | None
    predicts: str | None
    smooth: RowFn | None
    prediction_column: str | None
    classes: Iterable[Value] | None
    error_range: Sequence[float] | None
    abstain: Value | None
    complete: bool


@dataclass(frozen=True, eq=False)
class Context:
    """A `Context` holds what the names in a constraint refer to. Make one with `context`.

    Any part may be absent. A measure asks for the parts that it needs through the `require_`
    methods, whose errors say which argument to pass.

    Attributes:
        table: the columns that conditions and definitions may name.
        task, predict, target, positive, predicts, prediction_column, classes, smooth, abstain: the
            arguments of `context`, once they are checked.
        measures: the user's own measures, by name.
        errors: the range of a regressor's prediction - target.
        groups: a function that gives the groups of some columns, in place of reading them from
            the rows. The monitor sets it, because one batch may lack a group.
        applies_shifts: false if `shifted(term, ...)` is to be read as the term itself.
    """

    table: Table | None = None
    task: str | None = None
    predict: RowFn | None = None
    target: str | None = None
    measures: Mapping[str, Measure] = field(default_factory=dict)
    positive: Value | None = None
    predicts: str = "decisions"
    prediction_column: str | None = None
    classes: tuple[Value, ...] | None = None
    smooth: RowFn | None = None
    errors: Support = field(default_factory=Support)
    groups: Callable[[Sequence[Column]], Groups] | None = None
    abstain: Value | None = None
    applies_shifts: bool = True

    @property
    def complete(self) -> bool:
        """Say whether the table holds all the rows, and so shows every class and every group."""
        return self.table is not None and self.table.complete

    def column(self, name: str | int) -> Column:
        """Return the table's column of this name."""
        return _column_of(self.table, name)

    def require_task(self, task: str, name: str) -> RowFn:
        """Check that the task is the one that the measure `name` is for, and return `predict`."""
        if self.task is None:
            raise InputError(f'{name} needs to know the task: pass task="{task}"')
        if self.task != task:
            raise InputError(f"{name} is a measure for {task}, but the task is {self.task}")
        if self.predict is None:
            raise InputError(
                f"{name} needs predictions: pass predict=, a function of (theta, data)"
            )
        return self.predict

    def require_target(self, name: str) -> Column:
        """Return the target's column, or say that the measure `name` needs one."""
        if self.target is None:
            raise InputError(f"{name} needs the true values: pass target=, the name of a column")
        column = self.column(self.target)
        _require_finite(column, "the target")
        return column

    def predictions(self) -> Column | None:
        """Return the column that holds one prediction for each row, if there is such a column."""
        if self.prediction_column is None:
            return None
        column = self.column(self.prediction_column)
        is_matrix = column.array is not None and np.ndim(column.array) == 2
        if is_matrix and self.predicts == "probabilities":
            return None  # The rows of a matrix are checked as they are read.
        _require_finite(column, "the prediction")
        return column


def context(
    table: object = None,
    *,
    task: str | None = None,
    predict: RowFn | None = None,
    target: str | None = None,
    measures: Mapping[str, Measure | RowFn] | None = None,
    positive: Value | None = None,
    predicts: str | None = None,
    smooth: RowFn | None = None,
    prediction_column: str | None = None,
    classes: Iterable[Value] | None = None,
    error_range: Sequence[float] | None = None,
    abstain: Value | None = None,
    complete: bool = True,
) -> Context:
    """Check and gather what the names in a constraint may refer to.

    Args:
        table: a `Table`, a frame or a mapping of columns, or None if the data has no names.
        task: "regression" or "classification", which the built-in measures need.
        predict: a function of (theta, data) that gives the predictions. By default, it reads
            `prediction_column`.
        target: the name of the column of true values.
        measures: the user's own measures or functions of (theta, data), by their names in text.
        positive: the label that rates such as PR and TPR count.
        predicts: whether a classifier gives "decisions", as by default, or "probabilities".
        smooth: a function that gives probabilities in place of the decisions. Only a search that
            needs gradients uses it.
        prediction_column: the name of a column that holds the predictions.
        classes: the labels, in the order of the columns of a matrix of probabilities. By default,
            they are the target's labels in sorted order.
        error_range: (low, high), between which a regressor's prediction - target always lies.
        abstain: the decision by which a classifier declines to give a label, such as -1.
        complete: false if the table is only a sample. A value that it lacks is then no error.
    """
    columns = _read_table(table, complete)
    _require_choice("task", task, TASKS)
    _require_choice("predicts", predicts, PREDICTS)
    if task == "regression":
        _refuse_for_regression(
            predicts=predicts, smooth=smooth, positive=positive, classes=classes, abstain=abstain
        )
    elif error_range is not None:
        raise InputError('error_range is for task="regression"')
    if abstain is not None and (predicts == "probabilities" or smooth is not None):
        raise InputError("abstain is for decisions, and takes no probabilities and no smooth")
    if predict is not None:
        require_function("predict", predict)
    if smooth is not None:
        require_function("smooth", smooth)
    if target is not None:
        if not isinstance(target, str | int):
            raise InputError(f"target must be the name of a column, not {type(target).__name__}")
        _column_of(columns, target)
    if prediction_column is not None:
        key = _column_of(columns, prediction_column).key
        if predict is None:
            predict = column_reader(key)
    return Context(
        table=columns,
        task=task,
        predict=predict,
        target=target,
        measures={} if measures is None else _read_measures(measures),
        positive=None if positive is None else plain(positive),
        predicts=predicts or "decisions",
        prediction_column=prediction_column,
        classes=None if classes is None else _read_classes(classes),
        smooth=smooth,
        errors=read_support(error_range, binary=False, name="error_range"),
        abstain=None if abstain is None else plain(abstain),
    )


def _read_table(table: object, complete: bool) -> Table | None:
    """Return the user's table as a `Table`, which is marked as a sample unless `complete`."""
    if table is None:
        return None
    read = table if isinstance(table, Table) else Table.of(table)
    return Table(read.data, read.columns, read.complete and complete)


def _column_of(table: Table | None, name: str | int) -> Column:
    """Return a column of the table, or say that the data has no named columns."""
    if table is None:
        raise InputError(
            f"column {name!r} needs data with named columns: pass a DataFrame or a dict"
        )
    return table.column(name)


def column_reader(key: str | int) -> RowFn:
    """Return a function of (theta, data) that ignores theta, and reads one column."""

    def read(theta: Theta, data: Data) -> Array:
        return data[key]

    return read


def _require_finite(column: Column, role: str) -> None:
    """Check that every row holds text or a finite number. `role` names the column in messages."""
    column.require_filled(role)
    if column.kind == "number" and column.exact is not None:
        column.refuse_rows(np.isinf(column.exact), f"{role} must be finite")


def _require_choice(name: str, choice: str | None, known: Sequence[str]) -> None:
    """Check that the argument `name` is None or one of the known words."""
    if choice is not None and choice not in known:
        raise InputError(f"{name} cannot be {choice!r}. {suggestion(choice, known)}")


def _refuse_for_regression(**classifier_options: object) -> None:
    """Check that none of these options for a classifier was given."""
    for name, option in classifier_options.items():
        if option is not None:
            raise InputError(f"{name} is for classification, but the task is regression")


def _read_measures(measures: Mapping[str, Measure | RowFn]) -> dict[str, Measure]:
    """Return the user's measures by name, with each plain function made into a measure."""
    if not isinstance(measures, Mapping):
        raise InputError(f"measures must map names to measures, not be a {type(measures).__name__}")
    by_name = {}
    for name, given in measures.items():
        if not isinstance(name, str) or not name:
            raise InputError(f"a measure's name must be text that is not empty, not {name!r}")
        if isinstance(given, Measure):
            by_name[composed(name)] = given
        elif callable(given):
            by_name[composed(name)] = measure(given, name=name)
        else:
            raise InputError(
                f"measures[{name!r}] must be a measure or a function of (theta, data),"
                f" not {type(given).__name__}"
            )
    return by_name


def _read_classes(classes: Iterable[Value]) -> tuple[Value, ...]:
    """Return the labels that the user listed, once they are checked."""
    is_list = isinstance(classes, Iterable) and not isinstance(classes, str)
    labels = tuple(map(plain, classes)) if is_list else ()
    has_repeats = len(set(labels)) < len(labels)
    mixes_kinds = len({isinstance(label, str) for label in labels}) > 1
    if len(labels) < 2 or has_repeats or mixes_kinds:
        raise InputError("classes must list two or more distinct labels, all text or all numbers")
    return labels
