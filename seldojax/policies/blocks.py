"""This module has the compiled loops over episodes and their steps.

An episode's steps must be visited in order, but different episodes can advance together. So the
episodes are sorted by length and cut into blocks. The outer loop visits the blocks, and the inner
loop takes one step of all a block's episodes at a time. The sorting means that a short episode
seldom waits for a long one, so the cost follows the number of steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from seldojax.data.arrays import AnyArray
from seldojax.data.loops import loop_shapes, repeat
from seldojax.data.rows import take_rows
from seldojax.policies.episodes import Episodes, Steps

# With several steps to an episode, a block is this many times smaller than a chunk of rows, so that
# its episodes' lengths differ less. It is a judgement between that and the loop's overhead.
_BLOCKS_PER_CHUNK = 4

State = TypeVar("State")
# This marks the episodes of a block that have not ended.
Running = Bool[Array, " episodes"]


class EpisodeBlock(NamedTuple):
    """An `EpisodeBlock` holds episodes of similar lengths, with the longest first.

    Attributes:
        first, length: as in `Episodes`.
        member: whether each episode is in each group. Padding is in none.
        rank: each episode's place in the order that the episodes had before they were sorted.
    """

    first: Int[Array, " episodes"]
    length: Int[Array, " episodes"]
    member: Bool[Array, "groups episodes"]
    rank: Int[Array, " episodes"]


@dataclass(frozen=True)
class EpisodeBlocks:
    """`EpisodeBlocks` holds all the episodes, in blocks of one size.

    Attributes:
        steps: the steps that the blocks refer to.
        blocks: the blocks, stacked along a leading axis.
        count: the number of episodes, not counting padding.
        one_step: whether no episode has more than one step.
    """

    steps: Steps[Array]
    blocks: EpisodeBlock
    count: Int[Array, ""]
    one_step: bool

    @classmethod
    def of(cls, episodes: Episodes, *, one_step: bool, is_sorted: bool = False) -> Self:
        """Sort episodes into blocks. `is_sorted` says that the longest already come first."""
        chunk = loop_shapes().chunk
        size = min(len(episodes.length), chunk if one_step else chunk // _BLOCKS_PER_CHUNK)
        member = episodes.member & (episodes.length > 0)[:, None]
        longest_first = (episodes.first, episodes.length, member, episodes.rank)
        if not is_sorted:
            longest_first = take_rows(longest_first, jnp.argsort(-episodes.length))

        def in_blocks(array: AnyArray) -> Array:
            """Pad the episodes to fill the last block, and make them the last axis of each."""
            padded = jnp.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
            return jnp.moveaxis(padded.reshape(-1, size, *array.shape[1:]), 1, -1)

        blocks = EpisodeBlock(*map(in_blocks, longest_first))
        return cls(jax.tree.map(jnp.asarray, episodes.steps), blocks, episodes.count, one_step)

    @property
    def size(self) -> int:
        """Return the number of episodes in a block, with its padding."""
        return self.blocks.first.shape[-1]

    def fold(self, visit: Callable[[State, EpisodeBlock], State], state: State) -> State:
        """Apply `state = visit(state, block)` to each block that holds an episode."""

        def visit_block(index: Array, state: State) -> State:
            return visit(state, take_rows(self.blocks, index))

        used_blocks = (self.count + self.size - 1) // self.size
        return repeat(used_blocks, visit_block, state, most=len(self.blocks.first))

    def through(
        self,
        block: EpisodeBlock,
        step: Callable[[State, Steps[Array], Array, Running], State],
        state: State,
        *,
        backwards: bool = False,
    ) -> State:
        """Apply `state = step(state, steps, t, running)` at each time t of a block.

        `steps` holds step t of each episode, and `step` must ignore those that are not `running`.
        They get a copy of the longest episode's step. The step that lies past an episode's own end
        may belong to a safety episode, and a NaN there could reach a gradient even under a mask.
        """
        longest = block.length[0]

        def at_time(done: Array, state: State) -> State:
            # A GPU takes some turns past the end, which must stay within the arrays.
            t = jnp.clip(longest - 1 - done if backwards else done, 0, jnp.maximum(longest - 1, 0))
            running = t < block.length
            places = jnp.where(running, block.first, block.first[0]) + t
            steps = jax.tree.map(
                lambda array: array.at[places].get(mode="promise_in_bounds"), self.steps
            )
            return step(state, steps, t, running)

        return repeat(longest, at_time, state, most=1 if self.one_step else None)
