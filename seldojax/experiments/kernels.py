"""This module has the loops that sum functions over a batch of the truth, for many thetas at once.

Scoring evaluates every solution on every row of the truth, so these loops' shapes decide its speed.
A *source* is a function whose mean is wanted. All three loops take the sources in stacks of alike
ones. For each stack they return its sources' totals, and the numbers of rows that counted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from seldojax.compiling.alike import Stacked, map_alike
from seldojax.data.arrays import AnyArray
from seldojax.data.loops import loop_shapes
from seldojax.data.rows import Data, Rows, count_rows, take_rows
from seldojax.data.theta import Theta
from seldojax.experiments.population import ROW_MULTIPLE, TruthRows
from seldojax.experiments.workers import Workers
from seldojax.tracing.collapse import coefficients
from seldojax.tracing.functions import RowFunction

Unravel: TypeAlias = Callable[[Array], Theta]
Sources: TypeAlias = Sequence[Stacked[RowFunction]]
# The thetas are the columns of a matrix, so that neighbours in memory fill the vector lanes.
ThetaColumns: TypeAlias = Float[Array, "dims thetas"]

# `sum_in_lanes` adds this many rows in each step, which spreads the loop's overhead over them.
_UNROLLED_ROWS = 8
# It starts a fresh partial sum after this many steps, so that float32 keeps the sum's digits.
_STEPS_PER_PARTIAL_SUM = ROW_MULTIPLE // _UNROLLED_ROWS
# With at most this many thetas, they and their totals stay in the first-level cache. With fewer
# than the least, a step does too little to repay its overhead. That limit is a judgement.
_MOST_THETAS_IN_LANES = 2048
_LEAST_THETAS_IN_LANES = 128
# `sum_in_pieces` takes as many thetas as fit in memory, allowing for four copies of each float32
# number, and at most these many. The numbers are judgements.
_BYTES_PER_NUMBER = 16
_MOST_THETAS_ON_CPU = 256
_MOST_THETAS_ON_GPU = 4096
# A GPU reads at most this many rows at a time, so that its memory holds that many thetas' values.
_MOST_ROWS_ON_GPU = 2**16


class RowSum(NamedTuple):
    """A `RowSum` holds the `total` of each of some sources, which are its first axis, over `rows`.

    Within a loop, `rows` is None if every row counts, which saves counting them.
    """

    total: AnyArray
    rows: AnyArray | None

    def mean(self) -> AnyArray:
        """Return the total divided by the number of rows, once the loop has filled that in."""
        assert self.rows is not None
        return self.total / self.rows


class ThetaFrame(NamedTuple):
    """A `ThetaFrame` gives thetas coordinates: the point u stands for `centre + u @ axes`."""

    centre: Float[AnyArray, " dims"]
    axes: Float[AnyArray, "dims dims"]


class KernelChoice(NamedTuple):
    """A `KernelChoice` is a `kernel`, and the `most_thetas` to give it in one call."""

    kernel: Callable[[Sources, Unravel, TruthRows, ThetaColumns], list[RowSum]]
    most_thetas: int


def choose_kernel(
    sources: Sequence[RowFunction], batch: TruthRows, solutions: int, workers: Workers
) -> KernelChoice:
    """Return the faster of the two direct loops for these sources and this many solutions."""
    separable = all(source.separable for source in sources)
    elementwise = separable and not any(source.multiplies_matrices for source in sources)
    unpadded = batch.filled is None and count_rows(batch.data) % ROW_MULTIPLE == 0
    if loop_shapes().in_lanes and elementwise and unpadded and solutions >= _LEAST_THETAS_IN_LANES:
        return KernelChoice(sum_in_lanes, _MOST_THETAS_IN_LANES)
    numbers_per_row = sum(source.width for source in sources)
    bytes_per_theta = (
        _BYTES_PER_NUMBER * rows_per_piece(count_rows(batch.data), separable) * numbers_per_row
    )
    limit = _MOST_THETAS_ON_CPU if workers.on_cpu else _MOST_THETAS_ON_GPU
    return KernelChoice(sum_in_pieces, max(1, min(workers.bytes_each // bytes_per_theta, limit)))


def sum_in_lanes(
    sources: Sources, unravel: Unravel, batch: TruthRows, thetas: ThetaColumns
) -> list[RowSum]:
    """Sum the sources one row at a time, with the thetas side by side in the vector lanes.

    Every step is then an elementwise addition, with no reduction across lanes.
    """
    unravelled = jax.vmap(unravel, in_axes=1, out_axes=-1)(thetas)

    def terms_of_source(row: Data, source: RowFunction) -> RowSum:
        terms = jax.vmap(lambda theta: _masked(*source.read(theta, row), None), in_axes=-1)
        return take_rows(terms(unravelled), np.s_[:, 0])

    def terms_of_row(row: Data) -> list[RowSum]:
        return [map_alike(partial(terms_of_source, row), alike) for alike in sources]

    def add_rows(sums: list[RowSum], rows: Data) -> tuple[list[RowSum], None]:
        for index in range(_UNROLLED_ROWS):
            row = take_rows(rows, slice(index, index + 1))
            sums = jax.tree.map(jnp.add, sums, terms_of_row(row))
        return sums, None

    def add_piece(sums: list[RowSum], piece: Data) -> tuple[list[RowSum], None]:
        partial_sums, _ = lax.scan(add_rows, zeros, piece)
        return jax.tree.map(jnp.add, sums, partial_sums), None

    def in_pieces_and_steps(leaf: Array) -> Array:
        return leaf.reshape(-1, _STEPS_PER_PARTIAL_SUM, _UNROLLED_ROWS, *leaf.shape[1:])

    shapes = jax.eval_shape(terms_of_row, take_rows(batch.data, slice(1)))
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    sums, _ = lax.scan(add_piece, zeros, jax.tree.map(in_pieces_and_steps, batch.data))
    return _with_row_counts(sums, batch)


def sum_in_pieces(
    sources: Sources, unravel: Unravel, batch: TruthRows, thetas: ThetaColumns
) -> list[RowSum]:
    """Sum the sources over many rows at a time. This serves any function, and a padded batch."""
    separable = all(alike.forms[0].separable for alike in sources)
    unravelled = jax.vmap(unravel, in_axes=1, out_axes=-1)(thetas)

    def terms(source: RowFunction, piece: Data, mask: Array) -> RowSum:
        def at_theta(theta: Theta) -> RowSum:
            return _masked(*source.read(theta, piece), _mask_if_padded(mask, batch))

        return jax.vmap(at_theta, in_axes=-1, out_axes=-1)(unravelled)

    def sums_of_source(piece: Data, mask: Array, source: RowFunction) -> RowSum:
        if separable:
            # With the rows as the outer `vmap`, JAX keeps the thetas in the last axis. That is
            # where a matrix product puts them, so nothing has to be transposed.
            single_rows = take_rows((piece, mask), np.s_[:, None])
            by_row = take_rows(jax.vmap(partial(terms, source))(*single_rows), np.s_[:, 0])
        else:
            by_row = terms(source, piece, mask)
        return jax.tree.map(lambda leaf: leaf.sum(axis=0, dtype=leaf.dtype), by_row)

    def sums_of_piece(piece: Data, mask: Array) -> list[RowSum]:
        return [map_alike(partial(sums_of_source, piece, mask), alike) for alike in sources]

    return _with_row_counts(_as_pieces(batch, separable).sum(sums_of_piece), batch)


def sum_coefficients(
    sources: Sources, unravel: Unravel, batch: TruthRows, frame: ThetaFrame
) -> list[RowSum]:
    """Sum the coefficients of one stack of sources that are quadratic in theta, in the frame.

    The mean of such a function is the polynomial with the mean coefficients. So one pass over the
    rows scores any number of thetas.
    """
    (alike,) = sources

    def theta_at(u: Array) -> Theta:
        return unravel(jnp.add(frame.centre, u @ frame.axes))

    def terms(source: RowFunction, piece: Data, mask: Array) -> RowSum:
        values, selected = coefficients(source, theta_at, jnp.zeros_like(frame.centre), piece)
        return _masked(values, selected, _mask_if_padded(mask, batch))

    def sums_of(source: RowFunction) -> RowSum:
        sums = _as_pieces(batch, source.separable).sum_rows(partial(terms, source))
        return _with_row_counts([sums], batch)[0]

    return [map_alike(sums_of, alike, in_turn=True)]


def rows_per_piece(rows: int, separable: bool) -> int:
    """Return the rows to read at a time. They divide a batch's, so only padding needs a mask."""
    if not separable or rows % ROW_MULTIPLE:
        return rows
    if loop_shapes().in_lanes:
        return ROW_MULTIPLE
    multiples = range(ROW_MULTIPLE, _MOST_ROWS_ON_GPU + 1, ROW_MULTIPLE)
    return max(piece for piece in multiples if rows % piece == 0)


