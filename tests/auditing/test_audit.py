"""These tests check an audit's figures against other libraries, and what it refuses or hides."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from applicants import TABLE, applicants, column, figures
from commands import seldojax
from pages import HOSTILE, Page
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score

import seldojax as sj


def test_rates_are_those_of_pandas_and_intervals_follow_from_scipys():
    audit = figures(prediction="hired", positive="hire")
    assert [each["by"] for each in audit["tables"]] == [["sex"], ["race"], ["sex", "race"]]
    for table in audit["tables"]:
        groups = TABLE.assign(yes=TABLE["hired"] == "hire").groupby(table["by"])["yes"]
        assert column(table, "rows") == groups.size().tolist()
        np.testing.assert_allclose(column(table, "rate"), groups.mean())
        np.testing.assert_allclose(
            column(table, "impact_ratio"), groups.mean() / groups.mean().max()
        )
        level = 1 - 0.05 / 3 / len(groups)
        ends = np.array([stats.binomtest(g.sum(), len(g)).proportion_ci(level) for _, g in groups])
        np.testing.assert_allclose(column(table, "rate_interval"), ends, atol=1e-9)
        for index, interval in enumerate(column(table, "ratio_interval")):
            others = np.delete(ends, index, axis=0).max(axis=0)
            np.testing.assert_allclose(interval, np.minimum(ends[index] / others[::-1], 1), 1e-8)
    assert column(audit["tables"][0], "verdict") == ["broken", "holds"]
    assert audit["verdict"] == "broken"
    assert figures(threshold=0.5)["tables"] == audit["tables"]
    assert figures(by="sex", threshold=0.5, limit=0.4)["verdict"] == "holds"


@pytest.mark.parametrize(
    ("file", "by", "prediction", "positive"),
    [
        ("adult_test.parquet", ["sex", "race"], "income", ">50K"),
        ("german_credit.csv", ["sex"], "rating", "good"),
    ],
)
def test_rates_and_ratios_are_fairlearns_on_public_data(file, by, prediction, positive):
    path = Path(os.environ.get("SELDOJAX_DATA", "."), file)
    if not path.exists():
        pytest.skip("SELDOJAX_DATA does not hold the file")
    from fairlearn import metrics

    data = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    selected = data[prediction] == positive
    for table in figures(data, prediction=prediction, by=by, positive=positive)["tables"]:
        frame = metrics.MetricFrame(
            metrics=metrics.selection_rate,
            y_true=selected,
            y_pred=selected,
            sensitive_features=data[table["by"]],
        )
        np.testing.assert_allclose(column(table, "rate"), frame.by_group)
        assert min(column(table, "impact_ratio")) == pytest.approx(frame.ratio())


@pytest.mark.parametrize("steps", [7, 10**6])
def test_scores_select_strictly_beyond_the_median(steps):
    table = TABLE.assign(score=(TABLE["score"] * steps).astype(int))
    high = figures(table, unit=False)
    above = table["score"] > table["score"].median()
    assert column(high["tables"][0], "selected") == above.groupby(table["sex"]).sum().tolist()
    low = figures(table.assign(score=-table["score"]), low_is_good=True, unit=False)
    assert low["tables"] == high["tables"]
    assert low["rule"]["score"] == pytest.approx(-table["score"].median(), rel=0.01)


# This is the worked example of selection rates in 6 RCNY 5-301(b). Its tables do not add up to each
# other, so each is audited alone.
@pytest.mark.parametrize(
    ("applied", "selected", "ratios", "decimals"),
    [
        ([1390, 1181], [667, 555], [1, 0.979], 3),
        (
            [408, 797, 390, 119, 616, 41, 213],
            [204, 412, 170, 52, 302, 18, 96],
            [0.97, 1, 0.84, 0.85, 0.95, 0.85, 0.87],
            2,
        ),
        (
            [205, 412, 226, 87, 321, 24, 115, 190, 385, 164, 32, 295, 17, 98],
            [90, 215, 95, 37, 167, 11, 52, 82, 197, 75, 15, 135, 7, 44],
            [
                *[0.841, 1, 0.806, 0.815, 0.997, 0.878, 0.866],
                *[0.827, 0.981, 0.876, 0.898, 0.877, 0.789, 0.86],
            ],
            3,
        ),
    ],
    ids=["sex", "race", "both"],
)
def test_the_ratios_are_those_of_new_york_citys_example(applied, selected, ratios, decimals):
    groups = np.repeat(np.arange(len(applied)), applied)
    chosen = np.concatenate([np.arange(n) < k for n, k in zip(applied, selected, strict=True)])
    (table,) = figures({"g": groups, "d": chosen}, prediction="d", by="g", unit=False)["tables"]
    assert column(table, "impact_ratio") == pytest.approx(ratios, abs=0.5 / 10**decimals)


def test_unknown_groups_are_counted_and_small_ones_are_listed():
    race = TABLE["race"].mask(TABLE.index < 50, "d").mask(TABLE.index >= 2900)
    race = race.mask(TABLE.index >= 2950, "Declined")
    table = TABLE.assign(race=race, score=TABLE["score"].mask(race == "d", TABLE["score"] + 1))
    options = {"by": "race", "threshold": 0.5, "unknown": "declined"}
    (compared,) = figures(table, **options)["tables"]
    assert (compared["unknown_rows"], compared["most_selected"]) == (100, "race: d")
    (without,) = figures(table, **options, min_share=0.02)["tables"]
    small = without["groups"][-1]
    assert (small["rows"], small["rate"], small["verdict"]) == (50, 1, "set aside")
    assert small["impact_ratio"] is None
    assert max(column(without, "impact_ratio")[:-1]) == 1
    (at_the_share,) = figures(table[:2500], **options, min_share=0.02)["tables"]
    assert at_the_share["most_selected"] == "race: d"


@pytest.mark.parametrize(
    "change", [{"sex": "F"}, {"sex": None}, {"hired": 0}], ids=["one", "unknown", "nobody"]
)
def test_nothing_holds_without_two_groups_and_somebody_selected(change, tmp_path):
    table = TABLE.assign(hired=TABLE["hired"] == "hire").assign(**change)
    audit = sj.audit(table, prediction="hired", by=["sex", "race"], target="good")
    assert audit.verdict == "unproven"
    assert repr(audit).startswith("Unproven")
    json.dumps(audit.as_json(), allow_nan=False)
    sj.write_report(audit, tmp_path / "page.html")
    assert "None" not in Page(tmp_path / "page.html").text


@pytest.mark.parametrize("threshold", [None, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_depends_on_the_outcomes_of_rows_in_small_cells(seed, threshold):
    rng = np.random.default_rng(seed)
    table = applicants(800, seed)
    table["band"] = rng.choice([1, 2, 10, np.nan], 800, p=[0.6, 0.3, 0.09, 0.01])
    table.loc[:2, "race"] = "Doe"
    table.loc[3, "sex"] = None
    by = ["sex", "race", "band"]
    few = table.groupby(by, dropna=False)["score"].transform("size") < 11
    changed = table.copy()
    changed.loc[few, "score"] = rng.normal(size=few.sum())
    changed.loc[few, "good"] = rng.choice(["yes", "no"], few.sum())
    first, second = (
        figures(each, by=by, target="good", threshold=threshold) | {"date": ""}
        for each in (table, changed)
    )
    assert first == second
    assert first["withheld_rows"] == few.sum()
    assert "Doe" not in json.dumps(first)
    assert first["tables"][0]["unknown_rows"] is None
    assert first["tables"][1]["unnamed_groups"] == 1


def test_performance_is_that_of_scikit_learn():
    performance = figures(threshold=0.6, target="good")["performance"]
    parts = [TABLE, *(rows for name in ("sex", "race") for _, rows in TABLE.groupby(name))]
    for group, rows in zip([performance["overall"], *performance["groups"]], parts, strict=True):
        good = rows["good"] == "yes"
        (tn, fp), (fn, tp) = confusion_matrix(good, rows["score"] >= 0.6)
        assert list(group["confusion"].values()) == [tp, fp, fn, tn]
        assert group["auc"] == pytest.approx(roc_auc_score(good, rows["score"]), abs=1e-6)
    shares, means = calibration_curve(
        TABLE["good"] == "yes", TABLE["score"], n_bins=10, strategy="quantile"
    )
    bins = pd.DataFrame(performance["calibration"])
    np.testing.assert_allclose(
        bins[["positive_share", "mean_probability"]].T, [shares, means], 1e-5
    )
    error = performance["overall"]["calibration_error"]
    assert error == pytest.approx(np.abs(shares - means).mean(), abs=1e-6)


def test_a_score_of_risk_with_ties():
    table = TABLE.assign(score=((1 - TABLE["score"]) * 20).round())
    options = {"low_is_good": True, "target": "good", "target_positive": "yes", "unit": False}
    overall = figures(table, **options)["performance"]["overall"]
    auc = roc_auc_score(table["good"] == "yes", -table["score"])
    assert overall["auc"] == pytest.approx(auc, abs=1e-6)
    assert overall["mean_probability"] is None


def test_a_group_with_few_positives_is_not_given_away_by_subtraction():
    table = TABLE.copy()
    rare = table.index[table["race"] == "c"]
    table.loc[rare, "good"] = np.where(np.arange(len(rare)) < 3, "yes", "no")
    groups = figures(table, by="race", target="good")["performance"]["groups"]
    assert [group["withheld"] for group in groups] == [False, True, True]
    assert groups[1]["confusion"] is groups[2]["auc"] is None


def test_no_bin_ends_a_few_rows_from_the_threshold():
    threshold = np.sort(TABLE["score"])[1502]
    bins = figures(threshold=threshold, target="good")["performance"]["calibration"]
    assert [each["rows"] for each in bins] == [300] * 4 + [600] + [300] * 4


def test_people_who_repeat_count_once():
    table = pd.concat([TABLE.assign(person_id=TABLE.index)] * 3)
    with pytest.raises(sj.InputError, match="pass unit="):
        figures(table)
    with pytest.raises(sj.InputError, match="copies"):
        figures(table.drop(columns="person_id"))
    audit = figures(table, unit="person_id")
    assert (audit["rows"], audit["units"]) == (9000, 3000)
    assert audit["tables"] == figures()["tables"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prediction": "hired", "positive": "hir"}, "Did you mean 'hire'"),
        ({"prediction": "hired", "threshold": 0.5}, "Scores must be numbers"),
        ({"prediction": "hired", "positive": "hire", "target": "good"}, "target_positive="),
        ({"low_is_good": True, "target": "good"}, "target_positive="),
        ({"target_positive": "yes"}, "needs a target"),
        ({"positive": 1}, "holds scores"),
        ({"threshold": float("nan")}, "finite"),
        ({"by": []}, "1 to 4"),
        ({"by": "sx"}, "Did you mean 'sex'"),
        ({"by": "score"}, "is the prediction"),
        ({"prediction": "good", "by": "score"}, "3,000 groups"),
        ({"min_share": 2}, "below 1"),
        ({"delta": 0}, "positive"),
        ({"prediction": "hired"}, 'which decision .* has "hire", "reject"'),
        ({"threshold": 50}, "write 50% as 0.5"),
        ({"table": TABLE.assign(good=None), "target": "good"}, "no label in any row"),
        (
            {"table": TABLE.assign(sex=TABLE["sex"].astype(object).replace("F", "\udcff"))},
            "Unicode",
        ),
        ({"table": TABLE[:5]}, "too few rows"),
        ({"table": TABLE[:15]}, "every figure would be withheld"),
        ({"table": TABLE.assign(score=TABLE["score"].shift())}, "no value"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(sj.InputError, match=message):
        figures(**options)


def test_the_command_writes_a_page_and_the_same_json(tmp_path):
    table = TABLE.assign(race=TABLE["race"].replace("c", HOSTILE).mask(TABLE.index < 100))
    data = tmp_path / "hires.csv"
    table.to_csv(data, index=False)
    out = tmp_path / "audit.html"
    command = ["audit", data, "--prediction", "hired", "--positive", "hire", "--by", "SEX"]
    command += ["--by", "race", "--target", "good"]
    assert "--target-positive LABEL" in seldojax(*command, "--out", out).err
    command += ["--target-positive", "yes"]
    assert seldojax(*command, "--out", data).status == 2

    printed = json.loads(seldojax(*command, "--out", out, "--json").out)
    options = {"positive": "hire", "target": "good", "target_positive": "yes"}
    assert printed | {"date": ""} == figures(table, prediction="hired", **options) | {"date": ""}
    page = Page(out)
    assert "script" not in page.tags
    assert "does not show compliance" in page.text
    assert "Rows whose group is unknown: 100." in page.text
    ratio = f"{printed['tables'][0]['groups'][0]['impact_ratio']:.3f}"
    ended = seldojax(*command, "--out", out)
    assert ended.status == 0
    assert ratio in page.text
    assert ratio in ended.out
    lowest = min(column(printed["tables"][2], "impact_ratio"))
    assert f"The lowest broken ratio is {lowest:.3f}, for sex: F, race: " in page.text
    assert "\N{RIGHT-TO-LEFT OVERRIDE}" not in ended.out


def test_a_target_never_turns_named_decisions_into_scores():
    rng = np.random.default_rng(0)
    table = {name: rng.integers(high, size=600) for name, high in (("g", 2), ("d", 3), ("y", 2))}
    options = {"prediction": "d", "by": "g", "positive": 1}
    with pytest.raises(sj.InputError, match="could hold scores or decisions"):
        sj.audit(table, target="y", **options)
    with_target = sj.audit(table, target="y", target_positive=1, **options)
    assert with_target.as_json()["rule"] == sj.audit(table, **options).as_json()["rule"]


def test_a_median_that_many_share_is_shown_as_it_is():
    scores = np.repeat([3, 4, 5], [998, 900, 102])
    printed = str(sj.audit({"g": np.arange(2000) % 2, "s": scores}, prediction="s", by="g"))
    assert "about 4" in printed
