"""These tests feed batches to a `Monitor`, and check its verdicts, reports and refusals."""

import json

import numpy as np
import pandas as pd
import pytest
from batches import batch, watch
from matplotlib.figure import Figure

import seldojax as sj
from seldojax.plots import plot_monitor

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_the_verdict_follows_a_change_and_broken_is_final(compiles):
    monitor = watch()
    assert (monitor.report.verdict, monitor.update(batch(0, 30)).verdict) == ("unproven",) * 2
    compiles.clear()
    assert monitor.update(batch(1, 20_000)).verdict == "holds"
    verdicts = [monitor.update(batch(seed, women=0.25)).verdict for seed in range(2, 9)]
    assert verdicts[-1] == "broken"
    assert "holds" not in verdicts[1:]
    report = monitor.update(batch(9, 20_000))
    assert not compiles
    assert (report.verdict, report.rows, report.batches) == ("broken", 47_030, 10)
    (parity,) = report.constraints
    assert 20_030 < parity.broken_at < 27_030
    assert parity.recent_estimate == pytest.approx(
        np.ptp(batch(9, 20_000).groupby("sex").mean()) - 0.1, abs=1e-3
    )
    assert repr(report).startswith("Broken: after 47,030 rows")
    assert np.nanmax(plot_monitor(report, Figure()).axes[0].lines[0].get_ydata()) > 0.2


def test_a_batch_sorted_by_its_outcome_raises_no_alarm():
    rows = batch(0, 20_000, women=0.42).sort_values(["p", "sex"])
    assert watch().update(rows).verdict != "broken"


def test_one_group_at_a_time_and_one_row_at_a_time():
    monitor = watch(groups=[{"sex": "F"}, {"sex": "M"}])
    report = monitor.update(batch(0, 500, men=0.9, share=0))
    assert report.verdict == "unproven"
    assert 'PR | [sex == "F"] has no rows yet' in report.reason
    json.dumps(report.as_json(), allow_nan=False)
    for _ in range(40):
        report = monitor.update({"sex": ["F"], "p": [0]})
    assert [each["rows"] for each in report.constraints[0].measures] == [40, 500]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (batch(0), "fed before"),
        (batch(0)[["p", "sex"]].astype({"p": float}), "fed before"),
        (batch(1).head(0), "no rows"),
        (batch(1).replace({"F": "X"}), 'sex == "X", which is none of the groups'),
        (batch(1).replace({1: np.nan}), "'p' has no value in row"),
        (batch(1).replace({1: 2}), "a decision is one of 0, 1"),
        (batch(1).drop(columns="sex"), "no column 'sex'"),
    ],
)
def test_a_refused_batch_changes_nothing(tmp_path, rows, message):
    path = tmp_path / "state.json"
    monitor = watch(state=path)
    monitor.update(batch(0))
    before = path.read_bytes()
    with pytest.raises(sj.InputError, match=message):
        monitor.update(rows)
    assert (path.read_bytes(), monitor.report.rows) == (before, 1000)


def test_rows_are_known_again_in_another_order_or_in_a_growing_file():
    log = batch(0).assign(number=range(1000))
    monitor = watch()
    monitor.update(log[:600])
    for rows, message in ((log[:600].sample(frac=1), "This batch"), (log, "600 rows of this")):
        with pytest.raises(sj.InputError, match=message):
            monitor.update(rows)
    assert monitor.update(log[600:]).rows == 1000


def test_a_refused_first_batch_does_not_fix_the_groups():
    monitor = watch(unit="person")
    with pytest.raises(sj.InputError, match="needs a unit"):
        monitor.update(batch(0).replace({"F": "X"}).assign(person=np.nan))
    report = monitor.update(batch(1).assign(person=np.arange(1000.0)))
    assert sum(each["rows"] for each in report.constraints[0].measures) == 1000


def test_ratios_overlapping_groups_and_several_constraints():
    expected = {
        "disparate_impact(sex) >= 0.8": "broken",
        "disparate_impact(sex) >= 0.4": "holds",
        'PR - (PR | [sex == "F"]) <= 0.05': "broken",
        'PR - (PR | [sex == "F"]) <= 0.14': "unproven",  # at its limit
        "0.3 <= PR <= 0.5": "holds",
    }
    report = watch(list(expected)).update(batch(0, 20_000, women=0.3))
    assert report.verdicts == tuple(expected.values())


