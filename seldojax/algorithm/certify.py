"""This module runs the safety test alone, on a model that was fitted without these rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from seldojax.algorithm.engine import finish
from seldojax.algorithm.inputs import GivenConstraints, read_constraints, read_problem
from seldojax.algorithm.methods import Method, as_method
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.proxy_columns import (
    GivenProxy,
    check_labelled_rows,
    proxy_columns,
    with_blanks_filled,
)
from seldojax.algorithm.results.conclusion import make_report
from seldojax.algorithm.results.result import Report
from seldojax.algorithm.traced import RowEvaluator, moments_of_rows
from seldojax.compiling.programs import compiled
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.context import ContextOptions
from seldojax.constraints.scores import read_predictions, with_column
from seldojax.data.arrays import AnyArray, RowIndex, as_array, is_traced, namespace, to_host
from seldojax.data.frames import TableLike, as_pandas
from seldojax.data.identifiers import read_units
from seldojax.data.rows import Data, Rows, as_data, count_rows, take_rows
from seldojax.data.split import Units, count_units
from seldojax.data.table import Table
from seldojax.data.theta import Theta
from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.numerics.moments import read_chunk
from seldojax.safety.assumptions.declared_ranges import refuse_ranges_from_values
from seldojax.safety.assumptions.independence import require_independent_data
from seldojax.safety.constraint_bounds import depends_on_order
from seldojax.safety.proxy_measures import ProxyColumns, with_proxy
from seldojax.safety.refutation import shown_broken
from seldojax.safety.rows import examine
from seldojax.safety.shuffle import random_order
from seldojax.safety.spec import Deltas, RowSpec
from seldojax.safety.terms import make_spec
from seldojax.safety.verdict import Evidence
from seldojax.tracing.functions import read_together

# This is the usual multiplier for hashing 32-bit words: a prime near 2**32 over the golden ratio.
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
_ON_PROBABILITIES = (
    "The predictions are probabilities. This is a test of decisions drawn at random with them,"
    " not of decisions made at a threshold."
)


def safety_test(
    theta: Theta,
    data: Data | TableLike,
    g_hats: GivenConstraints,
    deltas: Deltas,
    *,
    method: str | Method = "default",
    seed: int = 0,
    unit: GivenUnit = None,
    **language: Unpack[ContextOptions],
) -> Report:
    """Test `theta` on all of `data`, which must have had no part in choosing it.

    Args:
        theta: the parameters that the functions get.
        data, g_hats, deltas, method, unit, language: as in `qsa`.
        seed: shuffles the rows, since the betting bound needs them in random order.

    Returns:
        A report, as from `certify`. Under `jit` or `vmap`, its verdict is never "broken".

    >>> bool(safety_test(2.0, np.arange(50.0) / 50, lambda theta, x: x - theta, 0.05).passed)
    True
    """
    data = as_pandas(data)
    arrays, constraints = read_problem(data, g_hats, **language)
    units = read_units([data], unit, count_rows(arrays), option="unit")
    theta = jax.tree.map(lambda leaf: as_array("theta", leaf), theta)
    target = language.get("target")
    require_independent = partial(require_independent_data, data, unit, units, label=target)
    return _test(theta, arrays, units, constraints, deltas, method, seed, require_independent)


def certify_columns(
    table: Table | TableLike,
    whole_table: TableLike,
    constraints: GivenConstraints,
    delta: Deltas,
    *,
    prediction: str | Sequence[str],
    method: str | Method,
    threshold: float | None,
    unit: GivenUnit,
    seed: int = 0,
    proxy: GivenProxy | None = None,
    **language: Unpack[ContextOptions],
) -> Report:
    """Certify a supervised model as `certify` does, on the columns in `table`.

    `whole_table` may have more columns of the same rows. They show whether those are independent.
    """
    target = language["target"]
    predicts = language["predicts"]
    note = ""
    with jax.enable_x64(True):
        columns = Table.of(table)
        pairs = {} if proxy is None else proxy_columns(columns, proxy, usual=[prediction, target])
        if pairs:
            columns = with_blanks_filled(columns, pairs)
        columns, name, pairs = _with_decisions(columns, prediction, threshold, pairs, language)
        predictions = columns.column(name)
        units = read_units([whole_table], unit, predictions.rows, option="unit")
        language["prediction_column"] = name
        resolved = read_constraints(constraints, columns, **language)
        label = None if target is None else columns.column(target).name
        # The scores of several classes all follow from the same features. With no label beside
        # them, the check for copied rows would take them for separate measurements.
        ignored = []
        if np.ndim(predictions.array) > 1 and not label:
            scores = prediction if isinstance(prediction, list | tuple) else [prediction]
            ignored = [columns.column(score).name for score in scores]
        require_independent = partial(
            require_independent_data, whole_table, unit, units, label=label, ignored=ignored
        )
        if threshold is not None:
            note = f"The decisions are positive at a score of {threshold:g} or more."
        elif predicts == "probabilities":
            note = _ON_PROBABILITIES
        data = as_data(columns.data)
        if pairs:
            resolved = [with_proxy(constraint, pairs, None, data) for constraint in resolved]
            note = f"{note} {check_labelled_rows(columns, pairs, resolved, None, units)}".lstrip()
        report = _test(None, data, units, resolved, delta, method, seed, require_independent, note)
    return to_host(report)


def _with_decisions(
    table: Table,
    prediction: str | Sequence[str],
    threshold: float | None,
    pairs: ProxyColumns,
    language: ContextOptions,
) -> tuple[Table, str, ProxyColumns]:
    """Return what `read_predictions` does, and the proxies of the resulting table's columns.

    If a true column of scores is cut at a threshold, its proxy is cut there too.
    """

    def read(columns: Table, name: str | Sequence[str]) -> tuple[Table, str]:
        task = str(language["task"])
        options = language["target"], language["predicts"], threshold, language["positive"]
        return read_predictions(columns, name, task, *options)

    names = prediction if isinstance(prediction, list | tuple) else [prediction]
    keys = [table.column(name).key for name in names]
    read_table, name = read(table, prediction)
    if name == prediction or not any(key in pairs for key in keys):
        return read_table, name, pairs
    judges = [str(pairs.get(key, key)) for key in keys]
    judged_table, _ = read(table, judges if len(names) > 1 else judges[0])
    judged = replace(judged_table.column(name), key=f"{name} of the proxy")
    return with_column(read_table, judged), name, {**pairs, name: judged.key}


def _test(
    theta: Theta,
    data: Data,
    units: Units | None,
    constraints: Sequence[Constraint],
    deltas: Deltas,
    method: str | Method,
    seed: int,
    require_independent: Callable[[Sequence[Constraint], Theta, Data], None],
    note: str = "",
) -> Report:
    """Check the test's assumptions, test theta on all the rows, and return the finished report."""
    rows = count_rows(data)
    if rows < 2:
        raise InputError(f"data has too few rows: {rows}. A safety test needs at least 2.")
    method = as_method(method)
    seed = whole_number("seed", seed, 0, LARGEST_SEED)
    spec = make_spec(None, constraints, deltas, method, theta=theta, data=data, counts=[rows])
    evaluator = RowEvaluator(spec, data, constraints)
    require_independent(constraints, theta, data)
    refuse_ranges_from_values(constraints, theta, data)

    spec = spec.for_testing()
    leaves = jax.tree.leaves(theta)
    order: RowIndex = slice(None)
    units_in_order = None
    if depends_on_order(spec) or units is not None:
        key = _key_from_values(spec, leaves, Rows.of(data, chunked=spec.separable), np.uint32(seed))
        order, units_in_order = _shuffle(key, rows, units)
    tested = Rows.of(data, order, chunked=spec.separable, units=units_in_order)
    report, evidence = _report_on(spec, leaves, tested)

    def examine_again(other_spec: RowSpec) -> Evidence:
        _, other_evidence = _report_on(other_spec, leaves, tested)
        return other_evidence

    if not is_traced(evidence):
        report = replace(report, broken=shown_broken(spec, evidence, examine_again))
    if units is not None:
        per_row = moments_of_rows(spec, leaves, data)
        report = replace(report, units=count_units(units), per_row=per_row)
    return finish(report, evaluator, [note])


