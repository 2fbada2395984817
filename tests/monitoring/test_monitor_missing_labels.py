"""These tests check that labels which never come cannot bring about a false verdict."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import seldojax as sj
from seldojax.monitoring.missing_labels import Extremes, in_one_term

pytestmark = pytest.mark.usefixtures("unoptimised")


def decisions(seed, rows=8000):
    """Draw decisions whose true and false positive rates are 0.8 and 0.2 in both groups."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    p = np.where(rng.random(rows) < 0.8, y, 1 - y)
    sex = rng.choice(["F", "M"], rows)
    return pd.DataFrame({"sex": sex, "p": p, "y": y.astype(float), "chance": rng.random(rows)})


def watch(constraint, **options):
    return sj.Monitor(constraint, task="classification", prediction="p", target="y", **options)


def without_labels(table, query):
    return table.assign(y=table["y"].mask(table.eval(query)))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("levels", [2, 5])
def test_the_extremes_enclose_the_mean_under_every_labelling(seed, levels):
    rng = np.random.default_rng(seed)
    labels, rows = 3, 5
    values = rng.integers(levels, size=(labels, 1, rows)) / (levels - 1)
    selected = rng.random(values.shape) < 0.6
    selected[..., 0] = True
    means = []
    for labelling in itertools.product(range(labels), repeat=rows):
        cells = (list(labelling), 0, range(rows))
        means.append(values[cells][selected[cells]].mean())
    extremes = Extremes.of(values, selected, np.array([[0.0], [1.0]]))
    lowest, highest = (each[marks].mean() for each, marks in zip(*extremes, strict=True))
    assert lowest - 1e-12 <= min(means) <= max(means) <= highest + 1e-12
    if levels == 2:
        assert (lowest, highest) == pytest.approx((min(means), max(means)))


@pytest.mark.parametrize(
    ("constraint", "lost", "false_verdict"),
    [
        ("ACC >= 0.82", "p != y and chance < 0.5", "holds"),
        ("ACC >= 0.78", "p == y and chance < 0.5", "broken"),
        ("TPR >= 0.82", "p < y and chance < 0.5", "holds"),
        ("FPR <= 0.22", "p + y == 0 and chance < 0.5", "broken"),
        ("TPR + FPR <= 0.97", "p == 1 and chance < 0.4", "holds"),
        ("TPR + FPR <= 1.03", "p == 0 and chance < 0.4", "broken"),
        ("equal_opportunity(sex) <= 0.02", "p < y and sex == 'F' and chance < 0.8", "broken"),
    ],
)
def test_labels_that_are_lost_for_their_outcome_mislead_only_if_dropped(
    constraint, lost, false_verdict
):
    table = without_labels(decisions(0), lost)
    assert watch(constraint).update(table.dropna()).verdict == false_verdict
    assert watch(constraint).update(table, allow_missing_labels=True).verdict != false_verdict


@pytest.mark.parametrize("others", [[], ["PR <= 0.9"]])
@pytest.mark.parametrize("keeps_column", [True, False])
def test_a_small_batch_that_lacks_every_label_counts_at_its_worst(others, keeps_column):
    """The accuracy is 0.8, and every mistake loses its label."""
    table = without_labels(decisions(0, 400), "p != y")
    monitor = watch(["ACC >= 0.85", *others], classes=[0, 1])
    for start in range(0, 400, 100):
        rows = table[start : start + 100]
        blank = rows[rows["y"].isna()]
        for batch in (rows.dropna(), blank if keeps_column else blank.drop(columns="y")):
            accuracy = monitor.update(batch, allow_missing_labels=True).constraints[0]
    assert accuracy.verdict == "unproven"
    assert accuracy.unlabelled_rows == table["y"].isna().sum()
    with pytest.raises(sj.InputError, match="no label at all"):
        monitor.update(decisions(1, 101).assign(y=np.nan), allow_missing_labels=True)


