"""This module holds `audit`, the command for a model that is already in use."""

import json
from pathlib import Path
from typing import Annotated

import typer

from seldojax.cli.options import (
    Data,
    Decimal,
    Independent,
    Json,
    Text,
    Unit,
    option,
    read_file,
    text_columns,
    unit_option,
)
from seldojax.errors import printable


def audit(
    data: Data,
    prediction: Annotated[str, option("The column of decisions or scores.", "COL")],
    by: Annotated[list[str], option("A column of groups. Repeat it for intersections.", "COL")],
    out: Annotated[Path, option("The page. It needs no other file.", "HTML")],
    positive: Annotated[
        str | None, option("The decision that selects, if not 1, true or yes.", "LABEL")
    ] = None,
    threshold: Annotated[
        float | None, option("The least score that selects, in place of the median.", "T")
    ] = None,
    low_is_good: Annotated[
        bool, typer.Option("--low-is-good", help="Low scores select, as with a score of risk.")
    ] = False,
    target: Annotated[
        str | None, option("True labels, where known, for the confusion matrix and AUC.", "COL")
    ] = None,
    target_positive: Annotated[
        str | None, option("The true label that it would be right to select.", "LABEL")
    ] = None,
    unknown: Annotated[
        list[str] | None, option("A value that means an unknown group, as a blank does.", "VALUE")
    ] = None,
    min_share: Annotated[
        float, option("Set aside groups with a smaller share of the rows, such as 0.02.", "X")
    ] = 0.0,
    limit: Annotated[float, option("The least impact ratio that holds: 0.8.", "X")] = 0.8,
    delta: Annotated[float, option("The allowed chance of any wrong verdict: 0.05.", "D")] = 0.05,
    unit: Unit = None,
    independent_rows: Independent = False,
    seed: Annotated[int, option("Decides which row stands for each unit.", "N")] = 0,
    text: Text = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Compare each group's selection rate with the highest, and write the figures as a page."""
    from seldojax.auditing.audit import audit as audit_table
    from seldojax.reporting import claim_report_path, write_report

    claim_report_path(out)
    result = audit_table(
        read_file(data, text=text_columns(text, unit), decimal=decimal),
        prediction=prediction,
        by=by,
        positive=positive,
        threshold=threshold,
        low_is_good=low_is_good,
        target=target,
        target_positive=target_positive,
        unknown=unknown or (),
        min_share=min_share,
        limit=limit,
        delta=delta,
        unit=unit_option(unit, independent_rows),
        seed=seed,
    )
    write_report(result, out)
    if as_json:
        print(json.dumps(result.as_json(), indent=2))
    else:
        print(f"{result}\n\nThe audit is in {printable(out)}")


COMMANDS = (audit,)
