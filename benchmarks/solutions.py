"""How often `default` finds a useful solution where that is hard. Nothing here is timed.

python benchmarks/solutions.py [--trials N] [--fits N] [JOB]...

It reads gpa.csv and adult_train.parquet from $SELDOJAX_DATA. A constant model is no solution.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV

import seldojax as sj
from seldojax.estimators import SeldonianClassifier, SeldonianRegressor
from seldojax.problems import tutorial

GPA_CASES = [
    ("regression", "equal_mean_error(sex) <= 0.05", 10_000),
    ("classification", "demographic_parity(sex) <= 0.05", 4000),
    ("classification", "demographic_parity(sex) <= 0.1", 1000),
]
Lines = Iterator[str]


def read_gpa(task: str) -> pd.DataFrame:
    table = pd.read_csv(Path(os.environ["SELDOJAX_DATA"], "gpa.csv"))
    return table if task == "regression" else table.assign(gpa=(table["gpa"] >= 3) * 1)


def fit_gpa(table: pd.DataFrame, task: str, constraint: str, rows: int, seed: int) -> Any:
    rows = table.sample(rows, replace=True, random_state=seed).reset_index(drop=True)
    kind = SeldonianRegressor if task == "regression" else SeldonianClassifier
    features = rows.drop(columns=["sex", "gpa"])
    # The file is the population, so rows that are drawn with replacement are independent.
    return kind(constraint).fit(features, rows["gpa"], rows["sex"], units=False)


def gpa(arguments: argparse.Namespace) -> Lines:
    for task, constraint, rows in GPA_CASES:
        problem = sj.table_problem(
            read_gpa(task), constraint, task=task, target="gpa", baselines=[]
        )
        trials = sj.sweep(problem, [rows], trials=arguments.trials, progress=False)
        figures = sj.summarise(trials).loc[0, ["solution_rate", "loss", "failure_rate_1"]]
        yield f"`{constraint}`, {rows:,} rows, sweep: " + " / ".join(f"{x:.3f}" for x in figures)


def gpa_fits(arguments: argparse.Namespace) -> Lines:
    for task, constraint, rows in GPA_CASES:
        table, losses, broken = read_gpa(task), [], 0
        for seed in range(arguments.trials):
            if (model := fit_gpa(table, task, constraint, rows, seed)).found_:
                predicted = model.predict(table.drop(columns="sex"))
                errors = predicted - table["gpa"]
                compared = errors if task == "regression" else pd.Series(predicted)
                broken += np.ptp(compared.groupby(table["sex"]).mean()) > float(
                    constraint.split()[-1]
                )
                losses.append(np.mean(errors**2))
        figures = len(losses) / arguments.trials, np.mean(losses), broken / arguments.trials
        yield f"`{constraint}`, {rows:,} rows, fit: " + " / ".join(f"{x:.3f}" for x in figures)


def adult(arguments: argparse.Namespace) -> Lines:
    table = pd.read_parquet(Path(os.environ["SELDOJAX_DATA"], "adult_train.parquet"))
    table, target = table.astype(object).fillna("?").infer_objects(), table.columns[-1]
    models = [
        SeldonianClassifier("demographic_parity(race) <= 0.1", random_state=seed).fit(
            table.drop(columns=[target, "race"]), table[target], table["race"]
        )
        for seed in range(arguments.fits)
    ]
    scores = [model.summary_.ours.score for model in models if model.found_]
    yield f"Adult: {len(scores)} of {len(models)}, median accuracy {np.median(scores):.3f}"


def quantile(arguments: argparse.Namespace) -> Lines:
    def sample(key: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
        z = jax.random.normal(key, (rows, 8))
        return z[:, :7], z[:, :7].sum(axis=1) / 2 + z[:, 7]

    def residuals(theta: Any, data: Any) -> Any:
        return data[1] - theta[0] - data[0] @ theta[1:]

    problem = sj.Problem(
        sample,
        lambda t, d: -jnp.maximum(0.9 * residuals(t, d), -0.1 * residuals(t, d)),
        ["above <= {share}"],
        0.05,
        init=np.zeros(8),
        language={"measures": {"above": lambda t, d: residuals(t, d) > 0}},
    )
    settings = {"trials": arguments.trials, "test_samples": 16_384, "progress": False}
    trials = sj.sweep(problem, [150], grid={"share": [0.05, 0.1, 0.2]}, **settings)
    for row in sj.summarise(trials).itertuples():
        yield f"Above <= {row.share}: {row.solution_rate:.3f}, failures {row.failure_rate_1:.3f}"


def wide(arguments: argparse.Namespace) -> Lines:
    for rows, width, limit in ((5000, 300, 0.25), (20_000, 100, 0.05)):
        figures = []
        for seed in range(arguments.fits // 5):
            rng = np.random.default_rng(seed)
            sex, (weights, other) = rng.random(rows) < 0.5, rng.normal(size=(2, width)) / width**0.5
            x = rng.normal(size=(rows, width)) + sex[:, None] * (weights + other) / 2
            amount = 1.2 * x @ weights + rng.logistic(size=rows)
            groups, y = pd.Series(sex * 1, name="sex"), (amount > 0.2) * 1
            ours = SeldonianClassifier(f"demographic_parity(sex) <= {limit}").fit(x, y, groups)
            line = SeldonianRegressor("equal_mean_error(sex) <= 1").fit(x, amount, groups)
            fit, test = ours.candidate_rows_, ours.safety_rows_
            logistic = LogisticRegression().fit(x[fit], y[fit]).score(x[test], y[test])
            fit, test = line.candidate_rows_, line.safety_rows_
            ridge = RidgeCV(np.logspace(-2, 5, 29)).fit(x[fit], amount[fit]).predict(x[test])
            ratio = line.summary_.unconstrained.score / np.mean((ridge - amount[test]) ** 2)
            summary = ours.summary_
            figures.append(
                (ours.found_, summary.ours.score, summary.unconstrained.score, logistic, ratio)
            )
        names = "useful", "accuracy", "unconstrained", "scikit-learn", "MSE over RidgeCV's"
        means = (f"{name} {x:.3f}" for name, x in zip(names, np.mean(figures, axis=0), strict=True))
        yield f"{rows:,} x {width}: {', '.join(means)}"


def advice(arguments: argparse.Namespace) -> Lines:
    """Of 10 fits with as many rows as a failed one asked for, how many succeed."""

    def on_tutorial(rows: int, seed: int, g_hats: Any = tutorial.PROBLEM.g_hats) -> Any:
        x, noise = np.random.default_rng(seed).normal(size=(2, rows))
        problem = tutorial.f_hat, g_hats, 0.1
        key, data = jax.random.key(seed), (x, x + noise)
        return sj.qsa(key, data, *problem, init=tutorial.fit_line)

    def at_most(theta: Any, data: Any) -> Any:
        return tutorial.squared_errors(theta, data) - 1.2

    tables = {task: read_gpa(task) for task in ("regression", "classification")}
    cases = {
        "tutorial": (100, on_tutorial),
        "tutorial, MSE <= 1.2": (300, partial(on_tutorial, g_hats=at_most)),
        "GPA, equal_mean_error": (
            2000,
            lambda *given: fit_gpa(tables["regression"], *GPA_CASES[0][:2], *given).result_,
        ),
        "GPA, demographic_parity": (
            1000,
            lambda *given: fit_gpa(tables["classification"], *GPA_CASES[1][:2], *given).result_,
        ),
    }
    for name, (rows, fit) in cases.items():
        failed = (result for seed in range(30) if not (result := fit(rows, seed)).found)
        asked = [
            int(x) for each in failed if np.isfinite(x := np.nanmax([*each.rows_needed, -np.inf]))
        ]
        tried = np.quantile(asked, [0, 0.25, 0.5, 1]).astype(int) if asked else []
        counts = [sum(bool(fit(int(m), 99 + at).found) for at in range(10)) for m in tried]
        yield f"{name}, {len(asked)} with advice: {dict(zip(map(int, tried), counts, strict=True))}"


def main() -> None:
    jobs = {job.__name__: job for job in (gpa, gpa_fits, adult, quantile, wide, advice)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"of {', '.join(jobs)}; all if omitted"
    )
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--fits", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.jobs or jobs:
        for line in jobs[name](arguments):
            print(line, flush=True)


if __name__ == "__main__":
    main()
