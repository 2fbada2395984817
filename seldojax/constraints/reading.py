"""A constraint's measure and its confidence bound, in the terms in which the user wrote it.

The safety test works with g, which is safe at or below 0. For `disparate_impact(sex) >= 0.8`, g is
0.8 minus the ratio. People are shown the ratio. This module imports no JAX.
"""

import math
from typing import Any, NamedTuple, SupportsFloat


class Reading(NamedTuple):
    """What a constraint limits, as measured on some rows. A figure that is not known is None.

    Attributes:
        value: the estimate of what is limited. If two measures are compared, it is the left one
            minus the right one. In a longer chain of measures, it is the smallest margin.
        at_least, at_most: the limits on it. A band has both.
        lower_bound, upper_bound: the confidence bound on the side of the limit, or for a band, of
            the nearer limit.
        sides: if measures are compared with each other, their estimates from left to right.
    """

    value: float | None
    at_least: float | None
    at_most: float | None
    lower_bound: float | None = None
    upper_bound: float | None = None
    sides: tuple[float | None, ...] = ()

    @property
    def between(self) -> str:
        """What `value` is called, if measures are compared with each other."""
        return "difference" if len(self.sides) == 2 else "margin"

    def as_json(self) -> dict[str, Any]:
        """Return the fields as JSON, from which `Reading(**fields)` makes the reading again."""
        return self._asdict() | {"sides": list(self.sides)}

    def value_in_words(self) -> str:
        """Return the estimate for a table, such as "0.3333" or "0.52 vs 0.49"."""
        return " vs ".join(map(figure, self.sides or [self.value]))

    def bound_in_words(self) -> str:
        """Return the bound for a table, such as "at least 0.31" or "difference at most 0.02"."""
        if self.lower_bound is None and self.upper_bound is None:
            return figure(None)
        if self.lower_bound is None:
            words = f"at most {figure(self.upper_bound)}"
        else:
            words = f"at least {figure(self.lower_bound)}"
        return f"{self.between} {words}" if self.sides else words


def figure(value: SupportsFloat | None) -> str:
    """Write a number with four significant digits, or a dash if there is none."""
    return "-" if value is None or math.isnan(value) else f"{float(value):.4g}"


def finite(value: SupportsFloat) -> float | None:
    """Return the number as a float, or None if it is NaN or infinite, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None
