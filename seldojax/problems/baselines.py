"""This module has the built-in baselines of a problem on a table.

Each has a method `on_rows`, so a sweep compiles it once for all the data sizes. Folders store
digests of the baselines' traces, so a change to their arithmetic needs a new revision for tables.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from seldojax.algorithm.decisions.score import learn_score
from seldojax.constraints.conditions import is_among
from seldojax.data.rows import Data, Rows, count_rows
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments, moments
from seldojax.search.gradient import descend
from seldojax.search.lagrangian import Lagrangian
from seldojax.search.protocol import Score
from seldojax.tables.learners.deciding import as_classifier, with_cost_biases
from seldojax.tables.learners.parametric import WEIGHT, SearchSpace

OUR_BASELINES = ("unconstrained", "constant")

# A class that a trial did not draw gets this share, so that its logarithm is finite.
_LEAST_SHARE = 1e-9


@dataclass(frozen=True)
class Unconstrained:
    """`Unconstrained` fits a `family` of models to all the rows, with no constraint.

    It minimises mean(-f_hat) + sum(l2 * theta**2) / (2 * n) over n rows, in the same way as the
    methods' search. A classifier then makes the decisions of least expected cost.
    """

    family: SearchSpace

    def __call__(self, data: Data) -> Theta:
        """Return the theta that fits all the rows of `data`."""
        return self.on_rows(Rows.whole(data))

    def on_rows(self, rows: Rows) -> Theta:
        """Return the theta that fits a range of rows, whose ends may be traced."""
        family = self.family
        start, unravel = ravel_pytree(family.init)
        if family.task.decides:
            learnt = learn_score(as_classifier(family, rows.data), rows, start, Lagrangian())
            return with_cost_biases(family, unravel(learnt.point), factor=1)
        l2_like_theta = jax.tree.map(
            lambda l2, leaf: jnp.full_like(leaf, l2), family.l2, family.init
        )
        flat_l2, _ = ravel_pytree(l2_like_theta)
        count = jnp.asarray(rows.count, start.dtype)
        # The search expects a value for each constraint, and there are none.
        empty = jnp.zeros(0, start.dtype)
        minibatches = replace(rows, chunk=min(family.search.batch_rows, count_rows(rows.data)))
        minibatch_count = minibatches.chunks

        def losses(point: Array, batch: Data) -> Array:
            return -family.f_hat(unravel(point), batch).astype(start.dtype)

        def penalty(point: Array) -> Array:
            return jnp.sum(flat_l2 * point**2) / (2 * count)

        def evaluate(point: Array) -> Score:
            """Score a point on all the rows."""
            loss = moments(lambda batch: (losses(point, batch), None), rows, thorough=False)
            return Score(
                cost=loss.mean + penalty(point),
                estimate=empty,
                width=empty,
                margin=empty,
                loss=loss,
                measured=Moments(empty, empty, empty),
                noise=empty,
            )

        def estimate(point: Array, anchor: Array, known: Score, step: Array) -> tuple[Array, Array]:
            """Estimate a point's cost from the minibatch whose turn it is."""
            batch, mask = minibatches.chunk_at(step % minibatch_count)
            total = jnp.sum(jnp.where(mask, losses(point, batch), 0))
            mean_loss = total * jnp.asarray(minibatch_count, start.dtype) / count
            return mean_loss + penalty(point), empty

        path = descend(evaluate, estimate, start, rows.count, count_rows(rows.data), family.search)
        best = jnp.argmin(jnp.nan_to_num(path.scores.cost, nan=jnp.inf))
        return unravel(path.points[best])


@dataclass(frozen=True)
class ConstantBaseline:
    """`ConstantBaseline` gives the network of a `family` that ignores the features.

    It predicts the target's mean or the cheapest decision or, if it is randomised, each class with
    its share of the rows. The last layer of a network starts with weights of zero, so only that
    layer's bias has to be set.
    """

    family: SearchSpace

    def __call__(self, data: Data) -> Theta:
        """Return the constant model for all the rows of `data`."""
        return self.on_rows(Rows.whole(data))

    def on_rows(self, rows: Rows) -> Theta:
        """Return the constant model for a range of rows, whose ends may be traced."""
        classes = self.family.task.classes
        means = moments(lambda batch: (self._targets(batch), None), rows, thorough=False).mean
        if WEIGHT in rows.data:
            means = means[:-1] / means[-1]
        bias = means
        if classes is not None:
            log_shares = jnp.log(jnp.maximum(means, _LEAST_SHARE))
            # With two classes the network has one output, which is the log odds.
            bias = log_shares if len(classes) > 2 else log_shares[1:] - log_shares[:1]
        if self.family.task.decides:
            cheapest = jnp.argmin(means @ jnp.asarray(self.family.costs, means.dtype))
            bias = jnp.where(jnp.arange(len(means)) == cheapest, 1, -1)[-len(bias) :]
        *hidden_layers, last_layer = self.family.init
        return [*hidden_layers, last_layer | {"bias": bias.astype(last_layer["bias"].dtype)}]

    def _targets(self, batch: Data) -> Float[Array, "targets rows"]:
        """Return the standardised target, or an indicator of each class.

        With weights, these are multiplied by the weights, and the weights follow as a last row.
        """
        family = self.family
        classes = family.task.classes
        y = batch[family.task.target]
        if classes is None:
            values = ((y.astype(float) - family.centre) / family.scale)[None]
        else:
            values = jnp.stack([is_among(y, [label]) for label in classes]).astype(float)
        if WEIGHT in batch:
            values = jnp.vstack([values, jnp.ones_like(values[:1])]) * batch[WEIGHT]
        return values
