"""This module runs QSA on functions that are expensive, or that JAX cannot trace.

They run on the host, on NumPy arrays, and no compiled program sees them. A program gets the values
that they returned as its data. So the safety test is the usual one, and a surrogate model can only
shape which candidates it is given.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from seldojax.algorithm.evaluator import Evaluator
from seldojax.algorithm.host import HostEvaluator
from seldojax.algorithm.inputs import GivenConstraints, checked_search, needs_table, read_problem
from seldojax.algorithm.ladder import Candidates, Ladder
from seldojax.algorithm.objective import (
    GivenData,
    Objective,
    Setup,
    Tree,
    require_function,
    require_independent_rows,
)
from seldojax.algorithm.paths import ladder_along_paths
from seldojax.algorithm.predicted_bounds import make_score
from seldojax.algorithm.results.result import Report
from seldojax.compiling.programs import compiled
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.context import ContextOptions
from seldojax.data.arrays import IntScalar, RowIndex, read_only, refuse_tracers, to_host, unmasked
from seldojax.data.frames import TableLike
from seldojax.data.rows import Data, RowFn, Rows, count_rows, take_rows
from seldojax.data.split import Split
from seldojax.data.theta import Layout, Theta, unflatten
from seldojax.errors import InputError, printable
from seldojax.numerics.moments import moments_and_skewness
from seldojax.safety.assumptions.declared_ranges import refuse_ranges_from_columns
from seldojax.safety.checks import Check
from seldojax.safety.spec import RowSpec, flat_l2
from seldojax.safety.terms import make_spec
from seldojax.search.protocol import Score, Search
from seldojax.tracing.analysis import require_signature
from seldojax.tracing.functions import read_together

Point = Float[np.ndarray, " dims"]
Values = dict[str, Float[np.ndarray, " rows"]]  # Each function's values are under its label.

_OBJECTIVE = "f_hat"


@dataclass(frozen=True)
class UntracedObjective(Objective):
    """An `UntracedObjective` is a plain Python function, which gets and gives NumPy arrays."""

    f_hat: RowFn

    def read(
        self, data: Data | TableLike, g_hats: GivenConstraints, language: ContextOptions
    ) -> tuple[Data, list[Constraint]]:
        refuse_tracers(data)
        predict = language.get("predict")
        if callable(predict):
            language = language | {"predict": _remembering_last_call(predict)}
        # Plain functions get float64 data as it came. Text constraints compute in JAX's precision.
        with jax.enable_x64(jax.enable_x64.value or not needs_table(g_hats)):
            return read_problem(data, g_hats, **language)

    def evaluator(self, setup: Setup) -> "UntracedEvaluator":
        require_function(self.f_hat)
        return UntracedEvaluator(self.f_hat, setup)

    def check_assumptions(self, setup: Setup, evaluator: Evaluator, given: GivenData) -> str:
        refuse_ranges_from_columns(setup.constraints, setup.data)
        require_independent_rows(setup, given, on_host=True)
        return ""

    def as_argument(self, rows: Data) -> Data:
        return read_only(rows)

    def as_answer(self, answer: Tree) -> Tree:
        return to_host(answer)

    def precision(self) -> AbstractContextManager[object]:
        return jax.enable_x64(True)


class UntracedEvaluator(HostEvaluator):
    """An `UntracedEvaluator` calls a user's functions one candidate at a time.

    The engine must run it in float64. The functions themselves run with the precision that JAX had
    when this was made, which is the one that the user chose.
    """

    def __init__(self, f_hat: RowFn, setup: Setup) -> None:
        """Build a spec whose functions look up the values of the user's. None is called yet."""
        refuse_tracers(setup.deltas, setup.theta, setup.l2)
        self.constraints = setup.constraints
        self._data = setup.data
        self._theta = setup.theta
        self._x64 = jax.enable_x64.value
        self._errors: list[Exception] = []
        self._ever_answered = False
        self._functions: dict[str, RowFn] = {_OBJECTIVE: f_hat}
        looking_up = [
            self._looking_up(index, constraint) for index, constraint in enumerate(self.constraints)
        ]
        for label, function in self._functions.items():
            require_signature(function, label)
        with jax.enable_x64(True):
            spec = make_spec(
                lambda theta, values: values[_OBJECTIVE],
                looking_up,
                setup.deltas,
                setup.method,
                theta=None,
                data=dict.fromkeys(self._functions, np.zeros(1)),
                rowwise=True,
            )
        self.spec = replace(spec, l2=flat_l2(setup.l2, setup.theta), layout=Layout.of(setup.theta))

    def choose_search(self, search: Search | None, theta: Theta) -> Search:
        return checked_search(search)

    def scorer(self, rows: RowIndex, safety_count: IntScalar) -> "_ValueScorer":
        candidate_rows = read_only(take_rows(self._data, rows))
        values_at = partial(self._values, candidate_rows, with_objective=True)
        return _ValueScorer(self.spec, values_at, int(safety_count) / count_rows(candidate_rows))

    def check_selection(self) -> None:
        """Raise the first error if every call raised one, since the function itself is faulty."""
        if not self._ever_answered:
            raise self._errors[0]

    def safety_values(self, point: Point, split: Split) -> Values:
        safety_rows = read_only(take_rows(self._data, split.safety))
        return self._values(safety_rows, point, with_objective=False)

    def is_exact(self, check: Check) -> bool:
        """Return False, since nothing proves that such a function treats each row alone."""
        return False

    def notes(self, report: Report) -> list[str]:
        if not self._errors:
            return []
        first = printable(f"{type(self._errors[0]).__name__}: {self._errors[0]}")
        return [f"Evaluations that raised: {len(self._errors):,}. First: {first}"]

    def _looking_up(self, index: int, constraint: Constraint) -> Constraint:
        """Record a constraint's functions, and return it with ones that look up their values."""

        def look_up(function: RowFn, label: str) -> RowFn:
            self._functions[label] = function
            return lambda theta, values: values[label]

        measures = []
        for position, measure in enumerate(constraint.measures):
            which = f", measure {position + 1}" if position else ""
            label = f"g_hats[{index}] ({measure.name}{which})"
            where = None if measure.where is None else look_up(measure.where, f"where of {label}")
            measures.append(replace(measure, fn=look_up(measure.fn, label), where=where))
        return replace(constraint, measures=tuple(measures))

    def _values(self, rows: Data, point: Point, *, with_objective: bool) -> Values:
        """Call each function. If one raises an error, all the values are NaN, which never pass."""
        count = count_rows(rows)
        theta = read_only(unflatten(self._theta, np.asarray(point)))
        values = dict.fromkeys(self._functions, np.full(count, np.nan))
        wanted = [label for label in self._functions if with_objective or label != _OBJECTIVE]
        try:
            with jax.enable_x64(self._x64), jax.default_matmul_precision("highest"):
                returned = {label: self._functions[label](theta, rows) for label in wanted}
        except InputError:
            raise
        except Exception as error:
            self._errors.append(error)
            return values
        self._ever_answered = True
        return values | {label: _one_per_row(label, returned[label], count) for label in wanted}


