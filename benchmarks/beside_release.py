"""This script times the jobs that users wait longest for, beside another version. It needs Linux.

    python benchmarks/beside_release.py [--release FOLDER] [--only JOB]... [--repeats N]

FOLDER holds the `seldojax` package of the other version, as `git archive` gives it. Each job runs
in a new process with an empty compile cache, so this module imports JAX and seldojax only inside
the jobs. SELDOJAX_DATA names the folder that holds gpa.csv and adult_train.parquet.

A command is timed as a whole process. A call in Python is timed without its imports.
"""

import argparse
import compileall
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from latency import fit_tutorial, seconds
from processes import Cost, Row, describe_machine, markdown, time_python, time_seldojax
from sweeps import DEFINITIONS, SIZES, read_gpa, write_experiment

# A command's job writes its inputs to a folder, and returns the arguments of `seldojax`.
Command = Callable[[Path], list[object]]
# A call's job prepares its inputs, and returns the call to time.
Call = Callable[[], Callable[[], object]]


def sweep_gpa(
    task: str, constraint: str, trials: int, folder: Path, **others: object
) -> list[object]:
    """Sweep a model of the GPA file. By default it is linear, and there are 10 sizes."""
    keys = {"constraints": [constraint], "sizes": SIZES, "trials": trials} | others
    file = write_experiment(folder, read_gpa(task), task=task, target="gpa", **keys)
    return ["sweep", file, "--out", folder / "out"]


def sweep_adult(trials: int, folder: Path) -> list[object]:
    """Sweep a linear classifier of Adult, whose categories make about 100 features, at 5 sizes."""
    table = pd.read_parquet(Path(os.environ["SELDOJAX_DATA"], "adult_train.parquet"))
    keys = {"constraints": ["equalized_odds(sex) <= 0.15"], "trials": trials}
    keys["sizes"] = [2000, 4000, 8000, 16_000, 32_000]
    file = write_experiment(folder, table, task="classification", target="income", **keys)
    return ["sweep", file, "--out", folder / "out"]


def reproduce(options: list[str], folder: Path) -> list[object]:
    """Run the tutorial experiment at full size."""
    return ["reproduce", *options, "--out", folder / "out"]


def fit_gpa(task: str, constraint: str, folder: Path) -> list[object]:
    """Fit a linear model of the GPA file."""
    read_gpa(task).to_csv(folder / "gpa.csv", index=False)
    asked = ["--task", task, "--target", "gpa", "--constraint", constraint]
    return ["fit", folder / "gpa.csv", *asked, "--out", folder / "model.json"]


FEW_SIZES = [2000, 8000, 32_000]
COMMANDS: dict[str, Command] = {
    "sweep": partial(sweep_gpa, "classification", DEFINITIONS[0], 500),
    "sweep-5000": partial(sweep_gpa, "classification", DEFINITIONS[0], 5000),
    "sweep-odds": partial(sweep_gpa, "classification", DEFINITIONS[2], 1000),
    "sweep-regression": partial(sweep_gpa, "regression", "equal_mean_error(sex) <= 0.05", 1000),
    "sweep-network": partial(
        sweep_gpa, "classification", DEFINITIONS[0], 48, model="mlp", sizes=FEW_SIZES
    ),
    "sweep-trees": partial(
        sweep_gpa, "classification", DEFINITIONS[0], 16, model="trees", sizes=FEW_SIZES
    ),
    "sweep-adult": partial(sweep_adult, 200),
    "reproduce": partial(reproduce, []),
    "reproduce-classic": partial(reproduce, ["--method", "classic"]),
    "fit-regression": partial(fit_gpa, "regression", "equal_mean_error(sex) <= 0.1"),
    "fit-classification": partial(fit_gpa, "classification", DEFINITIONS[0]),
}


def edited_g_hat() -> Callable[[], object]:
    """Fit the tutorial problem, and return a fit in which one gHat is another function."""
    import jax
    import jax.numpy as jnp

    from seldojax import qsa
    from seldojax.problems import tutorial

    x, noise = np.random.default_rng(0).normal(size=(2, 5000))

    def edited(theta: jax.Array, data: tuple[jax.Array, jax.Array]) -> jax.Array:
        x, y = data
        return jnp.square(theta[0] + theta[1] * x - 1.05 * y) - 2.2

    def fit(g_hats: list[Callable[..., jax.Array]]) -> object:
        data = (x, x + noise)
        return qsa(jax.random.key(0), data, tutorial.f_hat, g_hats, 0.1, init=tutorial.fit_line)

    _, lower_limit = tutorial.PROBLEM.g_hats
    fit(list(tutorial.PROBLEM.g_hats))
    return partial(fit, [edited, lower_limit])