def _as_pieces(batch: TruthRows, separable: bool) -> Rows:
    """Return the real rows of a batch, to be visited a piece at a time."""
    stop = count_rows(batch.data) if batch.filled is None else batch.filled[0]
    return Rows(batch.data, 0, stop, rows_per_piece(count_rows(batch.data), separable))


def _mask_if_padded(mask: Bool[Array, " rows"], batch: TruthRows) -> Bool[Array, " rows"] | None:
    """Return a piece's mask, or None if the batch has no padding and so every row counts."""
    return None if batch.filled is None else mask


def _masked(values: Array, selected: Array | None, mask: Array | None) -> RowSum:
    """Set to 0 the values of the rows that the source has not `selected`, or that are padding."""
    if selected is None:
        return RowSum(values if mask is None else jnp.where(mask, values, 0), None)
    if mask is not None:
        selected = selected & mask
    return RowSum(jnp.where(selected, values, 0), selected.astype(jnp.int32))


def _with_row_counts(sums: Sequence[RowSum], batch: TruthRows) -> list[RowSum]:
    """Fill in the number of real rows for each source that counts them all."""
    real_rows = jnp.int32(count_rows(batch.data)) if batch.filled is None else batch.filled[0]
    return [RowSum(total, real_rows if rows is None else rows) for total, rows in sums]
