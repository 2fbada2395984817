"""This module makes a sweep's plan, which is its problem traced and checked in full.

Every fault in the input is raised here, before any trial is run or any file is written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Array, Float

from seldojax.algorithm.decisions.search import DecisionSearch
from seldojax.algorithm.inputs import GivenConstraints, listed, needs_table
from seldojax.algorithm.methods import METHODS, name_of
from seldojax.algorithm.newton import NewtonSearch
from seldojax.algorithm.objective import Setup, TracedObjective, traced_objective
from seldojax.algorithm.traced import TracedEvaluator
from seldojax.algorithm.traced_usefulness import TracedRules
from seldojax.constraints.constraint import Constraint
from seldojax.constraints.context import ContextOptions
from seldojax.constraints.measure import Measure
from seldojax.data.rows import RowFn, count_rows, shaped_rows
from seldojax.data.theta import Theta, flatten, unflatten
from seldojax.errors import InputError
from seldojax.experiments.baselines import (
    Baseline,
    digests_of_fit,
    kept_to_its_rows,
    read_baselines,
    theta_from,
)
from seldojax.experiments.calibrating import as_list_problem
from seldojax.experiments.derived_populations import PartlyLabelled, Shifted
from seldojax.experiments.grid import Point, Values, combinations, fill_placeholders, make_points
from seldojax.experiments.population import Population, make_population
from seldojax.experiments.revisions import revisions_of
from seldojax.experiments.scoring import Scoring, digests_of_function, make_scoring, named_metrics
from seldojax.experiments.settings import SweepSettings
from seldojax.experiments.table_rules import trace_rules
from seldojax.experiments.untraced import with_callbacks
from seldojax.forking import refuse_forked_process
from seldojax.problems.problem import GivenMetric, Problem
from seldojax.safety.spec import RowSpec, Spec
from seldojax.search.lagrangian import completed_search
from seldojax.search.protocol import Search, batch_rows_of, runs_on_host
from seldojax.tables.learners.parametric import SearchSpace
from seldojax.tracing.analysis import analyse
from seldojax.tracing.fingerprint import fingerprint
from seldojax.tracing.functions import RowFunction


@dataclass(frozen=True)
class Plan:
    """A `Plan` holds all that is needed to run and score any trial of a sweep.

    Attributes:
        settings: the checked arguments of `sweep`.
        population: gives the trials their rows, and holds the truth.
        points: the points of the grid, each with a spec for every method.
        baselines: the baselines by name.
        scoring: what is measured of each solution.
        objective: the kind of problem, such as a function of rows or a policy's return.
        evaluator_class: makes each run's evaluator from a spec and the trial's rows.
        search: the search that the methods use.
        truth: the objective and the constraints' measures, as they are scored on the truth.
        theta: zeros with the structure of a solution.
        predictions: the problem's function of that name once traced, or None.
        rules: the problem's rules once traced, or None.
        measures: the constraints' measures, with the supports and bounds that were declared.
    """

    settings: SweepSettings
    population: Population
    points: tuple[Point, ...]
    baselines: Mapping[str, Baseline]
    scoring: Scoring
    objective: TracedObjective
    evaluator_class: type[TracedEvaluator]
    search: Search
    truth: RowSpec
    theta: Theta
    predictions: RowFunction | None
    rules: TracedRules | None
    measures: Sequence[Measure]

    @property
    def problem(self) -> Problem:
        """Return the problem."""
        return self.settings.problem

    @property
    def sizes(self) -> tuple[int, ...]:
        """Return the numbers of rows at which each trial is run, in ascending order."""
        return self.settings.sizes

    @property
    def spec(self) -> Spec:
        """Return the first method's spec at the first point, for what all the specs share."""
        return self.points[0].spec

    @property
    def names(self) -> list[str]:
        """Return the names of the methods and baselines in the order of a block's first axis.

        They are sorted, so that stored blocks do not depend on the order that the user gave.
        """
        return sorted([*self.settings.methods, *self.baselines])

    @property
    def methods_are_traced(self) -> bool:
        """Return whether the methods run in compiled programs, and not one by one on the host."""
        return self.problem.learn is None and not runs_on_host(self.search)

    @cached_property
    def flat_theta(self) -> Float[np.ndarray, " dims"]:
        """Return zeros with the length and the dtype of a flat solution."""
        return np.asarray(flatten(self.theta))

    def unravel(self, flat: Float[Array, " dims"]) -> Theta:
        """Return a flat solution with the structure of the problem's theta."""
        return unflatten(self.theta, flat)

    def cuts(self, point: int) -> list[int]:
        """Return the number of candidate rows at each size, for the point with this index."""
        return [self.settings.cut_at(self.points[point].values, size) for size in self.sizes]

    def identity(self) -> dict[str, object]:
        """Return, as JSON, everything but the number of trials that decides the results.

        A folder stores this, and is resumed only by a sweep that has the same. So no key and no
        digest may change, or else the folders that users have stored would be refused.
        """
        settings = self.settings
        population = self.population
        all_cuts = {cut for point in range(len(self.points)) for cut in self.cuts(point)}
        baselines = {
            name: baseline.digest(population.row, self.sizes)
            for name, baseline in self.baselines.items()
        }
        return {
            "data": population.digest(max(self.sizes)),
            "sizes": list(self.sizes),
            "test_samples": None if population.truth_is_table else population.truth_rows,
            "seed": settings.seed,
            "methods": sorted(settings.methods),
            "grid": [[name, list(values)] for name, values in settings.grid.items()],
            "constraints": [list(point.constraints) for point in self.points],
            "deltas": [point.deltas for point in self.points],
            "search": fingerprint(self._recorded_search()),
            "l2": fingerprint(self.spec.l2),
            "collapse": settings.collapse,
            "functions": [digests_of_function(function) for function in self.truth.functions],
            "bounds": [fingerprint((measure.support, measure.bound)) for measure in self.measures],
            "init": digests_of_fit(self.problem.init, population.row, sorted(all_cuts)),
            "baselines": baselines,
            "metrics": self.scoring.identity(),
            "JAX settings": jax_settings(),
            "revisions": revisions_of(settings.methods, self.problem),
            **self._optional_identity(),
        }

    def _recorded_search(self) -> Search | None:
        """Return what a folder records of the search.

        A search for decisions holds the whole model, which other entries cover. So only its
        settings are recorded, completed by the model's own, which is how older folders hold them.
        They hold the settings of a regression's gradient search too, and no other.
        """
        search = self.settings.requested_search or self.search
        family = getattr(self.problem.f_hat, "__self__", None)
        if isinstance(search, DecisionSearch) and isinstance(family, SearchSpace):
            return completed_search(search.settings, family.search)
        return search.otherwise if isinstance(search, NewtonSearch) else search

    def _optional_identity(self) -> dict[str, object]:
        """Return the entries of the identity that only some experiments have."""
        entries: dict[str, object] = {}
        if self.problem.learn is not None:
            entries["model"] = fingerprint(self.problem.learn)
        if self.problem.safety_fraction is not None:
            entries["safety fraction"] = self.problem.safety_fraction
        unusual_methods = {
            name: fingerprint(method)
            for name, method in self.settings.methods.items()
            if name not in METHODS or name_of(method) != name
        }
        if unusual_methods:
            entries["method settings"] = unusual_methods
        for name, part in {
            **self.objective.recorded_parts(self.spec),
            **self.problem.recorded,
        }.items():
            entries[name] = fingerprint(part)
        return entries


