"""These tests compare the trees' Shapley values with LightGBM's, and with their definition."""

import itertools
import math

import lightgbm
import numpy as np
import pytest

from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.tables.explaining.tree_shap import TreeShap
from seldojax.tables.learners.boosting import mean_of_forests
from seldojax.tables.learners.forest import MOST_LEAVES, TreeEnsemble


def trained(seed, objective="l2", outputs=1, leaves=16, least_rows=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8000, 12)).round(1)
    y = np.digitize(x[:, 0] * x[:, 1] + x.mean(axis=1) + rng.normal(size=8000), [0, 1][:outputs])
    settings = {
        "objective": objective,
        "num_class": outputs,
        "num_leaves": leaves,
        "min_data_in_leaf": least_rows,
        "num_threads": 1,
        "verbosity": -1,
    }
    return lightgbm.train(settings, lightgbm.Dataset(x, y), 6), x[:100]


@pytest.mark.parametrize(
    ("objective", "outputs", "leaves", "forests"),
    [("l2", 1, 2, 1), ("l2", 1, 100, 1), ("binary", 1, 32, 2), ("multiclass", 3, 8, 2)],
)
def test_the_values_are_lightgbms(objective, outputs, leaves, forests):
    fits = [trained(seed, objective, outputs, leaves) for seed in range(forests)]
    boosters = [booster for booster, _ in fits]
    _, x = fits[0]
    ensemble = mean_of_forests(boosters, outputs)
    expected = np.mean([each.predict(x, pred_contrib=True, num_threads=1) for each in boosters], 0)
    expected = expected.reshape(len(x), outputs, -1)
    for output in range(outputs):
        shap = TreeShap(ensemble.outputs[output], ensemble.leaf_counts[output])
        np.testing.assert_allclose(shap.values(x), expected[:, output, :-1], atol=1e-10)
        np.testing.assert_allclose(shap.mean, expected[:, output, -1], atol=1e-10)


def test_no_count_of_a_few_rows_is_kept():
    booster, _ = trained(0, leaves=200, least_rows=1)
    assert booster.trees_to_dataframe()["count"].min() < LEAST_ROWS_TO_NAME
    (counts,) = mean_of_forests([booster], 1).leaf_counts
    assert min(map(min, counts)) == LEAST_ROWS_TO_NAME
    # A total above the number of training rows would show by how much a count was raised.
    assert set(map(sum, counts)) == {8000}


def random_tree(rng, leaves):
    """Draw a tree whose paths often read a feature twice, and may even contradict themselves."""
    if leaves == 1:
        return rng.normal()
    left = int(rng.integers(1, leaves))
    sides = [random_tree(rng, left), random_tree(rng, leaves - left)]
    return [int(rng.integers(4)), float(rng.integers(-2, 3)), *sides]


def expectation(node, counts, row, known):
    """Return a node's mean value when only some features are known, and its number of rows."""
    if not isinstance(node, list):
        return node, next(counts)
    feature, threshold, *sides = node
    (left, left_rows), (right, right_rows) = (expectation(s, counts, row, known) for s in sides)
    rows = left_rows + right_rows
    if feature in known:
        return (left if row[feature] <= threshold else right), rows
    return (left * left_rows + right * right_rows) / rows, rows


@pytest.mark.parametrize("seed", range(4))
def test_the_values_are_the_mean_gains_over_all_orders_of_the_features(seed):
    rng = np.random.default_rng(seed)
    sizes = [1, 5, 20]
    trees = [random_tree(rng, size) for size in sizes]
    counts = [rng.integers(1, 1000, size).tolist() for size in sizes]
    # Many of these values lie exactly on a threshold.
    x = rng.integers(-3, 4, (6, 4)).astype(float)

    def worth(row, known):
        pairs = zip(trees, counts, strict=True)
        return sum(expectation(tree, iter(each), row, known)[0] for tree, each in pairs)

    expected = np.zeros_like(x)
    for row, gains in zip(x, expected, strict=True):
        for order in itertools.permutations(range(4)):
            gains[list(order)] += np.diff([worth(row, order[:known]) for known in range(5)])
    shap = TreeShap(trees, counts)
    np.testing.assert_allclose(shap.values(x), expected / math.factorial(4), atol=1e-12)
    assert shap.mean == pytest.approx(worth(x[0], ()))


def test_the_values_of_the_deepest_tree_add_up():
    tree = 0.0
    for leaf in range(1, MOST_LEAVES):
        tree = [leaf % 40, 2.0, tree, float(leaf)]
    x = np.random.default_rng(0).normal(size=(50, 40))
    shap = TreeShap([tree], [[11] * MOST_LEAVES])
    expected = TreeEnsemble([[tree]]).scores(x)[:, 0]
    np.testing.assert_allclose(shap.values(x).sum(axis=1) + shap.mean, expected, atol=1e-8)


def test_a_value_that_overflowed_is_on_the_outermost_side():
    shap = TreeShap([[0, 0.0, -1.0, 3.0]], [[30, 10]])
    np.testing.assert_allclose(shap.values(np.array([[-np.inf], [np.inf]])), [[-1], [3]])
