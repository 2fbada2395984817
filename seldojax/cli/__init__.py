"""The command line: arguments and printing only.

Every command's module loads at the start, so each imports JAX, pandas and the rest of seldojax
inside its functions.
"""

import gc
import io
import sys

import typer

from seldojax.cli import experiments, oversight, policies, tables
from seldojax.errors import InputError

BAD_INPUT = 2
# The library's advice names Python arguments.
_AS_OPTIONS = {
    "pass positive= with it": "pass --positive LABEL",
    " positive= ": " --positive ",
    "pass target=": "pass --target",
    'pass predicts="probabilities"': "pass --predicts probabilities",
    "pass threshold=": "pass --threshold",
    "pass unit=False": "pass --independent-rows",
    "pass unit=": "pass --unit ",
    "pass allow_uncovered=True": "pass --allow-uncovered",
    "pass allow_repeat=True": "pass --allow-repeat",
    "pass probability= or pass logging=": "pass --probability or --logging",
    "pass context=[]": "pass --context ''",
    "pass context=": "pass --context",
    "pass exact_probabilities=True": "pass --exact-probabilities",
    "pass reward_range=": "pass --reward-range",
    "pass other_rewards=": "pass --other-reward",
    "pass weight=": "pass --weight ",
    "pass episode=": "pass --episode",
    "pass horizon=": "pass --horizon",
    "pass limits=": "pass --limit",
    "pass force=True": "pass --force",
}
# A sweep's settings are the keys of a TOML file.
_AS_KEYS = {
    "pass unit=False": "set unit = false",
    "pass unit=": "set unit = ",
    "pass weight=": "set weight = ",
    "pass positive= with it": 'set positive = "LABEL"',
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (*tables.COMMANDS, *policies.COMMANDS, *oversight.COMMANDS, *experiments.COMMANDS):
    app.command()(command)


@app.callback()
def seldojax() -> None:
    """Seldonian machine learning: a model that keeps a stated promise, or No Solution Found."""


def main() -> None:
    gc.set_threshold(200_000)  # importing and tracing make many objects and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A letter that the console's encoding lacks is spelt out, as on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        message = str(error)
        advice = _AS_KEYS if "sweep" in sys.argv[1:2] else _AS_OPTIONS
        for argument, option in advice.items():
            message = message.replace(argument, option)
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # spares the exit a last search for garbage
