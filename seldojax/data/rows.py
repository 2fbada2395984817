"""This module checks that data consists of rows, and sums over a range of rows in chunks.

JAX compiles a program for each shape of its arguments. To share programs between data sets, `Rows`
pads the arrays to one of a few lengths and keeps the true range of rows as ordinary numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree, Shaped

from seldojax.data.alignment import require_same_order
from seldojax.data.arrays import AnyArray, IntScalar, RowIndex, as_array, is_traced
from seldojax.data.frames import as_pandas, is_frame
from seldojax.data.loops import loop_shapes, repeat
from seldojax.data.split import Units
from seldojax.data.theta import Theta
from seldojax.errors import InputError

# Data is a pytree whose leaves all have the rows as their first axis.
Data: TypeAlias = PyTree[Shaped[AnyArray, "rows ..."]]
# A utility or a measure is such a function, which gives a value for each row.
RowFn: TypeAlias = Callable[[Theta, Data], Array]
# This is the pytree of arrays that a sum over rows returns.
Total = TypeVar("Total")

# The padded lengths are this times a power of two. It is 9 * 256, so that the lengths are whole
# numbers of a CPU's chunks and lie between the round sizes that data sets often have. Two data
# sets on either side of a round size then share their programs.
_LEAST_PADDED_ROWS = 2304
# The padded lengths are 4 times apart while the data stays within these 4 MiB, and 2 times apart
# beyond. Wider steps mean fewer compilations but more memory. The size is a judgement.
_FEW_BYTES = 2**22


def as_data(data: object, name: str = "data") -> Data:
    """Return a user's data as a pytree of arrays, after checking that they have the same rows.

    A DataFrame becomes a dict of its columns. `name` names the argument in errors.
    """
    data = as_pandas(data)
    require_same_order(data, name)
    if is_frame(data):
        data = {column: data[column] for column in data.columns}

    leaves, structure = jax.tree.flatten_with_path(data, is_leaf=_is_list_of_numbers)
    if not leaves:
        raise InputError(f"{name} holds no arrays")
    labels = [name + jax.tree_util.keystr(path) for path, _ in leaves]
    arrays = [as_array(label, leaf) for label, (_, leaf) in zip(labels, leaves, strict=True)]
    for label, array in zip(labels, arrays, strict=True):
        if array.ndim == 0:
            raise InputError(f"{label} is a single number, but every leaf needs an axis of rows")
        if len(array) != len(arrays[0]):
            raise InputError(
                f"{name} is ragged: {labels[0]} has {len(arrays[0]):,} rows"
                f" but {label} has {len(array):,}"
            )
    return jax.tree.unflatten(structure, arrays)


def _is_list_of_numbers(node: object) -> bool:
    """Return whether a node is a list, or nested lists, of numbers, and so stands for one array."""
    while isinstance(node, list) and node:
        node = node[0]
        if isinstance(node, int | float):
            return True
    return False


def count_rows(data: Data) -> int:
    """Return the length of the leaves' first axis."""
    return jax.tree.leaves(data)[0].shape[0]


def take_rows(data: Data, index: RowIndex | IntScalar | tuple[object, ...] | None) -> Data:
    """Return the pytree with `leaf[index]` for every leaf.

    As in NumPy, a tuple indexes further axes too, and None adds a first axis of length 1.
    """
    if is_traced(index):
        # A NumPy array cannot be indexed by a traced value.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], data)
    return jax.tree.map(lambda leaf: leaf[index], data)


