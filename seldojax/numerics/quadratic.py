"""This module minimises a quadratic under linear inequalities, which it takes as penalties.

The function is

    slope . step + step . curvature . step / 2 + sum_j max(v_j, 0)^2 / 2,

where v = excess + excess_slopes @ step. Scaling an inequality makes its penalty stiffer. If no step
meets both sides of a window, the squares make the step settle in the middle.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

# This share of the Hessian's trace is added to its diagonal, so that float32 can factorise it.
_JITTER = 1e-6
# There are this many Newton steps, each of the best of these lengths.
_NEWTON_STEPS = 6
_STEP_LENGTHS = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.5, 1])

Step = Float[Array, " dims"]


def minimise_with_penalties(
    slope: Step,
    curvature: Float[Array, "dims dims"],
    excess: Float[Array, " inequalities"],
    excess_slopes: Float[Array, "inequalities dims"],
) -> Step:
    """Return the step that minimises the function in this module's docstring."""
    identity = jnp.eye(len(slope), dtype=slope.dtype)

    def objective(step: Step) -> Array:
        broken = jnp.maximum(excess + excess_slopes @ step, 0)
        return slope @ step + step @ curvature @ step / 2 + broken @ broken / 2

    def newton_step(_: Array, step: Step) -> Step:
        active = jnp.where((excess + excess_slopes @ step > 0)[:, None], excess_slopes, 0)
        hessian = curvature + active.T @ active
        factor = jnp.linalg.cholesky(hessian + _JITTER * hessian.trace() * identity)
        goal = -cho_solve((factor, True), slope + excess @ active)
        goal = jnp.where(jnp.isfinite(goal).all(), goal, step)
        tries = step + _STEP_LENGTHS.astype(step.dtype)[:, None] * (goal - step)
        return tries[jnp.nan_to_num(jax.vmap(objective)(tries), nan=jnp.inf).argmin()]

    return lax.fori_loop(0, _NEWTON_STEPS, newton_step, jnp.zeros_like(slope))
