"""This is the one place that compiles programs, keeps the recent ones and looks for them on disk.

`@compiled` takes the place of `jax.jit` throughout seldojax. It lets a new process load a program
without tracing it again, and it lets problems that differ only in their constants share one.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache as remembered
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.stages import Compiled, Wrapped
from jax.tree_util import PyTreeDef
from jaxtyping import ArrayLike, PyTree
from numpy.typing import DTypeLike

from seldojax.compiling import cache, overlap, tuning
from seldojax.compiling.lowering import calls_python, digest_of_text, jit_with_every_argument, lower
from seldojax.compiling.lru import LRUCache
from seldojax.data.arrays import is_traced
from seldojax.data.loops import loop_shapes
from seldojax.forking import refuse_forked_process

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

# These limit the memory that a long-running process holds, since a program takes some megabytes.
_MOST_PROGRAMS = 96
_MOST_JITTED_FUNCTIONS = 64


@dataclass(frozen=True, eq=False)
class Constant:
    """A `Constant` is a number or an array that a user's function closes over.

    It is an argument of the program, so another value needs no new program. Constants with equal
    keys are passed once, so that XLA still sees what several functions share.
    """

    value: PyTree
    key: Hashable


class Structure(NamedTuple):
    """A `Structure` is a pytree without its arrays, which can be part of a program's key.

    Attributes:
        tree: the pytree's definition.
        places: for each leaf, its position among the arrays, and whether it is a `Constant`.
    """

    tree: PyTreeDef
    places: tuple[tuple[int, bool], ...]

    def holding(self, arrays: Sequence[ArrayLike]) -> PyTree:
        """Return the pytree with these arrays in it."""
        leaves = [
            Constant(arrays[place], place) if is_constant else arrays[place]
            for place, is_constant in self.places
        ]
        return jax.tree.unflatten(self.tree, leaves)


class Program:
    """A `Program` has been found or traced, and may not be compiled yet.

    Attributes:
        shapes: the shapes of its results.
    """

    def __init__(self, shapes: PyTree[jax.ShapeDtypeStruct], make: Callable[[], Compiled]) -> None:
        """Keep the function that compiles the program, which is called at most once."""
        self.shapes = shapes
        self._state: Compiled | Callable[[], Compiled] = make
        self._lock = threading.Lock()
        self._has_started = False

    @classmethod
    def of(cls, compiled: Compiled) -> "Program":
        """Return a program that is compiled already."""
        program = cls(compiled.out_info, lambda: compiled)
        program.result()
        return program

    @property
    def is_ready(self) -> bool:
        """Return whether the program has been compiled."""
        return isinstance(self._state, Compiled)

    def result(self) -> Compiled:
        """Compile the program, or wait for the thread that is doing so, and return it."""
        with self._lock:
            if not isinstance(self._state, Compiled):
                self._state = self._state()  # This lets go of the lowered program, which is large.
            return self._state

    def start(self) -> None:
        """Start to compile on another thread. An error is raised by a later call of `result`."""
        if not (self.is_ready or self._has_started):
            self._has_started = True
            background = ThreadPoolExecutor(1)
            background.submit(self.result)
            background.shutdown(wait=False)


_programs: LRUCache[Program] = LRUCache(_MOST_PROGRAMS)
_jitted_functions: LRUCache[Wrapped] = LRUCache(_MOST_JITTED_FUNCTIONS)


def take_apart(tree: PyTree) -> tuple[Structure, list[ArrayLike]]:
    """Return a pytree's structure and its arrays, with one array for equal `Constant`s."""
    leaves, definition = jax.tree.flatten(tree)
    arrays: list[ArrayLike] = []
    place_of_key: dict[Hashable, int] = {}
    places = []
    for leaf in leaves:
        is_constant = isinstance(leaf, Constant)
        place = place_of_key.setdefault(leaf.key, len(arrays)) if is_constant else len(arrays)
        if place == len(arrays):
            arrays.append(leaf.value if is_constant else leaf)
        places.append((place, is_constant))
    return Structure(definition, tuple(places)), arrays


