"""This module computes each group's rates on the safety rows, for a certificate's `comparisons`.

`group_sets` finds the groups that the constraints name. Every group gets the same few rates,
whichever of them is constrained, for the certified model and for the unconstrained one. The figures
describe the safety rows and are no part of the promise. Each has a 95% interval, with z = 1.96:

    for a share p of n rows:      (n p + z^2 / 2 +- z sqrt(n p (1 - p) + z^2 / 4)) / (n + z^2)
    for the mean m of n errors:   m +- z s / sqrt(n), where s is their standard deviation

The first is the score interval of Wilson, "Probable inference, the law of succession, and
statistical inference" (Journal of the American Statistical Association 22, 1927).
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from seldojax.algorithm.usefulness import Group
from seldojax.constraints.built_in import MEASURES, Accuracy, Error, Event, Rate
from seldojax.constraints.constraint import Constraint
from seldojax.data.column import encoded
from seldojax.data.split import Units
from seldojax.data.task import Task
from seldojax.reports.group_sets import (
    RATES_WITH_A_POSITIVE_LABEL,
    GroupSet,
    find_group_sets,
    members,
)
from seldojax.reports.schema import (
    MODELS,
    Z_OF_INTERVALS,
    GroupComparison,
    GroupJson,
    RateEstimate,
    RatesJson,
)
from seldojax.reports.small_groups import withhold_in

# These measures, or `RATES_WITH_A_POSITIVE_LABEL`, are recorded for every group, in this order. Any
# `Rate` or `Error` that has words in `constraints.built_in` may be added. A measure that is not
# listed can still be constrained.
_RATES_OF_A_REGRESSOR = ("Mean_Error", "Mean_Absolute_Error")
_RATES_WITH_NO_POSITIVE_LABEL = ("ACC",)

# The mean of fewer errors than this gets no interval, since it may be far from normal. This is the
# customary rule of thumb.
_LEAST_ROWS_FOR_NORMAL = 30
# A certificate stores this many significant digits. They are more than the page shows, and enough
# for `small_groups` to count the rows behind a small group's interval.
_STORED_DIGITS = 6


class _RateTerms(NamedTuple):
    """`_RateTerms` holds one rate's terms. The rate is the weighted mean of the values.

    Attributes:
        values: each row's value.
        weights: how much each row counts. For FNR, it is 1 for a positive row and 0 for any other.
    """

    values: np.ndarray
    weights: Float[np.ndarray, " rows"]


class _ScoredRows(NamedTuple):
    """`_ScoredRows` holds some of the safety rows, with the terms of each model's rates.

    Attributes:
        columns: the target, and the columns that the constraints read.
        certified, unconstrained: each model's terms, by the name of the rate.
    """

    columns: Mapping[str, np.ndarray]
    certified: Mapping[str, _RateTerms]
    unconstrained: Mapping[str, _RateTerms]

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at these positions."""

        def at_rows(rates: Mapping[str, _RateTerms]) -> dict[str, _RateTerms]:
            return {
                rate: _RateTerms(values[rows], weights[rows])
                for rate, (values, weights) in rates.items()
            }

        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(columns, at_rows(self.certified), at_rows(self.unconstrained))


def compare_groups(
    task: Task,
    constraints: Sequence[Constraint],
    columns: Mapping[str, np.ndarray],
    *,
    certified: np.ndarray,
    unconstrained: np.ndarray,
    units: Units | None,
    has_labels: bool = True,
) -> list[GroupComparison]:
    """Return the rates in each set of groups that the constraints name, without small groups'.

    Args:
        task: what the models predict.
        constraints: the constraints that were tested.
        columns: the safety rows of the target, and of the columns that the constraints read.
        certified, unconstrained: each model's predictions for those rows, as the constraints read
            them. They are numbers, encoded labels, or a column of probabilities for each class.
        units: each safety row's unit, or None if the rows are independent.
        has_labels: whether the rows' target is known. If not, no rate that needs it is returned.
    """
    truth = columns[task.target]
    group_sets = find_group_sets(constraints, task)
    names = [
        name for name in _rates_to_record(task, group_sets) if has_labels or _is_label_free(name)
    ]
    every_row = _ScoredRows(
        columns,
        _rate_terms(names, task, truth, certified),
        _rate_terms(names, task, truth, unconstrained),
    )
    counted = every_row
    if units is not None:
        # As in the safety test, a unit's first row stands for it.
        _, first_rows = np.unique(units, return_index=True)
        counted = every_row.take(first_rows)

    comparisons = []
    for group_set in group_sets:
        entries = _groups_as_json(group_set.groups, counted)
        if units is not None:
            _add_rates_per_row(entries, group_set.groups, every_row)
        comparison: GroupComparison = {
            "rates": sorted(group_set.rates),
            "limited": sorted(group_set.limited),
            "groups": entries,
        }
        comparisons.append(withhold_in(comparison, total=len(counted.columns[task.target])))
    return comparisons


def joined_comparisons(unlabelled: GroupComparison, labelled: GroupComparison) -> GroupComparison:
    """Add to a comparison on rows with no labels the rates that only labelled rows could give."""
    groups = []
    for own, other in zip(unlabelled["groups"], labelled["groups"], strict=True):
        borrowed = other["certified"].keys() - own["certified"].keys()
        withheld = {*own["withheld"], *borrowed.intersection(other["withheld"])}
        group: GroupJson = {**own, "withheld": sorted(withheld)}
        for model in MODELS:
            group[model] = other[model] | own[model]
        if "per_row" in own:
            group["per_row"] = other["per_row"] | own["per_row"]
        groups.append(group)
    return {**unlabelled, "groups": groups}


