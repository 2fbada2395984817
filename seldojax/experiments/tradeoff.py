"""This module has `tradeoff`, which helps a user to choose a limit before the one fit.

For a range of limits, it gives the chance of a solution and how good the solution is. The
predictions themselves are made in `forecast`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from seldojax.algorithm.inputs import GivenConstraint, GivenConstraints, listed
from seldojax.algorithm.methods import Method
from seldojax.constraints.built_in import MEASURES
from seldojax.constraints.constraint import Constraint
from seldojax.data.frames import TableLike
from seldojax.data.rows import take_rows
from seldojax.errors import InputError, suggestion
from seldojax.experiments.forecast import Forecast, Forecaster
from seldojax.experiments.forecast_quality import Figures
from seldojax.experiments.grid import (
    fill_placeholders,
    fill_placeholders_anyhow,
    measure_names,
    placeholders_in,
    read_grid,
)
from seldojax.safety.spec import Deltas
from seldojax.tables.files import TableFile
from seldojax.tables.intake import read_task
from seldojax.tables.options import TableOptions
from seldojax.tables.planned_split import SPLIT_ATTRIBUTE, PlannedSplit
from seldojax.tables.sources import open_tables
from seldojax.tables.task import TableTask

# Each limit is forecast with these multiples of the rows.
MULTIPLES = (1, 2, 4)
# Each limit costs up to three searches, so their numbers trade detail against time.
MOST_LIMITS = 50
_DEFAULT_LIMIT_COUNT = 5

# The three numbers below are judgements.

# A ladder that has this chance of a solution would gain little from a new search for more rows.
_ALMOST_SURE = 0.95
# The tightest default limit is this many widths of the test away from the best possible value, and
# so out of reach. The loosest is this many beyond the unconstrained model's, and so costs nothing.
_TIGHTEST_WIDTHS = 0.7
_LOOSEST_WIDTHS = 2.5

# The width of a test is taken to be two standard errors, which is about right at the usual deltas.
_STANDARD_ERRORS_PER_WIDTH = 2
# This arbitrary limit shows which constraint has the placeholder. No other is likely to have it.
_MARKER_LIMIT = 0.4321
# No measure comes near this upper limit, so a search under it ignores the constraint.
_NO_UPPER_LIMIT = 1e15

# `**options` takes every option of a fit but these, which have arguments of their own or, in the
# case of the search, are not offered. The command also passes `safety_file`.
_NOT_IN_OPTIONS = (
    "task", "target", "constraints", "delta", "method", "l2", "allow_constant", "search",
)  # fmt: skip
_OPTIONS = [
    *(option.name for option in fields(TableOptions) if option.name not in _NOT_IN_OPTIONS),
    "safety_file",
]


def tradeoff(
    table: TableLike | TableFile,
    constraints: GivenConstraints,
    delta: Deltas = 0.05,
    *,
    task: str,
    target: str,
    limits: Iterable[float] | None = None,
    method: str | Method = "default",
    l2: float | None = None,
    allow_constant: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Predict what a fit would give for each limit, with these rows and with 2 and 4 times as many.

    It learns only from the candidate rows of a split. Pass the result to the fit as `plan=`. The
    fit then has that split and keeps its promise, whatever columns, model and constraints it uses.

    Args:
        table: a DataFrame. All its columns are features, but for the target, those in `exclude`
            and those that a constraint names.
        constraints: text, with `{limit}` in place of the number to choose.
        delta, method, l2, allow_constant: as for the estimators.
        task: "regression" or "classification".
        target: the column to predict.
        limits: the limits to try. By default there are five, from one that is too tight for a good
            model to one that is loose enough to cost nothing.
        options: `seed` and `safety_fraction`, which are the estimators' `random_state` and
            `safety_fraction`; and `exclude`, `include`, `categories`, `positive`, `randomized`,
            `error_range`, `unit`, `model`, `scores`, `weight`, `costs`, `monotone` and
            `estimate_groups`, as in `table_problem`. So `model` may be a `seldojax.models.Learner`
            of your own. To plan again for the same rows, give the earlier result as `plan`.

    Returns:
        A row for each `limit` and `multiple`, with the `rows`, the `chance` of a solution, and its
        expected `accuracy` or `mean_squared_error`. The columns `unconstrained` and `constant` give
        that score for the model with no constraints, and for the best model that gives everyone
        the same answer and keeps the limits. A classifier also has its `cost`, `precision` and
        `recall`, and those of the other two, as in `unconstrained_cost` and `constant_recall`.

    >>> table = pd.DataFrame({"x": [-1, 1] * 100, "y": [0, 1] * 100})
    >>> plan = tradeoff(table, "PR <= {limit}", task="classification", target="y", limits=[0.8])
    >>> plan[["rows", "chance", "accuracy"]].round(1).values.tolist()
    [[200.0, 1.0, 1.0], [400.0, 1.0, 1.0], [800.0, 1.0, 1.0]]
    """
    _refuse_unknown_options(options)
    given = listed(constraints)
    chosen_limits = _read_limits(limits, given)
    safety_file = options.pop("safety_file", None)
    filled = _at(given, chosen_limits[0]) if chosen_limits else fill_placeholders_anyhow(given)
    table_options = TableOptions(
        task=task,
        target=target,
        constraints=filled,
        delta=delta,
        method=method,
        l2=l2,
        allow_constant=allow_constant,
        **options,
    )
    table_task = read_task(open_tables(table, safety_file, table_options), table_options)
    split = table_task.split()
    with jax.enable_x64(True):
        forecaster = Forecaster(table_task, split)
        all_limits = sorted(chosen_limits or _default_limits(forecaster, given))
        for limit in all_limits:
            _require_same_measures(table_task, _at(given, limit))
        rows = [row for limit in all_limits for row in _forecast_limit(forecaster, given, limit)]

    plan = pd.DataFrame(rows)
    plan.insert(2, "rows", plan["multiple"] * split.rows)
    plan.attrs["constraint"] = next(
        constraint for constraint in given if placeholders_in(constraint)
    )
    plan.attrs[SPLIT_ATTRIBUTE] = PlannedSplit.of(table_task, split).as_text()
    return plan


