"""This module runs the trials of trees, and of other learners that are fitted on the host.

Such a learner could memorise the table, which is also the truth. So each trial fits its own model
to its own candidate rows, by the same steps as `seldojax fit`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from seldojax.algorithm import engine
from seldojax.algorithm.inputs import GivenConstraint
from seldojax.algorithm.results.result import Result
from seldojax.data.column import encoded
from seldojax.data.rows import Data
from seldojax.data.split import Split
from seldojax.data.task import Task
from seldojax.data.theta import flatten
from seldojax.experiments.blocks import RunOutcome
from seldojax.experiments.grid import Point, fill_placeholders, fill_placeholders_anyhow
from seldojax.experiments.host_trials import HostResult, HostTrial
from seldojax.experiments.plan import Plan
from seldojax.experiments.predictors import PredictorScorer, require_scorable_predictors
from seldojax.experiments.untraced import running
from seldojax.models import Learner
from seldojax.problems.problem import Predictor
from seldojax.tables.evaluator import SafetyRows, TableEvaluator
from seldojax.tables.learners.stacking import FeatureMatrix
from seldojax.tables.options import TableOptions
from seldojax.tables.preparation import Prepared, prepare
from seldojax.tables.searching import TableSearch
from seldojax.tables.task import TableTask

# Under this key, a trial's data holds each row's position in the table. Plain functions can then be
# shown the rows as the user gave them. No column of a file can have this name.
ROW = "\0row"

# `Refitting.options` always has these options, in this order.
_ALWAYS_RECORDED = ("task", "target", "positive", "randomized", "error_range")
# These options are recorded by the other fields of a `Refitting`, or by the sweep itself.
_RECORDED_ELSEWHERE = (
    "constraints", "delta", "exclude", "include", "categories", "unit", "model", "scores",
    "weight", "l2", "allow_constant",
)  # fmt: skip
# The unconstrained optimum does not depend on delta, but the search that finds it needs one.
_ANY_DELTA = 0.5
# A model that gives NaN in place of a decision predicts this code, which no class has.
_NO_CLASS = np.iinfo(np.int32).min


@dataclass(frozen=True, eq=False)
class Refitting:
    """A `Refitting` is the `Problem.learn` of a table, which fits a learner afresh in each trial.

    Its fields are the recorded form of a `TableTask`. A folder stores their digest, so this class's
    name and its fields' names, order and values must stay as they are when `TableTask` changes.

    Attributes:
        frame, features, weights: the task's `columns`, `features` and `weights`.
        constraints: the constraints as the user gave them, with their {placeholders}.
        options: the task's options that no other field records. Beyond `_ALWAYS_RECORDED`, one is
            here only if it is not at its default, so a new option leaves old folders valid.
        model, l2, allow_constant: the options of those names.
    """

    frame: pd.DataFrame
    features: pd.DataFrame
    constraints: list[GivenConstraint]
    options: dict[str, Any]
    model: Learner
    l2: float | None
    weights: np.ndarray | None
    allow_constant: bool

    @classmethod
    def of(cls, task: TableTask, constraints: list[GivenConstraint]) -> "Refitting":
        """Record a task. `constraints` are its own, with their placeholders still to be filled."""
        given = vars(task.options)
        options = {name: given[name] for name in _ALWAYS_RECORDED}
        for option in fields(TableOptions):
            if option.name not in _RECORDED_ELSEWHERE and given[option.name] is not option.default:
                options[option.name] = given[option.name]
        return cls(
            frame=task.columns,
            features=task.features,
            constraints=constraints,
            options=options,
            model=task.learner,
            l2=task.options.l2,
            weights=task.weights,
            allow_constant=task.options.allow_constant,
        )

    def job(self, plan: Plan, predictors: PredictorScorer) -> "RefittingJob":
        """Return the job that runs every method at every point of the plan's grid."""
        require_scorable_predictors(plan, "the model")
        return RefittingJob(plan, [self._task_at(plan, point) for point in plan.points], predictors)

    def unconstrained(self, data: Data) -> Predictor:
        """Fit the same learner with no constraint to all of a trial's rows, as a baseline."""
        rows = np.asarray(data[ROW])
        task = self._task(fill_placeholders_anyhow(self.constraints))
        # Only the constraints have a use for estimates of the groups.
        options = replace(task.options, delta=_ANY_DELTA, seed=seed_of(rows), estimate_groups=False)
        task = replace(task, options=options)
        with jax.enable_x64(True):
            learnt = _learn(task, Split(candidate=rows, safety=rows[:0], searched=rows))
            optimum = TableSearch(task, learnt.prepared).unconstrained_optimum(len(rows))
        return learnt.predictor(task.output, np.asarray(optimum))

    def _task_at(self, plan: Plan, point: Point) -> TableTask:
        """Return the task with a point's limits and deltas, and with the sweep's search."""
        task = self._task([fill_placeholders(given, point.values) for given in self.constraints])
        options = replace(task.options, delta=point.deltas, search=plan.settings.search)
        return replace(task, options=options)

    def _task(self, constraints: list[GivenConstraint]) -> TableTask:
        """Return the recorded task, given its constraints with their placeholders filled."""
        options = TableOptions(
            constraints=constraints,
            model=self.model,
            l2=self.l2,
            allow_constant=self.allow_constant,
            **self.options,
        )
        task = TableTask.of(self.frame, options)
        return replace(task, features=self.features, weights=self.weights)


