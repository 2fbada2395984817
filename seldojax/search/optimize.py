"""CMA-ES on its own, as a minimiser or maximiser."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from seldojax.errors import InputError
from seldojax.numerics.graph import Pinned, trace
from seldojax.numerics.rows import Theta, as_floats, as_theta, count_parameters
from seldojax.search.cma import CMAES, check_dimensions, cma_es, evolve
from seldojax.search.frame import measure_axes


class Optimum(NamedTuple):
    """The best point scored. `fun` is NaN if no point gave a finite value."""

    x: Theta
    fun: Float[Array, ""]
    evaluations: Int[Array, ""]


def check_key(key: Any) -> None:
    if not isinstance(key, jax.Array) or not (
        (jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ())
        or (key.dtype == jnp.uint32 and key.ndim == 1)
    ):
        raise InputError("key must be one JAX random key, such as jax.random.key(0)")


def minimize(
    key: PRNGKeyArray,
    fn: Callable[[Theta], ArrayLike],
    start: Theta,
    *,
    sigma: ArrayLike | None = None,
    generations: int | None = None,
    population: int | None = None,
    restarts: int = 0,
) -> Optimum:
    """Minimise `fn` over any pytree by CMA-ES. The settings are those of `cma_es`.

    >>> best = minimize(jax.random.key(0), lambda x: jnp.sum((x - 3) ** 2), jnp.zeros(2))
    >>> [round(float(x), 3) for x in best.x]
    [3.0, 3.0]
    """
    check_key(key)
    start = as_theta(start, "start")
    dims = count_parameters(start)
    check_dimensions(dims)
    settings = cma_es(
        sigma=sigma, generations=generations, population=population, restarts=restarts
    )
    if generations is None:
        # With no sampling error to hide in, the search goes on to the last digit.
        settings = replace(settings, generations=10 * settings.generations_for(dims))
    graph = trace(fn, start)
    if getattr(graph.out_shape, "shape", None) != ():
        raise InputError(f"fn must return one number, but returns {graph.out_shape}")
    run = _compiled_minimize if graph.closed else _minimize
    return run(key, Pinned.of(fn, [graph]), start, settings)


def maximize(
    key: PRNGKeyArray, fn: Callable[[Theta], ArrayLike], start: Theta, **settings: Any
) -> Optimum:
    """Maximise `fn`. The arguments are those of `minimize`."""
    best = minimize(key, lambda x: -as_floats("fn's value", fn(x)), start, **settings)
    return best._replace(fun=-best.fun)


@jax.default_matmul_precision("highest")
def _minimize(key: PRNGKeyArray, fn: Pinned, start: Theta, settings: CMAES) -> Optimum:
    centre, unravel = ravel_pytree(start)

    def cost(x: Array) -> Array:
        return as_floats("fn's value", fn(unravel(x)))

    if settings.sigma is None:
        axes = measure_axes(lambda x: cost(x)[None, None], centre)
    else:
        axes = jnp.eye(centre.size, dtype=centre.dtype) * jnp.asarray(settings.sigma, centre.dtype)
    best, evaluations = evolve(
        key, lambda x: (jnp.zeros(()), cost(x)), centre, axes, settings, (0, 0)
    )
    return Optimum(
        unravel(best.point), jnp.where(jnp.isfinite(best.cost), best.cost, jnp.nan), evaluations
    )


_compiled_minimize = jax.jit(_minimize, static_argnames="fn")
