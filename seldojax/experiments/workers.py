"""Running compiled programs on every core, and timing them."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import jax
from tqdm import tqdm

Item = TypeVar("Item")
Output = TypeVar("Output")

# One thread a program and a program a core is much faster than XLA's splitting of small loops.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}
_LESS_EFFORT: dict[str, Any] = {"xla_backend_optimization_level": 1}
_CPU_BYTES = 2**29  # for the working arrays of all threads together
_MOST_THREADS = 16


class Workers:
    """A thread for each core. `seconds` is wall time by phase."""

    def __init__(self, *, progress: bool) -> None:
        self.on_cpu = jax.default_backend() == "cpu"
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.count = min(cores or 1, _MOST_THREADS) if self.on_cpu else 2
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._progress = progress
        self._x64 = jax.enable_x64.value
        self._busy: defaultdict[str, float] = defaultdict(float)
        self._compiling: list[Future[Any]] = []
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(self.count)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    @property
    def bytes_each(self) -> int:
        """The memory that one thread's program may use."""
        if self.on_cpu:
            return _CPU_BYTES // max(self.count, 4)
        return jax.local_devices()[0].memory_stats()["bytes_limit"] // (4 * self.count)

    def compile(
        self, fn: Callable[..., Any], *args: Any, hot: bool = False
    ) -> Future[Callable[..., Any]]:
        """Trace `fn` now, and compile it in the background while the next one is traced.

        Only a `hot` program runs for long enough to repay the compiler's full effort.
        """
        options = _CPU_OPTIONS if hot else _CPU_OPTIONS | _LESS_EFFORT
        with jax.default_matmul_precision("highest"):
            lowered = jax.jit(lambda *a: fn(*a)).lower(*args)
        build = partial(lowered.compile, options if self.on_cpu else None)
        self._compiling.append(self._pool.submit(self._in_scope, build))
        return self._compiling[-1]

    def call(self, phase: str, program: Future[Callable[..., Any]], *args: Any) -> Any:
        """Run a program to its end, and count the time towards `phase`."""
        compiled = program.result()
        began = time.perf_counter()
        output = jax.block_until_ready(compiled(*args))
        with self._lock:
            self._busy[phase] += time.perf_counter() - began
        return output

    def map(
        self, task: Callable[[Item], Output], items: Iterable[Item], label: str
    ) -> Iterator[Output]:
        """Results in order. The wall time is shared among phases as the threads' time was."""
        with self.timing("compile"):
            wait(self._compiling)
        began = time.perf_counter()
        items = list(items)
        results = self._pool.map(lambda item: self._in_scope(lambda: task(item)), items)
        yield from tqdm(results, label, len(items), leave=False, disable=not self._progress)
        share = (time.perf_counter() - began) / (sum(self._busy.values()) or 1)
        for phase, busy in self._busy.items():
            self.seconds[phase] += busy * share
        self._busy.clear()

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - began

    def _in_scope(self, task: Callable[[], Output]) -> Output:
        with jax.enable_x64(self._x64):  # the caller's setting is local to its thread
            return task()
