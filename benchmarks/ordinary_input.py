"""How often default settings certify something false, on input that invites it.

python benchmarks/ordinary_input.py [--only PART]... [--trials N]

Every claim is just false, so each figure should be at most delta. It also measures how often honest
input is refused. SELDOJAX_DATA names the folder of public data, without which some cases are left
out. It uses only calls that release 0.2.0 has too: put that release's source on PYTHONPATH to
measure it.
"""

import argparse
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import stats

import seldojax as sj
from seldojax.estimators import SeldonianClassifier

DELTA = 0.05
SAMPLES = 20_000
TUNED_ON = {
    "exponential": stats.expon(),
    "chi-square(1)": stats.chi2(1),
    "lognormal": stats.lognorm(1),
    "Pareto(3)": stats.pareto(3),
}
NOT_TUNED_ON = {
    "Weibull(0.6)": stats.weibull_min(0.6),
    "log-logistic(3)": stats.fisk(3),
    "inverse Gaussian(4)": stats.invgauss(4),
    "F(2, 8)": stats.f(2, 8),
    "geometric(0.6)": stats.geom(0.6),
}
# The modules in `mistakes`, with the trials that take about two minutes each.
MISTAKES = {
    "rows": 100,
    "policies": 40,
    "ranges": 200,
    "positive_label": 20,
    "monitor": 40,
    "predictions": 100,
}
Figures = Iterator[tuple[str, float]]


def share_passed(test: Callable[..., Any], *samples: Any) -> float:
    passed = jax.lax.map(lambda each: test(*each).passed, samples, batch_size=500)
    return float(passed.mean())


def sorted_tables() -> Figures:
    rng = np.random.default_rng(0)
    for rows in (1326, 2000):
        found = 0
        for _ in range(300):
            y = np.sort(rng.random(rows) < 0.7)[::-1] * 1
            found += SeldonianClassifier("ACC >= 0.701").fit(rng.normal(size=(rows, 1)), y).found_
        yield f"A fit to a table sorted by its outcome, {rows:,} rows", found / 300


def skewed_values() -> Figures:
    def one(x: Any, mean: Any) -> Any:
        return sj.safety_test(mean, x, lambda theta, x: x - theta, DELTA)

    def two(first: Any, second: Any, gap: Any, *, paired: bool) -> Any:
        place = np.arange(len(first) if paired else len(first) + len(second))
        a, b = (first, second[: len(first)]) if paired else [jnp.r_[first, second]] * 2
        data = {"a": a - gap, "b": b, "A": place < len(first), "B": paired | (place >= len(first))}
        measures = {name: sj.measure(lambda t, d, name=name: d[name]) for name in "ab"}
        return sj.safety_test(None, data, "(a | [A]) - (b | [B]) <= 0", DELTA, measures=measures)

    for label, laws in (("tuned on", TUNED_ON), ("not tuned on", NOT_TUNED_ON)):
        for rows in (30, 100):
            draws = [law.rvs((SAMPLES, rows + 200), random_state=0) for law in laws.values()]
            means = [np.full(SAMPLES, law.mean()) for law in laws.values()]
            worst = dict.fromkeys(["One group", "Beside a group of 200", "Paired terms"], 0.0)
            for x, mean in zip(draws, means, strict=True):
                ours, others = x[:, :rows], x[:, rows:]
                rates = [
                    share_passed(one, ours, mean),
                    share_passed(lambda *a: two(*a, paired=False), ours, others, 0 * mean),
                    share_passed(lambda *a: two(*a, paired=True), ours, others / 2, mean / 2),
                ]
                worst = {k: max(worst[k], rate) for k, rate in zip(worst, rates, strict=True)}
            yield from ((f"{k}, {rows} rows, laws {label}", rate) for k, rate in worst.items())
    for rows in (30, 100, 500):
        errors = stats.lognorm(1).rvs((SAMPLES, rows), random_state=0) - np.exp(0.5)
        limit = np.full(SAMPLES, stats.lognorm(1).var())
        yield f"Squared lognormal errors, {rows} rows", share_passed(one, errors**2, limit)


