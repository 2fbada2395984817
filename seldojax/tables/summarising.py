"""This module gathers the facts of a finished fit into a `Summary`, which `reports` then words."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from seldojax.algorithm.methods import name_of, note_on
from seldojax.algorithm.results.result import Result
from seldojax.algorithm.results.withholding import is_small
from seldojax.data.quoting import folded
from seldojax.data.rows import Data
from seldojax.data.split import Units
from seldojax.errors import printable
from seldojax.reports.certificate import record_of_fit
from seldojax.reports.group_rates import compare_groups, joined_comparisons
from seldojax.reports.schema import GroupComparison, GroupEstimates, ScoredKey
from seldojax.reports.summary import Performance, Summary
from seldojax.safety.status import Status
from seldojax.tables.evaluator import SafetyRows, is_constant
from seldojax.tables.features.arrays import holds_arrays, stacked
from seldojax.tables.features.columns import holds_numbers
from seldojax.tables.fitted import FittedModel
from seldojax.tables.performance import performance_of_fit, shares_of_blanks
from seldojax.tables.quality import quality_of_fit
from seldojax.tables.task import TableTask


def summarise_fit(
    task: TableTask,
    safety: SafetyRows,
    model: FittedModel,
    result: Result,
    *,
    outcomes: np.ndarray,
    unconstrained_outcomes: np.ndarray,
    searched_outcomes: tuple[np.ndarray, np.ndarray] | None = None,
    estimates_groups: bool = False,
    probabilities: np.ndarray | None = None,
) -> Summary:
    """Describe a fit, whether or not it found a solution.

    Args:
        task: what was asked for.
        safety: the rows that tested the model.
        model: the result's candidate, which may have failed the test.
        result: the engine's result.
        outcomes: the model's outcomes on the safety rows.
        unconstrained_outcomes: those of the same family's best model without the constraints.
        searched_outcomes: those two models' outcomes on the searched rows, out of fold if possible.
            They are needed only if `safety.judges_searched_rows`.
        estimates_groups: whether the model's predictions use estimates of the groups. Trees that
            make such estimates are reported in any case.
        probabilities: a classifier's probabilities on the safety rows, if those have labels.
    """
    on_safety_rows = (outcomes, unconstrained_outcomes)
    judged = on_safety_rows
    if safety.judges_searched_rows:
        assert searched_outcomes is not None
        judged = searched_outcomes
    labelled = on_safety_rows if task.safety_has_labels else judged
    result = _with_cause(result, safety, *judged)

    comparisons = _comparisons(task, safety, on_safety_rows, labelled)
    record = record_of_fit(
        result,
        task.output,
        safety.split,
        data_sha256=digest_of_table(task.features, _named_as_given(task)),
        error_range=task.options.error_range,
        either_label=task.either_label,
        caveats=_caveats(task),
        comparisons=comparisons,
    )
    # A column that the encoder left out may still be read by a base model.
    read_columns = model.columns
    unread = {name: why for name, why in model.encoder.left_out.items() if name not in read_columns}
    evidence = safety.examine(unconstrained_outcomes)
    scored: dict[ScoredKey, np.ndarray] = {"certified": labelled[0], "unconstrained": labelled[1]}
    quality = quality_of_fit(task, safety, scored, outcomes)
    quality["blanks"] = shares_of_blanks(task, safety.split, read_columns)
    quality |= performance_of_fit(
        task, safety.labelled, labelled[0], probabilities, comparisons, quality
    )
    return Summary(
        result=result,
        model=str(task.learner),
        task=task.output,
        positive=task.positive,
        method=name_of(task.method),
        seed=int(task.options.seed),
        limits=tuple(constraint.limit for constraint in task.constraints),
        features=tuple(name for name in read_columns if name not in task.left_out),
        left_out=task.left_out | unread,
        notes=tuple(model.encoder.notes),
        constant=is_constant(outcomes),
        ours=Performance(safety.score(scored["certified"]), result.estimates, result.measured.mean),
        unconstrained=Performance(
            safety.score(scored["unconstrained"]), evidence.estimates, evidence.moments.mean
        ),
        safety_rows=len(safety.split.safety),
        weighted=task.weights is not None,
        weighted_score=safety.weights is not None,
        record=record,
        quality=quality,
        group_estimates=_group_estimates(safety, model, estimates_groups),
        monotone={name: int(sign) for name, sign in (task.options.monotone or {}).items()},
    )


def _with_cause(
    result: Result, safety: SafetyRows, outcomes: np.ndarray, unconstrained_outcomes: np.ndarray
) -> Result:
    """Say more of why a certified model was refused, given outcomes for `safety.judged`."""
    rows = safety.judged
    is_useless = result.status in (Status.ONLY_CONSTANT, Status.NO_BETTER_THAN_CONSTANT)
    if is_useless and (
        is_constant(unconstrained_outcomes) or safety.lacks_gain(unconstrained_outcomes)
    ):
        # The constraints are then not to blame, and looser ones would not help.
        return replace(result, status=np.asarray(Status.NOTHING_LEARNT, np.int32))
    if result.status != Status.SELECTS_WORSE_CASES:
        return result
    names = ["all the rows", *(" and ".join(map(str, group)) for group in rows.groups)]
    people = np.arange(len(rows.truth)) if rows.units is None else rows.units
    places = [
        printable(names[index])
        for index in np.flatnonzero(rows.selects_worse(outcomes))
        if not is_small(len(np.unique(people[rows.members[index]])))
    ]
    if not places:
        return result
    return replace(result, note=f"It does so among: {'; '.join(places)}. {result.note}".rstrip())


def _comparisons(
    task: TableTask,
    safety: SafetyRows,
    on_safety_rows: tuple[np.ndarray, np.ndarray],
    on_labelled_rows: tuple[np.ndarray, np.ndarray],
) -> list[GroupComparison]:
    """Return the groups' rates, given the certified and the unconstrained model's outcomes.

    If the safety rows have no labels, the rates that need labels are of the searched rows.
    """

    def compare(
        data: Data, units: Units | None, outcomes: tuple[np.ndarray, np.ndarray], has_labels: bool
    ) -> list[GroupComparison]:
        certified, unconstrained = map(safety.predictions, outcomes)
        return compare_groups(
            task.output,
            task.constraints,
            data,
            certified=certified,
            unconstrained=unconstrained,
            units=units,
            has_labels=has_labels,
        )

    comparisons = compare(safety.data, safety.split.units, on_safety_rows, task.safety_has_labels)
    if task.safety_has_labels:
        return comparisons
    rows = safety.labelled
    labelled = compare(rows.data, rows.units, on_labelled_rows, has_labels=True)
    return list(map(joined_comparisons, comparisons, labelled))


def _group_estimates(
    safety: SafetyRows, model: FittedModel, are_used: bool
) -> GroupEstimates | None:
    """Describe the model's estimator of the groups that it does not read, if it has one."""
    has_trees = model.stack is not None and model.stack.estimates_groups
    keys = [str(condition.key) for group in safety.labelled.groups for condition in group]
    columns = [name for name in dict.fromkeys(keys) if name not in model.columns]
    if not columns or not (has_trees or are_used):
        return None
    return {"columns": columns, "kind": "trees" if has_trees else "weights"}


