"""The loops that sum functions over a chunk of test rows. Their shapes decide the speed."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seldojax.experiments.workers import Workers
from seldojax.numerics.collapse import coefficients
from seldojax.numerics.functions import RowFunction
from seldojax.numerics.rows import Data, Rows, Theta, count_rows, take_rows

Unravel = Callable[[Array], Theta]
Thetas = Float[Array, "dims thetas"]
Sums = list[tuple[Array, Array]]  # for each source, its total and the rows that counted

_UNROLLED_ROWS = 8
_INNER_STEPS = 64  # partial sums stay short, so that float32 keeps their digits
ROW_MULTIPLE = _UNROLLED_ROWS * _INNER_STEPS
_LANES = 2048  # thetas and their totals stay in the first-level cache


def choose(
    sources: Sequence[RowFunction], data: Data, solutions: int, workers: Workers
) -> tuple[Callable[..., Sums], int]:
    """The kernel that suits these sources, and the most thetas to give it at once."""
    separable = all(source.separable for source in sources)
    elementwise = separable and not any(source.multiplies_matrices for source in sources)
    if workers.on_cpu and elementwise and solutions >= 128:
        return sum_in_lanes, _LANES
    rows = _pieces(data, separable).chunk
    per_theta = 16 * rows * sum(source.width for source in sources)
    return sum_in_pieces, max(
        1, min(workers.bytes_each // per_theta, 256 if workers.on_cpu else 4096)
    )


def sum_in_lanes(
    sources: Sequence[RowFunction], unravel: Unravel, data: Data, thetas: Thetas
) -> Sums:
    """Thetas fill the vector lanes and rows go by one at a time, so nothing is reduced."""
    parts = jax.vmap(unravel, in_axes=1, out_axes=-1)(thetas)

    def one_row(row: Data) -> Sums:
        terms = jax.vmap(lambda theta: _terms(sources, theta, row), in_axes=-1)(parts)
        return jax.tree.map(lambda x: x[:, 0], terms)

    def add_rows(total: Sums, rows: Data) -> tuple[Sums, None]:
        for index in range(_UNROLLED_ROWS):
            total = jax.tree.map(jnp.add, total, one_row(take_rows(rows, slice(index, index + 1))))
        return total, None

    def add_piece(total: Sums, piece: Data) -> tuple[Sums, None]:
        return jax.tree.map(jnp.add, total, lax.scan(add_rows, zeros, piece)[0]), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_row, take_rows(data, slice(1))))
    nested = jax.tree.map(lambda x: x.reshape(-1, _INNER_STEPS, _UNROLLED_ROWS, *x.shape[1:]), data)
    return _with_counts(lax.scan(add_piece, zeros, nested)[0], data)


def sum_in_pieces(
    sources: Sequence[RowFunction], unravel: Unravel, data: Data, thetas: Thetas
) -> Sums:
    rows = _pieces(data, all(source.separable for source in sources))

    def sums_at(flat: Array) -> Sums:
        return rows.sum_rows(lambda batch, _: _terms(sources, unravel(flat), batch))

    return _with_counts(jax.vmap(sums_at, in_axes=1)(thetas), data)


def sum_coefficients(
    source: RowFunction, unravel: Unravel, data: Data, frame: tuple[Array, Array]
) -> tuple[Float[Array, " monomials"], Array]:
    """The totals of a quadratic source's coefficients about a centre, and the rows that counted."""
    centre, axes = frame

    def terms(batch: Data, _: Array) -> tuple[Array, Any]:
        origin = jnp.zeros_like(centre)
        return _counted(*coefficients(source, lambda u: unravel(centre + u @ axes), origin, batch))

    return _with_counts([_pieces(data, source.separable).sum_rows(terms)], data)[0]


def _pieces(data: Data, separable: bool) -> Rows:
    """Pieces that divide the rows evenly, so that none needs a mask."""
    count = count_rows(data)
    small = separable and jax.default_backend() == "cpu"
    return Rows(data, 0, count, ROW_MULTIPLE if small else count)


def _terms(sources: Sequence[RowFunction], theta: Theta, batch: Data) -> Sums:
    return [_counted(*source.read(theta, batch)) for source in sources]


def _counted(values: Array, selected: Array | None) -> tuple[Array, Any]:
    if selected is None:
        return values, None
    return jnp.where(selected, values, 0), selected.astype(jnp.int32)


def _with_counts(sums: Sums, data: Data) -> Sums:
    everything = jnp.int32(count_rows(data))
    return [(total, everything if count is None else count) for total, count in sums]