def _is_label_free(name: str) -> bool:
    """Return whether a built-in measure reads only the predictions."""
    entry = MEASURES[name]
    return isinstance(entry, Rate) and entry.among is None and entry.counts.subject != "target"


def _groups_as_json(groups: Sequence[Group], scored: _ScoredRows) -> list[GroupJson]:
    """Return each group's name, its number of rows, and both models' rates in it."""
    entries = []
    for name, inside in members(groups, scored.columns):
        rows = np.flatnonzero(inside)
        entry: GroupJson = {
            "name": name,
            "rows": len(rows),
            "certified": _rates_as_json(scored.certified, rows),
            "unconstrained": _rates_as_json(scored.unconstrained, rows),
        }
        entries.append(entry)
    return entries


def _add_rates_per_row(
    entries: Sequence[GroupJson], groups: Sequence[Group], every_row: _ScoredRows
) -> None:
    """Add to each entry the certified model's rates with each row counted once.

    They have no intervals, because the rows of one unit are not independent.
    """
    for entry, (_, inside) in zip(entries, members(groups, every_row.columns), strict=True):
        rates = _rates_as_json(every_row.certified, np.flatnonzero(inside))
        entry["per_row"] = {rate: RateEstimate(*figures).value for rate, figures in rates.items()}


def _rates_as_json(rates: Mapping[str, _RateTerms], rows: np.ndarray) -> RatesJson:
    """Return each rate and its interval over the rows at these positions."""
    return {
        rate: list(_estimate(values[rows], weights[rows], is_share=MEASURES[rate].is_share))
        for rate, (values, weights) in rates.items()
    }


def _rates_to_record(task: Task, group_sets: Sequence[GroupSet]) -> list[str]:
    """Return the usual rates for this task, and then any other `Rate` that is constrained."""
    if task.classes is None:
        return list(_RATES_OF_A_REGRESSOR)
    if task.positive is None:
        return list(_RATES_WITH_NO_POSITIVE_LABEL)
    constrained = {name for group_set in group_sets for name in group_set.rates}
    others = [
        name
        for name, entry in MEASURES.items()
        if name in constrained and isinstance(entry, Rate) and entry.words is not None
    ]
    return list(dict.fromkeys([*RATES_WITH_A_POSITIVE_LABEL, *others]))


def _rate_terms(
    names: Sequence[str], task: Task, truth: np.ndarray, predicted: np.ndarray
) -> dict[str, _RateTerms]:
    """Return the terms of each of these rates, for one model's predictions."""
    every_row = np.ones(len(truth))
    terms = {}
    for name in names:
        match MEASURES[name]:
            case Error(value=value):
                values = value(predicted - truth, truth, np)  # type: ignore[arg-type]
                terms[name] = _RateTerms(np.asarray(values), every_row)
            case Accuracy():
                terms[name] = _RateTerms(_chance_of_truth(task, truth, predicted), every_row)
            case Rate(counts=counts, among=among):
                values_of_rows = _chance_of(counts, task, truth, predicted)
                weights = every_row if among is None else _chance_of(among, task, truth, predicted)
                terms[name] = _RateTerms(values_of_rows, weights)
    return terms


def _chance_of(
    event: Event, task: Task, truth: np.ndarray, predicted: np.ndarray
) -> Float[np.ndarray, " rows"]:
    """Return the chance of an event in each row. It is 0 or 1, unless the decisions are drawn."""
    assert task.classes is not None
    assert task.positive is not None
    if event.subject == "target":
        positive = (truth == encoded(task.positive)).astype(float)
    elif task.randomized:
        positive = predicted[:, task.classes.index(task.positive)]
    else:
        positive = (predicted == encoded(task.positive)).astype(float)
    return positive if event.positive else 1 - positive


def _chance_of_truth(task: Task, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the chance that a classifier gives each row its true label."""
    if not task.randomized:
        return predicted == truth
    assert task.classes is not None
    codes = np.array([encoded(label) for label in task.classes])
    return predicted[truth[:, None] == codes]


# A group with no rows divides zero by zero, and its figures become None.
@np.errstate(all="ignore")
def _estimate(values: np.ndarray, weights: np.ndarray, *, is_share: bool) -> RateEstimate:
    """Return a weighted mean and its interval, by the formulas at the top of this module."""
    z = Z_OF_INTERVALS
    count = weights.sum()
    # With `@`, BLAS would start its threads for each of the thousands of rates of many groups.
    mean = np.sum(weights * values) / count
    if is_share:
        centre = (count * mean + z**2 / 2) / (count + z**2)
        half_width = z * np.sqrt(count * mean * (1 - mean) + z**2 / 4) / (count + z**2)
    elif count >= _LEAST_ROWS_FOR_NORMAL:
        centre = mean
        half_width = z * np.sqrt(values.var() / (count - 1))
    else:
        return RateEstimate(_rounded(mean), low=None, high=None)
    return RateEstimate(
        _rounded(mean), _rounded(centre - half_width), _rounded(centre + half_width)
    )


def _rounded(value: float) -> float | None:
    """Round a figure to be stored, or return None if JSON cannot hold it."""
    return float(f"{value:.{_STORED_DIGITS}g}") if math.isfinite(value) else None
