"""Many constraints and groups: the results of testing each alone, from programs of one length."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seldojax as sj
from seldojax.algorithm.methods import Default
from seldojax.algorithm.predicted_bounds import make_score
from seldojax.bounds import Moments
from seldojax.compiling import programs
from seldojax.constraints.constraint import context, resolve
from seldojax.data.rows import Rows, as_data
from seldojax.estimators import SeldonianClassifier, SeldonianRegressor
from seldojax.safety.fixed_sequence import TwoEnds
from seldojax.safety.rows import examine
from seldojax.safety.status import Status
from seldojax.safety.terms import make_spec

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 2000
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROWS)
TABLE = {
    "g": RNG.integers(12, size=ROWS),
    "w": RNG.lognormal(0, 0.5, ROWS),
    "x": X,
    "y": (X + RNG.normal(size=ROWS) > 0).astype(int),
    "p": (X > 0.2).astype(int),
}
ARRAYS = as_data(TABLE)
THETA = np.float32(1)
CLASSIFIER = {"task": "classification", "target": "y"}
REGRESSOR = {"task": "regression", "target": "y"}
# Each is a form of constraint on the groups a and b.
RATES = [
    "(PR | [g == {a}]) <= 0.5{a}",
    "abs((FPR | [g == {a}]) - (FPR | [g == {b}])) <= 0.2{b}",
    "(TPR | [g == {a}]) * (TNR | [g == {b}]) >= 0.3{a}",
]
WEIGHTED_RATES = ["weighted((PR | [g == {a}]) - (PR | [g == {b}]), w) <= 0.2{a}", RATES[0]]
ERRORS = [
    "(Mean_Error | [g == {a}]) - (Mean_Error | [g == {b}]) <= 0.1{a}",
    "cvar((Mean_Squared_Error | [g == {a}]), 0.2) <= 2.{b}",
    "weighted((Mean_Error | [g == {b}]), w) <= 0.{a}",
]


def mixed(forms, each):
    texts = [form.format(a=k % 12, b=(k + 1) % 12) for form in forms for k in range(each)]
    return np.random.default_rng(1).permutation(texts).tolist()


def test_many_rates_get_their_own_clopper_pearson_limits():
    groups = [*range(12), 3, 3]
    deltas = np.linspace(0.01, 0.2, len(groups))
    signs = RNG.choice(["<=", ">="], len(groups))
    texts = [f"(PR | [g == {k}]) {sign} 0.45" for k, sign in zip(groups, signs, strict=True)]
    report = sj.certify(TABLE, texts, deltas, prediction="p", unit=False, **CLASSIFIER)
    rows = np.bincount(TABLE["g"])[groups]
    highs = np.bincount(TABLE["g"], TABLE["p"])[groups]
    above = stats.beta.isf(deltas, highs + 1, rows - highs) - 0.45
    below = 0.45 - stats.beta.ppf(deltas, highs, rows - highs + 1)
    expected = np.where(signs == "<=", above, below)
    np.testing.assert_allclose(report.upper_bounds, expected, atol=1e-4)
    np.testing.assert_array_equal(report.statuses == Status.FOUND, expected <= 0)


def test_a_nan_or_an_empty_group_fails_only_its_own_constraint():
    def limit_in(group):
        return sj.measure(
            lambda theta, data: theta * data["x"] - (1 + group / 10),
            where=lambda theta, data: data["g"] == group,
            bound=sj.bounds.StudentT(),
        )

    x = X.copy()
    x[np.argmax(TABLE["g"] == 2)] = np.nan
    groups = [0, 99, 1, 2, 3, 4]
    deltas = np.linspace(0.01, 0.1, len(groups))
    g_hats = list(map(limit_in, groups))
    report = sj.safety_test(2.0, {"x": x, "g": TABLE["g"]}, g_hats, deltas, unit=False)
    faults = {99: Status.TOO_FEW_ROWS, 2: Status.NON_FINITE}
    assert report.statuses.tolist() == [faults.get(group, Status.FOUND) for group in groups]
    for group, delta, bound in zip(groups, deltas, report.upper_bounds, strict=True):
        if group not in faults:
            values = 2 * x[TABLE["g"] == group] - (1 + group / 10)
            width = stats.t.isf(delta, len(values) - 1) * stats.sem(values)
            assert bound == pytest.approx(values.mean() + width, abs=1e-4)


def test_a_value_out_of_range_fails_only_its_own_constraint():
    ends = [9.0, 8.0, 1.0, 7.0]
    g_hats = [
        sj.measure(lambda theta, x: x - theta, range=(-20, end), bound=sj.bounds.Hoeffding())
        for end in ends
    ]
    report = sj.safety_test(1.0, X, g_hats, 0.05, unit=False)
    assert (report.statuses == Status.OUT_OF_RANGE).tolist() == [False, False, True, False]
    widths = (np.array(ends) + 20) * np.sqrt(np.log(20) / (2 * ROWS))
    expected = np.where(np.array(ends) > X.max(), X.mean() - 1 + widths, np.nan)
    np.testing.assert_allclose(report.upper_bounds, expected, atol=1e-4)


def decide(theta, data):
    return theta * data["x"] > 0.2


def scale(theta, data):
    return jnp.tanh(theta * data["x"])


def trace(constraints, deltas):
    return make_spec(None, constraints, deltas, Default(), theta=THETA, data=ARRAYS, counts=[ROWS])


@programs.compiled
def examined(spec, rows, ends):
    return examine(spec, THETA, rows, ends)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forms", "language", "units"),
    [
        (RATES, {"predict": decide, **CLASSIFIER}, None),
        (WEIGHTED_RATES, {"predict": decide, **CLASSIFIER}, np.arange(ROWS) // 2),
        (ERRORS, {"predict": scale, **REGRESSOR}, None),
        (ERRORS[:1], {"predict": scale, "error_range": (-2, 2), **REGRESSOR}, None),
    ],
)
def test_mixed_constraints_get_what_each_gets_alone(forms, language, units):
    constraints = [resolve(text, context(TABLE, **language)) for text in mixed(forms, each=3)]
    deltas = np.linspace(0.02, 0.2, len(constraints))
    spec = trace(constraints, deltas)
    rows = Rows.of(ARRAYS, chunked=spec.separable, units=units)
    ends = TwoEnds(deltas[:, None] * [0.9, 0.1], np.arange(len(spec.offsets)) % 3 == 0)
    alone = [
        examined(
            trace([constraint], deltas[index]),
            rows,
            TwoEnds(ends.deltas[[index]], ends.reverse[check.inequalities]),
        )
        for index, (constraint, check) in enumerate(zip(constraints, spec.checks, strict=True))
    ]
    together = examined(spec, rows, ends)
    assert np.isfinite(together.upper_bounds).mean() > 0.8  # A heavy tail may be refused.
    # The skewness is computed only if some bound in the problem reads it.
    expected = jax.tree.map(lambda *parts: np.hstack(parts), *alone)._replace(skewness=None)
    assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    jax.tree.map(assert_close, together._replace(skewness=None), expected)


@pytest.mark.parametrize("forms", [RATES, WEIGHTED_RATES])
def test_mixed_constraints_are_predicted_as_each_is_alone(forms):
    language = context(TABLE, predict=decide, **CLASSIFIER)
    constraints = [resolve(text, language) for text in mixed(forms, each=4)]
    deltas = np.linspace(0.02, 0.2, len(constraints))
    spec = trace(constraints, deltas)
    fields = RNG.uniform([[0.2], [0.2], [100]], [[0.8], [0.5], [300]], (3, 1 + len(spec.terms)))

    @programs.compiled
    def predict(spec, fields):
        score = make_score(spec, Moments(*fields), jnp.zeros(fields.shape[1]), 1.5, 0.0)
        return jnp.stack([score.estimate, score.width, score.margin])

    alone = [
        predict(trace([constraint], delta), fields[:, [0, *(1 + np.array(check.slots))]])
        for constraint, delta, check in zip(constraints, deltas, spec.checks, strict=True)
    ]
    np.testing.assert_allclose(predict(spec, fields), np.hstack(alone), rtol=1e-4, atol=1e-6)


@dataclass
class Chebyshev:
    exact = False

    def upper(self, sample, delta):
        return self.predict(sample.moments, sample.support, delta)

    def predict(self, moments, support, delta):
        return moments.mean + moments.sd / jnp.sqrt(delta * moments.count)


def near(centre, theta, data):
    return jnp.exp(-((data["x"] - centre) ** 2)) * (theta[0] + theta[1] * data["x"]) ** 2 - 0.8


def predict(theta, data):
    return theta[0] + theta[1] * data["x"]


def length_of_qsa(g_hats, **options):
    def fit(key):
        def f_hat(theta, data):
            return -((predict(theta, data) - data["y"]) ** 2)

        return sj.qsa(key, TABLE, f_hat, g_hats, 0.1, init=np.zeros(2), **options).status

    return jax.jit(fit).lower(jax.random.key(0)).as_text().count("\n")


def test_a_fit_does_not_grow_with_its_g_hats():
    bound = Chebyshev()

    def length(count):
        g_hats = [partial(near, float(centre)) for centre in np.linspace(0.1, 1, count)]
        g_hats[::2] = [sj.measure(g_hat, bound=bound) for g_hat in g_hats[::2]]
        return length_of_qsa(g_hats)

    assert length(36) <= 1.01 * length(12)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"method": "classic"}, {"search": sj.lagrangian()}])
def test_a_fit_does_not_grow_with_its_texts(options):
    length = partial(length_of_qsa, predict=predict, **REGRESSOR, **options)
    assert length(mixed(ERRORS, each=18)) <= 1.01 * length(mixed(ERRORS, each=6))


@pytest.mark.slow
@pytest.mark.parametrize("work", ["classifier", "regressor", "sweep"])
def test_the_programs_of_a_table_do_not_grow_with_its_groups(work, monkeypatch):
    lengths = []
    lower = programs.lower

    def measured(jitted, args):
        lowered = lower(jitted, args)
        lengths.append(lowered.as_text().count("\n"))
        return lowered

    def longest(groups):
        lengths.clear()
        table = pd.DataFrame({"x": X, "y": TABLE["y"], "g": np.arange(ROWS) % groups})
        limits = [f"(PR | [g == {k}]) <= 0.9" for k in range(groups)]
        limits.append("equalized_odds(g) <= 0.9")
        if work == "sweep":
            problem = sj.table_problem(table, limits, baselines=[], **CLASSIFIER)
            sj.sweep(problem, sizes=[1000], trials=2, progress=False)
        else:
            estimator = SeldonianClassifier(limits, random_state=0)
            if work == "regressor":
                estimator = SeldonianRegressor(["equal_mean_error(g) <= 0.9"], random_state=0)
            estimator.fit(table[["x"]], table["y"], sensitive_features=table[["g"]])
        return np.sort(lengths)[-2:]

    monkeypatch.setattr(programs, "lower", measured)
    assert np.all(longest(21) <= 1.02 * longest(9))
