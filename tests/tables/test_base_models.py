"""These tests fit trees, scikit-learn estimators and columns of scores as base models."""

import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from people import LABEL, PARITY, ROWS, SEX, X, classify, gap, people, regress
from scripts import PREDICTING
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import seldojax as sj
from seldojax._version import __version__
from seldojax.cli import app
from seldojax.compiling import programs
from seldojax.compiling.lru import LRUCache
from seldojax.experiments.plan import make_plan
from seldojax.experiments.refitting import ROW
from seldojax.experiments.settings import read_settings
from seldojax.experiments.trials import block_width
from seldojax.io.marked import checksum
from seldojax.models import Trees, scores, trees

pytestmark = pytest.mark.usefixtures("unoptimised")


def bent(seed, rows=ROWS):
    """Outcomes that no line can follow: both very low and very high debts are bad."""
    x, _, amount, sex = people(seed, rows)
    merit = (x["income"] - 5e4) / 1e4 - 2 * (1e3 * x["debt"]) ** 2 + 1
    noise = np.random.default_rng([seed, 1]).logistic(size=rows)
    label = pd.Series(np.where(merit + noise > 0, "yes", "no"), name="y")
    return x, label, (amount + 2 * abs(1e3 * x["debt"])).rename("y"), sex


BENT = bent(0)
FRESH = bent(1, 50_000)
PLAIN = people(1, 50_000)
EARLIER = people(2)
MOST = 0.11  # the limit, and two standard errors of a gap on the fresh rows


def pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder=StandardScaler())
    return make_pipeline(columns, LogisticRegression())


@pytest.fixture(scope="module")
def boosted():
    return classify(y=BENT[1], model="trees")


def test_trees_keep_the_promise_and_learn_what_a_line_cannot(boosted):
    x, label, _, sex = FRESH
    assert boosted.summary_.unconstrained.estimates[0] > 0
    assert 0.04 < gap(boosted.predict(x) == "yes", sex) < MOST
    assert boosted.score(x, label) > 0.72
    assert max(np.mean(label == "yes"), np.mean(label == "no")) < 0.55


def test_the_certificate_is_about_what_a_loaded_or_unpickled_model_predicts(boosted, tmp_path):
    boosted.save(tmp_path / "model")
    rows = boosted.safety_rows_
    for model in (boosted, sj.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(boosted))):
        decided = model.predict(X.iloc[rows])
        assert gap(decided == "yes", SEX[rows]) == pytest.approx(boosted.result_.estimates[0] + 0.1)
        assert [model.predict(X.iloc[[row]])[0] for row in rows[:20]] == list(decided[:20])


