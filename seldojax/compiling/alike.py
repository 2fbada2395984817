"""This module applies a function to many alike items at once, so that programs stay short.

A Python loop over 200 constraints puts 200 copies of its body into a program, which then takes
minutes to compile. But most such items are *alike*: they are pytrees with the same structure and
shapes, and differ only in their numbers.

- `Stacked` is a sequence that stores alike items as one pytree, whose arrays have an axis for them.
- `map_alike` means the same as a loop over the items, but runs `vmap` once for each such stack.

So the length of a program depends on the number of forms that the items have, and not on the number
of items. An item that is like no other is simply passed to the function.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int, PyTree

from seldojax.compiling.programs import Constant
from seldojax.data.arrays import is_traced, pick

Item = TypeVar("Item")
Part = TypeVar("Part")
Output = TypeVar("Output")

Leaf = ArrayLike | Constant
Positions = Int[np.ndarray, "..."]

# Items that close over different arrays with more numbers than this are not alike. Such an array is
# often a model that many items share, and stacking would copy it for each. It is a judgement.
_MOST_STACKED_NUMBERS = 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Varying:
    """A `_Varying` stands in a stack for a leaf that has a first axis, with an entry for each item.

    The other leaves of a stack are the same for all its items. So what is computed from those
    alone, such as a model's predictions, is computed once.
    """

    entries: "Leaf | _Varying"


@jax.tree_util.register_pytree_node_class
class Stacked(Sequence[Item]):
    """A `Stacked` is a sequence of pytrees, which a program takes as one stack for each form.

    Outside a program it holds the items as they were given. Inside one, each item that is read
    adds operations, so use `map_alike` to compute and `forms` to ask about the items' structure.

    >>> limits = Stacked.of([{"most": 0.5}, {"least": 0.25}, {"most": 0.75}])
    >>> limits.stack_of, limits[2]
    ((0, 1, 0), {'most': 0.75})
    """

    def __init__(
        self, stacks: Sequence[Item], stack_of: Sequence[int], items: Sequence[Item] | None = None
    ) -> None:
        """Take the stacks, and the number of each item's stack. Callers use `of`."""
        self._stacks = tuple(stacks)
        self.stack_of = tuple(stack_of)
        self._items = items

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        """Stack the items that are alike, unless they are stacked already."""
        if isinstance(items, cls):
            return items
        items = tuple(items)
        groups = positions_by_key(map(_form_of, items))
        stacks = [_stack([items[position] for position in group]) for group in groups]
        return cls(stacks, _group_numbers(groups), items)

    def tree_flatten(self) -> tuple[tuple[Item, ...], tuple[int, ...]]:
        """Return the stacks, and the number of each item's stack."""
        return self._stacks, self.stack_of

    @classmethod
    def tree_unflatten(cls, stack_of: tuple[int, ...], stacks: Sequence[Item]) -> Self:
        """Rebuild the sequence from what `tree_flatten` returned."""
        return cls(stacks, stack_of)

    def __len__(self) -> int:
        """Return the number of items."""
        return len(self.stack_of)

    def __iter__(self) -> Iterator[Item]:
        """Yield the items in order."""
        return (self[position] for position in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        """Return one item, or a list of several."""
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self._at(np.array([index])) if self._items is None else self._items[index]

    @cached_property
    def forms(self) -> list[Item]:
        """Return the items with shapes in place of their arrays. This adds nothing to a program."""
        forms = [jax.tree.map(_shape_of, stack, is_leaf=_is_varying) for stack in self._stacks]
        return [forms[number] for number in self.stack_of]

    def take(self, positions: Sequence[int]) -> "Stacked[Item]":
        """Return the items at these positions."""
        if self._items is not None:
            return Stacked.of([self._items[position] for position in positions])
        return self._runs_at(np.array([positions]))

    def by_form(self) -> list["Stacked[Item]"]:
        """Return the items in sequences of alike ones."""
        return [self.take(group.tolist()) for group in positions_by_key(self.stack_of)]

    def select(self, part: Callable[..., Part], *labels: "Labels") -> "Stacked[Part]":
        """Return `part(item, *its labels)` for each item. It may rearrange arrays, but not compute.

        That is because `part` is also given whole stacks in place of items.
        """
        groups = _alike_positions((self, *labels))
        stacks = [part(*(_arguments(each, group) for each in (self, *labels))) for group in groups]
        if self._items is None:
            return Stacked(stacks, _group_numbers(groups))
        items = list(map(part, self._items, *(each.values for each in labels)))
        return Stacked(stacks, _group_numbers(groups), items)

    def after(self, first: Item) -> "Stacked[Item]":
        """Return the sequence with one more item in front."""
        return Stacked([first, *self._stacks], [0, *(1 + number for number in self.stack_of)])

    @cached_property
    def _ranks(self) -> Int[np.ndarray, " items"]:
        """Return each item's position within its stack."""
        ranks = np.zeros(len(self), int)
        for group in positions_by_key(self.stack_of):
            ranks[group] = range(len(group))
        return ranks

    def _at(self, positions: Positions) -> Item:
        """Return alike items as a stack, with a level of `_Varying` for each axis longer than 1."""
        ranks = self._ranks[positions].squeeze()

        def own_entries(node: Leaf | _Varying) -> Leaf | _Varying:
            if not isinstance(node, _Varying):
                return node
            entries = jax.tree.map(partial(_entries, ranks), node.entries)
            for _ in ranks.shape:
                entries = _Varying(entries)
            return entries

        number = self.stack_of[positions.flat[0]]
        stack = self._stacks[number]
        if ranks.ndim == 1 and np.array_equal(ranks, range(self.stack_of.count(number))):
            return stack
        return jax.tree.map(own_entries, stack, is_leaf=_is_varying)

    def _runs_at(self, positions: Int[np.ndarray, "runs length"]) -> "Stacked[Item]":
        """Return a stack of sequences. The items in each column of `positions` must be alike."""
        groups = positions_by_key(self.stack_of[position] for position in positions[0])
        return Stacked([self._at(positions[:, group]) for group in groups], _group_numbers(groups))


@dataclass(frozen=True)
class Labels:
    """`Labels` gives each item a hashable Python value. Only items with equal ones are alike."""

    values: Sequence[object]


@dataclass(frozen=True)
class Runs:
    """`Runs` gives each item some consecutive entries, as each constraint has some of the measures.

    Attributes:
        whole: a `Stacked`, or a pytree of arrays whose first axis is divided among the items.
        ranges: the positions of each item's entries.
    """

    whole: PyTree
    ranges: Sequence[range]


def map_alike(fn: Callable[..., Output], *sequences: PyTree, in_turn: bool = False) -> Output:
    """Return `fn(a[i], b[i], ...)` for each item i of the sequences, stacked along a first axis.

    Args:
        fn: returns a pytree of arrays, with the same structure and shapes for every item.
        sequences: each is a `Stacked`, `Labels`, `Runs`, or a pytree of arrays with an entry for
            each item along their first axis. At least one must not be such a pytree.
        in_turn: whether alike items take turns in a loop, which needs less memory than `vmap`.

    >>> def excess(limit, value):
    ...     return value - limit["most"] if "most" in limit else limit["least"] - value
    >>> limits = Stacked.of([{"most": 0.5}, {"least": 0.25}, {"most": 0.75}])
    >>> map_alike(excess, limits, np.ones(3)).tolist()
    [0.5, -0.75, 0.25]
    """

    def with_first_axis(*arguments: PyTree) -> Output:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], fn(*arguments))

    return flat_map_alike(with_first_axis, *sequences, in_turn=in_turn)


