"""These tests give an audit the columns that people have, with odd spellings and blank labels."""

import json

import numpy as np
import pandas as pd
import pytest
from applicants import TABLE, figures
from commands import seldojax
from pages import Page
from scipy import stats
from sklearn.metrics import confusion_matrix, roc_auc_score

import seldojax as sj
from seldojax.auditing.labels import count_labels

HIRED = TABLE["hired"] == "hire"
GOOD = TABLE["good"] == "yes"


def as_typed(column):
    """Put some cells in capitals, and pad others with spaces."""
    return column.mask(column.index % 5 == 0, column.str.swapcase()).mask(
        column.index % 7 == 0, " " + column + " "
    )


@pytest.fixture(params=["frame", "file"])
def audited(request, tmp_path):
    """Return a function that audits a table in Python, or by the command from a file."""

    def by_command(table, **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        words = ["--by", "sex", "--by", "race", "--out", tmp_path / "page.html", "--json"]
        for name, value in ({"prediction": "score"} | options).items():
            words += [f"--{name.replace('_', '-')}", value]
        return json.loads(seldojax("audit", tmp_path / "table.csv", *words).out)

    return figures if request.param == "frame" else by_command


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (("yes", "no"), {}),
        (("TRUE", "FALSE"), {}),
        (("Approved", "Denied"), {"positive": "approved", "target_positive": "yes"}),
    ],
)
def test_letter_case_and_spaces_change_nothing(audited, words, options):
    table = TABLE.assign(hired=np.where(HIRED, *words))
    table = table.assign(**{name: as_typed(table[name]) for name in ("sex", "hired", "good")})
    messy = audited(table, prediction="hired", target="good", **options)
    clean = figures(TABLE.assign(hired=HIRED), prediction="hired", target="good")
    for key in ("tables", "performance", "notes"):
        assert messy[key] == clean[key]


def test_percentages_are_fractions(audited):
    percent = (TABLE["score"] * 100).round(1)
    audit = audited(TABLE.assign(score=percent.astype(str) + "%"), threshold=0.5)
    assert audit["tables"] == figures(TABLE.assign(score=percent), threshold=50)["tables"]


def test_words_for_an_unknown_group_are_blanks(audited):
    words = np.repeat(["Unknown", "Prefer not to say", "N/A", "NA"], 30)
    race = pd.Series([*words, *TABLE["race"][120:]])
    audit = audited(TABLE.assign(race=race))
    assert audit["tables"] == figures(TABLE.assign(race=race.mask(race.index < 90)))["tables"]
    assert "In column 'race', 'Prefer not to say' is counted as unknown." in audit["notes"]
    assert "In column 'race', 'NA' is counted as a group, and not as unknown." in audit["notes"]


@pytest.mark.parametrize(
    ("columns", "options", "note"),
    [
        (
            {"hired": TABLE["hired"].mask(TABLE.index < 50, "withdrew").shift(fill_value="Doe")},
            {"prediction": "hired", "positive": "hire"},
            "not selected. That includes 'reject', 'withdrew'.",
        ),
        (
            {"good": TABLE["good"].mask(TABLE.index < 50, "pending")},
            {"target": "good", "target_positive": "yes"},
            "negative. That includes 'no', 'pending'.",
        ),
        ({"score": np.repeat([1, 2, 3], [500, 2200, 300])}, {}, "only 10.0% of the rows"),
        ({}, {"threshold": -1}, "one side of the threshold"),
        ({"good": ~GOOD}, {"target": "good"}, "favour rows in which 'good' is not 1"),
        ({"good": ~GOOD, "score": HIRED}, {"target": "good"}, "favour rows"),
    ],
)
def test_likely_mistakes_get_a_note(columns, options, note):
    (written,) = figures(TABLE.assign(**columns), unit=False, **options)["notes"]
    assert note in written


@pytest.mark.parametrize(
    "labels",
    [TABLE["good"].where(HIRED), TABLE["good"].where(HIRED, "NA"), GOOD.where(HIRED)],
    ids=["blank", "NA", "flags"],
)
def test_labels_of_the_selected_rows_alone(audited, labels):
    audit = audited(TABLE.assign(good=labels), threshold=0.5, target="good")
    assert audit["tables"] == figures(threshold=0.5)["tables"]
    assert audit["labels"] == {
        "selected": {"rows": HIRED.sum(), "labelled": HIRED.sum()},
        "not_selected": {"rows": (~HIRED).sum(), "labelled": 0},
        "depend_on_decision": True,
    }
    women = audit["performance"]["groups"][0]
    rows = HIRED & (TABLE["sex"] == "F")
    assert list(women["confusion"].values()) == [GOOD[rows].sum(), (~GOOD[rows]).sum(), 0, 0]
    assert women["auc"] == pytest.approx(roc_auc_score(GOOD[rows], TABLE["score"][rows]), abs=1e-6)


@pytest.mark.parametrize(
    ("labelled", "used", "is_warned"),
    [
        (TABLE.index % 2 == 0, TABLE.index % 2 == 0, False),
        (HIRED | (TABLE.index < 8), HIRED, True),
    ],
    ids=["at random", "a few overrides"],
)
def test_the_page_counts_the_labels_and_warns_only_of_selective_ones(
    labelled, used, is_warned, tmp_path
):
    table = TABLE.assign(good=TABLE["good"].where(labelled))
    audit = sj.audit(table, prediction="score", threshold=0.5, by="sex", target="good")
    (tn, fp), (fn, tp) = confusion_matrix(GOOD[used], HIRED[used])
    assert list(audit.as_json()["performance"]["overall"]["confusion"].values()) == [tp, fp, fn, tn]
    sj.write_report(audit, tmp_path / "page.html")
    for text in (Page(tmp_path / "page.html").text, " ".join(str(audit).split())):
        assert f"A label is known for {tp + fp:,} of the {HIRED.sum():,} selected rows" in text
        assert ("depends on the decision" in text) == is_warned
    assert ("Wrongly not selected" in Page(tmp_path / "page.html").text) == (fn > 0)


def test_the_warning_is_scipys_test_of_independence():
    rng = np.random.default_rng(0)
    warnings = []
    for _ in range(100):
        selected = rng.random(400) < 0.3
        labelled = rng.random(400) < 0.5 + 0.14 * selected
        counts = confusion_matrix(selected, labelled)
        warnings.append(count_labels(selected, labelled)["depend_on_decision"])
        assert warnings[-1] == (stats.chi2_contingency(counts, correction=False).pvalue < 0.01)
    assert 20 < sum(warnings) < 80
