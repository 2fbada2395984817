"""Several rows from one person."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seldojax as sj
from seldojax.estimators import SeldonianClassifier

pytestmark = pytest.mark.usefixtures("unoptimised")

GAP = "demographic_parity(sex) <= 0.3"
ASKED = {"task": "classification", "prediction": "y"}


def visits(people=600, seed=0):
    """Each person has 1 to 5 rows, which are all alike."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=people)
    sex = rng.choice(["F", "M"], people)
    table = pd.DataFrame({"person_id": 7 * np.arange(people), "sex": sex, "x": x})
    table["y"] = (x + rng.normal(size=people) > 0) * 1
    return table.loc[rng.permutation(np.repeat(table.index, rng.integers(1, 6, people)))]


TABLE = visits().reset_index(drop=True)


@pytest.mark.parametrize("name", ["person_id", "PatientID", "Customer No", "id_user", "e-mail"])
def test_a_repeated_identifier_stops_every_entry_point(name):
    table = TABLE.rename(columns={"person_id": name})
    for call in [
        lambda: sj.certify(table, GAP, **ASKED),
        lambda: sj.certify(table.set_index(name), GAP, **ASKED),
        lambda: sj.safety_test(0.0, table, lambda t, d: d["x"], 0.05),
        lambda: sj.qsa(jax.random.key(0), table, lambda t, d: t, lambda t, d: d["x"], 0.1, init=0),
        lambda: SeldonianClassifier(GAP).fit(table[[name, "x"]], table["y"], table["sex"]),
        lambda: sj.table_problem(table, GAP, task="classification", target="y"),
    ]:
        with pytest.raises(sj.InputError, match=f"{name}.*not independent"):
            call()


@pytest.mark.parametrize("name", ["student", "region_id", "paid"])
def test_a_flag_or_a_category_is_no_identifier(name):
    table = TABLE.drop(columns="person_id").assign(**{name: np.arange(len(TABLE)) % 5})
    assert sj.certify(table, GAP, **ASKED).units is None


def test_each_unit_counts_once_and_exactly():
    people = TABLE.drop_duplicates("person_id")
    report = sj.certify(TABLE, "PR <= 0.6", unit="person_id", **ASKED)
    limit = stats.beta.ppf(0.95, people["y"].sum() + 1, len(people) - people["y"].sum())
    assert report.upper_bounds[0] + 0.6 == pytest.approx(limit, rel=1e-9)
    assert (report.units, report.guarantees) == (600, ("exact",))
    assert "600 units" in report.reason
    assert sj.certify(TABLE, "PR <= 0.6", unit=False, **ASKED).measured.count == len(TABLE)


def test_values_with_no_range_are_averaged_within_units():
    table = TABLE.assign(x=TABLE["x"] + np.random.default_rng(1).normal(size=len(TABLE)))
    report = sj.safety_test(0.0, table, lambda t, d: d["x"], 0.05, unit="person_id")
    means = table.groupby("person_id")["x"].mean()
    assert report.measured.mean[0] == pytest.approx(means.mean(), abs=1e-5)
    assert report.measured.sd[0] == pytest.approx(means.std(), rel=1e-4)


def test_the_row_that_stands_for_a_unit_is_a_random_one():
    """Every unit's first row is negative, and the rate is one half."""
    table = {"user": np.arange(2000) // 2, "y": np.arange(2000) % 2}
    assert sj.certify(table, "PR <= 0.4", unit="user", **ASKED).estimates[0] > 0.05


@pytest.mark.parametrize("units", ["person_id", TABLE["person_id"]])
def test_a_unit_stays_on_one_side_and_is_no_feature(units):
    model = SeldonianClassifier(GAP).fit(TABLE[["person_id", "x"]], TABLE["y"], TABLE["sex"], units)
    fitted, tested = (
        set(TABLE["person_id"][at]) for at in (model.candidate_rows_, model.safety_rows_)
    )
    assert (len(fitted), len(tested), fitted & tested) == (240, 360, set())
    assert model.result_.measured.count.sum() == 360
    assert model.summary_.features == ("x",)
    assert model.predict(TABLE[["x"]]).shape == (len(TABLE),)


@pytest.mark.parametrize("search", [None, sj.surrogate_search(bounds=(-2, 2))])
def test_qsa_tests_units(search):

    def f_hat(t, d):
        return -((t - 2 - d["x"]) ** 2)

    def g_hat(t, d):
        return t - 1 + d["x"]

    result = sj.qsa(
        jax.random.key(0), TABLE, f_hat, g_hat, 0.05, init=0.0, unit="person_id", search=search
    )
    assert (result.units, result.measured.count[0]) == (600, 360)
    assert 0.6 < result.solution < 1.1


def test_a_sweep_draws_units():
    problem = sj.table_problem(TABLE, GAP, task="classification", target="y", unit="person_id")
    assert {len(column) for column in problem.data.data.values()} == {600}


def test_a_row_with_no_unit_is_an_error():
    table = TABLE.assign(person_id=TABLE["person_id"].mask(TABLE.index == 3))
    with pytest.raises(sj.InputError, match="'person_id' has no value in row 3"):
        sj.certify(table, GAP, unit="person_id", **ASKED)


def test_units_of_very_different_lengths_are_averaged_whole():
    rng = np.random.default_rng(0)
    lengths = np.r_[1025, 256, rng.integers(1, 10, 100)]
    table = pd.DataFrame({"user": np.repeat(np.arange(len(lengths)), lengths)})
    table["x"] = rng.normal(size=len(table)) + table["user"] % 3
    report = sj.safety_test(0.0, table, lambda t, d: d["x"], 0.05, unit="user")
    means = table.groupby("user")["x"].mean()
    assert report.measured.mean[0] == pytest.approx(means.mean(), abs=1e-5)
    assert report.measured.sd[0] == pytest.approx(means.std(), rel=1e-5)
