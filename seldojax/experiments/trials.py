"""This module runs one block of trials, and decides how many trials a block has.

What JAX can trace goes to the loop in `traced_trials`, and the rest to the one in `host_trials`.
Both read the same draws, so every method and baseline sees the same rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from seldojax.algorithm.methods import Default
from seldojax.data.loops import loop_shapes
from seldojax.data.rows import row_bytes
from seldojax.experiments.blocks import Block
from seldojax.experiments.host_trials import HostJob, HostSearch, PlainBaseline, run_on_host
from seldojax.experiments.method_runs import Draws
from seldojax.experiments.plan import Plan
from seldojax.experiments.predictors import PredictorScorer
from seldojax.experiments.traced_trials import TracedTrials, groups_of_sizes
from seldojax.experiments.workers import Workers
from seldojax.safety.status import Status
from seldojax.search.protocol import Workload, working_numbers_of
from seldojax.tracing.collapse import count_monomials

# On a CPU a wider block's chunks do not fit in the cache, and its trials all wait for the slowest
# search among them.
_MOST_TRIALS_ON_CPU = 16
# On a GPU the limit is there so that an interruption loses little. It is a judgement.
_MOST_TRIALS_ON_GPU = 4096
# A block's width is a multiple of this, which is the number of float32 values in an AVX-512
# register. XLA rounds differently in the trials that are left over from whole registers.
_LANES = 16
# Beyond about this many parameters a quadratic function has too many coefficients to collapse, so
# no memory is set aside for them.
_MOST_COLLAPSED_DIMS = 100
# Each run's ladder is kept until it is tested, and has about this many rungs.
_RUNGS = Default().rungs


class Trials:
    """`Trials` runs any block of a plan. Its programs start to compile as soon as it is made.

    Attributes:
        width: the most trials that one block may have.
    """

    def __init__(self, plan: Plan, workers: Workers) -> None:
        """Choose the blocks' width, and trace the programs for it."""
        self.width = block_width(plan, workers)
        self._plan = plan
        self._workers = workers
        self._traced = TracedTrials(plan, workers, self.width)
        self._predictors = PredictorScorer(plan)

    def run(self, trials: range) -> Block:
        """Run every method and baseline on these trials, of which there are at most `width`."""
        block = empty_block(self._plan, trials)
        draws = self._traced.draw(trials)
        self._traced.run(draws, block)
        for job in self._host_jobs(draws):
            with self._workers.busy("search"):
                run_on_host(self._plan, job, draws, block)
        return block

    def _host_jobs(self, draws: Draws) -> Iterator[HostJob]:
        """Yield a job for everything that the traced loop leaves out."""
        plan = self._plan
        if plan.problem.learn is not None:
            yield plan.problem.learn.job(plan, self._predictors)
        elif not plan.methods_are_traced:
            for point in range(len(plan.points)):
                yield HostSearch(plan, point, draws.key, self._traced.starts(draws, point))
        for name, baseline in plan.baselines.items():
            if not baseline.in_jax:
                yield PlainBaseline(plan, name, self._predictors)


def empty_block(plan: Plan, trials: range) -> Block:
    """Return a block for these trials, in which no run has a solution until one is recorded."""
    shape = len(plan.names), len(plan.points), len(plan.sizes), len(trials)
    dtype = plan.flat_theta.dtype
    return Block(
        trials,
        status=np.full(shape, Status.NON_FINITE, np.int8),
        theta=np.full((*shape, plan.flat_theta.size), np.nan, dtype),
        upper_bounds=np.full((*shape, len(plan.spec.checks)), np.nan, dtype),
        evaluations=np.zeros(shape, np.int32),
        means=np.full((*shape, len(plan.scoring.functions)), np.nan),
    )


def block_width(plan: Plan, workers: Workers) -> int:
    """Return how many trials to run at once, on all the devices together.

    Each device gets as many as the user asked for, or else as fit in its memory. But a short sweep
    gets narrower blocks, so that every core has one.
    """
    settings = plan.settings
    devices = len(workers.devices)
    fitting_in_memory = max(1, workers.bytes_each // _bytes_per_trial(plan))
    most = min(fitting_in_memory, _MOST_TRIALS_ON_CPU if workers.on_cpu else _MOST_TRIALS_ON_GPU)
    # Trials that fit a learner run one at a time, so they have no registers to fill.
    lanes = min(_LANES, most) if plan.problem.learn is None else 1
    wanted = settings.block_size / devices if settings.block_size else most // lanes * lanes
    even_share = settings.trials / (workers.places if workers.on_cpu else devices)
    return devices * lanes * math.ceil(min(wanted, even_share) / lanes)


def _bytes_per_trial(plan: Plan) -> int:
    """Return a rough count of the memory that one trial needs, from its largest arrays."""
    row = row_bytes(plan.population.row)
    bytes_of_programs = []
    for sizes in groups_of_sizes(plan.sizes, together=plan.truth.separable):
        rows = max(plan.sizes[sizes])
        numbers_per_run = plan.objective.working_numbers(plan.flat_theta.size, rows)
        if numbers_per_run is None:
            numbers_per_run = working_numbers_of(plan.search, _workload(plan, sizes))
        runs = len(plan.sizes[sizes])
        runs_at_once = runs if loop_shapes().batched else 1
        numbers = runs_at_once * numbers_per_run + runs * _RUNGS * plan.flat_theta.size
        # A program copies the rows that it reads.
        bytes_of_programs.append(rows * row + numbers * plan.flat_theta.dtype.itemsize)
    return max(plan.sizes) * row + max(bytes_of_programs)


def _workload(plan: Plan, sizes: slice) -> Workload:
    """Return the sizes of the plan's largest search among those at these positions."""
    functions = plan.truth.functions
    dims = plan.flat_theta.size
    rows = max(max(plan.cuts(point)[sizes]) for point in range(len(plan.points)))
    has_quadratic = any(function.degree <= 2 for function in functions)
    collapses = plan.settings.collapse and has_quadratic and dims <= _MOST_COLLAPSED_DIMS
    return Workload(
        dims=dims,
        rows=rows,
        chunk_rows=min(loop_shapes().chunk_in_a_block, rows) if plan.truth.separable else rows,
        width=sum(function.width for function in functions),
        monomials=count_monomials(dims, 2) if collapses else 0,
        measures=len(plan.truth.terms),
    )
