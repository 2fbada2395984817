"""A ladder's rates are counted exactly, and bounded as if each rung were tested alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import seldojax as sj
from seldojax.algorithm.methods import Default
from seldojax.bounds import Sample, Support, linear_test
from seldojax.constraints.constraint import context, resolve
from seldojax.data.rows import Rows, as_data
from seldojax.safety.counting import count_rates, has_only_rates
from seldojax.safety.rows import examine
from seldojax.safety.status import Status
from seldojax.safety.terms import make_spec

pytestmark = pytest.mark.usefixtures("unoptimised")

RNG = np.random.default_rng(0)
X = RNG.normal(size=1500).astype("f")
TABLE = {"g": RNG.integers(3, size=1500), "x": X, "y": (X + RNG.normal(size=1500) > 0) * 1}
THRESHOLDS = np.array([-9, -0.5, 0, 0.7, 9], "f")
LIMITS = ["demographic_parity(g) <= 0.2", "PPV >= 0.6", "(FPR | [g == 1]) <= 0.4"]


def predict(threshold, data):
    return jnp.where(data["x"] > threshold, 1, 0)


def spec_of(constraints, table=TABLE):
    names = context(table, task="classification", target="y", predict=predict)
    resolved = [resolve(each, names) for each in constraints]
    return make_spec(
        None, resolved, 0.05, Default(), theta=THRESHOLDS[0], data=as_data(table), rowwise=True
    )


def counted(spec, table, stop=1500):
    rows = Rows(jax.tree.leaves(as_data(table)), 100, stop, chunk=256)
    assert has_only_rates(spec, rows)
    return jax.jit(lambda: count_rates(spec, THRESHOLDS, rows, len(THRESHOLDS)))()


def test_counts_and_moments_are_numpys():
    counts, moments = counted(spec_of(["PPV >= 0.6"]), TABLE)
    for rung, threshold in enumerate(THRESHOLDS[:-1]):
        values = TABLE["y"][100:][X[100:] > threshold]
        assert (counts.highs[rung, 0], counts.size[rung, 0]) == (values.sum(), len(values))
        assert moments.mean[rung, 0] == pytest.approx(values.mean())
        assert moments.sd[rung, 0] == pytest.approx(values.std(ddof=1), rel=1e-5)
    assert counts.size[-1, 0] == 0
    assert np.isnan(moments.mean[-1, 0])


def test_a_nan_spoils_only_the_rates_that_count_its_row():
    table = TABLE | {"x": np.where(np.arange(1500) == 1400, np.nan, X)}
    spec = spec_of(LIMITS[:1], table)
    is_nan = np.isnan(counted(spec, table).moments.mean)
    assert is_nan.tolist() == [[group == TABLE["g"][1400] for group in range(3)]] * len(THRESHOLDS)
    assert np.isfinite(counted(spec, table, stop=1400).moments.mean).all()


def test_counting_gives_the_evidence_that_reading_the_values_does():
    spec = spec_of(LIMITS)
    unproved = replace(spec, terms=spec.terms.select(lambda term: replace(term, is_rate=False)))
    rows = Rows.of(as_data(TABLE), chunked=True)
    assert has_only_rates(spec, rows)
    assert not has_only_rates(unproved, rows)
    by_counts, by_values = (
        jax.jit(jax.vmap(lambda theta, each=each: examine(each, theta, rows)))(THRESHOLDS)
        for each in (spec, unproved)
    )
    assert by_counts.passes.any()
    np.testing.assert_array_equal(by_counts.statuses, by_values.statuses)
    np.testing.assert_allclose(by_counts.upper_bounds, by_values.upper_bounds, atol=1e-5)


def test_values_that_are_only_declared_binary_are_still_checked():
    declared = sj.measure(lambda theta, x: jnp.abs(x) - 0.5, range=(-0.5, 0.5), binary=True)
    assert sj.safety_test(0.0, X, declared, 0.05).status == Status.OUT_OF_RANGE


@pytest.mark.parametrize("highs", [(0, 3), (20, 45), (60, 138)])
def test_two_deltas_at_once_are_nearly_as_tight_as_each_alone(highs):
    in_first = np.arange(200) < 60
    values = np.r_[np.arange(60) < highs[0], np.arange(140) < highs[1]] * 1.0
    rows = Rows.whole((values, in_first))
    samples = [
        Sample.over(
            lambda batch, side=side: (batch[0], batch[1] == side), rows, Support(0, 1, True)
        )
        for side in (True, False)
    ]

    def gaps(delta):
        test = linear_test(samples, [None, None], [[0, 1]] * 2, delta, exclusive=True)
        return test([[1, -1], [-1, 1]])

    deltas = np.array([0.0485, 0.0015])
    together = jax.jit(gaps)(deltas)
    alone = np.diag(jax.jit(jax.vmap(gaps))(deltas))
    np.testing.assert_allclose(together, alone, atol=1e-3)
