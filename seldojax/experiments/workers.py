"""This module compiles and runs a sweep's programs on every core and local device, and times them.

Threads give the parallelism on a CPU, where XLA releases Python's lock and each program mostly uses
one core. Several devices share each program's leading axis.
"""

import os
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Wrapped
from jaxtyping import Array, ArrayLike, PyTree

from seldojax.compiling.lowering import jit_with_every_argument
from seldojax.compiling.programs import Program, build, take_apart
from seldojax.compiling.tuning import BATCHED, CompilerOptions
from seldojax.errors import counted

Item = TypeVar("Item")
Output = TypeVar("Output")

# The numbers below trade memory against keeping the processors busy, and each is a judgement.

# On a CPU, the working arrays of each thread get 64 MiB, however many threads there are. Blocks
# then round alike on every machine, so a cluster gives the same trials as a laptop.
_CPU_BYTES_EACH = 2**26
_MOST_THREADS = 16
# On a GPU, one thread prepares a block while the other's runs. The counts of memory are rough, so
# the threads together plan for half of it.
_THREADS_ON_A_GPU = 2
_GPU_HEADROOM = 2
# Some of JAX's allocators keep no statistics. The GPU is then taken to have a small card's memory.
_ASSUMED_GPU_BYTES = 2**33
# Each thread has this many tasks queued, so that none idles while the caller stores a result.
_TASKS_AHEAD = 8

_AXIS = "devices"
_ON_EVERY_DEVICE = PartitionSpec()
_SPLIT_AMONG_DEVICES = PartitionSpec(_AXIS)


