"""This script measures how long a user waits for single calls. It needs Linux.

    python benchmarks/latency.py [--release FOLDER] [--only JOB]...

FOLDER holds the `seldojax` package of another version, as `git archive` gives it, which is timed in
the same run. Each job runs in a new process with an empty compile cache, so this module imports JAX
and seldojax only inside the jobs. The job `commands` reads gpa.csv from $SELDOJAX_DATA.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from processes import Row, describe_machine, markdown, time_seldojax

Figures = dict[str, float]


def seconds(call: Callable[[], object]) -> float:
    """Return the seconds that a call takes until its result is ready."""
    import jax

    began = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - began


def fit_tutorial(rows: int) -> Callable[[], object]:
    """Return a call that fits the tutorial problem to this many rows."""
    import jax
    import numpy as np

    from seldojax import qsa
    from seldojax.problems import tutorial as t

    key = jax.random.key(0)
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    return lambda: qsa(key, (x, x + noise), t.f_hat, t.PROBLEM.g_hats, 0.1, init=t.fit_line)


def certify_table(rows: int) -> Callable[[], object]:
    """Return a call that certifies demographic parity on this many rows."""
    import numpy as np

    from seldojax import certify

    rng = np.random.default_rng(0)
    table = {"sex": rng.choice(["F", "M"], rows), "p": rng.integers(2, size=rows)}
    asked = {"task": "classification", "prediction": "p"}
    return lambda: certify(table, "demographic_parity(sex) <= 0.1", 0.05, **asked)


def qsa() -> Figures:
    """Time a first fit, a repeated one, and fits with other rows and with another constant."""
    from seldojax.problems import tutorial

    figures = {"First `sj.qsa`": seconds(fit_tutorial(5000))}
    figures["A repeated call"] = statistics.median(seconds(fit_tutorial(5000)) for _ in range(21))
    figures["1% more rows"] = seconds(fit_tutorial(5050))
    tutorial.MOST_MSE = 1.9
    return figures | {"Another constant in a gHat": seconds(fit_tutorial(5050))}


def cached() -> Figures:
    """Time a first fit that finds the programs of the job `qsa` on disk."""
    return {"First `sj.qsa` in a new process, with the disk cache": seconds(fit_tutorial(5000))}


def certify() -> Figures:
    """Time a first certificate, and others for other numbers of rows.

    Those get a median, because one pause to collect garbage takes longer than several of them.
    """
    first = seconds(certify_table(5000))
    others = [seconds(certify_table(rows)) for rows in (5500, 6000, 6500)]
    return {
        "First `sj.certify`": first,
        "`sj.certify` on another number of rows": statistics.median(others),
    }


def memory() -> Figures:
    """Measure the peak memory of a process that fits and certifies tables of 500 sizes."""
    figures = {}
    for count in range(1, 501):
        rows = 1000 + 97 * count
        fit_tutorial(rows)()
        certify_table(rows)()
        if count in (250, 500):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            figures[f"Peak GB after `qsa` and `certify` at {count} sizes"] = peak
    return figures


def functions() -> Figures:
    """Time the first and the second call of each public function, on inputs of two sizes."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    import seldojax as sj
    from seldojax.estimators import SeldonianClassifier, SeldonianRegressor
    from seldojax.tables.synthetic import synthetic_loans

    key = jax.random.key(0)
    figures = {}

    def loss(theta: jax.Array, data: tuple[np.ndarray, np.ndarray]) -> jax.Array:
        x, y = data
        return jnp.abs(x @ theta - y)

    def calls_on(rows: int) -> dict[str, Callable[[], object]]:
        x = np.random.default_rng(0).normal(size=(rows, 3))
        loans = synthetic_loans(rows)
        y = x.sum(axis=1) + x[::-1, 0]
        data = (x, y)
        features = loans.drop(columns=["sex", "repaid"])
        constraint = (lambda t, d: 0.9 - loss(t, d), 0.05)
        problem = (lambda t, d: -loss(t, d), *constraint)
        classifier = SeldonianClassifier("demographic_parity(sex) <= 0.15", allow_constant=True)
        regressor = SeldonianRegressor("equal_mean_error(sex) <= 0.3")
        return {
            "tinv": lambda: sj.tinv(0.9, 2.0 + np.arange(rows)),
            "stddev": lambda: sj.stddev(y),
            "ttest_upper_bound": lambda: sj.ttest_upper_bound(y, 0.1),
            "predict_ttest_upper_bound": lambda: sj.predict_ttest_upper_bound(y, 0.1, 99),
            "least_squares": lambda: sj.least_squares(*data),
            "split_rows": lambda: sj.split_rows(key, rows),
            "minimize": lambda: sj.minimize(key, lambda t: loss(t, data).mean(), np.zeros(3)),
            "safety_test": lambda: sj.safety_test(np.zeros(3), data, *constraint),
            "certify": certify_table(rows),
            "select_candidate": lambda: sj.select_candidate(
                key, data, *problem, init=np.zeros(3), safety_rows=rows
            ),
            "qsa": lambda: sj.qsa(key, data, *problem, init=np.zeros(3)),
            "SeldonianRegressor.fit": lambda: regressor.fit(x, y, loans["sex"]),
            "SeldonianClassifier.fit": lambda: classifier.fit(
                features, loans["repaid"], loans["sex"]
            ),
            "SeldonianClassifier.predict": lambda: classifier.predict(features),
        }

    for rows in (2000, 200_000):
        for name, call in calls_on(rows).items():
            figures |= {f"{name}|{rows:,} rows, {x}": seconds(call) for x in ("first", "again")}
    return figures