@dataclass(frozen=True)
class _ValueScorer:
    """A `_ValueScorer` scores a point from the values that the user's functions return for it.

    Attributes:
        values_at: calls the functions on the candidate rows.
        growth: the number of safety rows divided by the number of candidate rows.
    """

    spec: RowSpec
    values_at: Callable[[Point], Values]
    growth: float

    @property
    def ladder(self) -> bool:
        return self.spec.has_ladder

    def default_ladder(self, found: Candidates, rungs: int) -> Ladder:
        return ladder_along_paths(self.spec, found, rungs)

    def __call__(self, point: Point) -> Score:
        rows = Rows.of(self.values_at(point), chunked=self.spec.separable)
        penalty = float(self.spec.penalty(np.asarray(point, float), rows.count))
        return to_host(_score(self.spec, rows, self.growth, penalty))


@compiled
def _score(spec: RowSpec, values: Rows, growth: float, penalty: float) -> Score:
    """Return the score of a point whose values are known."""
    functions = [spec.functions[0], *(term.values for term in spec.terms)]
    moments, skewness = moments_and_skewness(partial(read_together, functions, None), values)
    return make_score(spec, moments, skewness, growth, penalty)


def _one_per_row(label: str, returned: object, count: int) -> Float[np.ndarray, " rows"]:
    """Check what a function returned, and return it as one float64 for each row."""
    values = np.asarray(unmasked(returned))
    if values.dtype.kind not in "biuf":
        given = type(returned).__name__ if values.ndim == 0 else values.dtype
        raise InputError(f"{label} must return real numbers, but returns {given}")
    may_be_scalar = label == _OBJECTIVE
    if values.shape != (count,) and not (may_be_scalar and values.ndim == 0):
        wanted = "one number or one value per row" if may_be_scalar else "one value per row"
        raise InputError(
            f"{label} must return {wanted}, but for {count:,} rows it returns shape {values.shape}"
        )
    return np.broadcast_to(values, count).astype(np.float64)


def _remembering_last_call(predict: RowFn) -> RowFn:
    """Wrap `predict` so that one call serves all the measures of the text constraints."""
    last: tuple[Theta, Data, Array] | None = None

    def remembered(theta: Theta, data: Data) -> Array:
        nonlocal last
        if last is not None:
            last_theta, last_data, predictions = last
            if last_theta is theta and last_data is data:
                return predictions
        predictions = predict(theta, data)
        last = theta, data, predictions
        return predictions

    return remembered
