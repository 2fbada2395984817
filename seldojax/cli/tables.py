"""This module holds the commands that fit, use and certify models of a table.

Each command imports the library within its body, so that `--help` starts quickly and `predict`
loads no JAX.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from seldojax.cli.options import (
    L2,
    NOT_CERTIFIED,
    AllowConstant,
    Constraints,
    Cost,
    Data,
    Decimal,
    Decreasing,
    Deltas,
    ErrorRange,
    Exclude,
    Include,
    Increasing,
    Independent,
    Json,
    Method,
    ModelName,
    NoGroupEstimates,
    Plan,
    Positive,
    Randomized,
    SafetyData,
    SafetyFraction,
    Scores,
    Seed,
    Target,
    Task,
    Text,
    Unit,
    Weight,
    costs_option,
    deltas_option,
    monotone_option,
    option,
    print_note,
    read_file,
    text_columns,
    unit_option,
)
from seldojax.errors import InputError, printable


def fit(
    data: Data,
    task: Task,
    target: Target,
    constraint: Constraints,
    out: Annotated[Path, option("The model's file. Written only if it is certified.", "MODEL")],
    delta: Deltas = None,
    exclude: Exclude = None,
    include: Include = None,
    positive: Positive = None,
    model: ModelName = "linear",
    scores: Scores = None,
    weight: Weight = None,
    cost: Cost = None,
    increasing: Increasing = None,
    decreasing: Decreasing = None,
    no_group_estimates: NoGroupEstimates = False,
    l2: L2 = None,
    randomized: Randomized = False,
    seed: Seed = 0,
    safety_fraction: SafetyFraction = None,
    safety_data: SafetyData = None,
    plan: Plan = None,
    allow_constant: AllowConstant = False,
    unit: Unit = None,
    independent_rows: Independent = False,
    error_range: ErrorRange = None,
    method: Method = "default",
    text: Text = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Fit a model that keeps the constraints, or find no solution (exit status 3)."""
    from seldojax.tables.jobs import fit_file
    from seldojax.tables.options import TableOptions
    from seldojax.tables.storage import claim_model_path, save_model

    out = out.expanduser()
    claim_model_path(out)
    options = TableOptions(
        task=task.lower(),
        target=target,
        constraints=constraint,
        delta=deltas_option(delta),
        exclude=exclude or (),
        include=include or (),
        categories=text or (),
        positive=positive,
        randomized=randomized,
        error_range=error_range,
        unit=unit_option(unit, independent_rows),
        seed=seed,
        safety_fraction=safety_fraction,
        model=model,
        scores=scores or (),
        weight=weight,
        method=method,
        l2=l2,
        allow_constant=allow_constant,
        costs=costs_option(cost),
        monotone=monotone_option(increasing, decreasing),
        estimate_groups=not no_group_estimates,
        plan=plan,
    )
    as_text = text_columns(text, unit)
    file = read_file(data, text=as_text, decimal=decimal)
    safety_file = None
    if safety_data is not None:
        safety_file = read_file(safety_data, text=as_text, decimal=decimal)
    fitted = fit_file(file, options, safety_file)

    if fitted.model is not None:
        save_model(fitted.model, out)
    if as_json:
        print(json.dumps(fitted.summary.as_json(), indent=2))
    elif fitted.model is None:
        print(f"{fitted.summary}\n\nNo model was written.")
    else:
        print(f"{fitted.summary}\n\nThe model is in {printable(out)}")
    if fitted.model is None:
        if out.exists():
            print_note(f"{out} is from an earlier fit, and is unchanged.")
        raise typer.Exit(NOT_CERTIFIED)


