"""This script compiles every entry point's programs for an H100, on a machine with no GPU.

    python benchmarks/gpu_programs.py [--card FILE] [--release FOLDER] [--only JOB]... [--details]

It needs Linux and `jax[cuda13]` 0.12.2. FILE is XLA's description of the card, and is by default
h100.txtpb in SELDOJAX_DATA, the folder that holds gpa.csv. FOLDER holds the `seldojax` package of
another version, as `git archive` gives it.

Every figure is compiled, not run: it says what a GPU would be asked to do, and not how long that
would take. The compiled text says which loops make the host wait. To count their turns, the job is
run on the CPU with a GPU's shapes of loops.

A sweep would take too long to run in that way. So its turns are counted in a sweep of a few trials
at the real sizes, and its programs and their calls are those of the whole sweep, in which every
program returns zeros. A block takes as many turns as its slowest trial, so the count is somewhat
too low for a wide block.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from gpu.jobs import JOBS, Sweep
from processes import Row, markdown

COUNTED_TRIALS = 16
CAUSES_SHOWN = 8
SUMMED = ("Kernels", "Known loops", "Unknown loops", "Conditionals", "Calls", "Launches", "Waits")
# This holds a row for each program, and the job's waits for each cause.
Report = tuple[list[Row], dict[str, float]]


def report_on(job_name: str, card: str) -> Report:
    """Run a job in this process, and compile its programs for the card with this description."""
    from gpu.compiled import tally
    from gpu.recording import Recording
    from jax.experimental.topologies import get_topology_desc

    (gpu,) = get_topology_desc(platform="cuda", target_config=card, topology="1x1x1").devices
    recording = Recording()
    recording.plan_for_gpu(int(re.search(r"device_memory_size: (\d+)", card)[1]))
    job = JOBS[job_name]
    if isinstance(job, Sweep):
        job.run(COUNTED_TRIALS)
        recording.calls.clear()
        recording.running = False
        job.run(job.trials)
    else:
        job()

    rows: list[Row] = []
    waits: Counter[str] = Counter()
    for program, calls in recording.calls.items():
        compiled, places = program.compiled_for(gpu)
        parts = tally(compiled.as_text(), places, recording.counts)
        parts.waits["the end of a call"] = 1
        waits.update({cause: calls * count for cause, count in parts.waits.items()})
        memory = compiled.memory_analysis()
        buffers = memory.argument_size_in_bytes + memory.output_size_in_bytes
        rows.append(
            {
                "Program": f"`{program.name}`",
                "Largest result": program.largest_result,
                "GB": (buffers + memory.temp_size_in_bytes) / 1e9,
                "Kernels": parts.kernels,
                "Known loops": parts.known_loops,
                "Unknown loops": parts.unknown_loops,
                "Conditionals": parts.conditionals,
                "Callbacks and eigensolvers": parts.waiting_calls,
                "Calls": calls,
                "Launches": round(calls * parts.launches),
                "Waits": round(calls * parts.waits.total()),
            }
        )
    return rows, waits


def in_new_process(job: str, source: str, card: Path) -> Report:
    """Report on a job with the seldojax in the folder `source`."""
    environment = os.environ | {
        "PYTHONPATH": source,
        "JAX_PLATFORMS": "cpu",
        "SELDOJAX_LOOPS": "gpu",
        "SELDOJAX_CACHE": "off",
    }
    command = [sys.executable, __file__, "--card", card, "--run", job]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def summary(programs: list[Row]) -> Row:
    """Return a job's totals, and the memory of its largest program."""
    totals = {name: sum(row[name] for row in programs) for name in SUMMED}
    return {"Programs": len(programs), "Most GB": max(row["GB"] for row in programs)} | totals


def print_details(title: str, programs: list[Row], waits: dict[str, float]) -> None:
    """Print a job's programs, and the causes of most of its waits."""
    causes = Counter(waits).most_common(CAUSES_SHOWN)
    rows = [{"Waits": round(count), "Cause": cause} for cause, count in causes]
    print(f"\n## {title}\n\n{markdown(programs)}\n\n{markdown(rows)}", flush=True)


def main() -> None:
    """Report on the jobs that the command line names. With --run, be the process of one job."""
    parser = argparse.ArgumentParser(description=__doc__)
    default_card = Path(os.environ.get("SELDOJAX_DATA", "."), "h100.txtpb")
    parser.add_argument("--card", type=Path, default=default_card, help="a description of a GPU")
    parser.add_argument("--release", help="a folder that holds another version of seldojax")
    parser.add_argument("--only", action="append", choices=JOBS)
    parser.add_argument("--details", action="store_true", help="list the programs and the waits")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.card.is_file():
        parser.error(f"{arguments.card} does not exist. Give the card's description with --card.")
    if arguments.run:
        print(json.dumps(report_on(arguments.run, arguments.card.read_text())))
        return
    sources = {"this": str(Path(__file__).resolve().parents[1])}
    if arguments.release:
        sources["release"] = arguments.release
    rows = []
    for job in arguments.only or JOBS:
        for version, source in sources.items():
            programs, waits = in_new_process(job, source, arguments.card)
            rows.append({"Job": f"`{job}`", "Version": version} | summary(programs))
            if arguments.details:
                print_details(f"{job}, {version} version", programs, waits)
    print(f"\nCompiled for a GPU, not run.\n\n{markdown(rows)}")


if __name__ == "__main__":
    main()
