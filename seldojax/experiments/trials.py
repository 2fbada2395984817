"""Running the trials in vmapped blocks. A trial's smaller data sets are prefixes of its largest."""

import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from seldojax.algorithm.engine import count_candidate_rows, run
from seldojax.algorithm.spec import Spec
from seldojax.algorithm.status import Status
from seldojax.experiments.plan import Plan
from seldojax.experiments.workers import Workers
from seldojax.numerics.collapse import count_monomials
from seldojax.numerics.least_squares import LeastSquaresFit
from seldojax.numerics.rows import Data, Rows, as_theta, chunk_rows, shaped_rows, take_rows

_MOST_TRIALS_ON_CPU = 64  # a wider block gains nothing, and waits longer for its slowest search


class Outcomes(NamedTuple):
    """One method's trials. In the arrays that `run_trials` returns, axes start (size, trial)."""

    status: Any
    theta: Any  # flat
    upper_bounds: Any
    evaluations: Any


def run_trials(plan: Plan, workers: Workers, block_size: int | None) -> dict[str, Outcomes]:
    width = min(block_size or _block_size(plan, workers), plan.trials)
    largest = plan.sizes[-1]
    ids = jax.ShapeDtypeStruct((width,), np.int32)
    data, starts = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype),
        (shaped_rows(plan.row, largest), plan.flat_theta),
    )

    def by_size(fn: Callable[..., Any], shared: bool, *args: Any) -> dict[int, Future[Any]]:
        """Programs of (m, *args): one for all sizes if m may be traced, and otherwise one each."""

        def compile_for(size: int | None) -> Future[Any]:
            def block(m: Array, *args: Any) -> Any:
                return jax.vmap(partial(fn, size or m))(*args)

            return workers.compile(block, np.int32(0), *args)

        common = compile_for(None) if shared else None
        return {size: common or compile_for(size) for size in plan.sizes}

    def fit_by_size(fit: Any, count: Callable[[Any], Any]) -> dict[int, Future[Any]]:
        shared = isinstance(fit, LeastSquaresFit) or not callable(fit)
        return by_size(lambda m, data: _fit(plan, fit, data, count(m)), shared, data)

    with workers.timing("compile"):
        methods = {
            name: by_size(partial(_trial, plan, spec), spec.separable, ids, data, starts)
            for name, spec in plan.specs.items()
        }
        draw = workers.compile(partial(lax.map, lambda id: plan.draw("data", id, largest)), ids)
        init = fit_by_size(plan.problem.init, count_candidate_rows)
        baselines = {name: fit_by_size(fit, lambda m: m) for name, fit in plan.problem.baselines.items()}
        wait([draw, *(p for each in (init, *methods.values(), *baselines.values()) for p in each.values())])

    def run_block(first: int) -> dict[str, Outcomes]:
        ids = np.arange(first, first + width, dtype=np.int32)
        data = workers.call("draw", draw, ids)
        by_size = []
        for size in plan.sizes:
            m = np.int32(size)
            starts = workers.call("search", init[size], m, data)
            outcomes = {
                name: workers.call("search", programs[size], m, ids, data, starts)
                for name, programs in methods.items()
            }
            for name, programs in baselines.items():
                outcomes[name] = _untested(plan, workers.call("search", programs[size], m, data))
            by_size.append(outcomes)
        return jax.tree.map(lambda *x: np.stack(x), *by_size)

    blocks = list(workers.map(run_block, range(0, plan.trials, width), "trials"))
    merged = jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, : plan.trials], *blocks)
    return {name: merged[name] for name in (*methods, *baselines)}


def _trial(plan: Plan, spec: Spec, m: int | Array, id: Array, data: Data, start: Array) -> Outcomes:
    split = count_candidate_rows(m)
    candidate_rows, safety_rows = (
        _rows(data, low, high, chunked=spec.separable) for low, high in ((0, split), (split, m))
    )
    result = run(
        plan.key("search", id),
        spec,
        candidate_rows,
        safety_rows,
        plan.unravel(start),
        plan.search,
        may_collapse=plan.collapse,
    )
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


def _block_size(plan: Plan, workers: Workers) -> int:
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
    blocks = workers.count * math.ceil(plan.trials / (most * workers.count))
    return math.ceil(plan.trials / blocks)
