"""This script runs large sweeps as cold processes.

    python benchmarks/sweeps.py scale [--trials 10000] [--method NAME]...
    python benchmarks/sweeps.py peer --peer PYTHON [--trials 50 1000] [--peer-trials 1]
    python benchmarks/sweeps.py rates [--trials 400]

SELDOJAX_DATA names the folder that holds gpa.csv.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from processes import Row, describe_machine, markdown, time_seldojax

SIZES = [round(size) for size in np.geomspace(433, 43_303, 10)]
DISPARATE_IMPACT = "min((PR | [M])/(PR | [F]), (PR | [F])/(PR | [M])) >= 0.8"
DEFINITIONS = [
    "disparate_impact(sex) >= 0.8",
    "demographic_parity(sex) <= 0.2",
    "equalized_odds(sex) <= 0.35",
    "equal_opportunity(sex) <= 0.2",
    "predictive_equality(sex) <= 0.2",
]
Rows = Iterator[Row]


def scale(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Time the tutorial experiment with some trials, and with ten times as many."""
    methods = [f"--method={name}" for name in arguments.method or ["classic"]]
    first = None
    for trials in (arguments.trials, 10 * arguments.trials):
        cost = time_seldojax(
            "reproduce", *methods, "--trials", trials, "--out", scratch / str(trials)
        )
        first = first or cost.seconds
        yield {
            "Trials": trials,
            "Seconds": cost.seconds,
            "Times the first": cost.seconds / first,
            "Peak GB": cost.gigabytes,
        }


def read_gpa(task: str) -> pd.DataFrame:
    """Return the GPA file. For classification, its target says whether the GPA is at least 3."""
    table = pd.read_csv(Path(os.environ.get("SELDOJAX_DATA", "."), "gpa.csv"))
    if task == "classification":
        table["gpa"] = (table["gpa"] >= 3).astype(int)
    return table


def write_experiment(folder: Path, table: pd.DataFrame, **keys: object) -> Path:
    """Write a table, and a TOML file that sweeps it with these keys. Return the latter."""
    table.to_csv(folder / "table.csv", index=False)
    keys = {"data": "table.csv", "baselines": []} | keys
    file = folder / "experiment.toml"
    file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return file


def gpa_sweep(scratch: Path, task: str, **keys: object) -> tuple[float, pd.DataFrame]:
    """Run `seldojax sweep` on the GPA file with these TOML keys. Return its seconds and summary."""
    file = write_experiment(scratch, read_gpa(task), task=task, target="gpa", **keys)
    with tempfile.TemporaryDirectory() as out:
        return time_seldojax("sweep", file, "--out", out).seconds, pd.read_csv(f"{out}/summary.csv")


def time_peer(python: str, data: Path, optimizer: str, trials: int) -> tuple[float, float, float]:
    """Run a sweep with the Seldonian Toolkit.

    Return the seconds that it took to start, its seconds for one trial at all the sizes, and its
    solution rate.
    """
    job = {"data": str(data), "target": "gpa", "constraint": DISPARATE_IMPACT, "sizes": SIZES}
    job |= {"optimizer": optimizer, "trials": trials, "workers": len(os.sched_getaffinity(0))}
    began = time.perf_counter()
    # Each core has a worker of its own, so a worker gets one thread.
    process = subprocess.run(
        [python, Path(__file__).parent / "peers" / "toolkit_sweep.py"],
        input=json.dumps(job),
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        raise SystemExit(process.stderr)
    seconds = time.perf_counter() - began
    answer = json.loads(process.stdout.splitlines()[-1])
    return seconds - answer["seconds"], answer["seconds"] / trials, answer["solution_rate"]


def peer(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Time a sweep of the GPA file under disparate impact, beside seldonian-experiments."""
    ours = {
        trials: gpa_sweep(
            scratch, "classification", constraints=DEFINITIONS[:1], sizes=SIZES, trials=trials
        )
        for trials in arguments.trials
    }
    peers = {}
    for name, optimizer, more in (("Adam", "adam", 1), ("Powell", "Powell", 10)):
        trials = arguments.peer_trials * len(os.sched_getaffinity(0)) * more
        start, per_trial, rate = time_peer(arguments.peer, scratch / "table.csv", optimizer, trials)
        peers[name] = (start, per_trial)
        print(
            f"The Toolkit with {name} is scaled up from {trials} trials; solution rate {rate:.2f}"
        )
    for trials, (seconds, summary) in ours.items():
        row = {"Trials": trials, "seldojax, s": seconds}
        for name, (start, per_trial) in peers.items():
            theirs = start + per_trial * trials
            row |= {
                f"Toolkit with {name}, s": theirs,
                f"Times faster than {name}": theirs / seconds,
            }
        yield row | {"Our solution rate": summary["solution_rate"].mean()}


def rates(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Yield solution and failure rates on the GPA file, at delta = 0.05. Nothing is timed."""
    sizes = [500, 2000, 10_000, 20_000, 43_303]
    cases = [("regression", "equal_mean_error(sex) <= 0.05", ["default", "classic"])]
    cases += [("classification", definition, ["default"]) for definition in DEFINITIONS]
    for task, constraint, methods in cases:
        keys = {"constraints": [constraint], "methods": methods, "sizes": sizes}
        _, summary = gpa_sweep(scratch, task, **keys, trials=arguments.trials)
        for method, rows in summary.groupby("method", sort=False):
            cells = {
                f"{row.m:,}": f"{row.solution_rate:.2f} / {row.loss:.3f}".replace("nan", "-")
                for row in rows.itertuples()
            }
            worst = {"Worst failure rate": f"{rows['failure_rate_1'].max():.3f}"}
            yield {"Constraint": f"`{constraint}`", "Method": f"`{method}`"} | cells | worst


def main() -> None:
    """Run the job that the command line names, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for job in (scale, peer, rates):
        parsers[job] = commands.add_parser(job.__name__, help=job.__doc__)
        parsers[job].set_defaults(job=job)
    parsers[scale].add_argument("--trials", type=int, default=10_000)
    parsers[scale].add_argument("--method", action="append", help="classic if omitted")
    parsers[peer].add_argument("--peer", required=True, help="a Python with seldonian-experiments")
    parsers[peer].add_argument("--trials", type=int, nargs="+", default=[50, 1000])
    parsers[peer].add_argument("--peer-trials", type=int, default=1, help="for each core")
    parsers[rates].add_argument("--trials", type=int, default=400)
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(markdown(arguments.job(arguments, Path(scratch))))


if __name__ == "__main__":
    main()
