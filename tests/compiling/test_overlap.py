"""A chain of programs gives its true result, and an edit compiles only what reads the function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import seldojax as sj
from seldojax.compiling import programs
from seldojax.compiling.lru import LRUCache
from seldojax.compiling.overlap import compile_ahead, overlapping
from seldojax.compiling.programs import compiled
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
