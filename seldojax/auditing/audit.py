"""This module has `audit`, which compares the groups' selection rates in a table of decisions."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import cast

import numpy as np
import pandas as pd

from seldojax._version import __version__
from seldojax.algorithm.objective import GivenUnit
from seldojax.algorithm.results.withholding import is_small
from seldojax.auditing import labels, notes, selection
from seldojax.auditing.groups import (
    MOST_COLUMNS,
    UNKNOWN,
    Grouping,
    common_values,
    in_small_cells,
    read_groupings,
    unless_small,
)
from seldojax.auditing.ratios import bound_rates_and_ratios
from seldojax.auditing.selection import Selection
from seldojax.auditing.spellings import SURELY_UNKNOWN, read_as_in_a_file
from seldojax.data.column import Column, read_column
from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.data.frames import TableLike
from seldojax.data.identifiers import read_units
from seldojax.data.quoting import Value
from seldojax.errors import LARGEST_SEED, InputError, positive_number, whole_number
from seldojax.io.spelling import category_key
from seldojax.reports.audit_schema import AuditedGroup, AuditJson, AuditTable, Rule, Verdict
from seldojax.reports.audit_summary import Audit
from seldojax.safety.assumptions.independence import require_independent
from seldojax.tables.features.columns import as_text
from seldojax.tables.files import TableFile
from seldojax.tables.sources import FrameSource, TableSource, as_list, open_table


def audit(
    table: TableLike | TableFile,
    *,
    prediction: str,
    by: str | Sequence[str],
    positive: Value | None = None,
    threshold: float | None = None,
    low_is_good: bool = False,
    target: str | None = None,
    target_positive: Value | None = None,
    unknown: Value | Iterable[Value] = (),
    min_share: float = 0.0,
    limit: float = 0.8,
    delta: float = 0.05,
    unit: GivenUnit = None,
    seed: int = 0,
) -> Audit:
    """Compare how often each group is selected, with exact intervals that all hold together.

    Args:
        table: a DataFrame, a mapping of columns, or a file from `read_table`.
        prediction: the column of decisions or scores.
        by: one to four columns of groups. Each gets a table, and so does each intersection.
        positive: the decision that selects, if it is not 1, true or yes.
        threshold: the least score that selects. Without it, a score selects if it is above the
            median.
        low_is_good: whether scores select if they are below the median, or at most the threshold.
        target: the column of true labels. It adds the confusion matrix, AUC and calibration of the
            rows that have one.
        target_positive: the true label that it would be right to select, if it is not `positive`.
        unknown: values of the `by` columns that mean that a group is unknown, as a blank,
            "unknown" and "prefer not to say" do.
        min_share: groups with a smaller share of the rows, such as 0.02, are listed but not
            compared.
        limit: the least impact ratio that holds.
        delta: the allowed chance that any interval misses, and so that any verdict is wrong.
        unit: as in `qsa`. One row of each unit is drawn at random, and only those are audited.
        seed: decides that draw.

    Returns:
        The audit, which prints as tables. Its `verdict` is "holds", "broken" or "unproven", and
        `as_json()` gives every figure. `write_report` writes its page.

    >>> table = {"sex": ["F", "M"] * 1000, "hired": [1, 1, 0, 1, 0, 0, 0, 0] * 250}
    >>> result = audit(table, prediction="hired", by="sex")
    >>> women, men = result.as_json()["tables"][0]["groups"]
    >>> women["impact_ratio"], women["verdict"], men["verdict"]
    (0.5, 'broken', 'holds')
    """
    delta = _below_one("delta", delta)
    limit = _below_one("limit", limit)
    min_share = _below_one("min_share", min_share, or_zero=True)
    seed = whole_number("seed", seed, 0, LARGEST_SEED)
    if target is None and target_positive is not None:
        raise InputError("A positive label for the target needs a target, so pass target=")

    source = open_table(table)
    prediction = source.find(prediction)
    target = None if target is None else source.find(target)
    is_one_value = isinstance(unknown, str) or not isinstance(unknown, Iterable)
    unknown_values = [unknown] if is_one_value else cast(Iterable[Value], unknown)
    unknown_keys = SURELY_UNKNOWN | {category_key(as_text(value)) for value in unknown_values}
    names = list(dict.fromkeys(map(source.find, as_list(by))))
    frame = _read_columns(source, prediction, target, names)
    frame, groupings = _independent_rows(source, frame, target, names, unknown_keys, unit, seed)
    withheld = in_small_cells(groupings)
    if withheld.all():
        raise InputError(
            f"No {LEAST_ROWS_TO_NAME} rows have the same groups, so every figure would be withheld."
            " Put numbers into bands, or audit fewer columns."
        )

    predictions = _filled_column(frame[prediction], "the prediction")
    truth = None
    if target is not None:
        labelled = labels.labelled_rows(frame[target])
        truth = _filled_column(frame[target][labelled], "the target")
    remarks = [note for name in names for note in notes.on_groups(frame[name], unknown_keys)]
    if (
        threshold is not None
        or low_is_good
        or selection.holds_scores(predictions, truth, positive, target_positive)
    ):
        if positive is not None and truth is None:
            raise InputError(
                f"Column {prediction!r} holds scores, which have no positive label. To select by"
                " a score other than the median, pass threshold="
            )
        chosen = selection.by_scores(predictions, threshold, bool(low_is_good), withheld, delta)
        remarks += notes.on_scores(chosen, withheld)
    else:
        label = selection.selected_label(predictions, truth, positive)
        rule: Rule = {"kind": "decisions", "positive": label}
        selected = selection.has_label(predictions, label)
        chosen = selection.by_fixed_rule(rule, selected, withheld, delta)
        remarks += notes.on_other_labels(frame[prediction][~withheld], label, "not selected")

    common = common_values(groupings)
    tables = [
        _table(grouping, chosen, withheld, common, min_share, limit, chosen.delta / len(groupings))
        for grouping in groupings
    ]
    figures: AuditJson = {
        "verdict": _joint_verdict([each["verdict"] for each in tables]),
        "limit": limit,
        "delta": delta,
        "min_share": min_share,
        "prediction": prediction,
        "rule": chosen.rule,
        "rows": len(source.frame),
        "units": None if unit is None or unit is False else len(frame),
        "withheld_rows": unless_small(withheld.sum()),
        "tables": tables,
        "notes": remarks,
        "date": datetime.now(UTC).date().isoformat(),
        "version": __version__,
    }
    if truth is not None:
        label = selection.deserving_label(truth, positive, target_positive, low_is_good)
        performance = labels.performance(truth, label, labelled, chosen, groupings, withheld)
        figures["labels"] = labels.count_labels(chosen.selected[~withheld], labelled[~withheld])
        figures["performance"] = performance
        remarks += notes.on_other_labels(frame[target][labelled & ~withheld], label, "negative")
        remarks += notes.on_direction(performance)
    return Audit(figures)


def _below_one(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return an argument as a float, after checking that it is positive and below 1."""
    number = positive_number(name, value, or_zero=or_zero)
    if number >= 1:
        raise InputError(f"{name} must be below 1, as 0.05 is for 5%, not {value!r}")
    return number