def flat_map_alike(fn: Callable[..., Output], *sequences: PyTree, in_turn: bool = False) -> Output:
    """Do as `map_alike` does, but concatenate the results, whose first axes may differ."""
    groups = _alike_positions(sequences)
    results = [
        _apply(fn, [_arguments(sequence, group) for sequence in sequences], len(group), in_turn)
        for group in groups
    ]

    def in_order(*blocks: Array) -> Array:
        lengths = [len(block) // len(group) for block, group in zip(blocks, groups, strict=True)]
        owners = np.concatenate(list(map(np.repeat, groups, lengths)))
        return pick(jnp.concatenate(blocks), owners.argsort(stable=True), axis=0)

    return jax.tree.map(in_order, *results)


def _apply(fn: Callable[..., Output], arguments: list[PyTree], count: int, in_turn: bool) -> Output:
    """Call `fn` on the stacked arguments of `count` alike items, and concatenate the results."""
    if count == 1:
        return fn(*arguments)
    nodes, structure = jax.tree.flatten(arguments, is_leaf=_is_varying)
    varying = {index: node.entries for index, node in enumerate(nodes) if _is_varying(node)}

    def of_one_item(arrays: PyTree[Array]) -> Output:
        own = dict(enumerate(nodes)) | jax.tree.map(_holding, varying, arrays)
        return fn(*jax.tree.unflatten(structure, own.values()))

    arrays = jax.tree.map(_value_of, varying)
    if in_turn and varying:
        results = lax.map(of_one_item, arrays)
    else:
        results = jax.vmap(of_one_item, axis_size=count)(arrays)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)