def predict(
    model: Annotated[Path, typer.Argument(help="A file from `fit` or `improve`.", metavar="MODEL")],
    data: Data,
    out: Annotated[Path, option("The rows of DATA, with a `prediction` column.", "FILE")],
    seed: Annotated[
        int | None, option("Repeats a randomised classifier's draws. Fresh by default.", "N")
    ] = None,
    decimal: Decimal = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace FILE even if it is not earlier output.")
    ] = False,
    allow_uncovered: Annotated[
        bool,
        typer.Option(
            "--allow-uncovered",
            help="Also predict for groups, or a batch of one new category, that have no promise.",
        ),
    ] = False,
    reasons: Annotated[
        int | None, option("Name up to N columns that weighed against each adverse decision.", "N")
    ] = None,
    adverse: Annotated[
        list[str] | None,
        option("A label that gets reasons. Repeatable. By default, all but the positive.", "LABEL"),
    ] = None,
    reference: Annotated[
        Path | None, option("For reasons, compare with the favoured rows of this file.", "FILE")
    ] = None,
    with_scores: Annotated[
        bool, typer.Option("--with-scores", help="Also write each row's score and probability.")
    ] = False,
) -> None:
    """Write a certified model's prediction, or a policy's action, for every row."""
    from seldojax.io.destination import Destination
    from seldojax.policies.continuous.policy import ContinuousPolicy
    from seldojax.policies.policy import Policy
    from seldojax.policies.predicting import act_on_file
    from seldojax.policies.storage import load_model_or_policy
    from seldojax.tables.coverage import group_columns
    from seldojax.tables.explaining.files import checked_rows_of, reason_columns, score_columns
    from seldojax.tables.explaining.reasons import adverse_labels, reason_headers
    from seldojax.tables.predicting import predict_file

    if reasons is None and (adverse or reference):
        raise InputError("--adverse and --reference apply only with --reasons")
    fitted = load_model_or_policy(model)
    if isinstance(fitted, Policy | ContinuousPolicy):
        if reasons is not None or with_scores:
            raise InputError("--reasons and --with-scores need a model from `fit`, not a policy")
    elif reasons is not None:
        # These refuse a request that cannot be met, before any time is spent on the rows.
        reason_headers(reasons)
        adverse_labels(fitted, adverse or None)
    out = out.expanduser()
    # This refuses a bad destination before any time is spent on the rows.
    destination = Destination(out, data.expanduser(), force=force)
    if reference is not None:
        # The reference is an input too, so the output must not replace it.
        Destination(out, reference.expanduser(), force=force)
    # Each column is read as the kind that it had at fitting, whatever this file's cells look like.
    kinds = fitted.encoder.kinds
    groups = [name for name, is_text in group_columns(fitted.certificate).items() if is_text]
    read = partial(
        read_file, text=kinds["text"] + groups, numbers=kinds["numbers"], decimal=decimal
    )
    file = read(data)
    file.require_absent("prediction")

    if isinstance(fitted, Policy | ContinuousPolicy):
        columns, notes = act_on_file(fitted, file, seed, allow_uncovered=allow_uncovered)
        predictions = columns.pop("prediction")
    else:
        predictions, notes = predict_file(fitted, file, seed, allow_uncovered=allow_uncovered)
        columns = {}
        checked = partial(checked_rows_of, fitted, allow_uncovered=allow_uncovered)
        if reasons is not None or with_scores:
            rows = checked(file)
        if reasons is not None:
            typical = None if reference is None else checked(read(reference))
            new = reason_columns(fitted, file, rows, predictions, reasons, adverse or None, typical)
            columns |= new.columns
            notes += new.notes
        if with_scores:
            new = score_columns(fitted, file, rows)
            columns |= new.columns
            notes += new.notes
    file.write_with(out, "prediction", predictions, force=force, more=columns)
    for note in notes:
        print_note(note)
    stream = sys.stderr if destination.is_standard_output else sys.stdout
    print(f"Wrote {len(predictions):,} predictions to {printable(out)}", file=stream)


def certify(
    data: Data,
    task: Task,
    prediction: Annotated[str, option("The column of a model's predictions.", "COL")],
    constraint: Constraints,
    target: Annotated[str | None, option("The column of true values.", "COL")] = None,
    delta: Deltas = None,
    positive: Positive = None,
    threshold: Annotated[
        float | None, option("For scores: the least that is a positive decision.", "T")
    ] = None,
    predicts: Annotated[
        str | None, option("probabilities, if each decision is drawn with its chance.", "NAME")
    ] = None,
    unit: Unit = None,
    independent_rows: Independent = False,
    error_range: ErrorRange = None,
    method: Method = "default",
    text: Text = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Test any model's predictions for held-out rows (exit status 3 if they fail)."""
    from seldojax.reports.report_json import report_as_json
    from seldojax.tables.jobs import certify_file

    report, label = certify_file(
        read_file(data, text=text_columns(text, unit), decimal=decimal),
        constraint,
        deltas_option(delta),
        task=task.lower(),
        prediction=prediction,
        target=target,
        positive=positive,
        predicts=predicts,
        threshold=threshold,
        unit=unit_option(unit, independent_rows),
        error_range=error_range,
        method=method,
    )
    if as_json:
        print(json.dumps(report_as_json(report) | {"positive": label}, indent=2))
    else:
        print(report)
        if label is not None:
            print(f"The positive label is {label!r}.")
    if not report.passed:
        raise typer.Exit(NOT_CERTIFIED)


COMMANDS = (fit, predict, certify)
