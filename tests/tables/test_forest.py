"""These tests compare the scores of stored trees with a plain descent and with LightGBM's."""

import json
import pickle

import lightgbm
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from seldojax.models import trees
from seldojax.tables.learners import boosting
from seldojax.tables.learners.boosting import Booster, mean_of_forests
from seldojax.tables.learners.forest import LEAVES_PER_WORD, MOST_LEAVES, TreeEnsemble
from seldojax.tables.plain_state import from_plain, to_plain


def random_tree(rng, leaves):
    """Draw a tree with this many leaves, whose splits often share a feature and a threshold."""
    if leaves == 1:
        return rng.normal()
    left_leaves = int(rng.integers(1, leaves))
    feature = int(rng.choice([0, 2, 3, 6]))
    threshold = int(rng.integers(-8, 8)) / 4
    left = random_tree(rng, left_leaves)
    right = random_tree(rng, leaves - left_leaves)
    return [feature, threshold, left, right]


def descend(node, row):
    """Return the value of the leaf that the row reaches, by following one split at a time."""
    while isinstance(node, list):
        feature, threshold, left, right = node
        node = left if row[feature] <= threshold else right
    return node


@pytest.mark.parametrize("counts", [(1,), (3, 300, 1), ()])
@pytest.mark.parametrize("most_leaves", [1, 3, 32, 65])
def test_scores_are_those_of_a_descent_whatever_the_other_rows(counts, most_leaves):
    rng = np.random.default_rng(0)
    sizes = [1, most_leaves, (most_leaves + 1) // 2]
    outputs = [[random_tree(rng, rng.choice(sizes)) for _ in range(count)] for count in counts]
    # Many of these values lie exactly on a threshold.
    x = rng.choice([-np.inf, *np.arange(-20, 20) / 8, np.inf], (300, 7))
    forest = TreeEnsemble.checked(outputs, 7)
    expected = [[sum(descend(tree, row) for tree in output) for output in outputs] for row in x]
    np.testing.assert_allclose(forest.scores(x), expected, atol=1e-12)
    np.testing.assert_array_equal(forest.scores(x[17:18]), forest.scores(x)[17:18])


def test_the_deepest_tree_can_be_stored_and_reaches_each_of_its_leaves():
    tree = 0.0
    for leaf in range(1, MOST_LEAVES):
        tree = [0, leaf - 0.5, tree, float(leaf)]
    forest = TreeEnsemble.checked(json.loads(json.dumps([[tree]], indent=1)), 1)
    unpickled = from_plain(pickle.loads(pickle.dumps(to_plain(forest))))
    x = np.arange(MOST_LEAVES, dtype=float)[:, None]
    np.testing.assert_array_equal(unpickled.scores(x), x)


def test_a_pickle_holds_the_trees_and_none_of_the_tables_that_score_them():
    outputs = [[[0, 0.5, -1.0, 1.0]]]
    used = TreeEnsemble(outputs)
    scores = used.scores(np.eye(2))
    assert pickle.dumps(used) == pickle.dumps(TreeEnsemble(outputs))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(used)).scores(np.eye(2)), scores)


@pytest.mark.parametrize(
    ("objective", "outputs", "leaves"),
    [("l2", 1, 32), ("binary", 1, 32), ("multiclass", 3, 32), ("l2", 1, 40)],
)
def test_scores_are_lightgbms(objective, outputs, leaves):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4)).round(1)
    y = np.digitize(x[:, 0] * x[:, 1] + rng.normal(size=2000), [0, 1][:outputs])
    settings = {"objective": objective, "num_class": outputs, "num_leaves": leaves, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(x[:1000], y[:1000]), 20)
    expected = booster.predict(x, raw_score=True).reshape(-1, outputs)
    np.testing.assert_allclose(mean_of_forests([booster], outputs).scores(x), expected, atol=1e-12)


def test_a_tree_is_fitted_with_more_leaves_than_one_word_holds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    y = rng.normal(size=1500)
    forest, _ = Booster(x, np.arange(1500) % 3).fit(y, None, trees(rounds=1, leaves=64))
    assert LEAVES_PER_WORD < len(np.unique(forest.scores(x))) <= 64


