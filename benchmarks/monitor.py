"""This script measures a monitor's false alarms, and the rows that it needs for a verdict.

    python benchmarks/monitor.py [--runs 400] [--late-runs 50]

It simulates many runs at once, by giving each run its own inequalities in one call of the
martingales. It then feeds whole monitors with labels that come late or never, and times
`Monitor.update`. A table is left out if its number of runs is 0.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import seldojax as sj
from seldojax.monitoring.martingales import Bets, Inequalities, play

DELTA = 0.05
# A `Draw` takes the shape (runs, rows) of a batch and the number of earlier rows. It returns each
# measure's values, and a mask of the rows that the measure reads.
Draw = Callable[[tuple[int, int], int], tuple[np.ndarray, np.ndarray]]
rng = np.random.default_rng(0)

# A lender sends its rows each month, and every outcome is known within three months.
MONTHS = 12
MONTH_DAYS = 30
OUTCOME_MONTHS = 3
MONTH_ROWS = 600
LEAST_ACCURACY = 0.8


def gap(runs: int, limit: float, low: float = 0, high: float = 1) -> Inequalities:
    """Return the two inequalities of abs(A - B) <= limit, for each run.

    The measures are each run's A, and then each run's B. Their values lie between `low` and `high`.
    """
    terms = np.tile(np.arange(runs)[:, None] + [0, runs], (2, 1))
    slopes = np.repeat([[1.0, -1.0], [-1.0, 1.0]], runs, axis=0)
    ends = np.array([low, high], float)[:, None, None] + np.zeros(terms.shape)
    thresholds = np.log([[2 / DELTA], [1 / DELTA]]) + np.zeros(2 * runs)
    return Inequalities(terms, slopes, np.full(2 * runs, -limit), ends, thresholds)


def at_most(runs: int, limit: float, low: float, high: float) -> Inequalities:
    """Return the inequality A <= limit for each run, where A's values lie in [low, high]."""
    terms = np.arange(runs)[:, None]
    ends = np.array([low, high], float)[:, None, None]
    thresholds = np.full((2, runs), -np.log(DELTA))
    offsets = np.full(runs, -limit)
    return Inequalities(terms, np.ones((runs, 1)), offsets, ends + 0 * terms, thresholds)


def rates(share: float, a: float, b: float, before: float = 0, change: int = 0) -> Draw:
    """Draw 0/1 values for two groups, whose rates are `a` and `b`.

    Group A has this `share` of the rows. Until the row `change`, its rate is `before`.
    """

    def draw(shape: tuple[int, int], row: int) -> tuple[np.ndarray, np.ndarray]:
        in_a = rng.random(shape) < share
        values = rng.random(shape) < np.where(in_a, before if row < change else a, b)
        return np.vstack([values, values]).astype(float), np.vstack([in_a, ~in_a])

    return draw


def one_group(law: Callable[..., np.ndarray]) -> Draw:
    """Draw one measure's values from this distribution."""
    return lambda shape, row: (law(size=shape).astype(float), np.ones(shape, bool))


class FirstVerdicts(NamedTuple):
    """`FirstVerdicts` holds the rows after which each run first gave each verdict, or infinity."""

    broken: np.ndarray
    holds: np.ndarray


def simulate(claims: Inequalities, draw: Draw, runs: int, looks: int, batch: int) -> FirstVerdicts:
    """Feed every run `looks` batches of `batch` rows, and return when it gave each verdict."""
    bets = Bets.start(claims)
    first = np.full((2, runs), np.inf)
    for _ in range(looks):
        bets = play(claims, bets, *draw((runs, batch), bets.rows))
        broken = (bets.alarms > 0).reshape(-1, runs).any(axis=0)
        _, log_evidence_that_holds = bets.log_evidence(claims)
        holds = (log_evidence_that_holds >= 0).reshape(-1, runs).all(axis=0)
        first = np.minimum(first, np.where([broken, holds], bets.rows, np.inf))
    return FirstVerdicts(*first)