def fit_classifier(
    rows: int, features: int, groups: int, constraints: list[str], model: str = "linear"
) -> Callable[[], object]:
    """Return a fit to a generated table, whose column `group` is related to the first feature."""
    from seldojax.estimators import SeldonianClassifier

    rng = np.random.default_rng(0)
    group = rng.integers(groups, size=rows)
    x = rng.normal(size=(rows, features))
    x[:, 0] += group / groups
    log_odds = x[:, 0] + x[:, 1] * (1 + x[:, 2]) + np.sin(2 * x[:, 3]) - 0.5
    y = log_odds + rng.logistic(size=rows) > 0
    sensitive = pd.DataFrame({"group": [f"g{number}" for number in group]})
    classifier = SeldonianClassifier(constraints, model=model, random_state=0)
    return lambda: classifier.fit(x, y, sensitive_features=sensitive)


def many_g_hats() -> Callable[[], object]:
    """Return a regression in which each of 200 gHats limits the squared error near one input."""
    import jax
    import jax.numpy as jnp

    from seldojax import qsa
    from seldojax.problems import tutorial

    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))

    def local_error(centre: float, theta: jax.Array, data: tuple[jax.Array, ...]) -> jax.Array:
        x, y = data
        return jnp.exp(-((x - centre) ** 2)) * (theta[0] + theta[1] * x - y) ** 2 - 0.8

    g_hats = [partial(local_error, float(centre)) for centre in np.linspace(-1, 1, 200)]
    data = (x, x + noise)
    return lambda: qsa(jax.random.key(0), data, tutorial.f_hat, g_hats, 0.1, init=tutorial.fit_line)


def sweep_policies() -> Callable[[], object]:
    """Return a sweep of the gridworld's policies."""
    from seldojax import sweep
    from seldojax.problems.environments import gridworld

    return lambda: len(sweep(gridworld(), [300, 1000], trials=200, progress=False))


LIMITS_BY_GROUP = [f'(PR | [group == "g{number}"]) <= 0.8' for number in range(200)]
CALLS: dict[str, Call] = {
    "qsa": partial(fit_tutorial, 5000),
    "edited": edited_g_hat,
    "trees": partial(
        fit_classifier, 200_000, 40, 2, ["demographic_parity(group) <= 0.05"], "trees"
    ),
    "sweep-policies": sweep_policies,
    "constraints": partial(fit_classifier, 20_000, 8, 200, LIMITS_BY_GROUP),
    "g-hats": many_g_hats,
    "groups": partial(fit_classifier, 50_000, 8, 50, ["demographic_parity(group) <= 0.3"]),
}


def measure(job: str, source: str) -> Cost:
    """Run a job in a new process, with the seldojax in the folder `source`."""
    path = os.pathsep.join([source, str(Path(__file__).parent)])
    environment = {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    with tempfile.TemporaryDirectory() as folder:
        if job in COMMANDS:
            return time_seldojax(*COMMANDS[job](Path(folder)), **environment)
        answer = Path(folder, "seconds.json")
        cost = time_python(__file__, "--run", job, answer, **environment)
        return cost._replace(seconds=json.loads(answer.read_text()))


def compare(job: str, sources: list[str], repeats: int) -> Row:
    """Return the medians of a job's costs. The versions take turns, so that both meet any noise."""
    turns = [[measure(job, source) for source in sources] for _ in range(repeats)]
    ours, *others = (
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*turns, strict=True)
    )
    row: Row = {"Job": f"`{job}`", "Seconds": ours.seconds, "Peak GB": ours.gigabytes}
    for theirs in others:
        row["Release, s"] = theirs.seconds
        row["Release, GB"] = theirs.gigabytes
        row["Times faster"] = theirs.seconds / ours.seconds
    print(*markdown([row]).splitlines()[2:], file=sys.stderr)
    return row


def main() -> None:
    """Run the jobs that the command line names. With --run, be the process of one call."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", help="a folder that holds another version of seldojax")
    parser.add_argument("--only", action="append", choices=[*COMMANDS, *CALLS])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        job, answer = arguments.run
        Path(answer).write_text(json.dumps(seconds(CALLS[job]())))
        return
    print(describe_machine(), flush=True)
    sources = [str(Path(__file__).resolve().parents[1])]
    if arguments.release:
        sources.append(arguments.release)
    for source in sources:
        # An install compiles the Python files too, so that no job has to.
        compileall.compile_dir(Path(source, "seldojax"), quiet=1)
    jobs = arguments.only or [*COMMANDS, *CALLS]
    print(markdown(compare(job, sources, arguments.repeats) for job in jobs))


if __name__ == "__main__":
    main()