def proved_range() -> Figures:
    rng, shape = np.random.default_rng(0), (SAMPLES, 150)
    x = np.where(rng.random(shape) < 0.0101, 12.0, -12.0) + rng.normal(size=shape)
    rate = share_passed(
        lambda x: sj.safety_test(1.0, x, lambda t, x: jax.nn.sigmoid(t * x) - 0.01, DELTA), x
    )
    yield "A sigmoid that is rarely high, 150 rows", rate


def repeated_people() -> Figures:
    rng, sex = np.random.default_rng(0), np.repeat(["F", "M"], 60)
    passed = 0
    for _ in range(1000):
        hired = rng.random(120) < np.where(sex == "M", 0.551, 0.45)
        people = pd.DataFrame({"person_id": np.arange(120), "sex": sex, "hired": hired * 1})
        passed += sj.certify(
            people.loc[np.arange(2400) // 20],
            "demographic_parity(sex) <= 0.1",
            DELTA,
            task="classification",
            prediction="hired",
            unit="person_id",
        ).passed
    yield "120 people with 20 rows each", passed / 1000


def flags_that_may_overlap(small: int = 20, large: int = 500, delta: float = 0.001) -> Figures:
    """By enumeration. Each row of the small group is also in the large one with some chance."""
    place, worst = np.arange(small + large), 0.0
    own, both = np.argwhere(np.add.outer(*[np.arange(small + 1)] * 2) <= small).T
    for sign, shared_value in ((1, 0), (1, 1), (-1, 0), (-1, 1)):

        def test(
            own: Any, both: Any, others: Any, sign: int = sign, value: int = shared_value
        ) -> Any:
            shared = (small - both <= place) & (place < small)
            p = jnp.where(
                shared, value, jnp.where(place < small, place < own, place < small + others)
            )
            data = {"A": place < small, "B": shared | (place >= small), "p": p}
            text = f"{sign} * ((PR | [A]) - (PR | [B])) <= 0.1"
            report = sj.safety_test(
                None, data, text, delta, task="classification", predict=lambda t, d: d["p"]
            )
            return report.passed, jnp.any(report.exclusive)

        cases = np.broadcast_arrays(own[:, None], both[:, None], np.arange(large + 1))
        passed, exclusive = (
            np.reshape(x, cases[0].shape)
            for x in jax.lax.map(lambda case: test(*case), [x.ravel() for x in cases])
        )
        for overlap in (0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5):
            for rate in np.linspace(0, 1, 101):
                shares = [(1 - overlap) * rate, overlap, (1 - overlap) * (1 - rate)]
                counts = np.c_[own, both, small - own - both]
                chances = stats.multinomial.pmf(counts, small, shares)
                other = np.linspace(0, 1, 401)
                of_large = stats.binom.pmf(np.arange(large + 1)[:, None], large, other)
                in_both = small * overlap
                whole = shares[0] + overlap * shared_value
                whole -= (large * other + in_both * shared_value) / (large + in_both)
                false = [sign * whole > 0.1, sign * (rate - other) > 0.1]
                claims = [chances @ (passed & (exclusive == k)) @ of_large for k in (0, 1)]
                worst = max(worst, np.nanmax(claims[0] * false[0] + claims[1] * false[1]))
    yield f"Flags that may overlap, groups of {small} and {large}, delta = {delta}", worst


def bounds() -> Figures:
    yield from flags_that_may_overlap()
    yield from sorted_tables()
    yield from skewed_values()
    yield from proved_range()
    yield from repeated_people()


def print_table(heading: str, figures: Figures) -> None:
    print(f"\n| Input | {heading} |\n| --- | --- |")
    for name, rate in figures:
        print(f"| {name} | {rate:.4f} |", flush=True)


def main() -> None:
    parts = ["bounds", *MISTAKES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--trials", type=int, help="for every part but the bounds")
    arguments = parser.parse_args()
    for part in arguments.only or parts:
        if part == "bounds":
            print_table("False passes", bounds())
            continue
        mistakes = import_module(f"mistakes.{part}")
        trials = arguments.trials or MISTAKES[part]
        print_table("Wrong answers", mistakes.figures(trials))
        print_table("Honest input refused", mistakes.refusals(trials))


if __name__ == "__main__":
    main()
