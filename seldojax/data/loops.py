"""This module holds the sizes of loops, which differ between a CPU and a GPU."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax

from seldojax.data.arrays import AnyArray, is_traced, to_host

Items = TypeVar("Items")
Output = TypeVar("Output")


class LoopShapes(NamedTuple):
    """`LoopShapes` says how much work one step of a loop does on a kind of processor.

    Attributes:
        chunk: how many rows are read at a time.
        in_lanes: whether a sum keeps a total for each place in the chunk, and adds those up once
            at the end. On a CPU that is twice as fast as reducing every chunk. On a GPU it would
            carry gigabytes through a search.
        rungs: how many candidates of a ladder are tested at once. They share each chunk while it
            is in the cache.
        batched: whether a sweep's data sizes, and its trials' draws, run as one batch and not one
            after another.
        skips_padding: whether a loop stops as soon as its work is done. A GPU must then wait at
            every turn for the host to decide, so its loops have a length that is known in advance.
    """

    chunk: int
    in_lanes: bool
    rungs: int
    batched: bool
    skips_padding: bool


# A CPU's chunk is large enough to fill its vector lanes, and small enough to stay in its cache. A
# GPU's is large enough to occupy it. The powers of two within those limits are a judgement.
CPU = LoopShapes(chunk=256, in_lanes=True, rungs=4, batched=False, skips_padding=True)
GPU = LoopShapes(chunk=8192, in_lanes=False, rungs=16, batched=True, skips_padding=False)


def loop_shapes() -> LoopShapes:
    """Return the shapes for JAX's default backend. `SELDOJAX_LOOPS=gpu` tries a GPU's on a CPU."""
    backend = os.environ.get("SELDOJAX_LOOPS", jax.default_backend())
    return CPU if backend == "cpu" else GPU


def map_in_batches(fn: Callable[[Items], Output], items: Items, most: int) -> Output:
    """Apply `fn` along the first axis of a pytree, to at most this many items at a time.

    The batches have equal sizes, so that `fn` is compiled only once.
    """
    count = len(jax.tree.leaves(items)[0])
    if count <= most:
        return jax.vmap(fn)(items)
    size = max(size for size in range(1, max(most, 1) + 1) if count % size == 0)
    return lax.map(fn, items, batch_size=size if size > 1 else None)


def in_batches(
    program: Callable[[Items, AnyArray], Output], first: Items, points: AnyArray, size: int
) -> Output:
    """Return `program(first, points)`, for a program that treats each of its points alone.

    On the host it is called with `size` points at a time, so one compilation serves any number.
    """
    if is_traced(first, points):
        return program(first, points)
    count, dims = points.shape
    batches = np.resize(points, (math.ceil(count / size), size, dims))
    results = [to_host(program(first, batch)) for batch in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
