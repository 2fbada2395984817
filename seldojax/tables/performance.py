"""This module gathers how well a fit predicts each group, and its features' blanks."""

from collections.abc import Collection, Sequence

import numpy as np

from seldojax.algorithm.results.withholding import is_small
from seldojax.data.split import Split
from seldojax.reports.differencing import Kinds, Rows, has_few
from seldojax.reports.group_sets import rows_of_groups
from seldojax.reports.performance import (
    ALL_ROWS,
    Judged,
    class_counts_as_json,
    errors_as_json,
    performance_as_json,
)
from seldojax.reports.schema import GroupComparison, Quality
from seldojax.tables.features.arrays import holds_arrays
from seldojax.tables.labelled_rows import LabelledRows
from seldojax.tables.task import TableTask

# A confusion matrix with more classes than this does not fit across a page.
_MOST_CLASSES = 10


def performance_of_fit(
    task: TableTask,
    rows: LabelledRows,
    outcomes: np.ndarray,
    probabilities: np.ndarray | None,
    comparisons: Sequence[GroupComparison],
    quality: Quality,
) -> Quality:
    """Return the key of a certificate that says how well the model predicts each group, if any.

    Args:
        task: what was asked for.
        rows: the rows on which the model is scored.
        outcomes, probabilities: the model's outcomes there, and any probabilities of the classes.
        comparisons, quality: the certificate's other figures. What they withhold stays withheld.
    """
    output = task.output
    if not np.isfinite(outcomes).all():
        return {}
    counted: Rows | slice = slice(None)
    if rows.units is not None:
        # As in the groups' rates, a unit's first row stands for it.
        _, counted = np.unique(rows.units, return_index=True)
    columns = {name: column[counted] for name, column in rows.data.items()}
    truth = rows.truth[counted]
    outcomes = outcomes[counted]

    group_sets = rows_of_groups(output, task.constraints, columns)
    groups = {name: members for group_set in group_sets for name, members in group_set}
    withheld = {
        name
        for group_set, comparison in zip(group_sets, comparisons, strict=True)
        for (name, _), group in zip(group_set, comparison["groups"], strict=True)
        if group["withheld"]
    }
    if output.classes is None:
        if _exposes_the_rest(np.ones((1, len(truth))), group_sets, withheld):
            withheld.add(ALL_ROWS)
        return {"errors": errors_as_json(truth, outcomes, groups, withheld=withheld)}

    if any(each["withheld"] for each in quality["decisions"]["certified"]["classes"]):
        withheld.add(ALL_ROWS)
    if task.positive is None:
        if len(output.classes) > _MOST_CLASSES:
            return {}
        actual = rows.chances(truth)
        decided = rows.chances(outcomes)
        if _exposes_the_rest(np.concatenate([actual, decided]), group_sets, withheld):
            withheld.add(ALL_ROWS)
        counts = class_counts_as_json(
            actual, decided, groups, labels=task.labels, withheld=withheld
        )
        return {"class_counts": counts}

    position = output.classes.index(output.positive)
    scores = None
    if probabilities is not None and np.isfinite(probabilities).all():
        scores = probabilities[counted, position]
    judged = Judged(truth == position, rows.chances(outcomes)[position], scores, True)
    if _exposes_the_rest(judged.kinds, group_sets, withheld):
        withheld.add(ALL_ROWS)
    performance = performance_as_json(
        judged, groups, target=output.target, positive=task.positive, withheld=withheld
    )
    return {"performance": performance}


def _exposes_the_rest(
    kinds: Kinds, group_sets: Sequence[Sequence[tuple[str, Rows]]], withheld: Collection[str]
) -> bool:
    """Return whether the overall figures, less the rates shown elsewhere, would describe a few."""
    for group_set in group_sets:
        is_outside = np.ones(kinds.shape[1], bool)
        for name, members in group_set:
            if name not in withheld:
                is_outside[members] = False
        if has_few(kinds[:, is_outside]):
            return True
    return False


def shares_of_blanks(
    task: TableTask, split: Split, columns: Sequence[str]
) -> dict[str, float | None]:
    """Return the share of the safety rows in which each of these features is blank, if any are.

    A share is None if only a few people have a blank, or only a few have a value.
    """
    features = task.features[[name for name in columns if name in task.features]]
    is_blank = features.isna()
    for name, column in features.items():
        # Only text can be empty. Objects, categories and strings have these two kinds.
        if column.dtype.kind in "OU" and not holds_arrays(column):
            is_blank[name] |= column.isin([""])
    people = np.arange(len(split.safety)) if split.units is None else split.units

    shares: dict[str, float | None] = {}
    for name in is_blank.columns[is_blank.any()]:
        blank = is_blank[name].to_numpy(bool)[split.safety]
        if blank.any():
            counts = [np.count_nonzero(np.bincount(people[rows])) for rows in (blank, ~blank)]
            shares[name] = None if is_small(counts).any() else float(blank.mean())
    return shares
