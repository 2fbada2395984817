"""These tests check `proxy=`, with which a judge's verdicts stand in for most true labels."""

import re
from html import unescape

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seldojax as sj

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 20_000


def judged(seed=0, rate=0.1, errors=0.02, labels=400):
    rng = np.random.default_rng(seed)
    truth = rng.random(ROWS) < rate
    return pd.DataFrame(
        {
            "human": np.where(np.arange(ROWS) < labels, truth, np.nan),
            "judge": truth ^ (rng.random(ROWS) < errors),
            "model": truth ^ (rng.random(ROWS) < 0.2),
            "group": rng.integers(2, size=ROWS),
        }
    )


def certify(table, constraint="PR <= 0.2", **options):
    options = {"task": "classification", "prediction": "human", "proxy": "judge", **options}
    return sj.certify(table, constraint, **options)


def width_from_labels(table):
    labels = table["human"].dropna()
    return stats.beta.isf(0.05, labels.sum() + 1, len(labels) - labels.sum()) - labels.mean()


@pytest.mark.parametrize(("errors", "most"), [(0.02, 0.7), (0.98, 0.7), (0.5, 1.15)])
def test_a_good_judge_narrows_the_bound_and_a_useless_one_costs_little(errors, most):
    tables = [judged(seed, errors=errors) for seed in range(20)]
    reports = [certify(table, unit=False) for table in tables]
    widths = [report.upper_bounds[0] - report.estimates[0] for report in reports]
    assert np.mean(widths) < most * np.mean([width_from_labels(table) for table in tables])
    assert reports[0].guarantees == ("exact",)


def test_the_estimate_reweights_the_labels_to_the_judges_shares():
    table = judged()
    by_verdict = table.groupby("judge")["human"]
    expected = (by_verdict.mean() * by_verdict.size()).sum() / ROWS
    report = certify(table)
    assert report.readings[0].value == pytest.approx(expected)
    assert report.estimates[0] == pytest.approx(expected - 0.2)
    assert "400 have true labels" in report.reason


def rows_of_measures(report):
    """Return the first figure of each indented row in a report's table, by the row's name."""
    rows = re.findall(r'pre-wrap">  (.*?)</td><td>(.*?)</td>', report._repr_html_())
    return {unescape(name): cell for name, cell in rows}


def test_the_report_shows_a_rate_without_and_with_the_proxy_and_the_proxys_mistakes():
    table = judged()
    labelled = table.dropna()
    report = certify(table)
    assert rows_of_measures(report) == {
        "PR, from the labels alone": f"{labelled['human'].mean():.4g}",
        "PR, with the proxy": f"{report.readings[0].value:.4g}",
        "proxy's mistakes in PR": f"{(labelled['human'] != labelled['judge']).mean():.4g}",
    }


def test_the_report_lists_no_helper_of_a_recall_and_withholds_one_of_few_labels():
    options = {"prediction": "model", "target": "human", "unit": False}
    report = certify(judged(), "TPR >= 0.5", **options)
    rows = rows_of_measures(report)
    assert list(rows) == ["TPR, from the labels alone", "TPR, with the proxy"]
    assert rows["TPR, with the proxy"] == f"{report.readings[0].value:.4g}"
    few = certify(judged(labels=60), "TPR >= 0.5", **options)
    assert list(rows_of_measures(few).values()) == ["withheld", "withheld"]


@pytest.mark.parametrize(("rows", "labels"), [(700, 400), (ROWS, 60)])
def test_with_few_verdicts_or_labels_the_bound_is_that_of_the_labels(rows, labels):
    table = judged(labels=labels)[:rows]
    upper = width_from_labels(table) + table["human"].mean()
    assert certify(table).readings[0].upper_bound == pytest.approx(upper)


def test_text_and_scores_give_the_same_result_as_flags():
    table = judged()
    words = {1: "Yes", 0: "No"}
    as_text = table.assign(human=table["human"].map(words), judge=(table["judge"] * 1).map(words))
    as_scores = table.assign(human=table["human"] * 4 + 1, judge=table["judge"] * 0.9 + 2.5)
    expected = certify(table).upper_bounds
    np.testing.assert_allclose(certify(as_text).upper_bounds, expected)
    np.testing.assert_allclose(certify(as_scores, threshold=3).upper_bounds, expected)


@pytest.mark.slow
def test_a_broken_constraint_is_shown_to_be_broken_with_the_judges_help():
    table = judged(rate=0.3, errors=0.005)
    assert certify(table, "PR <= 0.27").verdict == "broken"
    assert certify(table, "PR >= 0.33").verdict == "broken"
    assert certify(table, "PR <= 0.305").verdict == "unproven"


@pytest.mark.slow
@pytest.mark.parametrize("term", ["FNR", "demographic_parity(group)", "sqrt(FNR)"])
def test_other_terms_gain_from_a_perfect_judge_and_lose_little_to_a_useless_one(term):
    def width(table, proxy):
        columns = {"prediction": "model", "target": "human"} if "FNR" in term else {}
        report = certify(table, f"{term} <= 0.9", proxy=proxy, **columns)
        return report.upper_bounds[0] - report.estimates[0], report.upper_bounds[0]

    perfect, useless = (judged(rate=0.3, errors=errors, labels=2000) for errors in (0, 0.5))
    alone, bound_alone = width(perfect[:2000], None)
    assert width(perfect, "judge")[0] < 0.8 * alone
    assert width(useless, "judge")[1] < bound_alone + 0.15 * alone