def print_false_verdicts(runs: int) -> None:
    """Print the share of runs that ever give each verdict, with the truth at the limit."""
    inf = np.inf
    print("| At the limit, 1,000 looks of 20 rows | Ever broken | Ever holds |")
    for name, claims, draw in (
        ("Gap of 0.1, equal groups", gap(runs, 0.1), rates(0.5, 0.55, 0.45)),
        ("Gap of 0.1, groups of 20% and 80%", gap(runs, 0.1), rates(0.2, 0.55, 0.45)),
        ("Gap of 0.1, groups of 3% and 97%", gap(runs, 0.1), rates(0.03, 0.12, 0.02)),
        ("Gap of 0, groups of 20% and 80%", gap(runs, 0), rates(0.2, 0.5, 0.5)),
        ("1% event", at_most(runs, 0.01, 0, 1), one_group(partial(rng.binomial, 1, 0.01))),
        ("Normal, no range", at_most(runs, 0, -inf, inf), one_group(rng.normal)),
        ("Lognormal, no range", at_most(runs, np.exp(0.5), -inf, inf), one_group(rng.lognormal)),
        (
            "Squared lognormal, at least 0",
            at_most(runs, np.exp(2), 0, inf),
            one_group(partial(rng.lognormal, 0, 2)),
        ),
    ):
        broken, holds = np.isfinite(simulate(claims, draw, runs, 1000, 20)).mean(axis=1)
        print(f"| {name} | {broken:.3f} | {holds:.3f} |")


def print_rows_until_verdicts(runs: int) -> None:
    """Print the median number of rows until a monitor gives the right verdict."""
    print("\n| Median rows, limit of 0.1 | Gap of 0.2 | After 100,000 at 0.05 | Holds at 0 |")
    for share in (0.5, 0.2, 0.1):
        claims = gap(runs, 0.1)
        early = simulate(claims, rates(share, 0.6, 0.4), runs, 200, 50).broken
        late = simulate(claims, rates(share, 0.6, 0.4, 0.45, 100_000), runs, 1200, 100).broken
        holds = simulate(claims, rates(share, 0.5, 0.5), runs, 200, 50).holds
        cells = (f"{np.median(rows):,.0f}" for rows in (early, late - 100_000, holds))
        print(f"| Groups of {share:.0%} and {1 - share:.0%} | {' | '.join(cells)} |")


def loans(later_accuracy: float) -> pd.DataFrame:
    """Draw loans whose accuracy is at its limit for four months, and then `later_accuracy`.

    A default is known on a random day of the term, and a repayment only at its end.
    """
    rows = MONTHS * MONTH_ROWS
    term = OUTCOME_MONTHS * MONTH_DAYS
    day = np.sort(rng.integers(MONTHS * MONTH_DAYS, size=rows))
    approved = rng.random(rows) < 0.8
    is_right = rng.random(rows) < np.where(day < 4 * MONTH_DAYS, LEAST_ACCURACY, later_accuracy)
    repaid = approved == is_right
    return pd.DataFrame(
        {
            "decided": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "approved": approved,
            "repaid": repaid.astype(float),
            "month": day // MONTH_DAYS,
            "known_in": (day + np.where(repaid, term, rng.integers(term, size=rows))) // MONTH_DAYS,
        }
    )


def month_of_alarm(table: pd.DataFrame, feed: str) -> float:
    """Return the month in which a monitor raises the alarm, or infinity if it never does.

    With the feed "dated", each batch has all the rows so far, with the labels that are known. With
    "known_in" it has the rows whose labels have just come, and with "month" it has that month's
    decisions with all their labels, as no real lender could.
    """
    late = {"decision_date": "decided", "outcome_days": OUTCOME_MONTHS * MONTH_DAYS}
    monitor = sj.Monitor(
        f"ACC >= {LEAST_ACCURACY}",
        DELTA,
        task="classification",
        prediction="approved",
        target="repaid",
        unit=False,
        **(late if feed == "dated" else {}),
    )
    for month in range(MONTHS):
        if feed == "dated":
            known = table["repaid"].where(table["known_in"] <= month)
            batch = table.assign(repaid=known)[table["month"] <= month]
        else:
            batch = table[table[feed] == month]
        if monitor.update(batch[["decided", "approved", "repaid"]]).verdict == "broken":
            return month
    return np.inf


