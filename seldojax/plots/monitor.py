"""The course of a monitor."""

from textwrap import fill, shorten
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from seldojax.constraints.reading import Reading
from seldojax.errors import InputError, printable
from seldojax.monitoring.report import MonitorReport

_MOST_CONSTRAINTS = 6
_RED, _BLUE = "#D55E00", "#0072B2"
_LINE: dict[str, Any] = {"color": "0.25", "linestyle": ":", "linewidth": 1.1}


def plot_monitor(report: MonitorReport, figure: Any = None) -> Any:
    """For each constraint, its value on recent rows and the evidence for each verdict.

    Args:
        report: from `Monitor.update`. Of more than six constraints, broken ones are drawn first.
        figure: an empty matplotlib figure. By default, a new one.

    Returns:
        The figure.

    >>> import seldojax as sj
    >>> from matplotlib.figure import Figure
    >>> monitor = sj.Monitor("PR <= 0.2", task="classification", prediction="hired")
    >>> len(plot_monitor(monitor.update({"hired": [0, 1] * 50}), Figure()).axes)
    2
    """
    if not report.course:
        raise InputError("The monitor has had no batch yet, so there is nothing to plot")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    broken_first = np.argsort(np.array(report.verdicts) != "broken", kind="stable")
    shown = np.sort(broken_first[:_MOST_CONSTRAINTS])
    figure.set(size_inches=(1.5 + 4 * len(shown), 5), layout_engine="constrained")
    axes = figure.subplots(2, len(shown), sharex=True, squeeze=False)
    rows = [rows for rows, _ in report.course]
    points = np.array([point for _, point in report.course], float)
    style: dict[str, Any] = {"marker": ".", "markersize": 4}
    for at, (above, below) in zip(shown, axes.T, strict=True):
        watched = report.constraints[at]
        _, broken, holds, values = points[:, at].T
        title = fill(shorten(printable(watched.constraint), 130), 48)
        above.set_title(f"{title}\n{watched.verdict}", fontsize="medium", parse_math=False)
        above.plot(rows, values, color="0.15", **style)
        _draw_limits(above, Reading(**watched.recent_measure))
        below.plot(rows, np.exp(broken), color=_RED, label="that it is broken", **style)
        below.plot(rows, np.exp(holds), color=_BLUE, label="that it holds", dashes=(4, 2), **style)
        below.axhline(1, label="enough for a verdict", **_LINE)
        below.set(yscale="log", xlabel=report.counted.capitalize(), xlim=(0, None))
        below.xaxis.set_major_formatter(EngFormatter(sep=""))
        if watched.broken_at is not None:
            above.axvline(watched.broken_at, color=_RED, linewidth=1, label="alarm")
        if len(above.lines) > 1:
            above.legend(frameon=False, fontsize="small")
    axes[0, 0].set_ylabel(f"On recent {report.counted}")
    axes[1, 0].set_ylabel("Evidence")
    figure.legend(handles=axes[1, 0].lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_limits(axes: Axes, reading: Reading) -> None:
    """This draws a constraint's limit, or both of a band's, and names them once in the legend."""
    label = "limit"
    if reading.sides:
        label = "limit of left minus right" if len(reading.sides) == 2 else "limit of the margin"
    limits = [each for each in (reading.at_least, reading.at_most) if each is not None]
    for at, limit in enumerate(limits):
        axes.axhline(limit, label=None if at else label, **_LINE)
