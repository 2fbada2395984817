"""This module says how good each logged step was, for the objective and for the constraints.

A step's advantage is its return to go, less a linear fit of that to what was known before the
action. A signal mixes the advantage in the main reward with one in what the constraints ask for.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from seldojax.models import Layers, Network
from seldojax.policies.episodes import discounted_sums, onward_discounts, times_of
from seldojax.policies.spec import PolicySpec
from seldojax.safety.control_variates import NEW
from seldojax.safety.episode_constraints import EVERYONE

# These are the constraints' shares in a signal. If there are several directions in which to help
# the constraints, each gets every third share. Their number and the limit are judgements of time.
_SHARES = np.linspace(0.05, 0.9, 18)
_MOST_SINGLE_DIRECTIONS = 3
# This ridge keeps a fit defined if features are collinear, and is too small to bias it.
_RIDGE = 1e-3
# A deviation of 0 is raised to this, so that it can be a divisor.
_LEAST_DEVIATION = 1e-30


def linear_fit(
    features: Float[np.ndarray, "steps features"], targets: Float[np.ndarray, "steps outputs"]
) -> Layers:
    """Return the layer that fits the targets by least squares."""
    centre = features.mean(axis=0)
    centred = features - centre
    mean = targets.mean(axis=0)
    gram = centred.T @ centred + _RIDGE * np.eye(len(centre))
    weights = np.linalg.solve(gram, centred.T @ (targets - mean))
    return [{"weights": weights, "bias": mean - centre @ weights}]


def directions_of(spec: PolicySpec) -> Float[np.ndarray, "directions groups columns"]:
    """Return the distinct weights on each group's rewards whose returns the constraints want high.

    The main reward of all the episodes is left out, since the objective already asks for it.
    """
    combinations = spec.combinations
    of_new = combinations.of_policies[NEW]
    weights = np.eye(len(spec.groups))[combinations.group, :, None] * of_new[:, None]
    others = weights.copy()
    others[:, EVERYONE, 0] = np.minimum(others[:, EVERYONE, 0], 0)
    weights = weights[others.any(axis=(1, 2))]
    return np.unique(weights / abs(weights).max(axis=(1, 2), keepdims=True), axis=0)


def mixtures_for(directions: int) -> Float[np.ndarray, "signals advantages"]:
    """Return each signal's weights on the objective, and then on each of this many directions.

    The first signal is the objective alone. The others lean ever more towards all the directions
    together and, if there are several but not many, towards each one alone.
    """
    objective, *singles = np.eye(1 + directions)
    if not singles:
        return objective[None]
    targets = [np.mean(singles, axis=0)]
    shares = _SHARES
    if 1 < directions <= _MOST_SINGLE_DIRECTIONS:
        targets += singles
        shares = _SHARES[2::3]
    mixed = [(1 - share) * objective + share * target for target in targets for share in shares]
    return np.array([objective, *mixed])


def signals_of(
    spec: PolicySpec,
    features: Float[np.ndarray, "steps features"],
    rewards: Float[np.ndarray, "steps columns"],
    length: Int[np.ndarray, " episodes"],
    member: Bool[np.ndarray, "episodes groups"],
) -> Float[np.ndarray, "steps signals"]:
    """Return each signal at each step of these episodes, with a standard deviation of 1."""
    time = times_of(length)
    discount = np.exp(time * spec.rewards.log_gamma)[:, None]
    onward = onward_discounts(length, spec.rewards)
    to_go = np.column_stack([discounted_sums(paid, onward) for paid in rewards.T])
    known = np.column_stack([features, time / length.max()])
    advantages = discount * (to_go - Network.apply(linear_fit(known, to_go), known))

    directions = directions_of(spec)
    in_group = np.repeat(member, length, axis=0)
    helps = [((in_group @ weights) * advantages).sum(axis=1) for weights in directions]
    parts = _standardised(np.column_stack([advantages[:, 0], *helps]))
    return _standardised(parts @ mixtures_for(len(directions)).T)


def _standardised(columns: Float[np.ndarray, "steps n"]) -> Float[np.ndarray, "steps n"]:
    """Divide each column by its standard deviation."""
    return columns / np.maximum(columns.std(axis=0), _LEAST_DEVIATION)
