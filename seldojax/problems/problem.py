"""This module has `Problem`, which is a problem whose data can be drawn afresh for each trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from jaxtyping import ArrayLike, PRNGKeyArray

from seldojax.algorithm.calibration.candidates import GivenCandidates
from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.proxy_columns import GivenProxy
from seldojax.algorithm.utility import Utility
from seldojax.constraints.context import ContextOptions
from seldojax.data.frames import TableLike
from seldojax.data.rows import Data, RowFn
from seldojax.data.table import Table
from seldojax.data.task import Task
from seldojax.data.theta import Theta
from seldojax.safety.spec import Deltas, L2Strength
from seldojax.search.protocol import Search

if TYPE_CHECKING:
    from seldojax.experiments.host_trials import HostJob
    from seldojax.experiments.plan import Plan
    from seldojax.experiments.predictors import PredictorScorer

# A sampler draws some number of independent rows from a key.
SampleFn: TypeAlias = Callable[[PRNGKeyArray, int], Data]
# A predictor is a fitted model that has no theta. It gives a prediction for each row.
Predictor: TypeAlias = Callable[[Data], ArrayLike]
BaselineFn: TypeAlias = Callable[[Data], Theta | Predictor]
# A metric's function takes a theta or a predictor, and gives one number or a value for each row.
MetricFn: TypeAlias = Callable[[Theta, Data], ArrayLike]
GivenMetric: TypeAlias = str | MetricFn


class HostTraining(Protocol):
    """`HostTraining` fits each trial's model on the host, in place of a search for a theta."""

    def job(self, plan: "Plan", predictors: "PredictorScorer") -> "HostJob":
        """Return the job that runs every method, and scores its solutions with `predictors`."""


class TableRules(NamedTuple):
    """`TableRules` lets a sweep refuse the useless and the harmful solutions that a fit would.

    Attributes:
        task: what the model predicts.
        utility: what its answers are worth.
        predict: gives its predictions, as the constraints read them.
        allow_constant: whether a solution need not beat the best constant.
    """

    task: Task
    utility: Utility
    predict: RowFn
    allow_constant: bool


@dataclass(frozen=True)
class Problem:
    """A `Problem` holds the arguments of `qsa`, with a source of data and ways to judge a solution.

    Args:
        data: a sampler or a table. A sampler `data(key, n)` draws n independent, unsorted rows
            with JAX. A table, which is a DataFrame or a pytree of arrays, is resampled with
            replacement, and solutions are scored on the whole of it.
        f_hat, g_hats, deltas, init, l2, search: as in `qsa`.
        safety_fraction: as in `qsa`, or None for the usual one. A grid's values take its place.
        candidates, order: as in `calibrate`, which the trials then run in place of `qsa`. Such a
            problem has no `init`, `l2` or `search`.
        proxy: with `candidates`, the column that stands for the `target` of `language`, or a
            mapping from true columns to their proxies. `data` has every true label, and solutions
            are scored on those.
        labelled: with `proxy`, the chance that a trial's row keeps its true labels. In the other
            rows the methods and the baselines get the proxies' verdicts.
        truth: a sampler or a table with the columns of `data`, on which solutions are scored in
            its place. It stands for the population after a shift.
        baselines: the methods to compare with, by name. Each is a function from all of a trial's
            rows to a theta, or to a predictor, which is a function from rows to predictions. They
            need not be written in JAX.
        metrics: what else to measure of each solution, by name. Each is text in the constraint
            language, or a function of (theta, data) with one number or one value per row. Such a
            function need not be written in JAX.
        loss: the main measure of performance, given as a metric is. By default it is minus `f_hat`.
        loss_name: what figures call the loss.
        loss_lines: losses that figures mark with dotted lines.
        language: the arguments of `qsa` that text constraints need, such as `task` and `predict`.
        predictions: a function of (theta, data) with one value per row. If it is given, a model
            that predicts one value for every safety row counts as constant, and as no solution.
        learn: fits each trial's model on the host, as trees need. `table_problem` sets it.
        rules: refuse a solution that is no better than a constant, or that selects worse cases than
            it rejects. `table_problem` sets them.
        recorded: settings that change the results and that no other argument shows, by name. A
            folder is resumed only by a sweep that has the same ones.

    >>> import jax
    >>> problem = Problem(
    ...     data=lambda key, n: jax.random.exponential(key, (n,)),
    ...     f_hat=lambda stock, demand: -stock,
    ...     g_hats=[lambda stock, demand: demand - stock],
    ...     deltas=0.05,
    ...     init=1.0,
    ... )
    >>> problem.data(jax.random.key(0), 5).shape
    (5,)
    """

    data: SampleFn | Table | TableLike | Data
    f_hat: RowFn
    g_hats: GivenConstraints
    deltas: Deltas
    init: Theta | Callable[[Data], Theta] = None
    baselines: Mapping[str, BaselineFn] = field(default_factory=dict)
    metrics: Mapping[str, GivenMetric] = field(default_factory=dict)
    loss: GivenMetric | None = None
    loss_name: str = "Loss"
    loss_lines: Sequence[float] = ()
    language: ContextOptions = field(default_factory=lambda: ContextOptions())
    l2: L2Strength = None
    search: Search | None = None
    predictions: RowFn | None = None
    learn: HostTraining | None = None
    rules: TableRules | None = None
    recorded: Mapping[str, object] = field(default_factory=dict)
    safety_fraction: float | None = None
    candidates: GivenCandidates | None = None
    order: str = "given"
    proxy: GivenProxy | None = None
    labelled: float | None = None
    truth: SampleFn | Table | TableLike | Data | None = None

    @property
    def splits_rows(self) -> bool:
        """Return whether a trial sets some rows aside to choose or to order its candidates."""
        return self.candidates is None or self.order == "learn"