def test_predicting_with_trees_imports_no_heavy_library(boosted, tmp_path):
    boosted.save(tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    command = [
        sys.executable,
        "-c",
        PREDICTING,
        *(tmp_path / n for n in ("rows.csv", "out.csv", "model")),
    ]
    subprocess.run(command, check=True)
    assert list(pd.read_csv(tmp_path / "out.csv")["prediction"]) == list(boosted.predict(X))


def test_a_model_file_with_unsound_trees_is_refused_whatever_its_checksum(boosted, tmp_path):
    boosted.save(path := tmp_path / "model")
    whole = json.loads(path.read_text())
    del whole["sha256"]
    for change in ({"trees": [[[5, 0.0, 1, 2]]]}, {"trees": [[1], [2]]}, {"groups": 3}):
        content = whole | {"stack": whole["stack"] | change}
        path.write_text(json.dumps(content | {"sha256": checksum(content)}))
        with pytest.raises(sj.InputError, match="damaged"):
            sj.load_model(path)


def test_the_certificate_records_its_rows_and_assumptions(boosted):
    certificate = boosted.model_.certificate
    assert (datetime.now(UTC).date() - date.fromisoformat(certificate["date"])).days <= 1
    assert certificate["version"] == __version__
    assert (certificate["candidate_rows"], certificate["safety_rows"]) == (2000, 3000)
    assert certificate["constraints"][0]["groups"] == [{"sex": "F"}, {"sex": "M"}]
    assert "rows are independent" in certificate["assumptions"][0]

    def digest(x=X, sex=SEX):
        return classify(x, BENT[1], sex, random_state=1).summary_.as_json()["data_sha256"]

    assert digest(X[X.columns[::-1]].astype({"region": "category"})) == certificate["data_sha256"]
    edited = X.assign(region=X["region"].replace("west", "east")), SEX[::-1].reset_index(drop=True)
    assert len({certificate["data_sha256"], digest(x=edited[0]), digest(sex=edited[1])}) == 3


@pytest.mark.parametrize("model", ["trees", pipeline(), scores("income")], ids=str)
def test_safety_rows_shape_no_base_model(model, fixed_split):
    first = classify(model=model, allow_constant=True)
    x = X.copy()
    y = LABEL.copy()
    sex = SEX.copy()
    rows = first.safety_rows_
    x.loc[rows, "income"] *= 1000
    y[rows] = y[rows].to_numpy()[::-1]
    sex[rows] = sex[rows].to_numpy()[::-1]
    other = classify(x, y, sex, model=model)
    np.testing.assert_array_equal(other.result_.trace.loss, first.result_.trace.loss)
    np.testing.assert_array_equal(other.result_.trace.rungs, first.result_.trace.rungs)


@pytest.mark.parametrize(
    "estimator",
    [pipeline(), LinearSVC(), DecisionTreeClassifier(min_samples_leaf=50, max_features=4)],
)
def test_a_scikit_learn_estimator_is_made_fair(estimator, tmp_path):
    model = classify(model=estimator)
    (x, label, _, sex) = PLAIN
    decided = model.predict(x)
    assert gap(decided == "yes", sex) < MOST
    assert np.mean(decided == label) > 0.66
    assert not hasattr(estimator, "classes_")
    for same in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, LABEL, SEX)):
        np.testing.assert_array_equal(same.predict(x[x.columns[::-1]]), decided)
    with pytest.raises(sj.InputError, match="holds no code"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize("named", [True, False])
def test_a_frozen_model_is_not_fitted_again_and_later_changes_do_not_reach_it(named):
    def own(x):
        return x if named else np.column_stack([x["income"] / 1e4, x["debt"] * 1e3])

    existing = (pipeline() if named else LogisticRegression()).fit(own(EARLIER[0]), EARLIER[1])
    x, label, _, sex = PLAIN
    model = classify(own(X), model=FrozenEstimator(existing), safety_fraction=0.8)
    decided = model.predict(own(x))
    assert gap(decided == "yes", sex) < MOST < gap(existing.predict(own(x)) == "yes", sex)
    assert np.mean(decided == label) > 0.66
    np.testing.assert_array_equal(model.estimator_.predict(own(x)), existing.predict(own(x)))
    assert "not fitted to any of these rows" in model.model_.certificate["assumptions"][-1]
    existing.fit(own(X), SEX)
    np.testing.assert_array_equal(model.predict(own(x)), decided)


def test_a_frozen_model_gets_one_row_with_its_types_and_no_identity():
    def typed(x):
        return x.astype({"region": "category"}).assign(person_id=np.arange(len(x)))

    existing = LGBMClassifier(n_estimators=20, verbosity=-1).fit(typed(EARLIER[0]), EARLIER[1])
    model = classify(typed(X), model=FrozenEstimator(existing))
    x = typed(PLAIN[0][:9])
    together = model.predict_proba(x.assign(person_id=x["person_id"] * 500))
    np.testing.assert_allclose([model.predict_proba(x[at : at + 1])[0] for at in x.index], together)


@pytest.mark.parametrize("spelt", [lambda p: p, lambda p: (850 - 500 * p).round()])
def test_a_column_of_scores_on_any_scale_from_the_command_line(spelt, tmp_path, monkeypatch):
    def command(*words):
        assert not app(words, standalone_mode=False)

    monkeypatch.chdir(tmp_path)
    existing = pipeline().fit(*EARLIER[:2])
    (x, label, _, sex) = PLAIN
    X.assign(risk=spelt(existing.predict_proba(X)[:, 1]), y=LABEL, sex=SEX).to_csv("old.csv")
    new = x.assign(risk=spelt(existing.predict_proba(x)[:, 1]))
    new.to_parquet("new.parquet")
    task = "--task", "classification", "--target", "y", "--constraint", PARITY
    command("fit", "old.csv", *task, "--scores", "Risk", "--out", "model")
    command("predict", "model", "new.parquet", "--out", "out.parquet")
    decided = pd.read_parquet("out.parquet")["prediction"]
    assert gap(decided == "yes", sex) < MOST
    assert np.mean(decided == label) > 0.68
    with pytest.raises(sj.InputError, match=r"'risk' has no.* row 3"):
        sj.load_model("model").predict(new.assign(risk=new["risk"].mask(new.index == 3)))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "most"), [("trees", 2.1), (LinearRegression(), 3.4)])