def _alike_positions(sequences: Sequence[PyTree]) -> list[Positions]:
    """Return the positions of the items, in groups that are alike in all the sequences."""
    keys: list[Sequence[object]] = []
    for sequence in sequences:
        match sequence:
            case Stacked():
                keys.append(sequence.stack_of)
            case Labels(values):
                keys.append(values)
            case Runs(Stacked() as whole, ranges):
                keys.append([whole.stack_of[run.start : run.stop] for run in ranges])
            case Runs(_, ranges):
                keys.append([len(run) for run in ranges])
    return positions_by_key(zip(*keys, strict=True))


def _arguments(sequence: PyTree, group: Positions) -> PyTree:
    """Return what a sequence holds for a group of alike items, as a stack."""
    match sequence:
        case Stacked():
            return sequence._at(group)
        case Labels(values):
            return values[group[0]]
        case Runs(whole, ranges):
            arrays = whole
            positions = np.array([ranges[position] for position in group])
            if isinstance(whole, Stacked):
                return whole._runs_at(positions)
        case _:
            arrays = sequence
            positions = group
    if len(group) == 1:
        return jax.tree.map(partial(_entries, positions[0]), arrays)
    return jax.tree.map(lambda leaf: _Varying(_entries(positions, leaf)), arrays)


def positions_by_key(keys: Iterable[Hashable]) -> list[Positions]:
    """Return the positions at which each distinct key stands, in the order of their first ones."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return [np.array(group) for group in groups.values()]


def _group_numbers(groups: Sequence[Positions]) -> list[int]:
    """Return, for each position, the number of the group that holds it."""
    numbers = np.zeros(sum(map(len, groups)), int)
    for number, group in enumerate(groups):
        numbers[group] = number
    return numbers.tolist()


def _form_of(item: PyTree) -> Hashable:
    """Return a key that is equal for items that are alike."""

    def form_of_leaf(leaf: Leaf) -> Hashable:
        shape = _shape_of(leaf)
        if not isinstance(leaf, Constant):
            return shape
        return shape, leaf.key if shape.size > _MOST_STACKED_NUMBERS else None

    leaves, structure = jax.tree.flatten(item)
    return structure, *map(form_of_leaf, leaves)


def _stack(items: Sequence[Item]) -> Item:
    """Return the stack of some alike items. A `Constant` that all of them have is kept once."""

    def stack_leaves(*leaves: Leaf) -> Leaf | _Varying:
        keys = tuple(leaf.key for leaf in leaves if isinstance(leaf, Constant))
        if len(set(keys)) == 1:
            return leaves[0]
        values = [_value_of(leaf) for leaf in leaves]
        is_random_key = jnp.issubdtype(_shape_of(leaves[0]).dtype, jax.dtypes.prng_key)
        stacked = jnp.stack(values) if is_random_key or is_traced(values) else np.stack(values)
        return _Varying(Constant(stacked, keys) if keys else stacked)

    return items[0] if len(items) == 1 else jax.tree.map(stack_leaves, *items)


def _is_varying(node: object) -> bool:
    """Return whether a node of a stack has an entry for each item."""
    return isinstance(node, _Varying)


def _value_of(leaf: Leaf) -> ArrayLike:
    """Return the array that a leaf is or holds."""
    return leaf.value if isinstance(leaf, Constant) else leaf


def _holding(leaf: Leaf, value: ArrayLike) -> Leaf:
    """Return a leaf like this one, with another value. A `Constant` gets a key of its own."""
    return Constant(value, object()) if isinstance(leaf, Constant) else value


def _entries(positions: Positions, leaf: Leaf) -> Leaf:
    """Return `leaf[positions]`."""
    array = cast(Array, _value_of(leaf))
    picked = pick(array, positions.ravel(), axis=0)
    return _holding(leaf, picked.reshape(positions.shape + array.shape[1:]))


def _shape_of(node: Leaf | _Varying) -> jax.ShapeDtypeStruct:
    """Return the shape and the dtype that a leaf has in one item."""
    (leaf,) = jax.tree.leaves(node)
    kind = jax.typeof(_value_of(leaf))
    return jax.ShapeDtypeStruct(kind.shape[1:] if _is_varying(node) else kind.shape, kind.dtype)
