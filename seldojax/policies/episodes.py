"""This module holds logged episodes as arrays, and finds the faults in their steps.

The steps of all the episodes lie end to end, with each episode's together and in the order of time.
So the memory and the time that logs take follow their number of steps, and not the horizon.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seldojax.data.arrays import AnyArray, RowIndex, is_traced, namespace
from seldojax.data.rows import Data, padded_count, row_bytes, take_rows
from seldojax.data.split import Split
from seldojax.numerics.probabilities import are_distributions
from seldojax.policies.returns import Group, Rewards

OUT_OF_RANGE = "a reward outside its range"

StepArray = TypeVar("StepArray", bound=AnyArray, covariant=True)


class Steps(NamedTuple, Generic[StepArray]):
    """`Steps` holds some logged steps. Each array has a row for each of them.

    Attributes:
        features: what the policy sees. For a policy that was made elsewhere, these are its
            probabilities of the actions.
        action: the position of the logged action, or -1 for one that the policy never takes.
        rewards: a column for each kind of reward.
        logged: the logging policy's probabilities. This is a matrix if those of every action are
            known, a vector if only the logged action's is, and None if they are uniform.
        rounding: the most by which each of those may be off, or None if they are exact.
        predicted: a reward model's return from each step on, in an array of shape (steps, columns,
            actions), or None. It needs the logging policy's probability of every action.
    """

    features: StepArray
    action: StepArray
    rewards: StepArray
    logged: StepArray | None
    rounding: StepArray | None = None
    predicted: StepArray | None = None

    @property
    def logs_only_the_taken_action(self) -> bool:
        """Return whether the probabilities of the actions that were not taken are unknown."""
        return self.logged is not None and self.logged.ndim == 1

    @property
    def logged_by_action(self) -> AnyArray | None:
        """Return `logged` with a row for each action, if it has the probabilities of them all."""
        if self.logged is None or self.logged.ndim == 1:
            return None
        return self.logged.T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Episodes:
    """`Episodes` says which steps make up each episode.

    Attributes:
        steps: the steps, which may include some of no episode.
        first: the position of each episode's first step.
        length: its number of steps. An episode of length 0 is padding, and counts for nothing.
        member: whether it is in each of the problem's groups.
    """

    steps: Steps[AnyArray]
    first: Int[AnyArray, " episodes"]
    length: Int[AnyArray, " episodes"]
    member: Bool[AnyArray, "episodes groups"]

    def take(self, index: RowIndex) -> "Episodes":
        """Return some of the episodes, in the order of the index.

        On the host their steps are copied, and padded to a round number so that logs of similar
        sizes share a compiled program. Under `jit` shapes are fixed, so all the steps are kept.
        """
        if isinstance(index, slice) and is_traced(index.start, index.stop):
            position = jnp.arange(len(self.length))
            return self.only((index.start <= position) & (position < index.stop))
        first, length, member = take_rows((self.first, self.length, self.member), index)
        if is_traced(self, index):
            return Episodes(self.steps, first, length, member)
        steps = take_rows(self.steps, places_of(first, length))
        first = first_steps(length).astype(np.int32)
        return Episodes(_padded(steps), *_padded((first, length, member)))

    def only(self, wanted: Bool[Array, " episodes"]) -> "Episodes":
        """Return the same arrays, with the episodes that are not wanted turned into padding."""
        return replace(self, length=jnp.where(wanted, self.length, 0))

    @property
    def rank(self) -> Int[Array, " episodes"]:
        """Return how many episodes come before each one, not counting padding."""
        return jnp.cumsum(self.length > 0) - 1

    @property
    def count(self) -> Int[Array, ""]:
        """Return the number of episodes, not counting padding."""
        return jnp.sum(self.length > 0)


def _padded(rows: Data) -> Data:
    """Add rows of zeros, up to the next size for which programs are compiled."""
    count = len(jax.tree.leaves(rows)[0])
    added = padded_count(count, row_bytes(rows)) - count

    def pad(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, added)] + [(0, 0)] * (array.ndim - 1))

    return jax.tree.map(pad, rows)


def tested_episodes(split: Split) -> RowIndex:
    """Return the safety episodes that the test takes: all of them, or one of each unit."""
    if split.units is None:
        return split.safety
    # A unit's episodes are in random order, so its first is a random one of them.
    _, first_of_unit = np.unique(split.units, return_index=True)
    return np.asarray(split.safety)[first_of_unit]


def first_steps(length: Int[np.ndarray, " episodes"]) -> Int[np.ndarray, " episodes"]:
    """Return the position of each episode's first step, if the episodes lie end to end."""
    return np.cumsum(length) - length


