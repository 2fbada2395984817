"""These tests run sweeps of listed candidates, with proxies and on shifted populations."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import seldojax as sj

pytestmark = pytest.mark.usefixtures("unoptimised")

THRESHOLDS = np.linspace(0.01, 0.5, 50)


def uniform(key, rows):
    return jax.random.uniform(key, (rows,))


PROBLEM = sj.Problem(
    uniform, lambda t, x: t, lambda t, x: (x < t) - 0.305, 0.1, candidates=THRESHOLDS
)


def sweep(problem, sizes=(400,), trials=320, **options):
    return sj.sweep(problem, sizes, trials=trials, progress=False, **options)


def chance_of_passing(threshold, rows, delta):
    return stats.binom.cdf(stats.binom.ppf(delta, rows, 0.305) - 1, rows, threshold)


def test_a_given_order_tests_on_every_row():
    trials = sweep(PROBLEM, test_samples=1)
    for threshold in (0.25, 0.28, 0.31):
        reached = np.sum(trials["theta_0"] > threshold - 1e-4)
        assert stats.binomtest(reached, 320, chance_of_passing(threshold, 400, 0.1)).pvalue > 1e-3


@pytest.mark.slow
def test_each_order_has_its_own_programs_and_its_own_folder(tmp_path):
    means = {}
    for order in ("given", "any", "learn"):
        means[order] = sweep(replace(PROBLEM, order=order), out=tmp_path / order)["theta_0"].mean()
    assert means["given"] > means["learn"] > means["any"] + 0.005
    for other in (replace(PROBLEM, order="any"), replace(PROBLEM, candidates=THRESHOLDS[1:])):
        with pytest.raises(sj.InputError):
            sweep(other, out=tmp_path / "given")


@pytest.mark.slow
@pytest.mark.parametrize("as_table", [False, True])
def test_solutions_are_scored_on_the_truth(as_table):
    def squeezed(key, rows):
        return uniform(key, rows) / 2

    truth = np.linspace(0, 0.5, 5001, dtype=np.float32) if as_table else squeezed
    trials = sweep(replace(PROBLEM, truth=truth), trials=16)
    np.testing.assert_array_equal(trials["theta_0"], sweep(PROBLEM, trials=16)["theta_0"])
    np.testing.assert_allclose(trials["g_1"], 2 * trials["theta_0"] - 0.305, atol=0.003)
    assert trials["failed_1"].all()


def with_judge(key, rows):
    harmful = uniform(key, rows) < 0.3
    return {"y": harmful * 1, "judge": harmful * 0}


JUDGED = sj.Problem(
    with_judge,
    lambda t, d: t,
    lambda t, d: (d["y"] * t > 0.5) - 0.25,
    0.1,
    candidates=[0.0, 1.0],
    proxy={"y": "judge"},
    labelled=0.1,
)


@pytest.mark.slow
def test_trials_see_a_share_of_the_labels_and_are_scored_on_them_all():
    baselines = {"trusting": lambda d: 1.0 * (d["y"].mean() < 0.25)}
    trials = sweep(replace(JUDGED, baselines=baselines), [2000], trials=32).set_index("method")
    assert trials.loc["trusting", "failed_1"].all()
    np.testing.assert_allclose(trials.loc["trusting", "g_1"], 0.05, atol=0.003)
    assert trials.loc["default", "failed_1"].mean() < 0.1
    # With no event in about 200 labels, the limit is near that of Clopper and Pearson.
    assert trials.loc["default", "upper_bound_1"].median() + 0.25 == pytest.approx(0.013, abs=0.004)


@pytest.mark.slow
def test_a_proxy_of_whole_numbers_keeps_its_fractions():
    def ratings(key, rows):
        y = (uniform(key, rows) < 0.5).astype(np.int32)
        return {"y": y, "judge": 0.25 + 0.5 * y}

    problem = sj.Problem(
        ratings,
        lambda t, data: -((t - data["y"]) ** 2),
        lambda t, data: data["y"] - 2 + 0 * t,
        0.1,
        candidates=np.linspace(0, 1, 11),
        order="any",
        proxy={"y": "judge"},
        labelled=0.1,
    )
    trials = sweep(problem, [2000], trials=16, test_samples=1000)
    np.testing.assert_allclose(trials["theta_0"], 0.5, atol=1e-6)


@pytest.mark.slow
def test_a_proxy_that_is_named_alone_stands_for_the_target():
    mapped = replace(JUDGED, language={"task": "classification", "target": "y"})
    named = replace(mapped, proxy="judge")
    trials = [sweep(problem, [2000], trials=32, test_samples=1000) for problem in (mapped, named)]
    assert trials[0].equals(trials[1])


@pytest.mark.parametrize(
    ("problem", "options", "words"),
    [
        (replace(PROBLEM, candidates=None), {}, "needs init"),
        (replace(PROBLEM, init=0.1), {}, "takes no init"),
        (replace(PROBLEM, candidates=None, init=0.1, order="any"), {}, "list of candidates"),
        (PROBLEM, {"search": sj.cma_es()}, "takes no init"),
        (PROBLEM, {"grid": {"safety_fraction": [0.5]}}, 'only for order="learn"'),
        (replace(PROBLEM, truth={"x": np.zeros(9)}), {}, "columns, shapes and dtypes"),
        (replace(JUDGED, labelled=None), {}, "together"),
        (replace(JUDGED, proxy="judge"), {}, "would stand for the target"),
        (replace(JUDGED, labelled=400), {}, "at most 1"),
        (replace(JUDGED, data={"y": [1, np.nan], "judge": [0, 1]}), {}, "every row"),
    ],
)
def test_bad_input_is_named(problem, options, words):
    with pytest.raises(sj.InputError, match=words):
        sweep(problem, **options)
