"""This module compares an audit's predictions with the true labels of the rows that have one.

A lender learns whether a loan is repaid only if it makes the loan. The labelled rows are then no
random sample of all the rows, which is known as the problem of selective labels. Nothing here
corrects for that. `count_labels` detects it, so that the page can warn of it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

from seldojax.algorithm.results.withholding import is_small
from seldojax.auditing.groups import Grouping, unless_small
from seldojax.auditing.selection import Selection, has_label
from seldojax.auditing.spellings import SURELY_UNKNOWN
from seldojax.data.column import Column
from seldojax.data.quoting import Value
from seldojax.errors import InputError
from seldojax.io.spelling import category_key
from seldojax.reports.audit_schema import LabelCounts
from seldojax.reports.performance import Judged, performance_as_json
from seldojax.reports.schema import PerformanceJson
from seldojax.tables.features.columns import factorize, holds_numbers

# R writes "NA" for a blank. It may name a group, but hardly an outcome.
_NO_LABEL = SURELY_UNKNOWN | {"na"}
# Chi-squared with one degree of freedom exceeds this with a chance of 1%.
_CHI_SQUARED_TO_WARN = 6.635


def labelled_rows(target: pd.Series) -> Bool[np.ndarray, " rows"]:
    """Mark the rows whose label is known, or raise an error if there are none."""
    if holds_numbers(target):
        labelled = target.notna().to_numpy()
    else:
        places, texts = factorize(target)
        labelled = np.array([category_key(text) not in _NO_LABEL for text in texts])[places]
    if not labelled.any():
        raise InputError(f"The target {target.name!r} has no label in any row, so leave it out")
    return labelled


def count_labels(selected: np.ndarray, labelled: np.ndarray) -> LabelCounts:
    """Count the selected rows and the others, and say whether their shares with a label differ."""
    # This is Pearson's test of independence, whose statistic is the number of rows times the
    # square of the two flags' correlation.
    both_vary = selected.std() > 0 and labelled.std() > 0
    correlation = np.corrcoef(selected, labelled)[0, 1] if both_vary else 0
    return {
        "selected": {
            "rows": int(selected.sum()),
            "labelled": unless_small(np.sum(selected & labelled)),
        },
        "not_selected": {
            "rows": int(np.sum(~selected)),
            "labelled": unless_small(np.sum(~selected & labelled)),
        },
        "depend_on_decision": bool(len(selected) * correlation**2 > _CHI_SQUARED_TO_WARN),
    }


def performance(
    truth: Column,
    label: Value,
    labelled: Bool[np.ndarray, " rows"],
    chosen: Selection,
    groupings: Sequence[Grouping],
    withheld: Bool[np.ndarray, " rows"],
) -> PerformanceJson:
    """Compare the predictions with the target, overall and by each single column.

    `truth` holds the labelled rows alone. Every other array has an entry for each row.
    """
    used = labelled & ~withheld
    for side in (chosen.selected, ~chosen.selected):
        # A few refusals that were overridden would otherwise cause every figure to be withheld.
        if is_small(np.sum(used & side)):
            used &= ~side

    scores = chosen.scores
    are_probabilities = False
    if scores is not None:
        are_probabilities = bool(np.all(((scores >= 0) & (scores <= 1)) | withheld))
        if chosen.rule["low_is_good"]:
            scores = 1 - scores if are_probabilities else -scores
    positive = np.zeros(len(labelled), bool)
    positive[labelled] = has_label(truth, label)
    judged = Judged(positive, chosen.selected.astype(float), scores, are_probabilities).take(used)

    groups = {}
    for grouping in groupings:
        if len(grouping.columns) == 1:
            codes = grouping.codes[used]
            for group in np.flatnonzero(grouping.count(~withheld)):
                groups[grouping.name(group)] = np.flatnonzero(codes == group)
    return performance_as_json(judged, groups, target=truth.name, positive=label)
