"""A monitor's false alarms when people or rows come again, and its refusals of honest batches.

Each constraint holds, just inside its limit, so at most 5% of the trials should raise an alarm.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import seldojax as sj

PARITY = "demographic_parity(sex) <= 0.1"
BATCHES = 24
Stream = Callable[[np.random.Generator], Iterator[pd.DataFrame]]


def decisions(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    sex = rng.choice(["F", "M"], rows)
    accepted = rng.random(rows) < np.where(sex == "F", 0.401, 0.5)
    return pd.DataFrame({"sex": sex, "p": accepted.astype(int)})


def with_income(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    return decisions(rng, rows).assign(income=rng.lognormal(10, 1, rows).round(2))


def returning_customers(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    customers = decisions(rng, 600).assign(customer_id=range(600))
    for month in range(BATCHES):
        yield customers.sample(400, random_state=rng).assign(month=month)


def another_column(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    table = with_income(rng, 400)
    for export in range(BATCHES):
        yield table.assign(**{f"note {export}": 1}) if export else table


def one_row_fewer(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    table = decisions(rng, 400)
    for _ in range(BATCHES):
        table = table.drop(rng.choice(table.index))
        yield table


def moving_window(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    log = with_income(rng, 400 + 10 * BATCHES)
    for day in range(BATCHES):
        yield log[10 * day :][:400].sample(frac=1, random_state=rng)


def discrete(rows: int, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    for _ in range(BATCHES):
        yield decisions(rng, rows)


def sorted_rows(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    return (each.sort_values(["sex", "p"]) for each in discrete(30, rng))


def numbered_afresh(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    return (each.assign(row=range(400)) for each in discrete(400, rng))


def timed_single_rows(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    for minute, row in enumerate(discrete(1, rng)):
        yield row.assign(received=pd.Timestamp("2025-01-01") + pd.Timedelta(minutes=minute))


def coarse_features(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    for table in discrete(400, rng):
        age = rng.integers(18, 80, 400)
        priors = rng.poisson(2, 400)
        p = (age + 5 * priors > 55).astype(int)
        yield table.assign(age=age, priors=priors, region=rng.integers(12, size=400), p=p)


def drawn_with_replacement(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    population = with_income(rng, 30_000)
    for _ in range(BATCHES):
        yield population.sample(400, replace=True, random_state=rng)


def new_customers(rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    for week, table in enumerate(discrete(400, rng)):
        yield table.assign(customer_id=400 * week + np.arange(400))


def outcome(stream: Stream, seed: int, unit: str | None = None) -> tuple[bool, bool]:
    """This says whether the stream raised an alarm, and whether any of its batches was refused."""
    groups = [{"sex": "F"}, {"sex": "M"}]
    monitor = sj.Monitor(PARITY, task="classification", prediction="p", groups=groups, unit=unit)
    refused = False
    for batch in stream(np.random.default_rng(seed)):
        try:
            monitor.update(batch)
        except sj.InputError:
            refused = True
    return monitor.report.verdict == "broken", refused


def figures(trials: int) -> Iterator[tuple[str, float]]:
    for description, stream, unit in (
        ("Monitor: the same customers return, named as units", returning_customers, "customer_id"),
        ("Monitor: the same customers return, with no unit", returning_customers, None),
        ("Monitor: a batch comes again with another column", another_column, None),
        ("Monitor: a batch of two discrete columns comes again, a row short", one_row_fewer, None),
        ("Monitor: each batch is a shuffled moving window of one log", moving_window, None),
    ):
        yield description, float(np.mean([outcome(stream, x, unit)[0] for x in range(trials)]))


def refusals(trials: int) -> Iterator[tuple[str, float]]:
    for description, stream in (
        ("Monitor: batches of 3 rows of two discrete columns", partial(discrete, 3)),
        ("Monitor: batches of 400 rows of two discrete columns", partial(discrete, 400)),
        ("Monitor: sorted batches of 30 rows", sorted_rows),
        ("Monitor: row numbers that start again in each batch", numbered_afresh),
        ("Monitor: single rows that a time tells apart", timed_single_rows),
        ("Monitor: decisions that follow from coarse features", coarse_features),
        ("Monitor: batches drawn with replacement from 30,000 rows", drawn_with_replacement),
        ("Monitor: new customers in every batch", new_customers),
    ):
        yield description, float(np.mean([outcome(stream, x)[1] for x in range(trials)]))
