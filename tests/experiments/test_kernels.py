"""The loops that score solutions on the truth, against NumPy, for stacks of alike sources."""

from functools import partial

import jax
import numpy as np
import pytest

from seldojax.compiling.alike import Stacked
from seldojax.experiments.kernels import ThetaFrame, sum_coefficients, sum_in_lanes, sum_in_pieces
from seldojax.experiments.population import ROW_MULTIPLE, TruthRows
from seldojax.tracing.analysis import analyse
from seldojax.tracing.collapse import monomials

pytestmark = pytest.mark.usefixtures("unoptimised")

RNG = np.random.default_rng(0)
X = RNG.normal(size=2 * ROW_MULTIPLE).astype(np.float32)
THETAS = RNG.normal(size=(5, 2)).astype(np.float32)
CENTRES = [-0.5, 0.25, 0.75]


def error(centre, theta, x):
    return (theta[0] + theta[1] * x - centre) ** 2


def is_above(centre, theta, x):
    return x > centre


@pytest.mark.parametrize("kernel", [sum_in_lanes, sum_in_pieces, sum_coefficients])
@pytest.mark.parametrize("in_groups", [False, True])
def test_each_source_of_a_stack_gets_its_own_mean(kernel, in_groups):
    trace = partial(analyse, theta=THETAS[0], data=X, counts=[len(X)])
    sources = [trace(partial(error, centre)) for centre in CENTRES]
    expected = []
    for index, centre in enumerate(CENTRES):
        if in_groups:
            sources[index] = sources[index].only(trace(partial(is_above, centre)))
        rows = X[is_above(centre, None, X)] if in_groups else X
        expected.append([error(centre, theta, rows).mean() for theta in THETAS])
    run = jax.jit(partial(kernel, Stacked.of(sources).by_form(), lambda flat: flat))
    if kernel is sum_coefficients:
        (sums,) = run(TruthRows(X, None), ThetaFrame(np.zeros(2), np.eye(2)))
        means = sums.total @ monomials(THETAS, 2).T / sums.rows[:, None]
    else:
        (sums,) = run(TruthRows(X, None), THETAS.T)
        means = sums.mean()
    np.testing.assert_allclose(means, expected, rtol=1e-4)