def _read_columns(
    source: TableSource, prediction: str, target: str | None, names: list[str]
) -> pd.DataFrame:
    """Check and return the predictions, any target, and the columns of groups in `names`."""
    if not 1 <= len(names) <= MOST_COLUMNS:
        raise InputError(f"An audit takes 1 to {MOST_COLUMNS} columns of groups, not {len(names)}")
    if prediction in (*names, target):
        raise InputError(f"Column {prediction!r} is the prediction, so it can have no other part")
    if len(source.frame) < LEAST_ROWS_TO_NAME:
        raise InputError(
            f"There are too few rows: {len(source.frame)}. An audit needs {LEAST_ROWS_TO_NAME}."
        )
    source.require_usable([prediction])
    outcomes = [prediction] if target is None else [prediction, target]
    # The target and the groups are checked as features are, since they too may have blanks.
    source.require_features(list(dict.fromkeys([*outcomes[1:], *names])))
    if not isinstance(source, FrameSource):
        return source.frame[list(dict.fromkeys([*names, *outcomes]))]
    columns = {name: read_as_in_a_file(source.frame[name], "text") for name in names}
    columns |= {name: read_as_in_a_file(source.frame[name]) for name in outcomes}
    return pd.DataFrame(columns)


def _independent_rows(
    source: TableSource,
    frame: pd.DataFrame,
    target: str | None,
    names: list[str],
    unknown_keys: Collection[str],
    unit: GivenUnit,
    seed: int,
) -> tuple[pd.DataFrame, list[Grouping]]:
    """Return one row of `frame` for each unit, and their groups by the columns in `names`."""
    groupings = read_groupings(frame[names], unknown_keys)

    def subsets() -> Iterator[tuple[str, np.ndarray]]:
        for grouping in groupings:
            for group in np.flatnonzero(~is_small(grouping.count())):
                yield f"the group {grouping.name(group)}", grouping.codes == group

    unit = source.find_unit(unit)
    tables = source.tables_as_given
    units = read_units(tables, unit, len(frame), option="unit")
    require_independent(tables, unit, units, subsets, label=target)
    if units is None:
        return frame, groupings
    shuffled = np.random.default_rng(seed).permutation(len(frame))
    _, firsts = np.unique(units[shuffled], return_index=True)
    drawn = frame.iloc[shuffled[firsts]]
    return drawn, read_groupings(drawn[names], unknown_keys)