def test_regression(model, most):
    x, _, amount, sex = FRESH
    errors = regress(y=1e9 + BENT[2], model=model).predict(x) - 1e9 - amount
    assert gap(errors, sex) < 0.2
    assert np.mean(errors**2) < most


@pytest.mark.slow
def test_a_weighted_rate_and_precision_together():
    def with_weights(x, sex):
        return pd.DataFrame({"sex": sex, "w": 1 + (x["region"] == "west")})

    constraints = ["weighted(demographic_parity(sex), w) <= 0.25", "Precision >= 0.75"]
    model = classify(X, BENT[1], with_weights(X, SEX), constraints, model="trees")
    x, label, _, sex = FRESH
    decided = model.predict(x) == "yes"
    w = with_weights(x, sex)["w"]
    assert np.ptp((w * decided).groupby(sex).sum() / w.groupby(sex).sum()) < 0.25
    assert np.mean(label[decided] == "yes") > 0.74
    assert np.mean(decided) > 0.2


@pytest.mark.slow
def test_three_classes_drawn_at_random_with_units():
    def grades(amount):
        return pd.cut(amount, [-99, 0.5, 2.5, 99], labels=[*"cba"])

    twice = np.repeat(np.arange(ROWS), 2)
    given = (each.iloc[twice].reset_index(drop=True) for each in (X, grades(BENT[2]), SEX))
    model = sj.estimators.SeldonianClassifier(PARITY, model="trees", positive="a", randomized=True)
    model.fit(*given, units=twice)
    x, _, amount, sex = FRESH
    assert gap(model.predict(x) == "a", sex) < MOST
    assert model.score(x, grades(amount)) > 0.5
    # A row's twin in another fold would flatter the loss.
    fresh = -np.log(model.predict_proba(x)[grades(amount).to_numpy()[:, None] == model.classes_])
    assert np.min(model.result_.trace.loss) > fresh.mean() - 0.05
    certificate = model.model_.certificate
    assert (certificate["candidate_units"], certificate["safety_units"]) == (2000, 3000)


def test_trees_with_no_feature_are_no_solution():
    assert classify(X[["debt"]] * 0, model="trees").result_.status == sj.Status.NOTHING_LEARNT


@pytest.mark.parametrize("model", ["trees", DecisionTreeClassifier()])
def test_a_class_that_a_fold_lacks_does_not_crash(model, fixed_split):
    row = classify().candidate_rows_[0]
    one_yes = pd.Series("no", X.index, name="y").mask(X.index == row, "yes")
    assert classify(y=one_yes, model=model).result_.status == sj.Status.NOTHING_LEARNT


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression, "not the class LogisticRegression"),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            "Pipeline failed to fit.*convert string",
        ),
        (scores("incme"), "Did you mean 'income'"),
        (scores("region"), "must hold numbers"),
        (FrozenEstimator(LinearSVC().fit(pd.DataFrame({"age": [0, 1]}), [0, 1])), "column 'age'"),
        (
            make_pipeline(
                FunctionTransformer(lambda x: x[["debt"]].rank(pct=True)), LogisticRegression()
            ),
            "depends on the other rows",
        ),
    ],
)
def test_a_model_that_cannot_serve_is_named(model, message):
    with pytest.raises(sj.InputError, match=message):
        classify(model=model)


