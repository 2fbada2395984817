"""This module declares the arguments and options that several commands share, and reads them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer.models import OptionInfo

from seldojax.errors import InputError, printable
from seldojax.tables.learners import LEARNERS

if TYPE_CHECKING:
    from collections.abc import Iterable

    from seldojax.tables.files import TableFile

# This is the exit status when no solution is found, or when predictions fail their test.
NOT_CERTIFIED = 3
_DEFAULT_DELTA = 0.05


def option(help: str, metavar: str) -> OptionInfo:
    """Declare an option that takes a value. Its `help` says what the default is, if need be."""
    return typer.Option(help=help, metavar=metavar, show_default=False)


Data = Annotated[Path, typer.Argument(help="A CSV, Excel or Parquet file.", metavar="DATA")]
Task = Annotated[str, option("regression or classification.", "NAME")]
Constraints = Annotated[
    list[str],
    option("What must hold, as in 'demographic_parity(sex) <= 0.1'. Repeatable.", "TEXT"),
]
Deltas = Annotated[
    list[float] | None,
    option("The allowed chance of a broken promise: 0.05, or one per constraint.", "D"),
]
Method = Annotated[str, option("default or classic.", "NAME")]
Positive = Annotated[
    str | None, option("The label that PR counts, if not 1, true or yes.", "LABEL")
]
Text = Annotated[list[str] | None, option("A column of categories that look like numbers.", "COL")]
Decimal = Annotated[str | None, option("The decimal mark, if the file leaves it open.", ".|,")]
Unit = Annotated[
    str | None, option("The column that says whose row it is, if people repeat.", "COL")
]
Independent = Annotated[
    bool, typer.Option("--independent-rows", help="The rows are independent, whatever they show.")
]
ErrorRange = Annotated[
    tuple[float, float] | None,
    option("What prediction - target can never leave. It makes the test exact.", "LOW HIGH"),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as one JSON object.")]
Target = Annotated[str, option("The column to predict.", "COL")]
Exclude = Annotated[list[str] | None, option("A column that is no feature.", "COL")]
Include = Annotated[
    list[str] | None, option("A column that a constraint names, to be a feature too.", "COL")
]
ModelName = Annotated[str, option(f"One of {', '.join(LEARNERS)}. The default is linear.", "NAME")]
Scores = Annotated[list[str] | None, option("An existing model's scores, to be made fair.", "COL")]
Weight = Annotated[str | None, option("Each row's weight in the objective.", "COL")]
L2 = Annotated[float | None, option("The strength of the penalty on weights.", "X")]
Randomized = Annotated[
    bool, typer.Option("--randomized", help="Draw each decision from the probabilities.")
]
Seed = Annotated[int, option("Decides the split. Retrying voids the promise.", "N")]
SafetyFraction = Annotated[
    float | None, option("The share of the rows that test the model: usually 0.6.", "X")
]
SafetyData = Annotated[
    Path | None,
    option("Other rows that test the model, with or without labels. All of DATA fits it.", "FILE"),
]
Plan = Annotated[Path | None, option("A folder from `tradeoff`, whose split is used.", "DIR")]
AllowConstant = Annotated[
    bool, typer.Option("--allow-constant", help="Accept a model that is no better than a constant.")
]
Cost = Annotated[
    list[str] | None,
    option("What an error costs, if not 1: false_positive=3, or TRUE:DECIDED=3.", "NAME=X"),
]
Increasing = Annotated[
    list[str] | None, option("A column in which predictions must never fall.", "COL")
]
Decreasing = Annotated[
    list[str] | None, option("A column in which predictions must never rise.", "COL")
]
NoGroupEstimates = Annotated[
    bool, typer.Option("--no-group-estimates", help="Do not let the model estimate the groups.")
]


def read_file(
    path: Path,
    *,
    text: "Iterable[str]" = (),
    numbers: "Iterable[str]" = (),
    decimal: str | None = None,
) -> "TableFile":
    """Read a table as `read_table` does, and print the notes on how it was read."""
    from seldojax.tables.files import read_table

    file = read_table(path.expanduser(), text=text, numbers=numbers, decimal=decimal)
    for note in file.notes:
        print_note(note)
    return file


def text_columns(text: list[str] | None, unit: str | None) -> list[str]:
    """Return the columns to read as text. The unit's is one, so that 007 and 7 stay distinct."""
    return [*(text or ()), *([unit] if unit else ())]


def print_note(text: str) -> None:
    """Print a note on the standard error, which keeps it out of any JSON or CSV output."""
    print(f"Note: {printable(text)}", file=sys.stderr)


def unit_option(column: str | None, independent: bool) -> str | bool | None:
    """Return the library's `unit` for the options --unit and --independent-rows."""
    if column is not None and independent:
        raise InputError("Pass --unit or --independent-rows, not both")
    return False if independent else column


def deltas_option(given: list[float] | None) -> float | list[float]:
    """Return one delta for all the constraints, or one for each if --delta was repeated."""
    if not given:
        return _DEFAULT_DELTA
    return given[0] if len(given) == 1 else given


def costs_option(given: list[str] | None) -> dict[str, float] | None:
    """Return the library's `costs` for the option --cost, each of which is NAME=NUMBER."""
    costs: dict[str, float] = {}
    for text in given or ():
        # A label may hold an equals sign, as "<=50K" does, but a number cannot.
        name, _, number = text.rpartition("=")
        advice = f"Write --cost as false_positive=3 or as TRUE:DECIDED=3, not as {text!r}"
        if not name:
            raise InputError(advice)
        if name in costs:
            raise InputError(f"--cost gives {name!r} twice")
        try:
            costs[name] = float(number)
        except ValueError:
            raise InputError(advice) from None
    return costs or None


def monotone_option(increasing: list[str] | None, decreasing: list[str] | None) -> dict[str, int]:
    """Return the library's `monotone` for the options --increasing and --decreasing."""
    rising = dict.fromkeys(increasing or (), 1)
    falling = dict.fromkeys(decreasing or (), -1)
    for name in rising:
        if name in falling:
            raise InputError(f"Column {name!r} cannot be both --increasing and --decreasing")
    return rising | falling
