"""Reading what a user passes as data, constraints and search."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from seldojax.algorithm.result import Label
from seldojax.algorithm.rules import is_exact
from seldojax.algorithm.spec import Spec
from seldojax.constraints.constraint import Constraint, context, resolve
from seldojax.constraints.measure import Measure
from seldojax.constraints.table import Table
from seldojax.errors import InputError, suggestion
from seldojax.numerics.rows import Data, as_data
from seldojax.search.cma import CMAES, cma_es

MOST_CONSTRAINTS = 200
_LANGUAGE = tuple(signature(context).parameters)[1:]


def listed(g_hats: Any) -> list[Any]:
    """One constraint may stand alone."""
    given = list(g_hats) if isinstance(g_hats, list | tuple) else [g_hats]
    if not 1 <= len(given) <= MOST_CONSTRAINTS:
        raise InputError(f"Give from 1 to {MOST_CONSTRAINTS} constraints, not {len(given):,}")
    return given


def needs_table(g_hats: Any) -> bool:
    """Whether a constraint may name columns."""
    return not all(callable(each) or isinstance(each, Measure) for each in listed(g_hats))


def read_constraints(g_hats: Any, data: Any, **language: Any) -> list[Constraint]:
    """`language` holds the arguments of `context`."""
    for name in language.keys() - _LANGUAGE:
        raise InputError(f"There is no argument {name!r}. {suggestion(name, _LANGUAGE)}")
    named = isinstance(data, Mapping | Table) or hasattr(data, "columns")
    names = context(data if named else None, **language)
    return [resolve(each, names) for each in listed(g_hats)]


def read_problem(data: Any, g_hats: Any, **language: Any) -> tuple[Data, list[Constraint]]:
    """The data as arrays that JAX can hold, and the constraints on it."""
    names_columns = needs_table(g_hats) or language.get("target") is not None
    if hasattr(data, "columns") or (isinstance(data, Mapping) and names_columns):
        table = Table.of(data)
        return as_data(table.data), read_constraints(g_hats, table, **language)
    return as_data(data), read_constraints(g_hats, None, **language)


def check_search(search: Any) -> CMAES:
    if search is not None and not isinstance(search, CMAES):
        raise InputError(f"search must be made by seldojax.cma_es(...), not be {search!r}")
    return search or cma_es()


def labels_of(constraints: Sequence[Constraint], spec: Spec) -> tuple[Label, ...]:
    return tuple(
        Label(each.text, tuple(measure.name for measure in each.measures), is_exact(spec, check))
        for each, check in zip(constraints, spec.checks, strict=True)
    )
