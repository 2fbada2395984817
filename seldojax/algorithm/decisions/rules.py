"""This module holds the rules among which the search chooses, and scores them on the rows.

A rule is a short vector: a bias for each contrast, and a multiple of each of `directions`. It adds
those to the learnt score, and decides on the class with the largest logit.

A classifier's measures depend on the model only through each row's decision. So what each decision
adds to every sum is tabulated once, and any number of rules are then scored by a matrix product.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seldojax.algorithm.decisions.classifier import (
    Classifier,
    Contrasts,
)
from seldojax.algorithm.predicted_bounds import make_score
from seldojax.algorithm.scoring import RowScorer
from seldojax.algorithm.usefulness import LEAST_SHARE_OF_NOISE
from seldojax.data.arrays import AnyArray
from seldojax.data.tabulated import Tabulated
from seldojax.numerics.moments import Moments, safe_sqrt
from seldojax.numerics.products import combination
from seldojax.search.protocol import Score

Rule = Float[Array, " coordinates"]


class Sums(NamedTuple):
    """`Sums` holds what is summed over the rows for one rule. Each field may have further axes.

    Attributes:
        counts, values, squares: for each measure, 1 and the value and its square on its rows.
        expected_cost: the cost that guides the search.
        cost, squared_cost: the cost by the row's label, and its square.
        gain, squared_gain: what that saves over the best constant, and its square.
    """

    counts: Array
    values: Array
    squares: Array
    expected_cost: Array
    cost: Array
    squared_cost: Array
    gain: Array
    squared_gain: Array

    def joined(self) -> Float[Array, "sums classes rows"]:
        """Join fields of the shapes (measures, classes, rows) and (classes, rows) into one."""
        counts, values, squares, *others = self
        return jnp.concatenate([counts, values, squares, *(other[None] for other in others)])

    @classmethod
    def split(cls, joined: Float[Array, "sums ..."]) -> "Sums":
        """Split the first axis of an array into the fields."""
        singles = len(cls._fields) - 3
        return cls(*jnp.split(joined[:-singles], 3), *joined[-singles:])


class Chunk(NamedTuple):
    """A `Chunk` holds all that the rules need of some rows. A masked row is all zeros.

    Attributes:
        score: the learnt contrasts, with each row left out if the model is linear.
        moves: what each coordinate of a rule adds to them, before `Rules.scales` is applied. That
            is 1 for a bias, and a direction's value with the row left out.
        changes: what each decision adds to the joined `Sums`, beyond the first class's.
        stiffness: how fast the expected gain from a decision grows with the contrast.
        inputs: the last layer's inputs if some weight has a sign to keep, and otherwise None.
    """

    score: Contrasts
    moves: Float[Array, "coordinates contrasts rows"]
    changes: Float[Array, "sums contrasts rows"]
    stiffness: Float[Array, " rows"]
    inputs: Float[Array, "inputs rows"] | None


class BestConstant(NamedTuple):
    """`BestConstant` describes the cheapest constant decision that keeps the limits.

    Attributes:
        decision: its class. If no constant keeps the limits, it is the cheapest of all.
        exists: whether any constant keeps them.
        pivotal: the class whose decisions change the measures most, such as the positive class.
    """

    decision: Int[Array, ""]
    exists: Bool[Array, ""]
    pivotal: Int[Array, ""]


class Coordinates(NamedTuple):
    """`Coordinates` says which model each rule stands for.

    Attributes:
        learnt: the point that gives the score.
        scales: multiplies each coordinate's `moves`, to a root mean square of 1 or else to 0.
        weights: what each coordinate adds to the weights of the contrasts, before its scale.
    """

    learnt: Float[Array, " dims"]
    scales: Float[Array, " coordinates"]
    weights: Float[Array, "inputs contrasts coordinates"]

    def theta(self, classifier: Classifier, rule: Rule) -> Float[Array, " dims"]:
        """Return the model that decides by a rule."""
        return classifier.within_signs(self.theta_of_any_signs(classifier, rule * self.scales))

    def theta_of_any_signs(self, classifier: Classifier, scaled: Rule) -> Float[Array, " dims"]:
        """Return the model for a rule times `scales`, before any weight is held at 0."""
        layer = classifier.last_layer(self.learnt) + classifier.layer_of(self.weights @ scaled)
        return classifier.with_last_layer(self.learnt, layer)


@dataclass(frozen=True)
class Rules:
    """`Rules` scores the rules around one learnt score.

    Attributes:
        scorer: the problem, and the numbers of its rows.
        classifier: the model.
        coordinates: the models that the rules stand for.
        chunks: the rows.
        constant_sums: the joined `Sums` of each constant decision.
        constant: the best of those.
        centre, spread: the mean of each learnt contrast, and their standard deviation.
    """

    scorer: RowScorer
    classifier: Classifier
    coordinates: Coordinates
    chunks: Tabulated[Chunk]
    constant_sums: Float[Array, "classes sums"]
    constant: BestConstant
    centre: Float[Array, " contrasts"]
    spread: Float[Array, ""]

    @property
    def count(self) -> Float[Array, ""]:
        """Return the number of candidate rows."""
        return jnp.asarray(self.scorer.rows.count, self.scales.dtype)

    @property
    def scales(self) -> Float[Array, " coordinates"]:
        """Return the scale of each coordinate."""
        return self.coordinates.scales

    def of_biases(self, biases: Float[AnyArray, " contrasts"]) -> Rule:
        """Return the rule that only adds these biases."""
        return jnp.pad(biases.astype(self.scales.dtype), (0, len(self.scales) - len(biases)))

    def contrasts(self, rule: Rule, chunk: Chunk) -> Contrasts:
        """Return a rule's contrasts for some rows. They are 0 for a masked row."""
        contrasts = chunk.score + combination(rule * self.scales, chunk.moves)
        if chunk.inputs is None:
            return contrasts
        return contrasts + self._held_back(rule * self.scales).T @ chunk.inputs

    def slopes(self, rule: Rule, chunk: Chunk) -> Float[Array, "coordinates contrasts rows"]:
        """Return the slope of `contrasts` in each coordinate of the rule times `scales`."""
        if chunk.inputs is None:
            return chunk.moves
        held_back = jax.jacfwd(self._held_back)(rule * self.scales)
        return chunk.moves + jnp.einsum("ikc,ir->ckr", held_back, chunk.inputs)

    def _held_back(self, scaled: Rule) -> Float[Array, "inputs contrasts"]:
        """Return what the contrasts' weights gain when those with the wrong sign are held at 0."""
        point = self.coordinates.theta_of_any_signs(self.classifier, scaled)
        change = self.classifier.last_layer(self.classifier.within_signs(point) - point)
        return self.classifier.contrasts_of(change)

    def centre_and_spread(self, rule: Rule) -> tuple[Float[Array, " contrasts"], Float[Array, ""]]:
        """Return the mean of each of a rule's contrasts, and their standard deviation."""

        def powers(chunk: Chunk) -> tuple[Array, Array]:
            contrasts = self.contrasts(rule, chunk)
            return contrasts, contrasts**2

        total, squares = self.chunks.sum_rows(powers)
        centre = total / self.count
        return centre, safe_sqrt(jnp.mean(squares / self.count - centre**2))

    def scores(self, rules: Float[Array, "rules coordinates"]) -> Score:
        """Score several rules in one pass over the rows."""

        def changes(chunk: Chunk) -> Float[Array, "sums rules"]:
            def decisions(rule: Rule) -> Contrasts:
                return decided(self.contrasts(rule, chunk))

            return jnp.einsum("skr,krn->sn", chunk.changes, jax.vmap(decisions, out_axes=2)(rules))

        return jax.vmap(self.score_from, in_axes=1)(self.chunks.sum(changes))

    def score_from(self, changes: Float[Array, " sums"]) -> Score:
        """Return the score of the rule whose decisions add this to the first class's `Sums`."""
        sums = Sums.split(self.constant_sums[0] + changes)
        count = self.count
        loss = moments_of_sums(sums.cost, sums.squared_cost, count)
        terms = moments_of_sums(sums.values, sums.squares, sums.counts.round())
        utility = Moments(-loss.mean, loss.sd, count)
        moments = jax.tree.map(jnp.append, utility, terms)
        growth = jnp.asarray(self.scorer.safety_count, count.dtype) / count
        score = make_score(self.scorer.spec, moments, jnp.zeros_like(moments.mean), growth, 0.0)
        gain = moments_of_sums(sums.gain, sums.squared_gain, count)
        constant = Sums.split(self.constant_sums[self.constant.decision])
        constant_cost = moments_of_sums(constant.cost, constant.squared_cost, count)
        least_sd = LEAST_SHARE_OF_NOISE * constant_cost.sd
        return score._replace(
            cost=jnp.where(jnp.isnan(score.cost), jnp.nan, sums.expected_cost / count),
            gain=Moments(gain.mean, jnp.maximum(gain.sd, least_sd), count),
        )

    @property
    def failure_cost(self) -> Float[Array, ""]:
        """Return the expected cost of the best constant, or infinity if none keeps the limits."""
        sums = Sums.split(self.constant_sums[self.constant.decision])
        return jnp.where(self.constant.exists, sums.expected_cost / self.count, jnp.inf)


def decided(contrasts: Contrasts) -> Contrasts:
    """Return 1 for each class that a row is given, and otherwise 0. The first class is left out."""
    is_decided = contrasts > 0
    if len(contrasts) > 1:
        is_decided &= jax.nn.one_hot(contrasts.argmax(0), len(contrasts), axis=0, dtype=bool)
    return is_decided.astype(contrasts.dtype)


def moments_of_sums(total: Array, squares: Array, count: Array) -> Moments:
    """Return the moments of values from their sums. The mean of no values is NaN."""
    mean = jnp.where(count > 0, total / count, jnp.nan)
    return Moments(mean, safe_sqrt((squares - total * mean) / jnp.maximum(count - 1, 1)), count)
