"""This module is how the engine searches and tests the models of a table.

The search differentiates a copy of the model in JAX, in single precision. The safety test does not
trust that copy. It runs the NumPy code that `predict` will run, so what is certified is what is
deployed. All of this must run with JAX's 64-bit numbers enabled.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Int

from seldojax.algorithm.host import HostEvaluator, examine_values
from seldojax.algorithm.scoring import RowScorer
from seldojax.algorithm.traced import moments_of_rows
from seldojax.algorithm.usefulness import is_more_than_noise, keeps_limits, status_of_solution
from seldojax.compiling.overlap import compile_ahead
from seldojax.data.arrays import AnyArray, IntScalar, RowIndex
from seldojax.data.column import encoded
from seldojax.data.rows import Data, take_rows
from seldojax.data.split import Split
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments
from seldojax.safety.checks import Check
from seldojax.safety.constraint_bounds import is_exact
from seldojax.safety.fixed_sequence import TwoEnds
from seldojax.safety.terms import make_spec
from seldojax.safety.verdict import Evidence
from seldojax.search.protocol import Search
from seldojax.tables.fitted import Inputs
from seldojax.tables.labelled_rows import LabelledRows, repeated
from seldojax.tables.preparation import Point, Prepared
from seldojax.tables.searching import TableSearch
from seldojax.tables.task import PREDICTION, TableTask


class SafetyRows:
    """`SafetyRows` measures any model on the safety rows, given only the model's outcomes there.

    An outcome is what `FittedModel.outcomes` gives a row: a number, the position of a class, or a
    randomised classifier's probabilities.

    Attributes:
        split: the split whose safety rows these are.
        data: the target, and the columns that the constraints name.
        codes: each class as the target's array holds it.
        labelled: the rows on which models are scored. They are the safety rows if those have
            labels, and otherwise the searched rows.
        judged: the rows on which a solution must be useful. They are the same as `labelled`, unless
            only the candidate rows have the weights that say what is useful.
        judges_searched_rows: whether `judged` holds the searched rows.
        spec: the constraints, as functions of the column `PREDICTION`.
    """

    def __init__(self, task: TableTask, split: Split) -> None:
        """Take the split's safety rows, and trace the constraints."""
        self._output = task.output
        self.split = split
        self.data = take_rows(task.named.data, split.safety)
        self.codes = np.array([encoded(label) for label in task.output.classes or ()], float)
        if task.safety_has_labels:
            self.labelled = LabelledRows(task, split.safety, split.units)
        else:
            self.labelled = LabelledRows(task, split.searched, split.searched_units)
        lacks_weights = task.weights is not None and self.labelled.weights is None
        self.judges_searched_rows = lacks_weights or not task.safety_has_labels
        self.judged = self.labelled
        if lacks_weights:
            self.judged = LabelledRows(task, split.searched, split.searched_units)

        row_count = len(split.safety)
        shape = (row_count, len(self.codes)) if task.output.randomized else (row_count,)
        self._example = self.data | {PREDICTION: np.zeros(shape)}
        self.spec = make_spec(
            None,
            task.constraints,
            task.options.delta,
            task.method,
            theta=None,
            data=self._example,
            rowwise=True,
        )
        # A model is measured by the program that tests a ladder, which needs the ladder's ends. No
        # estimate depends on those, so any of the right shapes will do.
        self._ends = None
        if self.spec.has_ladder:
            shares = np.full((len(self.spec.checks), 2), 0.5)
            self._ends = TwoEnds(shares, np.zeros_like(self.spec.offsets, bool))

    def start_compiling(self) -> None:
        """Start to compile the test's program, which does not depend on the search."""
        units = self.split.units
        compile_ahead(lambda: examine_values(self.spec, self._example, units, self._ends))

    def predictions(self, outcomes: np.ndarray) -> np.ndarray:
        """Return outcomes as the constraints read them, with each decision as its class's code."""
        if self._output.classes is None or self._output.randomized:
            return outcomes
        codes = self.codes[np.nan_to_num(outcomes).astype(int)]
        return np.where(np.isnan(outcomes), np.nan, codes)

    def values(self, outcomes: np.ndarray) -> Data:
        """Return the data that the functions of `spec` read."""
        return self.data | {PREDICTION: self.predictions(outcomes)}

    def examine(self, outcomes: np.ndarray) -> Evidence:
        """Return a model's estimates of the constraints and of their measures."""
        return examine_values(self.spec, self.values(outcomes), self.split.units, self._ends)

    @property
    def weights(self) -> np.ndarray | None:
        """Return the rows' weights in `score`, or None. No constraint reads them."""
        return self.labelled.weights

    def score(self, outcomes: np.ndarray) -> float:
        """Return the mean squared error or the accuracy of a model's outcomes for `labelled`."""
        return self.labelled.score(outcomes)

    @cached_property
    def best_constant(self) -> np.ndarray | None:
        """Return the outcome of the best constant that keeps every limit, or None if none does."""
        for constant in self.judged.constants():
            evidence = self.examine(repeated(constant, len(self.split.safety)))
            if keeps_limits(self.spec.checks, evidence.moments.mean):
                return constant
        return None

    def lacks_gain(self, outcomes: np.ndarray, searched_gain: Moments | None = None) -> bool:
        """Return whether a constant keeps the limits, and a model is not clearly better than it.

        Args:
            outcomes: the model's outcomes for the rows of `judged`.
            searched_gain: its out-of-fold gain on the searched rows, if the search knows that.
        """
        if self.best_constant is None:
            return False
        if searched_gain is None:
            return not is_more_than_noise(self.judged.gain(outcomes, self.best_constant))
        if self.split.unit_count is not None:
            # The searched rows of one unit are not independent, so each unit counts only once.
            units = self.split.unit_count - self.split.safety_count
            searched_gain = replace(searched_gain, count=searched_gain.count.clip(max=units))
        if self.judges_searched_rows:
            return not is_more_than_noise(searched_gain)
        return not is_more_than_noise(self.judged.gain(outcomes, self.best_constant), searched_gain)


