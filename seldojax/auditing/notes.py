"""This module writes an audit's notes, on whatever may have been read otherwise than was meant.

A note appears on the page, so it names no rare value, and reads no outcome that is withheld.
"""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from seldojax.algorithm.results.withholding import is_small
from seldojax.auditing.selection import Selection
from seldojax.auditing.spellings import PERHAPS_UNKNOWN
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.data.quoting import Value
from seldojax.io.spelling import category_key
from seldojax.reports.schema import PerformanceJson
from seldojax.tables.features.columns import as_text

# A note lists at most this many values, which is a judgement of what fits in a line or two.
_MOST_LISTED = 8
# Ties at the median get a note if they are at least this share of the rows. It is a judgement.
_SHARE_OF_TIES = 0.05


def on_groups(column: pd.Series, unknown_keys: Collection[str]) -> Iterator[str]:
    """Name the values that are counted as unknown, and those that perhaps should have been."""
    for value in _common_values(column):
        if category_key(value) in unknown_keys:
            yield f"In column {column.name!r}, {value!r} is counted as unknown."
        elif category_key(value) in PERHAPS_UNKNOWN:
            yield f"In column {column.name!r}, {value!r} is counted as a group, and not as unknown."


def on_other_labels(column: pd.Series, label: Value, meaning: str) -> Iterator[str]:
    """List the values besides the positive one, if there are several.

    One of them may be "withdrawn" or "pending", or another way of writing the positive one.
    """
    is_other = column != label
    if column[is_other].nunique() < 2:
        return
    values = _common_values(column[is_other])[:_MOST_LISTED]
    listed = f" That includes {', '.join(map(repr, values))}." if values else ""
    yield f"In column {column.name!r}, every value but {label!r} counts as {meaning}.{listed}"


def on_scores(chosen: Selection, withheld: np.ndarray) -> Iterator[str]:
    """Point out many ties at the median, and a threshold that divides no scores."""
    assert chosen.scores is not None
    scores = chosen.scores[~withheld]
    selected = chosen.selected[~withheld]
    if chosen.rule["kind"] == "median":
        ties = np.count_nonzero(scores == np.median(scores))
        if ties >= max(LEAST_ROWS_TO_NAME, _SHARE_OF_TIES * len(scores)):
            yield (
                f"{ties:,} rows have exactly the median score and are not selected, so only"
                f" {selected.mean():.1%} of the rows are. A threshold can select them too."
            )
    elif selected.all() or not selected.any():
        yield "All the scores are on one side of the threshold. Check that it is on their scale."


def on_direction(performance: PerformanceJson) -> Iterator[str]:
    """Point out predictions that are worse than chance, as they are if the bad label is named."""
    overall = performance["overall"]
    counts = overall["confusion"]
    if overall["auc"] is not None:
        is_reversed = overall["auc"] < 0.5
    elif counts is not None:
        right = counts["true_positives"] * counts["true_negatives"]
        is_reversed = right < counts["false_positives"] * counts["false_negatives"]
    else:
        return
    if is_reversed:
        yield (
            f"The predictions favour rows in which {performance['target']!r} is not"
            f" {performance['positive']!r}. Check that this is the label that it would be right to"
            " select, and that the favourable decisions or scores are the ones that select."
        )


def _common_values(column: pd.Series) -> list[str]:
    """Return the values that have enough rows to be named, with the commonest first."""
    counts = column.value_counts()
    return [as_text(value) for value in counts.index[(counts > 0) & ~is_small(counts)]]
