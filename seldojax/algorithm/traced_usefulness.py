"""This module applies the rules of `usefulness` in a compiled program, for a sweep's trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seldojax.algorithm import usefulness
from seldojax.algorithm.usefulness import Cases, Terms
from seldojax.algorithm.utility import Utility
from seldojax.compiling.alike import Stacked, map_alike
from seldojax.compiling.programs import compiled
from seldojax.data.arrays import AnyArray
from seldojax.data.rows import Data, Rows
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments
from seldojax.safety.checks import Checks
from seldojax.tracing.functions import RowFunction, read_together


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedRules:
    """`TracedRules` holds the functions by which the rules read a trial's rows.

    Attributes:
        utility: what the model maximises.
        truth: gives each row's target, as a number or as the position of a class.
        outcomes: one function that gives the model's answer in the same form or, for a randomised
            classifier, one for each class's probability.
        weights: gives each row's weight.
        members: for each group that is covered, a function that marks its rows.
        constant_measures: the constraints' measures for a constant model, whose theta is its one
            outcome. They are None if no constant is to be beaten.
    """

    utility: Utility
    truth: RowFunction
    outcomes: tuple[RowFunction, ...]
    weights: RowFunction
    members: Stacked[RowFunction]
    constant_measures: Stacked[RowFunction] | None

    @property
    def separable(self) -> bool:
        """Return whether rows may be visited in chunks, which a quantile or a CVaR rules out."""
        measures = self.constant_measures
        return measures is None or all(function.separable for function in measures.forms)

    def cases(self, theta: Theta, batch: Data, mask: Bool[Array, " cases"]) -> Cases:
        """Return a chunk of rows with the model's answers. Only the rows in `mask` count."""
        outcomes = jnp.stack([function(theta, batch) for function in self.outcomes], axis=1)
        answers = self.utility.columns(outcomes if self.utility.randomized else outcomes[:, 0])
        targets = self.utility.columns(self.truth(theta, batch))
        members = [mask[None]]
        if self.members:
            members.append(map_alike(lambda function: function(theta, batch) != 0, self.members))
        return Cases(
            targets=jnp.where(mask, targets, 0),
            answers=jnp.where(mask, answers, 0),
            weights=jnp.where(mask, self.weights(theta, batch), 0),
            members=jnp.concatenate(members),
        )


@compiled
def broken_rules(
    rules: TracedRules, checks: Checks, theta: Theta, rows: Rows, gain: Moments | None
) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Return whether theta fails to beat the best constant, and whether it selects worse cases.

    `gain` is theta's gain on the candidate rows, if the search knows it.
    """

    def total(terms: Callable[[Cases], Terms]) -> Terms:
        return rows.sum_rows(lambda batch, mask: terms(rules.cases(theta, batch, mask)))

    # Targets, answers and weights may differ in dtype, which a user's strict promotion refuses.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        means = usefulness.group_means(total)
        is_harmful = jnp.any(usefulness.selects_worse(rules.utility, total, means))
        measures = rules.constant_measures
        if measures is None:
            return jnp.asarray(False), is_harmful

        def keeps_limits(outcome: AnyArray) -> Array:
            return jnp.asarray(usefulness.keeps_limits(checks, _means(measures, outcome, rows)))

        constants = rules.utility.constants(means.targets[:, 0])
        kept = jax.vmap(keeps_limits)(rules.utility.outcomes(constants).astype(jnp.float32))
        on_these_rows = usefulness.paired_gain(rules.utility, total, constants[:, kept.argmax()])
        return kept.any() & ~usefulness.is_more_than_noise(on_these_rows, gain), is_harmful


def _means(
    functions: Sequence[RowFunction], theta: Theta, rows: Rows
) -> Float[Array, " functions"]:
    """Return each function's mean over the rows that it selects, which is NaN if there are none."""

    def terms(batch: Data, mask: Array) -> tuple[Array, Array]:
        values, selected = read_together(functions, theta, batch)
        counted = mask if selected is None else mask & selected
        return jnp.where(counted, values, 0), counted.astype(jnp.int32)

    total, count = rows.sum_rows(terms)
    return total / count