def places_of(
    first: Int[np.ndarray, " episodes"], length: Int[np.ndarray, " episodes"]
) -> Int[np.ndarray, " steps"]:
    """Return the positions of all the steps of these episodes.

    >>> places_of(np.array([10, 4]), np.array([2, 3])).tolist()
    [10, 11, 4, 5, 6]
    """
    return np.repeat(first - first_steps(length), length) + np.arange(length.sum())


def times_of(length: Int[np.ndarray, " episodes"]) -> Int[np.ndarray, " steps"]:
    """Return each step's number within its episode, from 0."""
    return places_of(np.zeros_like(length), length)


def onward_discounts(
    length: Int[np.ndarray, " episodes"], rewards: Rewards
) -> Float[np.ndarray, " steps"]:
    """Return the discount from each step to the next, which is 0 after an episode's last."""
    continues = np.append(times_of(length)[1:] > 0, False)
    return np.exp(rewards.log_gamma) * continues


def discounted_sums(
    paid: Float[np.ndarray, " steps"], onward: Float[np.ndarray, " steps"]
) -> Float[np.ndarray, " steps"]:
    """Return the G that has G[i] = paid[i] + onward[i] G[i + 1]. The last `onward` must be 0.

    Each pass doubles the number of steps that a sum covers.

    >>> discounted_sums(np.array([1.0, 2.0, 4.0, 8.0]), np.array([0.5, 0.5, 0, 0])).tolist()
    [3.0, 4.0, 4.0, 8.0]
    """
    sums = paid.astype(float)
    covered = 1
    while onward.any():
        sums = sums + onward * np.roll(sums, -covered)
        onward = onward * np.roll(onward, -covered)
        covered *= 2
    return sums


def most_probability(steps: Steps[np.ndarray], actions: int) -> Float[np.ndarray, " steps"]:
    """Return the most that the probability of each logged action can have been.

    An exact value is not capped at 1, since `continuous.checks` gives widths times densities.
    """
    if steps.logged is None:
        return np.full(len(steps.action), 1 / actions)
    most = steps.logged if steps.rounding is None else np.minimum(steps.logged + steps.rounding, 1)
    if most.ndim == 2:
        most = most[np.arange(len(most)), steps.action]
    return most.astype(float)


def members(
    groups: Sequence[Group], columns: Data, episodes: int
) -> Bool[AnyArray, "episodes groups"]:
    """Return whether each episode is in each group. `columns` is a dict of arrays by episode."""
    xp = namespace([columns[condition.key] for group in groups for condition in group])
    # Experiments' folders store a digest of the traced operations, so their order must not change.
    masks = [[condition.holds(columns[condition.key]) for condition in group] for group in groups]
    in_groups = []
    for of_group in masks:
        in_group = xp.ones(episodes, bool)
        for mask in of_group:
            in_group = in_group & mask
        in_groups.append(in_group)
    return xp.stack(in_groups, axis=1)


def step_faults(
    steps: Steps[AnyArray], rewards: Rewards, actions: int
) -> dict[str, Bool[AnyArray, " steps"]]:
    """Mark the steps that have each kind of fault, under the words that a message gives to it."""
    xp = namespace(steps, rewards)
    features = steps.features
    has_finite_features = xp.isfinite(features).all(axis=tuple(range(1, features.ndim)))
    has_finite_rewards = xp.isfinite(steps.rewards).all(axis=1)
    # The ends are rounded as the rewards were, so that a reward at an end stays within it.
    low = xp.asarray(rewards.low, steps.rewards.dtype)
    high = xp.asarray(rewards.high, steps.rewards.dtype)
    action = steps.action
    is_action = (action >= 0) & (action < actions) & (action == xp.round(action))
    faults = {
        "a missing or infinite value": ~(has_finite_features & has_finite_rewards),
        OUT_OF_RANGE: ((steps.rewards < low) | (steps.rewards > high)).any(axis=1),
        f"an action that is not a whole number from 0 to {actions - 1}": ~is_action,
    }
    logged = steps.logged
    if logged is None:
        return faults
    if logged.ndim == 2:
        is_distribution = are_distributions(xp.asarray(logged))
        faults["probabilities that are negative or do not add up to 1"] = ~is_distribution
        logged = logged[xp.arange(len(action)), xp.where(is_action, action, 0).astype("int32")]
    is_probability = (logged > 0) & (logged <= 1)
    faults["a logged action whose probability is missing, 0 or over 1"] = ~is_probability
    return faults