class TableEvaluator(HostEvaluator):
    """A `TableEvaluator` scores a traced model for the search, and tests the deployed one.

    It serves one split. The learner has seen that split's candidate rows, so on any other split the
    test would not be independent of the model, and this raises an error.

    Attributes:
        search: the problem of candidate selection.
    """

    def __init__(
        self, task: TableTask, prepared: Prepared, safety: SafetyRows, safety_inputs: Inputs
    ) -> None:
        """Trace the search. `safety_inputs` is what `prepared.inputs_of` gives the safety rows."""
        self.spec = safety.spec
        self.constraints = task.constraints
        self.search = TableSearch(task, prepared)
        self._prepared = prepared
        self._safety = safety
        self._safety_inputs = safety_inputs
        self._allow_constant = task.options.allow_constant
        self._last_outcomes: dict[bytes, np.ndarray] = {}

    def choose_search(self, search: Search | None, theta: Theta) -> Search:
        return self.search.choose_search(search)

    def scorer(self, rows: RowIndex, safety_count: IntScalar) -> RowScorer:
        _require_same_rows(rows, self._prepared.rows)
        return self.search.scorer(safety_count)

    def outcomes(self, point: Point, split: Split) -> np.ndarray:
        """Return a model's outcomes on the safety rows.

        The last ones are kept, since the steps after the test all ask about the same model.
        """
        _require_same_rows(split.safety, self._safety.split.safety)
        key = point.tobytes()
        if key not in self._last_outcomes:
            model = self._prepared.model_at(point)
            self._last_outcomes = {key: model.outcomes(self._safety_inputs)}
        return self._last_outcomes[key]

    def safety_values(self, point: Point, split: Split) -> Data:
        return self._safety.values(self.outcomes(point, split))

    def is_exact(self, check: Check) -> bool:
        return is_exact(self.spec, check)

    def refusal(self, point: Point, split: Split, gain: Moments | None) -> Int[AnyArray, ""]:
        safety = self._safety
        outcomes = self.outcomes(point, split)
        judged_outcomes = outcomes
        if safety.judges_searched_rows:
            judged_outcomes = self._prepared.outcomes_as_searched(point)
        return status_of_solution(
            is_constant=not self._allow_constant and is_constant(outcomes),
            lacks_gain=not self._allow_constant and safety.lacks_gain(judged_outcomes, gain),
            is_harmful=safety.judged.selects_worse(judged_outcomes).any(),
        )

    def moments_per_row(self, point: Point, split: Split) -> Moments:
        return moments_of_rows(self.spec, None, self.safety_values(point, split))


def is_constant(outcomes: np.ndarray) -> bool:
    """Return whether every row has the first row's outcome."""
    return bool(np.all(outcomes == outcomes[0]))


def _require_same_rows(rows: RowIndex, expected: RowIndex) -> None:
    """Raise an error unless the engine asks about the rows that an evaluator was made for."""
    if rows is not expected and not np.array_equal(np.asarray(rows), np.asarray(expected)):
        raise ValueError("A TableEvaluator must be run on the split that it was prepared with")
