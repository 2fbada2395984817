"""This script measures what a sweep on a Dask cluster costs beyond its arithmetic, in CPU time.

    python benchmarks/cluster_costs.py blocks [--trials 4000]
    python benchmarks/cluster_costs.py rehearse [--trials 1000000] [--threads 1600]

Both sweep the tutorial problem at its 12 sizes, with `classic` and least squares. The scheduler and
the workers are processes on this machine. It needs Linux and the `cluster` extra, but not root.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import distributed
import numpy as np
import psutil
from cluster_hosts import wait_until
from processes import Row, describe_machine, markdown

import seldojax as sj
from seldojax.experiments import cluster
from seldojax.experiments.blocks import Block
from seldojax.experiments.cluster_tasks import Reply
from seldojax.experiments.folder import Folder
from seldojax.experiments.plan import Plan, make_plan
from seldojax.experiments.settings import read_settings
from seldojax.experiments.trials import block_width, empty_block
from seldojax.experiments.workers import Workers
from seldojax.problems import tutorial
from seldojax.safety.status import Status

# In a rehearsal, this many workers share the threads. The client's work follows the threads alone.
WORKERS = 4
ON_THIS_MACHINE = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
# With these, glibc keeps the memory that a program frees, as docs/running.md advises.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "268435456"}

sweep = partial(sj.sweep, tutorial.PROBLEM, tutorial.SIZES, methods="classic", progress=False)


def plan_and_width(trials: int) -> tuple[Plan, int]:
    """Return the sweep's plan, and the number of trials in each of its blocks."""
    settings = read_settings(tutorial.PROBLEM, tutorial.SIZES, trials=trials, methods="classic")
    plan = make_plan(settings)
    with closing(Workers()) as workers:
        return plan, block_width(plan, workers)


def cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time that a process and its living children have used."""
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


@contextmanager
def dask(*arguments: object, **variables: str) -> Iterator[psutil.Process]:
    """Run a Dask command with these variables in its environment, until the end of the block."""
    command = [sys.executable, "-m", "dask", *map(str, arguments), *ON_THIS_MACHINE]
    with subprocess.Popen(
        command, env=os.environ | variables, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def scheduler(scratch: Path) -> Iterator[tuple[psutil.Process, distributed.Client]]:
    """Yield a scheduler's process, and a client of it."""
    file = scratch / "scheduler.json"
    with dask("scheduler", "--port=0", f"--scheduler-file={file}") as process:
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"), "Dask")
        with distributed.Client(json.loads(file.read_text())["address"]) as client:
            yield process, client


