"""This module lets programs compile on other cores while the caller traces the next ones.

Compiling is most of a single fit's time, and XLA uses about one core for each program. So a chain
of programs is first gone through as a dry run, in which a function under `@compiled` starts to
compile its program and returns zeros. Nothing here changes what is computed.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

Output = TypeVar("Output")


@dataclass
class Attempt:
    """An `Attempt` is one run through a chain of programs.

    Attributes:
        is_dry: whether it has become a dry run, by reaching a program that has yet to be compiled.
    """

    is_dry: bool = False


# `compiled` reads this. It holds only within one of the calls below, on its own thread.
attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def overlapping(call: Callable[[], Output]) -> Output:
    """Return `call()`, with all the programs that it runs compiled side by side.

    If any has to be compiled, `call` is made twice. So it must have no side effects, and must
    accept zeros from the functions that it calls.
    """
    first = Attempt()
    result = _make(first, call)
    return call() if first.is_dry else result


def compile_ahead(call: Callable[[], object]) -> None:
    """Start to compile the programs that `call` would run, and return without running any."""
    _make(Attempt(is_dry=True), call)


def with_true_results() -> AbstractContextManager[None]:
    """Have every program within this block run, even during a dry run.

    Tracing and users' code need this. They may keep what they compute, as a program keeps its
    constants, and a zero that was kept would reach the real run.
    """
    return _as_attempt(None)


def _make(this_attempt: Attempt, call: Callable[[], Output]) -> Output:
    """Make the call as this attempt. NumPy would warn of the arithmetic on zeros."""
    with _as_attempt(this_attempt), np.errstate(all="ignore"):
        return call()


@contextmanager
def _as_attempt(this_attempt: Attempt | None) -> Iterator[None]:
    """Set `attempt` for the length of a block."""
    token = attempt.set(this_attempt)
    try:
        yield
    finally:
        attempt.reset(token)
