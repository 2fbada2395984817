"""Checking rows of actions' probabilities, with one function for NumPy and JAX."""

import numpy as np

from seldojax.numerics.softmax import SUM_TOLERANCE

_HALF_A_PERCENT = 0.005  # the most by which a probability with two decimals is off
_MOST_ERROR = 0.03  # of a sum; more is likelier to come from a column that is missing
_FLOAT32_ERROR = 1e-5


def are_distributions(chances: np.ndarray) -> np.ndarray:
    """Say of each row whether it has no negative value and adds up to 1, but for rounding.

    >>> are_distributions(np.array([[0.3, 0.25, 0.46], [0.3, 0.25, 0.47]])).tolist()
    [True, False]
    """
    xp = chances.__array_namespace__()
    percents = 100 * chances
    with np.errstate(invalid="ignore"):  # an infinite value fails
        two_decimals = (abs(percents - xp.round(percents)) <= _FLOAT32_ERROR).all(axis=1)
        error = abs(chances.sum(axis=1) - 1)
    rounding = min(max(_HALF_A_PERCENT * chances.shape[1], SUM_TOLERANCE), _MOST_ERROR)
    tolerance = xp.where(two_decimals, rounding, SUM_TOLERANCE) + _FLOAT32_ERROR
    return (error <= tolerance) & (chances.min(axis=1) >= 0)
