"""These tests sweep a table over a grid, with baselines and metrics of the user's own."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seldojax as sj
from seldojax.compiling import programs as compiling
from seldojax.experiments.population import make_population

ROWS = 3001
TRIALS = 32
SIZES = [400, 4000]
GRID = {"delta": [0.05, 0.3], "most": [0.2, 0.5], "safety_fraction": [0.6, 0.25]}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = np.sort(rng.choice(["a", "{b}"], ROWS))
    return pd.DataFrame({"group": group, "y": rng.normal(size=ROWS) - (group == "a")})


def predict(theta, data):
    return theta + jnp.zeros_like(data["y"])


def median_error(theta, data):
    predicted = theta(data) if callable(theta) else theta
    return np.median(np.abs(predicted - np.asarray(data["y"])))


def group_means(data):
    means = pd.Series(data["y"]).groupby(data["group"]).mean()
    return lambda rows: means[rows["group"]].to_numpy()


@pytest.fixture(scope="module")
def problem(table):
    """Predict a constant that does not overshoot group a by much."""
    return sj.Problem(
        table,
        f_hat=lambda theta, data: -((theta - data["y"]) ** 2),
        g_hats=['(Mean_Error | [group not in ["{b}"]]) <= {most}'],
        deltas=0.1,
        init=0.0,
        baselines={
            "mean": lambda data: data["y"].mean(),
            "NumPy's mean": lambda data: np.asarray(data["y"]).mean(),
            "noise": lambda data: np.random.default_rng().normal(),
            "by group": group_means,
        },
        metrics={
            "RMSE": "sqrt(Mean_Squared_Error)",
            "MAE": "Mean_Absolute_Error",
            "median error": median_error,
        },
        loss="Mean_Squared_Error",
        language={"task": "regression", "predict": predict, "target": "y"},
    )


def sweep(problem, grid=GRID, **settings):
    return sj.sweep(
        problem, SIZES, trials=TRIALS, methods=["classic"], grid=grid, progress=False, **settings
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("table")


@pytest.fixture(scope="module")
def trials(problem, folder):
    return sweep(problem, out=folder, sheet=False)


def test_the_truth_is_the_whole_table(trials, table):
    assert len(trials) == 5 * 8 * 2 * TRIALS
    solved = trials[trials["theta_0"].notna()]
    errors = solved["theta_0"].to_numpy()[:, None] - table["y"].to_numpy()
    g = errors[:, table["group"] == "a"].mean(axis=1) - solved["most"]
    np.testing.assert_allclose(solved["g_1"], g, atol=2e-6)
    np.testing.assert_allclose(solved["loss"], (errors**2).mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(solved["RMSE"], np.sqrt(solved["loss"]), rtol=1e-9)
    np.testing.assert_allclose(solved["MAE"], abs(errors).mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(solved["median error"], np.median(abs(errors), axis=1), rtol=1e-5)
    assert solved["failed_1"].equals(solved["g_1"] > 0)


def test_trials_draw_every_row_alike_and_with_replacement():
    table = make_population(np.arange(ROWS), seed=0, test_samples=None, rows=5, named=False)
    counts = np.bincount(table.draw(table.arrays, jax.random.key(0), 50 * ROWS), minlength=ROWS)
    assert 0.001 < stats.chisquare(counts).pvalue < 0.999


def test_plain_baselines_see_the_same_rows_and_keep_their_own_randomness(trials):
    theta = {name: rows["theta_0"].to_numpy() for name, rows in trials.groupby("method")}
    np.testing.assert_allclose(theta["NumPy's mean"], theta["mean"], atol=1e-6)
    assert len(set(theta["noise"])) == 2 * TRIALS


def test_a_predictor_is_scored_by_its_predictions(trials, table):
    rows = trials.query("method == 'by group' and m == 4000")
    residuals = table["y"] - table.groupby("group")["y"].transform("mean")
    assert rows["found"].all()
    assert rows["loss"].between((residuals**2).mean() - 1e-6, (residuals**2).mean() + 0.005).all()
    np.testing.assert_allclose(rows["g_1"], -rows["most"], atol=0.08)
    np.testing.assert_allclose(rows["median error"], residuals.abs().median(), atol=0.03)


def test_each_point_of_the_grid_is_run_as_the_closed_form_says(trials, table):
    """`classic` stops twice the test's width short of the limit."""
    a = table["y"][table["group"] == "a"]
    largest = trials.query("method == 'classic' and m == 4000 and most == 0.2")
    for (delta, fraction), rows in largest.groupby(["delta", "safety_fraction"]):
        width = stats.norm.isf(delta) * a.std() / np.sqrt(4000 * fraction * len(a) / ROWS)
        assert rows["g_1"].mean() == pytest.approx(-2 * width, abs=0.025)
        assert rows["upper_bound_1"].mean() == pytest.approx(-width, abs=0.025)
    assert largest["found"].mean() > 0.6


@pytest.mark.slow
def test_a_grid_compiles_what_one_point_does_and_gives_its_trials(
    problem, trials, compiles, monkeypatch
):
    monkeypatch.setenv("SELDOJAX_CACHE", "off")

    def programs(grid):
        monkeypatch.setattr(compiling, "_programs", compiling.LRUCache(48))
        compiles.clear()
        table = sweep(replace(problem, baselines={}, metrics={}), grid)
        return table, sum("program" in each["fun_name"] for each in compiles)

    point, for_one = programs({name: values[-1] for name, values in GRID.items()})
    assert 4 <= for_one == programs(GRID)[1]
    same = trials.query("method == 'classic' and delta == 0.3 and most == 0.5")
    same = same.query("safety_fraction == 0.25").reset_index(drop=True)
    assert point["found"].equals(same["found"])
    np.testing.assert_allclose(point["theta_0"], same["theta_0"], atol=2e-3)


def test_the_summary_has_a_row_for_each_point(trials, folder):
    summary = pd.read_csv(folder / "summary.csv").set_index(["method", *GRID, "m"])
    expected = trials.groupby(["method", *GRID, "m"], sort=False)["median error"]
    np.testing.assert_allclose(summary["median error"], expected.mean(), rtol=1e-9)
    np.testing.assert_allclose(summary["median error_se"], expected.sem(), rtol=1e-6)
    assert summary.index.equals(expected.mean().index)


def test_one_changed_cell_is_another_experiment(problem, trials, table, folder):
    changed = table.assign(y=table["y"].mask(table.index == 1234, 0.0))
    with pytest.raises(sj.InputError, match=r"differs in: data\."):
        sweep(replace(problem, data=changed), out=folder)


def test_a_placeholder_cannot_choose_the_rows(problem):
    with pytest.raises(sj.InputError, match="cannot change a measure or a condition"):
        sweep(replace(problem, g_hats=["(Mean_Error | [y > {most}]) <= 1"]))
