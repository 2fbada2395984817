"""This module scores solutions on the truth.

Drawing a sampler's truth costs as much as scoring many solutions on it. So each batch of rows is
made once, and every solution is scored on it before the next is made. The batches' sums are added
in float64 on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seldojax.compiling.programs import Program
from seldojax.compiling.tuning import BATCHED, HOT, CompilerOptions
from seldojax.data.rows import Data, take_rows
from seldojax.experiments.blocks import Means, Thetas
from seldojax.experiments.kernels import (
    RowSum,
    Sources,
    ThetaColumns,
    ThetaFrame,
    choose_kernel,
    rows_per_piece,
    sum_coefficients,
)
from seldojax.experiments.plan import Plan
from seldojax.experiments.population import TruthRows
from seldojax.experiments.scoring import plain_mean
from seldojax.experiments.workers import Workers
from seldojax.tracing.collapse import collapse_pays, monomials
from seldojax.tracing.functions import RowFunction, SharedFunctions

# A pass over the truth scores about this many runs. More would share the cost of drawing the rows
# better, and fewer lose less when a sweep is interrupted. So the cheaper a run is to score, the
# more there are. The numbers are judgements, and so is the limit on the parameters of a cheap run.
_RUNS_IN_PLAIN_PYTHON = 2**10
_RUNS_SCORED_DIRECTLY = 2**15
_RUNS_SCORED_BY_COEFFICIENTS = 2**18
_FEW_DIMS = 10
# The thetas in a call are padded to a multiple of this, which fills the vector lanes.
_THETA_MULTIPLE = 64

# A kernel is called with some thetas, or with a frame for the coefficients of a quadratic.
KernelArgument: TypeAlias = ThetaColumns | ThetaFrame
# These are the sums of each call of a kernel, for each of its stacks of sources.
CallSums: TypeAlias = list[list[RowSum]]


class _ScoringProgram(NamedTuple):
    """A `_ScoringProgram` scores solutions on some of the sources.

    Attributes:
        sources: the functions whose means it gives.
        program: a compiled kernel.
        thetas_per_call: how many thetas it takes, or None if it sums a quadratic's coefficients.
    """

    sources: Sources
    program: Program
    thetas_per_call: int | None


class _Calls(NamedTuple):
    """`_Calls` says how a `_ScoringProgram` scores the solutions of one pass over the truth.

    Attributes:
        program: the compiled kernel.
        arguments: the program runs on every batch of the truth with each of these.
        means: turns the sums over all the batches into a mean for each solution and source.
    """

    program: Program
    arguments: Sequence[KernelArgument]
    means: Callable[[CallSums], Float[np.ndarray, "solutions sources"]]


def runs_at_once(plan: Plan) -> int:
    """Return about how many runs to score in one pass over the truth."""
    traced = [function for function in plan.scoring.functions if function is not None]
    if len(traced) < len(plan.scoring.functions):
        return _RUNS_IN_PLAIN_PYTHON
    all_quadratic = all(function.degree <= 2 for function in traced)
    if all_quadratic and plan.settings.collapse and plan.flat_theta.size <= _FEW_DIMS:
        return _RUNS_SCORED_BY_COEFFICIENTS
    return _RUNS_SCORED_DIRECTLY


class TruthScorer:
    """A `TruthScorer` gives solutions the means that `Plan.scoring` lists.

    Functions that differ only in a sign, a factor or a threshold are computed from one source.
    """

    def __init__(self, plan: Plan, workers: Workers) -> None:
        """Plan the batches of the truth, and start to compile the programs that score on them."""
        self._plan = plan
        self._workers = workers
        traced = {
            slot: function
            for slot, function in enumerate(plan.scoring.functions)
            if function is not None
        }
        self._traced_slots = list(traced)
        self._shared = SharedFunctions.of(list(traced.values()))
        separable = all(source.separable for source in self._shared.sources)
        self._batches = plan.population.batches(separable, at_least=workers.places)
        self._arrays = workers.replicate(plan.population.arrays)
        indices = self._batch_indices(first=0)
        self._draw_batches = workers.compile(self._draw, self._arrays, indices, options=HOT)
        batch = jax.eval_shape(self._draw, self._arrays, indices)
        self._programs = self._prepare_programs(batch)

    def means(self, groups: Sequence[Thetas]) -> Means:
        """Return the means of the groups' solutions in turn. A group is one method's solutions."""
        thetas = np.concatenate(groups)
        means = np.full((len(thetas), len(self._plan.scoring.functions)), np.nan)
        if len(thetas) == 0:
            return means
        # A NaN is a result here, which counts as a failure.
        with np.errstate(all="ignore"):
            means[:, self._traced_slots] = self._traced_means(groups, thetas)
        with self._workers.timing("evaluate"):
            self._fill_plain_means(thetas, means)
        return means

    def _traced_means(self, groups: Sequence[Thetas], thetas: Thetas) -> Means:
        """Return the means of the functions that JAX has traced."""
        calls = [
            self._by_coefficients(scoring.program, scoring.sources[0][0].degree, groups)
            if scoring.thetas_per_call is None
            else self._directly(scoring.program, scoring.thetas_per_call, thetas)
            for scoring in self._programs
        ]
        sums = self._sum_over_truth(calls)
        means = np.hstack([each.means(own) for each, own in zip(calls, sums, strict=True)])
        scored_sources = [
            source for scoring in self._programs for alike in scoring.sources for source in alike
        ]
        order = [scored_sources.index(source) for source in self._shared.sources]
        return self._shared.means(means[:, order])

    def _prepare_programs(self, batch: TruthRows) -> list[_ScoringProgram]:
        """Return a program for each stack of sources that collapse, and one for all the others.

        They suit a pass in which every run has a solution, so they can compile before any has.
        """
        plan = self._plan
        all_runs = len(plan.names) * len(plan.points) * len(plan.sizes) * plan.settings.trials
        runs = min(all_runs, runs_at_once(plan))
        theta = plan.flat_theta
        programs = []
        direct_sources = []
        for alike in self._shared.sources.by_form():
            if self._collapses(alike[0], solutions=runs // len(plan.names)):
                frame = ThetaFrame(theta, np.outer(theta, theta))
                program = self._compile(sum_coefficients, [alike], frame, batch, options=BATCHED)
                programs.append(_ScoringProgram([alike], program, None))
            else:
                direct_sources.append(alike)
        if direct_sources:
            each_source = [source for alike in direct_sources for source in alike]
            kernel, most_thetas = choose_kernel(each_source, batch, runs, self._workers)
            count = min(most_thetas, _THETA_MULTIPLE * math.ceil(runs / _THETA_MULTIPLE))
            columns = jax.ShapeDtypeStruct((theta.size, count), theta.dtype)
            program = self._compile(kernel, direct_sources, columns, batch, options=HOT)
            programs.append(_ScoringProgram(direct_sources, program, count))
        return programs

    def _sum_over_truth(self, programs: Sequence[_Calls]) -> list[CallSums]:
        """Run the programs on every batch of the truth, and return each one's sums."""
        workers = self._workers

        def sum_batches(first: int) -> list[CallSums]:
            """Draw and sum one batch on each device, starting with the batch numbered `first`."""
            batch = workers.call(
                "draw", self._draw_batches, self._arrays, self._batch_indices(first)
            )
            by_device = [
                [
                    workers.call("evaluate", scoring.program, argument, batch)
                    for argument in scoring.arguments
                ]
                for scoring in programs
            ]
            # The last devices may have run past the end of the truth.
            real_batches = self._batches.parts - first
            return jax.tree.map(
                lambda leaf: np.asarray(leaf, np.float64)[:real_batches].sum(axis=0), by_device
            )

        all_sums = workers.map(sum_batches, range(0, self._batches.parts, len(workers.devices)))
        totals = next(all_sums)
        for sums in all_sums:
            totals = jax.tree.map(np.add, totals, sums)
        return totals

    def _fill_plain_means(self, thetas: Thetas, means: Means) -> None:
        """Write the plain Python metrics into `means`, averaged over the chunks of the truth."""
        plan = self._plan
        metrics = {
            name: metric for name, metric in plan.scoring.metrics.items() if not metric.in_jax
        }
        if not metrics:
            return
        solutions = jax.device_get(jax.vmap(plan.unravel)(jax.device_put(thetas)))

        def means_of_solution(index: int, data: Data) -> list[float]:
            theta = take_rows(solutions, index)
            return [plain_mean(name, metric, theta, data) for name, metric in metrics.items()]

        by_chunk = [
            [means_of_solution(index, data) for index in range(len(thetas))]
            for data in plan.population.truth_in_numpy()
        ]
        slots = [slot for metric in metrics.values() for slot in metric.slots]
        means[:, slots] = np.mean(by_chunk, axis=0)

    def _batch_indices(self, first: int) -> Int[np.ndarray, " devices"]:
        """Return the numbers of consecutive batches, one for each device."""
        return np.arange(first, first + len(self._workers.devices), dtype=np.int32)

    def _draw(self, arrays: Data | None, indices: Int[Array, " 1"]) -> TruthRows:
        """Make one device's batch of the truth. Its share of the indices is a single number."""
        return self._plan.population.batch(arrays, indices[0], self._batches.rows)

    def _collapses(self, source: RowFunction, solutions: int) -> bool:
        """Return whether to score a source by its coefficients, with this many thetas a group."""
        return self._plan.settings.collapse and collapse_pays(
            source,
            self._plan.flat_theta.size,
            rows=self._plan.population.truth_rows,
            chunk=rows_per_piece(self._batches.rows, source.separable),
            points=solutions,
            variance=False,
        )

    def _by_coefficients(self, program: Program, degree: float, groups: Sequence[Thetas]) -> _Calls:
        """Prepare to score some sources as polynomials in theta, of a degree of at most two.

        Each group gets its own frame, so that one method's wild thetas cost another no digits.
        """
        frames = []
        coordinates = []
        for thetas in groups:
            if len(thetas):
                frame, points = _in_own_frame(thetas)
                frames.append(self._workers.replicate(frame))
                coordinates.append(points)

        def means(sums: CallSums) -> np.ndarray:
            by_group = [
                monomials(points, degree) @ of_sources.total.T / of_sources.rows
                for points, (of_sources,) in zip(coordinates, sums, strict=True)
            ]
            return np.concatenate(by_group)

        return _Calls(program, frames, means)

    def _directly(self, program: Program, thetas_per_call: int, thetas: Thetas) -> _Calls:
        """Prepare to evaluate the sources at every theta. Repeats pad the last call."""
        calls = math.ceil(len(thetas) / thetas_per_call)
        padded = np.resize(thetas, (calls, thetas_per_call, thetas.shape[1]))
        arguments = [self._workers.replicate(of_call.T) for of_call in padded]

        def means(sums: CallSums) -> np.ndarray:
            by_call = [
                np.vstack([of_sources.mean() for of_sources in of_call]).T for of_call in sums
            ]
            return np.concatenate(by_call)[: len(thetas)]

        return _Calls(program, arguments, means)

    def _compile(
        self,
        kernel: Callable[..., list[RowSum]],
        sources: Sources,
        example: ThetaFrame | jax.ShapeDtypeStruct,
        batch: TruthRows,
        *,
        options: CompilerOptions,
    ) -> Program:
        """Return a program in which each device runs the kernel on a batch of its own."""
        devices = len(self._workers.devices)

        def sums_of_device(argument: KernelArgument, own_batch: TruthRows) -> list[RowSum]:
            sums = kernel(sources, self._plan.unravel, own_batch, argument)
            return jax.tree.map(lambda leaf: leaf[None], sums)

        def on_all_devices(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((devices * leaf.shape[0], *leaf.shape[1:]), leaf.dtype)

        batches = jax.tree.map(on_all_devices, batch)
        return self._workers.compile(sums_of_device, example, batches, options=options)


def _in_own_frame(thetas: Thetas) -> tuple[ThetaFrame, Thetas]:
    """Return a frame that suits these thetas, and their coordinates in it.

    The centre is their median, and the axes are the principal axes of their scaled offsets from
    it. Along such axes the terms of a quadratic do not cancel, however the features are scaled, so
    the coefficients can be summed in float32.
    """
    centre = np.median(thetas, axis=0).astype(thetas.dtype)
    offsets = thetas.astype(np.float64) - centre
    scale = np.abs(offsets).mean(axis=0)
    scale[scale == 0] = 1
    scaled = offsets / scale
    _, directions = np.linalg.eigh(scaled.T @ scaled)
    axes = (directions.T * scale).astype(thetas.dtype)
    # The axes have been rounded, so they are solved for and not merely transposed.
    coordinates = np.linalg.solve((axes / scale).T, scaled.T).T
    return ThetaFrame(centre, axes), coordinates