def blocks(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Give the CPU time of a block on one machine, and on a cluster with one worker."""
    _, width = plan_and_width(arguments.trials)

    def milliseconds(processes: dict[str, psutil.Process], **options: object) -> Row:
        """Take the difference of a long sweep and a short one, after one that compiles."""
        used = []
        for trials in (arguments.trials // 10, arguments.trials // 10, arguments.trials):
            with tempfile.TemporaryDirectory(dir=scratch) as out:
                before = [time.process_time(), *map(cpu_seconds, processes.values())]
                sweep(trials=trials, out=out, **options)
                after = [time.process_time(), *map(cpu_seconds, processes.values())]
            used.append(np.subtract(after, before))
        further_blocks = (arguments.trials - arguments.trials // 10) / width
        each = 1000 * (used[2] - used[1]) / further_blocks
        return dict(zip(["Client", *processes], each, strict=True))

    yield {"CPU ms for a block": "No cluster"} | milliseconds({}) | {"Scheduler": "", "Worker": ""}
    with scheduler(scratch) as (of_scheduler, client):
        for name, variables in {"One worker": {}, "With the two variables": KEEP_MEMORY}.items():
            with dask("worker", client.scheduler.address, "--nthreads=2", **variables) as of_worker:
                processes = {"Scheduler": of_scheduler, "Worker": of_worker}
                yield {"CPU ms for a block": name} | milliseconds(processes, scheduler=client)


def serve(address: str, threads: int) -> None:
    """Run workers that claim this many threads in all, until this process is ended."""

    logging.getLogger("distributed").setLevel(logging.ERROR)

    async def run_workers() -> None:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
        workers = [
            await distributed.Worker(address, nthreads=threads // WORKERS, **options)
            for _ in range(WORKERS)
        ]
        await workers[0].finished()

    asyncio.run(run_workers())


async def usual_width(width: int, packed: bytes) -> Reply[int]:
    """Stand in for the task that chooses a block's width."""
    return Reply("a rehearsal", width)


async def random_trials(
    example: Block, packed: bytes, trials: range, seconds: float
) -> Reply[Block]:
    """Stand in for the task that runs trials, with random numbers in the shapes of its arrays."""
    rng = np.random.default_rng(trials.start)
    arrays = {
        name: rng.random((*array.shape[:3], len(trials), *array.shape[4:])).astype(array.dtype)
        for name, array in example.arrays().items()
    }
    arrays["status"][:] = Status.FOUND
    return Reply("a rehearsal", Block(trials, **arrays, scored=True))


def rehearse(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Run a whole sweep in which each task returns random numbers at once, and time the rest."""
    plan, width = plan_and_width(arguments.trials)
    stand_ins = {
        "choose_width": partial(usual_width, width),
        "run_trials": partial(random_trials, empty_block(plan, range(1))),
    }
    # For each stored block, these are the CPU time and the wall time that storing it took.
    storing = []
    # These are the CPU times of the client, the scheduler and the workers at the start and the end
    # of the trials.
    marks = []
    save = Folder.save
    close = cluster.Cluster.close

    def timed_save(folder: Folder, block: Block) -> None:
        before = time.thread_time(), time.perf_counter()
        save(folder, block)
        storing.append(np.subtract((time.thread_time(), time.perf_counter()), before))

    def mark(*_: object) -> None:
        marks.append([time.process_time(), cpu_seconds(of_scheduler), cpu_seconds(of_workers)])

    def marking_close(runner: cluster.Cluster) -> None:
        close(runner)
        mark()

    with ExitStack() as stack:
        of_scheduler, client = stack.enter_context(scheduler(scratch))
        workers = multiprocessing.get_context("spawn").Process(
            target=serve, args=(client.scheduler.address, arguments.threads)
        )
        workers.start()
        stack.callback(workers.kill)
        of_workers = psutil.Process(workers.pid)
        client.wait_for_workers(WORKERS)
        stack.enter_context(patch.multiple(cluster, **stand_ins))
        stack.enter_context(patch.object(Folder, "save", timed_save))
        stack.enter_context(patch.object(cluster.Cluster, "close", marking_close))
        # The sweep logs one line, when the first worker has answered.
        table = sweep(trials=arguments.trials, out=scratch / "out", scheduler=client, log=mark)
        finishing = time.process_time() - marks[1][0]

    of_client, scheduling, sending = np.subtract(marks[1], marks[0])
    storing_cpu, storing_wall = np.sum(storing, axis=0)
    stored = sum(file.stat().st_size for file in scratch.glob("out/blocks/*"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"A block has {width} trials. {len(storing):,} tasks returned {stored / 1e9:.2f} GB."
        f" The table has {len(table):,} rows and takes {table.memory_usage().sum() / 1e9:.1f} GB."
        f" The client's peak was {peak / 1e9:.1f} GB."
        f" Storing took {storing_wall:.1f} s by the clock."
    )
    for part, seconds in {
        "Client: sending tasks and receiving answers": of_client - storing_cpu,
        "Client: storing": storing_cpu,
        "Client: final tables and figures": finishing,
        "Scheduler": scheduling,
        "All workers: Dask, and the random numbers": sending,
    }.items():
        yield {
            "Part": part,
            "CPU seconds": seconds,
            "ms for a task": 1000 * seconds / len(storing),
            "ms for a block": 1000 * seconds * width / arguments.trials,
        }


def main() -> None:
    """Run the job that the command line names, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    of_blocks = commands.add_parser("blocks", help=blocks.__doc__)
    of_blocks.add_argument("--trials", type=int, default=4000)
    of_blocks.set_defaults(job=blocks)
    of_rehearsal = commands.add_parser("rehearse", help=rehearse.__doc__)
    of_rehearsal.add_argument("--trials", type=int, default=1_000_000)
    of_rehearsal.add_argument("--threads", type=int, default=1600, help="of all the workers")
    of_rehearsal.set_defaults(job=rehearse)
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(markdown(arguments.job(arguments, Path(scratch))))


if __name__ == "__main__":
    main()
