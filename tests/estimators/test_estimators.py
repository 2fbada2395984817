"""These tests fit the regressor and the classifier, and check their promises on new rows."""

import os
import pickle
from contextlib import suppress

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from people import AMOUNT, LABEL, PARITY, ROWS, SEX, X, classify, gap, people, regress
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.parallel import Parallel, delayed

import seldojax as sj
from seldojax.estimators import SeldonianRegressor, load_model
from seldojax.models import mlp
from seldojax.plots import plot_trace

pytestmark = pytest.mark.usefixtures("unoptimised")

FLAX = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(1)])
FRESH = people(1, 200_000)


def least_error_within(allowed):
    """The closed form. With slope b on income, the sexes' mean errors differ by 0.8 b."""
    b = allowed / 0.8
    return 1 + (1 - b) ** 2 + 0.16 * b**2


def best_accuracy_within(allowed):
    """By a scan over the weight on income, with the other weights at their true values."""
    x, label, _, sex = FRESH
    income = (x["income"] - 54e3) / 1e4
    rest = 0.5 * (x["region"] == "west") - 1e3 * x["debt"] - 0.1
    rules = [(b * income + rest > 0).to_numpy() for b in np.linspace(0, 0.5, 26)]
    return max(np.mean(r == (label == "yes")) for r in rules if gap(r, sex) <= allowed)


@pytest.fixture(scope="module")
def classifier():
    return classify()


@pytest.mark.slow
def test_the_promise_holds_on_fresh_rows_and_costs_little():
    x, label, _, sex = FRESH
    models = [classify(*people(seed)[:2], people(seed)[3]) for seed in range(10, 30)]
    assert all(model.found_ for model in models)
    gaps = np.array([gap(model.predict(x) == "yes", sex) for model in models])
    assert np.sum(gaps > 0.1) <= 3  # 4 or more of 20 have a chance of 0.016 at delta = 0.05
    assert np.mean(gaps) > 0.05  # the ladder uses the room that it has
    accuracy = np.median([model.score(x, label) for model in models])
    assert accuracy > best_accuracy_within(np.median(gaps)) - 0.005


def test_the_certificate_is_about_the_decisions_that_predict_returns(classifier):
    rows = classifier.safety_rows_
    decided = classifier.predict(X.iloc[rows]) == "yes"
    assert classifier.result_.estimates[0] + 0.1 == pytest.approx(
        gap(decided, SEX[rows]), abs=1e-12
    )
    assert classifier.summary_.ours.score == classifier.score(X.iloc[rows], LABEL[rows])
    assert classifier.result_.guarantees == ("exact",)


def test_the_unconstrained_model_is_the_one_scikit_learn_finds(fixed_split):
    classifier = classify()
    fit = classifier.candidate_rows_
    test = classifier.safety_rows_
    x = pd.get_dummies(X, dtype=float)
    x[["income", "debt"]] = StandardScaler().fit(x.iloc[fit, :2]).transform(x.iloc[:, :2])
    theirs = LogisticRegression().fit(x.iloc[fit], LABEL[fit]).score(x.iloc[test], LABEL[test])
    assert classify(l2=1).summary_.unconstrained.score == pytest.approx(theirs, abs=0.003)
    assert classifier.summary_.unconstrained.estimates[0] > 0.05
    errors = Ridge(0.05).fit(x.iloc[fit], AMOUNT[fit]).predict(x.iloc[test]) - AMOUNT[test]
    assert regress().summary_.unconstrained.score == pytest.approx(np.mean(errors**2), rel=2e-3)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 100), (0, 1e-6)])
def test_regression_in_any_unit(offset, unit, fixed_split):
    x, _, amount, sex = FRESH
    model = regress(y=offset + unit * AMOUNT, constraint=sj.equal_mean_error("sex", 0.2 * unit))
    errors = (model.predict(x) - offset) / unit - amount
    assert 0.05 < gap(errors, sex) < 0.2
    assert np.mean(errors**2) < least_error_within(gap(errors, sex)) + 0.01


