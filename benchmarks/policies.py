"""This script measures safe policy improvement.

    python benchmarks/policies.py solutions | failures | continuous [--trials 200]
    python benchmarks/policies.py peer --peer PYTHON
    python benchmarks/policies.py scale | open_bandit

SELDOJAX_DATA names the folder that holds gridworld.csv and the Open Bandit files.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from continuous_problems import PROBLEMS, fit, true_returns
from processes import (
    Row,
    cpu_seconds_of_children,
    describe_machine,
    markdown,
    time_python,
    time_seldojax,
)

import seldojax as sj
from seldojax.problems.environments import Environment, gridworld, table_bandit, tabular

DATA = Path(os.environ.get("SELDOJAX_DATA", "."))
SWEEP = """
import seldojax as sj
from seldojax.problems.environments import gridworld
sj.sweep(gridworld(), [1000], trials=1000, progress=False)
"""
_OTHER_SEEDS = range(2000, 2010)
Rows = Iterator[Row]


def summary_of(
    problem: sj.Problem, sizes: list[int], trials: int, methods: Sequence[str] = ("default",)
) -> pd.DataFrame:
    """Sweep a problem, and return its summary."""
    return sj.summarise(sj.sweep(problem, sizes, trials=trials, methods=methods, progress=False))


def solutions(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Yield the chance of a solution for each problem, and the solutions' true return."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    x, y = load_digits(return_X_y=True)
    weak = LogisticRegression(C=1e-3, max_iter=1000).fit(x[:100], y[:100]).predict_proba(x)
    problems = [
        ("Gridworld", gridworld(), [300, 1000]),
        ("Gridworld", gridworld(), [10_000]),
        ("Digits, logged uniformly", table_bandit(x, y), [300, 1000]),
        ("Digits, logged by a weak model", table_bandit(x, y, logging=weak), [300, 1000]),
    ]
    for name, problem, sizes in problems:
        for row in summary_of(problem, sizes, trials=arguments.trials).itertuples():
            yield {
                "Problem": f"{name}, `{problem.g_hats}`",
                "Episodes": row.m,
                "Logged return": float(problem.f_hat.truth(None)["reward"].mean()),
                "Chance of a solution": row.solution_rate,
                "True return": row.J,
                "Failure rate": row.failure_rate_1,
            }


class Given:
    """This search proposes only its start, so that the safety test alone is measured."""

    def candidates(self, key: jax.Array, score: sj.methods.Scorer, start: jax.Array) -> jax.Array:
        """Return the start."""
        return start


def two_actions(
    limit: float, paid: Sequence[float], horizon: int, logged: Sequence[float], new: Sequence[float]
) -> sj.Problem:
    """Make a problem with one state and two actions, under the constraint J >= limit.

    At each step, an action loses 1 / horizon with its chance in `paid`. `logged` gives the actions'
    probabilities under the logging policy, and `new` gives those at which the search starts.
    """

    def step(
        key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, bool]:
        return state, jax.random.bernoulli(key, jnp.array(paid)[action]) / -horizon, False

    def truth(policy: Callable[[np.ndarray, np.ndarray], jax.Array] | None) -> dict[str, jax.Array]:
        chances = (
            np.array([logged]) if policy is None else policy(np.zeros(1, int), np.array([logged]))
        )
        return {"reward": -chances @ np.array(paid)}

    world = Environment(lambda key: jnp.int32(0), step, 2, horizon, lambda state: jnp.array(logged))
    policy = {"scores": tabular, "init": np.log(np.divide([new], logged)), "truth": truth}
    return world.problem(f"J >= {limit}", reward_range=(-1 / horizon, 0), **policy)


def failures(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Yield how often each method passes an unsafe policy, at delta = 0.05."""
    even = (0.5, 0.5)
    trapped = 5.0 * np.eye(4)[[2, 2, 2, 2, 2, 2, 1, 2, 2]]
    given = {
        "Rare large weights": two_actions(-0.5, (0.1, 1.0), 1, (0.998, 0.002), even),
        "Negative rewards: a gridworld policy that stays in cell 7": replace(
            gridworld(), init=trapped
        ),
        "Long episodes": two_actions(-0.6, (0.0, 1.0), 100, even, (0.3, 0.7)),
        "Mild weights, 0.001 short of the limit": two_actions(
            -0.439, (0.2, 0.8), 1, even, (0.6, 0.4)
        ),
    }
    problems = {name: replace(problem, search=Given()) for name, problem in given.items()}
    problems["No safe policy, with the search"] = two_actions(-0.49, even, 20, even, even)
    for name, problem in problems.items():
        rates = summary_of(problem, [1000], trials=arguments.trials, methods=["default", "classic"])
        yield {"Problem": name} | dict(zip(rates["method"], rates["failure_rate_1"], strict=True))


