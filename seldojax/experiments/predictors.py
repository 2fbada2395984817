"""This module scores a solution that is a predictor and has no theta.

Trees, and baselines from other libraries, are such solutions. The problem's own functions read a
theta, so they cannot score one. But the built-in measures need only the predictions. So the text of
the constraints and metrics is read again, with the predictions in the place of theta.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seldojax.algorithm.inputs import listed, read_constraints
from seldojax.constraints.context import ContextOptions
from seldojax.constraints.definitions import Definition
from seldojax.constraints.measure import Measure
from seldojax.data.arrays import AnyArray, as_array
from seldojax.data.rows import Data, count_rows
from seldojax.errors import InputError
from seldojax.experiments.grid import fill_placeholders
from seldojax.experiments.plan import Plan
from seldojax.experiments.population import numpy_rows
from seldojax.experiments.scoring import plain_mean
from seldojax.experiments.untraced import running
from seldojax.problems.problem import Predictor


def require_scorable_predictors(plan: Plan, name: str) -> None:
    """Raise an error unless predictions alone give the problem's loss and its constraints."""
    problem = plan.problem
    in_text = all(isinstance(g_hat, str | Definition) for g_hat in listed(problem.g_hats))
    has_own_measures = bool(problem.language.get("measures"))
    has_statistics = any(
        function.statistic for function in plan.scoring.functions if function is not None
    )
    if problem.proxy is not None:
        raise InputError(f"With a proxy, baseline {name!r} must give a theta, and not a predictor")
    if not in_text or problem.loss is None or has_own_measures or has_statistics:
        raise InputError(
            f"Baseline {name!r} gives a predictor, which has no theta. So the problem needs a"
            " `loss`, and constraints that are text in the built-in measures' means."
        )


class _MeasuredRows(NamedTuple):
    """`_MeasuredRows` holds each measure's `values`, which are 0 where a row is not `selected`."""

    values: Float[Array, "measures rows"]
    selected: Bool[Array, "measures rows"]


class PredictorScorer:
    """A `PredictorScorer` gives a predictor the means that a theta would get on the truth.

    It does no work until it is first used. Call `require_scorable_predictors` before that.
    """

    def __init__(self, plan: Plan) -> None:
        """Sort the plan's metrics into texts and functions."""
        self._plan = plan
        metrics = plan.scoring.metrics
        self._text_metrics = [metric for metric in metrics.values() if metric.formula is not None]
        self._function_metrics = {
            name: metric for name, metric in metrics.items() if metric.formula is None
        }
        # These are the positions, among all the means, of the measures in the texts.
        self._slots = list(range(len(plan.truth.terms)))
        for metric in self._text_metrics:
            self._slots += metric.slots

    def means(self, what: str, predictor: Predictor) -> Float[np.ndarray, " means"]:
        """Return the predictor's means on the truth. `what` names it in errors."""
        totals = np.zeros(len(self._plan.scoring.functions))
        counts = np.zeros_like(totals)
        for data in self._plan.population.truth_in_numpy():
            with running(what):
                predictions = predictor(numpy_rows(data))
            measured = self._measure(as_array(f"The predictions of {what}", predictions), data)
            totals[self._slots] += np.asarray(measured.values).sum(axis=1, dtype=np.float64)
            counts[self._slots] += np.asarray(measured.selected).sum(axis=1)
            for name, metric in self._function_metrics.items():
                (slot,) = metric.slots
                totals[slot] += plain_mean(name, metric, predictor, data)
                counts[slot] += 1
        # An empty group gives NaN, which counts as a failure.
        with np.errstate(all="ignore"):
            return totals / counts

    @cached_property
    def _measure(self) -> Callable[[AnyArray, Data], _MeasuredRows]:
        """Return a compiled function of (predictions, data) that evaluates the texts' measures."""
        plan = self._plan
        values = plan.points[0].values
        texts = [fill_placeholders(g_hat, values) for g_hat in listed(plan.problem.g_hats)]
        texts += [str(metric.given) for metric in self._text_metrics]
        language: ContextOptions = {
            **plan.problem.language,
            "predict": lambda predictions, data: predictions,
            "smooth": None,
            "complete": plan.population.complete,
        }
        constraints = read_constraints(texts, plan.population.names, **language)
        measures = [measure for constraint in constraints for measure in constraint.measures]
        return jax.default_matmul_precision("highest")(jax.jit(partial(_measure_rows, measures)))


def _measure_rows(measures: Sequence[Measure], predictions: Array, data: Data) -> _MeasuredRows:
    """Evaluate every measure on some rows, given the predictions for them."""
    all_rows = jnp.ones(count_rows(data), bool)
    selected = jnp.stack(
        [
            all_rows if measure.where is None else measure.where(predictions, data) != 0
            for measure in measures
        ]
    )
    values = jnp.stack([measure.fn(predictions, data) for measure in measures])
    return _MeasuredRows(jnp.where(selected, values, 0), selected)
