"""Small products, and penalised quadratics, agree with NumPy and SciPy."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

from seldojax.numerics.products import combination, inner_products
from seldojax.numerics.quadratic import minimise_with_penalties

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize(("count", "rows"), [(3, 64), (3, 61), (40, 64)])
def test_products_are_numpys_whether_or_not_they_are_written_out(count, rows):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, count, 2, rows)).astype("f")
    weights = rng.normal(size=count).astype("f")
    products = jax.jit(inner_products)(left, right).sum(axis=-1)
    np.testing.assert_allclose(products, np.einsum("akr,bkr->ab", left, right), atol=1e-4)
    combined = jax.jit(combination)(weights, left)
    np.testing.assert_allclose(combined, np.tensordot(weights, left, 1), atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_the_penalised_minimum_is_scipys(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, 4))
    slope = rng.normal(size=4)
    excess = rng.normal(size=5)
    excess_slopes = rng.normal(size=(5, 4))

    def objective(step):
        broken = np.maximum(excess + excess_slopes @ step, 0)
        return slope @ step + np.sum((root @ step) ** 2) / 2 + broken @ broken / 2

    step = jax.jit(minimise_with_penalties)(slope, root.T @ root, excess, excess_slopes)
    assert objective(np.asarray(step)) == pytest.approx(
        minimize(objective, np.zeros(4)).fun, abs=1e-4
    )
