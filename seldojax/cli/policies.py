"""This module has the commands that find and certify policies from logs.

Each command imports the library inside its body, so that `--help` and Ctrl-C need not wait for JAX.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seldojax.cli.options import (
    NOT_CERTIFIED,
    Decimal,
    Deltas,
    Independent,
    Json,
    Method,
    Text,
    Unit,
    deltas_option,
    option,
    print_note,
    read_file,
    unit_option,
)
from seldojax.errors import InputError, printable

if TYPE_CHECKING:
    from seldojax.data.quoting import Value
    from seldojax.policies.log_options import LogOptions
    from seldojax.tables.files import TableFile

LogsFile = Annotated[
    Path,
    typer.Argument(help="A CSV, Excel or Parquet file, with a row for each step.", metavar="LOGS"),
]
Action = Annotated[str, option("The column of the logged actions.", "COL")]
Reward = Annotated[str, option("The column of the rewards.", "COL")]
RewardRange = Annotated[
    tuple[float, float], option("The least and the most that a step can pay.", "LO HI")
]
Constraints = Annotated[
    list[str], option("What must hold, as in 'J >= J_logged'. Repeatable.", "TEXT")
]
Probability = Annotated[str | None, option("The column of the logged action's probability.", "COL")]
Logging = Annotated[
    list[str] | None,
    option(
        "uniform; the columns of every action's probability, as in 'p_{action}'; or a fixed split,"
        " as in mail=0.7, repeated for each action.",
        "NAME",
    ),
]
Episode = Annotated[str | None, option("The column of the episode. Without it, a bandit.", "COL")]
Terminal = Annotated[
    str | None, option("In place of --episode, the flag of an episode's last step.", "COL")
]
Truncated = Annotated[
    str | None, option("With --terminal, the flag of an episode cut off at the horizon.", "COL")
]
Gamma = Annotated[float | None, option("The discount: 1.", "G")]
Horizon = Annotated[int | None, option("The most steps that an episode can have.", "H")]
OtherRewards = Annotated[
    list[str] | None, option("Another reward, such as a cost, and its range.", "COL:LO:HI")
]
Context = Annotated[
    list[str] | None,
    option("A column that was known before the action, or '' for none. Repeatable.", "COL"),
]
ExactProbabilities = Annotated[
    bool,
    typer.Option("--exact-probabilities", help="The logged probabilities were not rounded."),
]
Seed = Annotated[int, option("Decides the split. Retrying voids the promise.", "N")]


def improve(
    logs: LogsFile,
    action: Action,
    reward: Reward,
    reward_range: RewardRange,
    constraint: Constraints,
    out: Annotated[Path, option("The policy's file. Written only if it is certified.", "POLICY")],
    feature: Annotated[
        list[str] | None, option("A column that the policy sees. Repeatable.", "COL")
    ] = None,
    probability: Probability = None,
    logging: Logging = None,
    density: Annotated[
        str | None, option("For a continuous action, the column of its logged density.", "COL")
    ] = None,
    action_range: Annotated[
        tuple[float, float] | None, option("The limits on a continuous action.", "LO HI")
    ] = None,
    episode: Episode = None,
    terminal: Terminal = None,
    truncated: Truncated = None,
    gamma: Gamma = None,
    horizon: Horizon = None,
    other_reward: OtherRewards = None,
    context: Context = None,
    exact_probabilities: ExactProbabilities = False,
    delta: Deltas = None,
    model: Annotated[str, option("trees (the default), linear, tabular or mlp.", "NAME")] = "trees",
    l2: Annotated[float | None, option("The strength of the penalty on weights.", "X")] = None,
    seed: Seed = 0,
    safety_fraction: Annotated[
        float | None,
        option("The share of the episodes that tests: 0.6, or less if that is enough.", "X"),
    ] = None,
    unit: Unit = None,
    independent_rows: Independent = False,
    method: Method = "default",
    text: Text = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Find a better policy that keeps the constraints, or no solution (exit status 3)."""
    from seldojax.algorithm.methods import as_method
    from seldojax.policies.improving import improve_on, read_frame
    from seldojax.policies.learner import PolicyLearner
    from seldojax.policies.storage import claim_policy_path, save_policy
    from seldojax.tables.percentages import fitted_to_file

    options: LogOptions = {
        "action": action,
        "reward": reward,
        "reward_range": reward_range,
        "probability": probability,
        "logging": _logging(logging),
        "density": density,
        "action_range": action_range,
        "episode": episode,
        "terminal": terminal,
        "truncated": truncated,
        "gamma": gamma,
        "horizon": horizon,
        "other_rewards": _other_rewards(other_reward),
        "context": _context(context),
        "exact_probabilities": exact_probabilities,
    }
    out = out.expanduser()
    claim_policy_path(out)
    file = _read_logs_file(logs, text, identifiers=[unit, episode], decimal=decimal)
    file.require_usable(feature or (), features=True)
    for name in text or ():
        header = file.column(name)
        file.frame[header] = file.frame[header].astype("category")
    given_unit = unit_option(unit, independent_rows)
    learner = PolicyLearner.of(model)
    chosen_method = as_method(method)
    result = improve_on(
        read_frame(file.frame, file.require_usable, file.place, constraint, options),
        deltas_option(delta),
        features=feature or (),
        learner=learner,
        l2=l2,
        method=chosen_method,
        safety_fraction=safety_fraction,
        unit=given_unit,
        seed=seed,
    )
    if result.passed:
        save_policy(fitted_to_file(result.solution, file), out)
    if as_json:
        print(json.dumps(result.unsafe_candidate.certificate, indent=2))
    elif result.passed:
        print(f"{result}\n\nThe policy is in {printable(out)}")
    else:
        print(f"{result}\n\nNo policy was written.")
    if not result.passed:
        if out.exists():
            print_note(f"{out} is from an earlier run, and is unchanged.")
        raise typer.Exit(NOT_CERTIFIED)