def shaped_rows(data: Data, count: int) -> PyTree[jax.ShapeDtypeStruct]:
    """Return the shapes and dtypes that `count` rows of `data` have."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape[1:]), leaf.dtype), data
    )


def row_bytes(data: Data) -> int:
    """Return the memory that one row takes, in bytes."""
    return sum(math.prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in jax.tree.leaves(data))


def padded_count(rows: int, bytes_each: int) -> int:
    """Return the least of the padded lengths that holds this many rows of this many bytes.

    Loops skip the padding, so it costs only memory.

    >>> [padded_count(rows, 8) for rows in (10, 2304, 2305)]
    [2304, 2304, 9216]
    """
    size = _LEAST_PADDED_ROWS
    while size < rows:
        size *= 4 if 4 * size * bytes_each <= _FEW_BYTES else 2
    return size


def _padded(array: AnyArray, size: int, fill: int = 0) -> np.ndarray:
    """Return a copy of the array on the host, lengthened to `size` rows with the value `fill`."""
    padded = np.empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = fill
    return padded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """`Rows` stands for the rows from `start` to `stop` of some data, and visits them in chunks.

    The two ends may be traced, so one compiled program serves every range of the same arrays.

    Attributes:
        data: the arrays. Their rows outside the range may be padding, or belong to the other side
            of the split, so whoever reads a chunk must apply its mask.
        start: the position of the first row.
        stop: the position after the last row.
        chunk: how many rows a loop reads at a time. It is part of the compiled program.
        units: each row's unit, as in 0, 0, 1, 2, 2, ..., or None if the rows are independent. A
            unit's rows are in random order.
    """

    data: Data
    start: IntScalar
    stop: IntScalar
    chunk: int = field(metadata={"static": True})
    units: Int[AnyArray, " rows"] | None = None

    @classmethod
    def whole(
        cls, data: Data, *, chunked: bool = False, units: Int[AnyArray, " rows"] | None = None
    ) -> "Rows":
        """Return all the rows of `data`.

        `chunked` says that the functions to be run on them treat each row alone, and so can be
        given a chunk at a time. Otherwise all the rows make up one chunk.
        """
        count = count_rows(data)
        chunk = min(count, loop_shapes().chunk) if chunked else count
        return cls(data, 0, count, chunk, units)

    @classmethod
    def of(
        cls, data: Data, index: RowIndex = slice(None), *, chunked: bool, units: Units | None = None
    ) -> "Rows":
        """Return the rows of `data` that `index` selects, with the data as a list of its leaves.

        `chunked` is as in `whole`, and `units` gives the unit of each selected row. Chunked rows
        that are not traced are padded.
        """
        leaves = jax.tree.leaves(data)
        if chunked and isinstance(index, slice) and is_traced(index.stop):
            # No array can have a traced length, so a sweep's slice becomes the range.
            chunk = min(count_rows(leaves), loop_shapes().chunk_in_a_block)
            return cls(leaves, index.start, index.stop, chunk)

        selected = take_rows(leaves, index)
        if not chunked or is_traced(selected):
            return cls.whole(selected, chunked=chunked, units=units)

        count = count_rows(selected)
        size = padded_count(count, row_bytes(selected))
        padded = [_padded(leaf, size) for leaf in selected]
        if units is not None:
            # The padding gets a unit of its own, so that it does not lengthen the last real one.
            units = _padded(units, size, fill=units[-1] + 1)
        return replace(cls.whole(padded, chunked=True, units=units), stop=count)

    @property
    def count(self) -> IntScalar:
        """Return the number of rows in the range."""
        return self.stop - self.start

    @property
    def chunks(self) -> IntScalar:
        """Return the number of chunks that cover the range."""
        return (self.count + self.chunk - 1) // self.chunk

    @property
    def most_chunks(self) -> int:
        """Return the number of chunks that cover the arrays, and so any range of them."""
        return math.ceil(count_rows(self.data) / self.chunk)

    def in_one_chunk(self) -> "Rows":
        """Return the same range, without its units, as a single chunk that spans the arrays."""
        return Rows(self.data, self.start, self.stop, count_rows(self.data))

    def chunk_at(self, index: IntScalar) -> tuple[Data, Bool[Array, " chunk"]]:
        """Return the chunk with this number, and a mask of the rows in it that count.

        A chunk that would run past the arrays' end starts earlier. Its mask then leaves out the
        rows that it shares with the previous chunk, so every row of the range counts once.
        """
        length = count_rows(self.data)
        first = self.start + index * self.chunk
        offset = 0 if self.chunk == length else jnp.minimum(first, length - self.chunk)
        positions = offset + jnp.arange(self.chunk)
        batch = jax.tree.map(
            lambda leaf: lax.dynamic_slice_in_dim(leaf, offset, self.chunk), self.data
        )
        return batch, (positions >= first) & (positions < self.stop)

    def minibatch(self, most: int, step: IntScalar) -> tuple[Data, Bool[Array, " rows"]]:
        """Return this step's minibatch of up to `most` rows, and a mask of those that count.

        The rows must be in random order already, so nearly equal slices of them take turns. A slice
        that is shorter than the batch is padded by repeating itself. The rows beyond it may be
        safety rows, which could reach a gradient even under a mask.
        """
        slices = (self.count + most - 1) // most
        turn = step % slices
        # The first `longer_slices` slices have one row more than the others.
        least_size = self.count // slices
        longer_slices = self.count % slices
        first = self.start + turn * least_size + jnp.minimum(turn, longer_slices)
        size = least_size + jnp.where(turn < longer_slices, 1, 0)
        positions = jnp.arange(min(most, count_rows(self.data)))
        return take_rows(self.data, first + positions % size), positions < size

    def sum(self, term: Callable[[Data, Array], Total]) -> Total:
        """Return the sum over the chunks of `term(batch, mask)`, which may be any pytree."""
        if self.chunk == count_rows(self.data):
            return term(*self.chunk_at(0))
        # With `jit`, one trace serves both to find the shapes and as the body of the loop.
        term = jax.jit(term)

        def add_chunk(index: Array, total: Total) -> Total:
            return jax.tree.map(jnp.add, total, term(*self.chunk_at(index)))

        shapes = jax.eval_shape(term, *self.chunk_at(0))
        zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
        return self.for_each_chunk(add_chunk, zeros)

    def for_each_chunk(self, step: Callable[[Array, Total], Total], state: Total) -> Total:
        """Apply `state = step(index, state)` for the number of each of the range's chunks."""
        return repeat(self.chunks, step, state, most=self.most_chunks)

    def sum_rows(self, term: Callable[[Data, Array], Total]) -> Total:
        """Return the sum over the rows of a term whose arrays have the rows as their last axis.

        That axis is summed once at the end or in every chunk, whichever suits the backend.
        """

        def sum_last_axis(total: Total) -> Total:
            return jax.tree.map(lambda leaf: leaf.sum(axis=-1, dtype=leaf.dtype), total)

        if loop_shapes().in_lanes:
            return sum_last_axis(self.sum(term))
        return self.sum(lambda batch, mask: sum_last_axis(term(batch, mask)))
