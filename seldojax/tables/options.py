"""This module declares every option of a job on a table, with its default."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method
from seldojax.algorithm.objective import GivenUnit
from seldojax.data.quoting import Value
from seldojax.safety.spec import Deltas
from seldojax.search.protocol import Search
from seldojax.tables.costs import GivenCosts

# A plan is the DataFrame that `tradeoff` returned, or the folder that its command wrote.
GivenPlan: TypeAlias = pd.DataFrame | str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, eq=False)
class TableOptions:
    """`TableOptions` holds what a user asked for, as they gave it.

    To add an option, add a field here and an argument to the public functions that offer it. Every
    step of a fit can then read it from `TableTask.options`.

    Attributes:
        task: "regression" or "classification".
        target: the column to predict.
        constraints: text, or named definitions.
        delta: the most that the chance of a broken promise may be, for all constraints or for each.
        exclude: columns that are no features.
        include: columns that are features although a constraint names them.
        categories: columns of categories that look like numbers.
        positive: the label that measures such as `PR` count, unless it is evident.
        randomized: whether a classifier draws each decision from its probabilities.
        error_range: for regression, a (low, high) that prediction - target can never leave.
        unit: a column or an array that says which rows belong together. False says that none do.
        seed: decides the split and the search's start.
        safety_fraction: the share of the rows that test, or None for the one that suits the task.
        model: anything that `as_model` accepts, and that function checks it.
        scores: the columns of an existing model's scores, in place of `model`.
        weight: the column that weighs each row's loss.
        method: the order in which candidates are tested, or its name.
        l2: the strength of the penalty on weights, or None to choose one.
        search: the search for candidates, or None for the one that suits the model.
        allow_constant: whether a model that is no better than a constant is a solution.
        costs: for a classifier, what each decision costs, or None for accuracy. The intake turns
            any other form into the rows of `TableTask.costs`.
        monotone: the columns in which predictions must only rise (+1) or only fall (-1). The
            intake leaves None if there are none.
        estimate_groups: whether the model may estimate the groups from the features.
        plan: what `tradeoff` returned or wrote, whose split is to be used.
    """

    task: str
    target: str
    constraints: GivenConstraints
    delta: Deltas = 0.05
    exclude: Iterable[str] = ()
    include: Iterable[str] = ()
    categories: Iterable[str] = ()
    positive: Value | None = None
    randomized: bool = False
    error_range: Sequence[float] | None = None
    unit: GivenUnit = None
    seed: int = 0
    safety_fraction: float | None = None
    model: object = "linear"
    scores: Iterable[str] = ()
    weight: str | None = None
    method: str | Method = "default"
    l2: float | None = None
    search: Search | None = None
    allow_constant: bool = False
    costs: GivenCosts | None = None
    monotone: Mapping[str, int] | None = None
    estimate_groups: bool = True
    plan: GivenPlan | None = None
