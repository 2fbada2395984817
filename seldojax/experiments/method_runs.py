"""This module does one run of a method: one trial at one size, under `vmap` or on the host.

A trial's rows are in random order, so the first of them select the candidates and the next ones
test them. The two steps are those of `engine.run`. They are kept apart, so that their programs
compile side by side.

Nothing here may read more of the plan than the evaluator's class and whether functions may
collapse, since the key of a compiled program covers only those.
"""

from typing import NamedTuple, TypeAlias

from jaxtyping import Array, Float, Int, PRNGKeyArray

from seldojax.algorithm import engine
from seldojax.algorithm.selection import Selection
from seldojax.algorithm.traced import TracedEvaluator
from seldojax.algorithm.traced_usefulness import TracedRules
from seldojax.compiling.pinning import Pinned
from seldojax.data.arrays import AnyArray, namespace, to_host
from seldojax.data.rows import Data, take_rows
from seldojax.data.split import Split
from seldojax.experiments.blocks import RunOutcome
from seldojax.experiments.plan import Plan
from seldojax.safety.spec import Spec
from seldojax.safety.status import Status
from seldojax.search.protocol import Search
from seldojax.tracing.functions import RowFunction

# This holds the number of a run's candidate rows, and the number of all its rows.
CutAndSize: TypeAlias = tuple[int, int] | Int[Array, " 2"]


class Draws(NamedTuple):
    """`Draws` holds the random inputs of one trial, or with a leading axis those of a block.

    Attributes:
        key: drives the trial's searches.
        data: the trial's rows at the largest size.
    """

    key: PRNGKeyArray
    data: Data


class MethodTask(NamedTuple):
    """A `MethodTask` is one method at one point of the grid.

    It is an argument of the program, so tasks that differ only in their numbers share one.

    Attributes:
        spec: the problem, with the method and this point's limits.
        search: the search.
        predictions: tells the engine whether a model is constant, or is None to accept any model.
        rules: refuse a useless or harmful model of a table, or are None.
    """

    spec: Spec
    search: Search | Pinned[Search]
    predictions: RowFunction | None
    rules: TracedRules | None

    @classmethod
    def of(cls, plan: Plan, name: str, point: int, search: Search | Pinned[Search]) -> "MethodTask":
        """Return the task of the method with this name, at the point with this index."""
        return cls(plan.points[point].specs[name], search, plan.predictions, plan.rules)


def select_in_trial(
    plan: Plan,
    task: MethodTask,
    counts: CutAndSize,
    draw: Draws,
    start: Float[AnyArray, " dims"],
    within: range,
) -> Selection:
    """Select the candidates of one run, from the flat theta `start`.

    `within` is a range of the trial's rows that holds the candidate rows, whatever the counts are.
    Tables and loops need no more room than it has.
    """
    evaluator = _evaluator(plan, task, draw, within)
    selection = engine.select_candidates(draw.key, evaluator, _split(counts), start, task.search)
    return Selection(selection.ladder, selection.evaluations, trace=None)


def examine_in_trial(
    plan: Plan,
    task: MethodTask,
    counts: CutAndSize,
    draw: Draws,
    selection: Selection,
    within: range,
) -> RunOutcome:
    """Test the candidates of one run. `within` is a range that holds its safety rows."""
    evaluator = _evaluator(plan, task, draw, within)
    split = _split(counts, first_row=within.start)
    conclusion = evaluator.test(selection.ladder, split)
    flat_theta = selection.ladder.rungs[0]
    result = to_host(engine.result_of(evaluator, split, flat_theta, selection, conclusion))
    xp = namespace(result)
    theta = xp.where(result.status == int(Status.FOUND), result.unsafe_candidate, xp.nan)
    return RunOutcome(result.status, theta, result.upper_bounds, result.evaluations)


def _evaluator(plan: Plan, task: MethodTask, draw: Draws, rows: range) -> TracedEvaluator:
    """Return the evaluator of a task, which holds only these rows of the trial."""
    return plan.evaluator_class(
        task.spec,
        take_rows(draw.data, slice(rows.start, rows.stop)),
        predictions=task.predictions,
        may_collapse=plan.settings.collapse,
        rules=task.rules,
    )


def _split(counts: CutAndSize, first_row: int = 0) -> Split:
    """Return a run's split. The safety rows' positions are counted from `first_row`."""
    cut, size = counts
    candidate_rows = slice(0, cut)
    safety_rows = slice(cut - first_row, size - first_row)
    return Split(candidate=candidate_rows, safety=safety_rows, searched=candidate_rows)
