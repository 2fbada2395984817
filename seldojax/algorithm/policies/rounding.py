"""Recognising logged probabilities that were rounded, and by how much they may be off.

A probability of 1/30 that was saved as 0.03 makes its action's rewards count 11% too much. The
exact test stays valid if it is told the most by which each probability may be wrong. See
"Rounded probabilities" in docs/policies.md.
"""

import numpy as np
from jaxtyping import Float

# Beyond these numbers of digits, a float32 cannot show whether a value was rounded.
_MOST_DECIMALS = 5
_MOST_SIGNIFICANT_DIGITS = 4
_LEAST_SIGNIFICANT_DIGITS = 2  # so 0.8 beside 0.02 is taken as 0.80
_FLOAT32_ERROR = 1.2e-7  # its epsilon
# A design that uses this many of 0.1, 0.2, ..., 1 is less likely than a rounding to one decimal.
_MANY_TENTHS = 8

Probabilities = Float[np.ndarray, "steps ..."]


def rounding_errors(logged: Probabilities | None) -> Probabilities | None:
    """Return half of each probability's last digit, or None if the probabilities look exact.

    They look exact if they have all their digits, or if they are all round numbers such as 0.5,
    0.85 or 0.125, which a person chose.

    >>> rounding_errors(np.array([0.93, 0.03])).tolist()
    [0.005, 0.005]
    >>> rounding_errors(np.array([0.85, 0.05])) is None
    True
    """
    if logged is None or (logged.ndim == 2 and np.ptp(logged) == 0):
        return None
    values = np.unique(logged[logged > 0]).astype(float)
    decimals = _count_decimals(values, _MOST_DECIMALS)
    if decimals is not None and _are_round_numbers(values, decimals):
        return None
    # Either kind of rounding may explain the values, so the larger of the two errors is allowed.
    digits = _count_decimals(values / _next_power_of_ten(values), _MOST_SIGNIFICANT_DIGITS)
    if decimals is None and digits is None:
        return None
    errors = np.zeros(logged.shape)
    if decimals is not None:
        errors += 0.5 / 10**decimals
    if digits is not None:
        scale = _next_power_of_ten(np.where(logged > 0, logged, values[0]))
        errors = np.maximum(errors, 0.5 * scale / 10 ** max(digits, _LEAST_SIGNIFICANT_DIGITS))
    return errors


def describe_rounding(errors: Probabilities) -> str:
    """Return the sentences that a report gives to probabilities with these errors."""
    return (
        f"The logged probabilities look rounded, so the exact test allows each to be off by up to"
        f" {errors.max():.1g}. More digits would give a stronger test. If they are exact, say so"
        " with exact_probabilities=True or --exact-probabilities."
    )


def _count_decimals(values: np.ndarray, most: int) -> int | None:
    """Return the fewest decimals that write all these positive values, if `most` are enough."""
    for decimals in range(1, most + 1):
        if _are_multiples(values, 10.0**-decimals):
            return decimals
    return None


def _are_multiples(values: np.ndarray, step: float) -> bool:
    multiples = np.round(values / step)
    return bool(np.all((multiples > 0) & (abs(values - multiples * step) <= _FLOAT32_ERROR)))


def _are_round_numbers(values: np.ndarray, decimals: int) -> bool:
    """Say whether all the values end in 0 or 5, which rounded ones seldom do."""
    if decimals == 1:
        return len(values) < _MANY_TENTHS
    return _are_multiples(values, 5 * 10.0**-decimals)


def _next_power_of_ten(values: np.ndarray) -> np.ndarray:
    """Return the least power of ten above each value, or 1 if that is less."""
    exponents = np.floor(np.log10(values.astype(float)) + _FLOAT32_ERROR) + 1
    return 10.0 ** np.minimum(exponents, 0)
