"""This module turns a sweep's blocks into a table with a row for each run, and summarises it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from seldojax.data.frames import is_frame
from seldojax.errors import InputError
from seldojax.experiments.blocks import Block, Cells
from seldojax.experiments.plan import Plan
from seldojax.safety.status import Status

# This is the level of the intervals around the summary's rates.
CONFIDENCE = 0.95
# This names a working column. It starts with a space, so no metric can have the same name.
_IS_CONSTANT = " constant"


class _Runs:
    """`_Runs` reads the blocks' arrays in the order of the table's rows.

    Attributes:
        series: the name of a method or baseline and the index of a point, for each stretch of rows.
            Within a stretch the rows go by size, and then by trial.
        length: the number of rows in each stretch.
    """

    def __init__(self, plan: Plan, blocks: Sequence[Block]) -> None:
        """Take blocks that are in the order of their trials."""
        self._names = plan.names
        self._trials = plan.settings.trials
        self._arrays_of_blocks = [block.arrays() for block in blocks]
        names_as_given = [*plan.settings.methods, *plan.baselines]
        self.series = list(product(names_as_given, range(len(plan.points))))
        self.length = len(plan.sizes) * self._trials

    def stretch(self, field: str, name: str, point: int, *component: int) -> np.ndarray:
        """Return one series' values of a block's field, or of one component of that field."""
        cells: Cells = (self._names.index(name), point, slice(None), slice(None), *component)
        joined = np.concatenate([arrays[field][cells] for arrays in self._arrays_of_blocks], axis=1)
        # A resumed folder may hold more trials than were asked for.
        return joined[:, : self._trials].reshape(self.length, *joined.shape[2:])

    def column(self, field: str, *component: int) -> np.ndarray:
        """Return a field's values, or one component's, for every row of the table."""
        stretches = [self.stretch(field, name, point, *component) for name, point in self.series]
        return np.concatenate(stretches)


def trials_table(plan: Plan, blocks: Sequence[Block]) -> pd.DataFrame:
    """Return a row for each method, point of the grid, size and trial, from blocks in order.

    The table may have a hundred million rows. So it is built a column at a time, and not copied.
    """
    runs = _Runs(plan, blocks)
    status = runs.column("status")
    found = status == Status.FOUND
    metrics, true_g = _metrics_and_g(plan, runs)
    columns = _label_columns(plan, runs)
    columns["found"] = found
    columns["status"] = pd.Index([member.name.lower() for member in Status]).take(status)
    columns.update(zip(plan.scoring.metrics, metrics, strict=True))
    for index, g in enumerate(true_g):
        is_safe = np.isfinite(g) & (g <= 0)
        columns[f"g_{index + 1}"] = g
        columns[f"failed_{index + 1}"] = found & ~is_safe
        columns[f"upper_bound_{index + 1}"] = runs.column("upper_bounds", index)
    columns["evaluations"] = runs.column("evaluations")
    for index in range(plan.flat_theta.size):
        columns[f"theta_{index}"] = runs.column("theta", index)
    return pd.DataFrame(columns, copy=False)


def _label_columns(plan: Plan, runs: _Runs) -> dict[str, np.ndarray | pd.Index]:
    """Return the columns that say which run each row is."""
    trials = plan.settings.trials
    columns = {"method": pd.Index([name for name, _ in runs.series]).repeat(runs.length)}
    for key in plan.settings.grid:
        values = [plan.points[point].values[key] for _, point in runs.series]
        columns[key] = np.repeat(values, runs.length)
    columns["m"] = np.tile(np.repeat(plan.sizes, trials), len(runs.series))
    columns["trial"] = np.tile(np.arange(trials), len(runs.series) * len(plan.sizes))
    return columns


def _metrics_and_g(plan: Plan, runs: _Runs) -> tuple[np.ndarray, np.ndarray]:
    """Return the values on the truth of each metric, and those of each constraint's g."""
    metric_count = len(plan.scoring.metrics)
    scores = np.empty((metric_count + len(plan.spec.checks), len(runs.series), runs.length))
    for index, (name, point) in enumerate(runs.series):
        means = runs.stretch("means", name, point)
        scores[:, index] = plan.scoring.columns(plan.points[point], means)
    columns = scores.reshape(len(scores), -1)
    return columns[:metric_count], columns[metric_count:]


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """Summarise a sweep's trials, with a row for each method, point of the grid and size.

    Args:
        trials: the table that `sweep` returns, or several joined by `pandas.concat`.

    Returns:
        The rates of solutions and of failures among all the trials, each with its exact 95%
        interval. The loss and the metrics are means over the solutions, with standard errors. A
        model that is no better than a constant is no solution, and has its own rate.

    >>> import seldojax as sj
    >>> from seldojax.problems.tutorial import PROBLEM
    >>> trials = sj.sweep(PROBLEM, [256, 1024], trials=16, methods=["classic"], progress=False)
    >>> summarise(trials).query("method == 'least_squares'")["failure_rate_2"].tolist()
    [1.0, 1.0]
    """
    columns = list(trials.columns) if is_frame(trials) else []
    for name in ("method", "m", "found", "loss", "g_1"):
        if name not in columns:
            raise InputError(f"summarise needs the table that sweep returns, with a column {name}")
    require_method_names(trials)
    # The user names the grid's columns and the metrics, so those are known by their positions.
    keys = columns[columns.index("method") : columns.index("m") + 1]
    metrics = columns[columns.index("loss") : columns.index("g_1")]
    events = {"solution_rate": "found"}
    for name in columns:
        if name.removeprefix("failed_").isdigit():
            events[name.replace("failed", "failure_rate")] = name
    status = trials.get("status")
    only_constant = status == Status.ONLY_CONSTANT.name.lower()
    is_constant = only_constant | (status == Status.NO_BETTER_THAN_CONSTANT.name.lower())
    # With many constraints, pandas would warn of fragmentation if a column were added to a frame.
    kept = {name: trials[name] for name in [*keys, *metrics, *events.values()]}
    needed = pd.DataFrame(kept | {_IS_CONSTANT: is_constant}, copy=False)
    rows = [_summary_row(group, keys, metrics, events) for group in _groups(needed, keys)]
    return pd.DataFrame(rows)


