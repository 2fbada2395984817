"""This module gathers the figures that say how good a fit's models are, for its summary."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool

from seldojax.algorithm.results.withholding import is_small, withheld_groups
from seldojax.constraints.reading import finite
from seldojax.data.quoting import Value
from seldojax.reports.group_sets import ungrouped_rows
from seldojax.reports.schema import ClassJson, DecisionsJson, Quality, ScoredKey
from seldojax.tables.evaluator import SafetyRows
from seldojax.tables.labelled_rows import LabelledRows, repeated
from seldojax.tables.task import TableTask


def quality_of_fit(
    task: TableTask,
    safety: SafetyRows,
    labelled_outcomes: Mapping[ScoredKey, np.ndarray],
    safety_outcomes: np.ndarray,
) -> Quality:
    """Return the best constant with its score, and each classifier's cost, precision and recall.

    Args:
        task: what was asked for.
        safety: the rows that tested the model.
        labelled_outcomes: each fitted model's outcomes for the rows of `safety.labelled`.
        safety_outcomes: the tested model's outcomes on the safety rows.
    """
    rows = safety.labelled
    constant = safety.best_constant
    if constant is None:
        constant = safety.judged.constants()[0]
    constant_outcomes = repeated(constant, len(rows.truth))
    quality: Quality = {
        "safety_has_labels": task.safety_has_labels,
        "best_constant": _as_answer(task, constant),
        "constant_keeps_limits": safety.best_constant is not None,
        "constant_score": finite(rows.score(constant_outcomes)),
    }
    if task.output.classes is None:
        return quality

    outcomes_by_model = {**labelled_outcomes, "constant": constant_outcomes}
    quality["decisions"] = {
        model: _decisions_as_json(task, rows, outcomes)
        for model, outcomes in outcomes_by_model.items()
    }
    is_predicted = rows.chances(safety_outcomes).any(axis=1)
    quality["never_predicted"] = [task.labels[index] for index in np.flatnonzero(~is_predicted)]
    return quality


def _as_answer(task: TableTask, outcome: np.ndarray) -> Value | list[float] | None:
    """Return one outcome as a number, a label, or a probability for each class."""
    if task.output.classes is None:
        return finite(float(outcome))
    return outcome.tolist() if task.output.randomized else task.labels[int(outcome)]


def _decisions_as_json(task: TableTask, rows: LabelledRows, outcomes: np.ndarray) -> DecisionsJson:
    """Return a classifier's figures for the positive class or, if none is, for every class."""
    precision, recall = rows.precision_and_recall(outcomes)
    withheld = _withheld_classes(task, rows, outcomes)
    has_positive = task.positive is not None and not task.either_label
    classes: list[ClassJson] = [
        {
            "label": label,
            "precision": None if withheld[index] else finite(precision[index]),
            "recall": None if withheld[index] else finite(recall[index]),
            "withheld": bool(withheld[index]),
        }
        for index, label in enumerate(task.labels)
        if not has_positive or label == task.positive
    ]
    if task.options.costs is None:
        return {"classes": classes}
    return {"classes": classes, "cost": finite(rows.cost(outcomes))}


def _withheld_classes(
    task: TableTask, rows: LabelledRows, outcomes: np.ndarray
) -> Bool[np.ndarray, " classes"]:
    """Mark the classes whose precision and recall may single a person out.

    Precision is a share of the rows that are given a class, and recall of those that have it.
    Either follows from the other and the accuracy, so they are withheld together. The groups' rates
    are shown too, so those of the rows that are in no group would follow by subtraction.
    """
    withheld = np.zeros(len(task.labels), bool)
    ungrouped = ungrouped_rows(task.output, task.constraints, rows.data)
    for chances in (rows.chances(rows.truth), rows.chances(outcomes)):
        withheld |= withheld_groups(_count_people(chances, rows))
        for is_outside in ungrouped:
            withheld |= is_small(_count_people(chances * is_outside, rows))
    return withheld


def _count_people(chances: np.ndarray, rows: LabelledRows) -> np.ndarray:
    """Return how many rows or units with a weight have each class, given each row's chances."""
    if rows.weights is not None:
        chances = chances * (rows.weights > 0)
    chances = np.nan_to_num(chances)
    if rows.units is None:
        return chances.sum(axis=1)
    return np.array([np.minimum(np.bincount(rows.units, row), 1).sum() for row in chances])
