"""This module describes a table's classifier to the search in `algorithm.decisions`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seldojax.algorithm.decisions.classifier import Classifier, cost_biases
from seldojax.algorithm.decisions.search import DecisionSearch
from seldojax.constraints.conditions import is_among
from seldojax.data.rows import Data, take_rows
from seldojax.data.task import Task
from seldojax.data.theta import Layout, Theta, flatten
from seldojax.safety.spec import flat_l2
from seldojax.search.lagrangian import Lagrangian
from seldojax.search.protocol import Search
from seldojax.tables.learners.parametric import FEATURES, WEIGHT, SearchSpace
from seldojax.tracing.graph import trace_precisely
from seldojax.tracing.replay import Replay


def usual_search(family: SearchSpace, data: Data) -> Search:
    """Return the search that a family gets by default, on rows that have the columns of `data`."""
    if not family.task.decides:
        return family.search
    assert family.costs is not None
    has_costs = not np.array_equal(family.costs, 1 - np.eye(len(family.costs)))
    return DecisionSearch(as_classifier(family, data), Lagrangian(), has_costs)


def as_classifier(family: SearchSpace, data: Data) -> Classifier:
    """Describe a family of deciding classifiers. Only the shapes and dtypes of `data` are read."""
    row = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), data)
    for_score, for_groups = family.model.last_marks(
        family.task, family.width, family.for_score, family.for_groups
    )
    return Classifier(
        read_inputs=Replay.of(trace_precisely(partial(_read_inputs, family), family.init, row)),
        read_target=Replay.of(trace_precisely(partial(_read_target, family.task), (), row)),
        costs=np.asarray(family.costs, np.float32),
        l2=np.asarray(flat_l2(family.l2, family.init), np.float32),
        signs=None if family.signs is None else flatten(family.signs),
        for_score=for_score,
        for_groups=for_groups,
        layout=Layout.of(family.init),
    )


def _read_inputs(family: SearchSpace, theta: Theta, row: Data) -> Array:
    """Return the last layer's inputs for one row."""
    return family.model.last_inputs(family.task, theta, row[FEATURES][None])[0]


def _read_target(task: Task, no_theta: Theta, row: Data) -> Array:
    """Return one row's labels, followed by its weight."""
    data = take_rows(row, None)
    labels = [is_among(data[task.target], [label]) for label in task.classes or ()]
    weight = data.get(WEIGHT, np.ones(1))
    return jnp.concatenate([part.astype(data[FEATURES].dtype) for part in (*labels, weight)])


def with_cost_biases(family: SearchSpace, theta: Theta, factor: int) -> Theta:
    """Add the biases that turn a score into the cheapest decisions, or with -1 take them away."""
    assert family.costs is not None
    *others, layer = theta
    biases = factor * cost_biases(family.costs)
    # With more than two classes, the first class has an output too, which stays as it is.
    biases = np.pad(biases, (family.task.outputs - len(biases), 0)).astype(np.float32)
    return [*others, layer | {"bias": layer["bias"] + biases}]
