"""An experiment's settings, checked before any work is done."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from seldojax.algorithm.engine import LEAST_ROWS, count_candidate_rows
from seldojax.algorithm.inputs import check_search, needs_table, read_constraints
from seldojax.algorithm.spec import METHODS, Spec, check_method, make_spec
from seldojax.errors import InputError, whole_number
from seldojax.numerics.graph import trace
from seldojax.numerics.rows import Data, Theta, as_data, as_theta, count_rows, shaped_rows
from seldojax.problems.problem import Problem
from seldojax.search.cma import CMAES, check_dimensions

MOST_ROWS = 10**8
MOST_RUNS = 10**8  # trials times sizes
MOST_TEST_SAMPLES = 10**12
_EXAMPLE_ROWS = 4096  # enough to show the groups that text constraints may name
_NAME = re.compile(r"[^\W_].{0,59}")  # a spreadsheet would run a name that starts with = + - or @


class Stream(IntEnum):
    """The separate uses of randomness."""

    DATA = 0
    SEARCH = 1
    TEST = 2


@dataclass(frozen=True)
class Plan:
    problem: Problem
    sizes: tuple[int, ...]
    trials: int
    test_samples: int
    seed: int
    search: CMAES
    collapse: bool
    specs: Mapping[str, Spec]  # by method
    constraints: tuple[str, ...]
    row: Data  # the shapes of one row
    flat_theta: Array  # zeros
    unravel: Callable[[Array], Theta]

    @property
    def spec(self) -> Spec:
        """Any method's: they differ in nothing else."""
        return next(iter(self.specs.values()))

    @property
    def row_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.row))

    def key(self, stream: Stream, index: Any) -> PRNGKeyArray:
        """A key that depends on nothing but the seed, its use, and a trial or chunk number."""
        root = jax.random.fold_in(jax.random.key(self.seed), int(stream))
        return jax.random.fold_in(root, index)

    def draw(self, stream: Stream, index: Any, rows: int) -> Data:
        return _draw(self.problem, self.key(stream, index), rows)

    def identity(self) -> dict[str, Any]:
        """Everything but the number of trials that decides the results, as JSON."""
        problem, data = self.problem, shaped_rows(self.row, self.sizes[0])

        def digest_of(fit: Any) -> str:
            return trace(
                lambda rows: fit(rows) if callable(fit) else as_theta(fit, "init"), data
            ).digest

        return {
            "sizes": list(self.sizes),
            "test_samples": self.test_samples,
            "seed": self.seed,
            "methods": sorted(self.specs),
            "constraints": list(self.constraints),
            "deltas": [float(check.delta) for check in self.spec.checks],
            "search": repr(self.search),
            "collapse": self.collapse,
            "sampler": trace(lambda: _draw(problem, jax.random.key(0), self.sizes[0])).digest,
            "functions": [[f.fn.digest, f.core] for f in self.spec.functions],
            "bounds": [[repr(term.support), repr(term.bound)] for term in self.spec.terms],
            "init": digest_of(problem.init),
            "baselines": {name: digest_of(fit) for name, fit in problem.baselines.items()},
        }


def make_plan(
    problem: Problem,
    sizes: Iterable[int],
    *,
    trials: int,
    test_samples: int,
    seed: int,
    methods: Iterable[str],
    search: CMAES | None,
    collapse: bool,
) -> Plan:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a seldojax.Problem, not {type(problem).__name__}")
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    sizes = sorted({whole_number("Each size", size, LEAST_ROWS, MOST_ROWS) for size in listed})
    methods = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    if not sizes or not methods:
        raise InputError("A sweep needs at least one size and one method")
    for method in methods:
        check_method(method)
    trials = whole_number("trials", trials, 1, MOST_RUNS // len(sizes))
    test_samples = whole_number("test_samples", test_samples, 1, MOST_TEST_SAMPLES)
    seed = whole_number("seed", seed, 0, 2**32 - 1)

    example = _example(problem, sizes[0])
    table = (
        _draw(problem, jax.random.key(0), _EXAMPLE_ROWS) if needs_table(problem.g_hats) else None
    )
    constraints = read_constraints(problem.g_hats, table, complete=False, **problem.language)
    theta = _theta_of(problem.init, "init", shaped_rows(example, count_candidate_rows(sizes[0])))
    for name, fit in problem.baselines.items():
        _check_baseline(name, fit, theta, example)
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), theta))
    check_dimensions(flat.size)

    ends = (sizes[0], sizes[-1])
    counts = [n for m in ends for n in (count_candidate_rows(m), m - count_candidate_rows(m))]
    spec = make_spec(
        problem.f_hat,
        constraints,
        problem.deltas,
        methods[0],
        theta=theta,
        data=example,
        counts=counts,
    )
    return Plan(
        problem=problem,
        sizes=tuple(sizes),
        trials=trials,
        test_samples=test_samples,
        seed=seed,
        search=check_search(search),
        collapse=bool(collapse),
        specs={method: replace(spec, method=method) for method in methods},
        constraints=tuple(constraint.text for constraint in constraints),
        row=shaped_rows(example, 1),
        flat_theta=flat,
        unravel=unravel,
    )


def _draw(problem: Problem, key: PRNGKeyArray, rows: int) -> Data:
    data = as_data(problem.sample(key, rows), "The sampler's data")
    if count_rows(data) != rows:
        raise InputError(f"The sampler was asked for {rows:,} rows but gave {count_rows(data):,}")
    return data


def _example(problem: Problem, rows: int) -> Data:
    """The shapes of the sampler's data."""
    advice = "The sampler must draw its rows from the key, with jax.random"
    try:
        graph = trace(lambda key: _draw(problem, key, rows), jax.random.key(0))
    except jax.errors.JAXTypeError as error:
        raise InputError(f"{advice}, but JAX cannot trace it") from error
    if all(node.op != "argument" for node in graph.nodes):
        raise InputError(f"{advice}. This one would give every trial the same rows.")
    return graph.out_shape


def _theta_of(fit: Any, name: str, data: Data) -> Theta:
    return jax.eval_shape(lambda rows: as_theta(fit(rows) if callable(fit) else fit, name), data)


def _check_baseline(name: Any, fit: Any, theta: Theta, data: Data) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or not name.isprintable():
        raise InputError(
            "A baseline's name must be 1 to 60 characters that start with a letter or digit,"
            f" not {name!r}"
        )
    if name in METHODS:
        raise InputError(f"A baseline cannot be called {name!r}: that is a method's name")
    if not callable(fit):
        raise InputError(f"Baseline {name!r} must be a function from data to a theta")
    ours, theirs = (
        jax.tree.map(lambda leaf: str(leaf.shape), each)
        for each in (theta, _theta_of(fit, name, data))
    )
    if ours != theirs:
        raise InputError(f"Baseline {name!r} gives a theta of shape {theirs}, but init has {ours}")
