"""This module describes the keys of an audit, as `seldojax audit --json` prints it.

With units, every count but the audit's own `rows` is of units. A group's number of rows is null
if it is from 1 to 10, and so is a number of unknown, withheld or labelled rows.
"""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from seldojax.data.quoting import Value
from seldojax.reports.schema import PerformanceJson

Verdict: TypeAlias = Literal["holds", "broken", "unproven"]


class Rule(TypedDict):
    """A `Rule` says how a row's prediction selects it.

    Attributes:
        kind: what is compared with the prediction.
        positive: for decisions, the one that selects.
        score: the threshold, or the mean of the middle scores in place of the median.
        low_is_good: for scores, whether the low ones select.
    """

    kind: Literal["decisions", "threshold", "median"]
    positive: NotRequired[Value]
    score: NotRequired[float]
    low_is_good: NotRequired[bool]


class AuditedGroup(TypedDict):
    """An `AuditedGroup` holds one group's figures.

    Attributes:
        name, values: the group in words, and its value in each column as text.
        rows: its number of rows.
        rated_rows: those that are not withheld.
        selected, rate: the number and the share of those that are selected, if there are any.
        impact_ratio: its rate over the highest rate of the compared groups, if that is above zero.
        rate_interval, ratio_interval: the low and the high end for the population's figure. They
            allow for the withheld rows. A group that is not compared has none.
        verdict: whether the population's ratio reaches the limit.
    """

    name: str
    values: dict[str, str]
    rows: int | None
    rated_rows: int
    selected: int | None
    rate: float | None
    rate_interval: list[float] | None
    impact_ratio: float | None
    ratio_interval: list[float] | None
    verdict: Verdict | Literal["set aside"]


class AuditTable(TypedDict):
    """An `AuditTable` compares the groups of one column, or of one intersection of columns.

    Attributes:
        by: the columns.
        verdict: "broken" if any group's is, and "holds" if two or more are compared and all hold.
        most_selected: the name of the compared group with the highest rate, if it is above zero.
        groups: the groups, including those that are set aside.
        unnamed_groups: the number of further groups, which have a value too rare to name.
        unknown_rows: the number of rows in which any of the columns is unknown.
    """

    by: list[str]
    verdict: Verdict
    most_selected: str | None
    groups: list[AuditedGroup]
    unnamed_groups: int
    unknown_rows: int | None


class LabelledCount(TypedDict):
    """A `LabelledCount` counts some rows that are not withheld, and those that have a label."""

    rows: int
    labelled: int | None


class LabelCounts(TypedDict):
    """`LabelCounts` says which rows have a true label.

    Attributes:
        selected, not_selected: the counts on each side of the decision. If only 1 to 10 rows of a
            side have a label, they are left out of the performance.
        depend_on_decision: whether the two sides' shares with a label differ significantly.
    """

    selected: LabelledCount
    not_selected: LabelledCount
    depend_on_decision: bool


class AuditJson(TypedDict):
    """An `AuditJson` holds all that an audit's page says.

    Attributes:
        verdict: "broken" if any table's is, and "holds" if every table's is.
        limit, delta, min_share, prediction: the arguments of `audit`.
        rule: who is selected.
        rows, units: how many the table has. `units` is None if every row is independent.
        withheld_rows: the number of rows that are in no rate, because too few share their groups.
        tables: one for each column of groups, and then one for each intersection.
        notes: sentences on how the columns were read.
        date, version: the day of the audit in UTC, and the release of seldojax.
        labels: how many rows have a label, if there is a target.
        performance: how well the predictions of those rows match the target.
    """

    verdict: Verdict
    limit: float
    delta: float
    min_share: float
    prediction: str
    rule: Rule
    rows: int
    units: int | None
    withheld_rows: int | None
    tables: list[AuditTable]
    notes: list[str]
    date: str
    version: str
    labels: NotRequired[LabelCounts]
    performance: NotRequired[PerformanceJson]
