"""This module reads the names of returns in a policy's constraints.

The page and the monitor have a certificate and no logs, so they read the constraints' text here.
"""

import ast
from collections.abc import Sequence
from typing import Literal, NamedTuple

from seldojax.constraints.condition_parser import read_value
from seldojax.constraints.source import Source
from seldojax.data.quoting import Value, composed, quote_value

# These are the Seldonian Toolkit's names for `J`.
_TOOLKIT_NAMES = ("J_pi_new", "J_pi_new_IS", "J_pi_new_PDIS", "J_pi_new_WIS", "J_pi_new_US")


class NamedReturn(NamedTuple):
    """A `NamedReturn` says which return a name in a constraint stands for.

    Attributes:
        policy: "new" for `J`, "logged" for `J_logged`, and "always" for `J_always`.
        reward: the name of the reward's column.
        action: the action that `J_always` takes, and otherwise None.
    """

    policy: Literal["new", "logged", "always"]
    reward: str
    action: Value | None = None


def returns_by_name(rewards: Sequence[str]) -> dict[str, NamedReturn]:
    """Return what each spelling of `J` and `J_logged` stands for. The main reward comes first.

    >>> returns_by_name(["sale", "cost"])["J_logged_cost"]
    NamedReturn(policy='logged', reward='cost', action=None)
    """
    returns = {}
    for stem in ("J", "J_logged", *_TOOLKIT_NAMES):
        for position, reward in enumerate(rewards):
            named = NamedReturn("logged" if stem == "J_logged" else "new", reward)
            for name in _spellings(stem, position, reward):
                returns[name] = named
    return returns


def return_at(node: ast.AST, source: Source, rewards: Sequence[str]) -> NamedReturn | None:
    """Return the return that a node of a constraint names, or None if it is anything else.

    >>> source = Source('J_always("mail")')
    >>> return_at(source.parse(), source, ["sale"])
    NamedReturn(policy='always', reward='sale', action='mail')
    """
    match node:
        case ast.Name() | ast.Subscript():
            return returns_by_name(rewards).get(composed(source.name(node)))
        case ast.Call(func=ast.Name() as function, args=[argument], keywords=[]):
            name = composed(source.name(function))
            for position, reward in enumerate(rewards):
                if name in _spellings("J_always", position, reward):
                    return NamedReturn("always", reward, read_value(argument, source))
    return None


def fixed_actions_by_name(text: str, rewards: Sequence[str]) -> dict[str, NamedReturn]:
    """Return each `J_always(action)` in a constraint, under the name that the parser looks up.

    >>> fixed_actions_by_name("J >= J_always( 'mail' )", ["sale"])
    {'J_always("mail")': NamedReturn(policy='always', reward='sale', action='mail')}
    """
    source = Source(text)
    returns = {}
    for node in ast.walk(source.parse()):
        if isinstance(node, ast.Call) and (named := return_at(node, source, rewards)):
            assert named.action is not None
            returns[composed(f"{source.name(node.func)}({quote_value(named.action)})")] = named
    return returns


def _spellings(stem: str, position: int, reward: str) -> list[str]:
    """Return the ways to write a return of the reward column that is at this position."""
    if position == 0:
        return [stem]
    by_position = f"{stem}_[{position}]"
    if stem in _TOOLKIT_NAMES:
        return [by_position]
    return [by_position, composed(f"{stem}_{reward}")]
