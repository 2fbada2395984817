"""This module has `sweep`, which runs many trials of a problem at each of several data sizes.

It joins the steps in `seldojax.experiments` with the figures in `seldojax.plots`.
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from seldojax.errors import InputError
from seldojax.experiments.blocks import Block, missing
from seldojax.experiments.folder import SUMMARY, TRIALS, Folder, locked, writing
from seldojax.experiments.manifest import FigureLabels
from seldojax.experiments.plan import Plan, make_plan
from seldojax.experiments.runner import Machine, Runner, run_missing_trials, score_blocks
from seldojax.experiments.settings import GivenMethods, read_settings
from seldojax.experiments.workers import Workers
from seldojax.problems.problem import Problem
from seldojax.search.protocol import Search

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

# pandas and matplotlib take a second to import. These modules need them, so they are imported
# while the trials' programs are being built in the background.
_SLOW_IMPORTS = ("seldojax.experiments.tables", "seldojax.plots.figures")
# The trials are written this many rows at a time, which limits the memory. It is a judgement.
_ROWS_PER_PARQUET_GROUP = 2**17


def sweep(
    problem: Problem,
    sizes: Iterable[int],
    *,
    trials: int = 100,
    test_samples: int | None = None,
    seed: int = 0,
    methods: GivenMethods = ("default",),
    grid: Mapping[str, Iterable[float]] | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: "str | Client | None" = None,
    search: Search | None = None,
    collapse: bool = True,
    block_size: int | None = None,
    sheet: bool = True,
    progress: bool = True,
    log: Callable[[str], object] | None = None,
) -> "pd.DataFrame":
    """Run each method and baseline `trials` times at each size, and score every solution.

    Args:
        problem: a `Problem`, such as one from `table_problem`.
        sizes: the numbers of rows that a trial gets.
        trials: the number of trials at each size.
        test_samples: for a sampler, the number of fresh rows that all solutions are scored on. It
            is 1,048,576 by default, and is rounded up to fill equal chunks.
        seed: together with a trial's number, this decides the trial's rows and its search.
        methods: "default", "classic" or `seldojax.methods.Method`s; a dict gives them names.
        grid: values of "delta", of "safety_fraction", and of each placeholder, such as {gap}, in
            the text constraints. Every combination is run.
        out: a folder for the tables and figures. Finished trials are kept there, so calling again
            runs only those that are missing.
        scheduler: the address of a Dask scheduler, or a `distributed.Client`, to run on.
        search, collapse: as in `qsa`. The search takes the place of the problem's.
        block_size: the number of trials to run at once, which is rounded up to fill vector
            registers. By default it suits the memory. It changes the results only by rounding.
        sheet: whether `out` also gets all the plots on one sheet.
        progress: whether to show progress bars.
        log: a function that is given lines saying what runs where. By default they are printed if
            `progress` is true.

    Returns:
        A row per method, point of the grid, size and trial. `summarise` turns it into rates and
        mean losses.

    >>> import seldojax as sj
    >>> from seldojax.problems.tutorial import PROBLEM
    >>> trials = sj.sweep(PROBLEM, [256, 1024], trials=16, methods=["classic"], progress=False)
    >>> len(trials), trials["method"].unique().tolist()
    (64, ['classic', 'least_squares'])
    """
    # A warning is shown even without `progress`.
    warn = log or _print_to_stderr
    if log is None:
        log = print if progress else _ignore
    settings = read_settings(
        problem,
        sizes,
        trials=trials,
        test_samples=test_samples,
        seed=seed,
        methods=methods,
        grid=grid,
        search=search,
        collapse=collapse,
        block_size=block_size,
    )
    with ExitStack() as stack:
        workers = stack.enter_context(closing(Workers()))
        folder = None
        with workers.timing("compile"):
            plan = make_plan(settings)
            figures = _figure_labels(plan)
            if out is not None:
                path = Path(out).expanduser()
                stack.enter_context(locked(path))
                folder = Folder(path, plan, figures)
        if folder is not None and folder.notice:
            warn(folder.notice)
        blocks = [] if folder is None else folder.load()
        devices = _complete_blocks(plan, workers, scheduler, blocks, folder, progress, log)

        from seldojax.experiments.tables import summarise, trials_table
        from seldojax.plots.figures import save_figures

        table = trials_table(plan, blocks)
        blocks.clear()  # This frees their memory before the table is written.
        if folder is not None:
            summary = summarise(table)
            _write_tables(folder.path, table, summary)
            folder.record_finish(settings.trials, devices, workers.seconds)
            save_figures(summary, folder.path, **figures, sheet=sheet)
    return table


def _complete_blocks(
    plan: Plan,
    workers: Workers,
    scheduler: "str | Client | None",
    blocks: list[Block],
    folder: Folder | None,
    progress: bool,
    log: Callable[[str], object],
) -> list[str]:
    """Run and score whatever `blocks` lacks, and describe the devices that did so, if any."""
    wanted = plan.settings.trials
    missing_count = sum(map(len, missing(blocks, wanted)))
    if blocks:
        log(f"Found {wanted - missing_count:,} of {wanted:,} trials finished")
    if missing_count == 0 and all(block.scored for block in blocks):
        return []

    def import_libraries() -> None:
        with workers.timing("compile"):
            for module in _SLOW_IMPORTS:
                import_module(module)

    save = _ignore if folder is None else folder.save
    with closing(_make_runner(plan, workers, scheduler, log)) as runner:
        run_missing_trials(
            plan, runner, blocks, save=save, meanwhile=import_libraries, progress=progress
        )
        score_blocks(plan, runner, blocks, save=save, progress=progress)
    return runner.devices


def _make_runner(
    plan: Plan, workers: Workers, scheduler: "str | Client | None", log: Callable[[str], object]
) -> Runner:
    """Return the cluster that the scheduler leads, or else this machine."""
    if scheduler is None:
        log(f"Using {workers.describe()}")
        return Machine(plan, workers)
    # Dask is an optional dependency.
    from seldojax.experiments.cluster import Cluster

    return Cluster(plan, scheduler, log)


def _figure_labels(plan: Plan) -> FigureLabels:
    """Return what the figures need beyond the summary."""
    lines = plan.problem.loss_lines
    if not isinstance(lines, Iterable) or not all(isinstance(line, Real) for line in lines):
        raise InputError(f"loss_lines must be a list of numbers, not {lines!r}")
    return FigureLabels(
        loss_name=str(plan.problem.loss_name),
        loss_lines=[float(line) for line in lines],
        constraints=[list(point.constraints) for point in plan.points],
        deltas=[point.deltas for point in plan.points],
    )


def _write_tables(folder: Path, trials: "pd.DataFrame", summary: "pd.DataFrame") -> None:
    """Write the table of trials and its summary into the folder."""
    # Only these columns have few values. A dictionary of the others would take most of the time.
    labels = [*trials.columns[: trials.columns.get_loc("trial")], "status"]
    with writing(folder / TRIALS) as temporary:
        trials.to_parquet(
            temporary,
            index=False,
            row_group_size=_ROWS_PER_PARQUET_GROUP,
            use_dictionary=labels,
            write_page_checksum=True,
        )
    with writing(folder / SUMMARY) as temporary:
        summary.to_csv(temporary, index=False)


def _print_to_stderr(line: str) -> None:
    """Print a line where it does not mix with a program's output."""
    print(line, file=sys.stderr)


def _ignore(value: object) -> None:
    """Do nothing, in place of logging a line or saving a block."""
