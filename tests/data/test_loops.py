"""A GPU's loops give what Python's do, although they take turns that are not needed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seldojax.data.loops import in_batches, map_in_batches, repeat, repeat_while
from seldojax.data.rows import Rows
from seldojax.experiments.traced_trials import groups_of_sizes

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(params=["cpu", "gpu"])
def backend(request, monkeypatch):
    monkeypatch.setenv("SELDOJAX_LOOPS", request.param)
    return request.param


@pytest.mark.parametrize("most", [70, None])
def test_a_turn_that_is_not_due_leaves_no_trace(backend, most):
    def total(turns):
        def step(index, state):
            return jnp.where(index < turns, state + index, jnp.nan)

        return repeat(turns, step, jnp.zeros(()), most=most)

    turns = np.array([0, 1, 31, 32, 33, 70])
    np.testing.assert_array_equal(jax.vmap(total)(turns), turns * (turns - 1) / 2)


@pytest.mark.parametrize(("between_checks", "most"), [(4, None), (4, 12), (12, 12)])
def test_a_loop_stops_at_the_first_state_that_ends_it(backend, between_checks, most):
    def halved(x):
        options = {"between_checks": between_checks, "most": most}
        return repeat_while(lambda x: x > 1, lambda x: x / 2, x, **options)

    starts = np.array([0.5, 3, 16, 24, 4096], "f")
    assert jax.vmap(halved)(starts).tolist() == [0.5, 0.75, 1, 0.75, 1]


def test_a_gpus_sum_over_a_traced_range_has_a_known_length(backend):
    values = np.arange(1000, dtype="f")
    values[:100] = values[700:] = np.nan

    def total(start, stop):
        return Rows(values, start, stop, 64).sum(lambda x, mask: jnp.where(mask, x, 0).sum())

    assert jax.jit(total)(100, 700) == values[100:700].sum()
    loops = {equation.primitive.name for equation in jax.make_jaxpr(total)(100, 700).eqns}
    assert ("while" in loops) == (backend == "cpu")


@pytest.mark.parametrize("most", [0, 1, 5, 12, 99])
def test_any_batches_give_the_same_map(most):
    np.testing.assert_array_equal(
        map_in_batches(jnp.square, np.arange(12), most), np.arange(12) ** 2
    )


def test_a_program_on_the_host_gets_only_one_shape():
    shapes = set()

    def sums(offset, points):
        shapes.add(points.shape)
        return {"sum": offset + points.sum(axis=1)}

    for count in (1, 4, 9):
        points = np.arange(2.0 * count).reshape(count, 2)
        np.testing.assert_array_equal(in_batches(sums, 1, points, 4)["sum"], 1 + points.sum(axis=1))
    assert shapes == {(4, 2)}


def test_a_gpu_pads_no_large_size_to_four_times_its_rows(monkeypatch):
    monkeypatch.setenv("SELDOJAX_LOOPS", "gpu")
    for seed in range(20):
        sizes = np.unique(np.random.default_rng(seed).lognormal(9, 2, 10).astype(int)).tolist()
        groups = [sizes[positions] for positions in groups_of_sizes(sizes)]
        assert [size for group in groups for size in group] == sizes
        assert all(group[-1] < 4 * group[0] or group[-1] <= 8192 for group in groups)
