"""Measures: the means that constraints are made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from seldojax.bounds.bound import Bound
from seldojax.bounds.sample import Support
from seldojax.bounds.statistics import CVaR, Quantile, Statistic
from seldojax.data.rows import RowFn
from seldojax.errors import InputError, positive_number, printable

UNNAMED = "g"


@dataclass(frozen=True, eq=False)
class DeclaredRange:
    """A range as the user gave it, with the values that it is about."""

    name: str  # for messages
    low: float
    high: float
    values: RowFn
    where: RowFn | None = None


@dataclass(frozen=True)
class Measure:
    """The mean of `fn(theta, data)`, one value per row, over the rows that `where` selects."""

    fn: RowFn
    name: str
    where: RowFn | None = None
    support: Support = field(default_factory=Support)
    smooth: RowFn | None = None  # a stand-in for fn that only a search may use
    bound: Bound | None = None  # by default, the one that suits the support
    conditions: tuple[Any, ...] = ()  # those of a text constraint that `where` applies
    smooth_where: RowFn | None = None  # a stand-in for a `where` that depends on theta: 0 to 1
    statistic: Statistic | None = None  # in place of the mean
    declared: DeclaredRange | None = field(default=None, compare=False, repr=False)


def measure(
    fn: RowFn,
    *,
    name: str | None = None,
    where: RowFn | None = None,
    range: Sequence[float] | None = None,
    binary: bool = False,
    smooth: RowFn | None = None,
    bound: Bound | None = None,
) -> Measure:
    """Declare what is known about a function that gives one value per row.

    Args:
        fn: a function of (theta, data).
        name: its label in reports.
        where: a function of (theta, data) that selects rows.
        range: (a, b), if every value lies from a to b. One end may be infinite. A value outside it
            fails the test.
        binary: whether every value is a or b, by default 0 or 1.
        smooth: a differentiable stand-in for `fn` that gives the gradient search its slopes.
        bound: a confidence bound in place of the default one.

    Returns:
        A measure. As a constraint, it says that the mean of the values is at most zero.

    >>> measure(lambda theta, data: data["wrong"] - 0.1, range=(-0.1, 0.9), binary=True).support
    Support(low=-0.1, high=0.9, binary=True)
    """
    for label, function in (("fn", fn), ("where", where), ("smooth", smooth)):
        if not callable(function) and (label == "fn" or function is not None):
            raise InputError(
                f"{label} must be a function of (theta, data), not {type(function).__name__}"
            )
    if name is None:
        name = _name_of(fn)
    if not isinstance(name, str) or not name:
        raise InputError(f"name must be text that is not empty, not {name!r}")
    if bound is not None and (isinstance(bound, type) or not isinstance(bound, Bound)):
        raise InputError(f"bound must be an instance with exact, upper and predict, not {bound!r}")
    if not isinstance(binary, bool):
        raise InputError(f"binary must be True or False, not {binary!r}")
    name = printable(name)
    support = read_support(range, binary)
    declared = DeclaredRange(f"The range of {name}", support.low, support.high, fn, where)
    return Measure(fn, name, where, support, smooth, bound, declared=declared)


def quantile(values: RowFn | Measure, level: float) -> Measure:
    """The least number that this share of the values do not exceed, in place of their mean.

    Args:
        values: a function of (theta, data) with one value per row, or a `measure`.
        level: from 0 to 1. The median's is 0.5.

    Returns:
        A measure. Its bounds are order statistics, which are exact with or without a range.

    >>> quantile(measure(lambda theta, x: x - theta, name="delay"), 0.9).name
    'quantile(delay, 0.9)'
    """
    return _with_statistic(values, "quantile", Quantile, level)


def cvar(values: RowFn | Measure, share: float) -> Measure:
    """The mean of the largest `share` of the values: their conditional value at risk.

    Args:
        values: as in `quantile`.
        share: from 0 to 1.

    Returns:
        A measure. Its upper bound is exact if the values have a highest possible one
        (Rockafellar and Uryasev, 2000).

    >>> cvar(measure(lambda theta, x: x - theta, name="delay"), 0.1).name
    'cvar(delay, 0.1)'
    """
    return _with_statistic(values, "cvar", CVaR, share)


def _with_statistic(values: RowFn | Measure, name: str, kind: Any, number: Any) -> Measure:
    inner = values if isinstance(values, Measure) else measure(values)
    if not positive_number(f"The second argument of {name}", number) < 1:
        raise InputError(f"The second argument of {name} must be below 1, not {number!r}")
    if inner.statistic is not None or inner.bound is not None:
        raise InputError(f"{name} needs a plain measure, with no bound or statistic of its own")
    return replace(inner, name=f"{name}({inner.name}, {number:g})", statistic=kind(float(number)))


def _name_of(fn: Any) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__).replace("<lambda>", UNNAMED)


def read_support(ends: Sequence[float] | None, binary: bool, name: str = "range") -> Support:
    if ends is None:
        return Support(0.0, 1.0, binary=True) if binary else Support()
    try:
        low, high = (float(end) for end in ends if not isinstance(end, str))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be two fixed numbers (low, high), not {ends!r}") from error
    if not low < high:
        raise InputError(f"{name} must have low < high, not {ends!r}")
    if binary and not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"the two values of a binary measure must be finite, not {ends!r}")
    return Support(low, high, binary)
