"""This module holds the command `tradeoff`, which helps to choose a limit before a fit.

A command's docstring is its help, so it is written for the user.
"""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seldojax.cli.command_text import command_text
from seldojax.cli.options import (
    L2,
    AllowConstant,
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
from seldojax.constraints.reading import figure
from seldojax.errors import InputError, printable

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd


# `tradeoff` replaces its table only if the file begins with these headings. Its message about any
# other file says that it is not "an earlier table".
_PLAN_MARK = "limit,multiple,rows,chance,"
_PLAN_KIND = "an earlier table"
# This many characters fit a cell such as "100% / 1.234e+05".
_PLAN_COLUMN_WIDTH = 16
# This many fit a single figure, such as "1.234e+05".
_FIGURE_WIDTH = 10

# The command that is printed has the tightest limit with this chance. It is a judgement.
_LIKELY = 0.9


def tradeoff(
    context: typer.Context,
    data: Data,
    task: Task,
    target: Target,
    constraint: Annotated[
        list[str], option("As in 'demographic_parity(sex) <= {limit}'. Repeatable.", "TEXT")
    ],
    out: Annotated[Path, option("The folder for the table, the figure and the split.", "DIR")],
    limit: Annotated[
        list[float] | None, option("A limit to try. Repeatable. By default, five.", "X")
    ] = None,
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
    """Foresee the chance of certifying, and the model's quality, for a range of limits."""
    from seldojax.experiments import tradeoff as planning
    from seldojax.io.marked import claim, writing
    from seldojax.plots.saving import claim_figure, save_figure
    from seldojax.plots.tradeoff import plot_tradeoff
    from seldojax.tables.planned_split import SPLIT_FILE, SPLIT_FORMAT, PlannedSplit

    # The outputs are checked first, so that a path that cannot be written wastes no work.
    folder = _make_folder(out)
    table_path = folder / "tradeoff.csv"
    figure_path = folder / "tradeoff.png"
    claim(table_path, _PLAN_MARK, _PLAN_KIND)
    claim_figure(figure_path)
    SPLIT_FORMAT.claim(folder / SPLIT_FILE)

    read = partial(read_file, text=text_columns(text, unit), decimal=decimal)
    forecast = partial(
        planning.tradeoff,
        read(data),
        constraint,
        deltas_option(delta),
        task=task.lower(),
        target=target,
        limits=limit or None,
        unit=unit_option(unit, independent_rows),
        error_range=error_range,
        exclude=exclude or (),
        include=include or (),
        categories=text or (),
        positive=positive,
        randomized=randomized,
        model=model,
        scores=scores or (),
        weight=weight,
        l2=l2,
        seed=seed,
        safety_fraction=safety_fraction,
        safety_file=read(safety_data) if safety_data else None,
        allow_constant=allow_constant,
        costs=costs_option(cost),
        monotone=monotone_option(increasing, decreasing),
        estimate_groups=not no_group_estimates,
        method=method,
    )
    table = _keeping_split_in(folder, forecast) if plan is None else forecast(plan=plan)

    PlannedSplit.read(table).save(folder)
    with writing(table_path, _PLAN_MARK, _PLAN_KIND) as temporary:
        table.to_csv(temporary, index=False, float_format="%.6g")
    save_figure(partial(plot_tradeoff, table), figure_path)
    if as_json:
        print(table.to_json(orient="records", indent=2))
    else:
        print(f"{_plan_in_words(table)}\n\nThe table and figure are in {printable(out)}\n")
        print(_how_to_fit(context, table, constraint, out))


def _keeping_split_in(folder: Path, forecast: "Callable[..., pd.DataFrame]") -> "pd.DataFrame":
    """Make the forecast on the split of the folder's earlier plan, if there is one and it fits.

    The user has seen both forecasts, so the fit's safety rows must be new to both.
    """
    from seldojax.tables.planned_split import SPLIT_FILE, SPLIT_FORMAT, PlanMismatch

    if SPLIT_FORMAT.matches(folder / SPLIT_FILE):
        try:
            table = forecast(plan=folder)
        except PlanMismatch:
            print_note(
                f"The earlier plan in {folder} was for other rows or another split, and is"
                " replaced. What it showed must not guide a fit that tests the rows it learnt from."
            )
        else:
            print_note(f"The split of the earlier plan in {folder} is kept.")
            return table
    return forecast()


def _how_to_fit(
    context: typer.Context, plan: "pd.DataFrame", constraints: list[str], folder: Path
) -> str:
    """Return the advice that ends the output, with a command that fits on the plan's split."""
    from seldojax.experiments.grid import fill_placeholders

    limit = _example_limit(plan)
    changes = {
        "constraint": [fill_placeholders(text, {"limit": limit}) for text in constraints],
        "limit": None,
        "plan": folder,
        "out": folder / "model.json",
    }
    return (
        "Only the candidate rows were used. To keep the promise, fit once, and with --plan. The\n"
        f"limit, the columns and the model may all change. For a limit of {limit}:\n\n"
        + command_text(context, "fit", changes)
    )


def _example_limit(plan: "pd.DataFrame") -> float:
    """Return the tightest limit at which these rows are likely to give a good model.

    If there is none, it is the loosest of the limits that are likeliest to give any model.
    """
    present = plan[plan["multiple"] == 1]
    likely = present[present["chance"] >= min(_LIKELY, present["chance"].max())]
    loss, suffix = ("cost", "_cost") if "cost" in plan else ("mean_squared_error", "")
    # A nearly constant model may keep a tight limit. A good one is nearer to the unconstrained.
    good = likely[
        2 * likely[loss] <= likely[f"unconstrained{suffix}"] + likely[f"constant{suffix}"]
    ]
    # A limit may be an upper or a lower one. The tight end is the one that has the larger loss.
    losses = plan.assign(loss=plan[loss].fillna(math.inf)).groupby("limit")["loss"].min()
    is_upper = losses.iloc[0] >= losses.iloc[-1]
    if good.empty:
        return float(likely["limit"].max() if is_upper else likely["limit"].min())
    return float(good["limit"].min() if is_upper else good["limit"].max())


def _make_folder(path: Path) -> Path:
    """Make a folder if it is missing, and return its path with any `~` expanded."""
    folder = path.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {printable(path)}: {error.strerror}") from None
    return folder


def _plan_in_words(plan: "pd.DataFrame") -> str:
    """Lay a plan out with a line for each limit, and a column for each number of rows."""
    score_name = "accuracy" if "accuracy" in plan else "mean_squared_error"
    chances = plan["chance"].map("{:.0%}".format)
    scores = plan[score_name].map(figure)
    cells = plan.assign(cell=chances + " / " + scores)
    table = cells.pivot(index="limit", columns="rows", values="cell")
    table = table.rename(columns="{:,} rows".format).rename_axis(columns=None)
    widths = dict.fromkeys(table.columns, _PLAN_COLUMN_WIDTH)

    return (
        f"The chance of certifying / the expected {score_name.replace('_', ' ')}:\n\n"
        f"{table.reset_index().to_string(index=False, col_space=widths)}\n\n"
        f"What to expect with these {plan['rows'].min():,} rows:\n\n"
        + _models_in_words(plan[plan["multiple"] == 1], score_name)
    )


def _models_in_words(plan: "pd.DataFrame", score_name: str) -> str:
    """Lay out each limit's figures, and then those of the unconstrained and the constant model."""
    import pandas as pd

    of_decisions = [name for name in ("cost", "precision", "recall") if name in plan]

    def figures_of(reference: str) -> pd.DataFrame:
        return plan[[reference, *(f"{reference}_{name}" for name in of_decisions)]]

    solutions = plan[[score_name, *of_decisions]].to_numpy()
    lines = {f"limit {limit}": row for limit, row in zip(plan["limit"], solutions, strict=True)}
    lines["unconstrained"] = figures_of("unconstrained").to_numpy()[0]
    # The best constant that keeps the limits may differ from one limit to another.
    constants = figures_of("constant")
    if len(constants.drop_duplicates()) == 1:
        lines["constant"] = constants.to_numpy()[0]
    else:
        for limit, row in zip(plan["limit"], constants.to_numpy(), strict=True):
            lines[f"constant at {limit}"] = row
    names = [score_name.replace("_", " "), *of_decisions]
    return str(pd.DataFrame(lines, names).T.map(figure).to_string(col_space=_FIGURE_WIDTH))


COMMANDS = (tradeoff,)
