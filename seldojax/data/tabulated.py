"""This module keeps what has been computed for each chunk of rows, for later passes over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from seldojax.data.arrays import IntScalar
from seldojax.data.rows import Data, Rows, Total, take_rows

Entry = TypeVar("Entry")
Sum = TypeVar("Sum")


@dataclass(frozen=True)
class Tabulated(Generic[Entry]):
    """A `Tabulated` holds an entry, which is a pytree of arrays, for each chunk of some rows.

    Attributes:
        entries: the entries, stacked. There is room for all the rows that the data could hold.
        filled: the number of entries that have been filled.
    """

    entries: Entry
    filled: IntScalar

    def sum(self, term: Callable[[Entry], Total]) -> Total:
        """Return the sum of `term(entry)` over the entries. It may be any pytree."""
        return self._one_at_a_time.sum(lambda batch, mask: term(take_rows(batch, 0)))

    def sum_rows(self, term: Callable[[Entry], Total]) -> Total:
        """Do as `sum` does, and also sum the last axis of each array, as `Rows.sum_rows` does."""
        return self._one_at_a_time.sum_rows(lambda batch, mask: term(take_rows(batch, 0)))

    @property
    def _one_at_a_time(self) -> Rows:
        """Return the filled entries as rows, with one in each chunk."""
        return Rows(self.entries, 0, self.filled, chunk=1)


def tabulate(
    rows: Rows, compute: Callable[[Data, Array], tuple[Entry, Sum]]
) -> tuple[Tabulated[Entry], Sum]:
    """Call `compute(batch, mask)` on each chunk. Keep its first results, and add up its second."""
    # With `jit`, one trace serves both to find the shapes and as the body of the loop.
    compute = jax.jit(compute)
    entry_shapes, sum_shapes = jax.eval_shape(compute, *rows.chunk_at(0))
    room = rows.most_chunks

    def add_chunk(index: Array, carried: tuple[Entry, Sum]) -> tuple[Entry, Sum]:
        entries, total = carried
        entry, term = compute(*rows.chunk_at(index))
        write = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(write, entries, entry), jax.tree.map(jnp.add, total, term)

    empty = jax.tree.map(lambda leaf: lax.empty((room, *leaf.shape), leaf.dtype), entry_shapes)
    zeros = jax.tree.map(jnp.zeros_like, sum_shapes)
    entries, total = rows.for_each_chunk(add_chunk, (empty, zeros))
    return Tabulated(entries, rows.chunks), total
