"""This module turns the arguments of `qsa`, or of a sweep, into an `Evaluator`.

What is maximised decides how the data is read and evaluated. An `Objective` holds those choices,
so that they are made once and the callers need no branches. There are three: `RowObjective` here,
`UntracedObjective`, and the one that a `PolicyReturn` brings.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar, runtime_checkable

from seldojax.algorithm.evaluator import Evaluator
from seldojax.algorithm.inputs import GivenConstraints, read_constraints, read_problem
from seldojax.algorithm.methods import Method
from seldojax.algorithm.traced import RowEvaluator, TracedEvaluator
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.context import ContextOptions
from seldojax.constraints.measure import Measure
from seldojax.data.arrays import is_traced, to_device
from seldojax.data.frames import TableLike, Vector
from seldojax.data.rows import Data, RowFn
from seldojax.data.split import Units
from seldojax.data.table import Table
from seldojax.data.theta import Theta
from seldojax.errors import InputError
from seldojax.safety.assumptions.declared_ranges import (
    refuse_ranges_from_columns,
    refuse_ranges_from_values,
)
from seldojax.safety.assumptions.independence import require_independent_data
from seldojax.safety.spec import Deltas, L2Strength, RowSpec, Spec
from seldojax.safety.terms import make_spec
from seldojax.search.protocol import BATCH_ROWS

Tree = TypeVar("Tree")

# A user names units by a column, or gives an identifier for each row. False says there are none.
GivenUnit = str | Vector | bool | None


@dataclass(frozen=True)
class Setup:
    """A `Setup` holds what is needed to build an evaluator, besides the objective.

    Attributes:
        constraints, deltas, method, l2, collapse: as in `qsa`.
        theta: the first theta.
        data: the rows as arrays. A sweep gives only their shapes.
        counts: the numbers of rows at which the functions are studied.
        also: other numbers of rows that the functions will be called on.
        batch_rows: the rows in a minibatch, if the search takes any.
    """

    constraints: Sequence[Constraint]
    deltas: Deltas
    method: Method
    theta: Theta
    data: Data
    counts: Sequence[int]
    also: Sequence[int] = ()
    l2: L2Strength = None
    collapse: bool = True
    batch_rows: int = BATCH_ROWS


@dataclass(frozen=True)
class GivenData:
    """`GivenData` holds the rows as the user gave them, for the checks of the test's assumptions.

    Attributes:
        table: the rows, with any columns of text and identifiers.
        unit: the user's argument of that name.
        units: each row's unit, as read from that argument.
        target: the name of the column of labels, if the user named one.
        first_tested: where the rows of `safety_data` begin, if the user gave any.
    """

    table: Data | TableLike
    unit: GivenUnit
    units: Units | None
    target: str | None
    first_tested: int | None


class Objective(ABC):
    """An `Objective` is what a run maximises, with the way to read and evaluate its problem."""

    @abstractmethod
    def read(
        self, data: Data | TableLike, g_hats: GivenConstraints, language: ContextOptions
    ) -> tuple[Data, list[Constraint]]:
        """Return the data as arrays, and the constraints on it."""

    @abstractmethod
    def evaluator(self, setup: Setup) -> Evaluator:
        """Return the evaluator of this problem."""

    @abstractmethod
    def check_assumptions(self, setup: Setup, evaluator: Evaluator, given: GivenData) -> str:
        """Raise an error if the data visibly voids the promise. Return a note, or else ""."""

    def as_argument(self, rows: Data) -> Data:
        """Return rows in the form in which the user's functions expect them."""
        return to_device(rows)

    def as_answer(self, answer: Tree) -> Tree:
        """Return a result or a theta with the kind of arrays that the user works with."""
        return to_device(answer)

    def precision(self) -> AbstractContextManager[object]:
        """Return the context in which the engine must run."""
        return nullcontext()