def test_coefficients_are_in_the_columns_own_units():
    wild = np.random.default_rng(0).standard_cauchy(ROWS)
    x = X.assign(same=7.0, wild=wild, debt=X["debt"].mask(X.index % 20 == 0))
    model = classify(x)
    tail = model.model_.encoder.features[-1].tail
    terms = {
        "income": x["income"],
        "debt": x["debt"].fillna(x["debt"][model.candidate_rows_].mean()),
        "debt is missing": x["debt"].isna(),
        **{f"region = {name}": x["region"] == name for name in ("north", "south", "west")},
        "same": x["same"],
        f"asinh((wild - {tail[0]:.9g}) / {tail[1]:.9g})": np.arcsinh((wild - tail[0]) / tail[1]),
    }
    assert list(model.coef_names_) == list(terms)
    logits = pd.DataFrame(terms).to_numpy(float) @ model.coef_.T + model.intercept_
    np.testing.assert_array_equal(model.classes_[(logits[:, 0] > 0) * 1], model.predict(x))
    x = X[["income", "debt"]].to_numpy()
    model = regress(x, 1e3 + 5 * AMOUNT, constraint="equal_mean_error(sex) <= 1")
    np.testing.assert_allclose(x @ model.coef_ + model.intercept_, model.predict(x))
    assert not hasattr(SeldonianRegressor(), "coef_")


def test_a_nearly_exact_line_is_found_to_its_noise():
    y = 3e-4 * X["income"] + 2e3 * X["debt"] + 1e-3 * np.random.default_rng(0).normal(size=ROWS)
    assert regress(y=y.rename("y")).summary_.ours.score < 1.2e-6


def test_safety_rows_shape_neither_the_encoding_nor_the_candidates(fixed_split):
    classifier = classify()
    x = X.copy()
    y = LABEL.copy()
    rows = classifier.safety_rows_
    x.loc[rows, "income"] *= 1000
    x.loc[rows[:50], "region"] = "seen only in safety rows"
    y[rows] = y[rows].to_numpy()[::-1]
    other = classify(x, y)
    np.testing.assert_array_equal(other.result_.trace.loss, classifier.result_.trace.loss)
    np.testing.assert_array_equal(other.result_.trace.rungs, classifier.result_.trace.rungs)


def test_a_preprocessor_sees_the_candidate_rows_alone():
    x = X[["income", "debt"]].mask(np.random.default_rng(0).random((ROWS, 2)) < 0.05)
    model = classify(x, preprocessor=SimpleImputer())
    np.testing.assert_allclose(
        model.preprocessor_.statistics_, x.iloc[model.candidate_rows_].mean()
    )
    np.testing.assert_array_equal(model.predict(x[["debt", "income"]]), model.predict(x))


@pytest.mark.parametrize(
    "step", [lambda x: x.rank(pct=True), lambda x: x.fillna(x.max()), lambda x: x - x.mean()]
)
def test_a_preprocessor_that_reads_the_other_rows_is_refused(step):
    x = X[["income", "debt"]].mask(np.random.default_rng(0).random((ROWS, 2)) < 0.005)
    with pytest.raises(sj.InputError, match="preprocessor's output for a row depends on the other"):
        classify(x, preprocessor=FunctionTransformer(step))


def test_the_same_seed_gives_the_same_model_through_clone_pickle_and_a_pipeline(classifier):
    expected = classifier.predict(X)
    pipeline = make_pipeline(FunctionTransformer(), clone(classifier))
    pipeline.fit(X, LABEL, seldonianclassifier__sensitive_features=SEX)
    np.testing.assert_array_equal(pipeline.predict(X), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(X), expected)
    assert (classify(random_state=1).predict(X) != expected).any()


def test_like_tables_share_their_programs(classifier, compiles):
    x, label, _, sex = people(5, ROWS - 123)
    assert classify(x.assign(more=x["debt"] ** 2), label, sex, PARITY + "5", delta=0.1).found_
    assert not compiles


def test_sorted_rows_and_a_shuffled_index_change_nothing_that_matters():
    order = np.lexsort((LABEL, SEX))
    model = classify(X.iloc[order], LABEL.iloc[order], SEX.iloc[order].to_frame())
    assert gap(model.predict(FRESH[0]) == "yes", FRESH[3]) < 0.1
    assert model.score(FRESH[0], FRESH[1]) > best_accuracy_within(0.05)