@pytest.mark.slow
def test_a_mean_is_the_proxys_mean_plus_its_error():
    rng = np.random.default_rng(0)
    truth = rng.random(ROWS)
    human = np.where(np.arange(ROWS) < 1000, truth, np.nan)
    table = pd.DataFrame({"human": human, "judge": np.clip(truth - 0.1, 0, 1), "zero": 0.0})
    options = {"task": "regression", "target": "zero", "error_range": (0, 1)}
    report = certify(table, "Mean_Error <= 0.6", **options)
    expected = table["judge"].mean() + (table["human"] - table["judge"]).mean()
    assert report.readings[0].value == pytest.approx(expected)
    assert report.guarantees == ("exact",)
    alone = certify(table[:1000], "Mean_Error <= 0.6", proxy=None, **options)
    assert 0 < (report.upper_bounds - report.estimates) < alone.upper_bounds - alone.estimates


@pytest.mark.slow
@pytest.mark.parametrize(
    "term", ["weighted(PR, amount)", "shifted(PR, group, 0.2, 0.8)", "cvar(PR, 0.5)"]
)
def test_a_term_that_a_proxy_cannot_help_is_tested_on_the_labelled_rows(term):
    table = judged(errors=0.3).assign(amount=np.random.default_rng(0).random(ROWS))
    report = certify(table, f"{term} <= 0.5")
    alone = certify(table[:400], f"{term} <= 0.5", proxy=None)
    np.testing.assert_allclose(report.estimates, alone.estimates)
    assert set(report.measured.count) <= set(alone.measured.count)


@pytest.mark.slow
def test_matrices_of_losses_may_be_judged():
    rng = np.random.default_rng(0)
    wrong = rng.random((5000, 3)) < [0.02, 0.05, 0.3]
    human = np.where(rng.random((5000, 1)) < 0.1, wrong, np.nan)
    # The judge overlooks every mistake of the last prompt.
    data = {"human": human, "judge": wrong & [True, True, False]}
    loss = sj.measure(lambda k, rows: rows["human"][:, k] - 0.1, range=(-0.1, 0.9), binary=True)
    result = sj.calibrate(
        data, lambda k, rows: k * 1.0, loss, 0.05, candidates=range(3), order="any", proxy="judge"
    )
    assert result.solution == 1


def labelled_where(table, chosen):
    return table.assign(human=np.where(chosen, table["judge"], np.nan))


@pytest.mark.parametrize("column", ["judge", "group"])
def test_labels_that_were_chosen_by_a_column_are_refused(column):
    table = judged()
    chances = np.where(table[column], 0.06, 0.015)
    chosen = labelled_where(table, np.random.default_rng(1).random(ROWS) < chances)
    with pytest.raises(sj.InputError, match=f"no random sample.*'{column}'"):
        certify(chosen, "(PR | [group == 0]) <= 0.5")


def test_a_column_that_the_test_does_not_read_may_follow_the_labels():
    table = judged()
    assert certify(table.assign(labeller=table["human"].notna() * 7)).passed


def test_one_label_for_each_unit_is_refused():
    units = np.repeat(np.arange(2000), [1] * 1000 + [19] * 1000)
    table = labelled_where(judged(), np.diff(units, prepend=-1) == 1).assign(person=units)
    with pytest.raises(sj.InputError, match="size of the row's unit"):
        certify(table, unit="person")


@pytest.mark.slow
def test_whole_units_may_be_labelled():
    table = judged()
    person = np.arange(ROWS) // 20
    clustered = table.assign(judge=table["judge"][person].to_numpy(), person=person)
    report = certify(labelled_where(clustered, person % 5 == 0), unit="person")
    assert report.passed
    assert report.measured.count.tolist() == [200, 1000, 200, 200]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (
            {"judge": lambda t: t["judge"].where(t.index != 9).astype(float)},
            {},
            "no verdict in row 9",
        ),
        ({"judge": "yes"}, {}, "same kind of values"),
        ({"human": np.nan}, {}, "has no true label"),
        ({"model": lambda t: t["human"]}, {"target": "model"}, "2 columns have blanks"),
        ({}, {"proxy": "human"}, "needs one in every row"),
        ({}, {"proxy": "jugde"}, "Did you mean 'judge'"),
        ({}, {"proxy": {"human": "judge", "model": "group"}}, "only some of its true labels"),
        (
            {},
            {"constraint": lambda _, d: d["human"] - jnp.mean(d["human"])},
            "every row on its own",
        ),
    ],
)
def test_bad_input_is_named(change, options, words):
    with pytest.raises(sj.InputError, match=words):
        certify(judged().assign(**change), **options)


def test_precision_gains_as_much_as_the_accuracy_of_the_selected_rows():
    options = {"prediction": "model", "target": "human", "unit": False}
    table = judged(rate=0.4)
    precision = certify(table, "Precision >= 0.6", **options)
    accuracy = certify(table, "(ACC | [model]) >= 0.6", **options)
    assert precision.upper_bounds[0] == pytest.approx(accuracy.upper_bounds[0], abs=1e-6)