def test_a_pipeline_gets_one_row_with_its_dtypes():
    x = X.astype({"region": "category"})
    dummies = FunctionTransformer(pd.get_dummies)
    model = classify(x, model=make_pipeline(dummies, StandardScaler(), LogisticRegression()))
    alone = np.vstack([model.predict_proba(x.iloc[[row]]) for row in range(5)])
    np.testing.assert_allclose(alone, model.predict_proba(x[:5]))
    assert model.model_.predict(x[:1]) == model.predict(x)[0]


def test_bad_settings_are_named():
    with pytest.raises(sj.InputError, match="leaves must be from 2 to 256"):
        trees(leaves=257)


@pytest.mark.slow
def test_each_trial_of_a_sweep_fits_its_own_trees(tmp_path):
    x, label, _, sex = bent(3, 20_000)
    table = x.assign(y=label, sex=sex)
    task = {"task": "classification", "target": "y"}

    def sweep(model):
        problem = sj.table_problem(table, "demographic_parity(sex) <= {most}", model=model, **task)
        settings = {"grid": {"most": [0.1, 0.6]}, "sheet": False, "progress": False}
        return sj.sweep(problem, [200, ROWS], trials=2, out=tmp_path, **settings)

    trials = sweep("trees")
    loss = trials.groupby(["method", "most", "m"])["loss"].mean()
    assert loss["default", 0.6, ROWS] + 0.01 < loss["default", 0.6, 200]
    assert loss["unconstrained", 0.1, ROWS] < loss["default", 0.1, ROWS] < 0.28
    tight = trials.query("most == 0.1 and m == @ROWS").groupby("method")["g_1"].max()
    assert tight["default"] < 0 < tight["unconstrained"]
    pd.testing.assert_frame_equal(sweep("trees"), trials)
    with pytest.raises(sj.InputError, match="model"):
        sweep(trees(leaves=4))


@pytest.mark.parametrize("function", [sj.table_problem, sj.tradeoff])
def test_a_column_of_scores_that_a_frame_lacks_is_named(function):
    table = X.assign(y=LABEL)
    with pytest.raises(sj.InputError, match="Did you mean 'income'"):
        function(table, "PR <= {limit}", task="classification", target="y", model=scores("incme"))


@pytest.mark.slow
@pytest.mark.parametrize("monotone", [None, {"income": 1}])
@pytest.mark.parametrize("fit", [classify, regress])
def test_a_long_tables_search_compiles_once_and_before_its_trees_grow(fit, monotone, monkeypatch):
    monkeypatch.setenv("SELDOJAX_CACHE", "off")
    monkeypatch.setattr(programs, "_programs", LRUCache(99))
    events = []
    lower = programs.lower
    family = Trees.family
    monkeypatch.setattr(programs, "lower", lambda f, x: events.append(f.__name__) or lower(f, x))
    monkeypatch.setattr(Trees, "family", lambda *args: events.append("trees") or family(*args))
    x, label, amount, sex = bent(0, 30_000)
    fitted = fit(x, label if fit is classify else amount, sex, model="trees", monotone=monotone)
    assert fitted.found_
    before, after = events[: events.index("trees")], events[events.index("trees") :]
    of_the_search = set(before) - {"_examine"}
    assert of_the_search
    assert of_the_search.isdisjoint(after)


@pytest.mark.slow
def test_a_sweep_shares_few_trials_among_the_cores_and_gives_each_one_thread(monkeypatch):
    seen = []
    family = Trees.family

    def note_threads(learner, rows):
        seen.append(rows.booster._cores)
        return family(learner, rows)

    monkeypatch.setattr(Trees, "family", note_threads)
    table = X.assign(y=LABEL, sex=SEX)
    problem = sj.table_problem(table, PARITY, task="classification", target="y", model="trees")
    plan = make_plan(read_settings(problem, [500], trials=6, methods="default"))
    two_cores = SimpleNamespace(on_cpu=True, devices=[0], places=2, bytes_each=2**27)
    assert block_width(plan, two_cores) == 3
    seen.clear()
    with threadpool_limits(2, user_api="openmp"):
        problem.learn.unconstrained({ROW: np.arange(500)})
    assert seen == [1]
