"""These tests check a fitted model's confusion matrices, AUC, calibration, errors and blanks."""

import numpy as np
import pytest
from pages import Page
from people import AMOUNT, LABEL, PARITY, SEX, X, classify, regress
from sklearn.metrics import confusion_matrix, r2_score, roc_auc_score, root_mean_squared_error

import seldojax as sj
from seldojax.estimators import SeldonianClassifier

pytestmark = pytest.mark.usefixtures("unoptimised")


def parts_of(model):
    rows = model.safety_rows_
    return [rows, rows[SEX[rows] == "F"], rows[SEX[rows] == "M"]]


def test_the_figures_are_those_of_scikit_learn(tmp_path):
    region = X["region"].mask(X.index % 10 == 0, "")
    x = X.assign(region=region, debt=X["debt"].mask(X.index < 10))
    model = classify(x)
    rows = model.safety_rows_
    certificate = model.model_.certificate
    performance = certificate["performance"]
    parts = parts_of(model)
    for group, part in zip([performance["overall"], *performance["groups"]], parts, strict=True):
        (tn, fp), (fn, tp) = confusion_matrix(LABEL[part], model.predict(x.iloc[part]))
        assert list(group["confusion"].values()) == [tp, fp, fn, tn]
        chances = model.predict_proba(x.iloc[part])[:, 1]
        assert group["auc"] == pytest.approx(roc_auc_score(LABEL[part], chances), abs=1e-5)
        assert group["mean_probability"] == pytest.approx(chances.mean(), abs=1e-5)
    share = np.mean(region[rows] == "")
    assert certificate["blanks"] == {"debt": None, "region": pytest.approx(share)}

    model.save(tmp_path / "model.json")
    sj.write_report(tmp_path / "model.json", tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert f"all rows{performance['overall']['auc']:.3g}" in text
    assert f"debtwithheldregion{share:.1%}" in text


def test_a_regressors_figures_are_those_of_scikit_learn(tmp_path):
    model = regress()
    errors = model.model_.certificate["errors"]
    for group, part in zip([errors["overall"], *errors["groups"]], parts_of(model), strict=True):
        truth = AMOUNT[part]
        predicted = model.predict(X.iloc[part])
        expected = {
            "mean_target": truth.mean(),
            "mean_prediction": predicted.mean(),
            "root_mean_squared_error": root_mean_squared_error(truth, predicted),
            "r_squared": r2_score(truth, predicted),
        }
        assert {key: group[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    sj.write_report(model, tmp_path / "page.html")
    assert f"sex: M{group['mean_target']:.3g}" in Page(tmp_path / "page.html").text


@pytest.mark.slow
def test_three_classes_have_scikit_learns_confusion_matrices(tmp_path):
    grades = np.array(["low", "middle", "high"])[np.digitize(AMOUNT, [-1, 1])]
    model = classify(y=grades, constraint="ACC | [sex == 'F'] >= 0.4")
    counts = model.model_.certificate["class_counts"]
    for group, part in zip([counts["overall"], *counts["groups"]], parts_of(model), strict=True):
        matrix = confusion_matrix(
            grades[part], model.predict(X.iloc[part]), labels=counts["labels"]
        )
        assert group["confusion"] == matrix.tolist()
    model.save(tmp_path / "model.json")
    sj.write_report(tmp_path / "model.json", tmp_path / "page.html")
    assert "".join(f"{count:,}" for count in matrix[0]) in Page(tmp_path / "page.html").text


@pytest.mark.slow
def test_two_conditions_that_differ_by_a_few_rows_are_not_both_shown():
    groups = X[[]].assign(rank=X.index)
    limits = [f"Mean_Absolute_Error | [rank >= {least}] <= 2" for least in (2000, 2008)]
    errors = regress(sex=groups, constraint=limits).model_.certificate["errors"]
    assert {group["name"]: group["withheld"] for group in errors["groups"]} == {
        "rank >= 2000": False,
        "all but rank >= 2000": False,
        "rank >= 2008": True,
        "all but rank >= 2008": True,
    }


@pytest.mark.slow
def test_a_few_rows_outside_the_groups_are_not_given_away():
    sex = SEX.where(SEX.index >= 10, "X")
    model = classify(sex=sex, constraint='demographic_parity(sex, groups=["F", "M"]) <= 0.1')
    performance = model.model_.certificate["performance"]
    assert performance["overall"]["confusion"] is None
    assert performance["calibration"] == []
    assert sum(group["withheld"] for group in performance["groups"]) == 1


@pytest.mark.slow
def test_drawn_decisions_count_once_for_each_unit():
    model = SeldonianClassifier(PARITY, randomized=True)
    model.fit(X, LABEL, sensitive_features=SEX, units=X.index // 2)
    certificate = model.model_.certificate
    counts = certificate["performance"]["overall"]["confusion"].values()
    assert sum(counts) == pytest.approx(certificate["safety_units"], abs=2)
