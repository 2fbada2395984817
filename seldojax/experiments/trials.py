"""Running the trials in vmapped blocks. A trial's smaller data sets are prefixes of its largest."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from seldojax.algorithm.engine import conclude, count_candidate_rows
from seldojax.algorithm.selection import Selection, nothing_selected, select
from seldojax.algorithm.spec import Spec
from seldojax.algorithm.status import Status
from seldojax.experiments.plan import Plan, Stream
from seldojax.experiments.workers import Workers
from seldojax.numerics.collapse import count_monomials
from seldojax.numerics.least_squares import LeastSquaresFit
from seldojax.numerics.rows import Data, Rows, as_theta, chunk_rows, shaped_rows, take_rows

_MOST_TRIALS_ON_CPU = 64  # a wider block gains nothing, and waits longer for its slowest search
# XLA rounds the trials that are left over from whole vector registers differently.
_LANES = 16

Programs = dict[int, Future[Any]]  # by data size


class Outcomes(NamedTuple):
    """One method's trials. In the arrays that `Trials.run` returns, axes start (size, trial)."""

    status: Any
    theta: Any  # flat
    upper_bounds: Any
    evaluations: Any


class Trials:
    """The trials' programs. They compile in the background from when this is made."""

    def __init__(self, plan: Plan, workers: Workers, block_size: int | None) -> None:
        self.plan, self.workers = plan, workers
        self.width = _block_size(plan, workers, block_size)
        ids, data, starts = self._blocks_of(
            (np.int32(0), shaped_rows(plan.row, plan.sizes[-1]), plan.flat_theta)
        )
        # Small programs come first, so that one core compiles while the other traces the search.
        self.draw = workers.compile(partial(lax.map, partial(_draw, plan)), ids, hot=True)
        self.init = self._fit_by_size(plan.problem.init, count_candidate_rows, data)
        self.baselines = {
            name: self._fit_by_size(fit, lambda m: m, data)
            for name, fit in plan.problem.baselines.items()
        }
        keys = self._blocks_of(jax.eval_shape(lambda: jax.random.key(0)))
        self.test, self.select = {}, {}
        for name, spec in plan.specs.items():
            blank = jax.eval_shape(partial(_nothing_selected, plan, spec))
            self.test[name] = self._by_size(
                partial(_test, spec), spec.separable, data, self._blocks_of(blank)
            )
        for name, spec in plan.specs.items():
            self.select[name] = self._by_size(
                partial(_select, plan, spec), spec.separable, keys, data, starts
            )

    def run(self) -> dict[str, Outcomes]:
        """Each method's and baseline's outcomes."""
        firsts = range(0, self.plan.trials, self.width)
        blocks = list(self.workers.map(self._run_block, firsts, "trials"))
        merged = jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, : self.plan.trials], *blocks)
        return {name: merged[name] for name in (*self.select, *self.baselines)}

    def _run_block(self, first: int) -> dict[str, Outcomes]:
        ids = np.arange(first, first + self.width, dtype=np.int32)
        keys, data = self.workers.call("draw", self.draw, ids)

        def call(programs: Programs, size: int, *args: Any) -> Any:
            return self.workers.call("search", programs[size], np.int32(size), *args)

        by_size = []
        for size in self.plan.sizes:
            starts, outcomes = call(self.init, size, data), {}
            for name, programs in self.select.items():
                selection = call(programs, size, keys, data, starts)
                outcomes[name] = call(self.test[name], size, data, selection)
            for name, programs in self.baselines.items():
                outcomes[name] = _untested(self.plan, call(programs, size, data))
            by_size.append(outcomes)
        return jax.tree.map(lambda *x: np.stack(x), *by_size)

    def _blocks_of(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self.width, *x.shape), x.dtype), tree)

    def _by_size(self, fn: Callable[..., Any], shared: bool, *args: Any) -> Programs:
        """Programs of (m, *args): one for all sizes if m may be traced, and otherwise one each."""

        def compile_for(size: int | None) -> Future[Any]:
            def block(m: Array, *args: Any) -> Any:
                return jax.vmap(partial(fn, size or m))(*args)

            return self.workers.compile(block, np.int32(0), *args)

        common = compile_for(None) if shared else None
        return {size: common or compile_for(size) for size in self.plan.sizes}

    def _fit_by_size(self, fit: Any, count: Callable[[Any], Any], data: Data) -> Programs:
        shared = isinstance(fit, LeastSquaresFit) or not callable(fit)
        return self._by_size(lambda m, data: _fit(self.plan, fit, data, count(m)), shared, data)


