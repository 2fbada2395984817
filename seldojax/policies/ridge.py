"""This module has the ridge regression of `reward_model`, which favours the relevant inputs."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

# This share of the slopes' prior variance is spread equally over the inputs, whatever they show. It
# is a judgement, tried on the tuning seeds of benchmarks/policy_regret.py.
_EQUAL_RELEVANCE = 0.2

ByInput = Float[np.ndarray, " inputs"]


class Centred(NamedTuple):
    """`Centred` holds the inputs and the target of some steps, less their means.

    Attributes:
        x, y: the inputs and the target.
        centre: the mean that was taken from the inputs.
    """

    x: Float[np.ndarray, "steps inputs"]
    y: Float[np.ndarray, " steps"]
    centre: ByInput

    @classmethod
    def of(cls, x: Float[np.ndarray, "steps inputs"], y: Float[np.ndarray, " steps"]) -> Self:
        """Centre these inputs and this target."""
        # On a narrow matrix, this product is several times as fast as `mean`.
        centre = np.ones(len(x)) @ x / len(x)
        return cls(x - centre, y - y.mean(), centre)


def relevance(inputs: int, parts: Iterable[Centred]) -> ByInput:
    """Return a scale for each input, which is larger if it goes with the target within the parts.

    An input that matters for one action tends to matter for the others. A scale's square is the
    excess of the input's squared z-scores over what chance gives, and the squares have a mean of 1.
    """
    excess = np.zeros(inputs)
    for x, y, _ in parts:
        noise = y**2 @ x**2
        excess += ((y @ x) ** 2 - noise) / np.where(noise > 0, noise, 1)
    excess = np.maximum(excess, 0)
    if not excess.any():
        return np.ones_like(excess)
    return np.sqrt(_EQUAL_RELEVANCE + (1 - _EQUAL_RELEVANCE) * excess / excess.mean())


def ridge(
    steps: Centred, scales: ByInput, penalties: Float[np.ndarray, " penalties"]
) -> tuple[Float[np.ndarray, "inputs penalties"], Float[np.ndarray, " penalties"]]:
    """Return the slopes for each penalty, and the bias that gives the fit a mean of 0.

    A penalty applies to the slopes that the inputs would have if they were multiplied by `scales`.
    """
    variances, axes = np.linalg.eigh(np.outer(scales, scales) * (steps.x.T @ steps.x))
    axes = scales[:, None] * axes
    along_axes = (steps.y @ steps.x) @ axes
    # With no penalty, an axis along which the inputs do not vary gets no slope.
    divisors = variances[:, None] + penalties
    is_determined = divisors > np.finfo(np.float32).eps * variances.max(initial=0)
    slopes = axes @ (along_axes[:, None] / np.where(is_determined, divisors, np.inf))
    return slopes, -steps.centre @ slopes
