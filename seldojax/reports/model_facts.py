"""This module words the facts that a summary and a page both state of a model.

They are read from a certificate, which lacks them if it is from before seldojax 0.3.0. Each
function takes `quote`, which writes a name or a label in the style of the summary or of the page.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from seldojax.reports.schema import SCORED_MODELS, Certificate

Quote: TypeAlias = Callable[[object], str]


class DecisionRow(NamedTuple):
    """A `DecisionRow` holds one figure of a classifier's decisions, for each of `SCORED_MODELS`.

    Attributes:
        name: what the figure is.
        values: each model's figure, or None if it is undefined or withheld.
        withheld: whether each is withheld.
        is_share: whether the figure is a share of some rows.
    """

    name: str
    values: list[float | None]
    withheld: list[bool]
    is_share: bool = True


def rows_on_decisions(certificate: Certificate, quote: Quote) -> Iterator[DecisionRow]:
    """Yield the mean cost if there are costs, and each recorded class's precision and recall."""
    if "decisions" not in certificate:
        return
    models = [certificate["decisions"][model] for model in SCORED_MODELS]
    if "cost" in models[0]:
        costs = [model["cost"] for model in models]
        yield DecisionRow("mean cost", costs, [False] * len(models), is_share=False)
    for entries in zip(*(model["classes"] for model in models), strict=True):
        label = quote(entries[0]["label"])
        withheld = [entry["withheld"] for entry in entries]
        yield DecisionRow(
            f"precision of {label}", [each["precision"] for each in entries], withheld
        )
        yield DecisionRow(f"recall of {label}", [each["recall"] for each in entries], withheld)


def sentences_on_constant(certificate: Certificate, quote: Quote) -> Iterator[str]:
    """Say what the best constant answers, and whether it keeps the limits."""
    answer = certificate.get("best_constant")
    if answer is None:
        return
    if isinstance(answer, list):
        does = "gives everyone the same probabilities"
    elif certificate["task"] == "regression":
        does = f"always predicts {answer:.4g}"
    else:
        does = f"always predicts {quote(answer)}"
    if certificate["constant_keeps_limits"]:
        yield f"The best constant that keeps the limits {does}."
    else:
        yield f"No constant was found that keeps the limits. The best of all {does}."


def sentences_on_unused_classes(certificate: Certificate, quote: Quote) -> Iterator[str]:
    """Name the classes that the model gave to none of the rows that tested it."""
    labels = certificate.get("never_predicted")
    if labels:
        yield f"It never predicts {' or '.join(map(quote, labels))} for the rows that tested it."


def sentences_on_group_estimates(certificate: Certificate, quote: Quote) -> Iterator[str]:
    """Say whether the model holds an estimator of the groups, and how to do without one."""
    estimates = certificate.get("group_estimates")
    if not estimates:
        return
    columns = " and ".join(map(quote, estimates["columns"]))
    if estimates["kind"] == "weights":
        how = "its weights were adjusted along the features that predict them"
    else:
        how = "trees estimate them from the features, and its predictions use those estimates"
    yield f"It holds an estimator of the groups by {columns}: {how}."
    yield "To leave that out, use estimate_groups=False or --no-group-estimates."


def sentences_on_monotone(certificate: Certificate, quote: Quote) -> Iterator[str]:
    """Name the columns in which the predictions can move only one way."""
    signs = certificate.get("monotone", {})
    for direction, never in ((1, "fall"), (-1, "rise")):
        columns = [quote(name) for name, sign in signs.items() if sign == direction]
        if columns:
            yield f"Its predictions never {never} as {' or '.join(columns)} rises."
