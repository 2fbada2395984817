"""This module finds the path that moves only the bias of a model's output.

That path shifts every row's output alike, as a threshold would. So it keeps the order in which the
cheapest model puts the rows, and it has one parameter with which to overfit. It suits limits on
rates, such as `FNR <= 0.05`, and cannot close a gap between groups.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from seldojax.algorithm.ladder import Candidates
from seldojax.data.arrays import IntScalar
from seldojax.data.rows import Data
from seldojax.safety.spec import RowSpec
from seldojax.search.cma import MOST_DIMENSIONS
from seldojax.search.protocol import BOLDEST_SHARE, CONCESSION, HUGE, Score, share_kept
from seldojax.tracing.output_layer import is_bias, output_layer

Point = Float[Array, " dims"]

# The first scan tries these steps, each in standard deviations of the rows' outputs.
_FIRST_STEPS = (0, 1 / 16, -1 / 16, 1 / 4, -1 / 4, 1, -1, 4, -4, 16, -16)
# Each later scan divides the stretch between the ends into ten. Three scans resolve the margin of a
# million rows.
_SCANS = 3
# A model's slopes count as flattened if they are less than this share of the cheapest model's.
_FLATTENED = 0.5


def limited_rate(spec: RowSpec) -> int | None:
    """Return the position of a measure with a range that the bias could move, or else None."""
    if any(len(check.slots) > 1 for check in spec.checks.forms):
        return None
    is_rate = [term.support.bounded and term.values.separable for term in spec.terms.forms]
    return is_rate.index(True) if any(is_rate) else None


@dataclass(frozen=True)
class BiasLine:
    """A `BiasLine` looks at a model's output layer on a few candidate rows.

    Attributes:
        spec: the problem.
        rate: the position of the measure in whose function the layer is found.
        rows: those few rows.
        count: the number of all the candidate rows.
    """

    spec: RowSpec
    rate: int
    rows: Data
    count: IntScalar

    def direction(self, found: Candidates, cheapest: Point, safest: Point) -> Point:
        """Return a move of the bias by the spread of the outputs, or 0 if the model has no bias."""
        start, end = found.theta(jnp.stack([cheapest, safest]))
        is_moved = is_bias(self._layer_at, start)
        # With a bias for each class, the biases move in the proportions that the search moved them.
        move = jnp.where(is_moved, end - start, 0)
        move = jnp.where(move.any(), move, is_moved.astype(move.dtype))
        layer, shift = jax.jvp(self._layer_at, (start,), (move,))
        # Outputs that are all equal have no spread to go by, and are then shifted by 1.
        spread = jnp.linalg.norm(layer - layer.mean(axis=0))
        move *= jnp.where(spread > 0, spread, len(layer) ** 0.5) / jnp.linalg.norm(shift)
        if move.size <= MOST_DIMENSIONS:  # No search changes the coordinates of more parameters.
            move = jnp.linalg.solve(jax.jacfwd(found.theta)(cheapest), move)
        return jnp.where(jnp.isfinite(move).all(), move, 0)

    def steps(
        self,
        score_steps: Callable[[Array], Score],
        places: Float[np.ndarray, " rungs"],
        unit: Float[Array, " inequalities"],
    ) -> Float[Array, " rungs"]:
        """Return how far each rung lies along the `direction`.

        Args:
            score_steps: scores the points at some distances along it.
            places: each rung's place, which is 0 at `BOLDEST_SHARE` and 1 at the whole margin.
            unit: each inequality's typical margin, for `share_kept`.
        """

        def scan(steps: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
            scores = score_steps(steps)
            kept = share_kept(scores.estimate, scores.margin, unit)
            is_known = scores.usable & (kept > -HUGE)
            least_safe = steps[jnp.where(is_known, kept, jnp.inf).argmin()]
            kept = jnp.where(is_known, kept, -HUGE)
            # The steps are in the order of their lengths, so this is the shortest that will do.
            safe = steps[(kept >= jnp.minimum(kept.max(), 1) - CONCESSION).argmax()]
            is_bold = (steps * safe > 0) & (abs(steps) < abs(safe)) & (kept <= BOLDEST_SHARE)
            bold = steps[jnp.where(is_bold, abs(steps), 0).argmax()]
            safe_side = jnp.sign(jnp.where(safe == 0, -least_safe, safe))
            # If every step breaks a limit, a window may lie between the best step and the next one.
            is_beyond = (steps * safe_side > 0) & (abs(steps) > abs(safe))
            looks_further = (kept.max() < 0) & is_beyond.any()
            end = jnp.where(looks_further, steps[is_beyond.argmax()], safe)
            return jnp.linspace(bold, end, len(steps)), (bold, safe, safe_side)

        first_steps = jnp.asarray(_FIRST_STEPS, unit.dtype)
        _, (bold, safe, safe_side) = lax.scan(scan, first_steps, length=_SCANS)
        # The cheapest point may have few events only because it was fitted to these rows. With d
        # parameters and n rows, its outputs have a standard error of about sqrt(d / n) of their
        # spread. So each place beyond 1 adds two of those, however short the path is up to there.
        error = jnp.minimum(self.spec.layout.size / jnp.asarray(self.count, unit.dtype), 1) ** 0.5
        places = places.astype(unit.dtype)
        allowance = 2 * error * safe_side[0] * np.maximum(places - 1, 0)
        return bold[-1] + (safe[-1] - bold[-1]) * places + allowance

    def distrusts_search(
        self, found: Candidates, cheapest: Point, safest: Point, scores: Score
    ) -> Bool[Array, ""]:
        """Return whether the search's safest point, which has these scores, only seems good.

        A simulation of the test cannot see either of two faults.

        - With d parameters, a search can avoid about d events on its own rows by chance. If fewer
          are left, the rate on other rows is unknown.
        - A smooth loss, such as the log loss, hardly cares where a classifier's threshold falls. So
          it may meet a limit most cheaply by flattening or reversing the slopes.
        """
        assert self.spec.objective is not None
        sd = scores.measured.sd[self.rate]
        spread = sd / jnp.asarray(self.spec.terms[self.rate].support.span, sd.dtype)
        has_few_events = scores.measured.count[self.rate] * spread**2 < self.spec.layout.size
        if not self.spec.objective.has_slope:
            return has_few_events
        layers = jax.vmap(self._layer_at)(found.theta(jnp.stack([cheapest, safest])))
        before, after = layers - layers.mean(axis=1, keepdims=True)
        return has_few_events | (jnp.sum(before * after) < _FLATTENED * jnp.sum(before**2))

    def _layer_at(self, theta: Point) -> Float[Array, "rows values"]:
        """Return the output layer's values at a flat theta."""
        values = self.spec.terms[self.rate].values
        return output_layer(
            lambda theta, row: values.read(self.spec.layout(theta), row), theta, self.rows
        )