def continuous(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Yield the chance of a solution for each problem whose action is a number, and its return."""
    for name, problem in PROBLEMS.items():
        logged = true_returns(problem, None)
        results = (fit(problem, seed) for seed in range(1000, 1000 + arguments.trials))
        truths = [true_returns(problem, result.solution) for result in results if result.found]
        yield {
            "Problem": name,
            "Rows": problem.rows,
            "Logged return": logged["reward"],
            "Best return": problem.best,
            "Chance of a solution": len(truths) / arguments.trials,
            "True return": np.mean([truth["reward"] for truth in truths]) if truths else "",
            "Failure rate": sum(not problem.is_safe(truth, logged) for truth in truths)
            / arguments.trials,
        }


def peer(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Yield our CPU seconds beside the Toolkit's, which are extrapolated from a few fits."""
    path = DATA / "gridworld.csv"
    script = Path(__file__).parent / "peers" / "toolkit_policies.py"
    logs = pd.read_csv(path)
    objective = gridworld().f_hat
    ours = []
    columns = {"features": ["cell"], "action": "action", "reward": "reward", "model": "tabular"}
    columns |= {"probability": "probability", "episode": "episode", "gamma": 0.9, "horizon": 100}
    for seed in range(11):
        began = time.process_time()
        result = sj.improve(logs, "J >= -0.25", reward_range=(-1, 1), seed=seed, **columns)
        ours.append(time.process_time() - began)
    chances = result.solution.probabilities(pd.DataFrame({"cell": range(9)}))

    def toolkit(*more: object) -> tuple[float, float]:
        fits = json.loads(subprocess.check_output([arguments.peer, script, "2", *map(str, more)]))
        found = [np.array(fit["theta"]) for fit in fits if fit["theta"]]
        return np.median([fit["seconds"] for fit in fits]), np.mean([*map(true_return, found)])

    def true_return(theta: np.ndarray) -> float:
        return float(objective(theta, np.zeros(1))[0])

    def row(name: str, ours: float, theirs: float, note: str) -> Row:
        return {
            "Job": name,
            "seldojax": ours,
            "Toolkit": theirs,
            "Times faster": theirs / ours,
            "True return": note,
        }

    seconds, value = toolkit(path)
    values = f"{true_return(np.log(chances)):.2f} beside {value:.2f}"
    yield row("One fit, once compiled", np.median(ours[1:]), seconds, values)
    seconds, _ = toolkit()
    began = cpu_seconds_of_children()
    time_python("-c", SWEEP)
    name = "A sweep of 1,000 trials, ours as a cold process"
    yield row(name, cpu_seconds_of_children() - began, 1000 * seconds, "")


def scale(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Time a cold `seldojax improve` on CSV files with 10 numeric features and 5 actions."""
    rng = np.random.default_rng(0)
    kinds = [("Episodes of 20 steps", np.full(count, 20)) for count in (100, 12_500, 50_000)]
    kinds += [("Episodes of 1 step, and ten of 10,000", np.repeat([1, 10_000], [900_000, 10]))]
    for name, length in [*kinds, ("A bandit", np.ones(10**6, int))]:
        x = rng.normal(size=(length.sum(), 10)).round(3)
        action = rng.integers(5, size=length.sum())
        logs = pd.DataFrame(x).add_prefix("x").assign(episode=np.repeat(range(len(length)), length))
        logs = logs.assign(action=action, reward=1 * (action == x[:, :5].argmax(axis=1)))
        path = scratch / "logs.csv"
        logs.to_csv(path, index=False)
        options = [f"--feature=x{index}" for index in range(10)]
        if length.max() > 1:
            options += ["--episode=episode", "--gamma=0.5", f"--horizon={length.max()}"]
        options += [
            "--action=action",
            "--reward=reward",
            "--reward-range",
            "0",
            "1",
            "--logging=uniform",
        ]
        options += ["--constraint=J >= 0.5 * J_logged", f"--out={scratch / 'policy.json'}"]
        began = cpu_seconds_of_children()
        cost = time_seldojax("improve", path, *options)
        yield {
            "Logs": name,
            "Steps": int(length.sum()),
            "CPU seconds": cpu_seconds_of_children() - began,
            "Peak GB": cost.gigabytes,
        }


def open_bandit(arguments: argparse.Namespace, scratch: Path) -> Rows:
    """Try to improve on each of the two Open Bandit files, under two constraints.

    The figures are for the default seed. Other seeds show how much a solution owes to its split.
    """
    columns = {"action": "item_id", "reward": "click", "probability": "propensity_score"}
    for name in ("random", "bts"):
        logs = pd.read_csv(DATA / f"open_bandit_{name}.csv", dtype={"position": "category"})
        features = [*logs.filter(like="user_feature"), "position"]
        for constraint in ("J >= J_logged", "J >= 0.5 * J_logged"):
            options = {"features": features, "reward_range": (0, 1), **columns}
            result, *others = (
                sj.improve(logs, constraint, seed=seed, **options) for seed in (0, *_OTHER_SEEDS)
            )
            report = result.unsafe_candidate.certificate
            yield {
                "File": name,
                "Constraint": f"`{constraint}`",
                "Solution": "yes" if result.found else "no",
                "Logged return": report["logged_return"],
                "Estimated": report["estimated_return"],
                "Effective rows": report["effective_sample_size"],
                "Rows needed": report["episodes_needed"] or "",
                "Solutions with 10 other seeds": sum(other.found for other in others),
            }


def main() -> None:
    """Run the job that the command line names, and print its table."""
    jobs = {
        job.__name__: job for job in (solutions, failures, continuous, peer, scale, open_bandit)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--peer", help="a Python with seldonian-engine")
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(markdown(jobs[arguments.job](arguments, Path(scratch))))


if __name__ == "__main__":
    main()