class Workers:
    """`Workers` is a pool of threads, each of which runs programs across all the local devices.

    Attributes:
        devices: the local devices.
        on_cpu: whether they are CPUs.
        cores: the number of cores to use.
        threads: the number of programs that run at once.
        seconds: the wall time that has been spent, by the name of each phase.
    """

    def __init__(self, cores: int | None = None) -> None:
        """Make the pool for this many cores, or for all that the process may use."""
        self.devices = jax.local_devices()
        self.on_cpu = self.devices[0].platform == "cpu"
        self.cores = min(cores or _count_cores(), _MOST_THREADS)
        self.threads = max(1, self.cores // len(self.devices)) if self.on_cpu else _THREADS_ON_A_GPU
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._mesh = Mesh(np.array(self.devices), (_AXIS,))
        self._x64 = jax.enable_x64.value
        self._busy_seconds: defaultdict[str, float] = defaultdict(float)
        self._compiling: list[Future[object]] = []
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(self.threads)

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        self._pool.shutdown(cancel_futures=True)
        self._compiling.clear()

    def describe(self) -> str:
        """Return words for the hardware, such as "1 cpu device on 2 cores"."""
        kinds = Counter(device.device_kind for device in self.devices)
        devices = ", ".join(counted(count, f"{kind} device") for kind, count in kinds.items())
        return f"{devices} on {counted(self.cores, 'core')}" if self.on_cpu else devices

    @property
    def places(self) -> int:
        """Return how many pieces of work run at once, which is one for each thread and device."""
        return self.threads * len(self.devices)

    @property
    def bytes_each(self) -> int:
        """Return the memory that one thread's program may use on each device."""
        if self.on_cpu:
            return _CPU_BYTES_EACH
        smallest = min(map(_memory_of, self.devices))
        return smallest // (_GPU_HEADROOM * self.threads)

    def replicate(self, arrays: PyTree[ArrayLike]) -> PyTree[Array]:
        """Put a copy of the arrays on each device, so that calls need not send them again."""
        if len(self.devices) == 1:
            return jax.device_put(arrays)
        return jax.device_put(arrays, NamedSharding(self._mesh, _ON_EVERY_DEVICE))

    def compile(
        self,
        fn: Callable[..., PyTree[Array]],
        shared: PyTree[ArrayLike],
        *split: PyTree[ArrayLike | jax.ShapeDtypeStruct],
        key: Hashable = None,
        options: CompilerOptions = BATCHED,
    ) -> Program:
        """Trace `fn(shared, *split)` now, and compile it in the background.

        Args:
            fn: the function. Its results are split among the devices by their first axis.
            shared: an argument of which every device gets the whole.
            split: the other arguments or their shapes. Each device gets its share of their first
                axis.
            key: a value that settles all that `fn` does, as in `build`, or None.
            options: XLA's options for a CPU, from `compiling.tuning`.
        """
        structure, shared_arrays = take_apart(shared)

        def program(arrays: list[Array], *parts: PyTree[Array]) -> PyTree[Array]:
            with jax.default_matmul_precision("highest"):
                return fn(structure.holding(arrays), *parts)

        started = build(
            partial(self._jit, program, len(split)),
            (shared_arrays, *split),
            self.devices,
            None if key is None else (key, structure),
            options,
        )
        self._compiling.append(self._submit(started.result))
        return started

    def finish_compiling(self) -> None:
        """Wait until every program has been compiled."""
        with self.timing("compile"):
            wait(list(self._compiling))

    def call(
        self, phase: str, program: Program, shared: PyTree[ArrayLike], *split: PyTree[ArrayLike]
    ) -> PyTree[Array]:
        """Run a program to its end on this thread, and count the time towards `phase`."""
        compiled = program.result()
        with self.busy(phase):
            _, shared_arrays = take_apart(shared)
            return jax.block_until_ready(compiled(shared_arrays, *split))

    def map(self, task: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """Run the task for each item on the pool's threads, and yield the results in order.

        It first waits for the compiler, so that the time is counted under the right phase.
        """
        self.finish_compiling()
        began = time.perf_counter()
        pending: deque[Future[Output]] = deque()
        for item in items:
            pending.append(self._submit(partial(task, item)))
            if len(pending) > _TASKS_AHEAD * self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        self._share_among_phases(time.perf_counter() - began)

    @contextmanager
    def busy(self, phase: str) -> Iterator[None]:
        """Count the time that one of the pool's threads spends on a phase, within `map`."""
        began = time.perf_counter()
        yield
        with self._lock:
            self._busy_seconds[phase] += time.perf_counter() - began

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the wall time that the calling thread spends on a phase, outside `map`."""
        began = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - began

    def _share_among_phases(self, wall_seconds: float) -> None:
        """Divide wall time among the phases, in proportion to the threads' time on each."""
        with self._lock:
            total = sum(self._busy_seconds.values()) or 1
            for phase, seconds in self._busy_seconds.items():
                self.seconds[phase] += wall_seconds * seconds / total
            self._busy_seconds.clear()

    def _jit(self, program: Callable[..., PyTree[Array]], split_count: int) -> Wrapped:
        """Jit a program with one shared argument, followed by this many that are split."""
        if len(self.devices) == 1:
            return jit_with_every_argument(program)
        # Under `shard_map` the devices never communicate, so none waits for another's searches.
        specs = (_ON_EVERY_DEVICE, *[_SPLIT_AMONG_DEVICES] * split_count)
        sharded = jax.shard_map(
            program,
            mesh=self._mesh,
            in_specs=specs,
            out_specs=_SPLIT_AMONG_DEVICES,
            check_vma=False,
        )
        return jit_with_every_argument(
            sharded,
            in_shardings=tuple(NamedSharding(self._mesh, spec) for spec in specs),
            out_shardings=NamedSharding(self._mesh, _SPLIT_AMONG_DEVICES),
        )

    def _submit(self, task: Callable[[], Output]) -> Future[Output]:
        """Queue a task. It gets the caller's precision, which JAX keeps apart for each thread."""

        def with_callers_precision() -> Output:
            with jax.enable_x64(self._x64):
                return task()

        return self._pool.submit(with_callers_precision)


def _memory_of(device: jax.Device) -> int:
    """Return how many bytes JAX may allocate on a GPU."""
    statistics = device.memory_stats() or {}
    return statistics.get("bytes_limit") or _ASSUMED_GPU_BYTES


def _count_cores() -> int:
    """Return the number of cores that this process may use. Only some systems can restrict it."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
