"""Refusing rows that are not independent: people who repeat, and copies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from seldojax.algorithm.identifiers import columns_of, is_named_like_a_person, refuse_repeats
from seldojax.constraints.constraint import Constraint
from seldojax.data.arrays import is_traced
from seldojax.data.chance import Mask
from seldojax.data.copies import Subsets, refuse_copies
from seldojax.data.hashing import Vector
from seldojax.data.rows import Data, count_rows
from seldojax.data.split import Units
from seldojax.data.theta import Theta


class Options(NamedTuple):
    """The caller's names for the arguments that a refusal points to."""

    unit: str = "unit"
    weight: str | None = None  # None if rows cannot be given weights


def require_independent(
    tables: Sequence[Data],
    unit: object,
    units: Units | None,
    subsets: Subsets,
    *,
    options: Options = Options(),  # noqa: B008
    label: str | None = None,
    first_tested: int | None = None,
) -> None:
    """Raise if people repeat or rows are copied, in all the rows or in those of one measure.

    Args:
        tables: tables or pytrees that each hold some columns of the same rows.
        unit, units: the user's argument, and what `read_units` made of it.
        subsets: the rows of each measure.
        options: the names to use in a message.
        label: the name of the target's column.
        first_tested: where the safety rows begin, if the user gave them apart.
    """
    if unit is False:
        return
    refuse_repeats(tables, units, subsets, option=options.unit)
    columns = {
        name: column
        for table in tables
        for name, column in _named_columns(table)
        if name == label or not (is_named_like_a_person(name) or name == _name_in(unit))
    }
    weigh = f" To give rows more weight, pass {options.weight}=." if options.weight else ""
    advice = (
        f"Remove the copies.{weigh} To count rows that belong together once, pass"
        f" {options.unit}= with their identifier. If the rows are independent draws, pass"
        f" {options.unit}=False."
    )
    refuse_copies(
        columns,
        advice=advice,
        units=units,
        label=label,
        subsets=subsets,
        first_tested=first_tested or 0,
    )


def rows_meeting_conditions(
    constraints: Sequence[Constraint], columns: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, Mask]]:
    """Yield the rows that meet each measure's conditions, which include its label and group."""
    measures = {each.conditions: each for one in constraints for each in one.measures}
    for conditions, measure in measures.items():
        masks = [each.holds(columns[each.key]) for each in conditions]
        if masks and not is_traced(masks):
            yield measure.name, np.all(masks, axis=0)


def rows_selected(
    constraints: Sequence[Constraint], theta: Theta, data: Data
) -> Iterator[tuple[str, Mask]]:
    """Yield the rows that each measure's `where` selects at this theta."""
    if is_traced(theta, data):
        return
    for constraint in constraints:
        for measure in constraint.measures:
            if measure.where is None:
                continue
            with jax.ensure_compile_time_eval():
                selected = measure.where(theta, data)
            if not is_traced(selected):
                yield measure.name, np.broadcast_to(np.ravel(selected) != 0, count_rows(data))


def _name_in(unit: object) -> str | None:
    return unit if isinstance(unit, str) else None


def _named_columns(table: Data) -> Iterator[tuple[str, Vector]]:
    """Yield a table's columns, or the leaves of a pytree."""
    if hasattr(table, "columns"):
        yield from ((str(name), column) for name, column in table.items())
    elif isinstance(table, Mapping):
        yield from columns_of(table)
    else:
        for path, leaf in jax.tree.leaves_with_path(table):
            yield f"data{jax.tree_util.keystr(path)}", leaf