def _refuse_unknown_options(options: Mapping[str, object]) -> None:
    """Raise an error if a keyword argument is no option of a fit."""
    for name in options:
        if name not in _OPTIONS:
            raise InputError(f"There is no argument {name!r}. {suggestion(name, _OPTIONS)}")


def _require_same_measures(task: TableTask, constraints: Sequence[GivenConstraint]) -> None:
    """Read constraints as a fit would, and raise an error unless they have the task's measures."""
    other = TableTask.of(task.columns, replace(task.options, constraints=constraints))
    if measure_names(other.constraints) != measure_names(task.constraints):
        raise InputError("{limit} must be a threshold or a factor, and not part of a condition")


def _read_limits(
    limits: Iterable[float] | None, given: Sequence[GivenConstraint]
) -> tuple[float, ...]:
    """Check the placeholder and the user's limits, and return those, or none for the defaults."""
    placeholders = {name for constraint in given for name in placeholders_in(constraint)}
    if placeholders != {"limit"}:
        raise InputError(
            "Write {limit}, and no other placeholder, in place of the number to choose, as in"
            " 'demographic_parity(sex) <= {limit}'"
        )
    if limits is None:
        return ()
    checked = read_grid({"limit": limits}, given)["limit"]
    if len(checked) > MOST_LIMITS:
        raise InputError(f"Give at most {MOST_LIMITS} limits, not {len(checked):,}")
    return checked


def _at(given: Sequence[GivenConstraint], limit: float) -> list[GivenConstraint]:
    """Return the constraints with this limit in their placeholder."""
    return [fill_placeholders(constraint, {"limit": limit}) for constraint in given]


def _forecast_limit(
    forecaster: Forecaster, given: Sequence[GivenConstraint], limit: float
) -> Iterator[dict[str, float]]:
    """Yield one limit's row of the plan for each multiple of the rows.

    A ladder that is almost sure to give a useful model also serves for more rows, which saves a
    search.
    """
    searched = None
    for multiple in MULTIPLES:
        if searched is None:
            searched = forecaster.search(_at(given, limit), multiple)
        forecast = forecaster.forecast(searched, multiple)
        if forecast.chance < _ALMOST_SURE or not _is_useful(forecaster, forecast):
            searched = None
        yield {"limit": limit, "multiple": multiple} | _as_columns(forecaster, forecast)


