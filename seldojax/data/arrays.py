"""This module converts users' values to arrays, and moves arrays between NumPy and JAX.

A value is *traced* inside `jit` or `vmap`, where JAX knows its shape but not its numbers. Values
that are not traced stay in NumPy ("on the host"), because JAX would compile every operation on
them again for each new shape.
"""

from collections.abc import Iterable
from types import ModuleType
from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree

from seldojax.errors import InputError

# This is an array of either library. It combines with jaxtyping, as in `Float[AnyArray, " rows"]`.
AnyArray: TypeAlias = np.ndarray | jax.Array
# These are single numbers, which are arrays with no axes while JAX traces them.
IntScalar: TypeAlias = int | Int[jax.Array, ""]
FloatScalar: TypeAlias = float | Float[jax.Array, ""]
# This selects rows, by their positions or as a range.
RowIndex: TypeAlias = Int[AnyArray, " rows"] | slice

_Array = TypeVar("_Array", np.ndarray, jax.Array)
_Value = TypeVar("_Value")

# `pick` joins at most this many slices. Each one adds an operation to compile, whereas a gather is
# a single but slower operation. The limit is a judgement.
_MOST_SLICES = 4


def is_traced(*values: object) -> bool:
    """Return whether JAX is tracing any leaf of these pytrees."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any of the values is traced, and otherwise NumPy."""
    return jnp if is_traced(values) else np


def refuse_tracers(*arguments: object) -> None:
    """Raise an error if a search on the host was called under `jit` or `vmap`."""
    if is_traced(arguments):
        raise InputError("The search runs on the host, and so not under jit or vmap")


def to_host(tree: PyTree[AnyArray]) -> PyTree[AnyArray]:
    """Return the pytree with NumPy arrays in place of all the leaves that are not traced."""
    return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), tree)


def to_device(tree: PyTree[AnyArray]) -> PyTree[jax.Array]:
    """Return the pytree with JAX's arrays as its leaves, which is what users expect back."""
    leaves, structure = jax.tree.flatten(tree)
    on_host = [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]
    transferred = iter(jax.device_put(on_host))
    on_device = [leaf if isinstance(leaf, jax.Array) else next(transferred) for leaf in leaves]
    return jax.tree.unflatten(structure, on_device)


def read_only(tree: PyTree[AnyArray]) -> PyTree[np.ndarray]:
    """Return the arrays as NumPy views that cannot be written to.

    A user's function then cannot change the rows, or the theta that is being certified.
    """
    refuse_tracers(tree)

    def locked(leaf: AnyArray) -> np.ndarray:
        view = np.asarray(leaf).view()
        view.flags.writeable = False
        return view

    return jax.tree.map(locked, tree)


def pick(values: _Array, indices: Iterable[int], axis: int = -1) -> _Array:
    """Return the entries at one or more indices along an axis, which is the last by default.

    Consecutive indices, or a few others, are taken as slices, which compile and run faster.
    """
    positions = list(map(int, indices))

    def at(index: slice | np.ndarray) -> _Array:
        whole_index: list[slice | np.ndarray] = [slice(None)] * values.ndim
        whole_index[axis] = index
        return values[tuple(whole_index)]

    start = positions[0]
    stop = start + len(positions)
    if positions == list(range(start, stop)):
        return at(slice(start, stop))
    if len(positions) > _MOST_SLICES:
        return at(np.array(positions))
    slices = [at(slice(position, position + 1)) for position in positions]
    return namespace(values).concatenate(slices, axis=axis)


def as_array(name: str, value: object) -> AnyArray:
    """Return `value` as an array of real numbers or booleans, in a dtype that JAX can hold.

    Unless 64-bit mode is on, JAX holds 32 bits. Floats are rounded to that, but an integer that
    does not fit is an error, since it would wrap around. `name` names the value in errors.
    """
    try:
        array = namespace(value).asarray(unmasked(value))
    except ValueError as error:
        raise InputError(f"{name} is ragged: its entries differ in length") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        raise InputError(f"{name} must hold real numbers or booleans, but holds {array.dtype}")

    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if dtype.kind in "iu" and np.any(narrowed != array):
        raise InputError(f"{name} has integers too large for {dtype}; convert them to floats")
    return narrowed


def as_floats(name: str, value: object) -> Float[AnyArray, "..."]:
    """Return `value` as an array of float32 or wider. `name` names the value in errors."""
    array = as_array(name, value)
    if array.dtype in (np.float32, np.float64):
        return array
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float32)
    return array.astype(jax.dtypes.canonicalize_dtype(float))


def unmasked(value: _Value) -> _Value | np.ndarray:
    """Return an array with NaN for its masked entries, and anything with no mask as it is.

    `np.asarray` would drop NumPy's mask, and so treat the numbers under it as data. The nullable
    arrays of pandas have such a mask too.
    """
    if np.ma.is_masked(value) and hasattr(value, "astype"):
        return np.ma.filled(value.astype(float), np.nan)
    return value


def as_traced_floats(name: str, value: object) -> jax.Array:
    """Do as `as_floats` does, within a function of (theta, data), whose arrays are typed as JAX's.

    On the host they are NumPy's, which have the same interface and keep their float64.
    """
    return cast(jax.Array, as_floats(name, value))
