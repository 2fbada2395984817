"""This module has `certify`, the safety test of a model or a policy that was made elsewhere.

It only chooses between the two tests. It lies above both, since `algorithm` knows no policies.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

from seldojax.algorithm.certify import certify_columns
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.proxy_columns import GivenProxy
from seldojax.algorithm.results.result import Report
from seldojax.constraints.measure import Measure
from seldojax.data.frames import TableLike, as_pandas
from seldojax.data.quoting import Value
from seldojax.data.rows import RowFn
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.policies.certify import certify_policy
from seldojax.policies.log_options import LogOptions
from seldojax.policies.logs import read_logs
from seldojax.safety.spec import Deltas


def certify(
    table: TableLike,
    constraints: GivenConstraints,
    delta: Deltas = 0.05,
    *,
    task: str,
    prediction: str | Sequence[str],
    target: str | None = None,
    method: str | Method = "default",
    predicts: str | None = None,
    threshold: float | None = None,
    unit: GivenUnit = None,
    positive: Value | None = None,
    classes: Iterable[Value] | None = None,
    measures: Mapping[str, Measure | RowFn] | None = None,
    error_range: Sequence[float] | None = None,
    abstain: Value | None = None,
    proxy: GivenProxy | None = None,
    seed: int = 0,
    **logs: Unpack[LogOptions],
) -> Report:
    """Test any model's predictions on held-out rows, in float64.

    Args:
        table: a DataFrame or a mapping of columns.
        constraints, delta: as `g_hats` and `deltas` in `qsa`. A function gets None as theta.
        task: "regression", "classification" or "policy".
        prediction: the column of the predictions. For the probabilities of several classes, it is a
            column that holds a matrix, or a list of columns. For a policy, it is the column of its
            actions, or a pattern such as "new_{action}" that names a column of probabilities for
            each action.
        target: the column of the true values, if a constraint needs them.
        predicts: "probabilities" if each decision is drawn at random with the predicted chance.
        threshold: if the predictions are scores, the least score that is a positive decision.
        method, unit, positive, classes, measures, error_range, abstain: as in `qsa`.
        proxy: a column with a cheap verdict on every row, such as a language model's. It stands for
            whichever of `prediction` and `target` is blank in all but some random rows. Or a
            mapping from true columns to their proxies. The test is about the true labels.
        seed: as in `safety_test`.
        logs: for a policy, `action`, `reward`, `reward_range`, `probability`, `logging`, `episode`,
            `terminal`, `truncated`, `gamma`, `horizon`, `other_rewards`, `context` and
            `exact_probabilities`, as in `improve`.

    Returns:
        A report. Its `verdict` is "holds", "broken" or "unproven", and `verdicts` has one for each
        constraint. The chance of wrongly saying that one holds is at most its delta, and so is the
        chance of wrongly saying that it is broken.

    >>> table = {"group": ["a", "b"] * 500, "hired": [0, 0, 1, 1] * 250}
    >>> gap = 'abs((PR | [group == "a"]) - (PR | [group == "b"])) <= 0.1'
    >>> report = certify(table, [gap], 0.05, task="classification", prediction="hired")
    >>> report.passed, report.verdict, report.guarantees
    (True, 'holds', ('exact',))
    """
    table = as_pandas(table)
    if task == "policy":
        only_for_models = (target, predicts, threshold, positive, classes, measures, error_range)
        if any(argument is not None for argument in (*only_for_models, abstain, proxy)):
            raise InputError(
                "A policy takes none of the arguments for targets, scores, measures or proxies"
            )
        read = read_logs(Table.of(table), table, constraints, **logs)
        return certify_policy(read, delta, prediction, unit, method, seed)
    if logs:
        raise InputError(f"There is no argument {next(iter(logs))!r} for the task {task!r}")
    return certify_columns(
        table,
        table,
        constraints,
        delta,
        prediction=prediction,
        method=method,
        threshold=threshold,
        unit=unit,
        seed=seed,
        task=task,
        target=target,
        predicts=predicts,
        positive=positive,
        classes=classes,
        measures=measures,
        error_range=error_range,
        abstain=abstain,
        proxy=proxy,
    )