def test_idle_columns_are_harmless_and_explained(classifier):
    x = X.assign(
        same=7.0,
        word="a",
        copy=X["income"],
        person_id=np.arange(ROWS),
        name=[f"p{at}" for at in range(ROWS)],
    )
    model = classify(x)
    reasons = dict.fromkeys(["same", "word"], "constant")
    assert model.summary_.left_out == reasons | dict.fromkeys(
        ["person_id", "name"], "an identifier"
    )
    assert "'person_id' (an identifier)" in " ".join(str(model.summary_).split())
    assert np.mean(model.predict(x) == classifier.predict(X)) > 0.97


def test_columns_are_matched_by_name_and_categories_in_any_case(classifier):
    moved = X[["region", "debt", "income"]].assign(region=" " + X["region"].str.upper(), extra=None)
    np.testing.assert_array_equal(classifier.predict(moved), classifier.predict(X))
    batches = [X.assign(region=region) for region in ("north", "new", "west")]
    chances = [classifier.predict_proba(x, allow_uncovered=True)[:, 1] for x in batches]
    assert np.all(np.diff(chances, axis=0) > 0)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [(["1.0", "2.0", "3.0"], [1, 2, 3]), ([1.0, 2.0, 3.0], ["01", "2,0", "3.00"]), ("abc", "ABC")],
)
def test_a_category_is_known_however_a_file_spells_it(fitted, later):
    def spelt(names):
        return X.assign(
            region=X["region"]
            .map(dict(zip(["north", "south", "west"], names, strict=True)))
            .astype("category")
        )

    model = classify(spelt(fitted))
    np.testing.assert_array_equal(
        model.predict_proba(spelt(later)), model.predict_proba(spelt(fitted))
    )
    with pytest.raises(sj.InputError, match="categories that the model does not know"):
        model.predict(spelt("xyz"))


def test_a_few_wild_values_do_not_silence_a_feature(fixed_split):
    classifier = classify()
    wild = X.assign(debt=X["debt"].mask(X.index % 500 == 0, 9999))
    model = classify(wild)
    assert model.summary_.unconstrained.score > classifier.summary_.unconstrained.score - 0.005
    assert "heavy tail" in " ".join(str(model.summary_).split())


@pytest.mark.slow
def test_rare_positives_can_still_be_balanced(fixed_split):
    rng = np.random.default_rng(0)
    rare = pd.Series(np.where(rng.logistic(size=ROWS) - 400 * X["debt"] > 3, "yes", "no"), name="y")
    model = classify(y=rare, constraint="TPR >= 0.7")
    assert 0.7 < model.summary_.ours.measures[0] < 0.9


def test_linear_regression_chooses_its_own_penalty():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 15))
    y = rng.normal(size=40)
    model = regress(x, y, SEX[:40], "equal_mean_error(sex) <= 100")  # 16 rows for 16 parameters
    assert model.summary_.ours.score < 1.5 * np.var(y[model.safety_rows_])


def test_the_trace_can_be_plotted(classifier):
    loss, constraints = plot_trace(classifier.result_, Figure().subplots(2))
    np.testing.assert_array_equal(loss.lines[0].get_ydata(), classifier.result_.trace.loss)
    assert constraints.get_legend().get_texts()[0].get_text() == PARITY


def test_nothing_certified_means_no_predictions(tmp_path):
    model = classify(constraint="demographic_parity(sex) <= 0")
    assert (model.found_, model.model_) == (False, None)
    for use in (model.predict, model.predict_proba, lambda _: model.save(tmp_path / "model")):
        with pytest.raises(sj.NoSolutionFound, match="demographic_parity"):
            use(X)
    assert "rejected" in str(model.summary_)
    assert not list(tmp_path.iterdir())


def test_a_failed_refit_drops_the_old_certificate():
    model = classify()
    with pytest.raises(sj.InputError):
        model.fit(X, LABEL[:10], sensitive_features=SEX)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("part", ["candidate_rows_", "safety_rows_"])
