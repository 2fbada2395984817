"""This package is the command line. It reads arguments and prints, and the library does the rest.

| Module | Commands |
| --- | --- |
| `tables` | `fit`, `predict` and `certify`, for models of a table. |
| `policies` | Those that learn or test a policy from logs. |
| `audits` | `audit`, for a model that is already in use. |
| `planning` | `tradeoff`, for before a fit. |
| `oversight` | `report` and `monitor`, for after it. |
| `experiments` | Those that run experiments and draw them. |

To add a command:

1. Write the work as a function elsewhere in the library, so that Python users have it too.
2. Write a function here that calls it and prints the outcome, as `oversight.report` does. Typer
   makes the function's name the command, its parameters the arguments and options, and its
   docstring the help. Reuse the annotated types in `options`, such as `Data` and `Json`.
3. Import the library inside that function. Every module here is loaded for every command, and
   `--help` and `predict` must not wait for JAX.
4. Add the function to its module's `COMMANDS`. Add a new module to `_MODULES` below.
5. Raise `InputError` for bad input, which `main` prints and turns into exit status 2. If its
   message advises a Python argument, add the option to `_AS_OPTIONS` below. For any other status,
   raise `typer.Exit`: 3 means not certified, and 4 means that a monitored promise is broken.
6. Write any file through `seldojax.io.marked.writing`. It replaces only the command's own earlier
   output, and Ctrl-C leaves no half-written file.
7. Test it in tests/cli/ with `seldojax(...)` from tests/support/commands.py, and describe it in the
   manual. The manual's `sh` examples are run as tests too.
"""

import gc
import io
import sys

import typer

from seldojax.cli import audits, experiments, oversight, planning, policies, tables
from seldojax.errors import InputError

# Typer ends with this exit status too, if it cannot read the arguments.
BAD_INPUT = 2

# The help lists the commands in the order of these modules.
_MODULES = (tables, audits, policies, planning, oversight, experiments)

# Importing and tracing make many objects and little garbage, so searching for garbage is mostly
# wasted. A search waits for this many new objects. It is a judgement, of time against memory.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

# The library's errors advise Python arguments, and these turn that advice into options. They are
# applied in order, so an entry must come before any shorter one that it contains.
_AS_OPTIONS = {
    "pass positive= with it": "pass --positive LABEL",
    "pass target_positive= with it": "pass --target-positive LABEL",
    "min_share must": "--min-share must",
    " positive= ": " --positive ",
    "pass target=": "pass --target",
    'pass predicts="probabilities"': "pass --predicts probabilities",
    "pass threshold=": "pass --threshold",
    "pass unit=False": "pass --independent-rows",
    "pass unit=": "pass --unit ",
    "pass allow_uncovered=True": "pass --allow-uncovered",
    "pass allow_repeat=True": "pass --allow-repeat",
    "pass allow_missing_labels=True": "pass --allow-missing-labels",
    "pass allow_removed_rows=True": "pass --allow-removed-rows",
    "pass as_of=": "pass --as-of ",
    "pass decision_date= and outcome_days=": "pass --decision-date COL and --outcome-days N",
    "its decision_date is": "its --decision-date is",
    "outcome_days must": "--outcome-days must",
    "as_of must": "--as-of must",
    "as_of is": "--as-of is",
    "its error_range is": "its --error-range is",
    'error_range is for task="regression"': "--error-range is for a regression",
    "error_range must": "--error-range must",
    "List them with groups=": "Start with a batch that has every group",
    "that lists it with groups=[...]": "that compares it too",
    "pass probability= or pass logging=": "pass --probability or --logging",
    'pass logging={"a": 0.7, "b": 0.3}': "pass --logging a=0.7 --logging b=0.3",
    "pass context=[]": "pass --context ''",
    "pass context=": "pass --context",
    "pass exact_probabilities=True": "pass --exact-probabilities",
    "pass reward_range=": "pass --reward-range",
    "pass other_rewards=": "pass --other-reward",
    "pass weight=": "pass --weight ",
    "pass episode=": "pass --episode",
    "pass terminal=": "pass --terminal",
    "pass truncated=": "pass --truncated",
    "pass horizon=": "pass --horizon",
    "pass limits=": "pass --limit",
    "pass force=True": "pass --force",
}
# These do the same for `sweep`, whose settings are the keys of a TOML file.
_AS_KEYS = {
    "pass unit=False": "set unit = false",
    "pass unit=": "set unit = ",
    "pass weight=": "set weight = ",
    "pass positive= with it": 'set positive = "LABEL"',
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for module in _MODULES:
    for command in module.COMMANDS:
        app.command()(command)


# Typer shows this function's docstring at the top of the program's help.
@app.callback()
def seldojax() -> None:
    """Seldonian machine learning: a model that keeps a stated promise, or No Solution Found."""


def main() -> None:
    """Run the command in `sys.argv`, and exit. Bad input gets a message in place of a traceback."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A letter that the console's encoding lacks is spelt out, as it is on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        print(f"Error: {in_terms_of_command(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        # Python would otherwise search every object for garbage once more as it exits.
        gc.freeze()


def in_terms_of_command(message: str) -> str:
    """Replace a message's advice on Python arguments with what a user of this command must type."""
    is_sweep = sys.argv[1:2] == ["sweep"]
    replacements = _AS_KEYS if is_sweep else _AS_OPTIONS
    for argument, option in replacements.items():
        message = message.replace(argument, option)
    return message
