"""These tests cover the proof that a network's layers treat each row alone, and its messages."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from small_networks import import_nnx

import seldojax as sj
from seldojax.tracing.analysis import analyse

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 6
# Every axis is as long as that of the rows, so that an operation may act along any of them.
X = np.random.default_rng(0).normal(size=(ROWS, ROWS, ROWS)).astype(np.float32)
KEY = jax.random.key(0)


def per_row(values):
    """Reduce to one number for each row, with weights under which a changed order shows."""
    values = values.reshape(len(values), -1)
    return values @ np.cos(np.arange(values.shape[1], dtype=np.float32))


def study(layer, theta=0.0, x=X):
    return analyse(lambda t, x: per_row(layer(t, x)), jax.tree.map(jnp.asarray, theta), x, [len(x)])


def convolution(rng):
    """Any of the three axes may be the batch, the features or the spatial one."""
    layout = "".join(rng.permutation(list("NCW")))
    spatial = {"padding": "SAME", "rhs_dilation": (int(rng.integers(1, 3)),)}

    def layer(x):
        features = x.shape[layout.index("C")]
        kernel = jnp.sin(jnp.arange(1.0, 4)) * jnp.ones((features, features, 1))
        axes = (layout, "OIW", layout)
        return lax.conv_general_dilated(x, kernel, (1,), dimension_numbers=axes, **spatial)

    return layer


def pooling(rng):
    """A window of one row that is padded at one end and cut at the other shifts the rows."""
    axis = rng.integers(3)
    width, padding = [(3, (1, 1)), (2, (0, 1)), (1, (1, -1))][rng.integers(3)]
    first, combine = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)][rng.integers(3)]
    window = [width if each == axis else 1 for each in range(3)]
    paddings = [padding if each == axis else (0, 0) for each in range(3)]
    return lambda x: jnp.tanh(lax.reduce_window(x, first, combine, window, (1, 1, 1), paddings))


def along_an_axis(rng):
    axis = int(rng.integers(3))
    first = (slice(None),) * axis + (0,)
    shift = [(1, -1, 0) if each == axis else (0, 0, 0) for each in range(3)]

    def recurrent(x):
        turns = jnp.moveaxis(x, axis, 0)
        _, states = lax.scan(lambda state, new: (jnp.tanh(state + new),) * 2, turns[0], turns)
        return jnp.moveaxis(states, 0, axis)

    def attention(x):
        x = jnp.moveaxis(x, axis, 1)
        return jnp.moveaxis(jax.nn.softmax(x @ x.mT / 10) @ x, 1, axis)

    layers = [
        lambda x: lax.pad(x, 0.0, shift),
        lambda x: jnp.flip(x, axis),
        lambda x: jnp.roll(x, 1, axis),
        lambda x: jnp.sort(x, axis),
        lambda x: jnp.cumsum(x, axis),
        lambda x: jnp.fft.fft(x, axis=axis).real,
        lambda x: jax.nn.standardize(x, axis),
        lambda x: x.at[first].set(x.sum(axis)),
        lambda x: lax.dynamic_update_slice_in_dim(x, x.mean(axis, keepdims=True), 1, axis),
        lambda x: jnp.moveaxis(lax.top_k(jnp.moveaxis(x, axis, 2), x.shape[axis])[0], 2, axis),
        recurrent,
        attention,
    ]
    return layers[rng.integers(len(layers))]


@pytest.mark.parametrize(
    "seed",
    [seed if seed < 12 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(80)],
)
def test_the_proof_agrees_with_changing_each_row_in_turn(seed):
    rng = np.random.default_rng(seed)
    kinds = [convolution, pooling, along_an_axis, along_an_axis]
    inner, outer = (kinds[rng.integers(4)](rng) for _ in range(2))

    def network(theta, x):
        return outer(x * jnp.cos(inner(x)))

    changed = X + 3 * np.eye(ROWS, dtype=np.float32)[..., None, None] * X[::-1, ::-1]
    values = jax.jit(jax.vmap(lambda x: per_row(network(0, x))))(np.vstack([X[None], changed]))
    moves = abs(np.asarray(values[1:]) - np.asarray(values[0]))
    treats_rows_alone = moves[~np.eye(ROWS, dtype=bool)].max() < 1e-4
    function = study(network)
    assert function.separable == treats_rows_alone
    np.testing.assert_allclose(jax.jit(function)(0.0, X), values[0], rtol=1e-3, atol=1e-3)


LAYERS = {
    "convolution": nn.Conv(2, (3,), strides=2, padding="CIRCULAR"),
    "depthwise": nn.Conv(6, (3,), feature_group_count=6, padding="REFLECT"),
    "transposed": nn.ConvTranspose(2, (3,), strides=(2,)),
    "pooling": lambda x: nn.avg_pool(nn.max_pool(x, (2,)), (2,), padding="SAME"),
    "layer norm": nn.LayerNorm(),
    "group norm": nn.GroupNorm(2),
    "instance norm": nn.InstanceNorm(),
    "frozen batch norm": nn.BatchNorm(use_running_average=True),
    "embedding": nn.Sequential([lambda x: (x > 0).astype(int), nn.Embed(2, 3)]),
    "attention": nn.MultiHeadDotProductAttention(2),
    "recurrent": nn.RNN(nn.LSTMCell(3)),
    "linear resize": lambda x: jax.image.resize(x, (len(x), 9, 4), "linear"),
    "nearest resize": lambda x: jax.image.resize(x, (len(x), 9, 4), "nearest"),
    "tiling": lambda x: jnp.tile(x, (1, 2, 1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_ordinary_layers_are_proved(name):
    module = nn.Sequential([LAYERS[name], nn.gelu])
    shapes = jax.eval_shape(module.init, KEY, X)
    function = analyse(lambda t, x: per_row(module.apply(t, x)), shapes, X, [ROWS])
    assert function.obstacles.to_separability is None
    assert function.separable


def test_an_nnx_module_is_proved_only_when_it_is_not_training():
    nnx = import_nnx()
    module = nnx.eval_shape(lambda: nnx.BatchNorm(ROWS, rngs=nnx.Rngs(0)))

    def is_proved():
        definition, theta = nnx.split(module)

        def values(theta, x):
            return per_row(nnx.merge(definition, theta, copy=True)(x))

        return analyse(values, theta, X, [ROWS]).separable

    assert not is_proved()
    module.eval()
    assert is_proved()


def in_groups_of_rows(theta, x):
    """Each row meets the part of the kernel that belongs to its place in the batch."""
    kernel = jnp.ones((len(x), ROWS, 1))
    return lax.conv_general_dilated(x, kernel, (1,), "SAME", batch_group_count=len(x))[0]


def rows_as_kernels(theta, x):
    return lax.conv_general_dilated(x, x, (1,), "SAME").sum(axis=1)


def batch_statistics(theta, x):
    module = nn.BatchNorm(use_running_average=False, name="norm")
    return module.init_with_output(KEY, x)[0]


def loop_that_carries_a_mean(theta, x):
    def turn(mean, new):
        return new.mean(), new - mean

    return lax.scan(turn, 0.0, x.swapaxes(0, 1))[1].swapaxes(0, 1)


def loop_that_reads_the_count(theta, x):
    return lax.fori_loop(0, 2, lambda _, now: now / len(x), x)


def position_by_slice(theta, x):
    return x[:, 0, 0] * lax.dynamic_slice(theta, (0,), (len(x),))


def position_by_gather(theta, x):
    axes = lax.GatherDimensionNumbers((0,), (), (0,))
    return x[:, 0, 0] * lax.gather(theta, jnp.zeros(1, int), axes, (len(x),))


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (in_groups_of_rows, "`conv_general_dilated`"),
        (rows_as_kernels, "`conv_general_dilated`"),
        (batch_statistics, r"`reduce_sum` in norm\S* adds up the rows"),
        (lambda t, x: x * jax.random.bernoulli(KEY, 0.5, x.shape), "`random_bits`"),
        (lambda t, x: nn.max_pool(x[None], (2, 1), padding="SAME")[0], "`reduce_window_max`"),
        (loop_that_carries_a_mean, "`scan`"),
        (loop_that_reads_the_count, "`scan` depends on the number of rows"),
        (lambda t, x: x / len(x), "`div` depends on the number of rows"),
        (lambda t, x: x * jnp.ones((ROWS, 1, 1)), "raises a TypeError for other numbers"),
        (position_by_slice, "`dynamic_slice`"),
        (position_by_gather, "`gather`"),
    ],
)
def test_what_mixes_rows_is_not_proved_and_is_named(layer, named):
    function = study(layer, np.arange(10_000, dtype=np.float32))
    assert not function.separable
    assert re.search(named, function.obstacles.to_separability)


@pytest.mark.parametrize(
    ("g_hat", "words"),
    [
        (lambda t, x: jnp.cumsum(x) > t, "treat each row alone: `cumsum`"),
        (lambda t, x: jnp.tan(jnp.tanh(x)) - t * 0, "no limit is known for `tan`"),
        (lambda t, x: jnp.tanh(t) + x**2, "`integer_pow` reads the data"),
        (lambda t, x: jnp.ravel(t)[0] * jnp.tanh(x), "`mul` reads theta"),
    ],
)
def test_a_report_names_the_operation_that_made_it_approximate(g_hat, words):
    report = sj.safety_test(1.0, X.ravel(), g_hat, 0.1)
    assert report.guarantees == ("approximate",)
    assert words in report.note
    assert words in report.reason


def test_an_exact_report_has_no_note():
    assert sj.safety_test(1.0, X.ravel(), lambda t, x: (x > t) - 0.5, 0.1).note == ""


def test_an_error_names_the_operation_that_lost_the_slope():
    with pytest.raises(sj.InputError, match=r"f_hat has none \(the slope is lost at `floor`"):
        sj.qsa(
            KEY,
            X.ravel(),
            lambda t, x: jnp.floor(t * x),
            lambda t, x: t * x,
            0.1,
            init=0.0,
            search=sj.lagrangian(),
        )