def test_out_of_fold_scores_have_not_seen_their_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 5))
    noise = rng.normal(size=1500)
    forest, scores = Booster(x, np.arange(1500) % 3).fit(x[:, 0] + noise, None, trees(leaves=32))
    assert np.corrcoef(forest.scores(x)[:, 0], noise)[0, 1] > 0.1
    assert abs(np.corrcoef(scores[:, 0], noise)[0, 1]) < 0.06


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_cross_validation_agrees_with_lightgbms_own(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4))
    y = x[:, 0] + rng.normal(size=900)
    y = y if classes is None else np.digitize(y, [0, 1][: classes - 1])
    weights = rng.uniform(size=900)
    folds = np.arange(900) % 3
    forest, scores = Booster(x, folds).fit(y, classes, trees(leaves=4), weights)

    objective = {None: "regression", 2: "binary", 3: "multiclass"}[classes]
    outputs = 3 if classes == 3 else 1
    settings = boosting._SETTINGS | {"objective": objective, "num_class": outputs, "num_leaves": 4}
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    stop = [lightgbm.early_stopping(15, verbose=False)]
    dataset = lightgbm.Dataset(x, y, weight=weights)
    theirs = lightgbm.cv(settings, dataset, 500, splits, callbacks=stop, return_cvbooster=True)
    validated = theirs["cvbooster"]
    assert len(forest.outputs[0]) == round(1.2 * validated.best_iteration)
    for booster, (_, test) in zip(validated.boosters, splits, strict=True):
        expected = booster.predict(x[test], raw_score=True).reshape(-1, outputs)
        np.testing.assert_allclose(scores[test], expected, atol=1e-9)


def long_table(copies=1):
    """Return features, the noise in a target, and units, for rows that are `copies` times each."""
    rng = np.random.default_rng(0)
    units = rng.permutation(np.arange(50_000) // copies)
    return rng.normal(size=(50_000, 3))[units], rng.normal(size=50_000)[units], 2 * units


@pytest.mark.parametrize("copies", [1, 5])
def test_a_long_tables_model_has_seen_every_row_and_its_out_of_fold_scores_have_not(copies):
    x, noise, units = long_table(copies)
    booster = Booster(x, np.arange(50_000) % 3, None if copies == 1 else units)
    forest, scores = booster.fit(x[:, 0] + noise, None, trees(rounds=30, leaves=64))
    errors = forest.scores(x)[:, 0] - x[:, 0]
    assert errors.std() < 0.25
    for half in (slice(0, None, 2), slice(1, None, 2)):
        assert np.corrcoef(errors[half], noise[half])[0, 1] > 0.1
    assert abs(np.corrcoef(scores[:, 0] - x[:, 0], noise)[0, 1]) < 0.05


@pytest.mark.parametrize("rows", [3000, 50_000])
def test_threads_change_no_tree_and_print_nothing(rows, monkeypatch, capfd):
    monkeypatch.setattr(boosting, "_VALUES_PER_THREAD", 1)
    x, noise, _ = long_table()
    y = (x[:, 0] + noise > 0) * 1

    def fit(threads):
        with threadpool_limits(threads, user_api="openmp"):
            booster = Booster(x[:rows], np.arange(rows) % 3)
            assert booster._threads_for(forests=1) == threads
            return booster.fit(y[:rows], 2, trees(rounds=3, leaves=4))

    (one, one_scores), (many, many_scores) = fit(1), fit(4)
    assert one.outputs == many.outputs
    np.testing.assert_array_equal(one_scores, many_scores)
    assert capfd.readouterr() == ("", "")


def test_the_weights_of_one_forest_do_not_reach_the_next():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    y = rng.integers(2, size=600)
    folds = np.arange(600) % 3
    booster = Booster(x, folds)
    _, weighted_scores = booster.fit(y, 2, trees(), 1 + 8.0 * y)
    assert weighted_scores.mean() == pytest.approx(np.log(9), abs=0.3)
    next_forest, _ = booster.fit(y, 2, trees())
    fresh_forest, _ = Booster(x, folds).fit(y, 2, trees())
    assert next_forest.outputs == fresh_forest.outputs


@pytest.mark.parametrize(
    "tree",
    [
        [7, 0.0, 1, 2],
        [-1, 0.0, 1, 2],
        [0.5, 0.0, 1, 2],
        [0, float("nan"), 1, 2],
        [0, "0", 1, 2],
        [0, 0.0, 1],
        [0, 0.0, 1, None],
        [0, 0.0, 1, float("inf")],
        random_tree(np.random.default_rng(0), MOST_LEAVES + 1),
    ],
)
def test_what_is_no_tree_is_refused(tree):
    with pytest.raises((ValueError, TypeError)):
        TreeEnsemble.checked([[tree]], 7)
