"""The trials as a tidy table, and its summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from seldojax.algorithm.status import Status
from seldojax.experiments.plan import Plan
from seldojax.experiments.trials import Outcomes

CONFIDENCE = 0.95


def trials_table(
    plan: Plan, outcomes: Mapping[str, Outcomes], loss: np.ndarray, g: np.ndarray
) -> pd.DataFrame:
    """A row per method, size and trial. `loss` and `g` have one per solution, in that order."""
    runs = len(plan.sizes) * plan.trials
    status, theta, upper_bounds, evaluations = (
        np.concatenate([part.reshape(runs, -1) for part in parts])
        for parts in zip(*outcomes.values(), strict=True)
    )
    found = status[:, 0] == Status.FOUND
    scores = np.full((len(found), 1 + g.shape[1]), np.nan)
    scores[found] = np.column_stack([loss, g])
    columns: dict[str, Any] = {
        "method": np.repeat(list(outcomes), runs),
        "m": np.tile(np.repeat(plan.sizes, plan.trials), len(outcomes)),
        "trial": np.tile(np.arange(plan.trials), len(outcomes) * len(plan.sizes)),
        "found": found,
        "status": np.array([each.name.lower() for each in Status])[status[:, 0]],
        "loss": scores[:, 0],
    }
    for number in range(1, 1 + g.shape[1]):
        columns[f"g_{number}"] = scores[:, number]
        columns[f"failed_{number}"] = found & ~(
            np.isfinite(scores[:, number]) & (scores[:, number] <= 0)
        )
        columns[f"upper_bound_{number}"] = upper_bounds[:, number - 1]
    columns["evaluations"] = evaluations[:, 0]
    columns |= {f"theta_{index}": column for index, column in enumerate(theta.T)}
    return pd.DataFrame(columns)


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """A row per method and size. Rates are over all trials, and the loss is over the solutions."""
    numbers = [name.removeprefix("failed_") for name in trials if name.startswith("failed_")]
    rows = []
    for (method, m), group in trials.groupby(["method", "m"], sort=False):
        loss = group["loss"][group["found"]]
        row = {
            "method": method,
            "m": m,
            "trials": len(group),
            "solution_rate": group["found"].mean(),
        }
        row |= {"loss": loss.mean(skipna=False), "loss_se": loss.sem(skipna=False)}
        events = {f"failure_rate_{number}": group[f"failed_{number}"] for number in numbers}
        row |= {name: happened.mean() for name, happened in events.items()}
        for name, happened in {"solution_rate": group["found"], **events}.items():
            row[f"{name}_low"], row[f"{name}_high"] = _exact_interval(happened.sum(), len(group))
        rows.append(row)
    return pd.DataFrame(rows)


def _exact_interval(events: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's, which has a width even where no event was seen."""
    tail = (1 - CONFIDENCE) / 2
    low = betaincinv(events, trials - events + 1, tail) if events > 0 else 0.0
    high = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1.0
    return float(low), float(high)
