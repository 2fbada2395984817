"""This module turns regression or classification on a table into a `Problem` to sweep.

Folders store digests of `_Rows`, `_Metric`, and the two nested functions called `fit` with the
variables that they close over. So those must keep their names, their fields and this module.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self, TypeAlias, cast, runtime_checkable

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from seldojax.algorithm.inputs import GivenConstraints, listed
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.utility import Utility
from seldojax.constraints.conditions import is_among
from seldojax.constraints.context import ContextOptions
from seldojax.data.column import encoded, plain
from seldojax.data.frames import TableLike
from seldojax.data.quoting import Value, quote_name, quote_value
from seldojax.data.rows import Data, RowFn
from seldojax.data.table import Table
from seldojax.data.task import Task
from seldojax.data.theta import Theta
from seldojax.errors import InputError, suggestion
from seldojax.experiments.grid import fill_placeholders_anyhow
from seldojax.experiments.population import require_rows_to_resample
from seldojax.experiments.refitting import ROW, Refitting, seed_of
from seldojax.models import Estimator, linear
from seldojax.problems.baselines import OUR_BASELINES, ConstantBaseline, Unconstrained
from seldojax.problems.problem import BaselineFn, GivenMetric, Predictor, Problem, TableRules
from seldojax.safety.spec import Deltas
from seldojax.tables.features.encoder import Encoder
from seldojax.tables.files import TableFile
from seldojax.tables.intake import one_row_per_unit, read_task
from seldojax.tables.learners.deciding import usual_search
from seldojax.tables.learners.estimator_settings import needs_numbered_classes
from seldojax.tables.learners.fitted_estimator import seeded
from seldojax.tables.learners.parametric import SearchSpace
from seldojax.tables.learners.scores import require_scores
from seldojax.tables.options import TableOptions
from seldojax.tables.preparation import prepare
from seldojax.tables.sources import open_table
from seldojax.tables.task import TableTask


@runtime_checkable
class BaselineEstimator(Protocol):
    """A `BaselineEstimator` is fitted and predicts as the estimators of scikit-learn do."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> Self:
        """Learn to predict y from the features x."""

    def predict(self, x: np.ndarray, /) -> ArrayLike:
        """Return a prediction for each row of features."""


# A user's function from a trial's rows to a function that predicts the target of other rows.
FrameBaseline: TypeAlias = Callable[[pd.DataFrame], Callable[[pd.DataFrame], ArrayLike]]
TableBaseline: TypeAlias = str | BaselineEstimator | type[BaselineEstimator] | FrameBaseline
# A user's function of (y_true, y_pred).
ScoreFn: TypeAlias = Callable[[np.ndarray, np.ndarray], ArrayLike]


