"""This module has blocks, which hold the results of consecutive trials.

A block is the unit of work: it is what a thread computes, a cluster sends and a folder stores.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from seldojax.safety.status import Status

# These are the fields of a `Block` that a folder stores as arrays, under the same names.
ARRAYS = ("status", "theta", "upper_bounds", "evaluations", "means")
# One finished block may wait to be stored for each this many before it, up to the limit. Both are
# judgements, which trade the number of files against the work that an interruption loses.
_BLOCKS_FOR_EACH_WAITING = 32
_MOST_WAITING = 255

Thetas: TypeAlias = Float[np.ndarray, "solutions dims"]
Means: TypeAlias = Float[np.ndarray, "solutions means"]
# This indexes the leading axes of a block's arrays.
Cells: TypeAlias = tuple[int | slice, ...]


class RunOutcome(NamedTuple):
    """A `RunOutcome` is what a method or a baseline gave, in one run or in an array of runs.

    Its fields are those of a `Block`. One that does not apply is None.
    """

    status: ArrayLike
    theta: ArrayLike | None = None
    upper_bounds: ArrayLike | None = None
    evaluations: ArrayLike | None = None
    means: ArrayLike | None = None

    @classmethod
    def of_baseline(cls, theta: Float[np.ndarray, "*runs dims"]) -> Self:
        """Return a baseline's outcome. It has no test, so any finite theta is a solution."""
        finite = np.isfinite(theta).all(axis=-1)
        return cls(np.where(finite, Status.FOUND, Status.NON_FINITE), theta)


@dataclass
class Block:
    """A `Block` holds the results of consecutive trials.

    The first four axes of every array are the method or baseline in the order of `Plan.names`, the
    point of the grid, the size and the trial.

    Attributes:
        trials: the numbers of the trials.
        status: each run's `Status`.
        theta: each run's solution as a flat vector. It is NaN if there is no solution, and if the
            solution is a predictor.
        upper_bounds: the safety test's bound on each constraint.
        evaluations: how many points the search scored.
        means: the mean on the truth of each of `Scoring.functions`.
        scored: whether the runs that have a theta have their means yet. A predictor cannot be
            stored, so it gets its means as soon as it is fitted.
    """

    trials: range
    status: Int[np.ndarray, "names points sizes trials"]
    theta: Float[np.ndarray, "names points sizes trials dims"]
    upper_bounds: Float[np.ndarray, "names points sizes trials constraints"]
    evaluations: Int[np.ndarray, "names points sizes trials"]
    means: Float[np.ndarray, "names points sizes trials means"]
    scored: bool = False

    @property
    def has_theta(self) -> Bool[np.ndarray, "names points sizes trials"]:
        """Return a mask of the runs that found a theta, which has to be scored."""
        return (self.status == Status.FOUND) & ~np.isnan(self.theta[..., 0])

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names."""
        return {name: vars(self)[name] for name in ARRAYS}

    def record(self, cells: Cells, outcome: RunOutcome) -> None:
        """Write an outcome into these cells. Its arrays broadcast over any axes that they lack."""
        arrays = self.arrays()
        for name, values in outcome._asdict().items():
            if values is not None:
                arrays[name][cells] = values


def missing(blocks: Iterable[Block], trials: int) -> list[range]:
    """Return the ranges of trials, among the first `trials`, that no block covers."""
    gaps = []
    first_uncovered = 0
    for span in sorted((block.trials for block in blocks), key=lambda span: span.start):
        gaps.append(range(first_uncovered, min(span.start, trials)))
        first_uncovered = span.stop
    gaps.append(range(first_uncovered, trials))
    return [gap for gap in gaps if gap]


def pieces(spans: Iterable[range], most: int) -> Iterator[range]:
    """Cut ranges of trials into ranges of at most `most` trials."""
    for span in spans:
        for start in range(0, len(span), most):
            yield span[start : start + most]


def joined(blocks: Sequence[Block]) -> Block:
    """Return one block that holds these, whose trials must follow on from one another."""
    trials = range(blocks[0].trials.start, blocks[-1].trials.stop)
    parts = [block.arrays() for block in blocks]
    arrays = {name: np.concatenate([part[name] for part in parts], axis=3) for name in ARRAYS}
    return Block(trials, **arrays, scored=all(block.scored for block in blocks))


def joined_as_they_come(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join ever more of the blocks as they come, so that a long sweep stores few files.

    What waits to be joined is a small share of what came before, so an interruption loses little.
    """
    waiting: list[Block] = []
    for number, block in enumerate(blocks):
        if waiting and waiting[-1].trials.stop != block.trials.start:
            yield joined(waiting)
            waiting = []
        waiting.append(block)
        if len(waiting) > min(number // _BLOCKS_FOR_EACH_WAITING, _MOST_WAITING):
            yield joined(waiting)
            waiting = []
    if waiting:
        yield joined(waiting)


def batches(blocks: Iterable[Block], least_runs: int) -> Iterator[list[Block]]:
    """Group blocks to be scored together. Each group but the last has at least this many runs."""
    batch: list[Block] = []
    runs = 0
    for block in blocks:
        batch.append(block)
        runs += block.status.size
        if runs >= least_runs:
            yield batch
            batch = []
            runs = 0
    if batch:
        yield batch


def thetas_of(batch: Sequence[Block]) -> list[Thetas]:
    """Return the solutions in these blocks, as one matrix for each method or baseline."""
    return [
        np.concatenate([block.theta[name][mask] for block, mask in masks])
        for name, masks in enumerate(_masks_by_name(batch))
    ]


def record_means(batch: Sequence[Block], means: Means) -> None:
    """Store the means of the solutions in `thetas_of(batch)`, and mark the blocks as scored."""
    start = 0
    for name, masks in enumerate(_masks_by_name(batch)):
        for block, mask in masks:
            stop = start + int(mask.sum())
            block.means[name][mask] = means[start:stop]
            start = stop
    for block in batch:
        block.scored = True


def _masks_by_name(batch: Sequence[Block]) -> Iterator[list[tuple[Block, np.ndarray]]]:
    """For each method or baseline, yield every block with a mask of its runs that have a theta."""
    masks_of_blocks = [block.has_theta for block in batch]
    for masks in zip(*masks_of_blocks, strict=True):
        yield list(zip(batch, masks, strict=True))