def _filled_column(cells: pd.Series, role: str) -> Column:
    """Read a column that must have one number or one text in each row."""
    column = read_column(str(cells.name), cells)
    column.require_filled(role)
    return column


def _table(
    grouping: Grouping,
    chosen: Selection,
    withheld: np.ndarray,
    common: dict[str, set[str]],
    min_share: float,
    limit: float,
    delta: float,
) -> AuditTable:
    """Return one grouping's figures, whose intervals all hold but for a chance of `delta`."""
    rows = grouping.count()
    rated = grouping.count(~withheld)
    selected = grouping.count(chosen.selected)
    # The proof needs this choice to depend on nothing but the sizes of this table's groups.
    set_aside = is_small(rows) | (rows / len(grouping.codes) < min_share)
    groups: list[AuditedGroup] = [
        {
            "name": grouping.name(group),
            "values": dict(zip(grouping.columns, values, strict=True)),
            "rows": unless_small(rows[group]),
            "rated_rows": int(rated[group]),
            "selected": int(selected[group]) if rated[group] else None,
            "rate": float(selected[group] / rated[group]) if rated[group] else None,
            "rate_interval": None,
            "impact_ratio": None,
            "ratio_interval": None,
            "verdict": "set aside" if set_aside[group] else "unproven",
        }
        for group, values in enumerate(grouping.values)
    ]

    places = np.flatnonzero(~set_aside)
    compared = [groups[place] for place in places]
    most_selected = None
    if len(compared) > 1:
        fewest = grouping.count_each([each.surely for each in chosen.ranges])[:, places]
        most = grouping.count_each([each.possibly for each in chosen.ranges])[:, places]
        rates, ratios = bound_rates_and_ratios(fewest, most, rows[places], delta)
        for index, group in enumerate(compared):
            group["rate_interval"] = [float(rates.low[index]), float(rates.high[index])]
            group["ratio_interval"] = [float(ratios.low[index]), float(ratios.high[index])]
            if ratios.low[index] >= limit:
                group["verdict"] = "holds"
            elif ratios.high[index] < limit:
                group["verdict"] = "broken"
        most_selected = _add_impact_ratios(compared)

    named = [
        group
        for group in groups
        if all(value in common[column] for column, value in group["values"].items())
    ]
    return {
        "by": list(grouping.columns),
        "verdict": _joint_verdict([group["verdict"] for group in compared]),
        "most_selected": most_selected,
        "groups": named,
        "unnamed_groups": len(groups) - len(named),
        "unknown_rows": unless_small(np.sum(grouping.codes == UNKNOWN)),
    }


def _add_impact_ratios(compared: Sequence[AuditedGroup]) -> str | None:
    """Divide each rate by the highest, and return the name of the group that has that, if any."""
    highest = max(compared, key=lambda group: group["rate"] or 0)
    highest_rate = highest["rate"]
    if not highest_rate:
        return None
    for group in compared:
        if group["rate"] is not None:
            group["impact_ratio"] = group["rate"] / highest_rate
    return highest["name"]


def _joint_verdict(verdicts: Sequence[str]) -> Verdict:
    """Return "broken" if any verdict is, and "holds" if there are some and all of them hold."""
    if "broken" in verdicts:
        return "broken"
    return "holds" if set(verdicts) == {"holds"} else "unproven"