def table_problem(
    table: TableLike | TableFile,
    constraints: GivenConstraints,
    delta: Deltas = 0.05,
    *,
    task: str,
    target: str,
    exclude: Iterable[str] = (),
    include: Iterable[str] = (),
    categories: Iterable[str] = (),
    positive: Value | None = None,
    randomized: bool = False,
    error_range: Sequence[float] | None = None,
    unit: GivenUnit = None,
    model: object = "linear",
    scores: Iterable[str] = (),
    weight: str | None = None,
    l2: float | None = None,
    allow_constant: bool = False,
    costs: object = None,
    monotone: Mapping[str, int] | None = None,
    estimate_groups: bool = True,
    baselines: Iterable[str] | Mapping[str, TableBaseline] = ("unconstrained",),
    metrics: Mapping[str, str | ScoreFn] | None = None,
) -> Problem:
    """Return the problem that `seldojax fit` solves with these options, for `sweep` to resample.

    The loss is the mean squared error, the error rate or, if there are `costs`, the mean cost.

    Args:
        table: a DataFrame or a mapping of columns. It stands for the whole population.
        constraints, delta: as in the estimators. Text may have {placeholders} for a sweep's grid.
        task: "regression" or "classification".
        target: the column to predict.
        exclude: columns that are no features.
        include: columns that are features although a constraint names them.
        categories: columns of categories that look like numbers.
        positive, randomized, error_range, l2, allow_constant: as in the estimators.
        costs, monotone, estimate_groups: as in the estimators.
        model: as in the estimators, so it may also be a `seldojax.models.Learner` of your own.
        unit: as in `qsa`. One row of each unit, drawn at random, stands for it, so that sizes count
            units.
        scores: the columns of an existing model's scores, in place of `model`.
        weight: the column that weighs the objective and the loss.
        baselines: a list that may hold "unconstrained" and "constant", or a dict by name. In a dict
            a baseline may also be a scikit-learn estimator, or a function that takes a DataFrame of
            a trial's rows and returns a function that predicts the target for any other.
        metrics: what else to measure, by name. Each is text in the constraint language, or a
            function of (y_true, y_pred).

    Returns:
        A `Problem`.

    >>> table = {"x": [0.0, 1.0, 2.0] * 20, "y": [0.0, 1.0, 3.0] * 20}
    >>> list(table_problem(table, "Mean_Error <= 0.1", task="regression", target="y").baselines)
    ['unconstrained']
    """
    source = open_table(table)
    require_rows_to_resample(len(source.frame))
    g_hats = listed(constraints)
    if metrics is None:
        metrics = {}
    if not isinstance(metrics, Mapping):
        raise InputError(f"metrics must map names to text or functions, not be {metrics!r}")
    options = TableOptions(
        task=task,
        target=target,
        constraints=fill_placeholders_anyhow(g_hats),
        exclude=exclude,
        include=include,
        categories=categories,
        positive=positive,
        randomized=randomized,
        error_range=error_range,
        unit=unit,
        model=model,
        scores=scores,
        weight=weight,
        l2=l2,
        allow_constant=allow_constant,
        costs=costs,
        monotone=monotone,
        estimate_groups=estimate_groups,
    )
    # Trials draw copies of rows on purpose. But a table that `fit` refuses would mislead them, so
    # it goes through the same intake.
    advice = "To sweep without a column, list it in `exclude`."
    table_task = one_row_per_unit(read_task(source, options, advice))
    require_scores(table_task.features, table_task.learner.score_columns)
    learn = Refitting.of(table_task, g_hats) if table_task.learner.learns_from_rows else None

    # The trials' data must also hold the columns that the loss and the metrics name.
    loss, loss_name = _loss_of(table_task)
    metric_texts = [metric for metric in metrics.values() if isinstance(metric, str)]
    all_texts = fill_placeholders_anyhow([*g_hats, loss, *metric_texts])
    with_metrics = replace(table_task.options, constraints=all_texts)
    scored_task = table_task.reread(table_task.columns, with_metrics, source.require_usable)
    scored_task = replace(scored_task, features=table_task.features)
    family, data, rows = _encode(scored_task, is_refitted=learn is not None)

    # A refitted model has the evaluator of a fit, which applies the rules itself.
    checks_constants = not allow_constant and learn is None
    utility = Utility.of(family.task, scored_task.costs, data[family.task.target])
    rules = TableRules(family.task, utility, family.predict, allow_constant)
    return Problem(
        data=Table(data, scored_task.named.columns),
        f_hat=family.f_hat,
        g_hats=g_hats,
        deltas=delta,
        init=family.init,
        baselines={
            name: _baseline(given, family, rows, learn)
            for name, given in _named_baselines(baselines).items()
        },
        metrics=_metrics_of_solutions(metrics, family, rows),
        loss=loss,
        loss_name=loss_name,
        language=cast(ContextOptions, family.language | {"error_range": error_range}),
        l2=family.l2,
        search=usual_search(family, data) if learn is None else family.search,
        predictions=_one_prediction_per_row(family) if checks_constants else None,
        learn=learn,
        rules=rules if learn is None else None,
        recorded=_options_to_record(table_task.options),
    )


def _options_to_record(options: TableOptions) -> dict[str, object]:
    """Return those options for the model's decisions that are not at their defaults."""
    names = ("costs", "monotone", "estimate_groups")
    given = {name: getattr(options, name) for name in names}
    return {
        name: value for name, value in given.items() if value is not getattr(TableOptions, name)
    }


def _loss_of(task: TableTask) -> tuple[str, str]:
    """Return the loss as text in the constraint language, and its name for the figures."""
    is_regression = task.output.classes is None
    text = "Mean_Squared_Error" if is_regression else "1 - ACC"
    name = "Mean squared error" if is_regression else "Error rate"
    if task.options.costs is not None:
        text = _mean_cost_as_text(task)
        name = "Mean cost"
    if task.options.weight is None:
        return text, name
    return f"weighted({text}, {quote_name(task.options.weight)})", f"{name} (weighted)"


