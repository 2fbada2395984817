"""These tests try tables that could be certified for something that their user does not mean."""

import jax
import numpy as np
import pandas as pd
import pytest

import seldojax as sj
from seldojax.data.split import SAFETY_FRACTION
from seldojax.estimators import SeldonianClassifier
from seldojax.tables.partition import draw_split, entropy_of

pytestmark = pytest.mark.usefixtures("unoptimised")

GAP = "demographic_parity(sex) <= 0.2"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=2000).round(3), "sex": RNG.choice(["F", "M"], 2000)})
TABLE["y"] = (TABLE["x"] + RNG.normal(size=2000) > 0) * 1
ASKED = {"task": "classification", "prediction": "y"}


def safety_rows(table, seed=0):
    """Return the positions of the rows that a fit of this table would test on."""
    entropy = entropy_of(table[["x"]], [table["sex"], table["y"]], seed)
    return draw_split(entropy, len(table), None, SAFETY_FRACTION).safety


def test_sorted_tables_are_split_as_a_random_draw_would():
    """The safety rows' share of the first 700 rows is hypergeometric."""
    counts = []
    for ones in range(600, 800):
        y = pd.Series(np.arange(1000) < ones)
        entropy = entropy_of(pd.DataFrame(index=y.index), [y], 0)
        counts.append(np.sum(draw_split(entropy, len(y), None, SAFETY_FRACTION).safety < 700))
    assert np.mean(counts) == pytest.approx(420, abs=2)
    assert np.std(counts) == pytest.approx(np.sqrt(600 * 0.7 * 0.3 * 400 / 999), rel=0.2)


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.astype({"x": "float32", "y": bool, "sex": "category"}),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
        TABLE.assign(y=TABLE["y"].map({0: "no", 1: "yes"})).set_axis(TABLE.index[::-1]),
    ],
)
def test_the_split_follows_the_values_and_not_their_types(saved):
    np.testing.assert_array_equal(safety_rows(saved), safety_rows(TABLE))
    assert np.any(safety_rows(saved, seed=1) != safety_rows(TABLE))


def test_the_betting_bound_keeps_its_promise_on_sorted_values():
    rng = np.random.default_rng(0)
    measure = sj.measure(lambda t, x: x - 0.499, range=(-0.5, 0.6))
    samples = np.sort(rng.random((2000, 200)))
    assert jax.vmap(lambda x: sj.safety_test(0.0, x, measure, 0.05).passed)(samples).mean() <= 0.05


@pytest.fixture(scope="module")
def model():
    """Fit a classifier whose certificate covers the groups F and M."""
    return SeldonianClassifier(GAP).fit(TABLE[["x"]], TABLE["y"], TABLE["sex"])


def test_a_certificate_names_its_groups(model):
    assert model.result_.groups == (({"sex": "F"}, {"sex": "M"}),)
    assert 'sex == "F"; sex == "M"' in model.result_.reason
    assert model.model_.certificate["constraints"][0]["groups"] == [{"sex": "F"}, {"sex": "M"}]


def test_predict_stops_at_a_group_that_is_not_covered(model):
    new = pd.DataFrame({"x": [0.0, 1.0, 2.0], "sex": ["f", "M", "X"]})
    for call in (
        lambda: model.predict(new),
        lambda: model.predict(new[["x"]], sensitive_features=new["sex"]),
        lambda: model.model_.predict(new),
    ):
        with pytest.raises(sj.InputError, match='does not cover these rows: sex == "X"\\.'):
            call()
    np.testing.assert_array_equal(
        model.predict(new, allow_uncovered=True), model.predict(new[["x"]])
    )


def test_a_declared_group_with_no_rows_fails():
    table = TABLE.astype({"sex": pd.CategoricalDtype(["F", "M", "X"])})
    report = sj.certify(table, GAP, **ASKED)
    assert report.status == sj.Status.TOO_FEW_ROWS
    assert '"X"] has 0' in report.reason
    assert sj.certify(table, sj.demographic_parity("sex", 0.2, groups=["F", "M"]), **ASKED).passed


def test_scores_are_tested_as_the_user_says_they_are_used():
    table = TABLE.assign(y=np.where(TABLE["sex"] == "M", 0.52, 0.48))
    with pytest.raises(sj.InputError, match=r"threshold=.*probabilities"):
        sj.certify(table, GAP, **ASKED)
    assert sj.certify(table, GAP, threshold=0.52, **ASKED).estimates[0] == pytest.approx(0.8)
    assert sj.certify(table, GAP, threshold=0.4, **ASKED).passed
    as_chances = sj.certify(table, GAP, predicts="probabilities", **ASKED)
    assert as_chances.estimates[0] == pytest.approx(-0.16)


def test_flags_that_share_no_row_are_certified_as_exclusive():
    table = TABLE.assign(M=TABLE["sex"] == "M", F=TABLE["sex"] == "F")
    flags = sj.certify(table, "(PR | [M]) - (PR | [F]) <= 0.2", **ASKED)
    proved = sj.certify(table, '(PR | [sex == "M"]) - (PR | [sex == "F"]) <= 0.2', **ASKED)
    assert flags.upper_bounds == pytest.approx(proved.upper_bounds)
    assert "taken as exclusive" in flags.reason
    assert "exclusive" not in proved.reason


def test_indexes_in_different_orders_are_an_error():
    other = TABLE.sample(frac=1, random_state=0)
    for call in (
        lambda: SeldonianClassifier(GAP).fit(other[["x"]], other["y"], TABLE["sex"]),
        lambda: SeldonianClassifier(GAP).fit(TABLE[["x"]], other["y"], TABLE["sex"]),
        lambda: sj.certify({"sex": TABLE["sex"], "y": other["y"]}, GAP, **ASKED),
        lambda: sj.safety_test(0.0, (TABLE["x"], other["y"]), lambda t, d: d[0], 0.05),
        lambda: sj.certify(TABLE, GAP, unit=other["x"], **ASKED),
    ):
        with pytest.raises(sj.InputError, match="index labels in different orders"):
            call()


def test_a_name_that_two_different_columns_have_is_an_error():
    features = TABLE[["x"]].assign(sex=TABLE["sex"].to_numpy()[::-1])
    with pytest.raises(sj.InputError, match="X and sensitive_features have different columns"):
        SeldonianClassifier(GAP).fit(features, TABLE["y"], TABLE["sex"])