def jax_settings() -> dict[str, object]:
    """Return the settings of JAX that change its random numbers or its precision."""
    return {
        "jax_enable_x64": jax.enable_x64.value,
        "jax_default_prng_impl": jax.default_prng_impl.value,
        "jax_threefry_partitionable": jax.threefry_partitionable.value,
    }


def make_plan(settings: SweepSettings) -> Plan:
    """Trace and check the problem, its baselines and its metrics, and return the plan."""
    refuse_forked_process()
    metrics = _read_metrics(settings)
    population = _read_population(settings, metrics)
    objective: TracedObjective
    if settings.problem.candidates is None:
        problem, theta = _traceable_problem(settings, population)
        objective = traced_objective(problem.f_hat)
    else:
        problem, theta, objective = as_list_problem(settings.problem, population)
    settings = replace(settings, problem=problem)
    reader = _ConstraintReader(problem, objective, population)
    truth_batch = shaped_rows(population.row, population.batches(False, at_least=1).rows)
    setup = _first_setup(settings, reader, population, theta, count_rows(truth_batch))
    evaluators = {
        name: objective.evaluator(replace(setup, method=method))
        for name, method in settings.methods.items()
    }
    specs = {name: evaluator.spec for name, evaluator in evaluators.items()}
    first_evaluator = next(iter(evaluators.values()))
    truth = objective.truth(setup, first_evaluator)
    return Plan(
        settings=settings,
        population=population,
        points=make_points(settings.grid, specs, reader.constraints_at),
        baselines=read_baselines(problem.baselines, [*METHODS, *specs], theta, setup.data),
        scoring=make_scoring(metrics, truth, reader.read, theta=theta, data=truth_batch),
        objective=objective,
        evaluator_class=type(first_evaluator),
        search=first_evaluator.choose_search(settings.requested_search, theta),
        truth=truth,
        theta=theta,
        predictions=_trace_predictions(problem, setup),
        rules=_trace_rules(settings, population, objective, setup),
        measures=[measure for constraint in setup.constraints for measure in constraint.measures],
    )


def _read_metrics(settings: SweepSettings) -> dict[str, GivenMetric | None]:
    """Return the loss and the metrics by name. Each name must be free to head its own column."""
    metrics = named_metrics(settings.problem)
    for name in metrics:
        if name in settings.grid:
            raise InputError(f"{name!r} is the name of both a metric and a value in the grid")
    return metrics