def _mean_cost_as_text(task: TableTask) -> str:
    """Write the mean cost of a classifier's decisions in the constraint language.

    `CM_[a, b]` is the share of class a that is given b. The table is the population, so each
    class's own share is known, and is written as a number.
    """
    classes = task.output.classes
    assert classes is not None
    assert task.costs is not None
    target = task.named.data[task.output.target]
    terms = []
    for true_label, costs in zip(classes, task.costs, strict=True):
        share = np.average(is_among(target, [true_label]), weights=task.weights)
        for decision, cost in zip(classes, share * costs, strict=True):
            if cost != 0:
                terms.append(
                    f"{cost:.9g} * CM_[{quote_value(true_label)}, {quote_value(decision)}]"
                )
    return " + ".join(terms) or "0 * ACC"


def _encode(task: TableTask, *, is_refitted: bool) -> tuple[SearchSpace, Data, "_Rows"]:
    """Return the family of models, the table as arrays for it, and the way back to the table.

    The table is the population, so an encoding that is learnt from all of it tells nothing of one
    trial's safety rows. But a learner such as trees would memorise it, so those are refitted in
    each trial. The family is then a linear model of no features, which serves only to read the
    constraints and the metrics.
    """
    features = task.features
    if is_refitted:
        options = replace(task.options, model=linear(), monotone=None)
        prepared = prepare(replace(task, features=features.iloc[:, :0], options=options), None)
        encoder = Encoder.fit(features, compress_tails=True)
    else:
        prepared = prepare(task, None)
        encoder = prepared.encoder
    family = _rounded(prepared.family)
    x = encoder.encode(features)
    data = prepared.data | family.inputs(x[:, : family.width])
    data[ROW] = np.arange(len(x), dtype=np.int32)
    return family, data, _Rows(task.columns, x, task.output, task.labels)


def _rounded(family: SearchSpace) -> SearchSpace:
    """Round the family to float32. Its last digits vary by processor, and would change digests."""
    basis, l2 = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), (family.basis, family.l2))
    return replace(family, basis=basis, l2=l2)


def _one_prediction_per_row(family: SearchSpace) -> RowFn:
    """Return the function by which the engine tells whether a model of the family is constant."""
    gives_several = family.task.randomized and family.task.outputs > 1
    return partial(_mix_of_probabilities, family) if gives_several else family.predict


def _mix_of_probabilities(family: SearchSpace, theta: Theta, data: Data) -> Float[Array, " rows"]:
    """Return one number for each row's probabilities, by summing them with unequal weights.

    Equal probabilities give equal sums. Unequal ones give one sum on every row only by coincidence,
    since the weights are irrational, and that could cost a solution but never break the promise.
    """
    probabilities = family.predict(theta, data)
    weights = np.log(np.arange(2, 2 + family.task.outputs)).astype(probabilities.dtype)
    return (probabilities * weights).sum(axis=1)


@dataclass(frozen=True, eq=False)
class _Rows:
    """`_Rows` translates between a trial's arrays and the table as the user knows it.

    An *answer* is a number or a label as the user's functions give and take it. A *prediction* is
    the same as `SearchSpace.predict` gives it, which for a decision is the class's code.

    Attributes:
        frame: the whole table.
        features: its encoded and standardised features.
        task: what is predicted.
        labels: the classes as the target spells them.
    """

    frame: pd.DataFrame
    features: np.ndarray
    task: Task
    labels: tuple[Value, ...]

    def frame_of(self, data: Data) -> pd.DataFrame:
        """Return these rows as they are in the table."""
        return self.frame.iloc[np.asarray(data[ROW])].reset_index(drop=True)

    def features_of(self, data: Data) -> np.ndarray:
        """Return these rows' encoded features."""
        return self.features[np.asarray(data[ROW])]

    def target_of(self, data: Data) -> np.ndarray:
        """Return these rows' targets as they are in the table."""
        return self.frame[self.task.target].to_numpy()[np.asarray(data[ROW])]

    def as_predictions(self, answers: ArrayLike) -> np.ndarray:
        """Return a baseline's answers as predictions. A decision counts as a probability of 1."""
        classes = self.task.classes
        if classes is None:
            return np.asarray(answers)
        positions = _positions_among(classes, np.asarray(answers).ravel())
        if not self.task.randomized:
            return np.array([encoded(label) for label in classes], np.int32)[positions]
        probabilities = np.eye(len(classes))[positions]
        if len(classes) > 2:
            return probabilities
        return probabilities[:, classes.index(self.task.positive)]

    def as_answers(self, predictions: ArrayLike) -> np.ndarray:
        """Return predictions as answers. Numbers and probabilities stay as they are."""
        if self.task.classes is None or self.task.randomized:
            return np.asarray(predictions)
        codes = pd.Index([encoded(label) for label in self.task.classes])
        return np.array(self.labels)[codes.get_indexer(np.asarray(predictions))]


