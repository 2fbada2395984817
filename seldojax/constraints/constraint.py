"""Constraints: text, a named definition or a gHat, resolved into measures and a formula."""

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from seldojax.constraints import definitions
from seldojax.constraints.catalogue import Catalogue, Group
from seldojax.constraints.comparison import Comparison
from seldojax.constraints.conditions import Condition
from seldojax.constraints.context import Context, context
from seldojax.constraints.definitions import DEFINITIONS, Definition
from seldojax.constraints.expression import Expression, mean
from seldojax.constraints.formula import Formula
from seldojax.constraints.measure import UNNAMED, Measure, measure
from seldojax.constraints.parser import Parser
from seldojax.constraints.reading import Reading
from seldojax.constraints.source import Source, one_line
from seldojax.constraints.symmetry import catalogue_for
from seldojax.data.rows import RowFn
from seldojax.errors import InputError

__all__ = ["Constraint", "Context", "context", "resolve"]


class Limit(NamedTuple):
    """The number that a constraint compares something with. For g itself it is 0."""

    number: float = 0.0
    at_most: bool = True

    @classmethod
    def of(cls, root: Expression) -> "Limit":
        for at, operand in enumerate(root.operands if root.op == "sub" else ()):
            if operand.op == "number":
                return cls(operand.number, at_most=at == 1)
        return cls()

    def side(self, g: Any) -> Any:
        """The thing that is compared, for this value of g."""
        return self.number + g if self.at_most else self.number - g

    def read(self, of_g: Reading) -> Reading:
        """Turn a reading of g itself into one of the thing that is compared."""
        value = None if of_g.value is None else self.side(of_g.value)
        bound = None if of_g.upper_bound is None else self.side(of_g.upper_bound)
        if self.at_most:
            return Reading(value, None, self.number, upper_bound=bound)
        return Reading(value, self.number, None, lower_bound=bound)


@dataclass(frozen=True, eq=False)
class Constraint:
    """g is `formula` of the means of `measures`. It holds no rows, so it can be used on any."""

    text: str
    measures: tuple[Measure, ...]
    formula: Formula
    strict: bool = False  # the bound must be below zero, not merely at most zero
    limit: Limit = field(default_factory=Limit)
    groups: tuple[Group, ...] = ()  # those that its named definitions compare
    comparison: Comparison = field(default_factory=lambda: Comparison.of_g(mean(0)))
    source: str | Definition | None = None  # exactly as it was given; `text` is for display

    @property
    def exclusive(self) -> Bool[np.ndarray, "measures measures"]:
        """The pairs of measures whose conditions prove that they share no row."""
        excludes = cache(Condition.excludes)
        groups = [each.conditions for each in self.measures]
        return np.array([[any(starmap(excludes, product(a, b))) for a in groups] for b in groups])


def resolve(
    spec: str | Definition | Measure | RowFn, context: Context, unnamed: str = UNNAMED
) -> Constraint:
    """The constraint that `spec` stands for. A measure or a function is a gHat: mean <= 0."""
    if isinstance(spec, str | Definition):
        return _of_language(spec, context)
    if not (isinstance(spec, Measure) or callable(spec)):
        raise InputError(
            "a constraint must be text, a named definition, a measure or a function of"
            f" (theta, data), not {type(spec).__name__}"
        )
    g_hat = spec if isinstance(spec, Measure) else measure(spec)
    if g_hat.name in DEFINITIONS and g_hat.fn is getattr(definitions, g_hat.name):
        raise InputError(f'call {g_hat.name} first, as in {g_hat.name}("sex", 0.1)')
    g_hat = replace(g_hat, name=unnamed) if g_hat.name == UNNAMED else g_hat
    return Constraint(f"{g_hat.name} <= 0", (g_hat,), Formula.of_one_measure())


def _of_language(spec: str | Definition, context: Context) -> Constraint:
    def read(catalogue: Catalogue) -> tuple[Expression, bool, Comparison]:
        if isinstance(spec, str):
            return Parser(Source(spec), catalogue).constraint()
        g = spec.expression(catalogue)
        return g, False, Comparison.of_g(g)

    text = one_line(spec.strip()) if isinstance(spec, str) else str(spec)
    catalogue = catalogue_for(context, lambda each: read(each)[0], text)
    root, strict, comparison = read(catalogue)
    if not catalogue.measures:
        raise InputError(f"the constraint {text!r} has no measure, so no data can test it")
    return Constraint(
        text=text,
        measures=tuple(catalogue.measures),
        formula=Formula.of(root, [each.support for each in catalogue.measures]),
        strict=strict,
        limit=Limit.of(root),
        groups=tuple(catalogue.groups),
        comparison=comparison,
        source=spec,
    )
