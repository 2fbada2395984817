"""This module fits a model of what each action earns, from steps that each show one action.

A model has three parts, each fitted to what those before it leave unexplained: a mean for each
action, a ridge regression for each, and boosted trees for each. Differences between actions are
often far smaller than the noise, and a greedy policy follows any noise that the model keeps. So
each part is shrunk towards 0, by as much as the evidence for it is weak.

The model is fitted once without each fold. Each step then has an out-of-fold prediction for every
action, which is no better than a new step would get. The final model is the mean of those fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.policies.candidate_episodes import FOLDS
from seldojax.policies.ridge import Centred, relevance, ridge
from seldojax.tables.learners.boosting import Booster
from seldojax.tables.learners.forest import Tree, TreeEnsemble
from seldojax.tables.learners.trees import Trees

# The numbers below are judgements, tried on the tuning seeds of benchmarks/policy_regret.py.
# These penalties are tried, for standardised features.
_PENALTIES = 4.0 ** np.arange(-1, 7)
# The actions' true means are taken to vary by at least this share of their estimates' variance.
_LEAST_SPREAD = 0.25
# A part is dropped if the square of its out-of-fold z-score is below this.
_LEAST_EVIDENCE = 2.0
# The best penalty or round may shrink too much, so a part may be scaled up this far.
_MOST_WEIGHT = 2.0
# A leaf has at least this many steps. An action gets trees only if each fold has as many.
_LEAST_IN_LEAF = 25
# A tree has a leaf for this many of an action's steps, within these limits.
_STEPS_PER_LEAF = 300
_LEAF_COUNTS = (4, 16)
# The learning rate is the second number divided by the most rounds, within these limits.
_LEARNING_RATES = (0.15, 0.4)
_TOTAL_RATE = 10

Inputs = Float[np.ndarray, "steps inputs"]
ByStep = Float[np.ndarray, " steps"]
ByStepAndAction = Float[np.ndarray, "steps actions"]
Positions = Int[np.ndarray, " own"]


@dataclass(frozen=True, eq=False)
class ActionValues:
    """`ActionValues` gives each action a value, which is linear in the inputs plus a sum of trees.

    Attributes:
        weights, bias: the linear part.
        trees: each action's trees.
    """

    weights: Float[np.ndarray, "inputs actions"]
    bias: Float[np.ndarray, " actions"]
    trees: list[list[Tree]]

    @classmethod
    def linear(cls, weights: np.ndarray, bias: np.ndarray) -> Self:
        """Return values that have no trees."""
        return cls(weights, bias, [[] for _ in bias])

    @classmethod
    def constant(cls, inputs: int, bias: np.ndarray) -> Self:
        """Return values that are the same at every step."""
        return cls.linear(np.zeros((inputs, len(bias))), bias)

    @classmethod
    def weighted_sum(cls, parts: Sequence[Self], factors: Float[np.ndarray, " parts"]) -> Self:
        """Return the sum of some values, each times its factor."""
        trees: list[list[Tree]] = [[] for _ in parts[0].trees]
        for part, factor in zip(parts, factors, strict=True):
            for of_action, added in zip(trees, part.trees, strict=True):
                of_action.extend(_scaled(tree, float(factor)) for tree in added if factor)
        weights = np.tensordot(factors, np.stack([part.weights for part in parts]), 1)
        return cls(weights, factors @ np.stack([part.bias for part in parts]), trees)

    @cached_property
    def ensemble(self) -> TreeEnsemble | None:
        """Return the trees in the form that scores rows, or None if there are none."""
        if not any(self.trees):
            return None
        return TreeEnsemble([of_action or [0.0] for of_action in self.trees])

    def __call__(self, x: Inputs) -> ByStepAndAction:
        """Return the value of each action at each step."""
        values = x @ self.weights + self.bias
        return values if self.ensemble is None else values + self.ensemble.scores(x)


def _scaled(tree: Tree, factor: float) -> Tree:
    """Return a tree whose leaves' values are multiplied by a factor."""
    if not isinstance(tree, list):
        return factor * tree
    feature, threshold, left, right = tree
    return [feature, threshold, _scaled(left, factor), _scaled(right, factor)]


class CrossFitted(NamedTuple):
    """A `CrossFitted` model has final values, and out-of-fold ones for the steps that it saw."""

    final: ActionValues
    out_of_fold: ByStepAndAction