@dataclass(frozen=True)
class RefittingJob:
    """A `RefittingJob` is the `HostJob` of a `Refitting`.

    The learner takes most of the time, and depends only on the candidate rows. So the methods and
    the points that have the same candidate rows share what it learnt.

    Attributes:
        plan: the sweep's plan.
        tasks: the task at each point of the grid.
        predictors: scores the solutions, which have no theta.
    """

    plan: Plan
    tasks: list[TableTask]
    predictors: PredictorScorer

    def run(self, trial: HostTrial) -> Iterator[HostResult]:
        rows = trial.data[ROW][: trial.size]
        what = trial.describe("the model")
        learnt_by_cut: dict[int, _Learnt] = {}
        for point, point_task in enumerate(self.tasks):
            usual = point_task.safety_fraction_of(trial.size)
            cut = self.plan.settings.cut_at(self.plan.points[point].values, trial.size, usual)
            split = Split(candidate=rows[:cut], safety=rows[cut:], searched=rows[:cut])
            for name, method in self.plan.settings.methods.items():
                options = replace(point_task.options, method=method, seed=seed_of(rows))
                task = replace(point_task, options=options)
                with running(what), jax.enable_x64(True):
                    if cut not in learnt_by_cut:
                        learnt_by_cut[cut] = _learn(task, split)
                    learnt = learnt_by_cut[cut]
                    result = _select_and_test(task, learnt, split)
                means = None
                if result.found:
                    solution = np.asarray(flatten(result.unsafe_candidate))
                    means = self.predictors.means(what, learnt.predictor(task.output, solution))
                outcome = RunOutcome(
                    result.status,
                    upper_bounds=result.upper_bounds,
                    evaluations=result.evaluations,
                    means=means,
                )
                yield HostResult(name, point, outcome)


def seed_of(rows: np.ndarray) -> int:
    """Return a seed for a trial's learner: the position in the table of the first row it drew."""
    return int(rows[0])


class _Learnt(NamedTuple):
    """`_Learnt` holds what a learner made of one trial's candidate rows.

    Attributes:
        prepared: the family of models that is left to search.
        inputs: what those models read of every row in the table.
    """

    prepared: Prepared
    inputs: FeatureMatrix

    def predictor(self, output: Task, point: np.ndarray) -> Predictor:
        """Return a predictor that looks up one model's predictions for rows of the table."""
        predictions = _as_predictions(output, self.prepared.model_at(point).outcomes(self.inputs))
        return lambda truth: predictions[truth[ROW]]


def _learn(task: TableTask, split: Split) -> _Learnt:
    """Fit the task's learner to the split's candidate rows."""
    # Every core has trials of its own, so a boosting library's threads would wait for each other.
    with threadpool_limits(1, user_api="openmp"):
        prepared = prepare(task, split)
        inputs = prepared.inputs_of(task.features)
    return _Learnt(prepared, FeatureMatrix(inputs.features(0, len(inputs))))


def _select_and_test(task: TableTask, learnt: _Learnt, split: Split) -> Result:
    """Run the task's method on the family of models that was learnt."""
    safety_inputs = FeatureMatrix(learnt.inputs.values[split.safety])
    evaluator = TableEvaluator(task, learnt.prepared, SafetyRows(task, split), safety_inputs)
    theta = learnt.prepared.family.init
    search = evaluator.choose_search(task.options.search, theta)
    return engine.run(evaluator.search.key, evaluator, split, theta, search)


def _as_predictions(output: Task, outcomes: np.ndarray) -> np.ndarray:
    """Return a fitted model's outcomes in the form that `SearchSpace.predict` gives."""
    classes = output.classes
    if classes is None:
        return outcomes
    if output.randomized:
        return outcomes[:, classes.index(output.positive)] if len(classes) == 2 else outcomes
    codes = np.array([*map(encoded, classes), _NO_CLASS], np.int32)
    return codes[np.nan_to_num(outcomes, nan=len(classes)).astype(int)]