def _read_population(
    settings: SweepSettings, metrics: Mapping[str, GivenMetric | None]
) -> Population:
    """Return the problem's data as a population."""
    problem = settings.problem
    test_samples = settings.test_samples
    if callable(problem.data) and not traced_objective(problem.f_hat).scored_on_rows:
        # The objective knows its own truth and reads no rows, so the fewest will do.
        test_samples = 1
    names_columns = (
        needs_table(problem.g_hats)
        or any(isinstance(metric, str) for metric in metrics.values())
        or problem.language.get("target") is not None
        or problem.proxy is not None
    )
    read = partial(
        make_population, seed=settings.seed, rows=min(settings.sizes), named=names_columns
    )
    if problem.truth is None:
        population = read(problem.data, test_samples=test_samples)
    else:
        drawn = read(problem.data, test_samples=None)
        population = Shifted.of(drawn, read(problem.truth, test_samples=test_samples))
    if problem.proxy is None:
        return population
    assert problem.labelled is not None
    target = problem.language.get("target")
    return PartlyLabelled.of(population, problem.proxy, target, problem.labelled)


def _traceable_problem(settings: SweepSettings, population: Population) -> tuple[Problem, Theta]:
    """Return the problem in a form that programs can run, and zeros in the shape of its theta."""
    problem = settings.problem
    smallest_size = min(settings.sizes)
    candidate_count = settings.cut_at(combinations(settings.grid)[0], smallest_size)
    if runs_on_host(settings.requested_search):
        problem = with_callbacks(problem, population, candidate_count)
    candidate_rows = shaped_rows(population.row, candidate_count)
    shapes = jax.eval_shape(lambda rows: theta_from(problem.init, rows, "init"), candidate_rows)
    theta = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    init = kept_to_its_rows(problem.init, shaped_rows(population.row, smallest_size))
    if not callable(problem.f_hat):
        raise InputError(f"f_hat must be a function of (theta, data), not {problem.f_hat!r}")
    return replace(problem, init=init), theta


class _ConstraintReader:
    """A `_ConstraintReader` resolves the names in constraints and metrics on a population."""

    def __init__(
        self, problem: Problem, objective: TracedObjective, population: Population
    ) -> None:
        """Prepare to read the problem's text, with the population's columns as its names."""
        self._g_hats = listed(problem.g_hats)
        self._objective = objective
        self._columns = population.names
        self._language: ContextOptions = {**problem.language, "complete": population.complete}
        self._resolved: dict[tuple[str, ...], list[Constraint]] = {}

    def read(self, g_hats: GivenConstraints) -> list[Constraint]:
        """Resolve any constraints, or a metric's text."""
        return self._objective.constraints_on(self._columns, listed(g_hats), self._language)

    def constraints_at(self, values: Values) -> list[Constraint]:
        """Return the problem's constraints at a point. Points with the same texts share them."""
        g_hats = [fill_placeholders(g_hat, values) for g_hat in self._g_hats]
        texts = tuple(g_hat for g_hat in g_hats if isinstance(g_hat, str))
        if texts not in self._resolved:
            self._resolved[texts] = self.read(g_hats)
        return self._resolved[texts]


def _first_setup(
    settings: SweepSettings,
    reader: _ConstraintReader,
    population: Population,
    theta: Theta,
    truth_rows: int,
) -> Setup:
    """Return the setup of the first method at the first point of the grid.

    Its traced functions serve every point. So it lists each number of rows that they will be given
    on either side of a split, and `truth_rows`, which is the number in a batch of the truth.
    """
    all_values = combinations(settings.grid)
    candidate_counts = []
    safety_counts = []
    for values in all_values:
        for size in settings.sizes:
            cut = settings.cut_at(values, size)
            candidate_counts.append(cut)
            safety_counts.append(size - cut)
    if not settings.problem.splits_rows:
        candidate_counts = safety_counts
    extremes = [
        min(candidate_counts),
        max(candidate_counts),
        min(safety_counts),
        max(safety_counts),
    ]
    return Setup(
        constraints=reader.constraints_at(all_values[0]),
        deltas=settings.problem.deltas,
        method=next(iter(settings.methods.values())),
        theta=theta,
        data=shaped_rows(population.row, min(settings.sizes)),
        counts=extremes,
        also=sorted({*candidate_counts, *safety_counts, truth_rows}),
        l2=settings.problem.l2,
        batch_rows=batch_rows_of(settings.requested_search),
    )


def _trace_rules(
    settings: SweepSettings, population: Population, objective: TracedObjective, setup: Setup
) -> TracedRules | None:
    """Trace the rules by which the engine refuses a solution, if the problem has any."""
    problem = settings.problem
    if problem.rules is None:
        return None

    def constraints_of(predict: RowFn) -> list[Constraint]:
        language: ContextOptions = {**problem.language, "predict": predict, "smooth": None}
        reader = _ConstraintReader(replace(problem, language=language), objective, population)
        return reader.constraints_at(combinations(settings.grid)[0])

    return trace_rules(problem.rules, setup, constraints_of)


def _trace_predictions(problem: Problem, setup: Setup) -> RowFunction | None:
    """Trace the function by which the engine tells a constant model, if the problem has one."""
    if problem.predictions is None:
        return None
    return analyse(
        problem.predictions, setup.theta, setup.data, setup.counts, "predictions", also=setup.also
    )
