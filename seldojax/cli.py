"""The command line: arguments and printing only."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seldojax.errors import InputError, printable

BAD_INPUT = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def seldojax() -> None:
    """Seldonian machine learning: a model that keeps a stated promise, or No Solution Found."""


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="Folder for the tables and figures.", metavar="DIR")],
    trials: Annotated[int, typer.Option(help="Trials at each data size.")] = 1000,
    test_samples: Annotated[
        int, typer.Option(help="Fresh samples that every solution is scored on.")
    ] = 65_536_000,
    seed: Annotated[int, typer.Option(help="Decides every random draw.")] = 0,
    method: Annotated[
        list[str] | None,
        typer.Option(help="default or classic; may be repeated. Both if omitted.", metavar="NAME"),
    ] = None,
    collapse: Annotated[
        bool, typer.Option(help="Search and score quadratic functions by their moments.")
    ] = True,
) -> None:
    """Run the Hello Seldonian experiment beside least squares, and draw its four figures."""
    # Imported here, so that --help answers at once.
    from seldojax.algorithm.spec import METHODS
    from seldojax.problems import tutorial
    from seldojax.sweeps import summarise, sweep

    table = sweep(
        tutorial.PROBLEM,
        tutorial.SIZES,
        trials=trials,
        test_samples=test_samples,
        seed=seed,
        methods=method or METHODS,
        out=out,
        collapse=collapse,
        progress=sys.stderr.isatty(),
    )
    shown = ["method", "m", "solution_rate", "loss", "failure_rate_1", "failure_rate_2"]
    print(summarise(table)[shown].to_string(index=False, float_format="%.3f", na_rep="-"))
    print(f"Tables and figures are in {printable(out)}")


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
