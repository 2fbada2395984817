"""Recognising a declared range that was copied from the rows' own extremes.

An exact bound needs a range that holds every value in the population. The extremes of a sample
leave out the rare, large values that such a bound allows for, so they make it too narrow.

Take the distance d1 from an end of the range to the nearest value, and the distance d2 to the
second nearest. If the end is a true limit, and values grow no denser towards it, then d1 / d2 is
below any p with chance at most p. An end that was copied has a ratio near zero. The end is known
only to its last digit, so d1 counts as no less than one unit of that digit. This spares round ends
such as 0, 1 and 100, and any end that two or more rows reach.
"""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike

from seldojax.errors import InputError

# The product of the two ends' ratios below which a range is refused. Uniform values between ends
# such as -pi and pi are the worst honest case, and fall below it 0.8% of the time.
_LEAST_RATIO = 1e-3
# Values with up to this many levels are ratings or prices, whose ends are real ones.
_MOST_LEVELS = 10


def refuse_copied_range(name: str, low: float, high: float, values: ArrayLike) -> None:
    """This raises an error if the range fits the extremes of `values` too closely for chance.

    `name` is what the user calls the range, such as "error_range".
    """
    if not could_be_copied(low, high):
        return
    numbers = np.asarray(values, float).ravel()
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) <= _MOST_LEVELS:
        return
    ratio = _ratio_at(high, numbers) * _ratio_at(-low, -numbers)
    if ratio < _LEAST_RATIO and len(np.unique(numbers)) > _MOST_LEVELS:
        raise InputError(
            f"{name} is ({low:g}, {high:g}), which is where these rows' own values end. A range"
            " that was read from the rows misses the rarer, larger values of the population, so it"
            " would give a false certificate. Give limits that no value can ever pass. If these are"
            " such limits, round them outwards."
        )


def could_be_copied(low: float, high: float) -> bool:
    """This says whether the ends have enough digits for any values to get them refused.

    Most ranges have round ends, and their values then need not be computed.
    """
    ends = [end for end in (low, high) if math.isfinite(end)]
    if len(ends) < 2:
        return False  # a range with an open end gives no exact bound
    least_ratios = [min(_last_digit(end) / (high - low), 1) for end in ends]
    return math.prod(least_ratios) < _LEAST_RATIO


def _ratio_at(end: float, values: np.ndarray) -> float:
    """This gives d1 / d2 for an upper end, or 1 if the values say nothing about it."""
    second_largest, largest = np.partition(values, -2)[-2:]
    rounding = float(np.finfo(np.float32).eps) * abs(end)
    nearest = max(abs(end - largest), _last_digit(end), rounding)
    second_nearest = end - second_largest
    return nearest / second_nearest if nearest < second_nearest else 1.0


def _last_digit(end: float) -> float:
    """This gives the place value of a number's last digit, as 0.01 for 3.14 and 100 for 500.

    Caps and prices often lie one unit below a round number, so 499 and 4.99 count as 500 and 5.
    """
    if end == 0:
        return math.inf
    written = abs(Decimal(repr(float(end)))).normalize()
    unit = _place_value(written)
    return float(max(unit, _place_value((written + unit).normalize())))


def _place_value(number: Decimal) -> Decimal:
    return Decimal(10) ** int(number.as_tuple().exponent)
