"""This module holds the commands for after a fit: `report` and `monitor`.

A command's docstring is its help, so it is written for the user.
"""

import json
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from seldojax.cli.options import (
    Data,
    Decimal,
    Deltas,
    ErrorRange,
    Independent,
    Json,
    Positive,
    Unit,
    deltas_option,
    option,
    read_file,
    text_columns,
    unit_option,
)
from seldojax.errors import InputError, printable

if TYPE_CHECKING:
    from seldojax.tables.fitted import FittedModel

# `monitor` ends with this exit status once a constraint is shown to be broken.
BROKEN = 4

Model = Annotated[
    Path, typer.Argument(help="A file from `seldojax fit` or `improve`.", metavar="MODEL")
]


def report(
    model: Model, out: Annotated[Path, option("The page. It needs no other file.", "HTML")]
) -> None:
    """Write a model's or a policy's certificate as a page for a reader who is no statistician."""
    from seldojax.reporting import write_report

    write_report(model, out)
    print(f"The report is in {printable(out)}")


def monitor(
    model: Model,
    data: Data,
    state: Annotated[Path, option("Keeps the monitor between batches. Made if absent.", "FILE")],
    constraint: Annotated[
        list[str] | None, option("What to watch, in place of the certificate's.", "TEXT")
    ] = None,
    delta: Deltas = None,
    positive: Positive = None,
    plot: Annotated[Path | None, option("A .png or .svg of the course so far.", "FILE")] = None,
    episode: Annotated[
        str | None, option("A policy's column of episodes, in place of the certificate's.", "COL")
    ] = None,
    decision_date: Annotated[
        str | None, option("The date of each decision, for labels that come late.", "COL")
    ] = None,
    outcome_days: Annotated[
        int | None, option("The days within which every outcome is known.", "N")
    ] = None,
    as_of: Annotated[
        str | None, option("When the labels were read, if after the last decisions.", "DATE")
    ] = None,
    allow_missing_labels: Annotated[
        bool,
        typer.Option("--allow-missing-labels", help="Count overdue labels at their worst."),
    ] = False,
    allow_removed_rows: Annotated[
        bool,
        typer.Option("--allow-removed-rows", help="Stop waiting for rows that were sent in error."),
    ] = False,
    unit: Unit = None,
    independent_rows: Independent = False,
    error_range: ErrorRange = None,
    allow_uncovered: Annotated[
        bool, typer.Option("--allow-uncovered", help="Accept rows of groups that are not compared.")
    ] = False,
    allow_repeat: Annotated[
        bool,
        typer.Option("--allow-repeat", help="Accept new rows that look like earlier ones."),
    ] = False,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Test a deployed model or policy on one more batch of new rows (exit status 4 if broken)."""
    from seldojax.cli import in_terms_of_command
    from seldojax.monitoring.cohorts import Allowances
    from seldojax.monitoring.files import monitoring_file, monitoring_logs
    from seldojax.policies.storage import load_model_or_policy
    from seldojax.tables.fitted import FittedModel

    if plot is not None:
        # Matplotlib is slow to import, so only a run that plots imports it.
        from seldojax.plots.monitor import plot_monitor
        from seldojax.plots.saving import claim_figure, save_figure

        plot = plot.expanduser()
        claim_figure(plot)

    loaded = load_model_or_policy(model)
    if isinstance(loaded, FittedModel):
        if episode is not None:
            raise InputError("--episode is for a policy, but the file holds a model")
        file = read_file(
            data,
            decimal=decimal,
            text=text_columns([*_columns_of_text(loaded), *filter(None, [decision_date])], unit),
            numbers=loaded.encoder.kinds["numbers"],
        )
        updating = monitoring_file(
            loaded,
            model,
            file,
            state,
            constraints=constraint,
            delta=deltas_option(delta) if delta else None,
            positive=positive,
            unit=unit_option(unit, independent_rows),
            error_range=error_range,
            allow_uncovered=allow_uncovered,
            allow_repeat=allow_repeat,
            decision_date=decision_date,
            outcome_days=outcome_days,
            as_of=as_of,
            allowed=Allowances(allow_missing_labels, allow_removed_rows),
        )
    else:
        if positive is not None or error_range is not None:
            raise InputError("--positive and --error-range are for a model, not for a policy")
        if any(given is not None for given in (decision_date, outcome_days, as_of)):
            raise InputError(
                "--decision-date, --outcome-days and --as-of are for a model, not for a policy"
            )
        if allow_missing_labels or allow_removed_rows:
            raise InputError(
                "--allow-missing-labels and --allow-removed-rows are for a model, not for a policy"
            )
        certificate = loaded.certificate
        # Identifiers are read as text, as they were from the certified logs.
        identifiers = filter(None, [episode or certificate.get("episode"), unit])
        file = read_file(
            data,
            decimal=decimal,
            text=[*certificate.get("text_groups", ()), *identifiers],
            numbers=certificate["reward_ranges"],
        )
        updating = monitoring_logs(
            loaded,
            model,
            file,
            state,
            constraints=constraint,
            delta=deltas_option(delta) if delta else None,
            episode=episode,
            unit=unit_option(unit, independent_rows),
            allow_repeat=allow_repeat,
        )

    # The state file changes only when this block ends. So if the plot cannot be saved, the batch is
    # not counted, and the user can send it again.
    with updating as counted:
        outcome = replace(counted, notes=tuple(map(in_terms_of_command, counted.notes)))
        output = json.dumps(outcome.as_json(), indent=2) if as_json else str(outcome)
        if plot is not None:
            save_figure(partial(plot_monitor, outcome), plot)
    _print_after_counting(output, outcome.verdict)
    if outcome.verdict == "broken":
        raise typer.Exit(BROKEN)


def _columns_of_text(model: "FittedModel") -> list[str]:
    """List the columns that were text in a model's fit, and must not be read as numbers."""
    from seldojax.tables.coverage import group_columns

    columns = [name for name, is_text in group_columns(model.certificate).items() if is_text]
    classes = model.task.classes
    if classes and isinstance(classes[0], str):
        columns.append(model.task.target)
    return [*columns, *model.encoder.kinds["text"]]


def _print_after_counting(output: str, verdict: str) -> None:
    """Print the report on a batch that has been counted, and raise no error if that fails.

    An error would suggest that the batch should be sent again, and its exit status would hide the
    verdict's.
    """
    try:
        print(output, flush=True)
    except OSError as error:
        _discard_buffer(sys.stdout)
        message = (
            f"The batch was counted, and the verdict is {verdict}. The report could not be"
            f" printed: {error.strerror}"
        )
        try:
            print(message, file=sys.stderr, flush=True)
        except OSError:
            _discard_buffer(sys.stderr)


def _discard_buffer(stream: TextIO) -> None:
    """Send what a stream could not write to the null device.

    Python would otherwise try to write it again as it exits, and then end with exit status 120.
    """
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


COMMANDS = (report, monitor)
