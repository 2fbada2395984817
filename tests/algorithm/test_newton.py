"""Newton's search finds the points that SciPy does, from the candidate rows alone."""

import jax
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import seldojax as sj
from seldojax.algorithm.methods import Classic, Default
from seldojax.algorithm.newton import NewtonSearch
from seldojax.algorithm.scoring import RowScorer
from seldojax.constraints.constraint import context, resolve
from seldojax.data.rows import Rows, as_data
from seldojax.safety.terms import make_spec

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 6000
RNG = np.random.default_rng(0)
GROUP = RNG.integers(3, size=ROWS)
# The features are neither centred nor of one scale.
X = np.c_[np.ones(ROWS), RNG.normal(size=(ROWS, 3)) * [1, 5, 0.2] + np.eye(3)[GROUP] * [1, 4, 0.1]]
Y = X @ [0.5, 1, 0.2, -2] + 0.5 * (GROUP == 0) + RNG.normal(size=ROWS)
DATA = as_data({"g": GROUP, "x": X, "y": Y})
START = np.zeros(4, "f")
SEARCH = NewtonSearch(sj.lagrangian())
L2 = 30.0


def predict(theta, data):
    return data["x"] @ theta


def f_hat(theta, data):
    return -((predict(theta, data) - data["y"]) ** 2)


def scorer(constraint, method=None, data=DATA, stop=ROWS):
    names = context(DATA, task="regression", target="y", predict=predict)
    resolved = [resolve(constraint, names)]
    spec = make_spec(
        f_hat, resolved, 0.05, method or Default(), theta=START, data=DATA, l2=L2, rowwise=True
    )
    return RowScorer(spec, Rows(jax.tree.leaves(data), 0, stop, 256), 50_000)


def test_each_point_is_the_cheapest_that_keeps_its_share_of_the_margin():
    score = scorer("equal_mean_error(g) <= 0.25")
    found = SEARCH.candidates(None, score, START)
    shares = (-found.scores.estimate / found.scores.margin).min(axis=1)
    np.testing.assert_allclose(shares[2:], [0, 1 / 6, 1 / 3, 1 / 2, 2 / 3, 1], atol=0.02)

    ridge = np.linalg.solve(X.T @ X + L2 / 2 * np.eye(4), X.T @ Y)
    np.testing.assert_allclose(found.optimum, ridge, rtol=2e-3)

    def cost(theta):
        return np.mean((X @ theta - Y) ** 2) + L2 * theta @ theta / (2 * ROWS)

    slopes = score.spec.weights @ [X[group == GROUP].mean(axis=0) for group in range(3)]
    for point, estimate, margin, share in zip(
        found.points[2:],
        found.scores.estimate[2:],
        found.scores.margin[2:],
        shares[2:],
        strict=True,
    ):
        limits = LinearConstraint(slopes, ub=slopes @ point - estimate - share * margin)
        best = minimize(cost, ridge, constraints=limits, method="SLSQP", tol=1e-12)
        assert cost(point) == pytest.approx(best.fun, abs=2e-4)


def test_a_limit_that_the_optimum_keeps_leaves_it_alone():
    found = SEARCH.candidates(None, scorer("equal_mean_error(g) <= 5"), START)
    np.testing.assert_array_equal(found.points, np.tile(found.optimum, (len(found.points), 1)))


def test_rows_beyond_the_candidate_rows_change_nothing():
    def points(fill):
        data = DATA | {"x": np.where(np.arange(ROWS)[:, None] < 1000, DATA["x"], np.float32(fill))}
        score = scorer("equal_mean_error(g) <= 0.25", data=data, stop=1000)
        return SEARCH.candidates(None, score, START).points

    assert np.isfinite(points(0)).all()
    np.testing.assert_array_equal(points(np.nan), points(0))


def test_other_problems_go_to_the_gradient_search():
    assert SEARCH.has_stages(scorer("Mean_Error <= -0.1"))
    assert not SEARCH.has_stages(scorer("(Mean_Squared_Error | [g == 0]) <= 1.1"))
    assert not SEARCH.has_stages(scorer("equal_mean_error(g) <= 0.25", Classic()))