def compiled(fn: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Compile a function that reads nothing but its arguments, as `jax.jit` would.

    Positional arguments are pytrees of arrays, and keyword arguments are static. Together with the
    function's name they are its key in the caches. Under a caller's `jit` or `vmap`, the function
    becomes part of the caller's program.
    """
    name = f"{fn.__module__}.{fn.__qualname__}"

    @wraps(fn)
    def call(*args: Arguments.args, **static: Arguments.kwargs) -> Output:
        refuse_forked_process()
        structure, arrays = take_apart(args)
        key = name, structure, tuple(static.items())

        def jitted() -> Wrapped:
            def of_arrays(*arrays: ArrayLike) -> Output:
                # A GPU would otherwise multiply matrices with fewer digits than float32 has.
                with jax.default_matmul_precision("highest"), overlap.with_true_results():
                    return fn(*structure.holding(arrays), **static)

            of_arrays.__name__ = fn.__name__
            return jit_with_every_argument(of_arrays)

        if is_traced(arrays) or jax.config.values["jax_disable_jit"]:
            traced_key = key, loop_shapes()
            known = _jitted_functions.get(traced_key) or _jitted_functions.put(traced_key, jitted())
            return known(*arrays)
        options = tuning.options_for(name, args, static)
        program = build(jitted, arrays, _devices_of(arrays), key, options)
        attempt = overlap.attempt.get()
        if attempt is not None and (attempt.is_dry or not program.is_ready):
            attempt.is_dry = True
            program.start()
            return jax.tree.map(_zeros, program.shapes)
        return program.result()(*arrays)

    return call


def build(
    jitted: Callable[[], Wrapped],
    args: Sequence[PyTree],
    devices: Sequence[jax.Device],
    key: Hashable,
    options: tuning.CompilerOptions,
) -> Program:
    """Find a program in memory or on disk, or else trace it so that it can be compiled.

    Args:
        jitted: makes the jitted function. It is called only if the function must be traced.
        args: the arguments, or their shapes.
        devices: where the program will run.
        key: a value that settles all that the function does, or None. If it is None, or holds a
            user's code that has not been lowered on its own, the program is known by its text.
        options: XLA's options, which apply only on a CPU.
    """
    leaves, tree = jax.tree.flatten(args)
    signature = tree, *map(_signature, leaves), *map(_name_of, devices)
    settings = signature, _jax_settings(), *options.items()
    keys: list[Hashable] = [] if key is None else [(key, settings)]
    known = _programs.get(keys[0]) if keys else None
    if known is not None:
        return known

    def remember(program: Program) -> Program:
        for each_key in keys:
            _programs.put(each_key, program)
        return program

    lowered = None
    file_name = cache.name_for(keys[0]) if keys else None
    if file_name is None:
        lowered = lower(jitted(), args)
        text = lowered.as_text()
        # The text of a program that calls Python does not say what that Python does.
        if not calls_python(text):
            file_name = digest_of_text(text, str(lowered.out_tree), str(settings))
            keys.append(file_name)
            known = _programs.get(file_name)
            if known is not None:
                return remember(known)
    stored = None if file_name is None else cache.load(file_name, devices)
    if stored is not None:
        return remember(Program.of(stored))
    if lowered is None:
        lowered = lower(jitted(), args)
        text = lowered.as_text()
    if jax.config.read("jax_disable_most_optimizations"):
        options = options | tuning.UNOPTIMISED
    calls_lapack = "lapack" in text

    def compile_and_save() -> Compiled:
        # JAX declares only text and flags as options, but XLA takes numbers too.
        program = lowered.compile(options if devices[0].platform == "cpu" else None)  # type: ignore[arg-type]
        if file_name is not None:
            cache.save(file_name, program, devices, calls_lapack=calls_lapack)
        return program

    return remember(Program(lowered.out_info, compile_and_save))


def _zeros(shape: jax.ShapeDtypeStruct) -> np.ndarray:
    """Return the zeros that stand for a result in a dry run."""
    return np.zeros(shape.shape, shape.dtype)


def _signature(leaf: object) -> Hashable:
    """Return what a program depends on in one of its arguments."""
    if not hasattr(leaf, "shape") or not hasattr(leaf, "dtype"):
        return type(leaf).__name__
    return leaf.shape, _held_as(leaf.dtype, jax.enable_x64.value), getattr(leaf, "weak_type", False)


@remembered
def _held_as(dtype: DTypeLike, x64: bool) -> str:
    """Return the dtype in which JAX holds such an array. `x64` is here for the cache's key."""
    return str(jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))


def _jax_settings() -> Hashable:
    """Return the global settings that change what a function compiles to."""
    return (
        jax.enable_x64.value,
        jax.default_prng_impl.value,
        jax.threefry_partitionable.value,
        jax.config.read("jax_disable_most_optimizations"),
        loop_shapes(),
    )


def _devices_of(arrays: Sequence[ArrayLike]) -> list[jax.Device]:
    """Return the devices to which some array was committed, or else the default device."""
    for array in arrays:
        if isinstance(array, jax.Array) and array.committed:
            return list(array.sharding.device_set)
    chosen = jax.default_device.value
    if isinstance(chosen, str | None):
        return jax.local_devices(backend=chosen)[:1]
    return [chosen]


def _name_of(device: jax.Device) -> str:
    """Return a name for the device that is the same in every process."""
    return f"{device.device_kind} {device.id}"