def certify_policy(
    logs: LogsFile,
    policy: Annotated[
        str,
        option("The column of its actions, or those of its probabilities: 'new_{action}'.", "NAME"),
    ],
    action: Action,
    reward: Reward,
    reward_range: RewardRange,
    constraint: Constraints,
    probability: Probability = None,
    logging: Logging = None,
    episode: Episode = None,
    terminal: Terminal = None,
    truncated: Truncated = None,
    gamma: Gamma = None,
    horizon: Horizon = None,
    other_reward: OtherRewards = None,
    context: Context = None,
    exact_probabilities: ExactProbabilities = False,
    delta: Deltas = None,
    seed: Seed = 0,
    unit: Unit = None,
    independent_rows: Independent = False,
    method: Method = "default",
    text: Text = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Test a policy that was made without these logs (exit status 3 if it fails)."""
    from seldojax.data.quoting import folded
    from seldojax.policies import certify
    from seldojax.policies.improving import read_frame
    from seldojax.policies.reporting import policy_report_as_json

    options: LogOptions = {
        "action": action,
        "reward": reward,
        "reward_range": reward_range,
        "probability": probability,
        "logging": _logging(logging),
        "episode": episode,
        "terminal": terminal,
        "truncated": truncated,
        "gamma": gamma,
        "horizon": horizon,
        "other_rewards": _other_rewards(other_reward),
        "context": _context(context),
        "exact_probabilities": exact_probabilities,
    }
    # The policy's actions are read as the logged ones are, so that 007 is one action in both.
    if text and folded(action) in map(folded, text):
        text = [*text, policy]
    file = _read_logs_file(logs, text, identifiers=[unit, episode], decimal=decimal)
    read = read_frame(file.frame, file.require_usable, file.place, constraint, options)
    given_unit = unit_option(unit, independent_rows)
    report = certify.certify_policy(read, deltas_option(delta), policy, given_unit, method, seed)
    print(json.dumps(policy_report_as_json(report, read), indent=2) if as_json else report)
    if not report.passed:
        raise typer.Exit(NOT_CERTIFIED)


def _read_logs_file(
    path: Path, text: list[str] | None, *, identifiers: list[str | None], decimal: str | None
) -> "TableFile":
    """Read a file of logs. Identifiers are read as text too, so that 007 and 7 stay apart."""
    as_text = [*(text or ()), *(name for name in identifiers if name)]
    return read_file(path, text=as_text, decimal=decimal)


def _logging(given: list[str] | None) -> "str | dict[Value, float] | None":
    """Return the one name that --logging gives, or else the fixed split that its repeats give."""
    if not given:
        return None
    if len(given) == 1 and ("=" not in given[0] or "{action}" in given[0]):
        return given[0]
    advice = "For a fixed split, give each action once, as in --logging a=0.7 --logging b=0.3"
    split: dict[Value, float] = {}
    for text in given:
        try:
            label, probability = text.rsplit("=", 1)
            split[label] = float(probability)
        except ValueError:
            raise InputError(f"--logging cannot be {text!r} here. {advice}") from None
    if len(given) == 1 or len(split) < len(given):
        raise InputError(advice)
    return split


def _other_rewards(given: list[str] | None) -> dict[str, tuple[float, float]]:
    """Return the range of each column that an --other-reward names."""
    ranges = {}
    for text in given or ():
        try:
            name, low, high = text.rsplit(":", 2)
            ranges[name] = (float(low), float(high))
        except ValueError:
            raise InputError(f"--other-reward is like cost:0:1, not {text!r}") from None
    return ranges


def _context(given: list[str] | None) -> list[str] | None:
    """Return the columns that --context names, or None to have them guessed. '' names none."""
    if not given:
        return None
    return [name for name in given if name]


COMMANDS = (improve, certify_policy)
