"""This module has `calibrate`, which is Learn then Test (Angelopoulos et al., 2021).

It reads the user's arguments as `qsa` does, and hands the problem to `engine.run`.
"""

import zlib
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Unpack

import jax
import numpy as np

from seldojax.algorithm.calibration.candidates import GivenCandidates, ReadCandidates
from seldojax.algorithm.calibration.objective import ListObjective
from seldojax.algorithm.engine import run
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method, as_method
from seldojax.algorithm.objective import BringsObjective, GivenData, GivenUnit, Setup
from seldojax.algorithm.own_data import checked_evaluator, join_sets
from seldojax.algorithm.proxy_columns import (
    GivenProxy,
    check_labelled_rows,
    proxy_columns,
    with_blanks_filled,
)
from seldojax.algorithm.results.result import Result
from seldojax.constraints.context import ContextOptions
from seldojax.data.arrays import is_traced, to_host
from seldojax.data.frames import TableLike
from seldojax.data.identifiers import read_units
from seldojax.data.rows import Data, RowFn, as_data, count_rows
from seldojax.data.split import (
    SAFETY_FRACTION,
    Split,
    Units,
    all_for_testing,
    count_units,
    split_in_order,
)
from seldojax.data.table import Table
from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.safety.spec import Deltas


def calibrate(
    data: Data | TableLike,
    f_hat: RowFn,
    g_hats: GivenConstraints,
    deltas: Deltas,
    *,
    candidates: GivenCandidates,
    order: str = "given",
    proxy: GivenProxy | None = None,
    method: str | Method = "default",
    safety_fraction: float | None = None,
    safety_data: Data | TableLike | None = None,
    constraint_data: Mapping[int, Data] | None = None,
    unit: GivenUnit = None,
    seed: int = 0,
    **language: Unpack[ContextOptions],
) -> Result:
    """Return the best of some candidates that breaks constraint i with chance at most delta i.

    Args:
        data, f_hat, g_hats, deltas: as in `qsa`. The functions get one candidate as theta.
        candidates: a list of thetas, or an array with one in each row. They may be thresholds,
            tuples of thresholds, checkpoints, or the numbers of a matrix's columns. They and their
            order must have been fixed without looking at `data`.
        order: "given" tests them from the first, and stops at a failure, so put the safest first.
            "any" tests them all, and divides delta among them. Both test on every row. "learn"
            orders them on some rows, and tests them on the others.
        proxy: a column with a cheap verdict on every row, which stands for a true column that is
            blank in all but some random rows. That is `target`, or else the only column with
            blanks. Or a mapping from true columns to their proxies.
        method: as in `qsa`. It chooses the confidence bounds.
        safety_fraction, safety_data: as in `qsa`, for the order "learn".
        constraint_data, unit, language: as in `qsa`.
        seed: shuffles the rows. Retrying with other seeds voids the promise.

    Returns:
        A `Result`, whose solution is one of the candidates. Outside `jit` and `vmap`, the result
        holds NumPy's arrays. The candidates are rounded to float32 unless all the data's floats are
        in float64, so apply the solution as it is returned.

    >>> scores = np.linspace(0, 1, 1000)
    >>> result = calibrate(
    ...     scores,
    ...     lambda cut, score: score >= cut,
    ...     lambda cut, score: (score >= cut) - 0.2,
    ...     0.05,
    ...     candidates=[0.95, 0.9, 0.85, 0.8, 0.75],
    ... )
    >>> float(result.solution)
    0.85
    """
    if isinstance(f_hat, BringsObjective):
        raise InputError(
            "calibrate takes a function of rows. For policies, use improve or certify."
        )
    if order != "learn" and (safety_fraction is not None or safety_data is not None):
        raise InputError('safety_fraction and safety_data are for order="learn", which splits rows')
    if proxy is not None and constraint_data:
        raise InputError("proxy cannot go with constraint_data")
    seed = whole_number("seed", seed, 0, LARGEST_SEED)

    # Rounding scores to float32 could move many equal ones across a threshold.
    is_on_host = not is_traced(data, candidates, deltas, safety_data, constraint_data)
    with jax.enable_x64(True) if is_on_host else nullcontext():
        listed = ReadCandidates.of(candidates, order)
        objective = ListObjective(f_hat, candidates=listed)
        table, sizes = join_sets(data, g_hats, safety_data, constraint_data)
        notes = []
        if proxy is None:
            arrays, constraints = objective.read(table, g_hats, language)
        else:
            columns = Table.of(table)
            pairs = proxy_columns(columns, proxy, usual=[language.get("target")])
            columns = with_blanks_filled(columns, pairs)
            arrays = as_data(columns.data)
            constraints = replace(objective, proxy=pairs).constraints_on(columns, g_hats, language)

        listed = listed.in_precision_of(arrays)
        units = read_units([table], unit, count_rows(arrays), option="unit")
        if proxy is not None:
            notes.append(check_labelled_rows(columns, pairs, constraints, listed.first, units))
        first_tested = None if safety_data is None else sizes[0]
        split = _split(arrays, units, seed, order, safety_fraction, first_tested)
        setup = Setup(
            constraints=constraints,
            deltas=deltas,
            method=as_method(method),
            theta=listed.first,
            data=arrays,
            counts=[len(rows) for rows in (split.searched, split.safety) if len(rows)],
        )
        given = GivenData(table, unit, units, language.get("target"), first_tested)
        evaluator, _ = checked_evaluator(objective, setup, given, sizes, constraint_data)
        # No search draws random numbers, so any key will do.
        result = to_host(
            run(jax.random.key(0), evaluator, split, listed.first, listed.search, notes)
        )
    return replace(result, note=f"{_note_on_order(listed, result)} {result.note}".rstrip())


def _split(
    data: Data,
    units: Units | None,
    seed: int,
    order: str,
    safety_fraction: float | None,
    first_tested: int | None,
) -> Split:
    """Shuffle the rows, and set some aside if they are to learn the order.

    Most users keep the default seed. With the seed alone, one unlucky shuffle would be unlucky for
    every table of that length that is sorted by its outcome. So a checksum of the values joins it.
    """
    leaves = [] if is_traced(data) else jax.tree.leaves(data)
    checksums = [zlib.crc32(np.ascontiguousarray(leaf).view(np.uint8).data) for leaf in leaves]
    rng = np.random.default_rng([seed, *checksums])
    shuffled = rng.permutation(count_units(units) or count_rows(data))
    if order != "learn":
        return all_for_testing(shuffled, units, rng)
    fraction = SAFETY_FRACTION if safety_fraction is None else safety_fraction
    return split_in_order(shuffled, fraction, units, rng, candidate_rows=first_tested)


def _note_on_order(listed: ReadCandidates, result: Result) -> str:
    """Return the sentences that say how the candidates were tested."""
    count = len(listed.points)
    if listed.order == "any":
        return f"The bounds allow for the testing of {count:,} candidates in any order."
    note = f"The {count:,} candidates were tested in the order that was"
    if listed.order == "learn":
        return f"{note} learnt from the candidate rows."
    if is_traced(result.status) or result.found:
        return f"{note} given."
    return (
        f"{note} given, and the figures are those of the first. It should be the one that is surest"
        ' to pass. If none is, use order="any" or order="learn".'
    )