def _draw(plan: Plan, trial: Array) -> tuple[PRNGKeyArray, Data]:
    return plan.key(Stream.SEARCH, trial), plan.draw(Stream.DATA, trial, plan.sizes[-1])


def _nothing_selected(plan: Plan, spec: Spec) -> Selection:
    blank = nothing_selected(spec, plan.flat_theta)
    return blank._replace(candidates=jax.vmap(plan.unravel)(blank.candidates))


def _select(plan: Plan, spec: Spec, m: Any, key: Array, data: Data, start: Array) -> Selection:
    split = count_candidate_rows(m)
    rows = _rows(data, 0, split, chunked=spec.separable)
    theta = plan.unravel(start)
    return select(key, spec, rows, m - split, theta, plan.search, may_collapse=plan.collapse)


def _test(spec: Spec, m: Any, data: Data, selection: Selection) -> Outcomes:
    rows = _rows(data, count_candidate_rows(m), m, chunked=spec.separable)
    result = conclude(spec, selection, rows, m)
    theta = ravel_pytree(result.solution_or(jnp.nan))[0]
    return Outcomes(result.status, theta, result.upper_bounds, result.evaluations)


def _rows(data: Data, start: Any, stop: Any, *, chunked: bool) -> Rows:
    if chunked:
        return Rows(data, start, stop, Rows.whole(data, chunked=True).chunk)
    return Rows.whole(take_rows(data, slice(start, stop)))


def _fit(plan: Plan, fit: Any, data: Data, count: Any) -> Array:
    if isinstance(fit, LeastSquaresFit):
        theta = fit.on_rows(_rows(data, 0, count, chunked=True))
    else:
        theta = fit(take_rows(data, slice(count))) if callable(fit) else fit
    return ravel_pytree(as_theta(theta, "theta"))[0].astype(plan.flat_theta.dtype)


def _untested(plan: Plan, thetas: Array) -> Outcomes:
    """A baseline always answers, unless its answer is not a number."""
    finite = np.isfinite(np.asarray(thetas)).all(axis=1)
    return Outcomes(
        np.where(finite, Status.FOUND, Status.NON_FINITE),
        thetas,
        np.full((len(finite), len(plan.constraints)), np.nan),
        np.zeros(len(finite), np.int32),
    )


def _block_size(plan: Plan, workers: Workers, wanted: int | None) -> int:
    """As many trials as fit one worker's memory, by a rough count of their largest arrays."""
    spec, dims = plan.spec, plan.flat_theta.size
    rows = min(chunk_rows(), plan.sizes[-1]) if spec.separable else plan.sizes[-1]
    quadratic = plan.collapse and any(function.degree <= 2 for function in spec.functions)
    terms = count_monomials(dims, 2) if quadratic and dims <= 100 else 0
    points = max(plan.search.population_for(dims), 2 * dims, terms)
    numbers = 2 * points * rows * sum(function.width for function in spec.functions) + 3 * terms**2
    per_trial = 2 * plan.sizes[-1] * plan.row_bytes + numbers * plan.flat_theta.dtype.itemsize
    most = max(1, workers.bytes_each // per_trial)
    if workers.on_cpu:
        most = min(most, _MOST_TRIALS_ON_CPU)
    lanes = min(_LANES, most)
    share = math.ceil(plan.trials / workers.count)
    return lanes * math.ceil(min(wanted or most // lanes * lanes, share) / lanes)
