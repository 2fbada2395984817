"""This module words an audit, for its page and for a terminal. It returns text, never HTML."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from seldojax.algorithm.results.withholding import WITHHELD, count_in_words
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.reports.audit_schema import AuditedGroup, AuditJson, AuditTable, LabelCounts
from seldojax.reports.page.wording import PERCENT, number, quoted

# A ratio is shown in thousandths.
_STEPS = 1000

SELECTIVE_LABELS = (
    "Whether a row has a label depends on the decision, so the labelled rows are no fair sample."
    " Their confusion matrix, AUC and calibration do not hold for all the rows, and do not show how"
    " many people were wrongly turned down. The selection rates and impact ratios need no label,"
    " and are not affected."
)


class GroupCells(NamedTuple):
    """`GroupCells` holds one group's figures as text. One that does not apply is empty."""

    name: str
    rows: str
    rate: str
    ratio: str
    interval: str
    verdict: str


def count_or_few(count: int | None) -> str:
    """Write a number of rows, in which None stands for a small one."""
    return count_in_words(math.nan if count is None else count)


def cells_of(group: AuditedGroup) -> GroupCells:
    """Write a group's figures. An interval is rounded outwards, so that it still holds."""
    interval = ""
    if group["ratio_interval"] is not None:
        low, high = group["ratio_interval"]
        interval = (
            f"{math.floor(low * _STEPS) / _STEPS:.3f} to {math.ceil(high * _STEPS) / _STEPS:.3f}"
        )
    return GroupCells(
        name=", ".join(group["values"].values()),
        rows=count_or_few(group["rows"]),
        rate=WITHHELD if group["rate"] is None else number(group["rate"], PERCENT),
        ratio="" if group["impact_ratio"] is None else f"{group['impact_ratio']:.3f}",
        interval=interval,
        verdict=group["verdict"],
    )


def verdict_in_words(audit: AuditJson) -> str:
    """Return the verdict on all the tables as a sentence."""
    as_often = f"{number(audit['limit'], PERCENT, exactly=True)} as often as the most selected one"
    if audit["verdict"] == "holds":
        return f"Holds: every compared group is selected at least {as_often}."
    if audit["verdict"] == "broken":
        return f"Broken: some group is selected less than {as_often}."
    return f"Unproven: the rows do not show whether every group is selected at least {as_often}."


def on_lowest_ratio(audit: AuditJson) -> Iterator[str]:
    """Name the group with the lowest ratio among those that give the audit its verdict."""
    ratios = [
        (group["impact_ratio"], group["name"])
        for table in audit["tables"]
        for group in table["groups"]
        if group["verdict"] == audit["verdict"] and group["impact_ratio"] is not None
    ]
    if ratios:
        ratio, name = min(ratios)
        which = "ratio" if audit["verdict"] == "holds" else f"{audit['verdict']} ratio"
        yield f"The lowest {which} is {ratio:.3f}, for {name}."


def on_method(audit: AuditJson) -> Iterator[str]:
    """Say who counts as selected, and how sure the intervals are."""
    rule = audit["rule"]
    if rule["kind"] == "decisions":
        condition = quoted(rule["positive"])
    elif rule["kind"] == "threshold":
        side = "at most" if rule["low_is_good"] else "at least"
        condition = f"{side} {number(rule['score'], exactly=True)}"
    else:
        side = "below" if rule["low_is_good"] else "above"
        condition = f"{side} the median, which is about {rule['score']:,.5g}"
    yield f"A row is selected if {quoted(audit['prediction'])} is {condition}."
    if audit["units"] is not None:
        yield f"One row of each of the {audit['units']:,} units was drawn, and only those count."
    yield (
        "The chance that any interval of a selection rate or a ratio misses, or that any verdict is"
        f" wrong, is at most {number(audit['delta'], PERCENT, exactly=True)}."
    )


def on_table(table: AuditTable) -> Iterator[str]:
    """Name a table's most selected group, and count what its rows leave out."""
    compared = [group for group in table["groups"] if group["verdict"] != "set aside"]
    if len(compared) < 2:
        yield "There are no two groups to compare."
    elif table["most_selected"] is None:
        yield "Nobody in the compared groups is known to be selected, so there are no ratios."
    else:
        yield f"The most selected group is {table['most_selected']}."
    yield f"Rows whose group is unknown: {count_or_few(table['unknown_rows'])}."
    if table["unnamed_groups"]:
        yield f"Groups that are too small to name, and are set aside: {table['unnamed_groups']:,}."


def on_labels(labels: LabelCounts) -> Iterator[str]:
    """Count the labelled rows on each side of the decision, unless every row is compared."""
    selected = labels["selected"]
    others = labels["not_selected"]
    if all(side["labelled"] == side["rows"] for side in (selected, others)):
        return
    yield (
        f"A label is known for {count_or_few(selected['labelled'])} of the {selected['rows']:,}"
        f" selected rows, and for {count_or_few(others['labelled'])} of the {others['rows']:,}"
        " others."
    )
    if None in (selected["labelled"], others["labelled"]):
        yield f"Labels that number under {LEAST_ROWS_TO_NAME} are left out of the comparison."


def on_omissions(audit: AuditJson) -> Iterator[str]:
    """Yield a paragraph on each kind of row or group that the figures leave out."""
    tables = audit["tables"]
    verdicts = {group["verdict"] for table in tables for group in table["groups"]}
    if "set aside" in verdicts or any(table["unnamed_groups"] for table in tables):
        size = f"fewer than {LEAST_ROWS_TO_NAME} rows"
        if audit["min_share"]:
            size += f", or under {number(audit['min_share'], PERCENT, exactly=True)} of them"
        yield f"A group is set aside if it has {size}. No ratio or verdict covers such a group."
    if audit["withheld_rows"] != 0:
        yield (
            f"Rows that are withheld from every rate: {count_or_few(audit['withheld_rows'])}. Fewer"
            f" than {LEAST_ROWS_TO_NAME} rows have the same groups as each of them, so subtracting"
            " one figure from another could single them out. The intervals and verdicts allow for"
            " whatever happened to them. An audit of fewer columns may withhold fewer rows."
        )