@dataclass(frozen=True, eq=False)
class Regression:
    """A `Regression` holds some steps, and fits a model of any target for each of their actions.

    Attributes:
        x: each step's inputs.
        action: the position of its action.
        actions: the number of actions.
        people: its unit or episode. A fold has all of a person's steps or none.
        folds: its fold.
        penalty: the ridge's penalty, or None to choose one.
        most_rounds: the most trees for each action in each fit, which may be 0.
    """

    x: Inputs
    action: Int[np.ndarray, " steps"]
    actions: int
    people: Int[np.ndarray, " steps"]
    folds: Int[np.ndarray, " steps"]
    penalty: float | None
    most_rounds: int

    def fit(self, y: ByStep, *, with_trees: bool = True) -> CrossFitted:
        """Return a model of the mean of `y`, given the inputs and the action."""
        fits = [self._means(y, fold) for fold in range(FOLDS)]
        factors = [1.0]
        out_of_fold = np.stack([fit.bias for fit in fits]).take(self.folds, axis=0)
        has_trees = with_trees and self.most_rounds > 0
        for fit_part in (self._ridges, self._forests) if has_trees else (self._ridges,):
            residual = y - self.of_taken(out_of_fold)
            part = fit_part(residual)
            values = self._out_of_fold(part)
            fits += part
            factors.append(_shrunk_slope(self._contrasts(values), residual))
            out_of_fold += factors[-1] * values
        final = ActionValues.weighted_sum(fits, np.repeat(factors, FOLDS) / FOLDS)
        return CrossFitted(final, out_of_fold)

    def of_taken(self, values: ByStepAndAction) -> ByStep:
        """Return each step's value for its own action."""
        return values[np.arange(len(values)), self.action]

    def _contrasts(self, values: ByStepAndAction) -> ByStep:
        """Return how much each step's value for its own action exceeds its mean over the actions.

        A part is judged by these, since what all the actions share makes no difference to a policy.
        With one action, the values are judged as they are.
        """
        return self.of_taken(values) - values @ self._shares_in_contrast

    def _out_of_fold(self, fits: Sequence[ActionValues]) -> ByStepAndAction:
        """Return each step's values from the fit that left out its fold."""
        values = np.empty((len(self.x), self.actions))
        for fit, steps in zip(fits, self._steps_by_fold, strict=True):
            values[steps] = fit(self.x.take(steps, axis=0))
        return values

    def _means(self, y: ByStep, fold: int) -> ActionValues:
        """Return the actions' means without a fold, shrunk together by empirical Bayes."""
        steps = np.flatnonzero(self.folds != fold)
        action = self.action[steps]
        y = y[steps]
        counts = np.bincount(action, minlength=self.actions)
        overall = y.sum() / max(len(y), 1)
        differences = np.bincount(action, y - overall, self.actions) / np.maximum(counts, 1)
        noise = np.sum((y - overall - differences[action]) ** 2) / max(len(y), 1)
        if noise > 0:
            from_noise = noise * np.count_nonzero(counts)
            spread = max(counts @ differences**2 - from_noise, _LEAST_SPREAD * from_noise) / len(y)
            differences *= counts * spread / (counts * spread + noise)
        return ActionValues.constant(self.x.shape[1], overall + differences)

    def _ridges(self, y: ByStep) -> list[ActionValues]:
        """Return a ridge regression for each action, without each fold and with one penalty.

        Each has a mean of 0 over its own steps, so that it does not undo the means' shrinkage.
        """
        penalties = _PENALTIES if self.penalty is None else np.array([self.penalty])
        weights = np.zeros((FOLDS, self.actions, self.x.shape[1], len(penalties)))
        biases = np.zeros((FOLDS, self.actions, len(penalties)))
        errors = np.zeros(len(penalties))
        for fold in range(FOLDS):
            trained = {
                action: Centred.of(self.x.take(steps, axis=0), y[steps])
                for action, steps in enumerate(self._steps_by_action_in(self.folds != fold))
                if len(steps) > 1
            }
            scales = np.ones(self.x.shape[1])
            if self.penalty is None:
                scales = relevance(self.x.shape[1], trained.values())
            for action, part in trained.items():
                weights[fold, action], biases[fold, action] = ridge(part, scales, penalties)
            errors += self._errors_of_contrasts(y, fold, weights[fold], biases[fold])
        best = errors.argmin()
        return list(map(ActionValues.linear, weights[..., best].mT, biases[..., best]))

    def _errors_of_contrasts(
        self,
        y: ByStep,
        fold: int,
        weights: Float[np.ndarray, "actions inputs fits"],
        biases: Float[np.ndarray, "actions fits"],
    ) -> Float[np.ndarray, " fits"]:
        """Return the squared error in one fold of each of some linear fits' `_contrasts`.

        The contrasts are linear too, so a step needs only the value of its own action.
        """
        weights = weights - np.tensordot(self._shares_in_contrast, weights, 1)
        biases = biases - self._shares_in_contrast @ biases
        errors = np.zeros(biases.shape[1])
        for action, steps in enumerate(self._steps_by_action_in(self.folds == fold)):
            misses = weights[action].T @ self.x.take(steps, axis=0).T
            misses += biases[action, :, None]
            misses -= y[steps]
            errors += np.vecdot(misses, misses)
        return errors

    def _steps_by_action_in(self, is_wanted: Bool[np.ndarray, " steps"]) -> list[Positions]:
        """Return the positions of each action's steps among the wanted ones."""
        return [steps[is_wanted[steps]] for steps in self._steps_by_action]

    def _forests(self, y: ByStep) -> list[ActionValues]:
        """Return boosted trees for each action that has enough steps, without each fold."""
        zero = ActionValues.constant(self.x.shape[1], np.zeros(self.actions))
        counts = np.maximum(np.bincount(self.action, minlength=self.actions), 1)
        centred = y - (np.bincount(self.action, y, self.actions) / counts)[self.action]
        scale = float(centred.std())
        if not (scale > 0 and self._inputs_vary and self._least_in_leaf):
            return [zero] * FOLDS
        leaves = np.clip(len(y) // self.actions // _STEPS_PER_LEAF, *_LEAF_COUNTS)
        rate = np.clip(_TOTAL_RATE / self.most_rounds, *_LEARNING_RATES)
        settings = Trees(self.most_rounds, float(rate), int(leaves))
        fits = self._booster.fit_parts(centred / scale, self.action, self._least_in_leaf, settings)

        def as_values(fit: dict[int, list[Tree]]) -> ActionValues:
            by_action = [fit.get(action, []) for action in range(self.actions)]
            return replace(zero, trees=[[_scaled(tree, scale) for tree in of] for of in by_action])

        return list(map(as_values, fits))

    @cached_property
    def _inputs_vary(self) -> bool:
        """Return whether there is anything for a tree to split on."""
        return bool((self.x != self.x[0]).any())

    @cached_property
    def _booster(self) -> Booster:
        """Return the inputs as LightGBM holds them."""
        return Booster(self.x, self.folds, keeps_folds=True)

    @cached_property
    def _shares_in_contrast(self) -> Float[np.ndarray, " actions"]:
        """Return each action's share of the steps, or 0 if it is the only action."""
        if self.actions == 1:
            return np.zeros(1)
        return np.bincount(self.action, minlength=self.actions) / len(self.action)

    @cached_property
    def _steps_by_fold(self) -> list[Positions]:
        """Return the positions of each fold's steps."""
        return [np.flatnonzero(self.folds == fold) for fold in range(FOLDS)]

    @cached_property
    def _steps_by_action(self) -> list[Positions]:
        """Return the positions of each action's steps."""
        return [np.flatnonzero(self.action == action) for action in range(self.actions)]

    @cached_property
    def _least_in_leaf(self) -> dict[int, int]:
        """Return the fewest steps in a leaf, for each action that has enough steps for trees.

        A leaf needs more steps than the ten people with the most have together, so that a policy's
        file describes no group of fewer than eleven.
        """
        least = {}
        for action, steps in enumerate(self._steps_by_action):
            _, by_person = np.unique(self.people[steps], return_counts=True)
            of_a_few = np.sort(by_person)[1 - LEAST_ROWS_TO_NAME :].sum()
            in_leaf = max(int(of_a_few) + 1, _LEAST_IN_LEAF)
            if np.bincount(self.folds[steps], minlength=FOLDS).min() >= in_leaf:
                least[action] = in_leaf
        return least


def _shrunk_slope(predicted: ByStep, y: ByStep) -> float:
    """Return the slope of `y` on its out-of-fold prediction, shrunk as James and Stein do."""
    covariance = float(predicted @ y)
    if covariance <= 0:
        return 0.0
    slope = covariance / float(predicted @ predicted)
    noise = float(np.sum((predicted * (y - slope * predicted)) ** 2))
    return min(slope * max(1 - _LEAST_EVIDENCE * noise / covariance**2, 0), _MOST_WEIGHT)
