"""Scoring solutions on fresh samples. Each chunk is drawn once and shared by every solution."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from seldojax.experiments import kernels
from seldojax.experiments.plan import Plan, Stream
from seldojax.experiments.workers import Workers
from seldojax.numerics.collapse import collapse_pays, monomials
from seldojax.numerics.functions import RowFunction, SharedFunctions
from seldojax.numerics.rows import Data, shaped_rows

Thetas = Float[np.ndarray, "solutions dims"]

_CPU_CHUNK_ROWS, _GPU_CHUNK_ROWS = 2**16, 2**20


class _Scorer(NamedTuple):
    """Scores some sources. `finish` turns the totals of `program` into (solutions, sources)."""

    sources: Sequence[RowFunction]
    program: Future[Callable[..., Any]]
    calls: Sequence[Any]  # the program runs on each chunk with each of these
    finish: Callable[[list[Any]], np.ndarray]


def evaluate(
    plan: Plan, workers: Workers, groups: Sequence[Thetas]
) -> tuple[Float[np.ndarray, " solutions"], Float[np.ndarray, "solutions constraints"]]:
    """The loss and each constraint's g, for the groups' solutions in turn."""
    spec, thetas = plan.spec, np.concatenate(groups)
    if not len(thetas):
        return np.empty(0), np.empty((0, len(spec.checks)))
    assert spec.objective is not None
    shared = SharedFunctions.of([spec.objective, *(term.values for term in spec.terms)])
    chunks, rows = _chunking(plan, workers, shared.sources)
    data = shaped_rows(plan.row, rows)
    with workers.timing("compile"):
        collapsed = [s for s in shared.sources if _collapses(plan, s, len(thetas), len(groups))]
        general = [source for source in shared.sources if source not in collapsed]
        draw = workers.compile(
            lambda index: plan.draw(Stream.TEST, index, rows), np.int32(0), hot=True
        )
        scorers = [_by_moments(plan, workers, source, groups, data) for source in collapsed]
        scorers += [_directly(plan, workers, general, thetas, data)] if general else []

    def score_chunk(index: int) -> Any:
        chunk = workers.call("draw", draw, np.int32(index))
        sums = [
            [workers.call("evaluate", s.program, chunk, call) for call in s.calls] for s in scorers
        ]
        return jax.tree.map(lambda x: np.asarray(x, np.float64), sums)

    totals = None
    with np.errstate(all="ignore"):  # a NaN is a result here: it counts as a failure
        for sums in workers.map(score_chunk, range(chunks), "test samples"):
            totals = sums if totals is None else jax.tree.map(np.add, totals, sums)
        assert totals is not None
        scored = np.hstack([s.finish(total) for s, total in zip(scorers, totals, strict=True)])
        order = [source for scorer in scorers for source in scorer.sources]
        means = shared.means(scored[:, [order.index(source) for source in shared.sources]])
    with workers.timing("evaluate"), jax.enable_x64(True):
        values = jax.jit(jax.vmap(partial(_constraint_values, plan)))(means[:, 1:])
    return -means[:, 0], np.stack(values, axis=1)


def _constraint_values(plan: Plan, means: Array) -> list[Array]:
    return [check.formula.value(means[np.array(check.slots)]) for check in plan.spec.checks]


def _chunking(plan: Plan, workers: Workers, sources: Sequence[RowFunction]) -> tuple[int, int]:
    """The number of chunks and the rows in each. Together they hold at least the test samples."""
    per_row = plan.row_bytes + 8 * max(1 if s.separable else s.width for s in sources)
    most = min(_CPU_CHUNK_ROWS if workers.on_cpu else _GPU_CHUNK_ROWS, 2**25 // per_row + 1)
    chunks = math.ceil(plan.test_samples / most)
    return chunks, kernels.ROW_MULTIPLE * math.ceil(
        plan.test_samples / chunks / kernels.ROW_MULTIPLE
    )


def _collapses(plan: Plan, source: RowFunction, solutions: int, groups: int) -> bool:
    chunk = kernels.ROW_MULTIPLE if source.separable else _CPU_CHUNK_ROWS
    return plan.collapse and collapse_pays(
        source,
        plan.flat_theta.size,
        rows=plan.test_samples,
        chunk=chunk,
        points=solutions // groups,
        variance=False,
    )


def _by_moments(
    plan: Plan, workers: Workers, source: RowFunction, groups: Sequence[Thetas], data: Data
) -> _Scorer:
    """Each group gets a frame of its own: one method's wild thetas must not cost another digits."""
    frames = [_frame(group) for group in groups if len(group)]
    calls = [(centre, axes) for centre, axes, _ in frames]
    program = workers.compile(
        partial(kernels.sum_coefficients, source, plan.unravel), data, calls[0]
    )

    def finish(totals: list[Any]) -> np.ndarray:
        return np.concatenate(
            [
                (monomials(points, source.degree) @ sums / count)[:, None]
                for (_, _, points), (sums, count) in zip(frames, totals, strict=True)
            ]
        )

    return _Scorer([source], program, calls, finish)


def _frame(thetas: Thetas) -> tuple[np.ndarray, np.ndarray, Thetas]:
    """A centre, axes along which the thetas spread, and the thetas in those coordinates.

    Along such axes the terms of the quadratic do not cancel, however the features are scaled.
    """
    centre = np.median(thetas, axis=0).astype(thetas.dtype)
    offsets = thetas.astype(np.float64) - centre
    scale = np.abs(offsets).mean(axis=0)
    scale[scale == 0] = 1
    scaled = offsets / scale
    axes = (np.linalg.eigh(scaled.T @ scaled)[1].T * scale).astype(thetas.dtype)
    return centre, axes, np.linalg.solve((axes / scale).T, scaled.T).T


def _directly(
    plan: Plan, workers: Workers, sources: Sequence[RowFunction], thetas: Thetas, data: Data
) -> _Scorer:
    kernel, most = kernels.choose(sources, data, len(thetas), workers)
    tiles = math.ceil(len(thetas) / most)
    tile = min(most, 64 * math.ceil(len(thetas) / tiles / 64))
    padded = np.resize(thetas, (tiles, tile, thetas.shape[1]))
    calls = [jax.device_put(each.T) for each in padded]
    program = workers.compile(partial(kernel, sources, plan.unravel), data, calls[0], hot=True)

    def finish(totals: list[Any]) -> np.ndarray:
        means = [np.array([sums / count for sums, count in each]).T for each in totals]
        return np.concatenate(means)[: len(thetas)]

    return _Scorer(sources, program, calls, finish)
