"""These tests cover the HTML page, and the groups' rates that a fit records for it."""

import json
from copy import deepcopy
from xml.etree import ElementTree

import numpy as np
import pytest
from folders import RELEASED
from loans import FIT, TABLE
from pages import HOSTILE, Page
from scipy import stats

import seldojax as sj
from seldojax.constraints.built_in import (
    ACTUAL_NEGATIVE,
    ACTUAL_POSITIVE,
    DEFINITIONS,
    MEASURES,
    PREDICTED_NEGATIVE,
    PREDICTED_POSITIVE,
    Criterion,
    Rate,
)
from seldojax.constraints.constraint import context, resolve
from seldojax.data.task import Task
from seldojax.estimators import SeldonianClassifier, SeldonianRegressor, load_model
from seldojax.reports.group_rates import compare_groups
from seldojax.reports.page.constraint_notes import notes_on_rule
from seldojax.reports.page.markup import intervals
from seldojax.reports.page.markup import table as html_table
from seldojax.reports.page.wording import promise_in_words
from seldojax.reports.page.writing import page_of_model
from seldojax.reports.schema import RATIO_OF_POSITIVE_RATES, RateEstimate

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(scope="module")
def fitted():
    """Return a model whose names and groups look like HTML, and its safety rows."""
    table = TABLE.replace({"F": HOSTILE}).rename(columns={"income": "<img src=x>"})
    x = table.drop(columns=["sex", "repaid"])
    y = table["repaid"].rename("<b>y")
    model = SeldonianClassifier("demographic_parity(sex) <= 0.1")
    return model.fit(x, y, sensitive_features=table["sex"]), table.iloc[model.safety_rows_]


def test_a_fit_records_each_groups_rates_on_the_safety_rows(fitted):
    model, rows = fitted
    (comparison,) = model.model_.certificate["comparisons"]
    assert comparison["rates"] == comparison["limited"] == ["PR"]
    rows = rows.assign(yes=model.predict(rows) == "yes", good=rows["repaid"] == "yes")
    for group, (name, members) in zip(comparison["groups"], rows.groupby("sex"), strict=True):
        assert (group["name"], group["rows"]) == (f"sex: {name}", len(members))
        for rate, events in {
            "PR": members["yes"],
            "FNR": ~members["yes"][members["good"]],
            "FPR": members["yes"][~members["good"]],
            "Precision": members["good"][members["yes"]],
            "ACC": members["yes"] == members["good"],
        }.items():
            ends = stats.binomtest(events.sum(), len(events)).proportion_ci(method="wilson")
            np.testing.assert_allclose(group["certified"][rate], [events.mean(), *ends], atol=1e-5)
    free = [group["unconstrained"]["PR"][0] for group in comparison["groups"]]
    np.testing.assert_allclose(free, model.summary_.unconstrained.measures, atol=1e-5)


