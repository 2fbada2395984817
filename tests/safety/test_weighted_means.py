"""The safety test of weighted means, against SciPy, the unweighted test and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import seldojax as sj
from benchmarks import validity
from seldojax.algorithm.methods import Default
from seldojax.algorithm.predicted_bounds import make_score
from seldojax.bounds import Moments
from seldojax.constraints.constraint import context, resolve
from seldojax.numerics.binomial import beta_log_odds
from seldojax.safety.status import Status
from seldojax.safety.terms import make_spec

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 2000
RNG = np.random.default_rng(0)
GROUP = RNG.integers(2, size=ROWS)
WEIGHT = RNG.lognormal(0, 0.7, ROWS)
DECISION = (RNG.random(ROWS) < 0.2 + 0.1 * GROUP + 0.2 * (WEIGHT > 1)).astype(int)
ERROR = RNG.normal(size=ROWS) + 0.3 * GROUP
GAP = "weighted(demographic_parity(g), w) <= 0.2"
ERROR_GAP = "weighted(equal_mean_error(g), w) <= 0.5"


def certify(texts, weights=WEIGHT, values=DECISION, task="classification", **options):
    table = {
        "g": GROUP,
        "w": weights,
        "p": values,
        "y": np.arange(ROWS) % 2 * (task != "regression"),
    }
    options = {"prediction": "p", "target": "y", "unit": False, **options}
    return sj.certify(table, texts, 0.05, task=task, **options)


def beta_limit(values, weights, delta, largest=0):
    values = np.append(values, 1)
    weights = np.append(weights, weights.max(initial=largest))
    mean = np.average(values, weights=weights)
    rows = mean * (1 - mean) * weights.sum() ** 2 / np.sum((weights * (values - mean)) ** 2)
    return stats.beta.isf(delta, mean * rows, (1 - mean) * rows)


def test_beta_quantiles_between_whole_numbers():
    a, b, z = np.meshgrid(*[[1.01, 1.5, 1.99, 7.3, 31.5, 900.2]] * 2, [-3.0, 0.1, 1.6, 3.0])
    log_odds = np.asarray(jax.jit(beta_log_odds)(a, b, z), float)
    chance = stats.beta.sf(1 / (1 + np.exp(-log_odds)), a, b)
    smaller_tail = np.minimum(chance, 1 - chance)
    np.testing.assert_allclose(smaller_tail, stats.norm.sf(abs(z)), rtol=0.002)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_one_weighted_rate_gets_the_beta_limit_from_either_side(scale):
    texts = ["weighted(PR, w) <= 0", "weighted(PR, w) >= 1", "sqrt(weighted(PR, w)) <= 0"]
    report = certify(texts, scale * WEIGHT)
    upper, lower = (beta_limit(x, WEIGHT, 0.05) for x in (DECISION, 1 - DECISION))
    np.testing.assert_allclose(report.upper_bounds, [upper, lower, upper**0.5], atol=2e-5)
    assert report.guarantees == ("approximate",) * 3


@pytest.mark.parametrize(
    ("heaviest", "unit"),
    [(50, False), (1e30, False), pytest.param(50, "id", marks=pytest.mark.slow)],
)
def test_a_group_allows_for_a_row_as_heavy_as_any_other_row(heaviest, unit):
    in_group = np.arange(ROWS) < 40
    weights = np.where(np.arange(ROWS) == 77, heaviest, WEIGHT)
    table = {"g": in_group, "w": weights, "p": DECISION, "id": np.arange(ROWS)}
    text = "weighted(PR | [g], w) <= 0"
    report = sj.certify(table, text, 0.05, task="classification", prediction="p", unit=unit)
    expected = beta_limit(DECISION[in_group], WEIGHT[in_group], 0.05, min(heaviest, 1e6))
    assert report.upper_bounds[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("term", ["weighted(PR, w)", "weighted(Mean_Error, w)"])
def test_a_small_group_that_misses_its_heavy_rows_does_not_pass(term):
    """The first group has about 50 rows, and so has no heavy one in over a third of the trials."""
    gap = validity.GAPS[validity.RARE_HEAVY_ROWS]._replace(term=term, first_share=0.05)
    if "Error" in term:
        gap = gap._replace(draw=lambda mean, u: mean + u - 0.5, language={"task": "regression"})
    assert np.mean(gap.bounds(1000, 500) < gap.truth()) <= validity.DELTA


@pytest.mark.parametrize("rate", [0, 1])
def test_decisions_that_do_not_vary_still_get_a_width(rate):
    texts = ["weighted(PR, w) <= 0", "weighted(PR, w) >= 1", "sqrt(weighted(PR, w)) <= 0"]
    bounds = certify(texts, values=np.full(ROWS, rate)).upper_bounds
    assert bounds[rate] == pytest.approx(beta_limit(np.zeros(ROWS), WEIGHT, 0.05), rel=1e-3)
    assert bounds[1 - rate] == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "term", ["demographic_parity(g)", "-disparate_impact(g)", "equalized_odds(g)", "Precision"]
)
def test_constant_weights_give_the_unweighted_bound(term):
    texts = [f"{term} <= 0.1", f"weighted({term}, w) <= 0.1"]
    plain, weighted = certify(texts, np.full(ROWS, 0.3)).upper_bounds
    assert weighted == pytest.approx(plain, abs=1e-4)


@pytest.mark.slow
def test_values_with_no_range_get_the_linearised_bound():
    texts = [ERROR_GAP, "equal_mean_error(g) <= 0.5"]
    weighted, plain = certify(texts, np.full(ROWS, 0.3), ERROR, "regression").upper_bounds
    assert weighted == pytest.approx(plain, abs=1e-5)

    means, variances = [], []
    for group in (0, 1):
        x, w = ERROR[group == GROUP], WEIGHT[group == GROUP]
        means.append(np.average(x, weights=w))
        variances.append(np.sum((w * (x - means[-1])) ** 2) / w.sum() ** 2)
    width = certify(texts, WEIGHT, ERROR, "regression").upper_bounds[0] + 0.5 - np.ptp(means)
    assert 1.645 <= width / np.sqrt(sum(variances)) <= 1.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "values", "status"),
    [
        (WEIGHT, np.full(ROWS, 0.1), Status.NO_VARIATION),
        (WEIGHT * GROUP, ERROR, Status.TOO_FEW_ROWS),
        (np.where(np.arange(ROWS) < 20, 1e4, WEIGHT), ERROR / 100, Status.TOO_FEW_ROWS),
    ],
)
def test_values_with_no_range_need_variation_and_enough_weighty_rows(weights, values, status):
    texts = [ERROR_GAP, "equal_mean_error(g) <= 0.5"]
    assert certify(texts, weights, values, "regression").statuses[0] == status


@pytest.mark.slow
def test_weighted_measures_of_the_same_rows_are_paired():
    measures = {
        "old": sj.measure(lambda theta, data: data["p"], range=(0, 1)),
        "new": sj.measure(lambda theta, data: 0.99 * data["p"], range=(0, 1)),
    }
    table = {"p": stats.norm.cdf(ERROR), "w": WEIGHT}
    text = "weighted(new - old, w) <= 0"
    assert sj.safety_test(None, table, text, 0.05, measures=measures, unit=False).passed


@pytest.mark.slow
def test_a_monitor_takes_one_weighted_mean_and_refuses_a_gap():
    table = {"g": GROUP, "w": WEIGHT, "p": DECISION}
    options = {"task": "classification", "prediction": "p"}
    monitor = sj.Monitor(["weighted(PR, w) <= 0.6", "weighted(PR, w) <= 0.2"], 0.05, **options)
    assert monitor.update(table).verdicts == ("holds", "broken")
    with pytest.raises(sj.InputError, match="one weighted mean"):
        sj.Monitor(GAP, 0.05, **options).update(table)


def test_a_group_with_no_weight_is_empty_and_a_broken_gap_is_shown():
    assert certify(GAP).passed
    assert certify(GAP, WEIGHT * GROUP).statuses[0] == Status.TOO_FEW_ROWS
    assert certify(GAP, values=GROUP).broken[0]


@pytest.mark.slow
def test_a_constraint_that_is_not_linear_is_shown_broken_with_constant_weights():
    texts = [f"sqrt(weighted(Mean_Squared_Error, w)) <= {limit}" for limit in (0.8, 1.2)]
    report = certify(texts, np.ones(ROWS), ERROR, "regression")
    assert list(report.broken) == [True, False]
    assert list(report.upper_bounds <= 0) == [False, True]


@pytest.mark.slow
def test_a_value_outside_its_range_fails():
    report = certify(
        "weighted(Mean_Error, w) <= 1", WEIGHT, ERROR, "regression", error_range=(-1, 1)
    )
    assert report.statuses[0] == Status.OUT_OF_RANGE


@pytest.mark.slow
def test_boolean_weights_keep_an_exact_guarantee():
    assert certify("weighted(PR, w) <= 0.9", WEIGHT > 1).guarantees == ("exact",)


@pytest.mark.slow
def test_copies_within_a_unit_add_nothing():
    table = {"g": GROUP, "w": WEIGHT, "p": DECISION, "id": np.arange(ROWS)}
    copies = {name: np.repeat(column, 3) for name, column in table.items()}
    report = sj.certify(copies, GAP, 0.05, task="classification", prediction="p", unit="id")
    assert report.upper_bounds[0] == pytest.approx(certify(GAP).upper_bounds[0], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "values", "weights", "language"),
    [
        (GAP, DECISION, WEIGHT, {"task": "classification"}),
        (GAP, DECISION, np.where(GROUP, 1.0, 40.0), {"task": "classification"}),
        (ERROR_GAP, ERROR, WEIGHT, {"task": "regression"}),
        (GAP, stats.norm.cdf(ERROR), WEIGHT, validity.CHANCES),
        ("demographic_parity(g) <= 0.2", stats.norm.cdf(ERROR), WEIGHT, validity.CHANCES),
    ],
)
def test_the_search_predicts_the_estimate_and_the_width(text, values, weights, language):
    table = {"g": GROUP, "w": weights, "p": values, "y": np.arange(ROWS) % 2}
    known = context(table, prediction_column="p", target="y", **language)
    data = known.table.data
    constraints = [resolve(text, known)]
    spec = make_spec(None, constraints, 0.05, Default(), theta=None, data=data, counts=[ROWS])

    @jax.jit
    def score(data):
        readings = [term.values.read(None, data) for term in [spec.terms[0], *spec.terms]]
        seen = [(x.mean(where=own), x.std(where=own), own.sum() * 1.0) for x, own in readings]
        moments = Moments(*jnp.array(seen).T)
        return make_score(spec, moments, jnp.zeros(len(seen)), 1.0, 0.0)

    predicted = score(data)
    report = sj.certify(table, text, 0.05, prediction="p", target="y", unit=False, **language)
    assert predicted.estimate.max() == pytest.approx(report.estimates[0], abs=1e-5)
    width = report.upper_bounds[0] - report.estimates[0]
    assert predicted.width[predicted.estimate.argmax()] == pytest.approx(width, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in validity.GAPS if "lognormal" in name or "Pareto" in name]
)
def test_heavy_weights_pass_a_gap_at_its_limit_about_delta_of_the_time(name):
    gap = validity.GAPS[name]
    assert np.mean(gap.bounds(400, 1000) < gap.truth()) <= 1.3 * validity.DELTA


@pytest.mark.slow
def test_a_search_reaches_the_limit_of_a_weighted_gap():
    table = {"g": GROUP, "w": WEIGHT, "u": np.random.default_rng(1).random(ROWS)}
    result = sj.qsa(
        jax.random.key(0),
        table,
        lambda theta, data: -((theta - 1) ** 2),
        ["weighted(demographic_parity(g), w) <= 0.4"],
        0.05,
        init=0.1,
        task="classification",
        predict=lambda theta, data: data["u"] < 0.2 + theta * data["g"],
    )
    assert 0.25 < float(result.solution_or(np.nan)) < 0.42
