"""This module has `qsa`, the quasi-Seldonian algorithm (Thomas et al., Science 366, 2019).

It reads the user's arguments, splits the rows, and hands the problem to `engine.run`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Unpack

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from seldojax.algorithm.engine import run
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method, as_method
from seldojax.algorithm.objective import (
    GivenData,
    GivenUnit,
    Objective,
    RowObjective,
    Setup,
    traced_objective,
)
from seldojax.algorithm.own_data import NEEDS_ROWS, checked_evaluator, join_sets
from seldojax.algorithm.results.result import Result
from seldojax.algorithm.selection import select, with_overlap
from seldojax.algorithm.untraced import UntracedObjective
from seldojax.compiling.pinning import pin
from seldojax.compiling.programs import compiled
from seldojax.constraints.context import ContextOptions
from seldojax.constraints.measure import Measure
from seldojax.data.arrays import RowIndex, is_traced, to_device
from seldojax.data.frames import TableLike, as_pandas
from seldojax.data.identifiers import read_units
from seldojax.data.quoting import Value
from seldojax.data.rows import Data, RowFn, count_rows, take_rows
from seldojax.data.split import SAFETY_FRACTION, Split, Units, count_units, split_in_order
from seldojax.data.theta import Theta, as_theta, flatten, unflatten
from seldojax.errors import InputError, whole_number
from seldojax.safety.shuffle import random_order
from seldojax.safety.spec import Deltas, L2Strength
from seldojax.search.optimize import check_key
from seldojax.search.protocol import Search, batch_rows_of, runs_on_host

# The user's key is folded with these, so that the split and the search get independent keys.
_FOR_THE_SPLIT = 0
_FOR_THE_SEARCH = 1


def qsa(
    key: PRNGKeyArray,
    data: Data | TableLike,
    f_hat: RowFn,
    g_hats: GivenConstraints,
    deltas: Deltas,
    *,
    init: Theta | Callable[[Data], Theta],
    method: str | Method = "default",
    search: Search | None = None,
    safety_fraction: float = SAFETY_FRACTION,
    safety_data: Data | TableLike | None = None,
    constraint_data: Mapping[int, Data] | None = None,
    l2: L2Strength = None,
    collapse: bool = True,
    unit: GivenUnit = None,
    task: str | None = None,
    predict: RowFn | None = None,
    target: str | None = None,
    predicts: str | None = None,
    smooth: RowFn | None = None,
    positive: Value | None = None,
    classes: Iterable[Value] | None = None,
    measures: Mapping[str, Measure | RowFn] | None = None,
    error_range: Sequence[float] | None = None,
    abstain: Value | None = None,
) -> Result:
    """Maximise `f_hat`, and return a theta that breaks constraint i with chance at most delta i.

    Args:
        key: shuffles the rows and drives the search. Retrying with other keys voids the promise.
        data: a pytree whose leaves share a leading axis of independent rows, or a DataFrame.
        f_hat: `f_hat(theta, data)` is the utility, as one number or one value per row. Or a
            `PolicyReturn`, if the rows are logged episodes.
        g_hats: the constraints. Each is text, a named definition, a `measure`, or a function
            `g_hat(theta, data)` with one unbiased estimate of g(theta) per row; g <= 0 is safe.
        deltas: one for each constraint, or one for all.
        init: the first theta, or a function that makes it from the candidate rows. A theta that
            was fitted to `data` voids the promise, so pass the function.
        method: "default", "classic" for the published rule, or a `seldojax.methods.Method`.
        search: what `cma_es`, `lagrangian` or `bias_search` returns. By default, one is chosen to
            suit. Functions that are expensive or cannot be traced need `surrogate_search`. It may
            also be a `seldojax.methods.Search` of your own.
        safety_fraction: the share of the rows that test the candidates: 0.6 by default.
        safety_data: rows like `data` that test the candidates. All of `data` then selects them.
        constraint_data: by a constraint's index in `g_hats`, rows like `data` that it is about in
            their place. They are split in the same way. The functions must treat each row alone.
        l2: regularisation. The search subtracts sum(l2 * theta**2) / 2 from the utility's total
            over the candidate rows. One number, or a pytree like theta.
        collapse: whether functions that are quadratic in theta may be searched by their moments.
        unit: for rows that belong together, such as one person's, the name of their identifier's
            column or an identifier for each row. False says that the rows are independent, even
            if an identifier repeats or some rows look like copies.
        task, predict, target, predicts, smooth, measures: what the names in text constraints refer
            to. See docs/constraints.md.
        positive, classes, abstain, error_range: more of the same, about labels and errors.

    Returns:
        A `Result`, which holds the solution or says why there is none.

    >>> from seldojax.problems import tutorial as t
    >>> data = t.sample(jax.random.key(1), 5000)
    >>> result = qsa(jax.random.key(0), data, t.f_hat, t.PROBLEM.g_hats, 0.1, init=t.fit_line)
    >>> bool(result.found)
    True
    """
    check_key(key)
    objective = _objective_of(f_hat, search)
    if constraint_data and not isinstance(objective, RowObjective):
        raise InputError(NEEDS_ROWS)
    table, sizes = join_sets(data, g_hats, safety_data, constraint_data)
    language = ContextOptions(
        task=task,
        predict=predict,
        target=target,
        predicts=predicts,
        smooth=smooth,
        positive=positive,
        classes=classes,
        measures=measures,
        error_range=error_range,
        abstain=abstain,
    )
    arrays, constraints = objective.read(table, g_hats, language)
    method = as_method(method)

    rows = count_rows(arrays)
    units = read_units([table], unit, rows, option="unit")
    first_tested = None if safety_data is None else sizes[0]
    split = _split(key, rows, safety_fraction, units, first_tested)

    rows_for_init = split.searched
    if constraint_data and callable(init):
        rows_for_init = _of_main_set(split.searched, sizes[0])
    setup = Setup(
        constraints=constraints,
        deltas=deltas,
        method=method,
        theta=_first_theta(init, objective, arrays, rows_for_init),
        data=arrays,
        counts=(len(split.searched), len(split.safety)),
        l2=l2,
        collapse=bool(collapse),
        batch_rows=batch_rows_of(search),
    )
    given = GivenData(table, unit, units, target, first_tested)
    evaluator, note = checked_evaluator(objective, setup, given, sizes, constraint_data)
    search = evaluator.choose_search(search, setup.theta)

    with objective.precision():
        result = run(_search_key(key), evaluator, split, setup.theta, search, [note])
    return objective.as_answer(result)


def split_rows(
    key: PRNGKeyArray, rows: int, safety_fraction: float = SAFETY_FRACTION
) -> tuple[Int[Array, " c"], Int[Array, " s"]]:
    """Return the indices of the candidate rows and the safety rows that `qsa` uses with a key.

    Args:
        key, safety_fraction: as in `qsa`.
        rows: how many there are.

    Returns:
        The two vectors of indices, in that order.

    >>> [len(part) for part in split_rows(jax.random.key(0), 10)]
    [4, 6]
    """
    split = _split(key, rows, safety_fraction)
    return to_device((split.candidate, split.safety))


def select_candidate(
    key: PRNGKeyArray,
    data: Data | TableLike,
    f_hat: RowFn,
    g_hats: GivenConstraints,
    deltas: Deltas,
    *,
    init: Theta | Callable[[Data], Theta],
    safety_rows: int,
    method: str | Method = "default",
    search: Search | None = None,
    l2: L2Strength = None,
    collapse: bool = True,
    **language: Unpack[ContextOptions],
) -> Theta:
    """Run candidate selection alone, and return the theta likeliest to pass. It is not certified.

    Args:
        key, f_hat, g_hats, deltas, init, method, search, l2, collapse, language: as in `qsa`.
        data: the rows that select it. None is held back.
        safety_rows: the number of other rows that `safety_test` will get.

    Returns:
        A theta like `init`.

    >>> x = np.linspace(-1, 1, 500)
    >>> f_hat, g_hat = lambda theta, x: theta, lambda theta, x: x + theta - 1
    >>> theta = select_candidate(jax.random.key(0), x, f_hat, g_hat, 0.1, init=0.0, safety_rows=500)
    >>> 0.8 < float(theta) < 1
    True
    """
    check_key(key)
    objective = _objective_of(f_hat, search)
    arrays, constraints = objective.read(as_pandas(data), g_hats, language)
    rows = count_rows(arrays)
    if rows < 2:
        raise InputError(f"data has too few rows: {rows}. Selecting needs at least 2.")
    safety_rows = whole_number("safety_rows", safety_rows, 2, 2**31 - 1)
    theta = _first_theta(init, objective, arrays, slice(None))
    setup = Setup(
        constraints=constraints,
        deltas=deltas,
        method=as_method(method),
        theta=theta,
        data=arrays,
        counts=[rows],
        l2=l2,
        collapse=bool(collapse),
        batch_rows=batch_rows_of(search),
    )
    evaluator = objective.evaluator(setup)
    chosen_search = evaluator.choose_search(search, theta)
    with objective.precision():
        score = evaluator.scorer(random_order(key, _FOR_THE_SPLIT, rows), safety_rows)
        selection = with_overlap(
            chosen_search, partial(select, key, score, flatten(theta), pin(chosen_search))
        )
        evaluator.check_selection()
        candidate = unflatten(theta, take_rows(selection.ladder.rungs, selection.ladder.likeliest))
    return objective.as_answer(candidate)


def _objective_of(f_hat: RowFn, search: Search | None) -> Objective:
    """Return the objective. With a search on the host, a function of rows is not traced either."""
    objective = traced_objective(f_hat)
    if runs_on_host(search) and isinstance(objective, RowObjective):
        return UntracedObjective(f_hat)
    return objective


def _split(
    key: PRNGKeyArray,
    rows: int,
    safety_fraction: float,
    units: Units | None = None,
    first_tested: int | None = None,
) -> Split:
    """Split the rows, or their units, at random. If `first_tested` is given, the cut is there."""
    rng = None
    if units is not None:
        if is_traced(key):
            raise InputError("A split by unit runs on the host, and so not under jit or vmap")
        with jax.ensure_compile_time_eval():
            rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    order = random_order(key, _FOR_THE_SPLIT, count_units(units) or rows)
    return split_in_order(order, safety_fraction, units, rng, candidate_rows=first_tested)


def _of_main_set(rows: Int[Array, " rows"], main_rows: int) -> Int[Array, " fewer"]:
    """Return those of the rows that are from `data`, and not from `constraint_data`."""
    if is_traced(rows):
        raise InputError("With constraint_data under jit or vmap, init must be a theta")
    return rows[rows < main_rows]


def _first_theta(
    init: Theta | Callable[[Data], Theta], objective: Objective, data: Data, rows: RowIndex
) -> Theta:
    """Return `init` as a theta. If it is a function, it is called on the given rows alone."""
    if callable(init):
        argument = objective.as_argument(take_rows(data, rows))
        with jax.default_matmul_precision("highest"):
            init = init(argument)
    return as_theta(init, "init")


@compiled
def _search_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Return the key for the search."""
    return jax.random.fold_in(key, _FOR_THE_SEARCH)
