"""This module traces what the rules on useful solutions need to know of a problem on a table."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seldojax.algorithm.objective import Setup
from seldojax.algorithm.traced_usefulness import TracedRules
from seldojax.algorithm.usefulness import Group, covered_groups
from seldojax.compiling.alike import Stacked
from seldojax.constraints.conditions import is_among
from seldojax.constraints.constraint import Constraint
from seldojax.data.column import encoded
from seldojax.data.rows import Data, RowFn, count_rows
from seldojax.data.task import Task
from seldojax.data.theta import Theta
from seldojax.problems.problem import TableRules
from seldojax.safety.terms import make_spec
from seldojax.tables.learners.parametric import WEIGHT
from seldojax.tracing.analysis import analyse
from seldojax.tracing.functions import RowFunction


def trace_rules(
    rules: TableRules, setup: Setup, constraints_of: Callable[[RowFn], list[Constraint]]
) -> TracedRules:
    """Trace the rules' functions.

    Args:
        rules: what the problem says of its models.
        setup: the problem's constraints, with examples of its theta and its data.
        constraints_of: reads the same constraints, as they apply to another `predict`.
    """
    task = rules.task

    def trace(function: RowFn) -> RowFunction:
        return analyse(function, setup.theta, setup.data, (), rowwise=True)

    def truth(theta: Theta, data: Data) -> Array:
        return _as_outcomes(task, data[task.target])

    def outcome(theta: Theta, data: Data) -> Array:
        return _as_outcomes(task, rules.predict(theta, data))

    outcomes: list[RowFn] = [outcome]
    if task.randomized:
        outcomes = [partial(_probability, rules, index) for index in range(len(task.classes or ()))]
    groups = covered_groups(setup.constraints, task.target)
    # A constraint that is a function of theta says nothing of a model that has no theta.
    has_only_text = all(constraint.source is not None for constraint in setup.constraints)
    constant_measures = None
    if has_only_text and not rules.allow_constant:
        constraints = constraints_of(partial(_constant_predictions, task))
        constant_measures = _trace_measures(task, constraints, setup)
    return TracedRules(
        utility=rules.utility,
        truth=trace(truth),
        outcomes=tuple(map(trace, outcomes)),
        weights=trace(_weights),
        members=Stacked.of(trace(partial(_is_member, group)) for group in groups),
        constant_measures=constant_measures,
    )


def _trace_measures(
    task: Task, constraints: list[Constraint], setup: Setup
) -> Stacked[RowFunction]:
    """Trace the constraints' measures as functions of a constant model's one outcome."""
    outcome = np.zeros(len(task.classes or ()) if task.randomized else (), np.float32)
    spec = make_spec(
        None, constraints, setup.deltas, setup.method, theta=outcome, data=setup.data, rowwise=True
    )
    return spec.values


def _as_outcomes(task: Task, values: Array) -> Array:
    """Return numbers as they are, and the codes of labels as positions among the classes."""
    if task.classes is None:
        return values
    return jnp.stack([is_among(values, [label]) for label in task.classes]).argmax(axis=0)


def _probability(rules: TableRules, position: int, theta: Theta, data: Data) -> Array:
    """Return a randomised classifier's probability of the class at this position."""
    probabilities = rules.predict(theta, data)
    if probabilities.ndim == 2:
        return probabilities[:, position]
    assert rules.task.classes is not None
    is_positive = rules.task.classes[position] == rules.task.positive
    return probabilities if is_positive else 1 - probabilities


def _weights(theta: Theta, data: Data) -> Array:
    """Return each row's weight in the objective."""
    return data[WEIGHT] if WEIGHT in data else jnp.ones(count_rows(data))


def _is_member(group: Group, theta: Theta, data: Data) -> Array:
    """Mark the rows of a group."""
    return jnp.stack([condition.holds(data[condition.key]) for condition in group]).all(axis=0)


def _constant_predictions(task: Task, outcome: Array, data: Data) -> Array:
    """Give every row one outcome, in the form that the constraints read."""
    if task.classes is not None and not task.randomized:
        codes = np.array([encoded(label) for label in task.classes], np.int32)
        outcome = jnp.asarray(codes)[outcome.astype(jnp.int32)]
    return jnp.broadcast_to(outcome, (count_rows(data), *outcome.shape))
