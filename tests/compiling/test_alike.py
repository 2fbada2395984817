"""Stacks of alike items, against plain loops over the same items."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seldojax.compiling.alike import Labels, Runs, Stacked, flat_map_alike, map_alike
from seldojax.compiling.programs import Constant, take_apart

pytestmark = pytest.mark.usefixtures("unoptimised")

FORMS = [*np.random.default_rng(0).integers(3, size=17).tolist(), 3]
MAKERS = [
    lambda k: {"slope": k / 2},
    lambda k: {"slope": np.arange(3.0) + k},
    lambda k: {"slope": k / 4, "offset": Constant(np.float32(k), key=k)},
    lambda k: {"offset": Constant(np.float32(-1), key="only"), "slope": np.ones((2, 2))},
]
ITEMS = [MAKERS[form](k) for k, form in enumerate(FORMS)]


def line(item, x):
    offset = item["offset"].value if "offset" in item else 0
    return jnp.sum(item["slope"] * x) + offset


def in_program(fn, *args):
    structure, arrays = take_apart(args)
    return jax.jit(lambda arrays: fn(*structure.holding(arrays)))(arrays)


@pytest.mark.parametrize("in_turn", [False, True])
def test_mixed_items_give_what_a_loop_gives(in_turn):
    x = np.linspace(-1, 1, len(ITEMS))
    x[5] = np.nan
    mapped = in_program(
        lambda items, x: map_alike(line, items, x, in_turn=in_turn), Stacked.of(ITEMS), x
    )
    np.testing.assert_allclose(mapped, list(map(line, ITEMS, x)), rtol=1e-5)


def test_a_function_is_traced_once_for_each_form_and_label():
    seen = []

    def signed(item, sign):
        seen.append(sign)
        return line(item, {"plus": 1.0, "minus": -1.0}[sign])

    signs = ["plus", "minus"] * (len(ITEMS) // 2)
    mapped = map_alike(signed, Stacked.of(ITEMS), Labels(signs))
    assert len(seen) == len(set(zip(FORMS, signs, strict=True)))
    np.testing.assert_allclose(mapped, list(map(signed, ITEMS, signs)))


def test_runs_of_items_and_of_arrays_reach_their_owners():
    items = [MAKERS[form](k) for k, form in enumerate([0, 0, 2, 1, 0, 0, 2, 2, 0, 0, 1, 0, 2])]
    ranges = [range(0, 3), range(3, 4), range(4, 7), range(7, 10), range(10, 11), range(11, 13)]
    x = np.arange(13.0)

    def shares(own_items, own_x, factor):
        return factor * jnp.cumsum(map_alike(line, own_items, own_x))

    factors = np.arange(1.0, 7)
    mapped = in_program(
        lambda items: flat_map_alike(shares, Runs(items, ranges), Runs(x, ranges), factors),
        Stacked.of(items),
    )
    values = np.array(list(map(line, items, x)))
    expected = [factor * values[run].cumsum() for factor, run in zip(factors, ranges, strict=True)]
    np.testing.assert_allclose(mapped, np.concatenate(expected))


def test_items_are_taken_selected_and_read_inside_a_program():
    positions = [17, 3, 3, 0, 9, 12, 1]

    def rearranged(items):
        slopes = items.take(positions).select(lambda item: {"slope": item["slope"]}).after(items[2])
        return map_alike(lambda item: line(item, 2.0), slopes), [line(item, 1.0) for item in items]

    taken, one_by_one = in_program(rearranged, Stacked.of(ITEMS))
    expected = [line(ITEMS[2], 2.0), *(2 * np.sum(ITEMS[k]["slope"]) for k in positions)]
    np.testing.assert_allclose(taken, expected)
    np.testing.assert_allclose(one_by_one, [line(item, 1.0) for item in ITEMS])
    shapes = [form["slope"].shape for form in Stacked.of(ITEMS).forms]
    assert shapes == [np.shape(item["slope"]) for item in ITEMS]


def test_shared_and_large_constants_are_not_copied():
    small = Constant(np.ones(3), key="small")
    models = [Constant(np.full(10_000, k), key=k) for k in range(2)]
    _, arrays = take_apart(Stacked.of((small, models[k % 2], float(k)) for k in range(40)))
    assert sorted(np.size(array) for array in arrays) == [3, 20, 20, 10_000, 10_000]


def test_random_keys_and_traced_numbers_are_stacked():
    keys = [Constant(jax.random.key(seed), key=seed) for seed in range(3)]

    def draws(scale):
        items = Stacked.of((key, scale * k) for k, key in enumerate(keys))
        return map_alike(lambda item: jax.random.normal(item[0].value) * item[1], items)

    expected = [jax.random.normal(key.value) * 2 * k for k, key in enumerate(keys)]
    np.testing.assert_allclose(jax.jit(draws)(2.0), expected, rtol=1e-5)
