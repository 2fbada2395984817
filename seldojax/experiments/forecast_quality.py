"""This module predicts how good a model is, and whether a fit would accept it as a solution.

It applies the rules of `algorithm.usefulness` to the candidate rows, and allows for the noise of
the rows that a fit would see besides.
"""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from seldojax.algorithm.results.withholding import is_small
from seldojax.algorithm.traced import moments_of_rows
from seldojax.algorithm.usefulness import is_more_than_noise, keeps_limits
from seldojax.data.arrays import to_host
from seldojax.data.split import Split
from seldojax.numerics.moments import Moments
from seldojax.safety.checks import Checks
from seldojax.tables.evaluator import SafetyRows, is_constant
from seldojax.tables.labelled_rows import repeated
from seldojax.tables.task import TableTask

# These normal quantiles stand for the noise in a gain. There are enough for a chance in hundredths.
_NOISE = np.array([NormalDist().inv_cdf((index + 0.5) / 100) for index in range(100)])


class Figures(NamedTuple):
    """`Figures` says how good a model is. A figure that is undefined or withheld is NaN.

    Attributes:
        score: the accuracy, or the mean squared error.
        cost: the mean cost of a classifier's decisions.
        precision, recall: those of the positive label or, if there is none, their means over the
            classes.
    """

    score: float = np.nan
    cost: float = np.nan
    precision: float = np.nan
    recall: float = np.nan


class QualityForecaster:
    """A `QualityForecaster` judges models by their outcomes on a split's searched rows alone."""

    def __init__(self, task: TableTask, split: Split) -> None:
        """Put the searched rows in the place of the safety rows."""
        self._task = task
        self._safety_count = split.safety_count
        self._candidate_count = (split.unit_count or split.rows) - split.safety_count
        has_all_weights = task.weights is None or len(task.weights) == split.rows
        self._safety_rows_judge = task.safety_has_labels and has_all_weights
        # Without labels, `SafetyRows` scores models on the searched rows, and keeps their units.
        unlabelled = replace(task, safety_has_labels=False)
        self._measured = SafetyRows(unlabelled, split._replace(safety=split.searched, units=None))
        self._rows = self._measured.labelled
        self._constants = self._rows.constants()
        self._means_of_constants: dict[int, np.ndarray] = {}

    def figures(self, outcomes: np.ndarray) -> Figures:
        """Return a model's figures."""
        rows = self._rows
        task = self._task
        if task.output.classes is None:
            return Figures(rows.score(outcomes))
        is_shown = np.array([label == task.positive for label in task.labels])
        if task.either_label or not is_shown.any():
            is_shown[:] = True
        # A rate over a few rows could single a person out.
        counts = rows.chances(rows.truth).sum(axis=1), rows.chances(outcomes).sum(axis=1)
        is_withheld = is_small(counts).any(axis=0)
        precision, recall = np.where(is_withheld, np.nan, rows.precision_and_recall(outcomes))
        return Figures(
            score=rows.score(outcomes),
            cost=rows.cost(outcomes),
            precision=float(precision[is_shown].mean()),
            recall=float(recall[is_shown].mean()),
        )

    def best_constant(self, checks: Checks) -> np.ndarray | None:
        """Return the outcome of the best constant that keeps these limits, or None if none does."""
        for index, constant in enumerate(self._constants):
            # The measures are the same under every limit, so each constant is measured only once.
            if index not in self._means_of_constants:
                values = self._measured.values(self._for_every_row(constant))
                moments = moments_of_rows(self._measured.spec, None, values)
                self._means_of_constants[index] = np.asarray(moments.mean)
            if keeps_limits(checks, self._means_of_constants[index]):
                return constant
        return None

    def figures_of_constant(self, constant: np.ndarray | None) -> Figures:
        """Return the figures of a `best_constant`. For None, those of the best constant of all."""
        shown = self._constants[0] if constant is None else constant
        return self.figures(self._for_every_row(shown))

    def chance_of_acceptance(
        self, outcomes: np.ndarray, constant: np.ndarray | None, gain: Moments | None, multiple: int
    ) -> float:
        """Return the chance that a model which passes its test counts as a solution.

        Args:
            outcomes: the model's outcomes on the searched rows.
            constant: the best constant that keeps the limits, if any does.
            gain: the model's out-of-fold gain over that constant, if the search knows it.
            multiple: how many times as many rows the fit has.
        """
        if self._rows.selects_worse(outcomes).any():
            return 0.0
        if self._task.options.allow_constant:
            return 1.0
        chance = self._chance_of_varying(outcomes, multiple)
        if constant is None:
            return chance
        # A model that clearly beats a constant is not constant, so the smaller chance is for both.
        return min(chance, self._chance_of_clear_gain(outcomes, constant, gain, multiple))

    def _chance_of_varying(self, outcomes: np.ndarray, multiple: int) -> float:
        """Return the chance that a model does not give every safety row the same answer.

        Say that k of the n searched rows get a decision other than the commonest. Take the rate of
        such exceptions to be Gamma(k, n), and their number to be Poisson. The chance that m safety
        rows hold none is then (1 + m / n)^-k.
        """
        if self._task.output.classes is None or self._task.output.randomized:
            return float(not is_constant(outcomes))
        _, counts = np.unique(outcomes, return_counts=True)
        exceptions = len(outcomes) - counts.max()
        return 1 - (1 + multiple * self._safety_count / len(outcomes)) ** -exceptions

    def _chance_of_clear_gain(
        self, outcomes: np.ndarray, constant: np.ndarray, gain: Moments | None, multiple: int
    ) -> float:
        """Return the chance that a model beats the constant by more than noise.

        A fit judges the gain on its safety rows if they have labels. It adds its candidate rows if
        their gain is out of fold, or if there are no others. Given the mean gain of the n rows that
        were seen, that of m others is about normal, with the variance sd^2 (1 / n + 1 / m).
        """
        candidates_judge = gain is not None or not self._safety_rows_judge
        seen = to_host(self._rows.gain(outcomes, constant) if gain is None else gain)
        seen = replace(seen, count=np.clip(seen.count, 1, self._candidate_count))
        unseen_count = multiple * self._safety_count if self._safety_rows_judge else 0
        if candidates_judge:
            unseen_count += (multiple - 1) * self._candidate_count
        standard_error = seen.sd * np.sqrt(1 / seen.count + 1 / max(unseen_count, 1))
        unseen = replace(seen, mean=seen.mean + standard_error * _NOISE, count=unseen_count)
        return float(np.mean(is_more_than_noise(unseen, seen if candidates_judge else None)))

    def _for_every_row(self, constant: np.ndarray) -> np.ndarray:
        """Return a constant model's outcomes on the searched rows."""
        return repeated(constant, len(self._rows.truth))
