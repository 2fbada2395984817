"""This module checks the numbers and names that users give to models and optimisers.

Each function takes the argument's `name`, and raises an `InputError` that mentions it.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import jax
import numpy as np

from seldojax.data.arrays import unmasked
from seldojax.errors import LARGEST_SEED, InputError, suggestion, whole_number

# These are NumPy's codes for complex numbers, text, bytes, dates and durations. It would convert
# them to floats without an error, and the result would mean something else.
_NOT_REAL_KINDS = "cUSMm"


def real_array(name: str, values: object) -> np.ndarray:
    """Copy `values` into a new float64 array. Masked values become NaN."""
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind in _NOT_REAL_KINDS:
            raise TypeError(f"its type is {array.dtype.name}")
        return array.astype(np.float64)
    except jax.errors.TracerArrayConversionError:
        raise InputError(
            f"{name} is being traced by JAX, but only a fitted model's predict can be: "
            "do this outside jit, vmap and grad"
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None


def finite_array(name: str, values: object) -> np.ndarray:
    """Copy `values` into a new float64 array, and refuse NaN and infinity."""
    array = real_array(name, values)
    if not np.isfinite(array).all():
        bad_cells = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        bad_rows = np.unique(bad_cells[:, 0])
        raise InputError(
            f"{name} has NaN or infinity in {len(bad_rows):,} of its rows, "
            f"first in row {bad_rows[0]:,}"
        )
    return array


def real_number(
    name: str, value: object, *, least: float = -math.inf, above: float = -math.inf
) -> float:
    """Return `value` as a finite float that is at least `least` and strictly above `above`."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if float(value) < least:
        raise InputError(f"{name} must be at least {least:g}, not {value}")
    if float(value) <= above:
        raise InputError(f"{name} must be above {above:g}, not {value}")
    return float(value)


def checked_seed(seed: object) -> int:
    """Return the argument `seed` as an int, if it is in the range that every generator takes."""
    return whole_number("seed", seed, 0, LARGEST_SEED)


def known_name(name: str, value: object, known: Iterable[str]) -> str:
    """Return the one of the lower-case names in `known` that `value` spells, in any letter case."""
    names = list(known)
    if not isinstance(value, str) or value.lower() not in names:
        raise InputError(f"There is no {name} {value!r}. {suggestion(value, names)}")
    return value.lower()


def positive_numbers(name: str, values: object) -> float | tuple[float, ...]:
    """Check a setting that is one positive number for all dimensions, or one for each."""
    array = real_array(name, values)
    if array.ndim > 1 or array.size == 0 or not (np.isfinite(array) & (array > 0)).all():
        raise InputError(
            f"{name} must be a positive number, or one for each dimension, not {values}"
        )
    return tuple(array.tolist()) if array.ndim else float(array)


def per_dimension(name: str, values: float | Sequence[float], dims: int) -> np.ndarray:
    """Expand a setting from `positive_numbers` to one number for each dimension of the data."""
    if np.size(values) not in (1, dims):
        raise InputError(f"{name} has {np.size(values)} values, but x has {dims} columns")
    return np.broadcast_to(values, dims)
