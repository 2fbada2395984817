"""This module runs a sweep's blocks on a Dask cluster, whose workers run `cluster_tasks`.

One client serves every worker, so it does as little as it can. A task runs many blocks and scores
them, and the client only hands out ranges of trials and stores what comes back.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Generic, NamedTuple, TypeVar

from seldojax.errors import InputError, positive_number, printable
from seldojax.experiments.blocks import Block, Means, thetas_of
from seldojax.experiments.evaluation import runs_at_once
from seldojax.experiments.plan import Plan
from seldojax.experiments.runner import Batch

try:
    import dask
    import distributed
except ModuleNotFoundError as error:
    raise InputError(
        "A scheduler needs Dask. Install seldojax with its `cluster` extra."
    ) from error

from seldojax.experiments.cluster_tasks import Reply, choose_width, pack, run_trials, score_thetas

Answer = TypeVar("Answer")
Tag = TypeVar("Tag")

# The numbers below are judgements.

# Each thread in the cluster has this many tasks, of which one runs. That keeps it busy, and spares
# the scheduler a long sweep's whole list.
_TASKS_PER_THREAD = 2
# A task starts no further block after this long. Longer tasks would leave the client less to do,
# and shorter ones would lose less with their worker.
_TASK_SECONDS = 20
# A cluster with no workers gets this long for one to join, unless the variable says otherwise.
_WAIT_VARIABLE = "SELDOJAX_WORKER_WAIT"
_DEFAULT_WAIT_SECONDS = 300
# The client asks this often which workers the cluster has.
_POLL_SECONDS = 1

_KEPT = "If the sweep has a folder, its finished trials are kept, and running again does the rest."


class _Task(NamedTuple, Generic[Tag]):
    """A `_Task` is one call on a worker.

    Attributes:
        tag: says what the call is for, and stays on the client.
        arguments: the call's arguments, after the packed experiment.
        is_second_try: whether Dask has given it up once already.
    """

    tag: Tag
    arguments: Sequence[object]
    is_second_try: bool = False


class _WaitingTrials:
    """`_WaitingTrials` cuts the trials that no task has yet into ranges for tasks."""

    def __init__(self, plan: Plan, spans: Sequence[range], width: int) -> None:
        """Take the missing trials, and the number of trials in a block."""
        self._spans = deque(spans)
        self._width = width
        self._unfinished = sum(map(len, spans))
        runs_per_trial = len(plan.names) * len(plan.points) * len(plan.sizes)
        self._scored_at_once = runs_at_once(plan) // runs_per_trial

    def take(self, tasks: int) -> _Task[range] | None:
        """Return one of this many tasks that are to share the work, or None if no trial waits.

        It gets a whole number of blocks, so that they are the blocks of a run on one machine.
        """
        if not self._spans:
            return None
        most = min(self._scored_at_once, self._unfinished // tasks)
        count = self._width * max(1, round(most / self._width))
        span = self._spans.popleft()
        if len(span) > count:
            self._spans.appendleft(span[count:])
        return _Task(span[:count], (span[:count], _TASK_SECONDS))

    def finish(self, given: range, done: range) -> None:
        """Note that a task has done the first of its trials, and take back any others."""
        self._unfinished -= len(done)
        if len(done) < len(given):
            self._spans.appendleft(given[len(done) :])


class Cluster:
    """A `Cluster` is the `Runner` that uses Dask. Dask runs a lost worker's tasks again."""

    def __init__(
        self, plan: Plan, scheduler: str | distributed.Client, log: Callable[[str], object]
    ) -> None:
        """Connect to the scheduler at an address, or use a client that the user made."""
        self.devices: list[str] = []
        self._plan = plan
        self._log = log
        self._wait_seconds = _read_wait_seconds()
        self._owns_client = isinstance(scheduler, str)
        self._client = _connect(scheduler)
        self._packed: distributed.Future | None = None
        # This maps each reply that is being fetched to the Dask task that computes it.
        self._running: dict[Future[Reply], distributed.Future] = {}
        self._arrived: SimpleQueue[Future[Reply]] = SimpleQueue()
        # This is the number of threads of each worker, by its address, as of the last poll.
        self._threads: dict[str, int] = {}
        self._next_poll = time.monotonic()
        self._deadline_for_a_worker: float | None = None

    @property
    def machines(self) -> int:
        return max(1, len(self._threads_of_workers()))

    def run(self, spans: Sequence[range]) -> Iterator[Block]:
        # Only a worker knows its memory, so one is asked how wide a block should be.
        question = iter([_Task(None, ())])
        ((_, width),) = self._map(choose_width, lambda: next(question, None))
        return self._run_trials(_WaitingTrials(self._plan, spans, width))

    def score(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Means]]:
        # The workers score what they run, so these blocks were stored by a run on one machine.
        tasks = (_Task(batch, thetas_of(batch)) for batch in batches)
        return self._map(score_thetas, lambda: next(tasks, None))

    def close(self) -> None:
        for reply in self._running:
            reply.cancel()
        if self._owns_client:
            self._client.close()
        elif self._client.status == "running":
            self._client.cancel(list(self._running.values()))

    def _run_trials(self, waiting: _WaitingTrials) -> Iterator[Block]:
        """Yield scored blocks until they cover the trials that wait."""
        for given, block in self._map(run_trials, lambda: waiting.take(self._most_tasks)):
            waiting.finish(given, block.trials)
            yield block

    @property
    def _most_tasks(self) -> int:
        """Return how many tasks the cluster is given at once."""
        return _TASKS_PER_THREAD * max(1, sum(self._threads.values()))

    def _experiment(self) -> distributed.Future:
        """Return the packed experiment on the cluster, for every task to refer to.

        It is sent as a task, which the scheduler holds. If it were scattered to the workers as
        data, it could be lost with them. It is sent again only if Dask has given that task up.
        """
        if self._packed is None or self._packed.status == "error":
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
                self._packed = self._client.submit(bytes, pack(self._plan), pure=False)
        return self._packed

    def _map(
        self, fn: Callable[..., Reply[Answer]], next_task: Callable[[], _Task[Tag] | None]
    ) -> Iterator[tuple[Tag, Answer]]:
        """Run `fn` for each task, and yield its tag and its answer as they finish.

        `next_task` is asked whenever the cluster has room, even after it has returned None.

        Dask gives a task up once several workers have died with it. That also befalls a sound task
        when many workers are cancelled together, since Dask moves it from one of them to the next.
        So such a task gets a second try, once no more workers are leaving.
        """
        tasks: dict[Future[Reply], _Task[Tag]] = {}
        given_up: list[_Task[Tag]] = []
        while True:
            if time.monotonic() >= self._next_poll:
                earlier_workers = self._threads.keys()
                self._poll_workers()
                while given_up and earlier_workers <= self._threads.keys():
                    second_try = given_up.pop()._replace(is_second_try=True)
                    tasks[self._submit(fn, second_try.arguments)] = second_try
            while len(tasks) + len(given_up) < self._most_tasks and (task := next_task()):
                tasks[self._submit(fn, task.arguments)] = task
            if not tasks and not given_up:
                return
            # Failures come last, so that the answers which arrived with them are stored.
            for finished in sorted(self._wait_for_replies(), key=_has_failed):
                del self._running[finished]
                task = tasks.pop(finished)
                if _lost_its_workers(finished) and not task.is_second_try:
                    given_up.append(task)
                else:
                    yield task.tag, self._answer_of(_result_of(finished))

    def _answer_of(self, reply: Reply[Answer]) -> Answer:
        """Return a reply's answer, and announce its worker if that is new."""
        if reply.devices not in self.devices:
            self.devices.append(reply.devices)
            self._log(f"Using {printable(reply.devices)}")
        return reply.answer

    def _submit(self, fn: Callable[..., Reply], arguments: Sequence[object]) -> Future[Reply]:
        """Submit one task, and fetch its reply in the background."""
        with self._explaining_lost_connection():
            task = self._client.submit(fn, self._experiment(), *arguments, pure=False)

        # `task.result()` would block for ever if the last worker left with the answer.
        async def fetch() -> Reply:
            return await task

        # Dask declares Tornado's abstract loop, but always has the one that wraps asyncio's.
        loop = self._client.loop.asyncio_loop  # type: ignore[union-attr]
        reply = asyncio.run_coroutine_threadsafe(fetch(), loop)
        self._running[reply] = task
        reply.add_done_callback(self._arrived.put)
        return reply

    def _wait_for_replies(self) -> list[Future[Reply]]:
        """Return the replies that have arrived. If there are none, wait until the next poll."""
        try:
            first = self._arrived.get(timeout=max(0, self._next_poll - time.monotonic()))
        except Empty:
            self._require_workers()
            return []
        return [first, *(self._arrived.get() for _ in range(self._arrived.qsize()))]

    def _poll_workers(self) -> None:
        """Learn which workers the cluster has now."""
        self._threads = self._threads_of_workers()
        self._next_poll = time.monotonic() + _POLL_SECONDS
        if self._threads:
            self._deadline_for_a_worker = None

    def _require_workers(self) -> None:
        """Say so if the cluster has no workers, and raise an error if that lasts too long."""
        if self._threads:
            return
        limit = f"{self._wait_seconds:g} s"
        if self._deadline_for_a_worker is None:
            self._deadline_for_a_worker = time.monotonic() + self._wait_seconds
            state = "All Dask workers have left" if self.devices else "Dask has no workers"
            self._log(f"{state}. Waiting up to {limit} for one to join")
        elif time.monotonic() >= self._deadline_for_a_worker:
            raise InputError(
                f"The Dask cluster has had no workers for {limit}. Start some, or set"
                f" {_WAIT_VARIABLE} to more seconds. {_KEPT}"
            )

    def _threads_of_workers(self) -> dict[str, int]:
        """Return the number of threads of each worker that is in the cluster now."""
        with self._explaining_lost_connection():
            return self._client.nthreads()

    @contextmanager
    def _explaining_lost_connection(self) -> Iterator[None]:
        """Turn the many errors by which Dask reports a lost scheduler into one clear message."""
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise InputError(f"The connection to the Dask scheduler was lost. {_KEPT}") from error


