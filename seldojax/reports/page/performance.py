"""This module writes the section on how well predictions match a target, and that on blanks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from seldojax.algorithm.results.withholding import WHY_WITHHELD, WITHHELD
from seldojax.reports.differencing import MOST_GROUPS_SHOWN
from seldojax.reports.page.markup import Html, table, tag
from seldojax.reports.page.wording import PERCENT, number, quoted
from seldojax.reports.schema import ClassCountsJson, ErrorsJson, GroupPerformance, PerformanceJson


def performance_section(
    performance: PerformanceJson, chosen: str, rows: str, cautions: Iterable[Html] = ()
) -> Iterator[Html]:
    """Yield the confusion matrices, and the AUC and the calibration if there are scores.

    `chosen` is the page's word for a positive decision, and `rows` names the rows that were used.
    Any `cautions` come before the figures.
    """
    target = quoted(performance["target"])
    label = quoted(performance["positive"])
    groups = [performance["overall"], *performance["groups"]]
    yield from _opening(rows, f"A row is truly positive if its {target} is {label}. ")
    yield from cautions
    yield from _confusion(groups, chosen)
    yield from _why_withheld([group["withheld"] for group in groups])
    if performance["calibration"] or any(group["auc"] is not None for group in groups):
        yield from _scores(groups)
    if performance["calibration"]:
        yield from _calibration(performance)


def class_counts_section(counts: ClassCountsJson, rows: str) -> Iterator[Html]:
    """Yield a confusion matrix of several classes for each group. `rows` names the rows used."""
    labels = [quoted(label) for label in counts["labels"]]
    groups = [counts["overall"], *counts["groups"]]
    yield from _opening(rows)
    for group in groups:
        yield tag("h3", f"Confusion matrix of {group['name']}")
        if group["confusion"] is None:
            yield tag("p", f"It is {WITHHELD}.")
            continue
        cells = [
            [f"Truly {label}", *(f"{count:,}" for count in row)]
            for label, row in zip(labels, group["confusion"], strict=True)
        ]
        yield table(["", *(f"Predicted {label}" for label in labels)], cells)
    yield from _why_withheld([group["confusion"] is None for group in groups])


def errors_section(errors: ErrorsJson, rows: str) -> Iterator[Html]:
    """Yield a regressor's figures for each group. `rows` names the rows that were used."""
    groups = [errors["overall"], *errors["groups"]]
    cells = []
    for group in groups:
        values = [
            group["mean_target"],
            group["mean_prediction"],
            group["root_mean_squared_error"],
            group["r_squared"],
        ]
        figures = [WITHHELD, "", "", ""] if group["withheld"] else list(map(number, values))
        cells.append([group["name"], *figures])
    yield from _opening(rows)
    headings = ["Group", "Mean true value", "Mean prediction", "Root mean squared error", "R²"]
    yield table(headings, cells)
    yield tag(
        "p",
        "R² is 1 if the predictions are perfect, and 0 if they are as good as the group's mean.",
        css_class="note",
    )
    yield from _why_withheld([group["withheld"] for group in groups])


def blanks_section(blanks: Mapping[str, float | None]) -> Iterator[Html]:
    """Yield the section on the share of the test rows in which each feature is blank."""
    yield tag("h2", "Blanks in the columns that it reads")
    if not blanks:
        yield tag("p", "No test row has a blank in any of them.")
        return
    cells = [
        [name, WITHHELD if share is None else number(share, PERCENT)]
        for name, share in blanks.items()
    ]
    yield table(["Column", "Test rows that are blank"], cells)
    notes = ["The other columns have no blanks there."]
    if None in blanks.values():
        notes.append(WHY_WITHHELD)
    yield tag("p", " ".join(notes), css_class="note")


def _opening(rows: str, definition: str = "") -> Iterator[Html]:
    """Yield the section's heading, and the paragraph that says what its figures describe."""
    yield tag("h2", "How well it predicts")
    lead = f"{definition}The figures describe {rows}, and are not promises."
    yield tag("p", lead, css_class="lead")


def _why_withheld(are_withheld: Sequence[bool]) -> Iterator[Html]:
    """Yield the reason for withholding, given a flag for all the rows and one for each group."""
    notes = [WHY_WITHHELD]
    if len(are_withheld) > 1 + MOST_GROUPS_SHOWN:
        notes.append(f"At most {MOST_GROUPS_SHOWN} groups are shown, starting with the largest.")
    if any(are_withheld):
        yield tag("p", " ".join(notes), css_class="note")


def _confusion(groups: Sequence[GroupPerformance], chosen: str) -> Iterator[Html]:
    """Yield a table with each group's confusion matrix in a row. The first group is all rows."""
    headings = [
        "Group",
        f"Rightly {chosen}",
        f"Wrongly {chosen}",
        f"Wrongly not {chosen}",
        f"Rightly not {chosen}",
    ]
    overall = groups[0]["confusion"]
    if overall is not None and overall["false_negatives"] + overall["true_negatives"] == 0:
        # If only the chosen rows have labels, zeros here would suggest that none was missed.
        del headings[-2:]
    yield tag("h3", "Confusion matrix")
    yield table(headings, (_row_of_confusion(group)[: len(headings)] for group in groups))


def _row_of_confusion(group: GroupPerformance) -> list[str]:
    """Return a group's name and the four counts of its confusion matrix."""
    confusion = group["confusion"]
    if confusion is None:
        return [group["name"], WITHHELD if group["withheld"] else "no rows", "", "", ""]
    counts = [
        confusion["true_positives"],
        confusion["false_positives"],
        confusion["false_negatives"],
        confusion["true_negatives"],
    ]
    return [group["name"], *(f"{count:,}" for count in counts)]


def _scores(groups: Sequence[GroupPerformance]) -> Iterator[Html]:
    """Yield each group's AUC, and its calibration if the scores are probabilities."""
    are_probabilities = any(group["mean_probability"] is not None for group in groups)
    headings = ["Group", "AUC", "Truly positive"]
    notes = [
        "The AUC is the chance that a truly positive row has a better score than a row that"
        " is not. Guessing gives 0.5, and perfect scores give 1."
    ]
    if are_probabilities:
        headings += ["Mean probability", "Calibration error"]
        notes.append(
            "The calibration error is the average distance between the probability and the share"
            " who are truly positive, among rows with similar scores. Chance alone makes it larger"
            " in a small group."
        )
    rows = []
    for group in groups:
        shares = [group["positive_share"], group["mean_probability"], group["calibration_error"]]
        cells = [number(group["auc"]), *(number(share, PERCENT) for share in shares)]
        if group["withheld"]:
            cells = [WITHHELD, "", "", ""]
        rows.append([group["name"], *cells][: len(headings)])
    yield tag("h3", "Scores")
    yield table(headings, rows)
    yield tag("p", " ".join(notes), css_class="note")


def _calibration(performance: PerformanceJson) -> Iterator[Html]:
    """Yield the table of the bins of scores."""
    bins = performance["calibration"]
    headings = ["Bin", "Rows", "Truly positive"]
    if bins[0]["mean_probability"] is not None:
        headings.append("Mean probability")
    rows = []
    for position, each in enumerate(bins, 1):
        shares = [
            number(each["positive_share"], PERCENT),
            number(each["mean_probability"], PERCENT),
        ]
        rows.append([str(position), f"{each['rows']:,}", *shares][: len(headings)])
    yield tag("h3", "Calibration")
    yield tag("p", "The rows are in bins, from the worst scores to the best.", css_class="lead")
    yield table(headings, rows)
