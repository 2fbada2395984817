"""This module declares the arguments that describe a table of logs, and checks them together."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from seldojax.data.quoting import Value
from seldojax.errors import InputError

_WHAT_TO_LOG = (
    "The logs need the probabilities with which their actions were drawn: pass probability= or pass"
    ' logging=. For a fixed split, as in an A/B test, pass logging={"a": 0.7, "b": 0.3}. If the'
    " probabilities were not recorded, no policy can be certified from these logs, since estimates"
    " of them void the promise. From now on, draw each action at random, and log the features, the"
    " action, the reward and every action's probability at that moment, with all its digits."
    " For a continuous action, log its density, and pass density=."
)


class LogOptions(TypedDict, total=False):
    """These keyword arguments describe a table of logs. `improve` documents each of them.

    A function that passes them on declares `**options: Unpack[LogOptions]`.
    """

    action: str
    reward: str
    reward_range: Sequence[float]
    probability: str | None
    logging: str | Mapping[Value, float] | None
    episode: str | None
    terminal: str | None
    truncated: str | None
    gamma: float | None
    horizon: int | None
    other_rewards: Mapping[str, Sequence[float]] | None
    context: Sequence[str] | None
    exact_probabilities: bool
    density: str | None
    action_range: Sequence[float] | None


def require_complete(options: LogOptions) -> None:
    """Raise an error if an argument is unknown or missing, or does not go with the others."""
    unknown = [name for name in options if name not in LogOptions.__annotations__]
    if unknown:
        raise InputError(f"There is no argument {unknown[0]!r}")
    if options.get("action") is None or options.get("reward") is None:
        raise InputError("Logs need the columns of their actions and rewards: action= and reward=")
    if options.get("density") is not None:
        if options.get("probability") is not None or options.get("logging") is not None:
            raise InputError("density= takes the place of probability= and logging=: pass only one")
    elif options.get("action_range") is not None:
        raise InputError("action_range is for a continuous action: pass density=, its column")
    elif options.get("probability") is None and options.get("logging") is None:
        raise InputError(_WHAT_TO_LOG)
    if options.get("probability") is not None and options.get("logging") is not None:
        raise InputError("Give the probabilities in one way: pass probability= or pass logging=")
    horizon = options.get("horizon")
    has_terminal = options.get("terminal") is not None
    if options.get("episode") is not None and has_terminal:
        raise InputError("Mark the episodes in one way: pass episode= or pass terminal=")
    if options.get("truncated") is not None and not has_terminal:
        raise InputError("A flag of truncation goes with a flag of the true ends: pass terminal=")
    if options.get("episode") is not None or has_terminal:
        if horizon is None:
            raise InputError("Episodes need the most steps that one can have: pass horizon=")
    elif options.get("gamma") is not None or horizon not in (None, 1):
        raise InputError("A discount or a horizon needs episodes: pass episode= or pass terminal=")
