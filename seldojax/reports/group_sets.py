"""This module finds the sets of groups that the constraints compare, and the rows of each group.

It also says which rates the constraints name in each set, and which of their gaps they limit.
`group_rates` then computes the rates.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import jax
import numpy as np
from jaxtyping import Bool

from seldojax.algorithm.usefulness import Group
from seldojax.constraints.built_in import MEASURES, Rate, rate_of_cell
from seldojax.constraints.conditions import Condition
from seldojax.constraints.constraint import Constraint, group_of
from seldojax.data.quoting import quote_value
from seldojax.data.task import Task
from seldojax.reports.schema import RATIO_OF_POSITIVE_RATES

# `group_rates` records these for every group of a classifier with a positive label, in this order.
# A constrained rate that equals or complements one of them goes by its name.
RATES_WITH_A_POSITIVE_LABEL = ("PR", "FNR", "FPR", "Precision", "ACC")


@dataclass
class GroupSet:
    """A `GroupSet` holds groups that are compared with each other, and what is said about them.

    Attributes:
        groups: the groups, in the order in which a constraint first names them.
        rates: the rates that constraints name in these groups.
        limited: those whose gap between the groups is limited.
    """

    groups: list[Group] = field(default_factory=list)
    rates: set[str] = field(default_factory=set)
    limited: set[str] = field(default_factory=set)


def find_group_sets(constraints: Sequence[Constraint], task: Task) -> list[GroupSet]:
    """Return the sets of groups that the constraints name. Constraints may share a set."""
    merged: dict[frozenset[Group], GroupSet] = {}
    for constraint in constraints:
        for named in _group_sets_of(constraint, task):
            group_set = merged.setdefault(frozenset(named.groups), GroupSet(named.groups))
            group_set.rates |= named.rates
            if len(named.groups) > 1:
                group_set.limited |= _limited_gaps(constraint, named.rates, task)
    return list(merged.values())


def members(
    groups: Sequence[Group], columns: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, Bool[np.ndarray, " rows"]]]:
    """Yield each group's name and a mask of its rows. A lone group is set beside the rest."""
    for group in groups:
        masks = [condition.holds(columns[str(condition.key)]) for condition in group]
        inside = np.all(masks, axis=0)
        yield ", ".join(map(_condition_in_words, group)), inside
        if len(groups) == 1:
            yield "all others", ~inside


def ungrouped_rows(
    task: Task, constraints: Sequence[Constraint], columns: Mapping[str, np.ndarray]
) -> list[Bool[np.ndarray, " rows"]]:
    """Mark, for each set of groups that `find_group_sets` returns, the rows that are in none."""
    return [
        ~np.any([inside for _, inside in members(group_set.groups, columns)], axis=0)
        for group_set in find_group_sets(constraints, task)
    ]


def rows_of_groups(
    task: Task, constraints: Sequence[Constraint], columns: Mapping[str, np.ndarray]
) -> list[list[tuple[str, np.ndarray]]]:
    """List, for each set that `find_group_sets` returns, its groups' names and rows' positions.

    The rest of the rows beside a lone group is named after it, so that the sets can share a table.
    """
    group_sets = []
    for group_set in find_group_sets(constraints, task):
        names, masks = zip(*members(group_set.groups, columns), strict=True)
        if len(group_set.groups) == 1:
            names = (names[0], f"all but {names[0]}")
        group_sets.append(list(zip(names, map(np.flatnonzero, masks), strict=True)))
    return group_sets


def _group_sets_of(constraint: Constraint, task: Task) -> list[GroupSet]:
    """Return one constraint's sets of groups, each with the rates that it names in them."""
    by_columns: dict[tuple[str | int, ...], GroupSet] = {}
    for measure in constraint.measures_as_written:
        group = group_of(measure, task.target)
        if not group:
            continue
        # Named definitions compare the groups of each column apart. Without them, all the groups
        # are one set, so that flags such as [M] and [F] are compared with each other.
        columns = tuple(condition.key for condition in group) if constraint.groups else ()
        group_set = by_columns.setdefault(columns, GroupSet())
        if group not in group_set.groups:
            group_set.groups.append(group)
        group_set.rates.add(_recorded_name(measure.name, task))
    return list(by_columns.values())


def _plain_name(measure_name: str, task: Task) -> str:
    """Return a measure's name without its conditions."""
    name, _, _ = measure_name.partition(" | ")
    if task.positive is None:
        return name
    # PR_[label] is the same as PR if the label is the positive one.
    return name.removesuffix(f"_[{quote_value(task.positive)}]")


def _recorded_name(measure_name: str, task: Task) -> str:
    """Return the recorded rate that a measure equals or complements, or else the measure's name.

    For example, TPR is 1 - FNR, so a gap in one is the same gap in the other.
    """
    name = _plain_name(measure_name, task)
    name = rate_of_cell(name) or name
    entry = MEASURES.get(name)
    if isinstance(entry, Rate):
        for recorded_name in RATES_WITH_A_POSITIVE_LABEL:
            recorded = MEASURES[recorded_name]
            # Two rates among the same rows count the same event or opposite ones.
            if isinstance(recorded, Rate) and recorded.among == entry.among:
                return recorded_name
    return name


def _limited_gaps(constraint: Constraint, rates: set[str], task: Task) -> set[str]:
    """Return those of a constraint's rates whose gap it limits.

    It limits a gap if g rises with the rate in one group and falls with it in another. If g is
    linear, one inequality must do both, since two separate limits say nothing of a gap.
    """
    linear = constraint.formula.linear
    if linear is not None:
        subtracts = linear.numerators.min(axis=1) < 0
        adds = linear.numerators.max(axis=1) > 0
        if not np.any(subtracts & adds):
            return set()
    names = [_plain_name(measure.name, task) for measure in constraint.measures]
    recorded = [_recorded_name(name, task) for name in names]
    falls, rises = _directions(constraint).T
    rises_with = set(compress(recorded, rises))
    falls_with = set(compress(recorded, falls))
    limited = rates & rises_with & falls_with
    if any(map(rate_of_cell, names)):
        # PR or NR is then the denominator of a rate such as precision, and is not itself limited.
        limited.discard("PR")
    if linear is not None and linear.has_ratios and "PR" in limited and "PR" in names:
        return (limited - {"PR"}) | {RATIO_OF_POSITIVE_RATES}
    return limited


def _directions(constraint: Constraint) -> Bool[np.ndarray, "measures 2"]:
    """Return whether g can fall, and whether it can rise, as each of its measures grows.

    A formula with no linear form is judged by its slopes at one point, where all the rates differ.
    """
    formula = constraint.formula
    if formula.linear is not None:
        return np.array(formula.sides)
    slopes = np.asarray(jax.grad(formula.value)(np.linspace(0.3, 0.7, len(formula.sides))))
    return np.stack([slopes < 0, slopes > 0], axis=1)


def _condition_in_words(condition: Condition) -> str:
    """Write a choice of values as `city: Rome or Oslo`, and any other condition as it is typed."""
    if condition.op == "in" and condition.allowed is None:
        return f"{condition.key}: {' or '.join(map(str, condition.values))}"
    return str(condition)