@compiled
def _report_on(spec: RowSpec, theta: Theta, rows: Rows) -> tuple[Report, Evidence]:
    """Test theta at each constraint's whole delta."""
    evidence = examine(spec, theta, rows)
    return make_report(spec, evidence, rows.count), evidence


@compiled
def _key_from_values(spec: RowSpec, theta: Theta, rows: Rows, seed: np.uint32) -> PRNGKeyArray:
    """Return a key for the shuffle, made from the seed and a hash of the measures' values.

    Most users keep the default seed. With the seed alone, one unlucky shuffle would be unlucky for
    every table of that length that is sorted by its outcome.
    """
    read = partial(read_together, spec.values, theta)

    def hash_of_chunk(batch: Data, mask: Array) -> Array:
        values, mask = read_chunk(read, batch, mask)
        # Minus zero has other bits than zero, and must hash alike.
        bits = jnp.where(values == 0, 0, values).astype(jnp.float32).view(jnp.uint32)
        mixed = (bits ^ (bits >> 23)) * _HASH_MULTIPLIER
        return jnp.where(mask, mixed * (mixed >> 7 | 1) + 1, 0).sum(dtype=jnp.uint32)

    return jax.random.fold_in(jax.random.key(seed), rows.sum(hash_of_chunk))


def _shuffle(
    key: PRNGKeyArray, rows: int, units: Units | None
) -> tuple[Int[AnyArray, " rows"], Units | None]:
    """Return a random order of the rows that keeps each unit's together, and their units in it."""
    order = random_order(key, 0, rows)
    if units is None:
        return order, None
    # The units are shuffled apart from the rows. By its first row, a large one would come early.
    unit_order = random_order(key, 1, int(units.max()) + 1)
    places = take_rows(unit_order, units)[order]
    together = namespace(places).argsort(places, stable=True)
    return order[together], places[together]