def _caveats(task: TableTask) -> list[str]:
    """Return the assumptions that the model and the method add to those of every fit."""
    caveats = []
    if task.learner.is_pretrained:
        caveats.append("The existing model was not fitted to any of these rows.")
    method_note = note_on(task.method)
    if method_note:
        caveats.append(method_note)
    return caveats


# The code below computes the digest by which a certificate identifies the data of its fit.
#
# The same table must give the same digest whether it comes from CSV, Excel, Parquet or a frame, and
# whatever the order and the case of its columns' names. So each column is first put in a plain
# form.


def _named_as_given(task: TableTask) -> dict[str, np.ndarray]:
    """Return the named columns' values, without any placeholders for the safety rows' labels."""
    named = {name: np.asarray(column.exact) for name, column in task.named.columns.items()}
    if not task.safety_has_labels:
        named[task.output.target] = named[task.output.target][: task.candidate_count]
    return named


def digest_of_table(features: pd.DataFrame, named: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 digest of a fit's columns, in hexadecimal.

    Args:
        features: the columns that the model may read.
        named: the target, and the columns that the constraints name. They hold text as codes,
            which follow from the text alone, and so serve as well as the text.
    """
    columns = dict(features.items())
    columns.update({name: pd.Series(values) for name, values in named.items()})
    digest = hashlib.sha256()
    for name in sorted(columns, key=folded):
        values, texts = _plain_form(columns[name])
        digest.update(json.dumps([folded(name), len(values), texts]).encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def _plain_form(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return a little-endian number for each row and, for text, the texts that those stand for."""
    if holds_arrays(column):
        return _plain_form(pd.Series(stacked(column).ravel()))
    if not holds_numbers(column):
        codes, texts = column.astype(str).mask(column.isna()).factorize()
        return codes.astype("<i4"), texts.tolist()
    # Parsers differ in the last digits of a float64, so only a float32's digits count.
    with np.errstate(over="ignore"):
        values = column.to_numpy(float, na_value=np.nan).astype("<f4")
    # Adding zero turns -0.0 into 0.0, and then every NaN is given the same bits.
    values = values + np.float32(0)
    return np.where(np.isnan(values), np.float32("nan"), values), []
