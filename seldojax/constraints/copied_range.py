"""Recognising a declared range that was copied from the rows' own extremes.

An exact bound needs a range that holds every value in the population. The extremes of a sample
leave out the rare, large values that such a bound allows for, so they make it too narrow.

Take the distance d1 from an end of the range to the nearest value, and the distance d2 to the
second nearest. If the end is a true limit, and values grow no denser towards it, then d1 / d2 is
below any p with chance at most p. An end that was copied has a ratio near zero. The end is known
only to its last digit, so d1 counts as no less than one unit of that digit. This spares round ends
such as 0, 1 and 100, and any end that two or more rows reach.

Extremes that were rounded to a few digits, as in (-3.1, 3.4), escape that test. They show in
another way: the range is lopsided, and each end has only a row or so within its last digit. And an
extreme that the data itself has rounded, such as an amount in cents, is an end that is no round
number and that exactly one row has.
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
# Of 500 normal values, more lie within 0.1 of a rounded extreme about 2% of the time.
_MOST_ROWS_AT_A_ROUNDED_END = 3
_LEAST_STEPS = 100  # An end that is this many units of its last digit has three digits.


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
    copied = (
        ratio < _LEAST_RATIO
        or _has_rounded_extremes(low, high, numbers)
        or _is_one_rows_value(high, numbers)
        or _is_one_rows_value(-low, -numbers)
    )
    if copied and len(np.unique(numbers)) > _MOST_LEVELS:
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
    has_a_long_end = _is_long(low) or _is_long(high)
    return math.prod(least_ratios) < _LEAST_RATIO or _is_lopsided(low, high) or has_a_long_end


def _is_long(end: float) -> bool:
    """This says whether a number has three digits or more, and is not round as 255 and 2.25 are."""
    steps = round(abs(end) / _last_digit(end))
    return steps > _LEAST_STEPS and end % 5 != 0 and steps % 25 != 0


def _is_one_rows_value(end: float, values: np.ndarray) -> bool:
    """This says whether an upper end is the largest value, and well clear of the next one."""
    second_largest, largest = np.partition(values, -2)[-2:]
    is_largest = math.isclose(end, largest, rel_tol=float(np.finfo(np.float32).eps))
    is_alone = end - second_largest > max(1.5 * _last_digit(end), 1e-4 * abs(end))
    return is_largest and is_alone and _is_long(end)


def _is_lopsided(low: float, high: float) -> bool:
    """This is false of ranges as people state them, such as (-2.4, 2.4), (0, 37) and (-15, 5)."""
    if low == -high or 0 in (low, high):
        return False
    unit = min(_last_digit(low), _last_digit(high))
    steps = [round(end / unit) for end in (low, high)]
    return max(map(abs, steps)) > 10 and any(step % 5 for step in steps)


def _has_rounded_extremes(low: float, high: float, values: np.ndarray) -> bool:
    unit = min(_last_digit(low), _last_digit(high))
    near_ends = [np.sum(values < low + unit), np.sum(values > high - unit)]
    few = all(1 <= rows <= _MOST_ROWS_AT_A_ROUNDED_END for rows in near_ends)
    inside = low - unit < values.min() and values.max() < high + unit
    return few and inside and _is_lopsided(low, high)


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
    unit_of_next = _place_value((written + unit).normalize())
    return float(unit_of_next if unit_of_next >= 100 * unit else unit)


def _place_value(number: Decimal) -> Decimal:
    return Decimal(10) ** int(number.as_tuple().exponent)