def test_a_split_that_lacks_a_class_or_a_group_does_not_crash(classifier, part):
    row = getattr(classifier, part)[0]
    one_yes = pd.Series("no", X.index, name="y").mask(X.index == row, "yes")
    model = classify(y=one_yes, allow_constant=True)
    assert set(model.predict(X)) == {"no"}
    assert "same prediction" in " ".join(str(model.summary_).split())
    model = classify(sex=pd.Series("M", X.index, name="sex").mask(X.index == row, "F"))
    assert model.result_.status in (sj.Status.TOO_FEW_ROWS, sj.Status.NO_FEASIBLE_CANDIDATE)


@pytest.mark.slow
def test_a_randomised_classifier_samples_what_was_certified():
    x, _, _, sex = FRESH
    model = classify(randomized=True, positive="no")
    chances = model.predict_proba(X.iloc[model.safety_rows_])[:, 0]
    assert model.result_.measured.mean[0] == pytest.approx(
        chances[SEX[model.safety_rows_] == "F"].mean()
    )
    assert gap(model.predict(x) == "no", sex) < 0.1
    one_at_a_time = [model.predict(X[:1])[0] == "no" for _ in range(200)]
    assert np.mean(one_at_a_time) == pytest.approx(model.predict_proba(X[:1])[0, 0], abs=0.11)
    np.testing.assert_array_equal(
        model.predict(X, random_state=1), model.predict(X, random_state=1)
    )
    first, second = (classify(randomized=True, positive="no").predict(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    first, second = (pickle.loads(pickle.dumps(model)).predict(X) for _ in range(2))
    assert (first != second).any()


@pytest.mark.slow
def test_a_multiclass_network_with_intersectional_groups_and_precision(tmp_path):
    def grades(x, amount):
        return pd.cut(amount + abs(1e3 * x["debt"]), [-99, 0, 1.5, 99], labels=[*"cba"])

    groups = pd.DataFrame({"sex": SEX, "west": X["region"] == "west"})
    constraints = [sj.demographic_parity(["sex", "west"], 0.15), 'Precision_["c"] >= 0.8']
    given = X, grades(X, AMOUNT), groups, constraints
    fits = (classify(*given, model=mlp(8), positive="a", random_state=seed) for seed in range(3))
    model = next(fit for fit in fits if fit.found_)  # about 7 seeds in 8 find one
    x, _, amount, sex = FRESH
    decided = model.predict(x)
    truth = grades(x, amount)
    assert np.ptp(pd.Series(decided == "a").groupby([sex, x["region"] == "west"]).mean()) < 0.15
    assert np.mean(truth[decided == "c"] == "c") > 0.8
    assert np.mean(decided == truth) > 0.55
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load_model(tmp_path / "model.json").predict(x), decided)


@pytest.mark.slow
def test_a_flexible_model_is_judged_on_rows_that_it_has_not_memorised():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 11))).add_prefix("noise")
    misjudged = []
    for seed in range(4):
        model = regress(X.join(noise), model=FLAX, l2=0, random_state=seed)
        trace = model.result_.trace
        misjudged.append(np.min(trace.loss) / model.summary_.unconstrained.score)
    assert np.mean(misjudged) == pytest.approx(1, abs=0.06)


@pytest.mark.slow
def test_a_flax_module_learns_what_a_line_cannot(tmp_path):
    def target(x, amount):
        return amount + 2 * abs(1e3 * x["debt"])

    x, _, amount, sex = FRESH
    model = regress(y=target(X, AMOUNT).rename("y"), model=FLAX)
    errors = model.predict(x) - target(x, amount)
    assert gap(errors, sex) < 0.2
    # The bend costs a line a further 4 (1 - 2 / pi) = 1.45.
    assert np.mean(errors**2) < least_error_within(gap(errors, sex)) + 0.25
    np.testing.assert_array_equal(model.predict(x[7:8]), model.predict(x)[7:8])
    with pytest.raises(sj.InputError, match="holds no code"):
        model.save(tmp_path / "model")


@pytest.mark.slow
def test_workers_of_n_jobs_do_not_each_take_most_of_a_gpu(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)

    def setting_in_a_fit():
        with suppress(sj.InputError):
            SeldonianRegressor().fit(None, None)
        return os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE")

    assert Parallel(n_jobs=2)([delayed(setting_in_a_fit)()]) == ["false"]
    assert setting_in_a_fit() is None