JOBS = {job.__name__: job for job in (qsa, cached, certify, memory, functions)}


def in_new_process(job: str, source: str, cache: str) -> Figures:
    """Run a job with the seldojax in the folder `source`, and this compile cache."""
    environment = os.environ | {"PYTHONPATH": source, "SELDOJAX_CACHE": cache}
    return json.loads(
        subprocess.check_output([sys.executable, __file__, "--run", job], env=environment)
    )


def commands(source: str) -> Figures:
    """Time `fit`, `predict` and `certify` on the GPA file, each as a whole process."""
    data = Path(os.environ["SELDOJAX_DATA"], "gpa.csv")
    asked = [
        "--task",
        "regression",
        "--target",
        "gpa",
        "--constraint",
        "equal_mean_error(sex) <= 0.1",
    ]
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model.json"
        out = f"{folder}/out.csv"
        fit = ["fit", data, *asked, "--out", model]
        cache = {"SELDOJAX_CACHE": f"{folder}/cache"}
        jobs = {
            "Cold `seldojax fit` on the GPA file": fit,
            "The same with the disk cache": fit,
            "`seldojax predict`": ["predict", model, data, "--out", out],
            "`seldojax certify`": ["certify", out, *asked, "--prediction", "prediction"],
        }
        environment = cache | {"PYTHONPATH": source, "PYTHONSAFEPATH": "1"}
        return {name: time_seldojax(*job, **environment).seconds for name, job in jobs.items()}


def measure(source: str, jobs: list[str]) -> Figures:
    """Run the jobs with the seldojax in `source`. Only `qsa` and `cached` share a cache."""
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as caches:
        for job in jobs:
            cache = f"{caches}/{'qsa' if job == 'cached' else job}"
            figures |= commands(source) if job == "commands" else in_new_process(job, source, cache)
    return figures


def print_times(source: str, release: str | None, jobs: list[str]) -> None:
    """Print the times of some jobs, beside those of another release if one is given."""
    ours = measure(source, jobs)
    theirs = measure(release, jobs) if release else {}
    rows = []
    for name, value in ours.items():
        row: Row = {"Job": name, "Seconds": value}
        if theirs:
            row["Release"] = theirs[name]
            row["Times faster"] = theirs[name] / value
        rows.append(row)
    print(markdown(rows), flush=True)


def print_functions(source: str) -> None:
    """Print the figures of the job `functions`, with a row for each function."""
    rows: dict[str, Row] = {}
    for label, value in measure(source, ["functions"]).items():
        name, column = label.split("|")
        row = rows.setdefault(name, {"Seconds": f"`{name}`"})
        row[column] = value
    print(markdown(rows.values()), flush=True)


def main() -> None:
    """Run the jobs that the command line names. With --run, be the process of one job."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", help="a folder that holds another version of seldojax")
    parser.add_argument("--only", action="append", choices=[*JOBS, "commands"])
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(JOBS[arguments.run]()))
        return
    print(describe_machine())
    jobs = arguments.only or [*JOBS, "commands"]
    source = str(Path(__file__).resolve().parents[1])
    timed_jobs = [job for job in jobs if job not in ("memory", "functions")]
    if timed_jobs:
        print_times(source, arguments.release, timed_jobs)
    if "functions" in jobs:
        print_functions(source)
    if "memory" in jobs:
        print(measure(source, ["memory"]))


if __name__ == "__main__":
    main()