def _summary_row(
    group: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str], events: Mapping[str, str]
) -> dict[str, object]:
    """Summarise one group of trials. `events` maps the name of each rate to its 0/1 column."""
    row = {key: group[key].iloc[0] for key in keys}
    row["trials"] = len(group)
    # This is set here as well as below, so that its column comes before the metrics.
    row["solution_rate"] = group["found"].mean()
    for name in metrics:
        scores = group[name][group["found"]]
        with np.errstate(invalid="ignore"):  # An infinite score has no standard error.
            row[name] = scores.mean(skipna=False)
            row[f"{name}_se"] = scores.sem(skipna=False)
    for rate, column in events.items():
        row[rate] = group[column].mean()
    for rate, column in events.items():
        low, high = _exact_interval(group[column].sum(), len(group))
        row[f"{rate}_low"] = low
        row[f"{rate}_high"] = high
    row["constant_rate"] = group[_IS_CONSTANT].mean()
    return row


def require_method_names(table: pd.DataFrame) -> None:
    """Raise an error if some rows have no method, because grouping would silently drop them."""
    if table["method"].hasnans:
        raise InputError(
            'Some rows have no method. pandas.read_csv takes names like "None" and "NA" for'
            ' missing, unless given keep_default_na=False and na_values=[""].'
        )


def _groups(table: pd.DataFrame, keys: list[str]) -> Iterator[pd.DataFrame]:
    """Yield the groups of rows that have equal keys, in the order in which they first appear.

    Rows with equal keys mostly lie together. So this groups the stretches of such rows, which takes
    a fraction of the memory that grouping the rows does.
    """
    starts_stretch = np.arange(len(table)) == 0
    for key in keys:
        values = table[key].array
        starts_stretch[1:] |= np.asarray(values[1:] != values[:-1])
    starts = np.flatnonzero(starts_stretch)
    stops = np.append(starts[1:], len(table))
    keys_of_stretches = table[keys].iloc[starts].reset_index(drop=True)
    for _, stretches in keys_of_stretches.groupby(keys, sort=False):
        positions = [np.arange(starts[index], stops[index]) for index in stretches.index]
        yield table.take(np.concatenate(positions))


def _exact_interval(events: int, trials: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval for a rate, which has a width even with no events.

    For k events in n trials and a tail of a = (1 - CONFIDENCE) / 2, its ends are the a quantile of
    Beta(k, n - k + 1) and the 1 - a quantile of Beta(k + 1, n - k).
    """
    tail = (1 - CONFIDENCE) / 2
    low = betaincinv(events, trials - events + 1, tail) if events > 0 else 0.0
    high = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1.0
    return float(low), float(high)
