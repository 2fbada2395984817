"""This module measures how well predictions match a target, overall and by group.

An audit and a model's certificate share the figures that `schema.PerformanceJson` describes. A
regressor has `ErrorsJson` in their place, and a classifier with no positive label has
`ClassCountsJson`. They describe the rows, and promise nothing. With P positive rows and N negative
ones,

    AUC = (the sum of the positive rows' ranks - P (P + 1) / 2) / (P N),

where tied scores share their mean rank. The calibration error sorts the rows into bins of about
equal size. It is the mean over rows of the distance between a bin's mean probability and its share
of positive rows.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from seldojax.constraints.reading import finite
from seldojax.data.quoting import Value
from seldojax.reports.differencing import Kinds, Rows, groups_to_show, has_few, safe_to_add
from seldojax.reports.schema import (
    CalibrationBin,
    ClassCountsJson,
    ErrorsJson,
    GroupCounts,
    GroupErrors,
    GroupPerformance,
    PerformanceJson,
)

# This stands in place of a group's name in the overall figures.
ALL_ROWS = "all rows"

# Ten bins are customary. Their least size is a judgement, since smaller ones show mostly noise.
_MOST_BINS = 10
_LEAST_ROWS_IN_BIN = 50
# Figures are stored with this many significant digits, as the groups' rates are.
_STORED_DIGITS = 6


class Judged(NamedTuple):
    """`Judged` holds some rows' true labels, with what was predicted for them.

    Attributes:
        positive: whether each row has the positive label.
        selected: each row's chance of a positive decision. It is 0 or 1 unless they are drawn.
        scores: scores that rise with the chance of the positive label, or None.
        are_probabilities: whether the scores are meant as those chances.
    """

    positive: Bool[np.ndarray, " rows"]
    selected: Float[np.ndarray, " rows"]
    scores: Float[np.ndarray, " rows"] | None
    are_probabilities: bool

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at these positions, or in this mask."""
        return self._replace(
            positive=self.positive[rows],
            selected=self.selected[rows],
            scores=None if self.scores is None else self.scores[rows],
        )

    @property
    def kinds(self) -> Kinds:
        """Mark the rows in each row and in each column of the confusion matrix."""
        return np.array([self.positive, ~self.positive, self.selected, 1 - self.selected], float)


def performance_as_json(
    judged: Judged,
    groups: Mapping[str, Rows],
    *,
    target: str,
    positive: Value,
    withheld: Collection[str] = (),
) -> PerformanceJson:
    """Return the figures of all the rows and of each group, without those of a few people.

    Args:
        judged: the rows.
        groups: the positions of each group's rows, by its name.
        target, positive: the name of the true labels' column, and its positive label.
        withheld: the groups that must be withheld for some other reason, and perhaps `ALL_ROWS`.
    """
    shown = _rows_to_show(judged.kinds, groups, withheld)
    overall, *others = (
        _figures(name, None if rows is None else judged.take(rows)) for name, rows in shown.items()
    )
    shown_rows = [rows for rows in shown.values() if rows is not None]
    return {
        "target": target,
        "positive": positive,
        "overall": overall,
        "groups": others,
        "calibration": [] if overall["confusion"] is None else _calibration(judged, shown_rows),
    }


def class_counts_as_json(
    truth: Float[np.ndarray, "classes rows"],
    decided: Float[np.ndarray, "classes rows"],
    groups: Mapping[str, Rows],
    *,
    labels: Sequence[Value],
    withheld: Collection[str],
) -> ClassCountsJson:
    """Return the confusion matrices of any number of classes, without those of a few people.

    `truth` marks each row's class, and `decided` gives its chance of being given each class. The
    other arguments are as in `performance_as_json`.
    """
    entries: list[GroupCounts] = []
    for name, rows in _rows_to_show(np.concatenate([truth, decided]), groups, withheld).items():
        matrix = None
        if rows is not None:
            matrix = np.rint(truth[:, rows] @ decided[:, rows].T).astype(int).tolist()
        entries.append({"name": name, "confusion": matrix})
    return {"labels": list(labels), "overall": entries[0], "groups": entries[1:]}


def errors_as_json(
    truth: Float[np.ndarray, " rows"],
    predicted: Float[np.ndarray, " rows"],
    groups: Mapping[str, Rows],
    *,
    withheld: Collection[str],
) -> ErrorsJson:
    """Return a regressor's figures. `groups` and `withheld` are as in `performance_as_json`."""
    shown = _rows_to_show(np.ones((1, len(truth))), groups, withheld)
    overall, *others = (_errors(name, rows, truth, predicted) for name, rows in shown.items())
    return {"overall": overall, "groups": others}


def _rows_to_show(
    kinds: Kinds, groups: Mapping[str, Rows], withheld: Collection[str]
) -> dict[str, Rows | None]:
    """Return all the rows and then each group's, with None for those that must be withheld."""
    shown = groups_to_show(kinds, groups, withheld)
    is_shown = ALL_ROWS not in withheld and not has_few(kinds)
    overall = np.arange(kinds.shape[1]) if is_shown else None
    of_groups = {name: rows if name in shown else None for name, rows in groups.items()}
    return {ALL_ROWS: overall, **of_groups}