def test_labels_scores_and_units():
    rows = batch(0, 6000).assign(y=lambda t: np.where(t["p"], "yes", "no"), p=lambda t: t["p"] / 2)
    options = {"target": "y", "threshold": 0.4, "positive": "yes"}
    monitor = watch("ACC >= 0.9", **options)
    assert monitor.update(rows).verdict == "holds"
    assert monitor.update(rows[rows["y"] == "yes"]).constraints[0].measures[0]["mean"] == 1
    with pytest.raises(sj.InputError, match="pass positive="):
        watch("FPR <= 0.1", **options | {"positive": "Yes"}).update(rows)
    people = batch(0, 50).assign(person_id=range(50)).sample(2000, replace=True, random_state=0)
    with pytest.raises(sj.InputError, match="not independent"):
        watch().update(people)
    assert watch(unit="person_id").update(people).rows == 50


def test_errors_with_no_range_are_approximate_and_a_declared_range_is_enforced():
    rng = np.random.default_rng(0)
    rows = {"p": rng.normal(size=5000), "y": np.zeros(5000)}
    options = {"task": "regression", "target": "y"}
    report = watch(["Mean_Squared_Error <= 0.7", "abs(Mean_Error) <= 0.2"], **options).update(rows)
    assert report.verdicts == ("broken", "holds")
    assert "approximate" in report.reason
    with pytest.raises(sj.InputError, match=r"Mean_Error is .* in its range, -2 to 2"):
        watch("Mean_Error <= 1", error_range=(-2, 2), **options).update(rows)
    for text in ("sqrt(Mean_Squared_Error) <= 2", "quantile(Mean_Error, 0.9) <= 2"):
        with pytest.raises(sj.InputError, match="not linear"):
            watch(text, **options).update(rows)


def test_ratios_bands_and_comparisons_are_shown_in_their_own_terms():
    rows = batch(0, 3000, women=0.1)
    women, men = rows.groupby("sex")["p"].mean()
    texts = [
        "disparate_impact(sex) >= 0.8",
        "0.3 <= PR <= 0.5",
        '(PR | [sex == "F"]) >= (PR | [sex == "M"])',
    ]
    report = watch(texts).update(rows)
    expected = [women / men, rows["p"].mean(), women - men]
    assert [each.measure["value"] for each in report.constraints] == pytest.approx(expected)
    assert f"{women:.4g} vs {men:.4g}" in repr(report)
    above = plot_monitor(report, Figure()).axes[:3]
    assert [axes.lines[0].get_ydata()[0] for axes in above] == pytest.approx(expected, rel=1e-3)
    assert [line.get_ydata()[0] for line in above[1].lines[1:]] == [0.3, 0.5]


def test_the_positive_label_is_asked_for_where_it_matters():
    rows = batch(0).assign(p=lambda t: np.where(t["p"], "hired", "rejected"))
    assert watch().update(rows).rows == 1000
    with pytest.raises(sj.InputError, match="pass positive="):
        watch("disparate_impact(sex) >= 0.8").update(rows)
    report = watch("disparate_impact(sex) >= 0.8", positive="hired").update(rows)
    assert 'The positive label is "hired"' in report.reason


def test_a_group_of_two_has_no_figures():
    rows = batch(0, share=0)
    rows.loc[:1, "sex"] = "F"
    report = watch().update(rows)
    (parity,) = report.as_json()["constraints"]
    assert (parity["estimate"], parity["measure"]["value"]) == (None, None)
    assert (parity["measures"][0]["mean"], parity["measures"][0]["rows"]) == (None, None)
    assert np.isnan(plot_monitor(report, Figure()).axes[0].lines[0].get_ydata()).all()


def test_an_alarm_says_why_the_figure_for_all_rows_is_within_the_limit():
    rng = np.random.default_rng(0)
    monitor = sj.Monitor("PR <= 0.3", 0.05, task="classification", prediction="p")
    explained = []
    for rate, rows in [(0.1, 5000), (0.6, 1000), (0.6, 9000)]:
        report = monitor.update(pd.DataFrame({"p": rng.random(rows) < rate}))
        explained.append((report.verdict, "That was so for a time" in report.reason))
    assert explained == [("holds", False), ("broken", True), ("broken", False)]