def _read_wait_seconds() -> float:
    """Return how long to wait for a worker, as the environment sets it or else by default."""
    given: str | float = os.environ.get(_WAIT_VARIABLE) or _DEFAULT_WAIT_SECONDS
    # Text that is no number is left for `positive_number` to refuse.
    with suppress(ValueError):
        given = float(given)
    return positive_number(_WAIT_VARIABLE, given)


def _connect(scheduler: object) -> distributed.Client:
    """Return the client that the user passed, or a new one for the address that they passed."""
    if isinstance(scheduler, distributed.Client):
        return scheduler
    if not isinstance(scheduler, str):
        raise InputError(f"scheduler must be an address or a Dask Client, not {scheduler!r}")
    try:
        return distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {printable(scheduler)}: {printable(error)}"
        ) from error


def _has_failed(finished: Future[Reply]) -> bool:
    """Return whether a task was cancelled or raised an error."""
    return finished.cancelled() or finished.exception() is not None


def _lost_its_workers(finished: Future[Reply]) -> bool:
    """Return whether Dask gave a task up because the workers that had it died."""
    return not finished.cancelled() and isinstance(finished.exception(), distributed.KilledWorker)


def _result_of(finished: Future[Reply]) -> Reply:
    """Return a task's reply, or raise its error. The cluster's own failures are explained."""
    try:
        return finished.result()
    except distributed.KilledWorker as error:
        raise InputError(
            "Every Dask worker that ran one of the tasks died, the last at"
            f" {printable(error.last_worker.address)}. They may have run out of memory, or a"
            f" function of the problem may crash them: see their logs. {_KEPT}"
        ) from None
    except CancelledError:
        raise InputError(
            f"The Dask scheduler stopped, or it cancelled the sweep's tasks. {_KEPT}"
        ) from None
