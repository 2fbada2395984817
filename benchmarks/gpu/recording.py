"""This module catches the programs that seldojax builds, and makes it plan as it would on a GPU.

seldojax lowers and compiles each program itself, so two methods of JAX see them all, in any
version. Single operations that run outside those programs are not caught.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from unittest.mock import patch

import jax
import numpy as np
from jax.stages import Compiled, Lowered, Traced
from jaxtyping import PyTree

from gpu.loops import NamedLoops, Place

# JAX's allocator may use this share of a card's memory, unless it is told otherwise.
JAX_MEMORY_SHARE = 0.75
THREADS_ON_A_GPU = 2


class Recording:
    """A `Recording` holds what the programs of this process have done.

    Attributes:
        running: whether programs are run. Otherwise they return zeros at once.
        calls: how often each program was called.
        counts: for each loop, how often it was reached and how many turns it took in all.
    """

    def __init__(self) -> None:
        """Take the place of JAX's compiler for the rest of the process."""
        self.running = True
        self.calls: Counter[Program] = Counter()
        self.counts: defaultdict[Place, np.ndarray] = defaultdict(partial(np.zeros, 2, np.int64))
        self.lock = threading.RLock()
        self._naming = threading.local()
        programs: dict[Lowered, Program] = {}
        lower = Traced.lower
        self.compile = Lowered.compile

        def lower_and_keep(traced: Traced, **options: object) -> Lowered:
            lowered = lower(traced, **options)
            name = vars(self._naming).get("name", traced.fun_name)
            programs[lowered] = Program(name, traced, self)
            return lowered

        patch.object(Traced, "lower", lower_and_keep).start()
        patch.object(Lowered, "compile", lambda lowered, options=None: programs[lowered]).start()

    def plan_for_gpu(self, memory: int) -> None:
        """Make sweeps choose their blocks as they would on a card with this many bytes."""
        from seldojax.experiments.workers import Workers

        make = Workers.__init__
        compile_program = Workers.compile

        def make_for_gpu(workers: Workers, *args: object) -> None:
            make(workers, *args)
            workers.on_cpu = False
            workers.threads = THREADS_ON_A_GPU

        def compile_named(workers: Workers, fn: Callable, *args: object, **named: object) -> object:
            with patch.dict(vars(self._naming), name=_name_of(fn)):
                return compile_program(workers, fn, *args, **named)

        statistics = {"bytes_limit": int(JAX_MEMORY_SHARE * memory)}
        patch.object(jax.Device, "memory_stats", lambda device: statistics).start()
        patch.object(Workers, "__init__", make_for_gpu).start()
        patch.object(Workers, "compile", compile_named).start()


class Program(Compiled):
    """A `Program` stands in for a compiled program, and counts its calls and its loops' turns."""

    def __init__(self, name: str, traced: Traced, recording: Recording) -> None:
        """Keep a traced function. Nothing is compiled until it is needed."""
        self.name = name
        self._traced = traced
        self._recording = recording
        self._x64 = jax.enable_x64.value

    @property
    def largest_result(self) -> str:
        """Return the shape of the largest result. In a sweep, it starts with the block's width."""
        largest = max(jax.tree.leaves(self._traced.out_info), key=lambda shape: shape.size)
        return " x ".join(map(str, largest.shape)) or "1"

    def __call__(self, *args: PyTree) -> PyTree:
        """Run the program on the CPU, or return zeros if the recording runs nothing."""
        recording = self._recording
        with recording.lock:
            recording.calls[self] += 1
            if not recording.running:
                return jax.tree.map(_zeros, self._traced.out_info)
            program, places = self._on_cpu
            results, counts = program(*jax.tree.leaves(args))
            for place, count in zip(places, np.asarray(counts), strict=False):
                recording.counts[place] += count
        return jax.tree.unflatten(self._traced.out_tree, results)

    def compiled_for(
        self, device: jax.Device, *, counting: bool = False
    ) -> tuple[Compiled, list[Place]]:
        """Return the program as compiled for a device, and the places of its loops by number."""
        places: list[Place] = []

        def named(*args: jax.Array) -> tuple[list[jax.Array], jax.Array | None]:
            loops = NamedLoops(counting=counting)
            results = loops.evaluate(self._traced.jaxpr, (), *args)
            places.extend(loops.places)
            return results, loops.counts[...] if counting else None

        sharding = jax.NamedSharding(jax.sharding.Mesh([device], ["device"]), jax.P())
        with jax.enable_x64(self._x64):
            shapes = [
                jax.ShapeDtypeStruct(
                    x.shape, x.dtype, weak_type=x.weak_type, sharding=None if counting else sharding
                )
                for x in self._traced.jaxpr.in_avals
            ]
            lowered = jax.jit(named, keep_unused=True).lower(*shapes)
            return self._recording.compile(lowered), places

    @cached_property
    def _on_cpu(self) -> tuple[Compiled, list[Place]]:
        """Return the program that counts turns, and the places of its loops."""
        return self.compiled_for(jax.devices()[0], counting=True)


def _zeros(shape: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
    """Return an array of zeros, or of equal keys. It takes no memory until it is written to."""
    if jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key):
        return jax.numpy.broadcast_to(jax.random.key(0), shape.shape)
    return np.zeros(shape.shape, shape.dtype)


def _name_of(fn: Callable) -> str:
    """Return a function's name. A partial one's is followed by those of the functions it holds."""
    if isinstance(fn, partial):
        held = [_name_of(x) for x in fn.args if isinstance(x, partial) or hasattr(x, "__code__")]
        return " ".join([_name_of(fn.func), *held])
    return getattr(fn, "__name__", type(fn).__name__)