def _as_columns(forecaster: Forecaster, forecast: Forecast) -> dict[str, float]:
    """Return a forecast's figures, by the names of their columns in the plan."""
    chance = round(forecast.chance, 2)
    solution = forecast.solution if chance else Figures()
    is_classifier = forecaster.output.classes is not None
    columns = {
        "chance": chance,
        "accuracy" if is_classifier else "mean_squared_error": solution.score,
        "unconstrained": forecaster.unconstrained.score,
        "constant": forecast.constant.score,
    }
    if is_classifier:
        models = {
            "": solution,
            "unconstrained_": forecaster.unconstrained,
            "constant_": forecast.constant,
        }
        for prefix, figures in models.items():
            columns[f"{prefix}cost"] = figures.cost
            columns[f"{prefix}precision"] = figures.precision
            columns[f"{prefix}recall"] = figures.recall
    return columns


def _is_useful(forecaster: Forecaster, forecast: Forecast) -> bool:
    """Return whether a classifier is nearer in cost to the unconstrained one than to a constant.

    Where the rows are too few, the search makes a classifier nearly constant, and more rows would
    allow a better one. Any regressor counts as useful.
    """
    if forecaster.output.classes is None:
        return True
    return 2 * forecast.solution.cost <= forecaster.unconstrained.cost + forecast.constant.cost


def _default_limits(forecaster: Forecaster, given: Sequence[GivenConstraint]) -> set[float]:
    """Return round limits that run from one that is out of reach to one that costs nothing.

    Their distances from the best value that any model could have are in equal ratios.
    """
    marked = forecaster.constraints(_at(given, _MARKER_LIMIT))
    numbers = [constraint.limit.number for constraint in marked]
    if _MARKER_LIMIT not in numbers:
        raise InputError("{limit} is not alone on one side of a constraint, so pass limits=")
    position = numbers.index(_MARKER_LIMIT)
    constraint = marked[position]
    unconstrained, width = _value_without_limit(forecaster, given, constraint, position)
    if not 0 < width < math.inf:
        raise InputError("The candidate rows do not show which limits to try, so pass limits=")

    looser = 1 if constraint.limit.at_most else -1
    # A gap can be made 0 and a rate 1, but no model does better on what it is fitted for.
    best = 0.0 if constraint.limit.at_most else 1.0
    names = measure_names([constraint])
    like_the_loss = tuple(name for name, entry in MEASURES.items() if entry.like_the_loss)
    is_fitted_for = len(names) == 1 and names[0].startswith(like_the_loss)
    if is_fitted_for or looser * (unconstrained - best) < 0:
        best = unconstrained
    nearest = _TIGHTEST_WIDTHS * width
    farthest = abs(unconstrained - best) + _LOOSEST_WIDTHS * width
    limits = set()
    for distance in np.geomspace(nearest, farthest, _DEFAULT_LIMIT_COUNT):
        # These digits keep the rounding error within a quarter of the distance.
        digits = -math.floor(math.log10(distance / 2))
        limit = round(float(best + looser * distance), digits)
        is_rate = best == 1
        limits.add(max(limit, 0.0) if is_rate else limit)
    return limits


def _value_without_limit(
    forecaster: Forecaster, given: Sequence[GivenConstraint], constraint: Constraint, position: int
) -> tuple[float, float]:
    """Return the limited quantity for a model that ignores this constraint, and its test's width.

    The width is by the delta method. Each measure in turn is moved by its standard error on the
    safety rows, and the changes in the quantity are added in quadrature.
    """

    def quantity_at(means: np.ndarray) -> float:
        return float(constraint.limit.side(constraint.formula.value(means)))

    no_limit = _NO_UPPER_LIMIT if constraint.limit.at_most else 0.0
    spec, ladder, _ = forecaster.search(_at(given, no_limit))
    assert ladder.scores is not None
    measured = take_rows(ladder.scores.measured, (ladder.likeliest, spec.checks[position].slots))
    safety_counts = np.maximum(measured.count, 1) * forecaster.safety_rows_per_searched_row
    standard_errors = measured.sd / np.sqrt(safety_counts)
    moved_means = measured.mean + np.diag(standard_errors).astype(float)
    value = quantity_at(measured.mean.astype(float))
    changes = [quantity_at(means) - value for means in moved_means]
    return value, _STANDARD_ERRORS_PER_WIDTH * math.hypot(*changes)
