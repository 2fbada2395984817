"""Refusing a table whose rows are not independent, before it is fitted."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from seldojax.algorithm.independence import Options, require_independent, rows_meeting_conditions
from seldojax.data.split import Units
from seldojax.tables.requirements import Requirements

ESTIMATOR_OPTIONS = Options(unit="units", weight="sample_weight")
TABLE_OPTIONS = Options(unit="unit", weight="weight")


def require_independent_rows(
    tables: Sequence[pd.DataFrame | None],
    needs: Requirements,
    unit: object,
    units: Units | None,
    options: Options,
    first_tested: int | None = None,
) -> None:
    """Raise if people repeat or rows are copied. The arguments are those of `require_independent`.

    The target need not be in the tables, since `needs` holds it.
    """
    target = needs.task.target
    require_independent(
        [*tables, {target: needs.table.data[target]}],
        unit,
        units,
        partial(rows_meeting_conditions, needs.constraints, needs.table.data),
        options=options,
        label=target,
        first_tested=first_tested,
    )