def _positions_among(classes: tuple[Value, ...], labels: np.ndarray) -> np.ndarray:
    """Return the position of each predicted label among the classes, or raise an error."""
    index_of_distinct, distinct = pd.factorize(labels, use_na_sentinel=False)
    positions = []
    for label in distinct.tolist():
        if pd.isna(label) or plain(label) not in classes:
            raise InputError(f"A baseline predicted {label!r}, which is no label of the target")
        positions.append(classes.index(plain(label)))
    return np.array(positions)[index_of_distinct]


@dataclass(frozen=True, eq=False)
class _Metric:
    """A `_Metric` makes a user's function of (y_true, y_pred) a function of (solution, data).

    Attributes:
        score: the user's function.
        rows: translates the data and the predictions.
        predict: gives a theta's predictions.
    """

    score: ScoreFn
    rows: _Rows
    predict: RowFn

    def __call__(self, solution: Theta | Predictor, data: Data) -> ArrayLike:
        """Score a theta or a predictor on these rows."""
        truth = self.rows.target_of(data)
        predictions = solution(data) if callable(solution) else self.predict(solution, data)
        return self.score(truth, self.rows.as_answers(predictions))


def _metrics_of_solutions(
    metrics: Mapping[str, str | ScoreFn], family: SearchSpace, rows: _Rows
) -> dict[str, GivenMetric]:
    """Return the metrics as a `Problem` takes them. Text stays as it is."""
    predict = jax.default_matmul_precision("highest")(jax.jit(family.predict))
    return {
        name: _Metric(metric, rows, predict) if callable(metric) else metric
        for name, metric in metrics.items()
    }


def _named_baselines(
    baselines: Iterable[str] | Mapping[str, TableBaseline],
) -> Mapping[str, TableBaseline]:
    """Return the baselines by name. One of ours that is given alone or in a list keeps its own."""
    if isinstance(baselines, Mapping):
        return baselines
    if isinstance(baselines, str) or not isinstance(baselines, Iterable):
        baselines = [baselines]
    return {name: name for name in baselines}


def _baseline(
    given: TableBaseline, family: SearchSpace, rows: _Rows, learn: Refitting | None
) -> BaselineFn:
    """Return a baseline as a function of a trial's data, whichever way the user gave it."""
    if isinstance(given, str):
        return _our_baseline(given, family, rows, learn)
    if isinstance(given, BaselineEstimator):
        return _of_estimator(given() if isinstance(given, type) else given, rows)
    if not callable(given):
        raise InputError(f"A baseline must be a name, an estimator or a function, not {given!r}")
    function = cast(FrameBaseline, given)

    def fit(data: Data) -> Predictor:
        predict = function(rows.frame_of(data))
        if not callable(predict):
            raise InputError("A baseline on a table must return a function that predicts")

        def predictor(truth: Data) -> np.ndarray:
            # The target is removed, so that no baseline can read the right answers.
            without_target = rows.frame_of(truth).drop(columns=rows.task.target)
            return rows.as_predictions(predict(without_target))

        return predictor

    return fit


def _our_baseline(
    name: str, family: SearchSpace, rows: _Rows, learn: Refitting | None
) -> BaselineFn:
    """Return the built-in baseline of this name."""
    if name not in OUR_BASELINES:
        raise InputError(f"There is no baseline {name!r}. {suggestion(name, OUR_BASELINES)}")
    if name == "unconstrained":
        return Unconstrained(family) if learn is None else learn.unconstrained
    if family.model.has_layers:
        return ConstantBaseline(family)
    # A user's own model may have no theta that makes it constant.
    from sklearn.dummy import DummyClassifier, DummyRegressor

    return _of_estimator(DummyClassifier() if family.task.classes else DummyRegressor(), rows)


def _of_estimator(estimator: BaselineEstimator, rows: _Rows) -> BaselineFn:
    """Return a baseline that fits a seeded clone of the estimator to a trial's features."""
    from sklearn.base import clone

    def fit(data: Data) -> Predictor:
        model = seeded(clone(estimator, safe=False), seed_of(data[ROW]))
        y = rows.target_of(data)
        labels = None
        has_settings = hasattr(model, "get_params")
        if rows.task.classes and has_settings and needs_numbered_classes(Estimator(model)):
            # XGBoost takes only the classes 0, 1, 2, ...
            labels, y = np.unique(y, return_inverse=True)
        model.fit(rows.features_of(data), y)

        def predictor(truth: Data) -> np.ndarray:
            answers = model.predict(rows.features_of(truth))
            return rows.as_predictions(answers if labels is None else labels[answers])

        return predictor

    return fit
