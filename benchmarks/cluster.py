"""This script runs the manual's recipes for clusters, and disturbs each sweep midway.

    python benchmarks/cluster.py machines [--trials 1500] [--only worker|client]
    python benchmarks/cluster.py slurm

It fails unless each table equals that of a local run. It needs Linux, root, `ip` from iproute2 and
the `cluster` extra. `machines` reads gpa.csv from the folder that SELDOJAX_DATA names. `slurm`
needs dask-jobqueue, and Debian's slurm-wlm and munge, whose services and settings it does not use.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cluster_hosts import Host, hosts, output_of, slurm, wait_until
from processes import Row, describe_machine, manifest_of, markdown
from sweeps import DEFINITIONS, SIZES, read_gpa, write_experiment

MANUAL = Path(__file__).parents[1] / "docs" / "running.md"
# These columns are scored on the truth, and their rounding depends on what is scored together.
SCORES = re.compile(r"loss|g_\d+|MAE")
SCORE_TOLERANCE = 1e-5
# A link stays cut for this long, which is more than Dask waits for an answer.
OUTAGE_SECONDS = 75

# These lines come before the manual's recipe for Slurm. The metric is in a module of the user's.
OWN_MODULE = """\
from dataclasses import replace
from seldojax.problems import tutorial

def absolute_errors(theta, data):
    return tutorial.squared_errors(theta, data) ** 0.5

problem = replace(tutorial.PROBLEM, metrics={"MAE": absolute_errors})
"""
PREAMBLE = """\
import seldojax as sj
from own_module import problem

sizes = [2048]
"""


def stored_trials(out: Path) -> int:
    """Return how many trials a sweep's folder holds so far."""
    ends = [map(int, file.stem.split("-")) for file in out.glob("blocks/[0-9]*.npz")]
    return sum(last - first + 1 for first, last in ends)


def compared(out: Path, local: Path) -> Row:
    """Return how a folder's table compares with the local run's, and stop if they differ."""
    table = pd.read_parquet(out / "trials.parquet")
    reference = pd.read_parquet(local / "trials.parquet")
    scores = [name for name in reference if SCORES.fullmatch(name)]
    pd.testing.assert_frame_equal(
        table.drop(columns=scores), reference.drop(columns=scores), check_exact=True
    )
    np.testing.assert_allclose(table[scores], reference[scores], rtol=0, atol=SCORE_TOLERANCE)
    return {
        "Rows equal to the local run's": len(table),
        "Largest difference in a score": (table[scores] - reference[scores]).abs().max(axis=None),
    }


def disturbed_sweep(
    start: Callable[[], subprocess.Popen], out: Path, log: Path, disturb: Callable[[], object]
) -> Row:
    """Start a sweep, and disturb it once it has stored some trials. If it stops, start it again."""
    began = time.perf_counter()
    sweep = start()
    wait_until(lambda: stored_trials(out) or sweep.poll() is not None, "the first trials")
    stored = stored_trials(out)
    if sweep.poll() is not None:
        raise SystemExit(f"The sweep ended before it was disturbed:\n{log.read_text()}")
    disturb()
    wait_until(lambda: sweep.poll() is not None, "the sweep")
    ending = "Finished"
    if sweep.returncode:
        print(log.read_text(), file=sys.stderr)
        ending = f"Stopped with status {sweep.returncode}, and was run again"
        if start().wait():
            raise SystemExit(log.read_text())
    return {
        "Trials stored by then": stored,
        "The sweep": ending,
        "Workers used": len(manifest_of(out)["devices"]),
        "Seconds": time.perf_counter() - began,
    }


def cut_for_a_while(host: Host) -> None:
    """Cut a host's link, and mend it later."""
    host.set_link("down")
    time.sleep(OUTAGE_SECONDS)
    host.set_link("up")


def machines(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Run `seldojax sweep` with the client, the scheduler and two workers on four hosts."""
    keys = {"task": "classification", "target": "gpa", "constraints": DEFINITIONS[:1]}
    file = write_experiment(
        scratch, read_gpa(keys["task"]), **keys, sizes=SIZES, trials=arguments.trials
    )
    command = [sys.executable, "-m", "seldojax", "sweep", file, "--out"]
    output_of(*command, scratch / "local")
    dask = [sys.executable, "-m", "dask"]
    for name in arguments.only or ["worker", "client"]:
        with hosts(4) as (client, scheduler, *workers):
            address = f"tcp://{scheduler.address}:8786"
            # Each host but the client has an empty folder in place of the one with the table, the
            # results and the compile cache.
            log = scratch / "dask.log"
            scheduler.start(
                *dask, "scheduler", "--host", scheduler.address, log=log, hiding=scratch
            )
            for worker in workers:
                worker.start(*dask, "worker", address, "--nthreads", 16, log=log, hiding=scratch)
            wait_until(lambda log=log: log.read_text().count("Registered to") == 2, "the workers")
            words, disturb = {
                "worker": ("A worker's link is cut", partial(workers[0].set_link, "down")),
                "client": (
                    "The client's link is cut for a while",
                    partial(cut_for_a_while, client),
                ),
            }[name]
            out = scratch / name
            own_log = scratch / f"{name}.log"
            start = partial(client.start, *command, out, "--scheduler", address, log=own_log)
            row = disturbed_sweep(start, out, own_log, disturb)
        log.rename(scratch / f"{name}-dask.log")
        yield {"Midway": words} | row | compared(out, scratch / "local")


def cancel_a_job(host: Host) -> None:
    """Cancel one of the jobs that are running."""
    running = output_of(*host.command("squeue", "--noheader", "--states=R", "--format=%i")).split()
    output_of(*host.command("scancel", running[0]))


def slurm_queue(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Run the manual's recipe for Slurm, as it is written there."""
    (recipe,) = re.findall(r"```py\n(from dask_jobqueue.*?)```", MANUAL.read_text(), re.DOTALL)
    (trials,) = re.findall(r"trials=(\w+)", recipe)
    (scratch / "own_module.py").write_text(OWN_MODULE)
    (scratch / "recipe.py").write_text(PREAMBLE + recipe)
    (scratch / "local.py").write_text(
        f"{PREAMBLE}sj.sweep(problem, sizes, trials={trials}, out={str(scratch / 'local')!r},"
        " progress=False)"
    )
    output_of(sys.executable, scratch / "local.py")
    folder = scratch / "slurm"
    folder.mkdir()
    scratch.chmod(0o755)
    with slurm(folder) as host:
        log = folder / "recipe.log"
        start = partial(host.start, sys.executable, scratch / "recipe.py", log=log)
        row = disturbed_sweep(start, folder / "results", log, partial(cancel_a_job, host))
    yield {"Midway": "A job is cancelled"} | row | compared(folder / "results", scratch / "local")


def main() -> None:
    """Run the job that the command line names, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave logs and tables")
    commands = parser.add_subparsers(required=True)
    of_machines = commands.add_parser("machines", help=machines.__doc__)
    of_machines.add_argument("--trials", type=int, default=1500)
    of_machines.add_argument("--only", action="append", choices=["worker", "client"])
    of_machines.set_defaults(job=machines)
    of_slurm = commands.add_parser("slurm", help=slurm_queue.__doc__)
    of_slurm.set_defaults(job=slurm_queue)
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        raise SystemExit("Only root can make network namespaces.")
    # The hosts are then removed after a `kill`, as they are after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.keep or Path(temporary)).resolve()
        scratch.mkdir(exist_ok=True)
        os.environ["SELDOJAX_CACHE"] = str(scratch / "cache")
        print(markdown(arguments.job(arguments, scratch)))


if __name__ == "__main__":
    main()
