"""Guessing which of a table's other columns were known before the action.

Wrong probabilities often show only beside a column that the policy does not see, such as the
severity by which doctors chose. But a column that follows the action, such as a later visit,
predicts the action in honest logs too, and no statistic tells the two apart. So the guess rests on
the table's layout and names, and the argument `context` overrides it.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seldojax.algorithm.policies.logs import Logs
from seldojax.algorithm.policies.predictability import sort_into_bins
from seldojax.constraints.column import read_column

# The starts of words that name an outcome, or a part of the draw of the action.
_FOLLOWS_THE_ACTION = re.compile(
    r"(?<![a-z])(next|after|post(?![a-z])|final|future|later|follow|outcome|result|reward|return"
    r"|respon|click|open|visit(ed)?(?![a-z])|conver|purchas|bought|revenue|profit|spend|cost|dwell"
    r"|duration|done|termina|chosen|selected|shown|prob|propensit|explor|random)"
)
_EARLIER = re.compile(r"(?<![a-z])(pre(?![a-z])|prev|prior|past|last|before|baseline|histor)")
_LEAST_STEPS = 20  # of an action, to call a column constant under it
_SAMPLED_ROWS = 1000  # that show whether a column of text is an identifier
_MOST_STEPS = 2**18  # on which a column is compared with the rewards; this limits the time
_MOST_CATEGORIES = 32
_QUANTILES = 4  # few, for the most power against a trend or a U shape
_Z_ASSOCIATED = 3.1  # one unrelated column in a thousand is taken to go with a reward
_LARGEST_DENOMINATOR = 20  # of the shares of a planned allocation, such as 2 : 1


def likely_context(logs: Logs, excluded: set[str]) -> dict[str, np.ndarray]:
    """Return the columns, but for those `excluded`, that probably came before the action.

    Only columns that go with a reward are returned, since no others can bias a return.
    """
    action = logs.steps.action
    found = {}
    outcomes = None
    for name, column in _candidates(logs, excluded):
        if (values := numbers_of(name, column)) is None:
            continue
        values = values[logs.rows]
        outcomes = _outcomes(logs) if outcomes is None else outcomes
        some = np.s_[:: len(values) // _MOST_STEPS + 1]
        bins = sort_into_bins(values[some], values[some], _MOST_CATEGORIES, _QUANTILES)
        if _is_set_by_an_action(values[some], action[some]):
            continue
        if any(_goes_with(bins, outcome[some], action[some]) for outcome in outcomes):
            found[name] = values
    return found


def _candidates(logs: Logs, excluded: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the columns whose place and name suggest that they came before the action.

    Logs are mostly written in the order of events, so these are the columns to the left of the
    action and the rewards. Probabilities that were counted from the table afterwards have no claim
    to be right, so then the columns on the right are suspected too.
    """
    names = {str(key): key for key in logs.source}
    places = {name: place for place, name in enumerate(names)}
    first_outcome = min(places[name] for name in logs.outcomes[: 1 + len(logs.rewards.names)])
    last = len(names) if _are_the_actions_shares(logs) else first_outcome
    for name in list(names)[:last]:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        follows = _FOLLOWS_THE_ACTION.search(words) and not _EARLIER.search(words)
        if name not in excluded and not follows:
            yield name, logs.source[names[name]]


def _are_the_actions_shares(logs: Logs) -> bool:
    """Say whether the probabilities are the actions' shares of the rows, and no planned ones."""
    steps = logs.steps
    if steps.logged is None:
        return False
    shares = np.bincount(steps.action, minlength=len(logs.actions)) / len(steps.action)
    expected = shares if steps.logged.ndim == 2 else shares[steps.action]
    error = 0 if steps.rounding is None else steps.rounding
    if np.any(abs(steps.logged - expected) > error + 1e-6):
        return False
    multiples = np.arange(1, _LARGEST_DENOMINATOR + 1)[:, None] * np.unique(steps.logged)
    return not np.isclose(multiples, multiples.round()).all(axis=1).any()


def numbers_of(name: str, column: Any) -> np.ndarray | None:
    """Return a number for each row, or None for a column of identifiers, lists and the like."""
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if kind == "M":
        return np.asarray(column, "datetime64[s]").astype(np.int64)
    start = read_column(name, getattr(column, "iloc", column)[:_SAMPLED_ROWS])
    if start.exact is None:
        return None
    whole = start.kind == "text" or start.exact.dtype.kind in "iu"
    if whole and len(start.values) == start.rows:
        return None  # in a table that is sorted by the action, a row's number would predict it
    read = read_column(name, column)
    if read.exact is None or read.missing is None:
        return None
    return np.where(read.missing, np.nan, read.exact)


def _outcomes(logs: Logs) -> list[Float[np.ndarray, " steps"]]:
    """Return each kind of reward and, for episodes, its sum from each step to the end."""
    rewards = logs.steps.rewards
    if logs.rewards.one_step:
        return list(rewards.T)
    so_far = rewards.cumsum(axis=0)
    at_end = np.repeat(so_far[logs.first + logs.length - 1], logs.length, axis=0)
    return [*rewards.T, *(at_end - so_far + rewards).T]


def _is_set_by_an_action(values: np.ndarray, action: Int[np.ndarray, " steps"]) -> bool:
    """Say whether some action always has one value, as postage is 0 when nothing is sent."""
    steps = np.bincount(action)
    one_value = np.zeros(len(steps), values.dtype)
    one_value[action] = values
    other = one_value[action]
    differs = (values != other) & ~(np.isnan(values) & np.isnan(other))
    return bool(np.any((np.bincount(action, differs) == 0) & (steps >= _LEAST_STEPS)))


def _goes_with(bins: np.ndarray, outcome: np.ndarray, action: Int[np.ndarray, " steps"]) -> bool:
    """Say whether the outcome's mean differs between the bins, among steps with the same action.

    This is an analysis of variance, with the outcome standardised for each action. Its chi-squared
    statistic is turned into a normal one by the cube root of Wilson and Hilferty (1931).
    """
    steps = np.maximum(np.bincount(action), 1)
    centred = outcome - (np.bincount(action, outcome) / steps)[action]
    deviations = np.sqrt(np.bincount(action, centred**2) / steps)
    standardised = centred / np.maximum(deviations, 1e-12)[action]
    cells = action * _MOST_CATEGORIES + bins
    counts = np.bincount(cells)
    freedom = np.count_nonzero(counts) - np.count_nonzero(np.bincount(action))
    if freedom == 0:
        return False
    statistic = np.sum(np.bincount(cells, standardised) ** 2 / np.maximum(counts, 1))
    variance = 2 / (9 * freedom)
    return bool(np.cbrt(statistic / freedom) > 1 - variance + _Z_ASSOCIATED * np.sqrt(variance))