class TracedObjective(Objective):
    """A `TracedObjective` can run under `vmap`, so a sweep can use it."""

    # A sweep scores its solutions on fresh rows, unless the objective knows its own truth.
    scored_on_rows = True
    # If this kind of problem has a search and a test of its own, folders record their revision
    # under this name.
    algorithm_name: ClassVar[str | None] = None

    @abstractmethod
    def evaluator(self, setup: Setup) -> TracedEvaluator:
        """Return the evaluator of this problem. It reads no value of the data until it is run."""

    @abstractmethod
    def constraints_on(
        self, columns: Table | TableLike | None, g_hats: GivenConstraints, language: ContextOptions
    ) -> list[Constraint]:
        """Resolve constraints on a sweep's population, whose rows are drawn later."""

    @abstractmethod
    def truth(self, setup: Setup, evaluator: TracedEvaluator) -> RowSpec:
        """Return the functions by which a sweep scores a solution's utility and constraints."""

    def recorded_parts(self, spec: Spec) -> dict[str, object]:
        """Return, by name, what decides a sweep's trials and does not show in its `truth`."""
        return {}

    def working_numbers(self, dims: int, rows: int) -> int | None:
        """Return roughly how many numbers one run holds at once, or None if its search says."""
        return None


@runtime_checkable
class BringsObjective(Protocol):
    """An `f_hat` that is more than a function of rows, such as a policy's return, has this form."""

    def as_objective(self) -> TracedObjective:
        """Return the objective that reads and evaluates its problems."""


@dataclass(frozen=True)
class RowObjective(TracedObjective):
    """A `RowObjective` is a function of (theta, data) that JAX can trace.

    Attributes:
        f_hat: the utility.
        one_data_set: false if constraints have rows of their own, which `own_data` has joined.
    """

    f_hat: RowFn | Measure
    one_data_set: bool = True

    def read(
        self, data: Data | TableLike, g_hats: GivenConstraints, language: ContextOptions
    ) -> tuple[Data, list[Constraint]]:
        return read_problem(data, g_hats, **language)

    def constraints_on(
        self, columns: Table | TableLike | None, g_hats: GivenConstraints, language: ContextOptions
    ) -> list[Constraint]:
        return read_constraints(g_hats, columns, **language)

    def evaluator(self, setup: Setup) -> RowEvaluator:
        require_function(self.f_hat)
        spec = make_spec(
            self.f_hat,
            setup.constraints,
            setup.deltas,
            setup.method,
            theta=setup.theta,
            data=setup.data,
            counts=setup.counts,
            also=setup.also,
            l2=setup.l2,
            batch_rows=setup.batch_rows,
        )
        return RowEvaluator(spec, setup.data, setup.constraints, may_collapse=setup.collapse)

    def truth(self, setup: Setup, evaluator: TracedEvaluator) -> RowSpec:
        assert isinstance(evaluator, RowEvaluator)
        return evaluator.spec

    def check_assumptions(self, setup: Setup, evaluator: Evaluator, given: GivenData) -> str:
        if self.one_data_set:
            refuse_ranges_from_values(setup.constraints, setup.theta, setup.data)
        elif not is_traced(setup.data):
            refuse_ranges_from_columns(setup.constraints, setup.data)
        require_independent_rows(setup, given, on_host=False)
        return ""


def traced_objective(f_hat: RowFn | Measure) -> TracedObjective:
    """Return the objective that `f_hat` brings, or else that of a function of rows."""
    return f_hat.as_objective() if isinstance(f_hat, BringsObjective) else RowObjective(f_hat)


def require_function(f_hat: object) -> None:
    """Raise an error unless `f_hat` is a function or a measure."""
    if not (callable(f_hat) or isinstance(f_hat, Measure)):
        raise InputError(f"f_hat must be a function of (theta, data), not {f_hat!r}")


def require_independent_rows(setup: Setup, given: GivenData, *, on_host: bool) -> None:
    """Raise an error if rows were copied, or if people repeat and are not named as units."""
    require_independent_data(
        given.table,
        given.unit,
        given.units,
        setup.constraints,
        setup.theta,
        setup.data,
        label=given.target,
        first_tested=given.first_tested,
        on_host=on_host,
    )