@np.errstate(all="ignore")
def _errors(name: str, rows: Rows | None, truth: np.ndarray, predicted: np.ndarray) -> GroupErrors:
    """Return a regressor's figures for some rows, or nulls if they are withheld."""
    figures: GroupErrors = {
        "name": name,
        "withheld": rows is None,
        "mean_target": None,
        "mean_prediction": None,
        "root_mean_squared_error": None,
        "r_squared": None,
    }
    if rows is not None and len(rows):
        squared_error = np.mean((predicted[rows] - truth[rows]) ** 2)
        figures["mean_target"] = finite(_rounded(truth[rows].mean()))
        figures["mean_prediction"] = finite(_rounded(predicted[rows].mean()))
        figures["root_mean_squared_error"] = finite(_rounded(np.sqrt(squared_error)))
        if np.ptp(truth[rows]) > 0:
            figures["r_squared"] = finite(_rounded(1 - squared_error / truth[rows].var()))
    return figures


def _figures(name: str, judged: Judged | None) -> GroupPerformance:
    """Return the figures of some rows, or nulls if they are withheld."""
    figures: GroupPerformance = {
        "name": name,
        "withheld": judged is None,
        "confusion": None,
        "auc": None,
        "positive_share": None,
        "mean_probability": None,
        "calibration_error": None,
    }
    if judged is None or not len(judged.positive):
        return figures
    positive = judged.positive
    figures["confusion"] = {
        "true_positives": _count(judged.selected[positive]),
        "false_positives": _count(judged.selected[~positive]),
        "false_negatives": _count(1 - judged.selected[positive]),
        "true_negatives": _count(1 - judged.selected[~positive]),
    }
    figures["positive_share"] = _rounded(positive.mean())
    scores = judged.scores
    if scores is None:
        return figures
    figures["auc"] = _auc(positive, scores)
    if judged.are_probabilities:
        bins = np.searchsorted(_bin_edges(scores), scores, side="right")
        errors = np.bincount(bins, scores - positive)
        figures["mean_probability"] = _rounded(scores.mean())
        figures["calibration_error"] = _rounded(np.abs(errors).sum() / len(scores))
    return figures


def _auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the area under the ROC curve, or None if the rows have only one label."""
    positives = int(positive.sum())
    pairs = positives * (len(positive) - positives)
    if not pairs:
        return None
    _, places, ties = np.unique(scores, return_inverse=True, return_counts=True)
    mean_ranks = np.cumsum(ties) - (ties - 1) / 2
    rank_sum = mean_ranks[places[positive]].sum()
    return _rounded((rank_sum - positives * (positives + 1) / 2) / pairs)


def _bin_edges(scores: np.ndarray) -> list[float]:
    """Return the least score of each bin but the first. Equal scores share a bin."""
    ascending = np.sort(scores)
    count = len(scores)
    bins = min(count // _LEAST_ROWS_IN_BIN, _MOST_BINS)
    edges = []
    last_start = 0
    for index in range(1, bins):
        edge = ascending[index * count // bins]
        # Ties move a bin's start down, and may leave too few rows in the bin before it.
        start = int(np.searchsorted(ascending, edge))
        if start - last_start >= _LEAST_ROWS_IN_BIN:
            edges.append(float(edge))
            last_start = start
    return edges


def _calibration(judged: Judged, shown: Sequence[Rows]) -> list[CalibrationBin]:
    """Return each bin's share of positive rows, from the lowest scores to the highest.

    `shown` holds the rows of each confusion matrix that is shown.
    """
    scores = judged.scores
    if scores is None:
        return []
    # A matrix counts the positive rows on each side of the decision. If the rows above an edge were
    # nearly one such side, the difference would give the labels of the few that differ.
    is_selected = judged.selected >= 0.5
    sides = [rows[is_selected[rows] == side] for rows in shown for side in (True, False)]
    wanted = _bin_edges(scores)
    above = [np.flatnonzero(scores >= edge) for edge in wanted]
    edges = [wanted[place] for place in safe_to_add(np.ones((1, len(scores))), sides, above)]
    bins = np.searchsorted(edges, scores, side="right")
    entries: list[CalibrationBin] = []
    for index in range(len(edges) + 1):
        inside = bins == index
        mean = _rounded(scores[inside].mean()) if judged.are_probabilities else None
        share = _rounded(judged.positive[inside].mean())
        entries.append(
            {"rows": int(inside.sum()), "mean_probability": mean, "positive_share": share}
        )
    return entries


def _count(chances: np.ndarray) -> int:
    """Return the expected number of rows, to the nearest whole one."""
    return round(float(chances.sum()))


def _rounded(value: float) -> float:
    """Round a figure to be stored."""
    return float(f"{value:.{_STORED_DIGITS}g}")
