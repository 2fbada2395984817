"""This module checks the arguments of `sweep`, before anything is traced or written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from seldojax.algorithm.inputs import listed
from seldojax.algorithm.methods import Method, as_method, name_of
from seldojax.data import split
from seldojax.data.split import LEAST_ROWS, count_candidates
from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.experiments.calibrating import check_kind_of_problem
from seldojax.experiments.grid import SAFETY_FRACTION, Grid, Values, combinations, read_grid
from seldojax.experiments.names import check_name
from seldojax.problems.problem import Problem
from seldojax.search.lagrangian import completed_search
from seldojax.search.protocol import Search

# These limits turn a slip of the keyboard into an error, where it would otherwise exhaust the
# memory. Each is a judgement. `MOST_RUNS` limits the trials times the sizes times the points.
MOST_ROWS = 10**8
MOST_RUNS = 10**8
_MOST_BLOCK_SIZE = 2**20

# A user gives one method, a list of them, or a dict that names them.
GivenMethods: TypeAlias = str | Method | Iterable[str | Method] | Mapping[str, str | Method]


@dataclass(frozen=True)
class SweepSettings:
    """`SweepSettings` holds all that a machine needs to run any block of a sweep.

    A cluster's workers are sent this, and each makes its own plan from it.

    Attributes:
        problem, trials, test_samples, seed, search, collapse, block_size: as in `sweep`.
        sizes: the distinct numbers of rows, in ascending order.
        methods: the methods, by their names in the tables.
        grid: the values that each name in the grid takes.
    """

    problem: Problem
    sizes: tuple[int, ...]
    trials: int
    test_samples: int | None
    seed: int
    methods: dict[str, Method]
    grid: Grid
    search: Search | None
    collapse: bool
    block_size: int | None

    @property
    def requested_search(self) -> Search | None:
        """Return the sweep's search, or else the problem's, or None if neither names one."""
        return completed_search(self.search, self.problem.search)

    def cut_at(self, values: Values, rows: int, usual: float = split.SAFETY_FRACTION) -> int:
        """Return how many of a trial's rows select candidates at a point. The rest test them.

        `usual` is the share that tests, unless the grid or the problem gives one.
        """
        if not self.problem.splits_rows:
            return 0
        given = values.get(SAFETY_FRACTION, self.problem.safety_fraction)
        return count_candidates(rows, usual if given is None else given)


def read_settings(
    problem: Problem,
    sizes: Iterable[int] | int,
    *,
    trials: int,
    methods: GivenMethods,
    test_samples: int | None = None,
    seed: int = 0,
    grid: Mapping[str, Iterable[float]] | None = None,
    search: Search | None = None,
    collapse: bool = True,
    block_size: int | None = None,
) -> SweepSettings:
    """Check the arguments of `sweep` that have these names, and return them in one form."""
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a seldojax.Problem, not {type(problem).__name__}")
    given_sizes = sizes if isinstance(sizes, Iterable) else [sizes]
    distinct_sizes = {
        whole_number("Each size", size, LEAST_ROWS, MOST_ROWS) for size in given_sizes
    }
    named_methods = _name_methods(methods)
    if not distinct_sizes or not named_methods:
        raise InputError("A sweep needs at least one size and one method")
    checked_grid = read_grid(grid, listed(problem.g_hats))
    check_kind_of_problem(problem, search, checked_grid)
    most_trials = MOST_RUNS // len(distinct_sizes) // len(combinations(checked_grid))
    if block_size is not None:
        block_size = whole_number("block_size", block_size, 1, _MOST_BLOCK_SIZE)
    return SweepSettings(
        problem=problem,
        sizes=tuple(sorted(distinct_sizes)),
        trials=whole_number("trials", trials, 1, most_trials),
        test_samples=test_samples,
        seed=whole_number("seed", seed, 0, LARGEST_SEED),
        methods=named_methods,
        grid=checked_grid,
        search=search,
        collapse=bool(collapse),
        block_size=block_size,
    )


def _name_methods(methods: GivenMethods) -> dict[str, Method]:
    """Return the methods by the names that the user gave them, or else by their own."""
    if isinstance(methods, Mapping):
        for name in methods:
            check_name("A method's name", name)
        return {name: as_method(method) for name, method in methods.items()}
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = [methods]
    named: dict[str, Method] = {}
    for method in map(as_method, methods):
        name = name_of(method)
        if name in named and named[name] != method:
            raise InputError(f"Two methods are {name}. Name them: {{name: method}}")
        named[name] = method
    return named