def test_a_stream_of_single_rows_cannot_lose_its_blank_labels_unnoticed():
    table = decisions(0, 2)
    monitor = watch(["ACC >= 0.85", "PR <= 0.9"], classes=[0, 1])
    monitor.update(table[:1])
    blank = table[1:].assign(y=np.nan)
    with pytest.raises(sj.InputError, match="allow_missing_labels"):
        monitor.update(blank)
    assert monitor.update(blank, allow_missing_labels=True).constraints[0].unlabelled_rows == 1


def test_a_few_missing_labels_leave_clear_verdicts_and_survive_a_pickle():
    monitor = watch(["ACC >= 0.7", "TPR >= 0.9", "equalized_odds(sex) <= 0.4", "ACC >= 0.78"])
    words = {0: "no", 1: "yes"}
    for seed, share in enumerate([0, 0.05]):
        batch = without_labels(decisions(seed), f"chance < {share}")
        report = monitor.update(batch, allow_missing_labels=True)
    assert report.verdicts == ("holds", "broken", "holds", "unproven")
    assert f"any outcome in {batch['y'].isna().sum()} with no label" in report.reason
    copy = pickle.loads(pickle.dumps(monitor))
    assert copy.update(decisions(2, 50)) == monitor.update(decisions(2, 50))

    as_text = batch.assign(p=batch["p"].map(words), y=batch["y"].map(words))
    report = watch(["ACC >= 0.7", "ACC >= 0.78"]).update(as_text, allow_missing_labels=True)
    assert report.verdicts == ("holds", "unproven")


def test_a_missing_label_may_be_a_class_that_the_batch_does_not_show():
    measures = {"third": sj.measure(lambda theta, data: (data["y"] == 300) * 1.0, range=(0, 1))}
    monitor = watch(["third <= 0.2", "third <= 0.4"], classes=[0, 1, 300], measures=measures)
    table = without_labels(decisions(0), "chance < 0.3")
    assert monitor.update(table, allow_missing_labels=True).verdicts == ("unproven", "holds")


def test_refused_applicants_need_no_label_for_a_constraint_on_the_approved():
    table = without_labels(decisions(0), "p == 0")
    report = watch(["Precision >= 0.75", "ACC >= 0.75"]).update(table, allow_missing_labels=True)
    assert report.verdicts == ("holds", "unproven")
    assert report.constraints[0].measure["value"] == pytest.approx(table["y"].mean())


def test_what_has_no_worst_case_is_refused():
    table = without_labels(decisions(0, 200), "chance < 0.2")
    regression = sj.Monitor("Mean_Error <= 1", task="regression", prediction="p", target="y")
    with pytest.raises(sj.InputError, match="rule that you fix in advance"):
        regression.update(table, allow_missing_labels=True)
    dated = watch("ACC >= 0.7", decision_date="day", outcome_days=1)
    blank = table.assign(y=np.nan, day="2025-01-01")
    with pytest.raises(sj.InputError, match="no label at all"):
        dated.update(blank, as_of="2025-06-01", allow_missing_labels=True)


def test_a_measure_with_no_range_has_no_worst_case_if_the_label_selects_its_rows():
    measures = {"loss": lambda theta, data: data["chance"]}
    monitor = watch("loss | [y == 0] <= 0.6", measures=measures)
    with pytest.raises(sj.InputError, match="has no range"):
        monitor.update(without_labels(decisions(0, 200), "p == 0"), allow_missing_labels=True)


def test_a_row_in_two_terms_goes_to_one_and_still_moves_both_means_enough():
    rows = 40_000
    rng = np.random.default_rng(0)
    is_missing = rng.random(rows) < 0.2
    label = rng.integers(2, size=rows)
    selected = np.stack([is_missing | (label == 0), is_missing | (label == 1)])
    values = np.where(is_missing, 1.0, rng.random((2, rows)) < [[0.1], [0.7]])
    (kept_values,), (kept,) = in_one_term(values[None], selected[None], np.zeros((1, 2)), rng)
    assert (kept.sum(axis=0) == 1).all()
    for term in range(2):
        assert kept_values[term, kept[term]].mean() > values[term, selected[term]].mean()
