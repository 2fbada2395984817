"""This module calls each entry point of seldojax. It imports seldojax only inside the jobs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from beside_release import fit_classifier
from latency import certify_table
from sweeps import DEFINITIONS, SIZES, read_gpa


class Sweep(NamedTuple):
    """A `Sweep` is a function that runs any number of trials, and the number to report on."""

    run: Callable[[int], object]
    trials: int


def qsa(method: str) -> None:
    """Fit the tutorial problem to 5,000 rows."""
    import jax

    import seldojax as sj
    from seldojax.problems import tutorial as t

    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    data = (x, x + noise)
    sj.qsa(jax.random.key(0), data, t.f_hat, t.PROBLEM.g_hats, 0.1, init=t.fit_line, method=method)


def fit_gpa(task: str, constraint: str, model: str = "linear") -> None:
    """Fit a model of the GPA file."""
    from seldojax.estimators import SeldonianClassifier, SeldonianRegressor

    table = read_gpa(task)
    estimator = SeldonianRegressor if task == "regression" else SeldonianClassifier
    features = table.drop(columns=["sex", "gpa"])
    estimator([constraint], model=model, random_state=0).fit(features, table["gpa"], table["sex"])


def fit_trees() -> None:
    """Fit trees to a generated table of 50,000 rows."""
    fit_classifier(50_000, 10, 2, ["demographic_parity(group) <= 0.05"], "trees")()


def certify() -> None:
    """Certify demographic parity on 50,000 rows."""
    certify_table(50_000)()


def improve() -> None:
    """Improve a bandit's policy from 20,000 uniformly logged rounds."""
    import seldojax as sj

    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(size=(20_000, 4)), columns=list("abcd"))
    logs["arm"] = rng.integers(3, size=len(logs))
    logs["click"] = logs["a"] * (logs["arm"] - 1) + rng.logistic(size=len(logs)) > 1
    columns = {"features": list("abcd"), "action": "arm", "reward": "click"}
    sj.improve(logs, "J >= J_logged", **columns, reward_range=(0, 1), logging="uniform")


def sweep_tutorial(method: str, collapse: bool, trials: int) -> None:
    """Run the tutorial experiment with one method."""
    import seldojax as sj
    from seldojax.problems.tutorial import PROBLEM, SIZES

    options = {"test_samples": 65_536_000, "methods": [method], "collapse": collapse}
    sj.sweep(PROBLEM, SIZES, trials=trials, **options, progress=False)


def sweep_gpa(task: str, constraint: str, trials: int) -> None:
    """Sweep a linear model of the GPA file at 10 sizes."""
    import seldojax as sj

    problem = sj.table_problem(read_gpa(task), [constraint], task=task, target="gpa", baselines=())
    sj.sweep(problem, SIZES, trials=trials, progress=False)


def sweep_gridworld(trials: int) -> None:
    """Sweep the gridworld's policies at 2 sizes."""
    import seldojax as sj
    from seldojax.problems.environments import gridworld

    sj.sweep(gridworld(), [300, 1000], trials=trials, progress=False)


EQUAL_ERRORS = "equal_mean_error(sex) <= 0.05"
JOBS: dict[str, Callable[[], None] | Sweep] = {
    "qsa-classic": partial(qsa, "classic"),
    "qsa-default": partial(qsa, "default"),
    "classifier": partial(fit_gpa, "classification", DEFINITIONS[0]),
    "regressor": partial(fit_gpa, "regression", EQUAL_ERRORS),
    "network": partial(fit_gpa, "classification", DEFINITIONS[0], "mlp"),
    "trees": fit_trees,
    "certify": certify,
    "improve": improve,
    "tutorial-classic": Sweep(partial(sweep_tutorial, "classic", True), 1000),
    "tutorial-default": Sweep(partial(sweep_tutorial, "default", True), 1000),
    "tutorial-no-collapse": Sweep(partial(sweep_tutorial, "classic", False), 1000),
    "sweep-classifier": Sweep(partial(sweep_gpa, "classification", DEFINITIONS[0]), 5000),
    "sweep-regressor": Sweep(partial(sweep_gpa, "regression", EQUAL_ERRORS), 5000),
    "sweep-policy": Sweep(sweep_gridworld, 1000),
}