def test_the_page_is_self_contained_and_keeps_users_text_as_text(fitted, tmp_path):
    model, _ = fitted
    sj.write_report(model, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "img", "b", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    assert '</td><script>alert("&")</script>\\u202e' in page.text
    assert "<img src=x>" in page.text
    assert "differs by at most 10 percentage points." in page.text
    assert f"right for {model.summary_.ours.score:.1%} of the test rows" in page.text
    assert model.model_.certificate["data_sha256"] in page.text


def test_the_price_has_no_false_digit_and_names_the_mean_cost_if_that_was_the_aim(fitted):
    certificate = deepcopy(fitted[0].model_.certificate)
    certificate |= {"score": 0.8634, "unconstrained_score": 0.8641}
    page = page_of_model(certificate)
    assert "costs 0.1 percentage points of accuracy." in page
    assert "mean cost" not in page

    certificate["score"] = 0.9
    for model, cost in {"certified": 0.486, "unconstrained": 0.412, "constant": 0.6}.items():
        certificate["decisions"][model]["cost"] = cost
    page = page_of_model(certificate)
    assert "costs no accuracy here. But" in page
    assert "Its mean cost is 0.486, and without the promise it is 0.412." in page


def test_a_heading_counts_many_groups_and_the_record_lists_them(fitted):
    certificate = deepcopy(fitted[0].model_.certificate)
    cities = [f"city number {index}" for index in range(9)]
    (comparison,) = certificate["comparisons"]
    comparison["groups"] = [comparison["groups"][0] | {"name": f"home: {city}"} for city in cities]
    certificate["constraints"][0]["groups"] = [{"home": city} for city in cities]
    page = page_of_model(certificate)
    assert "<h3>Comparing 9 groups, such as home: city number 0</h3>" in page
    assert all(f"<li>home: {city}</li>" in page for city in cities)


@pytest.mark.parametrize(
    ("low", "high", "marks"), [(0, 1, [0, 100]), (-1, 3, [0, 25, 100]), (0, 0, [0])]
)
def test_a_picture_marks_the_ends_of_its_scale_and_zero(low, high, marks):
    picture = ElementTree.fromstring(intervals({"certified": RateEstimate(0, 0, 0)}, low, high))
    assert [line.get("x1") for line in picture.findall("line")] == [f"{x:.1f}%" for x in marks]


@pytest.mark.parametrize(("columns", "widths"), [(5, [5]), (6, [3, 3]), (11, [4, 4, 3])])
def test_a_wide_table_is_cut_into_several_that_keep_each_cell_under_its_heading(columns, widths):
    headings = ["Group", *map(str, range(columns))]
    rows = ([name, *(f"{name}{column}" for column in range(columns))] for name in "ab")
    tables = ElementTree.fromstring(f"<p>{html_table(headings, rows)}</p>").findall("div/table")
    assert [len(each.find("thead/tr")) - 1 for each in tables] == widths
    for each in tables:
        _, *shown = (cell.text for cell in each.find("thead/tr"))
        for name, row in zip("ab", each.find("tbody"), strict=True):
            assert [cell.text for cell in row] == [name, *(name + column for column in shown)]


def test_the_command_replaces_only_an_earlier_page(run, tmp_path):
    assert run("fit", "loans.csv", *FIT)[0] == 0
    for _ in range(2):
        assert run("report", "model", "--out", "page.html")[0] == 0
    assert "wider" in Page(tmp_path / "page.html").text
    for name in ("model", "loans.csv"):
        before = (tmp_path / name).read_bytes()
        assert run("report", "model", "--out", name)[0] == 2
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("name", ["classifier", "regressor", "randomised", "mlp"])
def test_a_released_model_gets_a_page(tmp_path, name):
    model = load_model(RELEASED / f"0.1.0/{name}.json")
    sj.write_report(model, tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert model.certificate["constraints"][0]["constraint"] in text
    assert "The rule" not in text
    assert "did not record them" in text
    assert "None" not in text


def test_there_is_no_page_without_a_certificate(tmp_path):
    with pytest.raises(sj.InputError, match="needs a certified model"):
        sj.write_report(SeldonianClassifier("PR <= 0.5"), tmp_path / "page.html")


def test_a_fit_with_no_solution_is_named_as_the_reason_for_no_page(tmp_path):
    model = SeldonianClassifier("demographic_parity(sex) <= 0.0001")
    model.fit(TABLE.drop(columns=["sex", "repaid"]), TABLE["repaid"], TABLE["sex"])
    with pytest.raises(sj.InputError, match="ended in No Solution Found"):
        sj.write_report(model, tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


@pytest.mark.slow
def test_a_limit_on_one_group_of_units_is_no_limit_on_a_gap(tmp_path):
    table = TABLE.assign(person=np.arange(len(TABLE)) // 2)
    model = SeldonianRegressor("(Mean_Error | [years_employed > 6]) <= 5000", allow_constant=True)
    model.fit(table[["debt_ratio", "years_employed"]], table["income"], units=table["person"])
    (comparison,) = json.loads(json.dumps(model.model_.certificate["comparisons"], allow_nan=False))
    assert (comparison["rates"], comparison["limited"]) == (["Mean_Error"], [])
    counts = {group["name"]: group["rows"] for group in comparison["groups"]}
    assert counts["years_employed > 6"] == model.result_.measured.count[0]
    assert counts["years_employed > 6"] + counts["all others"] == 1200
    sj.write_report(model, tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert "typical error" in text
    assert "A unit is a set of rows" in text


@pytest.mark.parametrize(
    ("text", "words", "value"),
    [
        ("disparate_impact(a, b) >= 0.8", "by a and b, the share who", "81.0%"),
        ('equal_opportunity(a, groups=["x", "y"]) <= 0.025', "two listed groups", "1.5 percentage"),
        ("equalized_odds(a) < 0.2", "add up to less than 20 percentage points", "19.0 percentage"),
        ('(FPR | [a == "x <= 1"]) <= 0.1', 'Among those with a == "x <= 1", the share', "9.0%"),
        ("Mean_Squared_Error <= 2", "The average squared error is at most 2.", "1.99"),
        ("demographic_parity(a) + FPR <= 0.2", "The rule", "0.19"),
        ("demographic_parity(a) >= 0.2", "The rule", "0.21"),
        ("Mean_Error <= -0.5", "overestimated is at most -0.5.", "-0.51"),
        ("0.8 <= disparate_impact(a)", "is at least 80% of what it is", "81.0%"),
        ("abs((PR | [M]) - (PR | [F])) <= 0.1", "those with M and those with F, the", "9.0 perc"),
        ("(ACC | [M]) - (ACC | [a > 2]) >= -0.1", "M, minus that among those with a > 2", "-9.0"),
        ("abs((Mean_Error | [M]) - (Mean_Error | [F])) <= 2", "differs by at most 2.", "1.99"),
        ("abs((PR | [M]) - (FPR | [F])) <= 0.1", "The rule", "0.09"),
        ("abs((PR | [M]) + (PR | [F])) <= 0.1", "The rule", "0.09"),
        ("(PR_[1] | [M]) - (PR_[2] | [F]) <= 0.1", "The rule", "0.09"),
        ("min((PR | [M]) - (PR | [F]), 1) <= 0.1", "The rule", "0.09"),
        (
            'shifted(demographic_parity(a), b == "x", 0.3, 0.75) <= 0.1',
            'points. This holds while those with b == "x" make up anything from 30% to 75% of',
            "9.0 percentage",
        ),
        ("shifted(FPR | [M], b < 3, 0, 1) <= 0.1", "Among those with M, the share of", "9.0%"),
        ("shifted(FPR + FNR, M, 0.1, 0.2) <= 0.1", "The rule", "0.09"),
    ],
)
def test_a_promise_in_words(text, words, value):
    promise = promise_in_words(text, {"positive": "yes", "target": "y"})
    assert words in promise.sentence
    assert promise.figure_from_g(-0.01).startswith(value)


@pytest.mark.parametrize(
    ("text", "beginnings"),
    [
        ("demographic_parity(a) <= 0.1", []),
        ("FPR + 2 * FNR + FPR <= 1", ["“FPR” is the share of other", "“FNR” is the share of true"]),
        ("(PR | [ACC]) <= (PR | [F])", ["“PR” is", "The brackets", "The figures are the values"]),
        ("demographic_parity(NR) >= 0.2", ["“demographic_parity” compares the groups in the"]),
        ("shifted(PR, M, 0.1, 0.2) <= 0.5", ["The figures are for the worst share"]),
        ("weighted(PR, NR) <= 0.5", ["“PR” is", "Inside weighted(...)"]),
        ("PR\\xa0<= 0.5", []),
    ],
)
def test_notes_explain_a_quoted_rule_and_figures_that_the_tables_lack(text, beginnings):
    certificate = {"positive": "yes", "target": "y"}
    notes = notes_on_rule(text, promise_in_words(text, certificate), certificate)
    for note, beginning in zip(notes, beginnings, strict=True):
        assert note.startswith(beginning)


def test_a_new_measure_and_a_new_definition_get_their_own_words(monkeypatch):
    discoveries = Rate(ACTUAL_NEGATIVE, PREDICTED_POSITIVE, words="the share of wrong {positive}")
    monkeypatch.setitem(MEASURES, "Discoveries", discoveries)
    monkeypatch.setitem(DEFINITIONS, "equal_discoveries", Criterion(("Discoveries",)))
    monkeypatch.setitem(DEFINITIONS, "equal_tails", Criterion(("CVaRSQE",)))

    def sentence(text):
        return promise_in_words(text, {"positive": "yes", "target": "y"}).sentence

    assert sentence("Discoveries <= 0.1") == "The share of wrong “yes” is at most 10%."
    assert sentence("equal_discoveries(a) <= 0.1").endswith(
        "the share of wrong “yes” differs by at most 10 percentage points."
    )
    for without_words in ("CVaRSQE <= 2", "equal_tails(a) <= 2"):
        assert sentence(without_words) == f"The rule “{without_words}” holds."


def test_a_new_rate_is_shown_by_the_recorded_rate_that_it_complements(monkeypatch):
    discoveries = Rate(ACTUAL_NEGATIVE, PREDICTED_POSITIVE, words=None)
    monkeypatch.setitem(MEASURES, "Discoveries", discoveries)
    truth, decisions, flag = np.random.default_rng(0).integers(2, size=(3, 400))
    columns = {"y": truth, "p": decisions, "M": flag}
    names = context(columns, task="classification", target="y", prediction_column="p")
    (comparison,) = compare_groups(
        Task("y", classes=(0, 1), positive=1),
        [resolve("(Discoveries | [M]) <= 0.6", names)],
        columns,
        certified=decisions,
        unconstrained=decisions,
        units=None,
    )
    assert comparison["rates"] == ["Precision"]
    precision, _, _ = comparison["groups"][0]["certified"]["Precision"]
    assert precision == pytest.approx(truth[(flag == 1) & (decisions == 1)].mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("text", "randomized", "limited"),
    [
        ("abs((PR | [M]) - (PR | [F])) <= 0.1", False, ["PR"]),
        ("((FPR | [M]) - (FPR | [F])) ** 2 <= 0.01", False, ["FPR"]),
        ("(PR | [M]) / (PR | [F]) >= 0.8", False, [RATIO_OF_POSITIVE_RATES]),
        ("(NR | [M]) / (NR | [F]) >= 0.8", False, ["PR"]),
        ("(PR | [M]) * (PR | [F]) <= 0.2", False, []),
        ("(PR | [M]) - (FPR | [F]) <= 0.2", False, []),
        ("(Precision | [M]) / (Precision | [F]) >= 0.5", True, ["Precision"]),
    ],
)
def test_only_the_gaps_that_a_constraint_limits_are_said_to_be_promised(text, randomized, limited):
    truth, decisions, flag = np.random.default_rng(0).integers(2, size=(3, 400))
    columns = {"y": truth, "p": decisions, "M": flag, "F": 1 - flag}
    names = context(
        columns,
        task="classification",
        target="y",
        prediction_column="p",
        predicts="probabilities" if randomized else None,
    )
    predictions = np.eye(2)[decisions] if randomized else decisions
    (comparison,) = compare_groups(
        Task("y", classes=(0, 1), positive=1, randomized=randomized),
        [resolve(text, names)],
        columns,
        certified=predictions,
        unconstrained=predictions,
        units=None,
    )
    assert comparison["limited"] == limited


@pytest.mark.parametrize("randomized", [False, True])
def test_a_new_rate_that_complements_no_other_is_recorded_and_promised_alone(
    monkeypatch, randomized
):
    omissions = Rate(ACTUAL_POSITIVE, PREDICTED_NEGATIVE, words="the false omission rate")
    monkeypatch.setitem(MEASURES, "FOR", omissions)
    truth, decisions, flag = np.random.default_rng(0).integers(2, size=(3, 400))
    columns = {"y": truth, "p": decisions, "M": flag, "F": 1 - flag}
    predicts = "probabilities" if randomized else None
    names = context(
        columns, task="classification", target="y", prediction_column="p", predicts=predicts
    )
    predictions = np.eye(2)[decisions] if randomized else decisions
    (comparison,) = compare_groups(
        Task("y", classes=(0, 1), positive=1, randomized=randomized),
        [resolve("abs((FOR | [M]) - (FOR | [F])) <= 0.1", names)],
        columns,
        certified=predictions,
        unconstrained=predictions,
        units=None,
    )
    assert comparison["limited"] == ["FOR"]
    rate, _, _ = comparison["groups"][0]["certified"]["FOR"]
    assert rate == pytest.approx(truth[(flag == 1) & (decisions == 0)].mean(), abs=1e-5)
