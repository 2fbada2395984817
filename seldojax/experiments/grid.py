"""This module has a sweep's grid, which varies delta, thresholds and the safety fraction.

A threshold is varied through a *placeholder*, which is a name in braces in a constraint's text,
as in "PR <= {most}". All these values are arguments of the compiled programs, so the points of a
grid share them.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import TypeAlias

import numpy as np

from seldojax.algorithm.inputs import GivenConstraint
from seldojax.constraints.constraint import Constraint
from seldojax.errors import InputError, suggestion
from seldojax.experiments.names import check_column_name
from seldojax.safety.checks import Checks
from seldojax.safety.spec import Spec

DELTA = "delta"
SAFETY_FRACTION = "safety_fraction"
# Every point gets its own spec and its own row of plots. The limit is a judgement.
MOST_POINTS = 1000
# A placeholder's value stays well within the range of float32.
_LARGEST_VALUE = 1e30
# Where only a text's columns and measures matter, any number can fill its placeholders.
_ANY_VALUE = 0.5
_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
_QUOTED = re.compile(r"""("[^"]*"|'[^']*'|`[^`]*`)""")

# A grid lists the values that each name takes, and a point has one value for each name.
Grid: TypeAlias = dict[str, tuple[float, ...]]
Values: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Point:
    """A `Point` is one combination of the grid's values, with the problem that it gives.

    Attributes:
        values: the value of each name in the grid.
        constraints: the constraints' texts, with their placeholders filled.
        specs: the problem as each method runs it, by the method's name.
    """

    values: Values
    constraints: tuple[str, ...]
    specs: dict[str, Spec]

    @property
    def spec(self) -> Spec:
        """Return the first method's spec. All the methods have the same formulas and deltas."""
        return next(iter(self.specs.values()))

    @property
    def checks(self) -> Checks:
        """Return the constraints as they are tested."""
        return self.spec.checks

    @property
    def deltas(self) -> list[float]:
        """Return each constraint's delta."""
        return [float(check.delta) for check in self.checks]


def read_grid(grid: object, g_hats: Sequence[GivenConstraint]) -> Grid:
    """Return a user's grid, after checking its numbers, and its names against the placeholders."""
    if grid is None:
        grid = {}
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must map names to lists of numbers, not be {grid!r}")
    placeholders = [name for g_hat in g_hats for name in placeholders_in(g_hat)]
    known = [DELTA, SAFETY_FRACTION, *placeholders]
    for name in grid:
        if name not in known:
            raise InputError(
                f"The grid has {name!r}, which is not delta, safety_fraction or a {{placeholder}}"
                f" in a text constraint. {suggestion(name, known)}"
            )
        check_column_name("A name in the grid", name)
    for name in placeholders:
        if name not in grid:
            raise InputError(
                f"A constraint has the placeholder {{{name}}}, but the grid has no {name}"
            )
    checked = {name: _read_numbers(name, given) for name, given in grid.items()}
    count = math.prod(map(len, checked.values()))
    if count > MOST_POINTS:
        raise InputError(f"A grid may have at most {MOST_POINTS:,} points, not {count:,}")
    return checked


def _read_numbers(name: str, given: object) -> tuple[float, ...]:
    """Return the distinct values of one name, given as a number, a list or an array."""
    if hasattr(given, "__array__"):
        given = np.asarray(given).tolist()
    numbers = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not numbers:
        raise InputError(f"The grid has no value for {name}")
    is_share = name in (DELTA, SAFETY_FRACTION)
    low = 0 if is_share else -_LARGEST_VALUE
    high = 1 if is_share else _LARGEST_VALUE
    values = []
    for number in numbers:
        if (
            isinstance(number, bool)
            or not isinstance(number, Real)
            or not _between(low, number, high)
        ):
            raise InputError(
                f"Each {name} in the grid must be a number between {low} and {high}, not {number!r}"
            )
        values.append(float(number))
    return tuple(dict.fromkeys(values))


def _between(low: float, number: Real, high: float) -> bool:
    """Return whether a number is strictly between two others, which NaN never is."""
    return number < high and not number <= low


def combinations(grid: Grid) -> list[Values]:
    """Return the values of every point. An empty grid has one point, with no values."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def placeholders_in(g_hat: GivenConstraint) -> list[str]:
    """Return the names of the placeholders in a constraint. Only text can have any."""
    if not isinstance(g_hat, str):
        return []
    return [name for part in _split_at_quotes(g_hat)[::2] for name in _PLACEHOLDER.findall(part)]


def fill_placeholders(g_hat: GivenConstraint, values: Values) -> GivenConstraint:
    """Return the constraint with each placeholder replaced by its value."""
    if not isinstance(g_hat, str):
        return g_hat

    def value_as_text(placeholder: re.Match[str]) -> str:
        value = values[placeholder.group(1)]
        return f"({value!r})" if value < 0 else repr(value)

    parts = _split_at_quotes(g_hat)
    parts[::2] = [_PLACEHOLDER.sub(value_as_text, part) for part in parts[::2]]
    return "".join(parts)


def fill_placeholders_anyhow(g_hats: Iterable[GivenConstraint]) -> list[GivenConstraint]:
    """Return the constraints with any number in each placeholder, so that they can be read."""
    return [
        fill_placeholders(g_hat, dict.fromkeys(placeholders_in(g_hat), _ANY_VALUE))
        for g_hat in g_hats
    ]


def _split_at_quotes(text: str) -> list[str]:
    """Split text into parts that are in turn unquoted and quoted. Quoted braces are only text."""
    return _QUOTED.split(text)


def measure_names(constraints: Sequence[Constraint]) -> tuple[str, ...]:
    """Return the names of the constraints' measures, which a placeholder must not change."""
    return tuple(measure.name for constraint in constraints for measure in constraint.measures)


def make_points(
    grid: Grid, specs: dict[str, Spec], constraints_at: Callable[[Values], Sequence[Constraint]]
) -> tuple[Point, ...]:
    """Return every point of the grid.

    Args:
        grid: the checked grid.
        specs: each method's spec at the first point. The other points reuse its traced functions.
        constraints_at: gives the constraints with their placeholders filled by a point's values.
    """
    all_values = combinations(grid)
    first_measures = measure_names(constraints_at(all_values[0]))
    points = []
    for values in all_values:
        constraints = constraints_at(values)
        if measure_names(constraints) != first_measures:
            raise InputError(
                "A placeholder in a constraint must be a threshold or a factor. It cannot change a"
                " measure or a condition: run a sweep for each of those."
            )
        specs_here = {}
        for name, spec in specs.items():
            deltas = values.get(DELTA, [check.delta for check in spec.checks])
            specs_here[name] = spec.with_limits(constraints, deltas)
        texts = tuple(constraint.text for constraint in constraints)
        points.append(Point(values, texts, specs_here))
    return tuple(points)