def print_late_labels(runs: int) -> None:
    """Print the false alarms with late labels, and how soon a real change is found."""
    sound = [loans(LEAST_ACCURACY) for _ in range(runs)]
    print("\n| Late labels, accuracy at its limit | Ever broken |")
    for name, feed in (("Rows as their labels arrive", "known_in"), ("With dates", "dated")):
        alarms = sum(np.isfinite(month_of_alarm(table, feed)) for table in sound)
        print(f"| {name} | {alarms} of {runs} |")

    print("\n| Accuracy falls to | Could be found | Found within a month of that | Median delay |")
    for accuracy in (0.65, 0.72):
        changed = [loans(accuracy) for _ in range(runs)]
        # No monitor could have a month's labels until the outcomes' time has passed.
        earliest = np.array([month_of_alarm(table, "month") for table in changed]) + OUTCOME_MONTHS
        found = np.array([month_of_alarm(table, "dated") for table in changed])
        is_in_time = earliest + 1 < MONTHS
        delays = found[is_in_time] - earliest[is_in_time]
        print(f"| {accuracy} | {len(delays)} | {np.sum(delays <= 1)} | {np.median(delays):g} |")


def verdicts_with_lost_labels(table: pd.DataFrame, is_lost: np.ndarray, drops: bool) -> set[str]:
    """Return every verdict that a monitor gives, if some labels never come.

    It gets each month's rows once they are due, without the lost ones if it `drops` them.
    """
    columns = {"prediction": "approved", "target": "repaid", "unit": False}
    monitor = sj.Monitor(f"ACC >= {LEAST_ACCURACY}", DELTA, task="classification", **columns)
    table = table[~is_lost] if drops else table.assign(repaid=table["repaid"].mask(is_lost))
    return {
        monitor.update(batch[["approved", "repaid"]], allow_missing_labels=True).verdict
        for _, batch in table.groupby("month")
    }


def print_lost_labels(runs: int) -> None:
    """Print the false verdicts if a quarter of the wrong or of the right decisions get no label."""
    print("\n| Labels lost, at the limit | False verdict | Rows dropped | Missing labels allowed |")
    for name, verdict in (("wrong", "holds"), ("right", "broken")):
        counts = np.zeros(2, int)
        for _ in range(runs):
            table = loans(LEAST_ACCURACY)
            is_right = (table["approved"] == table["repaid"]).to_numpy()
            is_lost = (is_right == (name == "right")) & (rng.random(len(table)) < 0.25)
            counts += [
                verdict in verdicts_with_lost_labels(table, is_lost, drops)
                for drops in (True, False)
            ]
        print(f"| Of {name} decisions | {verdict} | {counts[0]} | {counts[1]} |")


def print_update_times() -> None:
    """Print the CPU time of `Monitor.update` for small and large batches."""
    monitor = sj.Monitor("demographic_parity(sex) <= 0.1", task="classification", prediction="p")
    for label, rows in (("the first", 100), ("a later", 100), ("a later", 1_000_000)):
        batch = {"sex": rng.integers(2, size=rows), "p": rng.integers(2, size=rows)}
        start = time.process_time()
        monitor.update(batch)
        print(f"CPU seconds for {label} update of {rows:,} rows: {time.process_time() - start:.3f}")


def main() -> None:
    """Print the tables and the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--late-runs", type=int, default=50)
    arguments = parser.parse_args()
    if arguments.runs:
        print_false_verdicts(arguments.runs)
        print_rows_until_verdicts(arguments.runs // 4)
    if arguments.late_runs:
        print_late_labels(arguments.late_runs)
        print_lost_labels(arguments.late_runs)
    print_update_times()


if __name__ == "__main__":
    main()
