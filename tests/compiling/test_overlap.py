"""A chain of programs gives its true result, and an edit compiles only what reads the function."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import seldojax as sj
from seldojax.compiling import programs
from seldojax.compiling.lru import LRUCache
from seldojax.compiling.overlap import compile_ahead, overlapping
from seldojax.compiling.programs import compiled
from seldojax.estimators import SeldonianRegressor
from seldojax.models import Model
from seldojax.problems import tutorial

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(autouse=True)
def lowered(monkeypatch):
    """Start with no programs, and return a list that gets the name of each that is lowered."""
    monkeypatch.setenv("SELDOJAX_CACHE", "off")
    monkeypatch.setattr(programs, "_programs", LRUCache(99))
    names = []
    lower = programs.lower

    def lower_and_note(jitted, args):
        names.append(jitted.__name__)
        return lower(jitted, args)

    monkeypatch.setattr(programs, "lower", lower_and_note)
    return names


@compiled
def doubled(x):
    return 2 * x


@compiled
def total(x):
    return x.sum()


def test_a_chain_is_run_again_only_if_it_had_to_be_compiled(lowered):
    seen = []

    def chain():
        seen.append(float(total(np.asarray(doubled(np.ones(3, "f"))))))
        return seen[-1]

    assert overlapping(chain) == overlapping(chain) == 6
    assert seen == [0, 6, 6]
    compile_ahead(chain)
    assert seen[-1] == 0
    assert lowered == ["doubled", "total"]


def test_an_edited_g_hat_keeps_the_search_and_the_ladder(lowered):
    data = tutorial.sample(jax.random.key(1), 5000)

    def fit(g_hat):
        g_hats = [g_hat, tutorial.mse_at_least_1_25]
        return sj.qsa(jax.random.key(0), data, tutorial.f_hat, g_hats, 0.1, init=tutorial.fit_line)

    def shifted_error(theta, data):
        x, y = data
        return jnp.square(theta[0] + theta[1] * x - y - 0.5) - 1.2

    def intercept(theta, data):
        x, y = data
        return theta[0] + theta[1] * x - y + 0.3

    fit(tutorial.mse_at_most_2)
    for g_hat in (shifted_error, intercept):
        lowered.clear()
        result = fit(g_hat)
        assert lowered == ["_neighbourhood_of", "_has_settled", "_examine_every_rung"]
        assert g_hat(result.solution, data).mean() < 0
        assert tutorial.squared_errors(result.solution, data).mean() == pytest.approx(1.3, abs=0.06)


def test_a_program_that_is_run_while_another_is_traced_gives_its_true_result():
    @compiled
    def plus_doubled_three(x):
        return x + doubled(np.float32(3))

    assert overlapping(lambda: plus_doubled_three(total(np.ones(2, np.float32)))) == 8


def test_a_users_bound_that_calls_stddev_keeps_its_width():
    pilot = np.random.default_rng(1).normal(0, 10, 500).astype("float32")

    @dataclass(frozen=True)
    class Chebyshev:
        exact = False

        def upper(self, sample, delta):
            return self.predict(sample.moments, sample.support, delta)

        def predict(self, moments, support, delta):
            return moments.mean + sj.stddev(pilot) * jnp.sqrt((1 / delta - 1) / moments.count)

    result = sj.qsa(
        jax.random.key(0),
        np.random.default_rng(0).normal(0, 10, 1000).astype("float32"),
        lambda theta, data: -((data - theta[0]) ** 2),
        [sj.measure(lambda theta, data: data + 0.5 + 0 * theta[0], bound=Chebyshev())],
        0.05,
        init=jnp.zeros(1),
        method="classic",
    )

    width = result.upper_bounds[0] - result.estimates[0]
    assert width == pytest.approx(pilot.std(ddof=1) * np.sqrt(19 / 600), rel=1e-3)
    assert not result.found


def test_a_model_is_tested_on_its_true_outcomes_when_nothing_else_must_compile(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=1000), "b": rng.normal(size=1000)})
    y = 2 * X["a"] + rng.normal(size=1000)
    # Whatever its parameters, this model has an MSE near 1. Predicting zeros has one near 5.
    model = Model(
        lambda key, x: jnp.full(x.shape[1], 0.1),
        lambda params, x: 0.9 * x[:, 0] + 0.01 * jnp.tanh(x @ params),
    )
    regressor = SeldonianRegressor(
        "Mean_Squared_Error >= 3", model=model, method="classic", allow_constant=True
    )
    assert not regressor.fit(X, y).result_.found
    build = programs.build

    def build_the_model_afresh(jitted, args, devices, key, options):
        if key[0].endswith("._apply"):
            key = (*key, "again")
        return build(jitted, args, devices, key, options)

    monkeypatch.setattr(programs, "build", build_the_model_afresh)
    monkeypatch.setattr(programs.cache, "name_for", lambda key: str(hash(key)))
    assert not regressor.fit(X, y).result_.found
