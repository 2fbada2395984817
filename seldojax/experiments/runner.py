"""This module finishes an experiment: it runs the missing trials, and then scores the solutions.

The work is done by a `Runner`, which is this machine or a cluster.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeAlias

from tqdm import tqdm

from seldojax.experiments.blocks import (
    Block,
    Means,
    batches,
    joined_as_they_come,
    missing,
    pieces,
    record_means,
    thetas_of,
)
from seldojax.experiments.evaluation import TruthScorer, runs_at_once
from seldojax.experiments.plan import Plan
from seldojax.experiments.trials import Trials
from seldojax.experiments.workers import Workers

# These are blocks whose solutions are scored in one pass over the truth.
Batch: TypeAlias = Sequence[Block]


class Runner(Protocol):
    """A `Runner` computes blocks and scores them. It stores nothing."""

    @property
    def devices(self) -> list[str]:
        """Return a description of each machine's hardware that has been used."""

    @property
    def machines(self) -> int:
        """Return how many machines can score a batch at the same time."""

    def run(self, spans: Sequence[range]) -> Iterator[Block]:
        """Return blocks that cover these ranges of trials, in any order.

        The preparation starts with this call, before the first block is asked for.
        """

    def score(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Means]]:
        """Yield each batch with the means of `thetas_of(batch)`, in any order."""

    def close(self) -> None:
        """Stop any work that is still going on."""


class Machine:
    """A `Machine` is the `Runner` that uses this machine's cores and devices."""

    machines = 1

    def __init__(self, plan: Plan, workers: Workers) -> None:
        """Take over the workers, which `close` then shuts down."""
        self.devices = [workers.describe()]
        self._plan = plan
        self._workers = workers
        self._scorer: TruthScorer | None = None

    def run(self, spans: Sequence[range]) -> Iterator[Block]:
        with self._workers.timing("compile"):
            trials = Trials(self._plan, self._workers)
            if self._plan.methods_are_traced:
                self._ready_scorer()  # Its programs then compile beside the trials'.
        return joined_as_they_come(self._workers.map(trials.run, pieces(spans, trials.width)))

    def score(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Means]]:
        for batch in batches:
            yield batch, self._ready_scorer().means(thetas_of(batch))

    def close(self) -> None:
        self._workers.close()

    def _ready_scorer(self) -> TruthScorer:
        """Return the scorer, which keeps its programs from one batch to the next."""
        if self._scorer is None:
            self._scorer = TruthScorer(self._plan, self._workers)
        return self._scorer


def run_missing_trials(
    plan: Plan,
    runner: Runner,
    blocks: list[Block],
    *,
    save: Callable[[Block], None],
    meanwhile: Callable[[], object],
    progress: bool,
) -> None:
    """Add blocks to the list until it has every trial, and sort it.

    Args:
        plan: the sweep's plan.
        runner: runs the trials.
        blocks: the blocks that are finished already.
        save: is called with each new block as it arrives.
        meanwhile: is called once, after the runner has started and before it is waited for.
        progress: whether to show a progress bar.
    """
    wanted = plan.settings.trials
    spans = missing(blocks, wanted)
    arriving = runner.run(spans) if spans else iter(())
    meanwhile()
    done = wanted - sum(map(len, spans))
    with tqdm(desc="trials", total=wanted, initial=done, leave=False, disable=not progress) as bar:
        for block in arriving:
            save(block)
            blocks.append(block)
            bar.update(len(block.trials))
    blocks.sort(key=lambda block: block.trials.start)


def score_blocks(
    plan: Plan,
    runner: Runner,
    blocks: Sequence[Block],
    *,
    save: Callable[[Block], None],
    progress: bool,
) -> None:
    """Score each block that the sweep needs and that has no scores yet, and `save` it again."""
    wanted = plan.settings.trials
    unscored = [block for block in blocks if not block.scored and block.trials.start < wanted]
    if not unscored:
        return
    runs = sum(block.status.size for block in unscored)
    passes = max(runs // runs_at_once(plan), runner.machines)
    with tqdm(desc="scoring", total=runs, leave=False, disable=not progress) as bar:
        for batch, means in runner.score(batches(unscored, math.ceil(runs / passes))):
            record_means(batch, means)
            for block in batch:
                save(block)
                bar.update(block.status.size)
